"""The memory layouts that the renderers' kernels read, and functions that reach them by address.

A record whose size is a multiple of 16 bytes is aligned to 16 on a CUDA device, and is read there by 16-byte loads.
"""

import numpy as np

from wayfare.sim.jit import create_struct_reader, define_struct
from wayfare.sim.renderer.simd import LANE_COUNT

MAX_DEPTH = 64
"""No path from a hierarchy's root is longer, so traversal stacks have a fixed size."""

NODE = define_struct(boxes=("f4", (6, LANE_COUNT)), children=("i4", LANE_COUNT))
"""A node of the rasterizer's hierarchy. A box is its lowest x, y, z and then its highest.

A child is a node's index if it is positive, and `~cluster` if it is negative. Unused lanes have child 0.
"""
CLUSTER = define_struct(corners=("f4", (9, LANE_COUNT)))
"""Up to LANE_COUNT triangles, one a lane. Rows are x, y, z of the first corner, and so on. Spare lanes are zero."""
ATTRIBUTES = define_struct(uv=("f4", (6, LANE_COUNT)), labels=("i4", (1, LANE_COUNT)))
"""A cluster's texture coordinates, in texels of level 0, and its material indices or instance ids."""
VERTEX_COLORS = define_struct(colors=("f4", (9, LANE_COUNT)))

RAY_LEAF_SIZE = 4
RAY_GRID = define_struct(origin=("f4", 3), cell_size=("f4", 3), padding=("i4", 2))
"""The grid of `RAY_NODE`: coordinate q is at `origin + (RAY_GRID_SIZE + q) * cell_size`."""
RAY_GRID_SIZE = 1 << 15
RAY_NODE = define_struct(bounds=("i4", (2, 3)), children=("i4", 2))
"""A binary node of the ray caster's hierarchy.

A bound has a child's lowest grid coordinate on one axis in its low 16 bits, and the highest in its high 16.
A child is a node's index, or else `~(RAY_LEAF_SIZE * first + count - 1)` for `count` consecutive triangles.
"""
RAY_TRIANGLE = define_struct(corners=("f4", (9, 1)), cluster="i4", lane="i4", padding="i4")
"""A triangle in the shape of a one-lane `CLUSTER`, and where its `ATTRIBUTES` are."""

MAX_LEVELS = 15
STRIP_WIDTH = 16
ROW_BYTES = 3 * (STRIP_WIDTH + 1)
BLOCK_BYTES = 8
REPEAT, CLAMP, MIRROR = range(3)
WRAP_MODES = {"repeat": REPEAT, "clamp": CLAMP, "mirror": MIRROR}
MATERIAL = define_struct(
    color=("f4", 3),
    last_level="f4",
    start="i8",
    wrap_u="u1",
    wrap_v="u1",
    smooth_near="u1",
    smooth_far="u1",
    blend_levels="u1",
    is_compressed="u1",
    is_flipped="u1",
    padding="u1",
    levels=("i4", (MAX_LEVELS, 4)),
)
"""`start` is the texture's offset in the model's texels. A `last_level` of -1 means no texture.

A row of `levels` has a width and a height in texels, an offset in bytes from `start`, and padding.
"""

ARRAY_DTYPES = {
    "ray_nodes": RAY_NODE,
    "ray_triangles": RAY_TRIANGLE,
    "ray_grid": RAY_GRID,
    "attributes": ATTRIBUTES,
    "vertex_colors": VERTEX_COLORS,
    "materials": MATERIAL,
    "texels": np.dtype("u1"),
    "nodes": NODE,
    "clusters": CLUSTER,
}
MODEL = define_struct(**dict.fromkeys(ARRAY_DTYPES, "i8"), padding="i8")
"""The addresses of a model's arrays. One that is empty or not loaded is at 0.

A semantic model has `materials` only if its instance ids are in textures. Its colors then hold the ids, low byte first.
"""

VIEW = define_struct(model="i8", frame="i8", eye=("f4", 3), axes=("f4", (3, 3)))
"""One image: its `MODEL`'s address, its index in the output, and the camera's position and optical axes, as rows."""
LENS = define_struct(
    width="i4", height="i4", focal="f4", padding="i4", depth_low="f4", depth_high="f4", depth_zero="f4", depth_unit="f4"
)
"""What a call's images share. Depth is clipped to low and high, and then becomes (depth - zero) / unit."""

get_node = create_struct_reader(NODE)
get_cluster = create_struct_reader(CLUSTER)
get_attributes = create_struct_reader(ATTRIBUTES)
get_vertex_colors = create_struct_reader(VERTEX_COLORS)
get_ray_grid = create_struct_reader(RAY_GRID)
get_ray_node = create_struct_reader(RAY_NODE)
get_ray_triangle = create_struct_reader(RAY_TRIANGLE)
get_material = create_struct_reader(MATERIAL)
get_model = create_struct_reader(MODEL)
get_view = create_struct_reader(VIEW)
get_lens = create_struct_reader(LENS)
get_byte = create_struct_reader(define_struct(value="u1"))
get_int32 = create_struct_reader(define_struct(value="i4"))
get_float32 = create_struct_reader(define_struct(value="f4"))
get_uint64 = create_struct_reader(define_struct(value="u8"))
