"""Builds stairwells with a switchback or straight staircase, in the frame of the wall that has the doorway."""

import math
from collections.abc import Sequence
from random import Random

from wayfare.data.houses import openings, shapes
from wayfare.data.houses import room_types as types
from wayfare.data.houses.catalog import decor
from wayfare.data.houses.floor_plan import CEILING_HEIGHT, FLOOR_HEIGHT, Rect, RoomLayout
from wayfare.data.houses.materials import WHITE, WOOD, SurfaceMaterial
from wayfare.data.houses.objects import ProceduralObject
from wayfare.data.houses.shapes import Point, Span
from wayfare.data.houses.shell import HouseStyle, build_shell

RISERS = 16
RISE = FLOOR_HEIGHT / RISERS
"""Less than one navmesh cell height, so that a quantized step never exceeds the agent's maximum climb."""
TREAD = 0.27
LANDING = 1.15
_RAIL_HEIGHT = 0.95
_BALUSTER_SPACING = 0.135


def build_stairwell(
    rng: Random, room: RoomLayout, style: HouseStyle, house: Sequence[RoomLayout], is_left_handed: bool
) -> list[ProceduralObject]:
    """Return one floor of a stairwell, including its walls, with z relative to that floor."""
    wall = next(wall for wall in room.walls if room.get_doorway_spans(wall))
    is_top = room.level == house[-1].level
    is_straight = wall.room_depth > sum(types.STAIRS.depth) / 2
    center_x = wall.length / 2
    # Each flight's x range is ordered from the wall to the railing.
    first_span, second_span = ((0.0, center_x), (wall.length, center_x))[:: 1 if is_left_handed else -1]
    end = LANDING + TREAD * (RISERS - 1)
    opening = (
        Rect(min(first_span), LANDING, max(first_span), end)
        if is_straight
        else Rect(0, LANDING, wall.length, wall.room_depth)
    )
    hole = wall.to_house(opening)

    objects = []
    rail = ProceduralObject("railing", "stair railing", WHITE, "straight", "beside the stairs")
    handrail = WOOD.create_material(style.flooring.color)
    if not is_top:
        kind = "straight staircase" if is_straight else "switchback staircase"
        stairs = ProceduralObject(
            "stairs", kind, handrail.blend_with_white(0.08), "straight" if is_straight else "u-shaped"
        )
        count = RISERS if is_straight else RISERS // 2
        landing_point = _add_flight(stairs, first_span, (center_x, LANDING, 0), count, 1)
        _add_railing(rail, (center_x, LANDING, RISE), landing_point, handrail)
        if not is_straight:
            _add_step(stairs, (0, wall.length), (landing_point[1], wall.room_depth), landing_point[2], 1)
            _add_railing(rail, landing_point, _add_flight(stairs, second_span, landing_point, count, -1), handrail)
        objects.append(stairs)
    if room.level > 0:
        if is_straight:
            _add_railing(rail, (center_x, LANDING, 0), (center_x, end, 0), handrail)
        if is_top:
            _add_railing(rail, (first_span[0], LANDING, 0), (center_x, LANDING, 0), handrail)
    painting = decor.build_picture(rng, 0.6)
    side = math.copysign(1, center_x - second_span[0])
    objects += [
        rail,
        painting.place_at(second_span[0] + side * painting.depth / 2, LANDING / 2, 1.25, -side * math.pi / 2),
    ]
    if is_top:
        objects.append(decor.build_ceiling_light(rng).place_at(center_x, wall.room_depth / 2))
        objects.append(openings.build_window(rng, 1.2, 0.9).apply_transform(center_x, wall.room_depth, yaw=math.pi))
    objects = [obj.place_on_wall(wall) for obj in objects]

    windows = [obj for obj in objects if obj.category == "window"]
    wall_height, ceiling_hole = (CEILING_HEIGHT, None) if is_top else (FLOOR_HEIGHT - 0.03, hole)
    floor_hole = hole if room.level else None
    shell = build_shell(
        rng, room, style, windows, floor_hole=floor_hole, ceiling_hole=ceiling_hole, wall_height=wall_height
    )
    if ceiling_hole:
        _add_slab_edges(shell[1], hole.intersect_with(room.interior.expand_by(0.01)))
    return shell + objects


def _add_slab_edges(ceiling: ProceduralObject, hole: Rect) -> None:
    """Add the side faces of the slab around a hole in `ceiling`."""
    z = (CEILING_HEIGHT, FLOOR_HEIGHT)
    for axis in (0, 1):
        for sign, level in zip((1, -1), hole[axis::2], strict=True):
            ceiling.add_part(shapes.build_grid_plane(axis, sign, level - 0.002 * sign, hole[1 - axis :: 2], z))


def _add_step(stairs: ProceduralObject, x: Span, y: Span, z: float, heading: int) -> None:
    """Add a step whose top is at `z`, and which ascends in the y direction `heading` (1 or -1)."""
    stairs.add_box(x, y, (max(z - RISE - 0.14, 0), z - 0.035), WHITE)
    stairs.add_box((min(x) - 0.02, max(x) + 0.02), (y[0] - 0.02 * heading, y[1]), (z - 0.035, z))


def _add_flight(stairs: ProceduralObject, x_span: Span, start: Point, riser_count: int, heading: int) -> Point:
    """Add the steps from `start` to a landing, and return the point where they meet the landing."""
    x, y, z = start
    for _ in range(riser_count - 1):
        z += RISE
        _add_step(stairs, x_span, (y, y + heading * TREAD), z, heading)
        y += heading * TREAD
    return x, y, z + RISE


def _add_railing(rail: ProceduralObject, start: Point, end: Point, handrail: SurfaceMaterial) -> None:
    """Add balusters and a handrail between two points on the walking surface."""
    count = round(math.dist(start[:2], end[:2]) / _BALUSTER_SPACING)
    for index in range(count + 1):
        x, y, z = (a + (b - a) * index / count for a, b in zip(start, end, strict=True))
        if index in (0, count):
            rail.add_box((x - 0.04, x + 0.04), (y - 0.04, y + 0.04), (max(z - RISE, 0), z + _RAIL_HEIGHT + 0.08))
        else:
            rail.add_rod((x, y, z - 0.1), (x, y, z + _RAIL_HEIGHT), 0.014)
    rail.add_rod((*start[:2], start[2] + _RAIL_HEIGHT), (*end[:2], end[2] + _RAIL_HEIGHT), 0.032, handrail)
