"""Pads batch sizes to a small set of values.

In bfloat16 on a CPU, oneDNN compiles a kernel for each matrix shape. With unbounded shapes, a small model's training
step takes nearly twice as long.
"""

from collections.abc import Callable

import torch
from torch.nn.functional import pad


def rounded(count: int, digits: int = 3) -> int:
    """Round up to `digits` significant binary digits. With 3, the results are 8, 10, 12, 14, 16, 20 and so on."""
    unit = 1 << max(count.bit_length() - digits, 0)
    return -(-count // unit) * unit


def round_up_batch_size(count: int, device: torch.device) -> int:
    """Round a batch size up by at most 1/8 when training on a CPU, and otherwise return it unchanged."""
    return rounded(count, 4) if device.type == "cpu" and torch.is_grad_enabled() else count


def apply_padded(layer: Callable[..., torch.Tensor], *inputs: torch.Tensor | None) -> torch.Tensor:
    """Apply a row-wise `layer` to `inputs` padded to a rounded batch size, and remove the padding."""
    count = next(len(tensor) for tensor in inputs if tensor is not None)
    padding_count = rounded(count) - count
    padded_inputs = (
        tensor if tensor is None else pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, padding_count)) for tensor in inputs
    )
    return layer(*padded_inputs)[:count]
