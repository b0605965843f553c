"""Kernels that unproject a depth frame, estimate the camera's height from it, and fuse it into the voxel map."""

import math

import numpy as np

from wayfare.agents.mapping.columns import (
    CELL_SIZE,
    CLOSE,
    FREE,
    LEVEL_HEIGHT,
    LEVELS_PER_LAYER,
    LEVELS_PER_WORD,
    NEAR,
    SOLID,
    TIGHT,
    is_voxel_set,
    set_voxel,
)
from wayfare.sim.jit import helper, inlined, kernel

INVALID, OUT_OF_RANGE, SURFACE, UPWARD, DOWNWARD = range(5)
"""Endpoint types: invalid depth, maximum range, and a surface that faces sideways, up or down."""

_BIN_SIZE = 0.02
_NUM_BINS = 22
"""Histogram bins on each side of zero. They cover the largest height change in one step."""
_MIN_VOTES = 12
_CARVED_ROWS = 24


@kernel
def unproject_depth(
    depth: np.ndarray,
    rays: np.ndarray,
    axes: np.ndarray,
    near: float,
    far: float,
    endpoints: np.ndarray,
    endpoint_types: np.ndarray,
) -> None:
    """Write the offsets from the camera, `endpoints` [H, W, 3], and their types from `depth` in meters along `rays`."""
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            distance = depth[row, column]
            endpoint_types[row, column] = (
                INVALID if not distance > near else SURFACE if distance < far else OUT_OF_RANGE
            )
            for axis in range(3):
                direction = axes[0, axis] + rays[row, column, 1] * axes[1, axis] + rays[row, column, 2] * axes[2, axis]
                endpoints[row, column, axis] = direction * min(distance, far)
            if row and endpoint_types[row, column] == SURFACE and endpoint_types[row - 1, column] >= SURFACE:
                x = endpoints[row, column, 0] - endpoints[row - 1, column, 0]
                y = endpoints[row, column, 1] - endpoints[row - 1, column, 1]
                if abs(endpoints[row, column, 2] - endpoints[row - 1, column, 2]) < min(
                    0.12 * math.sqrt(x * x + y * y), 0.015
                ):
                    endpoint_types[row, column] = UPWARD if endpoints[row, column, 2] < 0 else DOWNWARD


@inlined
def _locate_voxel(bits: np.ndarray, x: float, y: float, z: float) -> tuple[int, int, int, bool]:
    i = math.floor(x / CELL_SIZE)
    j = math.floor(y / CELL_SIZE)
    level = math.floor(z / LEVEL_HEIGHT)
    return (
        i,
        j,
        level,
        0 <= i < bits.shape[0] and 0 <= j < bits.shape[1] and 0 <= level < bits.shape[2] * LEVELS_PER_WORD,
    )


