"""Triangle setup in the camera's frame, for SIMD lanes and for scalars alike.

The optical frame has x right, y down and z forward. The ray of a pixel is (x, y, 1). A *plane* is a vector whose dot
product with a ray is some quantity divided by depth, which is linear across the image. Nothing needs clipping,
and the same test serves a rasterizer and a ray caster.
"""

import numpy as np

from wayfare.sim.jit import Number, Struct, inlined
from wayfare.sim.renderer.simd import load_row, maximum, minimum
from wayfare.sim.vectors import HALF, ONE, TWO, Vector, add, cross, dot, scale, subtract

NEAR = np.float32(0.01)
FAR = np.float32(1000)
"""Habitat's clipping distances, in metres."""

Triangle = tuple[Vector, Vector, Vector]


@inlined
def compute_ray_coordinate(pixel: Number, size: Number, focal: Number) -> Number:
    """Return x for a column, or y for a row."""
    return (pixel + (HALF - HALF * np.float32(size))) * (ONE / focal)


@inlined
def load_row_vector(rows: np.ndarray, first: int, lane: int | None) -> Vector:
    return load_row(rows, first, lane), load_row(rows, first + 1, lane), load_row(rows, first + 2, lane)


@inlined
def get_axis(view: Struct, row: int) -> Vector:
    return view.axes[row, 0], view.axes[row, 1], view.axes[row, 2]


@inlined
def transform_to_optical(view: Struct, point: Vector) -> Vector:
    offset = subtract(point, (view.eye[0], view.eye[1], view.eye[2]))
    return dot(get_axis(view, 0), offset), dot(get_axis(view, 1), offset), dot(get_axis(view, 2), offset)


@inlined
def load_optical_triangle(view: Struct, cluster: Struct, lane: int | None) -> Triangle:
    return (
        transform_to_optical(view, load_row_vector(cluster.corners, 0, lane)),
        transform_to_optical(view, load_row_vector(cluster.corners, 3, lane)),
        transform_to_optical(view, load_row_vector(cluster.corners, 6, lane)),
    )


@inlined
def compute_edge_planes(triangle: Triangle) -> Triangle:
    """Return a plane opposite each corner. A ray meets the triangle's front where none of them is negative."""
    a, b, c = triangle
    # Sums and differences keep small, distant triangles accurate, and give two neighbours exactly opposite planes.
    return cross(add(b, c), subtract(b, c)), cross(add(c, a), subtract(c, a)), cross(add(a, b), subtract(a, b))


@inlined
def compute_depth_plane(triangle: Triangle) -> tuple[Vector, Number]:
    """Return the plane of 1 / depth, and a volume that is positive if the triangle faces the eye."""
    a, b, c = triangle
    away = cross(subtract(c, a), subtract(b, a))
    volume = dot(away, a)
    return scale(away, ONE / volume), volume


@inlined
def compute_attribute_plane(
    edges: Triangle, volume: Number, rows: np.ndarray, row: int, stride: int, lane: int | None
) -> Vector:
    """Return the plane of a per-corner value, counted from its value at the first corner, `rows[row]`."""
    weight = ONE / (TWO * volume)
    first = load_row(rows, row, lane)
    second = load_row(rows, row + stride, lane) - first
    third = load_row(rows, row + 2 * stride, lane) - first
    return add(scale(edges[1], second * weight), scale(edges[2], third * weight))


@inlined
def evaluate_plane(plane: Vector, x: Number, y: Number) -> Number:
    return plane[0] * x + (plane[1] * y + plane[2])


@inlined
def compute_texture_point(
    u_plane: Vector, v_plane: Vector, depth_plane: Vector, x: Number, y: Number, depth: Number, focal: Number
) -> Vector:
    """Return u and v counted from the first corner, and the squared length of a pixel's longer side, in texels."""
    u = evaluate_plane(u_plane, x, y) * depth
    v = evaluate_plane(v_plane, x, y) * depth
    across_u = u_plane[0] - u * depth_plane[0]
    across_v = v_plane[0] - v * depth_plane[0]
    down_u = u_plane[1] - u * depth_plane[1]
    down_v = v_plane[1] - v * depth_plane[1]
    pixel = depth * (ONE / focal)
    return u, v, maximum(across_u * across_u + across_v * across_v, down_u * down_u + down_v * down_v) * pixel * pixel


@inlined
def convert_depth(lens: Struct, depth: Number) -> Number:
    return (minimum(maximum(depth, lens.depth_low), lens.depth_high) - lens.depth_zero) / lens.depth_unit
