"""The first half of the CPU renderer: which triangle is nearest at each pixel.

An image is rendered in tiles small enough to stay in a core's cache. For each, the hierarchy is traversed front to
back, and boxes hidden behind what is already rendered are skipped. Triangles are set up 16 at a time and filled
in 4×4 blocks. Attributes are interpolated later, once a pixel, from a table of the triangles that covered any.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from wayfare.sim.jit import Number, Numbers, Struct, as_index, helper, inlined, prefetch
from wayfare.sim.renderer.geometry import (
    NEAR,
    Triangle,
    compute_attribute_plane,
    compute_depth_plane,
    compute_edge_planes,
    compute_ray_coordinate,
    evaluate_plane,
    load_optical_triangle,
    load_row_vector,
    transform_to_optical,
)
from wayfare.sim.renderer.records import (
    ATTRIBUTES,
    CLUSTER,
    MAX_DEPTH,
    get_attributes,
    get_cluster,
    get_model,
    get_node,
    get_vertex_colors,
)
from wayfare.sim.renderer.simd import (
    BLOCK_SIDE,
    LANE_COUNT,
    floor,
    get_lane_bits,
    has_true_lane,
    load_lanes,
    load_row,
    maximum,
    minimum,
    reduce_min,
    store_row,
    to_int,
    view_as_floats,
    where,
)
from wayfare.sim.renderer.tile_buffer import (
    CACHE_LINE,
    COLOR_GROUPS,
    COLORS,
    DEPTH_GROUP,
    DEPTH_ONLY,
    EMPTY,
    FARTHEST_STRIDE,
    LABELS,
    LANE_COLUMNS,
    LANE_INDICES,
    LANE_ROWS,
    MAX_TRIANGLES,
    TILE_BLOCKS,
    TRIANGLE_BYTES,
    TRIANGLE_WORDS,
    U_GROUP,
    V_GROUP,
    get_tile_buffer,
    store_row_vector,
)
from wayfare.sim.vectors import HALF, INF, ONE, ZERO, Vector

# Pixels, to cover the rounding between a projected bound and the exact edge test.
_SLACK = np.float32(0.01)
# A triangle wider than this many blocks is worth narrowing row by row.
_MAX_UNTRIMMED_BLOCKS = 5
_EPSILON = np.float32(1e-4)
_CLUSTER_BYTES = CLUSTER.itemsize
_ATTRIBUTE_BYTES = ATTRIBUTES.itemsize


@inlined
def _make_empty_extent() -> Numbers:
    """Bounds on x / z, y / z, x, y and z, as lowest and highest, that hold no point."""
    nothing = load_lanes(LANE_INDICES, 0) + INF, load_lanes(LANE_INDICES, 0) - INF
    return nothing, nothing, nothing, nothing, nothing


@inlined
def _widen_bounds(bounds: Numbers, value: Number) -> Numbers:
    return minimum(value, bounds[0]), maximum(value, bounds[1])


@inlined
def _include_point(extent: Numbers, point: Vector) -> Numbers:
    x, y, z = point
    inverse = ONE / maximum(z, _EPSILON)
    across = _widen_bounds(extent[0], x * inverse)
    down = _widen_bounds(extent[1], y * inverse)
    return across, down, _widen_bounds(extent[2], x), _widen_bounds(extent[3], y), _widen_bounds(extent[4], z)


@inlined
def _compute_pixel_range(
    rays: Numbers, sides: Numbers, behind: Number, focal: Number, origin: Number, blocks: int
) -> Numbers:
    """Return the first and last pixel of the tile whose centers are within bounds on x / z or y / z."""
    # A shape that passes the eye runs off the image on every side that it reaches.
    low = where(behind & (sides[0] < ZERO), -INF, rays[0])
    high = where(behind & (sides[1] > ZERO), INF, rays[1])
    first = ZERO - floor((origin - low) * focal + _SLACK)
    return maximum(first, ZERO), minimum(floor((high - origin) * focal + _SLACK), blocks * BLOCK_SIDE - 1)


@helper
def _store_spans(buffer: Struct, level: int, lens: Struct, tile: Struct, extent: Numbers) -> Number:
    """Store the first and last column and row of blocks that each lane's shape may touch. Return which touch any."""
    across, down, x, y, z = extent
    left, right = _compute_pixel_range(across, x, z[0] < _EPSILON, lens.focal, buffer.x[0, 0], tile.columns)
    top, bottom = _compute_pixel_range(down, y, z[0] < _EPSILON, lens.focal, buffer.y[0, 0], tile.rows)
    for row, pixel in enumerate((left, right, top, bottom)):
        store_row(buffer.spans, 4 * level + row, to_int(pixel * (1 / BLOCK_SIDE)))
    return (left <= right) & (top <= bottom) & (z[1] >= NEAR)


