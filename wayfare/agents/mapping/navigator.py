"""Tracks the agent's pose and map, and converts paths to discrete actions."""

import math
from collections import Counter
from collections.abc import Callable, Generator

import numpy as np
from numpy.typing import ArrayLike

from wayfare.actions import FORWARD, LEFT, LOOK_DOWN, LOOK_UP, RIGHT, Action
from wayfare.agents.mapping.columns import (
    BLOCKED,
    CELL_SIZE,
    CLOSE,
    DROP,
    FLOOR,
    NARROW_GAP_COST,
    NEAR,
    SUPPRESSED,
    TIGHT,
    VISITED,
)
from wayfare.agents.mapping.depth_projector import DepthProjector
from wayfare.agents.mapping.planner import PathPlanner
from wayfare.agents.mapping.voxel_map import VoxelMap
from wayfare.envs.types import Observations
from wayfare.geometry.body_frame import compute_bearing, yaw_to_direction
from wayfare.tasks import Task

MoveGenerator = Generator[int, None, bool]
"""Yields actions and returns whether the goal was reached. Call `Navigator.observe` after each action."""

_LOOKAHEAD_CELLS = 16
"""The index of the path cell that steering targets."""
_MAX_GOAL_DISTANCE = 40.0
_ARRIVAL_RADIUS = 0.17
_TURN_COST = 0.2
"""The cost of turning, in meters per radian."""
_DEFAULT_PITCH = math.radians(-15)
_LOOK_DOWN_PITCH = math.radians(-30)
_MAX_REPEATS = 2
_MAX_COLLISIONS = 8
_FLOOR_TOLERANCE = 0.1
"""The maximum height change in meters per step on level floor."""


