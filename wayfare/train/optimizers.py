"""Creates a model's optimizers."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from wayfare.train.config import OptimizerConfig
from wayfare.train.precision import has_native_bfloat16

_MIN_MUON_DIMENSION = 16
"""A matrix with a smaller dimension is an input or output layer, which Muon does not suit."""

type _ParameterGroups = defaultdict[tuple[float, float], list[nn.Parameter]]
"""Parameters by learning-rate scale and weight decay."""


class _Float32MatmulMode(TorchFunctionMode):
    """Computes bfloat16 matrix products in float32 and rounds the results, as bfloat16 instructions do."""

    def __torch_function__(
        self,
        func: Callable[..., torch.Tensor],
        types: Sequence[type],
        args: Sequence[torch.Tensor] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> torch.Tensor:
        if func in (torch.Tensor.matmul, torch.addmm) and args[0].dtype == torch.bfloat16:
            return func(*(tensor.float() for tensor in args), **kwargs or {}).bfloat16()
        return func(*args, **kwargs or {})


class Muon(torch.optim.Muon):
    """Muon for a CPU without bfloat16 instructions, where bfloat16 matrix products are far slower than float32 ones.

    Checkpoints identify an optimizer by its class name, so the name is that of the base class.
    """

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        with _Float32MatmulMode():
            super().step(closure)


def create_optimizers(
    model: nn.Module, config: OptimizerConfig, get_lr_scale: Callable[[str], float]
) -> list[torch.optim.Optimizer]:
    """Create optimizers for the trainable parameters. Each group's `scale` multiplies the learning rate."""
    # Matching by shape also excludes an output head that is tied to an embedding or has the same vocabulary.
    embedding_shapes = {module.weight.shape for module in model.modules() if isinstance(module, nn.Embedding)}
    muon_groups: _ParameterGroups = defaultdict(list)
    adamw_groups: _ParameterGroups = defaultdict(list)
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        shape = parameter.shape
        is_hidden_matrix = len(shape) == 2 and min(shape) >= _MIN_MUON_DIMENSION and shape not in embedding_shapes
        groups = muon_groups if is_hidden_matrix and config.kind == "muon" else adamw_groups
        weight_decay = config.weight_decay if len(shape) > 1 else 0.0
        groups[get_lr_scale(name), weight_decay].append(parameter)
    optimizers: list[torch.optim.Optimizer] = []
    if adamw_groups:
        optimizers.append(
            torch.optim.AdamW(_to_param_groups(adamw_groups), betas=config.betas, eps=config.epsilon, fused=True)
        )
    if muon_groups:
        device = next(model.parameters()).device
        muon_class = Muon if device.type == "cpu" and not has_native_bfloat16(device) else torch.optim.Muon
        optimizers.append(muon_class(_to_param_groups(muon_groups), adjust_lr_fn="match_rms_adamw"))
    return optimizers


def _to_param_groups(groups: _ParameterGroups) -> list[dict[str, object]]:
    return [
        {"params": parameters, "scale": lr_scale, "weight_decay": weight_decay}
        for (lr_scale, weight_decay), parameters in groups.items()
    ]
