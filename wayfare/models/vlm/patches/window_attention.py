"""Batched window attention for Qwen2.5-VL's vision encoder.

transformers computes the window layout of each image separately and, without FlashAttention, makes one attention call
per window.
"""

from typing import cast

import torch
from torch.nn.functional import linear, scaled_dot_product_attention
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import (
    Qwen2_5_VisionPatchEmbed,
    Qwen2_5_VisionTransformerPretrainedModel,
    Qwen2_5_VLVisionAttention,
    apply_rotary_pos_emb_vision,
)
from transformers.vision_utils import get_vision_position_ids, get_vision_window_index

_MAX_EAGER_WINDOW_LENGTH = 256
"""The longest window, in patches, whose attention matrix is small enough to store for the backward pass."""


def patch_window_attention(vision_encoder: Qwen2_5_VisionTransformerPretrainedModel) -> None:
    """Patch a vision encoder to batch all windows of the same length. Its weights and outputs are unchanged."""
    vision_encoder.patch_embed.__class__ = _LinearPatchEmbed
    for block in vision_encoder.blocks:
        block.attn.__class__ = _BatchedWindowAttention


def compute_window_layout(
    vision_encoder: Qwen2_5_VisionTransformerPretrainedModel, grids: torch.Tensor
) -> dict[str, torch.Tensor]:
    """Return the encoder's position and window arguments for same-sized images with patch `grids` [images, 3]."""
    merge_size = vision_encoder.spatial_merge_size
    image_indices = torch.arange(len(grids), device=grids.device)[:, None]
    window_index, cu_seqlens = get_vision_window_index(
        grids[:1], merge_size, vision_encoder.window_size, cast(int, vision_encoder.patch_size)
    )
    window_index = window_index.to(grids.device)
    ends = cu_seqlens[1:] + image_indices * cu_seqlens[-1]
    return {
        "position_ids": get_vision_position_ids(grids[:1], merge_size).repeat(len(grids), 1),
        "window_index": (window_index + image_indices * len(window_index)).flatten(),
        "cu_window_seqlens": torch.cat([cu_seqlens[:1], ends.flatten().to(cu_seqlens.dtype)]),
    }


class _LinearPatchEmbed(Qwen2_5_VisionPatchEmbed):
    """A convolution whose kernel is its whole input is a linear layer, which is far faster."""

    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        if type(self.proj) is not torch.nn.Conv3d:
            return super().forward(hidden_states)
        return linear(hidden_states.to(self.proj.weight.dtype), self.proj.weight.flatten(1))


class _BatchedWindowAttention(Qwen2_5_VLVisionAttention):
    def forward(
        self,
        hidden_states: torch.Tensor,
        cu_seqlens: torch.Tensor,
        position_embeddings: tuple[torch.Tensor, torch.Tensor] | None = None,
        max_seqlen: int | None = None,
        **_: object,
    ) -> torch.Tensor:
        assert position_embeddings is not None
        query, key, value = self.qkv(hidden_states).view(len(hidden_states), 3, self.num_heads, -1).unbind(1)
        query, key = apply_rotary_pos_emb_vision(query, key, *position_embeddings)
        groups = _group_windows_by_length(cu_seqlens)
        if len(groups) == 1:
            attended = self._compute_attention(
                *(tensor.unflatten(0, groups[0].shape) for tensor in (query, key, value))
            )
        else:
            attended = value.new_empty(value.shape)
            for windows in groups:
                attended[windows] = self._compute_attention(query[windows], key[windows], value[windows])
        return self.proj(attended.reshape(len(hidden_states), -1))

    def _compute_attention(self, *inputs: torch.Tensor) -> torch.Tensor:
        """Attend with query, key and value [windows, length, heads, head_dim], and return the same shape."""
        query, key, value = (tensor.transpose(1, 2) for tensor in inputs)
        # On a CPU, the fused kernel's backward pass is up to ten times slower in bfloat16.
        if query.is_cpu and torch.is_grad_enabled() and query.shape[2] <= _MAX_EAGER_WINDOW_LENGTH:
            probs = (query * self.scaling @ key.mT).float().softmax(-1)
            return (probs.to(value.dtype) @ value).transpose(1, 2)
        return scaled_dot_product_attention(query, key, value, scale=self.scaling).transpose(1, 2)


def _group_windows_by_length(cu_seqlens: torch.Tensor) -> list[torch.Tensor]:
    """Return patch indices as one [windows, length] tensor per distinct window length."""
    # Memoized on the tensor, which all layers share, because computing it synchronizes with the GPU.
    if "windows" not in vars(cu_seqlens):
        starts = cu_seqlens[:-1].long()
        lengths = cu_seqlens.diff()
        vars(cu_seqlens)["windows"] = [
            starts[lengths == length, None] + torch.arange(length, device=cu_seqlens.device)
            for length in lengths.unique().tolist()
        ]
    return vars(cu_seqlens)["windows"]
