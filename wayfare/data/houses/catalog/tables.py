"""Tables and desks. The top is the highest part of each, so that objects can be placed on it."""

from random import Random

from wayfare.data.houses import shapes
from wayfare.data.houses.catalog.storage import add_front_panels
from wayfare.data.houses.materials import MARBLE, METAL, PAINTED_WOOD, WOOD, sample_material
from wayfare.data.houses.objects import ProceduralObject


def _build_table(
    rng: Random, kind: str, width: float, depth: float, height: float, is_curved: bool
) -> ProceduralObject:
    straight_shape, curved_shape = ("square", "round") if width == depth else ("rectangular", "oval")
    obj = ProceduralObject(
        "table",
        kind,
        sample_material(rng, WOOD, WOOD, WOOD, PAINTED_WOOD, MARBLE),
        curved_shape if is_curved else straight_shape,
    )
    base = sample_material(rng, METAL) if obj.finish.material == "marble" or rng.random() < 0.2 else obj.finish
    underside_z = height - 0.04
    if is_curved:
        obj.add_part(shapes.build_cylinder(width / 2, (underside_z, height), 20, depth / width))
        base_radius = 0.3 * depth
        obj.add_part(
            shapes.build_lathe(
                [(base_radius, 0), (base_radius, 0.025), (0.2 * base_radius, 0.09), (0.2 * base_radius, underside_z)]
            ),
            base,
        )
        return obj
    obj.add_box(width, depth, (underside_z, height))
    if rng.random() < 0.5:
        obj.add_legs(width - 0.04, depth, underside_z, base, splay=0.05)
    else:
        obj.add_legs(width, depth, underside_z, base)
        obj.add_box(width - 0.09, (0.045, depth - 0.045), (underside_z - 0.07, underside_z), base)
    return obj


def build_dining_table(rng: Random, seats_per_side: int) -> ProceduralObject:
    """Return a dining table. With one seat per side, its depth equals its width."""
    if seats_per_side == 1:
        return _build_table(rng, "dining table", 1.0, 1.0, 0.76, rng.random() < 0.7)
    return _build_table(rng, "dining table", 0.6 * seats_per_side + 0.2, 0.92, 0.76, False)


def build_coffee_table(rng: Random) -> ProceduralObject:
    return _build_table(rng, "coffee table", rng.uniform(0.9, 1.15), 0.55, 0.45, rng.random() < 0.4)


def build_side_table(rng: Random) -> ProceduralObject:
    return _build_table(rng, "side table", 0.45, 0.45, 0.56, rng.random() < 0.6)


def build_console_table(rng: Random) -> ProceduralObject:
    return _build_table(rng, "console table", rng.uniform(0.9, 1.2), 0.34, 0.8, False)


def build_desk(rng: Random) -> ProceduralObject:
    obj = ProceduralObject("desk", "writing desk", sample_material(rng, WOOD, WOOD, PAINTED_WOOD))
    width = rng.uniform(1.35, 1.6)
    depth = 0.68
    obj.add_box(width, depth, (0.72, 0.76))
    if rng.random() < 0.4:
        obj.add_legs(width, depth, 0.72, sample_material(rng, METAL))
        return obj
    obj.kind = "pedestal desk"
    drawers = (width / 2 - 0.42, width / 2 - 0.02)
    obj.add_box(drawers, depth - 0.05, 0.72, obj.finish.scale_brightness(0.8))
    add_front_panels(obj, drawers, depth - 0.05, (0.04, 0.71), (1, 3), sample_material(rng, METAL))
    obj.add_box((-width / 2 + 0.02, -width / 2 + 0.06), depth - 0.03, 0.72)
    return obj
