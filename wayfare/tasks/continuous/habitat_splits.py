"""Reads a split in habitat-lab's layout: a main file, per-scene files and ground truth, checked against each other."""

import re
from collections.abc import Sequence
from dataclasses import replace

from wayfare.errors import InputError
from wayfare.tasks.continuous.ground_truth import find_truth_mismatch, list_missed_goals, read_truth
from wayfare.tasks.continuous.readers import EpisodeBuilder, parse_episode_file
from wayfare.tasks.episodes import Episode
from wayfare.tasks.layouts import (
    DEFAULT_CONTENT_PATH,
    check_unzipped_copy,
    find_content_files,
    find_ground_truth_file,
    find_split_truth_file,
    get_stem,
)
from wayfare.tasks.splits import SplitContents, SplitRequest, check_unique_keys


def read_habitat_split(request: SplitRequest) -> SplitContents:
    """Read the episodes of a benchmark on navmeshes.

    Raises:
        InputError: If a file is malformed, belongs to another benchmark, or contradicts another file.
    """
    truth_file = request.ground_truth_file or find_ground_truth_file(request.path)
    truths = read_truth(request.read_file(truth_file), truth_file) if truth_file else {}
    contents = _read_episode_files(request, EpisodeBuilder(request, truths))
    turn_degrees = request.layout.truth_turn
    if truth_file:
        if mismatch := find_truth_mismatch(contents.episodes, turn_degrees, request.path.name):
            raise InputError(
                f"{truth_file} {mismatch}. Take the episodes and the ground truth from the same release and split, "
                "or name the right file with --ground-truth-file."
            )
    else:
        _infer_truth(request, contents)
    if missed := list_missed_goals(contents.episodes):
        contents.departures.append(
            f"The ground truth of {len(missed):,} episodes, such as {missed[0].key}, ends over 3 m from their goal."
        )
    _check_required_fields(request, contents)
    return contents


def _read_episode_files(request: SplitRequest, builder: EpisodeBuilder) -> SplitContents:
    main_file = parse_episode_file(request.read_file(request.path), request.path)
    contents = SplitContents(episodes=builder.build_episodes(main_file, request.path), generated=main_file.generated)
    check_unique_keys(contents.episodes, request.path)
    content_files = find_content_files(request.path, main_file.content_scenes_path or DEFAULT_CONTENT_PATH)
    selected_names = _select_content_files(list(content_files), request.scenes)
    contents.skipped_scans = set(content_files) - set(selected_names)
    paths_by_key = {episode.key: request.path for episode in contents.episodes} if selected_names else {}
    for name in selected_names:
        path = content_files[name]
        check_unzipped_copy(path)
        file = parse_episode_file(request.read_file(path), path)
        episodes = builder.build_episodes(file, path)
        check_unique_keys(episodes, path)
        for episode in episodes:
            other_path = paths_by_key.setdefault(episode.key, path)
            if other_path != path:
                raise InputError(
                    f"{other_path} and {path} both have episode {episode.key}. Episode ids must be unique."
                )
        contents.episodes += episodes
        contents.generated = contents.generated or file.generated
    for index, episode in enumerate(contents.episodes):
        category_id = builder.category_ids.get(episode.category)
        if episode.category_id != category_id:
            contents.episodes[index] = replace(episode, category_id=category_id)
    if builder.has_followers and "follower" not in request.roles:
        contents.departures.append("The episode file holds follower paths. Published scores use guide paths only.")
    return contents


def _select_content_files(names: Sequence[str], scenes: Sequence[str]) -> list[str]:
    """Return the names of the files that may hold `scenes`: all of them, unless each scene has files named after it."""
    selected: set[str] = set()
    for scene in scenes:
        matches = {name for name in names if re.match(rf"{re.escape(scene)}($|[._-])", name)}
        if not matches:
            return list(names)
        selected |= matches
    return [name for name in names if name in selected or not scenes]


def _infer_truth(request: SplitRequest, contents: SplitContents) -> None:
    """Attach the split's ground truth to a renamed or re-tokenized episode file if it matches, or record why not."""
    expected = request.path.with_name(f"{get_stem(request.path)}_gt.json.gz")
    contents.missing_truth_reason = f"there is no ground truth: {expected} is missing"
    layout = request.layout
    if not (layout.truth_turn and contents.episodes and contents.episodes[0].goals):
        return
    path = find_split_truth_file(request.path, contents.episodes[0].role)
    if path is None:
        return
    truths = read_truth(request.read_file(path), path)
    episodes = [replace(episode, truth=truths.get(episode.id)) for episode in contents.episodes]
    if mismatch := find_truth_mismatch(episodes, layout.truth_turn, request.path.name):
        contents.missing_truth_reason += f", and {path.name} {mismatch}"
        del request.file_digests[path]
    else:
        contents.episodes = episodes
        contents.inferred_truth_file = path


def _check_required_fields(request: SplitRequest, contents: SplitContents) -> None:
    episodes = contents.episodes
    if not request.has_hidden_goals or any(_requires_goal(episode, request) for episode in episodes):
        for episode in episodes:
            if not episode.goals:
                raise InputError(
                    f"{request.path}: episode {episode.id} has no `goals`. Add one, or remove the episode."
                )
    if request.has_instructions:
        empty_count = sum(not episode.instruction.strip() for episode in episodes)
        if episodes and empty_count == len(episodes):
            raise InputError(f"{request.path}: every `instruction.instruction_text` is empty. Add the instructions.")
        if empty_count:
            contents.departures.append(f"{empty_count:,} episodes of {request.path.name} have an empty instruction.")


def _requires_goal(episode: Episode, request: SplitRequest) -> bool:
    """Return whether an episode shows that its split is a scored one, whose `goals` may have been misspelled."""
    if episode.goals:
        return True
    has_route = episode.truth is not None or len(episode.reference_path or ()) > 1
    return has_route and "test" not in request.split and "test" not in request.path.name
