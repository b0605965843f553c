"""Simplifies raw contours into straight edges, while keeping every layer a valid polygon.

This is Douglas-Peucker on all chains at once. Shapely's simplifiers are unsuitable: they ignore height, and treat
vertically overlapping floors as intersections.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from wayfare.sim.bake.contours import RawContours, trace_contours
from wayfare.sim.bake.heightfield import NULL_INDEX
from wayfare.sim.bake.layers import HeightfieldLayers
from wayfare.sim.navmesh.format import NavMeshSettings

_EXACT_TOLERANCE = 1e-6
_ENDPOINT_CONTACT_PATTERN = "FF*F*****"


class SimplifiedContour(NamedTuple):
    """One layer's simplified contour."""

    edges: np.ndarray
    """int [E, 2] point indices, directed so that the layer is on the left."""
    neighbor_layers: np.ndarray
    """int [E] layer on the right of each edge, or `NULL_INDEX`."""


@dataclass(frozen=True, kw_only=True)
class ContourSet:
    """The contour of every layer, over shared int [P, 3] points (row, column, level)."""

    points: np.ndarray
    layers: list[SimplifiedContour]


class _EdgeFit(NamedTuple):
    """The approximation error of [E] edges. `start`, `end` and `worst` are indices into the raw chains."""

    start: np.ndarray
    end: np.ndarray
    worst: np.ndarray
    error: np.ndarray
    """The error at `worst`, as a multiple of the tolerance."""


def simplify_contours(layers: HeightfieldLayers) -> ContourSet:
    """Simplify each layer's contour, within `edge_max_error` cells and `detail_sample_max_error` levels."""
    contours = trace_contours(layers)
    settings = layers.heightfield.grid.settings
    is_kept = contours.is_first | contours.is_last | contours.is_region_boundary
    simplified: dict[int, SimplifiedContour] = {}
    all_layers = range(layers.layer.max() + 1)
    pending_layers = set(all_layers)
    while pending_layers:
        fit = _refine_edges(contours, is_kept, settings)
        left = contours.left[fit.start]
        right = contours.right[fit.start]
        endpoints = np.stack([contours.corner[fit.start], contours.corner[fit.end]], axis=1)
        edge_layers = np.concatenate([left, right])
        order = np.argsort(edge_layers, kind="stable")
        bounds = np.searchsorted(edge_layers[order], np.arange(edge_layers.max() + 2))
        edges = np.concatenate([endpoints, endpoints[:, ::-1]])
        neighbor_layers = np.concatenate([right, left])

        needs_split = np.zeros(len(endpoints), bool)
        for layer in pending_layers:
            local_indices = order[bounds[layer] : bounds[layer + 1]]
            segments = contours.points[edges[local_indices], :2]
            if _is_valid_polygon(segments):
                simplified[layer] = SimplifiedContour(edges[local_indices], neighbor_layers[local_indices])
            else:
                local_indices = local_indices % len(endpoints)
                needs_split[
                    local_indices[_select_edges_to_split(segments, fit.error[local_indices] > _EXACT_TOLERANCE)]
                ] = True
        is_kept[fit.worst[needs_split]] = True
        is_affected = np.isin(edge_layers, np.concatenate([left[needs_split], right[needs_split]]))
        # Splitting an edge changes only its own chain, so only that chain's two layers are validated again.
        pending_layers = set(edge_layers[is_affected].tolist()) - {NULL_INDEX}
    return ContourSet(points=contours.points, layers=[simplified[layer] for layer in all_layers])


def _refine_edges(contours: RawContours, is_kept: np.ndarray, settings: NavMeshSettings) -> _EdgeFit:
    """Add points to the bool [K] mask `is_kept`, in place, until all edges satisfy the error and length limits."""
    points = contours.points[contours.corner].astype(np.float64)
    max_length = max(settings.edge_max_len / settings.cell_size, 2) if settings.edge_max_len else np.inf
    while True:
        fit = _measure_edge_errors(points, is_kept, contours.is_last, settings)
        length = np.hypot(*(points[fit.end] - points[fit.start])[:, :2].T)
        exceeds_error = (fit.error > 1) | (length == 0)
        exceeds_length = ~exceeds_error & (length > max_length)
        if not (exceeds_error | exceeds_length).any():
            return fit
        is_kept[fit.worst[exceeds_error]] = True
        is_kept[(fit.start + fit.end)[exceeds_length] // 2] = True


def _measure_edge_errors(
    points: np.ndarray, is_kept: np.ndarray, is_last: np.ndarray, settings: NavMeshSettings
) -> _EdgeFit:
    anchors = np.flatnonzero(is_kept)
    next_anchors = np.append(anchors[1:], anchors[-1])
    edge = np.cumsum(is_kept) - 1
    row, column, rise = (points - points[anchors][edge]).T
    rows, columns, levels = (points[next_anchors] - points[anchors])[edge].T
    t = np.clip((row * rows + column * columns) / np.maximum(rows**2 + columns**2, 1), 0, 1)
    horizontal = np.sqrt((row - t * rows) ** 2 + (column - t * columns) ** 2)
    # Quantization to levels adds an error of up to one level even on a planar ramp.
    vertical = np.abs(rise - t * levels) / max(settings.detail_sample_max_error, 1)
    error = np.maximum(horizontal / max(settings.edge_max_error, 0.01), vertical)

    max_error = np.maximum.reduceat(error, anchors)
    worst = np.minimum.reduceat(np.where(error == max_error[edge], np.arange(len(error)), len(error)), anchors)
    is_edge = ~is_last[anchors]
    return _EdgeFit(anchors[is_edge], next_anchors[is_edge], worst[is_edge], max_error[is_edge])


def _is_valid_polygon(segments: np.ndarray) -> bool:
    """Return whether int [E, 2, 2] `segments` bound one valid polygon that lies on their left."""
    lines = shapely.multilinestrings(shapely.linestrings(segments))
    if not lines.is_simple:
        return False
    shape = shapely.build_area(lines)
    start = segments[:, 0]
    end = segments[:, 1]
    area = (start[:, 0] * end[:, 1] - start[:, 1] * end[:, 0]).sum() / 2
    return shape.geom_type == "Polygon" and shape.is_valid and abs(shape.area - area) < 0.25


def _select_edges_to_split(segments: np.ndarray, is_inexact: np.ndarray) -> np.ndarray:
    """Return a mask of the segments of an invalid contour to split. Raw contours are valid, so splitting terminates."""
    lines = shapely.linestrings(segments)
    first, second = shapely.STRtree(lines).query(lines, "intersects")
    is_conflict = (first != second) & ~shapely.relate_pattern(lines[first], lines[second], _ENDPOINT_CONTACT_PATTERN)
    is_crossing = is_inexact & np.isin(np.arange(len(lines)), first[is_conflict])
    return is_crossing if is_crossing.any() else is_inexact
