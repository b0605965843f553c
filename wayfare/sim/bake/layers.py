"""Partitions the heightfield into layers: connected areas without vertical overlap, to which 2D geometry applies.

Linked cells at one level form a patch. A large patch, such as a floor, remains a separate layer, which keeps its
polygons exactly horizontal. Small patches, such as stair treads, are merged while their level range is below the
agent's height, which is the minimum separation of two cells in one stack.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from wayfare.sim.bake.heightfield import NULL_INDEX, CompactHeightfield, label_components

_IRREGULAR_BOUNDARY_RATIO = 6
"""A boundary longer than this times sqrt(patch area) indicates noise or a slope. A square's ratio is 4."""


@dataclass(frozen=True, kw_only=True)
class HeightfieldLayers:
    """A heightfield with a layer label per cell. Horizontally adjacent cells of one layer are always linked."""

    heightfield: CompactHeightfield
    layer: np.ndarray
    """int [N] zero-based layer index."""

    @functools.cached_property
    def _sorted_keys(self) -> tuple[np.ndarray, np.ndarray]:
        keys = self.layer << 32 | self.heightfield.grid_index
        order = np.argsort(keys, kind="stable")
        return keys[order], order

    def find_cells(self, layer: np.ndarray | int, grid_index: np.ndarray) -> np.ndarray:
        """Return the cell of `layer` at each `grid_index`, or `NULL_INDEX`."""
        keys, order = self._sorted_keys
        query_keys = layer << 32 | grid_index
        positions = np.minimum(np.searchsorted(keys, query_keys), len(keys) - 1)
        return np.where(keys[positions] == query_keys, order[positions], NULL_INDEX)


def build_layers(heightfield: CompactHeightfield) -> HeightfieldLayers:
    """Assign the cells of a non-empty heightfield to layers."""
    first, second = heightfield.get_linked_pairs()
    is_flat = heightfield.level[first] == heightfield.level[second]
    patch = label_components(len(heightfield.level), first[is_flat], second[is_flat])
    group = _merge_patches(heightfield, patch, patch[first[~is_flat]], patch[second[~is_flat]])
    return _remove_slits(HeightfieldLayers(heightfield=heightfield, layer=group[patch]))


def _merge_patches(
    heightfield: CompactHeightfield, patch: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Return each patch's layer. `first` and `second` are the patches at the ends of each link that changes level."""
    area = np.bincount(patch)
    level = np.zeros(len(area), np.int64)
    level[patch] = heightfield.level
    boundaries, length = np.unique(np.minimum(first, second) << 32 | np.maximum(first, second), return_counts=True)
    first = boundaries >> 32
    second = boundaries & 0xFFFFFFFF

    is_small = area < heightfield.grid.settings.region_merge_size**2
    is_enclosed = is_small & (np.bincount(np.concatenate([first, second]), minlength=len(area)) == 1)
    is_irregular = length > _IRREGULAR_BOUNDARY_RATIO * np.sqrt(np.minimum(area[first], area[second]))
    candidates = np.flatnonzero(
        (is_small[first] & is_small[second]) | is_enclosed[first] | is_enclosed[second] | is_irregular
    )
    # Merge across the longest boundaries first, so that the remaining ones are short.
    candidates = candidates[np.argsort(-length[candidates], kind="stable")]

    groups = DisjointSet(range(len(area)))
    min_level = level.tolist()
    max_level = level.tolist()
    max_level_range = heightfield.grid.height_in_levels - heightfield.grid.climb_in_levels
    merged = []
    for boundary, first_patch, second_patch in zip(
        candidates.tolist(), first[candidates].tolist(), second[candidates].tolist(), strict=True
    ):
        a = groups[first_patch]
        b = groups[second_patch]
        low = min(min_level[a], min_level[b])
        high = max(max_level[a], max_level[b])
        if high - low <= max_level_range and groups.merge(a, b):
            min_level[groups[a]] = low
            max_level[groups[a]] = high
            merged.append(boundary)
    return label_components(len(area), first[merged], second[merged])


def _remove_slits(layers: HeightfieldLayers) -> HeightfieldLayers:
    """Remove the upper of two adjacent but unlinked cells of one layer, as occur beside a ramp without erosion.

    A polygon cannot represent a wall of zero thickness.
    """
    heightfield = layers.heightfield
    is_kept = np.ones(len(heightfield.level), bool)
    for direction, offset in enumerate(heightfield.grid.neighbor_offsets[:2]):
        cells = np.flatnonzero(heightfield.links[direction] == NULL_INDEX)
        neighbor = layers.find_cells(layers.layer[cells], heightfield.grid_index[cells] + offset)
        cells = cells[neighbor != NULL_INDEX]
        neighbor = neighbor[neighbor != NULL_INDEX]
        is_kept[np.where(heightfield.level[cells] > heightfield.level[neighbor], cells, neighbor)] = False
    if is_kept.all():
        return layers
    heightfield = heightfield.select_cells(is_kept)
    layer = layers.layer[is_kept]
    first, second = heightfield.get_linked_pairs()
    is_same_layer = layer[first] == layer[second]
    return HeightfieldLayers(
        heightfield=heightfield, layer=label_components(len(layer), first[is_same_layer], second[is_same_layer])
    )
