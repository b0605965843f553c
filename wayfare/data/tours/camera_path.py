"""One continuous camera path per shot: reconstructed poses where available, and visual odometry elsewhere."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

from wayfare.data.tours.config import TourConfig
from wayfare.data.tours.merging import Reconstruction, compute_upright_poses
from wayfare.data.tours.shots import get_image_name
from wayfare.data.tours.trajectories import TourView
from wayfare.data.video.visual_odometry import FrameMotion, integrate_motions
from wayfare.sim.angles import wrap_angle
from wayfare.sim.polylines import compute_arc_lengths

UNREGISTERED = -1
_MAX_GAP_SECONDS = 0.5
"""Gaps in a reconstruction up to this duration are interpolated."""
_OUTLIER_DISTANCE = 0.5
"""A camera farther than this from the median of its neighbors, in meters, is an outlier."""


@dataclass(frozen=True, eq=False)
class CameraPath:
    """A shot's camera poses. All indices are relative to the shot's first frame."""

    shot: range
    poses: np.ndarray
    """[N, 5], with the yaw unwrapped."""
    pieces: np.ndarray
    """[N]: the reconstruction that registered each frame, or UNREGISTERED. Poses are consistent within one."""

    @functools.cached_property
    def arc_lengths(self) -> np.ndarray:
        """[N]: the cumulative path length in meters."""
        return compute_arc_lengths(self.poses[:, :3])

    def is_registered(self, indices: Sequence[int]) -> bool:
        """Return whether a single reconstruction registered all of `indices`."""
        reconstructions = set(self.pieces[list(indices)].tolist())
        return len(reconstructions) == 1 and UNREGISTERED not in reconstructions

    def build_views(self, indices: Sequence[int], has_poses: bool) -> tuple[TourView, ...]:
        """Return the frames at `indices` in their stored form."""
        poses = self.poses[list(indices)]
        poses[:, 3] = wrap_angle(poses[:, 3])
        return tuple(
            TourView(self.shot[index], get_image_name(self.shot[index]), tuple(pose) if has_poses else None)
            for index, pose in zip(indices, poses.round(4).tolist(), strict=True)
        )


def stitch_camera_path(
    shot: range, motions: Sequence[FrameMotion], reconstructions: Sequence[Reconstruction], config: TourConfig
) -> CameraPath:
    """Concatenate a shot's reconstructions and odometry segments. `motions` covers all the video's frames."""
    odometry_poses = integrate_motions([FrameMotion(), *motions[shot.start + 1 : shot.stop]], config.speed / config.fps)
    local_poses = odometry_poses.copy()
    reconstruction_indices = np.full(len(shot), UNREGISTERED)
    for index, reconstruction in enumerate(reconstructions):
        frames, poses = _clean_poses(reconstruction, config)
        local_poses[frames - shot.start] = poses
        reconstruction_indices[frames - shot.start] = index
    poses = local_poses.copy()
    transforms = {}
    starts = [0, *(np.flatnonzero(np.diff(reconstruction_indices)) + 1).tolist()]
    for start, stop in zip(starts, [*starts[1:], len(shot)], strict=True):
        source_index = reconstruction_indices[start]
        # A reconstruction that recurs keeps its first transform, so that its poses stay mutually consistent.
        if source_index == UNREGISTERED or source_index not in transforms:
            before = max(start - 1, 0)
            target_pose = (
                _transform_poses(odometry_poses[[start]], odometry_poses[before], poses[before])[0]
                if start
                else np.zeros(5)
            )
            transforms[source_index] = local_poses[start], target_pose
        poses[start:stop] = _transform_poses(local_poses[start:stop], *transforms[source_index])
    poses[:, 3] = np.unwrap(poses[:, 3])
    return CameraPath(shot, poses, reconstruction_indices)


def _transform_poses(poses: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Apply to `poses` [N, 5] the translation and yaw rotation that map `source` to `target`."""
    yaw_offset = target[3] - source[3]
    positions = Rotation.from_rotvec([0, yaw_offset, 0]).apply(poses[:, :3] - source[:3]) + target[:3]
    return np.column_stack([positions, poses[:, 3] + yaw_offset, poses[:, 4]])


def _clean_poses(reconstruction: Reconstruction, config: TourConfig) -> tuple[np.ndarray, np.ndarray]:
    """Return a reconstruction's frames and poses, with outliers removed and short gaps interpolated."""
    frames = np.array(list(reconstruction.cameras))
    poses = compute_upright_poses(reconstruction, config.fps, config.speed)
    median_positions = median_filter(poses[:, :3], (5, 1), mode="nearest")
    is_inlier = np.linalg.norm(poses[:, :3] - median_positions, axis=1) < _OUTLIER_DISTANCE
    frames = frames[is_inlier]
    poses = poses[is_inlier]
    all_frames = np.arange(frames[0], frames[-1] + 1)
    gaps = frames[np.searchsorted(frames, all_frames)] - frames[np.searchsorted(frames, all_frames, "right") - 1]
    filled_frames = all_frames[gaps <= config.seconds_to_frames(_MAX_GAP_SECONDS) + 1]
    return filled_frames, np.column_stack([np.interp(filled_frames, frames, column) for column in poses.T])
