"""Runs a causal language model over packed sequences with tree attention."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel

from wayfare.errors import InputError
from wayfare.models.navillm.prompts import PackedSequence

_CPU_ROWS_PER_PASS = 8
_LENGTH_MULTIPLE = 8
"""On a CPU, rows of similar length are batched together, which limits padding and the number of shapes."""


class LlmBackbone(nn.Module):
    """A transformers causal language model, without its output layer."""

    def __init__(self, llm: PreTrainedModel) -> None:
        super().__init__()
        self.llm = llm
        self.state_width: int = llm.get_output_embeddings().in_features
        self.is_one_pass = False
        """Run all rows in one forward pass. Required when every rank must call each layer equally often."""
        self._max_length = getattr(llm.config.get_text_config(), "max_position_embeddings", None) or np.inf
        self.can_branch = self._supports_tree_attention()
        """Whether tree attention works. If not, as with recurrent models or ALiBi, each branch needs its own row."""

    def forward(self, embeddings: torch.Tensor, rows: Sequence[PackedSequence]) -> torch.Tensor:
        """Map the concatenated `embeddings` [tokens, hidden_size] of `rows` to their last hidden states."""
        prompt_length = max(row.positions.max() for row in rows) + 1
        if prompt_length > self._max_length:
            raise InputError(
                f"A prompt has {prompt_length} tokens, but the language model's context length is {self._max_length}. "
                "Lower `model.text_tokens` or `model.candidates`."
            )
        lengths = np.array([len(row.ids) for row in rows])
        starts = lengths.cumsum() - lengths
        hidden_states = []
        token_indices = []
        for group in self._group_rows(lengths, embeddings.device):
            columns = np.arange(-(-lengths[group].max() // _LENGTH_MULTIPLE) * _LENGTH_MULTIPLE)
            # Right padding repeats a row's last token. Causal attention hides it from the real tokens.
            index = starts[group, None] + np.minimum(columns, lengths[group, None] - 1)
            layout_table = np.concatenate([np.stack(row[1:]) for row in rows], axis=1)[:, index]
            tokens = embeddings.index_select(0, torch.as_tensor(index.ravel(), device=embeddings.device))
            layout = torch.as_tensor(layout_table, device=embeddings.device) if self.can_branch else None
            hidden_states.append(self._run_llm(tokens.unflatten(0, index.shape), layout).flatten(0, 1))
            token_indices.append(index.ravel())
        first_occurrences = np.unique(np.concatenate(token_indices), return_index=True)[1]
        return torch.cat(hidden_states).index_select(0, torch.as_tensor(first_occurrences, device=embeddings.device))

    def _group_rows(self, lengths: np.ndarray, device: torch.device) -> list[np.ndarray]:
        size = len(lengths) if self.is_one_pass or device.type != "cpu" else _CPU_ROWS_PER_PASS
        return np.split(lengths.argsort(kind="stable"), range(size, len(lengths), size))

    def _run_llm(self, tokens: torch.Tensor, layout: torch.Tensor | None) -> torch.Tensor:
        """Return the last hidden states. `layout` is [3, rows, tokens]: the last three fields of each row."""
        options = {}
        if layout is not None:
            branch, trunk_lengths, positions = layout
            column = torch.arange(tokens.shape[1], device=tokens.device)
            visible = (branch[:, :, None] == branch[:, None]) & (column <= column[:, None]) | (
                column < trunk_lengths[:, :, None]
            )
            mask = tokens.new_zeros(visible.shape).masked_fill_(~visible, torch.finfo(torch.bfloat16).min)
            options = {"attention_mask": mask[:, None], "position_ids": positions}
        return self.llm.base_model(inputs_embeds=tokens, use_cache=False, **options).last_hidden_state

    @torch.no_grad()
    def _supports_tree_attention(self) -> bool:
        """Return whether the model honors a custom 4D attention mask and `position_ids`."""
        self.llm.eval()
        tokens = self.llm.get_input_embeddings()(torch.tensor([[10, 11, 12, 13], [10, 14, 15, 13]]))
        layout = torch.tensor([[0, 1, 1, 2], [0, 1, 1, 1], [0, 1, 2, 1]])[:, None]
        shifted_layout = torch.tensor([[0, 1, 1, 2], [0, 1, 1, 1], [0, 1, 2, 3]])[:, None]
        try:
            baseline, changed, shifted = (
                self._run_llm(sequence[None], sequence_layout)[0, -1]
                for sequence, sequence_layout in zip(tokens[[0, 1, 0]], (layout, layout, shifted_layout), strict=True)
            )
        except (TypeError, ValueError, RuntimeError, IndexError):
            return False
        # A model that ignores `position_ids` would count the masked branch's tokens.
        return torch.equal(baseline, changed) and not torch.equal(baseline, shifted)
