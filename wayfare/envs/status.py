"""The per-slot status that continuous and graph environments both maintain."""

import numpy as np

from wayfare.envs.types import Status
from wayfare.sim.jit import define_struct

STATUS = define_struct(
    running="?",
    terminated="?",
    truncated="?",
    success="?",
    collided="?",
    steps="i4",
    actions="i4",
    distance="f4",
    progress="f4",
    gps=("f4", 2),
    compass=("f4", (1,)),
    heading=("f4", (1,)),
    pointgoal_with_gps_compass=("f4", 2),
    goal=("f4", 3),
)
"""A slot after its last action. `progress` is that action's reduction in geodesic distance to the goal, in meters."""


def get_status_columns(statuses: np.ndarray) -> Status:
    """Return a view of each field of a `STATUS` array."""
    return {name: statuses[name] for name in STATUS.names or ()}
