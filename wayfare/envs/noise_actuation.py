"""Actuation noise: the motion errors that PyRobot measured (Murali et al., 2019), as habitat-sim applies them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from wayfare.actions import FORWARD, LEFT, RIGHT
from wayfare.envs.noise_config import NoiseConfig
from wayfare.envs.noise_random import NoiseStream, sample_uniform
from wayfare.sim.simulator import EmbodimentConfig

# For a forward step and then for a turn: the mean and the variance of the error in (forward m, right m, yaw rad).
_ERROR_MOMENTS = {
    ("LoCoBot", "ILQR"): (
        ((0.014, 0.009, 0.008), (0.006, 0.005, 0.004)),
        ((0.003, 0.003, 0.023), (0.002, 0.003, 0.012)),
    ),
    ("LoCoBot", "Proportional"): (
        ((0.017, 0.042, 0.031), (0.007, 0.023, 0.026)),
        ((0.001, 0.005, 0.043), (0.001, 0.004, 0.017)),
    ),
    ("LoCoBot", "Movebase"): (
        ((0.074, 0.036, 0.189), (0.019, 0.033, 0.038)),
        ((0.002, 0.003, 0.219), (0.0, 0.002, 0.019)),
    ),
    ("LoCoBot-Lite", "ILQR"): (
        ((0.142, 0.023, 0.031), (0.008, 0.008, 0.028)),
        ((0.002, 0.002, 0.122), (0.001, 0.002, 0.03)),
    ),
    ("LoCoBot-Lite", "Proportional"): (
        ((0.135, 0.043, 0.049), (0.007, 0.009, 0.009)),
        ((0.002, 0.002, 0.054), (0.002, 0.001, 0.061)),
    ),
    ("LoCoBot-Lite", "Movebase"): (
        ((0.192, 0.117, 0.128), (0.055, 0.144, 0.143)),
        ((0.002, 0.001, 0.173), (0.001, 0.001, 0.025)),
    ),
}
_MAX_DEVIATIONS = 3.0
_MAX_UNDERSHOOT = 0.95
"""Before the multiplier, an error cancels at most this fraction of the commanded motion."""


class ActuationNoise:
    """Samples the motion that a noisy robot executes for FORWARD, LEFT and RIGHT. `config.actuation` must be set."""

    def __init__(self, config: NoiseConfig, body: EmbodimentConfig) -> None:
        from scipy.special import ndtr

        turn = math.radians(body.turn)
        moments = np.array(_ERROR_MOMENTS[config.robot, config.controller])
        self._means = moments[:, 0]
        self._deviations = np.sqrt(moments[:, 1])
        self._commands = np.array([[body.step, 0, 0], [0, 0, turn]])
        self._multiplier = config.actuation or 0.0
        lower_bounds = np.full((2, 3), -_MAX_DEVIATIONS)
        for index in ((0, 0), (1, 2)):
            undershoot = (-_MAX_UNDERSHOOT * self._commands[index] - self._means[index]) / self._deviations[index]
            lower_bounds[index] = max(undershoot, -_MAX_DEVIATIONS)
        self._min_quantiles = ndtr(lower_bounds)
        self._quantile_ranges = ndtr(_MAX_DEVIATIONS) - self._min_quantiles

    def sample_motions(self, seeds: Sequence[int], action_indices: ArrayLike, actions: np.ndarray) -> np.ndarray:
        """Return each action's commanded motion plus its error.

        Habitat translates by (forward, right) in the frame before the action, filters that for collisions, and then
        rotates.

        Args:
            seeds: Each slot's episode seed, [N].
            action_indices: The number of actions that each episode has executed, [N].
            actions: Action ids, [N].

        Returns:
            float64 [N, 3]: meters forward, meters to the right, and radians to the left. Other actions give zeros.
        """
        from scipy.special import ndtri

        is_turn = (actions == LEFT) | (actions == RIGHT)
        rows = is_turn.astype(np.intp)
        uniforms = sample_uniform(seeds, action_indices, NoiseStream.ACTUATION, 3)
        normals = ndtri(self._min_quantiles[rows] + self._quantile_ranges[rows] * uniforms)
        motions = self._commands[rows] + self._multiplier * (self._means[rows] + self._deviations[rows] * normals)
        motions[actions == RIGHT, 2] *= -1
        motions[~is_turn & (actions != FORWARD)] = 0
        return motions
