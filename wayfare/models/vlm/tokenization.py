"""Converts turns to token ids, and token ids to the text model's inputs, for both evaluation and training."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import BatchEncoding, PreTrainedModel, ProcessorMixin

from wayfare.errors import InputError
from wayfare.models.escaping import SpecialTokenEscaper
from wayfare.models.generation import get_eos_token_ids
from wayfare.models.geometry.projector import GeometryProjector, compute_pose_offsets
from wayfare.models.padding import round_up_batch_size
from wayfare.models.vlm.families import FAMILIES
from wayfare.models.vlm.messages import Picture, Turn, to_chat_messages

type Features = Mapping[Picture, torch.Tensor]
type TextModelInputs = dict[str, Any]
"""Keyword arguments of a family's text model: tensors and, for Qwen3-VL, a list of tensors."""

_EMPTY_REASONING = "<think>\n\n</think>\n\n"
_REPLY_WITHOUT_REASONING = re.compile(r"<\|im_start\|>assistant\n(?!<think>)")
_REFERENCE_IMAGE_PIXELS = 256 * 256
"""The image area that the encoder's `batch_size` refers to. Smaller images form proportionally larger batches."""


class ImageSpan(NamedTuple):
    """An image's tokens [start, stop), the chat's images up to the end of its turn, and its index among those."""

    image: Picture
    start: int
    stop: int
    context_images: tuple[Picture, ...]
    context_index: int


class Prompt(NamedTuple):
    """A chat as T tokens."""

    ids: np.ndarray
    """[T], as the model's own processor gives them."""
    positions: np.ndarray
    """[axes, T], for the rotary embedding."""
    token_keys: np.ndarray
    """[T] prefix cache keys: the token ids, with a negative hash of the image within each span."""
    spans: list[ImageSpan]

    def get_suffix_spans(self, count: int) -> list[ImageSpan]:
        """Return the spans that overlap the last `count` tokens."""
        return [span for span in self.spans if span.stop > len(self.ids) - count]

    def answered(self, reply: Sequence[int]) -> "TrainingExample":
        """Append a reply to this prompt.

        Args:
            reply: Token ids, such as a result of `sample`.

        Returns:
            A training example whose targets are the tokens of `reply`.
        """
        tokens = np.array(reply, np.int64)
        steps = np.arange(len(reply))
        positions = np.hstack([self.positions, np.tile(self.positions.max() + 1 + steps, (len(self.positions), 1))])
        extended_prompt = Prompt(np.append(self.ids, tokens), positions, np.append(self.token_keys, tokens), self.spans)
        return TrainingExample(extended_prompt, len(self.ids) + steps)


class TrainingExample(NamedTuple):
    """A tokenized chat, and the increasing indices of its target tokens."""

    prompt: Prompt
    target_indices: np.ndarray


