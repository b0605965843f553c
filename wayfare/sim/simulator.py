"""The `Simulator` interface: a batch of agents, each in its own scene, of which any subset can be stepped."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.camera import Sensor
from wayfare.sim.jit import create_struct_reader, define_struct

STATE = define_struct(position=("f4", 3), yaw="f4", pitch="f4", distance="f4", collided="?")
"""An agent's base position in meters, yaw in [-pi, pi] and pitch in radians, and the last action's collision flag.

`distance` is the geodesic distance to the nearest goal, or inf if there is no path or no goal. As in habitat-lab, it is
recomputed only when a coordinate has changed by more than 1e-4 + 1e-5 times its magnitude.
"""
get_state = create_struct_reader(STATE)


@dataclass(frozen=True, kw_only=True)
class EmbodimentConfig:
    """An agent's dimensions and action magnitudes, in meters and degrees."""

    height: float = 1.5
    radius: float = 0.1
    step: float = 0.25
    turn: float = 15.0
    tilt: float = 15.0
    sliding: bool = True
    cell_height: float | None = None
    """The navmesh's vertical resolution. None accepts any navmesh, and bakes with Habitat's 0.2."""
    max_climb: float | None = None
    """The navmesh's maximum climb. None accepts any navmesh, and bakes with Habitat's 0.2."""

    def __post_init__(self) -> None:
        for name, value in (("height", self.height), ("step", self.step), ("tilt", self.tilt)):
            if not 0 < value < math.inf:
                raise InputError(f"{name} must be positive and finite, got {value}.")
        if not 0 <= self.radius < math.inf:
            raise InputError(f"radius must be >= 0 and finite, got {self.radius}.")
        if not 0.1 <= self.turn <= 180:
            raise InputError(f"turn must be in [0.1, 180] degrees, got {self.turn}.")
        if self.cell_height is not None and not 0 < self.cell_height < math.inf:
            raise InputError(f"cell_height must be a positive number of meters or None, got {self.cell_height}.")
        if self.max_climb is not None and not 0 <= self.max_climb < math.inf:
            raise InputError(f"max_climb must be 0 or more meters or None, got {self.max_climb}.")

    def get_navmesh_settings(self) -> dict[str, float]:
        """Return the `NavMeshSettings` fields that a navmesh must match to be valid for this embodiment."""
        settings = {
            "agent_height": self.height,
            "agent_radius": self.radius,
            "cell_height": self.cell_height,
            "agent_max_climb": self.max_climb,
        }
        return {name: value for name, value in settings.items() if value is not None}


class EpisodeStart(NamedTuple):
    """An episode's scene, initial pose and goals."""

    scene: Path
    position: Sequence[float]
    rotation: Sequence[float]
    """A quaternion x, y, z, w about +Y."""
    goals: Sequence[Sequence[float]]
    """[K, 3] points, possibly none."""
    episode: str = ""
    """The episode id, for error messages."""


class Simulator(ABC):
    """The interface of a backend.

    A slot is an index into the batch of agents. Each `slots` argument is an int64 array of distinct slots, which must
    be reset before any other call. Callers validate slots and actions. A slot's results never depend on other slots.
    """

    def __init__(self, slots: int, body: EmbodimentConfig, sensors: Sequence[Sensor]) -> None:
        self.body = body
        self.sensors = tuple(sensors)
        self.states: np.ndarray = np.zeros(slots, STATE)
        """One STATE record per slot, updated in place."""

    def __reduce__(self) -> NoReturn:
        # A copy would share this object's memory addresses or worker processes.
        raise TypeError("An environment cannot be copied or pickled. Create another in the process that needs it.")

    @abstractmethod
    def reset(self, slots: np.ndarray, starts: Sequence[EpisodeStart]) -> None:
        """Place the agents at their start poses with zero pitch. Positions are not snapped to the navmesh."""

    @abstractmethod
    def step(self, slots: np.ndarray, actions: np.ndarray) -> None:
        """Apply one int64 action per slot. Actions other than move, turn and look only clear `collided`."""

    @abstractmethod
    def move_to_waypoints(self, slots: np.ndarray, waypoints: np.ndarray) -> None:
        """Apply VLN-CE's waypoint action. `waypoints` is float64 [N, 2]: meters, and radians to the left."""

    @abstractmethod
    def move_relative(self, slots: np.ndarray, motions: np.ndarray) -> None:
        """Translate through the collision filter, and then turn.

        `motions` is float64 [N, 3]: meters forward and to the right of the old heading, and radians to the left.
        """

    @abstractmethod
    def teleport(self, slots: np.ndarray, poses: np.ndarray) -> None:
        """Set the agents' x, y, z and yaw to float64 [N, 4] `poses`, without snapping. The pitch is unchanged."""

    @abstractmethod
    def save_agents(self, slots: np.ndarray) -> Sequence[object]:
        """Return a picklable snapshot of each agent, for `restore_agents` of the same backend."""

    @abstractmethod
    def restore_agents(self, slots: np.ndarray, starts: Sequence[EpisodeStart], snapshots: Sequence[Any]) -> None:
        """Put any slots into the saved states of the episodes `starts`. The caller then restores their `states`."""

    @abstractmethod
    def observe(self, slots: np.ndarray, sensors: Sequence[Sensor] | None = None) -> dict[str, Any]:
        """Render frames at the agents' current poses.

        Args:
            slots: The N slots to render.
            sensors: A subset of `self.sensors`. Defaults to all of them.

        Returns:
            Newly allocated frames by sensor name, in habitat-lab's formats: uint8 [N, H, W, 3] for color, float32
            [N, H, W, 1] for depth after its `DepthRange`, and int32 [N, H, W, 1] for semantic ids.
        """

    @abstractmethod
    def observe_at(self, slots: np.ndarray, poses: np.ndarray, sensors: Sequence[Sensor]) -> dict[str, Any]:
        """Like `observe`, at base `poses` [N, 5] in the slots' scenes. No agent moves, and slots may repeat."""

    @abstractmethod
    def get_follower_actions(self, slots: np.ndarray, goals: np.ndarray, radius: float) -> np.ndarray:
        """Return the greedy follower's next int64 actions toward float32 [N, 3] goals; NO_ACTION where it fails."""

    def compute_final_distance(self, slot: int) -> float:
        """Return the exact minimum distance over all goals, for scoring. `states` may be approximate beyond 4 m."""
        return float(self.states["distance"][slot])

    def close(self) -> None:  # noqa: B027
        """Release processes and memory. Idempotent."""
