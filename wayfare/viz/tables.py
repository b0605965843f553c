"""`build_table`: the scores of several runs, as methods by splits and metrics, averaged over seeds."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wayfare.errors import InputError
from wayfare.models.migrations import migrate_model_identity
from wayfare.runs import read_run
from wayfare.runs.provenance import split_identity
from wayfare.runs.run_directory import RECORDS_FILE, RESULT_FILE, RUN_FILE
from wayfare.runs.sweeps import get_checkpoint_name
from wayfare.utils.files import read_json
from wayfare.utils.jsonl import iter_complete_lines
from wayfare.utils.output_directory import OVERWRITE_MARKER, read_input_versions
from wayfare.utils.progress import METRIC_LABELS
from wayfare.utils.versioning import Payload
from wayfare.viz.completion import StoredResult, describe_incomplete_run, read_result

_MAX_SEARCH_DEPTH = 4
_MAX_LISTED_DIFFERENCES = 4
_DEFAULT_METRICS = tuple(dict.fromkeys(("ne", "os", "sr", "spl", *METRIC_LABELS)))
_SPLIT_KEYS = frozenset({"split", "episodes", "episode_ids_hash", "dataset_hash", "navmeshes", "predictions"})
"""The keys of `run.json` that differ between one method's runs on two splits."""
_TASK_KEYS = frozenset({"task", "oracle"})


class Split(NamedTuple):
    """A group of columns."""

    task: str
    name: str


class Score(NamedTuple):
    """One metric over the seeds of one method. Rates are fractions."""

    mean: float
    std: float | None
    """The sample standard deviation, with n - 1 degrees of freedom. None for one seed."""


@dataclass(frozen=True, kw_only=True)
class TableRow:
    """One method."""

    name: str
    scores: dict[Split, dict[str, Score] | None]
    """Scores by split and metric name. None for a split in which any seed's run is incomplete."""
    seed_counts: dict[Split, int]
    notes: list[str]
    """The footnotes: deviations from the protocol, and why a split has no scores."""


@dataclass(frozen=True, kw_only=True)
class ResultsTable:
    """Methods by splits and metrics."""

    columns: dict[Split, list[str]]
    """The metric names of each split."""
    rows: list[TableRow]

    @property
    def complete(self) -> bool:
        """Whether every run has finished every episode without error."""
        return all(scores is not None for row in self.rows for scores in row.scores.values())


@dataclass(frozen=True, kw_only=True)
class _Run:
    directory: Path
    name: str
    split: Split
    seed: int
    settings: Payload
    """The content of `run.json`, without the seed."""
    fingerprints: list[dict[str, str]]
    """The hashes of each version of the inputs. Empty for a version that was stored without them."""
    result: StoredResult
    incomplete_reason: str | None


type _Method = dict[Split, list[_Run]]
"""For each split, runs that differ only in their seeds."""


def build_table(
    runs: str | Path | Iterable[str | Path], *, names: Sequence[str] = (), metrics: Sequence[str] = ()
) -> ResultsTable:
    """Group runs into methods, and average each method's metrics over its seeds.

    Runs are averaged only if their settings, episodes, code and weights are all equal.

    Args:
        runs: Run directories, or directories that contain them at most four levels down.
        names: A method name for each item of `runs`. By default, a name is the agent's and its checkpoint's.
        metrics: The names of the metrics to show. By default, the benchmark metrics that each split has.

    Returns:
        The table, with methods and splits in the order of `runs`. `format_table` converts it to text.

    Raises:
        InputError: A directory has no run, two runs of one method have the same seed, `names` has the wrong length,
            or no run has one of `metrics`.
    """
    paths = [Path(path).expanduser() for path in ([runs] if isinstance(runs, str | Path) else runs)]
    if not paths:
        raise InputError("runs is empty. Pass at least one run directory.")
    if names and len(names) != len(paths):
        raise InputError(f"names must have one item for each of the {len(paths)} directories, got {len(names)}.")
    named_directories: dict[Path, tuple[Path, str | None]] = {}
    for index, path in enumerate(paths):
        directories = list(_iter_run_directories(path, _MAX_SEARCH_DEPTH))
        if not directories:
            raise InputError(f"{path} has no {RUN_FILE}, and contains no run. Pass the output directory of a run.")
        for directory in directories:
            named_directories.setdefault(directory.resolve(), (directory, names[index] if names else None))
    checkpoint_names = _read_checkpoint_names(named_directories)
    loaded_runs = [_load_run(directory, name, checkpoint_names) for directory, name in named_directories.values()]
    methods = _group_runs(loaded_runs)
    rows = [_build_row(method, methods) for method in methods]
    splits = dict.fromkeys(run.split for run in loaded_runs)
    return ResultsTable(columns=_select_columns(splits, rows, metrics), rows=rows)


