"""Tracks observed objects as small point clouds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

_VOXEL_SIZE = 0.08
_MAX_POINTS = 192
_MERGE_MARGIN = 0.15
"""The margin in meters added to an instance's bounding box when a detection is matched against it."""


@dataclass(eq=False)
class ObjectInstance:
    """One tracked object."""

    label: str
    attributes: Mapping[str, str]
    cloud: np.ndarray = field(default_factory=lambda: np.zeros((0, 5)))
    """[N, 5]: points, each with the horizontal unit vector toward the camera that observed it."""
    viewpoint: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """[3]: the camera position of the latest detection."""
    last_seen: int = -1
    """The frame index of the latest detection."""

    def find_nearest_point(self, point: np.ndarray) -> np.ndarray:
        """Return the cloud's point [3] that is horizontally nearest to `point`."""
        return self.cloud[np.square(self.cloud[:, :2] - point[:2]).sum(1).argmin(), :3]

    def compute_box_distance(self, other: "ObjectInstance") -> float:
        """Return the distance in meters between the two instances' axis-aligned bounding boxes."""
        points = self.cloud[:, :3]
        other_points = other.cloud[:, :3]
        return float(
            np.linalg.norm(
                np.maximum(points.min(0) - other_points.max(0), other_points.min(0) - points.max(0)).clip(min=0)
            )
        )


class ObjectMap:
    """Associates detections with instances by label, attributes and overlap, without ground-truth ids."""

    def __init__(self) -> None:
        self.instances: list[ObjectInstance] = []

    def add(
        self, label: str, attributes: Mapping[str, str], offsets: np.ndarray, camera: np.ndarray, frame: int
    ) -> ObjectInstance:
        """Merge a detection into the instance that it overlaps most, or create an instance.

        Args:
            label: The detected category.
            attributes: Attribute values by name. Only an instance with an equal label and attributes can match.
            offsets: [N, 3], the detected points relative to `camera`, with N >= 1.
            camera: [3], the camera position in the GPS frame.
            frame: The frame index.

        Returns:
            The updated or new instance.
        """
        offsets = offsets[:: len(offsets) // _MAX_POINTS + 1]
        view_directions = -offsets[:, :2] / np.hypot(offsets[:, :1], offsets[:, 1:2]).clip(min=1e-6)
        cloud = _downsample_cloud(np.hstack([offsets + camera, view_directions]))
        # Detections in the same frame are distinct objects, so they are never merged.
        candidates = [
            other
            for other in self.instances
            if (other.label, other.attributes) == (label, attributes) and other.last_seen != frame
        ]
        overlaps = [_count_overlapping_points(cloud, candidate.cloud) for candidate in candidates]
        if any(overlaps):
            instance = candidates[int(np.argmax(overlaps))]
        else:
            instance = ObjectInstance(label, attributes)
            self.instances.append(instance)
        instance.cloud = _downsample_cloud(np.vstack([cloud, instance.cloud]))
        instance.viewpoint = camera
        instance.last_seen = frame
        return instance


def _count_overlapping_points(points: np.ndarray, other_points: np.ndarray) -> int:
    """Count the `points` inside the padded bounding box of `other_points`."""
    return int(
        (
            (points[:, :3] > other_points[:, :3].min(0) - _MERGE_MARGIN)
            & (points[:, :3] < other_points[:, :3].max(0) + _MERGE_MARGIN)
        )
        .all(1)
        .sum()
    )


def _downsample_cloud(cloud: np.ndarray) -> np.ndarray:
    """Keep the first point per voxel, enlarging the voxels until at most `_MAX_POINTS` remain."""
    voxel_size = _VOXEL_SIZE
    while True:
        keys = np.floor(cloud[:, :3] / voxel_size).astype(np.int64) @ (1 << 40, 1 << 20, 1)
        cloud = cloud[np.unique(keys, return_index=True)[1]]
        if len(cloud) <= _MAX_POINTS:
            return cloud
        voxel_size *= 1.4
