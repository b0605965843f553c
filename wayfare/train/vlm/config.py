"""The configs of the `vlm` and `vlm-grpo` trainers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from wayfare.agents.vlm import PromptConfig
from wayfare.envs import EnvConfig
from wayfare.errors import InputError
from wayfare.models.vlm.trainable import ModelConfig
from wayfare.train.algorithms.dagger import DaggerConfig
from wayfare.train.algorithms.grpo import GrpoConfig
from wayfare.train.config import TrainConfig, check_minimum
from wayfare.train.validation import ValidationConfig
from wayfare.utils.renamed_keys import RejectsRenamedKeys

MAX_WEIGHT = 100


@dataclass(frozen=True, kw_only=True)
class VlmTrainConfig(TrainConfig):
    """The fields that both VLM trainers share."""

    env: EnvConfig = field(default_factory=lambda: EnvConfig(split="train"))
    model: ModelConfig = field(default_factory=ModelConfig)
    prompt: PromptConfig = field(default_factory=PromptConfig)
    """Fields that are None are taken from the model, if Wayfare trained it. Checkpoints store the resolved values."""
    vision_lr_scale: float = 1.0
    """The vision encoder's learning rate, as a multiple of the optimizer's."""
    max_new_tokens: int = 128
    """The maximum reply length during rollouts."""
    slots: int = 32
    """Parallel episodes per process, in GRPO and DAgger."""
    validation: ValidationConfig = field(default_factory=ValidationConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_minimum(1, self, "max_new_tokens", "slots")
        check_minimum(0, self, "vision_lr_scale")


@dataclass(frozen=True, kw_only=True)
class VlmMixtureEntry(RejectsRenamedKeys):
    """One directory of demonstrations in the mixture."""

    path: Path
    """A collection, any other run, or a LeRobot directory such as VL-LN's traj_data."""
    weight: float = 1.0
    """The number of times that each of its samples occurs per epoch. With 0.3, a random 30% of them are used."""
    data: Path | None = None
    """The collection's data directory, if it has moved."""

    def __post_init__(self) -> None:
        if not 0 < self.weight <= MAX_WEIGHT:
            raise InputError(f"mix weight of {self.path} must be in (0, {MAX_WEIGHT}], got {self.weight}.")


@dataclass(frozen=True, kw_only=True)
class SamplesConfig(RejectsRenamedKeys):
    """Which steps of a trajectory become training examples, and how often each is repeated."""

    stride: int = 4
    """Steps between decisions. A long turn is one decision, and so is each step with dialog."""
    decisions: int = 1
    """The maximum number of decisions per sample. They share the forward pass over the instruction."""
    stop_repeats: int = 5
    """The repeat count of the last step."""
    stop_within: float = 0.0
    """Label a step as STOP if the remaining path is at most this many meters long."""
    dialog_repeats: int = 10
    """The repeat count of a step with dialog."""
    max_answers: int = 6
    """Each sample gets a random question budget in [0, max_answers]. Answers beyond it become refusals."""

    def __post_init__(self) -> None:
        check_minimum(1, self, "stride", "decisions", "stop_repeats", "dialog_repeats", block="samples.")
        check_minimum(0, self, "stop_within", "max_answers", block="samples.")


@dataclass(frozen=True, kw_only=True)
class VlmSftConfig(VlmTrainConfig):
    """Fine-tune the `vlm` agent on demonstrations. A sample is one or more decisions of one trajectory."""

    FREE: ClassVar[tuple[str, ...]] = (*TrainConfig.FREE, "cache_gb")

    trainer: str = "vlm"
    mix: tuple[VlmMixtureEntry, ...] = ()
    """The demonstrations. Their frames are rendered with the cameras of `env`."""
    samples: SamplesConfig = field(default_factory=SamplesConfig)
    scenes_per_batch: int = 8
    """The number of scenes in a batch. Each process keeps that many loaded, unless their frames are cached."""
    cache_gb: float = 0.0
    """The size of each process's on-device cache of level frames, which is filled before the first step."""
    held_out: Path | None = None
    """Demonstrations whose loss is reported at each validation."""
    held_out_samples: int = 256
    dagger: DaggerConfig = field(default_factory=DaggerConfig)
    dagger_weight: float = 1.0
    """The equivalent of `mix[].weight` for DAgger's episodes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_minimum(1, self, "scenes_per_batch", "held_out_samples")
        check_minimum(0, self, "cache_gb")
        if not 0 < self.dagger_weight <= MAX_WEIGHT:
            raise InputError(f"dagger_weight must be in (0, {MAX_WEIGHT}], got {self.dagger_weight}.")


@dataclass(frozen=True, kw_only=True)
class EpisodeRewardConfig:
    """The metric weights. An episode's reward is the weighted sum of its metrics."""

    sr: float = 1.0
    spl: float = 1.0
    ndtw: float = 1.0

    def __post_init__(self) -> None:
        check_minimum(0, self, "sr", "spl", "ndtw", block="reward.")
        if not (self.sr or self.spl or self.ndtw):
            raise InputError("At least one of reward.sr, reward.spl and reward.ndtw must be > 0, got all 0.")


@dataclass(frozen=True, kw_only=True)
class VlmGrpoConfig(VlmTrainConfig):
    """Fine-tune the `vlm` agent with GRPO. A sample is one complete rollout of an episode."""

    trainer: str = "vlm-grpo"
    grpo: GrpoConfig = field(default_factory=GrpoConfig)
    reward: EpisodeRewardConfig = field(default_factory=EpisodeRewardConfig)
    temperature: float = 1.0
    """The temperature for sampling replies and for computing their log-probabilities."""
    follower: Literal["map", "navmesh"] = "map"
    """The controller that moves to a pixel goal in training. navmesh is faster. Validation always uses map."""
    updates_per_rollout: int = 1
    """Optimizer steps per batch of rollouts."""
    max_replies_per_episode: int = 8
    """The maximum number of replies per rollout in the loss. They are chosen at random, which bounds memory use."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_minimum(1, self, "updates_per_rollout", "max_replies_per_episode")
        check_minimum(0.01, self, "temperature")
