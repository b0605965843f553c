"""Lamps, plants, textiles, wall decorations and ornaments."""

import math
from random import Random

import numpy as np

from wayfare.data.houses import shapes
from wayfare.data.houses.floor_plan import CEILING_HEIGHT
from wayfare.data.houses.materials import (
    BLACK,
    CANVAS,
    CERAMIC,
    FABRIC,
    GLASS,
    METAL,
    PAINTED_WOOD,
    PAPER,
    PLASTIC,
    WHITE,
    WICKER,
    WOOD,
    MaterialPalette,
    SurfaceMaterial,
    sample_material,
)
from wayfare.data.houses.objects import SIDES, ProceduralObject

RUG_THICKNESS = 0.008
_LAMPSHADE_PALETTE = MaterialPalette("fabric", ("white", "white", "beige", "beige", "yellow"))
_FOLIAGE = SurfaceMaterial("foliage", "green", "plain", (74, 136, 62))
_BULB = SurfaceMaterial("glass", "white", "plain", (255, 252, 238), is_emissive=True)
_GOLDEN_ANGLE = 2.39996


def _build_lampshade(rng: Random, kind: str, radius: float, z: shapes.Span) -> ProceduralObject:
    """Return an emissive lampshade. The lamp's attributes describe the shade, not the stand."""
    is_conical = rng.random() < 0.6
    shade = (
        sample_material(rng, _LAMPSHADE_PALETTE).blend_with_white(0.3).scale_brightness(1.06)._replace(is_emissive=True)
    )
    obj = ProceduralObject(
        "lamp", kind, shade, "conical" if is_conical else "cylindrical", light_position=(0, 0, sum(z) / 2)
    )
    profile = [(radius, z[0]), (radius * (0.6 if is_conical else 1), z[1])]
    obj.add_part(shapes.build_lathe(profile), casts_shadow=False)
    obj.add_part(shapes.build_lathe(profile[::-1]), _BULB, casts_shadow=False)
    return obj


def build_table_lamp(rng: Random) -> ProceduralObject:
    obj = _build_lampshade(rng, "table lamp", 0.15, (0.28, 0.5))
    base = [(0.05, 0), (rng.uniform(0.04, 0.09), 0.1), (0.02, 0.22), (0.012, 0.3)]
    obj.add_part(shapes.build_lathe(base, 8), sample_material(rng, CERAMIC, METAL), casts_shadow=False)
    return obj


def build_floor_lamp(rng: Random) -> ProceduralObject:
    obj = _build_lampshade(rng, "floor lamp", 0.21, (1.35, 1.65))
    stand = sample_material(rng, METAL, WOOD)
    if rng.random() < 0.5:
        obj.add_part(shapes.build_lathe([(0.15, 0), (0.15, 0.025), (0, 0.04)]), stand)
        obj.add_rod((0, 0, 0), (0, 0, 1.45), 0.015, stand)
    else:
        for angle in (0, math.tau / 3, -math.tau / 3):
            obj.add_rod((0.19 * math.sin(angle), 0.19 * math.cos(angle), 0), (0, 0, 1.4), 0.015, stand)
    return obj


def build_pendant(rng: Random) -> ProceduralObject:
    obj = ProceduralObject(
        "lamp",
        "pendant lamp",
        sample_material(rng, METAL, WICKER),
        "domed",
        "on the ceiling",
        light_position=(0, 0, 1.7),
    )
    dome = [(0.24, 1.75), (0.2, 1.87), (0.1, 1.96), (0, 1.98)]
    obj.add_part(shapes.build_lathe(dome), casts_shadow=False)
    obj.add_part(shapes.build_lathe(dome[::-1]), _BULB, casts_shadow=False)
    obj.add_rod((0, 0, 1.97), (0, 0, CEILING_HEIGHT), 0.007, BLACK)
    return obj


