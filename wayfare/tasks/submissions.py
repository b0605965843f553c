"""Encodes records in the leaderboards' submission formats."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
import orjson

from wayfare.actions import STOP, TELEPORT
from wayfare.tasks.datasets import Dataset
from wayfare.tasks.episodes import Episode
from wayfare.tasks.metrics import get_distinct_positions
from wayfare.tasks.presets import Task
from wayfare.tasks.records import Record
from wayfare.tasks.registry import SubmissionFormat

SubmissionWriter = Callable[[Iterable[Record]], bytes]

type _Entry = dict[str, Any]
"""One JSON object of a submission."""

MAX_SUBMITTED_MOVE = 0.75
"""In meters. R2R-CE's scorer rejects a file in which consecutive positions are this far apart."""
_INTERPOLATED_MOVE = 0.25
_MOVE_MARGIN = 0.01


def _interpolate_move(start: Sequence[float], end: Sequence[float]) -> list[list[float]]:
    """Return the positions after `start`, up to `end`. A move over the limit is cut into steps of the same length."""
    length = math.dist(start, end)
    if length < MAX_SUBMITTED_MOVE - _MOVE_MARGIN:
        return [list(end)]
    return np.linspace(start, end, math.ceil(length / _INTERPOLATED_MOVE) + 1)[1:].tolist()


def encode_r2r_submission(records: Iterable[Record]) -> bytes:
    """Return one JSON object: for each episode id, the start and the state after every action.

    A waypoint action that moves further than the scorer allows becomes several states.
    """
    states_by_id: dict[str, dict[str, list[_Entry]]] = {}
    for record in records:
        poses = record.poses.tolist()
        states = [{"position": poses[0][:3], "heading": poses[0][3], "stop": False}]
        for (before, after), action in zip(itertools.pairwise(poses), record.actions.tolist(), strict=True):
            for position in _interpolate_move(before[:3], after[:3]):
                states.append({"position": position, "heading": after[3], "stop": action == STOP})
        # Ids are unique in the leaderboard's split, but not in every file.
        states_by_id.setdefault(record.episode.id, {})[record.episode.key] = states
    submission: dict[str, list[_Entry]] = {}
    for episode_id, states_by_key in states_by_id.items():
        submission |= states_by_key if len(states_by_key) > 1 else {episode_id: next(iter(states_by_key.values()))}
    return orjson.dumps(submission)


def encode_rxr_submission(records: Iterable[Record]) -> bytes:
    """Return JSON lines in order of instruction id, each with the positions visited, cut as in
    `encode_r2r_submission`.
    """
    lines: list[_Entry] = []
    for record in records:
        positions = get_distinct_positions(record).tolist()
        path = positions[:1]
        for before, after in itertools.pairwise(positions):
            path += _interpolate_move(before, after)
        instruction_id = to_submission_id(record.episode.instruction_id or record.episode.id)
        lines.append({"instruction_id": instruction_id, "path": path})
    lines.sort(key=lambda line: (isinstance(line["instruction_id"], str), line["instruction_id"]))
    return b"".join(orjson.dumps(line) + b"\n" for line in lines)


def format_r2r_entry(record: Record) -> _Entry:
    """Return an episode's viewpoints, each with a heading and an elevation."""
    assert record.walk
    steps = zip(record.walk.viewpoints, record.poses.tolist(), strict=False)
    trajectory = [[viewpoint, round(-pose[3] % math.tau, 6), round(pose[4], 6)] for viewpoint, pose in steps]
    return {"instr_id": record.episode.id, "trajectory": trajectory}


def to_submission_id(text: str) -> int | str:
    """Return an id as upstream files store it: as an integer if that round-trips to the same text."""
    return int(text) if text.isdecimal() and len(text) < 19 and str(int(text)) == text else text


def format_reverie_entry(record: Record) -> _Entry:
    """Return the trajectory and the id of the chosen object."""
    assert record.walk
    return format_r2r_entry(record) | {
        "predObjId": to_submission_id(record.walk.object_id) if record.walk.object_id else -1
    }


def format_cvdn_entry(record: Record) -> _Entry:
    """Return the trajectory under its `inst_idx`."""
    return format_r2r_entry(record) | {"inst_idx": int(record.episode.id)}


def format_soon_entry(record: Record) -> _Entry:
    """Return the trajectory and the direction of the chosen object."""
    assert record.walk
    heading, elevation = record.walk.pointing or (0, 0)
    prediction = {
        "path": format_r2r_entry(record)["trajectory"],
        "obj_heading": [heading],
        "obj_elevation": [elevation],
    }
    return {"instr_id": record.episode.id, "trajectory": [prediction]}


def get_soon_submission_ids(episodes: Sequence[Episode]) -> dict[str, int | str]:
    """Map episode ids to SOON's leaderboard ids: the numeric prefix of `path_id` if unique, or else the episode id."""
    numeric_ids = {episode.id: to_submission_id(episode.route.partition("-")[0]) for episode in episodes}
    counts = Counter(numeric_ids.values())
    return {item_id: number if counts[number] == 1 else item_id for item_id, number in numeric_ids.items()}


def create_graph_format(
    format_entry: Callable[[Record], _Entry],
    get_leaderboard_ids: Callable[[Sequence[Episode]], dict[str, int | str]] | None = None,
) -> SubmissionFormat:
    """Return the format of a leaderboard on graphs: a JSON list with one `format_entry` for each episode."""

    def write(records: Iterable[Record], episodes: Sequence[Episode], unavailable: Collection[str]) -> bytes:
        has_goals = bool(episodes[0].goals)
        # Without candidate objects, the submission is navigation-only.
        format_record = format_r2r_entry if has_goals and "rgs" in unavailable else format_entry
        entries = {record.episode.key: format_record(record) for record in records}
        ids = get_leaderboard_ids(episodes) if get_leaderboard_ids and not has_goals else {}
        return orjson.dumps(
            [entries[episode.key] | {"instr_id": ids.get(episode.id, episode.id)} for episode in episodes]
        )

    return SubmissionFormat(file_name="submission.json", write=write)


def get_submission_writer(task: Task, dataset: Dataset) -> tuple[str, SubmissionWriter] | None:
    """Return the submission's file name and writer, or None. Continuous tasks have one only without goals.

    A task with teleports has none, since the file would present them as walks.
    """
    submission = task.benchmark.submission
    if submission is None or TELEPORT in task.actions or (dataset.episodes[0].goals and not task.on_graph):
        return None
    return submission.file_name, lambda records: submission.write(records, dataset.episodes, dataset.unavailable)
