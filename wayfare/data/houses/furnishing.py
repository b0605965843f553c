"""Furnishing rules per room type. Required objects are placed first, then windows, then optional objects."""

import math
from collections.abc import Callable, Sequence
from random import Random

import numpy as np

from wayfare.data.houses import groups, openings
from wayfare.data.houses import room_types as types
from wayfare.data.houses.catalog import bathroom, decor, kitchen, leisure, seating, storage, tables
from wayfare.data.houses.floor_plan import RoomLayout
from wayfare.data.houses.objects import SIDES, ProceduralObject
from wayfare.data.houses.placement import MIN_AISLE_WIDTH, FurniturePlacer, PlacementError

type ObjectBuilder = Callable[[Random], ProceduralObject]
_MAX_ATTEMPTS = 8
_MAX_CORNER_DISTANCE = 0.2
_LIGHT_SPACING = 4.0


def furnish_room(rng: Random, room: RoomLayout, house: Sequence[RoomLayout]) -> list[ProceduralObject]:
    """Return a room's furniture and windows, with z relative to its floor.

    Raises:
        CrowdedError: If a required object does not fit in any of `_MAX_ATTEMPTS` attempts.
    """
    for _ in range(_MAX_ATTEMPTS):
        placer = FurniturePlacer(rng, room, house)
        try:
            _FURNISH_FUNCTIONS[room.type](placer)
        except PlacementError:
            continue
        for x, y in get_light_positions(room):
            placer.place_fixed(decor.build_ceiling_light(rng).place_at(x, y))
        for obj in placer.objects:
            if obj.placement == "against the wall" and _is_in_corner(obj, room):
                obj.placement = "in a corner"
        return placer.objects
    raise PlacementError(room.type.name)


def _is_in_corner(obj: ProceduralObject, room: RoomLayout) -> bool:
    distances = np.abs(obj.compute_aabb()[:, :2] - np.reshape(room.interior, (2, 2)))
    return bool((distances.min(0) < _MAX_CORNER_DISTANCE).all())


def get_light_positions(room: RoomLayout) -> list[tuple[float, float]]:
    """Return the (x, y) positions of a room's ceiling lights."""
    interior = room.interior
    columns, rows = (max(1, round(extent / _LIGHT_SPACING)) for extent in interior.size)
    return [
        (interior.x0 + interior.size[0] * (i + 0.5) / columns, interior.y0 + interior.size[1] * (j + 0.5) / rows)
        for i in range(columns)
        for j in range(rows)
    ]


def _place_windows(placer: FurniturePlacer, count: int, *, has_curtains: bool = True) -> None:
    rng = placer.rng
    is_small = placer.room.type in (types.BATHROOM, types.TOILET, types.LAUNDRY_ROOM)
    width = rng.uniform(0.7, 0.9) if is_small else rng.uniform(1.1, 1.7)
    window = openings.build_window(rng, width, 1.3 if is_small else 0.98)
    rail_height = openings.WINDOW_TOP + 0.13
    options = [
        [window, decor.build_curtains(rng, width, (hem_height, rail_height))]
        for hem_height in (0.03, 0.9)
        if has_curtains
    ]
    for _ in range(count):
        any(placer.place_along_wall(group, "middle", outer=True) for group in (*options, [window]))


def _place_standing(placer: FurniturePlacer, *builders: ObjectBuilder, probability: float = 1.0) -> bool:
    """Place each object against a wall, preferring corners, with `probability`. Return whether any was placed."""
    results = [
        placer.place_along_wall([build(placer.rng).place_against_wall()], "corner")
        for build in builders
        if placer.rng.random() < probability
    ]
    return any(results)


def _place_decorated(placer: FurniturePlacer, build: ObjectBuilder) -> bool:
    return placer.place_along_wall(groups.decorate_furniture(placer.rng, build(placer.rng)), "middle")


def _build_floor_plant(rng: Random) -> ProceduralObject:
    return decor.build_plant(rng, rng.uniform(0.9, 1.45))


def _place_on_wall(placer: FurniturePlacer, obj: ProceduralObject, center_height: float = 1.55) -> bool:
    """Mount an object on a wall, with a margin on both sides. Return whether it was placed."""
    mounted = groups.mount_on_wall(obj, center_height - obj.height / 2)
    return placer.place_along_wall([mounted], "middle", margin=0.25)


