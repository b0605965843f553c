"""Batched decoding with an image feature cache and a per-slot prefix KV cache."""

from collections.abc import Hashable, Iterator, MutableMapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from transformers import RepetitionPenaltyLogitsProcessor, TopPLogitsWarper

from wayfare.models.resizing import to_numpy
from wayfare.models.vlm.config import VlmConfig
from wayfare.models.vlm.decoding import DecodingBatch, DecodingRow, RecurrentSnapshots, merge_active_rows
from wayfare.models.vlm.engine import InferenceEngine
from wayfare.models.vlm.kv_cache import BatchKVCache
from wayfare.models.vlm.messages import Picture, Turn
from wayfare.models.vlm.patches.onednn import use_onednn
from wayfare.models.vlm.tokenization import Embedder, Features, Prompt, TextModelInputs, count_common_prefix

_MAX_SNAPSHOTS = 2
"""Per key. One serves the next decision's history, and one a follow-up turn of this decision."""


class _PrefixCacheEntry(NamedTuple):
    """Token keys and KV cache of a slot's previous prompt and completion."""

    token_keys: np.ndarray
    kv_states: torch.Tensor
    snapshots: RecurrentSnapshots

    @property
    def nbytes(self) -> int:
        return self.kv_states.nbytes + sum(state.nbytes for states in self.snapshots.values() for state in states)


