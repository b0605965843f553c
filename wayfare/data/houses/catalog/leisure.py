"""Screens, fireplaces, instruments, games and exercise machines."""

import math
from random import Random

from wayfare.data.houses import shapes
from wayfare.data.houses.catalog.storage import FRONT_CLEARANCE
from wayfare.data.houses.materials import (
    BLACK,
    BRICK,
    CHROME,
    GLASS,
    LEATHER,
    MARBLE,
    PAINTED_WOOD,
    PLASTIC,
    UPHOLSTERY,
    WHITE,
    WOOD,
    MaterialPalette,
    sample_material,
)
from wayfare.data.houses.objects import SIDES, ProceduralObject

_GYM_FRAME = MaterialPalette("metal", ("black", "gray", "silver", "red"))


def _build_screen(rng: Random, category: str, kind: str, width: float, stand_height: float) -> ProceduralObject:
    obj = ProceduralObject(category, kind, BLACK)
    half_width = width / 2
    top = stand_height + 0.58 * width
    obj.add_box(0.35 * width, (-0.08, 0.1), 0.015)
    obj.add_box(0.07, (-0.03, 0.0), stand_height + 0.1)
    obj.add_box(width, 0.035, (stand_height, top))
    is_on = rng.random() < (0.8 if category == "monitor" else 0.3)
    image = GLASS.create_material("black").with_image(
        "landscape/blue/0" if is_on else "reflection/black/0", glows=is_on
    )
    obj.add_image_panel((0.02 - half_width, half_width - 0.02), 0.039, (stand_height + 0.025, top - 0.02), image)
    return obj


def build_television(rng: Random) -> ProceduralObject:
    return _build_screen(rng, "tv", "flat-screen tv", rng.uniform(1.05, 1.35), 0.07)


def build_monitor(rng: Random) -> ProceduralObject:
    return _build_screen(rng, "monitor", "computer monitor", 0.58, 0.12)


