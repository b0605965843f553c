"""Bathroom fixtures."""

from random import Random

import numpy as np

from wayfare.data.houses import shapes
from wayfare.data.houses.catalog.kitchen import add_faucet
from wayfare.data.houses.catalog.storage import FRONT_CLEARANCE
from wayfare.data.houses.materials import CHROME, FABRIC, METAL, PORCELAIN, WALL_TILE, WHITE, sample_material
from wayfare.data.houses.objects import ProceduralObject


def build_toilet(rng: Random) -> ProceduralObject:
    obj = ProceduralObject(
        "toilet", "close-coupled toilet", sample_material(rng, PORCELAIN), "oval", clearance=FRONT_CLEARANCE
    )
    bowl = [(0.13, 0), (0.11, 0.14), (0.17, 0.3), (0.19, 0.41)]
    obj.add_part(shapes.build_lathe(bowl, 14, stretch=1.3), offset=(0, 0.45, 0))
    obj.add_part(
        shapes.build_lathe([(0.195, 0.415), (0.195, 0.445), (0.125, 0.445)], 14, stretch=1.3), offset=(0, 0.45, 0)
    )
    obj.add_part(
        shapes.build_lathe([(0.125, 0.445), (0.08, 0.33), (0, 0.3)], 14, 1.3),
        obj.finish.scale_brightness(0.7),
        (0, 0.45, 0),
    )
    obj.add_box(0.22, (0.04, 0.31), 0.41, radius=0.04)
    obj.add_box(0.4, (0.005, 0.19), (0.4, 0.8), radius=0.03)
    obj.add_box(0.42, 0.2, (0.8, 0.83))
    obj.add_box((0.1, 0.17), (0.19, 0.205), (0.72, 0.74), CHROME.scale_brightness(0.7))
    # The paper holder and brush widen the bounding box, which reserves space at the sides.
    obj.add_disk(0.055, (0.0, 0.11), (0.36, 0.7), WHITE, 8)
    obj.add_rod((-0.36, 0.08, 0), (-0.36, 0.08, 0.42), 0.008, CHROME)
    obj.add_part(shapes.build_cylinder(0.05, (0, 0.14), 6), CHROME, (-0.36, 0.08, 0))
    return obj


def build_basin(rng: Random) -> ProceduralObject:
    """Return a vessel sink, to be placed on a vanity."""
    is_round = rng.random() < 0.4
    obj = ProceduralObject("sink", "vessel sink", sample_material(rng, PORCELAIN), "round" if is_round else "oval")
    radius = 0.18 if is_round else 0.25
    outside = [(0.6 * radius, 0), (radius, 0.13), (radius - 0.02, 0.13)]
    inside = [(0.55 * radius, 0.03), (0, 0.02)]
    obj.add_part(shapes.build_lathe(outside, 16, 0.18 / radius), offset=(0, 0.24, 0))
    obj.add_part(
        shapes.build_lathe(outside[-1:] + inside, 16, 0.18 / radius), obj.finish.scale_brightness(0.85), (0, 0.24, 0)
    )
    add_faucet(obj, 0.03, 0, 0.27)
    return obj


def build_pedestal_sink(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("sink", "pedestal sink", sample_material(rng, PORCELAIN), "oval", clearance=FRONT_CLEARANCE)
    outside = [(0.13, 0), (0.09, 0.1), (0.09, 0.62), (0.24, 0.73), (0.28, 0.85), (0.24, 0.85)]
    obj.add_part(shapes.build_lathe(outside, 14, stretch=0.75), offset=(0, 0.25, 0))
    obj.add_part(
        shapes.build_lathe([(0.24, 0.85), (0.16, 0.76), (0, 0.74)], 14, 0.75),
        obj.finish.scale_brightness(0.82),
        (0, 0.25, 0),
    )
    obj.add_box(0.4, 0.1, (0.76, 0.86))
    add_faucet(obj, 0.05, 0.86, 0.15)
    return obj


def build_bathtub(rng: Random) -> ProceduralObject:
    is_oval = rng.random() < 0.5
    kind, shape = ("freestanding bathtub", "oval") if is_oval else ("built-in bathtub", "rectangular")
    obj = ProceduralObject("bathtub", kind, sample_material(rng, PORCELAIN), shape, clearance=FRONT_CLEARANCE)
    outside = [(0.66, 0), (0.74, 0.2), (0.8, 0.54)] if is_oval else [(0.82, 0), (0.82, 0.54)]
    rim = [(0.83, 0.55), (0.82, 0.59), (0.74, 0.59)]
    inside = [(0.74, 0.59), (0.68, 0.36), (0.55, 0.25), (0, 0.25)]
    for profile, finish in ((outside + rim, obj.finish), (inside, obj.finish.scale_brightness(0.88))):
        shell = shapes.build_lathe(profile, 24)
        # Map the circular cross-section to a superellipse.
        cross_section = shell.vertices[:, :2]
        exponent = 2.6 if is_oval else 12
        radii = np.linalg.norm(cross_section, axis=1, keepdims=True)
        cross_section *= (
            radii / np.maximum(np.linalg.norm(cross_section, exponent, axis=1, keepdims=True), 1e-9) * (1, 0.46)
        )
        obj.add_part(shell, finish, (0, 0.41, 0))
    add_faucet(obj, 0.035, 0.57, 0.2)
    return obj


def build_shower(rng: Random) -> ProceduralObject:
    """Return a curtained stall, since flat shading has no transparency. Its curb excludes it from the navmesh."""
    obj = ProceduralObject(
        "shower", "shower stall", sample_material(rng, WALL_TILE), "square", clearance=FRONT_CLEARANCE
    )
    metal = sample_material(rng, METAL)
    half_width = 0.47
    obj.add_box(2 * half_width, 0.02, 2.1)
    obj.add_mirrored_boxes((half_width - 0.05, half_width), (0.02, 0.9), 2.1)
    obj.add_box(2 * half_width - 0.1, (0.02, 0.84), 0.08, WHITE)
    obj.add_box(2 * half_width - 0.1, (0.84, 0.9), 0.26, WHITE)
    obj.add_rod((-half_width + 0.05, 0.86, 2.02), (half_width - 0.05, 0.86, 2.02), 0.014, metal)
    obj.add_part(
        shapes.build_drape((0.1, half_width - 0.05), (0.82, 0.9), (0.28, 2.0), 4),
        sample_material(rng, FABRIC),
        casts_shadow=False,
    )
    obj.add_rod((-0.1, 0.05, 1.05), (-0.1, 0.05, 2.03), 0.014, metal)
    obj.add_rod((-0.1, 0.05, 2.03), (-0.1, 0.35, 2.01), 0.014, metal)
    obj.add_part(shapes.build_lathe([(0, 1.95), (0.12, 1.95), (0.02, 2.01)]), metal, (-0.1, 0.35, 0))
    obj.add_disk(0.07, (0.02, 0.08), (-0.1, 1.05), metal, 10)
    return obj


def build_towel(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("towel", "bath towel", sample_material(rng, FABRIC), placement="on the wall", clearance=0.3)
    obj.add_rod((-0.3, 0.05, 1.38), (0.3, 0.05, 1.38), 0.012, CHROME)
    obj.add_mirrored_boxes((0.28, 0.3), 0.06, (1.365, 1.395), CHROME)
    obj.add_box(0.44, (0.025, 0.075), (rng.uniform(0.7, 0.9), 1.405), radius=0.024)
    return obj
