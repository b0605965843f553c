"""Rasterizes triangles into voxels, and merges the voxels into Recast's solid spans."""

import math
from typing import NamedTuple

import numpy as np

from wayfare.sim.bake.grid import MAX_SOLID_VOXELS, VoxelGrid
from wayfare.sim.jit import helper, kernel

_SOLID = 1
_WALKABLE = 2
"""Flags the top voxel of a face whose slope is walkable."""


class SolidSpans(NamedTuple):
    """Vertical spans of solid voxels, as [N] arrays sorted by grid index and then by level."""

    grid_index: np.ndarray
    bottom: np.ndarray
    top: np.ndarray
    """The first empty level above the span."""
    is_walkable: np.ndarray
    """Whether the span has a walkable face within the maximum climb of its top."""


class _Point(NamedTuple):
    row: float
    column: float
    level: float


class _Range(NamedTuple):
    """Empty when `low > high`."""

    low: float
    high: float


def rasterize_spans(vertices: np.ndarray, faces: np.ndarray, grid: VoxelGrid) -> SolidSpans:
    """Voxelize float32 [V, 3] vertices and validated int32 [F, 3] faces. The result is independent of face order."""
    settings = grid.settings
    voxels = np.zeros((grid.rows + 2, grid.stride, grid.levels), np.uint8)
    max_slope = math.tan(math.radians(settings.agent_max_slope)) * settings.cell_size / settings.cell_height
    _rasterize_faces(grid.from_world(vertices), faces, max_slope, voxels)

    grid.check_limit(int(np.count_nonzero(voxels)), MAX_SOLID_VOXELS, "solid voxels")
    filled = np.flatnonzero(voxels.view(bool))
    starts = np.flatnonzero(np.diff(filled, prepend=-2) > 1)
    lengths = np.diff(starts, append=len(filled))
    highest_walkable = np.maximum.reduceat(np.where(voxels.ravel()[filled] & _WALKABLE, filled, -1), starts)
    first = filled[starts]
    grid_index, bottom = np.divmod(first, grid.levels)
    is_walkable = highest_walkable >= np.maximum(first, first + lengths - 1 - grid.climb_in_levels)
    return SolidSpans(grid_index, bottom, bottom + lengths, is_walkable)


@kernel
def _rasterize_faces(points: np.ndarray, faces: np.ndarray, max_slope: float, voxels: np.ndarray) -> None:
    """Flag every voxel that a face intersects. `max_slope` is the walkable limit, in levels per cell."""
    rows = voxels.shape[0] - 2
    columns = voxels.shape[1] - 2
    levels = voxels.shape[2] - 1
    for face in range(len(faces)):
        a = _load_point(points, faces[face, 0])
        b = _load_point(points, faces[face, 1])
        c = _load_point(points, faces[face, 2])
        top_flag = _WALKABLE if _is_walkable(a, b, c, max_slope) else _SOLID
        first_row, end_row = _to_cell_range(_Range(min(a.row, min(b.row, c.row)), max(a.row, max(b.row, c.row))))
        for row in range(first_row, min(end_row, rows)):
            column_range = _merge_ranges(
                _compute_edge_columns(a, b, row),
                _merge_ranges(_compute_edge_columns(b, c, row), _compute_edge_columns(c, a, row)),
            )
            first_column, end_column = _to_cell_range(column_range)
            for column in range(first_column, min(end_column, columns)):
                level_range = _compute_face_levels(a, b, c, row, column)
                if level_range.low <= level_range.high:
                    bottom, top = _to_cell_range(level_range)
                    top = min(top, levels)
                    for level in range(bottom, top):
                        voxels[row + 1, column + 1, level] |= _SOLID
                    voxels[row + 1, column + 1, top - 1] |= top_flag


@helper
def _load_point(points: np.ndarray, index: int) -> _Point:
    return _Point(np.float64(points[index, 0]), np.float64(points[index, 1]), np.float64(points[index, 2]))


@helper
def _to_cell_range(extent: _Range) -> tuple[int, int]:
    """Return the half-open range of cells that `extent` covers. A value on a boundary belongs to the upper cell."""
    first = max(math.floor(extent.low), 0)
    return first, max(math.ceil(extent.high), first + 1)


@helper
def _merge_ranges(first: _Range, second: _Range) -> _Range:
    return _Range(min(first.low, second.low), max(first.high, second.high))


@helper
def _compute_signed_area(a: _Point, b: _Point, row: float, column: float) -> float:
    """Return twice the signed horizontal area of the triangle formed by edge a-b and (row, column)."""
    return (b.row - a.row) * (column - a.column) - (b.column - a.column) * (row - a.row)


@helper
def _is_walkable(a: _Point, b: _Point, c: _Point, max_slope: float) -> bool:
    normal_up = _compute_signed_area(a, b, c.row, c.column)
    normal_row = (b.column - a.column) * (c.level - a.level) - (b.level - a.level) * (c.column - a.column)
    normal_column = (b.level - a.level) * (c.row - a.row) - (b.row - a.row) * (c.level - a.level)
    return math.sqrt(normal_row * normal_row + normal_column * normal_column) < max_slope * normal_up


@helper
def _clip_segment(start: float, end: float, cell: int) -> _Range:
    """Return the range of t in [0, 1] for which `start + t * (end - start)` lies in `cell`."""
    if start == end:
        return _Range(0.0, 1.0 if cell <= start <= cell + 1 else -1.0)
    t_enter = (cell - start) / (end - start)
    t_exit = (cell + 1 - start) / (end - start)
    return _Range(max(min(t_enter, t_exit), 0.0), min(max(t_enter, t_exit), 1.0))


@helper
def _interpolate_range(start: float, end: float, t_range: _Range) -> _Range:
    if t_range.low > t_range.high:
        return _Range(math.inf, -math.inf)
    first = start + (end - start) * t_range.low
    second = start + (end - start) * t_range.high
    return _Range(min(first, second), max(first, second))


@helper
def _compute_edge_columns(a: _Point, b: _Point, row: int) -> _Range:
    return _interpolate_range(a.column, b.column, _clip_segment(a.row, b.row, row))


@helper
def _compute_edge_levels(a: _Point, b: _Point, row: int, column: int) -> _Range:
    first = _clip_segment(a.row, b.row, row)
    second = _clip_segment(a.column, b.column, column)
    return _interpolate_range(a.level, b.level, _Range(max(first.low, second.low), min(first.high, second.high)))


@helper
def _compute_face_levels(a: _Point, b: _Point, c: _Point, row: int, column: int) -> _Range:
    """Return a face's level range over one cell. The extrema of a planar face lie on its edges or at cell corners."""
    levels = _merge_ranges(_compute_edge_levels(a, b, row, column), _compute_edge_levels(b, c, row, column))
    levels = _merge_ranges(levels, _compute_edge_levels(c, a, row, column))
    area = _compute_signed_area(a, b, c.row, c.column)
    if area != 0:
        for corner in range(4):
            corner_row = float(row + corner // 2)
            corner_column = float(column + corner % 2)
            weight_b = _compute_signed_area(c, a, corner_row, corner_column) / area
            weight_c = _compute_signed_area(a, b, corner_row, corner_column) / area
            if weight_b >= 0 and weight_c >= 0 and weight_b + weight_c <= 1:
                level = a.level + weight_b * (b.level - a.level) + weight_c * (c.level - a.level)
                levels = _merge_ranges(levels, _Range(level, level))
    return levels
