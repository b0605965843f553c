"""Copies the extras of a `Decision` into a form that a record can store."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

from wayfare.errors import InputError
from wayfare.utils.terminal import escape_surrogates
from wayfare.utils.versioning import Payload


def copy_extras(extras: object, episode_key: str) -> Payload:
    """Return a deep copy, since an agent may go on changing what it attached. Tensors lose gradients and device.

    Raises:
        InputError: `extras` is not a mapping, or holds something that cannot be copied.
    """
    if not isinstance(extras, Mapping):
        raise InputError(
            f"In episode {episode_key}, a Decision's extras are {extras!r:.80}. Give a dict of values by name, or None."
        )
    try:
        return _copy_value(extras)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"In episode {episode_key}, a Decision's extras cannot be stored ({error!s:.200}). "
            "Keep extras to text, numbers, arrays, tensors, lists and dicts."
        ) from None


def _copy_value(value: object) -> Any:
    if isinstance(value, str):
        return escape_surrogates(value)
    if isinstance(value, Mapping):
        return {_copy_value(key): _copy_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy_value(item) for item in value]
    if isinstance(value, tuple):
        return tuple(_copy_value(item) for item in value)
    torch_module = sys.modules.get("torch")
    if torch_module and isinstance(value, torch_module.Tensor):
        return value.detach().to("cpu", copy=True)
    return copy.deepcopy(value)
