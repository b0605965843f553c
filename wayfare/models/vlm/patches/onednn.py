"""Runs float32 linear layers with oneDNN on CPUs where that is faster. oneDNN compiles a kernel for each shape."""

import torch
from torch import nn

_MIN_ROWS = 32
_MIN_IN_FEATURES = 256
"""Below these sizes, compiling the kernel takes longer than the matrix product."""


def use_onednn(model: nn.Module) -> None:
    """Speed up float32 inference on a CPU with AVX-512: torch's default, MKL, is half as fast on AMD's Zen 5.

    The model's weights stay as they are, and it can still be trained.
    """
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512":
        for layer in model.modules():
            if type(layer) is not nn.Linear or layer.in_features < _MIN_IN_FEATURES:
                continue
            if layer.weight.is_cpu and layer.weight.dtype == torch.float32:
                layer.__class__ = _OneDnnLinear


class _OneDnnLinear(nn.Linear):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        is_supported = inputs.is_cpu and inputs.dtype == self.weight.dtype and not torch.is_grad_enabled()
        if is_supported and not torch.is_autocast_enabled("cpu") and inputs.numel() >= _MIN_ROWS * self.in_features:
            return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")
        return super().forward(inputs)
