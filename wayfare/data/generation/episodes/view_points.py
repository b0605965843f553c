"""Finds an object's view points: nearby navigable positions from which the task's camera sees it."""

import math
from typing import NamedTuple

import numpy as np

from wayfare.sim import Camera, NavMesh, Scene, render
from wayfare.sim.scenes.house import HouseObject

_MAX_OBJECT_DISTANCE = 1.0
"""Maximum horizontal distance in meters from the object's box, as in Habitat's ObjectNav."""
_GRID_SPACING = 0.125
"""Grid spacing in meters. Every position inside the grid is within ObjectNav's 0.1 m success distance."""
_CROP_CAMERA = Camera(12, 12, 30)
"""A low-resolution crop of the center of the agent's view."""
_MIN_PIXEL_COUNT = 3
_MAX_PITCH = math.radians(45)
"""At this pitch, the crop is still inside the image of an agent that looks 30 degrees up or down."""
_MAX_OBJECT_ELEVATION = 2.2
"""An object more than this many meters above a floor belongs to the ceiling or to the next floor."""


class ViewPoints(NamedTuple):
    """Base positions [N, 3], yaws [N] that face the object, and the fraction [N] of the crop that it covers."""

    positions: np.ndarray
    yaws: np.ndarray
    coverage: np.ndarray


def find_view_points(
    scene: Scene, navmesh: NavMesh, islands: np.ndarray, scene_object: HouseObject, camera_height: float
) -> ViewPoints:
    """Return the grid points on `islands` around an object from which semantic images show it."""
    positions = _find_nearby_positions(navmesh, scene_object)
    positions = positions[np.isin(navmesh.island(positions), islands)]
    # Semantic id 0 also means background, so that object is indistinguishable from a hole in the scan.
    if not len(positions) or scene_object.index == 0:
        return ViewPoints(positions[:0], np.zeros(0), np.zeros(0))
    camera_positions = positions + np.array([0, camera_height, 0])
    x, y, z = (scene_object.center - camera_positions).T
    yaws = np.arctan2(-x, -z)
    pitches = np.arctan2(y, np.hypot(x, z)).clip(-_MAX_PITCH, _MAX_PITCH)
    semantic_images = render(
        scene, _CROP_CAMERA, np.column_stack([camera_positions, yaws, pitches]), outputs=["semantic"]
    ).semantic
    pixel_counts = (semantic_images == scene_object.index).sum((1, 2))
    is_visible = pixel_counts >= _MIN_PIXEL_COUNT
    return ViewPoints(positions[is_visible], yaws[is_visible], pixel_counts[is_visible] / semantic_images[0].size)


def _find_nearby_positions(navmesh: NavMesh, scene_object: HouseObject) -> np.ndarray:
    """Return the navigable grid points [N, 3] on the object's floor, within `_MAX_OBJECT_DISTANCE` of it."""
    low, high = scene_object.bounds
    xs, zs = (
        np.arange(
            math.floor((low[k] - _MAX_OBJECT_DISTANCE) / _GRID_SPACING),
            (high[k] + _MAX_OBJECT_DISTANCE) / _GRID_SPACING,
        )
        * _GRID_SPACING
        for k in (0, 2)
    )
    grid = np.stack(np.meshgrid(xs, scene_object.center[1], zs), -1).reshape(-1, 3)
    box_offsets = (np.abs((grid - scene_object.center) @ scene_object.axes.T) - scene_object.half_extents).clip(min=0)
    grid = grid[np.linalg.norm(box_offsets, axis=1) <= _MAX_OBJECT_DISTANCE]
    grid[:, 1] = _estimate_floor_height(navmesh, scene_object)
    positions = navmesh.snap(grid).astype(np.float64)
    return positions[(np.hypot(*(positions - grid)[:, ::2].T) < 0.01) & (np.abs(positions - grid)[:, 1] < 0.5)]


def _estimate_floor_height(navmesh: NavMesh, scene_object: HouseObject) -> float:
    """Return the height of the floor below an object: the level with the most navmesh area around it."""
    low, high = scene_object.bounds
    triangles = navmesh.triangles()
    margin = np.array([_MAX_OBJECT_DISTANCE, _MAX_OBJECT_ELEVATION, _MAX_OBJECT_DISTANCE])
    upper_bound = (high[0] + _MAX_OBJECT_DISTANCE, low[1] + 0.4, high[2] + _MAX_OBJECT_DISTANCE)
    nearby_triangles = triangles[((triangles.max(1) >= low - margin) & (triangles.min(1) <= upper_bound)).all(1)]
    if not len(nearby_triangles):
        return float(low[1])
    areas = np.abs(
        np.cross(nearby_triangles[:, 1] - nearby_triangles[:, 0], nearby_triangles[:, 2] - nearby_triangles[:, 0])[:, 1]
    )
    heights = nearby_triangles[:, :, 1].mean(1)
    return float(heights[((np.abs(heights[:, None] - heights) < 0.2) @ areas).argmax()])
