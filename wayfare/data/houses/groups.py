"""Builds groups of furniture that are placed together. By default a group's back is against a wall at y = 0."""

import math
from collections.abc import Callable
from random import Random

from wayfare.data.houses.catalog import bathroom, decor, kitchen, leisure, seating, storage, tables
from wayfare.data.houses.materials import CERAMIC, ENAMEL, STEEL, sample_material
from wayfare.data.houses.objects import SIDES, WALL_GAP, ProceduralObject
from wayfare.data.houses.placement import MIN_AISLE_WIDTH

_ORNAMENTS: tuple[Callable[[Random], ProceduralObject], ...] = (
    decor.build_vase,
    decor.build_books,
    decor.build_bowl,
    lambda rng: decor.build_plant(rng, 0.4),
    decor.build_table_lamp,
)
_LOW_ORNAMENTS = _ORNAMENTS[:-1]


def mount_on_wall(obj: ProceduralObject, z: float, x: float = 0.0) -> ProceduralObject:
    """Return a copy of the object flush with the wall, with its base at height `z`."""
    return obj.place_at(x, obj.depth / 2, z)


def decorate_furniture(rng: Random, obj: ProceduralObject) -> list[ProceduralObject]:
    """Return low furniture with ornaments on top and, at random, a painting or mirror above it."""
    base = obj.place_against_wall()
    offsets = [0.0] if obj.width < 0.85 else [side * (obj.width / 2 - 0.2) for side in SIDES]
    items = [build(rng) for build in rng.sample(_ORNAMENTS, len(offsets))]
    group = [base, *(base.place_on_top(item, x, 0.03) for item, x in zip(items, offsets, strict=True))]
    if obj.width > 0.7 and rng.random() < 0.7:
        wall_decoration = decor.build_mirror(rng) if rng.random() < 0.3 else decor.build_picture(rng, 0.7 * obj.width)
        group.append(mount_on_wall(wall_decoration, max(obj.height + 0.2, 1.15)))
    return group


def build_bed_group(rng: Random, width: float, sides: tuple[int, ...]) -> list[ProceduralObject]:
    """Return a bed, with a nightstand on each of `sides`."""
    frame = seating.build_bed(rng, width).place_against_wall()
    stand = storage.build_nightstand(rng)
    lamp = decor.build_table_lamp(rng)
    cushion = seating.build_cushion(rng)
    group = [frame, mount_on_wall(decor.build_picture(rng, 0.65 * width), 1.4)]
    for side in sides:
        table = stand.place_against_wall(side * (frame.width + stand.width + 0.08) / 2, placement="beside the bed")
        group += [table, table.place_on_top(lamp if side == sides[0] or rng.random() < 0.7 else decor.build_books(rng))]
    for x in (-0.25, 0.25) if width > 1.2 else (0.0,):
        group.append(frame.place_on_top(cushion, x, -0.5, seating.MATTRESS_HEIGHT - 0.02))
    if rng.random() < 0.6:
        group.append(decor.build_rug(rng, width + 0.9, 1.7).place_at(0, 1.9, placement="under the bed"))
    return group


def build_sofa_group(rng: Random, seat_count: int) -> list[ProceduralObject]:
    """Return a sofa followed by its two cushions."""
    couch = seating.build_sofa(rng, seat_count).place_against_wall()
    x = couch.width / 2 - 0.45
    z = seating.SEAT_HEIGHT - 0.02
    return [couch, *(couch.place_on_top(seating.build_cushion(rng), side * x, -0.03, z) for side in SIDES)]


