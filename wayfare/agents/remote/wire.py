"""Wayfare's side of what crosses a process boundary: tasks, observation names and decoded actions."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from wayfare import actions
from wayfare.agents.remote.encoding import ACTION_CLASS_NAMES
from wayfare.envs.observations import to_numpy
from wayfare.envs.types import Observations
from wayfare.errors import InputError
from wayfare.tasks import Task
from wayfare.utils.versioning import Payload

_ACTION_CLASSES = {name.lower(): getattr(actions, name) for name in ACTION_CLASS_NAMES}
_OBJECT_OBSERVATIONS = ("navmesh", "episode", "summary", "instances")


def encode_task(task: Task) -> Payload:
    """Return the fields of a task that an agent may read, as JSON data."""
    return orjson.loads(orjson.dumps(dataclasses.replace(task, extra_metrics=(), dialog_budget=None)))


def check_sensors_serializable(sensors: Iterable[str]) -> None:
    """Raise `InputError` if an observation is a Python object, which cannot leave the process."""
    names = [name for name in sensors if name in _OBJECT_OBSERVATIONS]
    if names:
        raise InputError(
            f"sensors include {', '.join(names)}, which cannot be sent to another process. Omit them, or run the "
            "agent in the environment's process."
        )


def to_host_observations(observations: Observations) -> Observations:
    """Return a batch with its tensors copied to NumPy arrays."""
    return {name: to_numpy(value) if hasattr(value, "cpu") else value for name, value in observations.items()}


def decode_action(value: Any, is_nested: bool = False) -> Any:
    """Invert `encode_action`. The environment validates the values. Raises `InputError` for an unknown structure."""
    if isinstance(value, list) and not is_nested:
        return [decode_action(item, is_nested=True) for item in value]
    if not (isinstance(value, dict) and "type" in value):
        return value
    fields = dict(value)
    type_name = fields.pop("type")
    if not isinstance(type_name, str) or type_name not in _ACTION_CLASSES:
        raise InputError(f"An action's type must be one of {', '.join(_ACTION_CLASSES)}, got {type_name!r:.80}.")
    if type_name == "chunk" and not is_nested:
        fields["actions"] = decode_action(fields.get("actions"))
    action_class = _ACTION_CLASSES[type_name]
    try:
        return action_class(**fields)
    except TypeError:
        names = ", ".join(field.name for field in dataclasses.fields(action_class))
        raise InputError(f"An action of type {type_name} has the fields {names}, got {list(fields)!r:.200}.") from None


def decode_output(reply: Mapping[str, Any]) -> Any:
    """Invert `encode_output`."""
    action = decode_action(reply.get("action"))
    return actions.Decision(action, reply["extras"]) if "extras" in reply else action