def _place_paintings(placer: FurniturePlacer, count: int) -> None:
    for _ in range(count):
        _place_on_wall(placer, decor.build_picture(placer.rng, placer.rng.uniform(0.45, 0.95)))


def _place_rug(placer: FurniturePlacer, width: float, depth: float, kind: str = "area rug") -> None:
    placer.place_in_center([decor.build_rug(placer.rng, width, depth, kind).place_at(0, 0)], max_offset=0.3)


def _place_lounge(placer: FurniturePlacer) -> None:
    rng = placer.rng

    def try_place(seat_count: int, wall_axis: int) -> bool:
        walls = placer.room.walls[wall_axis::2]
        spans_room = walls[0].room_depth < 3.2 + MIN_AISLE_WIDTH + 0.1 or (
            walls[0].room_depth < 4.9 and rng.random() < 0.7
        )
        group = groups.build_lounge(rng, seat_count, walls[0].room_depth if spans_room else 3.2, spans_room=spans_room)
        return placer.place_along_wall(group, "middle", walls=walls)

    placer.require_placed(
        any(try_place(seat_count, wall_axis) for seat_count in (3, 2) for wall_axis in rng.sample((0, 1), 2))
    )


def _furnish_living_room(placer: FurniturePlacer) -> None:
    rng = placer.rng
    _place_lounge(placer)
    if rng.random() < 0.6:
        _place_decorated(placer, leisure.build_fireplace)
    _place_windows(placer, 2)
    placer.place_along_wall(groups.build_reading_corner(rng))
    _place_standing(
        placer,
        seating.build_armchair,
        _build_floor_plant,
        storage.build_bookshelf,
        _build_floor_plant,
        probability=0.75,
    )
    if rng.random() < 0.3:
        _place_decorated(placer, leisure.build_piano)
    _place_paintings(placer, 2)


def _furnish_tv_room(placer: FurniturePlacer) -> None:
    _place_lounge(placer)
    _place_windows(placer, 1)
    _place_standing(placer, seating.build_armchair, _build_floor_plant, storage.build_bookshelf, probability=0.7)
    _place_paintings(placer, 2)


def _furnish_kitchen(placer: FurniturePlacer) -> None:
    rng = placer.rng
    style = kitchen.sample_kitchen_style(placer.rng)

    def place_run(modules: list[str], lengths: Sequence[float]) -> bool:
        rows = (groups.build_kitchen_run(rng, style, modules[:: rng.choice(SIDES)], length) for length in lengths)
        return any(row and placer.place_along_wall(row, "corner") for row in rows)

    wall_lengths = sorted((extent - 0.05 for extent in placer.room.interior.size), reverse=True)
    if place_run(["refrigerator", "sink", "stove", "kettle"], [*wall_lengths, 3.2]):
        _place_windows(placer, 1, has_curtains=False)
        place_run(["microwave"], (1.5, 1.0))
    else:
        placer.require_placed(place_run(["sink", "stove", "kettle"], (2.7, 2.2)))
        placer.require_placed(place_run(["refrigerator", "microwave"], (2.0, 1.5)))
        _place_windows(placer, 1, has_curtains=False)
    if not (rng.random() < 0.8 and placer.place_in_center(groups.build_kitchen_island(rng, style))):
        placer.place_in_center(groups.build_dining_set(rng, 1, has_ends=False))
    _place_standing(placer, storage.build_trash_can)
    _place_standing(placer, storage.build_cupboard, _build_floor_plant, probability=0.4)
    _place_on_wall(placer, decor.build_clock(rng), 1.95)
    _place_paintings(placer, 1)


def _furnish_dining_room(placer: FurniturePlacer) -> None:
    rng = placer.rng
    sizes = ((3, True), (3, False), (2, True), (2, False), (1, True))[rng.randrange(4) :]
    placer.require_placed(
        any(
            placer.place_in_center(groups.build_dining_set(rng, seats_per_side, has_ends=has_ends))
            for seats_per_side, has_ends in sizes
        )
    )
    _place_decorated(placer, storage.build_sideboard)
    _place_windows(placer, 2)
    if rng.random() < 0.5:
        _place_rug(placer, 2.8, 2.1)
    _place_standing(placer, _build_floor_plant, storage.build_cupboard, decor.build_floor_lamp, probability=0.6)
    _place_paintings(placer, 2)


