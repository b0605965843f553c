"""Conversion of ETC1S blocks to RGB texels."""

import numpy as np

INTENSITY_TABLES = np.array(
    [
        [-8, -2, 2, 8],
        [-17, -5, 5, 17],
        [-29, -9, 9, 29],
        [-42, -13, 13, 42],
        [-60, -18, 18, 60],
        [-80, -24, 24, 80],
        [-106, -33, 33, 106],
        [-183, -47, 47, 183],
    ],
    np.int16,
)
"""[intensity_table, selector]: ETC1's offset for all three 8-bit channels of a texel. The sum is clamped."""


def expand_blocks(blocks: np.ndarray, width: int, height: int) -> np.ndarray:
    """Convert one level's blocks to texels.

    Args:
        blocks: uint32 [block_rows, block_columns, 2], from `decode_basis`.
        width: The level's width in texels.
        height: The level's height in texels.

    Returns:
        uint8 [height, width, 3], in stored row order.
    """
    row_count, column_count, _ = blocks.shape
    endpoints = blocks[..., 0]
    channels = (endpoints[..., None] >> np.array([0, 5, 10], np.uint32) & 31).astype(np.int16)
    base_colors = channels << 3 | channels >> 2
    offsets = INTENSITY_TABLES[endpoints >> 15]
    palettes = np.clip(base_colors[:, :, None, :] + offsets[..., None], 0, 255).astype(np.uint8)
    rows, columns = np.ogrid[:row_count, :column_count]
    texels = np.empty((4 * row_count, 4 * column_count, 3), np.uint8)
    for y, x in np.ndindex(4, 4):
        texels[y::4, x::4] = palettes[rows, columns, blocks[..., 1] >> 2 * (4 * y + x) & 3]
    return texels[:height, :width]
