"""The CPU renderer's working memory, one for each thread. It holds one tile of an image, in blocks of 4×4 pixels."""

import numpy as np

from wayfare.sim.jit import create_struct_reader, define_struct, inlined
from wayfare.sim.renderer.geometry import FAR
from wayfare.sim.renderer.records import MAX_DEPTH
from wayfare.sim.renderer.simd import BLOCK_SIDE, LANE_COUNT, store_row
from wayfare.sim.vectors import ONE, Vector

CACHE_LINE = 64
TILE_BLOCKS = 40
"""The maximum number of blocks along a tile's side."""
TILE = define_struct(left="i4", top="i4", columns="i4", rows="i4")
"""A part of an image: its corner in pixels and its size in blocks."""
FARTHEST_STRIDE = TILE_BLOCKS + LANE_COUNT
EMPTY = ONE / FAR
"""The inverse depth of a pixel that no triangle covers."""

DEPTH_ONLY, LABELS, COLORS = range(3)
"""What a tile is rendered for."""

LANE_INDICES = np.arange(LANE_COUNT, dtype=np.float32)
LANE_ROWS, LANE_COLUMNS = np.divmod(LANE_INDICES, BLOCK_SIDE)

# What shading needs of a visible triangle, in groups of four words, which `gather_words` reads. An attribute's group
# is its plane and then its value at the first corner. DEPTH_GROUP is x and y of the inverse depth's plane, and a label.
U_GROUP = 0
V_GROUP = 4
DEPTH_GROUP = 8
COLOR_GROUPS = 12
TRIANGLE_WORDS = 24
TRIANGLE_BYTES = 4 * TRIANGLE_WORDS
# More than a tile has pixels, so that dropping the hidden triangles always makes room.
MAX_TRIANGLES = 1 << 15

# The spare row keeps the arrays from all falling on the same cache sets.
_BLOCKS_SHAPE = (TILE_BLOCKS**2 + 1, LANE_COUNT)
# At worst, every pixel in a row of blocks has its own material and needs two mip levels.
_MAX_FRAGMENTS = LANE_COUNT * TILE_BLOCKS
_MAX_TAPS = 2 * _MAX_FRAGMENTS + LANE_COUNT
TILE_BUFFER = define_struct(
    # A row for each block. `labels` has instance ids for LABELS, and offsets in bytes into `triangles` for COLORS.
    inverse_depth=("f4", _BLOCKS_SHAPE),
    labels=("i4", _BLOCKS_SHAPE),
    # Each block's least inverse depth.
    farthest=("f4", TILE_BLOCKS * FARTHEST_STRIDE),
    # The rays of each column and each row of blocks.
    x=("f4", (TILE_BLOCKS, LANE_COUNT)),
    y=("f4", (TILE_BLOCKS, LANE_COUNT)),
    # One cluster's triangles, set up for filling.
    edges=("f4", (9, LANE_COUNT)),
    depth_plane=("f4", (3, LANE_COUNT)),
    attribute_planes=("f4", (TRIANGLE_WORDS, LANE_COUNT)),
    # For each level of the traversal: its node, and its children's least depths (inf once visited) and spans.
    nodes=("i4", MAX_DEPTH),
    depths=("f4", (MAX_DEPTH, LANE_COUNT)),
    spans=("i4", (4 * MAX_DEPTH + 4, LANE_COUNT)),
    # One row of blocks being shaded. A tap is one block's reading of one material's mip level: where its upper and
    # lower texels are, and the weights to the right, downwards and of the whole.
    colors=("f4", (3 * TILE_BLOCKS, LANE_COUNT)),
    coordinates=("f4", (3 * TILE_BLOCKS, LANE_COUNT)),
    materials=("i4", (TILE_BLOCKS, LANE_COUNT)),
    tap_offsets=("i4", (2 * _MAX_TAPS, LANE_COUNT)),
    tap_shifts=("i4", (4 * _MAX_TAPS, LANE_COUNT)),
    tap_weights=("f4", (3 * _MAX_TAPS, LANE_COUNT)),
    tap_columns=("i4", _MAX_TAPS),
    tap_materials=("i4", _MAX_TAPS),
    # A fragment is one block's pixels of one textured material: their u, v and mip level, and then the block's column,
    # the material, and the first and last level to read.
    fragment_points=("f4", (3 * _MAX_FRAGMENTS, LANE_COUNT)),
    fragments=("i4", (_MAX_FRAGMENTS, 4)),
    # The triangles that have covered a pixel, and scratch space for dropping those that no longer do.
    triangles=("f4", (MAX_TRIANGLES, TRIANGLE_WORDS)),
    new_indices=("i4", MAX_TRIANGLES),
    triangle_count="i8",
)
TRIANGLES_OFFSET: int = TILE_BUFFER.fields["triangles"][1]  # type: ignore[index]

get_tile_buffer = create_struct_reader(TILE_BUFFER)


@inlined
def store_row_vector(rows: np.ndarray, first: int, vector: Vector) -> None:
    """Write a vector of lanes to three consecutive rows."""
    store_row(rows, first, vector[0])
    store_row(rows, first + 1, vector[1])
    store_row(rows, first + 2, vector[2])
