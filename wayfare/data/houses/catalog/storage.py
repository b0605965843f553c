"""Cupboards, drawers, shelves and containers."""

import itertools
from random import Random

import numpy as np

from wayfare.data.houses import shapes
from wayfare.data.houses.materials import (
    BLACK,
    CARDBOARD,
    CHROME,
    FABRIC,
    METAL,
    PAINTED_WOOD,
    PAPER,
    PLASTIC,
    STEEL,
    UPHOLSTERY,
    WICKER,
    WOOD,
    SurfaceMaterial,
    sample_material,
)
from wayfare.data.houses.objects import ProceduralObject
from wayfare.data.houses.shapes import Span

FRONT_CLEARANCE = 0.7
"""Clearance in meters in front of objects that are opened or operated."""
_SEAM = 0.007


def add_front_panels(
    obj: ProceduralObject, x: Span, y: float, z: Span, grid: tuple[int, int], handle: SurfaceMaterial
) -> None:
    """Add a `grid` of (columns, rows) front panels to a cabinet. Wide panels are drawers, and others are doors."""
    columns = list(itertools.pairwise(np.linspace(*x, grid[0] + 1).tolist()))
    for (index, (left, right)), (low, high) in itertools.product(
        enumerate(columns), itertools.pairwise(np.linspace(*z, grid[1] + 1).tolist())
    ):
        obj.add_box((left + _SEAM, right - _SEAM), (y, y + 0.018), (low + _SEAM, high - _SEAM))
        front = y + 0.03
        if right - left > 1.3 * (high - low):
            center_x = (left + right) / 2
            handle_z = (low + high) / 2
            obj.add_rod((center_x - 0.07, front, handle_z), (center_x + 0.07, front, handle_z), 0.01, handle)
            continue
        inset = shapes.build_grid_plane(1, 1, y + 0.021, (left + 0.075, right - 0.075), (low + 0.075, high - 0.075))
        obj.add_part(inset, obj.finish.scale_brightness(0.92), casts_shadow=False)
        edge = left + 0.04 if index % 2 else right - 0.04
        handle_z = min(max(1.05, low + 0.13), high - 0.13)
        obj.add_rod((edge, front, handle_z - 0.07), (edge, front, handle_z + 0.07), 0.01, handle)


def _build_cabinet(
    rng: Random, category: str, kind: str, size: shapes.Point, grid: tuple[int, int]
) -> ProceduralObject:
    width, depth, height = size
    shape = "tall" if height > 1.3 * width else "long" if width > 1.7 * height else "boxy"
    obj = ProceduralObject(
        category, kind, sample_material(rng, WOOD, WOOD, PAINTED_WOOD), shape, clearance=FRONT_CLEARANCE
    )
    leg_height = 0.13 if height < 1.2 and rng.random() < 0.6 else 0.0
    if leg_height:
        obj.add_legs(width, depth - 0.03, leg_height)
    obj.add_box(width - 0.02, depth - 0.04, (leg_height, height - 0.03), obj.finish.scale_brightness(0.75))
    obj.add_box(width, depth, (height - 0.03, height))
    inner_half_width = width / 2 - 0.015
    add_front_panels(
        obj,
        (-inner_half_width, inner_half_width),
        depth - 0.04,
        (max(leg_height, 0.05), height - 0.035),
        grid,
        sample_material(rng, METAL),
    )
    return obj


def build_nightstand(rng: Random) -> ProceduralObject:
    obj = _build_cabinet(rng, "nightstand", "bedside table", (0.46, 0.4, 0.55), (1, 2))
    obj.clearance = 0.4
    return obj


def build_dresser(rng: Random) -> ProceduralObject:
    if rng.random() < 0.5:
        return _build_cabinet(rng, "dresser", "chest of drawers", (0.8, 0.46, 1.1), (1, 4))
    return _build_cabinet(rng, "dresser", "double dresser", (1.25, 0.46, 0.82), (2, 3))


def build_wardrobe(rng: Random) -> ProceduralObject:
    door_count = rng.choice((2, 3))
    return _build_cabinet(
        rng,
        "wardrobe",
        ("two-door wardrobe", "three-door wardrobe")[door_count - 2],
        (door_count / 2, 0.58, 2.05),
        (door_count, 1),
    )


def build_sideboard(rng: Random) -> ProceduralObject:
    door_count = rng.choice((2, 3, 4))
    return _build_cabinet(rng, "cabinet", "sideboard", (0.41 * door_count, 0.42, 0.85), (door_count, 1))


def build_cupboard(rng: Random) -> ProceduralObject:
    return _build_cabinet(rng, "cabinet", "cupboard", (0.75, 0.42, 1.85), (2, 2))


def build_filing_cabinet(rng: Random) -> ProceduralObject:
    return _build_cabinet(rng, "cabinet", "filing cabinet", (0.48, 0.5, 1.05), (1, 3))


def build_tv_stand(rng: Random) -> ProceduralObject:
    return _build_cabinet(rng, "tv stand", "media console", (rng.uniform(1.4, 1.7), 0.4, 0.5), (3, 1))


def build_vanity(rng: Random) -> ProceduralObject:
    return _build_cabinet(rng, "cabinet", "bathroom vanity", (rng.uniform(0.75, 1.0), 0.5, 0.78), (2, 1))


