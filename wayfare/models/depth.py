"""Monocular depth estimation with Depth Anything or DPT."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForDepthEstimation
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from wayfare.models.loading import load_network, translate_load_errors


class DepthModel:
    """Predicts relative depth. Raises InputError if the checkpoint cannot be loaded."""

    def __init__(self, checkpoint: str, device: str = "auto") -> None:
        with translate_load_errors("depth", checkpoint):
            model_config = AutoConfig.from_pretrained(checkpoint, trust_remote_code=False)
            if model_config.model_type not in ("depth_anything", "dpt"):
                raise ValueError("it is neither Depth Anything nor DPT.")
            self._processor = AutoImageProcessor.from_pretrained(checkpoint, trust_remote_code=False)
            self._model = load_network(AutoModelForDepthEstimation, checkpoint, device)
        self.device = self._model.device
        # Relative models predict inverse depth. DPT models with a DINOv2 backbone are metric, but do not declare it.
        has_dinov2_backbone = (
            model_config.model_type == "dpt" and getattr(model_config.backbone_config, "model_type", "") == "dinov2"
        )
        self._sign = 1 if has_dinov2_backbone or getattr(model_config, "depth_estimation_type", "") == "metric" else -1

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return float32 [N, h, w] for uint8 [H, W, 3] images of one size. Values grow with distance, in no unit."""
        inputs = self._processor(images=list(images), return_tensors="pt").to(self.device)
        with torch.inference_mode():
            return self._sign * self._model(**inputs).predicted_depth.float().cpu().numpy()
