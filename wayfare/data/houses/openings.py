"""Builds windows, door frames and the front door, in a wall's frame, whose interior face is y = 0."""

from random import Random

from wayfare.data.houses import shapes
from wayfare.data.houses.floor_plan import DOOR_HEIGHT, HALF_WALL
from wayfare.data.houses.materials import GLASS, METAL, PAINTED_WOOD, WHITE, WOOD, SurfaceMaterial, sample_material
from wayfare.data.houses.objects import ProceduralObject

WINDOW_TOP = 2.2
CASING_WIDTH = 0.07
"""Width of the trim around an opening. A window's wall cutout is its box inset by this much."""
_TRIM_PROTRUSION = 0.018
_WINDOW_RECESS = 0.11
_VIEW_WIDTH = 5.0
"""Width in meters that one period of the outdoor texture covers."""


def build_window(rng: Random, width: float, sill_height: float) -> ProceduralObject:
    """Return an opaque window textured with an outdoor view, so that depth images have no holes."""
    height = WINDOW_TOP - sill_height
    shape = "square" if abs(width - height) < 0.15 else "rectangular"
    obj = ProceduralObject("window", "casement window", WHITE, shape, "in the wall", clearance=0.6)
    half_width = width / 2
    depth_span = (-_WINDOW_RECESS, _TRIM_PROTRUSION)
    obj.add_mirrored_boxes((half_width - 0.01, half_width + CASING_WIDTH), depth_span, (sill_height, WINDOW_TOP - 0.01))
    obj.add_box(width + 2 * CASING_WIDTH, depth_span, (WINDOW_TOP - 0.01, WINDOW_TOP + CASING_WIDTH))
    obj.add_box(width + 2 * CASING_WIDTH, (-_WINDOW_RECESS, 0.045), (sill_height - CASING_WIDTH, sill_height + 0.01))
    bar_span = (0.01 - _WINDOW_RECESS, 0.04 - _WINDOW_RECESS)
    pane_count = 3 if width > 1.45 else 2
    for pane in range(1, pane_count):
        x = width * pane / pane_count - half_width
        obj.add_box((x - 0.02, x + 0.02), bar_span, (sill_height, WINDOW_TOP))
    if rng.random() < 0.6:
        obj.add_box(
            width, (bar_span[0], bar_span[1] - 0.005), (sill_height + 0.66 * height, sill_height + 0.66 * height + 0.03)
        )
    view = GLASS.create_material("green").with_image(f"garden/green/{rng.randrange(2)}", glows=True)
    start = rng.random()
    crop = (start, start + width / _VIEW_WIDTH)
    obj.add_image_panel((-half_width, half_width), 0.005 - _WINDOW_RECESS, (sill_height, WINDOW_TOP), view, crop)
    return obj


def _add_casing(obj: ProceduralObject, half_width: float, y: shapes.Span, finish: SurfaceMaterial) -> None:
    """Add the jambs and head of a frame around an opening that extends `half_width` to each side."""
    obj.add_mirrored_boxes((half_width - 0.015, half_width + CASING_WIDTH), y, DOOR_HEIGHT - 0.015, finish)
    obj.add_box(2 * (half_width + CASING_WIDTH), y, (DOOR_HEIGHT - 0.015, DOOR_HEIGHT + CASING_WIDTH), finish)


def build_door_frame(width: float, trim: SurfaceMaterial) -> ProceduralObject:
    obj = ProceduralObject("door frame", "open doorway", trim, placement="in the wall")
    # The halves are separate parts, so that each is lit by the room that it faces.
    _add_casing(obj, width / 2, (-HALF_WALL, _TRIM_PROTRUSION), trim)
    _add_casing(obj, width / 2, (-2 * HALF_WALL - _TRIM_PROTRUSION, -HALF_WALL), trim)
    obj.add_box(width, (-2 * HALF_WALL, 0), (-0.01, 0.005), WOOD.create_material("brown").blend_with_white(0.15))
    return obj


def build_front_door(rng: Random) -> ProceduralObject:
    obj = ProceduralObject(
        "door", "front door", sample_material(rng, WOOD, PAINTED_WOOD), placement="in the wall", clearance=1.0
    )
    _add_casing(obj, 0.48, (0, 0.04), WHITE)
    obj.add_box(0.94, 0.022, DOOR_HEIGHT)
    for z in ((0.2, 0.85), (1.05, 1.9)):
        obj.add_mirrored_boxes((0.05, 0.35), (0.02, 0.026), z, obj.finish.scale_brightness(0.75))
        obj.add_mirrored_boxes((0.08, 0.32), (0.02, 0.034), (z[0] + 0.03, z[1] - 0.03))
    handle = sample_material(rng, METAL)
    obj.add_disk(0.035, (0.02, 0.06), (0.4, 0.97), handle, 8)
    obj.add_rod((0.4, 0.06, 0.97), (0.28, 0.06, 0.97), 0.012, handle)
    return obj
