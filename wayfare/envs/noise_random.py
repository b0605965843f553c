"""Counter-based random numbers: each is a hash of its key, so restoring a slot needs no generator state."""

import enum
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from wayfare.sim.jit import Number, helper

_UINT64_MASK = (1 << 64) - 1
GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


class NoiseStream(enum.IntEnum):
    """Independent sequences. The values are part of the key, so changing one changes stored runs."""

    ACTUATION = 1
    GPS = 2
    COMPASS = 3
    DEPTH = 4


@helper
def mix_bits(values: Number) -> Number:
    """Apply SplitMix64's output function to a uint64 array, or in a kernel to one uint64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def sample_bits(seeds: Sequence[int], action_indices: ArrayLike, stream: NoiseStream, count: int) -> np.ndarray:
    """Return uint64 [N, count], for N pairs of an episode's seed and an action index."""
    keys = mix_bits(np.array([int(seed) & _UINT64_MASK for seed in seeds], np.uint64) + GOLDEN_GAMMA)
    keys = mix_bits(keys ^ (np.asarray(action_indices, np.uint64) << 8 | np.uint64(stream)))
    return mix_bits(keys[:, None] + np.arange(1, count + 1, dtype=np.uint64) * GOLDEN_GAMMA)


def sample_uniform(seeds: Sequence[int], action_indices: ArrayLike, stream: NoiseStream, count: int) -> np.ndarray:
    """Return float64 [N, count], uniform in the open interval (0, 1). The arguments are those of `sample_bits`."""
    return ((sample_bits(seeds, action_indices, stream, count) >> 12) + 0.5) / (1 << 52)
