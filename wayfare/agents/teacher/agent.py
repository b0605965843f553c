"""The `teacher` agent, which demonstrates object search. Only `collect` gives it the privileged state it needs."""

from collections import Counter
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from wayfare.actions import Decision
from wayfare.agents.base import AgentOutput, BatchAgent
from wayfare.agents.support import check_task_support
from wayfare.agents.teacher.controller import USAGE_KEYS, TeacherController
from wayfare.agents.teacher.privileged_state import PrivilegedState
from wayfare.envs import Environment
from wayfare.envs.observations import get_slot_observation
from wayfare.envs.types import Observations
from wayfare.errors import InputError
from wayfare.language.scene_facts import SceneFacts

TEACHER_VERSION = 1
"""Incremented whenever the teacher's actions for an episode change."""


class TeacherAgent(BatchAgent):
    """Explores frontiers, asks within the task's dialog budget, and approaches the goal after observing it.

    Args:
        guidance: The probability of selecting the frontier nearest to the goal instead of nearest to the agent.
        patience: The number of steps without progress toward the goal after which it asks for directions.

    Raises:
        InputError: If an argument is out of range.
    """

    sensors = ("depth", "pose", "navmesh")
    action_space_types = ("continuous",)
    goal_types = ("category", "instance")
    default_slots = 8

    def __init__(self, guidance: float = 0.1, patience: int = 30) -> None:
        if not (isinstance(guidance, int | float) and 0 <= guidance <= 1):
            raise InputError(f"`guidance` must be a probability in [0, 1], got {guidance!r}.")
        if not (isinstance(patience, int) and patience > 0):
            raise InputError(f"`patience` must be an integer >= 1, got {patience!r}.")
        self._guidance_probability = guidance
        self._max_stalled_steps = patience
        self._counts = Counter(dict.fromkeys(USAGE_KEYS, 0))
        self._controllers: dict[int, TeacherController] = {}
        # Keyed by path, so that the cache keeps no scene's mesh in memory.
        memoize = cached(
            LRUCache(2 * self.default_slots),
            key=lambda scene, summary_directory: (summary_directory, scene.files.house),
        )
        self._load_facts = memoize(SceneFacts.from_scene)

    def attach_environment(self, env: Environment) -> None:
        """Attach the environment that provides the privileged state. Call it before the first episode."""
        check_task_support(self, env.task, "teacher")
        self._env = env

    def identity(self) -> dict[str, Any]:
        return {"teacher": TEACHER_VERSION}

    def usage(self) -> dict[str, int]:
        return dict(self._counts)

    def reset(self, slot: int, seed: int) -> None:
        env = self._env
        episode = self._env.episodes[slot]
        scene = env.scene_cache.get_scene(env.scene_paths[episode.scene])
        privileged_state = PrivilegedState(
            env, slot, self._load_facts(scene, env.dataset.summary_folders.get(episode.scan))
        )
        if slot in self._controllers:
            self._controllers[slot].close()
        self._controllers[slot] = TeacherController(
            env.task,
            episode.instruction,
            privileged_state,
            self._guidance_probability,
            self._max_stalled_steps,
            self._counts,
            seed,
        )

    def act(self, slots: np.ndarray, observations: Observations) -> list[AgentOutput]:
        actions: list[AgentOutput] = []
        for index, slot in enumerate(slots.tolist()):
            controller = self._controllers[slot]
            previous_status = controller.status_text
            action = controller.act(get_slot_observation(observations, index))
            actions.append(
                action
                if controller.status_text == previous_status
                else Decision(action, {"words": controller.status_text})
            )
        return actions