def _furnish_bedroom(placer: FurniturePlacer) -> None:
    rng = placer.rng
    one_side = (rng.choice(SIDES),)
    sizes = ((1.6, SIDES), (1.4, SIDES), (1.4, one_side), (1.0, one_side))[rng.choice((0, 0, 0, 1, 3)) :]
    placer.require_placed(
        any(placer.place_along_wall(groups.build_bed_group(rng, width, sides), "middle") for width, sides in sizes)
    )
    _place_windows(placer, rng.choice((1, 2)))
    _place_standing(placer, storage.build_wardrobe, probability=0.85)
    _place_decorated(placer, storage.build_dresser)
    if rng.random() < 0.25:
        placer.place_along_wall(groups.build_workplace(rng), "corner")
    _place_standing(placer, seating.build_armchair, _build_floor_plant, storage.build_basket, probability=0.35)
    _place_paintings(placer, 1)


def _furnish_bathroom(placer: FurniturePlacer) -> None:
    rng = placer.rng
    first, second = (bathroom.build_bathtub, bathroom.build_shower)[:: 1 if rng.random() < 0.75 else -1]
    placer.require_placed(_place_standing(placer, first))
    placer.require_placed(placer.place_along_wall(groups.build_washstand(rng, is_small=rng.random() < 0.25)))
    placer.require_placed(placer.place_along_wall([bathroom.build_toilet(rng).place_against_wall()]))
    _place_standing(placer, second, probability=0.6)
    _place_windows(placer, 1, has_curtains=False)
    for _ in range(2):
        placer.place_along_wall([bathroom.build_towel(rng)])
    _place_standing(placer, storage.build_trash_can, storage.build_basket, probability=0.5)
    _place_rug(placer, 0.9, 0.55, "bath mat")


def _furnish_toilet(placer: FurniturePlacer) -> None:
    placer.require_placed(placer.place_along_wall([bathroom.build_toilet(placer.rng).place_against_wall()], "middle"))
    placer.require_placed(placer.place_along_wall(groups.build_washstand(placer.rng, is_small=True)))
    _place_windows(placer, 1, has_curtains=False)
    placer.place_along_wall([bathroom.build_towel(placer.rng)])
    _place_standing(placer, storage.build_trash_can)


def _furnish_office(placer: FurniturePlacer) -> None:
    rng = placer.rng
    placer.require_placed(placer.place_along_wall(groups.build_workplace(rng), "middle"))
    _place_windows(placer, 1)
    if rng.random() < 0.4:
        placer.place_along_wall(groups.build_workplace(rng))
    _place_standing(
        placer,
        storage.build_bookshelf,
        storage.build_filing_cabinet,
        _build_floor_plant,
        storage.build_trash_can,
        probability=0.85,
    )
    _place_on_wall(placer, decor.build_clock(rng), 1.95)
    _place_paintings(placer, 2)
    if rng.random() < 0.5:
        _place_rug(placer, 1.9, 1.4)


def _furnish_library(placer: FurniturePlacer) -> None:
    rng = placer.rng
    placer.require_placed(
        any(placer.place_along_wall(groups.build_bookshelves(rng, count), "middle") for count in (3, 2))
    )
    _place_windows(placer, 1)
    placer.place_along_wall(groups.build_reading_corner(rng))
    any(placer.place_along_wall(groups.build_bookshelves(rng, count), "middle") for count in (3, 2, 1))
    _place_standing(placer, seating.build_armchair, storage.build_bookshelf, _build_floor_plant)
    _place_rug(placer, 2.2, 1.6)
    _place_paintings(placer, 1)


def _furnish_gym(placer: FurniturePlacer) -> None:
    placer.require_placed(_place_standing(placer, leisure.build_treadmill))
    _place_standing(placer, leisure.build_weight_bench, leisure.build_exercise_bike)
    _place_windows(placer, 2, has_curtains=False)
    _place_standing(placer, leisure.build_dumbbell_rack, leisure.build_exercise_ball)
    _place_standing(placer, leisure.build_treadmill, leisure.build_exercise_ball, seating.build_bench, probability=0.4)
    _place_on_wall(placer, decor.build_mirror(placer.rng))
    _place_on_wall(placer, decor.build_clock(placer.rng), 1.95)


