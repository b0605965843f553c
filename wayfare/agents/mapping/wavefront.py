"""Best-first search over the voxel map's floors. Positions are voxel indices; costs are millimeters of open floor."""

import math
from typing import Any

import numpy as np

from wayfare.agents.mapping.columns import (
    BASE_COST,
    BLOCKED,
    CELL_SIZE,
    DROP,
    FLOOR,
    LEVEL_HEIGHT,
    LEVELS_PER_LAYER,
    MAX_CLIMB_LEVELS,
    NARROW_GAP_COST,
    SOLID,
    SUPPRESSED,
    SWEPT,
    UNSEEN,
    evaluate_step,
    extract_bits,
    is_inside,
    is_voxel_set,
    read_window,
)
from wayfare.sim.angles import wrap_angle
from wayfare.sim.jit import as_index, define_struct, helper, inlined, kernel

FRONTIERS, POINT, VIEW, FIELD = range(4)
"""Search modes: frontiers, floor near a point, floor with a view of anchors, or the cost field around a point."""

type Record = Any
"""One element of a structured array. Numba gives it attribute access, which NumPy's types do not describe."""

NODE = define_struct(stamp="i4", claim="i4", cost="i4", parent="i4", level="i2", state="i1", cost_factor="i1")
"""The search state of one column and layer. It is valid only if `stamp` equals the current query's stamp."""
QUERY = define_struct(
    mode="i8",
    stamp="i8",
    body_levels="i8",
    start=("i8", 3),
    goal=("i8", 3),
    yaw="f8",
    turn_cost="f8",
    max_distance="f8",
    ideal_distance="f8",
    camera_height="f8",
    below="i8",
    above="i8",
    slack="i8",
    level_cost="f8",
    include_swept="?",
    allow_narrow="?",
    known_only="?",
)
"""Search parameters. Distances are in meters. The destination may be `below` to `above` levels from the goal."""
SEARCH_RESULT = define_struct(node="i8", cost="i8", area="f8", centroid=("f8", 2))
"""A search result. For a frontier, `area` in square meters and `centroid` describe the unobserved region."""

_MAX_EXPANSIONS = 40_000
HEAP_SIZE = 8 * _MAX_EXPANSIONS + 16
_REGION_RADIUS = 12
"""The radius in cells of the unobserved region that is attributed to one frontier."""
_MIN_REGION_AREA = 0.45
_MIN_DROP_AREA = 0.08
"""Square meters. Stairs that were observed only from below appear as a small drop."""
_TURN_COST_RADIUS = 4
"""The distance in cells from the start at which the cost of the initial turn is added."""
_INFINITE_COST = 1 << 30


