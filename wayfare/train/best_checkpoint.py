"""Chooses the best checkpoint by a validation metric, and replaces `checkpoints/best` so that a crash loses none."""

import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wayfare.checkpoints import CHECKPOINTS_DIRECTORY
from wayfare.errors import InputError
from wayfare.train.config import TrainConfig, get_default_best_mode
from wayfare.utils.versioning import read_versioned

VALIDATION_FILE = "validation.json"
_DEFAULT_METRICS = ("gp", "spl", "cider", "held_out_loss", "loss")
"""Without `best_metric`, the first of these that validation reports is used."""


@dataclass(frozen=True, kw_only=True)
class BestValidation:
    """The content of `validation.json` in the best checkpoint."""

    version: int = 1
    step: int
    metric: str
    """The metric by which the checkpoint was chosen."""
    scores: dict[str, float]
    """Every finite validation score of the checkpoint."""


class BestCheckpoint:
    """The best checkpoint of a training directory. Use it in the main process only, with the directory locked.

    It is a copy of the model, apart from the numbered checkpoints, so it needs no checkpoint at the validated step and
    is never pruned.
    """

    def __init__(self, config: TrainConfig) -> None:
        self._config = config
        self.directory = config.out / CHECKPOINTS_DIRECTORY / "best"
        self._backup_directory = self.directory.with_name(".previous_best")
        if self._backup_directory.exists() and not self.directory.exists():
            self._backup_directory.rename(self.directory)
        shutil.rmtree(self._backup_directory, ignore_errors=True)
        # With one validation, after the last step, the best checkpoint would be a copy of the last.
        self._is_enabled = bool(config.evaluate_every or config.best_metric)
        path = self.directory / VALIDATION_FILE
        if self._is_enabled and self.directory.exists() and not path.is_file():
            raise InputError(f"{self.directory} has no {VALIDATION_FILE}, and training would replace it. Rename it.")
        self.validation = read_versioned(path, BestValidation) if path.is_file() else None

    def select_validation(self, step: int, scores: Mapping[str, float]) -> BestValidation | None:
        """Return the validation to store if `scores` are better than the best so far. A tie keeps the earlier step.

        Raises:
            InputError: If `scores` lacks `best_metric`.
        """
        metric = self._config.best_metric or next((name for name in _DEFAULT_METRICS if name in scores), None)
        if not self._is_enabled or metric is None:
            return None
        if metric not in scores:
            raise InputError(
                f"best_metric is {metric!r}, but validation reports: {', '.join(scores) or 'nothing'}. "
                "Correct it and repeat the command, which resumes from the newest checkpoint."
            )
        finite_scores = {name: float(value) for name, value in scores.items() if math.isfinite(value)}
        if metric not in finite_scores:
            return None
        if self.validation and metric in self.validation.scores:
            change = finite_scores[metric] - self.validation.scores[metric]
            mode = self._config.best_mode or get_default_best_mode(metric)
            is_better = change > 0 if mode == "max" else change < 0
            if not is_better:
                return None
        return BestValidation(step=step, metric=metric, scores=finite_scores)

    def replace_directory(self, temp_directory: Path, validation: BestValidation) -> None:
        """Move a complete checkpoint into place. The constructor recovers from a crash between the two renames."""
        if self.directory.exists():
            self.directory.rename(self._backup_directory)
        temp_directory.rename(self.directory)
        shutil.rmtree(self._backup_directory, ignore_errors=True)
        self.validation = validation
