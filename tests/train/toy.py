"""A trainer small enough to test the loop with. Its samples differ in weight, and only some use one of its layers."""

import os
import signal
from dataclasses import dataclass

import torch
from safetensors.torch import load_file, save_file

from wayfare.checkpoints import Checkpoint
from wayfare.train import Loss, TrainConfig, Trainer

NAME = "train.toy:Toy"


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str = ""
    weight: float = 1.0


@dataclass(frozen=True, kw_only=True)
class ToyConfig(TrainConfig):
    trainer: str = NAME
    dropout: float = 0.0
    mix: tuple[Source, ...] = ()


class Toy(Trainer):
    Config = ToyConfig
    agent = "toy"

    def __init__(self, config, team):
        super().__init__(config, team)
        sizes = {"first": (4, 16), "hidden": (16, 24), "rare": (24, 24), "last": (24, 1)}
        self.model = torch.nn.ModuleDict({name: torch.nn.Linear(*size) for name, size in sizes.items()})

    def gather(self, step):
        # Unequal work in each process, which must not leave FSDP waiting.
        with self.team.use_inference_mode():
            for _ in range(self.team.rank + 1):
                self.predict(torch.ones(1, 4), [False])
        return {}

    def batch(self, step, rows):
        if os.environ.get("TOY_SIGNAL_AT") == str(step):
            signal.raise_signal(signal.SIGTERM)
        inputs = torch.randn(self.config.batch_size, 4, generator=torch.Generator().manual_seed(step))[list(rows)]
        inputs[:, 0] += float("nan") if os.environ.get("TOY_NAN_AT") == str(step) else 0
        return inputs, torch.tensor(rows) + 1.0, [row == 0 and step % 2 for row in rows]

    def predict(self, inputs, is_rare):
        layers = self.model
        hidden = torch.dropout(layers.hidden(layers.first(inputs).relu()).relu(), self.config.dropout, layers.training)
        hidden = torch.stack([layers.rare(row) if rare else row for row, rare in zip(hidden, is_rare, strict=True)])
        return layers.last(hidden)[:, 0]

    def loss(self, batch):
        inputs, weights, is_rare = batch
        errors = self.predict(inputs, is_rare) - inputs.sum(1)
        return Loss((weights * errors**2).sum(), weights.sum(), {"error": (weights * errors.abs()).sum()})

    def shards(self):
        return [self.model.first, self.model.hidden]

    def evaluate(self):
        return {"loss": (self.predict(torch.ones(1, 4), [False]).item() - 4) ** 2}

    def export(self, folder):
        save_file(self.model.state_dict(), folder / "model.safetensors")


def load_weights(out):
    return load_file(Checkpoint.find(out).folder / "model.safetensors")


def build_config(out, **overrides):
    options = {"steps": 12, "batch_size": 8, "save_every": 4, "log_every": 2, "precision": "float32", "quiet": True}
    return ToyConfig(out=out, device="cpu", **options | overrides)
