"""Writes routes and their instructions as episode files in R2R-CE's or RxR-CE's format, with ground truth."""

import gzip
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from wayfare.actions import FORWARD, LEFT, RIGHT, STOP
from wayfare.data.generation.episodes.shard import EpisodeShard
from wayfare.data.generation.episodes.validation import ValidatedEpisode
from wayfare.data.generation.episodes.vocabulary import MAX_TOKENS, PAD, UNKNOWN, build_instruction_vocab, split_words
from wayfare.data.generation.rounding import round_for_storage
from wayfare.errors import InputError
from wayfare.speaker.config import InstructionStyle
from wayfare.speaker.routes import RecordedRoute
from wayfare.tasks import PRESETS
from wayfare.tasks.layouts import LAYOUTS, find_episode_file, list_splits
from wayfare.tasks.submissions import to_submission_id
from wayfare.utils.files import read_bytes, read_json, write_atomically
from wayfare.utils.versioning import Payload

_NODE_STRIDE = 8
"""Steps between the nodes of a reference path that is derived from a trajectory."""


class SplitEntry(NamedTuple):
    """One episode of a new split."""

    id: str
    route: RecordedRoute
    text: str


def load_instruction_vocab(data: Path) -> Payload:
    """Return the vocabulary of a data directory's R2R-CE files, or else the vocabulary of generated data."""
    layout = LAYOUTS["r2r"]
    files = [find_episode_file(data, layout, split, "") for split in list_splits(data, layout)]
    payload = read_json(min(files, key=lambda path: path.stat().st_size), dict[str, Any]) if files else {}
    vocabulary = payload.get("instruction_vocab") or {}
    return vocabulary if vocabulary.get("word_list") else build_instruction_vocab()


def write_episodes(path: Path, entries: Iterable[SplitEntry], style: InstructionStyle, header: Payload) -> None:
    """Write `X.json.gz` and `X_gt.json.gz`. For R2R, `header` holds the vocabulary. A differing file is an error."""
    token_ids = {
        word: token_id for token_id, word in enumerate(header.get("instruction_vocab", {}).get("word_list", ()))
    }
    shard = EpisodeShard(route_count=0, dropped_count=0)
    trajectories: dict[RecordedRoute, tuple[ValidatedEpisode, Payload]] = {}
    for episode_id, route, text in entries:
        if route not in trajectories:
            trajectories[route] = _build_trajectory(route, style, len(trajectories) + 1)
        validated_episode, fields = trajectories[route]
        if style == "r2r":
            tokens = [token_ids.get(word, UNKNOWN) for word in split_words(text)]
            instruction = {"instruction_text": text, "instruction_tokens": (tokens + [PAD] * MAX_TOKENS)[:MAX_TOKENS]}
            shard.add_episode(to_submission_id(episode_id), validated_episode, fields | {"instruction": instruction})
        else:
            instruction = {"instruction_id": episode_id, "instruction_text": text, "language": "en-US"}
            shard.add_episode(episode_id, validated_episode, fields | {"instruction": instruction}, role="guide")
    ground_truth_path = path.with_name(path.name.replace(".json", "_gt.json"))
    contents = {
        ground_truth_path: orjson.dumps(shard.ground_truth),
        path: orjson.dumps(header | {"episodes": shard.episodes}),
    }
    for file_path, content in contents.items():
        if file_path.exists() and read_bytes(file_path) != content:
            raise InputError(f"{file_path} exists, with other episodes. Choose another name, or delete it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    for file_path, content in contents.items():
        write_atomically(file_path, gzip.compress(content, 4, mtime=0))


def _build_trajectory(
    route: RecordedRoute, style: InstructionStyle, trajectory_id: int
) -> tuple[ValidatedEpisode, Payload]:
    """Use the goal and reference path of a dataset's route. For any other route, the goal is its last position."""
    task = PRESETS[f"{style}-ce"]
    episode = route.record.episode
    actions = route.motion.actions
    positions = route.poses[: len(actions) + 1, :3]
    locations = round_for_storage(positions[np.r_[True, ~np.isin(actions, (LEFT, RIGHT)) & (route.motion.meters > 0)]])
    has_dataset_goal = bool(route.episodes) and len(episode.goals) == 1 and not episode.targets
    goal = episode.goals[0] if has_dataset_goal else locations[-1]
    reference_path = (has_dataset_goal and episode.reference_path) or [*locations[:-1:_NODE_STRIDE], goal]
    # Another body's actions would not reproduce the trajectory, so they are omitted and consumers use the expert.
    is_replayable = route.footage.task.body == task.body and not route.record.waypoints
    moves = [*actions[np.isin(actions, (FORWARD, LEFT, RIGHT))].tolist(), STOP] if is_replayable else []
    distance = float(route.footage.get_navmesh(route.record).distance(episode.start_position, goal))
    goals = [{"position": goal, "radius": task.success_distance}]
    fields = {
        "trajectory_id": trajectory_id if style == "r2r" else str(trajectory_id),
        "goals": goals,
        "reference_path": reference_path,
    }
    return ValidatedEpisode(episode, moves, locations, distance), fields
