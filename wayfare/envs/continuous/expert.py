"""The expert: Habitat's greedy follower, directed to the nearest goal or along the reference path.

Where the follower fails or loops, a local planner over real actions takes over for a few steps.
"""

import copy
import math
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from wayfare.actions import FORWARD, NO_ACTION, STOP
from wayfare.envs.continuous.local_planner import plan_moves
from wayfare.envs.continuous.scene_checks import measure_closest_approach
from wayfare.envs.types import Status
from wayfare.errors import InputError
from wayfare.sim import NavMesh
from wayfare.sim.jit import kernel
from wayfare.sim.navmesh.paths import compute_path_length
from wayfare.sim.navmesh.tables import get_mesh, get_scratch, scratch
from wayfare.sim.simulator import Simulator
from wayfare.sim.vectors import to_vector
from wayfare.tasks import Episode, Task
from wayfare.tasks.episodes import Point

_WAYPOINT_RADIUS = 0.5
_GOAL_RADIUS = 0.25
_MIN_PROGRESS = 0.5
"""Meters that a local plan must gain before the follower resumes."""
_PROGRESS_CHECK_INTERVAL = 24
"""Actions between checks that the follower is making progress."""
_NEAR_GOAL_DISTANCE = 1.0
_FAILED_GOAL_RADIUS = 0.5
"""Metres round a view point within which a failed search rules out the others too."""
_PASSING_DISTANCE = 2.0
"""An agent that left the expert's route has passed a waypoint if it gets beyond it within this many meters."""


class ExpertContext(Protocol):
    """The part of the continuous environment that the expert reads."""

    task: Task
    episodes: list[Episode]
    status: Status
    simulator: Simulator

    def navmesh(self, slot: int) -> NavMesh: ...
    def pose(self, slot: int) -> np.ndarray: ...
    def get_trajectory(self, slot: int) -> np.ndarray: ...
    def find_nearest_goal(self, slot: int) -> Point: ...


@dataclass
class _RouteState:
    waypoints: list[Point]
    """The remaining waypoints, in reverse order."""
    previous_waypoint: Point
    """The last waypoint that was passed."""
    plan: list[int] = field(default_factory=list)
    """The remaining actions of the local plan, in reverse order."""
    last_query: tuple[int, int] = (-1, NO_ACTION)
    """The slot's action count at the last query, and the expert action that was returned."""
    has_deviated: bool = False
    """Whether the agent has ever taken an action other than the expert's."""
    candidates: np.ndarray | None = None
    """[K, 3]: the view points that may still be reached, once the nearest has turned out not to be."""

    def drop_waypoint(self) -> None:
        self.previous_waypoint = self.waypoints.pop()
        self.plan = []


