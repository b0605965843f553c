"""Per-architecture image encoding and token positions for the batched engine and for training."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import cast

import numpy as np
import torch
from transformers import Idefics3Model, Idefics3Processor, PreTrainedModel, ProcessorMixin, Qwen2_5_VLModel
from transformers.models.idefics3.image_processing_pil_idefics3 import get_resize_output_image_size
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from wayfare.models.resizing import normalize_pixels, to_channels_first
from wayfare.models.vlm.kv_cache import list_recurrent_layers
from wayfare.models.vlm.messages import Picture
from wayfare.models.vlm.patches.window_attention import compute_window_layout, patch_window_attention


class ModelFamily(ABC):
    """A transformers model, split into its vision encoder and its text model."""

    num_position_axes = 1
    """The number of axes of a token's rotary position."""
    text_model: PreTrainedModel
    vision_encoder: list[torch.nn.Module]
    """The modules that convert pixels to token embeddings."""
    image_placeholder: str
    """The processor's expansion of the template's image token, with that token not yet repeated."""

    def __init__(self, model: PreTrainedModel, processor: ProcessorMixin) -> None:
        self.model = model
        self.is_recurrent = bool(list_recurrent_layers(model))
        """Whether some text layers use linear attention, and so ignore a custom attention mask."""
        self.image_processor = processor.image_processor
        self.image_token: str = processor.image_token  # type: ignore[attr-defined]  # Every family's processor has it.
        self.vision_encoder_hook: Callable[[Sequence[Picture]], AbstractContextManager[object]] = nullcontext
        """Wraps each call of the vision encoder, and is given that call's images in order."""

    @abstractmethod
    def get_resize_steps(self, image: Picture) -> list[tuple[int, int]]:
        """Return the successive sizes (width, height) to which the model's processor resizes `image`."""

    @abstractmethod
    def get_position_offsets(self, image: Picture) -> np.ndarray:
        """Return the positions of an image's tokens relative to its first token: [axes, tokens]."""

    @abstractmethod
    def _encode_pixels(self, pixel_values: torch.Tensor) -> list[Sequence[torch.Tensor]]:
        """Encode normalized [N, 3, H, W] into features [tokens, hidden_size], indexed by [level][image]."""

    def encode_images(self, images: Sequence[Picture]) -> list[torch.Tensor]:
        """Encode images of one size into one [levels, tokens, hidden_size] tensor each.

        Level 0 is the token embeddings. Qwen3-VL adds the other levels to the outputs of its first layers (DeepStack).
        """
        sizes = self.get_resize_steps(images[0])
        resample = int(self.image_processor.resample)
        pixel_values = torch.stack(
            [to_channels_first(image.pixels, sizes, resample, self.model.device) for image in images]
        )
        with self.vision_encoder_hook(images):
            level_features = self._encode_pixels(normalize_pixels(pixel_values, self.image_processor))
        # Stacking copies, so that one cached image does not keep its whole batch in memory.
        return [torch.stack(image_features) for image_features in zip(*level_features, strict=True)]


class QwenFamily(ModelFamily):
    """Qwen2.5-VL, Qwen3-VL and Qwen3.5. A token is a square of merged patches, at a (time, row, column) position."""

    num_position_axes = 3

    def __init__(self, model: PreTrainedModel, processor: ProcessorMixin) -> None:
        super().__init__(model, processor)
        # The later models have the same attributes.
        self._backbone = cast(Qwen2_5_VLModel, model.model)
        self.text_model = self._backbone.language_model
        self.image_placeholder = self.image_token
        self._token_size = self.image_processor.patch_size * self.image_processor.merge_size
        self.vision_encoder = [self._backbone.visual]
        self._has_windows = model.config.model_type == "qwen2_5_vl"
        if self._has_windows:
            patch_window_attention(self._backbone.visual)

    def get_resize_steps(self, image: Picture) -> list[tuple[int, int]]:
        size_limits = self.image_processor.size
        height, width = smart_resize(
            *image.size[::-1], self._token_size, size_limits["shortest_edge"], size_limits["longest_edge"]
        )
        return [(width, height)]

    def get_position_offsets(self, image: Picture) -> np.ndarray:
        width, height = self.get_resize_steps(image)[-1]
        return np.indices((1, height // self._token_size, width // self._token_size)).reshape(3, -1)

    def _encode_pixels(self, pixel_values: torch.Tensor) -> list[Sequence[torch.Tensor]]:
        batch_size, _, height, width = pixel_values.shape
        patch_size = self.image_processor.patch_size
        merge_size = self.image_processor.merge_size
        merged_patches = pixel_values.reshape(
            batch_size,
            3,
            height // self._token_size,
            merge_size,
            patch_size,
            width // self._token_size,
            merge_size,
            patch_size,
        )
        patches = (
            merged_patches.permute(0, 2, 5, 3, 6, 1, 4, 7)
            .reshape(-1, 3, 1, patch_size * patch_size)
            .to(self.model.dtype)
        )
        # The patch embedding expects video, so the image is repeated along the time axis.
        patches = patches.expand(-1, -1, self.image_processor.temporal_patch_size, -1).flatten(1)
        grids = torch.tensor([[1, height // patch_size, width // patch_size]] * batch_size, device=pixel_values.device)
        window_layout = compute_window_layout(self._backbone.visual, grids) if self._has_windows else {}
        output = self._backbone.get_image_features(patches, grids, return_dict=True, **window_layout)
        # A level is either one concatenated tensor or one tensor per image.
        level_features = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
        return [level.chunk(batch_size) if isinstance(level, torch.Tensor) else level for level in level_features]


class SmolVlmFamily(ModelFamily):
    """SmolVLM and Idefics3, with each image resized to one square tile."""

    def __init__(self, model: PreTrainedModel, processor: ProcessorMixin) -> None:
        super().__init__(model, processor)
        processor = cast(Idefics3Processor, processor)
        self._backbone = cast(Idefics3Model, model.model)
        self.text_model = self._backbone.text_model
        self._tokens_per_image = processor.image_seq_len
        self.vision_encoder = [self._backbone.vision_model, self._backbone.connector]
        boundary_token = processor.fake_image_token
        self.image_placeholder = f"{boundary_token}{processor.global_image_tag}{self.image_token}{boundary_token}"

    def get_resize_steps(self, image: Picture) -> list[tuple[int, int]]:
        side = self.image_processor.max_image_size["longest_edge"]
        if not self.image_processor.do_resize:
            return [(side, side)]
        dummy_image = np.empty((0, *image.size[::-1]))
        height, width = get_resize_output_image_size(dummy_image, self.image_processor.size["longest_edge"])
        return [(width, height), (side, side)]

    def get_position_offsets(self, image: Picture) -> np.ndarray:
        return np.arange(self._tokens_per_image)[None]

    def _encode_pixels(self, pixel_values: torch.Tensor) -> list[Sequence[torch.Tensor]]:
        patches = self._backbone.vision_model(pixel_values=pixel_values.to(self.model.dtype)).last_hidden_state
        return [self._backbone.connector(patches).unbind()]


FAMILIES: dict[str, type[ModelFamily]] = {
    "qwen2_5_vl": QwenFamily,
    "qwen3_vl": QwenFamily,
    "qwen3_5": QwenFamily,
    "idefics3": SmolVlmFamily,
}
"""By the `model_type` in a checkpoint's config.json."""
