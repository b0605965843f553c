"""Turning points, the paths through them, and the candidates at each step. Indices count from a shot's first frame."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from wayfare.data.tours.camera_path import CameraPath
from wayfare.data.tours.config import TourConfig
from wayfare.sim.angles import wrap_angle

_WINDOW_SECONDS = 2.0
"""The temporal radius of turn detection and of non-maximum suppression."""
_CLUSTER_DISTANCE = 1.0
"""Turning points within this arc length, in meters, are merged."""
_MIN_YAW_RATE = math.radians(10)
"""A turn lasts while the yaw rate exceeds this, in radians per second."""
_MIN_STEP_LENGTH = 0.5
_MIN_VIEWS = 4
_REVERSAL_ANGLE = math.radians(135)
_MIN_NEGATIVE_SEPARATION = math.radians(30)
_ODOMETRY_HORIZON_SECONDS = 5.0
"""The longest interval over which odometry poses are accurate enough to compare."""
_MAX_HEIGHT_DIFFERENCE = 1.0


class TurningPoint(NamedTuple):
    """A large change of heading, including looking around without a change of direction."""

    start: int
    peak: int
    end: int
    angle: float
    """Radians to the left, from `start` to `end`."""


class TourRoute(NamedTuple):
    """A path's frames, and the negatives at each of them."""

    path: list[int]
    negatives: list[list[int]]
    is_registered: bool


def find_turns(camera_path: CameraPath, config: TourConfig) -> list[TurningPoint]:
    """Return the peaks of heading change, after non-maximum suppression in time and clustering in space."""
    yaws = camera_path.poses[:, 3]
    arc_lengths = camera_path.arc_lengths
    times = np.arange(len(camera_path.shot))
    window = config.seconds_to_frames(_WINDOW_SECONDS)
    radius = config.turns.spacing / 2
    window_starts = np.maximum(np.searchsorted(arc_lengths, arc_lengths - radius, "right") - 1, times - window).clip(0)
    window_ends = np.minimum(np.searchsorted(arc_lengths, arc_lengths + radius), times + window).clip(None, times[-1])
    yaw_ranges = np.array(
        [np.ptp(yaws[first : last + 1]) for first, last in zip(window_starts, window_ends, strict=True)]
    )
    yaw_rates = np.abs(np.gradient(yaws)) * config.fps
    is_candidate = yaw_ranges >= math.radians(config.turns.angle)
    peaks = []
    for frame in np.argsort(-yaw_ranges * yaw_rates, kind="stable").tolist():
        if is_candidate[frame] and yaw_rates[frame] > _MIN_YAW_RATE:
            peaks.append(frame)
            is_candidate[max(frame - window + 1, 0) : frame + window] = False
    peaks.sort()
    turns: list[TurningPoint] = []
    for cluster in (
        np.split(peaks, np.flatnonzero(np.diff(arc_lengths[peaks]) > _CLUSTER_DISTANCE) + 1) if peaks else ()
    ):
        start = int(cluster[0])
        end = int(cluster[-1])
        while (
            start > max(window_starts[cluster[0]], turns[-1].end if turns else 0) and yaw_rates[start] > _MIN_YAW_RATE
        ):
            start -= 1
        while end < window_ends[cluster[-1]] and yaw_rates[end] > _MIN_YAW_RATE:
            end += 1
        turns.append(
            TurningPoint(start, int(cluster[yaw_ranges[cluster].argmax()]), end, float(yaws[end] - yaws[start]))
        )
    return turns