def build_lounge(rng: Random, seat_count: int, distance: float, *, spans_room: bool) -> list[ProceduralObject]:
    """Return a television against the wall, and a sofa facing it whose back is `distance` meters from the wall."""
    stand = storage.build_tv_stand(rng).place_against_wall()
    couch = build_sofa_group(rng, seat_count)
    side = rng.choice(SIDES)
    edge = couch[0].width / 2
    seating_objects = [
        *couch,
        decor.build_floor_lamp(rng).place_against_wall(side * (edge + 0.26), placement="beside the sofa"),
    ]
    if seat_count > 2:
        end = tables.build_side_table(rng).place_at(-side * (edge + 0.28), 0.4, placement="beside the sofa")
        seating_objects += [end, end.place_on_top(rng.choice(_ORNAMENTS)(rng))]
    if spans_room:
        seating_objects.append(mount_on_wall(decor.build_picture(rng, rng.uniform(0.9, 1.3)), 1.2))
    else:
        couch[0].placement = "in the middle of the room"
    table = tables.build_coffee_table(rng)
    # The gap to the sofa is either a full aisle or too narrow for any agent to enter.
    front = WALL_GAP + couch[0].depth
    has_aisles = (
        distance - front - table.depth - WALL_GAP - stand.depth > 2 * MIN_AISLE_WIDTH + 0.1 and rng.random() < 0.5
    )
    y = front + table.depth / 2 + (MIN_AISLE_WIDTH + 0.05 if has_aisles else 0.19)
    table = table.place_at(0, y, placement="in front of the sofa")
    rug = decor.build_rug(rng, 2 * edge + 0.3, 1.9).place_at(0, 1.65, placement="in front of the sofa")
    seating_objects += [table, table.place_on_top(rng.choice(_LOW_ORNAMENTS)(rng)), rug]
    return [
        stand,
        stand.place_on_top(leisure.build_television(rng)),
        *(obj.apply_transform(0, distance, yaw=math.pi) for obj in seating_objects),
    ]


def build_reading_corner(rng: Random) -> list[ProceduralObject]:
    """Return an armchair with a floor lamp or a side table."""
    chair = seating.build_armchair(rng).place_against_wall()
    x = rng.choice(SIDES) * (chair.width / 2 + 0.27)
    if rng.random() < 0.5:
        return [chair, decor.build_floor_lamp(rng).place_against_wall(x, placement="beside the chair")]
    table = tables.build_side_table(rng).place_against_wall(x, placement="beside the chair")
    return [chair, table, table.place_on_top(rng.choice(_ORNAMENTS)(rng))]


def build_dining_set(rng: Random, seats_per_side: int, *, has_ends: bool) -> list[ProceduralObject]:
    """Return a table centered on the origin, with plates and `seats_per_side` chairs on each long side."""
    table = tables.build_dining_table(rng, seats_per_side).place_at(0, 0, placement="in the middle of the room")
    chair = seating.build_dining_chair(rng)
    plate = decor.build_plate(sample_material(rng, CERAMIC))
    seat_poses = [
        (0.6 * (k - (seats_per_side - 1) / 2), table.depth / 2, yaw)
        for k in range(seats_per_side)
        for yaw in (0, math.pi)
    ]
    if has_ends:
        seat_poses += [(0, table.width / 2, side * math.pi / 2) for side in SIDES]
    group = [
        table,
        table.place_on_top(rng.choice((decor.build_vase, decor.build_bowl))(rng)),
        decor.build_pendant(rng).place_at(0, 0),
    ]
    for x, edge, yaw in seat_poses:
        group.append(
            chair.place_at(x, -edge - chair.depth / 2 - 0.01, placement="at the table").apply_transform(yaw=yaw)
        )
        if abs(yaw) != math.pi / 2 or seats_per_side == 1:
            group.append(
                plate.place_at(x, 0.15 - edge, table.height, placement="on the table").apply_transform(yaw=yaw)
            )
    return group


def build_workplace(rng: Random) -> list[ProceduralObject]:
    """Return a desk with a computer, a lamp, books and a chair."""
    desk = tables.build_desk(rng).place_against_wall()
    chair = seating.build_office_chair(rng)
    left = desk.width / 2 - 0.19
    return [
        desk,
        desk.place_on_top(leisure.build_monitor(rng), 0, -0.15),
        desk.place_on_top(leisure.build_keyboard(rng), 0, 0.16),
        desk.place_on_top(decor.build_table_lamp(rng), left, -0.12),
        desk.place_on_top(decor.build_books(rng), -left),
        chair.place_at(-0.1, desk.depth + 0.42, yaw=math.pi + rng.uniform(-0.4, 0.4), placement="at the desk"),
    ]


