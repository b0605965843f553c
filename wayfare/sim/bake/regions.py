"""Watershed partitioning of the heightfield into regions that meet at doorways and gaps between furniture.

Recast's contours have a vertex on both sides of each region boundary, which determines their shape at door jambs.
Recorded routes graze those jambs, so a different shape sends some replays along the wrong side of a wall.
"""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from wayfare.sim.bake.heightfield import (
    NULL_INDEX,
    STRAIGHT_COST,
    CompactHeightfield,
    label_components,
    measure_clearance,
)

_MAX_WALL_DISTANCE = 3.0
"""The cap on the distance field, in meters."""
_SMOOTHING_PASSES = 2
_MIN_SADDLE_DEPTH = 0.5
"""Two regions stay separate if the saddle between them is at least this many cells below both peaks."""


def label_regions(heightfield: CompactHeightfield) -> np.ndarray:
    """Return the int [N] region of each cell: the peak of the distance field that steepest ascent reaches."""
    cells = np.arange(len(heightfield.level))
    neighbors = np.where(heightfield.links == NULL_INDEX, cells, heightfield.links)
    # Integer sums, unlike means, break ties identically on every machine.
    distance_field = measure_clearance(heightfield, round(_MAX_WALL_DISTANCE / heightfield.grid.settings.cell_size))
    for _ in range(_SMOOTHING_PASSES):
        for backward, forward in ((0, 2), (1, 3)):
            distance_field = distance_field + distance_field[neighbors[backward]] + distance_field[neighbors[forward]]

    uphill = cells
    max_gradient = np.zeros_like(distance_field)
    for direction, forward in enumerate(neighbors):
        # The weights 7 and 5 approximate the ratio sqrt(2) between diagonal and straight step lengths.
        for neighbor, weight in ((forward, 7), (neighbors[(direction + 1) % 4][forward], 5)):
            gradient = (distance_field[neighbor] - distance_field) * weight
            uphill = np.where(gradient > max_gradient, neighbor, uphill)
            max_gradient = np.maximum(gradient, max_gradient)
    first, second = heightfield.get_linked_pairs()
    is_plateau = (max_gradient[first] == 0) & (max_gradient[second] == 0)
    basin = label_components(len(cells), np.append(cells, first[is_plateau]), np.append(uphill, second[is_plateau]))

    is_boundary = basin[first] != basin[second]
    saddle = np.minimum(distance_field[first[is_boundary]], distance_field[second[is_boundary]])
    peak = np.zeros(basin.max() + 1, distance_field.dtype)
    np.maximum.at(peak, basin, distance_field)
    return _merge_basins(
        peak, np.bincount(basin), basin[first[is_boundary]], basin[second[is_boundary]], saddle, heightfield
    )[basin]


def _merge_basins(
    peak: np.ndarray,
    area: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    saddle: np.ndarray,
    heightfield: CompactHeightfield,
) -> np.ndarray:
    """Return a region label per basin, merging basins that are small or separated only by a shallow saddle."""
    order = np.argsort(-saddle, kind="stable")
    pairs = np.minimum(first, second) << 32 | np.maximum(first, second)
    order = order[np.sort(np.unique(pairs[order], return_index=True)[1])]
    min_saddle_depth = _MIN_SADDLE_DEPTH * STRAIGHT_COST * 9**_SMOOTHING_PASSES
    min_area = heightfield.grid.settings.region_merge_size**2

    groups = DisjointSet(range(len(peak)))
    peaks = peak.tolist()
    areas = area.tolist()
    for first_basin, second_basin, height in zip(
        first[order].tolist(), second[order].tolist(), saddle[order].tolist(), strict=True
    ):
        a = groups[first_basin]
        b = groups[second_basin]
        should_merge = min(peaks[a], peaks[b]) - height < min_saddle_depth or min(areas[a], areas[b]) < min_area
        if should_merge and groups.merge(a, b):
            peaks[groups[a]] = max(peaks[a], peaks[b])
            areas[groups[a]] = areas[a] + areas[b]
    return np.array([groups[basin] for basin in range(len(peak))])
