"""One optimizer step: rollout collection, gradient accumulation, clipping and the update."""

import functools
from collections import defaultdict
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from wayfare.errors import InputError, WayfareError
from wayfare.train.base import Trainer
from wayfare.train.config import TrainConfig
from wayfare.train.loss import Scalar
from wayfare.train.optimizers import create_optimizers
from wayfare.train.parallelize import ParallelModel, multiply_in_place

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class DivergenceError(WayfareError):
    """Training diverged, as with a non-finite loss or gradient. That step's update was not applied."""


def seed_torch(*keys: int) -> None:
    """Seed torch from integers that identify a unit of work, so that its samples do not depend on earlier work."""
    torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))


def gather_full_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """Return the unsharded value of a tensor that FSDP may have sharded. This is a collective."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


class TrainStep:
    """Moves a trainer's model to its device, creates the optimizers, and runs training steps."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._config: TrainConfig = trainer.config
        self._team = trainer.team
        if self._config.gradient_checkpointing:
            _enable_gradient_checkpointing(trainer.model)
        fsdp_modules = trainer.shards() if self._config.fsdp else None
        self._model = ParallelModel(trainer.model.train(), self._team.device, self._team.world_size, fsdp_modules)
        self._team.parallel_model = self._model
        self.parameters = {
            name: parameter for name, parameter in trainer.model.named_parameters() if parameter.requires_grad
        }
        if not self.parameters:
            raise InputError("No parameter of the model requires gradients. Unfreeze a module, as in `model.frozen`.")
        self.optimizers = create_optimizers(trainer.model, self._config.optimizer, trainer.rate_scale)

    def run_step(self, step: int) -> dict[str, float]:
        """Run the step with index `step` (from 0), and return its metrics."""
        config = self._config
        team = self._team
        seed_torch(config.seed, 1, step, team.rank)
        rollout_metrics = dict(self._trainer.gather(step))
        sums = self._accumulate_gradients(step)
        values = torch.stack([torch.as_tensor(value, device=team.device).float() for value in sums.values()])
        totals = dict(zip(sums, team.all_reduce_sum(values).tolist(), strict=True))
        count = totals.pop("count") or 1.0
        # DDP and FSDP average the gradients of the summed losses over ranks, so multiply by the world size.
        grad_norm = self._scale_gradients(team.world_size / count)
        if not np.isfinite(totals["loss"] + grad_norm):
            raise DivergenceError(
                f"At step {step + 1} the loss is {totals['loss'] / count:g} and the gradient norm is {grad_norm:g}."
            )
        learning_rate = config.optimizer.learning_rate * config.optimizer.compute_lr_multiplier(step, config.steps)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group["scale"]
            optimizer.step()
            optimizer.zero_grad()
        return (
            {name: total / count for name, total in totals.items()}
            | rollout_metrics
            | {"grad_norm": grad_norm, "learning_rate": learning_rate}
        )

    def _accumulate_gradients(self, step: int) -> dict[str, Scalar]:
        rows = self._team.get_local_range(self._config.batch_size)
        micro_batch_size = self._config.micro_batch_size or len(rows)
        sums: dict[str, Scalar] = defaultdict(float)
        for start in range(0, len(rows), micro_batch_size):
            seed_torch(self._config.seed, 2, step, rows[start])
            batch = self._trainer.batch(step, rows[start : start + micro_batch_size])
            # Autocast's cached copies would amount to an unsharded model, which defeats FSDP.
            autocast = self._team.autocast(cached=not self._model.is_sharded)
            compute_loss = functools.partial(self._trainer.loss, batch)
            loss = self._model.backward(
                compute_loss, autocast, is_last_micro_batch=start + micro_batch_size >= len(rows)
            )
            for name, value in {"count": loss.count, "loss": loss.total, **loss.sums}.items():
                sums[name] += value.detach().float() if isinstance(value, torch.Tensor) else value
        return sums

    def _scale_gradients(self, scale: float) -> float:
        """Multiply the gradients by `scale` and clip them. Return their norm before clipping."""
        gradients = []
        for parameter in self.parameters.values():
            # Adam skips a parameter without a gradient, and which ones have none depends on how the batch is split.
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        grad_norm = gather_full_tensor(torch.nn.utils.get_total_norm(gradients)).item() * scale
        multiply_in_place(gradients, scale * min(1.0, self._config.optimizer.max_grad_norm / (grad_norm + 1e-6)))
        return grad_norm


def _enable_gradient_checkpointing(model: torch.nn.Module) -> None:
    modules = [module for module in model.modules() if getattr(type(module), "supports_gradient_checkpointing", False)]
    if not modules:
        raise InputError("gradient_checkpointing requires a transformers model. Use `micro_batch_size` to save memory.")
    for module in modules:
        cast("PreTrainedModel", module).gradient_checkpointing_enable({"use_reentrant": False})
