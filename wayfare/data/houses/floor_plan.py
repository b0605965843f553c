"""Generates floor plans: on each floor, rectangular rooms surround a hallway and are connected by doorways.

Coordinates in this package are in the files' frame: meters, with z up.
"""

import itertools
import math
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from wayfare.data.houses import room_types as types
from wayfare.data.houses.room_types import RoomType

FLOOR_HEIGHT = 2.8
"""A multiple of the navmesh cell height, so that the navmesh has the same offset above every floor."""
CEILING_HEIGHT = 2.6
HALF_WALL = 0.06
DOOR_HEIGHT = 2.1
DOOR_WIDTH = (1.05, 1.2)
"""Wider than real doors, because baking erodes up to 0.3 m from each side for the wider agent."""
ARCH_WIDTH = (1.5, 2.1)
DOOR_MARGIN = 0.2
"""Minimum length of wall between a doorway and a corner."""
_MAX_STRETCH = 1.15

_OPEN_PLAN_TYPES = {types.LIVING_ROOM, types.DINING_ROOM, types.KITCHEN, types.ENTRYWAY, types.TV_ROOM}
_SHARED_TYPES = {types.OFFICE, types.LIBRARY, types.GAME_ROOM, types.GYM, types.LAUNDRY_ROOM, *_OPEN_PLAN_TYPES}
_OPTIONAL_TYPES = (
    types.OFFICE,
    types.OFFICE,
    types.LIBRARY,
    types.GYM,
    types.GAME_ROOM,
    types.TV_ROOM,
    types.STORAGE_ROOM,
)
_EN_SUITE_TYPES = (types.BATHROOM, types.CLOSET)


class Rect(NamedTuple):
    """An axis-aligned rectangle on the ground."""

    x0: float
    y0: float
    x1: float
    y1: float

    @property
    def size(self) -> tuple[float, float]:
        return self.x1 - self.x0, self.y1 - self.y0

    @property
    def center(self) -> tuple[float, float]:
        return (self.x0 + self.x1) / 2, (self.y0 + self.y1) / 2

    def expand_by(self, margin: float) -> "Rect":
        return Rect(self.x0 - margin, self.y0 - margin, self.x1 + margin, self.y1 + margin)

    def translate(self, x: float, y: float) -> "Rect":
        return Rect(self.x0 + x, self.y0 + y, self.x1 + x, self.y1 + y)

    def rotate(self, quarter_turns: int) -> "Rect":
        """Rotate counterclockwise about the origin by `quarter_turns` times 90 degrees."""
        return Rect(-self.y1, self.x0, -self.y0, self.x1).rotate(quarter_turns - 1) if quarter_turns % 4 else self

    def intersect_with(self, other: "Rect") -> "Rect":
        """Return the intersection. Its size is negative along an axis on which the rectangles are disjoint."""
        return Rect(max(self.x0, other.x0), max(self.y0, other.y0), min(self.x1, other.x1), min(self.y1, other.y1))


class Wall(NamedTuple):
    """A wall's frame: the origin is the corner (`x`, `y`), x runs along the wall, and y points into the room."""

    x: float
    y: float
    quarter_turns: int
    length: float
    room_depth: float
    """The distance to the opposite wall."""

    @property
    def yaw(self) -> float:
        return self.quarter_turns * math.pi / 2

    def to_local(self, rect: Rect) -> Rect:
        return rect.translate(-self.x, -self.y).rotate(-self.quarter_turns)

    def to_house(self, rect: Rect) -> Rect:
        return rect.rotate(self.quarter_turns).translate(self.x, self.y)


@dataclass(eq=False)
class RoomLayout:
    """`cell` extends to the walls' center lines. Each doorway is a segment of its edge, stored by both rooms."""

    type: RoomType
    level: int
    cell: Rect
    doorways: dict["RoomLayout", Rect] = field(default_factory=dict, repr=False)

    @property
    def floor_elevation(self) -> float:
        return self.level * FLOOR_HEIGHT

    @property
    def interior(self) -> Rect:
        return self.cell.expand_by(-HALF_WALL)

    @property
    def walls(self) -> list[Wall]:
        x0, y0, x1, y1 = self.interior
        size = self.interior.size
        corners = ((x0, y0), (x1, y0), (x1, y1), (x0, y1))
        return [Wall(x, y, side, size[side % 2], size[1 - side % 2]) for side, (x, y) in enumerate(corners)]

    def get_doorway_spans(self, wall: Wall) -> list[tuple[float, float]]:
        """Return the sorted (start, end) offsets of the doorways in `wall`."""
        lines = (wall.to_local(doorway) for doorway in self.doorways.values())
        return sorted((line.x0, line.x1) for line in lines if line.y1 < 0)


