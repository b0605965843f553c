"""`PathFinder` and its argument types. The engine answers every query."""

from __future__ import annotations

import math
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar

import magnum as mn
import numpy as np

from ._engine import VERSION, EngineError, call_engine, print_notice
from .geo import to_point

_SETTINGS_TOLERANCE = 1e-5
_VERSION_OFFSET = 4
_STATIC_OBJECTS_OFFSET = 95
"""Byte offsets in a `.navmesh` file."""


def to_list(point: Any) -> list[float]:
    """Return a 3D point as three floats."""
    return list(mn.Vector3(point))


@dataclass(eq=False)
class NavMeshSettings:
    """Recast's build settings, in meters and degrees."""

    cell_size: float = 0.05
    cell_height: float = 0.2
    agent_height: float = 1.5
    agent_radius: float = 0.1
    agent_max_climb: float = 0.2
    agent_max_slope: float = 45.0
    region_min_size: float = 20.0
    region_merge_size: float = 20.0
    edge_max_len: float = 12.0
    edge_max_error: float = 1.3
    verts_per_poly: float = 6.0
    detail_sample_dist: float = 6.0
    detail_sample_max_error: float = 1.0
    filter_low_hanging_obstacles: bool = True
    filter_ledge_spans: bool = True
    filter_walkable_low_height_spans: bool = True
    include_static_objects: bool = False

    def set_defaults(self) -> None:
        vars(self).update(asdict(NavMeshSettings()))

    def __eq__(self, other: object) -> bool:
        # Habitat's comparison, which decides on a rebake, omits region_merge_size.
        names = [item.name for item in fields(self) if item.name != "region_merge_size"]
        return isinstance(other, NavMeshSettings) and all(
            abs(getattr(self, name) - getattr(other, name)) < _SETTINGS_TOLERANCE for name in names
        )


@dataclass
class HitRecord:
    hit_pos: Any = None
    hit_normal: Any = None
    hit_dist: float = 0.0


@dataclass(eq=False)
class ShortestPath:
    requested_start: Any = field(default_factory=lambda: to_point([0, 0, 0]))
    requested_end: Any = field(default_factory=lambda: to_point([0, 0, 0]))
    points: list = field(default_factory=list)
    geodesic_distance: float = 0.0


class MultiGoalShortestPath:
    """A query for the nearest of `requested_ends`. It keeps bounds on their distances between searches."""

    def __init__(self) -> None:
        self.requested_start = to_point([0, 0, 0])
        self.requested_ends = []
        self.points: list = []
        self.geodesic_distance = 0.0
        self.closest_end_point_index = -1
        self._previous_start = [0.0, 0.0, 0.0]

    @property
    def requested_ends(self) -> list:
        return list(map(to_point, self._ends))

    @requested_ends.setter
    def requested_ends(self, points: Any) -> None:
        self._ends = np.array(points, np.float32).reshape(len(points), 3)
        self._bounds = np.zeros(len(self._ends), np.float32)


