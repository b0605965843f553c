"""Encodes an agent's output as plain data.

This file also runs in the interpreter of `--agent-python`, so it supports Python 3.8 and imports nothing from Wayfare.
"""

from __future__ import annotations

import dataclasses
import enum
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

ACTION_CLASS_NAMES = ("Ask", "Waypoint", "Velocity", "Teleport", "Chunk")
"""The classes of `wayfare.actions` that are sent as maps, whose `type` is the name in lower case."""


def _find_class_name(value: object, names: tuple[str, ...]) -> str | None:
    if not dataclasses.is_dataclass(value):
        return None
    return next((base.__name__ for base in type(value).__mro__ if base.__name__ in names), None)


def encode_output(output: Any) -> dict[str, Any]:
    """Return the `action` of an action or a `Decision`, and its `extras` unless they are None."""
    if not _find_class_name(output, ("Decision",)):
        return {"action": encode_action(output)}
    if output.extras is None:
        return {"action": encode_action(output.action)}
    return {"action": encode_action(output.action), "extras": _encode_extras(output.extras)}


def encode_action(action: Any) -> Any:
    """Convert an action or a chunk to built-in types. The environment, not this function, validates it."""
    if action is None or isinstance(action, (bool, float, str)):
        return action
    if isinstance(action, (list, tuple)):
        return [encode_action(item) for item in action]
    if isinstance(action, Mapping):
        return {str(key): encode_action(item) for key, item in action.items()}
    class_name = _find_class_name(action, ACTION_CLASS_NAMES)
    if class_name:
        fields = {field.name: encode_action(getattr(action, field.name)) for field in dataclasses.fields(action)}
        return {"type": class_name.lower(), **fields}
    try:
        return operator.index(action)
    except TypeError:
        return encode_action(action.tolist()) if hasattr(action, "tolist") else f"{action!r:.200}"


def _encode_extras(value: Any) -> Any:
    """Convert extras to data that a record stores as the same JSON."""
    if isinstance(value, enum.Enum):
        return _encode_extras(value.value)
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, Mapping):
        return {_encode_key(key): _encode_extras(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_encode_extras(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {field.name: _encode_extras(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, np.float32):
        return float(str(value))  # A record stores the shortest decimal that identifies a float32.
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.copy()
    return _encode_extras(value.tolist()) if hasattr(value, "tolist") else value


def _encode_key(key: object) -> str:
    if key is None or isinstance(key, bool):
        return {None: "null", True: "true", False: "false"}[key]
    return str(_encode_extras(key))
