"""Generates IIGN and IGN episodes, whose goal is one of several objects of the same category."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from wayfare.data.generation.episodes.boxes import get_semantic_id
from wayfare.data.generation.episodes.descriptions import NON_GOAL_CATEGORIES, ObjectDescription, describe_object
from wayfare.data.generation.episodes.shard import EpisodeShard
from wayfare.data.generation.episodes.validation import EpisodeValidator, collect_valid_episodes
from wayfare.data.generation.rounding import round_for_storage
from wayfare.language.scene_facts import SceneObject
from wayfare.tasks import Episode
from wayfare.tasks.episodes import TargetObject
from wayfare.utils.versioning import Payload

_MIN_GEODESIC_DISTANCE = 4.0
"""Greater than the 3 m within which the oracle confirms a target."""
_MAX_GEODESIC_DISTANCE = 30.0
_MIN_VIEW_POINT_COUNT = 10


def make_instance_nav(
    validator: EpisodeValidator, rng: np.random.Generator, ids: range
) -> tuple[EpisodeShard, EpisodeShard]:
    """Return the same episodes for IIGN, which names only the category, and IGN, which describes the target."""
    descriptions: dict[str, ObjectDescription] = {}
    valid_episodes, dropped = collect_valid_episodes(
        _sample_candidates(validator, rng, descriptions), validator.validate_episodes, len(ids)
    )
    shards = (
        EpisodeShard(route_count=len(valid_episodes), dropped_count=dropped),
        EpisodeShard(route_count=len(valid_episodes), dropped_count=dropped),
    )
    for episode_id, validated in zip(ids, valid_episodes, strict=False):
        target = validator.facts.objects[(validated.episode.targets or [])[0].id]
        fields = {"object_category": target.category, "goals": [_build_goal(target, validated.episode)]}
        category_only = ObjectDescription(f"Search for the {target.category}.", [])
        for shard, (text, topics, _) in zip(shards, (category_only, descriptions[target.id]), strict=True):
            instruction = {"instruction_text": text, "instance_id": [target.id], "instruction_info": topics}
            shard.add_episode(
                str(episode_id), validated, fields | {"instruction": {"task_type": "instance"} | instruction}
            )
    return shards


def _sample_candidates(
    validator: EpisodeValidator, rng: np.random.Generator, descriptions: dict[str, ObjectDescription]
) -> Iterator[Episode | None]:
    """Sample candidate episodes, and store each target's referring expression in `descriptions`."""
    positions = validator.sample_positions(rng)
    by_category = defaultdict(list)
    for scene_object in validator.facts.objects.values():
        by_category[scene_object.category].append(scene_object)
    groups = [
        objects for category, objects in by_category.items() if len(objects) > 1 and category not in NON_GOAL_CATEGORIES
    ]
    for target in _cycle_targets(groups, rng) if len(positions) else ():
        start = rng.choice(positions)
        description = descriptions.get(target.id) or describe_object(target, validator.facts, rng)
        if description:
            descriptions[target.id] = description
            goals = validator.get_view_points(get_semantic_id(target)).positions
            if len(goals) >= _MIN_VIEW_POINT_COUNT and validator.is_goal_in_range(
                start, goals, _MIN_GEODESIC_DISTANCE, _MAX_GEODESIC_DISTANCE
            ):
                episode_target = TargetObject(id=target.id, position=round_for_storage(target.bounds.mean(0)))
                yield validator.create_episode(start, goals, rng, targets=[episode_target])
                continue
        yield None


def _cycle_targets(groups: list[list[SceneObject]], rng: np.random.Generator) -> Iterator[SceneObject]:
    """Yield objects without end, round-robin over shuffled groups, so that targets rarely repeat."""
    cycles = [itertools.cycle([group[k] for k in rng.permutation(len(group))]) for group in groups]
    while cycles:
        yield from (next(cycles[k]) for k in rng.permutation(len(cycles)))


def _build_goal(target: SceneObject, episode: Episode) -> Payload:
    return {
        "position": round_for_storage(target.bounds.mean(0)),
        "radius": round_for_storage(np.linalg.norm(np.ptp(target.bounds, axis=0)[::2]) / 2),
        "bbox": round_for_storage(target.bounds.ravel()),
        "view_points": [{"agent_state": {"position": position}} for position in episode.goals],
    }
