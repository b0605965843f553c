"""Habitat's collision filter (`try_step`, built on Detour's `moveAlongSurface`) and the agent's motion actions."""

import math

import numpy as np

from wayfare.sim.jit import Number, Struct, define_struct, helper
from wayfare.sim.navmesh.locate import (
    PARALLEL_EPSILON,
    Projection,
    are_connected,
    begin_flood_fill,
    contains_point,
    find_closest_point,
    get_corner,
    get_edge_index,
    is_on_mesh,
    project_on_segment,
    project_point,
)
from wayfare.sim.navmesh.tables import NULL_POLYGON, get_node, get_polygon
from wayfare.sim.vectors import (
    HALF,
    INF,
    ONE,
    TWO,
    ZERO,
    Vector,
    add,
    compute_distance,
    compute_squared_distance,
    lerp,
    scale,
    subtract,
)

Heading = tuple[Number, Number]
"""The y and w of a quaternion about +Y. Habitat accumulates turns in float32, and that rounding affects positions."""

ACTUATION = define_struct(step="f4", turn="f4", turn_y="f4", turn_w="f4", sliding="?")

_MAX_QUEUED = 48
_MAX_VISITED = 64
_SEARCH_RADIUS_MARGIN = np.float32(0.001)
_NUDGE_DISTANCE = np.float32(1e-4)
_COLLISION_EPSILON = 1e-5


def yaw_to_heading(yaw: float) -> Heading:
    """Return the heading of a yaw in radians."""
    return math.sin(yaw / 2), math.cos(yaw / 2)


def make_actuation(step: float, turn: float, sliding: bool) -> np.ndarray:
    """Return the actuation record, as a one-element array, for `step` in meters and `turn` in degrees."""
    angle = float(np.float32(math.radians(turn)))
    return np.array([(step, angle, *yaw_to_heading(angle), sliding)], ACTUATION)


@helper
def _intersect_edge(start: Vector, end: Vector, a: Vector, b: Vector) -> Number:
    """Return the parameter in [0, 1] at which the move intersects edge a-b in XZ, or -1."""
    move = subtract(end, start)
    edge = subtract(b, a)
    offset = subtract(start, a)
    area = move[0] * edge[2] - move[2] * edge[0]
    move_t = (edge[0] * offset[2] - edge[2] * offset[0]) / area
    edge_t = (move[0] * offset[2] - move[2] * offset[0]) / area
    crosses = abs(area) >= PARALLEL_EPSILON and ZERO <= move_t <= ONE and ZERO <= edge_t <= ONE
    return edge_t if crosses else -ONE


@helper
def _move_along_surface(
    mesh: Struct, scratch: Struct, start_polygon: int, start: Vector, end: Vector, sliding: bool
) -> Projection:
    """Search breadth-first toward `end`. Return the polygon and point reached: `end`, or a point on a wall."""
    center = lerp(start, end, HALF)
    radius = compute_distance(start, end) / TWO + _SEARCH_RADIUS_MARGIN
    min_distance_squared = INF
    reached_polygon = NULL_POLYGON
    point = start
    begin_flood_fill(scratch, start_polygon)
    head = 0
    tail = 1
    while head < tail:
        index = scratch.queue[head]
        head += 1
        polygon = get_polygon(mesh.polygons, index)
        if contains_point(polygon, end):
            return index, end
        for visit_index in range(polygon.count):
            edge = get_edge_index(visit_index, polygon.count)
            a = get_corner(polygon, edge)
            b = get_corner(polygon, edge + 1)
            neighbor = polygon.neighbors[edge]
            crossing = ZERO if sliding else _intersect_edge(start, end, a, b)
            if neighbor == NULL_POLYGON:
                distance_squared, t = project_on_segment(end, a, b)
                wall_point = lerp(a, b, t if sliding else crossing)
                if not sliding:
                    distance_squared = compute_squared_distance((wall_point[0], end[1], wall_point[2]), end)
                if crossing >= ZERO and distance_squared < min_distance_squared:
                    min_distance_squared = distance_squared
                    reached_polygon = index
                    point = wall_point
                continue
            node = get_node(scratch.nodes, neighbor)
            if node.search == scratch.search or tail == _MAX_VISITED:
                continue
            if (
                crossing >= ZERO
                and project_on_segment(center, a, b)[0] <= radius * radius
                and tail - head < _MAX_QUEUED
            ):
                node.search = scratch.search
                scratch.queue[tail] = neighbor
                tail += 1
    return reached_polygon, point


@helper
def try_step(mesh: Struct, scratch: Struct, start: Vector, end: Vector, sliding: bool) -> Vector:
    """Return the position reached by a move from `start` toward `end`."""
    return _filter_move(mesh, scratch, start, project_point(mesh, start), end, sliding)[0]


