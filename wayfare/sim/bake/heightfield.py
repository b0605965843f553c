"""Builds Recast's compact heightfield: the walkable cells after Habitat's filters, and the links between them."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from wayfare.sim.bake.grid import MAX_FLOOR_CELLS, VoxelGrid
from wayfare.sim.bake.voxels import SolidSpans, rasterize_spans

NULL_INDEX = -1
NO_CEILING = 1 << 32
"""The ceiling level of a cell with no span above it."""

# Recast's chamfer distance: a straight step costs 2 and a diagonal step costs 3.
STRAIGHT_COST = 2
_DIAGONAL_COST = 3


@dataclass(frozen=True, kw_only=True)
class CompactHeightfield:
    """Walkable cells, as [N] arrays sorted by grid index and then by level."""

    grid: VoxelGrid
    grid_index: np.ndarray
    level: np.ndarray
    ceiling: np.ndarray
    links: np.ndarray
    """[4, N] index of the neighbor cell in each grid direction, or `NULL_INDEX`. Links are symmetric."""

    def select_cells(self, is_kept: np.ndarray) -> "CompactHeightfield":
        """Return the heightfield restricted to the bool [N] mask `is_kept`."""
        cells = np.flatnonzero(is_kept)
        # The null index, -1, addresses the sentinel at the end.
        new_indices = np.full(len(is_kept) + 1, NULL_INDEX, np.int32)
        new_indices[cells] = np.arange(len(cells))
        links = new_indices[self.links.take(cells, axis=1)]
        return CompactHeightfield(
            grid=self.grid,
            grid_index=self.grid_index[cells],
            level=self.level[cells],
            ceiling=self.ceiling[cells],
            links=links,
        )

    def get_linked_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the two cells of every link, each link once."""
        forward = self.links[:2]
        is_linked = forward != NULL_INDEX
        return np.concatenate([np.flatnonzero(row) for row in is_linked]), forward[is_linked]

    @functools.cached_property
    def islands(self) -> np.ndarray:
        """int [N] connected component of each cell."""
        return label_components(len(self.level), *self.get_linked_pairs())


def label_components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return int64 [count] connected-component labels of the graph with edges (`first[i]`, `second[i]`)."""
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def build_heightfield(vertices: np.ndarray, faces: np.ndarray, grid: VoxelGrid) -> CompactHeightfield:
    """Return the cells that the agent's center can occupy, for float32 [V, 3] vertices and int32 [F, 3] faces."""
    spans = rasterize_spans(vertices, faces, grid)
    ceiling = np.full(len(spans.grid_index), NO_CEILING)
    covered = np.flatnonzero(np.diff(spans.grid_index) == 0)
    ceiling[covered] = spans.bottom[covered + 1]

    is_walkable = spans.is_walkable.copy()
    if grid.settings.filter_low_hanging_obstacles:
        is_walkable[covered + 1] |= spans.is_walkable[covered] & (
            spans.top[covered + 1] - spans.top[covered] <= grid.climb_in_levels
        )
    if grid.settings.filter_walkable_low_height_spans:
        is_walkable &= ceiling - spans.top >= grid.height_in_levels
    cells = np.flatnonzero(is_walkable)
    grid.check_limit(len(cells), MAX_FLOOR_CELLS, "walkable cells")
    if grid.settings.filter_ledge_spans and len(cells):
        cells = cells[~_detect_ledges(cells, spans, ceiling, grid)]

    grid_index = spans.grid_index[cells]
    level = spans.top[cells]
    ceiling = ceiling[cells]
    heightfield = CompactHeightfield(
        grid=grid,
        grid_index=grid_index,
        level=level,
        ceiling=ceiling,
        links=_link_neighbors(grid_index, level, ceiling, grid),
    )
    heightfield = erode_walkable_area(heightfield, grid.radius_in_cells)
    return heightfield.select_cells(
        np.bincount(heightfield.islands)[heightfield.islands] >= int(grid.settings.region_min_size**2)
    )


def _find_open_span(
    grid_index: np.ndarray, ceiling: np.ndarray, query_index: np.ndarray, min_ceiling: np.ndarray
) -> np.ndarray:
    """Return the lowest open span at each `query_index` with a ceiling of at least `min_ceiling`.

    If there is none, the result has another grid index, which the caller must check.
    """
    indices = np.searchsorted(grid_index * (2 * NO_CEILING) + ceiling, query_index * (2 * NO_CEILING) + min_ceiling)
    return np.minimum(indices, len(grid_index) - 1)