def generate_floor_plan(rng: Random) -> list[RoomLayout]:
    """Return a house's rooms, ordered by floor. The stairwells of all floors are vertically aligned."""
    floor_count = rng.choices((1, 2, 3), (3, 5, 2))[0]
    stair_depth = rng.choice(types.STAIRS.depth)
    quarter_turns = rng.randrange(4)
    house = []
    for level, suites in enumerate(_sample_suites(rng, floor_count)):
        rooms = _arrange_rooms(rng, level, suites, stair_depth)
        for room in rooms:
            room.cell = room.cell.rotate(quarter_turns)
        _connect_rooms(rng, rooms)
        house += rooms
    return house


def _sample_suites(rng: Random, floor_count: int) -> list[list[list[RoomType]]]:
    """Return each floor's suites, which are sequences of room types that must be adjacent."""
    optional = [[room_type] for room_type in rng.sample(_OPTIONAL_TYPES, 4)]
    living_suites = [
        [types.KITCHEN, types.DINING_ROOM, types.LIVING_ROOM][:: rng.choice((1, -1))],
        [types.ENTRYWAY],
        optional[0],
    ]
    sleeping_suites = [[types.BEDROOM, rng.choice(_EN_SUITE_TYPES)], [types.BEDROOM], [types.BATHROOM]]
    if rng.random() < 0.8:
        rng.choice((living_suites, living_suites, sleeping_suites)).append([types.LAUNDRY_ROOM])
    if floor_count == 1:
        return [living_suites + sleeping_suites]
    living_suites.append([types.TOILET])
    if floor_count == 2:
        sleeping_suites += [optional[1], rng.choice(([types.BEDROOM], optional[2]))]
    top_suites = [optional[1], optional[2], rng.choice(([types.BEDROOM], optional[3]))]
    return [[*suites, [types.STAIRS]] for suites in (living_suites, sleeping_suites, top_suites)[:floor_count]]


def _arrange_rooms(rng: Random, level: int, suites: list[list[RoomType]], stair_depth: float) -> list[RoomLayout]:
    """Arrange rooms around a hallway along x. Return the hallway, followed by the other rooms in ring order."""
    rng.shuffle(suites)
    wing = next((suite for suite in suites if len(suite) == 1 and suite[0].width[0] > 3), None)
    if wing is None or len(suites) < 6 or rng.random() < 0.5:
        wing = None
    room_types = [room_type for suite in suites for room_type in ([types.HALLWAY] if suite is wing else suite)]
    start = rng.randrange(len(room_types))
    ring = [_sample_room(rng, room_type, level, stair_depth) for room_type in room_types[start:] + room_types[:start]]

    def should_place_at_end(room: RoomLayout) -> bool:
        return room.type.width[0] > 3 and rng.random() < 0.75

    west = ring.pop() if should_place_at_end(ring[-1]) else None
    widths = [room.cell.size[0] for room in ring]
    split_index = min(range(1, len(ring)), key=lambda k: abs(sum(widths[:k]) - sum(widths[k + 1 :])))
    east = ring.pop(split_index) if split_index < len(ring) - 1 and should_place_at_end(ring[split_index]) else None
    north = ring[:split_index]
    south = ring[split_index:]
    length = max(sum(room.cell.size[0] for room in row) for row in (north, south))
    half_width = rng.uniform(*types.HALLWAY.width) / 2

    rooms = [RoomLayout(types.HALLWAY, level, Rect(-length / 2, -half_width, length / 2, half_width))]
    for row, end, quarter_turns in ((north, east, 0), (south, west, 2)):
        _arrange_row(rng, row, length, half_width)
        for passage in [room for room in row if room.type is types.HALLWAY and wing]:
            assert wing is not None
            row.append(_extend_passage(passage, _sample_room(rng, wing[0], level, stair_depth), row))
        if end:
            width, depth = end.cell.size
            # An open-plan room extends past the hallway by a door's width, to connect to its neighbors.
            side_extent = half_width + (DOOR_WIDTH[1] + 2 * DOOR_MARGIN if end.type in _OPEN_PLAN_TYPES else 0)
            width = max(width, 2 * side_extent)
            end.cell = Rect(0, 0, depth, width).translate(length / 2, -rng.uniform(side_extent, width - side_extent))
            row.append(end)
        for room in row:
            room.cell = room.cell.rotate(quarter_turns)
        rooms += row
    _align_stairs(rooms)
    return rooms


