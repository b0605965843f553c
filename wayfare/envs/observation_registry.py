"""User-defined observations, whose values are checked against their declared spaces."""

import copy
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass

import numpy as np
from gymnasium import Space, spaces

from wayfare.envs.base import BaseEnvironment
from wayfare.envs.sensor_suite import ObservationReader, ObservationTerm
from wayfare.envs.types import ObservationValue
from wayfare.errors import InputError

REGISTERED_TERMS: dict[str, ObservationTerm] = {}
"""The terms of `register_observation` by name. Their `read` is a `CheckedReader`."""


@dataclass(frozen=True)
class CheckedReader:
    """Calls a user's reader, and validates its result."""

    name: str
    function: ObservationReader
    space: Space | None

    def copy_space(self) -> Space:
        """Return a copy of the space, so that environments do not share its random generator."""
        assert self.space is not None
        return copy.deepcopy(self.space)

    def __call__(self, env: BaseEnvironment, slots: np.ndarray) -> ObservationValue:
        values = self.function(env, slots.copy())
        is_scalar = getattr(values, "ndim", None) == 0
        is_batch = isinstance(values, Sized) and not isinstance(values, Mapping | str) and not is_scalar
        if not is_batch or len(values) != len(slots):
            raise InputError(
                f"Observation {self.name!r} must have one value per slot ({len(slots)}), got {values!r:.80}. "
                "Return an array or a list in the order of `slots`."
            )
        if not isinstance(self.space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            for slot, value in zip(slots.tolist(), values, strict=True):
                if self.space is not None and not self.space.contains(value):
                    raise self._create_error(env, slot, f"is {value!r:.80}")
            return values.copy() if isinstance(values, np.ndarray) else tuple(values)
        rows = [self._convert_value(env, slot, value) for slot, value in zip(slots.tolist(), values, strict=True)]
        batch = np.array(rows, self.space.dtype).reshape(len(slots), *(self.space.shape or ()))
        if hasattr(values, "new_tensor"):
            import torch

            return torch.as_tensor(batch, device=values.device)
        return batch

    def _convert_value(self, env: BaseEnvironment, slot: int, value: ObservationValue) -> np.ndarray:
        """Return one slot's value with the dtype of an array space."""
        space = self.space
        assert space is not None and space.dtype is not None
        try:
            array = np.asarray(value.detach().cpu() if hasattr(value, "new_tensor") else value)
        except (TypeError, ValueError):
            raise self._create_error(env, slot, f"is {value!r:.80}") from None
        if array.shape != space.shape:
            raise self._create_error(env, slot, f"has shape {array.shape}")
        if array.dtype.kind not in ("biuf" if space.dtype.kind == "f" else "biu"):
            raise self._create_error(env, slot, f"has dtype {array.dtype}")
        converted = array.astype(space.dtype)
        has_overflowed = space.dtype.kind != "f" and (converted != array).any()
        if has_overflowed or not space.contains(converted):
            raise self._create_error(env, slot, f"has values from {array.min()} to {array.max()}")
        return converted

    def _create_error(self, env: BaseEnvironment, slot: int, problem: str) -> InputError:
        return InputError(
            f"Observation {self.name!r} {problem} in episode {env.episodes[slot].key}, outside its declared space "
            f"{self.space!r:.200}. Correct `read` or `space` in register_observation."
        )


def create_checked_term(
    name: str, read: ObservationReader, space: Space | Callable[[], Space] | None, privileged: bool
) -> ObservationTerm:
    """Validate the arguments of `register_observation`, and return their term."""
    if not callable(read):
        raise InputError(f"`read` of observation {name!r} must be a function of (env, slots), got {read!r:.80}.")
    resolved_space = space() if callable(space) and not isinstance(space, type) else space
    if not isinstance(resolved_space, Space | None):
        raise InputError(f"`space` of observation {name!r} must be a Gymnasium space or None, got {space!r:.80}.")
    reader = CheckedReader(name, read, resolved_space)
    return ObservationTerm(reader, None if resolved_space is None else reader.copy_space, bool(privileged))
