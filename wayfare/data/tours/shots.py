"""Samples a video's frames, and splits them into shots: segments without a cut."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from wayfare.data.tours.config import TourConfig
from wayfare.data.tours.stage_cache import StageCache
from wayfare.data.video.decoding import count_frames, read_frames
from wayfare.data.video.visual_odometry import FrameMotion, VisualOdometer
from wayfare.utils.files import write_atomically
from wayfare.utils.progress import ProgressBar

_JPEG_QUALITY = 95
_BLACK_LEVEL = 16
"""A frame is black if 99% of it is darker than this."""
_CUT_THRESHOLD = 0.3
_UNCONDITIONAL_CUT_THRESHOLD = 0.7
"""The histogram change of a cut: the first if the change is sudden and tracking failed, else the second."""
_SUDDEN_CHANGE_RATIO = 1.6
"""Relative to the mean change of the two adjacent frames. A fast pan raises all three."""
_MIN_SHOT_SECONDS = 2.0
_MIN_MOVING_FRACTION = 0.1
"""A shot with a smaller fraction of moving frames is a title card or a photograph."""


class FrameMeasurements(NamedTuple):
    """The measurements of one sampled frame."""

    motion: FrameMotion
    change: float
    """From 0 to 1, how much of the color histogram differs from the previous frame's."""
    sharpness: float
    is_black: bool


def get_image_name(frame: int) -> str:
    """Return the path of a frame's image, relative to its video's directory."""
    return f"frames/{frame:06d}.jpg"


def get_image_paths(directory: Path, frames: Iterable[int]) -> list[Path]:
    """Return the image paths of `frames` in a video's directory."""
    return [directory / get_image_name(frame) for frame in frames]


def compute_horizontal_fov(fov: float, image: np.ndarray) -> float:
    """Convert the field of view along the image's longer side to the horizontal one, in degrees."""
    return math.degrees(2 * math.atan(math.tan(math.radians(fov) / 2) * image.shape[1] / max(image.shape[:2])))


def sample_frames(video: Path, directory: Path, config: TourConfig) -> list[FrameMeasurements]:
    """Write a video's frames to `directory` and measure them, skipping cached frames."""
    stage: StageCache[int, FrameMeasurements] = StageCache(directory, "frames", config.fov, FrameMeasurements)
    length_stage: StageCache[str, int] = StageCache(directory, "length", None, int)

    def is_done(index: int) -> bool:
        return index in stage.results and (directory / get_image_name(index)).is_file()

    if "frames" not in length_stage.results or not all(map(is_done, range(length_stage.results["frames"]))):
        (directory / get_image_name(0)).parent.mkdir(exist_ok=True)
        with ProgressBar(stage.title, count_frames(video, config.fps), not config.quiet) as progress:
            previous = None
            for index, image in enumerate(read_frames(video, config.fps, config.side)):
                if not is_done(index):
                    bgr_image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
                    encoded = cv2.imencode(".jpg", bgr_image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
                    write_atomically(directory / get_image_name(index), encoded.tobytes())
                    stage.store_result(index, _measure_frame(previous, image, config.fov))
                previous = image
                progress.advance()
        length_stage.store_result("frames", index + 1)
    return [stage.results[index] for index in range(length_stage.results["frames"])]


def split_shots(frames: Sequence[FrameMeasurements], config: TourConfig) -> list[range]:
    """Return the shots in which the camera moves. Black frames and title cards are in none."""
    changes = np.array([frame.change for frame in frames])
    is_sudden = changes > _SUDDEN_CHANGE_RATIO * np.convolve(np.pad(changes, 1), [0.5, 0, 0.5], "valid")
    starts = [
        index
        for index, frame in enumerate(frames)
        if index == 0
        or frame.is_black != frames[index - 1].is_black
        or frame.change
        > (_CUT_THRESHOLD if is_sudden[index] and not frame.motion.is_valid else _UNCONDITIONAL_CUT_THRESHOLD)
    ]
    return [
        shot
        for shot in map(range, starts, [*starts[1:], len(frames)])
        if len(shot) > config.seconds_to_frames(_MIN_SHOT_SECONDS)
        and not frames[shot.start].is_black
        and np.mean([_is_moving(frames[index].motion) for index in shot[1:]]) >= _MIN_MOVING_FRACTION
    ]


def select_sharpest_frames(frames: Sequence[FrameMeasurements], shot: range, stride: int) -> list[int]:
    """Return one frame per `stride` frames of `shot`: the sharpest in a small window."""
    radius = stride // 6
    return [
        max(
            range(max(index - radius, shot.start), min(index + radius + 1, shot.stop)),
            key=lambda neighbor: frames[neighbor].sharpness,
        )
        for index in shot[::stride]
    ]


def _is_moving(motion: FrameMotion) -> bool:
    return abs(motion.yaw) + abs(motion.advance) > 0.003


def _measure_frame(previous: np.ndarray | None, image: np.ndarray, fov: float) -> FrameMeasurements:
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    sharpness = round(float(cv2.meanStdDev(cv2.Laplacian(gray, cv2.CV_16S))[1][0, 0]), 2)
    is_black = bool((gray < _BLACK_LEVEL).mean() > 0.99)
    if previous is None:
        return FrameMeasurements(FrameMotion(), 0.0, sharpness, is_black)
    odometer = VisualOdometer(compute_horizontal_fov(fov, image))
    odometer.step(previous)
    change = float(np.abs(_compute_color_histogram(image) - _compute_color_histogram(previous)).sum() / 2)
    return FrameMeasurements(odometer.step(image), round(change, 3), sharpness, is_black)


def _compute_color_histogram(image: np.ndarray) -> np.ndarray:
    counts = cv2.calcHist([np.ascontiguousarray(image[::4, ::4])], [0, 1, 2], None, [8] * 3, [0, 256] * 3)
    return counts / counts.sum()