def _furnish_game_room(placer: FurniturePlacer) -> None:
    rng = placer.rng
    table = leisure.build_pool_table(rng).place_at(0, 0, placement="in the middle of the room")
    placer.require_placed(placer.place_in_center([table, decor.build_pendant(rng).place_at(0, 0)]))
    _place_windows(placer, 2)
    placer.place_along_wall(groups.build_sofa_group(rng, 2))
    _place_on_wall(placer, leisure.build_dartboard(), 1.7)
    _place_standing(
        placer, seating.build_stool, seating.build_stool, _build_floor_plant, decor.build_floor_lamp, probability=0.7
    )
    _place_decorated(placer, storage.build_sideboard)
    _place_paintings(placer, 2)


def _furnish_laundry_room(placer: FurniturePlacer) -> None:
    placer.require_placed(placer.place_along_wall(groups.build_laundry_group(placer.rng), "middle"))
    _place_windows(placer, 1, has_curtains=False)
    _place_standing(placer, storage.build_basket)
    _place_standing(placer, kitchen.build_ironing_board, storage.build_shelving, storage.build_basket, probability=0.7)


def _furnish_closet(placer: FurniturePlacer) -> None:
    placer.require_placed(_place_standing(placer, storage.build_clothes_rack, storage.build_clothes_rack))
    _place_standing(
        placer,
        storage.build_dresser,
        storage.build_clothes_rack,
        storage.build_carton,
        storage.build_basket,
        probability=0.7,
    )
    _place_on_wall(placer, decor.build_mirror(placer.rng))


def _furnish_storage_room(placer: FurniturePlacer) -> None:
    placer.require_placed(_place_standing(placer, storage.build_shelving, storage.build_shelving))
    _place_standing(
        placer,
        storage.build_carton,
        storage.build_cupboard,
        storage.build_shelving,
        storage.build_carton,
        storage.build_carton,
        probability=0.8,
    )


def _furnish_entryway(placer: FurniturePlacer) -> None:
    placer.require_placed(placer.place_along_wall([openings.build_front_door(placer.rng)], "middle", outer=True))
    _place_decorated(placer, tables.build_console_table)
    _place_standing(placer, seating.build_bench, _build_floor_plant, storage.build_clothes_rack, probability=0.6)
    _place_windows(placer, 1, has_curtains=False)
    _place_rug(placer, 1.5, 0.9)
    _place_paintings(placer, 1)


def _furnish_hallway(placer: FurniturePlacer) -> None:
    rng = placer.rng
    width, length = sorted(placer.room.interior.size)
    _place_windows(placer, 1)
    for _ in range(math.floor(length / 5)):
        placer.place_along_wall(groups.decorate_furniture(rng, tables.build_console_table(rng)))
    _place_standing(placer, _build_floor_plant, seating.build_bench, probability=0.5)
    if rng.random() < 0.6:
        _place_rug(placer, min(length - 1, 4.5), width / 2, "runner")
    _place_paintings(placer, round(length / 2.5))


_FURNISH_FUNCTIONS: dict[types.RoomType, Callable[[FurniturePlacer], None]] = {
    types.LIVING_ROOM: _furnish_living_room,
    types.TV_ROOM: _furnish_tv_room,
    types.KITCHEN: _furnish_kitchen,
    types.DINING_ROOM: _furnish_dining_room,
    types.BEDROOM: _furnish_bedroom,
    types.BATHROOM: _furnish_bathroom,
    types.TOILET: _furnish_toilet,
    types.OFFICE: _furnish_office,
    types.LIBRARY: _furnish_library,
    types.GYM: _furnish_gym,
    types.GAME_ROOM: _furnish_game_room,
    types.LAUNDRY_ROOM: _furnish_laundry_room,
    types.CLOSET: _furnish_closet,
    types.STORAGE_ROOM: _furnish_storage_room,
    types.ENTRYWAY: _furnish_entryway,
    types.HALLWAY: _furnish_hallway,
}
