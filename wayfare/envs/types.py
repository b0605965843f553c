"""Type aliases for the values that environments take and return."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wayfare.actions import Action, Chunk

type ImageBatch = Any
"""[N, H, W, C] frames: a NumPy array, or a torch tensor on CUDA. It is not a union because torch is optional."""
type ObservationValue = Any
"""One observation. Its key determines its type: an array, an `ImageBatch`, or a tuple with one object per slot."""
type Observations = dict[str, ObservationValue]
"""Observations by key, for a batch of slots or for one slot."""
type ActionInput = Action | np.integer | str | Mapping[str, object]
"""An action, or habitat-lab's name or dict for one."""
type ActionBatch = Sequence[ActionInput | Chunk | Sequence[ActionInput]] | np.ndarray
"""One action or chunk per slot."""
type Status = dict[str, np.ndarray]
"""The columns of the `STATUS` struct by field name, with one row per slot."""
type Info = dict[str, Any]
"""Gymnasium's `info`."""
