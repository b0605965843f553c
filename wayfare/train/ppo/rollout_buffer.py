"""Collects PPO's rollouts: steps slots in lockstep under the policy, and keeps the results on its device."""

import functools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch

from wayfare.actions import STOP
from wayfare.envs import Environment
from wayfare.envs.rewards import CustomReward
from wayfare.models.ppo.actor_critic import ActorCritic
from wayfare.train.ppo.config import PpoConfig


class RolloutBuffer(NamedTuple):
    """A rollout of T steps in N slots. Every field but `states` is [T, N, ...]."""

    observations: dict[str, torch.Tensor]
    previous_actions: torch.Tensor
    actions: torch.Tensor
    log_probs: torch.Tensor
    advantages: torch.Tensor
    returns: torch.Tensor
    states: torch.Tensor
    """[N, state_size], before the first step."""

    def select_slots(self, slots: torch.Tensor) -> "RolloutBuffer":
        """Return the columns of some slots."""
        observations = {key: tensor[:, slots] for key, tensor in self.observations.items()}
        return RolloutBuffer._make([observations, *(tensor[:, slots] for tensor in self[1:-1]), self.states[slots]])


class _PolicyStep(NamedTuple):
    """The policy's inputs and outputs at one step, each [1, N, ...]."""

    observations: dict[str, torch.Tensor]
    previous_actions: torch.Tensor
    actions: torch.Tensor
    log_probs: torch.Tensor
    values: torch.Tensor


