"""Builds a house's annotations: Matterport3D's `.house` file and VL-LN's scene summary."""

import math

import numpy as np
from numpy.typing import ArrayLike

from wayfare.data.generation.rounding import round_for_storage
from wayfare.data.houses.floor_plan import CEILING_HEIGHT, Rect, RoomLayout
from wayfare.data.houses.house import GeneratedHouse
from wayfare.data.houses.mesh import STRUCTURAL_CATEGORIES, to_world
from wayfare.data.houses.objects import ProceduralObject
from wayfare.utils.versioning import Payload

_MPCAT40 = {
    (1, "wall"): ("wall", "backsplash"),
    (2, "floor"): ("floor", "rug"),
    (3, "chair"): ("chair",),
    (4, "door"): ("door", "door frame"),
    (5, "table"): ("table", "desk", "pool table"),
    (6, "picture"): ("picture",),
    (7, "cabinet"): ("cabinet",),
    (8, "cushion"): ("cushion",),
    (9, "window"): ("window",),
    (10, "sofa"): ("sofa",),
    (11, "bed"): ("bed",),
    (12, "curtain"): ("curtain",),
    (13, "chest_of_drawers"): ("dresser", "nightstand"),
    (14, "plant"): ("plant",),
    (15, "sink"): ("sink",),
    (16, "stairs"): ("stairs",),
    (17, "ceiling"): ("ceiling",),
    (18, "toilet"): ("toilet",),
    (19, "stool"): ("stool",),
    (20, "towel"): ("towel",),
    (21, "mirror"): ("mirror",),
    (22, "tv_monitor"): ("tv", "monitor"),
    (23, "shower"): ("shower",),
    (25, "bathtub"): ("bathtub",),
    (26, "counter"): ("counter",),
    (27, "fireplace"): ("fireplace",),
    (28, "lighting"): ("lamp", "light"),
    (30, "railing"): ("railing",),
    (31, "shelving"): ("bookshelf", "shelf"),
    (33, "gym_equipment"): ("treadmill", "exercise bike", "weight bench", "dumbbell rack", "ball"),
    (34, "seating"): ("bench",),
    (35, "board_panel"): ("dartboard",),
    (36, "furniture"): ("wardrobe", "tv stand"),
    (37, "appliances"): ("refrigerator", "stove", "range hood", "microwave", "kettle", "washing machine", "dryer"),
    (38, "clothes"): ("clothes rack",),
    (39, "objects"): (
        *("vase", "bowl", "plate", "book", "bottle", "clock", "keyboard"),
        *("box", "basket", "trash can", "ironing board", "piano"),
    ),
}
CATEGORIES = {name: mpcat40 for mpcat40, names in _MPCAT40.items() for name in names}
"""Maps each category to its mpcat40 (id, name). Insertion order is the category index in `.house` files."""

NEARBY_DISTANCE = 1.0
"""Maximum box-to-box distance, in meters, between objects of one room that are listed as nearby."""
_MAX_NEARBY_OBJECTS = 6
_REGION_MARGIN = 0.3


def encode_house(house: GeneratedHouse, name: str) -> bytes:
    """Serialize the annotations in the `.house` format, in the z-up frame."""
    levels = [[room for room in house.rooms if room.level == level] for level in range(house.rooms[-1].level + 1)]
    counts = f"{len(house.objects)} {len(CATEGORIES)} {len(house.rooms)} 0 {len(levels)}"
    house_bounds = _format_numbers(_compute_bounds(house.rooms))
    header = f"H {'_'.join(name.split())} - 0 0 0 0 0 {counts} 0 0 0 0 0 {house_bounds} 0 0 0 0 0"
    lines = ["ASCII 1.1", header]
    for level, rooms in enumerate(levels):
        bounds = _compute_bounds(rooms)
        lines.append(f"L {level} {len(rooms)} - {_format_numbers(bounds.mean(0), bounds)} 0 0 0 0 0")
    for index, room in enumerate(house.rooms):
        bounds = _compute_bounds([room])
        geometry = _format_numbers(bounds.mean(0), bounds, CEILING_HEIGHT)
        lines.append(f"R {index} {room.level} 0 0 {room.type.letter} {geometry} 0 0 0 0")
    for index, (category, (mpcat40_id, mpcat40_name)) in enumerate(CATEGORIES.items()):
        lines.append(f"C {index} {index + 1} {category.replace(' ', '#')} {mpcat40_id} {mpcat40_name} 0 0 0 0 0")
    indices = {category: index for index, category in enumerate(CATEGORIES)}
    for index, (obj, room_index) in enumerate(zip(house.objects, house.object_rooms, strict=True)):
        cos = math.cos(obj.yaw)
        sin = math.sin(obj.yaw)
        center = obj.to_house(obj.bounds.mean(0))
        half_extents = np.ptp(obj.bounds, axis=0).clip(min=0.002) / 2
        box = _format_numbers(center, (cos, sin, 0), (-sin, cos, 0), half_extents)
        lines.append(f"O {index} {room_index} {indices[obj.category]} {box} 0 0 0 0 0 0 0 0")
    return "\n".join([*lines, ""]).encode()


