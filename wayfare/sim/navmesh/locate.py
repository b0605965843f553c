"""Point queries on a navmesh: Detour's `findNearestPoly`, `closestPointOnPoly` and `findDistanceToWall`.

Arithmetic is float32 in Habitat's order of operations, because rounding decides which side of an edge a point is on.
"""

import numpy as np

from wayfare.sim.jit import Number, Struct, as_index, helper
from wayfare.sim.navmesh.tables import (
    CELL_MARGIN,
    MAX_SEARCH_NODES,
    NULL_POLYGON,
    get_cell,
    get_leaf,
    get_node,
    get_polygon,
    get_triangle,
)
from wayfare.sim.vectors import INF, ONE, ZERO, Vector, compute_squared_distance, lerp

Projection = tuple[int, Vector]
"""A polygon index, or `NULL_POLYGON`, and the point on that polygon."""

PARALLEL_EPSILON = np.float32(1e-6)
"""Two directions are treated as parallel if their XZ cross product is smaller than this."""
_SEARCH_EXTENTS = (np.float32(2), np.float32(4), np.float32(2))


@helper
def get_corner(shape: Struct, index: int) -> Vector:
    """Return a corner of a polygon or a triangle."""
    return shape.corners[index, 0], shape.corners[index, 1], shape.corners[index, 2]


@helper
def get_edge_index(visit_index: int, count: int) -> int:
    """Return the edge visited at `visit_index`. Detour visits the closing edge first, which decides ties."""
    return count - 1 if visit_index == 0 else visit_index - 1


@helper
def project_on_segment(p: Vector, a: Vector, b: Vector) -> tuple[Number, Number]:
    """Return the squared XZ distance from `p` to segment a-b, and the nearest point's parameter t in [0, 1]."""
    x = b[0] - a[0]
    z = b[2] - a[2]
    length_squared = x * x + z * z
    t = x * (p[0] - a[0]) + z * (p[2] - a[2])
    if length_squared > ZERO:
        t /= length_squared
    t = ZERO if t < ZERO else ONE if t > ONE else t
    x = a[0] + t * x - p[0]
    z = a[2] + t * z - p[2]
    return x * x + z * z, t


@helper
def contains_point(polygon: Struct, p: Vector) -> bool:
    """Return whether `p` is inside the polygon in XZ, by the even-odd rule and with no tolerance."""
    is_inside = False
    for edge in range(polygon.count):
        b = get_corner(polygon, edge)
        a = get_corner(polygon, edge + 1)
        if (a[2] > p[2]) != (b[2] > p[2]) and p[0] < (b[0] - a[0]) * (p[2] - a[2]) / (b[2] - a[2]) + a[0]:
            is_inside = not is_inside
    return is_inside


@helper
def _project_on_detail_edges(mesh: Struct, polygon: Struct, p: Vector, outline_only: bool) -> Vector:
    min_distance_squared = INF
    nearest = get_corner(polygon, as_index(0))
    for index in range(polygon.first_triangle, polygon.end_triangle):
        triangle = get_triangle(mesh.triangles, index)
        for visit_index in range(3):
            edge = (visit_index + 2) % 3
            if (triangle.outline if outline_only else triangle.distinct) >> edge & 1:
                a = get_corner(triangle, edge)
                b = get_corner(triangle, edge + 1)
                distance_squared, t = project_on_segment(p, a, b)
                if distance_squared < min_distance_squared:
                    min_distance_squared = distance_squared
                    nearest = lerp(a, b, t)
    return nearest


@helper
def find_closest_point(mesh: Struct, polygon: Struct, p: Vector) -> tuple[bool, Vector]:
    """Return whether `p` is over the polygon, and the surface point below it or else the nearest boundary point."""
    is_over_polygon = contains_point(polygon, p)
    if is_over_polygon:
        for index in range(polygon.first_triangle, polygon.end_triangle):
            corners = get_triangle(mesh.triangles, index).corners
            ax = corners[0, 0]
            ay = corners[0, 1]
            az = corners[0, 2]
            bx = corners[1, 0] - ax
            by = corners[1, 1] - ay
            bz = corners[1, 2] - az
            cx = corners[2, 0] - ax
            cy = corners[2, 1] - ay
            cz = corners[2, 2] - az
            x = p[0] - ax
            z = p[2] - az
            area = cx * bz - cz * bx
            weight_c = bz * x - bx * z
            weight_b = cx * z - cz * x
            if area < ZERO:
                area = -area
                weight_c = -weight_c
                weight_b = -weight_b
            if area >= PARALLEL_EPSILON and weight_c >= ZERO and weight_b >= ZERO and weight_c + weight_b <= area:
                return is_over_polygon, (p[0], ay + (cy * weight_c + by * weight_b) / area, p[2])
    nearest = _project_on_detail_edges(mesh, polygon, p, not is_over_polygon)
    return is_over_polygon, (p[0], nearest[1], p[2]) if is_over_polygon else nearest


@helper
def _overlaps_search_box(mesh: Struct, leaf: Struct, p: Vector) -> bool:
    """Test a leaf against the search box around `p`, clamped to the mesh and quantized outward as in Detour."""
    for axis in range(3):
        low = mesh.low[axis]
        high = mesh.high[axis]
        box_min = min(max(p[axis] - _SEARCH_EXTENTS[axis], low), high) - low
        box_max = min(max(p[axis] + _SEARCH_EXTENTS[axis], low), high) - low
        if int(mesh.quantization_factor * box_min) & 0xFFFE > leaf.cell_high[axis]:
            return False
        if int(mesh.quantization_factor * box_max + ONE) | 1 < leaf.cell_low[axis]:
            return False
    return True


