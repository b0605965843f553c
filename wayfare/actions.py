"""The agent's actions, with habitat-lab's ids."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wayfare.errors import InputError

STOP = 0
FORWARD = 1
LEFT = 2
RIGHT = 3
LOOK_UP = 4
LOOK_DOWN = 5
ASK = 6
"""A question to the oracle, as in VL-LN Bench. It never reaches a simulator."""
WAYPOINT = 8
VELOCITY = 9
TELEPORT = 10
PARAMETRIZED_MOVES = (WAYPOINT, VELOCITY, TELEPORT)
"""The motion actions that an id alone does not describe."""
NO_ACTION = -1
"""Returned by a follower or an expert that has no path to the goal."""

REFUSAL = "You have no questions left."
"""The answer to every question past the dialog budget."""

ACTION_NAMES = ("stop", "move_forward", "turn_left", "turn_right", "look_up", "look_down")


@dataclass(frozen=True)
class Ask:
    """Ask the oracle a question. The answer is in the next observation."""

    question: str

    def __post_init__(self) -> None:
        if isinstance(self.question, str):  # A record cannot store a lone surrogate.
            object.__setattr__(self, "question", self.question.encode(errors="backslashreplace").decode())


@dataclass(frozen=True)
class Waypoint:
    """Move toward a point, and turn to face its direction.

    Args:
        r: The distance to the point, in meters.
        theta: Its bearing, in radians to the left of the agent's heading.
    """

    r: float
    theta: float


@dataclass(frozen=True)
class Velocity:
    """Move along the current heading and then turn, as habitat-lab's velocity control does.

    Args:
        linear: The speed in meters per second. Forward is positive.
        angular: The turn rate in radians per second. Left is positive.
        duration: The time in seconds. The default is the task's `VelocityControl.time_step`.
    """

    linear: float
    angular: float
    duration: float | None = None


@dataclass(frozen=True)
class Teleport:
    """Set the agent's pose, ignoring obstacles. Results report it as a privilege.

    Args:
        position: The base position (x, y, z) in the world frame, in meters. It must be on the navmesh.
        yaw: The heading in radians to the left of -Z. The default is the current heading.
    """

    position: Sequence[float]
    yaw: float | None = None


ParametrizedMove = Waypoint | Velocity | Teleport
Action = int | Ask | ParametrizedMove


@dataclass(frozen=True)
class Chunk:
    """Several actions as one decision, with no observation between them. A plain list of actions is a chunk too.

    Args:
        actions: The actions, in order. Those after the end of the episode are not executed.
        stop_on_collision: Whether to skip the actions after the first that collides. The episode continues.
    """

    actions: Sequence[Action]
    stop_on_collision: bool = False


@dataclass(frozen=True)
class Decision:
    """An action with extra data to store in the episode's record.

    Args:
        action: The action or chunk to execute.
        extras: JSON-serializable values by name, such as the model's reply, or None. Those of a chunk are stored at
            the index of its first action.
    """

    action: Action | Chunk | Sequence[Action]
    extras: Mapping[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class VelocityControl:
    """Maps a command in [-1, 1] x [-1, 1] to a `Velocity`. The defaults are habitat-lab's.

    Args:
        linear_range: The speeds that -1 and 1 stand for, in meters per second.
        angular_range: The turn rates that -1 and 1 stand for, in degrees per second.
        min_linear_speed: A command is STOP if its absolute speed is below this, in meters per second, and
        min_angular_speed: its absolute turn rate is below this, in degrees per second.
        time_step: The duration of a command, in seconds.

    Raises:
        InputError: If a value is not finite or is out of range.
    """

    linear_range: tuple[float, float] = (0.0, 0.25)
    angular_range: tuple[float, float] = (-10.0, 10.0)
    min_linear_speed: float = 0.025
    min_angular_speed: float = 1.0
    time_step: float = 1.0

    def __post_init__(self) -> None:
        for name, limits in (("linear_range", self.linear_range), ("angular_range", self.angular_range)):
            if len(limits) != 2 or not -math.inf < limits[0] <= limits[1] < math.inf:
                raise InputError(f"{name} must be a finite (low, high) with low <= high, got {limits}.")
        for name, speed in (("min_linear_speed", self.min_linear_speed), ("min_angular_speed", self.min_angular_speed)):
            if not 0 <= speed < math.inf:
                raise InputError(f"{name} must be >= 0 and finite, got {speed}.")
        if not 0 < self.time_step < math.inf:
            raise InputError(f"time_step must be positive and finite, got {self.time_step}.")

    def decode_command(self, linear_command: float, angular_command: float) -> Velocity | int:
        """Return the `Velocity` of a command, which is clipped to [-1, 1], or STOP if it is below both minimums."""
        linear = _scale_command(linear_command, *self.linear_range)
        angular = _scale_command(angular_command, *self.angular_range)
        if abs(linear) < self.min_linear_speed and abs(angular) < self.min_angular_speed:
            return STOP
        return Velocity(linear, math.radians(angular), self.time_step)


def _scale_command(command: float, low: float, high: float) -> float:
    # A non-finite command is not clipped, so that the environment rejects it.
    if not math.isfinite(command):
        return command
    return low + (min(max(command, -1.0), 1.0) + 1) / 2 * (high - low)