class NavMeshExpert:
    """Computes the expert action for each slot, whether or not the agent follows it."""

    def __init__(self, env: ExpertContext) -> None:
        self._env = env
        self._routes: dict[int, _RouteState] = {}
        self._navmeshes: dict[int, NavMesh] = {}
        self._goal_radius = min(_GOAL_RADIUS, env.task.success_distance)

    def reset_slot(self, slot: int) -> None:
        """Drop a slot's route, when its episode changes."""
        self._routes.pop(slot, None)
        self._navmeshes.pop(slot, None)

    def save_slot(self, slot: int) -> _RouteState | None:
        """Return a picklable copy of a slot's route, or None if it has none yet."""
        return copy.deepcopy(self._routes.get(slot))

    def restore_slot(self, slot: int, saved: _RouteState | None) -> None:
        """Replace a slot's route with a copy of a result of `save_slot`."""
        self.reset_slot(slot)
        if saved is not None:
            self._routes[slot] = copy.deepcopy(saved)

    def get_actions(self, slots: np.ndarray) -> np.ndarray:
        """Return each slot's next action, or NO_ACTION where the goal cannot be reached."""
        slot_list = slots.tolist()
        action_counts = self._env.status["actions"]
        stale_counts = {}
        for slot in slot_list:
            route = self._routes.get(slot) or self._start_route(slot)
            action_count = action_counts.item(slot)
            if route.last_query[0] != action_count:
                stale_counts[slot] = action_count
                if action_count and len(route.waypoints) > 1:
                    self._drop_passed_waypoints(slot, action_count)
        for slot, action in self._get_greedy_actions(list(stale_counts)).items():
            self._routes[slot].last_query = stale_counts[slot], self._select_action(slot, stale_counts[slot], action)
        return np.array([self._routes[slot].last_query[1] for slot in slot_list], np.int64)

    def _get_navmesh(self, slot: int) -> NavMesh:
        """Return the slot's navmesh. It is memoized, because a scene cache lookup costs as much as a path search."""
        if slot not in self._navmeshes:
            self._navmeshes[slot] = self._env.navmesh(slot)
        return self._navmeshes[slot]

    def _start_route(self, slot: int) -> _RouteState:
        env = self._env
        episode = self._env.episodes[slot]
        if not episode.goals:
            raise InputError(f"Episode {episode.key} has no goal for the expert. Use a split that is not a test.")
        reference_path = episode.reference_path if env.task.expert_route == "reference" else None
        waypoints = [env.find_nearest_goal(slot), *reversed((reference_path or [])[1:-1])]
        route = _RouteState(waypoints, episode.start_position)
        self._routes[slot] = route
        if len(episode.goals) > 1 and not self._is_approachable(slot, np.array(waypoints[:1], np.float32))[0]:
            self._select_next_goal(slot)
        return route

    def _is_approachable(self, slot: int, goals: np.ndarray) -> np.ndarray:
        return measure_closest_approach(self._get_navmesh(slot), goals) < self._goal_radius

    def _select_next_goal(self, slot: int, failed_goal: Point | None = None) -> bool:
        """Aim at the nearest view point that may be reached, dropping those near a failed one. Tell if there is one."""
        route = self._routes[slot]
        candidates = route.candidates
        if candidates is None:
            goals = np.array(self._env.episodes[slot].goals, np.float32)
            candidates = goals[self._is_approachable(slot, goals)]
        if failed_goal is not None:
            candidates = candidates[np.linalg.norm(candidates - failed_goal, axis=1) > _FAILED_GOAL_RADIUS]
        if not len(candidates):
            return False
        distances = self._get_navmesh(slot).distance(self._env.pose(slot)[:3], candidates)
        if distances.min() == np.inf:
            return False
        route.candidates = candidates[distances < np.inf]
        route.waypoints[0] = tuple(candidates[distances.argmin()].tolist())
        return True

    def _drop_passed_waypoints(self, slot: int, action_count: int) -> None:
        """Drop waypoints that a learner has passed without reaching, so that it is not sent back to them."""
        route = self._routes[slot]
        last_step = self._env.get_trajectory(slot)[-1]
        route.has_deviated |= route.last_query != (action_count - 1, int(last_step["action"]))
        while route.has_deviated and len(route.waypoints) > 1:
            position = tuple(last_step["pose"][:3].tolist())
            *_, next_waypoint, waypoint = route.waypoints
            if math.dist(position, waypoint) > _PASSING_DISTANCE:
                return
            starts = [position] * 3 + [waypoint] * 2
            ends = [waypoint, *[route.previous_waypoint, next_waypoint] * 2]
            to_waypoint, to_previous, to_next, previous_segment, next_segment = self._get_navmesh(slot).distance(
                starts, ends
            )
            # Being closer to the next waypoint is not sufficient, since a route may double back.
            if (
                to_waypoint > _PASSING_DISTANCE
                or to_next >= next_segment
                or to_previous < previous_segment - _WAYPOINT_RADIUS
            ):
                return
            route.drop_waypoint()

    def _get_greedy_actions(self, slots: list[int]) -> dict[int, int]:
        actions: dict[int, int] = {}
        while en_route := [slot for slot in slots if slot not in actions and len(self._routes[slot].waypoints) > 1]:
            for slot, action in self._run_follower(en_route, _WAYPOINT_RADIUS).items():
                if action == STOP or (action == NO_ACTION and self._get_waypoint_distance(slot) == np.inf):
                    self._routes[slot].drop_waypoint()
                else:
                    actions[slot] = action
        return actions | self._run_follower([slot for slot in slots if slot not in actions], self._goal_radius)

    def _run_follower(self, slots: list[int], radius: float) -> dict[int, int]:
        if not slots:
            return {}
        goals = np.array([self._routes[slot].waypoints[-1] for slot in slots], np.float32)
        return dict(
            zip(slots, self._env.simulator.get_follower_actions(np.array(slots), goals, radius).tolist(), strict=True)
        )

    def _get_waypoint_distance(self, slot: int) -> float:
        """Return the geodesic distance to the next waypoint."""
        x, y, z = self._routes[slot].waypoints[-1]
        address = self._get_navmesh(slot).address
        return _compute_distance(address, scratch.address, self._env.pose(slot), float(x), float(y), float(z))

    def _correct_action(self, slot: int, action_count: int, action: int) -> int:
        env = self._env
        route = self._routes[slot]
        is_last = len(route.waypoints) == 1
        distance = env.status["distance"].item(slot)
        if is_last and distance < self._goal_radius:
            return STOP
        if is_last and route.candidates is not None:
            # The environment's distance may be to a view point that cannot be reached.
            distance = self._get_waypoint_distance(slot)
        if route.plan and route.last_query != (action_count - 1, env.get_trajectory(slot)["action"][-1]):
            route.plan = []
        # The greedy follower can overshoot forever when the goal radius is much smaller than a step.
        is_finishing = is_last and distance < 2 * env.task.body.step and self._goal_radius < 0.75 * env.task.body.step
        if not route.plan and (action == NO_ACTION or is_finishing or self._is_stuck(slot, action_count)):
            route.plan = self._plan_locally(slot, is_last and distance < _NEAR_GOAL_DISTANCE)[::-1]
        if route.plan:
            return route.plan.pop()
        return NO_ACTION if is_finishing else action

    def _select_action(self, slot: int, action_count: int, action: int) -> int:
        """Correct the follower's action. Where no action leads to the chosen view point, try the others."""
        action = self._correct_action(slot, action_count, action)
        waypoints = self._routes[slot].waypoints
        while action == NO_ACTION and len(waypoints) == 1 and self._select_next_goal(slot, waypoints[0]):
            action = self._correct_action(slot, action_count, self._run_follower([slot], self._goal_radius)[slot])
        return action

    def _is_stuck(self, slot: int, action_count: int) -> bool:
        if not action_count or action_count % _PROGRESS_CHECK_INTERVAL:
            return False
        trajectory = self._env.get_trajectory(slot)
        waypoint = self._routes[slot].waypoints[-1]
        if FORWARD not in trajectory["action"][-_PROGRESS_CHECK_INTERVAL:].tolist():
            return True
        positions = trajectory["pose"][-1 - _PROGRESS_CHECK_INTERVAL :: _PROGRESS_CHECK_INTERVAL, :3]
        previous_distance, distance = self._get_navmesh(slot).distance(positions, waypoint).tolist()
        return distance > previous_distance - _MIN_PROGRESS

    def _plan_locally(self, slot: int, to_any_goal: bool) -> list[int]:
        env = self._env
        remaining = self._get_waypoint_distance(slot)
        pose = env.pose(slot)
        goals = np.array(self._routes[slot].waypoints[-1:])
        max_distance = max(remaining - _MIN_PROGRESS, self._goal_radius)
        if to_any_goal:
            candidates = self._routes[slot].candidates
            goals = np.array(env.episodes[slot].goals) if candidates is None else candidates
            max_distance = self._goal_radius
            goal_distances = np.linalg.norm(goals - pose[:3], axis=1)
            goals = goals[goal_distances <= goal_distances.min() + _NEAR_GOAL_DISTANCE]
        return (
            plan_moves(self._get_navmesh(slot), env.task.body, pose, goals, max_distance) if remaining < np.inf else []
        )


@kernel
def _compute_distance(mesh_address: int, scratch_address: int, pose: np.ndarray, x: float, y: float, z: float) -> float:
    """Return `NavMesh.distance` from `pose` to one point. Broadcasting would cost more than the path search."""
    end = (np.float32(x), np.float32(y), np.float32(z))
    return compute_path_length(get_mesh(mesh_address, 0), get_scratch(scratch_address, 0), to_vector(pose), end)
