"""Seats and beds. All are higher than the navmesh's maximum climb."""

import math
from random import Random

from wayfare.data.houses import shapes
from wayfare.data.houses.materials import (
    BLACK,
    CHROME,
    FABRIC,
    LEATHER,
    LINEN,
    METAL,
    PAINTED_WOOD,
    PLASTIC,
    UPHOLSTERY,
    WOOD,
    sample_material,
)
from wayfare.data.houses.objects import SIDES, ProceduralObject

SEAT_HEIGHT = 0.47
MATTRESS_HEIGHT = 0.56


def _build_upholstered_seat(rng: Random, category: str, kind: str, seat_count: int) -> ProceduralObject:
    is_rounded = rng.random() < 0.5
    obj = ProceduralObject(
        category, kind, sample_material(rng, UPHOLSTERY, UPHOLSTERY, LEATHER), "rounded" if is_rounded else "boxy"
    )
    seat_width = rng.uniform(0.56, 0.64)
    depth = 0.88 if seat_count > 1 else 0.78
    arm_width, radius = (0.2, 0.095) if is_rounded else (0.14, 0.03)
    half_width = seat_count * seat_width / 2
    obj.add_legs(2 * half_width + 2 * arm_width - 0.04, depth, 0.12, sample_material(rng, WOOD))
    obj.add_box(2 * half_width, (0.02, depth - 0.03), (0.1, 0.32), obj.finish.scale_brightness(0.85))
    obj.add_box(2 * half_width + arm_width, 0.2, (0.1, 0.78), radius=radius)
    obj.add_mirrored_boxes(
        (half_width, half_width + arm_width), (0.01, depth), (0.1, rng.uniform(0.6, 0.68)), radius=radius
    )
    for index in range(seat_count):
        x = (index * seat_width - half_width, (index + 1) * seat_width - half_width)
        obj.add_box(x, (0.2, depth), (0.31, SEAT_HEIGHT), radius=0.05)
        back = shapes.build_box(x, (0, 0.17), (0, 0.44), 0.07)
        obj.add_part(back.apply_transform((0, 0.18, 0.44), shapes.build_rotation_matrix(0, 0.2)))
    return obj


def build_sofa(rng: Random, seat_count: int) -> ProceduralObject:
    return _build_upholstered_seat(rng, "sofa", "loveseat" if seat_count == 2 else "three-seat sofa", seat_count)


def build_armchair(rng: Random) -> ProceduralObject:
    return _build_upholstered_seat(rng, "chair", "armchair", 1)


def build_cushion(rng: Random) -> ProceduralObject:
    is_square = rng.random() < 0.6
    obj = ProceduralObject(
        "cushion", "throw cushion", sample_material(rng, FABRIC), "square" if is_square else "rectangular"
    )
    half_width, height = (0.19, 0.38) if is_square else (0.23, 0.29)
    obj.add_part(
        shapes.build_box((-half_width, half_width), (0, 0.13), (0, height), 0.065).apply_transform(
            (0, 0, 0), shapes.build_rotation_matrix(0, 0.35)
        )
    )
    return obj


def build_dining_chair(rng: Random) -> ProceduralObject:
    style = rng.choice(("slat-backed", "ladder-backed", "rounded"))
    if style == "rounded":
        obj = ProceduralObject("chair", "dining chair", sample_material(rng, UPHOLSTERY, LEATHER, PLASTIC), style)
        obj.add_legs(0.46, 0.48, 0.41, sample_material(rng, WOOD, METAL), splay=0.04)
        obj.add_box(0.45, (0.04, 0.48), (0.39, SEAT_HEIGHT), radius=0.04)
        obj.add_part(
            shapes.build_box((-0.22, 0.22), (0, 0.06), (0, 0.48), 0.03).apply_transform(
                (0, 0.06, 0.42), shapes.build_rotation_matrix(0, 0.12)
            )
        )
        return obj
    obj = ProceduralObject("chair", "dining chair", sample_material(rng, WOOD, WOOD, PAINTED_WOOD), style)
    obj.add_mirrored_boxes((0.18, 0.22), 0.04, 0.94)
    obj.add_mirrored_boxes((0.18, 0.22), (0.4, 0.44), 0.43)
    obj.add_box(0.45, (0.01, 0.46), (0.42, SEAT_HEIGHT))
    for z in (0.58, 0.72, 0.86) if style == "ladder-backed" else (0.86,):
        obj.add_box(0.36, (0.008, 0.032), (z, z + 0.07))
    for x in (-0.1, 0.0, 0.1) if style == "slat-backed" else ():
        obj.add_box((x - 0.02, x + 0.02), (0.012, 0.028), (SEAT_HEIGHT, 0.86))
    return obj