def _iter_run_directories(path: Path, remaining_depth: int) -> Iterator[Path]:
    """Yield the runs at or under `path`. A run's own subdirectories, such as its corruptions, are not searched."""
    if (path / RUN_FILE).is_file():
        yield path
    elif remaining_depth:
        for child in sorted(path.glob("[!.]*/")):
            yield from _iter_run_directories(child, remaining_depth - 1)


def _read_checkpoint_names(directories: Iterable[Path]) -> dict[str, str]:
    """Return one name for each checkpoint digest. Only a run's result has the checkpoint's path, which can move."""
    checkpoint_names: dict[str, str] = {}
    for directory in directories:
        match read_json(directory / RESULT_FILE, dict[str, object]) if (directory / RESULT_FILE).is_file() else None:
            case {"provenance": {"checkpoint": str(digest), "settings": {"checkpoint": str(path)}}}:
                checkpoint_names.setdefault(digest, get_checkpoint_name(Path(path)))
    return checkpoint_names


def _load_run(directory: Path, name: str | None, checkpoint_names: Mapping[str, str]) -> _Run:
    stored_run = read_run(directory)
    settings = split_identity(migrate_model_identity(stored_run.identity))[0]
    if missing_keys := {"agent", "seed", "split", "episodes", "episode_ids_hash", "dataset_hash"} - settings.keys():
        raise InputError(f"{directory / RUN_FILE} has no `{min(missing_keys)}`. Restore the file.")
    result = read_result(directory) or StoredResult(complete=False)
    records_path = directory / RECORDS_FILE
    record_count = sum(1 for _ in iter_complete_lines(records_path)) if records_path.is_file() else 0
    incomplete_reason = describe_incomplete_run(record_count, settings["episodes"], result)
    if (directory / OVERWRITE_MARKER).exists():
        incomplete_reason = "is unfinished: its --overwrite was interrupted"
    if name is None:
        digest = settings.get("checkpoint")
        name = settings["agent"] + (f" {checkpoint_names.get(digest, digest[:8])}" if digest else "")
    seed = settings.pop("seed")
    return _Run(
        directory=directory,
        name=name,
        split=Split(stored_run.task.name, settings["split"]),
        seed=seed,
        settings=settings,
        fingerprints=[version.fingerprint or {} for version in read_input_versions(directory)] or [{}],
        result=result,
        incomplete_reason=incomplete_reason,
    )


def _group_runs(runs: Iterable[_Run]) -> list[_Method]:
    seed_groups: list[list[_Run]] = []
    for run in runs:
        group = next((group for group in seed_groups if _is_replicate(run, group[0])), None)
        if group is None:
            seed_groups.append([run])
            continue
        if duplicate := next((other for other in group if other.seed == run.seed), None):
            raise InputError(
                f"{duplicate.directory} and {run.directory} have the same settings and the same seed, {run.seed}. "
                "Omit one, or give them different --names."
            )
        group.append(run)
    methods: list[_Method] = []
    for group in seed_groups:
        run = group[0]
        method = next((method for method in methods if _is_new_split_of(run, method)), None)
        if method is None:
            methods.append({run.split: group})
        else:
            method[run.split] = group
    return methods


def _is_replicate(run: _Run, other: _Run) -> bool:
    """Return whether two runs differ at most in their seeds."""
    return run.name == other.name and run.split == other.split and not _list_differences(run, other)


def _is_new_split_of(run: _Run, method: _Method) -> bool:
    return run.split not in method and all(
        run.name == group[0].name and not _list_differences(run, group[0]) for group in method.values()
    )


