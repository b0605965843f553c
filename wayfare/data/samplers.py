"""An infinite, shuffled sample order that groups samples by scene to minimize scene loads."""

from collections.abc import Sequence

import numpy as np

from wayfare.errors import InputError

DEFAULT_NUM_STREAMS = 8
DEFAULT_CHUNK_SIZE = 256


class SampleOrder:
    """Maps each position >= 0 to a sample index, as a pure function of the constructor's arguments.

    Each epoch contains every sample once. Each scene's shuffled samples are split into chunks, which are shuffled and
    interleaved round-robin over several streams. A scene is therefore loaded once per chunk.

    Args:
        scans: Each sample's scene, as a name or an integer.
        seed: Seeds the shuffle.
        num_streams: The number of interleaved streams, which bounds the number of scenes in use at a time.
        chunk_size: The maximum number of samples in a chunk.

    Raises:
        InputError: If there are no samples, or `num_streams` or `chunk_size` is below 1.
    """

    def __init__(
        self,
        scans: Sequence[str] | np.ndarray,
        seed: int = 0,
        num_streams: int = DEFAULT_NUM_STREAMS,
        chunk_size: int = DEFAULT_CHUNK_SIZE,
    ) -> None:
        if not len(scans):
            raise InputError("`scans` must describe at least 1 sample, got 0 samples.")
        if num_streams < 1:
            raise InputError(f"`num_streams` must be >= 1, got {num_streams}.")
        if chunk_size < 1:
            raise InputError(f"`chunk_size` must be >= 1, got {chunk_size}.")
        _, self._scenes, self._scene_sizes = np.unique(np.asarray(scans), return_inverse=True, return_counts=True)
        self._seed = seed % (1 << 64)
        self._num_streams = num_streams
        self._chunk_size = chunk_size
        self._cached_epoch: tuple[int, np.ndarray] = -1, np.zeros(0, np.int64)

    def __len__(self) -> int:
        """The number of samples in an epoch."""
        return len(self._scenes)

    def __getitem__(self, position: int) -> int:
        if position < 0:
            raise IndexError(f"`position` must be >= 0, got {position}.")
        epoch, offset = divmod(position, len(self))
        if self._cached_epoch[0] != epoch:
            self._cached_epoch = epoch, self._shuffle_epoch(epoch)
        return int(self._cached_epoch[1][offset])

    def take(self, start: int, count: int) -> list[int]:
        """Return the sample indices at positions `start` to `start + count - 1`."""
        return [self[position] for position in range(start, start + count)]

    def _shuffle_epoch(self, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([self._seed, epoch])
        count = len(self)
        samples = rng.permutation(count)
        samples = samples[self._scenes[samples].argsort(kind="stable")]
        scenes = self._scenes[samples]
        chunk_counts = -(-self._scene_sizes // self._chunk_size)
        ranks = np.arange(count) - (self._scene_sizes.cumsum() - self._scene_sizes)[scenes]
        chunk_ids = (chunk_counts.cumsum() - chunk_counts)[scenes] + ranks % chunk_counts[scenes]
        queue = samples[rng.permutation(chunk_counts.sum())[chunk_ids].argsort(kind="stable")]
        order = np.empty(count, np.int64)
        for stream_index, stream in enumerate(np.array_split(queue, self._num_streams)):
            order[stream_index :: self._num_streams] = stream
        return order
