"""`Trainer`: the interface between a learning method and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import torch

from wayfare.train.config import TrainConfig
from wayfare.train.distributed import DistributedContext
from wayfare.train.loss import Loss
from wayfare.utils.fingerprints import Fingerprint
from wayfare.utils.versioning import Payload


class Trainer[ConfigT: TrainConfig, BatchT](ABC):
    """A model, its data and its loss. Each rank has one instance.

    The constructor validates the config and builds `model` on the CPU. It must not write files, because `config.out`
    is not locked yet. The loop then calls `start` once and, in each step, `gather` followed by `batch` and `loss` for
    each micro-batch.

    Resuming is exact if `gather` and `batch` depend only on the config, the step, the weights and `state`. The loop
    seeds torch before the constructor and before each of those calls.

    The type parameters are optional: `ConfigT` is the class in `Config`, and `BatchT` is the result of `batch`.

    Args:
        config: The recipe, an instance of `Config`.
        team: The rank, world size, device and collectives of this process.
    """

    Config: ClassVar[type[TrainConfig]]
    """The dataclass that recipes for this trainer are parsed into."""
    agent: str
    """The name of the agent that loads the checkpoints, or "speaker"."""
    model: torch.nn.Module
    """Every module that `loss` uses. Parameters that require gradients are trained, and must be float32."""
    period = 1
    """Checkpoints are saved only at multiples of this many steps, such as the number of updates per rollout."""

    def __init__(self, config: ConfigT, team: DistributedContext) -> None:
        self.config = config
        self.team = team

    def identity(self) -> Payload:
        """Describe the inputs outside the config that determine the weights, such as a hash of the data.

        Returns:
            JSON values, which `training.json` stores. A run does not resume if they differ.
        """
        return {}

    def fingerprint_inputs(self) -> Fingerprint:
        """Hash the other files that the trainer reads. Called on rank 0 only.

        The loop adds the trainer's source, and the paths in a custom config's fields that are not in `FREE`.

        Returns:
            Content hashes by label. If they differ, a run resumes only with `allow_changes`.
        """
        return {}

    def migrate_settings(self, settings: Payload) -> None:  # noqa: B027
        """Update stored config values whose meaning has changed.

        Args:
            settings: The `settings` of a version 1 `training.json`, with current key names. Modify it in place.
        """

    def start(self) -> None:  # noqa: B027
        """Prepare data. `config.out` is locked, and the model is on `team.device` with any resumed weights."""

    def gather(self, step: int) -> Mapping[str, float]:
        """Collect rollouts before a step. Run the model within `team.inference()`.

        Args:
            step: The step index, from 0.

        Returns:
            Metrics to log as `train/NAME`. Rank 0's values are logged, without reduction over ranks.
        """
        return {}

    @abstractmethod
    def batch(self, step: int, rows: range) -> BatchT:
        """Build one micro-batch.

        Args:
            step: The step index, from 0.
            rows: The micro-batch's sample indices within the global batch: a slice of `range(config.batch_size)`.

        Returns:
            The argument of `loss`, with tensors on `team.device`.
        """

    @abstractmethod
    def loss(self, batch: BatchT) -> Loss:
        """Compute the loss of one micro-batch. Called under autocast.

        Args:
            batch: The result of `batch`.

        Returns:
            The summed, not averaged, loss and its term count. A non-finite loss stops training before the update.
        """

    def rate_scale(self, name: str) -> float:
        """Return a parameter's learning rate as a multiple of `optimizer.learning_rate`.

        Args:
            name: The parameter's name in `model.named_parameters()`.
        """
        return 1.0

    def shards(self) -> Sequence[torch.nn.Module]:
        """Return the modules that FSDP unshards one at a time. In `loss`, all ranks must call them equally often."""
        return ()

    def evaluate(self) -> Mapping[str, float]:
        """Validate the model. Called on rank 0 only, within `team.inference()`.

        Returns:
            Metrics to log as `eval/NAME`.

        Raises:
            EpisodeError: If an episode errored. The loop stops, and repeats this validation when the run resumes.
        """
        return {}

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Write the files that `agent` loads, with weights as safetensors. Called on rank 0 only.

        Args:
            folder: The directory of the new checkpoint. The loop adds the manifest and the optimizer state.
        """

    def settings(self) -> Payload:
        """Return the `EnvConfig` values that `wayfare eval --checkpoint` uses as defaults, by field name."""
        return {}

    def state(self) -> dict[str, torch.Tensor]:
        """Return this rank's other state. Unless it is empty, resuming requires the same world size."""
        return {}

    def restore(self, state: dict[str, torch.Tensor]) -> None:  # noqa: B027
        """Load this rank's state. Called after `start`, and only if the checkpoint has state.

        Args:
            state: The saved result of `state`, on the CPU.
        """

    def close(self) -> None:  # noqa: B027
        """Release environments and files."""
