"""Plans paths on the voxel map to frontiers, points and viewpoints of objects."""

import math
from typing import NamedTuple

import numpy as np

from wayfare.agents.mapping import wavefront
from wayfare.agents.mapping.columns import CELL_SIZE, LEVEL_HEIGHT, LEVELS_PER_LAYER, LEVELS_PER_WORD
from wayfare.agents.mapping.voxel_map import VoxelMap

_MAX_VIEW_DISTANCE = 0.9
"""Meters. The benchmarks' success viewpoints are within 1 m of the object."""
_NO_ANCHORS = np.zeros((0, 5))
_MAX_PATH_CELLS = 4096


class Frontier(NamedTuple):
    """A boundary between observed floor and unobserved space."""

    point: np.ndarray
    """[3]: the nearest point on the boundary."""
    centroid: np.ndarray
    """[3]: the centroid of the adjacent unobserved region."""
    area: float
    """The area of that region in square meters."""
    cost: float
    """The path cost, in equivalent meters of open floor."""
    node: int


class TraversabilityQuery(NamedTuple):
    """The floor height, cell state, cost factor and frontier status of each queried point."""

    heights: np.ndarray
    states: np.ndarray
    costs: np.ndarray
    is_unexplored: np.ndarray


class PathPlanner:
    """Searches a voxel map, treating unobserved space as level floor. A path is [N, 3] floor points, one per cell."""

    def __init__(self, voxel_map: VoxelMap) -> None:
        self._voxel_map = voxel_map
        self.include_swept_floor = False
        """Whether SWEPT cells count as unobserved when frontiers are detected."""
        self.allow_narrow_gaps = False
        """Whether paths may use gaps that appear narrower than the agent."""
        self._nodes = np.zeros(0, wavefront.NODE)
        self._heap = np.empty(wavefront.HEAP_SIZE, np.int64)
        self._query = np.zeros(1, wavefront.QUERY)
        self._results = np.zeros(64, wavefront.SEARCH_RESULT)
        self._search_id = 0

    def find_frontiers(
        self, base_position: np.ndarray, yaw: float, slack: float, height: float, climb_cost: float, max_climb: float
    ) -> list[Frontier]:
        """Return the frontiers whose cost is within `slack` meters of the minimum.

        Each meter of vertical distance from `height`, up to `max_climb` meters, adds `climb_cost`.
        """
        results = self._run_search(
            wavefront.FRONTIERS,
            base_position,
            np.array([0, 0, height]),
            yaw=yaw,
            slack=1000 * slack,
            level_cost=1000 * climb_cost * LEVEL_HEIGHT,
            above=max_climb / LEVEL_HEIGHT,
        )
        _, rows, columns = np.unravel_index(results["node"], (len(self._nodes), *self._voxel_map.bits.shape[:2]))
        levels = self._nodes["level"][results["node"]]
        points = self._voxel_map.voxels_to_points(np.column_stack([rows, columns, levels]))
        centroids = self._voxel_map.voxels_to_points(np.column_stack([results["centroid"], levels]))
        scalar_columns = results["area"].tolist(), (results["cost"] / 1000).tolist(), results["node"].tolist()
        return [Frontier(*row) for row in zip(points, centroids, *scalar_columns, strict=True)]

    def trace_path(self, node: int) -> np.ndarray:
        """Return the path to a node of the latest search."""
        voxels = np.empty((_MAX_PATH_CELLS, 3), np.int64)
        return self._voxel_map.voxels_to_points(
            voxels[: wavefront.trace_path(self._voxel_map.bits, self._nodes, node, voxels)][::-1]
        )

    def plan_to_point(
        self,
        base_position: np.ndarray,
        yaw: float,
        point: np.ndarray,
        max_distance: float,
        max_height_difference: float,
    ) -> np.ndarray | None:
        """Return a path to the floor nearest `point`, within horizontal and vertical limits in meters, or None."""
        levels = max_height_difference / LEVEL_HEIGHT
        return self._plan_path(
            wavefront.POINT, base_position, point, yaw=yaw, slack=1000 * max_distance, below=levels, above=levels
        )

    def plan_to_viewpoint(
        self, base_position: np.ndarray, yaw: float, cloud: np.ndarray, camera_height: float, ideal_distance: float
    ) -> np.ndarray | None:
        """Return a path to a position about `ideal_distance` meters from an object with a line of sight, or None.

        `cloud` [N, 5] holds the object's points, each with the horizontal unit vector toward the camera that saw it.
        """
        anchors = cloud[:: math.ceil(len(cloud) / 48)].copy()
        low = anchors[:, :3].min(0)
        high = anchors[:, :3].max(0)
        anchors[:, :3] = (anchors[:, :3] - self._voxel_map.origin) / (CELL_SIZE, CELL_SIZE, LEVEL_HEIGHT)
        return self._plan_path(
            wavefront.VIEW,
            base_position,
            np.append((low + high)[:2] / 2, low[2]),
            anchors,
            yaw=yaw,
            slack=1000 * (math.dist(low[:2], high[:2]) / 2 + _MAX_VIEW_DISTANCE + CELL_SIZE),
            below=2.2 / LEVEL_HEIGHT,
            above=0.3 / LEVEL_HEIGHT,
            max_distance=_MAX_VIEW_DISTANCE,
            ideal_distance=ideal_distance,
            camera_height=camera_height,
        )

    def compute_heading_costs(self, base_position: np.ndarray, yaws: np.ndarray, waypoint: np.ndarray) -> np.ndarray:
        """Return the cost in meters of reaching a nearby `waypoint` for each initial yaw; inf if it is blocked."""
        voxel_map = self._voxel_map
        costs = np.full(len(yaws), np.inf)
        if len(
            self._run_search(wavefront.FIELD, waypoint, base_position, slack=150, below=6, above=6, allow_narrow=True)
        ):
            x, y = (base_position - voxel_map.origin)[:2] / CELL_SIZE
            wavefront.compute_heading_costs(
                voxel_map.bits, self._nodes, self._query, x, y, voxel_map.body.step / CELL_SIZE, yaws, costs
            )
        return costs / 1000

    def query_traversability(self, points: np.ndarray) -> TraversabilityQuery:
        """Return the traversability of the floor near `points` [N, 3]."""
        voxel_map = self._voxel_map
        output = np.empty((len(points), 4), np.int64)
        wavefront.query_traversability(
            voxel_map.bits, voxel_map.body_levels, self.include_swept_floor, voxel_map.points_to_voxels(points), output
        )
        return TraversabilityQuery(
            (output[:, 0] + 0.5) * LEVEL_HEIGHT + voxel_map.origin[2], output[:, 1], output[:, 2], output[:, 3] > 0
        )

    def _plan_path(
        self, mode: int, start: np.ndarray, goal: np.ndarray, anchors: np.ndarray = _NO_ANCHORS, **fields: float
    ) -> np.ndarray | None:
        # With a goal on another floor, the first search can exhaust its budget in unknown space above or below it.
        for known_only in (False, True):
            results = self._run_search(mode, start, goal, anchors, known_only=known_only, **fields)
            if len(results):
                return self.trace_path(results["node"][0])
        return None

    def _run_search(
        self, mode: int, start: np.ndarray, goal: np.ndarray, anchors: np.ndarray = _NO_ANCHORS, **fields: float
    ) -> np.ndarray:
        voxel_map = self._voxel_map
        node_count = math.prod(voxel_map.bits.shape[:3]) * LEVELS_PER_WORD // LEVELS_PER_LAYER
        if len(self._nodes) != node_count:
            self._nodes = np.zeros(node_count, wavefront.NODE)
        self._search_id += 1
        query = np.zeros(1, wavefront.QUERY)
        self._query = query
        values: dict[str, float | np.ndarray] = {
            "include_swept": self.include_swept_floor,
            "allow_narrow": self.allow_narrow_gaps,
            "body_levels": voxel_map.body_levels,
            **fields,
        }
        values |= {
            "mode": mode,
            "stamp": self._search_id,
            "start": voxel_map.points_to_voxels(start),
            "goal": voxel_map.points_to_voxels(goal),
        }
        if "yaw" in fields:
            # One turn action costs as much as one forward step.
            values["turn_cost"] = 1000 * voxel_map.body.step / math.radians(voxel_map.body.turn)
        for name, value in values.items():
            query[name] = value
        return self._results[
            : wavefront.search_wavefront(voxel_map.bits, self._nodes, self._heap, query, anchors, self._results)
        ]
