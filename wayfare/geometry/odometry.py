"""Reconstructs the `gps` and `compass` observations from recorded poses."""

import numpy as np

from wayfare.envs.continuous.step_tracker import compute_relative_offset


def compute_odometry(poses: np.ndarray) -> np.ndarray:
    """Convert poses [T, 5] to [T, 3]: meters forward and right of the first pose, and unwrapped relative yaw."""
    offsets = np.array(compute_relative_offset(poses[0], poses[0, 3], list(poses.T)))
    return np.column_stack([offsets.T, poses[:, 3] - poses[0, 3]])
