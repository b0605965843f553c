"""Habitat's `GreedyGeodesicFollower`: selects the motion primitive (n turns, then one step) with the highest reward."""

import numpy as np

from wayfare.actions import FORWARD, LEFT, NO_ACTION, RIGHT, STOP
from wayfare.sim.jit import Number, Struct, define_struct, helper
from wayfare.sim.navmesh.locate import compute_clearance, project_point
from wayfare.sim.navmesh.movement import Heading, apply_turn, move_forward_from
from wayfare.sim.navmesh.paths import find_path
from wayfare.sim.vectors import INF, ZERO, Vector, store_vector, to_vector

# `alternation_count` is the length of the current left-right alternation. `queued_actions` is the number of actions
# left in a primitive that is executed without replanning, to escape that alternation.
FOLLOWER = define_struct(
    goal=("f4", 3), last_action="i4", alternation_count="i4", queued_actions="i4", queued_turn="i4"
)

_TURN_COST = np.float32(0.0125)
_COLLISION_COST = np.float32(0.25)
_NEAR_WALL_COST = np.float32(0.05)
_NEAR_WALL_DISTANCE = np.float32(0.2)
_WALL_SEARCH_RADIUS = np.float32(1.1) * _NEAR_WALL_DISTANCE
_EARLY_EXIT_REWARD = np.float32(0.99)
_MAX_TURN_ANGLE = np.float32(np.pi)
_THRASHING_THRESHOLD = 16


@helper
def _find_best_primitive(
    mesh: Struct, scratch: Struct, actuation: Struct, position: Vector, heading: Heading, goal: Vector, radius: Number
) -> tuple[int, int]:
    """Return the best primitive's (turn action, turn count), or (STOP, 0) or (NO_ACTION, 0)."""
    origin = project_point(mesh, position)
    target = project_point(mesh, goal)
    remaining_distance = find_path(mesh, scratch, position, origin, goal, target)
    if remaining_distance == INF:
        return NO_ACTION, 0
    if remaining_distance < radius:
        return STOP, 0
    best_reward = -_COLLISION_COST
    primitive = (NO_ACTION, 0)
    left_heading = heading
    right_heading = heading
    turn_count = 0
    angle = ZERO
    is_settled = False
    while angle < _MAX_TURN_ANGLE and best_reward <= _EARLY_EXIT_REWARD:
        if turn_count and not is_settled:
            # A turn can displace an off-mesh agent, equally in both directions, until it reaches a fixed point.
            shifted, _, origin = move_forward_from(mesh, scratch, actuation, position, origin, heading, ZERO)
            is_settled = shifted == position
            position = shifted
        for turn_action in range(LEFT, RIGHT + 1 if turn_count else RIGHT):
            candidate_heading = left_heading if turn_action == LEFT else right_heading
            if turn_count:
                candidate_heading = apply_turn(actuation, candidate_heading, turn_action == LEFT)
                if turn_action == LEFT:
                    left_heading = candidate_heading
                else:
                    right_heading = candidate_heading
            next_position, collided, next_projection = move_forward_from(
                mesh, scratch, actuation, position, origin, candidate_heading, actuation.step
            )
            next_distance = find_path(mesh, scratch, next_position, next_projection, goal, target)
            progress = (remaining_distance - next_distance) / actuation.step
            cost = _TURN_COST * np.float32(turn_count) + (_COLLISION_COST if collided else ZERO)
            if (
                progress - cost > best_reward
                and compute_clearance(mesh, scratch, next_position, _WALL_SEARCH_RADIUS) < _NEAR_WALL_DISTANCE
            ):
                cost += _NEAR_WALL_COST
            if progress - cost > best_reward:
                best_reward = progress - cost
                primitive = (turn_action, turn_count)
        turn_count += 1
        angle += actuation.turn
    return primitive


@helper
def choose_follower_action(
    mesh: Struct,
    scratch: Struct,
    actuation: Struct,
    follower: Struct,
    position: Vector,
    heading: Heading,
    goal: Vector,
    radius: Number,
    thrashing_threshold: int = _THRASHING_THRESHOLD,
) -> int:
    """Return the next action toward `goal`: STOP within `radius` meters, NO_ACTION if no primitive is viable."""
    if goal != to_vector(follower.goal):
        store_vector(follower.goal, goal)
        follower.alternation_count = 0
        follower.queued_actions = 0
    if follower.queued_actions:
        follower.queued_actions -= 1
        action = follower.queued_turn if follower.queued_actions else FORWARD
    else:
        action, turn_count = _find_best_primitive(mesh, scratch, actuation, position, heading, goal, radius)
        if action >= LEFT and turn_count == 0:
            action = FORWARD
        elif action >= LEFT and follower.alternation_count >= thrashing_threshold:
            follower.queued_actions = turn_count
            follower.queued_turn = action
    if action < LEFT:
        follower.alternation_count = 0
    else:
        follower.alternation_count = follower.alternation_count + 1 if action != follower.last_action else 1
    follower.last_action = action
    return action