class Navigator:
    """Builds a map from one episode's observations and navigates on it.

    GPS has no height, so height is estimated by aligning observed horizontal surfaces with the map.

    Args:
        task: Provides the embodiment, the actions and the `depth` sensor.

    Raises:
        InputError: If the task has no `depth` sensor.
    """

    def __init__(self, task: Task) -> None:
        self.depth_projector = DepthProjector(task)
        self.voxel_map = VoxelMap(task.body)
        self.planner = PathPlanner(self.voxel_map)
        self.base_position = np.zeros(3)
        self.yaw = 0.0
        self.pitch = 0.0
        self.path = np.zeros((0, 3))
        """[N, 3]: the remainder of the path being followed."""
        self._body = task.body
        self._turn_angle = math.radians(task.body.turn)
        self._tilt_angle = math.radians(task.body.tilt)
        self._can_tilt = LOOK_DOWN in task.actions and LOOK_UP in task.actions
        half_turn_count = round(math.pi / self._turn_angle)
        self._turn_options = np.arange(1 - half_turn_count, half_turn_count + 1)
        self._collisions = np.zeros((0, 3))
        """[N, 3]: the horizontal position and yaw of each blocked forward step."""
        self.steps_since_height_change = 0
        """The number of forward steps since the height last changed."""
        self._look_down_steps = 0
        self._is_height_uncertain = False
        self._floor_height: float | None = None

    @property
    def camera_position(self) -> np.ndarray:
        """[3]: the camera's position in the GPS frame."""
        return self.base_position + np.array([0, 0, self.depth_projector.sensor.height])

    def observe(self, observation: Observations, action: Action | None = None, height: float | None = None) -> None:
        """Update the pose and the map.

        Args:
            observation: One slot's `depth`, `gps` and `compass`.
            action: The action that preceded it, or None at the start of the episode.
            height: The base's height in meters above the start, if known. Otherwise it is estimated.
        """
        if action in (LOOK_UP, LOOK_DOWN):
            self.pitch += self._tilt_angle if action == LOOK_UP else -self._tilt_angle
        previous_position = self.base_position
        self.yaw = float(observation["compass"][0])
        self.base_position = np.array([*observation["gps"], previous_position[2] if height is None else height], float)
        distance_moved = math.dist(previous_position[:2], self.base_position[:2])
        self.voxel_map.expand_to_cover(self.base_position)
        self.depth_projector.update(observation["depth"], self.yaw, self.pitch)
        if height is None:
            self._update_height(distance_moved)
        else:
            self._floor_height = self._query_floor_height()
        self.voxel_map.integrate_frame(self.depth_projector, self.camera_position)
        if distance_moved <= 2 * self._body.step:
            for fraction in (0.33, 0.67, 1):
                self.voxel_map.mark_disk(
                    VISITED, previous_position + fraction * (self._get_floor_position() - previous_position)
                )
        if action == FORWARD:
            self.steps_since_height_change = (
                0 if abs(self.base_position[2] - previous_position[2]) > 0.07 else self.steps_since_height_change + 1
            )
            self._look_down_steps = max(self._look_down_steps - 1, 0) if self.steps_since_height_change else 3
            if (self.base_position - previous_position)[:2] @ yaw_to_direction(self.yaw) < 0.4 * self._body.step:
                self._record_collision()

    def go_to(self, point: ArrayLike, reach: float = 0.6, rise: float = 0.6) -> MoveGenerator:
        """Navigate to the floor position nearest to a point.

        Args:
            point: [3], in the GPS frame. A point over 40 m away fails immediately.
            reach: The maximum horizontal distance in meters from `point` to the destination.
            rise: The maximum vertical distance in meters.

        Returns:
            A generator that yields actions and returns whether it arrived. Call `observe` after each action.
        """
        goal = np.asarray(point, float)
        if not math.dist(goal, self.base_position) < _MAX_GOAL_DISTANCE:
            return self.follow_path(lambda: None)
        self.voxel_map.expand_to_cover(goal)
        return self.follow_path(lambda: self.planner.plan_to_point(self.base_position, self.yaw, goal, reach, rise))

    def follow_path(self, plan: Callable[[], np.ndarray | None], path: np.ndarray | None = None) -> MoveGenerator:
        """Follow `path`, and call `plan` when it is None or blocked. Abort on repeated states or collisions."""
        repeats: Counter[tuple[int, ...]] = Counter()
        initial_collision_count = len(self._collisions)
        while len(self._collisions) - initial_collision_count < _MAX_COLLISIONS:
            if path is not None:
                path = self._trim_path(path)
            if path is None:
                path = plan()
            if path is None:
                break
            self.path = path
            if len(path) < 6 and math.dist(self.base_position[:2], path[-1, :2]) < _ARRIVAL_RADIUS:
                return True
            action = self._choose_action(path)
            if action is None:
                return len(path) < 6
            state = (
                *np.round(self.base_position / CELL_SIZE).astype(int).tolist(),
                round(self.yaw / self._turn_angle),
                action,
            )
            repeats[state] += 1
            if repeats[state] > _MAX_REPEATS:
                self._add_obstacle(path[min(5, len(path) - 1)], CELL_SIZE)
                return len(path) < 6
            yield action
        return False

    def turn_toward(self, point: np.ndarray) -> Generator[int, None, None]:
        """Yield the turns that face `point`."""
        turn_count = round(compute_bearing(point - self.base_position, self.yaw) / self._turn_angle)
        yield from [LEFT if turn_count > 0 else RIGHT] * abs(turn_count)

    def tilt_camera(self, pitch: float) -> Generator[int, None, None]:
        """Yield the look actions that bring the camera nearest to `pitch` radians."""
        while (action := self._choose_tilt_action(pitch)) is not None:
            yield action

    def scan_surroundings(self) -> Generator[int, None, None]:
        """Turn in place until the camera has covered 360 degrees."""
        yield from self.tilt_camera(_DEFAULT_PITCH)
        yield from [LEFT] * math.ceil((360 - self.depth_projector.sensor.camera.hfov) / self._body.turn)

    def look_down_at(self, point: np.ndarray) -> Generator[int, None, None]:
        """Face a nearby floor point and tilt the camera down."""
        yield from self.turn_toward(point)
        yield from self.tilt_camera(_LOOK_DOWN_PITCH)
        self._look_down_steps = 1

    def suppress_frontiers(self, point: np.ndarray, radius: float) -> None:
        """Suppress frontiers within `radius` meters of `point`."""
        self.voxel_map.mark_disk(SUPPRESSED, point, radius)

    def _get_floor_position(self) -> np.ndarray:
        """Return the base position projected onto the mapped floor, which may lie below the navmesh."""
        return (
            self.base_position if self._floor_height is None else np.append(self.base_position[:2], self._floor_height)
        )

    def _update_height(self, distance_moved: float) -> None:
        previous_floor = self._floor_height
        floor = self._query_floor_height()
        change = math.nan if previous_floor is None or floor is None else floor - previous_floor
        # If the height cannot have changed much, a wide search would only add false matches, such as between shelves.
        expects_stairs = self._look_down_steps > 0 or self.pitch < _LOOK_DOWN_PITCH + 1e-6
        self._is_height_uncertain |= distance_moved > 0 and (expects_stairs or not abs(change) < _FLOOR_TOLERANCE)
        correction = self.voxel_map.estimate_height_offset(
            self.depth_projector, self.camera_position, math.inf if self._is_height_uncertain else _FLOOR_TOLERANCE
        )
        self._is_height_uncertain &= math.isnan(correction)
        if abs(correction) > 0.004:
            self.base_position[2] += correction
        elif math.isnan(correction) and distance_moved and abs(change) > _FLOOR_TOLERANCE:
            self.base_position[2] += change
        self._floor_height = self._query_floor_height() if abs(correction) > _FLOOR_TOLERANCE else floor

    def _query_floor_height(self) -> float | None:
        traversability = self.planner.query_traversability(self.base_position[None])
        return float(traversability.heights[0]) if traversability.states[0] == FLOOR else None

    def _record_collision(self) -> None:
        """Add an unobserved obstacle ahead. Its radius grows with repeated collisions at the same position."""
        repeat_count = int((np.hypot(*(self._collisions[:, :2] - self.base_position[:2]).T) < 0.3).sum())
        self._collisions = np.vstack([self._collisions, [*self.base_position[:2], self.yaw]])
        radius = CELL_SIZE * min(repeat_count // 2, 2)
        self._add_obstacle(self.base_position + np.append(yaw_to_direction(self.yaw) * (0.12 + radius), 0), radius)
        if repeat_count:
            self._look_down_steps = max(self._look_down_steps, 1)

    def _add_obstacle(self, position: np.ndarray, radius: float) -> None:
        for channel, margin in ((CLOSE, 0), (TIGHT, CELL_SIZE), (NEAR, 2 * CELL_SIZE)):
            self.voxel_map.mark_disk(channel, position + np.array([0, 0, 0.6]), radius + margin)

    def _trim_path(self, path: np.ndarray) -> np.ndarray | None:
        """Return the remainder of `path`, or None if the agent has left it or it is blocked."""
        distances = np.linalg.norm(path[:_LOOKAHEAD_CELLS] - self.base_position, axis=1)
        path = path[distances.argmin() :]
        traversability = self.planner.query_traversability(path[3 : 3 * _LOOKAHEAD_CELLS])
        is_blocked = (traversability.states == BLOCKED) | (
            (traversability.costs == NARROW_GAP_COST) & (not self.planner.allow_narrow_gaps)
        )
        is_blocked[:-1] |= traversability.states[:-1] == DROP
        return None if distances.min() > 0.7 or is_blocked.any() else path

    def _choose_action(self, path: np.ndarray) -> int | None:
        yaws = self.yaw + self._turn_options * self._turn_angle
        waypoint = path[min(_LOOKAHEAD_CELLS, len(path) - 1)]
        costs = self.planner.compute_heading_costs(self.base_position, yaws, waypoint) + _TURN_COST * np.abs(
            yaws - self.yaw
        )
        for yaw in self._collisions[np.hypot(*(self._collisions[:, :2] - self.base_position[:2]).T) < 0.08, 2]:
            costs[np.cos(yaws - yaw) > math.cos(self._turn_angle / 2)] = np.inf
        if costs.min() == np.inf:
            return None
        turn_count = self._turn_options[costs.argmin()]
        if turn_count:
            return LEFT if turn_count > 0 else RIGHT
        # Stairs are below a level camera's field of view, and height estimation needs them.
        if np.ptp(path[:12, 2]) > 0.15 or DROP in self.planner.query_traversability(path[:20]).states:
            self._look_down_steps = max(self._look_down_steps, 2)
        return self._choose_tilt_action(_LOOK_DOWN_PITCH if self._look_down_steps else _DEFAULT_PITCH) or FORWARD

    def _choose_tilt_action(self, pitch: float) -> int | None:
        if not self._can_tilt or abs(pitch - self.pitch) < self._tilt_angle / 2 + (
            1e-6 if self.pitch > pitch else -1e-6
        ):
            return None
        return LOOK_UP if pitch > self.pitch else LOOK_DOWN
