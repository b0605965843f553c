"""Loads the perception models that a config names. torch is imported only then."""

from wayfare.models.perception.config import Detector, ImageScorer, PerceptionConfig
from wayfare.plugins import require_extra


def load_detector(config: PerceptionConfig) -> Detector:
    """Load the detector and the segmenter."""
    with require_extra("models"):
        from wayfare.models.perception.detectors import MaskDetector

    return MaskDetector(config)


def load_scorer(config: PerceptionConfig) -> ImageScorer:
    """Load the scorer."""
    with require_extra("models"):
        from wayfare.models.perception.scorers import open_scorer

    return open_scorer(config)
