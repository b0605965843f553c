"""Names and fingerprints the functions that users supply: corruptions, observations and rewards."""

import functools
import inspect
from collections.abc import Iterator

import numpy as np

from wayfare.utils.files import compute_digest
from wayfare.utils.fingerprints import Fingerprint, fingerprint_source


def get_function_name(function: object) -> str:
    """Return `module:qualname` for a function, a partial's function, or a callable instance's class."""
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def _iter_parameters(function: object) -> Iterator[object]:
    if isinstance(function, functools.partial):
        yield from (*function.args, *sorted(function.keywords.items()))
        yield from _iter_parameters(function.func)
    elif inspect.isfunction(function):
        yield from (function.__defaults__, *inspect.getclosurevars(function).nonlocals.items())
    else:
        instance = getattr(function, "__self__", function)
        names = inspect.signature(type(instance).__init__).parameters
        yield from (item for item in getattr(instance, "__dict__", {}).items() if item[0].lstrip("_") in names)


def _encode_value(value: object) -> bytes:
    """Encode immutable values and arrays. Other objects may hold state that changes during a run."""
    if isinstance(value, tuple):
        return b",".join(map(_encode_value, value))
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return ascii(value).encode() if isinstance(value, str | int | float | None) else b""


def fingerprint_function(label: str, function: object) -> Fingerprint:
    """Hash a callable's source, and the numbers, strings and arrays that are bound to it."""
    parameters = compute_digest(get_function_name(function).encode(), *map(_encode_value, _iter_parameters(function)))
    definition = function.__func__ if inspect.ismethod(function) else function
    return fingerprint_source(definition) | {f"{label} parameters": parameters}
