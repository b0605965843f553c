"""Dynamic time warping between two paths: exact, or the fastdtw package's approximation with radius 1."""

import math

import numpy as np

from wayfare.sim.jit import kernel

_MIN_COARSENING_LENGTH = 3


def compute_dtw(first: np.ndarray, second: np.ndarray, fast: bool = False) -> float:
    """Return the DTW cost of two [N, 3] paths under Euclidean distance. `fast` gives an upper bound."""
    levels = [(np.array(first, np.float64), np.array(second, np.float64))]
    while fast and min(map(len, levels[-1])) >= _MIN_COARSENING_LENGTH:
        a, b = levels[-1]
        levels.append(((a[:-1:2] + a[1::2]) / 2, (b[:-1:2] + b[1::2]) / 2))
    # Each row may use the columns from window[row, 0] to window[row, 1].
    window = np.full((len(first) + 4, 2), (0, len(second)))
    for a, b in reversed(levels):
        total = _align_paths(a, b, window, np.empty((len(a), len(b))), np.empty((len(a), len(b)), np.int8))
    return total


@kernel
def _align_paths(
    a: np.ndarray, b: np.ndarray, window: np.ndarray, totals: np.ndarray, backpointers: np.ndarray
) -> float:
    """Return the DTW cost within `window`, then set `window` to the path's neighborhood at double resolution."""
    up = 0
    left = 1
    diagonal = 2
    for i in range(len(a)):
        low = max(window[i, 0], 0)
        high = min(window[i, 1], len(b) - 1)
        for j in range(low, high + 1):
            cost = math.sqrt((a[i, 0] - b[j, 0]) ** 2 + (a[i, 1] - b[j, 1]) ** 2 + (a[i, 2] - b[j, 2]) ** 2)
            min_total = cost if i == j == 0 else np.inf
            move = diagonal
            if i and window[i - 1, 0] <= j <= window[i - 1, 1]:
                min_total = totals[i - 1, j] + cost
                move = up
            if j > low and totals[i, j - 1] + cost < min_total:
                min_total = totals[i, j - 1] + cost
                move = left
            if i and j and window[i - 1, 0] <= j - 1 <= window[i - 1, 1] and totals[i - 1, j - 1] + cost < min_total:
                min_total = totals[i - 1, j - 1] + cost
                move = diagonal
            totals[i, j] = min_total
            backpointers[i, j] = move
    for row in range(len(window)):
        window[row, 0] = 2 * len(b)
        window[row, 1] = 0
    i = len(a) - 1
    j = len(b) - 1
    while i >= 0:
        for row in range(max(2 * i - 2, 0), min(2 * i + 4, len(window))):
            window[row, 0] = min(window[row, 0], 2 * j - 2)
            window[row, 1] = max(window[row, 1], 2 * j + 3)
        move = backpointers[i, j]
        if move != left:
            i -= 1
        if move != up:
            j -= 1
    return totals[-1, -1]
