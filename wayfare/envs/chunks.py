"""Recognizes chunks, which are several actions given as one decision, in a batch of actions."""

from typing import Any

import numpy as np

from wayfare.actions import Chunk
from wayfare.envs.types import ActionBatch, ActionInput
from wayfare.errors import InputError


def _is_sequence(value: object) -> bool:
    return isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) == 1


def is_chunk(action: object) -> bool:
    """Return whether one slot's action is a `Chunk`, a list, a tuple, or a one-dimensional array or tensor."""
    return isinstance(action, Chunk) or _is_sequence(action)


def contains_chunk(actions: ActionBatch) -> bool:
    """Return whether any slot's action is a chunk. Each row of a two-dimensional array is one."""
    if type(actions) is np.ndarray and not actions.dtype.hasobject:
        return actions.ndim == 2
    return any(map(is_chunk, actions))


def unpack_chunk(action: Any, episode_key: str) -> tuple[list[ActionInput], bool]:
    """Return a chunk's actions and its `stop_on_collision`. A single action is a chunk of length one.

    Raises:
        InputError: The chunk is empty, or is not a sequence. The message names `episode_key`.
    """
    if not is_chunk(action):
        return [action], False
    sequence = action.actions if isinstance(action, Chunk) else action
    if not (_is_sequence(sequence) and len(sequence)):
        raise InputError(
            f"A chunk must be a list of at least one action, got {sequence!r:.200} in episode {episode_key}."
        )
    actions = sequence.tolist() if hasattr(sequence, "tolist") else list(sequence)
    return actions, isinstance(action, Chunk) and bool(action.stop_on_collision)
