"""Validates the overlays in an agent's `Decision.extras`, and converts them to the world frame."""

from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import numpy as np

from wayfare.geometry.body_frame import compute_body_axes

MAX_POINTS = 4096
"""Longer plans and frontier lists are truncated."""
MAX_DETECTIONS = 64
"""Longer detection lists are truncated."""
MAX_CELLS = 4096
"""A value map with a longer side is ignored."""

_Number = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
_Point = tuple[_Number, _Number]


class DetectionOverlay(msgspec.Struct):
    """`box` is left, top, right and bottom, as fractions of the image size."""

    box: tuple[_Number, _Number, _Number, _Number]
    label: str | int = ""
    score: _Number | None = None


class _ValueMapSchema(msgspec.Struct):
    origin: _Point
    cell: Annotated[float, msgspec.Meta(ge=1e-3, le=1e3)]
    values: list[list[_Number]]


@dataclass(frozen=True, eq=False)
class ValueMapOverlay:
    """A grid of values from 0 to 100, or -1 where unknown."""

    values: np.ndarray
    to_world: np.ndarray
    """[2, 3]: the affine transform from a cell's (column, row, 1) to the world x and z of its center."""


def _try_convert[T](value: object, schema: type[T]) -> T | None:
    """Return `value` as `schema`, or None if it is malformed."""
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError:
        return None


def get_action_text(extras: dict[str, object]) -> str:
    """Return the `words` overlay of one action, or an empty string."""
    return _try_convert(extras.get("words"), str) or ""


@dataclass
class OverlayState:
    """The active overlays at one step. `start_pose` is the episode's initial x, y, z and yaw."""

    start_pose: np.ndarray
    words: str = ""
    frontiers: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    """[N, 2]: world x and z."""
    plan: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    """[N, 2]: world x and z."""
    value_map: ValueMapOverlay | None = None
    detections: list[DetectionOverlay] = field(default_factory=list)
    pixel_goal: tuple[float, float] | None = None

    def apply_extras(self, extras: dict[str, object]) -> None:
        """Apply the next step's extras. Detections and the pixel goal last one step; the rest last until replaced."""
        entries = (_try_convert(extras.get("detections"), list) or [])[:MAX_DETECTIONS]
        self.detections = list(filter(None, (_try_convert(entry, DetectionOverlay) for entry in entries)))
        self.pixel_goal = _try_convert(extras.get("pixel_goal"), tuple[_Number, _Number])
        if "words" in extras:
            self.words = get_action_text(extras)
        if "frontiers" in extras:
            self.frontiers = self._convert_points(extras["frontiers"])
        if "plan" in extras:
            self.plan = self._convert_points(extras["plan"])
        if "value_map" in extras:
            self.value_map = self._convert_value_map(extras["value_map"])

    @property
    def _start_axes(self) -> np.ndarray:
        """[2, 2]: the start pose's forward and right directions, as rows of world x and z."""
        return compute_body_axes(self.start_pose[3])[:2, ::2]

    def _convert_points(self, value: object) -> np.ndarray:
        points = np.reshape((_try_convert(value, list[_Point]) or [])[:MAX_POINTS], (-1, 2))
        return points @ self._start_axes + self.start_pose[[0, 2]]

    def _convert_value_map(self, value: object) -> ValueMapOverlay | None:
        grid = _try_convert(value, _ValueMapSchema)
        if not grid or len({len(row) for row in grid.values}) != 1:
            return None
        values = np.array(grid.values, np.float32)
        if not values.size or max(values.shape) > MAX_CELLS:
            return None
        forward, right = self._start_axes * grid.cell
        origin = grid.origin @ self._start_axes + self.start_pose[[0, 2]]
        return ValueMapOverlay(values, np.column_stack([right, forward, origin]))