def compute_gae(
    rewards: np.ndarray, values: np.ndarray, dones: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """Return generalized advantage estimates [T, N]. `values` is [T + 1, N]; its last row is the bootstrap value."""
    advantages = np.empty_like(rewards)
    next_advantages = np.zeros_like(rewards[0])
    for step in reversed(range(len(rewards))):
        discounts = np.where(dones[step], 0.0, gamma)
        next_advantages = rewards[step] + discounts * (values[step + 1] + gae_lambda * next_advantages) - values[step]
        advantages[step] = next_advantages
    return advantages


class RolloutCollector:
    """Every random choice is a function of the seed, the rollout index and the slot's index over all processes.

    Args:
        config: The recipe.
        env: This process's environment.
        policy: The policy to sample actions from.
        global_slots: The indices of `env`'s slots among those of all processes.
    """

    def __init__(self, config: PpoConfig, env: Environment, policy: ActorCritic, global_slots: range) -> None:
        self._config = config
        self._env = env
        self._reward = config.reward if config.reward_function is None else CustomReward(config.reward_function)
        self._policy = policy
        self._global_slots = global_slots
        self._device = next(policy.parameters()).device
        self._slots = np.arange(env.slots)
        by_scene = defaultdict(list)
        for index, episode in enumerate(env.dataset.episodes):
            by_scene[episode.scene].append(index)
        self._episodes_by_scene = list(by_scene.values())
        self._episode_indices = np.zeros(env.slots, np.int64)
        self._seeds = np.zeros(env.slots, np.int64)
        self._previous_actions = np.full(env.slots, STOP)
        self._states = torch.zeros(env.slots, policy.state_size, device=self._device)

    def collect_rollout(self, rollout_index: int) -> tuple[RolloutBuffer, dict[str, float]]:
        """Take `rollout_steps` steps. Return them, and sums over the episodes that ended."""
        config = self._config
        env = self._env
        rng = np.random.default_rng([config.seed, rollout_index])
        action_samples, episode_samples = rng.random((2, config.rollout_steps + 1, config.slots))[
            ..., self._global_slots
        ]
        device_samples = self._copy_to_device(action_samples.astype(np.float32))
        initial_states = self._states
        steps = []
        totals = dict.fromkeys(("episodes", "sr", "steps", "reward"), 0.0)
        rewards = np.zeros((config.rollout_steps, env.slots), np.float32)
        dones = np.zeros((config.rollout_steps, env.slots), bool)
        for index in range(config.rollout_steps):
            self._reset_finished_slots(rollout_index, episode_samples[index])
            step, self._states = self._run_policy(device_samples[index])
            steps.append(step)
            # The only synchronization with the device in a step.
            self._previous_actions = step.actions[0].cpu().numpy().copy()
            finished = env.step(self._slots, self._previous_actions)
            rewards[index] = self._reward(env.status)
            dones[index, finished] = True
            totals["sr"] += env.status["success"][finished].sum()
            totals["steps"] += env.status["steps"][finished].sum()
        totals["episodes"] = float(dones.sum())
        totals["reward"] = float(rewards.sum())

        self._reset_finished_slots(rollout_index, episode_samples[-1])
        bootstrap, _ = self._run_policy(device_samples[-1])
        values = torch.cat([step.values for step in (*steps, bootstrap)])
        advantages = self._copy_to_device(
            compute_gae(rewards, values.cpu().numpy(), dones, config.gamma, config.gae_lambda)
        )
        experience = RolloutBuffer(
            {key: torch.cat([step.observations[key] for step in steps]) for key in self._policy.keys},
            torch.cat([step.previous_actions for step in steps]),
            torch.cat([step.actions for step in steps]),
            torch.cat([step.log_probs for step in steps]),
            advantages,
            advantages + values[:-1],
            initial_states,
        )
        return experience, totals

    def _run_policy(self, samples: torch.Tensor) -> tuple[_PolicyStep, torch.Tensor]:
        """Observe, and choose actions by inverting their CDF at uniform `samples` [N]. Also return the next states."""
        observed = self._env.observe(self._slots)
        observations = {key: self._copy_to_device(observed[key])[None] for key in self._policy.keys}
        previous_actions = self._copy_to_device(self._previous_actions.copy())[None]
        logits, values, states = self._policy(observations, previous_actions, self._states)
        log_probs = logits.log_softmax(-1)
        actions = (log_probs.exp().cumsum(-1)[..., :-1] <= samples[:, None]).sum(-1)
        action_log_probs = log_probs.gather(-1, actions[..., None])[..., 0]
        return _PolicyStep(observations, previous_actions, actions, action_log_probs, values), states

    def _copy_to_device(self, values: np.ndarray | torch.Tensor) -> torch.Tensor:
        # A blocking copy would wait for the frames that are being rendered. CUDA stages this one before returning.
        return torch.as_tensor(values).to(self._device, non_blocking=True)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Return each running episode's index, seed and actions so far, and the policy's recurrent states."""
        histories = [self._env.get_trajectory(slot)["action"][1:] for slot in self._slots.tolist()]
        actions = np.full((len(histories), max(map(len, histories)) + 1), STOP, np.int8)
        for row, history in zip(actions, histories, strict=True):
            row[: len(history)] = history
        return {
            "episodes": torch.tensor(self._episode_indices),
            "seeds": torch.tensor(self._seeds),
            "actions": torch.tensor(actions),
            "states": self._states,
        }

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        """Restore the result of `state` by replaying its actions, which needs no rendering."""
        # Version 1 stored no seeds, and gave every episode the seed 0.
        seeds = state.get("seeds", torch.zeros_like(state["episodes"]))
        self._reset_slots(self._slots, state["episodes"].tolist(), seeds.tolist())
        for actions in state["actions"].numpy().T:
            slots = np.flatnonzero(actions != STOP)
            self._env.step(slots, actions[slots])
            self._previous_actions[slots] = actions[slots]
        self._states = state["states"].to(self._device)

    def _reset_finished_slots(self, rollout_index: int, samples: np.ndarray) -> None:
        """Start an episode in each idle slot, chosen by its uniform sample in `samples` [N]."""
        config = self._config
        slots = np.flatnonzero(~self._env.status["running"])
        if not len(slots):
            return
        scene_count = len(self._episodes_by_scene)
        first_position = rollout_index // config.scene_rollouts * config.scenes_at_once
        episode_indices = []
        for slot in slots.tolist():
            # Adjacent slots share a scene, so that a process opens few.
            group = self._global_slots[slot] * config.scenes_at_once // config.slots
            epoch, position = divmod(first_position + group, scene_count)
            candidates = self._episodes_by_scene[_shuffle_scenes(config.seed, epoch, scene_count)[position]]
            episode_indices.append(candidates[int(samples[slot] * len(candidates))])
        # A sample is 53 random bits that no other episode start shares, however the slots are distributed.
        self._reset_slots(slots, episode_indices, (samples[slots] * 2**53).astype(np.int64).tolist())

    def _reset_slots(self, slots: np.ndarray, episode_indices: list[int], seeds: list[int]) -> None:
        self._env.reset(slots, [self._env.dataset.episodes[index] for index in episode_indices], seeds)
        self._seeds[slots] = seeds
        self._episode_indices[slots] = episode_indices
        self._previous_actions[slots] = STOP


@functools.lru_cache(4)
def _shuffle_scenes(seed: int, epoch: int, scene_count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, scene_count]).permutation(scene_count)