def find_routes(camera_path: CameraPath, turns: list[TurningPoint], config: TourConfig) -> list[TourRoute]:
    """Return overlapping paths that each contain a decision. A path ends early at a reversal of direction."""
    waypoints = _select_waypoints(camera_path, turns, config.turns.spacing)
    is_reversal = np.abs(wrap_angle(np.diff(camera_path.poses[waypoints, 3]))) > _REVERSAL_ANGLE
    routes = []
    last_start = len(waypoints) - _MIN_VIEWS
    for first in sorted({*range(0, last_start + 1, config.turns.views // 2), *np.flatnonzero(is_reversal).tolist()}):
        ends = range(first + _MIN_VIEWS - 1, min(first + config.turns.views, len(waypoints)))
        if not ends:
            continue
        last = next((end for end in ends[:-1] if is_reversal[end]), ends[-1])
        path = waypoints[first : last + 1]
        next_waypoints = waypoints[last + 1 : last + 2]
        is_registered = camera_path.is_registered(path)
        negatives = [
            _select_negatives(camera_path, current_index, next_index, is_registered, config)
            for current_index, next_index in itertools.pairwise(path)
        ]
        if any(negatives):
            # At the last step the continuation of the video is a negative, so that stop is not the only candidate.
            other_negatives = (
                _select_negatives(camera_path, path[-1], next_waypoints[0], is_registered, config)
                if next_waypoints
                else []
            )
            usable = [
                frame for frame in next_waypoints if not is_registered or camera_path.is_registered([path[0], frame])
            ]
            negatives.append([*usable, *other_negatives][: config.turns.negatives])
            routes.append(
                TourRoute(
                    path,
                    [[frame for frame in step_negatives if frame not in path] for step_negatives in negatives],
                    is_registered,
                )
            )
    return [route for route in routes if any(route.negatives[:-1])]


def _select_waypoints(camera_path: CameraPath, turns: list[TurningPoint], spacing: float) -> list[int]:
    """Return the frame before each turn, and frames about `spacing` apart between them."""
    arc_lengths = camera_path.arc_lengths
    waypoints = [0]
    previous_turn_end = 0
    for start, end in [*((turn.start, turn.end) for turn in turns), (len(arc_lengths) - 1, len(arc_lengths) - 1)]:
        length = arc_lengths[start] - arc_lengths[waypoints[-1]]
        target_lengths = np.linspace(
            arc_lengths[waypoints[-1]], arc_lengths[start], max(round(length / spacing), 1) + 1
        )[1:-1]
        for frame in [
            *np.searchsorted(arc_lengths, target_lengths)
            .clip(previous_turn_end, max(start, previous_turn_end))
            .tolist(),
            start,
        ]:
            if arc_lengths[frame] - arc_lengths[waypoints[-1]] >= _MIN_STEP_LENGTH:
                waypoints.append(frame)
        previous_turn_end = end
    return waypoints


def _select_negatives(
    camera_path: CameraPath, current_index: int, positive: int, is_registered: bool, config: TourConfig
) -> list[int]:
    """Return frames near `current_index` whose headings differ from the positive's and from each other's."""
    poses = camera_path.poses
    turn_config = config.turns
    frame_distances = np.abs(np.arange(len(poses)) - current_index)
    is_comparable = (
        camera_path.pieces == camera_path.pieces[current_index]
        if is_registered
        else frame_distances <= config.seconds_to_frames(_ODOMETRY_HORIZON_SECONDS)
    )
    offsets = poses[:, :3] - poses[current_index, :3]
    distances = np.linalg.norm(offsets, axis=1)
    faces_away = np.abs(wrap_angle(poses[:, 3] - poses[positive, 3])) >= math.radians(turn_config.angle)
    is_near = (distances <= turn_config.radius) & (np.abs(offsets[:, 1]) < _MAX_HEIGHT_DIFFERENCE)
    frames = np.flatnonzero(is_comparable & faces_away & is_near & (frame_distances > 0))
    # Prefer negatives that resemble a real step: as far away as the positive, along their own heading. Otherwise a
    # candidate's distance alone would identify the positive.
    yaws = poses[frames, 3]
    steps = distances[positive] * np.column_stack([-np.sin(yaws), -np.cos(yaws)])
    frames = frames[np.argsort(np.linalg.norm(offsets[frames][:, [0, 2]] - steps, axis=1), kind="stable")]
    selected: list[int] = []
    while len(frames) and len(selected) < turn_config.negatives:
        selected.append(int(frames[0]))
        frames = frames[np.abs(wrap_angle(poses[frames, 3] - poses[frames[0], 3])) >= _MIN_NEGATIVE_SEPARATION]
    return selected
