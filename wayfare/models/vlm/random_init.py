"""A small Qwen2.5-VL with random weights, and a tokenizer and chat template of its own."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import transformers as hf

from wayfare.errors import InputError
from wayfare.models.tokenization import fit_tokenizer
from wayfare.models.vlm.loading import strip_video_processor

_EOS_TOKEN = "<|im_end|>"
_IMAGE_TOKEN = "<|image_pad|>"
_VISION_TOKENS = {
    "image_token_id": _IMAGE_TOKEN,
    "video_token_id": "<|video_pad|>",
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
}
_ROLE_TOKENS = ("<|system|>", "<|user|>", "<|assistant|>")
_CHAT_TEMPLATE = (
    "{% for turn in messages %}<|{{ turn.role }}|>{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '" + _IMAGE_TOKEN + "' }}{% endfor %}"
    "{% if turn.role == 'assistant' %}" + _EOS_TOKEN + "{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
"""One role token per turn and no image delimiters, because a small model's chats are short."""


@dataclass(frozen=True, kw_only=True)
class ScratchConfig:
    """The dimensions of a randomly initialized model. The feed-forward size is 3 x the width."""

    width: int = 128
    layers: int = 4
    heads: int = 4
    vision_width: int = 48
    vision_layers: int = 2
    vision_heads: int = 2
    patch: int = 8
    """The patch size in pixels."""
    merge: int = 2
    """The side, in patches, of the square that is merged into one token."""
    vocabulary: int = 2048
    """The maximum vocabulary size, including the 256 byte tokens."""

    def __post_init__(self) -> None:
        for field in fields(self):
            minimum = 300 if field.name == "vocabulary" else 1
            if getattr(self, field.name) < minimum:
                raise InputError(f"`{field.name}` must be >= {minimum}, got {getattr(self, field.name)}.")
        if self.width % (8 * self.heads):
            raise InputError(f"`width` must be a multiple of 8 x `heads` = {8 * self.heads}, got {self.width}.")
        if self.vision_width % (4 * self.vision_heads):
            raise InputError(
                f"`vision_width` must be a multiple of 4 x `vision_heads` = {4 * self.vision_heads}, "
                f"got {self.vision_width}."
            )


def create_random_model(sizes: ScratchConfig, texts: Iterable[str]) -> tuple[hf.PreTrainedModel, hf.ProcessorMixin]:
    """Return a model initialized from torch's global generator, and a processor with a tokenizer fitted to `texts`."""
    special_tokens = (*_VISION_TOKENS.values(), *_ROLE_TOKENS)
    tokenizer = fit_tokenizer(texts, sizes.vocabulary, pad="<|endoftext|>", end=_EOS_TOKEN, special=special_tokens)
    # M-RoPE assigns frequencies to time, row and column from the highest down, and a small grid needs high ones.
    mrope_section = [1, 2, sizes.width // sizes.heads // 2 - 3]
    text_config = {
        "vocab_size": len(tokenizer),
        "hidden_size": sizes.width,
        "intermediate_size": 3 * sizes.width,
        "num_hidden_layers": sizes.layers,
        "num_attention_heads": sizes.heads,
        "num_key_value_heads": sizes.heads,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": mrope_section},
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    vision_config = {
        "hidden_size": sizes.vision_width,
        "intermediate_size": 3 * sizes.vision_width,
        "depth": sizes.vision_layers,
        "num_heads": sizes.vision_heads,
        "fullatt_block_indexes": list(range(sizes.vision_layers)),
        "patch_size": sizes.patch,
        "temporal_patch_size": 1,
        "spatial_merge_size": sizes.merge,
        "window_size": sizes.patch * sizes.merge,
        "out_hidden_size": sizes.width,
    }
    token_ids: dict[str, Any] = {name: tokenizer.convert_tokens_to_ids(token) for name, token in _VISION_TOKENS.items()}
    config = hf.Qwen2_5_VLConfig(text_config=text_config, vision_config=vision_config, **token_ids)
    size_limits = {"shortest_edge": (sizes.patch * sizes.merge) ** 2, "longest_edge": 1024**2}
    image_processor = hf.Qwen2VLImageProcessorPil(
        patch_size=sizes.patch, temporal_patch_size=1, merge_size=sizes.merge, size=size_limits
    )
    processor = strip_video_processor(hf.Qwen2_5_VLProcessor)(image_processor, tokenizer, chat_template=_CHAT_TEMPLATE)
    return hf.AutoModelForImageTextToText.from_config(config), processor