class Embedder:
    """Builds the inputs of a model in FAMILIES. Image encoding and embedding are differentiable."""

    def __init__(
        self, model: PreTrainedModel, processor: ProcessorMixin, geometry: GeometryProjector | None = None
    ) -> None:
        self.model = model
        self.processor = processor
        self.geometry = geometry
        self.family = FAMILIES[model.config.model_type](model, processor)
        self._escape = SpecialTokenEscaper(processor.tokenizer, self.family.image_token)
        self._image_token_id = processor.tokenizer.convert_tokens_to_ids(self.family.image_token)
        self.eos_token_ids: set[int] = get_eos_token_ids(model)
        """The ids of the tokens that end a reply."""
        # Qwen3.5 would otherwise spend a short reply's tokens on reasoning.
        has_reasoning = "enable_thinking" in str(processor.chat_template)
        self._template_options: dict[str, Any] = {"enable_thinking": False} if has_reasoning else {}
        self._offset_cache: dict[tuple[int, int], tuple[np.ndarray, int]] = {}

    def tokenize(self, turns: Sequence[Turn], open_reply: bool = True) -> Prompt:
        """Apply the chat template and tokenize, without reading pixels.

        Args:
            turns: The chat.
            open_reply: Append the generation prompt, so that the result ends where the model's reply begins.

        Returns:
            The token ids, positions and image spans.

        Raises:
            InputError: The chat template omits an image.
        """
        return self._expand_image_tokens(
            turns, np.array(self._tokenize_text(self._render_template(turns, open_reply))["input_ids"], np.int64)
        )

    def example(self, turns: Sequence[Turn]) -> TrainingExample:
        """Tokenize a complete chat for supervised training.

        Args:
            turns: A chat with at least one assistant turn.

        Returns:
            An example whose targets are each assistant turn's tokens, up to and including its EOS token.

        Raises:
            InputError: There is no assistant turn, or the template rewrites replies or omits EOS tokens or images.
        """
        text = self._render_training_text(turns, False)
        tokens = self._tokenize_text(text, return_offsets_mapping=True)
        ids = tokens["input_ids"]
        stops = [stop for _, stop in tokens["offset_mapping"]]
        is_scored = np.zeros(len(ids), bool)
        for prompt_text in (
            self._render_training_text(turns[:index], True)
            for index, turn in enumerate(turns)
            if turn.role == "assistant"
        ):
            start = next((index for index, stop in enumerate(stops) if stop > len(prompt_text)), len(ids))
            eos_index = next((index for index in range(start, len(ids)) if ids[index] in self.eos_token_ids), None)
            if eos_index is None or not text.startswith(prompt_text):
                raise InputError("The model's chat template rewrites earlier replies, or omits their EOS token.")
            is_scored[start : eos_index + 1] = True
        if not is_scored.any():
            raise InputError("A training chat must contain at least one assistant turn, got none.")
        prompt = self._expand_image_tokens(turns, np.array(ids, np.int64))
        # Only image placeholders are expanded, so the text tokens keep their order.
        return TrainingExample(
            prompt, np.flatnonzero(prompt.token_keys >= 0)[is_scored[np.array(ids) != self._image_token_id]]
        )

    def _expand_image_tokens(self, turns: Sequence[Turn], ids: np.ndarray) -> Prompt:
        """Repeat each image placeholder once per image token, and compute positions and cache keys."""
        placeholder_indices = np.flatnonzero(ids == self._image_token_id).tolist()
        image_contexts: list[tuple[tuple[Picture, ...], int]] = []
        context_images: tuple[Picture, ...] = ()
        for turn in turns:
            context_images += tuple(turn.pictures)
            image_contexts += [
                (context_images, context_index) for context_index in range(len(image_contexts), len(context_images))
            ]
        if len(placeholder_indices) != len(image_contexts):
            raise InputError("The model's chat template omits an image. Put images in user turns only.")
        for image in context_images:
            if image.size not in self._offset_cache:
                offset = self.family.get_position_offsets(image)
                self._offset_cache[image.size] = (offset, int(offset.max()) + 1)
        offsets = [self._offset_cache[image.size][0] for image in context_images]
        token_counts = np.ones_like(ids)
        position_steps = np.ones_like(ids)
        token_counts[placeholder_indices] = [offset.shape[1] for offset in offsets]
        position_steps[placeholder_indices] = [self._offset_cache[image.size][1] for image in context_images]
        ids = ids.repeat(token_counts)
        starts = token_counts.cumsum() - token_counts
        positions = np.tile(
            (position_steps.cumsum() - position_steps).repeat(token_counts), (self.family.num_position_axes, 1)
        )
        token_keys = ids.copy()
        spans = []
        for token_index, offset, (group, context_index) in zip(
            placeholder_indices, offsets, image_contexts, strict=True
        ):
            span = ImageSpan(
                group[context_index],
                int(starts[token_index]),
                int(starts[token_index] + token_counts[token_index]),
                group,
                context_index,
            )
            sources = (span.image, *group) if self.geometry and self.geometry.is_relative else (span.image,)
            token_keys[span.start : span.stop] = -1 - hash(tuple(source.unique_id for source in sources)) % 2**62
            positions[:, span.start : span.stop] += offset
            spans.append(span)
        return Prompt(ids, positions, token_keys, spans)

    def _render_template(self, turns: Sequence[Turn], open_reply: bool) -> str:
        messages = to_chat_messages(turns, self._escape, lambda _: {"type": "image"})
        text = self.processor.apply_chat_template(
            messages, add_generation_prompt=open_reply, tokenize=False, **self._template_options
        )
        return text.replace(self.family.image_token, self.family.image_placeholder)

    def _render_training_text(self, turns: Sequence[Turn], open_reply: bool) -> str:
        """Render a chat in which each reply follows the text that precedes it at inference."""
        text = self._render_template(turns, open_reply)
        # Qwen3.5's template removes the empty reasoning block from all replies but the last.
        return _REPLY_WITHOUT_REASONING.sub(r"\g<0>" + _EMPTY_REASONING, text) if _EMPTY_REASONING in text else text

    def _tokenize_text(self, text: str, **options: bool) -> BatchEncoding:
        tokenizer = self.processor.tokenizer
        has_bos = bool(tokenizer.bos_token) and text.startswith(tokenizer.bos_token)
        return tokenizer(text, add_special_tokens=not has_bos, **options)

    def encode_images(self, images: Iterable[Picture], batch_size: int = 32) -> dict[Picture, torch.Tensor]:
        """Run the vision encoder once on each distinct image."""
        by_size: dict[tuple[int, int], list[Picture]] = {}
        for image in dict.fromkeys(images):
            by_size.setdefault(image.size, []).append(image)
        features: dict[Picture, torch.Tensor] = {}
        for same_size_images in by_size.values():
            images_per_batch = batch_size * max(
                _REFERENCE_IMAGE_PIXELS // math.prod(self.family.get_resize_steps(same_size_images[0])[-1]), 1
            )
            for batch in (
                same_size_images[start : start + images_per_batch]
                for start in range(0, len(same_size_images), images_per_batch)
            ):
                padding_count = round_up_batch_size(len(batch), self.model.device) - len(batch)
                features.update(zip(batch, self.family.encode_images(batch + batch[:padding_count]), strict=False))
        return features

    def embed_prompts(
        self, prompts: Sequence[Prompt], features: Features, num_columns: int | None = None
    ) -> TextModelInputs:
        """Return the arguments of `family.text_model` for left-padded prompts.

        With `num_columns`, only that suffix is embedded and a KV cache holds the rest. The mask covers all columns.
        """
        device = self.model.device
        max_length = max(len(prompt.ids) for prompt in prompts)
        num_columns = num_columns or max_length
        ids = torch.as_tensor(pad_left([prompt.ids for prompt in prompts], num_columns), device=device)
        positions = pad_left([prompt.positions for prompt in prompts], num_columns).swapaxes(0, 1)
        mask = pad_left([np.ones(len(prompt.ids), bool) for prompt in prompts], max_length)
        inputs = {
            "inputs_embeds": self.model.get_input_embeddings()(ids),
            "position_ids": torch.as_tensor(
                positions if self.family.num_position_axes > 1 else positions[0], device=device
            ),
            "attention_mask": torch.as_tensor(mask, device=device),
        }
        if any(prompt.get_suffix_spans(num_columns) for prompt in prompts):
            image_embeds = self._gather_image_embeds(prompts, features, num_columns).to(inputs["inputs_embeds"].dtype)
            image_token_mask = torch.as_tensor(
                pad_left([prompt.token_keys < 0 for prompt in prompts], num_columns), device=device
            )
            inputs["inputs_embeds"] = inputs["inputs_embeds"].masked_scatter(
                image_token_mask[..., None], image_embeds[0]
            )
            if len(image_embeds) > 1:
                inputs |= {"visual_pos_masks": image_token_mask, "deepstack_visual_embeds": list(image_embeds[1:])}
        return inputs

    def _gather_image_embeds(self, prompts: Sequence[Prompt], features: Features, num_columns: int) -> torch.Tensor:
        """Return the image embeddings, with geometry, in the prompts' suffixes: [levels, tokens, hidden_size]."""
        span_offsets = [
            (span, len(prompt.ids) - num_columns - span.start)
            for prompt in prompts
            for span in prompt.get_suffix_spans(num_columns)
        ]
        span_features = [
            features[span.image][:, skipped_count:] if skipped_count > 0 else features[span.image]
            for span, skipped_count in span_offsets
        ]
        image_embeds = torch.cat(span_features, dim=1)
        geometry = self.geometry
        if not geometry:
            return image_embeds
        # Computed per turn, so that later frames cannot affect the tokens that an earlier reply is conditioned on.
        groups = list(dict.fromkeys(span.context_images for span, _ in span_offsets))
        offsets = np.concatenate([compute_pose_offsets([image.pose for image in group]) for group in groups])
        if geometry.encoder:
            vectors = geometry.project_features(torch.cat([geometry.encode_frames(group) for group in groups]), offsets)
        else:
            padding_count = round_up_batch_size(len(offsets), image_embeds.device) - len(offsets)
            vectors = geometry.project_features(None, np.pad(offsets, [(0, padding_count), (0, 0)]))
        group_starts = dict(zip(groups, itertools.accumulate(map(len, groups), initial=0), strict=False))
        vector_indices = np.repeat(
            [group_starts[span.context_images] + span.context_index for span, _ in span_offsets],
            [part.shape[1] for part in span_features],
        )
        geometry_embeds = vectors.index_select(0, torch.as_tensor(vector_indices, device=vectors.device)).to(
            image_embeds.dtype
        )
        return torch.cat([image_embeds[:1] + geometry_embeds, image_embeds[1:]])


def count_common_prefix(token_keys: np.ndarray, other_keys: np.ndarray) -> int:
    """Return the length of the common prefix of two key arrays."""
    length = min(len(token_keys), len(other_keys))
    return int(np.append(token_keys[:length] == other_keys[:length], False).argmin())


def pad_left(rows: Sequence[np.ndarray], width: int) -> np.ndarray:
    """Stack the last `width` entries of each row, padding shorter rows with zeros on the left."""
    padded = np.zeros((len(rows), *rows[0].shape[:-1], width), rows[0].dtype)
    for target, row in zip(padded, rows, strict=True):
        target[..., -row.shape[-1] :] = row[..., -width:]
    return padded
