"""Traces the raw contours of layers, as chains of cell corners between junctions."""

from dataclasses import dataclass

import numpy as np

from wayfare.sim.bake.heightfield import NULL_INDEX, label_components
from wayfare.sim.bake.layers import HeightfieldLayers
from wayfare.sim.bake.regions import label_regions

_CORNERS = np.array([(1, 0), (1, 1), (0, 1), (0, 0)])
"""(row, column) offsets of a cell's corners, counter-clockwise. The side in direction d joins corners d and d + 1."""


@dataclass(frozen=True, kw_only=True)
class RawContours:
    """Chains concatenated into [K] arrays. The boundary between two layers is a single chain that both share."""

    points: np.ndarray
    """int [P, 3]: the row, column and level of every corner."""
    corner: np.ndarray
    """Indices into `points`."""
    left: np.ndarray
    """The layer on the chain's left."""
    right: np.ndarray
    """The layer on the chain's right, or `NULL_INDEX` along a wall."""
    is_first: np.ndarray
    is_last: np.ndarray
    """Whether the entry is the first, or the last, of its chain."""
    is_region_boundary: np.ndarray
    """Whether a wall passes from one watershed region to another at this entry."""


def trace_contours(layers: HeightfieldLayers) -> RawContours:
    """Trace every cell side that is not linked to a cell of the same layer."""
    heightfield = layers.heightfield
    layer = layers.layer
    neighbor_layer = np.append(layer, NULL_INDEX)[heightfield.links]
    direction, cell = np.nonzero(neighbor_layer != layer)
    left = layer[cell]
    right = neighbor_layer[direction, cell]
    start, end, points = _index_corners(layers, direction, cell, right)

    is_unique = (right == NULL_INDEX) | (left < right)
    start = start[is_unique]
    end = end[is_unique]
    left = left[is_unique]
    right = right[is_unique]
    chains = _build_chains(start, end, points)
    lengths = np.array([len(chain) for chain in chains])
    sides = np.concatenate(chains)
    stops = np.cumsum(lengths)
    # A chain of n sides has n + 1 corners, so its last side is repeated.
    is_last = np.insert(np.zeros(len(sides), bool), stops, True)
    sides = np.insert(sides, stops, sides[stops - 1])
    corner = np.where(is_last, end[sides], start[sides])
    region = label_regions(heightfield)[cell[is_unique][sides]]
    return RawContours(
        points=points,
        corner=corner,
        left=left[sides],
        right=right[sides],
        is_first=np.roll(is_last, 1),
        is_last=is_last,
        is_region_boundary=(region != np.roll(region, 1)) & (right[sides] == NULL_INDEX),
    )


def _index_corners(
    layers: HeightfieldLayers, direction: np.ndarray, cell: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the corners at which [S] sides start and end, and every corner's row, column and level."""
    heightfield = layers.heightfield
    stride = layers.heightfield.grid.stride
    grid_index = heightfield.grid_index[cell] + (_CORNERS @ [stride, 1])[[direction, (direction + 1) % 4]]
    left = layers.layer[cell]
    keys, local_indices = np.unique((left << 32 | grid_index).ravel(), return_inverse=True)
    local_indices = local_indices.reshape(grid_index.shape)
    is_shared = right != NULL_INDEX
    opposite_indices = np.searchsorted(keys, right[is_shared] << 32 | grid_index[:, is_shared])
    corner = label_components(len(keys), local_indices[:, is_shared].ravel(), opposite_indices.ravel())[local_indices]

    # A corner takes its level from the largest adjacent layer, so that stairs deform and floors stay horizontal.
    rank = np.zeros(corner.max() + 1, np.int64)
    for ends in corner:
        np.maximum.at(rank, ends, np.bincount(layers.layer)[left] << 32 | heightfield.level[cell])
    corner_grid_index = np.zeros_like(rank)
    corner_grid_index[corner] = grid_index
    row, column = np.divmod(corner_grid_index, stride)
    return corner[0], corner[1], np.stack([row - 1, column - 1, rank & 0xFFFFFFFF], axis=1)


def _build_chains(start: np.ndarray, end: np.ndarray, points: np.ndarray) -> list[list[int]]:
    """Group sides into chains whose interior corners have exactly two incident sides."""
    is_junction = np.bincount(np.concatenate([start, end])) != 2
    outgoing_side = np.zeros(len(points), np.int64)
    outgoing_side[start] = np.arange(len(start))
    next_side = np.where(is_junction[end], NULL_INDEX, outgoing_side[end]).tolist()
    # A loop without junctions starts at its minimum (row, column), which is always a convex corner.
    order = np.lexsort((points[start, 1], points[start, 0], ~is_junction[start]))
    chains = []
    is_visited = [False] * len(start)
    for side in order.tolist():
        chain = []
        while side != NULL_INDEX and not is_visited[side]:
            is_visited[side] = True
            chain.append(side)
            side = next_side[side]
        if chain:
            chains.append(chain)
    return chains
