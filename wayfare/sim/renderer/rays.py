"""The CUDA renderer's code for one pixel: a ray through the binary hierarchy, shaded as on the CPU.

It reaches all memory by address, so one launch serves any number of scenes, and it also compiles for the CPU.
"""

import numpy as np
from numpy import fmax, fmin

from wayfare.sim.jit import Number, Numbers, Struct, inlined
from wayfare.sim.renderer.geometry import (
    FAR,
    NEAR,
    compute_attribute_plane,
    compute_depth_plane,
    compute_edge_planes,
    compute_ray_coordinate,
    compute_texture_point,
    convert_depth,
    evaluate_plane,
    get_axis,
    load_optical_triangle,
    load_row_vector,
)
from wayfare.sim.renderer.records import (
    RAY_GRID_SIZE,
    RAY_LEAF_SIZE,
    ROW_BYTES,
    get_attributes,
    get_byte,
    get_float32,
    get_int32,
    get_material,
    get_model,
    get_ray_grid,
    get_ray_node,
    get_ray_triangle,
    get_uint64,
    get_vertex_colors,
)
from wayfare.sim.renderer.shading import (
    WHITE,
    blend_bilinear,
    compute_rgb_offset,
    decode_texel_pair,
    locate_blocks,
    locate_texels,
    multiply_colors,
    pack_color,
    select_level,
    unpack_rgb_pair,
)
from wayfare.sim.renderer.simd import floor
from wayfare.sim.vectors import INF, ONE, ZERO, Vector, add, dot, lerp, scale, subtract, to_vector

LOW_HALF = np.int32(0x7104)
HIGH_HALF = np.int32(0x7324)
"""Selectors for `unpack_bound`. Their values are those of the byte permutation that implements it on CUDA."""

# Widens boxes by more than rounding, for an eye that is far outside the grid.
_MARGIN = np.float32(1.00001)
_TINY = np.float32(1e-12)
_STACK_BOTTOM = np.int32(-(1 << 31))
_LEAF_BITS = RAY_LEAF_SIZE.bit_length() - 1


@inlined
def unpack_bound(word: Number, half: Number) -> Number:
    """Return RAY_GRID_SIZE plus the LOW_HALF or the HIGH_HALF of a word, as a float."""
    return np.float32(RAY_GRID_SIZE + (word & 0xFFFF if half == LOW_HALF else word >> 16))


@inlined
def _prepare_slab(grid: Struct, axis: int, eye: Number, direction: Number) -> Numbers:
    """Return the factor and the term that take a bound to a depth, and which halves the ray enters and leaves by."""
    inverse = ONE / (direction if abs(direction) > _TINY else _TINY)
    near_half = LOW_HALF if inverse > ZERO else HIGH_HALF
    far_half = HIGH_HALF if inverse > ZERO else LOW_HALF
    return grid.cell_size[axis] * inverse, (grid.origin[axis] - eye) * inverse, near_half, far_half


@inlined
def _cross_slab(word: Number, slab: Numbers) -> tuple[Number, Number]:
    factor, term, near_half, far_half = slab
    return unpack_bound(word, near_half) * factor + term, unpack_bound(word, far_half) * factor + term


@inlined
def _intersect_box(node: Struct, side: int, slabs: Numbers, limit: Number) -> tuple[Number, Number]:
    """Return whether a ray enters a child's box before `limit`, and at what depth."""
    x = _cross_slab(node.bounds[side, 0], slabs[0])
    y = _cross_slab(node.bounds[side, 1], slabs[1])
    z = _cross_slab(node.bounds[side, 2], slabs[2])
    entry = fmax(fmax(x[0], y[0]), fmax(z[0], NEAR))
    return entry <= fmin(fmin(x[1], y[1]), fmin(z[1], limit)) * _MARGIN, entry


