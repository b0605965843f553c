"""Frozen networks that turn frames into one vector each: VGGT, or any transformers vision backbone."""

import inspect
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from safetensors import safe_open
from transformers import AutoModel, AutoModelForDepthEstimation, PreTrainedConfig
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from wayfare.errors import InputError
from wayfare.models.loading import load_network, translate_load_errors
from wayfare.models.model_files import get_model_file
from wayfare.models.resizing import BICUBIC, Pixels, normalize_pixels, to_channels_first

INSTALL_VGGT = "pip install --no-deps git+https://github.com/facebookresearch/vggt"
"""Its own requirements would downgrade NumPy, which it does not need."""


class FrameFeatureEncoder(Protocol):
    """Encodes uint8 frames [H, W, 3], of which the last is the current one, into float32 [frames, width]."""

    width: int

    @property
    def is_multi_view(self) -> bool:
        """Whether it relates frames to each other. If not, its features carry no relative pose."""

    def __call__(self, frames: Sequence[Pixels]) -> torch.Tensor: ...


def open_encoder(
    name: str,
    device: torch.device,
    size: int | None = None,
    dtype: torch.dtype = torch.float32,
    role: str = "geometry-encoder",
) -> FrameFeatureEncoder:
    """Load an encoder from the Hugging Face Hub or a directory.

    Args:
        name: The checkpoint.
        device: The device to run on.
        size: The side in pixels of the square that frames are resized to. By default the encoder's native size.
        dtype: The dtype of a transformers backbone.
        role: The option name for error messages.

    Raises:
        InputError: The checkpoint cannot be loaded.
    """
    with translate_load_errors(role, name):
        config_dict, _ = PreTrainedConfig.get_config_dict(name)
        if "model_type" in config_dict:
            return BackboneEncoder(name, config_dict["model_type"], device, size, dtype)
        if "embed_dim" not in config_dict and "vggt" not in name.lower():
            raise ValueError("it is neither VGGT nor a transformers model.")
    try:
        from vggt.models.aggregator import Aggregator
    except ModuleNotFoundError as error:
        raise InputError(
            f"The geometry encoder {name} needs {error.name}. Run `{INSTALL_VGGT}`, "
            "or name a transformers backbone such as facebook/dinov2-small."
        ) from None
    with translate_load_errors(role, name):
        return VggtEncoder(Aggregator, name, config_dict, device, size)


class VggtEncoder:
    """VGGT without its heads. A frame's vector is its camera token and its mean patch token, from the last layer."""

    is_multi_view = True

    def __init__(
        self, aggregator_class: type, name: str, config_dict: dict[str, Any], device: torch.device, size: int | None
    ) -> None:
        self._device = device
        self._image_size = size or config_dict.get("img_size", 518)
        # VGGT returns only the layers that it is asked for. Its config.json also holds the settings of its heads.
        config_dict = config_dict | {"cached_layer_indices": (config_dict.get("depth", 24) - 1,)}
        model = aggregator_class(
            **{
                key: value
                for key, value in config_dict.items()
                if key in inspect.signature(aggregator_class).parameters
            }
        )
        with safe_open(get_model_file(name, "model.safetensors"), "pt") as weights:
            model.load_state_dict({key: weights.get_tensor(f"aggregator.{key}") for key in model.state_dict()})
        self._model = model.to(device).eval().requires_grad_(False)
        self.width = 4 * model.camera_token.shape[-1]

    @torch.no_grad()
    def __call__(self, frames: Sequence[Pixels]) -> torch.Tensor:
        # One size for all: a history frame and a look-down frame show the same field of view in different shapes.
        sizes = [(self._image_size, self._image_size)]
        # VGGT uses the first frame as the reference, so the current frame is moved to the front.
        images = torch.stack([to_channels_first(frame, sizes, BICUBIC, self._device) for frame in frames]).roll(1, 0)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._device.type == "cuda"):
            layers, patch_start_index = self._model(images[None] / 255)
        tokens = layers[-1][0].float().roll(-1, 0)
        return torch.cat([tokens[:, 0], tokens[:, patch_start_index:].mean(1)], dim=1)


class BackboneEncoder:
    """A single-image network. A frame's vector is its first token and the mean of the others, from the last layer."""

    is_multi_view = False

    def __init__(self, name: str, model_type: str, device: torch.device, size: int | None, dtype: torch.dtype) -> None:
        self._device = device
        self._dtype = dtype
        self._processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        if model_type == "depth_anything":
            self._model = load_network(AutoModelForDepthEstimation, name, str(device), dtype).get_submodule("backbone")
        else:
            # A classifier's checkpoint lacks the pooler, which is not used here.
            options = {"add_pooling_layer": False} if model_type in ("vit", "deit", "beit") else {}
            model = load_network(AutoModel, name, str(device), dtype, **options)
            self._model = getattr(model, "vision_model", model)
        # Frames are resized to the processor's crop size instead of cropped, which preserves the field of view.
        blank_image = np.zeros((224, 224, 3), np.uint8)
        height, width = self._processor(images=blank_image, return_tensors="pt")["pixel_values"].shape[-2:]
        self._sizes = [(size or width, size or height)]
        self.width = self([blank_image]).shape[1]

    @torch.no_grad()
    def __call__(self, frames: Sequence[Pixels]) -> torch.Tensor:
        images = torch.stack([to_channels_first(frame, self._sizes, BICUBIC, self._device) for frame in frames])
        pixels = normalize_pixels(images, self._processor).to(self._dtype, memory_format=torch.channels_last)
        output = self._model(pixel_values=pixels)
        tokens = (output.feature_maps[-1] if "feature_maps" in output else output.last_hidden_state).float()
        if tokens.ndim == 4:
            # A convolutional network has no first token.
            return torch.cat([tokens.amax((2, 3)), tokens.mean((2, 3))], dim=1)
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)
