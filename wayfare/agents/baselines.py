"""Agents without a model: VLN-CE's two blind baselines, the shortest-path expert and ground-truth replay."""

import math
import random

import numpy as np

from wayfare.actions import FORWARD, LEFT, NO_ACTION, RIGHT, STOP, Decision
from wayfare.agents.base import AgentOutputs, BatchAgent
from wayfare.envs.observations import get_slot_observation
from wayfare.envs.types import Observations
from wayfare.tasks import Task

_RANDOM_WALK_EDGES = 5


class RandomAgent(BatchAgent):
    """Samples each action with its frequency in R2R-CE's ground truth.

    On graphs it is R2R's baseline: a random initial heading, the straightest available edge five times, then stop.
    """

    def __init__(self) -> None:
        self._generators: dict[int, random.Random] = {}
        self._edge_counts: dict[int, int] = {}

    def reset(self, slot: int, seed: int) -> None:
        self._generators[slot] = random.Random(seed)
        self._edge_counts[slot] = 0

    def act(self, slots: np.ndarray, observations: Observations) -> np.ndarray:
        if "candidates" in observations:
            return np.array(
                [
                    self._choose_graph_action(slot, get_slot_observation(observations, index))
                    for index, slot in enumerate(slots.tolist())
                ]
            )
        samples = [self._generators[slot].random() for slot in slots.tolist()]
        return np.array([STOP if p < 0.02 else FORWARD if p < 0.70 else LEFT if p < 0.85 else RIGHT for p in samples])

    def _choose_graph_action(self, slot: int, observation: Observations) -> int:
        generator = self._generators[slot]
        candidate_count = np.count_nonzero(observation["candidates"])
        if self._edge_counts[slot] == _RANDOM_WALK_EDGES or not candidate_count:
            return generator.choice([action for action in observation.get("objects", ()) if action] or [STOP])
        target_heading = 0 if self._edge_counts[slot] else generator.uniform(-math.pi, math.pi)
        self._edge_counts[slot] += 1
        return observation["candidates"][
            np.cos(observation["candidate_geometry"][:candidate_count, 0] - target_heading).argmax()
        ]


class ForwardAgent(BatchAgent):
    """Turns to a random heading, moves forward `steps` times and stops. The default is R2R's mean route length."""

    action_space_types = ("continuous",)

    def __init__(self, steps: int = 37) -> None:
        self._steps = steps
        self._plans: dict[int, list[int]] = {}

    def start(self, task: Task) -> None:
        self._turns_per_revolution = round(360 / task.body.turn)

    def reset(self, slot: int, seed: int) -> None:
        self._plans[slot] = (
            [STOP] + [FORWARD] * self._steps + [RIGHT] * random.Random(seed).randint(0, self._turns_per_revolution)
        )

    def act(self, slots: np.ndarray, observations: Observations) -> np.ndarray:
        return np.array([self._plans[slot].pop() for slot in slots.tolist()])


class ExpertAgent(BatchAgent):
    """Follows the shortest path to the goal. If there is none, it stops and records the extra `gave_up`."""

    sensors = ("expert_action",)

    def act(self, slots: np.ndarray, observations: Observations) -> AgentOutputs:
        actions = observations["expert_action"]
        if NO_ACTION not in actions:
            return actions
        return [Decision(STOP, {"gave_up": True}) if action == NO_ACTION else action for action in actions.tolist()]


class ReplayAgent(BatchAgent):
    """Replays the dataset's ground-truth actions."""

    sensors = ("replay_action",)
    action_space_types = ("continuous",)

    def act(self, slots: np.ndarray, observations: Observations) -> np.ndarray:
        return observations["replay_action"]