@inlined
def _intersect_triangle(stored: Struct, eye: Vector, ray: Vector) -> Number:
    """Return the depth at which a ray meets a triangle's front, or inf. The test holds in any frame."""
    triangle = (
        subtract(load_row_vector(stored.corners, 0, 0), eye),
        subtract(load_row_vector(stored.corners, 3, 0), eye),
        subtract(load_row_vector(stored.corners, 6, 0), eye),
    )
    edges = compute_edge_planes(triangle)
    if fmin(fmin(dot(edges[0], ray), dot(edges[1], ray)), dot(edges[2], ray)) < ZERO:
        return INF
    plane, volume = compute_depth_plane(triangle)
    return ONE / dot(plane, ray) if volume > ZERO else INF


@inlined
def trace_ray(model: Struct, stack: np.ndarray, eye: Vector, ray: Vector) -> tuple[Number, int, int, int]:
    """Return the nearest hit's depth and triangle, which is -1 for none, and how many nodes and triangles were tested.

    The counts cost nothing where they are unused.
    """
    grid = get_ray_grid(model.ray_grid, 0)
    slabs = (
        _prepare_slab(grid, 0, eye[0], ray[0]),
        _prepare_slab(grid, 1, eye[1], ray[1]),
        _prepare_slab(grid, 2, eye[2], ray[2]),
    )
    nodes = model.ray_nodes
    triangles = model.ray_triangles
    depth = FAR
    nearest: Number = np.int32(-1)
    node_count = 0
    triangle_count = 0
    stack[0] = _STACK_BOTTOM
    top = np.uint32(0)
    child: Number = np.int32(0)
    while child != _STACK_BOTTOM:
        # Descending and testing triangles are separate loops, so that a warp's threads do each together.
        while child >= 0:
            node = get_ray_node(nodes, child)
            node_count += 1
            first = node.children[0]
            second = node.children[1]
            hits_first, first_depth = _intersect_box(node, 0, slabs, depth)
            hits_second, second_depth = _intersect_box(node, 1, slabs, depth)
            is_second_nearer = hits_second & ((second_depth < first_depth) | (not hits_first))
            child = second if is_second_nearer else first
            if hits_first & hits_second:
                top = np.uint32(top + 1)
                stack[top] = first if is_second_nearer else second
            if not (hits_first | hits_second):
                child = stack[top]
                top = np.uint32(top - 1)
        if child != _STACK_BOTTOM:
            index: Number = np.int32(~child >> _LEAF_BITS)
            last = np.int32(index + (~child & (RAY_LEAF_SIZE - 1)))
            while index <= last:
                hit = _intersect_triangle(get_ray_triangle(triangles, index), eye, ray)
                triangle_count += 1
                if (hit >= NEAR) & (hit < depth):
                    depth = hit
                    nearest = index
                index = np.int32(index + 1)
            child = stack[top]
            top = np.uint32(top - 1)
    return depth, nearest, node_count, triangle_count


@inlined
def _load_rgb_pair(address: int) -> Numbers:
    """Return the six bytes at any address, by two aligned loads."""
    shift = np.uint64(8 * (address & 7))
    first = get_uint64(address & -8, 0).value
    second = get_uint64(address & -8, 1).value
    # Two shifts, since one by 64 is undefined.
    word = first >> shift | (second << np.uint64(1)) << (np.uint64(63) - shift)
    return unpack_rgb_pair(np.int32(word), np.int32(word >> np.uint64(32)))


@inlined
def _sample_level(material: Struct, address: int, level: Number, point: Numbers) -> Vector:
    column, row, right, down = locate_texels(material, level, point)
    if material.is_compressed:
        upper_offset, lower_offset, shifts = locate_blocks(material, level, column, row)
        upper = decode_texel_pair(address, upper_offset, shifts[0], shifts[1], shifts[2])
        lower = decode_texel_pair(address, lower_offset, shifts[0], shifts[1], shifts[3])
        return blend_bilinear(upper, lower, right, down)
    address += compute_rgb_offset(material, level, column, row)
    return blend_bilinear(_load_rgb_pair(address), _load_rgb_pair(address + ROW_BYTES), right, down)


