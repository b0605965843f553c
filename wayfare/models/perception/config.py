"""Perception interfaces and their configuration. Importing this module loads no model library."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from wayfare.errors import InputError
from wayfare.models.model_files import expand_model_name, fingerprint_model
from wayfare.utils.fingerprints import Fingerprint


@dataclass(frozen=True, kw_only=True)
class PerceptionConfig:
    """Perception models of `frontier` and `vlfm`. Each is a Hugging Face name or a directory with safetensors."""

    perception: Literal["models", "truth"] = "models"
    """truth gives each visible object's mask, category and attributes. It is a privilege, and needs no torch."""
    detector: str = "IDEA-Research/grounding-dino-base"
    """An open-vocabulary detector such as Grounding DINO or OWLv2, or one with fixed classes such as DETR."""
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    """SAM 2, to turn boxes into masks. With "none", the middle of each box is its mask."""
    scorer: str = "google/siglip2-base-patch16-224"
    """vlfm: SigLIP, CLIP or BLIP-2 for retrieval, or a chat model with vision, scored by its probability of "yes"."""
    detection_threshold: float | None = None
    """The minimum score of a detection. By default VLFM's: 0.4 for an open vocabulary, and 0.8 for fixed classes."""
    perceive_every: int = 1
    """Run perception on every Nth frame, and on frames that verify an object."""
    perception_device: str = "auto"
    """Where the models run: auto, cpu, cuda, cuda:1 and so on."""

    def __post_init__(self) -> None:
        for role in ("detector", "segmenter", "scorer"):
            object.__setattr__(self, role, expand_model_name(getattr(self, role)))
        if self.perceive_every < 1:
            raise InputError(f"`perceive_every` must be >= 1, got {self.perceive_every}.")
        if self.detection_threshold is not None and not 0 <= self.detection_threshold <= 1:
            raise InputError(f"`detection_threshold` must be in [0, 1], got {self.detection_threshold}.")

    @staticmethod
    def extract_from(config: "PerceptionConfig") -> "PerceptionConfig":
        """Return a plain PerceptionConfig with the values of a subclass instance."""
        return PerceptionConfig(**{field.name: getattr(config, field.name) for field in fields(PerceptionConfig)})

    def get_identity(self) -> dict[str, Any]:
        """Return the settings that determine results."""
        if self.perception == "truth":
            return {"perception": "truth", "perceive_every": self.perceive_every}
        return asdict(self) | {"perception_device": self.perception_device.partition(":")[0]}

    def get_fingerprint(self, uses_scorer: bool) -> Fingerprint:
        """Return the content hashes or Hub revisions of the models that run."""
        if self.perception == "truth":
            return {}
        fingerprint = fingerprint_model("detector", self.detector) | fingerprint_model("segmenter", self.segmenter)
        return fingerprint | (fingerprint_model("scorer", self.scorer) if uses_scorer else {})


class Detection(NamedTuple):
    """One object in one image."""

    label: str
    score: float
    mask: np.ndarray
    """bool [h, w], over the whole image at any resolution. It is not empty."""
    attributes: Mapping[str, str] = MappingProxyType({})

    @property
    def box(self) -> tuple[float, float, float, float]:
        """The mask's left, top, right and bottom, as fractions of the image."""
        height, width = self.mask.shape
        rows = np.flatnonzero(self.mask.any(1)).tolist()
        columns = np.flatnonzero(self.mask.any(0)).tolist()
        return columns[0] / width, rows[0] / height, (columns[-1] + 1) / width, (rows[-1] + 1) / height


class DetectionBox(NamedTuple):
    """One object's box in one image."""

    name: str
    score: float
    edges: tuple[float, float, float, float]
    """Left, top, right and bottom, as fractions of the image."""


class Detector(Protocol):
    """Detects and segments objects by name."""

    def detect_objects(self, images: Sequence[np.ndarray], names: Sequence[str]) -> list[list[Detection]]:
        """Return the detections of `names[i]` in each uint8 [H, W, 3] `images[i]`, labeled with that name."""


class ImageScorer(Protocol):
    """Scores images against texts."""

    def score_images(self, images: Sequence[np.ndarray], goals: Sequence[str]) -> list[float]:
        """Return, from 0 to 1, how likely each image is to lead to its goal, such as "bed in the bedroom"."""

    def classify_images(self, images: Sequence[np.ndarray], labels: Sequence[str]) -> np.ndarray:
        """Return probabilities [images, labels] over labels such as "kitchen". Each row sums to 1."""
