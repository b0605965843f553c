"""Cabinets and appliances for kitchens and laundry rooms."""

import itertools
from random import Random
from typing import NamedTuple

from wayfare.data.houses import shapes
from wayfare.data.houses.catalog.storage import add_front_panels
from wayfare.data.houses.floor_plan import CEILING_HEIGHT
from wayfare.data.houses.materials import (
    BLACK,
    CHROME,
    ENAMEL,
    FABRIC,
    GLASS,
    MARBLE,
    METAL,
    PAINTED_WOOD,
    PLASTIC,
    STEEL,
    WALL_TILE,
    WHITE,
    WOOD,
    SurfaceMaterial,
    sample_material,
)
from wayfare.data.houses.objects import SIDES, WALL_GAP, ProceduralObject

COUNTER_HEIGHT = 0.9
UNIT_DEPTH = 0.6
_WORK_CLEARANCE = 0.85
_WALL_CABINET_Z_SPAN = (1.45, 2.2)
_DARK_GLASS = GLASS.create_material("black").with_image("reflection/black/0")


class KitchenStyle(NamedTuple):
    """The materials shared by the units of one kitchen."""

    doors: SurfaceMaterial
    worktop: SurfaceMaterial
    handles: SurfaceMaterial
    tiles: SurfaceMaterial
    appliances: SurfaceMaterial


def sample_kitchen_style(rng: Random) -> KitchenStyle:
    doors = sample_material(rng, PAINTED_WOOD, PAINTED_WOOD, WOOD)
    return KitchenStyle(
        doors,
        sample_material(rng, MARBLE, MARBLE, WOOD),
        sample_material(rng, METAL),
        sample_material(rng, WALL_TILE),
        sample_material(rng, STEEL, ENAMEL),
    )


def build_counter(
    style: KitchenStyle, width: float, depth: float = UNIT_DEPTH, kind: str = "kitchen counter"
) -> ProceduralObject:
    obj = ProceduralObject("counter", kind, style.doors, clearance=_WORK_CLEARANCE)
    x = (-width / 2, width / 2)
    door_count = max(1, round(width / 0.48))
    obj.add_box(width - 0.01, depth - 0.1, 0.1, style.doors.scale_brightness(0.4))
    obj.add_box(width - 0.01, depth - 0.04, (0.1, 0.86), style.doors.scale_brightness(0.78))
    add_front_panels(obj, x, depth - 0.04, (0.1, 0.68), (door_count, 1), style.handles)
    add_front_panels(obj, x, depth - 0.04, (0.68, 0.855), (door_count, 1), style.handles)
    obj.add_box(width, depth, (0.86, COUNTER_HEIGHT), style.worktop)
    return obj


def build_wall_cabinet(style: KitchenStyle, width: float) -> ProceduralObject:
    obj = ProceduralObject("cabinet", "wall cabinet", style.doors, placement="on the wall")
    obj.add_box(width, 0.31, _WALL_CABINET_Z_SPAN, style.doors.scale_brightness(0.78))
    add_front_panels(
        obj, (-width / 2, width / 2), 0.31, _WALL_CABINET_Z_SPAN, (max(1, round(width / 0.48)), 1), style.handles
    )
    return obj


def build_backsplash(style: KitchenStyle, width: float) -> ProceduralObject:
    obj = ProceduralObject("backsplash", "tiled backsplash", style.tiles, placement="on the wall")
    obj.add_box(width, WALL_GAP / 2, (COUNTER_HEIGHT, _WALL_CABINET_Z_SPAN[0]))
    return obj


def add_faucet(obj: ProceduralObject, y: float, z: float, height: float) -> None:
    """Add a faucet that rises from (0, `y`, `z`) and extends along +y."""
    top = z + height
    path = [(y, z), (y, top - 0.04), (y + 0.05, top), (y + 0.13, top), (y + 0.16, top - 0.06)]
    for start, end in itertools.pairwise(path):
        obj.add_rod((0, *start), (0, *end), 0.015, CHROME.scale_brightness(0.8))
    for side in SIDES:
        obj.add_part(shapes.build_cylinder(0.02, (z, z + 0.05), 6), CHROME.scale_brightness(0.8), (0.09 * side, y, 0))