class BatchedEngine(InferenceEngine[Prompt]):
    """The engine for FAMILIES. Prompts of similar length are prefilled together, all rows decode together, and
    waiting prompts join between two tokens.
    """

    def __init__(self, embedder: Embedder, config: VlmConfig) -> None:
        super().__init__(embedder.model, embedder.processor, config)
        self._embedder = embedder
        use_onednn(self.model)
        self._feature_cache: WeakKeyDictionary[Picture, torch.Tensor] = WeakKeyDictionary()
        self._prefix_cache: dict[Hashable, _PrefixCacheEntry] = {}
        self._max_cache_bytes = config.cache_gb * 1e9 / 2
        # A CPU is fastest while the activations fit in its caches.
        is_cpu = self.model.device.type == "cpu"
        self._encoder_batch_size = 1 if is_cpu else 32
        self._max_prefill_tokens = 2048 if is_cpu else 16384
        if embedder.family.is_recurrent:
            # A recurrent state cannot recompute cached tokens or skip padding, so each row is prefilled alone.
            self._max_prefill_tokens = 1
        self._repetition_penalty = RepetitionPenaltyLogitsProcessor(
            float(self.model.generation_config.repetition_penalty or 1)
        )

    def prepare_chat(self, turns: Sequence[Turn]) -> Prompt:
        prompt = self._embedder.tokenize(turns)
        self.check_context_length(len(prompt.ids))
        return prompt

    def evict_cache(self, key: Hashable) -> None:
        self._prefix_cache.pop(key, None)

    def shrink_cache(self) -> bool:
        had_cache = bool(self._feature_cache or self._prefix_cache)
        self._max_cache_bytes /= 2
        self._encoder_batch_size = max(self._encoder_batch_size // 2, 1)
        _evict_oldest(self._feature_cache, self._max_cache_bytes)
        _evict_oldest(self._prefix_cache, self._max_cache_bytes)
        return had_cache

    def generate(self, chats: Sequence[tuple[Hashable, Prompt]]) -> Iterator[tuple[int, list[int]]]:
        batch = None
        chat_count = 0
        while not self.stop_event.is_set():
            if chats:
                rows = [self._create_row(chat_count + index, *chat) for index, chat in enumerate(chats)]
                chat_count += len(rows)
                new_batch = self._prefill_rows(rows)
                if new_batch is None:
                    return
                batch = new_batch if batch is None else self._merge_batches(batch, new_batch)
            assert batch is not None
            logits = self.model.get_output_embeddings()(batch.hidden_states).float()
            tokens = self._select_next_tokens(batch.rows, batch.ids, logits)
            for row_index, (row, (token,)) in enumerate(zip(batch.rows, tokens.tolist(), strict=True)):
                if not row.is_finished:
                    row.reply.append(token)
                    if token in self._embedder.eos_token_ids or len(row.reply) == self.config.max_new_tokens:
                        self._finish_row(row, batch.get_kv_states(row_index))
                        yield row.index, row.reply
            active_count = len(batch.list_active_indices())
            if not active_count:
                return
            self._append_tokens(batch, tokens)
            # Removing rows copies the KV cache, so it is deferred until half of them have finished.
            if active_count <= len(batch.rows) // 2:
                batch = self._merge_batches(batch)
            chats = self.admit_chats()

    def _merge_batches(self, *batches: DecodingBatch) -> DecodingBatch:
        return merge_active_rows(self.model, batches, self.config.max_new_tokens)

    def _create_row(self, index: int, key: Hashable, prompt: Prompt) -> DecodingRow:
        """Look up the cached prefix. The last token is excluded, because its logits are needed."""
        entry = self._prefix_cache.get(key)
        if entry is None:
            return DecodingRow(index, key, prompt, 0, 0, {})
        shared_length = count_common_prefix(entry.token_keys, prompt.token_keys[:-1])
        snapshots = {length: states for length, states in entry.snapshots.items() if length <= shared_length}
        cached_length = max(snapshots, default=0) if self._embedder.family.is_recurrent else shared_length
        return DecodingRow(index, key, prompt, cached_length, shared_length, snapshots)

    def _prefill_rows(self, requested_rows: list[DecodingRow]) -> DecodingBatch | None:
        """Run the uncached part of each prompt. Return None if the engine was stopped."""
        requested_rows.sort(key=lambda row: -row.uncached_length)
        # Rows that share a Prompt object are prefilled once.
        rows = list({id(row.prompt): row for row in requested_rows}.values())
        groups = list(self._iter_prefill_groups(rows))
        features = self._get_image_features(
            [
                span.image
                for group, num_columns in groups
                for row in rows[group]
                for span in row.prompt.get_suffix_spans(num_columns)
            ]
        )
        prompt_end = max(row.length for row in rows)
        kv_cache = BatchKVCache(self.model, len(rows), prompt_end + self.config.max_new_tokens)
        for row_index, row in enumerate(rows):
            if row.cached_length:
                kv_cache.get_row(row_index, prompt_end - row.length, prompt_end - row.uncached_length).copy_(
                    self._prefix_cache[row.key].kv_states[..., : row.cached_length, :]
                )
            if row.snapshots:
                kv_cache.set_recurrent_states(row_index, row.snapshots[row.cached_length])
        hidden_states = []
        for group, num_columns in groups:
            if self.stop_event.is_set():
                return None
            inputs = self._embedder.embed_prompts([row.prompt for row in rows[group]], features, num_columns)
            if self._embedder.family.is_recurrent:
                inputs = self._snapshot_shared_prefix(rows[group.start], inputs, kv_cache, group, prompt_end)
            hidden_states.append(self._run_text_model(inputs, kv_cache, group, prompt_end))
        index_by_prompt = {id(row.prompt): row_index for row_index, row in enumerate(rows)}
        source_indices = [index_by_prompt[id(row.prompt)] for row in requested_rows]
        if len(requested_rows) > len(rows):
            kv_cache.select_rows(source_indices)
        return DecodingBatch(requested_rows, kv_cache, torch.cat(hidden_states)[source_indices], prompt_end)

    def _snapshot_shared_prefix(
        self, row: DecodingRow, inputs: TextModelInputs, kv_cache: BatchKVCache, group: slice, prompt_end: int
    ) -> TextModelInputs:
        """Run a row up to `shared_length`, keep the recurrent states there, and return the remaining inputs.

        A recurrent state cannot be truncated to a prefix. The next prompt most likely shares what the last two shared.
        """
        count = row.shared_length - row.cached_length
        if not count:
            return inputs
        prefix_inputs = {
            "inputs_embeds": inputs["inputs_embeds"][:, :count],
            "position_ids": inputs["position_ids"][..., :count],
            "attention_mask": inputs["attention_mask"][:, : row.shared_length],
        }
        self._run_text_model(prefix_inputs, kv_cache, group, prompt_end - row.length + row.shared_length)
        row.snapshots[row.shared_length] = [state.clone() for state in kv_cache.get_recurrent_states(group.start)]
        return inputs | {
            "inputs_embeds": inputs["inputs_embeds"][:, count:],
            "position_ids": inputs["position_ids"][..., count:],
        }

    def _iter_prefill_groups(self, rows: list[DecodingRow]) -> Iterator[tuple[slice, int]]:
        """Split `rows`, by decreasing uncached length, into prefill batches. Yield each with its column count."""
        start = 0
        while start < len(rows):
            num_columns = rows[start].uncached_length
            candidates = rows[start : start + max(self._max_prefill_tokens // num_columns, 1)]
            # A shorter row recomputes a few cached tokens, which costs less than a separate forward pass.
            stop = start + len([row for row in candidates if row.uncached_length >= 0.95 * num_columns - 16])
            yield slice(start, stop), num_columns
            start = stop

    def _get_image_features(self, images: list[Picture]) -> Features:
        features = {image: self._feature_cache[image] for image in images if image in self._feature_cache}
        uncached_images = [image for image in dict.fromkeys(images) if image not in features]
        features |= self._embedder.encode_images(uncached_images, self._encoder_batch_size)
        self.usage["frames_encoded"] += len(uncached_images)
        for image in uncached_images:
            image.pixels = to_numpy(image.pixels)
        for image, image_features in features.items():
            _mark_recently_used(self._feature_cache, image, image_features)
        _evict_oldest(self._feature_cache, self._max_cache_bytes)
        return features

    def _run_text_model(self, inputs: TextModelInputs, kv_cache: BatchKVCache, rows: slice, stop: int) -> torch.Tensor:
        """Run the columns that end at `stop`, and return the last column's hidden states [rows, hidden_size]."""
        cache = kv_cache.create_view(
            rows, stop - inputs["attention_mask"].shape[1], stop - inputs["inputs_embeds"].shape[1]
        )
        other_inputs = {name: value for name, value in inputs.items() if name not in ("attention_mask", "position_ids")}
        # The cache is passed by position: a text model ignores a keyword that it does not know, without an error.
        outputs = self._embedder.family.text_model(
            None, inputs["attention_mask"], inputs["position_ids"], cache, **other_inputs, use_cache=True
        )
        return outputs.last_hidden_state[:, -1].clone()

    def _append_tokens(self, batch: DecodingBatch, tokens: torch.Tensor) -> None:
        """Run one more token [rows, 1] for each row."""
        num_axes = self._embedder.family.num_position_axes
        batch.ids = torch.cat([batch.ids, tokens], dim=1)
        batch.positions = batch.positions + 1
        inputs = {
            "inputs_embeds": self.model.get_input_embeddings()(tokens),
            "position_ids": batch.positions.expand(num_axes, -1, -1) if num_axes > 1 else batch.positions,
            "attention_mask": torch.arange(batch.end, device=tokens.device) >= batch.starts,
        }
        batch.hidden_states = self._run_text_model(inputs, batch.kv_cache, slice(None), batch.end)

    def _select_next_tokens(self, rows: list[DecodingRow], ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """Return the next token ids [rows, 1]. Sampling applies no repetition penalty, so that it is on-policy."""
        if not self.config.temperature:
            return self._repetition_penalty(ids, logits).argmax(-1, keepdim=True)
        logits = logits / self.config.temperature
        if self.config.top_p < 1:
            logits = TopPLogitsWarper(self.config.top_p)(ids, logits)
        cdf = logits.softmax(-1).double().cumsum(-1)
        # Uniform in (0, 1], so that a token of probability zero is never selected.
        uniforms = cdf.new_tensor([[1.0 if row.is_finished else 1 - self.rngs[row.key].random()] for row in rows])
        return torch.searchsorted(cdf, uniforms * cdf[:, -1:])

    def _finish_row(self, row: DecodingRow, kv_states: torch.Tensor) -> None:
        self.evict_cache(row.key)
        token_keys = np.append(row.prompt.token_keys, np.array(row.reply[:-1], np.int64))
        snapshots = dict(sorted(row.snapshots.items())[-_MAX_SNAPSHOTS:])
        self._prefix_cache[row.key] = _PrefixCacheEntry(token_keys, kv_states.clone(), snapshots)
        _evict_oldest(self._prefix_cache, self._max_cache_bytes)
        row.is_finished = True
        self.usage.update(prompt_tokens=row.length, reused_tokens=row.cached_length)


def _mark_recently_used[Key, Value](cache: MutableMapping[Key, Value], key: Key, value: Value) -> None:
    cache.pop(key, None)
    cache[key] = value


def _evict_oldest[Key, Value: torch.Tensor | _PrefixCacheEntry](
    cache: MutableMapping[Key, Value], max_bytes: float
) -> None:
    """Evict least recently used entries until `cache` holds at most `max_bytes`.

    Not a `cachetools` cache: the feature cache has weak keys, and `shrink_cache` lowers the limit.
    """
    entries = list(cache.items())
    excess_bytes = sum(value.nbytes for _, value in entries) - max_bytes
    for key, value in entries:
        if excess_bytes <= 0:
            return
        excess_bytes -= value.nbytes
        del cache[key]
