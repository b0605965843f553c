"""Splits shots into clips, and merges the clips' reconstructions into gravity-aligned metric ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from wayfare.data.video.visual_odometry import FrameMotion
from wayfare.sim.angles import wrap_angle

_MIN_SHARED_FRAMES = 4
_MAX_ROTATION_ERROR = math.radians(3)
_MAX_ERROR_PER_DEPTH = 0.05
_MAX_ERROR_PER_SPREAD = 0.1
"""A shared camera's position may differ by a fraction of scene depth plus, for drift, a fraction of camera spread."""
_MIN_BASELINE_RATIO = 0.15
"""The camera spread, relative to scene depth, below which scale is estimated from depths instead."""
_MIN_FRAMES = 10
_MIN_RUN_LENGTH = 4
_FOV_RANGE = 20, 140
_MAX_STEP_FACTOR = 5
"""The maximum displacement per frame, as a multiple of its 80th percentile."""
_BASE_YAW_TOLERANCE = math.radians(12)
_TRACKED_YAW_TOLERANCE = math.radians(0.5)
_UNTRACKED_YAW_TOLERANCE = math.radians(30)
"""The allowed yaw difference from optical flow: a constant, plus an amount per tracked or untracked frame."""
_MAX_MEDIAN_RESIDUAL = 0.25


class RegisteredCamera(NamedTuple):
    """A camera in a reconstruction's own axes and units."""

    centre: list[float]
    rotation: list[float]
    """World from camera, as x, y, z, w. The camera's x is right, y down and z ahead."""
    depth: float
    """The median depth of the points that it sees."""


class Reconstruction(NamedTuple):
    """A reconstruction: frames whose poses are known relative to each other."""

    model: str
    """The directory of its COLMAP model, or of its largest part's."""
    fov: float
    """The field of view along the longer image side, in degrees."""
    cameras: dict[int, RegisteredCamera]


def split_overlapping(indices: range, max_length: int, overlap: int) -> list[range]:
    """Cover `indices` with equal windows of at most `max_length`, which overlap by at least `overlap`."""
    count = max(math.ceil((len(indices) - overlap) / max(max_length - overlap, 1)), 1)
    size = math.ceil((len(indices) - overlap) / count) + overlap
    return [indices[start : start + size] for start in np.linspace(0, len(indices) - size, count).round().astype(int)]


def select_consistent_parts(
    reconstruction: Reconstruction, motions: Sequence[FrameMotion], fov: float
) -> list[Reconstruction]:
    """Split a reconstruction into parts that agree with `motions`, which were estimated with field of view `fov`.

    COLMAP can register a segment to a similar-looking room. The camera then jumps there and back, in disagreement
    with optical flow, so that segment becomes a separate part.
    """
    if len(reconstruction.cameras) < _MIN_FRAMES or not _FOV_RANGE[0] < reconstruction.fov < _FOV_RANGE[1]:
        return []
    frames = list(reconstruction.cameras)
    centers, rotations, _ = _get_camera_arrays(reconstruction, frames)
    fast_step = np.percentile(np.linalg.norm(np.diff(centers, axis=0), axis=1) / np.diff(frames), 80)

    def compute_residual(before: int, after: int) -> float:
        """Return the disagreement with optical flow between two cameras, where 1 is the tolerance."""
        step_motions = motions[frames[before] + 1 : frames[after] + 1]
        if math.dist(centers[before], centers[after]) > _MAX_STEP_FACTOR * fast_step * len(step_motions):
            return math.inf
        yaws = np.array([motion.yaw for motion in step_motions]) * reconstruction.fov / fov
        tolerance = (
            _BASE_YAW_TOLERANCE
            + np.abs(yaws).sum() / 5
            + sum(_TRACKED_YAW_TOLERANCE if motion.is_valid else _UNTRACKED_YAW_TOLERANCE for motion in step_motions)
        )
        return abs(wrap_angle((rotations[before].inv() * rotations[after]).as_rotvec()[1] + yaws.sum())) / tolerance

    residuals = np.array([compute_residual(index, index + 1) for index in range(len(frames) - 1)])
    parts: list[list[int]] = []
    for run in np.split(np.arange(len(frames)), np.flatnonzero(residuals > 1) + 1):
        if len(run) >= _MIN_RUN_LENGTH and np.median(residuals[run[:-1]]) < _MAX_MEDIAN_RESIDUAL:
            if matching_part := next((part for part in parts[::-1] if compute_residual(part[-1], run[0]) <= 1), None):
                matching_part += run.tolist()
            else:
                parts.append(run.tolist())
    part_frames = [[frames[index] for index in part] for part in parts if len(part) >= _MIN_FRAMES]
    return [
        reconstruction._replace(cameras={frame: reconstruction.cameras[frame] for frame in part})
        for part in part_frames
    ]


