"""The greedy follower as a Python class, for agents with privileged access to the navmesh and their pose."""

import numpy as np
from numpy.typing import ArrayLike

from wayfare.sim.jit import Number, kernel
from wayfare.sim.navmesh.follower import FOLLOWER, choose_follower_action
from wayfare.sim.navmesh.mesh import NavMesh
from wayfare.sim.navmesh.movement import make_actuation, yaw_to_heading
from wayfare.sim.navmesh.tables import get_mesh, get_scratch, scratch
from wayfare.sim.simulator import EmbodimentConfig
from wayfare.sim.vectors import to_vector


class GreedyFollower:
    """Navigates to within `radius` geodesic meters of `goal`, a [3] world position."""

    def __init__(self, navmesh: NavMesh, body: EmbodimentConfig, goal: ArrayLike, radius: float) -> None:
        self._navmesh = navmesh
        self._actuation = make_actuation(body.step, body.turn, body.sliding)
        self._goal = np.array(goal, np.float32).reshape(3)
        self._radius = np.float32(radius)
        self._state = np.zeros(1, FOLLOWER)

    def act(self, pose: ArrayLike) -> int:
        """Return the next action for `pose` (x, y, z, yaw): STOP on arrival, NO_ACTION if no primitive is viable."""
        x, y, z, yaw = np.asarray(pose)[:4].tolist()
        pose_with_heading = np.array([x, y, z, *yaw_to_heading(yaw)], np.float32)
        return _compute_action(
            self._navmesh.address,
            scratch.address,
            self._actuation,
            self._state,
            pose_with_heading,
            self._goal,
            self._radius,
        )


@kernel
def _compute_action(
    mesh_address: int,
    scratch_address: int,
    actuation: np.ndarray,
    state: np.ndarray,
    pose: np.ndarray,
    goal: np.ndarray,
    radius: Number,
) -> int:
    mesh = get_mesh(mesh_address, 0)
    workspace = get_scratch(scratch_address, 0)
    heading = (pose[3], pose[4])
    return choose_follower_action(
        mesh, workspace, actuation[0], state[0], to_vector(pose), heading, to_vector(goal), radius
    )
