"""The voxel grid of a bake, its size limits, and the settings converted to voxel units."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.navmesh.format import MAX_COORDINATE, MAX_CORNERS, NavMeshSettings

MAX_COLUMNS = 1 << 24
"""At the default cell size, a square of 204 m."""
MAX_VOXELS = 1 << 30
"""Each voxel uses one byte."""
MAX_SOLID_VOXELS = 1 << 26
"""Each uses about 30 bytes while spans are extracted."""
MAX_FLOOR_CELLS = 1 << 23
"""Each uses about 400 bytes. At the default cell size, the limit is 21,000 m²."""
MAX_SIDE = 0xFFFF
"""Maximum extent along any axis, in units of `cell_size`: the BV tree stores coordinates in 16 bits."""

_UNITS = (("centimeters", 100), ("millimeters", 1000))
_BUILDING_SIZES = (2.0, 100.0)
_SETTING_RANGES = {
    "cell_size": (1e-4, 100.0),
    "cell_height": (1e-4, 100.0),
    "agent_height": (1e-3, 1000.0),
    "agent_max_slope": (1e-3, 90.0),
    "verts_per_poly": (3, MAX_CORNERS),
}


@dataclass(frozen=True, kw_only=True)
class VoxelGrid:
    """Voxels over a mesh's bounding box, aligned and rounded as in Habitat so that surface heights match.

    Rows run along z, columns along x and levels along y. The grid index of a vertical stack of voxels is
    `(row + 1) * stride + column + 1`; the empty border gives every stack four neighbors.
    """

    source: object
    """The name of the mesh in error messages."""
    settings: NavMeshSettings
    low: np.ndarray
    high: np.ndarray
    rows: int
    columns: int
    levels: int

    @property
    def stride(self) -> int:
        return self.columns + 2

    @property
    def neighbor_offsets(self) -> tuple[int, int, int, int]:
        """The grid index offsets of the neighbors in directions +z, +x, -z and -x."""
        return self.stride, 1, -self.stride, -1

    @property
    def height_in_levels(self) -> int:
        """The agent's height in levels."""
        return math.ceil(_divide_float32(self.settings.agent_height, self.settings.cell_height))

    @property
    def climb_in_levels(self) -> int:
        """The maximum climb in levels."""
        return math.floor(_divide_float32(self.settings.agent_max_climb, self.settings.cell_height))

    @property
    def radius_in_cells(self) -> int:
        """The agent's radius in cells."""
        return math.ceil(_divide_float32(self.settings.agent_radius, self.settings.cell_size))

    @property
    def _voxel_size(self) -> np.ndarray:
        return np.array([self.settings.cell_size, self.settings.cell_height, self.settings.cell_size], np.float32)

    def check_limit(self, count: int, maximum: int, item_name: str) -> None:
        """Raise `InputError` if `count` exceeds `maximum`."""
        if count > maximum:
            raise InputError(
                f"{self.source} needs {count:,} {item_name}, over the limit of {maximum:,}. "
                "Check that it is in meters; if so, crop it or raise cell_size."
            )

    def from_world(self, points: np.ndarray) -> np.ndarray:
        """Convert float32 [N, 3] world points to float32 [N, 3] row, column and level."""
        return np.ascontiguousarray(((points - self.low) * (1 / self._voxel_size))[:, [2, 0, 1]])

    def to_world(self, points: np.ndarray) -> np.ndarray:
        """Convert [N, 3] row, column and level to float32 [N, 3] world points."""
        return self.low + points[:, [1, 2, 0]].astype(np.float32) * self._voxel_size


def _divide_float32(length: float, cell_size: float) -> float:
    # Habitat divides in float32, which determines how a near-integer ratio rounds.
    return float(np.float32(length) / np.float32(cell_size))


def check_settings(settings: NavMeshSettings) -> None:
    """Raise `InputError` if a setting is out of range."""
    for name, value in dataclasses.asdict(settings).items():
        minimum, maximum = _SETTING_RANGES.get(name, (0, MAX_COORDINATE))
        if not minimum <= value <= maximum:
            raise InputError(f"The navmesh setting {name} must be in [{minimum:g}, {maximum:g}], got {value}.")


def fit_grid(vertices: np.ndarray, settings: NavMeshSettings, source: object) -> VoxelGrid:
    """Return the grid that covers finite float32 [V, 3] `vertices`, or raise `InputError` if it exceeds a limit."""
    # One axis at a time is ten times faster than reducing along the long axis of a [V, 3] array.
    low, high = (np.array([extreme(axis) for axis in vertices.T]) for extreme in (np.min, np.max))
    size = high.astype(np.float64) - low
    columns, rows = (max(1, int(side / settings.cell_size + 0.5)) for side in size[[0, 2]])
    # Add one level for rounding and one empty level, so that no span continues into the next stack.
    levels = math.ceil(size[1] / settings.cell_height) + 2
    column_count = (rows + 2) * (columns + 2)
    if column_count > MAX_COLUMNS or column_count * levels > MAX_VOXELS or size.max() / settings.cell_size > MAX_SIDE:
        raise InputError(
            f"{source} measures {format_size(size)}, which needs {columns:,} x {levels:,} x {rows:,} voxels. The "
            f"limits are {MAX_COLUMNS:,} columns, {MAX_VOXELS:,} voxels and {MAX_SIDE:,} cells a side. "
            + _format_oversize_hint(vertices, size)
        )
    if max(-low.min(), high.max()) > MAX_COORDINATE / 2:
        raise InputError(
            f"{source} lies over {MAX_COORDINATE / 2000:g} km from the origin, where positions lose their precision. "
            "Move it to the origin."
        )
    return VoxelGrid(source=source, settings=settings, low=low, high=high, rows=rows, columns=columns, levels=levels)


def format_size(size: np.ndarray) -> str:
    """Format a bounding box's [3] side lengths, in meters."""
    return " x ".join(f"{side:.5g}" for side in size) + " m"


def _format_oversize_hint(vertices: np.ndarray, size: np.ndarray) -> str:
    inlier_size = np.ptp(np.percentile(vertices.astype(np.float64), [2, 98], axis=0), axis=0)
    if inlier_size.max() < size.max() / 10:
        return f"Nearly all of it fits in {format_size(inlier_size)}: remove the stray vertices far from the rest."
    smallest, largest = _BUILDING_SIZES
    likely_units = [
        f"{unit} (scale it by {1 / factor:g})" for unit, factor in _UNITS if smallest <= size.max() / factor <= largest
    ]
    general_hint = "crop it, or raise cell_size or cell_height."
    if likely_units:
        return f"Its unit is probably {' or '.join(likely_units)}. If it really is in meters, {general_hint}"
    return f"Check that it is in meters; if so, {general_hint}"
