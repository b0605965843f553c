"""A voxel map of the whole building, including stairs, which grows as the agent moves."""

import math

import numpy as np

from wayfare.agents.mapping import fusion
from wayfare.agents.mapping.columns import CELL_SIZE, LEVEL_HEIGHT, LEVELS_PER_LAYER, LEVELS_PER_WORD, NUM_CHANNELS
from wayfare.agents.mapping.depth_projector import MAX_MAPPING_RANGE, DepthProjector
from wayfare.sim.simulator import EmbodimentConfig

_VOXEL_SIZE = np.array([CELL_SIZE, CELL_SIZE, LEVEL_HEIGHT])
_BLOCK_SIZE = np.array([CELL_SIZE, CELL_SIZE, LEVEL_HEIGHT * LEVELS_PER_WORD])
_MARGIN = np.array([MAX_MAPPING_RANGE + 1.5, MAX_MAPPING_RANGE + 1.5, 2.5])
_MIN_MAPPED_HEIGHT = 1.9
_GROWTH_BLOCKS = np.array([40, 40, 0])
"""Extra blocks added on each expansion, to amortize reallocation."""


class VoxelMap:
    """Bit-packed voxel columns in the GPS frame. Floors are not explicit: any surface that fits the agent is one."""

    def __init__(self, body: EmbodimentConfig) -> None:
        self.body = body
        self.body_levels = min(int(body.height / LEVEL_HEIGHT) - 1, 40)
        """The agent's height in levels."""
        self.origin = np.array([-CELL_SIZE / 2, -CELL_SIZE / 2, -LEVEL_HEIGHT * (LEVELS_PER_WORD + 0.1)])
        self.bits = np.zeros((1, 1, 2, NUM_CHANNELS), np.uint64)
        """uint64 [forward, right, word, channel], in the layout that `columns` defines."""
        self._surface_heights = np.zeros((1, 1, 2 * LEVELS_PER_WORD // LEVELS_PER_LAYER, 2), np.float32)
        """Per cell and layer, the heights above the map's origin of one upward- and one downward-facing surface."""
        self.expand_to_cover(np.zeros(3))

    def expand_to_cover(self, point: np.ndarray) -> None:
        """Expand the map to include everything within sensor range of `point` [3]."""
        blocks_before = np.ceil((self.origin - point + _MARGIN) / _BLOCK_SIZE).clip(min=0).astype(int)
        blocks_after = (np.ceil((point + _MARGIN - self.origin) / _BLOCK_SIZE).astype(int) - self.bits.shape[:3]).clip(
            min=0
        )
        if blocks_before.any() or blocks_after.any():
            padding = np.stack(
                [
                    blocks_before + _GROWTH_BLOCKS * (blocks_before > 0),
                    blocks_after + _GROWTH_BLOCKS * (blocks_after > 0),
                ],
                1,
            )
            self.bits = _pad_with_zeros(self.bits, padding)
            self._surface_heights = _pad_with_zeros(
                self._surface_heights, padding * [[1], [1], [LEVELS_PER_WORD // LEVELS_PER_LAYER]]
            )
            if padding[2, 0]:
                self._surface_heights[self._surface_heights > 0] += padding[2, 0] * _BLOCK_SIZE[2]
            self.origin = self.origin - padding[:, 0] * _BLOCK_SIZE

    def points_to_voxels(self, points: np.ndarray) -> np.ndarray:
        """Return the voxel indices [..., 3] of `points`. They are invalidated when the map expands."""
        return np.floor((points - self.origin) / _VOXEL_SIZE).astype(np.int64)

    def voxels_to_points(self, voxels: np.ndarray) -> np.ndarray:
        """Return the centers [..., 3] of `voxels`."""
        return (voxels + 0.5) * _VOXEL_SIZE + self.origin

    def estimate_height_offset(
        self, projector: DepthProjector, camera_position: np.ndarray, max_offset: float
    ) -> float:
        """Return the height correction of `camera_position` for the latest frame, or NaN if it is undetermined."""
        return fusion.estimate_height_correction(
            self.bits,
            self._surface_heights,
            projector.endpoints,
            projector.endpoint_types,
            camera_position - self.origin,
            max_offset,
        )

    def integrate_frame(self, projector: DepthProjector, camera_position: np.ndarray) -> None:
        """Integrate the projector's latest frame into the map."""
        max_height = max(_MIN_MAPPED_HEIGHT, self.body.height + 0.3) - projector.sensor.height
        fusion.fuse_frame(
            self.bits,
            self._surface_heights,
            projector.endpoints,
            projector.endpoint_types,
            camera_position - self.origin,
            float(self.body.radius),
            max_height,
        )

    def mark_disk(self, channel: int, point: np.ndarray, radius: float = 0) -> None:
        """Set `channel` in a horizontal disk of `radius` meters around `point`."""
        i, j, level = self.points_to_voxels(point).tolist()
        radius_cells = math.floor(radius / CELL_SIZE + 1e-6)
        if (
            radius_cells <= i < self.bits.shape[0] - radius_cells
            and radius_cells <= j < self.bits.shape[1] - radius_cells
        ):
            cell_offsets = np.arange(-radius_cells, radius_cells + 1)
            square = self.bits[
                i - radius_cells : i + radius_cells + 1,
                j - radius_cells : j + radius_cells + 1,
                level // LEVELS_PER_WORD,
                channel,
            ]
            square[np.hypot(cell_offsets, cell_offsets[:, None]) * CELL_SIZE <= radius + 1e-6] |= np.uint64(
                1 << level % LEVELS_PER_WORD
            )


def _pad_with_zeros(array: np.ndarray, padding: np.ndarray) -> np.ndarray:
    padding = np.vstack([padding, [0, 0]])
    # Unlike np.pad, this leaves the new pages untouched, and so unallocated.
    padded = np.zeros(array.shape + padding.sum(1), array.dtype)
    padded[tuple(slice(start, start + size) for start, size in zip(padding[:, 0], array.shape, strict=True))] = array
    return padded
