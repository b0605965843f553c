"""The body frame: its origin is the agent's base, and its axes are meters forward, right and up.

The GPS frame is the body frame at the start of the episode. Yaw and pitch are in radians, positive left and up.
"""

import math

import numpy as np

from wayfare.errors import InputError
from wayfare.sim import Sensor
from wayfare.sim.angles import compute_camera_axes, wrap_angle
from wayfare.tasks import Task

_UNSUPPORTED_MOUNT_FIELDS = ("forward", "left", "yaw", "roll")


def get_sensor(task: Task, name: str) -> Sensor:
    """Return the task's sensor called `name`, or raise `InputError`."""
    for sensor in task.sensors:
        if sensor.name == name:
            return sensor
    raise InputError(f"{task.name} has no sensor {name!r}, which this agent requires. Add it to the task's `sensors`.")


def get_forward_sensor(task: Task, name: str) -> Sensor:
    """Like `get_sensor`, for code that unprojects pixels and supports only a mount's `height` and `pitch`."""
    sensor = get_sensor(task, name)
    unsupported = [f"{field}={getattr(sensor, field)}" for field in _UNSUPPORTED_MOUNT_FIELDS if getattr(sensor, field)]
    if not sensor.camera.is_pinhole:
        unsupported.append(f"projection={sensor.camera.projection!r}")
    if unsupported:
        raise InputError(
            f"This agent or command requires a pinhole camera above the base, facing ahead, but sensor {name!r} has "
            f"{', '.join(unsupported)}. Change only its height and pitch."
        )
    return sensor


def compute_body_axes(yaw: float) -> np.ndarray:
    """Return [3, 3]: the body's forward, right and up axes as rows in the world frame."""
    right, _, forward = compute_camera_axes(yaw, 0.0)
    return np.array([forward, right, (0, 1, 0)])


def compute_camera_axes_in_body(yaw: float, pitch: float) -> np.ndarray:
    """Return [3, 3]: a rotated camera's right, down and forward axes as rows in the body frame."""
    return np.array([(-z, x, y) for x, y, z in compute_camera_axes(yaw, pitch)])


def from_body(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Transform points from the body frame to the world frame.

    Args:
        points: [..., 3], meters forward, right and up.
        pose: The base's world x, y, z and yaw. Further entries are ignored.

    Returns:
        [..., 3], world coordinates.
    """
    return pose[:3] + points @ compute_body_axes(pose[3])


def to_body(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Transform points from the world frame to the body frame.

    Args:
        points: [..., 3], world coordinates.
        pose: The base's world x, y, z and yaw. Further entries are ignored.

    Returns:
        [..., 3], meters forward, right and up.
    """
    return (points - pose[:3]) @ compute_body_axes(pose[3]).T


def yaw_to_direction(yaw: float) -> np.ndarray:
    """Return the unit vector [2] in the GPS frame for a compass `yaw`."""
    return np.array([math.cos(yaw), -math.sin(yaw)])


def compute_bearing(offset: np.ndarray, yaw: float) -> float:
    """Return the angle in radians from `yaw` to a GPS-frame `offset`, positive to the left."""
    return wrap_angle(math.atan2(-offset[1], offset[0]) - yaw)
