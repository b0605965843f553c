"""Gymnasium action spaces, and memory-efficient batched spaces."""

import copy
import math
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from wayfare.actions import (
    ACTION_NAMES,
    ASK,
    TELEPORT,
    VELOCITY,
    WAYPOINT,
    Action,
    Ask,
    Teleport,
    VelocityControl,
    Waypoint,
)
from wayfare.envs.text import UnicodeText
from wayfare.envs.types import ActionBatch
from wayfare.errors import InputError
from wayfare.sim.navmesh.format import MAX_COORDINATE
from wayfare.tasks import Task

_MAX_WAYPOINT_DISTANCE = 4.0
_ARGUMENT_NAMES = {ASK: "question", WAYPOINT: "waypoint", VELOCITY: "velocity", TELEPORT: "teleport"}


def _count_basic_actions(task: Task) -> int:
    return max(action for action in task.actions if action < len(ACTION_NAMES)) + 1


def _build_argument_space(name: str) -> spaces.Space:
    if name == "question":
        return UnicodeText()
    if name == "waypoint":
        return spaces.Box(*np.array([[0, -math.pi], [_MAX_WAYPOINT_DISTANCE, math.pi]], np.float32))
    if name == "velocity":
        return spaces.Box(-1, 1, (2,), np.float32)
    high = np.array([MAX_COORDINATE, MAX_COORDINATE, MAX_COORDINATE, math.pi], np.float32)
    return spaces.Box(-high, high)


def _list_argument_names(task: Task) -> list[str]:
    return [name for action, name in _ARGUMENT_NAMES.items() if action in task.actions]


def build_action_space(task: Task) -> spaces.Space:
    """Return a Discrete space, a Box of velocity commands, or a Dict of an id and the actions' arguments.

    In a Dict, the ids after the basic actions select the task's `question`, `waypoint`, `velocity` and `teleport`.
    """
    arguments = {name: _build_argument_space(name) for name in _list_argument_names(task)}
    if list(arguments) == ["velocity"]:
        return arguments["velocity"]
    ids = spaces.Discrete(_count_basic_actions(task) + len(arguments))
    return spaces.Dict({"action": ids, **arguments}) if arguments else ids


def unpack_actions(batch: dict[str, Any], task: Task) -> list[Action]:
    """Convert a batch from a Dict action space to one action per slot."""
    argument_names = dict(enumerate(_list_argument_names(task), _count_basic_actions(task)))

    def unpack_action(slot: int, action: int) -> Action:
        match argument_names.get(action):
            case "question":
                return Ask(batch["question"][slot])
            case "waypoint":
                return Waypoint(*batch["waypoint"][slot])
            case "velocity" if task.velocity_control:
                return task.velocity_control.decode_command(*map(float, batch["velocity"][slot]))
            case "teleport":
                return Teleport(batch["teleport"][slot][:3], batch["teleport"][slot][3])
        return action

    try:
        return [unpack_action(slot, action) for slot, action in enumerate(np.asarray(batch["action"]).tolist())]
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"The actions lack {error}. Give them as in {build_action_space(task)}.") from None


def decode_velocity_commands(actions: ActionBatch, control: VelocityControl) -> ActionBatch:
    """Convert each pair of numbers, which is a member of the Box action space, to its action. Keep other actions."""

    def decode_action(action: Any) -> Any:
        values = action.tolist() if hasattr(action, "tolist") else action
        if isinstance(values, list | tuple) and len(values) == 2 and all(isinstance(value, Real) for value in values):
            return control.decode_command(*map(float, values))
        return action

    return [decode_action(action) for action in actions]


def batch_space_lazily(space: spaces.Space, count: int) -> spaces.Space:
    """Like Gymnasium's `batch_space`, which would copy bounds for every pixel, and an alphabet for every slot."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({name: batch_space_lazily(subspace, count) for name, subspace in space.items()})
    if isinstance(space, UnicodeText):
        return spaces.Tuple([UnicodeText()] * count)
    if not isinstance(space, spaces.Box):
        return batch_space(space, count)
    box = copy.copy(space)
    box._shape = (count, *space.shape)
    for name in ("low", "high", "bounded_below", "bounded_above"):
        setattr(box, name, np.broadcast_to(getattr(space, name), box.shape))
    return box
