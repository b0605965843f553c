"""Flat shading with OpenGL's texture filters, for SIMD lanes and for scalars alike.

It comes in stages, so that the CPU can fetch the texels of many pixels at once and overlap its waits for memory.
"""

import numpy as np

from wayfare.sim.jit import Number, Numbers, Struct, inlined
from wayfare.sim.renderer.records import BLOCK_BYTES, MIRROR, REPEAT, ROW_BYTES, STRIP_WIDTH
from wayfare.sim.renderer.simd import (
    floor,
    gather_words,
    log2,
    maximum,
    minimum,
    offset_channels,
    to_float,
    to_int,
    where,
)
from wayfare.sim.vectors import HALF, ONE, TWO, ZERO, Vector, lerp

WHITE = np.float32(255)
_STRIP_BITS = STRIP_WIDTH.bit_length() - 1


@inlined
def _wrap_coordinate(texel: Number, size: Number, wrap_mode: int) -> Number:
    """Return a coordinate as a fraction of the texture, within 0 to 1 whatever comes in."""
    t = texel * (ONE / np.float32(size))
    if wrap_mode == REPEAT:
        t = t - floor(t)
    elif wrap_mode == MIRROR:
        t = ONE - abs(t - TWO * floor(t * HALF) - ONE)
    return minimum(maximum(t, ZERO), ONE)


@inlined
def select_level(material: Struct, u: Number, v: Number, footprint: Number) -> tuple[Number, Number]:
    """From what `compute_texture_point` gave, return a point for `locate_texels`, and a fractional mip level."""
    u = _wrap_coordinate(u, material.levels[0, 0], material.wrap_u)
    v = _wrap_coordinate(v, material.levels[0, 1], material.wrap_v)
    level = minimum(HALF * log2(maximum(footprint, ONE)), material.last_level)
    return (u, v, footprint <= ONE), level if material.blend_levels else floor(level + HALF)


@inlined
def locate_texels(material: Struct, level: int, point: Numbers) -> tuple[Number, Number, Number, Number]:
    """Return the column and row of the first of the 2×2 texels to blend, and the weights right and down.

    Column and row 0 are the border's, and texel 0 is at 1.
    """
    u, v, is_magnified = point
    # Texel centers are at halves, and the border adds one.
    x = u * np.float32(material.levels[level, 0]) + HALF
    y = v * np.float32(material.levels[level, 1]) + HALF
    right = x - floor(x)
    down = y - floor(y)
    if not material.smooth_near:
        right = where(is_magnified, floor(right + HALF), right)
        down = where(is_magnified, floor(down + HALF), down)
    if not material.smooth_far:
        right = where(is_magnified, right, floor(right + HALF))
        down = where(is_magnified, down, floor(down + HALF))
    return to_int(x), to_int(y), right, down


@inlined
def compute_rgb_offset(material: Struct, level: int, column: Number, row: Number) -> Number:
    """Return the upper pair of RGB texels' offset in bytes from `material.start`. The lower is ROW_BYTES further."""
    strip_row = (column >> _STRIP_BITS) * (material.levels[level, 1] + 2) + row
    return strip_row * ROW_BYTES + 3 * (column & (STRIP_WIDTH - 1)) + material.levels[level, 2]


@inlined
def unpack_rgb_pair(low: Number, high: Number) -> Numbers:
    """Return the six channels of two RGB texels, from the two 32-bit words that start at the first."""
    return low & 255, low >> 8 & 255, low >> 16 & 255, low >> 24 & 255, high & 255, high >> 8 & 255


@inlined
def _locate_in_block(index: Number, size: int, bits: int) -> tuple[Number, Number]:
    """Return the selector shifts of a texel and of the next along an axis, which is 0 if that is in the next block."""
    within = (index + 3) & 3
    is_last = (within == 3) | (index == size)
    return within * bits, where(is_last, within & 0, (within + 1) * bits)


@inlined
def locate_blocks(material: Struct, level: int, column: Number, row: Number) -> tuple[Number, Number, Number]:
    """Return the upper and the lower pair of ETC1S blocks' offsets from `material.start`, and four selector shifts.

    The shifts are those of the left, right, upper and lower texels.
    """
    left, right = _locate_in_block(column, material.levels[level, 0], 2)
    upper, lower = _locate_in_block(row, material.levels[level, 1], 8)
    pitch = (((material.levels[level, 0] + 3) >> 2) + 2) * BLOCK_BYTES
    offset = ((row + 3) >> 2) * pitch + ((column + 3) >> 2) * BLOCK_BYTES + material.levels[level, 2]
    return offset, where(lower == 0, offset + pitch, offset), (left, right, upper, lower)


@inlined
def _decode_texel(endpoint: Number, selectors: Number, shift: Number) -> Vector:
    """Return a texel of an ETC1S block, as three integers from 0 to 255."""
    selector = selectors >> shift
    large = (endpoint >> 24) & 255
    # This gives the smaller offset of each of ETC1's eight intensity tables from its larger one.
    small = minimum(((large << 2) + large - 1) >> 4, 47)
    magnitude = where(((selector + 1) & 2) == 0, large, small)
    color = offset_channels(endpoint, magnitude, (selector & 2) == 0)
    return color & 255, color >> 8 & 255, color >> 16 & 255


@inlined
def decode_texel_pair(
    address: int, offset: Number, left_shift: Number, right_shift: Number, row_shift: Number
) -> Numbers:
    """Return two adjacent texels, as six integers, from the two ETC1S blocks that are `offset` bytes from `address`."""
    endpoint, selectors, next_endpoint, next_selectors = gather_words(address, offset)
    left = _decode_texel(endpoint, selectors, left_shift + row_shift)
    in_next = right_shift == 0
    right = _decode_texel(
        where(in_next, next_endpoint, endpoint), where(in_next, next_selectors, selectors), right_shift + row_shift
    )
    return left[0], left[1], left[2], right[0], right[1], right[2]


@inlined
def _blend_pair(pair: Numbers, weight: Number) -> Vector:
    left = to_float(pair[0]), to_float(pair[1]), to_float(pair[2])
    return lerp(left, (to_float(pair[3]), to_float(pair[4]), to_float(pair[5])), weight)


@inlined
def blend_bilinear(upper: Numbers, lower: Numbers, right: Number, down: Number) -> Vector:
    """Blend two pairs of texels, each given as its six channels."""
    return lerp(_blend_pair(upper, right), _blend_pair(lower, right), down)


@inlined
def multiply_colors(color: Vector, factor: Numbers) -> Vector:
    return color[0] * factor[0], color[1] * factor[1], color[2] * factor[2]


@inlined
def pack_color(color: Vector) -> Number:
    """Round channels from 0 to 255 into the three low bytes of an integer, red lowest."""
    return _round_to_byte(color[0]) | _round_to_byte(color[1]) << 8 | _round_to_byte(color[2]) << 16


@inlined
def _round_to_byte(channel: Number) -> Number:
    return to_int(minimum(maximum(channel, ZERO), WHITE) + HALF)