def _list_differences(a: _Run, b: _Run) -> list[str]:
    """Name the settings and inputs in which two runs differ, apart from those that a different split implies."""
    ignored_keys = set() if a.split == b.split else set(_SPLIT_KEYS)
    if a.split != b.split and "predictions" in a.settings and "predictions" in b.settings:
        ignored_keys.add("agent")  # It is the name of the prediction file.
    if a.split.task != b.split.task:
        ignored_keys |= _TASK_KEYS
    keys = [key for key in a.settings | b.settings if key not in ignored_keys]
    differences = [key for key in keys if a.settings.get(key) != b.settings.get(key)]
    latest_a = a.fingerprints[-1]
    latest_b = b.fingerprints[-1]
    if a.split == b.split:
        differences += [label for label in latest_a | latest_b if latest_a.get(label) != latest_b.get(label)]
        if a.fingerprints[:-1] != b.fingerprints[:-1]:
            differences.append("earlier versions of the inputs")
    else:
        # Each split has its own scenes, and its own dataset files, whose names may coincide.
        shared_labels = [label for label in latest_a if label in latest_b and not label.startswith("file ")]
        differences += [label for label in shared_labels if latest_a[label] != latest_b[label]]
    return differences


def _build_row(method: _Method, methods: Sequence[_Method]) -> TableRow:
    splits_by_note: defaultdict[str, list[Split]] = defaultdict(list)
    for split, group in method.items():
        reference_group = next(other[split] for other in methods if split in other)
        for note in dict.fromkeys(_iter_notes(group, reference_group[0])):
            splits_by_note[note].append(split)
    all_splits = {split for other in methods for split in other}
    notes = [
        note if len(splits) == len(method) else f"{', '.join(format_split(s, all_splits) for s in splits)}: {note}"
        for note, splits in splits_by_note.items()
    ]
    run = _get_first_run(method)
    name = run.name
    namesakes = [other for other in methods if other is not method and _get_first_run(other).name == name]
    if namesakes:
        is_sweep = len(method[run.split]) > 1 and run.directory.name == f"seed_{run.seed}"
        name = f"{name} ({run.directory.parent if is_sweep else run.directory})"
        differences = dict.fromkeys(
            difference
            for other in namesakes
            for group in other.values()
            for difference in _list_differences(method.get(group[0].split, [run])[0], group[0])
        )
        listed_differences = ", ".join(list(differences)[:_MAX_LISTED_DIFFERENCES])
        notes.append(f"The rows named {run.name} are not averaged, because they differ in: {listed_differences}.")
    return TableRow(
        name=name,
        scores={split: _average_metrics(group) for split, group in method.items()},
        seed_counts={split: len(group) for split, group in method.items()},
        notes=notes,
    )


def format_split(split: Split, all_splits: Iterable[Split]) -> str:
    """Return a split's name, preceded by its task if the table has several tasks."""
    return split.name if all(other.task == split.task for other in all_splits) else f"{split.task} {split.name}"


def _get_first_run(method: _Method) -> _Run:
    return next(iter(method.values()))[0]


def _iter_notes(group: Sequence[_Run], reference: _Run) -> Iterator[str]:
    """Yield the footnotes of one method on one split. `reference` is a run of the first method on that split."""
    for run in group:
        if run.incomplete_reason:
            yield f"No scores, because the run with seed {run.seed} {run.incomplete_reason}."
        yield from run.result.departures
    if any(group[0].settings[key] != reference.settings[key] for key in ("episode_ids_hash", "dataset_hash")):
        yield f"The episodes differ from those of the first row that has this split, {reference.name}."
    if len(group) > 1 and not group[0].fingerprints[-1]:
        yield "The runs have no fingerprints, so it is not verified that every seed ran the same code."


def _average_metrics(group: Sequence[_Run]) -> dict[str, Score] | None:
    # Which seeds fail depends on how the agent does, so the mean of the other seeds would also be biased.
    if any(run.incomplete_reason for run in group):
        return None
    scores = {}
    for name in group[0].result.metrics:
        values = [value for run in group if (value := run.result.metrics.get(name)) is not None]
        if len(values) == len(group):
            scores[name] = Score(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)
    return scores


def _select_columns(
    splits: Iterable[Split], rows: Sequence[TableRow], metrics: Sequence[str]
) -> dict[Split, list[str]]:
    names_by_split: Mapping[Split, set[str]] = {
        split: {name for row in rows for name in row.scores.get(split) or ()} for split in splits
    }
    available_names = set().union(*names_by_split.values())
    for name in metrics:
        if available_names and name not in available_names:
            raise InputError(f"metrics: no run has {name!r}. Choose from: {', '.join(sorted(available_names))}.")
    # A split with no scores keeps a column, which shows that its runs are incomplete.
    return {
        split: [name for name in dict.fromkeys(metrics or _DEFAULT_METRICS) if name in names] or list(metrics or ["sr"])
        for split, names in names_by_split.items()
    }
