"""Applies image corruption, depth noise and odometry noise to a batch of observations."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wayfare.envs.corruption import Corruption
from wayfare.envs.noise_config import NoiseConfig
from wayfare.envs.noise_depth import MAX_DEPTH, apply_redwood_noise, load_distortion_table
from wayfare.envs.noise_random import NoiseStream, sample_bits, sample_uniform
from wayfare.envs.types import ImageBatch, Observations
from wayfare.sim.camera import DepthRange, Sensor
from wayfare.tasks import Task

_METRIC_DEPTH_RANGE = DepthRange(0, MAX_DEPTH, normalize=False)


def _wrap_angles(angles: np.ndarray) -> np.ndarray:
    return ((angles + math.pi) % math.tau - math.pi).astype(np.float32)


class SensorNoise:
    """The noise of one task's sensors. It has no state, so videos reproduce it from a record's seed.

    In each method, `seeds` has the episode seed of each of N rows, and `action_indices` its number of executed actions.
    """

    def __init__(self, task: Task, config: NoiseConfig, corruption: Corruption | None) -> None:
        self.config = config
        self.corruption = corruption
        self._sensors = task.sensors
        self._distortion = None if config.depth is None else load_distortion_table(config.depth_distortion_file)

    def get_render_sensor(self, sensor: Sensor) -> Sensor:
        """Return the sensor whose frames `apply_to_frames` takes. As in Habitat, depth is clipped after the noise."""
        return sensor if self.config.depth is None else replace(sensor, depth_range=_METRIC_DEPTH_RANGE)

    def apply_to_frames(self, frames: Observations, seeds: Sequence[int], action_indices: np.ndarray) -> None:
        """Replace the RGB and depth entries of `frames`. Tensors are processed on the CPU, and stay tensors."""
        for index, sensor in enumerate(self._sensors):
            if sensor.name not in frames:
                continue
            if sensor.output == "rgb" and self.corruption:
                keys = [(seed, count, index) for seed, count in zip(seeds, action_indices.tolist(), strict=True)]
                frames[sensor.name] = self.corruption.apply(frames[sensor.name], keys)
            elif sensor.output == "depth" and self.config.depth is not None:
                bits = sample_bits(seeds, action_indices, NoiseStream.DEPTH, index + 1)[:, index]
                frames[sensor.name] = self._apply_depth_noise(frames[sensor.name], bits, sensor.depth_range)

    def sample_odometry_errors(self, seeds: Sequence[int], action_indices: np.ndarray) -> np.ndarray:
        """Return float64 [N, 4]: meters forward, right and up in the episode's start frame, and radians to the left."""
        from scipy.special import ndtri

        gps = ndtri(sample_uniform(seeds, action_indices, NoiseStream.GPS, 3)) * (self.config.gps or 0)
        compass = ndtri(sample_uniform(seeds, action_indices, NoiseStream.COMPASS, 1))
        return np.hstack([gps, compass * math.radians(self.config.compass or 0)])

    def apply_to_odometry(self, observations: Observations, seeds: Sequence[int], action_indices: np.ndarray) -> None:
        """Add one error to `gps`, `compass` and every observation derived from them, so that none reveals the truth."""
        if not (self.config.gps or self.config.compass) or "gps" not in observations:
            return
        errors = self.sample_odometry_errors(seeds, action_indices)
        forward, right, up, yaw = errors.T
        if "pointgoal_with_gps_compass" in observations:
            distances, angles = observations["pointgoal_with_gps_compass"].T
            # Points are complex numbers: forward + i * left.
            position_errors = (forward - 1j * right) * np.exp(-1j * observations["compass"][:, 0])
            offsets = (distances * np.exp(1j * angles) - position_errors) * np.exp(-1j * yaw)
            observations["pointgoal_with_gps_compass"] = np.stack([abs(offsets), np.angle(offsets)], 1, dtype="f4")
        observations["gps"] += errors[:, :2]
        if "gps_3d" in observations:
            observations["gps_3d"] += np.stack([right, up, -forward], 1)
        for name in ("compass", "heading"):
            if name in observations and self.config.compass:
                observations[name] = _wrap_angles(observations[name] + errors[:, 3:])

    def _apply_depth_noise(self, frames: ImageBatch, keys: np.ndarray, limits: DepthRange) -> ImageBatch:
        if not isinstance(frames, np.ndarray):
            return frames.new_tensor(self._apply_depth_noise(frames.cpu().numpy(), keys, limits))
        assert self._distortion is not None
        depth = apply_redwood_noise(frames[..., 0], keys, self.config.depth or 0, self._distortion)
        np.clip(depth, limits.low, limits.high, out=depth)
        if limits.normalize:
            depth -= np.float32(limits.low)
            depth /= np.float32(limits.high) - np.float32(limits.low)
        return depth[..., None]
