"""Log-probabilities of target tokens. Prefixes shared by consecutive examples are computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from wayfare.models.generation import get_embedding_size
from wayfare.models.padding import round_up_batch_size
from wayfare.models.tokenization import compute_token_log_probs
from wayfare.models.vlm.tokenization import Embedder, ImageSpan, Prompt, TrainingExample, count_common_prefix

_MIN_SHARED_FRACTION = 0.25
"""The minimum fraction of an example that must match the previous one for them to share a prefix tree."""
_MAX_ROW_FACTOR = 3
"""The maximum tree length as a multiple of the longest example. Attention cost is quadratic in it."""


@dataclass
class _Branch:
    """Tokens [start, stop) of example `index`. The tokens before `start` are shared with the previous branch."""

    index: int
    start: int
    stop: int


@dataclass
class _ScoringRow:
    branches: list[_Branch] = field(default_factory=list)
    length: int = 0


def compute_log_probs(
    embedder: Embedder, examples: Sequence[TrainingExample], temperature: float = 1.0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the target tokens' log-probabilities, float32 [examples, max_targets], and the mask of valid entries.

    Masked entries are zero. Images are encoded here, with gradients.
    """
    device = embedder.model.device
    rows, width = _arrange_rows(embedder, examples)
    # Padding attends to itself, since attending to nothing gives NaN.
    visible = np.tile(np.eye(width, dtype=bool), (len(rows), 1, 1))
    causal_mask = np.tri(max(branch.stop for row in rows for branch in row.branches), dtype=bool)
    source_indices: dict[int, np.ndarray] = {}
    for row_index, row in enumerate(rows):
        offset = width - row.length
        columns = np.zeros(0, np.int64)
        for branch in row.branches:
            end = offset + branch.stop - branch.start
            columns = np.concatenate([columns[: branch.start], np.arange(offset, end)])
            visible[row_index, offset:end][:, columns] = causal_mask[branch.start : branch.stop, : branch.stop]
            source_indices[branch.index] = row_index * width + columns[examples[branch.index].target_indices - 1]
            offset = end
    prompts = [_concatenate_branches(row, examples) for row in rows]
    features = embedder.encode_images(span.image for prompt in prompts for span in prompt.spans)
    inputs = embedder.embed_prompts(prompts, features, width)
    masked_out = torch.as_tensor(~visible[:, None], device=device)
    attention_bias = inputs["inputs_embeds"].new_zeros(masked_out.shape).masked_fill_(masked_out, -torch.inf)
    if embedder.family.is_recurrent:
        padding_mask = torch.nn.functional.pad(inputs["attention_mask"], (width - inputs["attention_mask"].shape[1], 0))
        inputs["attention_mask"] = {"full_attention": attention_bias, "linear_attention": padding_mask}
    else:
        inputs["attention_mask"] = attention_bias
    hidden_states = embedder.family.text_model(**inputs, use_cache=False).last_hidden_state.flatten(0, 1)
    pairs = np.hstack(
        [(source_indices[index], example.prompt.ids[example.target_indices]) for index, example in enumerate(examples)]
    )
    counts = np.array([len(example.target_indices) for example in examples])
    total = pairs.shape[1]
    state_indices, tokens = torch.as_tensor(
        np.pad(pairs, [(0, 0), (0, round_up_batch_size(total, device) - total)]), device=device
    )
    target_log_probs = compute_token_log_probs(
        hidden_states[state_indices], embedder.model.get_output_embeddings(), tokens, temperature
    )[:total]
    token_mask = torch.as_tensor(np.arange(counts.max()) < counts[:, None], device=device)
    return target_log_probs.new_zeros(token_mask.shape).masked_scatter(token_mask, target_log_probs), token_mask


def _arrange_rows(embedder: Embedder, examples: Sequence[TrainingExample]) -> tuple[list[_ScoringRow], int]:
    """Return the rows of the forward pass, and their padded width."""
    device = embedder.model.device
    if embedder.family.is_recurrent:
        # A recurrent state passes through a whole row, so examples can share neither a prefix nor a row.
        lengths = [int(example.target_indices[-1]) for example in examples]
        rows = [_ScoringRow([_Branch(index, 0, length)], length) for index, length in enumerate(lengths)]
        return rows, round_up_batch_size(max(lengths), device)
    trees = _build_prefix_trees(examples)
    # Wider rows have less padding. At about this width, attention costs as much as the rest of the model.
    break_even_width = 4 * get_embedding_size(embedder.model)
    widths = [round_up_batch_size(int(factor * trees[0].length), device) for factor in (1, 1.2, 1.4, 1.7)]
    width = min(widths, key=lambda width: len(_pack_trees(trees, width)) * width * (break_even_width + width))
    return _pack_trees(trees, width), width


def _build_prefix_trees(examples: Sequence[TrainingExample]) -> list[_ScoringRow]:
    """Group consecutive examples that share a prefix. Return the trees by decreasing length."""
    # The last target token predicts nothing, so it is not an input.
    token_keys = [example.prompt.token_keys[: example.target_indices[-1]] for example in examples]
    max_row_length = _MAX_ROW_FACTOR * max(map(len, token_keys))
    trees = [_ScoringRow()]
    for index, keys in enumerate(token_keys):
        shared_count = count_common_prefix(keys, token_keys[index - 1]) if index else 0
        if index and (
            shared_count < _MIN_SHARED_FRACTION * len(keys)
            or trees[-1].length + len(keys) - shared_count > max_row_length
        ):
            trees.append(_ScoringRow())
            shared_count = 0
        trees[-1].branches.append(_Branch(index, shared_count, len(keys)))
        trees[-1].length += len(keys) - shared_count
    return sorted(trees, key=lambda tree: -tree.length)


def _pack_trees(trees: list[_ScoringRow], width: int) -> list[_ScoringRow]:
    """Pack trees into rows of at most `width` tokens, first-fit."""
    rows: list[_ScoringRow] = []
    for tree in trees:
        row = next((row for row in rows if row.length + tree.length <= width), None)
        if row is None:
            row = _ScoringRow()
            rows.append(row)
        row.branches += tree.branches
        row.length += tree.length
    return rows


def _concatenate_branches(row: _ScoringRow, examples: Sequence[TrainingExample]) -> Prompt:
    """Concatenate a row's branches. Each token keeps its position id from its own example."""
    pieces = []
    offset = 0
    spans: list[ImageSpan] = []
    for branch in row.branches:
        prompt = examples[branch.index].prompt
        token_slice = slice(branch.start, branch.stop)
        shift = offset - branch.start
        pieces.append((prompt.ids[token_slice], prompt.positions[:, token_slice], prompt.token_keys[token_slice]))
        branch_spans = [span for span in prompt.spans if branch.start <= span.start < branch.stop]
        spans += [span._replace(start=span.start + shift, stop=span.stop + shift) for span in branch_spans]
        offset += branch.stop - branch.start
    ids, positions, token_keys = (np.concatenate(arrays, axis=-1) for arrays in zip(*pieces, strict=True))
    return Prompt(ids, positions, token_keys, spans)
