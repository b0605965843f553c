"""Builds Recast's polygon mesh: decomposes contours into convex polygons."""

from dataclasses import dataclass

import numpy as np

from wayfare.sim.bake.heightfield import NULL_INDEX
from wayfare.sim.bake.simplification import ContourSet
from wayfare.sim.bake.triangulation import (
    Edge,
    PlanarPoints,
    Triangles,
    compute_signed_area,
    compute_squared_distance,
    triangulate_contour,
)
from wayfare.sim.navmesh.format import MAX_CORNERS


@dataclass(frozen=True, kw_only=True)
class PolygonMesh:
    """N strictly convex polygons, counter-clockwise seen from above. Edge j joins corner j to the next."""

    points: np.ndarray
    """int [P, 3]: row, column and level."""
    corners: np.ndarray
    """int [N, 6] indices of points, padded with `NULL_INDEX`."""
    neighbors: np.ndarray
    """int [N, 6] index of the adjacent polygon across each edge, or `NULL_INDEX`."""
    layer: np.ndarray


def build_polygon_mesh(contours: ContourSet, max_corners: int) -> PolygonMesh:
    """Triangulate each contour, and merge the triangles into polygons of at most `max_corners` corners."""
    rings: list[tuple[int, list[int]]] = []
    neighbor_layers: dict[tuple[int, int, int], int] = {}
    for layer, contour in enumerate(contours.layers):
        used_points = np.unique(contour.edges)
        points_2d = dict(zip(used_points.tolist(), contours.points[used_points, :2].tolist(), strict=True))
        edges = [(a, b) for a, b in contour.edges.tolist()]
        rings += [
            (layer, ring) for ring in _merge_triangles(triangulate_contour(edges, points_2d), points_2d, max_corners)
        ]
        for (a, b), neighbor_layer in zip(edges, contour.neighbor_layers.tolist(), strict=True):
            neighbor_layers[layer, a, b] = neighbor_layer

    edge_to_polygon = {(layer, a, b): index for index, (layer, ring) in enumerate(rings) for a, b in _list_edges(ring)}
    corners, neighbors = np.full((2, len(rings), MAX_CORNERS), NULL_INDEX)
    for index, (layer, ring) in enumerate(rings):
        corners[index, : len(ring)] = ring
        neighbors[index, : len(ring)] = [
            edge_to_polygon.get((neighbor_layers.get((layer, a, b), layer), b, a), NULL_INDEX)
            for a, b in _list_edges(ring)
        ]
    used_points = np.unique(corners[corners != NULL_INDEX])
    return PolygonMesh(
        points=contours.points[used_points],
        corners=np.where(corners == NULL_INDEX, NULL_INDEX, np.searchsorted(used_points, corners)),
        neighbors=neighbors,
        layer=np.array([layer for layer, _ in rings]),
    )


def _list_edges(ring: list[int]) -> list[Edge]:
    return list(zip(ring, ring[1:] + ring[:1], strict=True))


def _merge_triangles(triangles: Triangles, points_2d: PlanarPoints, max_corners: int) -> list[list[int]]:
    """Remove interior edges, longest first, wherever the merged polygon is convex."""
    # For each directed edge, the next and the previous corner of the polygon on its left.
    next_corner = dict(triangles)
    previous_corner = dict(triangles)
    interior_edges = sorted(
        (-compute_squared_distance(points_2d[a], points_2d[b]), a, b)
        for a, b in triangles
        if a < b and (b, a) in triangles
    )
    for _, a, b in interior_edges:
        before_a = previous_corner[a, b]
        after_a = next_corner[b, a]
        before_b = previous_corner[b, a]
        after_b = next_corner[a, b]
        is_convex = (
            compute_signed_area(points_2d[before_a], points_2d[a], points_2d[after_a]) > 0
            and compute_signed_area(points_2d[before_b], points_2d[b], points_2d[after_b]) > 0
        )
        if is_convex and len(_trace_ring(next_corner, a, b)) + len(_trace_ring(next_corner, b, a)) - 2 <= max_corners:
            next_corner[before_a, a] = after_a
            previous_corner[a, after_a] = before_a
            next_corner[before_b, b] = after_b
            previous_corner[b, after_b] = before_b
            del next_corner[a, b], next_corner[b, a]
    rings = (_trace_ring(next_corner, a, b) for a, b in sorted(next_corner) if a < b)
    return [ring for ring in rings if ring[0] == min(ring)]


def _trace_ring(next_corner: dict[Edge, int], a: int, b: int) -> list[int]:
    """List the corners of the polygon on the left of an edge, starting with that edge."""
    ring = [a, b]
    while (corner := next_corner[ring[-2], ring[-1]]) != a:
        ring.append(corner)
    return ring