@inlined
def get_node_index(bits: np.ndarray, i: int, j: int, level: int) -> int:
    """Return the index of a voxel's node."""
    return (level // LEVELS_PER_LAYER * bits.shape[0] + i) * bits.shape[1] + j


@inlined
def _push_heap(heap: np.ndarray, heap_size: int, key: int) -> None:
    while heap_size and heap[(heap_size - 1) >> 1] > key:
        heap[heap_size] = heap[(heap_size - 1) >> 1]
        heap_size = (heap_size - 1) >> 1
    heap[heap_size] = key


@inlined
def _pop_heap(heap: np.ndarray, heap_size: int) -> int:
    """Remove and return the minimum key. `heap_size` is the size after the removal."""
    min_key = heap[0]
    key = heap[heap_size]
    parent = 0
    while 2 * parent + 1 < heap_size:
        child = 2 * parent + 1
        if child + 1 < heap_size and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= key:
            break
        heap[parent] = heap[child]
        parent = child
    heap[parent] = key
    return min_key


@inlined
def is_unexplored(bits: np.ndarray, i: int, j: int, level: int, state: int, include_swept_floor: bool) -> bool:
    """Return whether a cell is unobserved and is not suppressed as a frontier."""
    is_unknown = state in (UNSEEN, DROP) or (include_swept_floor and state == SWEPT)
    return is_unknown and not extract_bits(
        read_window(bits, i, j, level, SUPPRESSED), -2 * MAX_CLIMB_LEVELS, 2 * MAX_CLIMB_LEVELS
    )


@helper
def _flood_frontier_region(
    bits: np.ndarray, nodes: np.ndarray, query: Record, i: int, j: int, level: int, queue: np.ndarray, result: Record
) -> None:
    """Flood-fill the open unobserved region behind a frontier, and write its area and centroid to `result`."""
    queue[0, 0] = i
    queue[0, 1] = j
    head = 0
    count = 1
    sum_i = 0
    sum_j = 0
    nodes[get_node_index(bits, i, j, level)].claim = query.stamp
    while head < count:
        cell_i = queue[head, 0]
        cell_j = queue[head, 1]
        head += 1
        sum_i += cell_i
        sum_j += cell_j
        for a, b in ((cell_i + 1, cell_j), (cell_i - 1, cell_j), (cell_i, cell_j + 1), (cell_i, cell_j - 1)):
            if (a - i) ** 2 + (b - j) ** 2 > _REGION_RADIUS**2 or not is_inside(bits, a, b, level):
                continue
            node = nodes[get_node_index(bits, a, b, level)]
            if node.claim != query.stamp:
                _, state, cost_factor = evaluate_step(bits, a, b, level, query.body_levels)
                if cost_factor < 2 * BASE_COST and is_unexplored(bits, a, b, level, state, query.include_swept):
                    node.claim = query.stamp
                    queue[count, 0] = a
                    queue[count, 1] = b
                    count += 1
    result.area = count * CELL_SIZE**2
    result.centroid[0] = sum_i / count
    result.centroid[1] = sum_j / count


@helper
def _compute_view_cost(bits: np.ndarray, query: Record, anchors: np.ndarray, i: int, j: int, level: int) -> int:
    """Return the cost of viewing the anchors from a cell: deviation from the ideal distance, plus occlusion."""
    min_distance = math.inf
    camera_level = level + query.camera_height / LEVEL_HEIGHT
    is_visible = False
    for anchor in anchors:
        x = i + 0.5 - anchor[0]
        y = j + 0.5 - anchor[1]
        z = camera_level - anchor[2]
        distance = math.hypot(x, y)
        min_distance = min(min_distance, distance * CELL_SIZE)
        # Accept only the side from which the anchor was observed: a wall object is also near the next room.
        if (
            not is_visible
            and distance * CELL_SIZE < query.max_distance + 0.4
            and x * anchor[3] + y * anchor[4] > 0.3 * distance
        ):
            is_visible = True
            count = int(2 * max(distance, abs(z) * LEVEL_HEIGHT / CELL_SIZE))
            for step in range(4, count):
                fraction = step / count
                a = int(anchor[0] + x * fraction)
                b = int(anchor[1] + y * fraction)
                c = int(anchor[2] + z * fraction)
                is_visible &= not (is_inside(bits, a, b, c) and is_voxel_set(bits, a, b, c, SOLID))
    if min_distance > query.max_distance:
        return _INFINITE_COST
    return int(8000 * abs(min_distance - query.ideal_distance)) + (0 if is_visible else 12_000)


@inlined
def _compute_step_cost(query: Record, i: int, j: int, a: int, b: int, rise: int, state: int, cost_factor: int) -> int:
    cost = (cost_factor + (4 if state == UNSEEN else 0)) * (14 if a != i and b != j else 10) + (
        30 * rise if rise > 1 else 0
    )
    x = a - query.start[0]
    y = b - query.start[1]
    if (
        query.turn_cost
        and x * x + y * y >= _TURN_COST_RADIUS**2 > (i - query.start[0]) ** 2 + (j - query.start[1]) ** 2
    ):
        cost += int(query.turn_cost * abs(wrap_angle(math.atan2(-y, x) - query.yaw)))
    return cost


@inlined
def _compute_heuristic(query: Record, i: int, j: int) -> int:
    """Return a lower bound on the cost from a cell to the goal."""
    if query.mode == FRONTIERS:
        return 0
    return max(int(100 * math.sqrt((i - query.goal[0]) ** 2 + (j - query.goal[1]) ** 2)) - query.slack, 0)


@kernel
def search_wavefront(
    bits: np.ndarray, nodes: np.ndarray, heap: np.ndarray, queries: np.ndarray, anchors: np.ndarray, results: np.ndarray
) -> int:
    """Run A* from the start until no better result is possible. Return the number of `results` written.

    FRONTIERS returns every frontier within `slack` of the best cost, adding `level_cost` per level from the goal's.
    The other modes return one result, at most `slack` millimeters from the goal. `anchors` [N, 5] holds an object's
    points in voxel coordinates, each with the horizontal unit vector toward the camera that observed it.
    """
    query = queries[0]
    queue = np.empty(((2 * _REGION_RADIUS + 1) ** 2, 2), np.int64)
    index = get_node_index(bits, query.start[0], query.start[1], query.start[2])
    heap[0] = index
    node = nodes[index]
    node.stamp = query.stamp
    node.cost = 0
    node.parent = -1
    node.level = query.start[2]
    node.state = FLOOR
    node.cost_factor = BASE_COST
    heap_size = 1
    count = 0
    max_cost = _INFINITE_COST
    for _ in range(_MAX_EXPANSIONS):
        if not heap_size:
            break
        heap_size -= 1
        key = _pop_heap(heap, heap_size)
        bound = key >> 32
        index = key & 0xFFFFFFFF
        if bound > max_cost or count == len(results):
            break
        node = nodes[index]
        i = index // bits.shape[1] % bits.shape[0]
        j = index % bits.shape[1]
        if bound > node.cost + _compute_heuristic(query, i, j):
            continue
        level = as_index(node.level)
        state = as_index(node.state)
        distance = math.sqrt((i - query.goal[0]) ** 2 + (j - query.goal[1]) ** 2) * CELL_SIZE
        level_offset = level - query.goal[2]
        if query.mode == FRONTIERS:
            is_frontier = is_unexplored(bits, i, j, level, state, query.include_swept)
            if is_frontier and node.claim != query.stamp and node.cost_factor < 2 * BASE_COST:
                result = results[count]
                _flood_frontier_region(bits, nodes, query, i, j, level, queue, result)
                if result.area >= (_MIN_DROP_AREA if state == DROP else _MIN_REGION_AREA):
                    levels_off = min(max(abs(level_offset) - MAX_CLIMB_LEVELS, 0), query.above)
                    result.node = index
                    result.cost = node.cost + int(query.level_cost * levels_off)
                    count += 1
                    max_cost = min(max_cost, result.cost + query.slack)
            # Only the last-resort search expands through unobserved cells whose frontiers are suppressed.
            if state == UNSEEN and (is_frontier or not query.allow_narrow):
                continue
        elif -query.below <= level_offset <= query.above and distance * 1000 <= query.slack and state != DROP:
            terminal_cost = (
                int(4000 * distance) if query.mode != VIEW else _compute_view_cost(bits, query, anchors, i, j, level)
            )
            if query.mode != FIELD:
                terminal_cost += 60 * (node.cost_factor - BASE_COST) + (1500 if state == UNSEEN else 0)
            if node.cost + terminal_cost < (results[0].cost if count else _INFINITE_COST):
                results[0].node = index
                results[0].cost = node.cost + terminal_cost
                count = 1
                max_cost = results[0].cost + (900 if query.mode == FIELD else 0)
        if state == DROP:
            continue
        for neighbor_index in range(9):
            a = i + neighbor_index // 3 - 1
            b = j + neighbor_index % 3 - 1
            if neighbor_index == 4 or not is_inside(bits, a, b, level):
                continue
            neighbor = nodes[get_node_index(bits, a, b, level)]
            if neighbor.stamp == query.stamp and neighbor.level == level:
                if neighbor.cost <= node.cost + 100:
                    continue
                floor = level
                state = as_index(neighbor.state)
                cost_factor = as_index(neighbor.cost_factor)
            else:
                floor, state, cost_factor = evaluate_step(bits, a, b, level, query.body_levels)
            # Always allow narrow cells next to the start, since the agent is already there.
            allow_narrow = query.allow_narrow or max(abs(a - query.start[0]), abs(b - query.start[1])) <= 2
            if (
                state == BLOCKED
                or (state == UNSEEN and query.known_only)
                or (cost_factor == NARROW_GAP_COST and not allow_narrow)
            ):
                continue
            cost = node.cost + _compute_step_cost(query, i, j, a, b, abs(floor - level), state, cost_factor)
            neighbor = nodes[get_node_index(bits, a, b, floor)]
            if neighbor.stamp != query.stamp or cost < neighbor.cost:
                neighbor.stamp = query.stamp
                neighbor.cost = cost
                neighbor.parent = index
                neighbor.level = floor
                neighbor.state = state
                neighbor.cost_factor = cost_factor
                _push_heap(
                    heap, heap_size, (cost + _compute_heuristic(query, a, b)) << 32 | get_node_index(bits, a, b, floor)
                )
                heap_size += 1
    return count


@kernel
def trace_path(bits: np.ndarray, nodes: np.ndarray, index: int, path: np.ndarray) -> int:
    """Write the voxels from node `index` back to the start into `path` [N, 3], and return their count."""
    count = 0
    while index >= 0 and count < len(path):
        path[count, 0] = index // bits.shape[1] % bits.shape[0]
        path[count, 1] = index % bits.shape[1]
        path[count, 2] = nodes[index].level
        index = as_index(nodes[index].parent)
        count += 1
    return count


@kernel
def query_traversability(
    bits: np.ndarray, body_levels: int, include_swept_floor: bool, voxels: np.ndarray, output: np.ndarray
) -> None:
    """Write each voxel's floor level, state, cost factor and unexplored flag into `output` [N, 4]."""
    for k in range(len(voxels)):
        i = voxels[k, 0]
        j = voxels[k, 1]
        level, state, cost_factor = evaluate_step(bits, i, j, voxels[k, 2], body_levels)
        output[k, 0] = level
        output[k, 1] = state
        output[k, 2] = cost_factor
        output[k, 3] = is_unexplored(bits, i, j, level, state, include_swept_floor)


@kernel
def compute_heading_costs(
    bits: np.ndarray,
    nodes: np.ndarray,
    queries: np.ndarray,
    x: float,
    y: float,
    step: float,
    yaws: np.ndarray,
    costs: np.ndarray,
) -> None:
    """After a FIELD search, write the minimum cost of 1 to 4 steps along each yaw. `x`, `y` and `step` are in cells.

    The distance traveled is discounted relative to the remaining cost, which favors headings that stay valid longer.
    """
    query = queries[0]
    for k in range(len(yaws)):
        costs[k] = math.inf
        level = query.goal[2]
        path_cost = 0.0
        for substep in range(1, 13):
            distance = step * substep / 3
            i = int(x + distance * math.cos(yaws[k]))
            j = int(y - distance * math.sin(yaws[k]))
            level, state, cost_factor = evaluate_step(bits, i, j, level, query.body_levels)
            if state in (BLOCKED, DROP):
                break
            path_cost += cost_factor * step * 10 / 3
            node = nodes[get_node_index(bits, i, j, level)]
            if substep % 3 == 0 and node.stamp == query.stamp:
                costs[k] = min(costs[k], node.cost + path_cost - 30 * distance)
