"""The second half of the CPU renderer: shades each pixel of a filled buffer once, and writes the images."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from wayfare.sim.jit import Number, Numbers, Struct, helper, inlined, prefetch
from wayfare.sim.renderer.geometry import compute_texture_point, convert_depth, evaluate_plane, load_row_vector
from wayfare.sim.renderer.records import ROW_BYTES, get_material, get_model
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
from wayfare.sim.renderer.simd import (
    BLOCK_SIDE,
    LANE_COUNT,
    floor,
    gather_words,
    get_lane_bits,
    has_true_lane,
    load_row,
    maximum,
    reduce_min,
    store_block,
    store_rgb_block,
    store_row,
    view_as_floats,
    where,
)
from wayfare.sim.renderer.tile_buffer import (
    COLOR_GROUPS,
    COLORS,
    DEPTH_GROUP,
    EMPTY,
    TILE_BLOCKS,
    TRIANGLES_OFFSET,
    U_GROUP,
    V_GROUP,
    get_tile_buffer,
    store_row_vector,
)
from wayfare.sim.vectors import INF, ONE, ZERO, Vector, add, scale


@inlined
def _accumulate_color(buffer: Struct, column: int, material: Struct, color: Vector) -> None:
    total = add(load_row_vector(buffer.colors, 3 * column, None), multiply_colors(color, material.color))
    store_row_vector(buffer.colors, 3 * column, total)


@inlined
def _store_tap_addresses(buffer: Struct, tap: int, material: Struct, level: int, column: Number, row: Number) -> None:
    if material.is_compressed:
        upper, lower, shifts = locate_blocks(material, level, column, row)
        store_row_vector(buffer.tap_shifts, 4 * tap, shifts)
        store_row(buffer.tap_shifts, 4 * tap + 3, shifts[3])
    else:
        upper = compute_rgb_offset(material, level, column, row)
        lower = upper + ROW_BYTES
    store_row(buffer.tap_offsets, 2 * tap, upper)
    store_row(buffer.tap_offsets, 2 * tap + 1, lower)


@inlined
def _gather_attribute(address: int, group: int, offsets: Number) -> tuple[Vector, Number]:
    """Return an attribute's plane and its value at the first corner, for each pixel's triangle."""
    a, b, c, first = gather_words(address + TRIANGLES_OFFSET + 4 * group, offsets)
    return (view_as_floats(a), view_as_floats(b), view_as_floats(c)), view_as_floats(first)


@helper
def _interpolate_row(address: int, focal: Number, row: int, columns: int) -> None:
    """Store the texture coordinates, the footprint and the material of each pixel in a row of blocks."""
    buffer = get_tile_buffer(address, 0)
    y = load_row(buffer.y, row, None)
    for column in range(columns):
        block = row * TILE_BLOCKS + column
        offsets = load_row(buffer.labels, block, None)
        u_plane, first_u = _gather_attribute(address, U_GROUP, offsets)
        v_plane, first_v = _gather_attribute(address, V_GROUP, offsets)
        slope_x, slope_y, materials, _ = gather_words(address + TRIANGLES_OFFSET + 4 * DEPTH_GROUP, offsets)
        slopes = view_as_floats(slope_x), view_as_floats(slope_y), ZERO
        depth = ONE / load_row(buffer.inverse_depth, block, None)
        x = load_row(buffer.x, column, None)
        u, v, footprint = compute_texture_point(u_plane, v_plane, slopes, x, y, depth, focal)
        store_row_vector(buffer.coordinates, 3 * column, (u + first_u, v + first_v, footprint))
        store_row(buffer.materials, column, materials)


@helper
def _apply_vertex_colors(address: int, row: int, columns: int) -> None:
    buffer = get_tile_buffer(address, 0)
    y = load_row(buffer.y, row, None)
    for column in range(columns):
        block = row * TILE_BLOCKS + column
        depth = ONE / load_row(buffer.inverse_depth, block, None)
        for channel in range(3):
            plane, first = _gather_attribute(address, COLOR_GROUPS + 4 * channel, load_row(buffer.labels, block, None))
            factor = first + evaluate_plane(plane, load_row(buffer.x, column, None), y) * depth
            store_row(buffer.colors, 3 * column + channel, load_row(buffer.colors, 3 * column + channel, None) * factor)


@helper
def _list_fragments(buffer: Struct, model: Struct, row: int, columns: int) -> int:
    """Split a row of blocks by material, select mip levels, and return the count. Most blocks have one material."""
    count = 0
    for column in range(columns):
        covered = load_row(buffer.inverse_depth, row * TILE_BLOCKS + column, None) > EMPTY
        store_row_vector(buffer.colors, 3 * column, (ZERO, ZERO, ZERO))
        pending = get_lane_bits(covered)
        while pending:
            label = buffer.materials[np.uint64(column), np.uint64(trailing_zeros(pending))]
            same = covered & (load_row(buffer.materials, column, None) == label)
            material = get_material(model.materials, label)
            pending &= ~get_lane_bits(same)
            if material.last_level < ZERO:
                plain = where(same, WHITE, ZERO)
                _accumulate_color(buffer, column, material, (plain, plain, plain))
                continue
            u, v, footprint = load_row_vector(buffer.coordinates, 3 * column, None)
            point, levels = select_level(material, u, v, footprint)
            # An infinite level has no weight in any tap.
            own_levels = where(same, levels, INF)
            store_row_vector(buffer.fragment_points, 3 * count, (point[0], point[1], own_levels))
            index = np.uint64(count)
            buffer.fragments[index, 0] = column
            buffer.fragments[index, 1] = label
            buffer.fragments[index, 2] = int(reduce_min(own_levels))
            buffer.fragments[index, 3] = -int(reduce_min(where(same, floor(ZERO - levels), INF)))
            count += 1
    return count


@helper
def _plan_taps(buffer: Struct, model: Struct, fragment_count: int) -> int:
    """List the texture reads of the fragments, and return the count.

    It is a pass of its own, so that the loop over levels, which often mispredicts, does not wait for their selection.
    """
    count = 0
    for fragment in range(fragment_count):
        index = np.uint64(fragment)
        column = buffer.fragments[index, 0]
        label = buffer.fragments[index, 1]
        material = get_material(model.materials, label)
        u, v, levels = load_row_vector(buffer.fragment_points, 3 * fragment, None)
        point = u, v, load_row(buffer.coordinates, 3 * column + 2, None) <= ONE
        for level in range(np.uint32(buffer.fragments[index, 2]), np.uint32(buffer.fragments[index, 3] + 1)):
            weight = maximum(ONE - abs(levels - level), ZERO)
            texel_column, texel_row, right, down = locate_texels(material, level, point)
            _store_tap_addresses(buffer, count, material, level, texel_column, texel_row)
            # The block's diagonal meets nearly all its cache lines, however the texture lies.
            for lane in range(0, LANE_COUNT, BLOCK_SIDE + 1):
                prefetch(model.texels + material.start + buffer.tap_offsets[np.uint64(2 * count + (lane & 1)), lane])
            store_row_vector(buffer.tap_weights, 3 * count, (right, down, weight))
            buffer.tap_columns[np.uint64(count)] = column
            buffer.tap_materials[np.uint64(count)] = label
            # Branch-free: a tap with no weight is overwritten by the next.
            count += 1 if has_true_lane(weight > ZERO) else 0
    return count


@inlined
def _load_tap_row(buffer: Struct, address: int, tap: int, row: int) -> Numbers:
    words = gather_words(address, load_row(buffer.tap_offsets, 2 * tap + row, None))
    return unpack_rgb_pair(words[0], words[1])


@inlined
def _decode_tap_row(buffer: Struct, address: int, tap: int, row: int) -> Numbers:
    return decode_texel_pair(
        address,
        load_row(buffer.tap_offsets, 2 * tap + row, None),
        load_row(buffer.tap_shifts, 4 * tap, None),
        load_row(buffer.tap_shifts, 4 * tap + 1, None),
        load_row(buffer.tap_shifts, 4 * tap + 2 + row, None),
    )


@helper
def _shade_row(buffer: Struct, model: Struct, row: int, columns: int) -> None:
    """Fill `buffer.colors`. All of a row's texels are prefetched before any is read."""
    count = _plan_taps(buffer, model, _list_fragments(buffer, model, row, columns))
    for tap in range(count):
        right, down, weight = load_row_vector(buffer.tap_weights, 3 * tap, None)
        material = get_material(model.materials, buffer.tap_materials[tap])
        start = model.texels + material.start
        if material.is_compressed:
            upper = _decode_tap_row(buffer, start, tap, 0)
            color = blend_bilinear(upper, _decode_tap_row(buffer, start, tap, 1), right, down)
        else:
            upper = _load_tap_row(buffer, start, tap, 0)
            color = blend_bilinear(upper, _load_tap_row(buffer, start, tap, 1), right, down)
        _accumulate_color(buffer, buffer.tap_columns[tap], material, scale(color, weight))


