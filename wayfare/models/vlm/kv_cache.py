"""The KV cache of a batch: one preallocated tensor in which all rows end at the same column."""

from collections.abc import Sequence

import torch
from transformers import PreTrainedModel
from transformers.cache_utils import Cache

from wayfare.models.vlm.patches.cache_layer import PreallocatedCacheLayer, PreallocatedRecurrentLayer


def list_recurrent_layers(model: PreTrainedModel) -> list[int]:
    """Return the indices of the text model's linear attention layers, which keep a state instead of keys and values."""
    layer_types = getattr(model.config.get_text_config(), "layer_types", None) or ()
    return [index for index, layer_type in enumerate(layer_types) if layer_type == "linear_attention"]


class BatchKVCache:
    """The cache of every layer. It is zero-initialized, because an attention mask does not cancel a NaN.

    Attributes:
        buffer: Keys and values, [attention layers, 2, rows, heads, columns, head_dim].
        recurrent_states: Empty, or the convolution's and the delta rule's states, each [recurrent layers, rows, ...].
    """

    def __init__(self, model: PreTrainedModel, num_rows: int, num_columns: int) -> None:
        config = model.config.get_text_config()
        self._recurrent_layers = list_recurrent_layers(model)
        recurrent_count = len(self._recurrent_layers)
        head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        attention_count = config.num_hidden_layers - recurrent_count
        shape = (attention_count, 2, num_rows, config.num_key_value_heads, num_columns, head_dim)
        self.buffer = torch.zeros(shape, dtype=model.dtype, device=model.device)
        self.recurrent_states: list[torch.Tensor] = []
        if recurrent_count:
            key_size = config.linear_num_key_heads * config.linear_key_head_dim
            value_size = config.linear_num_value_heads * config.linear_value_head_dim
            matrix_shape = (config.linear_num_value_heads, config.linear_key_head_dim, config.linear_value_head_dim)
            self.recurrent_states = [
                self.buffer.new_zeros(
                    (recurrent_count, num_rows, 2 * key_size + value_size, config.linear_conv_kernel_dim)
                ),
                self.buffer.new_zeros((recurrent_count, num_rows, *matrix_shape), dtype=torch.float32),
            ]

    def get_row(self, row_index: int, start: int, stop: int) -> torch.Tensor:
        """Return a view of columns [start, stop) of one row: [layers, 2, heads, columns, head_dim]."""
        return self.buffer[:, :, row_index, :, start:stop]

    def get_recurrent_states(self, row_index: int) -> list[torch.Tensor]:
        """Return views of one row's recurrent states."""
        return [states[:, row_index] for states in self.recurrent_states]

    def set_recurrent_states(self, row_index: int, states: Sequence[torch.Tensor]) -> None:
        """Copy a result of `get_recurrent_states` into a row."""
        for target, source in zip(self.get_recurrent_states(row_index), states, strict=True):
            target.copy_(source)

    def create_view(self, rows: slice, start: int, stop: int) -> Cache:
        """Return a transformers cache that holds columns [start, stop) of `rows`, and appends in place at `stop`."""
        layers: list = [PreallocatedCacheLayer(layer[:, rows, :, start:], stop - start) for layer in self.buffer]
        for index, layer_index in enumerate(self._recurrent_layers):
            conv_state, recurrent_state = (states[index, rows] for states in self.recurrent_states)
            layers.insert(layer_index, PreallocatedRecurrentLayer(conv_state, recurrent_state, stop - start))
        return Cache(layers=layers)

    def select_rows(self, rows: list[int]) -> None:
        """Reindex the batch dimension with `rows`, which may contain duplicates."""
        self.buffer = self.buffer[:, :, rows]
        self.recurrent_states = [states[:, rows] for states in self.recurrent_states]