@inlined
def _load_span(buffer: Struct, level: int, lane: int) -> tuple[int, int, int, int]:
    spans = buffer.spans
    first = 4 * level
    left, right, top = load_row_vector(spans, first, lane)
    return as_index(left), as_index(right), as_index(top), as_index(spans[first + 3, lane])


@inlined
def _prefetch_record(address: int, index: int, size: int) -> None:
    for offset in range(0, size, CACHE_LINE):
        prefetch(address + index * size + offset)


@helper
def _open_node(buffer: Struct, level: int, lens: Struct, tile: Struct, view: Struct, index: int) -> None:
    node = get_node(get_model(view.model, 0).nodes, index)
    low = load_row_vector(node.boxes, 0, None)
    high = load_row_vector(node.boxes, 3, None)
    extent = _make_empty_extent()
    for k in range(8):
        corner = high[0] if k & 1 else low[0], high[1] if k & 2 else low[1], high[2] if k & 4 else low[2]
        extent = _include_point(extent, transform_to_optical(view, corner))
    unused = load_lanes(node.children, 0) == 0
    visible = _store_spans(buffer, level, lens, tile, extent)
    store_row(buffer.depths, level, where(unused, INF, where(visible, extent[4][0], INF)))
    buffer.nodes[level] = index
    pending = get_lane_bits(visible & (load_lanes(node.children, 0) < 0))
    while pending:
        _prefetch_record(get_model(view.model, 0).clusters, ~node.children[trailing_zeros(pending)], _CLUSTER_BYTES)
        pending &= pending - 1


@inlined
def _is_hidden(buffer: Struct, span: tuple[int, int, int, int], depth: Number) -> bool:
    left, right, top, bottom = span
    inverse_depth = ONE / max(depth, NEAR)
    for row in range(top, bottom + 1):
        for column in range(left, right + 1, LANE_COUNT):
            exposed = load_lanes(buffer.farthest, row * FARTHEST_STRIDE + column) <= inverse_depth
            if has_true_lane(exposed & (load_lanes(LANE_INDICES, 0) <= right - column)):
                return False
    return True


