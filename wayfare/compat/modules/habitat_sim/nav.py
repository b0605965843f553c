"""Path finding, and the greedy follower."""

from __future__ import annotations

from typing import Any

import numpy as np
from _wayfare_support import raise_unsupported

from ._agent import Agent
from ._pathfinder import HitRecord, MultiGoalShortestPath, NavMeshSettings, PathFinder, ShortestPath, to_list
from .errors import GreedyFollowerError
from .scene import SceneGraph, SceneNode

__all__ = [
    "GreedyGeodesicFollower", "HitRecord", "MultiGoalShortestPath", "NavMeshSettings", "PathFinder", "ShortestPath",
]  # fmt: skip

_NO_ACTION = -1
_STOP = 0
_MOVES = {1: "move_forward", 2: "turn_left", 3: "turn_right"}
"""The engine's action ids."""
_MAX_ACTIONS = 5000
_UNREACHABLE_THRESHOLD = 2**31


class GreedyGeodesicFollower:
    """Chooses the agent's actions toward a goal. The keys default to those of the agent's action space."""

    def __init__(
        self,
        pathfinder: PathFinder,
        agent: Agent,
        goal_radius: float | None = None,
        *,
        stop_key: Any = None,
        forward_key: Any = None,
        left_key: Any = None,
        right_key: Any = None,
        fix_thrashing: bool = True,
        thrashing_threshold: int = 16,
    ) -> None:
        self.pathfinder = pathfinder
        self.agent = agent
        self._keys = {_STOP: stop_key}
        self._actuations = {}
        action_space = agent.agent_config.action_space
        for (action, name), key in zip(_MOVES.items(), (forward_key, left_key, right_key)):
            matches = [candidate for candidate, spec in action_space.items() if spec.name == name]
            if len(matches) != 1:
                raise AssertionError(f"The follower needs exactly one action named {name}, got {len(matches)}.")
            self._keys[action] = matches[0] if key is None else key
            self._actuations[action] = action_space[matches[0]].actuation
        self.forward_spec, self.left_spec, self.right_spec = self._actuations.values()
        self.goal_radius = 0.75 * self.forward_spec.amount if goal_radius is None else goal_radius
        self._threshold = int(thrashing_threshold) if fix_thrashing else _UNREACHABLE_THRESHOLD
        self.reset()

    def reset(self) -> None:
        self.last_goal: list[float] | None = None
        self._state: bytes | None = None

    def next_action_along(self, goal_pos: Any) -> Any:
        """Return the next action's key. Raises GreedyFollowerError if no action approaches the goal."""
        goal = to_list(goal_pos)
        if self.last_goal is None or not np.allclose(goal, self.last_goal):
            self.reset()
            self.last_goal = goal
        return self._keys[self._choose_action(self.agent.scene_node, goal, self._threshold)]

    def find_path(self, goal_pos: Any) -> list:
        """Return the keys of all the actions to the goal, ending with the stop key. The agent does not move."""
        self.reset()
        node = SceneGraph().get_root_node().create_child()
        node.translation = self.agent.scene_node.absolute_translation
        node.rotation = self.agent.scene_node.rotation
        keys = []
        for _ in range(_MAX_ACTIONS):
            # With a threshold of 0, each motion primitive is completed before replanning.
            action = self._choose_action(node, to_list(goal_pos), 0)
            keys.append(self._keys[action])
            if action == _STOP:
                return keys
            self.agent.controls.action(node, _MOVES[action], self._actuations[action])
        raise GreedyFollowerError(f"The goal {to_list(goal_pos)} was not reached in {_MAX_ACTIONS} actions.")

    def _choose_action(self, node: SceneNode, goal: list[float], threshold: int) -> int:
        rotation = node.rotation
        if self.left_spec.amount != self.right_spec.amount:
            raise_unsupported("GreedyGeodesicFollower", "support for unequal left and right turns")
        if max(abs(rotation.vector.x), abs(rotation.vector.z)) > 1e-4:
            raise_unsupported("GreedyGeodesicFollower", "support for a tilted body")
        pose = [*node.absolute_translation, rotation.vector.y, rotation.scalar]
        actuation = [float(self.forward_spec.amount), float(self.left_spec.amount), self._is_sliding()]
        action, self._state = self.pathfinder._query(
            "get_follower_action", pose, goal, float(self.goal_radius), actuation, threshold, self._state
        )
        if action == _NO_ACTION:
            raise GreedyFollowerError(f"No action leads from {pose[:3]} toward {goal}.")
        return action

    def _is_sliding(self) -> bool:
        """Return the mode of the agent's collision filter, which the engine applies while planning."""
        move_filter: Any = self.agent.controls.move_filter_fn
        if move_filter in (self.pathfinder.try_step, self.pathfinder.try_step_no_sliding):
            return move_filter == self.pathfinder.try_step
        if getattr(move_filter, "__module__", None) != "habitat_sim.simulator":
            raise_unsupported("GreedyGeodesicFollower", "support for a custom move_filter_fn")
        return bool(move_filter.__self__.config.sim_cfg.allow_sliding)
