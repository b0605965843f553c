"""Generates PointNav episodes."""

from collections.abc import Iterator

import numpy as np

from wayfare.data.generation.episodes.shard import EpisodeShard
from wayfare.data.generation.episodes.validation import EpisodeValidator, collect_valid_episodes
from wayfare.tasks import Episode

_MIN_GEODESIC_DISTANCE = 1.0
_MAX_GEODESIC_DISTANCE = 30.0
_MAX_HEIGHT_DIFFERENCE = 0.5
_MIN_HARD_RATIO = 1.1
_EASY_KEEP_PROBABILITY = 0.2
"""Probability of keeping an easy episode, whose geodesic-to-Euclidean ratio is below `_MIN_HARD_RATIO`."""


def make_pointnav(validator: EpisodeValidator, rng: np.random.Generator, ids: range) -> EpisodeShard:
    """Generate episodes whose start and goal are on the same floor."""
    valid_episodes, dropped = collect_valid_episodes(
        _sample_candidates(validator, rng), validator.validate_episodes, len(ids)
    )
    shard = EpisodeShard(route_count=len(valid_episodes), dropped_count=dropped)
    for episode_id, validated in zip(ids, valid_episodes, strict=False):
        shard.add_episode(
            str(episode_id), validated, {"goals": [{"position": validated.episode.goals[0], "radius": None}]}
        )
    return shard


def _sample_candidates(validator: EpisodeValidator, rng: np.random.Generator) -> Iterator[Episode | None]:
    positions = validator.sample_positions(rng)
    while len(positions):
        start = rng.choice(positions)
        goal = rng.choice(positions[np.abs(positions[:, 1] - start[1]) < _MAX_HEIGHT_DIFFERENCE])
        length = validator.navmesh.distance(start, goal)
        is_hard = length >= _MIN_HARD_RATIO * np.linalg.norm(goal - start) or rng.random() < _EASY_KEEP_PROBABILITY
        yield (
            validator.create_episode(start, [goal], rng)
            if _MIN_GEODESIC_DISTANCE <= length <= _MAX_GEODESIC_DISTANCE and is_hard
            else None
        )