def build_office_chair(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("chair", "office chair", sample_material(rng, LEATHER, UPHOLSTERY), "high-backed")
    for spoke in range(5):
        x = 0.27 * math.sin(spoke * math.tau / 5)
        y = 0.27 * math.cos(spoke * math.tau / 5)
        obj.add_rod((0, 0, 0.12), (x, y, 0.06), 0.02, BLACK)
        obj.add_part(shapes.build_sphere(0.03, 4), BLACK, (x, y, 0))
    obj.add_rod((0, 0, 0.1), (0, 0, 0.43), 0.028, CHROME)
    obj.add_box(0.5, (-0.23, 0.26), (0.42, 0.51), radius=0.045)
    obj.add_box(0.46, (-0.29, -0.21), (0.56, 1.1), radius=0.04)
    obj.add_box(0.08, (-0.3, -0.24), (0.42, 0.7), BLACK)
    obj.add_mirrored_boxes((0.25, 0.29), (-0.14, 0.16), (0.66, 0.69), BLACK)
    obj.add_mirrored_boxes((0.25, 0.28), (-0.02, 0.03), (0.45, 0.66), BLACK)
    return obj


def build_stool(rng: Random) -> ProceduralObject:
    is_round = rng.random() < 0.6
    obj = ProceduralObject(
        "stool", "bar stool", sample_material(rng, WOOD, LEATHER, PLASTIC), "round" if is_round else "square"
    )
    frame = sample_material(rng, METAL)
    obj.add_legs(0.42, 0.42, 0.64, frame, splay=0.06)
    for y in (0.075, 0.345):
        obj.add_rod((-0.135, y, 0.27), (0.135, y, 0.27), 0.01, frame)
    if is_round:
        obj.add_part(shapes.build_cylinder(0.19, (0.63, 0.69)), offset=(0, 0.21, 0))
    else:
        obj.add_box(0.35, (0.035, 0.385), (0.63, 0.69))
    return obj


def build_bench(rng: Random) -> ProceduralObject:
    finish = sample_material(rng, WOOD, UPHOLSTERY, LEATHER)
    is_padded = finish.material != "wood"
    obj = ProceduralObject("bench", "padded bench" if is_padded else "wooden bench", finish)
    width = rng.uniform(0.95, 1.25)
    obj.add_legs(width, 0.38, 0.42, sample_material(rng, WOOD, METAL) if is_padded else None)
    obj.add_box(width, 0.38, (0.36 if is_padded else 0.42, SEAT_HEIGHT), radius=0.04 if is_padded else 0.0)
    return obj


def build_bed(rng: Random, width: float) -> ProceduralObject:
    """Return a bed. Its attributes describe the bedspread, which is most of its visible area."""
    obj = ProceduralObject(
        "bed", "double bed" if width > 1.2 else "single bed", sample_material(rng, FABRIC), clearance=0.7
    )
    frame = sample_material(rng, WOOD, WOOD, PAINTED_WOOD, UPHOLSTERY)
    half_width = width / 2
    length = 2.05
    headboard_height = rng.uniform(1.05, 1.25)
    if frame.material == "fabric":
        for panel in range(3):
            x = -half_width - 0.04 + panel * (width + 0.08) / 3
            obj.add_box((x, x + (width + 0.08) / 3), 0.1, (0.1, headboard_height), frame, 0.04)
    else:
        obj.add_mirrored_boxes((half_width - 0.03, half_width + 0.04), 0.08, headboard_height, frame)
        obj.add_box(width, (0.02, 0.06), (0.3, headboard_height - 0.1), frame.scale_brightness(0.88))
        obj.add_box(width + 0.08, 0.09, (headboard_height - 0.1, headboard_height + 0.01), frame)
        if rng.random() < 0.4:
            obj.add_box(width + 0.08, (length, length + 0.05), (0.1, 0.68), frame)
    obj.add_legs(width, length, 0.14, frame)
    obj.add_box(width + 0.02, (0.06, length), (0.12, 0.32), frame)
    obj.add_box(width - 0.02, (0.08, length - 0.03), (0.3, MATTRESS_HEIGHT - 0.02), LINEN, 0.06)
    obj.add_box(width + 0.08, (0.72, length + 0.02), (0.26, MATTRESS_HEIGHT + 0.02), radius=0.09)
    obj.add_box(width + 0.1, (0.66, 0.92), (0.3, MATTRESS_HEIGHT + 0.04), LINEN, 0.08)
    if rng.random() < 0.5:
        obj.add_box(width + 0.11, (1.5, 1.88), (0.23, MATTRESS_HEIGHT + 0.04), obj.finish.scale_brightness(0.65), 0.09)
    pillow = shapes.build_box((-0.31, 0.31), (0, 0.42), (0, 0.15), 0.075)
    for x in [side * width / 4 for side in SIDES] if width > 1.2 else [0.0]:
        obj.add_part(
            pillow.apply_transform((x, 0.08, MATTRESS_HEIGHT + 0.17), shapes.build_rotation_matrix(0, -0.55)), LINEN
        )
    return obj
