"""The observations of an agent's cameras."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wayfare.errors import InputError
from wayfare.sim.camera import Sensor
from wayfare.sim.navmesh.format import MAX_COORDINATE
from wayfare.sim.rendering import render
from wayfare.sim.scenes.scene import Scene


def validate_base_poses(poses: ArrayLike, slot_count: int) -> np.ndarray:
    """Return `poses` as float64 [slot_count, 5], or raise `InputError` if their shape or a value is invalid."""
    poses = np.asarray(poses, np.float64)
    if poses.shape != (slot_count, 5):
        raise InputError(
            f"poses must have shape [{slot_count}, 5]: x, y, z, yaw and pitch for each slot. Got {list(poses.shape)}."
        )
    if not (np.abs(poses) <= MAX_COORDINATE).all():
        raise InputError(f"poses must be finite and within ±{MAX_COORDINATE:,.0f}, got {np.abs(poses).max()}.")
    return poses


def render_sensors(
    scenes: Scene | Sequence[Scene], poses: ArrayLike, sensors: Sequence[Sensor], device: Any = "cpu"
) -> dict[str, Any]:
    """Return each sensor's frames at some poses, by name, exactly as an environment observes them.

    `poses` is [N, 5] as in a record: the base's x, y, z, then yaw and pitch. RGB is uint8 [N, H, W, 3], depth
    float32 [N, H, W, 1] after its `DepthRange`, and semantic int32 [N, H, W, 1]. On CUDA they are torch tensors.
    """
    # Sensors that differ only in their output are rendered in one pass.
    passes = defaultdict(list)
    for sensor in sensors:
        passes[sensor.camera, sensor.mount, sensor.depth_range].append(sensor)
    observations = {}
    for (camera, _, depth_range), group in passes.items():
        camera_poses = group[0].compute_camera_poses(poses)
        frames = render(
            scenes, camera, camera_poses, device, outputs={sensor.output for sensor in group}, depth_range=depth_range
        )
        for sensor in group:
            images = getattr(frames, sensor.output)
            observations[sensor.name] = images if sensor.output == "rgb" else images[..., None]
    return observations