class PathFinder:
    """Queries on one navmesh. An `island_index` of -1 means every island."""

    _random_state: ClassVar[Any] = 1
    """A seed or a generator state. Like Habitat's, it is shared by the whole process."""

    def __init__(self) -> None:
        self._content = b""
        self._source = ""
        self._properties: dict | None = None

    @property
    def is_loaded(self) -> bool:
        return self._properties is not None

    @property
    def nav_mesh_settings(self) -> NavMeshSettings | None:
        if not self.is_loaded:
            return None
        if self._content[_VERSION_OFFSET] == 1:
            return NavMeshSettings()  # Habitat assumes the defaults for a file that stores no settings.
        has_static_objects = VERSION >= (0, 2, 5) and bool(self._content[_STATIC_OBJECTS_OFFSET])
        return NavMeshSettings(**self._get_property("settings"), include_static_objects=has_static_objects)

    @property
    def num_islands(self) -> int:
        return len(self._get_property("island_areas"))

    @property
    def navigable_area(self) -> float:
        return self.island_area() if self.is_loaded else 0.0

    def load_nav_mesh(self, path: str | os.PathLike) -> bool:
        try:
            self._load_content(Path(path).read_bytes(), os.fspath(path))
        except (OSError, EngineError) as error:
            print_notice(f"load_nav_mesh failed: {error}")
            return False
        return True

    def save_nav_mesh(self, path: str | os.PathLike) -> bool:
        return self.is_loaded and Path(path).write_bytes(self._content) > 0

    def seed(self, new_seed: int) -> None:
        PathFinder._random_state = int(new_seed) % 2**32

    def get_bounds(self) -> tuple:
        return tuple(map(to_point, self._get_property("bounds")))

    def find_path(self, path: ShortestPath | MultiGoalShortestPath) -> bool:
        """Fill in `path.points` and `path.geodesic_distance`, and return whether there is a path."""
        start = to_list(path.requested_start)
        if isinstance(path, MultiGoalShortestPath):
            index = self._find_nearest_goal(start, path)
            distance, points = self._query("find_path", start, path._ends[index]) if index >= 0 else (math.inf, [])
            path.closest_end_point_index = index if distance < math.inf else -1
        else:
            distance, points = self._query("find_path", start, to_list(path.requested_end))
        path.geodesic_distance = distance
        path.points = list(map(to_point, points))
        return distance < math.inf

    def try_step(self, start: Any, end: Any) -> Any:
        return _match_type(self._call_navmesh("step", to_list(start), to_list(end), True), start, end)

    def try_step_no_sliding(self, start: Any, end: Any) -> Any:
        return _match_type(self._call_navmesh("step", to_list(start), to_list(end), False), start, end)

    def snap_point(self, point: Any, island_index: int = -1) -> Any:
        if self._check_island(island_index) == -1:
            return _match_type(self._call_navmesh("snap", to_list(point)), point)
        return _match_type(self._query("snap_to_island", to_list(point), int(island_index)), point)

    def is_navigable(self, pt: Any, max_y_delta: float = 0.5) -> bool:
        return bool(self._call_navmesh("is_navigable", to_list(pt), float(max_y_delta)))

    def get_island(self, point: Any) -> int:
        return int(self._call_navmesh("island", to_list(point)))

    def island_area(self, island_index: int = -1) -> float:
        areas = self._get_property("island_areas")
        return sum(areas) if self._check_island(island_index) == -1 else areas[island_index]

    def island_radius(self, pt: Any = None, island_index: int | None = None) -> float:
        """Return the radius of an island, given its index or a point on it."""
        island = pt if island_index is None else island_index
        island = self.get_island(island) if np.ndim(island) else self._check_island(island)
        return 0.0 if island == -1 else self._query("compute_island_radius", island)

    def distance_to_closest_obstacle(self, pt: Any, max_search_radius: float = 2.0) -> float:
        return float(self._call_navmesh("clearance", to_list(pt), float(max_search_radius)))

    def closest_obstacle_surface_point(self, pt: Any, max_search_radius: float = 2.0) -> HitRecord:
        position, normal, distance = self._query("find_closest_obstacle", to_list(pt), float(max_search_radius))
        return HitRecord(to_point(position), to_point(normal), distance)

    def get_random_navigable_point(self, max_tries: int = 10, island_index: int = -1) -> Any:
        return self._sample_point(island_index, max_tries, None, None)

    def get_random_navigable_point_near(
        self, circle_center: Any, radius: float, max_tries: int = 100, island_index: int = -1
    ) -> Any:
        return self._sample_point(island_index, max_tries, to_list(circle_center), float(radius))

    def get_topdown_view(self, meters_per_pixel: float, height: float, eps: float = 0.5) -> np.ndarray:
        return self._call_navmesh("get_topdown_view", float(meters_per_pixel), float(height), float(eps))

    def get_topdown_island_view(self, meters_per_pixel: float, height: float, eps: float = 0.5) -> np.ndarray:
        return self._call_navmesh("get_topdown_island_view", float(meters_per_pixel), float(height), float(eps))

    def build_navmesh_vertices(self, island_index: int = -1) -> list:
        island = None if self._check_island(island_index) == -1 else int(island_index)
        return list(map(to_point, self._call_navmesh("triangles", island).reshape(-1, 3)))

    def build_navmesh_vertex_indices(self, island_index: int = -1) -> list[int]:
        return list(range(len(self.build_navmesh_vertices(island_index))))

    def _find_nearest_goal(self, start: list[float], path: MultiGoalShortestPath) -> int:
        if len(path._ends) <= 1:
            return len(path._ends) - 1
        # Before 0.2.4, one goal that is off the navmesh fails the whole query.
        if VERSION < (0, 2, 4) and np.isnan(self._call_navmesh("snap", path._ends)).any():
            return -1
        index, path._bounds = self._query("find_nearest_goal", start, path._ends, path._previous_start, path._bounds)
        path._previous_start = start
        return index

    def _sample_point(self, island_index: int, max_tries: int, center: list | None, radius: float | None) -> Any:
        point, PathFinder._random_state = self._query(
            "sample_point", PathFinder._random_state, self._check_island(island_index), int(max_tries), center, radius
        )
        return to_point(point)

    def _check_island(self, island_index: int) -> int:
        if not -1 <= island_index < self.num_islands:
            raise ValueError(f"island_index must be -1 or in [0, {self.num_islands}), got {island_index}.")
        return int(island_index)

    def _load_content(self, content: bytes, source: str) -> None:
        self._properties = call_engine("load_navmesh", content, source)
        self._content = content
        self._source = source

    def _get_property(self, name: str) -> Any:
        if self._properties is None:
            raise RuntimeError("This PathFinder has no navmesh. Call load_nav_mesh or recompute_navmesh first.")
        return self._properties[name]

    def _query(self, method: str, *arguments: object) -> Any:
        """Return the result of a method of `wayfare.compat.queries.NavMeshQueries`."""
        while True:
            results = call_engine("query_navmesh", self._get_property("digest"), method, *arguments)
            if results:
                return results[0]
            self._load_content(self._content, self._source)

    def _call_navmesh(self, method: str, *arguments: object) -> Any:
        return self._query("call_navmesh", method, *arguments)


def _match_type(point: np.ndarray, *arguments: Any) -> Any:
    """Return `point` in the type that Habitat does: before 0.3.3, an array if `arguments` are float32 arrays."""
    is_float32 = all(isinstance(value, np.ndarray) and value.dtype == np.float32 for value in arguments)
    return to_point(point) if is_float32 else mn.Vector3(point)
