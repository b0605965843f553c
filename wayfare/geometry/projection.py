"""Projects between color-image pixels and points in the body frame (meters forward, right and up from the base)."""

import math
from typing import NamedTuple

import numpy as np

from wayfare.errors import InputError
from wayfare.geometry.body_frame import compute_camera_axes_in_body, get_forward_sensor
from wayfare.tasks import Task

_FLOOR_HEIGHT_OFFSETS = np.linspace(0.1, -0.3, 17)
"""Candidate heights in meters of the rendered floor relative to the navmesh, which usually lies above it."""
_MAX_REPROJECTION_ERROR = 0.1


class Pixel(NamedTuple):
    """A column `u` and a row `v` of the color image, from the top left."""

    u: int
    v: int


class Lens:
    """Projection for a task's color and depth cameras, which share a pose but may differ in size and field of view.

    Raises:
        InputError: If `rgb` or `depth` is missing, or their mounts differ or fail `get_forward_sensor`.
    """

    def __init__(self, task: Task) -> None:
        color = get_forward_sensor(task, "rgb")
        depth = get_forward_sensor(task, "depth")
        self._color_sensor = color
        self._depth_sensor = depth
        if color.mount != depth.mount:
            raise InputError("Pixel goals need `rgb` and `depth` at one height and pitch. Use discrete mode.")
        self.origin = np.array([0, 0, color.height])
        """[3]: the cameras' position in the body frame."""
        self._size = np.array([color.camera.width, color.camera.height])

    def contains_pixels(self, pixels: np.ndarray | Pixel) -> np.ndarray | np.bool_:
        """Return whether each of `pixels` [..., 2] is inside the color image."""
        return ((np.asarray(pixels) >= 0) & (np.asarray(pixels) < self._size)).all(-1)

    def normalize_pixel(self, pixel: Pixel) -> list[float]:
        """Return a pixel's center as fractions of the image's width and height."""
        return np.round(np.add(pixel, 0.5) / self._size, 4).tolist()

    def point(self, pixel: Pixel, depth: np.ndarray, pitch: float) -> np.ndarray | None:
        """Unproject a color pixel. A pixel without valid depth takes that of the nearest valid pixel.

        Args:
            pixel: The column and row in the color image.
            depth: [H, W, 1], the depth observation.
            pitch: The agent's look pitch in radians, positive upward. The mount's pitch is added.

        Returns:
            The point [3] in the body frame, or None if no pixel has valid depth.
        """
        ray = self._compute_rays(np.array(pixel))
        row, column = self._find_depth_pixels(ray)
        meters = self._to_meters(depth[row, column, 0])
        if math.isnan(meters):
            rows, columns = np.isfinite(self._to_meters(depth[..., 0])).nonzero()
            if not len(rows):
                return None
            nearest = np.hypot(rows - row, columns - column).argmin()
            meters = self._to_meters(depth[rows[nearest], columns[nearest], 0])
        return self.origin + meters * ray @ self._compute_axes(pitch)

    def aim(self, places: np.ndarray, depth: np.ndarray, pitch: float) -> np.ndarray:
        """Project navmesh points to the pixels that show the floor under them.

        Args:
            places: [N, 3], navmesh points in the body frame.
            depth: [H, W, 1], the depth observation, used to test occlusion.
            pitch: The agent's look pitch in radians, positive upward. The mount's pitch is added.

        Returns:
            int [N, 2], columns and rows, or -1 for a point that is not visible. `point` maps each pixel back to
            within 0.1 m horizontally.
        """
        floor_points = places[:, None] + _FLOOR_HEIGHT_OFFSETS[:, None] * [0, 0, 1]
        camera_points = (floor_points - self.origin) @ self._compute_axes(pitch).T
        slopes = camera_points[..., :2] / np.maximum(camera_points[..., 2:], 1e-6)
        pixels = np.floor(slopes * self._color_sensor.camera.focal_length + self._size / 2).astype(np.int64)
        rays = self._compute_rays(pixels)
        surface_offsets = (
            self._to_meters(depth[(*self._find_depth_pixels(rays), 0)])[..., None] * rays @ self._compute_axes(pitch)
        )
        errors = np.linalg.norm(self.origin + surface_offsets - floor_points, axis=-1)
        errors[~(self.contains_pixels(pixels) & (camera_points[..., 2] > 0) & (errors < _MAX_REPROJECTION_ERROR))] = (
            np.inf
        )
        best_pixels = pixels[np.arange(len(places)), errors.argmin(1)]
        return np.where(np.isfinite(errors.min(1))[:, None], best_pixels, -1)

    def _compute_axes(self, pitch: float) -> np.ndarray:
        return compute_camera_axes_in_body(0.0, pitch + math.radians(self._color_sensor.pitch))

    def _compute_rays(self, pixels: np.ndarray) -> np.ndarray:
        slopes = (pixels + 0.5 - self._size / 2) / self._color_sensor.camera.focal_length
        return np.concatenate([slopes, np.ones_like(slopes[..., :1])], -1)

    def _find_depth_pixels(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        camera = self._depth_sensor.camera
        size = np.array([camera.width, camera.height])
        pixels = np.clip(rays[..., :2] * camera.focal_length + size / 2, 0, size - 1).astype(np.int64)
        return pixels[..., 1], pixels[..., 0]

    def _to_meters(self, readings: np.ndarray) -> np.ndarray:
        """Convert sensor readings to meters. Invalid pixels, which read as the minimum depth, become NaN."""
        depth_range = self._depth_sensor.depth_range
        meters = (
            depth_range.low + readings * (depth_range.high - depth_range.low) if depth_range.normalize else readings
        )
        return np.where(meters > depth_range.low + 1e-4, meters, np.nan)
