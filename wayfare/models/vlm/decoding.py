"""The rows that are being decoded together, and their tensors."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from transformers import PreTrainedModel

from wayfare.models.vlm.kv_cache import BatchKVCache
from wayfare.models.vlm.tokenization import Prompt, pad_left

type RecurrentSnapshots = dict[int, list[torch.Tensor]]
"""By a prefix's length, the recurrent states after that prefix."""


@dataclass
class DecodingRow:
    """One request. `cached_length` of its prompt's tokens come from the prefix cache."""

    index: int
    key: Hashable
    prompt: Prompt
    cached_length: int
    shared_length: int
    """The prefix shared with the key's previous request. A recurrent model can reuse it only up to a snapshot."""
    snapshots: RecurrentSnapshots
    reply: list[int] = field(default_factory=list)
    is_finished: bool = False

    @property
    def length(self) -> int:
        return len(self.prompt.ids)

    @property
    def uncached_length(self) -> int:
        return self.length - self.cached_length


class DecodingBatch:
    """Rows whose prompts and replies so far are all in `kv_cache`, ending at column `end`.

    Attributes:
        hidden_states: Each row's last hidden state, [rows, hidden_size].
        ids: Token ids, [rows, end].
        starts: Each row's first column, [rows, 1].
        positions: The position id of each row's last token, [rows, 1].
    """

    def __init__(self, rows: list[DecodingRow], kv_cache: BatchKVCache, hidden_states: torch.Tensor, end: int) -> None:
        device = hidden_states.device
        self.rows = rows
        self.kv_cache = kv_cache
        self.hidden_states = hidden_states
        token_ids = [np.append(row.prompt.ids, np.array(row.reply, np.int64)) for row in rows]
        self.start_columns = [end - len(ids) for ids in token_ids]
        self.starts = torch.tensor(self.start_columns, device=device)[:, None]
        ids = torch.as_tensor(pad_left(token_ids, end), device=device)
        # Pad with the row's last token, so that padding does not affect the repetition penalty.
        self.ids = ids.where(torch.arange(end, device=device) >= self.starts, ids[:, -1:])
        positions = [int(row.prompt.positions.max()) + len(row.reply) for row in rows]
        self.positions = torch.tensor(positions, device=device)[:, None]

    @property
    def end(self) -> int:
        return self.ids.shape[1]

    def list_active_indices(self) -> list[int]:
        """Return the indices of the unfinished rows."""
        return [index for index, row in enumerate(self.rows) if not row.is_finished]

    def get_kv_states(self, row_index: int) -> torch.Tensor:
        """Return a view of a row's filled columns: [layers, 2, heads, columns, head_dim]."""
        return self.kv_cache.get_row(row_index, self.start_columns[row_index], self.end)


def merge_active_rows(model: PreTrainedModel, batches: Sequence[DecodingBatch], max_new_tokens: int) -> DecodingBatch:
    """Copy the batches' unfinished rows into a new batch, with room for their replies."""
    sources = [(batch, index) for batch in batches for index in batch.list_active_indices()]
    end = max(batch.end - batch.start_columns[index] for batch, index in sources)
    kv_cache = BatchKVCache(model, len(sources), end + max_new_tokens)
    for row_index, (batch, index) in enumerate(sources):
        kv_states = batch.get_kv_states(index)
        kv_cache.get_row(row_index, end - kv_states.shape[-2], end).copy_(kv_states)
        kv_cache.set_recurrent_states(row_index, batch.kv_cache.get_recurrent_states(index))
    hidden_states = torch.stack([batch.hidden_states[index] for batch, index in sources])
    return DecodingBatch([batch.rows[index] for batch, index in sources], kv_cache, hidden_states, end)
