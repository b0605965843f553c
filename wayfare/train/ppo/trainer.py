"""Recurrent PPO, which alternates between collecting a rollout and a few updates on it."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

from wayfare.agents.policy import WEIGHTS_FILE, load_weights
from wayfare.agents.ppo import POLICY_CONFIG_FILE, PpoAgent, PpoCheckpointConfig
from wayfare.checkpoints import Checkpoint
from wayfare.envs import Environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.rewards import CustomReward
from wayfare.errors import InputError
from wayfare.models.ppo.actor_critic import NUM_CATEGORIES, OBJECT_GOAL, ActorCritic, PolicyInterface
from wayfare.train.algorithms.clipping import compute_clipped_surrogate
from wayfare.train.base import Trainer
from wayfare.train.distributed import DistributedContext
from wayfare.train.inputs import fingerprint_checkpoint, fingerprint_dataset
from wayfare.train.loss import Loss
from wayfare.train.ppo.config import PpoConfig
from wayfare.train.ppo.rollout_buffer import RolloutBuffer, RolloutCollector
from wayfare.train.validation import Validator, get_task_settings
from wayfare.utils.fingerprints import Fingerprint, fingerprint_source
from wayfare.utils.output_directory import write_json


class PpoTrainer(Trainer):
    """Each process runs the slots of its own rows of the batch: `minibatches` adjacent slots for each row."""

    Config = PpoConfig
    agent = "ppo"
    model: ActorCritic

    def __init__(self, config: PpoConfig, team: DistributedContext) -> None:
        super().__init__(config, team)
        self._simulator_config = dataclasses.replace(config.env, device=str(team.device))
        self._task = build_task(config.env)
        self.model = ActorCritic(config.policy, PolicyInterface.from_task(self._task, config.policy.sensors))
        self._initial_checkpoint = Checkpoint.find(config.init_checkpoint) if config.init_checkpoint else None
        if self._initial_checkpoint:
            load_weights(self.model, self._initial_checkpoint.folder)
        self._dataset = build_dataset(config.env, self._task)
        for episode in self._dataset.episodes:
            has_category = episode.category_id in range(NUM_CATEGORIES) or self.model.interface.goal != OBJECT_GOAL
            if not (episode.goals and has_category):
                raise InputError(
                    f"Episode {episode.key} has no goal, or no category id under {NUM_CATEGORIES}. Train on "
                    "another split."
                )
        self._validator = Validator(config.validation, config.env, team.device)
        self.period = config.epochs * config.minibatches
        self._rows = team.get_local_range(config.batch_size)
        self._exit_stack = contextlib.ExitStack()

    def identity(self) -> dict[str, Any]:
        return {
            "dataset": self._dataset.digest,
            "first_weights": self._initial_checkpoint.digest if self._initial_checkpoint else None,
        }

    def fingerprint_inputs(self) -> Fingerprint:
        fingerprint = fingerprint_dataset("training", self._dataset) | fingerprint_checkpoint(self._initial_checkpoint)
        if self.config.reward_function is not None:
            fingerprint |= fingerprint_source(CustomReward(self.config.reward_function).function)
        return fingerprint | self._validator.fingerprint_inputs()

    def start(self) -> None:
        config = self.config
        global_slots = range(self._rows.start * config.minibatches, self._rows.stop * config.minibatches)
        env = Environment(self._task, self._dataset, len(global_slots), config.policy.sensors, self._simulator_config)
        self._collector = RolloutCollector(config, self._exit_stack.enter_context(env), self.model, global_slots)

    def gather(self, step: int) -> Mapping[str, float]:
        if step % self.period:
            return {}
        with self.team.use_inference_mode(), self.team.autocast():
            experience, sums = self._collector.collect_rollout(step // self.period)
        advantages = experience.advantages.double()
        sample_count = self.config.slots * self.config.rollout_steps
        local_sums = torch.cat(
            [torch.stack([advantages.sum(), advantages.square().sum()]), advantages.new_tensor(list(sums.values()))]
        )
        advantage_sum, squared_sum, *totals = self.team.all_reduce_sum(local_sums).tolist()
        mean = advantage_sum / sample_count
        standard_deviation = max(squared_sum / sample_count - mean**2, 0) ** 0.5
        self._rollout = experience._replace(advantages=(experience.advantages - mean) / (standard_deviation + 1e-5))
        sums = dict(zip(sums, totals, strict=True))
        episode_count = sums["episodes"] or np.nan
        return {
            "reward": sums["reward"] / sample_count,
            "sr": sums["sr"] / episode_count,
            "steps": sums["steps"] / episode_count,
        }

    def batch(self, step: int, rows: range) -> RolloutBuffer:
        minibatch_count = self.config.minibatches
        epoch, minibatch_index = divmod(step, minibatch_count)
        shifts = np.random.default_rng([self.config.seed, epoch, minibatch_count]).integers(
            minibatch_count, size=self.config.batch_size
        )
        slots = (np.array(rows) - self._rows.start) * minibatch_count + (
            shifts[rows] + minibatch_index
        ) % minibatch_count
        return self._rollout.select_slots(torch.as_tensor(slots, device=self.team.device))

    def loss(self, batch: RolloutBuffer) -> Loss:
        config = self.config
        logits, values, _ = self.model(batch.observations, batch.previous_actions, batch.states)
        log_probs = logits.log_softmax(-1)
        log_ratio = log_probs.gather(-1, batch.actions[..., None])[..., 0] - batch.log_probs
        surrogate = compute_clipped_surrogate(log_ratio.exp(), batch.advantages, config.clip_param).sum()
        value_loss = (values - batch.returns).square().sum() / 2
        entropy = -(log_probs.exp() * log_probs).sum()
        total = config.value_weight * value_loss - surrogate - config.entropy_coef * entropy
        return Loss(
            total, values.numel(), {"value_loss": value_loss, "entropy": entropy, "kl": log_ratio.square().sum() / 2}
        )

    def evaluate(self) -> Mapping[str, float]:
        return self._validator.evaluate_agent(PpoAgent(policy=self.model))

    def export(self, folder: Path) -> None:
        save_file(
            {name: tensor.contiguous() for name, tensor in self.model.state_dict().items()}, folder / WEIGHTS_FILE
        )
        write_json(folder / POLICY_CONFIG_FILE, PpoCheckpointConfig(self.model.config, self.model.interface))

    def settings(self) -> dict[str, Any]:
        return get_task_settings(self.config.env)

    def state(self) -> dict[str, torch.Tensor]:
        return self._collector.state_dict()

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        self._collector.load_state_dict(state)

    def close(self) -> None:
        self._exit_stack.close()
