"""Validates a client's observations, and converts them to those that an agent receives from an environment."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from wayfare.actions import FORWARD, LEFT, RIGHT, Chunk, Velocity, Waypoint
from wayfare.envs.continuous.action_parsing import parse_actions
from wayfare.envs.observations import resolve_sensors
from wayfare.envs.text import UnicodeText
from wayfare.envs.types import Observations
from wayfare.errors import InputError
from wayfare.geometry.body_frame import yaw_to_direction
from wayfare.serving.frames import FrameConverter
from wayfare.serving.messages import MAX_TEXT_LENGTH, BodySpec, Configure
from wayfare.sim.angles import wrap_angle
from wayfare.tasks import Task

_BODY_TOLERANCE = 0.05
_BODY_OPTIONS = {"height": "agent-height", "radius": "agent-radius", "step": "step", "turn": "turn", "tilt": "tilt"}
_DEFAULT_VALUES: Mapping[str, object] = {"answer": "", "instruction_tokens": [], "trajectory_id": 0}


class DeadReckoning:
    """Integrates `gps` and `compass` from actions, assuming that each is executed exactly."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.position = np.zeros(2)
        self.yaw = 0.0

    def apply_action(self, action: Any) -> None:
        """Advance by an action or a chunk."""
        if isinstance(action, Chunk | list | tuple):
            for item in action.actions if isinstance(action, Chunk) else action:
                self.apply_action(item)
            return
        action_ids, arguments = parse_actions([action], self._task)
        argument = arguments.get(0)
        body = self._task.body
        if isinstance(argument, Waypoint):
            self.yaw += argument.theta
            self.position += argument.r * yaw_to_direction(self.yaw)
        elif isinstance(argument, Velocity) and self._task.velocity_control:
            duration = argument.duration or self._task.velocity_control.time_step
            self.position += argument.linear * duration * yaw_to_direction(self.yaw)
            self.yaw += argument.angular * duration
        elif action_ids[0] == FORWARD:
            self.position += body.step * yaw_to_direction(self.yaw)
        elif action_ids[0] in (LEFT, RIGHT):
            self.yaw += math.radians(body.turn if action_ids[0] == LEFT else -body.turn)


class ObservationConverter:
    """Converts the observations of one client on a continuous task.

    Args:
        task: The agent's task.
        sensors: The agent's `sensors`.
        robot: The client's cameras and body.

    Raises:
        InputError: The agent cannot run with those cameras or that body.
    """

    def __init__(self, task: Task, sensors: Iterable[str], robot: Configure) -> None:
        _check_body(task, robot.body)
        suite = resolve_sensors(task, sensors)
        self._task = task
        self._frame_converters = {
            sensor.name: FrameConverter(
                sensor, (robot.depth_camera or robot.camera) if sensor.output == "depth" else robot.camera
            )
            for sensor in suite.cameras
        }
        self._spaces = {name: term.space() if term.space else None for name, term in suite.terms.items()}
        # A map built from depth at assumed poses is wrong after the first collision, so that needs consent.
        self._allows_dead_reckoning = robot.body.dead_reckoning or all(
            sensor.output != "depth" for sensor in suite.cameras
        )
        self.reset()

    def reset(self) -> None:
        """Begin an episode."""
        self._dead_reckoning: DeadReckoning | None = None
        self._instruction: str | None = None

    def convert(self, observation: Mapping[str, Any]) -> Observations:
        """Return one slot's observation. If it raises `InputError`, the episode's state is unchanged."""
        is_first = self._instruction is None
        values = {**_DEFAULT_VALUES, **observation}
        if not (is_first and self._task.benchmark.has_instructions):
            values.setdefault("instruction", self._instruction or "")
        dead_reckoning = self._dead_reckoning
        if is_first and self._allows_dead_reckoning and not {"gps", "compass"} & values.keys():
            dead_reckoning = DeadReckoning(self._task)
        if dead_reckoning:
            values = {"gps": dead_reckoning.position, "compass": wrap_angle(dead_reckoning.yaw), **values}
        if "compass" in values:
            values.setdefault("heading", values["compass"])
        missing = [name for name in (*self._frame_converters, *self._spaces) if name not in values]
        if missing:
            may_reckon = is_first and "gps" in missing and "compass" in missing
            fix = " For a robot without odometry, state `dead_reckoning` in the `body`." if may_reckon else ""
            raise InputError(f"The observation lacks {', '.join(f'`{name}`' for name in missing)}.{fix}")
        converted: dict[str, Any] = {
            name: converter.convert(values[name]) for name, converter in self._frame_converters.items()
        }
        converted |= {name: _convert_value(name, values[name], space) for name, space in self._spaces.items()}
        if not is_first and converted["instruction"] != self._instruction:
            raise InputError("`instruction` has changed during the episode. Call reset to begin another episode.")
        self._instruction = str(converted["instruction"])
        self._dead_reckoning = dead_reckoning
        return converted

    def apply_action(self, action: object) -> None:
        """Record the action that the client is about to execute."""
        if self._dead_reckoning:
            self._dead_reckoning.apply_action(action)


def _check_body(task: Task, body: BodySpec) -> None:
    for name, option in _BODY_OPTIONS.items():
        value = getattr(body, name)
        expected = getattr(task.body, name)
        may_be_smaller = name in ("height", "radius")
        if (
            value is None
            or (may_be_smaller and value < expected)
            or abs(value - expected) <= _BODY_TOLERANCE * expected
        ):
            continue
        raise InputError(
            f"The body's `{name}` is {value:g}, but the agent expects {'at most ' * may_be_smaller}{expected:g}. "
            f"If the agent supports that value, load it with --{option} {value:g}."
        )


def _convert_value(name: str, value: object, space: Space | None) -> object:
    if isinstance(space, UnicodeText):
        if not isinstance(value, str) or len(value) > MAX_TEXT_LENGTH:
            raise InputError(f"`{name}` must be text of at most {MAX_TEXT_LENGTH:,} characters, got {value!r:.80}.")
        return value
    if isinstance(space, spaces.Discrete):
        space = spaces.Box(int(space.start), int(space.start + space.n - 1), (), np.int64)
    if not isinstance(space, spaces.Box):
        return value
    try:
        array = np.asarray(value).reshape(space.shape)
    except ValueError:
        raise InputError(f"`{name}` must have shape {list(space.shape)}, got {value!r:.80}.") from None
    is_float = np.dtype(space.dtype).kind == "f"
    margin = 1e-4 if is_float else 0
    is_numeric = array.dtype.kind in ("iuf" if is_float else "biu")
    if not (is_numeric and ((array >= space.low - margin) & (array <= space.high + margin)).all()):
        raise InputError(
            f"`{name}` must be {space.dtype} in [{space.low!s:.80}, {space.high!s:.80}], got {value!r:.80}. "
            "Distances are in meters, and angles in radians."
        )
    return array.astype(space.dtype)


def collate_observations(observations: Sequence[Observations]) -> Observations:
    """Batch observations by key: arrays of one shape as a new array, and other values as a tuple."""
    batch: Observations = {}
    for name, first in observations[0].items():
        values = tuple(observation[name] for observation in observations)
        is_stackable = all(
            isinstance(value, np.ndarray | np.generic) and value.shape == first.shape for value in values
        )
        batch[name] = np.array(values) if is_stackable else values
    return batch
