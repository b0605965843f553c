"""The configuration of `wayfare generate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from wayfare.errors import InputError

TaskName = Literal["r2r-ce", "rxr-ce", "pointnav", "objectnav", "iign", "ign", "r2r", "reverie", "soon", "cvdn"]
Split = Literal["train", "val_seen", "val_unseen"]
TASKS: tuple[TaskName, ...] = get_args(TaskName)
CONTINUOUS_TASKS = TASKS[:6]
GRAPH_TASKS = TASKS[6:]
SPLITS: tuple[Split, ...] = get_args(Split)

MAX_EPISODES = 1000
MAX_TOTAL_EPISODES = 200_000
"""Limit on scenes x episodes. Far beyond it, an IIGN file is too large to load."""
_DEFAULT_HOUSE_COUNT = 10
_VALIDATION_DIVISOR = 5
"""One scene in this many goes to val_unseen, and val_seen has one episode per this many in train."""


@dataclass(frozen=True, kw_only=True)
class GenerateConfig:
    """Generate a data directory with episodes for every task, in procedural houses or in your own scenes."""

    out: Path
    """The output directory. Repeat a command to resume it."""
    houses: int | None = None
    """Number of houses to generate; 10 by default, unless scenes is set. A fifth go to val_unseen."""
    seed: int = 0
    """Random seed. The same seed gives identical files, and different seeds share no house."""
    episodes: int = 10
    """Episodes per scene and task. val_seen gets a fifth as many. An R2R route (3 instructions) counts once."""
    tasks: tuple[TaskName, ...] = TASKS
    """The tasks to generate episodes for."""
    splits: tuple[Split, ...] = SPLITS
    """The splits to write. The scenes are divided among them."""
    scenes: tuple[Path, ...] = ()
    """Your own mesh files or directories, used instead of generated houses. They are symlinked, never modified."""
    up: Literal["y", "z"] | None = None
    """The up axis of your scenes. By default from a stage or dataset config, or else inferred from the geometry."""
    workers: int | None = None
    """Maximum number of worker processes. By default one per CPU core."""
    quiet: bool = False
    """Hide the progress bars."""
    overwrite: bool = False
    """Delete previously generated files in --out and start again. Other files are kept."""

    def __post_init__(self) -> None:
        for name, values, choices in (("tasks", self.tasks, TASKS), ("splits", self.splits, SPLITS)):
            if not values or not set(values) <= set(choices):
                raise InputError(f"{name} must be a non-empty list of: {', '.join(choices)}; got {values!r}.")
        for name, minimum in (("houses", 1), ("seed", 0), ("episodes", 1), ("workers", 1)):
            value = getattr(self, name)
            if value is not None and value < minimum:
                raise InputError(f"{name} must be >= {minimum}, got {value}.")
        if self.seed >= 2**63:
            raise InputError(f"seed must be < 2**63, got {self.seed}.")
        if self.scenes and self.houses:
            raise InputError("houses and scenes are mutually exclusive. Generate a separate directory for each.")
        if self.up and not self.scenes:
            raise InputError(f"up={self.up!r} applies to your own scenes only. Set scenes, or omit up.")
        hint = "Generate several directories with different seeds."
        if self.episodes > MAX_EPISODES:
            raise InputError(f"episodes is {self.episodes:,}, over the limit of {MAX_EPISODES:,} per scene. {hint}")
        if self.house_count * self.episodes > MAX_TOTAL_EPISODES:
            raise InputError(
                f"houses x episodes is {self.house_count:,} x {self.episodes:,}, over the limit of "
                f"{MAX_TOTAL_EPISODES:,}. "
                f"{hint}"
            )

    @property
    def house_count(self) -> int:
        """The number of houses to generate, which is 0 if `scenes` is set."""
        return 0 if self.scenes else self.houses or _DEFAULT_HOUSE_COUNT

    def count_unseen_scenes(self, scene_count: int) -> int:
        """Return how many scenes go to val_unseen. A single scene does, since that is the default split."""
        if "val_unseen" not in self.splits:
            return 0
        return scene_count if set(self.splits) == {"val_unseen"} else max(1, round(scene_count / _VALIDATION_DIVISOR))

    def get_episode_quota(self, split: str) -> int:
        """Return the number of episodes per scene in `split`."""
        return -(-self.episodes // _VALIDATION_DIVISOR) if split == "val_seen" else self.episodes
