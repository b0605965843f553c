"""Bounding volume hierarchies over a mesh: a 16-wide one for the rasterizer, and a compact binary one for rays."""

import numpy as np

from wayfare.sim.jit import Number, Struct, as_index, define_struct, helper, kernel
from wayfare.sim.renderer.records import MAX_DEPTH, NODE, RAY_GRID, RAY_GRID_SIZE, RAY_LEAF_SIZE, RAY_NODE, RAY_TRIANGLE
from wayfare.sim.renderer.simd import LANE_COUNT

# A binary node. A box is its lowest x, y, z and then its highest. A child is a node's index, or else `~leaf`.
_PAIR = define_struct(boxes=("f4", (2, 6)), children=("i4", 2))
# In grid cells. It exceeds the rounding error of a ray's distance to a grid plane.
_GRID_PADDING = 0.125
_MIN_GRID_EXTENT = 1e-3
_BINS = 16
# Below this depth, halving the count keeps any mesh within MAX_DEPTH.
_BALANCE_BELOW = 36
_ITEM = define_struct(box=("f4", 6), triangle="i4")
_BIN = define_struct(box=("f4", 6), count="i4", cost_after="f4")
_TASK = define_struct(first="i4", last="i4", parent="i4", side="i4", depth="i4")


def build_raster_hierarchy(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `NODE` records and each cluster's triangles [C, 16], padded with -1, for [T, 3, 3] corners."""
    pairs, order, starts = _build_binary_tree(corners, LANE_COUNT)
    positions = starts[:-1, None] + np.arange(LANE_COUNT)
    members = np.where(positions < starts[1:, None], order[np.minimum(positions, len(order) - 1)], -1)
    nodes = np.zeros(len(pairs), NODE)
    return nodes[: _collapse_pairs(pairs, nodes, np.zeros(len(pairs), np.int32))].copy(), members


def build_ray_hierarchy(clusters: np.ndarray, members: np.ndarray) -> dict[str, np.ndarray]:
    """Return a model's `ray_nodes`, `ray_triangles` and `ray_grid`, from its clusters and their triangles [C, 16]."""
    cluster_indices, lanes = np.nonzero(members >= 0)
    corners = clusters["corners"][cluster_indices, :, lanes]
    pairs, order, starts = _build_binary_tree(corners.reshape(-1, 3, 3), RAY_LEAF_SIZE)
    triangles = np.zeros(len(order), RAY_TRIANGLE)
    triangles["corners"][..., 0] = corners[order]
    triangles["cluster"] = cluster_indices[order]
    triangles["lane"] = lanes[order]

    nodes = np.zeros(len(pairs), RAY_NODE)
    children = pairs["children"]
    leaf_codes = RAY_LEAF_SIZE * starts[:-1] + np.diff(starts) - 1
    nodes["children"] = np.where(children < 0, ~leaf_codes[np.maximum(~children, 0)], children)
    grid = _fit_grid(pairs["boxes"][0])
    origin = grid["origin"].astype(np.float64)
    low = np.floor((pairs["boxes"][..., :3] - origin) / grid["cell_size"] - _GRID_PADDING) - RAY_GRID_SIZE
    high = np.ceil((pairs["boxes"][..., 3:] - origin) / grid["cell_size"] + _GRID_PADDING) - RAY_GRID_SIZE
    nodes["bounds"] = low.astype(np.int32) | high.astype(np.int32) << 16
    return {"ray_nodes": nodes, "ray_triangles": triangles, "ray_grid": grid}


def _fit_grid(boxes: np.ndarray) -> np.ndarray:
    """Return a `RAY_GRID` that covers [N, 6] boxes, with room for padding and for the rounding of its own origin."""
    low = boxes[:, :3].min(0).astype(np.float64)
    high = boxes[:, 3:].max(0).astype(np.float64)
    margin = 1e-3 * np.maximum(high - low, _MIN_GRID_EXTENT) + 1e-6 * np.maximum(abs(low), abs(high))
    grid = np.zeros(1, RAY_GRID)
    grid["cell_size"] = (high - low + 2 * margin) / RAY_GRID_SIZE
    grid["origin"] = low - margin - RAY_GRID_SIZE * grid["cell_size"].astype(np.float64)
    return grid


def _build_binary_tree(corners: np.ndarray, leaf_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `_PAIR` nodes, the triangles in leaf order, and where each leaf starts in that order and the last ends."""
    # The root needs two children.
    triangles = np.arange(max(len(corners), 2)) % len(corners)
    a, b, c = (corners[triangles, corner] for corner in range(3))
    items = np.empty(len(triangles), _ITEM)
    items["box"][:, :3] = np.minimum(np.minimum(a, b), c)
    items["box"][:, 3:] = np.maximum(np.maximum(a, b), c)
    items["triangle"] = triangles
    pairs = np.zeros(len(items), _PAIR)
    starts = np.zeros(len(items) + 1, np.int32)
    count = _split_items(items, leaf_size, pairs, starts, np.zeros(MAX_DEPTH + 1, _TASK), np.zeros(_BINS + 2, _BIN))
    return pairs[:count].copy(), items["triangle"].copy(), starts[: count + 2]


@helper
def _clear_box(box: np.ndarray) -> None:
    for axis in range(3):
        box[axis] = np.inf
        box[axis + 3] = -np.inf


@helper
def _grow_box(box: np.ndarray, other: np.ndarray) -> None:
    for axis in range(3):
        box[axis] = min(box[axis], other[axis])
        box[axis + 3] = max(box[axis + 3], other[axis + 3])


@helper
def _compute_area(box: np.ndarray) -> Number:
    x = box[3] - box[0]
    y = box[4] - box[1]
    z = box[5] - box[2]
    return x * y + y * z + z * x


@helper
def _compute_cost(group: Struct, leaf_size: int) -> Number:
    """The surface area heuristic, counting whole leaves so that they fill up."""
    return _compute_area(group.box) * ((group.count + leaf_size - 1) // leaf_size) if group.count else np.inf


@helper
def _find_bin(item: Struct, box: np.ndarray, axis: int) -> int:
    center = (item.box[axis] + item.box[axis + 3]) * np.float32(0.5)
    return min(max(int((center - box[axis]) / (box[axis + 3] - box[axis]) * np.float32(_BINS)), 0), _BINS - 1)


@helper
def _find_best_split(
    items: np.ndarray, first: int, last: int, box: np.ndarray, bins: np.ndarray, leaf_size: int
) -> tuple[int, int]:
    """Return the axis and the last bin of the cheapest cut, or an axis of -1 if nothing separates the items."""
    best = np.inf
    best_axis = -1
    best_bin = 0
    swept = bins[_BINS]
    for axis in range(3):
        if box[axis + 3] <= box[axis]:
            continue
        for index in range(_BINS + 1):
            _clear_box(bins[index].box)
            bins[index].count = 0
        for index in range(first, last):
            group = bins[_find_bin(items[index], box, axis)]
            _grow_box(group.box, items[index].box)
            group.count += 1
        for index in range(_BINS - 1, -1, -1):
            bins[index].cost_after = _compute_cost(swept, leaf_size)
            _grow_box(swept.box, bins[index].box)
            swept.count += bins[index].count
        for index in range(_BINS - 1):
            if index:
                _grow_box(bins[0].box, bins[index].box)
                bins[0].count += bins[index].count
            cost = _compute_cost(bins[0], leaf_size) + bins[index].cost_after
            if cost < best:
                best = cost
                best_axis = axis
                best_bin = index
    return best_axis, best_bin


@helper
def _partition_items(items: np.ndarray, first: int, last: int, box: np.ndarray, axis: int, last_bin: int) -> int:
    """Move the items of the bins up to `last_bin` to the front, and return where the rest begin."""
    middle = first
    for index in range(first, last):
        a = items[index]
        b = items[middle]
        if _find_bin(a, box, axis) <= last_bin:
            a.triangle, b.triangle = b.triangle, a.triangle
            for coordinate in range(6):
                a.box[coordinate], b.box[coordinate] = b.box[coordinate], a.box[coordinate]
            middle += 1
    return middle


@kernel
def _split_items(
    items: np.ndarray, leaf_size: int, pairs: np.ndarray, starts: np.ndarray, tasks: np.ndarray, bins: np.ndarray
) -> int:
    """Sort `items` into leaves, which begin at `starts`. Fill `pairs` and return how many there are."""
    box = bins[_BINS + 1].box
    tasks[0].last = len(items)
    pending = 1
    pair_count = 0
    leaf_count = 0
    while pending:
        pending -= 1
        task = tasks[pending]
        first = as_index(task.first)
        last = as_index(task.last)
        depth = task.depth
        _clear_box(box)
        for index in range(first, last):
            _grow_box(box, items[index].box)
        is_leaf = depth > 0 and last - first <= leaf_size
        if depth:
            pairs[task.parent].children[task.side] = ~leaf_count if is_leaf else pair_count
            for coordinate in range(6):
                pairs[task.parent].boxes[task.side, coordinate] = box[coordinate]
        if is_leaf:
            leaf_count += 1
            starts[leaf_count] = last
            continue
        axis, last_bin = (
            _find_best_split(items, first, last, box, bins, leaf_size) if depth < _BALANCE_BELOW else (-1, 0)
        )
        middle = _partition_items(items, first, last, box, axis, last_bin) if axis >= 0 else (first + last) // 2
        for side in range(1, -1, -1):
            task = tasks[pending]
            task.first, task.last = (middle, last) if side else (first, middle)
            task.parent = pair_count
            task.side = side
            task.depth = depth + 1
            pending += 1
        pair_count += 1
    return pair_count


@kernel
def _collapse_pairs(pairs: np.ndarray, nodes: np.ndarray, roots: np.ndarray) -> int:
    """Fill wide nodes by opening each one's largest child until its lanes are full. `roots` queues their pairs."""
    done = 0
    count = 1
    while done < count:
        node = nodes[done]
        expanded = roots[done]
        lane = 0
        child_count = 1
        while expanded >= 0:
            for side in range(2):
                node.children[child_count if side else lane] = pairs[expanded].children[side]
                for coordinate in range(6):
                    node.boxes[coordinate, child_count if side else lane] = pairs[expanded].boxes[side, coordinate]
            child_count += 1
            expanded = -1
            largest = -1.0
            for other in range(child_count if child_count < LANE_COUNT else 0):
                area = _compute_area(node.boxes[:, other])
                if node.children[other] >= 0 and area > largest:
                    expanded = node.children[other]
                    largest = area
                    lane = other
        for lane in range(child_count):
            if node.children[lane] >= 0:
                roots[count] = node.children[lane]
                node.children[lane] = count
                count += 1
        done += 1
    return count
