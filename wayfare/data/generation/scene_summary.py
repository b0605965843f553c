"""Builds a VL-LN scene summary from a user's `.house` file, which has no color or material annotations."""

from pathlib import Path

import numpy as np
import orjson
import shapely

from wayfare.data.generation.episodes.descriptions import compute_box_distances
from wayfare.data.generation.rounding import round_for_storage
from wayfare.data.houses.annotations import NEARBY_DISTANCE
from wayfare.language.scene_facts import STRUCTURAL_CATEGORIES, SceneFacts, SceneRoom
from wayfare.sim.scenes.house import HouseAnnotations
from wayfare.utils.files import write_atomically

_REGION_LABEL = "other region"
"""VL-LN's code requires one of its own region labels. Wayfare reads the `name` field instead."""


def write_scene_summary(house: HouseAnnotations, directory: Path) -> None:
    """Write `object_dict.json` and `region_dict.json`. Each object's key ends with its semantic id."""
    facts = SceneFacts.from_house(house)
    objects = list(facts.objects.values())
    scopes: dict[SceneRoom | None, str] = {None: "none"}
    scopes |= {room: f"region{index}" for index, room in enumerate(facts.rooms)}
    keys = [f"{scopes[obj.room]}/{obj.category.replace(' ', '_')}_{obj.id}" for obj in objects]
    entries = {}
    for key, scene_object in zip(keys, objects, strict=True):
        distances = compute_box_distances(scene_object, facts.boxes)
        close_indices = [
            index
            for index in np.argsort(distances, kind="stable")
            if distances[index] <= NEARBY_DISTANCE and keys[index] != key
        ]
        nearby_indices = [index for index in close_indices if objects[index].room is scene_object.room]
        entries[key] = {
            "category": scene_object.category,
            "caption": "",
            "scope": scopes[scene_object.room],
            "room": _REGION_LABEL,
            "position": round_for_storage(scene_object.bounds.mean(0)),
            "min_points": round_for_storage(scene_object.bounds[0]),
            "max_points": round_for_storage(scene_object.bounds[1]),
            "unique_description": None,
            "nearby_objects": {
                keys[k]: round_for_storage(distances[k], 2)
                for k in nearby_indices
                if objects[k].category not in STRUCTURAL_CATEGORIES
            },
        }
    regions = {
        scopes[room]: [
            {
                "id": k,
                "label": _REGION_LABEL,
                "name": room.name,
                "poly": _convert_outline(room.outline),
                "enlarge_poly": _convert_outline(room.enlarged_outline),
            }
        ]
        for k, room in enumerate(facts.rooms)
    }
    directory.mkdir(parents=True, exist_ok=True)
    write_atomically(directory / "object_dict.json", orjson.dumps(entries))
    write_atomically(directory / "region_dict.json", orjson.dumps(regions))


def _convert_outline(shape: shapely.Geometry) -> list[list[float]]:
    """Convert the bounding box of a shape in world (x, z) to corners (x, y) in the z-up frame."""
    return round_for_storage(shapely.get_coordinates(shape.envelope)[:-1] * (1, -1))
