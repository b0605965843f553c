"""VLFM's value map: frame scores projected onto the floor, fused with a confidence that falls off the optical axis."""

import math

import numpy as np

from wayfare.agents.mapping.depth_projector import MAX_MAPPING_RANGE
from wayfare.sim.angles import wrap_angle

VALUE_CELL_SIZE = 0.25
_RANGE_IN_CELLS = math.ceil(MAX_MAPPING_RANGE / VALUE_CELL_SIZE)
_FLOOR_HEIGHT = 2.8
"""The assumed height in meters between floors."""
_MIN_CONFIDENCE = 0.25
_LOW_CONFIDENCE = 0.35
_QUERY_RADIUS = 2
"""The radius in cells of the window whose median is a point's value."""


class _FloorGrid:
    """One floor. `cells` [forward, right, 2] holds values and confidences, and `cells[0, 0]` is at `origin_cell`."""

    def __init__(self, height: float, origin_cell: np.ndarray) -> None:
        self.height = height
        self.origin_cell = origin_cell
        self.cells = np.zeros((1, 1, 2))

    def get_window(self, center: np.ndarray, radius: int) -> np.ndarray:
        """Return a view of the square within `radius` cells of `center`, expanding the grid if necessary."""
        before = (self.origin_cell - center + radius).clip(min=0)
        after = (center + radius + 1 - self.origin_cell - self.cells.shape[:2]).clip(min=0)
        if before.any() or after.any():
            self.cells = np.pad(self.cells, [*zip(before, after, strict=True), (0, 0)])
            self.origin_cell = self.origin_cell - before
        i, j = center - self.origin_cell
        return self.cells[i - radius : i + radius + 1, j - radius : j + radius + 1]


class ValueMap:
    """Values in [0, 1] on one grid per floor.

    Args:
        hfov: The camera's horizontal field of view in degrees.
    """

    def __init__(self, hfov: float) -> None:
        self._half_fov = math.radians(hfov) / 2
        self._grids: list[_FloorGrid] = []

    def add(self, base_position: np.ndarray, yaw: float, column_ranges: np.ndarray, score: float) -> None:
        """Fuse a frame's score into the cells that the frame shows.

        Args:
            base_position: [3], the agent's position in the GPS frame.
            yaw: The compass reading in radians.
            column_ranges: [W], the visible range in meters of each image column, from left to right.
            score: The frame's value in [0, 1].
        """
        center = _to_cell(base_position)
        cells = self._get_grid(base_position).get_window(center, _RANGE_IN_CELLS)
        x, y = (center[:, None] + np.arange(-_RANGE_IN_CELLS, _RANGE_IN_CELLS + 1)) * VALUE_CELL_SIZE - base_position[
            :2, None
        ]
        angles = wrap_angle(np.arctan2(y, x[:, None]) + yaw)
        image_x = np.tan(angles.clip(-self._half_fov, self._half_fov)) / math.tan(self._half_fov)
        columns = ((image_x + 1) / 2 * (len(column_ranges) - 1)).round().astype(int)
        is_visible = (np.abs(angles) <= self._half_fov) & (np.hypot(x[:, None], y) <= column_ranges[columns])
        new_confidence = _MIN_CONFIDENCE + (1 - _MIN_CONFIDENCE) * np.cos(angles / self._half_fov * math.pi / 2) ** 2
        is_visible &= (new_confidence >= _LOW_CONFIDENCE) | (new_confidence >= cells[..., 1])
        value, old_confidence = cells[is_visible].T
        new_confidence = new_confidence[is_visible]
        cells[is_visible] = (
            np.column_stack([old_confidence * value + new_confidence * score, old_confidence**2 + new_confidence**2])
            / (old_confidence + new_confidence)[:, None]
        )

    def get_value(self, point: np.ndarray) -> float:
        """Return the median value within 0.5 m of `point` [3], or NaN if no cell there has been observed."""
        cells = self._get_grid(point).get_window(_to_cell(point), _QUERY_RADIUS)
        values = np.sort(cells[cells[..., 1] > 0, 0])
        return float(values[len(values) // 2]) if len(values) else math.nan

    def export_overlay(self, base_position: np.ndarray) -> dict[str, object] | None:
        """Return the current floor as a `value_map` extra with 0.5 m cells, or None if it is unobserved."""
        grid = self._get_grid(base_position)
        values = np.where(grid.cells[::2, ::2, 1] > 0, (100 * grid.cells[::2, ::2, 0]).round(), -1).astype(int)
        rows, columns = np.nonzero(values >= 0)
        if not len(rows):
            return None
        origin = (grid.origin_cell + 2 * np.array([rows.min(), columns.min()])) * VALUE_CELL_SIZE
        values = values[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        return {"origin": origin.tolist(), "cell": 2 * VALUE_CELL_SIZE, "values": values.tolist()}

    def _get_grid(self, point: np.ndarray) -> _FloorGrid:
        grid = min(self._grids, key=lambda candidate: abs(candidate.height - point[2]), default=None)
        if grid is None or abs(grid.height - point[2]) > _FLOOR_HEIGHT / 2:
            # A grid is created midway along the stairs, so round its height to the floor at their end.
            height = (
                point[2]
                if grid is None
                else grid.height + round((point[2] - grid.height) / _FLOOR_HEIGHT) * _FLOOR_HEIGHT
            )
            grid = _FloorGrid(height, _to_cell(point))
            self._grids.append(grid)
        return grid


def _to_cell(point: np.ndarray) -> np.ndarray:
    return np.round(point[:2] / VALUE_CELL_SIZE).astype(int)
