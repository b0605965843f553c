"""Low-level controllers that move the agent to the point that the model selected."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from wayfare.actions import FORWARD, LEFT, LOOK_DOWN, LOOK_UP, RIGHT, Action
from wayfare.agents.mapping import Navigator
from wayfare.agents.mapping.columns import CELL_SIZE
from wayfare.envs.types import Observations
from wayfare.geometry.body_frame import from_body, get_sensor, yaw_to_direction
from wayfare.sim.navmesh.greedy import GreedyFollower
from wayfare.tasks import Task

_ARRIVAL_RADIUS = 0.25
"""The distance in meters at which a goal counts as reached, as in InternNav."""
_MAX_DETOUR_RATIO = 1.5
"""The maximum ratio of path length to Euclidean distance for a path to count as direct."""
_STALLS_BEFORE_SIDESTEP = 3
"""The number of consecutive goals without progress after which a random sidestep is tried."""
_RAY_SAMPLE_SPACING = 0.1
_MAX_STEP_HEIGHT = 0.35
"""The maximum height in meters of the navmesh above a point on the same floor."""


class PointFollower(Protocol):
    """Moves the agent toward points during one episode, with the camera level."""

    def observe(self, observation: Observations, action: Action | None) -> None:
        """Process the observation that followed `action`, which is None at the start of the episode."""

    def move_toward(self, point: np.ndarray) -> Iterator[int]:
        """Yield moves toward `point` [3], in the current body frame, until it is reached or proves unreachable."""


class MapFollower:
    """Plans on a map built from depth, GPS and compass.

    GPS has no height, and with a level camera the height estimate can drift on stairs, which corrupts the map. The map
    is therefore reset after a goal that changed height or made no progress. Goals are visible, so if an unreliable map
    has no direct path, the agent moves straight toward the goal.
    """

    def __init__(self, task: Task) -> None:
        # History needs a level frame after each move, so the navigator's look actions are removed.
        moves = tuple(action for action in task.actions if action not in (LOOK_UP, LOOK_DOWN))
        self._task = replace(task, actions=moves, dialog_budget=None)
        self._navigator = Navigator(self._task)
        self._gps_origin = np.zeros(2)
        self._took_stairs = False
        self._rng = random.Random(0)
        self._stall_count = 0
        """The number of consecutive goals that made no progress."""
        self._stationary_observations: list[tuple[Observations, Action | None]] = []
        """The observations since the last move, each with the look action that preceded it."""

    def observe(self, observation: Observations, action: Action | None) -> None:
        is_look = action in (LOOK_UP, LOOK_DOWN)
        self._stationary_observations = (
            [*self._stationary_observations, (observation, action)] if is_look else [(observation, None)]
        )
        self._update_map(observation, action)

    def move_toward(self, point: np.ndarray) -> Iterator[int]:
        is_map_unreliable = self._took_stairs or self._stall_count == 1
        if is_map_unreliable:
            self._navigator = Navigator(self._task)
            self._gps_origin = self._stationary_observations[0][0]["gps"]
            for view in self._stationary_observations:
                self._update_map(*view)
        start = self._navigator.base_position
        x, y = yaw_to_direction(self._navigator.yaw)
        goal = start + point @ np.array([[x, y, 0], [-y, x, 0], [0, 0, 1]])
        self._took_stairs = abs(point[2]) > _MAX_STEP_HEIGHT
        # While stalled, alternate between the two strategies.
        moves = (
            self._move_directly(goal)
            if self._stall_count % 2
            else self._move_along_plan(goal, is_map_unreliable or self._took_stairs)
        )
        self._stall_count += 1
        for action in moves:
            yield action
            if (
                self._compute_distance_to(start) > 1.5 * self._task.body.step
                or self._compute_distance_to(goal) < _ARRIVAL_RADIUS
            ):
                self._stall_count = 0

    def _move_along_plan(self, goal: np.ndarray, must_be_direct: bool) -> Iterator[int]:
        navigator = self._navigator
        for action in navigator.go_to(goal):
            if must_be_direct and len(navigator.path) * CELL_SIZE > _MAX_DETOUR_RATIO * self._compute_distance_to(goal):
                break
            yield action
        else:
            if not self._stall_count:
                return
        yield from self._move_directly(goal)

    def _move_directly(self, goal: np.ndarray) -> Iterator[int]:
        """Move straight toward `goal` until a collision, and then plan around the obstacle."""
        while self._compute_distance_to(goal) > _ARRIVAL_RADIUS:
            yield from self._navigator.turn_toward(goal)
            distance_before = self._compute_distance_to(goal)
            yield FORWARD
            if self._compute_distance_to(goal) > distance_before - self._task.body.step / 4:
                level_goal = np.append(goal[:2], self._navigator.base_position[2])
                yield from (
                    self._navigator.go_to(level_goal)
                    if self._stall_count < _STALLS_BEFORE_SIDESTEP
                    else self._sample_sidestep()
                )
                return

    def _sample_sidestep(self) -> list[int]:
        """Return a random escape maneuver. Without sliding, an obstacle below the camera's view can trap the agent."""
        turn_count = math.ceil(self._rng.choice((30, 60, 90)) / self._task.body.turn)
        return [self._rng.choice((LEFT, RIGHT))] * turn_count + [FORWARD] * 2

    def _update_map(self, observation: Observations, action: Action | None) -> None:
        self._navigator.observe(observation | {"gps": observation["gps"] - self._gps_origin}, action)

    def _compute_distance_to(self, goal: np.ndarray) -> float:
        return math.dist(goal[:2], self._navigator.base_position[:2])


class NavmeshFollower:
    """Habitat's greedy follower, using the ground-truth navmesh and pose."""

    def __init__(self, task: Task) -> None:
        self._body = task.body
        self._camera_position = np.array([0, 0, get_sensor(task, "depth").height])

    def observe(self, observation: Observations, action: Action | None) -> None:
        self._navmesh = observation["navmesh"]
        self._pose = observation["pose"]

    def move_toward(self, point: np.ndarray) -> Iterator[int]:
        # The line of sight is free space. If its end snaps to a table top or another floor, step back along it.
        sample_count = int(np.linalg.norm(point - self._camera_position) / _RAY_SAMPLE_SPACING) + 1
        ray_points = from_body(np.linspace(point, self._camera_position, sample_count), self._pose)
        snapped = self._navmesh.snap(ray_points)
        for goal in snapped[snapped[:, 1] < ray_points[:, 1] + _MAX_STEP_HEIGHT]:
            if np.isfinite(self._navmesh.distance(self._pose[:3], goal)):
                follower = GreedyFollower(self._navmesh, self._body, goal, _ARRIVAL_RADIUS)
                while (action := follower.act(self._pose)) in (FORWARD, LEFT, RIGHT):
                    yield action
                return