@kernel
def estimate_height_correction(
    bits: np.ndarray,
    surface_heights: np.ndarray,
    endpoints: np.ndarray,
    endpoint_types: np.ndarray,
    camera_position: np.ndarray,
    max_offset: float,
) -> float:
    """Return the height correction that aligns observed horizontal surfaces with the map; NaN if too few match.

    `camera_position` is relative to the map's origin, and the correction is below `max_offset` in magnitude. GPS
    determines each point's column, so the alignment cannot shift along a staircase.
    """
    votes = np.zeros(2 * _NUM_BINS + 1)
    sums = np.zeros(2 * _NUM_BINS + 1)
    for row in range(endpoints.shape[0]):
        for column in range(0, endpoints.shape[1], 2):
            orientation = np.int64(endpoint_types[row, column]) - UPWARD
            if orientation < 0:
                continue
            z = camera_position[2] + endpoints[row, column, 2]
            i, j, level, is_mapped = _locate_voxel(
                bits, camera_position[0] + endpoints[row, column, 0], camera_position[1] + endpoints[row, column, 1], z
            )
            for layer in range(
                max(level // LEVELS_PER_LAYER - 1, 0),
                min(level // LEVELS_PER_LAYER + 2, surface_heights.shape[2]) if is_mapped else 0,
            ):
                height_error = surface_heights[i, j, layer, orientation] - z
                if surface_heights[i, j, layer, orientation] > 0 and abs(height_error) < min(
                    max_offset, _NUM_BINS * _BIN_SIZE
                ):
                    # Down-weight large corrections: the floor under a bench also matches the bench's top.
                    weight = 1 / (1 + (height_error / 0.15) ** 2)
                    votes[round(height_error / _BIN_SIZE) + _NUM_BINS] += weight
                    sums[round(height_error / _BIN_SIZE) + _NUM_BINS] += weight * height_error
    best_votes = _MIN_VOTES - 1.0
    correction = math.nan
    for bin_index in range(2 * _NUM_BINS):
        if votes[bin_index] + votes[bin_index + 1] > best_votes:
            best_votes = votes[bin_index] + votes[bin_index + 1]
            correction = (sums[bin_index] + sums[bin_index + 1]) / best_votes
    return correction


@helper
def _add_solid(bits: np.ndarray, i: int, j: int, level: int, radius: float) -> None:
    set_voxel(bits, i, j, level, SOLID)
    radius_cells = int((radius + 0.21) / CELL_SIZE)
    for a in range(max(i - radius_cells, 0), min(i + radius_cells + 1, bits.shape[0])):
        for b in range(max(j - radius_cells, 0), min(j + radius_cells + 1, bits.shape[1])):
            clearance = math.sqrt((a - i) ** 2 + (b - j) ** 2) * CELL_SIZE - radius
            if clearance < 0.21:
                set_voxel(bits, a, b, level, NEAR)
            if clearance < 0.06:
                set_voxel(bits, a, b, level, TIGHT)
            if clearance < 0.01:
                set_voxel(bits, a, b, level, CLOSE)


@kernel
def fuse_frame(
    bits: np.ndarray,
    surface_heights: np.ndarray,
    endpoints: np.ndarray,
    endpoint_types: np.ndarray,
    camera_position: np.ndarray,
    radius: float,
    max_height: float,
) -> None:
    """Fuse a frame's surfaces, dilated by the agent's `radius`, and carve the free space in front of them.

    Points over `max_height` meters above the camera are skipped, since a ceiling would be mistaken for a floor.
    """
    rows, columns = endpoint_types.shape
    for row in range(rows):
        is_carved = row % max(rows // _CARVED_ROWS, 1) == 0
        for column in range(columns):
            endpoint_type = endpoint_types[row, column]
            x = endpoints[row, column, 0]
            y = endpoints[row, column, 1]
            z = endpoints[row, column, 2]
            i, j, level, is_mapped = _locate_voxel(
                bits, camera_position[0] + x, camera_position[1] + y, camera_position[2] + z
            )
            if endpoint_type >= SURFACE and is_mapped:
                if z < max_height and not is_voxel_set(bits, i, j, level, SOLID):
                    _add_solid(bits, i, j, level, radius)
                # Stored heights are not refined, so that errors do not accumulate while a surface is in view.
                if (
                    endpoint_type >= UPWARD
                    and camera_position[2] + z
                    > surface_heights[i, j, level // LEVELS_PER_LAYER, endpoint_type - UPWARD] + 0.1
                ):
                    surface_heights[i, j, level // LEVELS_PER_LAYER, endpoint_type - UPWARD] = camera_position[2] + z
            if is_carved and endpoint_type != INVALID:
                step_count = int(math.hypot(x, y) / CELL_SIZE)
                # Rays are dense near the camera, so odd columns carve only their far half.
                for step in range(step_count // 2 if column & 1 else 0, step_count):
                    fraction = step / step_count
                    i, j, level, is_mapped = _locate_voxel(
                        bits,
                        camera_position[0] + x * fraction,
                        camera_position[1] + y * fraction,
                        camera_position[2] + z * fraction,
                    )
                    if is_mapped and z * fraction < max_height:
                        set_voxel(bits, i, j, level, FREE)
