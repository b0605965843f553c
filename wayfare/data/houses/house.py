"""Generates the rooms and objects of a house from a seed."""

from random import Random
from typing import NamedTuple

from wayfare.data.houses import room_types as types
from wayfare.data.houses.floor_plan import RoomLayout, generate_floor_plan
from wayfare.data.houses.furnishing import furnish_room
from wayfare.data.houses.objects import ProceduralObject
from wayfare.data.houses.placement import PlacementError
from wayfare.data.houses.shell import build_door_frames, build_shell, sample_house_style
from wayfare.data.houses.stairs import build_stairwell


class GeneratedHouse(NamedTuple):
    """Rooms and objects in the house frame. An object's id is its list index, and `homes[id]` is its room's index."""

    rooms: list[RoomLayout]
    objects: list[ProceduralObject]
    object_rooms: list[int]


def generate_house(seed: int) -> GeneratedHouse:
    """Generate a house deterministically. Object 0 is a floor, because semantic id 0 also means background."""
    rng = Random(f"house {seed}")
    while True:
        try:
            return _build_house(rng, generate_floor_plan(rng))
        except PlacementError:
            continue


def _build_house(rng: Random, rooms: list[RoomLayout]) -> GeneratedHouse:
    house = GeneratedHouse(rooms, [], [])
    style = sample_house_style(rng)
    is_left_handed = rng.random() < 0.5
    for index, room in enumerate(rooms):
        if room.type is types.STAIRS:
            objects = build_stairwell(rng, room, style, rooms, is_left_handed)
        else:
            furniture = furnish_room(rng, room, rooms)
            windows = [obj for obj in furniture if obj.category == "window"]
            objects = build_shell(rng, room, style, windows) + furniture
        objects += build_door_frames(room, style)
        house.objects.extend(obj.apply_transform(z=room.floor_elevation) for obj in objects)
        house.object_rooms.extend([index] * len(objects))
    return house
