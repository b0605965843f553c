"""A bicubic resize that matches Pillow's bit for bit, and is faster because each pass vectorizes over whole rows."""

import functools

import cv2
import numpy as np

from wayfare.sim.jit import kernel

_FRACTION_BITS = 22
"""The precision of Pillow's fixed-point weights."""


def resize_bicubic(pixels: np.ndarray, size: tuple[int, int], is_width_first: bool) -> np.ndarray:
    """Resize uint8 [H, W, 3] to `size` (width, height). Each axis is rounded, so their order affects the result."""
    width, height = size
    if not is_width_first:
        pixels = _resize_height(pixels, height)
    pixels = cv2.transpose(_resize_height(cv2.transpose(pixels), width))
    return _resize_height(pixels, height)


def _resize_height(pixels: np.ndarray, height: int) -> np.ndarray:
    if len(pixels) == height:
        return pixels
    resized = np.empty((height, *pixels.shape[1:]), np.uint8)
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1)
    _filter_rows(rows, *_compute_taps(len(pixels), height), resized.reshape(height, -1))
    return resized


@functools.lru_cache(maxsize=32)
def _compute_taps(source_length: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each output row's source row indices [length, K] and int32 weights [length, K]. Padding has weight 0."""
    scale = source_length / length
    filter_scale = max(scale, 1.0)
    centers = (np.arange(length)[:, None] + 0.5) * scale
    starts = (centers - 2 * filter_scale + 0.5).astype(np.int64).clip(min=0)
    ends = (centers + 2 * filter_scale + 0.5).astype(np.int64).clip(max=source_length)
    indices = starts + np.arange((ends - starts).max())
    x = np.abs((indices - centers + 0.5) * (1 / filter_scale))
    # Keys' cubic convolution kernel with a = -0.5.
    weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
    weights[(x >= 2) | (indices >= ends)] = 0
    # `cumsum` adds in order, whereas `sum` adds pairwise and rounds differently.
    weights /= weights.cumsum(1)[:, -1:]
    fixed_weights = (weights * (1 << _FRACTION_BITS) + np.copysign(0.5, weights)).astype(np.int32)
    return indices.clip(max=source_length - 1), fixed_weights


@kernel
def _filter_rows(rows: np.ndarray, indices: np.ndarray, weights: np.ndarray, result: np.ndarray) -> None:
    sums = np.empty(rows.shape[1], np.int32)
    for row_index in range(len(result)):
        for column in range(len(sums)):
            sums[column] = 1 << (_FRACTION_BITS - 1)
        for tap in range(indices.shape[1]):
            row = rows[indices[row_index, tap]]
            weight = weights[row_index, tap]
            for column in range(len(sums)):
                sums[column] += np.int32(row[column] * weight)
        for column in range(len(sums)):
            result[row_index, column] = min(max(sums[column] >> _FRACTION_BITS, 0), 255)
