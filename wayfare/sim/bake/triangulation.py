"""Constrained Delaunay triangulation of a contour, in exact integer arithmetic.

Qhull provides an initial triangulation, and edge flips insert the constraints. GEOS's triangulator fails on some
valid contours whose holes touch. Cell corners are also often cocircular, and breaking those ties here makes the
polygons, and hence path lengths, independent of library versions.
"""

from collections import deque

import numpy as np
from scipy.spatial import Delaunay

Edge = tuple[int, int]
Triangles = dict[Edge, int]
"""For each directed edge, the third corner of the triangle on its left."""
PlanarPoints = dict[int, list[int]]
"""Each point's row and column."""


def compute_signed_area(a: list[int], b: list[int], c: list[int]) -> int:
    """Return twice the signed area of a triangle, positive if it is counter-clockwise."""
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


def compute_squared_distance(a: list[int], b: list[int]) -> int:
    """Return the squared distance between two points, in cells."""
    return (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2


def triangulate_contour(contour: list[Edge], points_2d: PlanarPoints) -> Triangles:
    """Triangulate the valid polygon, possibly with holes, on the left of the `contour` edges. Adds no points."""
    positions = np.array(list(points_2d.values()))
    top, left = (positions.min(axis=0) - 1).tolist()
    bottom, right = (positions.max(axis=0) + 1).tolist()
    # A bounding rectangle keeps collinear points off the hull, where Qhull would create degenerate triangles.
    padded_points = points_2d | {-1: [top, left], -2: [bottom, left], -3: [bottom, right], -4: [top, right]}
    corners = np.array(list(padded_points))[Delaunay(np.subtract(list(padded_points.values()), [top, left])).simplices]
    triangles: Triangles = {}
    for a, b, c in corners.tolist():
        _add_triangle(triangles, a, b, c)

    neighbor = {a: b for a, b in triangles}
    for a, b in contour:
        if (a, b) not in triangles:
            _insert_constraint(triangles, padded_points, neighbor, a, b)
    inside = _select_interior(triangles, contour)
    _make_delaunay(inside, points_2d)
    return inside


def _add_triangle(triangles: Triangles, a: int, b: int, c: int) -> None:
    triangles[a, b] = c
    triangles[b, c] = a
    triangles[c, a] = b


def _flip_edge(triangles: Triangles, a: int, b: int) -> None:
    """Replace an edge with the other diagonal of the two triangles beside it."""
    c = triangles.pop((a, b))
    d = triangles.pop((b, a))
    _add_triangle(triangles, a, d, c)
    _add_triangle(triangles, d, b, c)


def _insert_constraint(
    triangles: Triangles, points_2d: PlanarPoints, neighbor: dict[int, int], start: int, end: int
) -> None:
    """Flip the edges that cross start-end (Sloan, 1993). `neighbor` maps each point to one adjacent point."""

    def compute_side(point: int) -> int:
        return compute_signed_area(points_2d[start], points_2d[end], points_2d[point])

    right = neighbor[start]
    left = triangles[start, right]
    while not compute_side(right) < 0 < compute_side(left):
        right = left
        left = triangles[start, right]
    crossing = deque([(right, left)])
    while (opposite := triangles[left, right]) != end:
        if compute_side(opposite) < 0:
            right = opposite
        else:
            left = opposite
        crossing.append((right, left))

    while crossing:
        a, b = crossing.popleft()
        c = triangles[a, b]
        d = triangles[b, a]
        if (
            compute_signed_area(points_2d[a], points_2d[d], points_2d[c]) <= 0
            or compute_signed_area(points_2d[d], points_2d[b], points_2d[c]) <= 0
        ):
            crossing.append((a, b))
            continue
        _flip_edge(triangles, a, b)
        neighbor[a] = c
        neighbor[b] = c
        if compute_side(c) * compute_side(d) < 0:
            crossing.append((c, d))


def _select_interior(triangles: Triangles, contour: list[Edge]) -> Triangles:
    """Return the triangles that a flood fill reaches from the left of `contour` without crossing it."""
    inside: Triangles = {}
    stack = list(contour)
    constraints = set(contour)
    while stack:
        a, b = stack.pop()
        if (a, b) not in inside:
            c = triangles[a, b]
            _add_triangle(inside, a, b, c)
            stack += [(end, start) for start, end in ((b, c), (c, a)) if (start, end) not in constraints]
    return inside


def _make_delaunay(triangles: Triangles, points_2d: PlanarPoints) -> None:
    stack = [(a, b) for a, b in triangles if a < b]
    while stack:
        a, b = stack.pop()
        if (a, b) in triangles and (b, a) in triangles:
            c = triangles[a, b]
            d = triangles[b, a]
            if _should_flip(a, b, c, d, points_2d):
                _flip_edge(triangles, a, b)
                stack += [(a, d), (d, b), (b, c), (c, a)]


def _should_flip(a: int, b: int, c: int, d: int, points_2d: PlanarPoints) -> bool:
    """Return whether d is inside the circumcircle of a, b, c. Ties prefer the diagonal with the lowest index."""
    p = points_2d[a]
    q = points_2d[b]
    r = points_2d[c]
    s = points_2d[d]
    determinant = (
        compute_squared_distance(p, s) * compute_signed_area(s, q, r)
        + compute_squared_distance(q, s) * compute_signed_area(s, r, p)
        + compute_squared_distance(r, s) * compute_signed_area(s, p, q)
    )
    return determinant > 0 or (determinant == 0 and min(c, d) < min(a, b))
