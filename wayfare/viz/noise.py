"""Reproduces, from a record's seed, the corrupted frames and noisy sensor values that its agent observed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from wayfare.envs.corruption import Corruption, is_function_reference
from wayfare.envs.noise_config import NoiseConfig
from wayfare.envs.noise_sensors import SensorNoise
from wayfare.errors import InputError
from wayfare.geometry.body_frame import compute_body_axes
from wayfare.sim import Camera, Scene
from wayfare.sim.camera import DepthRange
from wayfare.sim.sensors import render_sensors
from wayfare.tasks import Record, Task
from wayfare.utils.files import convert_json
from wayfare.utils.versioning import Payload


class RecordedNoise:
    """The noise of one run.

    Args:
        task: The run's task.
        identity: The run's stored settings.
        corruption_function: The run's custom corruption. A stored name is never imported, since that runs code.

    Raises:
        InputError: `corruption_function` is not the run's.
    """

    def __init__(self, task: Task, identity: Payload, corruption_function: str | None = None) -> None:
        stored_name = convert_json(identity.get("corruption", ""), str, "The run's corruption")
        if corruption_function not in (None, stored_name):
            raise InputError(f"corruption is {corruption_function!r}, but the run used {stored_name or None!r}.")
        settings = convert_json(identity.get("noise", {}), dict[str, object], "The run's noise")
        distortion_file = settings.get("depth_distortion_file")
        config = convert_json(settings | {"depth_distortion_file": None}, NoiseConfig, "The run's noise")
        if distortion_file is not None:
            config = replace(config, depth_distortion_file=Path(str(distortion_file)))
        self.labels = config.describe_sources()
        """One line of text for each source of noise."""
        # On a graph, corruption applies to the 36 views of a viewpoint, which a video does not show.
        is_shown = not task.on_graph and bool(corruption_function or not is_function_reference(stored_name))
        corruption = Corruption.from_name(stored_name) if stored_name and is_shown else None
        if stored_name:
            self.labels.append(f"corruption {stored_name.rpartition('/')[2]}{'' if corruption else ' (not shown)'}")
        self.cache_key = " ".join([*self.labels, corruption.cache_key] if corruption else self.labels)
        """A text that changes if the displayed noise does."""
        sensors = tuple(replace(sensor, depth_range=_to_metric_range(sensor.depth_range)) for sensor in task.sensors)
        self._task = replace(task, sensors=sensors)
        self._config = config
        self._corruption = corruption

    def render_observed_frames(
        self, scene: Scene, record: Record, indices: Sequence[int], output: str, camera: Camera
    ) -> np.ndarray | None:
        """Return the noisy frames of the task's first `output` sensor, resized for `camera`, or None if it is clean.

        RGB is uint8 [N, H, W, 3], and depth is float32 [N, H, W] in meters.
        """
        sensor = next((candidate for candidate in self._task.sensors if candidate.output == output), None)
        if sensor is None or not (self._corruption if output == "rgb" else self._config.depth is not None):
            return None
        # The distortion file is read only for depth, so other videos do not need it.
        noise = SensorNoise(self._task, self._config if output == "depth" else NoiseConfig(), self._corruption)
        frames = render_sensors(scene, record.poses[indices], [noise.get_render_sensor(sensor)])
        noise.apply_to_frames(frames, [record.seed] * len(indices), np.array(indices))
        interpolation = cv2.INTER_LINEAR if output == "rgb" else cv2.INTER_NEAREST
        size = (camera.width, camera.height)
        return np.array([cv2.resize(frame, size, interpolation=interpolation) for frame in frames[sensor.name]])

    def compute_observed_poses(self, record: Record) -> np.ndarray | None:
        """Return float64 [T + 1, 5]: the poses that `gps` and `compass` reported, or None if those are exact."""
        if not (self._config.gps or self._config.compass):
            return None
        noise = SensorNoise(self._task, NoiseConfig(gps=self._config.gps, compass=self._config.compass), None)
        errors = noise.sample_odometry_errors([record.seed] * len(record.poses), np.arange(len(record.poses)))
        poses = record.poses.astype(np.float64)
        poses[:, :3] += errors[:, :3] @ compute_body_axes(poses[0, 3])
        poses[:, 3] += errors[:, 3]
        return poses


def _to_metric_range(limits: DepthRange) -> DepthRange:
    return replace(limits, normalize=False)
