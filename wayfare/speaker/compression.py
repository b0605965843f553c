"""Event-driven trajectory compression: actions are joined into segments, segments into events, and events are merged.

The keyframes are the start and the end of each event. Every action before STOP belongs to exactly one event.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wayfare.actions import FORWARD, LEFT, PARAMETRIZED_MOVES, RIGHT, STOP
from wayfare.errors import InputError
from wayfare.sim.simulator import EmbodimentConfig

MAX_ACTIONS = 10_000

_TOLERANCE = 1e-3
"""In meters or degrees. Measured motion differs from the nominal values by rounding error."""
_VISUAL_WEIGHT = 0.5
_GEOMETRIC_WEIGHT = 0.5
_DISTANCE_SCALE = 4.0
_ANGLE_SCALE = 180.0
"""This many degrees count as much motion as `_DISTANCE_SCALE` meters."""


@dataclass(frozen=True, kw_only=True)
class CompressionConfig:
    """How a route is segmented into events. The defaults are the paper's."""

    max_keyframes: int = 32
    """The maximum number of keyframes. They always include the start and the goal."""
    longest_run: float = 4.0
    """In meters. A longer straight segment is halved."""
    small_metres: float = 0.5
    """Consecutive small segments, of at most this many meters, are grouped into one event."""
    small_degrees: float = 30.0
    """The maximum turn angle of a small segment."""
    combo_parts: int = 6
    """The maximum number of small segments per event."""

    def __post_init__(self) -> None:
        if not self.max_keyframes >= 2:
            raise InputError(f"compression.max_keyframes must be >= 2, got {self.max_keyframes}.")
        if not self.combo_parts >= 1:
            raise InputError(f"compression.combo_parts must be >= 1, got {self.combo_parts}.")
        if not self.longest_run > 0:
            raise InputError(f"compression.longest_run must be > 0 meters, got {self.longest_run}.")


class ActionSegment(NamedTuple):
    """The actions in [start, stop): repeats of one move, with any camera tilts and questions between them."""

    start: int
    stop: int
    meters: float
    degrees: float
    """Left is positive."""


type Event = tuple[ActionSegment, ...]
"""The segments between two consecutive keyframes."""


class RouteMotion(NamedTuple):
    """The horizontal distance and the leftward turn of each of the T actions before STOP."""

    actions: np.ndarray
    meters: np.ndarray
    degrees: np.ndarray

    @classmethod
    def from_actions(cls, actions: ArrayLike, body: EmbodimentConfig) -> "RouteMotion":
        """Assume the body's nominal step size and turn angle for every action. Use this if there are no poses."""
        action_ids = _truncate_at_stop(actions)
        meters = np.where(action_ids == FORWARD, body.step, 0)
        degrees = np.select([action_ids == LEFT, action_ids == RIGHT], [body.turn, -body.turn])
        return cls(action_ids, meters, degrees)

    @classmethod
    def from_poses(cls, actions: ArrayLike, poses: np.ndarray) -> "RouteMotion":
        """Measure the motion from poses [T + 1, 5], so that a blocked move has zero distance."""
        action_ids = _truncate_at_stop(actions)
        float_poses = poses[: len(action_ids) + 1].astype(float)
        meters = np.linalg.norm(np.diff(float_poses[:, [0, 2]], axis=0), axis=1)
        return cls(action_ids, meters, np.degrees(np.diff(np.unwrap(float_poses[:, 3]))))

    @property
    def is_stationary(self) -> bool:
        """Whether the route has neither translation nor rotation."""
        return not ((self.meters > _TOLERANCE).any() or (np.abs(self.degrees) > _TOLERANCE).any())


def _truncate_at_stop(actions: ArrayLike) -> np.ndarray:
    action_ids = np.asarray(actions, np.int64)
    action_ids = action_ids[: np.append(action_ids == STOP, True).argmax()]
    if len(action_ids) > MAX_ACTIONS:
        raise InputError(
            f"A route has {len(action_ids):,} actions, over the limit of {MAX_ACTIONS:,}. Split the route."
        )
    return action_ids


def compress_trajectory(
    motion: RouteMotion, config: CompressionConfig, get_features: Callable[[list[int]], np.ndarray] | None = None
) -> list[Event]:
    """Segment a route into fewer than `config.max_keyframes` events.

    Args:
        motion: The route.
        config: The segmentation thresholds.
        get_features: Maps N pose indices to visual features [N, ...]. It is called only if events must be merged.
            With None, merging depends on motion only.

    Raises:
        InputError: If the route has no motion.
    """
    if motion.is_stationary:
        raise InputError("The route has no motion, so it cannot be described. It must move or turn.")
    events = _group_small_segments(segment_actions(motion, config), config)
    if len(events) < config.max_keyframes:
        return events
    return _merge_events(
        events, get_features(get_keyframe_indices(events)) if get_features else None, config.max_keyframes
    )


