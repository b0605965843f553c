"""transformers cache layers that write into preallocated buffers."""

import torch
from transformers.cache_utils import DynamicLayer, LinearAttentionLayer


class PreallocatedCacheLayer(DynamicLayer):
    """A `DynamicLayer` whose keys and values are views of `buffer`, so that `update` does not concatenate.

    Args:
        buffer: Keys and values, [2, batch, heads, capacity, head_dim].
        length: The number of columns that are already filled.
    """

    keys: torch.Tensor
    values: torch.Tensor

    def __init__(self, buffer: torch.Tensor, length: int) -> None:
        super().__init__()
        self._buffer = buffer
        self.is_initialized = True
        self.dtype = buffer.dtype
        self.device = buffer.device
        self.keys, self.values = buffer[..., :length, :]

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: object, **__: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        start = self.keys.shape[-2]
        stop = start + key_states.shape[-2]
        self._buffer[0, ..., start:stop, :] = key_states
        self._buffer[1, ..., start:stop, :] = value_states
        self.keys, self.values = self._buffer[..., :stop, :]
        return self.keys, self.values


class PreallocatedRecurrentLayer(LinearAttentionLayer):
    """A `LinearAttentionLayer` that updates the given states in place. Zero states stand for an empty prefix.

    Args:
        conv_state: The convolution's last inputs, [batch, channels, kernel_size].
        recurrent_state: The delta rule's matrices, [batch, heads, key_dim, value_dim].
        length: The number of tokens that the states have seen.
    """

    def __init__(self, conv_state: torch.Tensor, recurrent_state: torch.Tensor, length: int) -> None:
        super().__init__()
        self.conv_states[0] = conv_state
        self.conv_kernel_size[0] = conv_state.shape[-1]
        self.recurrent_states[0] = recurrent_state
        self.is_conv_states_initialized[0] = True
        self.is_recurrent_states_initialized[0] = True
        self.has_previous_state[0] = True
        self.cumulative_length_linear = torch.tensor(length)
