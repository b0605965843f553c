"""Whether a run is complete. Only a complete run has scores."""

from dataclasses import dataclass, field
from pathlib import Path

from wayfare.runs.run_directory import RESULT_FILE
from wayfare.utils.files import read_json


@dataclass(frozen=True, kw_only=True)
class StoredResult:
    """The fields of `result.json` that reports and comparisons read."""

    complete: bool
    errors: dict[str, str] = field(default_factory=dict)
    """Error messages by episode key."""
    departures: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    metrics: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float] | None] = field(default_factory=dict)


def read_result(run_directory: Path) -> StoredResult | None:
    """Return a run's result, or None if the run has not written one."""
    path = run_directory / RESULT_FILE
    return read_json(path, StoredResult) if path.is_file() else None


def describe_incomplete_run(finished_count: int, planned_count: int, result: StoredResult | None) -> str | None:
    """Return why a run has no scores, as a predicate such as "is unfinished: ...", or None if it is complete.

    Which episodes error, or finish first, depends on how the agent does in them, so the mean of a subset is biased.
    The counts are checked too, because `result.json` is stale or absent after SIGKILL.
    """
    if finished_count >= planned_count and (result is None or result.complete):
        return None
    progress = f"it has {finished_count:,} of {planned_count:,} episodes"
    if result and result.errors:
        return f"is incomplete: {progress}, and {len(result.errors):,} errored"
    if finished_count >= planned_count:
        return "is unfinished: its evaluation was interrupted"
    return f"is unfinished: {progress}"
