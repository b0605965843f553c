"""`compare`: the paired, per-episode comparison of two runs."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wayfare.runs import read_records, read_run
from wayfare.runs.episode_filters import get_route_key
from wayfare.runs.statistics import PairedDifference, compute_paired_differences
from wayfare.tasks import Record
from wayfare.tasks.episodes import Point
from wayfare.viz.completion import StoredResult, describe_incomplete_run, read_result

type RunIdentity = Mapping[str, Any]
"""The content of `run.json`, to which agents add keys of their own."""


class EpisodeScore(NamedTuple):
    """The fields of a record that statistics use."""

    cluster: Hashable
    start: Point
    metrics: dict[str, float]

    @classmethod
    def from_record(cls, record: Record) -> "EpisodeScore":
        episode = record.episode
        return cls(get_route_key(episode), episode.start_position, record.metrics)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Run B compared with the baseline, run A."""

    paired: int
    """The number of episodes that both runs have finished."""
    complete: bool
    """Whether both runs have finished every episode without error."""
    metrics: dict[str, PairedDifference]
    """Paired differences by metric name. Empty unless `complete`."""
    gained: list[str]
    """Keys of the episodes that fail in A and succeed in B."""
    lost: list[str]
    """Keys of the episodes that succeed in A and fail in B."""
    caveats: list[str]
    """One sentence for each incomplete run, and for each difference between the evaluation protocols."""


def compare(a: str | Path, b: str | Path) -> Comparison:
    """Compare two runs on the episodes that they share.

    Args:
        a: The directory of the baseline run.
        b: The directory of the other run.

    Returns:
        The comparison. It has no `metrics` if either run is unfinished or has errored episodes.

    Raises:
        InputError: A directory does not contain a run.
    """
    directory_a = Path(a).expanduser()
    directory_b = Path(b).expanduser()
    return compare_scores(
        read_run(directory_a).identity,
        _read_scores(directory_a),
        read_run(directory_b).identity,
        _read_scores(directory_b),
        result_a=read_result(directory_a),
        result_b=read_result(directory_b),
    )


def _read_scores(run_directory: Path) -> dict[str, EpisodeScore]:
    return {record.episode.key: EpisodeScore.from_record(record) for record in read_records(run_directory)}


def compare_scores(
    identity_a: RunIdentity,
    scores_a: Mapping[str, EpisodeScore],
    identity_b: RunIdentity,
    scores_b: Mapping[str, EpisodeScore],
    *,
    result_a: StoredResult | None = None,
    result_b: StoredResult | None = None,
) -> Comparison:
    """Compare two runs that are already loaded. Scores are by episode key."""
    statuses = {
        "A": describe_incomplete_run(len(scores_a), identity_a["episodes"], result_a),
        "B": describe_incomplete_run(len(scores_b), identity_b["episodes"], result_b),
    }
    caveats = [f"{name} {status}. It has no scores to compare." for name, status in statuses.items() if status]
    is_complete = not caveats
    caveats += _iter_protocol_differences(identity_a, identity_b)
    # Datasets reuse each other's ids, so episodes are paired only if their start positions also match.
    keys = [key for key in scores_a if key in scores_b and scores_a[key].start == scores_b[key].start]
    if len(keys) < max(len(scores_a), len(scores_b)):
        caveats.append(
            f"The episodes differ: {len(scores_a) - len(keys):,} are only in A and {len(scores_b) - len(keys):,} "
            "only in B. They are excluded."
        )
    pairs = [(scores_a[key].cluster, scores_a[key].metrics, scores_b[key].metrics) for key in keys]
    success_changes = {
        key: scores_b[key].metrics.get("sr", np.nan) - scores_a[key].metrics.get("sr", np.nan) for key in keys
    }
    return Comparison(
        paired=len(keys),
        complete=is_complete,
        metrics=compute_paired_differences(pairs) if is_complete else {},
        gained=[key for key in keys if success_changes[key] > 0],
        lost=[key for key in keys if success_changes[key] < 0],
        caveats=caveats,
    )


def _iter_protocol_differences(a: RunIdentity, b: RunIdentity) -> Iterator[str]:
    task_a = a["task"]
    task_b = b["task"]
    changed_fields = [name for name in task_a if task_a[name] != task_b.get(name) and name != "extra_metrics"]
    if task_a["name"] != task_b["name"]:
        yield f"The tasks differ: A is {task_a['name']} and B is {task_b['name']}."
    elif changed_fields:
        yield f"The task differs in: {', '.join(changed_fields)}."
    if a["split"] != b["split"]:
        yield f"The data differs: A ran {a['split']} and B ran {b['split']}."
    elif a["dataset_hash"] != b["dataset_hash"]:
        yield "The data differs: the runs read different episode files."
    yield from _iter_scene_differences(a["navmeshes"], b["navmeshes"])
    if a["privileges"] != b["privileges"]:
        privileges_a = ", ".join(a["privileges"]) or "none"
        privileges_b = ", ".join(b["privileges"]) or "none"
        yield f"The privileges differ: A had {privileges_a} and B had {privileges_b}."
    for name in ("oracle", "backend", "corruption", "noise"):
        if a.get(name) != b.get(name):
            yield f"The {name} differs: A had {_format_setting(a.get(name))} and B had {_format_setting(b.get(name))}."
    if a.get("shuffle_instructions") != b.get("shuffle_instructions"):
        yield f"The instructions differ: {'A' if a.get('shuffle_instructions') else 'B'} had those of other routes."


def _iter_scene_differences(a: Mapping[str, dict[str, str]], b: Mapping[str, dict[str, str]]) -> Iterator[str]:
    shared_scenes = [scene for scene in a if scene in b]
    changed_scenes = [scene for scene in shared_scenes if a[scene]["digest"] != b[scene]["digest"]]
    if changed_scenes:
        file_type = "graphs" if a[changed_scenes[0]]["origin"] == "graph" else "navmeshes"
        yield f"The {file_type} differ in {len(changed_scenes)} of {len(a)} scenes, such as {changed_scenes[0]}."
    if any(a[scene].get("objects") != b[scene].get("objects") for scene in shared_scenes):
        yield "The objects differ: the runs read different object files."


def _format_setting(setting: object) -> str:
    if isinstance(setting, dict):
        return ", ".join(f"{name} {value}" for name, value in setting.items())
    return str(setting or "none")
