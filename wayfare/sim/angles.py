"""Angles and directions in the world frame, where +Y is up.

A direction is a yaw and a pitch in radians. Left and up are positive, and yaw 0 looks along -Z.
"""

import math
from typing import Any

import numpy as np

from wayfare.sim.jit import helper
from wayfare.sim.vectors import add, cross, scale

Axis = tuple[float, float, float]


@helper
def wrap_angle(angle: Any) -> Any:
    """Return the same angle, or array of angles, from -pi to pi."""
    return (angle + math.pi) % math.tau - math.pi


@helper
def compute_camera_axes(yaw: float, pitch: float, roll: float = 0.0) -> tuple[Axis, Axis, Axis]:
    """Return the unit vectors to a camera's right, down its image, and ahead of it: Ry(yaw) Rx(pitch) Rz(roll)."""
    right = math.cos(yaw), 0.0, -math.sin(yaw)
    ahead = -math.sin(yaw) * math.cos(pitch), math.sin(pitch), -math.cos(yaw) * math.cos(pitch)
    if roll:
        right = add(scale(right, math.cos(roll)), scale(cross(right, ahead), math.sin(roll)))
    return right, cross(ahead, right), ahead


def tilt_orientation(pitch: float, roll: float, tilts: np.ndarray) -> np.ndarray:
    """Return the yaw, pitch and roll [..., 3] of Rx(pitch) Rz(roll) Rx(tilt), for `tilts` [...]."""
    right, down, ahead = np.array(compute_camera_axes(0.0, pitch, roll))
    orientations = to_spherical(np.cos(tilts)[..., None] * ahead - np.sin(tilts)[..., None] * down)
    # The roll is measured from the chosen yaw's axes, so the result also holds straight up and down.
    yaws = orientations[..., 0]
    pitches = orientations[..., 1]
    along_right = right[0] * np.cos(yaws) - right[2] * np.sin(yaws)
    along_up = (right[0] * np.sin(yaws) + right[2] * np.cos(yaws)) * np.sin(pitches) + right[1] * np.cos(pitches)
    orientations[..., 2] = np.arctan2(along_up, along_right)
    return orientations


def to_spherical(offsets: np.ndarray) -> np.ndarray:
    """Return the yaw, pitch and length [..., 3] of offsets [..., 3]."""
    x = offsets[..., 0]
    y = offsets[..., 1]
    z = offsets[..., 2]
    level = np.hypot(x, z)
    return np.stack([np.arctan2(0 - x, 0 - z), np.arctan2(y, level), np.hypot(level, y)], -1)
