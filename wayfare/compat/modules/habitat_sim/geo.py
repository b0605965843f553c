"""World axes and boxes."""

from __future__ import annotations

from typing import Any

import magnum as mn
import numpy as np
from _wayfare_support import define_unsupported_class

from ._engine import VERSION


def to_point(values: Any) -> Any:
    """Return a 3D point in the release's type: a float32 array before 0.3.3, and a `magnum.Vector3` since."""
    return mn.Vector3(values) if VERSION >= (0, 3, 3) else np.array(values, np.float32)


UP = to_point([0, 1, 0])
GRAVITY = to_point([0, -1, 0])
FRONT = to_point([0, 0, -1])
BACK = to_point([0, 0, 1])
LEFT = to_point([-1, 0, 0])
RIGHT = to_point([1, 0, 0])
Ray = define_unsupported_class("habitat_sim.geo.Ray", "physics")


class BBox:
    """An axis-aligned box, as before 0.3.3."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self.center = np.float32((low + high) / 2)
        self.sizes = np.float32(high - low)


def to_box(low: np.ndarray, high: np.ndarray) -> Any:
    """Return an axis-aligned box in the release's type."""
    return mn.Range3D(low, high) if VERSION >= (0, 3, 3) else BBox(low, high)


class OBB:
    """An oriented box. `dimensions` are its full side lengths."""

    def __init__(self, center: Any, dimensions: Any, rotation: mn.Quaternion) -> None:
        self.center = to_point(center)
        self.sizes = to_point(dimensions)
        self.half_extents = to_point(np.asarray(dimensions) / 2)
        self.volume = float(np.prod(np.asarray(dimensions)))
        self.rotation = np.array([*rotation.vector, rotation.scalar], np.float32)
        self._axes = np.asarray(rotation.to_matrix())

    @property
    def local_to_world(self) -> Any:
        matrix = mn.Matrix4.from_(self._axes * np.asarray(self.half_extents), self.center)
        return matrix if VERSION >= (0, 3, 3) else np.asarray(matrix)

    @property
    def world_to_local(self) -> Any:
        matrix = mn.Matrix4(self.local_to_world).inverted()
        return matrix if VERSION >= (0, 3, 3) else np.asarray(matrix)

    def contains(self, point: Any, epsilon: float = 1e-6) -> bool:
        return bool((np.abs(self._to_local(point)) <= np.asarray(self.half_extents) * (1 + epsilon)).all())

    def closest_point(self, point: Any) -> Any:
        limits = np.asarray(self.half_extents)
        return to_point(np.asarray(self.center) + self._axes @ self._to_local(point).clip(-limits, limits))

    def distance(self, point: Any) -> float:
        return float(np.linalg.norm(np.asarray(point) - np.asarray(self.closest_point(point))))

    def to_aabb(self) -> Any:
        extents = np.abs(self._axes) @ np.asarray(self.half_extents)
        return to_box(np.asarray(self.center) - extents, np.asarray(self.center) + extents)

    def _to_local(self, point: Any) -> np.ndarray:
        return (np.asarray(point) - np.asarray(self.center)) @ self._axes
