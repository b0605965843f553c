"""Episode selection and sampling, and instruction shuffling for the language ablation."""

import dataclasses
import random
from collections import defaultdict
from collections.abc import Sequence

from wayfare.errors import InputError
from wayfare.tasks import Dataset, Episode


def get_route_key(episode: Episode) -> tuple[str, str]:
    """Return a key that is equal for all episodes that describe the same route."""
    return episode.scan, episode.route or episode.key


def restrict_dataset(dataset: Dataset, episodes: list[Episode]) -> Dataset:
    """Return a copy of `dataset` with only these episodes and their scenes."""
    scenes = {episode.scene for episode in episodes}
    scans = {episode.scan for episode in episodes}
    return dataclasses.replace(
        dataset,
        episodes=episodes,
        scene_paths={scene: path for scene, path in dataset.scene_paths.items() if scene in scenes},
        summary_folders={scan: path for scan, path in dataset.summary_folders.items() if scan in scans},
    )


def select_episodes(episodes: Sequence[Episode], ids: str | Sequence[str | int]) -> list[Episode]:
    """Return the episodes that `ids` name, each by `Episode.key` or `Episode.id`. Their order is preserved."""
    keys_by_id: defaultdict[str, list[str]] = defaultdict(list)
    for episode in episodes:
        keys_by_id[episode.id].append(episode.key)
    keys_by_name = keys_by_id | {episode.key: [episode.key] for episode in episodes}
    selected_keys = set()
    for episode_id in [ids] if isinstance(ids, str) else map(str, ids):
        keys = keys_by_name.get(episode_id)
        if not keys:
            raise InputError(
                f"episodes: the selected split and scenes have no episode {episode_id!r}. Pass ids such as "
                f"{episodes[0].id} or {episodes[0].key}. For a number of episodes, use --limit or --sample."
            )
        if len(keys) > 1:
            raise InputError(
                f"episodes: {len(keys)} episodes have the id {episode_id!r}. Pass SCAN/ID, such as {keys[0]}."
            )
        selected_keys.add(keys[0])
    return [episode for episode in episodes if episode.key in selected_keys]


def sample_episodes(episodes: Sequence[Episode], count: int, seed: int) -> list[Episode]:
    """Sample `count` episodes uniformly, stratified by scene. Their order is preserved."""
    if count < 1:
        raise InputError(f"sample must be >= 1, got {count}.")
    if count >= len(episodes):
        return list(episodes)
    rng = random.Random(seed)
    ranks = {route: rng.random() for route in dict.fromkeys(map(get_route_key, episodes))}
    # Systematic sampling of this order is proportional by scene, and repeats a route as rarely as possible.
    ordered = sorted(episodes, key=lambda episode: (episode.scan, ranks[get_route_key(episode)], rng.random()))
    offset = rng.randrange(len(ordered))
    selected_keys = {ordered[(offset + index * len(ordered)) // count].key for index in range(count)}
    return [episode for episode in episodes if episode.key in selected_keys]


def shuffle_instructions(episodes: Sequence[Episode], donors: Sequence[Episode], seed: int) -> list[Episode]:
    """Give each episode the instruction and tokens of one of `donors`: in its language, and about another route."""
    by_language: defaultdict[str, list[Episode]] = defaultdict(list)
    for donor in donors:
        by_language[donor.language].append(donor)
    shuffled = []
    for episode in episodes:
        candidates = by_language[episode.language]
        if not any(_is_valid_donor(episode, donor) for donor in candidates):
            raise InputError(
                f"No other route has an instruction to give episode {episode.key}. "
                "Shuffle instructions only in a task that has them, and with two routes or more."
            )
        rng = random.Random(f"{seed} {episode.key}")
        donor = rng.choice(candidates)
        while not _is_valid_donor(episode, donor):
            donor = rng.choice(candidates)
        shuffled.append(dataclasses.replace(episode, instruction=donor.instruction, tokens=donor.tokens))
    return shuffled


def _is_valid_donor(episode: Episode, donor: Episode) -> bool:
    return donor.instruction != episode.instruction and get_route_key(donor) != get_route_key(episode)