def build_ceiling_light(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("light", "ceiling light", _BULB, "round", "on the ceiling")
    top = (0, 0, CEILING_HEIGHT)
    radius = rng.uniform(0.16, 0.22)
    obj.add_part(
        shapes.build_lathe([(0, -0.11), (0.65 * radius, -0.09), (radius, -0.03)]), offset=top, casts_shadow=False
    )
    rim = [(radius, -0.03), (radius + 0.02, -0.03), (radius + 0.02, 0)]
    obj.add_part(shapes.build_lathe(rim), sample_material(rng, METAL), top, casts_shadow=False)
    return obj


def build_plant(rng: Random, height: float) -> ProceduralObject:
    """Return a potted plant. `height` is in meters: at least 0.7 for a floor plant, and less for a table plant."""
    shape = rng.choice(("bushy", "spiky"))
    obj = ProceduralObject("plant", "potted plant" if height < 0.7 else "floor plant", _FOLIAGE, shape)
    pot_height = 0.3 * height
    radius = 0.06 + 0.09 * height
    profile = [(0.72 * radius, 0), (radius, pot_height), (0.88 * radius, pot_height)]
    obj.add_part(shapes.build_lathe(profile, 10), sample_material(rng, CERAMIC, CERAMIC, WICKER))
    obj.add_part(
        shapes.build_lathe([profile[-1], (0, 0.9 * pot_height)], 10),
        WOOD.create_material("dark brown").scale_brightness(0.6),
    )
    leaves = []
    count = round(6 + height * (26 if shape == "bushy" else 10))
    for index in range(count):
        fraction = index / count
        if shape == "bushy":
            blade = shapes.build_leaf((0.1 + 0.15 * height) * rng.uniform(0.8, 1.1), 0.05 + 0.08 * height)
            pitch = rng.uniform(-0.3, 0.5) + fraction**2
            z = pot_height * 1.25 + fraction * 0.48 * height
        else:
            blade = shapes.build_leaf(height * (0.4 + 0.33 * fraction), 0.03 + 0.05 * height)
            pitch = 1.2 + 0.45 * fraction
            z = 0.9 * pot_height
        leaves.append(
            blade.apply_transform(
                (0, 0, z),
                shapes.build_rotation_matrix(2, index * _GOLDEN_ANGLE) @ shapes.build_rotation_matrix(1, -pitch),
            )
        )
    for group, brightness in enumerate((0.7, 0.95, 1.2)):
        obj.add_part(shapes.merge_shapes(leaves[group::3]), _FOLIAGE.scale_brightness(brightness), casts_shadow=False)
    if shape == "bushy":
        obj.add_rod((0, 0, 0.9 * pot_height), (0, 0, 0.85 * height), 0.01, WOOD.create_material("dark brown"))
    return obj


def build_vase(rng: Random) -> ProceduralObject:
    is_slim = rng.random() < 0.5
    obj = ProceduralObject("vase", "flower vase", sample_material(rng, CERAMIC), "slender" if is_slim else "rounded")
    max_radius, height = (0.055, 0.3) if is_slim else (0.095, 0.22)
    obj.add_part(
        shapes.build_lathe(
            [(0.04, 0), (max_radius, 0.35 * height), (0.028, 0.85 * height), (0.04, height), (0, height)], 10
        )
    )
    petals = PLASTIC.create_material(rng.choice(("white", "yellow", "red", "pink")))
    for stem in range(4):
        tip = (0.07 * math.cos(stem * 1.6), 0.07 * math.sin(stem * 1.6), height + rng.uniform(0.08, 0.18))
        obj.add_rod((0, 0, height), tip, 0.004, _FOLIAGE)
        obj.add_part(shapes.build_sphere(0.03, 6), petals, tip)
    return obj


def build_bowl(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("bowl", "fruit bowl", sample_material(rng, CERAMIC, WOOD), "round")
    obj.add_part(shapes.build_lathe([(0.06, 0), (0.15, 0.09), (0.135, 0.09), (0, 0.02)]))
    for x, y in ((-0.05, -0.02), (0.04, -0.04), (0.01, 0.05)):
        obj.add_part(
            shapes.build_sphere(0.042, 6),
            PLASTIC.create_material(rng.choice(("red", "orange", "yellow", "green"))),
            (x, y, 0.045),
        )
    return obj


def build_plate(finish: SurfaceMaterial) -> ProceduralObject:
    obj = ProceduralObject("plate", "dinner plate", finish, "round")
    obj.add_part(shapes.build_lathe([(0.08, 0), (0.125, 0.022), (0.08, 0.008), (0, 0.008)]))
    return obj


def build_books(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("book", "stack of books", sample_material(rng, PAPER))
    for index in range(rng.choice((2, 3))):
        z = 0.035 * index
        half = 0.125 - 0.01 * index
        obj.add_box(2 * half, (-0.08, 0.09), (z, z + 0.034), obj.finish.scale_brightness(1 - 0.15 * (index % 2)))
        obj.add_box(2 * half + 0.004, (-0.083, 0.08), (z + 0.006, z + 0.028), WHITE)
    return obj


def build_picture(rng: Random, width: float) -> ProceduralObject:
    """Return a framed painting whose lower edge is at z = 0. Its attributes describe the canvas, not the frame."""
    subject = rng.choice(("landscape", "abstract"))
    canvas = sample_material(rng, CANVAS)
    height = min(width * rng.choice((0.68, 1.0, 1.3)), 0.72)
    art = canvas.with_image(f"{subject}/{canvas.color}/{rng.randrange(4)}")
    obj = ProceduralObject(
        "picture", f"{subject} painting", art, "square" if height == width else "rectangular", "on the wall"
    )
    obj.clearance = 0.35
    obj.add_box(width, 0.025, height, sample_material(rng, WOOD, METAL))
    border = rng.choice((0.025, 0.07))
    if border > 0.03:
        obj.add_image_panel((0.025 - width / 2, width / 2 - 0.025), 0.028, (0.025, height - 0.025), WHITE)
    obj.add_image_panel((border - width / 2, width / 2 - border), 0.031, (border, height - border), art)
    return obj


def build_mirror(rng: Random) -> ProceduralObject:
    is_round = rng.random() < 0.45
    frame = sample_material(rng, METAL, WOOD)
    obj = ProceduralObject(
        "mirror", "wall mirror", GLASS.create_material("silver"), "round" if is_round else "rectangular", "on the wall"
    )
    obj.clearance = 0.35
    glass = obj.finish.with_image("reflection/silver/0")
    if is_round:
        obj.add_disk(0.34, (0, 0.025), (0, 0.34), frame, 24)
        face = shapes.build_lathe([(0.315, 0), (0, 0)], 24)
        face = face._replace(uvs=face.uvs / 0.65 + 0.5)
        obj.add_part(face.apply_transform((0, 0.029, 0.34), shapes.build_rotation_matrix(0, -math.pi / 2)), glass)
    else:
        obj.add_box(0.62, 0.025, 0.8, frame)
        obj.add_image_panel((-0.28, 0.28), 0.029, (0.03, 0.77), glass)
    return obj


def build_clock(rng: Random) -> ProceduralObject:
    obj = ProceduralObject(
        "clock", "wall clock", PLASTIC.create_material("white"), "round", "on the wall", clearance=0.35
    )
    obj.add_disk(0.18, (0, 0.03), (0, 0.18), sample_material(rng, METAL, WOOD))
    obj.add_disk(0.155, (0.03, 0.034), (0, 0.18))
    hour_marks = [(0.12, 0.145, hour * math.pi / 2) for hour in range(4)]
    for inner, outer, angle in (*hour_marks, (0, 0.08, rng.uniform(0, math.tau)), (0, 0.125, rng.uniform(0, math.tau))):
        start, end = ((radius * math.sin(angle), 0.038, 0.18 + radius * math.cos(angle)) for radius in (inner, outer))
        obj.add_rod(start, end, 0.007, BLACK)
    return obj


def build_rug(rng: Random, width: float, depth: float, kind: str = "area rug") -> ProceduralObject:
    obj = ProceduralObject("rug", kind, sample_material(rng, FABRIC).blend_with_white(0.12), placement="on the floor")
    x, y = (shapes.subdivide_stops((-extent / 2, extent / 2), 0.2) for extent in (width, depth))
    top = shapes.build_grid_plane(2, 1, RUG_THICKNESS, x, y)
    if rng.random() < 0.55:
        obj.finish = obj.finish.with_image(f"rug/{obj.finish.color}/{rng.randrange(2)}")
        top = top._replace(uvs=top.uvs / (width, depth) + 0.5)
    obj.add_part(top)
    obj.bounds[0, 2] = 0
    return obj


def build_curtains(rng: Random, width: float, z: shapes.Span) -> ProceduralObject:
    """Return a pair of open curtains for a window of the given `width`."""
    shape = "long" if z[0] < 0.5 else "short"
    obj = ProceduralObject(
        "curtain", "pair of curtains", sample_material(rng, FABRIC).blend_with_white(0.15), shape, "at the window"
    )
    obj.add_rod(
        (-width / 2 - 0.3, 0.1, z[1]), (width / 2 + 0.3, 0.1, z[1]), 0.013, sample_material(rng, METAL, PAINTED_WOOD)
    )
    for side in SIDES:
        left, right = np.sort(side * (width / 2 + np.array([-0.1, 0.27])))
        obj.add_part(shapes.build_drape((left, right), (0.065, 0.14), z, 4), casts_shadow=False)
    return obj