def _detect_ledges(cells: np.ndarray, spans: SolidSpans, ceiling: np.ndarray, grid: VoxelGrid) -> np.ndarray:
    """Apply Recast's ledge filter: flag cells next to a drop, or whose neighbors differ by more than the climb."""
    lowest_bottom = np.full((grid.rows + 2) * grid.stride, NO_CEILING)
    lowest = np.flatnonzero(np.diff(spans.grid_index, prepend=-1))
    lowest_bottom[spans.grid_index[lowest]] = spans.bottom[lowest]
    # Recast requires strictly more than the agent's height here, although its links accept exactly that height.
    min_height = grid.height_in_levels + 1
    is_open = ceiling - spans.top >= min_height
    open_grid_index = spans.grid_index[is_open]
    open_level = spans.top[is_open]
    open_ceiling = ceiling[is_open]

    grid_index = spans.grid_index[cells]
    level = spans.top[cells]
    top = ceiling[cells]
    is_above_drop = np.zeros(len(cells), bool)
    min_rise = np.zeros_like(level)
    max_rise = np.zeros_like(level)
    for offset in grid.neighbor_offsets:
        is_above_drop |= np.minimum(top, lowest_bottom[grid_index + offset]) - level >= min_height
        neighbor = _find_open_span(open_grid_index, open_ceiling, grid_index + offset, level + min_height)
        is_reachable = (open_grid_index[neighbor] == grid_index + offset) & (
            top - np.maximum(level, open_level[neighbor]) >= min_height
        )
        rise = np.where(
            is_reachable & (open_level[neighbor] - level <= grid.climb_in_levels), open_level[neighbor] - level, 0
        )
        min_rise = np.minimum(min_rise, rise)
        max_rise = np.maximum(max_rise, rise)
    return is_above_drop | (max_rise - min_rise > grid.climb_in_levels)


def _link_neighbors(grid_index: np.ndarray, level: np.ndarray, ceiling: np.ndarray, grid: VoxelGrid) -> np.ndarray:
    links = np.full((4, len(grid_index)), NULL_INDEX, np.int32)
    for direction, offset in enumerate(grid.neighbor_offsets[:2]):
        neighbor = _find_open_span(grid_index, ceiling, grid_index + offset, level + grid.height_in_levels)
        gap_height = np.minimum(ceiling, ceiling[neighbor]) - np.maximum(level, level[neighbor])
        is_passable = (gap_height >= grid.height_in_levels) & (np.abs(level[neighbor] - level) <= grid.climb_in_levels)
        cells = np.flatnonzero(is_passable & (grid_index[neighbor] == grid_index + offset))
        # If the climb exceeds half the agent's height, two stacked cells can reach one neighbor. Keep the lower.
        cells = cells[np.diff(neighbor[cells], prepend=-1) != 0]
        links[direction, cells] = neighbor[cells]
        links[direction + 2, neighbor[cells]] = cells
    return links


def erode_walkable_area(heightfield: CompactHeightfield, radius: int) -> CompactHeightfield:
    """Remove the cells that are less than `radius` cells from the boundary."""
    return heightfield.select_cells(measure_clearance(heightfield, radius) >= STRAIGHT_COST * radius)


def measure_clearance(heightfield: CompactHeightfield, max_distance: int) -> np.ndarray:
    """Return the int32 [N] distance field to the boundary, in half cells, capped at `max_distance` cells."""
    limit = STRAIGHT_COST * max_distance
    # The null index, -1, addresses the sentinel at the end. Its value of 0 is never updated or propagated.
    clearance = np.append(np.where((heightfield.links == NULL_INDEX).any(axis=0), 0, limit), 0).astype(np.int32)
    links = np.pad(heightfield.links, ((0, 0), (0, 1)), constant_values=NULL_INDEX)
    empty_front_count = 0
    for distance in range(limit - STRAIGHT_COST):
        front = np.flatnonzero(clearance[:-1] == distance)
        empty_front_count = 0 if len(front) else empty_front_count + 1
        if empty_front_count == _DIAGONAL_COST:
            break
        straight_neighbors = links.take(front, axis=1)
        diagonal_neighbors = links[[[1], [2], [3], [0]], straight_neighbors]
        for cells, cost in ((diagonal_neighbors, _DIAGONAL_COST), (straight_neighbors, STRAIGHT_COST)):
            clearance[cells[clearance[cells] > distance + cost]] = distance + cost
    return clearance[:-1]
