"""VTMod: encodes a keyframe's mask, and adds the gated features to the tokens inside the vision encoder."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from transformers.vision_utils import get_vision_window_index

from wayfare.errors import InputError
from wayfare.models.vlm.families import ModelFamily
from wayfare.models.vlm.messages import Picture
from wayfare.speaker.config import NUM_NORM_GROUPS, VtmodConfig
from wayfare.speaker.prompts import Keyframe

type _VlmModule = Any
"""A transformers vision-language model. Its submodules differ by family, and `nn.Module` does not type them."""


class VisionEncoderLayout:
    """The blocks of a model's vision encoder, and the order of an image's patches within them."""

    def __init__(self, model: _VlmModule) -> None:
        self._model_type = model.config.model_type
        self.config = model.config.vision_config
        is_qwen = self._model_type != "idefics3"
        self.module = model.model.visual if is_qwen else model.model.vision_model
        self.blocks = self.module.blocks if is_qwen else self.module.encoder.layers
        self._merge_size = self.config.spatial_merge_size if is_qwen else 1

    def get_patch_order(self, rows: int, columns: int) -> torch.Tensor:
        """Return the row-major patch index of each of an image's tokens."""
        merge_size = self._merge_size
        config = self.config
        patches = torch.arange(rows * columns).view(rows // merge_size, merge_size, columns // merge_size, merge_size)
        merge_blocks = patches.transpose(1, 2).reshape(-1, merge_size * merge_size)
        if self._model_type == "qwen2_5_vl":
            grid = torch.tensor([[1, rows, columns]])
            merge_blocks = merge_blocks[
                get_vision_window_index(grid, merge_size, config.window_size, config.patch_size)[0]
            ]
        return merge_blocks.flatten()


class Vtmod(nn.Module):
    """The mask encoder and gate for one model.

    `row_order` adds features in row-major order instead of token order. This misaligns them, but VTInstructor's
    released weights were trained that way.
    """

    def __init__(self, config: VtmodConfig, model: _VlmModule, row_order: bool = False) -> None:
        super().__init__()
        self.config = config
        self.tower = VisionEncoderLayout(model)
        self.row_order = row_order
        # Qwen3-VL also passes the outputs of some early blocks to the language model.
        deepstack_indices = getattr(self.tower.config, "deepstack_visual_indexes", ())
        if config.block >= len(self.tower.blocks):
            raise InputError(
                f"`vtmod.block` is {config.block}, but the vision encoder has {len(self.tower.blocks)} blocks. "
                f"Use a value in [0, {min(deepstack_indices, default=len(self.tower.blocks) - 1)}]."
            )
        layers: list[nn.Module] = []
        for in_channels, out_channels in zip((3, *config.channels), config.channels, strict=False):
            layers += [
                nn.Conv2d(in_channels, out_channels, 3, 2, 1),
                nn.GroupNorm(NUM_NORM_GROUPS, out_channels),
                nn.GELU(),
            ]
        self.encoder = nn.Sequential(*layers, nn.Conv2d(config.channels[-1], config.width, 1))
        hidden_size = self.tower.config.hidden_size
        self.projection = nn.Linear(config.width, hidden_size)
        self.norm = nn.LayerNorm(hidden_size)
        # Always float32: a reinforcement-learning update is far smaller than bfloat16's resolution.
        self.gate = nn.Parameter(torch.full((hidden_size,), config.gate, dtype=torch.float32))

    def forward(self, masks: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
        """Encode masks [N, 3, H, W] as [N, tokens, hidden_size], for images of `size` (width, height)."""
        columns, rows = (side // self.tower.config.patch_size for side in size)
        features = self.encoder[:-1](masks.to(self.projection.weight.dtype))
        # The last convolution is 1 x 1 and linear, so pooling before it is equivalent and cheaper.
        features = self.encoder[-1](nn.functional.adaptive_avg_pool2d(features, (rows, columns))).flatten(2).mT
        if not self.row_order:
            features = features[:, self.tower.get_patch_order(rows, columns).to(features.device)]
        return self.gate * self.norm(self.projection(features))

    def attach(self, family: ModelFamily) -> None:
        """Inject mask features in every call of the family's vision encoder. Its inputs must then be `Keyframe`s."""
        family.vision_encoder_hook = lambda keyframes: self._inject_features(
            keyframes, family.get_resize_steps(keyframes[0])[-1]
        )

    @contextlib.contextmanager
    def _inject_features(self, keyframes: Sequence[Picture], size: tuple[int, int]) -> Iterator[None]:
        masks = torch.as_tensor(
            np.stack([cast(Keyframe, keyframe).mask for keyframe in keyframes]), device=self.gate.device
        )
        block = self.tower.blocks[self.config.block]
        mask_features = self(masks, size).flatten(0, 1)

        def add_features(_block: nn.Module, _inputs: object, tokens: torch.Tensor) -> torch.Tensor:
            if tokens.numel() != mask_features.numel():
                raise InputError(f"The vision encoder's tokens do not match {len(masks)} images of size {size}.")
            return tokens + mask_features.view(tokens.shape).to(tokens.dtype)

        # A checkpointed block runs again in the backward pass, after the hook has been removed.
        was_checkpointed = block.gradient_checkpointing
        block.gradient_checkpointing = False
        try:
            with block.register_forward_hook(add_features, prepend=True):
                yield
        finally:
            block.gradient_checkpointing = was_checkpointed