def build_kitchen_sink() -> ProceduralObject:
    obj = ProceduralObject("sink", "kitchen sink", STEEL.create_material("silver"))
    obj.add_box(0.72, 0.48, 0.012)
    obj.add_mirrored_boxes((0.015, 0.33), (0.1, 0.45), (0.01, 0.016), obj.finish.scale_brightness(0.5))
    add_faucet(obj, 0.05, 0.01, 0.32)
    return obj


def build_stove(rng: Random, style: KitchenStyle) -> ProceduralObject:
    obj = ProceduralObject("stove", "range cooker", style.appliances, "boxy", clearance=_WORK_CLEARANCE)
    obj.add_box(0.7, 0.57, COUNTER_HEIGHT - 0.01)
    obj.add_box(0.68, (0.04, 0.56), (COUNTER_HEIGHT - 0.01, COUNTER_HEIGHT + 0.005), BLACK)
    obj.add_box(0.7, 0.04, (COUNTER_HEIGHT - 0.01, 1.0))
    obj.add_image_panel((-0.28, 0.28), 0.575, (0.24, 0.64), _DARK_GLASS)
    obj.add_box(0.7, (0.56, 0.573), (0.15, 0.16), BLACK)
    obj.add_rod((-0.29, 0.6, 0.7), (0.29, 0.6, 0.7), 0.014, CHROME)
    for x in (-0.25, -0.13, 0.13, 0.25):
        obj.add_disk(0.024, (0.57, 0.6), (x, 0.81), BLACK, 6)
    burner = shapes.build_lathe([(0.095, 0), (0.085, 0.015), (0.05, 0.015)], 10)
    for x, y in ((-0.17, 0.17), (0.17, 0.17), (-0.17, 0.42), (0.17, 0.42)):
        obj.add_part(burner, CHROME.scale_brightness(0.6), (x, y, COUNTER_HEIGHT + 0.005))
    pot = shapes.build_lathe([(0.11, 0), (0.115, 0.12), (0.02, 0.15), (0.02, 0.175), (0, 0.175)])
    obj.add_part(pot, sample_material(rng, STEEL, ENAMEL), (0.17 * rng.choice(SIDES), 0.42, COUNTER_HEIGHT + 0.02))
    return obj


def build_range_hood() -> ProceduralObject:
    obj = ProceduralObject("range hood", "chimney hood", STEEL.create_material("silver"), "tapered", "on the wall")
    canopy = shapes.build_box((-0.35, 0.35), (0, 0.48), (1.66, 1.88))
    canopy.vertices[canopy.vertices[:, 2] > 1.8] *= (0.4, 0.55, 1)
    obj.add_part(canopy)
    obj.add_box(0.7, 0.48, (1.6, 1.66))
    obj.add_box(0.28, 0.26, (1.88, CEILING_HEIGHT - 0.01))
    return obj


def build_refrigerator(rng: Random, style: KitchenStyle) -> ProceduralObject:
    is_double = rng.random() < 0.4
    kind = "side-by-side refrigerator" if is_double else "fridge freezer"
    obj = ProceduralObject("refrigerator", kind, style.appliances, "tall", clearance=_WORK_CLEARANCE)
    half_width = 0.44 if is_double else 0.35
    obj.add_box(2 * half_width, 0.6, 1.85, obj.finish.scale_brightness(0.7))
    if is_double:
        obj.add_mirrored_boxes((0.005, half_width), (0.6, 0.66), (0.06, 1.85), radius=0.02)
        obj.add_mirrored_boxes((0.04, 0.065), (0.66, 0.7), (0.8, 1.5), CHROME.scale_brightness(0.6))
        obj.add_box((0.14, 0.34), (0.65, 0.665), (1.05, 1.38), BLACK)
        return obj
    for door_span, handle_span in (((0.06, 1.24), (0.75, 1.18)), ((1.255, 1.85), (1.31, 1.6))):
        obj.add_box(2 * half_width, (0.6, 0.66), door_span, radius=0.02)
        obj.add_box((half_width - 0.08, half_width - 0.055), (0.66, 0.7), handle_span, CHROME.scale_brightness(0.6))
    return obj


