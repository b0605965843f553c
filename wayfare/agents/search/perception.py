"""Object detection and view scoring for the search agents, from ground truth or from models."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from wayfare.agents.base import ImageArray
from wayfare.agents.search.goal_spec import GoalSpec
from wayfare.agents.search.lexicon import PASSAGES, extract_attribute_values, get_typical_rooms
from wayfare.envs.continuous.instances import VisibleInstances
from wayfare.envs.observations import to_numpy
from wayfare.models.perception.config import Detection, PerceptionConfig
from wayfare.models.perception.loading import load_detector, load_scorer

_MIN_PIXELS = 2


class PerceptionResult(NamedTuple):
    """The perception output for one frame."""

    detections: Sequence[Detection]
    """Objects of the goal's category, and of the categories mentioned as its neighbors."""
    goal_score: float | None
    """The view's relevance to the goal in [0, 1], or None if views are not scored."""


class Perception[FrameT](Protocol):
    """Processes the frames of several slots as one batch."""

    def process_frames(self, frames: Sequence[FrameT], goal_specs: Sequence[GoalSpec]) -> list[PerceptionResult]:
        """Return one result per frame, for the corresponding goal."""


class GroundTruthPerception:
    """Reads the `instances` observation, and scores a view by whether it shows a likely room for the goal."""

    def __init__(self, scores_views: bool) -> None:
        self._scores_views = scores_views

    def process_frames(
        self, frames: Sequence[VisibleInstances], goal_specs: Sequence[GoalSpec]
    ) -> list[PerceptionResult]:
        return [self._process_frame(frame, goal_spec) for frame, goal_spec in zip(frames, goal_specs, strict=True)]

    def _process_frame(self, frame: VisibleInstances, goal_spec: GoalSpec) -> PerceptionResult:
        pixel_counts = np.bincount(frame.labels.ravel())
        detections = [
            Detection(instance.category, 1.0, frame.labels == index, instance.attributes)
            for index, instance in enumerate(frame.things)
            if pixel_counts[index] >= _MIN_PIXELS
            and (goal_spec.matches_label(*instance) or _is_relevant_neighbor(goal_spec, *instance))
        ]
        if not self._scores_views:
            return PerceptionResult(detections, None)
        likely_rooms = goal_spec.attributes.get("room") or get_typical_rooms(goal_spec.noun)
        rooms = frozenset().union(
            *(extract_attribute_values("room", instance.attributes.get("room", "")) for instance in frame.things)
        )
        return PerceptionResult(
            detections, 1.0 if rooms & likely_rooms else 0.5 if rooms & PASSAGES or not likely_rooms else 0.1
        )


def _is_relevant_neighbor(goal_spec: GoalSpec, label: str, attributes: Mapping[str, str]) -> bool:
    return goal_spec.is_neighbor(label, attributes) and not goal_spec.compute_mismatch(
        {"room": attributes.get("room", "")}
    )


class ModelPerception:
    """Runs a detector and optionally a scorer on `rgb`."""

    def __init__(self, config: PerceptionConfig, scores_views: bool) -> None:
        self._detector = load_detector(config)
        self._scorer = load_scorer(config) if scores_views else None

    def process_frames(self, frames: Sequence[ImageArray], goal_specs: Sequence[GoalSpec]) -> list[PerceptionResult]:
        images = [to_numpy(frame) for frame in frames]
        detections = self._detector.detect_objects(images, [goal_spec.noun for goal_spec in goal_specs])
        scores = (
            self._scorer.score_images(images, [goal_spec.sentence for goal_spec in goal_specs])
            if self._scorer
            else [None] * len(detections)
        )
        return [PerceptionResult(*pair) for pair in zip(detections, scores, strict=True)]
