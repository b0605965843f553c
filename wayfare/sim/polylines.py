"""Arc-length operations on polylines with [K, D] corners."""

import numpy as np
from numpy.typing import ArrayLike


def compute_arc_lengths(corners: ArrayLike) -> np.ndarray:
    """Return the float64 [K] cumulative arc length at each corner."""
    return np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())


def interpolate_points(corners: np.ndarray, lengths: ArrayLike) -> np.ndarray:
    """Return the [..., D] points at arc `lengths` [...]. Lengths outside the polyline are clamped to its ends."""
    arc_lengths = compute_arc_lengths(corners)
    return np.stack([np.interp(np.asarray(lengths, float), arc_lengths, axis) for axis in corners.T], -1)
