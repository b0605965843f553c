"""Validates a generated house from its files, using the standard scene readers."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely

from wayfare.data.houses.floor_plan import DOOR_HEIGHT, HALF_WALL
from wayfare.sim.bake import bake
from wayfare.sim.navmesh.format import NavMeshSettings
from wayfare.sim.navmesh.mesh import NavMesh
from wayfare.sim.scenes.house import HouseAnnotations, HouseObject
from wayfare.sim.scenes.scene import Scene
from wayfare.utils.files import read_json

WIDE_BODY = NavMeshSettings(agent_radius=0.18, agent_height=0.88)
_STRUCTURAL_CATEGORIES = {"wall", "floor", "ceiling", "door frame", "window", "stairs", "railing"}
_TOLERANCE = 0.01
_DOORWAY_CLEARANCE = 0.9
_SAMPLES_PER_SQUARE_METER = 40
_MIN_REACHABLE_AREA = 0.5
"""Minimum reachable floor area per room, in square meters."""
_MAX_HEIGHT_ABOVE_FLOOR = 0.3
"""Navmesh points more than this many meters above the floor are on furniture."""


def audit_house(mesh: Path, summary_folder: Path) -> list[str]:
    """Check a generated house for intersecting objects, blocked doorways and unreachable rooms.

    Args:
        mesh: The house's `.glb` file.
        summary_folder: The directory that contains its `object_dict.json`.

    Returns:
        One message per defect. Empty if the house is valid.

    Raises:
        InputError: If a file is missing or malformed.
    """
    scene = Scene.load(mesh, mesh=False)
    summary = read_json(summary_folder / "object_dict.json", dict[str, dict])
    placements = {int(key.split("_")[-1]): entry["unique_description"]["placement"] for key, entry in summary.items()}
    wide_navmesh = NavMesh.from_bytes(bake(*scene.triangles(), WIDE_BODY))
    return [
        *find_furniture_defects(scene.house, placements),
        *find_reachability_defects(scene.house, scene.navmesh),
        *find_reachability_defects(scene.house, wide_navmesh),
    ]


def find_furniture_defects(house: HouseAnnotations, placements: dict[int, str]) -> Iterator[str]:
    """Yield a message for each object that intersects a wall or another object, or blocks a doorway.

    An object may intersect the box of its support, as given by `placements`: a cushion is inside its sofa's box.
    """
    objects = [item for item in house.objects if item.raw_category not in _STRUCTURAL_CATEGORIES]
    for item in objects:
        interior = house.regions[item.region].bounds + np.outer((1, -1), (HALF_WALL, 0, HALF_WALL))
        if (item.bounds[0] < interior[0] - _TOLERANCE).any() or (item.bounds[1] > interior[1] + _TOLERANCE).any():
            yield f"{_format_name(item)} passes through a wall, floor or ceiling"

    objects += [item for item in house.objects if item.raw_category == "window"]
    footprints = shapely.STRtree([_build_footprint(item) for item in objects])
    for i, j in footprints.query(footprints.geometries, "intersects").T:
        first = objects[i]
        second = objects[j]
        is_supported = any(
            placements[a.index] == f"on the {b.raw_category}" for a, b in ((first, second), (second, first))
        )
        if i < j and not is_supported and _overlaps_vertically(first, second.bounds[:, 1]):
            yield f"{_format_name(first)} passes through {_format_name(second)}"

    for frame in (item for item in house.objects if item.raw_category == "door frame"):
        heights = frame.bounds[0, 1] + np.array([2 * _TOLERANCE, DOOR_HEIGHT])
        for index in footprints.query(_build_footprint(frame, _DOORWAY_CLEARANCE), "intersects"):
            if _overlaps_vertically(objects[index], heights):
                yield f"{_format_name(objects[index])} stands in {_format_name(frame)}"


def find_reachability_defects(house: HouseAnnotations, navmesh: NavMesh) -> Iterator[str]:
    """Yield a message for each room that the largest navmesh island misses, or where it covers furniture."""
    areas = navmesh.island_areas
    points = navmesh.sample(int(areas.max() * _SAMPLES_PER_SQUARE_METER), np.random.default_rng(0), int(areas.argmax()))
    body = f"a body of radius {navmesh.settings.agent_radius:.2f} m"
    for region in house.regions:
        low, high = region.bounds
        heights = points[((points >= low) & (points <= high)).all(1), 1] - low[1]
        if (heights < _MAX_HEIGHT_ABOVE_FLOOR).sum() < _MIN_REACHABLE_AREA * _SAMPLES_PER_SQUARE_METER:
            yield f"{body} cannot reach {region.name} {region.index}"
        if region.name != "stairs" and (heights > _MAX_HEIGHT_ABOVE_FLOOR).any():
            yield f"{body} can climb on furniture in {region.name} {region.index}"


def _format_name(item: HouseObject) -> str:
    return f"{item.raw_category} {item.index}"


def _build_footprint(item: HouseObject, margin: float = 0.0) -> shapely.Polygon:
    """Return the object's ground polygon, shrunk by the tolerance and extended by `margin` at front and back."""
    half_extents = (item.half_extents[:2] - _TOLERANCE / 2).clip(min=1e-4) + np.array([0, margin])
    corners = item.center + (np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * half_extents) @ item.axes[:2]
    return shapely.Polygon(corners[:, ::2])


def _overlaps_vertically(item: HouseObject, heights: np.ndarray) -> bool:
    low, high = item.bounds[:, 1]
    return bool(low + _TOLERANCE < heights[1] and high - _TOLERANCE > heights[0])
