"""Wraps a model in DDP or FSDP. This is the only training module that uses private APIs of torch or transformers."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from torch import nn

from wayfare.models.modes import use_eval_mode
from wayfare.train.loss import Loss

if TYPE_CHECKING:
    from torch.distributed.fsdp import FSDPModule


class _LossModule(nn.Module):
    """Makes a loss function the forward pass of one module, which is what DDP and FSDP attach their hooks to."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.always_used_names: list[str] = []

    def forward(self, compute_loss: Callable[[], Loss]) -> Loss:
        loss = compute_loss()
        if not self.always_used_names:
            return loss
        # FSDP's processes must agree on which parameters have gradients, though their samples use different ones.
        zero = sum(self.get_parameter(name).flatten()[0] * 0 for name in self.always_used_names)
        return loss._replace(total=loss.total + zero)


class ParallelModel:
    """A model on its device: unwrapped in a single process, and otherwise under DDP or FSDP.

    Args:
        model: It is moved, and with FSDP sharded, in place.
        device: This process's device.
        world_size: The number of processes.
        fsdp_modules: The layers that FSDP gathers one at a time. None selects DDP.
    """

    def __init__(
        self, model: nn.Module, device: torch.device, world_size: int, fsdp_modules: Sequence[nn.Module] | None
    ) -> None:
        self._model = model
        root = _LossModule(model)
        self._root: nn.Module = root
        self._sharded: list[FSDPModule] = []
        if world_size == 1:
            root.to(device)
        elif fsdp_modules is None:
            device_ids = [device] if device.type == "cuda" else None
            self._root = nn.parallel.DistributedDataParallel(root.to(device), device_ids, find_unused_parameters=True)
        else:
            self._sharded = _shard_model(root, fsdp_modules, device, world_size)

    @property
    def is_sharded(self) -> bool:
        """Whether FSDP is in use."""
        return bool(self._sharded)

    def backward(self, compute_loss: Callable[[], Loss], autocast: torch.autocast, is_last_micro_batch: bool) -> Loss:
        """Accumulate the gradient of a micro-batch's loss, and return the loss. The last one averages over ranks."""
        with contextlib.ExitStack() as stack:
            if isinstance(self._root, nn.parallel.DistributedDataParallel) and not is_last_micro_batch:
                stack.enter_context(self._root.no_sync())
            with autocast:
                # The batch stays inside the function, so that DDP and FSDP do not traverse it in search of tensors.
                loss = self._root(compute_loss)
            loss.total.backward()
        return loss

    @contextlib.contextmanager
    def inference(self) -> Iterator[None]:
        """Unshard the weights, in evaluation mode and without gradients. Entering is a collective."""
        # Through its hooks FSDP would wait for the other processes, or shard the weights again when they are saved.
        attributes: list[tuple[object, str]] = [
            (module, name) for module in self._sharded for name in ("_forward_pre_hooks", "_forward_hooks")
        ]
        if self._sharded:
            attributes += [(module, "_state_dict_pre_hooks") for module in self._model.modules()]
        saved_hooks = [(owner, name, getattr(owner, name)) for owner, name in attributes]
        for module in reversed(self._sharded):
            module.unshard()
        for owner, name in attributes:
            setattr(owner, name, OrderedDict())
        try:
            with use_eval_mode(self._model):
                yield
        finally:
            for owner, name, hooks in saved_hooks:
                setattr(owner, name, hooks)
            for module in self._sharded:
                module.reshard()


def multiply_in_place(tensors: list[torch.Tensor], factor: float) -> None:
    """Multiply tensors or DTensors by `factor` with one fused operation. torch has no public equivalent."""
    torch._foreach_mul_(tensors, factor)


def find_transformer_layers(model: nn.Module) -> list[nn.Module]:
    """Return the blocks that a transformers model declares as indivisible, which are the units for FSDP."""
    class_names = getattr(model, "_no_split_modules", None) or ()
    return [module for module in model.modules() if type(module).__name__ in class_names]


def _shard_model(
    root: _LossModule, layers: Sequence[nn.Module], device: torch.device, world_size: int
) -> list["FSDPModule"]:
    from torch.distributed.fsdp import fully_shard

    mesh = torch.distributed.init_device_mesh(device.type, (world_size,))
    layer_parameters = {parameter for layer in layers for parameter in layer.parameters()}
    root.always_used_names = [
        name
        for name, parameter in root.named_parameters()
        if parameter.requires_grad and parameter not in layer_parameters
    ]
    return [fully_shard(module, mesh=mesh) for module in (*layers, root)]