def build_keyboard(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("keyboard", "computer keyboard", PLASTIC.create_material(rng.choice(("black", "white"))))
    obj.add_box(0.42, 0.14, 0.015)
    for y in (0.015, 0.055, 0.095):
        obj.add_box(0.39, (y, y + 0.03), (0.015, 0.022), obj.finish.blend_with_white(0.15).scale_brightness(0.85))
    return obj


def build_fireplace(rng: Random) -> ProceduralObject:
    obj = ProceduralObject(
        "fireplace", "open fireplace", sample_material(rng, BRICK, MARBLE), clearance=0.9, light_position=(0, 0.5, 0.35)
    )
    obj.add_mirrored_boxes((0.4, 0.68), 0.34, 0.8)
    obj.add_box(1.36, 0.34, (0.8, 1.1))
    obj.add_box(0.8, 0.34, 0.1, BLACK)
    obj.add_box(1.5, 0.4, (1.1, 1.17), sample_material(rng, WOOD, PAINTED_WOOD))
    obj.add_image_panel((-0.4, 0.4), 0.22, (0.1, 0.8), BLACK.with_image("fire/orange/0", glows=True))
    return obj


def build_piano(rng: Random) -> ProceduralObject:
    finish = rng.choice((PAINTED_WOOD.create_material("black"), sample_material(rng, WOOD)))
    obj = ProceduralObject("piano", "upright piano", finish, "boxy", clearance=FRONT_CLEARANCE)
    obj.add_box(1.42, 0.33, 1.2)
    obj.add_box(1.46, 0.36, (1.2, 1.23))
    obj.add_box(1.42, (0.33, 0.58), (0.62, 0.71))
    obj.add_mirrored_boxes((0.65, 0.71), (0.5, 0.56), 0.62)
    obj.add_mirrored_boxes((0.65, 0.71), (0.33, 0.58), (0.71, 0.78))
    obj.add_box(1.3, (0.4, 0.57), (0.71, 0.735), WHITE)
    for key in range(35):
        if key % 7 not in (2, 6):
            x = key * 0.036 - 0.62
            obj.add_box((x, x + 0.02), (0.4, 0.51), (0.735, 0.75), BLACK)
    obj.add_box(0.42, (0.33, 0.345), (0.86, 1.12), WHITE)
    return obj


def build_pool_table(rng: Random) -> ProceduralObject:
    cloth = UPHOLSTERY.create_material(rng.choice(("green", "green", "blue", "red")))
    obj = ProceduralObject("pool table", "billiard table", cloth)
    frame = sample_material(rng, WOOD)
    obj.add_box(2.0, (-0.5, 0.5), (0.7, 0.78))
    obj.add_box(2.1, (-0.55, 0.55), (0.56, 0.72), frame)
    obj.add_mirrored_boxes((1.0, 1.1), (-0.6, 0.6), (0.7, 0.82), frame)
    for side in SIDES:
        obj.add_box(2.0, (0.5 * side, 0.6 * side), (0.7, 0.82), frame)
        obj.add_mirrored_boxes((0.8, 0.97), (0.33 * side, 0.5 * side), 0.56, frame)
        for x in (-0.98, 0.0, 0.98):
            obj.add_part(shapes.build_cylinder(0.06, (0.78, 0.823), 8), BLACK, (x, 0.5 * side, 0))
    for color in ("white", "black", "red", "yellow", "orange", "blue", "purple"):
        obj.add_part(
            shapes.build_sphere(0.032, 6),
            PLASTIC.create_material(color),
            (rng.uniform(-0.85, 0.85), rng.uniform(-0.4, 0.2), 0.78),
        )
    obj.add_rod((-0.8, 0.3, 0.795), (0.6, 0.4, 0.795), 0.01, WOOD.create_material("light brown"))
    return obj


def build_dartboard() -> ProceduralObject:
    obj = ProceduralObject("dartboard", "dartboard", BLACK, "round", "on the wall", clearance=0.5)
    rings = ((0.23, "black"), (0.175, "red"), (0.16, "black"), (0.11, "green"), (0.095, "beige"), (0.02, "red"))
    for index, (radius, color) in enumerate(rings):
        obj.add_disk(radius, (0, 0.03 + 0.003 * index), (0, 0.23), PLASTIC.create_material(color))
    return obj


def build_treadmill(rng: Random) -> ProceduralObject:
    """Return a treadmill with its console at the back. The deck is higher than the navmesh's maximum climb."""
    obj = ProceduralObject("treadmill", "electric treadmill", sample_material(rng, _GYM_FRAME), "long", clearance=0.5)
    obj.add_legs(0.74, 1.7, 0.12, BLACK)
    obj.add_box(0.74, 1.7, (0.11, 0.24))
    obj.add_box(0.52, (0.3, 1.68), (0.24, 0.25), BLACK)
    obj.add_box(0.74, 0.34, (0.2, 0.34), radius=0.04)
    for side in SIDES:
        obj.add_rod((0.34 * side, 0.15, 0.25), (0.34 * side, 0.3, 1.15), 0.035)
        obj.add_rod((0.34 * side, 0.28, 1.05), (0.34 * side, 0.8, 1.0), 0.025, BLACK)
    tilt = shapes.build_rotation_matrix(0, 0.6)
    obj.add_part(shapes.build_box((-0.37, 0.37), (0, 0.06), (0, 0.32)).apply_transform((0, 0.3, 1.1), tilt), BLACK)
    display = PLASTIC.create_material("blue")._replace(is_emissive=True)
    obj.add_part(
        shapes.build_box((-0.16, 0.16), (0.06, 0.065), (0.09, 0.26)).apply_transform((0, 0.3, 1.1), tilt), display
    )
    return obj


def build_exercise_bike(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("exercise bike", "spin bike", sample_material(rng, _GYM_FRAME), "upright", clearance=0.5)
    obj.add_mirrored_boxes((0.4, 0.47), (-0.25, 0.25), 0.06, BLACK)
    obj.add_disk(0.25, (-0.03, 0.03), (0.27, 0.33), BLACK)
    obj.add_disk(0.15, (-0.05, 0.05), (0.27, 0.33), CHROME)
    obj.add_disk(0.13, (-0.06, 0.06), (-0.12, 0.32))
    frame = ((-0.44, 0.05, 0.44, 0.05), (-0.08, 0.05, -0.3, 0.9), (0.44, 0.05, 0.24, 1.05), (-0.18, 0.45, 0.3, 0.75))
    for x0, z0, x1, z1 in frame:
        obj.add_rod((x0, 0, z0), (x1, 0, z1), 0.038)
    obj.add_box((-0.44, -0.16), (-0.09, 0.09), (0.89, 0.96), BLACK, 0.035)
    obj.add_rod((0.24, -0.22, 1.05), (0.24, 0.22, 1.05), 0.02, BLACK)
    for side in SIDES:
        obj.add_rod((0.24, 0.22 * side, 1.05), (0.46, 0.2 * side, 1.17), 0.02, BLACK)
    return obj


def build_weight_bench(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("weight bench", "bench press", sample_material(rng, LEATHER), "long", clearance=0.5)
    frame = sample_material(rng, _GYM_FRAME)
    obj.add_box(0.3, (0.15, 1.35), (0.4, 0.48), radius=0.035)
    obj.add_mirrored_boxes((0.42, 0.48), (0.2, 0.26), 1.1, frame)
    obj.add_box(0.9, (0.2, 0.26), (0.34, 0.4), frame)
    obj.add_box(0.3, (1.2, 1.26), 0.4, frame)
    obj.add_rod((-0.75, 0.28, 1.08), (0.75, 0.28, 1.08), 0.016, CHROME)
    for side in SIDES:
        for radius, x in ((0.22, 0.56), (0.16, 0.61)):
            orientation = shapes.build_rotation_matrix(1, side * math.pi / 2)
            obj.add_part(
                shapes.build_cylinder(radius, (x, x + 0.04), 14).apply_transform((0, 0.28, 1.08), orientation), BLACK
            )
    return obj


def build_dumbbell_rack(rng: Random) -> ProceduralObject:
    obj = ProceduralObject(
        "dumbbell rack", "two-tier dumbbell rack", sample_material(rng, _GYM_FRAME), "low", clearance=FRONT_CLEARANCE
    )
    obj.add_legs(1.06, 0.36, 0.75)
    for z in (0.35, 0.75):
        obj.add_box(1.0, (0.04, 0.32), (z - 0.03, z))
        for x in (-0.35, -0.12, 0.12, 0.35):
            obj.add_rod((x, 0.05, z + 0.065), (x, 0.31, z + 0.065), 0.014, CHROME)
            for y in (0.02, 0.26):
                obj.add_disk(0.07, (y, y + 0.08), (x, z + 0.062), BLACK, 6)
    return obj


def build_exercise_ball(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("ball", "exercise ball", sample_material(rng, PLASTIC), "round")
    obj.add_part(shapes.build_sphere(0.3, 16))
    return obj
