"""Sends registered observations to workers, which do not run the main script that may have registered them."""

import contextlib
import pickle
from collections.abc import Iterable, Mapping

import cloudpickle

from wayfare.envs.observation_registry import REGISTERED_TERMS
from wayfare.errors import InputError


def serialize_observations() -> dict[str, bytes | None]:
    """Pickle each registration separately, or give None, so that one that a run does not request cannot fail it."""
    serialized: dict[str, bytes | None] = dict.fromkeys(REGISTERED_TERMS)
    for name, term in REGISTERED_TERMS.items():
        with contextlib.suppress(TypeError, pickle.PicklingError):
            serialized[name] = cloudpickle.dumps(term)
    return serialized


def restore_observations(serialized: Mapping[str, bytes | None], requested: Iterable[str]) -> None:
    """Register the `requested` observations in a worker, after it has imported the agent.

    Raises:
        InputError: One could not be transferred, and no module that the worker imported registers it.
    """
    for name in serialized.keys() & set(requested):
        if content := serialized[name]:
            with contextlib.suppress(ModuleNotFoundError):
                REGISTERED_TERMS[name] = pickle.loads(content)
        if name not in REGISTERED_TERMS:
            raise InputError(
                f"Observation {name!r} cannot be sent to workers: its `read` cannot be pickled, or they cannot import "
                "its module. Call register_observation in the agent's module."
            )
