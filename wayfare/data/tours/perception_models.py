"""The perception models of the tour pipeline. They are loaded on the first cache miss."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wayfare.data.tours.config import MODEL_ROLES, TourConfig
from wayfare.data.tours.migrations import get_legacy_model_key
from wayfare.data.video.decoding import read_image
from wayfare.errors import InputError, WayfareError
from wayfare.models.model_files import fingerprint_model, is_model_enabled
from wayfare.models.perception.config import DetectionBox
from wayfare.plugins import require_extra
from wayfare.utils.fingerprints import hash_fingerprint

if TYPE_CHECKING:
    from wayfare.models.depth import DepthModel
    from wayfare.models.perception.detectors import FixedClassDetector, OpenVocabularyDetector
    from wayfare.models.perception.scorers import SimilarityScorer, YesNoScorer

_ROOM_PROMPT_NAMES = {"stairs": "staircase"}


@dataclass
class _LoadedModels:
    """The model of each role, or None if it is disabled."""

    depth: "DepthModel | None"
    detector: "OpenVocabularyDetector | FixedClassDetector | None"
    scorer: "SimilarityScorer | YesNoScorer | None"


class PerceptionModels:
    """Runs the scorer, the detector and the depth model on frame files, with one result per frame."""

    def __init__(self, config: TourConfig) -> None:
        self._config = config
        self.model_hashes: dict[str, str] = {}
        """By role, one hash of the files or Hub revision of each model that is enabled and available."""
        for role in MODEL_ROLES:
            # Stored stages need no model. If one is needed after all, loading it reports this error.
            with contextlib.suppress(InputError):
                if fingerprint := fingerprint_model(role, getattr(config, role)):
                    self.model_hashes[role] = hash_fingerprint(fingerprint)

    def get_stage_key(self, role: str) -> list[str]:
        """Return the cache key of the model with `role`."""
        if role in self.model_hashes:
            return [self.model_hashes[role], self._config.precision]
        return get_legacy_model_key(getattr(self._config, role), self._config.precision)

    def predict_rooms(self, frames: Sequence[Path]) -> list[list[float]]:
        """Return the probability of each of `config.rooms`."""
        names = [_ROOM_PROMPT_NAMES.get(name, name) for name in self._config.rooms]
        with self._enter_inference(self._models.scorer) as scorer:
            return scorer.classify_images(_read_images(frames), names).astype(float).round(4).tolist()

    def detect_boxes(self, frames: Sequence[Path]) -> list[list[DetectionBox]]:
        """Return the detections of `config.objects`."""
        with self._enter_inference(self._models.detector) as detector:
            return detector.detect_all_names(_read_images(frames), self._config.objects)

    def verify_boxes(self, frame: Path, boxes: Sequence[DetectionBox]) -> list[float]:
        """Return the scorer's probability of each box's name, relative to that of the most probable object name."""
        image = read_image(frame)
        names = self._config.objects
        with self._enter_inference(self._models.scorer) as scorer:
            probs = scorer.classify_images([_crop_box(image, box) for box in boxes], names)
        return [float(row[names.index(box.name)] / row.max()) for box, row in zip(boxes, probs, strict=True)]

    def predict_depths(self, frames: Sequence[Path]) -> list[np.ndarray]:
        """Return relative depth images [h, w], whose values increase with distance."""
        with self._enter_inference(self._models.depth) as model:
            return list(model(_read_images(frames)))

    @contextlib.contextmanager
    def _enter_inference[
        Model: DepthModel | OpenVocabularyDetector | FixedClassDetector | SimilarityScorer | YesNoScorer
    ](self, model: Model | None) -> Iterator[Model]:
        assert model is not None, "The caller must check that the model is enabled."
        import torch

        is_half = self._config.precision == "bfloat16"
        with torch.inference_mode(), torch.autocast(model.device.type, torch.bfloat16, enabled=is_half):
            yield model

    @functools.cached_property
    def _models(self) -> _LoadedModels:
        """All enabled models. They are loaded together, so that an invalid name fails early."""
        config = self._config
        try:
            with require_extra("models"):
                from wayfare.models.depth import DepthModel
                from wayfare.models.perception.detectors import load_box_detector
                from wayfare.models.perception.scorers import open_scorer
            return _LoadedModels(
                depth=DepthModel(config.depth, config.device) if is_model_enabled(config.depth) else None,
                detector=load_box_detector(config.get_perception_config())
                if is_model_enabled(config.detector)
                else None,
                scorer=open_scorer(config.get_perception_config()) if is_model_enabled(config.scorer) else None,
            )
        except InputError as error:
            # An InputError would be recorded as a failure of the current video, and then of every other.
            raise WayfareError(f"{error} With `none` as its name, a model is left out.") from None


def _crop_box(image: np.ndarray, box: DetectionBox) -> np.ndarray:
    low, high = np.reshape(box.edges, (2, 2)) * image.shape[1::-1]
    margin = (high - low) / 10 + 4
    left, top = (low - margin).clip(0).astype(int)
    right, bottom = (high + margin).astype(int)
    return image[top:bottom, left:right]


def _read_images(frames: Sequence[Path]) -> list[np.ndarray]:
    return [read_image(frame) for frame in frames]
