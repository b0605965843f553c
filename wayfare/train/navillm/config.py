"""The config of the `navillm` trainer."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from wayfare.envs import EnvConfig
from wayfare.errors import InputError
from wayfare.models.navillm.config import NavillmModelConfig
from wayfare.train.config import TrainConfig, check_fraction, check_minimum
from wayfare.train.validation import ValidationConfig
from wayfare.utils.renamed_keys import RejectsRenamedKeys

TOUR_ACTIONS = "tour_actions"
TOUR_DESCRIPTIONS = "tour_descriptions"
MAX_WEIGHT = 1000


@dataclass(frozen=True, kw_only=True)
class NavillmMixtureEntry:
    """One source of samples in the mixture."""

    task: Literal["r2r", "reverie", "soon", "cvdn", "tour_actions", "tour_descriptions"] = "r2r"
    weight: int = 1
    """The source's fraction of the samples is this divided by the sum of the weights."""
    split: str | None = None
    """A split to use instead of `env.split`, such as one with augmented instructions."""

    def __post_init__(self) -> None:
        if not 0 <= self.weight <= MAX_WEIGHT:
            raise InputError(f"mix weight of {self.task} must be an integer in [0, {MAX_WEIGHT}], got {self.weight}.")

    @property
    def is_tour(self) -> bool:
        return self.task in (TOUR_ACTIONS, TOUR_DESCRIPTIONS)


@dataclass(frozen=True, kw_only=True)
class ToursConfig(RejectsRenamedKeys):
    """The room-tour data."""

    path: Path | None = None
    """The output of `wayfare tour`, or RoomTour3D's released annotations."""
    clips: Literal["all", "reconstructed"] = "all"
    """Which action trajectories to use. Clips without a reconstruction have only implicit geometry, so a model with
    only explicit geometry never receives them.
    """
    features: Path | None = None
    """An HDF5 file of precomputed frame features, for a model without a scene encoder."""


@dataclass(frozen=True, kw_only=True)
class NavillmConfig(TrainConfig):
    """Train NaviLLM on a weighted mixture of tasks. A sample is one trajectory with all of its steps."""

    trainer: str = "navillm"
    env: EnvConfig = field(default_factory=lambda: EnvConfig(task="r2r", split="train"))
    """The data and the camera. Validation uses its task."""
    model: NavillmModelConfig = field(default_factory=NavillmModelConfig)
    init_checkpoint: Path | None = None
    """A checkpoint to initialize the weights from, such as a pretrained one. It must have the same `model`."""
    mix: tuple[NavillmMixtureEntry, ...] = (NavillmMixtureEntry(),)
    tours: ToursConfig = field(default_factory=ToursConfig)
    train_action_heads: bool = True
    """Train action and object prediction. If false, training is trajectory summarization only."""
    summary_fraction: float = 1.0
    """The fraction of teacher-forced trajectories that also yield a summarization sample."""
    student_forcing_every: int = 2
    """Every this many steps, graph trajectories follow actions sampled from the model. 0 is teacher forcing only."""
    student_forcing_after: int = 0
    """The number of initial steps that use teacher forcing only."""
    validation: ValidationConfig = field(default_factory=ValidationConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.active_entries:
            raise InputError("`mix` is empty. At least one entry must have a weight >= 1.")
        check_minimum(0, self, "student_forcing_every", "student_forcing_after")
        check_fraction(self, "summary_fraction")
        if not self.train_action_heads and (self.summary_fraction < 1 or self.student_forcing_every):
            raise InputError(
                "With train_action_heads false, summary_fraction must be 1 and student_forcing_every must be 0, "
                f"got {self.summary_fraction} and {self.student_forcing_every}."
            )

    @property
    def active_entries(self) -> list[NavillmMixtureEntry]:
        """The entries of `mix` with a nonzero weight."""
        return [entry for entry in self.mix if entry.weight]

    def uses_student_forcing(self, step: int) -> bool:
        """Return whether `step` (from 0) uses student forcing."""
        return (
            bool(self.student_forcing_every)
            and step >= self.student_forcing_after
            and (step + 1) % self.student_forcing_every == 0
        )