@helper
def resolve_tile(
    address: int, lens: Struct, tile: Struct, view: Struct, mode: int, outputs: tuple[np.ndarray, ...]
) -> None:
    """Write the buffer into whichever of the [N, H, W] outputs are not empty. H and W are whole blocks."""
    rgb, depth, labels = outputs
    buffer = get_tile_buffer(address, 0)
    model = get_model(view.model, 0)
    height, width = depth.shape[1:]
    for row in range(tile.rows):
        if mode == COLORS:
            _interpolate_row(address, lens.focal, row, tile.columns)
            _shade_row(buffer, model, row, tile.columns)
            if model.vertex_colors:
                _apply_vertex_colors(address, row, tile.columns)
        first_pixel = (view.frame * height + tile.top + row * BLOCK_SIDE) * width + tile.left
        for column in range(tile.columns):
            block = row * TILE_BLOCKS + column
            pixel = first_pixel + column * BLOCK_SIDE
            if len(depth):
                inverse_depth = load_row(buffer.inverse_depth, block, None)
                meters = where(inverse_depth > EMPTY, ONE / inverse_depth, ZERO)
                store_block(depth, pixel, width, convert_depth(lens, meters))
            if mode == COLORS:
                color = pack_color(load_row_vector(buffer.colors, 3 * column, None))
                if len(rgb):
                    store_rgb_block(rgb, pixel, width, color)
                else:
                    store_block(labels, pixel, width, color)
            elif len(labels):
                store_block(labels, pixel, width, load_row(buffer.labels, block, None))