def merge_reconstructions(reconstructions: Sequence[Reconstruction]) -> list[Reconstruction]:
    """Merge reconstructions that agree on their shared frames, depth-first from the largest. Results are disjoint."""
    unmerged = sorted(reconstructions, key=lambda reconstruction: -len(reconstruction.cameras))
    merged: list[Reconstruction] = []
    assigned_frames: set[int] = set()
    while unmerged:
        root = unmerged.pop(0)
        stack = [root]
        cameras = dict(root.cameras)
        while stack:
            candidates = (
                (index, _align_reconstruction(reconstruction, stack[-1]))
                for index, reconstruction in enumerate(unmerged)
            )
            if match := next(((index, reconstruction) for index, reconstruction in candidates if reconstruction), None):
                del unmerged[match[0]]
                stack.append(match[1])
                cameras = match[1].cameras | cameras
            else:
                stack.pop()
        new_cameras = {frame: cameras[frame] for frame in sorted(cameras.keys() - assigned_frames)}
        if len(new_cameras) >= _MIN_FRAMES:
            merged.append(root._replace(cameras=new_cameras))
            assigned_frames.update(new_cameras)
    return sorted(merged, key=lambda reconstruction: min(reconstruction.cameras))


def compute_upright_poses(reconstruction: Reconstruction, fps: float, speed: float) -> np.ndarray:
    """Return the poses [N, 5] of the registered frames, with y up, scaled so that the typical speed is `speed`."""
    frames = np.array(list(reconstruction.cameras))
    centers, rotations, _ = _get_camera_arrays(reconstruction, frames.tolist())
    right, down, forward = rotations.as_matrix().transpose(2, 0, 1)
    # Handheld cameras often pitch but rarely roll, so up is orthogonal to every right axis. Forward axes break ties.
    up = np.linalg.eigh(right.T @ right + 0.01 * forward.T @ forward)[1][:, 0]
    leveling_rotation, _ = Rotation.align_vectors([0, 1, 0], up if up @ down.sum(0) < 0 else -up)
    centers = leveling_rotation.apply(centers - centers[0])
    forward = leveling_rotation.apply(forward)
    lag = min(max(round(fps), 1), len(frames) // 2)
    speeds = np.linalg.norm(centers[lag:] - centers[:-lag], axis=1) * fps / (frames[lag:] - frames[:-lag])
    typical_speed = np.median(speeds[speeds >= 0.3 * np.percentile(speeds, 90)])
    yaws = np.unwrap(np.arctan2(-forward[:, 0], -forward[:, 2]))
    return np.column_stack([centers * speed / max(typical_speed, 1e-9), yaws, np.arcsin(forward[:, 1].clip(-1, 1))])


def _get_camera_arrays(
    reconstruction: Reconstruction, frames: Sequence[int]
) -> tuple[np.ndarray, Rotation, np.ndarray]:
    centers, rotations, depths = zip(*(reconstruction.cameras[frame] for frame in frames), strict=True)
    return np.array(centers), Rotation.from_quat(rotations), np.array(depths)


def _align_reconstruction(reconstruction: Reconstruction, anchor: Reconstruction) -> Reconstruction | None:
    """Transform `reconstruction` into the frame of `anchor`. Return None if they overlap too little or disagree."""
    shared = sorted(reconstruction.cameras.keys() & anchor.cameras.keys())
    if len(shared) < _MIN_SHARED_FRAMES:
        return None
    centers, rotations, depths = _get_camera_arrays(reconstruction, shared)
    anchor_centers, anchor_rotations, anchor_depths = _get_camera_arrays(anchor, shared)
    # The rotation comes from the orientations, because collinear camera centers leave it underdetermined.
    relative_rotations = anchor_rotations * rotations.inv()
    rotation = relative_rotations.mean()
    spread, anchor_spread = (np.sqrt(points.var(0).sum()) for points in (centers, anchor_centers))
    has_baseline = spread > _MIN_BASELINE_RATIO * np.median(depths)
    scale = anchor_spread / spread if has_baseline else np.median(anchor_depths / depths)
    offsets = anchor_centers - scale * rotation.apply(centers)
    translation = np.median(offsets, axis=0)
    rotation_errors = (relative_rotations * rotation.inv()).magnitude()
    position_errors = np.linalg.norm(offsets - translation, axis=1)
    max_position_error = _MAX_ERROR_PER_DEPTH * np.median(anchor_depths) + _MAX_ERROR_PER_SPREAD * anchor_spread
    if (
        np.percentile(rotation_errors, 80) > _MAX_ROTATION_ERROR
        or np.percentile(position_errors, 80) > max_position_error
    ):
        return None
    centers, rotations, depths = _get_camera_arrays(reconstruction, list(reconstruction.cameras))
    columns = scale * rotation.apply(centers) + translation, (rotation * rotations).as_quat(), scale * depths
    return reconstruction._replace(
        cameras=dict(
            zip(reconstruction.cameras, map(RegisteredCamera, *(column.tolist() for column in columns)), strict=True)
        )
    )
