"""Geodesic distance to the nearest of an episode's goals, which can be hundreds of object view points.

Habitat runs a path search to nearly every goal at every step, which costs more than rendering a frame. This module
groups goals by polygon and searches a few per group. The result is always the length of a Habitat path and nearly
always the minimum. All goals are searched wherever the result could affect a metric.
"""

import numpy as np

from wayfare.sim.jit import Number, Struct, create_struct_reader, define_struct, helper
from wayfare.sim.navmesh.locate import Projection, are_connected, get_corner, project_point
from wayfare.sim.navmesh.paths import find_path
from wayfare.sim.navmesh.tables import NULL_POLYGON, get_node
from wayfare.sim.vectors import INF, ZERO, Vector, compute_distance, compute_squared_distance, store_vector, to_vector

# The goals in one polygon form a linked list (`next`). Its head stores `bound`, the group's minimum length at the last
# search minus the distance moved since, and `last_corner`, the last corner of that path before the goal.
GOAL = define_struct(
    point=("f4", 3), projection=("f4", 3), polygon="i8", next="i8", next_head="i8", bound="f4", last_corner=("f4", 3)
)
# `points` is the address of `count` GOAL records. `head` indexes the first group, and `nearest` the group that was
# nearest in the previous query.
GOALS = define_struct(points="i8", count="i8", head="i8", nearest="i8", last_start=("f4", 3))
get_goal = create_struct_reader(GOAL)

EXACT_SEARCH_RADIUS = np.float32(4)
"""In meters. Larger than every benchmark's success radius."""
# Path length is discontinuous where the corridor changes, so a previous length is only an approximate bound.
_BOUND_SLACK = np.float32(1.5)
_MAX_GROUP_SEARCHES = 3


@helper
def prepare_goals(mesh: Struct, scratch: Struct, goals: Struct, start: Vector) -> None:
    """Project the goals onto the mesh and group them by polygon. Call once per episode."""
    store_vector(goals.last_start, start)
    goals.head = NULL_POLYGON
    goals.nearest = NULL_POLYGON
    scratch.search += 1
    for index in range(goals.count):
        goal = get_goal(goals.points, index)
        goal.polygon, projection = project_point(mesh, to_vector(goal.point))
        store_vector(goal.projection, projection)
        if goal.polygon == NULL_POLYGON:
            continue
        node = get_node(scratch.nodes, goal.polygon)
        if node.search == scratch.search:
            head = get_goal(goals.points, node.parent)
            goal.next = head.next
            head.next = index
        else:
            node.search = scratch.search
            node.parent = index
            goal.next = NULL_POLYGON
            goal.next_head = goals.head
            goal.bound = ZERO
            store_vector(goal.last_corner, start)
            goals.head = index
            goals.nearest = index


@helper
def _compute_length_to_goal(mesh: Struct, scratch: Struct, start: Vector, origin: Projection, goal: Struct) -> Number:
    return find_path(mesh, scratch, start, origin, to_vector(goal.point), (goal.polygon, to_vector(goal.projection)))


@helper
def _find_closest_member(goals: Struct, index: int, point: Vector) -> int:
    min_distance_squared = INF
    closest_index = index
    while index != NULL_POLYGON:
        goal = get_goal(goals.points, index)
        distance_squared = compute_squared_distance(to_vector(goal.point), point)
        if distance_squared < min_distance_squared:
            min_distance_squared = distance_squared
            closest_index = index
        index = goal.next
    return closest_index


@helper
def _search_group(
    mesh: Struct, scratch: Struct, start: Vector, origin: Projection, goals: Struct, index: int, best_length: Number
) -> Number:
    """Return a group's minimum path length, by repeatedly searching to the member nearest the path's last corner."""
    head = get_goal(goals.points, index)
    if head.bound > best_length + _BOUND_SLACK or not are_connected(mesh, origin[0], head.polygon):
        return INF
    if (
        compute_distance(to_vector(get_goal(goals.points, _find_closest_member(goals, index, start)).point), start)
        > best_length
    ):
        return INF
    min_length = INF
    previous_index = NULL_POLYGON
    for _ in range(_MAX_GROUP_SEARCHES):
        member_index = _find_closest_member(goals, index, to_vector(head.last_corner))
        if member_index == previous_index:
            break
        previous_index = member_index
        length = _compute_length_to_goal(mesh, scratch, start, origin, get_goal(goals.points, member_index))
        if length < min_length:
            min_length = length
            head.bound = length
            store_vector(head.last_corner, get_corner(scratch, max(scratch.corner_count - 2, 0)))
    return min_length


@helper
def compute_goal_distance(
    mesh: Struct, scratch: Struct, start: Vector, goals: Struct, exact: bool | np.bool_
) -> Number:
    """Return the geodesic distance to the nearest goal, or inf.

    The result is the exact minimum over all goals if `exact` is set or it is below `EXACT_SEARCH_RADIUS`.
    """
    origin = project_point(mesh, start)
    if goals.count == 1:
        return _compute_length_to_goal(mesh, scratch, start, origin, get_goal(goals.points, 0))
    if goals.head == NULL_POLYGON:
        return INF
    displacement = compute_distance(start, to_vector(goals.last_start))
    store_vector(goals.last_start, start)
    previous_nearest = goals.nearest
    best_length = _search_group(mesh, scratch, start, origin, goals, previous_nearest, INF)
    index = goals.head
    while index != NULL_POLYGON:
        head = get_goal(goals.points, index)
        if index != previous_nearest:
            head.bound -= displacement
            length = _search_group(mesh, scratch, start, origin, goals, index, best_length)
            if length < best_length:
                best_length = length
                goals.nearest = index
        index = head.next_head
    for index in range(goals.count if exact or best_length < EXACT_SEARCH_RADIUS else 0):
        goal = get_goal(goals.points, index)
        if compute_distance(to_vector(goal.point), start) < best_length:
            best_length = min(best_length, _compute_length_to_goal(mesh, scratch, start, origin, goal))
    return best_length
