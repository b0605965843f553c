"""Builds each polygon's detail mesh: triangles that approximate the heightfield between the polygon's corners."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import Delaunay

from wayfare.sim.bake.heightfield import NULL_INDEX
from wayfare.sim.bake.layers import HeightfieldLayers
from wayfare.sim.bake.polygons import PolygonMesh

# These limits keep a polygon below 255 detail vertices and triangles, which the file counts in one byte.
_MAX_EDGE_POINTS = 12
_MAX_INTERIOR_POINTS = 60
_MAX_SAMPLES_PER_AXIS = 64
_EDGE_OFFSET_FRACTION = 1e-5
"""Edge points are offset outward by this fraction of the edge length, so that Qhull gets a strictly convex hull."""


class DetailMesh(NamedTuple):
    """One polygon's detail mesh. Indices refer to the polygon's corners followed by `points`."""

    points: np.ndarray
    """float [K, 3]: row, column and level."""
    triangles: list[list[int]]
    """Three indices, counter-clockwise, and flags with bit 2j set if edge j is on the polygon's boundary."""


def build_detail_meshes(polygons: PolygonMesh, layers: HeightfieldLayers) -> list[DetailMesh]:
    """Approximate the heightfield within `detail_sample_max_error` levels, sampled every `detail_sample_dist` cells."""
    min_level = np.full(layers.layer.max() + 1, np.iinfo(np.int64).max)
    max_level = np.zeros(layers.layer.max() + 1, int)
    np.minimum.at(min_level, layers.layer, layers.heightfield.level)
    np.maximum.at(max_level, layers.layer, layers.heightfield.level)
    # As in Habitat, a spacing below 0.9 disables sampling.
    is_sampling_enabled = layers.heightfield.grid.settings.detail_sample_dist >= 0.9
    details = []
    for corners, neighbors, layer in zip(polygons.corners, polygons.neighbors, polygons.layer.tolist(), strict=True):
        boundary = polygons.points[corners[corners != NULL_INDEX]].astype(np.float64)
        if is_sampling_enabled and min_level[layer] < max_level[layer]:
            # Contour simplification has already fitted walls and layer boundaries to the heightfield.
            is_interior_edge = (neighbors != NULL_INDEX) & (polygons.layer[neighbors] == layer)
            details.append(_build_detail_mesh(boundary, is_interior_edge, _LayerHeights(layers, layer)))
        else:
            details.append(
                DetailMesh(
                    boundary[:0], _append_edge_flags(_triangulate_fan(len(boundary)), list(range(len(boundary))))
                )
            )
    return details


class _LayerHeights:
    """Height lookups in one layer."""

    def __init__(self, layers: HeightfieldLayers, layer: int) -> None:
        self._layers = layers
        self._layer = layer
        settings = layers.heightfield.grid.settings
        self.spacing = settings.detail_sample_dist
        self.tolerance = max(settings.detail_sample_max_error, 0.5) + 1e-6

    def sample_levels(self, positions: np.ndarray) -> np.ndarray:
        """Append the level to [N, 2] (row, column) positions. Return [M, 3], omitting positions outside the layer."""
        heightfield = self._layers.heightfield
        grid_index = (np.floor(positions).astype(np.int64) + 1) @ [heightfield.grid.stride, 1]
        cell = self._layers.find_cells(self._layer, grid_index)
        return np.column_stack([positions, heightfield.level[cell]])[cell != NULL_INDEX]


def _triangulate_fan(count: int) -> list[list[int]]:
    return [[0, corner, corner + 1] for corner in range(1, count - 1)]


def _append_edge_flags(triangles: list[list[int]], outline: list[int]) -> list[list[int]]:
    boundary = set(zip(outline, outline[1:] + outline[:1], strict=True))
    flagged = []
    for a, b, c in triangles:
        edges = ((a, b), (b, c), (c, a))
        flags = sum(1 << 2 * index for index, edge in enumerate(edges) if edge in boundary)
        flagged.append([a, b, c, flags])
    return flagged


