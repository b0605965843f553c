"""The configs of the `speaker` and `speaker-grpo` trainers. A sample is a route with all of its instructions."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from wayfare.errors import InputError
from wayfare.models.vlm.trainable import ModelConfig
from wayfare.speaker.config import SpeakerConfig
from wayfare.speaker.quality import FilterConfig
from wayfare.speaker.reward import TextRewardConfig
from wayfare.train.algorithms.grpo import GrpoConfig
from wayfare.train.config import TrainConfig, check_minimum, check_positive


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """A split's routes, with their English instructions."""

    task: str = "r2r-ce"
    """The task, which also determines the instruction style."""
    split: str = "train"
    limit: int | None = None
    """Use only the first this many episodes."""
    filtered: bool = True
    """Whether the quality filter applies."""
    temperature: float = 0.5
    """The sampling temperature in VT-GRPO."""

    def __post_init__(self) -> None:
        check_positive(self, "temperature", block="corpora[].")


@dataclass(frozen=True, kw_only=True)
class SpeakerTrainConfig(TrainConfig):
    """The fields that both speaker trainers share."""

    FREE: ClassVar[tuple[str, ...]] = (*TrainConfig.FREE, "data", "cache", "eval_split", "eval_routes")

    data: Path = Path("data")
    corpora: tuple[Corpus, ...] = (Corpus(),)
    filter: FilterConfig = field(default_factory=FilterConfig)
    model: ModelConfig = field(default_factory=lambda: ModelConfig(name="Qwen/Qwen3-VL-8B-Instruct"))
    cache: bool = False
    """Render all keyframes once, into the cache directory. At the paper's size they take about 12 MB per route."""
    max_new_tokens: int = 150
    eval_split: str | None = "val_seen"
    """The validation split, of the first corpus's task. None disables validation."""
    eval_routes: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        check_minimum(1, self, "max_new_tokens", "eval_routes")
        if not self.corpora:
            raise InputError("`corpora` is empty. It must list at least one split.")
        if self.model.geometry not in ("auto", "none"):
            raise InputError(f"model.geometry must be auto or none for a speaker, got {self.model.geometry!r}.")


@dataclass(frozen=True, kw_only=True)
class SpeakerSftConfig(SpeakerTrainConfig):
    """Train a speaker to write a dataset's instructions."""

    trainer: str = "speaker"
    speaker: SpeakerConfig = field(default_factory=SpeakerConfig)
    vtmod_learning_rate: float = 5e-4
    """VTMod's peak learning rate."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(self, "vtmod_learning_rate")


@dataclass(frozen=True, kw_only=True)
class VtGrpoConfig(SpeakerTrainConfig):
    """Fine-tune a trained speaker with VT-GRPO. Only its language model and VTMod's gate are trained."""

    trainer: str = "speaker-grpo"
    model: ModelConfig = field(default_factory=lambda: ModelConfig(name="runs/speaker", frozen=("tower",)))
    grpo: GrpoConfig = field(default_factory=GrpoConfig)
    reward: TextRewardConfig = field(default_factory=TextRewardConfig)
    top_p: float = 0.9
    gate_contrast: float = 0.05
    """The weight of the contrastive loss between a group's highest-reward and lowest-reward samples."""
    gate_lr_scale: float = 0.1
    """The gate's learning rate, as a multiple of the optimizer's."""
    max_kl: float = 0.8
    """Training stops after three consecutive steps whose KL divergence from the initial speaker exceeds this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.top_p <= 1:
            raise InputError(f"top_p must be in (0, 1], got {self.top_p}.")
        if not self.max_kl > 0:
            raise InputError(f"max_kl must be > 0, got {self.max_kl}.")
        check_minimum(0, self, "gate_contrast", "gate_lr_scale")
