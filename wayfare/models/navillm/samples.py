"""The network's inputs for one trajectory, on a graph or in a video. NaN marks unknown values."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

STOP, NEIGHBOR, DISTANT = range(3)
"""The kinds of candidate."""
IGNORE_INDEX = -1
DIRECTION_WIDTH = 7
OFFSET_WIDTH = 14


@dataclass(kw_only=True, eq=False)
class NavillmStep:
    """The views from one position, and the action taken there. Candidate 0 is stop."""

    features: np.ndarray
    """float16 [views, width], frozen."""
    view_directions: np.ndarray
    """[views, 7], encoded directions."""
    is_open: np.ndarray
    """bool [views]: whether a neighbor is visible in the view."""
    view_weights: np.ndarray
    """[candidates, the views of this step and all before]: each candidate as a weighted sum of views."""
    kinds: np.ndarray
    """int [candidates]"""
    offsets: np.ndarray
    """[candidates, 14]: explicit geometry. The candidate's encoded offset, then the start position's."""
    spatial: np.ndarray | None
    """float16 [candidates, width]: implicit geometry, frozen."""
    chosen: int = 0
    """The candidate that was taken, which later steps have as history."""
    target: int = IGNORE_INDEX
    """The supervised candidate."""


@dataclass(kw_only=True, eq=False)
class ObjectCandidates:
    """The objects at a trajectory's last position. Choice 0 is no object, and choice k is row k - 1."""

    views: np.ndarray
    """int [objects]: which of the last step's views shows it."""
    directions: np.ndarray
    """[objects, 7], encoded directions."""
    features: np.ndarray | None
    """[objects, width], frozen."""
    target: int = IGNORE_INDEX


@dataclass(kw_only=True, eq=False)
class NavillmSample:
    """A trajectory up to the current step."""

    task: str
    """A key of the navigation prompts or, for a summary, of the generation prompts."""
    text: str
    """The instruction or, for a summary, the target text."""
    steps: list[NavillmStep] = field(default_factory=list)
    objects: ObjectCandidates | None = None


def encode_directions(yaw: np.ndarray, pitch: np.ndarray, boxes: np.ndarray | None = None) -> np.ndarray:
    """Encode directions, in radians to the left of and above the agent's heading, as [N, 7].

    `boxes` [N, 2] are widths and heights as fractions of a view. The default is the whole view.
    """
    width, height = np.ones((2, len(yaw))) if boxes is None else boxes.T
    return np.array([*_encode_angles(yaw, pitch), height, width, height * width], np.float32).T


def encode_offsets(yaw: np.ndarray, pitch: np.ndarray, distances: Sequence[np.ndarray]) -> np.ndarray:
    """Encode positions as [N, 7]. `distances` are Euclidean meters, meters along known edges, and hop counts."""
    return np.array([*_encode_angles(yaw, pitch), *np.log1p(distances)], np.float32).T


def _encode_angles(yaw: np.ndarray, pitch: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.sin(yaw), np.cos(yaw), np.sin(pitch), np.cos(pitch)