@helper
def _find_nearest_polygon(mesh: Struct, p: Vector, first_leaf: int, end_leaf: int, best_score: Number) -> Projection:
    """Return the projection with the lowest score below `best_score`, among leaves [first_leaf, end_leaf)."""
    polygon_index = NULL_POLYGON
    point = p
    for index in range(first_leaf, end_leaf):
        leaf = get_leaf(mesh.leaves, index)
        x = max(leaf.low[0] - p[0], p[0] - leaf.high[0], ZERO)
        y = max(leaf.low[1] - p[1] - mesh.climb, p[1] - leaf.high[1] - mesh.climb, ZERO)
        z = max(leaf.low[2] - p[2], p[2] - leaf.high[2], ZERO)
        if x * x + y * y + z * z >= best_score or not _overlaps_search_box(mesh, leaf, p):
            continue
        is_over_polygon, nearest = find_closest_point(mesh, get_polygon(mesh.polygons, leaf.polygon), p)
        excess_height = max(abs(p[1] - nearest[1]) - mesh.climb, ZERO)
        score = excess_height * excess_height if is_over_polygon else compute_squared_distance(p, nearest)
        if score < best_score:
            best_score = score
            polygon_index = leaf.polygon
            point = nearest
    return polygon_index, point


@helper
def project_point(mesh: Struct, p: Vector) -> Projection:
    """Return the polygon and point that Habitat snaps `p` to, or (`NULL_POLYGON`, `p`)."""
    x = p[0] - mesh.low[0]
    z = p[2] - mesh.low[2]
    extent = _SEARCH_EXTENTS[0]
    is_near_bounds = x >= -extent and z >= -extent and p[0] - extent <= mesh.high[0] and p[2] - extent <= mesh.high[2]
    if not (is_near_bounds and abs(p[1]) < INF):
        return NULL_POLYGON, p
    column = min(int(max(x, ZERO) / mesh.cell_size), mesh.columns - 1)
    row = min(int(max(z, ZERO) / mesh.cell_size), mesh.rows - 1)
    cell = get_cell(mesh.cells, row * mesh.columns + column)
    # The grid cell resolves nearly every query. Only a point far from the mesh requires a scan of all leaves.
    polygon_index, point = _find_nearest_polygon(
        mesh, p, as_index(cell.first_leaf), cell.end_leaf, CELL_MARGIN * CELL_MARGIN
    )
    if polygon_index == NULL_POLYGON:
        polygon_index, point = _find_nearest_polygon(mesh, p, as_index(0), mesh.leaf_count, INF)
    return polygon_index, point


@helper
def is_on_mesh(p: Vector | np.ndarray, projection: Vector | np.ndarray, max_y_delta: Number) -> Number:
    """Return whether `p` is navigable, given its projection. From Python, it also accepts [3, ...] arrays."""
    x = projection[0] - p[0]
    y = projection[1] - p[1]
    z = projection[2] - p[2]
    return (abs(y) <= max_y_delta) & (np.sqrt(x * x + z * z) <= 0.01)


@helper
def are_connected(mesh: Struct, first: int, second: int) -> bool:
    """Return whether two polygons exist and share an island."""
    if first == NULL_POLYGON or second == NULL_POLYGON:
        return False
    return get_polygon(mesh.polygons, first).island == get_polygon(mesh.polygons, second).island


@helper
def begin_flood_fill(scratch: Struct, polygon: int) -> None:
    """Initialize a breadth-first search from `polygon`."""
    scratch.search += 1
    scratch.queue[0] = polygon
    get_node(scratch.nodes, polygon).search = scratch.search


@helper
def compute_clearance(mesh: Struct, scratch: Struct, point: Vector, limit: Number) -> Number:
    """Return the XZ distance from the projection of `point` to the nearest wall, at most `limit`; inf off the mesh."""
    start_polygon, p = project_point(mesh, point)
    if start_polygon == NULL_POLYGON:
        return INF
    begin_flood_fill(scratch, start_polygon)
    min_distance_squared = limit * limit
    head = 0
    tail = 1
    while head < tail:
        polygon = get_polygon(mesh.polygons, scratch.queue[head])
        head += 1
        for edge in range(polygon.count):
            if polygon.neighbors[edge] == NULL_POLYGON:
                min_distance_squared = min(
                    min_distance_squared,
                    project_on_segment(p, get_corner(polygon, edge), get_corner(polygon, edge + 1))[0],
                )
        for edge in range(polygon.count):
            neighbor = polygon.neighbors[edge]
            if neighbor == NULL_POLYGON or tail == MAX_SEARCH_NODES:
                continue
            node = get_node(scratch.nodes, neighbor)
            distance_squared = project_on_segment(p, get_corner(polygon, edge), get_corner(polygon, edge + 1))[0]
            if node.search != scratch.search and distance_squared <= min_distance_squared:
                node.search = scratch.search
                scratch.queue[tail] = neighbor
                tail += 1
    return np.sqrt(min_distance_squared)
