"""Unprojects depth frames to points relative to the camera."""

import math

import numpy as np

from wayfare.agents.base import ImageArray
from wayfare.agents.mapping import fusion
from wayfare.envs.observations import to_numpy
from wayfare.geometry.body_frame import compute_camera_axes_in_body, get_forward_sensor
from wayfare.tasks import Task

MAX_MAPPING_RANGE = 5.0
"""The maximum mapped depth in meters. Beyond it, samples are too sparse to form a continuous wall."""
_SAMPLED_WIDTH = 128


class DepthProjector:
    """Stores the latest depth frame, subsampled to about 128 columns at any camera resolution."""

    def __init__(self, task: Task) -> None:
        self.sensor = get_forward_sensor(task, "depth")
        camera = self.sensor.camera
        stride = max(camera.width // _SAMPLED_WIDTH, 1)
        self._sample_slices = np.s_[stride // 2 :: stride, stride // 2 :: stride, 0]
        rows, columns = (np.arange(stride // 2, size, stride) + 0.5 for size in (camera.height, camera.width))
        self._normalized_coordinates = rows / camera.height, columns / camera.width
        right, up = np.meshgrid(columns - camera.width / 2, camera.height / 2 - rows)
        self._rays = np.stack([np.ones_like(up), right / camera.focal_length, up / camera.focal_length], -1)
        self._axes = np.eye(3)
        self._depth = np.zeros(up.shape, np.float32)
        self.endpoints = np.zeros(self._rays.shape)
        self.endpoint_types = np.zeros(up.shape, np.uint8)

    def update(self, frame: ImageArray, yaw: float, pitch: float) -> None:
        """Unproject a depth observation [H, W, 1] captured at `yaw` and `pitch` radians."""
        depth_range = self.sensor.depth_range
        depth = np.array(to_numpy(frame[self._sample_slices]), np.float32)
        self._depth = (
            depth_range.low + depth * np.float32(depth_range.high - depth_range.low) if depth_range.normalize else depth
        )
        right, down, forward = compute_camera_axes_in_body(yaw, pitch + math.radians(self.sensor.pitch))
        self._axes = np.array([forward, right, -down])
        far = min(depth_range.high - 1e-3, MAX_MAPPING_RANGE)
        fusion.unproject_depth(
            self._depth, self._rays, self._axes, depth_range.low + 1e-3, far, self.endpoints, self.endpoint_types
        )

    def get_mask_offsets(self, mask: np.ndarray) -> np.ndarray:
        """Return the offsets [N, 3] from the camera of the pixels in `mask` (any resolution), without outliers."""
        rows, columns = (
            (coordinates * size).astype(int)
            for coordinates, size in zip(self._normalized_coordinates, mask.shape, strict=True)
        )
        sampled_mask = mask[rows][:, columns]
        depth = self._depth[sampled_mask]
        rays = self._rays[sampled_mask]
        depth_range = self.sensor.depth_range
        is_valid = (depth > depth_range.low + 1e-3) & (depth < depth_range.high - 1e-3)
        if not is_valid.any() and depth_range.low:
            # The object is closer than the sensor's minimum depth.
            is_valid = depth <= depth_range.low + 1e-3
        depth = depth[is_valid]
        rays = rays[is_valid]
        if len(depth):
            # Mask edges overlap the background, so keep only the contiguous depth cluster that contains the median.
            sorted_depth = np.sort(depth)
            cluster_ids = np.concatenate([[0], np.cumsum(np.diff(sorted_depth) > 0.3)])
            cluster = sorted_depth[cluster_ids == cluster_ids[len(cluster_ids) // 2]]
            is_in_cluster = (depth >= cluster[0]) & (depth <= cluster[-1])
            depth = depth[is_in_cluster]
            rays = rays[is_in_cluster]
        return (rays * depth[:, None]) @ self._axes

    def get_column_ranges(self) -> np.ndarray:
        """Return the maximum horizontal range in meters of each sampled column, from left to right."""
        endpoints = self.endpoints[::4]
        return np.where(
            self.endpoint_types[::4] != fusion.INVALID, np.hypot(endpoints[..., 0], endpoints[..., 1]), 0
        ).max(0)