def build_kitchen_run(
    rng: Random, style: kitchen.KitchenStyle, modules: list[str], length: float
) -> list[ProceduralObject] | None:
    """Return a row of kitchen units that is `length` meters long, or None if `modules` do not fit.

    Each module is "refrigerator", "stove", or the item on a counter: "sink", "microwave" or "kettle".
    """
    builders = {"refrigerator": kitchen.build_refrigerator, "stove": kitchen.build_stove}
    appliances = {name: builders[name](rng, style) for name in modules if name in builders}
    min_widths = {
        name: appliances[name].width + 0.01 if name in builders else 0.85 if name == "sink" else 0.55
        for name in modules
    }
    extra_width = (length - sum(min_widths.values())) / (len(modules) - len(appliances))
    if extra_width < 0:
        return None
    group = [mount_on_wall(kitchen.build_backsplash(style, length), 0, length / 2)]
    x = 0.0
    for name in modules:
        width = min_widths[name] + (0 if name in builders else extra_width)
        center_x = x + width / 2
        x = x + width
        if name in builders:
            group.append(appliances[name].place_against_wall(center_x))
            if name == "stove":
                group.append(kitchen.build_range_hood().place_against_wall(center_x))
            continue
        counter = kitchen.build_counter(style, width).place_against_wall(center_x)
        item = (
            kitchen.build_kitchen_sink()
            if name == "sink"
            else {"kettle": kitchen.build_kettle}.get(name, kitchen.build_microwave)(rng)
        )
        group += [
            counter,
            counter.place_on_top(item),
            kitchen.build_wall_cabinet(style, width).place_against_wall(center_x),
        ]
    return group


def build_kitchen_island(rng: Random, style: kitchen.KitchenStyle) -> list[ProceduralObject]:
    """Return a kitchen island with two stools, centered on the origin."""
    counter = kitchen.build_counter(style, 1.35, 0.7, "kitchen island").place_at(
        0, 0.2, placement="in the middle of the room"
    )
    stool = seating.build_stool(rng)
    stools = [stool.place_at(x, -0.17 - stool.depth / 2, placement="at the counter") for x in (-0.27, 0.27)]
    return [counter, counter.place_on_top(decor.build_bowl(rng)), *stools]


def build_washstand(rng: Random, *, is_small: bool) -> list[ProceduralObject]:
    """Return a mirror with a pedestal sink if `is_small`, and otherwise with a vanity and basin."""
    mirror = mount_on_wall(decor.build_mirror(rng), 1.15)
    if is_small:
        return [bathroom.build_pedestal_sink(rng).place_against_wall(), mirror]
    vanity = storage.build_vanity(rng).place_against_wall()
    return [vanity, vanity.place_on_top(bathroom.build_basin(rng)), mirror]


def build_laundry_group(rng: Random) -> list[ProceduralObject]:
    """Return a washing machine and a dryer under a wall cabinet."""
    finish = sample_material(rng, ENAMEL, ENAMEL, STEEL)
    side = rng.choice(SIDES)
    washer = kitchen.build_laundry_machine("washing machine", finish).place_against_wall(0.32 * side)
    dryer = kitchen.build_laundry_machine("dryer", finish).place_against_wall(-0.32 * side)
    bottles = [washer.place_on_top(kitchen.build_bottle(rng, "detergent bottle"), x, -0.1) for x in (-0.15, 0.05)]
    return [
        washer,
        dryer,
        *bottles,
        kitchen.build_wall_cabinet(kitchen.sample_kitchen_style(rng), 1.26).place_against_wall(),
    ]


def build_bookshelves(rng: Random, count: int) -> list[ProceduralObject]:
    """Return a row of `count` identical bookshelves."""
    shelf = storage.build_bookshelf(rng)
    return [shelf.place_against_wall(index * (shelf.width + 0.005)) for index in range(count)]
