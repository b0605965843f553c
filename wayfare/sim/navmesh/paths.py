"""Detour's `findPath` and `findStraightPath`: A* over edge midpoints, then the funnel algorithm on the corridor.

The result is often not the true shortest path. Published NE and SPL depend on it, so it is reproduced bit for bit.
"""

import numpy as np

from wayfare.sim.jit import Number, Struct, as_index, helper
from wayfare.sim.navmesh.locate import (
    Projection,
    are_connected,
    contains_point,
    get_corner,
    project_on_segment,
    project_point,
)
from wayfare.sim.navmesh.tables import MAX_CORRIDOR, MAX_SEARCH_NODES, NULL_POLYGON, get_node, get_polygon
from wayfare.sim.vectors import (
    HALF,
    INF,
    ZERO,
    Vector,
    add,
    compute_distance,
    compute_squared_distance,
    lerp,
    scale,
    store_vector,
    to_vector,
)

_HEURISTIC_SCALE = np.float32(0.999)
_SAME_POINT_THRESHOLD = np.float32(1 / 16384) ** 2
_ON_PORTAL_THRESHOLD = np.float32(0.001) ** 2
_EPSILON = np.float32(1e-5)
_CLOSED = -1


@helper
def _sift_up(scratch: Struct, heap_index: int, polygon: int) -> None:
    """Insert `polygon` at `heap_index` and sift it up by total cost."""
    node = get_node(scratch.nodes, polygon)
    while heap_index > 0:
        parent_polygon = scratch.heap[(heap_index - 1) >> 1]
        parent = get_node(scratch.nodes, parent_polygon)
        if parent.total <= node.total:
            break
        scratch.heap[heap_index] = parent_polygon
        parent.heap_index = heap_index
        heap_index = (heap_index - 1) >> 1
    scratch.heap[heap_index] = polygon
    node.heap_index = heap_index


@helper
def _pop_heap(scratch: Struct, heap_size: int) -> None:
    """Remove the heap's root. `heap_size` is the size after removal."""
    heap_index = 0
    child = 1
    while child < heap_size:
        if child + 1 < heap_size:
            left = get_node(scratch.nodes, scratch.heap[child])
            right = get_node(scratch.nodes, scratch.heap[child + 1])
            if left.total > right.total:
                child += 1
        scratch.heap[heap_index] = scratch.heap[child]
        get_node(scratch.nodes, scratch.heap[heap_index]).heap_index = heap_index
        heap_index = child
        child = 2 * child + 1
    _sift_up(scratch, heap_index, as_index(scratch.heap[heap_size]))


@helper
def _find_corridor(
    mesh: Struct, scratch: Struct, start_polygon: int, start: Vector, end_polygon: int, end: Vector
) -> int:
    """Run A* and fill `scratch.corridor` in end-to-start order. Return its length, or 0 on failure."""
    scratch.search += 1
    node = get_node(scratch.nodes, start_polygon)
    node.search = scratch.search
    node.cost = ZERO
    node.parent = NULL_POLYGON
    node.total = compute_distance(start, end) * _HEURISTIC_SCALE
    store_vector(node.position, start)
    scratch.heap[0] = start_polygon
    heap_size = 1
    node_count = 1
    while scratch.heap[0] != end_polygon:
        current = scratch.heap[0]
        heap_size -= 1
        _pop_heap(scratch, heap_size)
        current_node = get_node(scratch.nodes, current)
        polygon = get_polygon(mesh.polygons, current)
        current_node.heap_index = _CLOSED
        for edge in range(polygon.count):
            neighbor = as_index(polygon.neighbors[edge])
            if neighbor == NULL_POLYGON or neighbor == current_node.parent:
                continue
            node = get_node(scratch.nodes, neighbor)
            if node.search != scratch.search:
                node_count += 1
                if node_count > MAX_SEARCH_NODES:
                    return 0
                # As in Detour, a node keeps the position of its first visit, even if a cheaper parent is found.
                store_vector(node.position, scale(add(get_corner(polygon, edge), get_corner(polygon, edge + 1)), HALF))
                node.search = scratch.search
                node.total = INF
                node.heap_index = _CLOSED
            position = to_vector(node.position)
            cost = current_node.cost + compute_distance(to_vector(current_node.position), position)
            remaining = compute_distance(position, end)
            total = cost + (remaining if neighbor == end_polygon else remaining * _HEURISTIC_SCALE)
            if total < node.total:
                node.cost = cost
                node.total = total
                node.parent = current
                if node.heap_index == _CLOSED:
                    node.heap_index = heap_size
                    heap_size += 1
                _sift_up(scratch, as_index(node.heap_index), neighbor)
        if heap_size == 0:
            return 0
    length = 0
    index = end_polygon
    while index != NULL_POLYGON:
        if length == MAX_CORRIDOR:
            return 0
        scratch.corridor[length] = index
        length += 1
        index = get_node(scratch.nodes, index).parent
    return length


