"""The trainers' samplers. Each maps a position in an infinite sequence to a sample, as a pure function of its seed.

A batch is therefore a function of the step, and resuming needs no data-loader state. Changing an algorithm here changes
the sample order, which breaks exact resume of existing runs.
"""

import functools
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from wayfare.data.demonstrations import SampleOrder

__all__ = ["IndexSampler", "LengthBucketedSampler", "MixtureSampler", "SampleOrder", "get_batch_indices"]

_BATCHES_PER_BUCKET = 16
"""The samples of this many consecutive batches are sorted by length together."""


class IndexSampler[IndexT](Protocol):
    """An infinite, deterministic sequence of sample indices."""

    def __getitem__(self, position: int, /) -> IndexT:
        """Return the sample index at `position`, which is >= 0."""


def get_batch_indices[IndexT](
    sampler: IndexSampler[IndexT], batch_index: int, batch_size: int, rows: range
) -> list[IndexT]:
    """Return the sample indices of `rows` in the global batch number `batch_index`."""
    return [sampler[batch_index * batch_size + row] for row in rows]


class LengthBucketedSampler:
    """Shuffles samples into batches of similar length, to reduce padding.

    Each epoch contains every sample. A few are repeated to fill the last batch.

    Args:
        lengths: The length of each sample.
        batch_size: The number of consecutive positions that form a batch.
        seed: The seed sequence. The epoch index is appended to it.
    """

    def __init__(self, lengths: Sequence[int], batch_size: int, seed: Sequence[int]) -> None:
        self._lengths = np.array(lengths)
        self._batch_size = batch_size
        self._seed = seed
        self._epoch_size = -(-len(lengths) // batch_size) * batch_size
        self._get_epoch_order = functools.lru_cache(1)(self._shuffle_epoch)

    def __getitem__(self, position: int) -> int:
        epoch, offset = divmod(position, self._epoch_size)
        return int(self._get_epoch_order(epoch)[offset])

    def _shuffle_epoch(self, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([*self._seed, epoch])
        order = np.resize(rng.permutation(len(self._lengths)), self._epoch_size)
        bucket_size = self._batch_size * _BATCHES_PER_BUCKET
        buckets = np.split(order, range(bucket_size, len(order), bucket_size))
        sorted_order = np.concatenate([bucket[self._lengths[bucket].argsort(kind="stable")] for bucket in buckets])
        return rng.permutation(sorted_order.reshape(-1, self._batch_size)).ravel()


class MixtureSampler:
    """Interleaves several sources in proportion to integer weights. Each source is reshuffled after each of its epochs.

    Args:
        weights: The number of samples that each source contributes per cycle.
        sizes: The number of samples in each source.
        seed: The seed of the shuffles.
    """

    def __init__(self, weights: Sequence[int], sizes: Sequence[int], seed: int) -> None:
        self._weights = weights
        self._sizes = sizes
        self._seed = seed
        # Sorting by phase spaces each source's occurrences evenly over the cycle.
        phases = [
            ((occurrence + 0.5) / weight, source_index, occurrence)
            for source_index, weight in enumerate(weights)
            for occurrence in range(weight)
        ]
        self._cycle = [(source_index, occurrence) for _, source_index, occurrence in sorted(phases)]
        self._get_epoch_order = functools.lru_cache(2 * len(sizes))(self._shuffle_epoch)

    def __getitem__(self, position: int) -> tuple[int, int]:
        """Return the source index, and the sample index within that source."""
        cycle_index, cycle_offset = divmod(position, len(self._cycle))
        source_index, occurrence = self._cycle[cycle_offset]
        epoch, offset = divmod(cycle_index * self._weights[source_index] + occurrence, self._sizes[source_index])
        return source_index, int(self._get_epoch_order(source_index, epoch)[offset])

    def _shuffle_epoch(self, source_index: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, source_index, epoch]).permutation(self._sizes[source_index])
