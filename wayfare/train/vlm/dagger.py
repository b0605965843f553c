"""DAgger for the `vlm` agent. One decision covers several actions, so the labels are replies and not actions."""

import dataclasses
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from wayfare.actions import FORWARD, LEFT, NO_ACTION, RIGHT, STOP, Decision
from wayfare.agents import BatchAgent
from wayfare.agents.base import Observations
from wayfare.agents.vlm.agent import VlmAgent
from wayfare.agents.vlm.controller import DecisionHook, VlmController
from wayfare.data.demonstrations import Trajectory, build_trajectories
from wayfare.data.footage import Footage
from wayfare.envs import open_environment
from wayfare.envs.builders import build_task
from wayfare.runs import Rollout
from wayfare.tasks import Record
from wayfare.tasks.presets import MAX_ACTIONS
from wayfare.train.algorithms.dagger import EXPERT_ACTION_KEY, DaggerSource, with_reference_expert

_DECISION_STEP_KEY = "decided"
_PREFIX_LENGTH_KEY = "prefix_length"
_MOVE_ACTIONS = (STOP, FORWARD, LEFT, RIGHT)
_EXTRA_EXPERT_STEPS = 500
"""Added to the step limit when relabeling, because the learner's prefix may have reached that limit."""


class DaggerVlmAgent(VlmAgent):
    """Delegates some decisions, of `max_moves` actions each, to the expert. Records the step of every decision."""

    beta = 0.0
    resample_interval = 1

    def with_expert_mixing(self, beta: float, resample_interval: int) -> Self:
        """Let the expert decide with probability `beta`, resampled every `resample_interval` decisions."""
        self.beta = beta
        self.resample_interval = resample_interval
        self.sensors = (*self.sensors, EXPERT_ACTION_KEY)
        return self

    def create_decision_hook(self) -> DecisionHook:
        decision_indices = itertools.count()
        follows_expert = False

        def select_expert_moves(controller: VlmController) -> Iterable[int] | None:
            nonlocal follows_expert
            if next(decision_indices) % self.resample_interval == 0:
                follows_expert = controller.rng.random() < self.beta
            controller.pending_extras[_DECISION_STEP_KEY] = controller.move_count
            if not follows_expert or controller.observation[EXPERT_ACTION_KEY] == NO_ACTION:
                return None
            # Lazy, so that each move reads the observation that follows the previous move.
            return iter(lambda: int(controller.observation[EXPERT_ACTION_KEY]), NO_ACTION)

        return select_expert_moves


def get_decision_steps(record: Record) -> list[int]:
    """Return the steps of a DAgger record at which a decision began. Camera tilts do not count as steps."""
    return [extras[_DECISION_STEP_KEY] for _, extras in sorted(record.extras.items()) if _DECISION_STEP_KEY in extras]


class ExpertRelabeler:
    """Computes the expert's continuation from any step of a learner's trajectory, by replaying it up to that step."""

    def __init__(self, source: DaggerSource, slots: int) -> None:
        config = with_reference_expert(source.config)
        task = build_task(config)
        self.footage = Footage(task, source.dataset.scene_paths)
        # A stored record has only one of its episode's goals, so episodes come from the dataset.
        self._episodes_by_key = {episode.key: episode for episode in source.dataset.episodes}
        max_steps = min(task.max_steps + _EXTRA_EXPERT_STEPS, MAX_ACTIONS)
        replay_task = dataclasses.replace(task, actions=_MOVE_ACTIONS, dialog_budget=None, max_steps=max_steps)
        self._env = open_environment(replay_task, source.dataset, slots, _PrefixReplayAgent.sensors, config)

    def relabel_steps(self, trajectory: Trajectory, steps: Sequence[int]) -> dict[int, Trajectory]:
        """Return, by step, `trajectory` up to that step followed by the expert's actions. Failures are omitted."""
        actions = trajectory.actions.tolist()
        agent = _PrefixReplayAgent(actions[:step] for step in steps)
        jobs = itertools.repeat((self._episodes_by_key[trajectory.key], 0), len(steps))
        records = [record for record in Rollout(self._env, agent).run(jobs) if record.metrics["sr"]]
        prefix_lengths = [record.extras[0][_PREFIX_LENGTH_KEY] for record in records]
        return dict(zip(prefix_lengths, build_trajectories(records, self.footage), strict=True))

    def close(self) -> None:
        """Release the environment."""
        self._env.close()


class _PrefixReplayAgent(BatchAgent):
    """Starts each episode with the next of `prefixes`, and then follows the expert.

    Episodes finish in any order, so the extras of the first action record the prefix's length.
    """

    sensors = (EXPERT_ACTION_KEY,)

    def __init__(self, prefixes: Iterable[list[int]]) -> None:
        self._prefixes = deque(prefixes)
        self._remaining_actions: dict[int, Iterator[int]] = {}
        self._pending_extras: dict[int, dict[str, int]] = {}

    def reset(self, slot: int, seed: int) -> None:
        prefix = self._prefixes.popleft()
        self._remaining_actions[slot] = iter(prefix)
        self._pending_extras[slot] = {_PREFIX_LENGTH_KEY: len(prefix)}

    def act(self, slots: np.ndarray, observations: Observations) -> list[Decision]:
        expert_actions = np.where(
            observations[EXPERT_ACTION_KEY] == NO_ACTION, STOP, observations[EXPERT_ACTION_KEY]
        ).tolist()
        return [
            Decision(next(self._remaining_actions[slot], expert_action), self._pending_extras.pop(slot, None))
            for slot, expert_action in zip(slots.tolist(), expert_actions, strict=True)
        ]