@inlined
def _shade_hit(
    model: Struct, view: Struct, focal: Number, x: Number, y: Number, depth: Number, stored: Struct
) -> Vector:
    lane = stored.lane
    attributes = get_attributes(model.attributes, stored.cluster)
    triangle = load_optical_triangle(view, stored, 0)
    edges = compute_edge_planes(triangle)
    plane, volume = compute_depth_plane(triangle)
    material = get_material(model.materials, attributes.labels[0, lane])
    color = WHITE, WHITE, WHITE
    if material.last_level >= ZERO:
        u_plane = compute_attribute_plane(edges, volume, attributes.uv, 0, 2, lane)
        v_plane = compute_attribute_plane(edges, volume, attributes.uv, 1, 2, lane)
        u, v, footprint = compute_texture_point(u_plane, v_plane, plane, x, y, depth, focal)
        point, level = select_level(material, u + attributes.uv[0, lane], v + attributes.uv[1, lane], footprint)
        address = model.texels + material.start
        color = _sample_level(material, address, np.int32(level), point)
        fraction = level - floor(level)
        if fraction > ZERO:
            color = lerp(color, _sample_level(material, address, np.int32(level) + 1, point), fraction)
    color = multiply_colors(color, material.color)
    if model.vertex_colors:
        colors = get_vertex_colors(model.vertex_colors, stored.cluster).colors
        change = (
            evaluate_plane(compute_attribute_plane(edges, volume, colors, 0, 3, lane), x, y),
            evaluate_plane(compute_attribute_plane(edges, volume, colors, 1, 3, lane), x, y),
            evaluate_plane(compute_attribute_plane(edges, volume, colors, 2, 3, lane), x, y),
        )
        color = multiply_colors(color, add(load_row_vector(colors, 0, lane), scale(change, depth)))
    return color


@inlined
def render_pixel(
    lens: Struct, view: Struct, column: int, row: int, stack: np.ndarray, outputs: tuple[int, int, int]
) -> tuple[int, int]:
    """Render one pixel, and return how many nodes and triangles its ray tested.

    Args:
        lens: A `LENS`.
        view: A `VIEW`.
        column: The pixel's column.
        row: The pixel's row.
        stack: Room for MAX_DEPTH + 1 int32 values.
        outputs: The addresses of the RGB, depth and label images, [N, H, W], with 0 for those to skip.
    """
    rgb, depths, labels = outputs
    model = get_model(view.model, 0)
    x = compute_ray_coordinate(np.float32(column), lens.width, lens.focal)
    y = compute_ray_coordinate(np.float32(row), lens.height, lens.focal)
    ray = add(add(scale(get_axis(view, 0), x), scale(get_axis(view, 1), y)), get_axis(view, 2))
    depth, index, node_count, triangle_count = trace_ray(model, stack, to_vector(view.eye), ray)
    value = np.int32(0)
    if index >= 0:
        stored = get_ray_triangle(model.ray_triangles, index)
        if model.materials:
            value = np.int32(pack_color(_shade_hit(model, view, lens.focal, x, y, depth, stored)))
        elif labels:
            value = get_attributes(model.attributes, stored.cluster).labels[0, stored.lane]
    pixel = (view.frame * lens.height + row) * lens.width + column
    if depths:
        get_float32(depths, pixel).value = convert_depth(lens, depth if index >= 0 else ZERO)
    if labels:
        get_int32(labels, pixel).value = value
    if rgb:
        get_byte(rgb, 3 * pixel).value = np.uint8(value)
        get_byte(rgb, 3 * pixel + 1).value = np.uint8(value >> 8)
        get_byte(rgb, 3 * pixel + 2).value = np.uint8(value >> 16)
    return node_count, triangle_count
