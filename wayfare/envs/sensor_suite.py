"""The types that describe what an agent observes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from wayfare.envs.types import ObservationValue
from wayfare.sim.camera import Sensor

type ObservationReader = Callable[[Any, np.ndarray], ObservationValue]
"""Takes an environment and slot indices. Each reader supports particular environment classes, hence `Any`."""


class ObservationTerm(NamedTuple):
    """`read` returns one value per slot. An observation without a `space` is unavailable through Gymnasium."""

    read: ObservationReader
    space: Callable[[], Space] | None
    privileged: bool = False


class SensorSuite(NamedTuple):
    """The cameras and other observations that an agent receives."""

    cameras: tuple[Sensor, ...]
    terms: dict[str, ObservationTerm]
    privileges: tuple[str, ...]
