"""The config of the `cma` trainer."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from wayfare.envs import EnvConfig
from wayfare.errors import InputError
from wayfare.models.cma.config import CmaModelConfig
from wayfare.train.algorithms.dagger import DaggerConfig
from wayfare.train.config import TrainConfig, check_minimum
from wayfare.train.validation import ValidationConfig


@dataclass(frozen=True, kw_only=True)
class CmaConfig(TrainConfig):
    """Train the `cma` agent by imitation. A sample is one trajectory along a route, with the route's instructions."""

    FREE: ClassVar[tuple[str, ...]] = (*TrainConfig.FREE, "cache_gb")

    trainer: str = "cma"
    env: EnvConfig = field(default_factory=lambda: EnvConfig(split="train"))
    extra_splits: tuple[str, ...] = ()
    """Additional training splits, as SPLIT or DIRECTORY:SPLIT. `env.scenes` and `env.limit` do not apply to them."""
    init_checkpoint: Path | None = None
    """A checkpoint to initialize the weights from. New words are appended to its vocabulary."""
    model: CmaModelConfig = field(default_factory=CmaModelConfig)
    dagger: DaggerConfig = field(default_factory=DaggerConfig)
    dagger_repeats: int = 1
    """The number of times that each DAgger trajectory occurs per epoch. A demonstration occurs once."""
    instructions_per_route: int = 3
    """The maximum number of instructions per sample. They share one encoding of its frames."""
    min_word_count: int = 2
    """Words with fewer occurrences in the training instructions map to the unknown token."""
    inflection_weight: float = 3.2
    """The loss weight of a step at which the expert's action changes. VLN-CE uses 3.2 for R2R and 1.9 for RxR."""
    progress_loss_weight: float = 1.0
    """The weight of the progress monitor's loss. 0 disables it."""
    stop_radius: float = 0.0
    """Label every step within this many meters of the route's end as STOP."""
    mirror: bool = False
    """Swap left and right in the frames, actions and words of half the samples. For generated instructions."""
    cache_gb: float = 4.0
    """The size of each process's on-device cache of frames and features. Other frames are rendered at each use."""
    validation: ValidationConfig = field(default_factory=ValidationConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_minimum(1, self, "dagger_repeats", "instructions_per_route", "min_word_count", "inflection_weight")
        check_minimum(0, self, "progress_loss_weight", "stop_radius", "cache_gb")
        if self.fsdp:
            raise InputError("fsdp must be false for cma, because FSDP cannot shard cuDNN's flattened LSTM weights.")
        if self.mirror and self.model.backbone:
            raise InputError("mirror must be false with `model.backbone`, because its features cannot be mirrored.")
