"""Conversions between numpy-quaternion, Magnum and coefficients x, y, z, w; and the palette for instance ids."""

from __future__ import annotations

import math
from typing import Any

import magnum as mn
import numpy as np
import quaternion

# D3's category20 and category20b.
_PALETTE = (
    "1f77b4 aec7e8 ff7f0e ffbb78 2ca02c 98df8a d62728 ff9896 9467bd c5b0d5 8c564b c49c94 e377c2 f7b6d2 7f7f7f c7c7c7 "
    "bcbd22 dbdb8d 17becf 9edae5 393b79 5254a3 6b6ecf 9c9ede 637939 8ca252 b5cf6b cedb9c 8c6d31 bd9e39 e7ba52 e7cb94 "
    "843c39 ad494a d6616b e7969c 7b4173 a55194 ce6dbd de9ed6"
)
d3_40_colors_hex = [f"0x{color}" for color in _PALETTE.split()]
d3_40_colors_rgb = np.array(list(bytes.fromhex(_PALETTE)), np.uint8).reshape(-1, 3)


def colorize_ids(ids: np.ndarray) -> np.ndarray:
    """Return uint8 [H, W, 3] colors for ids [H, W]. Negative ids are black."""
    return d3_40_colors_rgb[ids % len(d3_40_colors_rgb)] * (ids >= 0)[..., None]


def quat_from_coeffs(coeffs: Any) -> Any:
    x, y, z, w = map(float, coeffs)
    return quaternion.quaternion(w, x, y, z)


def quat_to_coeffs(quat: Any) -> np.ndarray:
    return np.array([quat.x, quat.y, quat.z, quat.w])


def quat_to_magnum(quat: Any) -> mn.Quaternion:
    return mn.Quaternion((quat.x, quat.y, quat.z), quat.w)


def quat_from_magnum(quat: mn.Quaternion) -> Any:
    return quaternion.quaternion(quat.scalar, *quat.vector)


def quat_from_angle_axis(theta: float, axis: Any) -> Any:
    return quaternion.from_rotation_vector(theta * _normalize(axis))


def quat_to_angle_axis(quat: Any) -> tuple[float, np.ndarray]:
    """Return the angle in radians and the unit axis, which is +X for the identity."""
    rotation_vector = quaternion.as_rotation_vector(quat)
    angle = float(np.linalg.norm(rotation_vector))
    return (angle, rotation_vector / angle) if angle >= 1e-5 else (0.0, np.array([1, 0, 0]))


def quat_from_two_vectors(v0: Any, v1: Any) -> Any:
    """Return the smallest rotation that takes the direction `v0` to the direction `v1`."""
    start = _normalize(v0)
    end = _normalize(v1)
    if start @ end < -1 + 1e-8:
        return quaternion.quaternion(0, *np.linalg.svd([start, end])[2][2])
    return quaternion.quaternion(1 + start @ end, *np.cross(start, end)).normalized()


def quat_rotate_vector(q: Any, v: Any) -> np.ndarray:
    return (q * quaternion.quaternion(0, *map(float, v)) / q).vec


def angle_between_quats(q1: Any, q2: Any) -> float:
    """Return the angle in radians between two rotations, of either quaternion type."""
    first, second = (quat_from_magnum(value) if isinstance(value, mn.Quaternion) else value for value in (q1, q2))
    difference = second / first
    return 2 * math.atan2(np.linalg.norm(difference.vec), abs(difference.w))


def random_quaternion() -> mn.Quaternion:
    """Return a uniformly random rotation, from NumPy's global generator."""
    return quat_to_magnum(quat_from_coeffs(np.random.normal(size=4)).normalized())  # noqa: NPY002


def orthonormalize_rotation_shear(transformation: mn.Matrix4) -> mn.Matrix4:
    """Return a rigid transform, by Gram-Schmidt orthonormalization of the axes in the order X, Y, Z."""
    axes, triangle = np.linalg.qr(np.asarray(transformation.rotation_scaling()))
    return mn.Matrix4.from_(axes * np.sign(triangle.diagonal()), transformation.translation)


def _normalize(vector: Any) -> np.ndarray:
    array = np.asarray(vector, np.float64)
    return array / np.linalg.norm(array)
