"""Reads VLN-CE's `*_gt` files, and checks that they demonstrate the episodes that they are paired with.

Ids and start positions are the same across releases, so the wrong ground truth would otherwise score silently.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from wayfare.actions import FORWARD, LEFT, LOOK_DOWN, RIGHT
from wayfare.tasks.continuous.readers import Point
from wayfare.tasks.episodes import Episode, GroundTruth
from wayfare.utils.files import parse_json_mapping

_MAX_START_OFFSET = 1.0
_MAX_GOAL_OFFSET = 3.0
"""VLN-CE's success distance, in meters. The published demonstrations end within 0.5."""
_STEP_LENGTH = 0.25
_STEP_LENGTH_TOLERANCE = 1e-4
_HEADING_TOLERANCE = 3.0
"""Degrees. A step that slides along a wall and keeps its length to within the tolerance deviates by under 2."""


class _Truth(msgspec.Struct):
    locations: Annotated[list[Point], msgspec.Meta(min_length=1)]
    actions: list[Annotated[int, msgspec.Meta(ge=0, le=LOOK_DOWN)]] = []


def read_truth(content: bytes, path: Path) -> dict[str, GroundTruth]:
    """Read a `*_gt` file, by episode id."""
    stored = parse_json_mapping(content, _Truth, path)
    return {key: GroundTruth(locations=truth.locations, actions=truth.actions) for key, truth in stored.items()}


def find_truth_mismatch(episodes: Sequence[Episode], turn_degrees: float | None, source: str) -> str | None:
    """Describe the first episode whose `truth` is not a demonstration of it, or return None.

    Args:
        episodes: Episodes with their `truth` attached.
        turn_degrees: The angle of a turn in the ground-truth actions, if it is known.
        source: Names the episode file.

    Returns:
        A phrase whose subject is the ground-truth file.
    """
    for episode in episodes:
        truth = episode.truth
        label = f"episode {episode.id} of {source}"
        if not truth or math.dist(truth.locations[0], episode.start_position) >= _MAX_START_OFFSET:
            return f"has no `locations` that begin where {label} does"
        if turn_degrees and (angle := _measure_heading_offset(episode, truth, turn_degrees)):
            return f"has `actions` for a start heading {abs(angle):.0f} degrees from that of {label}"
    missed = list_missed_goals(episodes)
    if 2 * len(missed) > len(episodes):
        return f"has `locations` that end far from the goal of episode {missed[0].id} of {source}, and of most others"
    return None


def list_missed_goals(episodes: Sequence[Episode]) -> list[Episode]:
    """Return the episodes whose ground truth ends over 3 m from their goal. A human follower may do that."""
    return [
        episode
        for episode in episodes
        if episode.truth
        and episode.goals
        and not episode.targets
        and episode.role != "follower"
        and min(math.dist(episode.truth.locations[-1], goal) for goal in episode.goals) > _MAX_GOAL_OFFSET
    ]


def _measure_heading_offset(episode: Episode, truth: GroundTruth, turn_degrees: float) -> float:
    """Return the degrees by which all unobstructed steps deviate from what the actions predict, or else 0.

    Deviations that vary, or that could come from another turn angle, are no evidence about the start heading.
    """
    if truth.actions.count(FORWARD) != len(truth.locations) - 1:
        return 0.0
    offsets: dict[int, float] = {}
    turn_count = 0
    index = 0
    for action in truth.actions:
        if action == LEFT:
            turn_count += 1
        elif action == RIGHT:
            turn_count -= 1
        elif action == FORWARD:
            x = truth.locations[index + 1][0] - truth.locations[index][0]
            z = truth.locations[index + 1][2] - truth.locations[index][2]
            index += 1
            if abs(math.hypot(x, z) - _STEP_LENGTH) < _STEP_LENGTH_TOLERANCE:
                angle = math.degrees(math.atan2(-x, -z) - episode.start_yaw) - turn_count * turn_degrees
                offsets[turn_count] = math.remainder(angle, 360)
                if abs(offsets[turn_count]) < _HEADING_TOLERANCE:
                    return 0.0
    if len(offsets) < 2 and 0 not in offsets:
        return 0.0
    first, *others = offsets.values()
    return first if all(abs(math.remainder(other - first, 360)) < _HEADING_TOLERANCE for other in others) else 0.0
