"""The per-frame stages of one video: room labels, object detection, box verification and depth bands."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from wayfare.data.tours.captions import (
    Caption,
    DepthBand,
    assign_depth_bands,
    build_caption,
    densify_depth,
    smooth_rooms,
    suppress_overlapping_boxes,
)
from wayfare.data.tours.config import MODEL_ROLES, TourConfig
from wayfare.data.tours.merging import Reconstruction
from wayfare.data.tours.migrations import get_legacy_model_key
from wayfare.data.tours.perception_models import PerceptionModels
from wayfare.data.tours.shots import FrameMeasurements, get_image_paths, select_sharpest_frames
from wayfare.data.tours.stage_cache import StageCache
from wayfare.models.model_files import is_model_enabled
from wayfare.models.perception.config import DetectionBox

_BATCH_SIZE = 4
_MIN_VERIFICATION_SCORE = 0.1


def _build_stage_settings(config: TourConfig, model_keys: dict[str, list[str]]) -> dict[str, list[object]]:
    """Return the settings that determine each stage's results, given the key of each role's model."""
    detection: list[object] = [model_keys["detector"], config.objects, config.detection_threshold]
    return {
        "rooms": [model_keys["scorer"], config.rooms],
        "objects": detection,
        "checks": [detection, model_keys["scorer"]],
        "bands": [detection, model_keys["depth"]],
    }


class Captioner:
    """Captions the frames sampled into a video's directory. All model results are cached."""

    def __init__(
        self, directory: Path, frames: Sequence[FrameMeasurements], config: TourConfig, models: PerceptionModels
    ) -> None:
        self._directory = directory
        self._frames = frames
        self._config = config
        self._models = models
        self._get_image_paths = functools.partial(get_image_paths, directory)
        settings = _build_stage_settings(config, {role: models.get_stage_key(role) for role in MODEL_ROLES})
        legacy_settings = _build_stage_settings(
            config, {role: get_legacy_model_key(getattr(config, role), config.precision) for role in MODEL_ROLES}
        )

        def open_stage[V](name: str, schema: type[V]) -> StageCache[int, V]:
            return StageCache(directory, name, settings[name], schema, not config.quiet, legacy_settings[name])

        self._room_stage = open_stage("rooms", list[float])
        self._box_stage = open_stage("objects", list[DetectionBox])
        self._check_stage = open_stage("checks", list[float])
        self._band_stage = open_stage("bands", list[DepthBand])

    def classify_rooms(self, shot: range) -> list[str]:
        """Return the room of each of a shot's frames."""
        if not is_model_enabled(self._config.scorer):
            return [""] * len(shot)
        stride = self._config.seconds_to_frames(self._config.caption_seconds / 2)
        frames = select_sharpest_frames(self._frames, shot, stride)
        probs = self._room_stage.get_or_compute(
            frames, lambda batch: self._models.predict_rooms(self._get_image_paths(batch)), _BATCH_SIZE
        )
        labels = smooth_rooms(np.array(probs))
        return [self._config.rooms[labels[min(round(index / stride), len(labels) - 1)]] for index in range(len(shot))]

    def detect_boxes(self, shot: range) -> dict[int, list[DetectionBox]]:
        """Return the detected objects of each captioned frame in `shot`."""
        frames = select_sharpest_frames(
            self._frames, shot, self._config.seconds_to_frames(self._config.caption_seconds)
        )
        if not is_model_enabled(self._config.detector):
            return {frame: [] for frame in frames}
        detections = self._box_stage.get_or_compute(
            frames,
            lambda batch: map(suppress_overlapping_boxes, self._models.detect_boxes(self._get_image_paths(batch))),
            _BATCH_SIZE,
        )
        return dict(zip(frames, detections, strict=True))

    def build_captions(
        self, shot: range, rooms: list[str], boxes: dict[int, list[DetectionBox]], reconstructions: list[Reconstruction]
    ) -> list[Caption]:
        """Build the captions of `shot`. Without a depth model, depth bands come from the reconstructed points."""
        captions = []
        for frame, bands, is_verified in zip(
            boxes, self._compute_depth_bands(boxes, reconstructions), self._verify_boxes(boxes), strict=True
        ):
            verified_boxes = list(itertools.compress(boxes[frame], is_verified))
            captions.append(
                build_caption(
                    frame, rooms[frame - shot.start], verified_boxes, list(itertools.compress(bands, is_verified))
                )
            )
        return captions

    def _verify_boxes(self, boxes: dict[int, list[DetectionBox]]) -> list[list[bool]]:
        """Return whether the scorer confirms each box. A detector without a door class labels doors as televisions."""
        if not (self._config.check_objects and is_model_enabled(self._config.scorer)):
            return [[True] * len(frame_boxes) for frame_boxes in boxes.values()]

        def compute(frames: list[int]) -> Iterable[list[float]]:
            return map(self._models.verify_boxes, self._get_image_paths(frames), (boxes[frame] for frame in frames))

        self._check_stage.get_or_compute([frame for frame, frame_boxes in boxes.items() if frame_boxes], compute)
        return [
            [score >= _MIN_VERIFICATION_SCORE for score in self._check_stage.results.get(frame, [])] for frame in boxes
        ]

    def _compute_depth_bands(
        self, boxes: dict[int, list[DetectionBox]], reconstructions: list[Reconstruction]
    ) -> list[list[DepthBand]]:
        if not is_model_enabled(self._config.depth):
            return [
                assign_depth_bands(
                    frame_boxes, self._estimate_depth_from_points(frame, reconstructions) if frame_boxes else None
                )
                for frame, frame_boxes in boxes.items()
            ]

        def compute(frames: list[int]) -> Iterable[list[DepthBand]]:
            return map(
                assign_depth_bands,
                (boxes[frame] for frame in frames),
                self._models.predict_depths(self._get_image_paths(frames)),
            )

        self._band_stage.get_or_compute(
            [frame for frame, frame_boxes in boxes.items() if frame_boxes], compute, _BATCH_SIZE
        )
        return [self._band_stage.results.get(frame, []) for frame in boxes]

    def _estimate_depth_from_points(self, frame: int, reconstructions: list[Reconstruction]) -> np.ndarray | None:
        if reconstruction := next(
            (reconstruction for reconstruction in reconstructions if frame in reconstruction.cameras), None
        ):
            from wayfare.data.tours.reconstruction import read_visible_points

            return densify_depth(read_visible_points(self._directory / "clips" / reconstruction.model, frame))
        return None
