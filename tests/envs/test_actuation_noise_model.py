"""The distribution of actuation noise, against SciPy's truncated normal with habitat-sim's parameters."""

import math

import numpy as np
import pytest
from scipy import stats

from wayfare.actions import FORWARD, LEFT, LOOK_UP, RIGHT, STOP
from wayfare.envs import NoiseConfig
from wayfare.envs.noise_actuation import ActuationNoise
from wayfare.errors import InputError
from wayfare.sim.simulator import EmbodimentConfig

SAMPLE_COUNT = 5000
TURN = math.radians(15)


def sample_motions(action, seeds=(7,) * SAMPLE_COUNT, indices=range(SAMPLE_COUNT), **settings):
    noise = ActuationNoise(NoiseConfig(actuation=0.5, **settings), EmbodimentConfig())
    return noise.sample_motions(seeds, indices, np.full(len(seeds), action))


@pytest.mark.parametrize(
    ("action", "axis", "command", "mean", "variance"),
    [
        (FORWARD, 0, 0.25, 0.017, 0.007),
        (FORWARD, 1, 0, 0.042, 0.023),
        (FORWARD, 2, 0, 0.031, 0.026),
        (LEFT, 0, 0, 0.001, 0.001),
        (RIGHT, 1, 0, 0.005, 0.004),
        (LEFT, 2, TURN, 0.043, 0.017),
        (RIGHT, 2, -TURN, 0.043, 0.017),
    ],
)
def test_errors_follow_truncated_normal(action, axis, command, mean, variance):
    errors = (sample_motions(action)[:, axis] - command) / 0.5 * (-1 if command < 0 else 1)
    deviation = math.sqrt(variance)
    lower = max(-3, (-0.95 * abs(command) - mean) / deviation) if command else -3
    expected = stats.truncnorm(lower, 3, mean, deviation)
    assert stats.kstest(errors, expected.cdf).pvalue > 0.001
    assert expected.support()[0] <= errors.min() < errors.max() <= expected.support()[1]


def test_samples_are_independent_across_seeds_steps_and_axes():
    by_step = sample_motions(FORWARD)
    by_seed = sample_motions(FORWARD, range(100, 100 + SAMPLE_COUNT), [0] * SAMPLE_COUNT)
    columns = np.hstack([by_step[1:], by_step[:-1], by_seed[1:], by_seed[:-1]])
    assert np.abs(np.corrcoef(columns.T) - np.eye(12)).max() < 0.06
    np.testing.assert_array_equal(sample_motions(FORWARD, [7], [123])[0], by_step[123])


def test_other_actions_do_not_move_and_zero_variance_is_finite():
    assert not sample_motions(STOP).any()
    assert not sample_motions(LOOK_UP).any()
    np.testing.assert_allclose(sample_motions(LEFT, controller="Movebase")[:, 0], 0.001)


@pytest.mark.parametrize(
    "settings",
    [{"gps": -1}, {"depth": math.nan}, {"actuation": "1"}, {"robot": "Spot"}, {"depth_distortion_file": "model.npy"}],
)
def test_config_rejects_invalid_values(settings):
    with pytest.raises(InputError, match=f"noise.{next(iter(settings))}"):
        NoiseConfig(**settings)
