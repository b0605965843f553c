"""`NavMesh`: batched navmesh queries that are bit-exact with Habitat."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from wayfare.errors import InputError
from wayfare.sim.jit import kernel
from wayfare.sim.navmesh.format import NavMeshSettings, parse_navmesh
from wayfare.sim.navmesh.locate import compute_clearance, get_corner, is_on_mesh, project_point
from wayfare.sim.navmesh.movement import try_step
from wayfare.sim.navmesh.paths import compute_path_length
from wayfare.sim.navmesh.tables import MAX_CORRIDOR, NULL_POLYGON, NavMeshTables, get_mesh, get_scratch, scratch
from wayfare.sim.vectors import INF, store_vector, to_vector
from wayfare.utils.files import compute_digest, read_bytes

_MAX_TOPDOWN_CELLS = 1 << 28


class NavMesh:
    """The navigable surface of a scene for one embodiment.

    Points are [..., 3] in Habitat's world frame (meters, +Y up). Pairs of point arrays are broadcast, and results are
    float32. Queries are thread-safe, and raise `InputError` if a point array has another shape.
    """

    def __init__(self, content: bytes, source: object = "the navmesh") -> None:
        tile = parse_navmesh(content, source)
        self._tables = NavMeshTables(tile)
        self.content = content
        """The bytes of the `.navmesh` file."""
        self.digest = compute_digest(content)
        self.source = str(source)
        self.settings: NavMeshSettings = tile.settings
        self.bounds: np.ndarray = np.stack([tile.header["low"], tile.header["high"]])
        """[2, 3] minimum and maximum corners of the bounding box."""
        self.address = self._tables.address
        """Address of the MESH record for kernels. Valid for the lifetime of this object."""

    @classmethod
    def load(cls, path: str | Path) -> "NavMesh":
        """Read a `.navmesh` file of version 1 or 2.

        Raises:
            InputError: If `path` is unreadable or not a valid navmesh.
        """
        return cls(read_bytes(Path(path)), path)

    @classmethod
    def from_bytes(cls, content: bytes, source: object = "the navmesh") -> "NavMesh":
        """Parse the content of a `.navmesh` file.

        Args:
            content: The file's bytes, such as the result of `bake`.
            source: The name used in error messages.

        Raises:
            InputError: If `content` is not a valid navmesh.
        """
        return cls(content, source)

    def __reduce__(self) -> tuple[type["NavMesh"], tuple[bytes, str]]:
        # Addresses are valid only in this process, so a copy is rebuilt from the file content.
        return NavMesh, (self.content, self.source)

    @property
    def island_count(self) -> int:
        """The number of connected components."""
        return int(self._tables.polygons["island"].max()) + 1

    @property
    def island_areas(self) -> np.ndarray:
        """The navigable area of each island in m²."""
        tables = self._tables
        areas = tables.triangle_areas * tables.passable[tables.triangle_polygons]
        return np.bincount(tables.polygons["island"][tables.triangle_polygons], areas, self.island_count)

    @property
    def area(self) -> float:
        """The navigable area in m²."""
        return float(self.island_areas.sum())

    def triangles(self, island: int | None = None) -> np.ndarray:
        """Return the detail triangles of the whole mesh, or of `island`, as [T, 3, 3] vertex positions."""
        tables = self._tables
        is_selected = tables.passable if island is None else tables.passable & (tables.polygons["island"] == island)
        return tables.triangles["corners"][is_selected[tables.triangle_polygons], :3]

    def sample(self, count: int, rng: np.random.Generator, island: int | None = None) -> np.ndarray:
        """Sample navigable points uniformly by horizontal area.

        Args:
            count: The number of points.
            rng: The random generator.
            island: The island to sample from, or None for the whole mesh.

        Returns:
            [count, 3] points.
        """
        corners = self.triangles(island).astype(np.float64)
        areas = np.abs(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, 1])
        sampled_triangles = corners[rng.choice(len(corners), count, p=areas / areas.sum())]
        return np.einsum("nk,nkd->nd", rng.dirichlet(np.ones(3), count), sampled_triangles).astype(np.float32)

    def snap(self, points: ArrayLike) -> np.ndarray:
        """Return the nearest navigable points, NaN if none is within about 2 m horizontally and 4 m vertically."""
        return self._project(points)[1]

    def island(self, points: ArrayLike) -> np.ndarray:
        """Return the index of the island that each point snaps to, or -1 where snapping fails."""
        polygons = self._project(points)[0]
        return np.where(polygons == NULL_POLYGON, -1, self._tables.polygons["island"][polygons])

    def is_navigable(self, points: ArrayLike, max_y_delta: float = 0.5) -> np.ndarray:
        """Return whether each point is within 1 cm of the mesh horizontally and `max_y_delta` meters vertically."""
        return is_on_mesh(np.asarray(points, np.float32).T, self.snap(points).T, max_y_delta).T

    def get_topdown_view(self, meters_per_pixel: float, height: float, max_y_delta: float = 0.5) -> np.ndarray:
        """Return Habitat's top-down view: whether each point of a horizontal grid is navigable.

        Args:
            meters_per_pixel: The grid's spacing. Cell [0, 0] is at the minimum x and z of `bounds`.
            height: The grid's y coordinate.
            max_y_delta: The maximum vertical distance to the mesh, in meters.

        Returns:
            bool [Z, X].

        Raises:
            InputError: If `meters_per_pixel` is not positive, or gives more than 2**28 cells.
        """
        return self.get_topdown_island_view(meters_per_pixel, height, max_y_delta) >= 0

    def get_topdown_island_view(self, meters_per_pixel: float, height: float, max_y_delta: float = 0.5) -> np.ndarray:
        """Return int32 [Z, X]: the island of each cell of `get_topdown_view`, or -1 where it is not navigable."""
        spans = np.abs(self.bounds[1] - self.bounds[0])[[2, 0]]
        min_spacing = math.sqrt(max(spans.prod(), spans.max()) / _MAX_TOPDOWN_CELLS)
        if not min_spacing <= meters_per_pixel < math.inf:
            raise InputError(
                f"meters_per_pixel must be finite and at least {min_spacing:.2g} for {self.source}, "
                f"got {meters_per_pixel}."
            )
        spacing = np.float32(meters_per_pixel)
        polygons = np.empty((spans / spacing).astype(np.int64), np.int32)
        origin = np.array([self.bounds[:, 0].min(), height, self.bounds[:, 2].min()], np.float32)
        _project_grid(self.address, origin, spacing, np.float32(max_y_delta), polygons)
        return np.where(polygons == NULL_POLYGON, -1, self._tables.polygons["island"][polygons]).astype(np.int32)

    def clearance(self, points: ArrayLike, limit: float = 2.0) -> np.ndarray:
        """Return each snapped point's distance to the mesh's edge, at most `limit`; inf where snapping fails."""
        shape, (rows,) = _broadcast_points(points)
        result = np.empty(len(rows), np.float32)
        _compute_clearances(self.address, scratch.address, rows, np.float32(limit), result)
        return result.reshape(shape)

    def distance(self, starts: ArrayLike, ends: ArrayLike) -> np.ndarray:
        """Return Habitat's geodesic distances, inf where there is no path. They are not quite symmetric."""
        shape, rows = _broadcast_points(starts, ends)
        result = np.empty(len(rows[0]), np.float32)
        _compute_distances(self.address, scratch.address, rows[0], rows[1], result, np.empty((0, 3), np.float32))
        return result.reshape(shape)

    def path(self, start: ArrayLike, end: ArrayLike) -> np.ndarray:
        """Find the path between two [3] points.

        Returns:
            The [K, 3] path corners, including both endpoints. K is 0 if there is no path.

        Raises:
            InputError: If `start` or `end` contains more than one point.
        """
        shape, rows = _broadcast_points(start, end)
        if shape:
            raise InputError(
                f"start and end must be one point each, got batch shape {shape}. Use distance for batches."
            )
        corners = np.empty((MAX_CORRIDOR, 3), np.float32)
        count = _compute_distances(self.address, scratch.address, rows[0], rows[1], np.empty(1, np.float32), corners)
        return corners[:count].copy()

    def step(self, starts: ArrayLike, ends: ArrayLike, sliding: bool = True) -> np.ndarray:
        """Apply Habitat's collision filter, `try_step`, to a batch of moves.

        Args:
            starts: [..., 3] current positions.
            ends: [..., 3] requested positions.
            sliding: Whether a blocked move slides along the wall or stops at it.

        Returns:
            The [..., 3] positions reached.
        """
        shape, rows = _broadcast_points(starts, ends)
        result = np.empty_like(rows[0])
        _try_steps(self.address, scratch.address, rows[0], rows[1], bool(sliding), result)
        return result.reshape(*shape, 3)

    def _project(self, points: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        shape, (rows,) = _broadcast_points(points)
        polygons = np.empty(len(rows), np.int64)
        snapped = np.full_like(rows, np.nan)
        _project_points(self.address, rows, polygons, snapped)
        return polygons.reshape(shape), snapped.reshape(*shape, 3)


def _broadcast_points(*points: ArrayLike) -> tuple[tuple[int, ...], list[np.ndarray]]:
    """Return the broadcast batch shape, and a contiguous [N, 3] copy of each point array."""
    arrays = [np.asarray(batch, np.float32) for batch in points]
    try:
        if any(array.shape[-1:] != (3,) for array in arrays):
            raise ValueError
        shape = np.broadcast(*arrays).shape
    except ValueError:
        shapes = " and ".join(str(list(array.shape)) for array in arrays)
        raise InputError(f"Points must be [N, 3] arrays of x, y, z with the same N, got shape {shapes}.") from None
    rows = [np.empty(shape, np.float32) for _ in arrays]
    for target, array in zip(rows, arrays, strict=True):
        target[...] = array
    return shape[:-1], [array.reshape(-1, 3) for array in rows]


@kernel
def _project_points(address: int, points: np.ndarray, polygons: np.ndarray, snapped: np.ndarray) -> None:
    for index in range(len(points)):
        polygons[index], point = project_point(get_mesh(address, 0), to_vector(points[index]))
        if polygons[index] != NULL_POLYGON:
            store_vector(snapped[index], point)


@kernel
def _project_grid(
    address: int, origin: np.ndarray, spacing: np.float32, max_y_delta: np.float32, polygons: np.ndarray
) -> None:
    # Habitat accumulates the coordinates in float32. Multiplying the spacing by an index changes some cells.
    z = origin[2]
    for row in range(polygons.shape[0]):
        x = origin[0]
        for column in range(polygons.shape[1]):
            point = (x, origin[1], z)
            polygon, projection = project_point(get_mesh(address, 0), point)
            is_navigable = polygon != NULL_POLYGON and is_on_mesh(point, projection, max_y_delta)
            polygons[row, column] = polygon if is_navigable else NULL_POLYGON
            x += spacing
        z += spacing


@kernel
def _compute_clearances(
    address: int, scratch_address: int, points: np.ndarray, limit: np.float32, result: np.ndarray
) -> None:
    for index in range(len(points)):
        result[index] = compute_clearance(
            get_mesh(address, 0), get_scratch(scratch_address, 0), to_vector(points[index]), limit
        )


@kernel
def _compute_distances(
    address: int, scratch_address: int, starts: np.ndarray, ends: np.ndarray, result: np.ndarray, corners: np.ndarray
) -> int:
    """Write path lengths to `result`. If `corners` is not empty, copy the last path into it and return its size."""
    workspace = get_scratch(scratch_address, 0)
    for index in range(len(starts)):
        result[index] = compute_path_length(
            get_mesh(address, 0), workspace, to_vector(starts[index]), to_vector(ends[index])
        )
    count = workspace.corner_count if len(corners) and result[-1] < INF else 0
    for index in range(count):
        store_vector(corners[index], get_corner(workspace, index))
    return count


@kernel
def _try_steps(
    address: int, scratch_address: int, starts: np.ndarray, ends: np.ndarray, sliding: bool, result: np.ndarray
) -> None:
    for index in range(len(starts)):
        start = to_vector(starts[index])
        end = to_vector(ends[index])
        store_vector(
            result[index], try_step(get_mesh(address, 0), get_scratch(scratch_address, 0), start, end, sliding)
        )
