"""The `cma` agent's frame preprocessing. It has no trainable parameters, so its results can be cached."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from wayfare.errors import InputError
from wayfare.models.cma.config import CmaModelConfig
from wayfare.models.encoders.resnet import to_image_tensor
from wayfare.models.loading import load_network, translate_load_errors
from wayfare.models.resizing import normalize_imagenet
from wayfare.plugins import require_extra

FEATURE_GRID_SIZE = 4
"""The side of the grid that a backbone's features are pooled to."""

_BACKBONE_IMAGE_SIZE = 224


class FrameFeatures(NamedTuple):
    """N frames, ready for the policy."""

    frames: torch.Tensor
    """uint8 [N, H, W, C]: color unless there is a backbone, and then the square root of depth."""
    features: torch.Tensor
    """float16 [N, GRID * GRID, D] from the backbone. D is 0 with none."""


class FramePreprocessor:
    """Resizes frames and runs the frozen backbone. A checkpoint stores the backbone's name, not its weights."""

    def __init__(self, shape: CmaModelConfig) -> None:
        self._size = shape.frame_size[::-1]
        self._backbone = None
        self.feature_size = 0
        if shape.backbone:
            with require_extra("models"):
                from transformers import AutoModel

            with translate_load_errors("model.backbone", shape.backbone):
                self._backbone = load_network(AutoModel, shape.backbone, "cpu")
            if self._backbone.main_input_name != "pixel_values":
                raise InputError(f"The backbone {shape.backbone} does not take images. Use a ResNet or a ViT.")
            self.feature_size = self._run_backbone(torch.zeros(1, 3, _BACKBONE_IMAGE_SIZE, _BACKBONE_IMAGE_SIZE)).shape[
                2
            ]

    @torch.no_grad()
    def __call__(
        self, rgb: np.ndarray | torch.Tensor, depth: np.ndarray | torch.Tensor, device: torch.device
    ) -> FrameFeatures:
        """Take uint8 [N, H, W, 3] and depth [N, h, w, 1] from 0 to 1, as arrays or tensors."""
        color = to_image_tensor(rgb, device)
        # The square root gives near depths more of the 256 quantization levels.
        parts = [_resize_images(to_image_tensor(depth, device), self._size).sqrt()]
        if self._backbone is None:
            parts.insert(0, _resize_images(color, self._size))
            features = color.new_zeros(len(color), FEATURE_GRID_SIZE * FEATURE_GRID_SIZE, 0)
        else:
            features = self._run_backbone(_resize_images(color, (_BACKBONE_IMAGE_SIZE, _BACKBONE_IMAGE_SIZE)))
        frames = torch.cat([part.permute(0, 2, 3, 1) for part in parts], 3)
        return FrameFeatures((frames * 255).round().byte(), features.half())

    @torch.no_grad()
    def _run_backbone(self, color: torch.Tensor) -> torch.Tensor:
        assert self._backbone is not None
        feature_maps = self._backbone.to(color.device)(pixel_values=normalize_imagenet(color)).last_hidden_state
        if feature_maps.ndim == 3:
            # A ViT's patches come last, after its class and register tokens.
            side = _BACKBONE_IMAGE_SIZE // self._backbone.config.patch_size
            feature_maps = feature_maps[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
        return functional.adaptive_avg_pool2d(feature_maps, FEATURE_GRID_SIZE).flatten(2).transpose(1, 2)


def _resize_images(images: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    return images if images.shape[2:] == size else functional.interpolate(images, size, mode="area")
