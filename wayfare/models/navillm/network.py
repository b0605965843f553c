"""The NaviLLM network: visual tokens enter a causal language model, and heads score the candidates."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from wayfare.models.generation import get_embedding_size
from wayfare.models.geometry.projector import GeometryProjector
from wayfare.models.loading import save_network
from wayfare.models.lora import PeftModel, save_adapter
from wayfare.models.navillm.backbone import LlmBackbone
from wayfare.models.navillm.config import MAX_CHOICES, NavillmModelConfig
from wayfare.models.navillm.encoders import FrozenEncoders
from wayfare.models.navillm.prompts import (
    ACTION_QUERY_TOKEN,
    CANDIDATE_TOKEN,
    HISTORY_TOKEN,
    NAVIGATION_PROMPTS,
    OBJECT_QUERY_TOKEN,
    OBJECT_TOKEN,
    NavillmPromptBuilder,
    PackedSequence,
    PromptBranch,
)
from wayfare.models.navillm.samples import IGNORE_INDEX, OFFSET_WIDTH, NavillmSample
from wayfare.models.navillm.visual_tokens import VisualTokens

_SCALE_SAMPLE_SIZE = 256


class NavillmOutput(NamedTuple):
    """The outputs for a batch of samples, in order."""

    actions: torch.Tensor
    """float32 logits [queried steps, max candidates], padded with -inf."""
    objects: torch.Tensor
    """float32 logits [samples with objects, 1 + max objects], padded with -inf."""
    words: list[tuple[torch.Tensor, torch.Tensor]]
    """For each summary, the states [tokens, width] that predict its tokens, and those tokens."""


class _Query(NamedTuple):
    branch: PromptBranch
    visuals: range
    """Which visual tokens fill its placeholders."""
    words: Sequence[int] = ()


class _SlotHead(nn.Linear):
    """NaviLLM's head: a linear classifier over candidate indices, applied to the last hidden state.

    It subclasses Linear to keep the stored parameter names, and has the signature of `_PointerHead`.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width, MAX_CHOICES)

    def forward(self, last: torch.Tensor, options: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return super().forward(last)[:, : options.shape[1]]


class _PointerHead(nn.Module):
    """Scores the state of each option's own token, together with the last state."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.last = nn.Linear(width, width)
        self.option = nn.Linear(width, width)
        self.score = nn.Linear(width, 1)

    def forward(self, last: torch.Tensor, options: torch.Tensor) -> torch.Tensor:
        return self.score(nn.functional.gelu(self.last(last)[:, None] + self.option(options)))[..., 0]


class Navillm(nn.Module):
    """Computes all action, object and summary queries of a batch of trajectories in one forward pass."""

    def __init__(
        self,
        settings: NavillmModelConfig,
        llm: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        eyes: FrozenEncoders,
        peft_model: PeftModel | None = None,
    ) -> None:
        """`peft_model` is peft's wrapper of `llm`, if it has an adapter."""
        super().__init__()
        self.save_llm = partial(save_adapter, peft_model) if peft_model else partial(save_network, llm)
        self.settings = settings
        self.eyes = eyes
        width = get_embedding_size(llm)
        geometry = GeometryProjector(
            settings.get_geometry_config(), width, encoder=eyes.spatial, offset_width=OFFSET_WIDTH
        )
        self.prompts = NavillmPromptBuilder(tokenizer, settings)
        self.backbone = LlmBackbone(llm)
        self.visual = VisualTokens(settings, eyes.widths.view, eyes.widths.object, geometry)
        self.marks = nn.Embedding(-HISTORY_TOKEN, width)
        nn.init.normal_(self.marks.weight, std=0.5)
        head = _SlotHead if settings.head == "slots" else _PointerHead
        self.action_head = head(self.backbone.state_width)
        self.object_head = head(self.backbone.state_width)
        # Visual tokens are scaled to the standard deviation of the word embeddings.
        self.register_buffer(
            "scale", llm.get_input_embeddings()(torch.arange(_SCALE_SAMPLE_SIZE)).detach().float().std()
        )

    def forward(self, samples: Sequence[NavillmSample], is_acting: bool = False) -> NavillmOutput:
        """Query each step that has a target or, with `is_acting`, only each sample's last step."""
        queried_steps = [_get_queried_steps(sample, is_acting) for sample in samples]
        candidate_indices = [
            [
                np.arange(len(step.kinds)) if step_index in steps else np.array([step.chosen])
                for step_index, step in enumerate(sample.steps)
            ]
            for sample, steps in zip(samples, queried_steps, strict=True)
        ]
        queries, rows, visual_indices = self._pack_queries(samples, queried_steps, candidate_indices)
        ids = np.concatenate([row.ids for row in rows])
        hidden_states = self.backbone(
            self._embed_tokens(ids, visual_indices, self.visual(samples, candidate_indices)), rows
        )
        # Each query is a contiguous run of one branch index, and the queries are in order.
        branch = np.concatenate([row.branch for row in rows])
        ends = np.flatnonzero((branch > 0) & (np.diff(branch, append=0) != 0)).tolist()
        words = [
            (
                hidden_states[end + 1 - len(query.words) : end + 1],
                torch.tensor(query.words, device=hidden_states.device),
            )
            for query, end in zip(queries, ends, strict=True)
            if query.words
        ]
        options = [
            (end - len(query.branch.ids) + 1)
            + np.flatnonzero([token_id in (CANDIDATE_TOKEN, OBJECT_TOKEN) for token_id in query.branch.ids])
            for query, end in zip(queries, ends, strict=True)
        ]
        query_positions = list(zip(ends, options, strict=True))
        return NavillmOutput(
            _compute_logits(
                self.action_head,
                hidden_states,
                [(end, indices) for end, indices in query_positions if ids[end] == ACTION_QUERY_TOKEN],
            ),
            # The last token stands for "none of them".
            _compute_logits(
                self.object_head,
                hidden_states,
                [(end, np.r_[end, indices]) for end, indices in query_positions if ids[end] == OBJECT_QUERY_TOKEN],
            ),
            words,
        )

    def _pack_queries(
        self,
        samples: Sequence[NavillmSample],
        queried_steps: list[list[int]],
        candidate_indices: list[list[np.ndarray]],
    ) -> tuple[list[_Query], list[PackedSequence], list[int]]:
        """Return the queries, their packed rows, and the visual token index of each placeholder in those rows."""
        queries = []
        rows = []
        visual_indices = []
        first_candidate = 0
        first_object = sum(len(indices) for sample in candidate_indices for indices in sample)
        for sample, steps, candidates in zip(samples, queried_steps, candidate_indices, strict=True):
            starts = list(itertools.accumulate(map(len, candidates), initial=first_candidate))
            history = [
                starts[step_index] + (step.chosen if step_index in steps else 0)
                for step_index, step in enumerate(sample.steps)
            ]
            sample_queries = [
                _Query(
                    self.prompts.build_action_branch(step_index, len(candidates[step_index])),
                    range(starts[step_index], starts[step_index + 1]),
                )
                for step_index in steps
            ]
            if sample.objects:
                objects = range(first_object, first_object + len(sample.objects.views))
                sample_queries.append(_Query(self.prompts.build_object_branch(len(history) - 1, len(objects)), objects))
                first_object = objects.stop
            if sample.task not in NAVIGATION_PROMPTS:
                words = [*self.prompts.encode_text(sample.text), self.prompts.tokenizer.eos_token_id]
                sample_queries.append(
                    _Query(self.prompts.build_summary_branch(len(history), words[:-1]), range(0), words)
                )
            for group in [sample_queries] if self.backbone.can_branch else [[query] for query in sample_queries]:
                instruction = sample.text if sample.task in NAVIGATION_PROMPTS else ""
                rows.append(self.prompts.pack_sequence(sample.task, instruction, [query.branch for query in group]))
                visual_indices += history[: max(query.branch.history for query in group)]
                visual_indices += [index for query in group for index in query.visuals]
            queries += sample_queries
            first_candidate = starts[-1]
        return queries, rows, visual_indices

    def _embed_tokens(self, ids: np.ndarray, visual_indices: list[int], visuals: torch.Tensor) -> torch.Tensor:
        def to_device(values: np.ndarray | list[int]) -> torch.Tensor:
            return torch.as_tensor(values, device=visuals.device)

        placeholder_indices = np.flatnonzero(ids < 0)
        visual_placeholders = to_device(np.flatnonzero(ids[placeholder_indices] <= OBJECT_TOKEN))
        placeholder_embeds = self.marks(to_device(ids[placeholder_indices] - HISTORY_TOKEN)).index_add(
            0, visual_placeholders, visuals.index_select(0, to_device(visual_indices)).float()
        )
        words = self.backbone.llm.get_input_embeddings()(to_device(ids.clip(min=0)))
        return words.index_copy(0, to_device(placeholder_indices), (placeholder_embeds * self.scale).to(words.dtype))


def _get_queried_steps(sample: NavillmSample, is_acting: bool) -> list[int]:
    if is_acting:
        return [len(sample.steps) - 1]
    return [
        step_index
        for step_index, step in enumerate(sample.steps)
        if step.target != IGNORE_INDEX and sample.task in NAVIGATION_PROMPTS
    ]


def _compute_logits(
    head: nn.Module, hidden_states: torch.Tensor, queries: list[tuple[int, np.ndarray]]
) -> torch.Tensor:
    """Score `queries`, each the index of its last token and the indices of its options."""
    if not queries:
        return hidden_states.new_zeros((0, 1), dtype=torch.float32)
    last = torch.tensor([end for end, _ in queries], device=hidden_states.device)
    options = pad_sequence([torch.from_numpy(option_indices) for _, option_indices in queries], True, -1).to(
        hidden_states.device
    )
    option_states = hidden_states.index_select(0, options.clamp(min=0).flatten()).unflatten(0, options.shape)
    with torch.autocast(hidden_states.device.type, enabled=False):
        return head(hidden_states.index_select(0, last).float(), option_states.float()).masked_fill(
            options < 0, -torch.inf
        )
