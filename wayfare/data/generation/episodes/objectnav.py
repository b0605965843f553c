"""Generates ObjectNav episodes, whose goal is any object of a category."""

from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np

from wayfare.data.generation.episodes.shard import EpisodeShard
from wayfare.data.generation.episodes.validation import EpisodeValidator, collect_valid_episodes, yaws_to_quaternions
from wayfare.data.generation.rounding import round_for_storage
from wayfare.data.houses.annotations import CATEGORIES
from wayfare.sim.scenes.house import HouseObject
from wayfare.tasks import Episode
from wayfare.utils.versioning import Payload

GOAL_CATEGORIES = (
    *("chair", "table", "picture", "cabinet", "cushion", "sofa", "bed", "chest_of_drawers", "plant", "sink", "toilet"),
    *("stool", "towel", "tv_monitor", "shower", "bathtub", "counter", "fireplace", "gym_equipment", "seating"),
    "clothes",
)
"""ObjectNav's categories on Matterport3D, in id order."""
_MPCAT40_IDS = {name: index for index, name in CATEGORIES.values()}
CATEGORY_TABLES = {
    "category_to_task_category_id": {name: index for index, name in enumerate(GOAL_CATEGORIES)},
    "category_to_mp3d_category_id": {name: _MPCAT40_IDS[name] for name in GOAL_CATEGORIES},
}

_MIN_GEODESIC_DISTANCE = 2.0
_MAX_GEODESIC_DISTANCE = 30.0


def make_objectnav(validator: EpisodeValidator, rng: np.random.Generator, ids: range) -> EpisodeShard:
    """Generate episodes with uniformly sampled categories. The nearest goal may be on another floor."""
    valid_episodes, dropped = collect_valid_episodes(
        _sample_candidates(validator, rng), validator.validate_episodes, len(ids)
    )
    shard = EpisodeShard(route_count=len(valid_episodes), dropped_count=dropped)
    goals = {}
    for index, validated in zip(ids, valid_episodes, strict=False):
        episode = validated.episode
        shard.add_episode(str(index), validated, {"goals": [], "object_category": episode.category})
        key = f"{PurePosixPath(episode.scene).name}_{episode.category}"
        if key not in goals:
            goals[key] = [
                _build_goal(validator, scene_object)
                for scene_object in _list_visible_objects(validator, episode.category)
            ]
    shard.extras = {"goals_by_category": goals}
    return shard


def _list_visible_objects(validator: EpisodeValidator, category: str) -> list[HouseObject]:
    objects = [scene_object for scene_object in validator.scene.house.objects if scene_object.category == category]
    return [scene_object for scene_object in objects if len(validator.get_view_points(scene_object.index).positions)]


def _sample_candidates(validator: EpisodeValidator, rng: np.random.Generator) -> Iterator[Episode | None]:
    positions = validator.sample_positions(rng)
    present = {scene_object.category for scene_object in validator.scene.house.objects}
    categories = [category for category in GOAL_CATEGORIES if category in present]
    while len(positions) and categories:
        category = str(rng.choice(categories))
        start = rng.choice(positions)
        if not (objects := _list_visible_objects(validator, category)):
            categories.remove(category)
            continue
        goals = np.concatenate([validator.get_view_points(scene_object.index).positions for scene_object in objects])
        is_in_range = validator.is_goal_in_range(start, goals, _MIN_GEODESIC_DISTANCE, _MAX_GEODESIC_DISTANCE)
        yield validator.create_episode(start, goals, rng, category=category) if is_in_range else None


def _build_goal(validator: EpisodeValidator, scene_object: HouseObject) -> Payload:
    positions, yaws, coverage = validator.get_view_points(scene_object.index)
    views = zip(round_for_storage(positions), yaws_to_quaternions(yaws), round_for_storage(coverage, 3), strict=True)
    return {
        "position": round_for_storage(scene_object.center),
        "radius": None,
        "object_id": scene_object.index,
        "object_name": f"{scene_object.raw_category}_{scene_object.index}",
        "object_category": scene_object.category,
        "view_points": [
            {"agent_state": {"position": position, "rotation": rotation}, "iou": iou}
            for position, rotation, iou in views
        ],
    }