@helper
def _filter_move(
    mesh: Struct, scratch: Struct, start: Vector, origin: Projection, end: Vector, sliding: bool
) -> tuple[Vector, Projection]:
    """Like `try_step`, but take the projection of `start` and also return the projection of the result."""
    start_polygon, snapped_start = origin
    if not are_connected(mesh, start_polygon, (origin if end == start else project_point(mesh, end))[0]):
        return start, origin
    end_polygon, point = _move_along_surface(mesh, scratch, start_polygon, snapped_start, end, sliding)
    if end_polygon == NULL_POLYGON:
        return start, origin
    polygon = get_polygon(mesh.polygons, end_polygon)
    is_over_polygon, surface = find_closest_point(mesh, polygon, point)
    if is_over_polygon:
        point = surface
    end_projection = origin if point == start else project_point(mesh, point)
    if not are_connected(mesh, start_polygon, end_projection[0]):
        # On an edge shared by two islands, move toward the polygon's center so that the next move starts on this one.
        corner_sum = (ZERO, ZERO, ZERO)
        for index in range(polygon.count):
            corner_sum = add(corner_sum, get_corner(polygon, index))
        center = scale(corner_sum, ONE / np.float32(polygon.count))
        point = lerp(point, center, _NUDGE_DISTANCE / compute_distance(point, center))
        end_projection = project_point(mesh, point)
    return point, end_projection


@helper
def _has_collided(start: Vector, reached: Vector, target: Vector) -> bool:
    return compute_squared_distance(start, reached) + _COLLISION_EPSILON < compute_squared_distance(start, target)


@helper
def move_forward(
    mesh: Struct, scratch: Struct, actuation: Struct, position: Vector, heading: Heading, step_size: Number
) -> tuple[Vector, bool]:
    """Move `step_size` meters forward through the collision filter. Return the new position and the collision flag.

    A turn is a move with `step_size` 0, which can still displace an off-mesh agent.
    """
    return move_forward_from(mesh, scratch, actuation, position, project_point(mesh, position), heading, step_size)[:2]


@helper
def move_forward_from(
    mesh: Struct,
    scratch: Struct,
    actuation: Struct,
    position: Vector,
    origin: Projection,
    heading: Heading,
    step_size: Number,
) -> tuple[Vector, bool, Projection]:
    """Like the plain forward move, but take the projection of `position` and also return that of the result."""
    y, w = heading
    target = (position[0] - TWO * y * w * step_size, position[1], position[2] - (ONE - TWO * (y * y)) * step_size)
    filtered, end_projection = _filter_move(mesh, scratch, position, origin, target, actuation.sliding)
    next_position = add(target, subtract(filtered, target))
    return (
        next_position,
        _has_collided(position, filtered, target),
        end_projection if next_position == filtered else project_point(mesh, next_position),
    )


@helper
def apply_turn(actuation: Struct, heading: Heading, is_left: bool) -> Heading:
    """Return the heading after one turn."""
    return rotate_heading(heading, actuation.turn_y if is_left else -actuation.turn_y, actuation.turn_w)


@helper
def rotate_heading(heading: Heading, sine: Number, cosine: Number) -> Heading:
    """Return the heading after a turn to the left, given the sine and cosine of half its angle."""
    y = heading[1] * sine + cosine * heading[0]
    w = heading[1] * cosine - heading[0] * sine
    norm = np.sqrt(y * y + w * w)
    return y / norm, w / norm


@helper
def translate_relative(
    mesh: Struct, scratch: Struct, sliding: bool, position: Vector, heading: Heading, forward: Number, right: Number
) -> tuple[Vector, bool]:
    """Move `forward` and `right` meters through the collision filter. Return the position and the collision flag."""
    y, w = heading
    sine = TWO * y * w
    cosine = ONE - TWO * (y * y)
    target = add(position, (cosine * right - sine * forward, ZERO, -sine * right - cosine * forward))
    filtered = try_step(mesh, scratch, position, target, sliding)
    return filtered, _has_collided(position, filtered, target)


@helper
def move_to_waypoint(
    mesh: Struct, scratch: Struct, actuation: Struct, position: Vector, yaw: float, step_size: float
) -> tuple[Vector, bool]:
    """Apply VLN-CE's waypoint move: filter, then snap. Keep `position` if the result is off the mesh."""
    x = np.float32(position[0] - step_size * math.sin(yaw))
    z = np.float32(position[2] - step_size * math.cos(yaw))
    target = x, position[1], z
    filtered = try_step(mesh, scratch, position, target, actuation.sliding)
    polygon, snapped = project_point(mesh, filtered)
    if polygon == NULL_POLYGON or not is_on_mesh(filtered, snapped, HALF):
        snapped = position
    return snapped, _has_collided(position, snapped, target)
