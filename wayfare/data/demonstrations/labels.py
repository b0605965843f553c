"""Pixel-goal labels: the image position of a trajectory's upcoming path."""

import math
from typing import NamedTuple

import numpy as np

from wayfare.actions import LEFT, RIGHT
from wayfare.agents.vlm import Lens, to_body
from wayfare.sim.angles import wrap_angle

MAX_PATH_LENGTH = 4.0
"""The maximum path length in meters from a step to its goal."""
_MIN_GOAL_DISTANCE = 0.4
"""Meters. A follower treats a much nearer goal as already reached."""
_MAX_DETOUR_RATIO = 1.2
_DETOUR_SLACK = 0.25
"""The path to a goal is at most `_MAX_DETOUR_RATIO` times its Euclidean distance, plus this many meters."""
_MAX_TURN_ANGLE = math.radians(100)
"""A larger turn in place is a scan or a reversal, which a goal beyond it would skip."""
_LATERAL_MARGIN = 0.08
_NEAR_MARGIN = 0.15
"""The margins in meters of floor that should be visible on both sides of a goal, and in front of it."""


class PixelGoals(NamedTuple):
    """Labels for N steps. Both fields are -1 for a step without a goal."""

    pixels: np.ndarray
    """int [N, 2]: the column and row in the color image."""
    ahead: np.ndarray
    """int [N]: the number of steps until the trajectory reaches the goal."""

    @classmethod
    def create_empty(cls, count: int) -> "PixelGoals":
        """Return `count` labels that are all -1."""
        return cls(np.full((count, 2), -1), np.full(count, -1))


def find_candidate_steps(poses: np.ndarray, actions: np.ndarray, step: int) -> np.ndarray:
    """Return the later steps whose positions qualify as the goal at `step`, ignoring visibility."""
    x, y, z = poses[step, :3].tolist()
    start = (x, y, z)
    position = start
    candidates = []
    path_length = 0.0
    turn_angle = 0.0
    for later_step in range(step + 1, len(poses)):
        if actions[later_step - 1] in (LEFT, RIGHT):
            turn_angle += wrap_angle(float(poses[later_step, 3] - poses[later_step - 1, 3]))
            if abs(turn_angle) > _MAX_TURN_ANGLE:
                break
            continue
        previous_position = position
        position = poses[later_step, :3].tolist()
        turn_angle = 0.0
        path_length += math.dist(previous_position, position)
        if path_length > MAX_PATH_LENGTH:
            break
        euclidean_distance = math.dist(start, position)
        if (
            euclidean_distance > _MIN_GOAL_DISTANCE
            and path_length <= _MAX_DETOUR_RATIO * euclidean_distance + _DETOUR_SLACK
        ):
            candidates.append(later_step)
    return np.array(candidates, int)


def find_farthest_visible(
    lens: Lens, depth: np.ndarray, pose: np.ndarray, pitch: float, positions: np.ndarray
) -> tuple[int, np.ndarray] | None:
    """Return the index and pixel [2] of the last navmesh point in `positions` [N, 3] with visible floor, or None.

    `depth` [H, W, 1] is observed at the base `pose` and `pitch` radians. The last visible point is usually at an
    occlusion edge, where a one-pixel error means meters, so a point with a visible margin is preferred.
    """
    points = to_body(np.reshape(positions, (-1, 3)), pose)
    directions = points * [1, 1, 0] / np.maximum(np.hypot(points[:, :1], points[:, 1:2]), 1e-6)
    lateral_offsets = _LATERAL_MARGIN * directions[:, [1, 0, 2]] * [-1, 1, 0]
    probes = np.concatenate(
        [points, points + lateral_offsets, points - lateral_offsets, points - _NEAR_MARGIN * directions]
    )
    pixels = lens.aim(probes, depth, pitch).reshape(4, -1, 2)
    is_visible = pixels[..., 0] >= 0
    for mask in (is_visible.all(0), is_visible[0]):
        if mask.any():
            index = int(np.flatnonzero(mask)[-1])
            return index, pixels[0, index]
    return None