def build_microwave(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("microwave", "microwave oven", sample_material(rng, STEEL, ENAMEL), "boxy")
    obj.add_box(0.48, 0.34, 0.28)
    obj.add_image_panel((-0.1, 0.21), 0.344, (0.04, 0.24), _DARK_GLASS)
    obj.add_box((-0.21, -0.13), (0.33, 0.345), (0.19, 0.24), BLACK)
    obj.add_disk(0.028, (0.34, 0.355), (-0.17, 0.1), CHROME.scale_brightness(0.7), 8)
    return obj


def build_kettle(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("kettle", "electric kettle", sample_material(rng, STEEL, PLASTIC), "rounded")
    obj.add_part(shapes.build_lathe([(0.085, 0), (0.085, 0.08), (0.06, 0.19), (0.015, 0.21), (0, 0.235)], 10))
    obj.add_rod((0.06, 0, 0.11), (0.125, 0, 0.19), 0.015)
    for start, end in (((-0.05, 0, 0.19), (-0.13, 0, 0.18)), ((-0.13, 0, 0.18), (-0.09, 0, 0.04))):
        obj.add_rod(start, end, 0.012, BLACK)
    return obj


def build_laundry_machine(category: str, finish: SurfaceMaterial) -> ProceduralObject:
    """Return a front-loading appliance. `category` is "washing machine" or "dryer"."""
    obj = ProceduralObject(category, f"front-loading {category}", finish, "boxy", clearance=_WORK_CLEARANCE)
    obj.add_box(0.62, 0.58, 0.87, radius=0.02)
    obj.add_disk(0.235, (0.57, 0.6), (0, 0.41), CHROME.scale_brightness(0.85), 20)
    obj.add_disk(0.18, (0.6, 0.61), (0, 0.41), BLACK, 20)
    obj.add_disk(
        0.125,
        (0.61, 0.615),
        (0, 0.41),
        GLASS.create_material("blue" if category != "dryer" else "gray").scale_brightness(0.55),
    )
    obj.add_box(0.58, (0.57, 0.584), (0.715, 0.722), finish.scale_brightness(0.5))
    obj.add_box((-0.26, -0.09), (0.57, 0.585), (0.76, 0.82), BLACK)
    obj.add_disk(0.036, (0.58, 0.605), (0.02, 0.79), CHROME.scale_brightness(0.75), 10)
    obj.add_box((0.11, 0.27), (0.57, 0.586), (0.75, 0.83), finish.scale_brightness(0.85))
    return obj


def build_bottle(rng: Random, kind: str) -> ProceduralObject:
    obj = ProceduralObject("bottle", kind, sample_material(rng, PLASTIC), "cylindrical")
    obj.add_part(shapes.build_lathe([(0.055, 0), (0.055, 0.17), (0.02, 0.23)], 8))
    obj.add_part(shapes.build_lathe([(0.057, 0.05), (0.057, 0.11)], 8), WHITE)
    obj.add_part(shapes.build_cylinder(0.023, (0.23, 0.27), 6), WHITE)
    return obj


def build_ironing_board(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("ironing board", "folding ironing board", sample_material(rng, FABRIC), "oval")
    obj.add_part(shapes.build_cylinder(0.6, (0.82, 0.85), 16, stretch=0.3))
    for side in SIDES:
        for y in (-0.1, 0.1):
            obj.add_rod((0.42 * side, 1.5 * y, 0), (-0.3 * side, y, 0.82), 0.012, CHROME)
    obj.add_part(
        shapes.build_lathe([(0.11, 0.85), (0.1, 0.89), (0.05, 0.95), (0, 0.96)], 6, stretch=0.55), WHITE, (0.3, 0, 0)
    )
    return obj
