"""The Redwood model of a structured-light depth sensor (Choi et al., 2015), with habitat-sim's parameters."""

import functools
import statistics
from pathlib import Path

import numpy as np

from wayfare.envs.noise_random import GOLDEN_GAMMA, mix_bits
from wayfare.errors import InputError
from wayfare.sim.jit import helper, kernel

MAX_DEPTH = 10.0
"""The sensor returns 0 at this distance in meters and beyond."""
_PIXEL_DEVIATION = 0.25
_DISPARITY_DEVIATION = 0.027778
_DISPARITY_AT_ONE_METER = 35.13
_SUBPIXEL_STEPS = 8.0
_DISTORTION_SHAPE = (80, 80, 5)
"""Cells of 6 rows by 8 columns of a 640x480 image, each with a depth scale at 1, 3, 5, 7 and 9 meters."""
_NUM_QUANTILES = 1 << 16


@functools.cache
def _build_normal_table() -> np.ndarray:
    quantile = statistics.NormalDist().inv_cdf
    return np.array([quantile((index + 0.5) / _NUM_QUANTILES) for index in range(_NUM_QUANTILES)], np.float32)


def load_distortion_table(path: Path | None) -> np.ndarray:
    """Read habitat-sim's `redwood-depth-dist-model.npy` as float32 [80, 80, 5]. None gives no distortion.

    Raises:
        InputError: The file is unreadable, or is not such a table.
    """
    if path is None:
        return np.ones(_DISTORTION_SHAPE, np.float32)
    try:
        table = np.array(np.lib.format.open_memmap(Path(path).expanduser(), "r").reshape(_DISTORTION_SHAPE), np.float32)
        if not np.isfinite(table).all():
            raise ValueError("it has non-finite values")
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise InputError(
            f"noise.depth_distortion_file {path} is not a table of 80x80x5 numbers: {error}. Pass habitat-sim's "
            "sensors/noise_models/data/redwood-depth-dist-model.npy, or omit the option."
        ) from None
    return table


def apply_redwood_noise(depth: np.ndarray, keys: np.ndarray, multiplier: float, distortion: np.ndarray) -> np.ndarray:
    """Return a noisy copy of float32 [N, H, W] depth in meters, in which 0 is a missing value.

    Args:
        depth: Unclipped depth.
        keys: uint64 [N], which determine each frame's random numbers.
        multiplier: Scales the pixel jitter and the disparity noise.
        distortion: The result of `load_distortion_table`.
    """
    depth = np.ascontiguousarray(depth, np.float32)
    noisy = np.empty_like(depth)
    _simulate_frames(depth, np.ascontiguousarray(keys), float(multiplier), distortion, _build_normal_table(), noisy)
    return noisy


@helper
def _compute_distortion_scale(distortion: np.ndarray, row: int, column: int, distance: float) -> float:
    upper = int((distance + 1) / 2)
    weight = (distance + 1) / 2 - upper
    return (1 - weight) * distortion[row, column, max(upper - 1, 0)] + weight * distortion[row, column, min(upper, 4)]


@kernel
def _simulate_frames(
    depth: np.ndarray,
    keys: np.ndarray,
    multiplier: float,
    distortion: np.ndarray,
    normals: np.ndarray,
    noisy: np.ndarray,
) -> None:
    frame_count, height, width = depth.shape
    jitter = _PIXEL_DEVIATION * multiplier
    cell_rows = (np.arange(height) / max(height - 1, 1) * 479 + 0.5).astype(np.int64) // 6
    cell_columns = (np.arange(width) / max(width - 1, 1) * 639 + 0.5).astype(np.int64) // 8
    for frame in range(frame_count):
        counter = keys[frame]
        for row in range(height):
            for column in range(width):
                counter += GOLDEN_GAMMA
                bits = np.int64(mix_bits(counter))
                y = int(min(max(row + jitter * normals[bits & 0xFFFF], 0.0), height - 1.0) + 0.5)
                x = int(min(max(column + jitter * normals[(bits >> 16) & 0xFFFF], 0.0), width - 1.0) + 0.5)
                # The sensor's true resolution is half that of its image.
                distance = depth[frame, y & ~1, x & ~1]
                noisy[frame, row, column] = 0
                if not 0 < distance < MAX_DEPTH:
                    continue
                scale = _compute_distortion_scale(distortion, cell_rows[y], cell_columns[x], distance)
                disparity = _DISPARITY_AT_ONE_METER * scale / distance
                disparity += _DISPARITY_DEVIATION * multiplier * normals[(bits >> 32) & 0xFFFF]
                step_count = np.rint(disparity * _SUBPIXEL_STEPS)
                if scale >= 1e-5 and step_count > 0:
                    noisy[frame, row, column] = _DISPARITY_AT_ONE_METER * _SUBPIXEL_STEPS / step_count