def _sample_room(rng: Random, room_type: RoomType, level: int, stair_depth: float) -> RoomLayout:
    depth = stair_depth if room_type is types.STAIRS else rng.uniform(*room_type.depth)
    return RoomLayout(room_type, level, Rect(0, 0, rng.uniform(*room_type.width), depth))


def _arrange_row(rng: Random, row: list[RoomLayout], length: float, y: float) -> None:
    """Place rooms side by side along the hallway's north wall, stretching them toward its `length`."""
    fixed_width = sum(room.cell.size[0] for room in row if room.type is types.STAIRS)
    stretchable_width = sum(room.cell.size[0] for room in row) - fixed_width
    stretch = min((length - fixed_width) / max(stretchable_width, 1e-6), _MAX_STRETCH)
    x = -length / 2 + rng.choice((0, length - fixed_width - stretchable_width * stretch))
    for room in row:
        width, depth = room.cell.size
        room.cell = Rect(x, y, x + width * (1 if room.type is types.STAIRS else stretch), y + depth)
        x = room.cell.x1


def _extend_passage(passage: RoomLayout, room: RoomLayout, row: list[RoomLayout]) -> RoomLayout:
    """Extend a side passage beyond its neighbors, and place `room` at its end."""
    room.cell = room.cell.translate(passage.cell.center[0] - room.cell.center[0], 0)
    y = max(other.cell.y1 for other in row if other.cell.intersect_with(room.cell).size[0] > 0)
    passage.cell = passage.cell._replace(y1=y)
    room.cell = room.cell.translate(0, y)
    return room


def _align_stairs(rooms: list[RoomLayout]) -> None:
    """Transform a floor so that its stairwell, if any, starts at the origin and is north of the hallway."""
    for stairs in (room for room in rooms if room.type is types.STAIRS):
        quarter_turns = 0 if stairs.cell.y0 > 0 else 2
        corner = stairs.cell.rotate(quarter_turns)
        for room in rooms:
            room.cell = room.cell.rotate(quarter_turns).translate(-corner.x0, -corner.y0)


def _connect_rooms(rng: Random, rooms: list[RoomLayout]) -> None:
    """Connect every room to the hallway, directly or through a neighbor, and then add doorways that form loops."""
    hallway = rooms[0]
    for previous, room in itertools.pairwise(rooms):
        is_en_suite = previous.type is types.BEDROOM and room.type in _EN_SUITE_TYPES
        has_other = sum(other.type is room.type for other in rooms) > 1 or room.type is types.CLOSET
        candidates = [previous] if is_en_suite and has_other else []
        if previous.type in _OPEN_PLAN_TYPES and room.type in _OPEN_PLAN_TYPES and rng.random() < 0.25:
            candidates = [previous]
        candidates += [hallway, *(other for other in rooms if other.type is types.HALLWAY)]
        next(candidate for candidate in candidates if _add_doorway(rng, room, candidate))
    for first, other in itertools.combinations(rooms[1:], 2):
        pair = {first.type, other.type}
        probability = 0.85 if pair <= _OPEN_PLAN_TYPES else 0.3 if pair <= {*_SHARED_TYPES, types.HALLWAY} else 0.0
        if (
            other not in first.doorways
            and max(len(first.doorways), len(other.doorways)) < 3
            and rng.random() < probability
        ):
            _add_doorway(rng, first, other)


def _add_doorway(rng: Random, room: RoomLayout, other: RoomLayout) -> bool:
    """Add a doorway between two rooms if their shared wall is long enough. Return whether it was added."""
    shared = room.cell.intersect_with(other.cell)
    thickness, span = sorted(shared.size)
    max_width = span - 2 * DOOR_MARGIN
    if abs(thickness) > 1e-6 or max_width < DOOR_WIDTH[0]:
        return False
    if room.type in (types.STAIRS, types.HALLWAY):
        width = max_width
    else:
        is_arch = room.type in _OPEN_PLAN_TYPES and other.type in (*_OPEN_PLAN_TYPES, types.HALLWAY)
        width = min(max_width, rng.uniform(*(ARCH_WIDTH if is_arch else DOOR_WIDTH)))
    # Most doors are near a corner, which leaves a long wall for furniture.
    start = DOOR_MARGIN + (max_width - width) * rng.betavariate(0.4, 0.4)
    along_x = shared.size[0] == span
    line = Rect(start, 0, start + width, 0) if along_x else Rect(0, start, 0, start + width)
    room.doorways[other] = other.doorways[room] = line.translate(shared.x0, shared.y0)
    return True