@helper
def _trim_row(buffer: Struct, lens: Struct, lane: int, row: int, left: int, right: int) -> tuple[int, int]:
    """Trim a row of blocks to those that a triangle's edges leave room for."""
    low = np.float32(left * BLOCK_SIDE)
    high = np.float32(right * BLOCK_SIDE + BLOCK_SIDE)
    for edge in range(0, 9, 3):
        a, b, c = load_row_vector(buffer.edges, edge, lane)
        best = max(b * buffer.y[row, 0], b * buffer.y[row, LANE_COUNT - 1]) + c
        limit = (-best / a - buffer.x[0, 0]) * lens.focal
        if a > ZERO:
            low = maximum(limit - HALF, low)
        elif a < ZERO:
            high = minimum(limit + HALF, high)
        elif best < ZERO:
            high = -ONE
    return (int(low) // BLOCK_SIDE, min(int(high) // BLOCK_SIDE, right)) if low <= high else (1, 0)


@inlined
def _fill_blocks(buffer: Struct, lane: int, span: tuple[int, int, int, int], label: int, mode: int) -> int:
    """Fill a triangle in a rectangle of blocks, and return nonzero if it is nearest at any pixel.

    It is one loop with no tests of coverage, which would mispredict.
    """
    first = load_row_vector(buffer.edges, 0, lane)
    second = load_row_vector(buffer.edges, 3, lane)
    third = load_row_vector(buffer.edges, 6, lane)
    plane = load_row_vector(buffer.depth_plane, 0, lane)
    left, right, row, bottom = span
    column = left
    won_bits = 0
    for _ in range((right - left + 1) * (bottom - row + 1)):
        x = load_row(buffer.x, column, None)
        y = load_row(buffer.y, row, None)
        block = row * TILE_BLOCKS + column
        least_edge = minimum(
            minimum(evaluate_plane(first, x, y), evaluate_plane(second, x, y)), evaluate_plane(third, x, y)
        )
        inverse_depth = evaluate_plane(plane, x, y)
        before = load_row(buffer.inverse_depth, block, None)
        wins = (least_edge >= ZERO) & (inverse_depth > before) & (inverse_depth <= ONE / NEAR)
        after = where(wins, inverse_depth, before)
        store_row(buffer.inverse_depth, block, after)
        buffer.farthest[np.uint64(row * FARTHEST_STRIDE + column)] = reduce_min(after)
        if mode != DEPTH_ONLY:
            store_row(buffer.labels, block, where(wins, label, load_row(buffer.labels, block, None)))
            won_bits |= get_lane_bits(wins)
        is_row_end = column == right
        row += 1 if is_row_end else 0
        column = left if is_row_end else column + 1
    return won_bits


@inlined
def _fill_triangle(buffer: Struct, lens: Struct, lane: int, label: int, mode: int) -> int:
    """Like `_fill_blocks`, for a small triangle's whole box, or for a large one's rows, each trimmed to its edges."""
    left, right, top, bottom = _load_span(buffer, MAX_DEPTH, lane)
    is_large = right - left > _MAX_UNTRIMMED_BLOCKS
    won_bits = 0
    for row in range(top, bottom + 1 if is_large else top + 1):
        span = left, right, row, bottom
        if is_large:
            start, stop = _trim_row(buffer, lens, lane, row, left, right)
            span = start, stop, row, row
        won_bits |= _fill_blocks(buffer, lane, span, label, mode)
    return won_bits


@inlined
def _set_up_attribute(
    buffer: Struct, group: int, edges: Triangle, volume: Number, rows: np.ndarray, row: int, stride: int
) -> None:
    store_row_vector(buffer.attribute_planes, group, compute_attribute_plane(edges, volume, rows, row, stride, None))
    store_row(buffer.attribute_planes, group + 3, load_row(rows, row, None))


@inlined
def _append_triangles(buffer: Struct, model: Struct, cluster: int, lanes: int, volume: Number) -> None:
    """Add the triangles whose bits are set in `lanes` to the table, in order."""
    attributes = get_attributes(model.attributes, cluster)
    edges = (
        load_row_vector(buffer.edges, 0, None),
        load_row_vector(buffer.edges, 3, None),
        load_row_vector(buffer.edges, 6, None),
    )
    _set_up_attribute(buffer, U_GROUP, edges, volume, attributes.uv, 0, 2)
    _set_up_attribute(buffer, V_GROUP, edges, volume, attributes.uv, 1, 2)
    store_row(buffer.attribute_planes, DEPTH_GROUP, load_row(buffer.depth_plane, 0, None))
    store_row(buffer.attribute_planes, DEPTH_GROUP + 1, load_row(buffer.depth_plane, 1, None))
    store_row(buffer.attribute_planes, DEPTH_GROUP + 2, view_as_floats(load_row(attributes.labels, 0, None)))
    for channel in range(3 if model.vertex_colors else 0):
        colors = get_vertex_colors(model.vertex_colors, cluster).colors
        _set_up_attribute(buffer, COLOR_GROUPS + 4 * channel, edges, volume, colors, channel, 3)
    count = np.uint64(buffer.triangle_count)
    while lanes:
        lane = np.uint64(trailing_zeros(lanes))
        for word in range(DEPTH_GROUP + 3):
            buffer.triangles[count, word] = buffer.attribute_planes[word, lane]
        if model.vertex_colors:
            for word in range(COLOR_GROUPS, TRIANGLE_WORDS):
                buffer.triangles[count, word] = buffer.attribute_planes[word, lane]
        count += np.uint64(1)
        lanes &= lanes - 1
    buffer.triangle_count = count


@helper
def _drop_hidden_triangles(buffer: Struct, tile: Struct) -> None:
    """Compact the table of triangles to those that a pixel still refers to."""
    for index in range(MAX_TRIANGLES):
        buffer.new_indices[index] = -1
    for row in range(tile.rows):
        for block in range(row * TILE_BLOCKS, row * TILE_BLOCKS + tile.columns):
            for lane in range(LANE_COUNT):
                buffer.new_indices[buffer.labels[block, lane] // TRIANGLE_BYTES] = 0
    buffer.triangle_count = 0
    for index in range(MAX_TRIANGLES):
        if buffer.new_indices[index] == 0:
            buffer.new_indices[index] = buffer.triangle_count
            for word in range(TRIANGLE_WORDS):
                buffer.triangles[buffer.triangle_count, word] = buffer.triangles[index, word]
            buffer.triangle_count += 1
    for row in range(tile.rows):
        for block in range(row * TILE_BLOCKS, row * TILE_BLOCKS + tile.columns):
            for lane in range(LANE_COUNT):
                index = buffer.new_indices[buffer.labels[block, lane] // TRIANGLE_BYTES]
                buffer.labels[block, lane] = index * TRIANGLE_BYTES


@helper
def _rasterize_cluster(buffer: Struct, lens: Struct, tile: Struct, view: Struct, index: int, mode: int) -> None:
    model = get_model(view.model, 0)
    triangle = load_optical_triangle(view, get_cluster(model.clusters, index), None)
    plane, volume = compute_depth_plane(triangle)
    extent = _include_point(_include_point(_include_point(_make_empty_extent(), triangle[0]), triangle[1]), triangle[2])
    pending = get_lane_bits(_store_spans(buffer, as_index(MAX_DEPTH), lens, tile, extent) & (volume > ZERO))
    if not pending:
        return
    if mode != DEPTH_ONLY:
        _prefetch_record(model.attributes, index, _ATTRIBUTE_BYTES)
    edges = compute_edge_planes(triangle)
    for edge in range(3):
        store_row_vector(buffer.edges, 3 * edge, edges[edge])
    store_row_vector(buffer.depth_plane, 0, plane)
    if buffer.triangle_count > MAX_TRIANGLES - LANE_COUNT:
        _drop_hidden_triangles(buffer, tile)
    next_offset = buffer.triangle_count * TRIANGLE_BYTES
    visible_lanes = 0
    while pending:
        lane = trailing_zeros(pending)
        label = get_attributes(model.attributes, index).labels[0, lane] if mode == LABELS else next_offset
        is_visible = _fill_triangle(buffer, lens, lane, label, mode) != 0
        visible_lanes |= 1 << lane if is_visible else 0
        next_offset += TRIANGLE_BYTES if is_visible else 0
        pending &= pending - 1
    if mode == COLORS and visible_lanes:
        _append_triangles(buffer, model, index, visible_lanes, volume)


@helper
def _clear_tile(buffer: Struct, lens: Struct, tile: Struct) -> None:
    for k in range(TILE_BLOCKS):
        store_row(
            buffer.x,
            k,
            compute_ray_coordinate(load_lanes(LANE_COLUMNS, 0) + (tile.left + k * BLOCK_SIDE), lens.width, lens.focal),
        )
        store_row(
            buffer.y,
            k,
            compute_ray_coordinate(load_lanes(LANE_ROWS, 0) + (tile.top + k * BLOCK_SIDE), lens.height, lens.focal),
        )
    for row in range(tile.rows):
        for column in range(tile.columns):
            store_row(buffer.inverse_depth, row * TILE_BLOCKS + column, EMPTY)
            store_row(buffer.labels, row * TILE_BLOCKS + column, 0)
            buffer.farthest[row * FARTHEST_STRIDE + column] = EMPTY
    buffer.triangle_count = 0


@helper
def rasterize_tile(address: int, lens: Struct, tile: Struct, view: Struct, mode: int) -> None:
    """Find the nearest surface at every pixel of a tile, and store it in the buffer at `address`."""
    buffer = get_tile_buffer(address, 0)
    _clear_tile(buffer, lens, tile)
    level = -1
    child = 0
    while True:
        if child >= 0:
            level += 1
            _open_node(buffer, level, lens, tile, view, child)
        else:
            _rasterize_cluster(buffer, lens, tile, view, ~child, mode)
        while True:
            depths = load_row(buffer.depths, level, None)
            depth = reduce_min(depths)
            if depth == INF:
                level -= 1
                if level < 0:
                    return
                continue
            lane = trailing_zeros(get_lane_bits(depths == depth))
            store_row(buffer.depths, level, where(load_lanes(LANE_INDICES, 0) == lane, INF, depths))
            if not _is_hidden(buffer, _load_span(buffer, level, lane), depth):
                child = get_node(get_model(view.model, 0).nodes, buffer.nodes[level]).children[lane]
                break
