"""A trajectory whose frames and labels are read from `traj_data` files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image

from wayfare.data.demonstrations.labels import PixelGoals
from wayfare.data.demonstrations.lerobot import layout
from wayfare.data.demonstrations.trajectories import StepIndices, Trajectory
from wayfare.data.footage import resolve_sensor
from wayfare.data.video.decoding import read_image
from wayfare.envs.types import ImageBatch
from wayfare.errors import InputError
from wayfare.geometry.body_frame import get_sensor
from wayfare.sim import Camera, Sensor

if TYPE_CHECKING:
    import torch


@dataclass(kw_only=True, eq=False)
class StoredTrajectory(Trajectory):
    """One episode of a stored dataset. Its images can be resized, but only the stored camera poses are available."""

    directory: Path
    episode_index: int
    camera: Camera
    """The camera of the stored images."""
    suffix: str
    goals: dict[str, PixelGoals]
    """Labels by camera setting, in the pixels of `camera`."""

    def frames(
        self,
        steps: StepIndices = slice(None),
        sensors: Sequence[Sensor | str] = ("rgb",),
        look_down: float = 0,
        device: "str | torch.device" = "cpu",
    ) -> dict[str, ImageBatch]:
        resolved_sensors = [resolve_sensor(self.task, sensor, self.directory) for sensor in sensors]
        frames = {
            sensor.name: self._read_frames(self._resolve_indices(steps), sensor, look_down)
            for sensor in resolved_sensors
        }
        if str(device) == "cpu":
            return frames
        import torch

        return {name: torch.as_tensor(array, device=device) for name, array in frames.items()}

    def pixel_goals(self, steps: StepIndices = slice(None), look_down: float = 30) -> PixelGoals:
        sensor = get_sensor(self.task, "rgb")
        self._check_sensor(sensor)
        camera_setting = layout.format_camera_setting(sensor.height, look_down)
        if camera_setting not in self.goals:
            raise InputError(
                f"{layout.get_table_path(self.directory, self.episode_index)} has no column "
                f"`{layout.GOAL_COLUMN}.{camera_setting}`. "
                f"Set `look_down` to match an available setting: {', '.join(self.goals)}."
            )
        pixels, ahead = (column[self._resolve_indices(steps)] for column in self.goals[camera_setting])
        scale = sensor.camera.width / self.camera.width, sensor.camera.height / self.camera.height
        return PixelGoals(np.where(pixels < 0, -1, ((pixels + 0.5) * scale).astype(int)), ahead)

    def _check_sensor(self, sensor: Sensor) -> None:
        requested = sensor.camera
        stored = self.camera
        has_same_aspect = abs(requested.height - requested.width * stored.height / stored.width) < 1
        if any(sensor.mount[1:]) or sensor.output == "semantic" or requested.hfov != stored.hfov or not has_same_aspect:
            raise InputError(
                f"{self.directory} has color and depth images from a forward-facing {stored}, "
                f"so it cannot provide sensor {sensor.name!r} with a {requested}. "
                "Use the stored field of view and aspect ratio, or train on a collection."
            )

    def _read_frames(self, steps: np.ndarray, sensor: Sensor, look_down: float) -> np.ndarray:
        self._check_sensor(sensor)
        image_directory = layout.get_image_directory(
            self.directory, self.episode_index, sensor.output, layout.format_camera_setting(sensor.height, look_down)
        )
        is_color = sensor.output == "rgb"
        size = (sensor.camera.width, sensor.camera.height)
        frames = np.empty((len(steps), *size[::-1], 3 if is_color else 1), np.uint8 if is_color else np.float32)
        for frame, step in zip(frames, steps.tolist(), strict=True):
            path = image_directory / layout.get_image_name(self.episode_index, step, self.suffix if is_color else "png")
            image = read_image(path) if is_color else _read_depth_image(path)
            if image.shape[:2] != (self.camera.height, self.camera.width):
                raise InputError(
                    f"{path} is not {self.camera.width}×{self.camera.height}, as the others are. Replace it."
                )
            # Interpolating depth would create false surfaces at edges.
            resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA if is_color else cv2.INTER_NEAREST_EXACT)
            frame[:] = resized.reshape(frame.shape)
        if is_color:
            return frames
        depth_range = sensor.depth_range
        frames = frames.clip(depth_range.low, depth_range.high)
        return (frames - depth_range.low) / (depth_range.high - depth_range.low) if depth_range.normalize else frames


def _read_depth_image(path: Path) -> np.ndarray:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            if not image.mode.startswith("I"):
                raise ValueError("it is not 16-bit grayscale")
            return np.array(image, np.float32) / 1000
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as depth in millimeters: {error}. Replace it.") from None