def _build_detail_mesh(corners: np.ndarray, is_interior_edge: np.ndarray, heights: _LayerHeights) -> DetailMesh:
    """Insert points on the interior edges of a polygon with [n, 3] corners, then inside it, largest error first."""
    points = list(corners)
    points_2d = list(corners[:, :2])
    outline = []
    for index, (start, end) in enumerate(zip(corners, np.roll(corners, -1, axis=0), strict=True)):
        outline.append(index)
        rows, columns = (end - start)[:2]
        for point in _sample_edge(start, end, heights) if is_interior_edge[index] else ():
            t = math.dist(point[:2], start[:2]) / math.hypot(rows, columns)
            outline.append(len(points))
            points.append(point)
            points_2d.append(point[:2] + _EDGE_OFFSET_FRACTION * t * (1 - t) * np.array([columns, -rows]))

    samples = _sample_interior(corners[:, :2], heights)
    triangles = (
        np.array(_triangulate_fan(len(corners))) if len(points) == len(corners) else Delaunay(points_2d).simplices
    )
    for _ in range(min(len(samples), _MAX_INTERIOR_POINTS)):
        error = np.abs(_interpolate_levels(np.array(points)[triangles], samples[:, :2]) - samples[:, 2])
        if error.max() <= heights.tolerance:
            break
        points.append(samples[error.argmax()])
        points_2d.append(points[-1][:2])
        triangles = Delaunay(points_2d).simplices
    return DetailMesh(np.array(points)[len(corners) :], _append_edge_flags(triangles.tolist(), outline))


def _sample_edge(start: np.ndarray, end: np.ndarray, heights: _LayerHeights) -> np.ndarray:
    """Return the [K, 3] points that fit an edge to the heightfield. The result is the same for both directions."""
    if tuple(start) > tuple(end):
        return _sample_edge(end, start, heights)[::-1]
    segment_count = math.ceil(math.dist(start[:2], end[:2]) / heights.spacing)
    samples = heights.sample_levels(
        start[:2] + np.arange(1, segment_count)[:, None] / segment_count * (end - start)[:2]
    )
    profile = np.vstack([start, samples, end])
    arc_length = np.hypot(*(profile - start)[:, :2].T)
    level = profile[:, 2]
    selected_indices = [0, len(profile) - 1]
    for _ in range(_MAX_EDGE_POINTS):
        error = np.abs(np.interp(arc_length, arc_length[selected_indices], level[selected_indices]) - level)
        if error.max() <= heights.tolerance:
            break
        selected_indices = sorted([*selected_indices, int(error.argmax())])
    return profile[selected_indices[1:-1]]


def _sample_interior(corners: np.ndarray, heights: _LayerHeights) -> np.ndarray:
    """Sample the heightfield on a grid inside [n, 2] corners, with a margin that avoids sliver triangles."""
    low = corners.min(axis=0)
    high = corners.max(axis=0)
    spacing = max(heights.spacing, (high - low).max() / _MAX_SAMPLES_PER_AXIS)
    rows, columns = (np.arange(first + 0.5, last, spacing) for first, last in zip(low, high, strict=True))
    positions = np.column_stack([np.repeat(rows, len(columns)), np.tile(columns, len(rows))])
    edges = np.roll(corners, -1, axis=0) - corners
    inset = _cross_2d(edges, positions[:, None] - corners) / np.hypot(*edges.T)
    return heights.sample_levels(positions[(inset >= heights.spacing / 2).all(axis=1)])


def _cross_2d(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _interpolate_levels(triangles: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the level of [T, 3, 3] triangles at [N, 2] positions that they cover."""
    offsets = triangles[None, :, :, :2] - positions[:, None, None]
    weights = _cross_2d(offsets[:, :, [1, 2, 0]], offsets[:, :, [2, 0, 1]])
    containing_triangle = weights.min(axis=2).argmax(axis=1)
    weights = weights[np.arange(len(positions)), containing_triangle]
    return (weights * triangles[containing_triangle, :, 2]).sum(axis=1) / weights.sum(axis=1)
