"""Parses agents' actions into ids and arguments."""

import dataclasses
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from wayfare.actions import (
    ACTION_NAMES,
    ASK,
    TELEPORT,
    VELOCITY,
    WAYPOINT,
    Ask,
    ParametrizedMove,
    Teleport,
    Velocity,
    VelocityControl,
    Waypoint,
)
from wayfare.envs.types import ActionBatch
from wayfare.tasks import Task

INVALID_ACTION = -1
_MAX_DISTANCE = 1000.0
_SIGNATURES = {
    ASK: "Ask(question)",
    WAYPOINT: "Waypoint(r, theta)",
    VELOCITY: "Velocity(linear, angular, duration)",
    TELEPORT: "Teleport(position, yaw)",
}
_OPTIONAL_ACTIONS = (
    (Waypoint, WAYPOINT, "waypoints"),
    (Velocity, VELOCITY, "velocity"),
    (Teleport, TELEPORT, "teleport"),
)
_INTEGER_TYPES = frozenset({int, np.int64})

type ActionArguments = dict[int, Ask | ParametrizedMove]
"""The actions that take arguments, by index in the batch."""


def parse_actions(actions: ActionBatch, task: Task) -> tuple[np.ndarray, ActionArguments]:
    """Return a batch's int64 action ids, which are not validated, and its arguments."""
    if type(actions) is np.ndarray and actions.dtype.kind in "iu":
        return actions.astype(np.int64), {}
    action_ids: list[int] = []
    arguments: ActionArguments = {}
    inputs: Iterable[Any] = actions.tolist() if hasattr(actions, "tolist") else actions
    for action in inputs:
        if type(action) in _INTEGER_TYPES and 0 <= action < len(ACTION_NAMES):
            action_ids.append(action)
            continue
        action_id, argument = _parse_action(action, task)
        if argument:
            arguments[len(action_ids)] = argument
        action_ids.append(action_id)
    return np.array(action_ids, np.int64), arguments


def _parse_action(action: Any, task: Task) -> tuple[int, Ask | ParametrizedMove | None]:
    """Return an action's id, or INVALID_ACTION, and the action with float arguments if it has any.

    habitat-lab's action names and dicts are accepted too.
    """
    if isinstance(action, Ask):
        return (ASK if isinstance(action.question, str) else INVALID_ACTION), action
    if isinstance(action, str):
        return (ACTION_NAMES.index(action.lower()) if action.lower() in ACTION_NAMES else INVALID_ACTION), None
    try:
        if isinstance(action, Waypoint):
            r = float(action.r)
            theta = float(action.theta)
            return (WAYPOINT if abs(r) <= _MAX_DISTANCE and math.isfinite(theta) else INVALID_ACTION), Waypoint(
                r, theta
            )
        if isinstance(action, Velocity):
            return _parse_velocity(action, task)
        if isinstance(action, Teleport):
            x, y, z = map(float, action.position)
            yaw = None if action.yaw is None else float(action.yaw)
            is_finite = all(map(math.isfinite, (x, y, z, yaw or 0)))
            return (TELEPORT if is_finite else INVALID_ACTION), Teleport((x, y, z), yaw)
        if isinstance(action, Mapping):
            return _parse_action(_unwrap_action_dict(action, task), task)
        action_id = operator.index(action)
    except (TypeError, ValueError, KeyError, OverflowError):
        return INVALID_ACTION, None
    return (action_id if 0 <= action_id < len(ACTION_NAMES) and not isinstance(action, bool) else INVALID_ACTION), None


def _parse_velocity(action: Velocity, task: Task) -> tuple[int, Velocity | None]:
    if task.velocity_control is None:
        return VELOCITY, None
    linear = float(action.linear)
    angular = float(action.angular)
    duration = float(task.velocity_control.time_step if action.duration is None else action.duration)
    is_valid = duration > 0 and abs(linear * duration) <= _MAX_DISTANCE and math.isfinite(angular * duration)
    return (VELOCITY if is_valid else INVALID_ACTION), Velocity(linear, angular, duration)


def _unwrap_action_dict(action: Mapping[str, Any], task: Task) -> object:
    name = str(action["action"]).upper()
    if name == "GO_TOWARD_POINT":
        return Waypoint(action["action_args"]["r"], action["action_args"]["theta"])
    if name == "VELOCITY_CONTROL":
        arguments = action["action_args"]
        control = task.velocity_control or VelocityControl()
        if arguments.get("time_step") is not None:
            control = dataclasses.replace(control, time_step=arguments["time_step"])
        # habitat-lab's action space gives each command as an array of one element.
        commands = [float(np.asarray(arguments[key]).item()) for key in ("linear_velocity", "angular_velocity")]
        return control.decode_command(*commands)
    if name == "TELEPORT":
        _, y, _, w = action["action_args"]["rotation"]
        return Teleport(action["action_args"]["position"], 2 * math.atan2(y, w))
    return action["action"]


def describe_invalid_action(action: object, task: Task) -> str:
    """Return the sentence of an error message that says what `task` takes in place of `action`."""
    if isinstance(action, Velocity) and VELOCITY in task.actions:
        return (
            "linear, angular and duration must be finite numbers, with duration > 0 and "
            f"|linear * duration| <= {_MAX_DISTANCE:g} meters."
        )
    if isinstance(action, Teleport) and TELEPORT in task.actions:
        return "position must be three finite numbers, and yaw a finite number or None."
    names = ", ".join(
        _SIGNATURES.get(action_id) or f"{action_id} ({ACTION_NAMES[action_id]})" for action_id in task.actions
    )
    for action_class, action_id, option in _OPTIONAL_ACTIONS:
        if isinstance(action, action_class) and action_id not in task.actions:
            return f"{task.name} takes {names}. To allow {action_class.__name__}, pass --{option} or {option}=True."
    return f"{task.name} takes {names}."
