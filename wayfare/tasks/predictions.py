"""Reads external prediction files in the continuous leaderboards' formats, and matches them to episodes."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from wayfare.errors import InputError
from wayfare.tasks.continuous.readers import Id, Number, Point
from wayfare.tasks.datasets import Dataset
from wayfare.tasks.episodes import Episode
from wayfare.tasks.graph.readers import parse_items
from wayfare.tasks.presets import MAX_ACTIONS
from wayfare.tasks.records import Record
from wayfare.utils.files import parse_json_mapping

_MAX_LISTED_EPISODES = 3
_LENGTH_LIMITS = msgspec.Meta(min_length=1, max_length=MAX_ACTIONS)


class ScoredPredictions(NamedTuple):
    """One record per episode of `dataset`, whose `unavailable` is updated for the prediction file."""

    records: list[Record]
    ignored: int
    """The number of predictions for episodes that are not in `dataset`."""
    dataset: Dataset
    protocol_deviations: list[str]


class PredictedPath(NamedTuple):
    """A predicted trajectory in a continuous environment."""

    positions: np.ndarray
    """[T, 3]"""
    yaws: np.ndarray | None
    stopped: bool


def match_predictions[T](
    predictions: Iterable[tuple[object, T]],
    episodes: Sequence[Episode],
    path: Path,
    get_aliases: Callable[[Episode], Iterable[object]],
) -> tuple[list[T], int]:
    """Return each episode's prediction, and the number of unmatched predictions.

    A prediction identifies an episode by its `scan/id` key, or by a name from `get_aliases` that is unique to it.

    Raises:
        InputError: If an episode has no prediction or several.
    """
    by_name: dict[str, list[T]] = {}
    for name, prediction in predictions:
        by_name.setdefault(str(name), []).append(prediction)
    aliases_per_episode = [list(dict.fromkeys(map(str, get_aliases(episode)))) for episode in episodes]
    alias_counts = Counter(name for aliases in aliases_per_episode for name in aliases)
    selected = []
    missing = []
    for episode, aliases in zip(episodes, aliases_per_episode, strict=True):
        unique_names = [episode.key, *(name for name in aliases if alias_counts[name] == 1)]
        candidates = next((by_name[name] for name in unique_names if name in by_name), [])
        if len(candidates) > 1:
            raise InputError(f"{path} has {len(candidates)} predictions for episode {episode.key}. Keep one.")
        selected += candidates
        if not candidates:
            missing.append(episode.key)
    if missing:
        suffix = f" and {len(missing) - _MAX_LISTED_EPISODES:,} more" if len(missing) > _MAX_LISTED_EPISODES else ""
        raise InputError(
            f"{path} has no prediction for {len(missing):,} of {len(episodes):,} episodes: "
            f"{', '.join(missing[:_MAX_LISTED_EPISODES])}{suffix}. Add them, or check the task and the split. "
            "Where ids repeat between scans, name episodes as scan/id."
        )
    return selected, sum(map(len, by_name.values())) - len(selected)


def unwrap_scalar(value: float | Sequence[float | None] | None) -> float | None:
    """Return `value`, or its last element if it is a list. An empty list gives None."""
    if isinstance(value, Sequence):
        return value[-1] if value else None
    return value


class _PredictedState(msgspec.Struct):
    position: Point
    heading: Number | list[Number] = 0
    stop: bool = False


class _RxrPrediction(msgspec.Struct):
    instruction_id: Id
    path: Annotated[list[Point], _LENGTH_LIMITS]


def read_predicted_paths(content: bytes, path: Path, episodes: Sequence[Episode]) -> tuple[list[PredictedPath], int]:
    """Read R2R-CE's JSON or RxR-Habitat's `.jsonl`. Return each episode's path and the unmatched prediction count."""
    if ".jsonl" in path.suffixes:
        lines: list[_RxrPrediction] = parse_items(content, _RxrPrediction, path)
        paths = ((item.instruction_id, PredictedPath(np.array(item.path), None, True)) for item in lines)
        return match_predictions(paths, episodes, path, lambda episode: [episode.instruction_id or episode.id])
    schema: Any = Annotated[list[_PredictedState], _LENGTH_LIMITS]
    stored = parse_json_mapping(content, schema, path)
    return match_predictions(
        ((name, _states_to_path(states)) for name, states in stored.items()),
        episodes,
        path,
        lambda episode: [episode.id],
    )


def _states_to_path(states: list[_PredictedState]) -> PredictedPath:
    # An episode ends at its first stop.
    states = states[: next((index + 1 for index, state in enumerate(states) if state.stop), None)]
    yaws = [unwrap_scalar(state.heading) or 0.0 for state in states]
    return PredictedPath(np.array([state.position for state in states]), np.array(yaws), states[-1].stop)