def _compute_bounds(rooms: list[RoomLayout]) -> np.ndarray:
    low = np.min([(*room.cell[:2], room.floor_elevation) for room in rooms], 0)
    high = np.max([(*room.cell[2:], room.floor_elevation + CEILING_HEIGHT) for room in rooms], 0)
    return np.array([low, high])


def _format_numbers(*arrays: ArrayLike) -> str:
    return " ".join(
        f"{value:.5f}" for value in round_for_storage(np.concatenate([np.ravel(array) for array in arrays]))
    )


def _format_scope(room_index: int) -> str:
    return f"region{room_index}"


def build_region_dict(house: GeneratedHouse) -> dict[str, list[Payload]]:
    """Build VL-LN's `region_dict.json`, with one room per scope. Polygons are (x, y) in the z-up frame."""

    def build_polygon(rect: Rect) -> list[list[float]]:
        return round_for_storage([(rect.x0, rect.y0), (rect.x1, rect.y0), (rect.x1, rect.y1), (rect.x0, rect.y1)])

    return {
        _format_scope(index): [
            {
                "id": index,
                "label": room.type.label,
                "name": room.type.name,
                "poly": build_polygon(room.cell),
                "enlarge_poly": build_polygon(room.cell.expand_by(_REGION_MARGIN)),
            }
        ]
        for index, room in enumerate(house.rooms)
    }


def build_object_dict(house: GeneratedHouse) -> dict[str, Payload]:
    """Build VL-LN's `object_dict.json`, in Habitat's world frame. `nearby_objects` is sorted by distance."""
    room_indices = np.array(house.object_rooms)
    keys = [
        f"{_format_scope(room_index)}/{obj.category.replace(' ', '_')}_{index}"
        for index, (obj, room_index) in enumerate(zip(house.objects, house.object_rooms, strict=True))
    ]
    boxes = np.sort(to_world(np.array([obj.compute_aabb() for obj in house.objects])), axis=1)
    is_content = np.array(
        [obj.category not in (*STRUCTURAL_CATEGORIES, "door frame", "light") for obj in house.objects]
    )
    entries = {}
    for index, (obj, (low, high)) in enumerate(zip(house.objects, boxes, strict=True)):
        candidates = np.flatnonzero((room_indices == room_indices[index]) & is_content & is_content[index])
        distances = np.linalg.norm(
            np.maximum(boxes[candidates, 0] - high, low - boxes[candidates, 1]).clip(min=0), axis=1
        )
        nearest = sorted(zip(distances.round(2).tolist(), candidates.tolist(), strict=True))
        nearby = [
            (keys[other], distance) for distance, other in nearest if other != index and distance <= NEARBY_DISTANCE
        ]
        room_type = house.rooms[room_indices[index]].type
        entries[keys[index]] = {
            "category": obj.category,
            "caption": _format_caption(obj),
            "scope": _format_scope(room_indices[index]),
            "room": room_type.label,
            "position": round_for_storage((low + high) / 2),
            "min_points": round_for_storage(low),
            "max_points": round_for_storage(high),
            "unique_description": {
                "color": obj.finish.color,
                "texture": obj.finish.texture,
                "material": obj.finish.material,
                "shape": obj.shape,
                "placement": obj.placement,
                "fine grained category": obj.kind,
            },
            "nearby_objects": dict(nearby[:_MAX_NEARBY_OBJECTS]),
        }
    return entries


def _format_caption(obj: ProceduralObject) -> str:
    finish = obj.finish
    description = f"{obj.shape} {finish.color} {obj.kind} of {finish.texture} {finish.material}, {obj.placement}."
    return f"{'An' if description[0] in 'aeio' or description.startswith('up') else 'A'} {description}"