def build_bookshelf(rng: Random) -> ProceduralObject:
    rows = rng.choice((3, 5, 5, 6))
    width = rng.uniform(0.8, 1.1)
    depth = 0.3
    obj = ProceduralObject(
        "bookshelf", "bookcase", sample_material(rng, WOOD, WOOD, PAINTED_WOOD), "tall" if rows > 3 else "low"
    )
    obj.clearance = FRONT_CLEARANCE
    inner_half_width = width / 2 - 0.03
    pitch = 0.34
    obj.add_mirrored_boxes((inner_half_width, width / 2), depth, rows * pitch + 0.08)
    obj.add_part(
        shapes.build_grid_plane(1, 1, 0.01, (-inner_half_width, inner_half_width), (0, rows * pitch + 0.05)),
        obj.finish.scale_brightness(0.6),
    )
    obj.add_box(2 * inner_half_width, depth - 0.01, 0.08)
    for row in range(rows):
        z = 0.08 + row * pitch
        obj.add_box(2 * inner_half_width, depth, (z + pitch - 0.03, z + pitch))
        books_width = 2 * inner_half_width * rng.choice((1, 1, rng.uniform(0.5, 0.9)))
        left = rng.choice((-inner_half_width, inner_half_width - books_width))
        obj.add_box(
            (left, left + books_width),
            (0.03, 0.25),
            (z, z + 0.25),
            PAPER.create_material("beige").scale_brightness(0.6),
        )
        start = rng.random()
        spines = PAPER.create_material("red").with_image(f"spines/red/{rng.randrange(3)}")
        obj.add_image_panel((left, left + books_width), 0.254, (z, z + 0.25), spines, (start, start + books_width))
    return obj


def build_shelving(rng: Random) -> ProceduralObject:
    obj = ProceduralObject(
        "shelf", "shelving unit", sample_material(rng, STEEL, METAL, WOOD), "tall", clearance=FRONT_CLEARANCE
    )
    width = rng.uniform(0.85, 1.2)
    depth = 0.4
    obj.add_legs(width + 0.04, depth, 1.8)
    for z in (0.25, 0.75, 1.25, 1.77):
        obj.add_box(width, depth, (z, z + 0.03))
        x = 0.07 - width / 2
        while z < 1.5:
            right = x + rng.uniform(0.2, 0.36)
            if right >= width / 2 - 0.06:
                break
            contents = sample_material(rng, CARDBOARD, CARDBOARD, WICKER, PLASTIC)
            obj.add_box((x, right), (0.05, depth - 0.03), (z + 0.03, z + rng.uniform(0.18, 0.36)), contents)
            x = right + rng.uniform(0.02, 0.12)
    return obj


def build_clothes_rack(rng: Random) -> ProceduralObject:
    obj = ProceduralObject(
        "clothes rack", "garment rack", sample_material(rng, METAL, WOOD), "tall", clearance=FRONT_CLEARANCE
    )
    half_width = rng.uniform(0.5, 0.7)
    obj.add_mirrored_boxes((half_width - 0.03, half_width), 0.5, 1.9)
    obj.add_box(2 * half_width, 0.5, (1.9, 1.93))
    obj.add_box(2 * half_width - 0.06, 0.5, (0.24, 0.27))
    obj.add_rod((-half_width, 0.25, 1.78), (half_width, 0.25, 1.78), 0.014, CHROME)
    for x in np.arange(0.12 - half_width, half_width - 0.08, 0.115).tolist():
        length = rng.uniform(0.65, 1.15)
        garment = shapes.build_lathe([(0.05, 1.7 - length), (0.04, 1.4), (0.045, 1.62), (0.008, 1.72)], 6, stretch=5)
        obj.add_part(
            garment.apply_transform((x, 0.25, 0), shapes.build_rotation_matrix(2, rng.uniform(-0.2, 0.2))),
            sample_material(rng, FABRIC, UPHOLSTERY),
        )
        obj.add_rod((x, 0.25, 1.7), (x, 0.25, 1.8), 0.005, BLACK)
    return obj


def build_carton(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("box", "storage box", sample_material(rng, CARDBOARD, CARDBOARD, PLASTIC), "boxy")
    width = rng.uniform(0.42, 0.6)
    depth = rng.uniform(0.35, 0.45)
    height = rng.uniform(0.44, 0.55)
    obj.add_box(width - 0.02, (0.01, depth - 0.01), height - 0.06)
    obj.add_box(width, depth, (height - 0.07, height), obj.finish.scale_brightness(0.88))
    obj.add_box(0.11, (depth - 0.02, depth - 0.005), (height - 0.17, height - 0.13), BLACK)
    return obj


def build_basket(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("basket", "laundry basket", sample_material(rng, WICKER, WICKER, PLASTIC), "round")
    obj.add_part(shapes.build_lathe([(0.17, 0), (0.22, 0.5), (0.2, 0.5), (0.19, 0.4), (0, 0.4)]))
    for x, y in ((-0.07, 0.02), (0.07, 0.05), (0.01, -0.07)):
        obj.add_part(shapes.build_sphere(0.11, 6), sample_material(rng, FABRIC), (x, y, rng.uniform(0.33, 0.39)))
    return obj


def build_trash_can(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("trash can", "pedal bin", sample_material(rng, STEEL, PLASTIC), "cylindrical")
    radius = rng.uniform(0.13, 0.17)
    height = rng.uniform(0.44, 0.6)
    obj.add_part(
        shapes.build_lathe([(radius, 0.03), (radius, height - 0.04), (0.7 * radius, height), (0, height + 0.01)])
    )
    for z in (0.0, height - 0.07):
        obj.add_part(shapes.build_lathe([(radius + 0.004, z), (radius + 0.004, z + 0.03)]), BLACK)
    obj.add_box(0.08, (radius - 0.01, radius + 0.04), (0.01, 0.03), BLACK)
    return obj
