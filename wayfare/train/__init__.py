"""The trainers and the training loop that runs them."""

from wayfare.plugins import require_extra

with require_extra("train"):
    from wayfare.train.base import Trainer
    from wayfare.train.config import OptimizerConfig, TrainConfig
    from wayfare.train.distributed import DistributedContext
    from wayfare.train.loop import train
    from wayfare.train.loss import Loss
    from wayfare.train.recipes import read_recipe

__all__ = ["DistributedContext", "Loss", "OptimizerConfig", "TrainConfig", "Trainer", "read_recipe", "train"]