def get_keyframe_indices(events: Sequence[Event]) -> list[int]:
    """Return the pose index of each keyframe."""
    return [0, *(event[-1].stop for event in events)]


def group_events(segments: Sequence[ActionSegment], keyframes: ArrayLike) -> list[Event]:
    """Group a route's segments into the events between `keyframes`. This inverts `get_keyframe_indices`."""
    event_indices = np.searchsorted(keyframes, [segment.stop for segment in segments]).tolist()
    groups = itertools.groupby(zip(event_indices, segments, strict=True), lambda pair: pair[0])
    return [tuple(segment for _, segment in group) for _, group in groups]


def sum_event_motion(event: Event) -> tuple[float, float]:
    """Return an event's distance in meters, and its net leftward turn in degrees."""
    return sum(segment.meters for segment in event), sum(segment.degrees for segment in event)


def segment_actions(motion: RouteMotion, config: CompressionConfig) -> list[ActionSegment]:
    """Level 1: join repeated actions into segments, and halve long straight segments."""
    move_indices = np.flatnonzero(np.isin(motion.actions, (FORWARD, LEFT, RIGHT, *PARAMETRIZED_MOVES)))
    move_actions = motion.actions[move_indices]
    starts = move_indices[1:][
        (move_actions[1:] != move_actions[:-1]) | np.isin(move_actions[1:], PARAMETRIZED_MOVES)
    ].tolist()
    meters, degrees = ([0.0, *np.cumsum(values).tolist()] for values in (motion.meters, motion.degrees))

    def split_segment(start: int, stop: int) -> list[ActionSegment]:
        segment = ActionSegment(start, stop, meters[stop] - meters[start], degrees[stop] - degrees[start])
        if segment.meters <= config.longest_run + _TOLERANCE or stop - start < 2:
            return [segment]
        middle = (start + stop) // 2
        return split_segment(start, middle) + split_segment(middle, stop)

    return [
        segment for span in itertools.pairwise([0, *starts, len(motion.actions)]) for segment in split_segment(*span)
    ]


def _group_small_segments(segments: list[ActionSegment], config: CompressionConfig) -> list[Event]:
    """Level 2: group consecutive small segments into one event."""

    def is_small(segment: ActionSegment) -> bool:
        return (
            segment.meters <= config.small_metres + _TOLERANCE
            and abs(segment.degrees) <= config.small_degrees + _TOLERANCE
        )

    events: list[Event] = []
    for are_small, group in itertools.groupby(segments, is_small):
        group_segments = tuple(group)
        event_size = config.combo_parts if are_small else 1
        events += [group_segments[start : start + event_size] for start in range(0, len(group_segments), event_size)]
    return events


def _merge_events(events: list[Event], features: np.ndarray | None, max_keyframes: int) -> list[Event]:
    """Level 3: repeatedly drop the keyframe that differs least from its predecessor, until `max_keyframes` remain."""
    meters, degrees = np.cumsum([(0, 0), *map(sum_event_motion, events)], axis=0).T
    unit_features = (
        np.ones((len(meters), 1)) if features is None else features.reshape(len(meters), -1).astype(np.float32)
    )
    unit_features = unit_features / np.linalg.norm(unit_features, axis=1, keepdims=True).clip(min=1e-9)

    def compute_change(before: int, after: int) -> tuple[float, float]:
        motion_change = (meters[after] - meters[before]) / _DISTANCE_SCALE + math.fabs(
            degrees[after] - degrees[before]
        ) / _ANGLE_SCALE
        return 1 - float(unit_features[before] @ unit_features[after]), motion_change

    keyframes = list(range(len(meters)))
    changes = np.array([compute_change(*pair) for pair in itertools.pairwise(keyframes)]).T
    while len(keyframes) > max_keyframes:
        scores = (_VISUAL_WEIGHT, _GEOMETRIC_WEIGHT) / changes.max(1).clip(min=_TOLERANCE) @ changes
        # The goal keyframe is never dropped, so for the last pair the earlier keyframe is.
        dropped_index = min(int(scores.argmin()) + 1, len(keyframes) - 2)
        del keyframes[dropped_index]
        changes = np.delete(changes, dropped_index, axis=1)
        changes[:, dropped_index - 1] = compute_change(keyframes[dropped_index - 1], keyframes[dropped_index])
    return [tuple(itertools.chain(*events[first:last])) for first, last in itertools.pairwise(keyframes)]
