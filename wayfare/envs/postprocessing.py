"""Converts what the simulator renders into what the agent observes: noise, corruption and category ids."""

import numpy as np

from wayfare.envs.base import BaseEnvironment
from wayfare.envs.category_image import CATEGORY_SENSOR, convert_to_categories
from wayfare.envs.noise_sensors import SensorNoise
from wayfare.envs.types import Observations
from wayfare.errors import InputError


class Postprocessor:
    """The steps that follow rendering in a continuous environment."""

    def __init__(self, env: BaseEnvironment) -> None:
        self._noise = SensorNoise(env.task, env.noise, env.corruption)
        self.cameras = tuple(map(self._noise.get_render_sensor, env.sensor_suite.cameras))
        """The sensors to render, in place of the observed ones."""
        self._has_categories = has_category_sensor(env)

    def apply(self, env: BaseEnvironment, slots: np.ndarray, observations: Observations) -> None:
        """Update the `observations` of `slots` in place."""
        seeds = env.get_seeds(slots)
        action_indices = env.status["actions"][slots]
        self._noise.apply_to_frames(observations, seeds, action_indices)
        self._noise.apply_to_odometry(observations, seeds, action_indices)
        self.convert_categories(env, slots, observations)

    def convert_categories(self, env: BaseEnvironment, slots: np.ndarray, observations: Observations) -> None:
        """Replace the instance ids under `category` with category ids, and add no noise."""
        if self._has_categories:
            observations[CATEGORY_SENSOR] = convert_to_categories(env, slots, observations[CATEGORY_SENSOR])


def has_category_sensor(env: BaseEnvironment) -> bool:
    """Return whether the agent observes the built-in category image, and not a task's camera of that name."""
    return any(sensor.name == CATEGORY_SENSOR and sensor not in env.task.sensors for sensor in env.sensor_suite.cameras)


def create_postprocessor(env: BaseEnvironment) -> Postprocessor | None:
    """Return the postprocessor for an environment's `sensor_suite`, `noise` and `corruption`, or None if it needs none.

    Raises:
        InputError: Depth noise is set, and the agent observes no depth.
    """
    noise = env.noise
    if noise.depth is not None and not any(sensor.output == "depth" for sensor in env.sensor_suite.cameras):
        raise InputError(f"noise.depth is {noise.depth}, but the agent observes no depth. Omit it, or observe `depth`.")
    if env.corruption or noise.depth is not None or noise.gps or noise.compass or has_category_sensor(env):
        return Postprocessor(env)
    return None
