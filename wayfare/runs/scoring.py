"""`score_predictions`: converts a prediction file into a run directory."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal

from wayfare.envs import EnvConfig, Environment, open_environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.continuous.prediction_scoring import score_continuous_predictions
from wayfare.errors import InputError
from wayfare.runs.builders import build_summary
from wayfare.runs.config import RunConfig
from wayfare.runs.results import RunResult
from wayfare.runs.run_writer import open_run_writer
from wayfare.runs.runner import RecordSource, RunMetadata, UsageCounts, build_run_metadata
from wayfare.tasks import Dataset, Episode, Record, Task
from wayfare.tasks.graph.predictions import score_graph_predictions
from wayfare.tasks.predictions import ScoredPredictions
from wayfare.utils.files import compute_digest, read_bytes
from wayfare.utils.gc import pause_gc
from wayfare.utils.versioning import Payload


@dataclass(frozen=True, kw_only=True)
class ScoreConfig:
    """Score a prediction file in its leaderboard's format. The output can be reported and compared like any run."""

    task: str
    """A preset name, or a custom Task as module:NAME."""
    predictions: Path
    """A file with one prediction per episode. Predictions for other ids are counted and ignored."""
    out: Path
    """The output directory."""
    data: Path = EnvConfig.data
    """The dataset directory."""
    split: str = EnvConfig.split
    """The dataset's split."""
    scenes: tuple[str, ...] = ()
    """Score only the episodes in these scans."""
    limit: int | None = None
    """Score only the first N episodes."""
    episode_file: Path | None = None
    """An episode file to use in place of the split's."""
    ground_truth_file: Path | None = None
    """The `*_gt` file for nDTW. By default the one beside the episode file."""
    languages: tuple[str, ...] | None = None
    """RxR: keep only these languages, such as en or hi-IN."""
    roles: tuple[Literal["guide", "follower"], ...] = ("guide",)
    """RxR: whose paths to use."""
    overwrite: bool = False
    """Delete the run that `out` holds, and score again. Without this, changed predictions or data are refused."""
    quiet: bool = False
    """Show no progress."""


@dataclass(frozen=True, kw_only=True)
class _ScoringRunConfig(RunConfig):
    predictions: Path
    ignored: int = 0


@build_summary.register
def _build_scoring_summary(config: _ScoringRunConfig, result: Payload) -> Payload:
    return {"ignored_predictions": config.ignored}


class _PredictionSource(RecordSource):
    """Yields the records of a prediction file, with the metadata that a run of the same episodes would have."""

    @pause_gc()
    def __init__(self, config: _ScoringRunConfig, task: Task, dataset: Dataset) -> None:
        content = read_bytes(config.predictions)
        scored = None
        if dataset.graphs:
            scored = score_graph_predictions(content, config.predictions, task, dataset)
            dataset = replace(scored.dataset, graphs=replace(dataset.graphs, object_features=()))
        self.dataset = dataset
        self._config = config
        self._digest = compute_digest(content)
        with contextlib.ExitStack() as exit_stack:
            self._env = exit_stack.enter_context(open_environment(task, dataset, 1, (), config))
            if scored is None:
                assert isinstance(self._env, Environment)
                scored = score_continuous_predictions(content, config.predictions, self._env)
            exit_stack.pop_all()
        self.scored: ScoredPredictions = scored

    def describe_run(self) -> RunMetadata:
        metadata = build_run_metadata(self._config, self._env, self.dataset)
        deviations = [*metadata.protocol_deviations, *self.scored.protocol_deviations]
        if self.scored.ignored:
            deviations.append(f"{self.scored.ignored:,} predictions are for other episodes, and were ignored.")
        identity = metadata.identity | {"predictions": self._digest}
        return RunMetadata(identity, deviations, metadata.versions, metadata.oracle, metadata.fingerprint)

    def run(self, episodes: Iterable[Episode]) -> Iterator[Record]:
        records = {record.episode.key: record for record in self.scored.records}
        return (records[episode.key] for episode in episodes)

    def get_usage_counts(self) -> UsageCounts:
        oracle = self._env.dialog.oracle
        return {"oracle": {**oracle.get_usage()}} if oracle else {}

    def close(self) -> None:
        self._env.close()


def score_predictions(config: ScoreConfig) -> RunResult:
    """Score a prediction file. Nothing is written unless the whole file is valid.

    Args:
        config: The prediction file, its task and split, and the output directory.

    Returns:
        The content of `result.json`.

    Raises:
        InputError: A prediction is invalid or missing, the split has no goals, or `out` holds a different run.
    """
    settings: Payload = {config_field.name: getattr(config, config_field.name) for config_field in fields(ScoreConfig)}
    path = Path(config.predictions).expanduser()
    if config.overwrite and path.resolve().is_relative_to(Path(config.out).expanduser().resolve()):
        raise InputError(f"--overwrite would delete {path}, which is inside --out. Choose another output directory.")
    settings["predictions"] = path
    run_config = _ScoringRunConfig(**settings, agent=path.name, slots=1)
    task = build_task(run_config)
    dataset = build_dataset(run_config, task)
    if not dataset.episodes[0].goals:
        raise InputError(f"Split {config.split!r} has no goals, so only its leaderboard can score it. Choose another.")
    source = _PredictionSource(run_config, task, dataset)
    with open_run_writer(replace(run_config, ignored=source.scored.ignored), task, source.dataset, source) as writer:
        writer.run_remaining_episodes()
    return writer.result
