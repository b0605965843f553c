"""A best-first search over real actions, for narrow passages and small goals where the greedy follower fails."""

import heapq
import math

import numpy as np

from wayfare.actions import FORWARD, LEFT, RIGHT
from wayfare.sim import NavMesh
from wayfare.sim.simulator import EmbodimentConfig

_MAX_EXPANSIONS = 300
_CELL_SIZES = (0.15, 0.03)
"""Grid sizes in meters for visited positions: coarse to pass around obstacles, then fine to pass between them."""
_ACTION_COST = 0.02
"""The cost of one action, in meters."""
_DISTANCE_MARGIN = 1e-3


def plan_moves(
    navmesh: NavMesh, body: EmbodimentConfig, pose: np.ndarray, goals: np.ndarray, max_distance: float
) -> list[int]:
    """Return actions that lead from `pose` [5] to within `max_distance` geodesic meters of one of `goals` [K, 3].

    The list is empty if the search fails.
    """
    return next(
        filter(None, (_search_moves(navmesh, body, pose, goals, max_distance, cell_size) for cell_size in _CELL_SIZES)),
        [],
    )


def _search_moves(
    navmesh: NavMesh, body: EmbodimentConfig, pose: np.ndarray, goals: np.ndarray, max_distance: float, cell_size: float
) -> list[int]:
    max_turns = int(180 // body.turn)
    turns = np.array(sorted(range(-max_turns, max_turns + 1), key=abs))
    turn_angles = turns * math.radians(body.turn)
    primitives = [[*[LEFT if turn > 0 else RIGHT] * abs(turn), FORWARD] for turn in turns.tolist()]
    primitive_lengths = np.abs(turns) + 1
    frontier: list[tuple[float, list[int], list[float], float]] = [(0.0, [], pose[:3].tolist(), float(pose[3]))]
    visited = set()
    directions = np.zeros((len(turns), 3))
    for _ in range(_MAX_EXPANSIONS):
        if not frontier:
            break
        _, actions, position, yaw = heapq.heappop(frontier)
        yaws = yaw + turn_angles
        directions[:, 0] = -np.sin(yaws)
        directions[:, 2] = -np.cos(yaws)
        reached = navmesh.step(position, position + body.step * directions, body.sliding)
        nearest = np.square(reached[:, None] - goals).sum(2).argmin(1) if len(goals) > 1 else 0
        distances = navmesh.distance(reached, goals[nearest])
        has_arrived = distances < max_distance - _DISTANCE_MARGIN
        if has_arrived.any():
            return actions + primitives[has_arrived.argmax()]
        costs = distances + (_ACTION_COST * (len(actions) + primitive_lengths)).astype(np.float32)
        cells = map(tuple, (reached // cell_size).tolist())
        successors = zip(cells, costs.tolist(), primitives, reached.tolist(), yaws.tolist(), strict=True)
        for cell, cost, primitive, next_position, next_yaw in successors:
            if cell not in visited and cost < math.inf:
                visited.add(cell)
                heapq.heappush(frontier, (cost, actions + primitive, next_position, next_yaw))
    return []