@helper
def _clamp_to_polygon(polygon: Struct, p: Vector) -> Vector:
    """Return `p` unchanged if it is over the polygon, or else the nearest boundary point."""
    if contains_point(polygon, p):
        return p
    min_distance_squared = INF
    nearest = p
    for edge in range(polygon.count):
        a = get_corner(polygon, edge)
        b = get_corner(polygon, edge + 1)
        distance_squared, t = project_on_segment(p, a, b)
        if distance_squared < min_distance_squared:
            min_distance_squared = distance_squared
            nearest = lerp(a, b, t)
    return nearest


@helper
def _get_portal(polygon: Struct, neighbor: int) -> tuple[Vector, Vector]:
    """Return the left and right endpoints of the edge shared with `neighbor`."""
    edge = as_index(0)
    while edge + 1 < polygon.count and polygon.neighbors[edge] != neighbor:
        edge += 1
    return get_corner(polygon, edge), get_corner(polygon, edge + 1)


@helper
def _compute_signed_area(a: Vector, b: Vector, c: Vector) -> Number:
    return (c[0] - a[0]) * (b[2] - a[2]) - (b[0] - a[0]) * (c[2] - a[2])


@helper
def _append_corner(scratch: Struct, p: Vector) -> Number:
    """Append `p` to the path unless it duplicates the last corner. Return the added length, or inf on overflow."""
    distance_squared = compute_squared_distance(get_corner(scratch, scratch.corner_count - 1), p)
    if distance_squared < _SAME_POINT_THRESHOLD:
        return ZERO
    if scratch.corner_count == MAX_CORRIDOR - 1:
        return INF
    store_vector(scratch.corners[scratch.corner_count], p)
    scratch.corner_count += 1
    return np.sqrt(distance_squared)


@helper
def _find_straight_path(mesh: Struct, scratch: Struct, corridor_length: int, start: Vector, end: Vector) -> Number:
    """Run the funnel algorithm on the corridor, fill `scratch.corners`, and return the path's 3D length."""
    apex = _clamp_to_polygon(get_polygon(mesh.polygons, scratch.corridor[corridor_length - 1]), start)
    left = apex
    right = apex
    end = _clamp_to_polygon(get_polygon(mesh.polygons, scratch.corridor[0]), end)
    store_vector(scratch.corners[0], apex)
    scratch.corner_count = 1
    length = ZERO
    left_index = corridor_length - 1
    right_index = corridor_length - 1
    corridor_index = corridor_length
    while corridor_index > 0:
        corridor_index -= 1
        next_left = end
        next_right = end
        if corridor_index > 0:
            polygon = get_polygon(mesh.polygons, scratch.corridor[corridor_index])
            next_left, next_right = _get_portal(polygon, scratch.corridor[corridor_index - 1])
            if (
                corridor_index == corridor_length - 1
                and project_on_segment(apex, next_left, next_right)[0] < _ON_PORTAL_THRESHOLD
            ):
                continue
        has_new_apex = False
        if _compute_signed_area(apex, right, next_right) <= ZERO:
            if (
                compute_squared_distance(apex, right) < _SAME_POINT_THRESHOLD
                or _compute_signed_area(apex, left, next_right) > ZERO
            ):
                right = next_right
                right_index = corridor_index
            else:
                apex = left
                corridor_index = left_index
                has_new_apex = True
        if not has_new_apex and _compute_signed_area(apex, left, next_left) >= ZERO:
            if (
                compute_squared_distance(apex, left) < _SAME_POINT_THRESHOLD
                or _compute_signed_area(apex, right, next_left) < ZERO
            ):
                left = next_left
                left_index = corridor_index
            else:
                apex = right
                corridor_index = right_index
                has_new_apex = True
        if has_new_apex:
            length += _append_corner(scratch, apex)
            if length == INF:
                return INF
            left = apex
            right = apex
            left_index = corridor_index
            right_index = corridor_index
    return length + _append_corner(scratch, end)


@helper
def _is_nearly_equal(a: Number, b: Number) -> bool:
    difference = abs(a - b)
    if a == ZERO or b == ZERO or difference < _EPSILON:
        return difference < _EPSILON
    return difference / (abs(a) + abs(b)) < _EPSILON * HALF


@helper
def find_path(
    mesh: Struct, scratch: Struct, start: Vector, origin: Projection, end: Vector, target: Projection
) -> Number:
    """Return the path length, or inf, given both endpoints and their projections. Fills `scratch.corners`."""
    start_polygon, a = origin
    end_polygon, b = target
    if start_polygon == NULL_POLYGON or end_polygon == NULL_POLYGON:
        return INF
    if _is_nearly_equal(a[0], b[0]) and _is_nearly_equal(a[1], b[1]) and _is_nearly_equal(a[2], b[2]):
        store_vector(scratch.corners[0], a)
        store_vector(scratch.corners[1], b)
        scratch.corner_count = 2
        return ZERO
    corridor_length = (
        _find_corridor(mesh, scratch, start_polygon, a, end_polygon, b)
        if are_connected(mesh, start_polygon, end_polygon)
        else 0
    )
    return _find_straight_path(mesh, scratch, corridor_length, start, end) if corridor_length else INF


@helper
def compute_path_length(mesh: Struct, scratch: Struct, start: Vector, end: Vector) -> Number:
    """Return Habitat's geodesic distance, or inf. Fills `scratch.corners`."""
    return find_path(mesh, scratch, start, project_point(mesh, start), end, project_point(mesh, end))
