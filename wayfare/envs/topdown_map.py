"""The `topdown_map` observation: the navigable area around the agent, in the agent's frame."""

import math
import weakref

import numpy as np

from wayfare.sim import NavMesh

MAP_SIZE = 128
METERS_PER_PIXEL = 0.1
_HEIGHT_INTERVAL = 0.5
"""Views are cached at multiples of this height in meters, and include the navmesh within this distance of it."""

_views: weakref.WeakKeyDictionary[NavMesh, dict[int, np.ndarray]] = weakref.WeakKeyDictionary()


def render_topdown_map(navmesh: NavMesh, pose: np.ndarray) -> np.ndarray:
    """Return uint8 [MAP_SIZE, MAP_SIZE, 1], 255 where navigable. The agent at `pose` is in the center and faces up."""
    import cv2

    x, y, z, yaw = pose[:4].tolist()
    views = _views.setdefault(navmesh, {})
    level = round(y / _HEIGHT_INTERVAL)
    if level not in views:
        view = navmesh.get_topdown_view(METERS_PER_PIXEL, level * _HEIGHT_INTERVAL, _HEIGHT_INTERVAL)
        views[level] = np.pad(view.astype(np.uint8) * 255, (0, 1))  # OpenCV rejects an empty view.
    rotation = np.array([[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]])
    agent_pixel = ((x, z) - navmesh.bounds[0, [0, 2]]) / METERS_PER_PIXEL
    transform = np.column_stack([rotation, agent_pixel - rotation.sum(1) * (MAP_SIZE - 1) / 2])
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(views[level], transform, (MAP_SIZE, MAP_SIZE), flags=flags)[..., None]
