"""The navmesh queries of habitat-sim's `PathFinder` and follower, with arguments that fit in a message."""

from dataclasses import asdict
from typing import Any

import numpy as np

from wayfare.compat.sampling import create_random_state, sample_navigable_point
from wayfare.sim.jit import Number, kernel
from wayfare.sim.navmesh.follower import FOLLOWER, choose_follower_action
from wayfare.sim.navmesh.format import MAX_CORNERS, parse_navmesh
from wayfare.sim.navmesh.locate import project_point
from wayfare.sim.navmesh.mesh import NavMesh
from wayfare.sim.navmesh.movement import make_actuation
from wayfare.sim.navmesh.paths import find_path
from wayfare.sim.navmesh.tables import (
    NULL_POLYGON,
    NavMeshTables,
    get_mesh,
    get_scratch,
    scratch,
)
from wayfare.sim.vectors import INF, to_vector

type Point = list[float]


class NavMeshQueries:
    """Points are [x, y, z] in the world frame. An `island` of -1 means every island."""

    def __init__(self, navmesh: NavMesh) -> None:
        self._navmesh = navmesh
        self._tables = NavMeshTables(parse_navmesh(navmesh.content, navmesh.source))
        self._island_navmeshes: dict[int, NavMesh] = {}

    def get_properties(self) -> dict[str, object]:
        navmesh = self._navmesh
        return {
            "digest": navmesh.digest,
            "bounds": navmesh.bounds,
            "settings": asdict(navmesh.settings),
            "island_areas": navmesh.island_areas.tolist(),
        }

    def call_navmesh(self, method: str, *arguments: object) -> Any:
        """Return the result of a `NavMesh` method."""
        return getattr(self._navmesh, method)(*arguments)

    def find_path(self, start: Point, end: Point) -> tuple[float, np.ndarray]:
        """Return the geodesic distance, or inf, and the path's [K, 3] corners."""
        return float(self._navmesh.distance(start, end)), self._navmesh.path(start, end)

    def find_nearest_goal(
        self, start: Point, goals: np.ndarray, previous_start: Point, bounds: np.ndarray
    ) -> tuple[int, np.ndarray]:
        """Return the index of the nearest of `goals` [N, 3], or -1, and the `bounds` [N] for the next call.

        As in Habitat, a goal is skipped if its bound from the search at `previous_start` exceeds the best length.
        """
        point = np.array(start, np.float32)
        with np.errstate(invalid="ignore"):
            bounds = np.fmax(
                bounds - self._navmesh.distance(start, previous_start), np.linalg.norm(goals - point, axis=1)
            )
        order = np.argsort(bounds, kind="stable")
        return _find_nearest_goal(self._navmesh.address, scratch.address, point, goals, order, bounds), bounds

    def snap_to_island(self, point: Point, island: int) -> np.ndarray:
        """Return the nearest point of `island`, or NaN if none is within Habitat's search box."""
        if island not in self._island_navmeshes:
            # Habitat likewise disables the polygons of the other islands.
            content = bytearray(self._navmesh.content)
            polygons = parse_navmesh(content, self._navmesh.source).polygons  # type: ignore[arg-type]
            polygons["flags"][self._tables.polygons["island"] != island] = 0
            self._island_navmeshes[island] = NavMesh(bytes(content), self._navmesh.source)
        return self._island_navmeshes[island].snap(point)

    def compute_island_radius(self, island: int) -> float:
        """Return the largest distance from the mean of an island's polygon corners to one of them."""
        polygons = self._tables.polygons[self._tables.polygons["island"] == island]
        corners = polygons["corners"][np.arange(MAX_CORNERS + 1) < polygons["count"][:, None]]
        return float(np.linalg.norm(corners - corners.mean(0, np.float64), axis=1).max())

    def find_closest_obstacle(self, point: Point, limit: float) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the nearest wall point, the horizontal unit vector from it, and `NavMesh.clearance`."""
        distance = float(self._navmesh.clearance(point, limit))
        if not distance < np.float32(limit):
            return np.zeros(3), np.zeros(3), distance
        snapped = self._navmesh.snap(point).astype(np.float64)
        polygons = self._tables.polygons[self._tables.passable]
        is_wall = (polygons["neighbors"] == NULL_POLYGON) & (np.arange(MAX_CORNERS) < polygons["count"][:, None])
        starts = polygons["corners"][:, :-1][is_wall]
        edges = polygons["corners"][:, 1:][is_wall] - starts
        fractions = ((snapped - starts) * edges)[:, ::2].sum(1) / np.maximum((edges[:, ::2] ** 2).sum(1), 1e-12)
        offsets = snapped - starts - edges * fractions.clip(0, 1)[:, None]
        # The search that found `distance` stays on one floor, so the wall is the one at that horizontal distance.
        errors = np.abs(np.linalg.norm(offsets[:, ::2], axis=1) - distance) + 1e-5 * np.abs(offsets[:, 1])
        offset = offsets[errors.argmin()]
        return snapped - offset, offset / max(np.linalg.norm(offset), 1e-12), distance

    def sample_point(
        self, random_state: np.ndarray | int, island: int, max_tries: int, center: Point | None, radius: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a random point, within `radius` of `center` if given, or NaN; and the next `random_state`.

        The first `random_state` is a seed.
        """
        if isinstance(random_state, int):
            random_state = create_random_state(random_state)
        polygons = self._tables.polygons
        is_candidate = self._tables.passable & ((polygons["island"] == island) | (island == -1))
        if center is not None:
            nearest = np.clip(center, polygons["corners"].min(1), polygons["corners"].max(1))
            is_candidate &= np.linalg.norm(nearest - center, axis=1) <= radius
        point = np.empty(3, np.float32)
        for _ in range(max_tries):
            is_found = sample_navigable_point(self._navmesh.address, np.flatnonzero(is_candidate), random_state, point)
            if is_found and (center is None or np.linalg.norm(point - center) <= radius):
                return point, random_state
        return np.full(3, np.nan), random_state

    def get_follower_action(
        self, pose: list[float], goal: Point, radius: float, actuation: list, threshold: int, state: bytes | None
    ) -> tuple[int, bytes]:
        """Return the follower's action and its next `state`, which starts as None.

        `pose` is x, y, z and the rotation's y and w. `actuation` has the arguments of `make_actuation`.
        """
        follower = np.zeros(1, FOLLOWER) if state is None else np.frombuffer(state, FOLLOWER).copy()
        follower["goal"] = goal  # The client decides when a changed goal resets the state.
        action = _compute_follower_action(
            self._navmesh.address,
            scratch.address,
            make_actuation(*actuation),
            follower,
            np.array(pose, np.float32),
            np.float32(radius),
            threshold,
        )
        return action, follower.tobytes()


@kernel
def _find_nearest_goal(
    address: int, scratch_address: int, start: np.ndarray, goals: np.ndarray, order: np.ndarray, bounds: np.ndarray
) -> int:
    mesh = get_mesh(address, 0)
    origin = project_point(mesh, to_vector(start))
    min_length = INF
    nearest_index = -1
    for index in order:
        if bounds[index] <= min_length:
            goal = to_vector(goals[index])
            workspace = get_scratch(scratch_address, 0)
            length = find_path(mesh, workspace, to_vector(start), origin, goal, project_point(mesh, goal))
            if length < min_length:
                min_length = length
                bounds[index] = length
                nearest_index = index
    return nearest_index


@kernel
def _compute_follower_action(
    address: int,
    scratch_address: int,
    actuation: np.ndarray,
    state: np.ndarray,
    pose: np.ndarray,
    radius: Number,
    threshold: int,
) -> int:
    mesh = get_mesh(address, 0)
    workspace = get_scratch(scratch_address, 0)
    goal = to_vector(state[0].goal)
    heading = (pose[3], pose[4])
    return choose_follower_action(
        mesh, workspace, actuation[0], state[0], to_vector(pose), heading, goal, radius, threshold
    )
