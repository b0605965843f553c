"""The `frontier` and `vlfm` agents."""

from typing import Any

import numpy as np

from wayfare.actions import Decision
from wayfare.agents.base import AgentOutput, BatchAgent
from wayfare.agents.search.controller import SearchController
from wayfare.agents.search.overlays import OverlayTracker
from wayfare.agents.search.perception import GroundTruthPerception, ModelPerception, Perception, PerceptionResult
from wayfare.agents.support import check_task_support
from wayfare.envs.observations import get_slot_observation
from wayfare.envs.types import Observations
from wayfare.errors import InputError
from wayfare.models.perception.config import PerceptionConfig
from wayfare.tasks import Task


class FrontierAgent(BatchAgent):
    """Explores the nearest frontier until it detects the goal. With dialog, it asks for hints and confirms the goal.

    Args:
        perception: Selects ground-truth or model-based detection.
    """

    action_space_types = ("continuous",)
    goal_types = ("category", "instance")
    default_slots = 8
    scores_views = False

    def __init__(self, perception: PerceptionConfig | None = None) -> None:
        self.perception = perception or PerceptionConfig()
        if not isinstance(self.perception, PerceptionConfig):
            raise InputError(f"`perception` must be a PerceptionConfig, got {perception!r}. Use `--perception`.")
        self._frame_key = "instances" if self.perception.perception == "truth" else "rgb"
        self.sensors = ("depth", self._frame_key)
        self._states: dict[int, tuple[SearchController, OverlayTracker]] = {}
        self._perception_backend: Perception[Any] | None = None

    def start(self, task: Task) -> None:
        check_task_support(self, task)
        self._task = task
        if self._perception_backend is None:
            uses_ground_truth = self._frame_key == "instances"
            self._perception_backend = (
                GroundTruthPerception(self.scores_views)
                if uses_ground_truth
                else ModelPerception(self.perception, self.scores_views)
            )

    def identity(self) -> dict[str, Any]:
        return {
            "perception": self.perception.get_identity(),
            "fingerprint": self.perception.get_fingerprint(uses_scorer=self.scores_views),
        }

    def reset(self, slot: int, seed: int) -> None:
        if slot in self._states:
            self._states.pop(slot)[0].close()

    def act(self, slots: np.ndarray, observations: Observations) -> list[AgentOutput]:
        assert self._perception_backend
        states = []
        for index, slot in enumerate(slots.tolist()):
            observation = get_slot_observation(observations, index)
            if slot not in self._states:
                self._states[slot] = (
                    SearchController(self._task, observation["instruction"], self.scores_views),
                    OverlayTracker(),
                )
            states.append(self._states[slot])
            states[-1][0].observe(observation)
        interval = self.perception.perceive_every
        due_indices = [
            index
            for index, (controller, _) in enumerate(states)
            if controller.requires_perception or controller.frame_index % interval == 0
        ]
        frames = [observations[self._frame_key][index] for index in due_indices]
        goal_specs = [states[index][0].goal_spec for index in due_indices]
        results = (
            dict(zip(due_indices, self._perception_backend.process_frames(frames, goal_specs), strict=True))
            if due_indices
            else {}
        )
        return [_choose_action(*state, results.get(index)) for index, state in enumerate(states)]


class VlfmAgent(FrontierAgent):
    """Ranks frontiers with VLFM's value map, which scores each view's relevance to the goal."""

    scores_views = True


def _choose_action(
    controller: SearchController, overlay_tracker: OverlayTracker, perception: PerceptionResult | None
) -> AgentOutput:
    if perception:
        controller.integrate_perception(perception)
    action = controller.act()
    extras = overlay_tracker.get_changed_overlays(controller, perception)
    return Decision(action, extras) if extras else action
