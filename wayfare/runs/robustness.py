"""Measures how much each image corruption lowers a run's metrics."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from wayfare.envs.config import to_name_tuple
from wayfare.envs.corruption import parse_corruptions
from wayfare.errors import InputError
from wayfare.runs.config import EvalConfig
from wayfare.runs.episode_filters import get_route_key
from wayfare.runs.statistics import compute_paired_differences
from wayfare.tasks import Episode
from wayfare.utils.versioning import Payload

type _MetricsByEpisode = Mapping[str, Mapping[str, float]]


def build_corrupted_variants(config: EvalConfig) -> list[EvalConfig]:
    """Return one config per corruption in `config.corrupt`, each writing to a subdirectory of the clean run."""
    if config.corrupt and config.corruption:
        raise InputError("--corrupt and --corruption are mutually exclusive: --corrupt compares with a clean run.")
    return [
        dataclasses.replace(
            config,
            corrupt=(),
            msp=False,
            corruption=str(corruption),
            out=Path(config.out) / f"{corruption.kind}_{corruption.severity}",
        )
        for corruption in parse_corruptions(to_name_tuple(config.corrupt))
    ]


def compute_metric_drops(
    episodes: Sequence[Episode], clean: _MetricsByEpisode, corrupted: _MetricsByEpisode
) -> dict[str, Payload]:
    """Return each metric's corrupted `mean`, its `drop` from the clean one, and the drop's paired 95% `interval`.

    Scores are each episode's metrics, by its key.
    """
    differences_by_metric = compute_paired_differences(
        [(get_route_key(episode), corrupted[episode.key], clean[episode.key]) for episode in episodes]
    )
    return {
        name: {"mean": difference.a, "drop": difference.change, "interval": difference.interval}
        for name, difference in differences_by_metric.items()
    }
