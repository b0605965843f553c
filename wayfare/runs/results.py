"""The types of a run's results."""

from typing import NotRequired, TypedDict

from wayfare.utils.versioning import Payload

type EpisodeMetrics = dict[str, dict[str, float]]
"""Metric values by episode key and metric name."""


class RunResult(TypedDict):
    """The content of `result.json`. `metrics` and `intervals` are empty unless `complete` is true."""

    version: int
    task: str
    split: str
    agent: str
    complete: bool
    episodes: int
    planned_episodes: int
    input_versions: list[Payload]
    unreachable: int
    errors: dict[str, str]
    metrics: dict[str, float]
    intervals: dict[str, list[float] | None]
    privileges: list[str]
    departures: list[str]
    seconds: dict[str, float]
    provenance: Payload
    release: NotRequired[str]
    unavailable: NotRequired[dict[str, str]]
    oracle: NotRequired[dict[str, float | str]]
    usage: NotRequired[dict[str, float]]
    submission: NotRequired[str]
    sr_by_budget: NotRequired[list[float]]
    robustness: NotRequired[dict[str, dict[str, Payload]]]
    demonstrations: NotRequired[int]
    ignored_predictions: NotRequired[int]
