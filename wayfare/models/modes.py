"""Temporarily switches a model to eval mode."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def use_eval_mode(model: torch.nn.Module) -> Iterator[None]:
    """Enter eval mode with gradients disabled, and restore each submodule's mode on exit."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        # `train` may have side effects beyond the flags, as it does with transformers' kernels.
        model.train(modes[0][1])
        for module, was_training in modes:
            module.training = was_training
