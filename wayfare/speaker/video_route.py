"""A route that is estimated from a monocular video."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from wayfare.actions import FORWARD, LEFT, RIGHT
from wayfare.data.video.decoding import read_frames
from wayfare.data.video.visual_odometry import FrameMotion as CameraMotion
from wayfare.data.video.visual_odometry import VisualOdometer, integrate_motions
from wayfare.errors import InputError
from wayfare.sim import Camera
from wayfare.sim.simulator import EmbodimentConfig
from wayfare.speaker.compression import RouteMotion
from wayfare.speaker.config import ViewConfig
from wayfare.speaker.routes import THUMBNAIL_CAMERA, RouteViews, SpeakerRoute, get_front_view_slices

VIDEO_FPS = 6
MAX_VIDEO_FRAMES = 1800

_WALKING_SPEED = 1.0
"""Assumed, in meters per second, because monocular video has no metric scale."""
_CAMERA_HEIGHT = 1.4
"""The assumed height of a handheld camera, in meters."""


class VideoRoute(SpeakerRoute):
    """A video or a directory of frames. Its motion is estimated by visual odometry, and discretized into actions.

    `hfov` is the camera's horizontal field of view in degrees.
    """

    def __init__(self, path: Path, hfov: float = 70.0) -> None:
        self.key = path.name
        self._path = path
        self._hfov = Camera(hfov=hfov).hfov
        odometer = VisualOdometer(hfov)
        thumbnails = []
        motions: list[CameraMotion] = []
        for frame in self._read_frames(side=160):
            if len(motions) == MAX_VIDEO_FRAMES:
                minutes = MAX_VIDEO_FRAMES // VIDEO_FPS // 60
                raise InputError(f"{path} is over the limit of {minutes} minutes. Trim it to a single route.")
            motions.append(odometer.step(frame))
            thumbnails.append(
                cv2.resize(frame, (THUMBNAIL_CAMERA.width, THUMBNAIL_CAMERA.height), interpolation=cv2.INTER_AREA)
            )
        if 2 * sum(motion.is_valid for motion in motions) < len(motions) - 1:
            raise InputError(f"Visual odometry failed on most frames of {path}. Use a steady video without cuts.")
        frame_poses = integrate_motions(motions, _WALKING_SPEED / VIDEO_FPS)
        self._actions, self._frame_indices = _discretize_poses(frame_poses, EmbodimentConfig())
        self.poses = frame_poses[self._frame_indices]
        self._thumbnails = np.array(thumbnails)

    def _read_frames(self, side: int) -> Iterator[np.ndarray]:
        return read_frames(self._path, VIDEO_FPS, side)

    @property
    def motion(self) -> RouteMotion:
        return RouteMotion.from_actions(self._actions, EmbodimentConfig())

    def render_thumbnails(self, indices: list[int]) -> np.ndarray:
        return self._thumbnails[self._frame_indices[indices]]

    def render_views(self, indices: list[int], view: ViewConfig) -> RouteViews:
        """Return the video's frames as the only view, scaled to fit and padded with black."""
        frame_indices = self._frame_indices[indices].tolist()
        frames = {
            frame_index: frame
            for frame_index, frame in enumerate(self._read_frames(view.height))
            if frame_index in frame_indices
        }
        height, width, _ = frames[frame_indices[0]].shape
        scale = min(view.height / height, 3 * view.width / width)
        camera = Camera(max(round(width * scale), 1), max(round(height * scale), 1), self._hfov)
        images = np.zeros((len(frame_indices), view.height, 3 * view.width, 3), np.uint8)
        front_views = images[:, *get_front_view_slices(images, camera)]
        front_views[:] = [
            cv2.resize(frames[frame_index], (camera.width, camera.height)) for frame_index in frame_indices
        ]
        return RouteViews(images, camera, self.poses[indices] + (0, _CAMERA_HEIGHT, 0, 0, 0), None)


def _discretize_poses(poses: np.ndarray, body: EmbodimentConfig) -> tuple[list[int], np.ndarray]:
    """Return actions that track poses [N, 5], and the frame index at the start and after each action.

    The remainder of each step and turn is carried over, so camera sway produces no turns.
    """
    actions: list[int] = []
    frame_indices = [0]
    degrees = 0.0
    meters = 0.0
    for frame_index, (before, after) in enumerate(itertools.pairwise(poses), 1):
        turn_count, degrees = _split_into_units(degrees + math.degrees(after[3] - before[3]), body.turn)
        step_count, meters = _split_into_units(meters + math.dist(before[:3], after[:3]), body.step)
        actions += [LEFT] * turn_count + [RIGHT] * -turn_count + [FORWARD] * step_count
        frame_indices += [frame_index] * (abs(turn_count) + step_count)
    frame_indices[-1] = len(poses) - 1 if actions else 0
    return actions, np.array(frame_indices)


def _split_into_units(amount: float, unit: float) -> tuple[int, float]:
    """Return the number of complete units in `amount`, rounded toward zero, and the remainder."""
    count = int(amount / unit)
    return count, amount - count * unit
