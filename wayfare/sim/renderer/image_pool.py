"""Reuses the memory of large images that callers have dropped.

The allocator returns such memory to the operating system, which then zeroes it again for the next batch.
"""

import collections
import contextlib
import math
import weakref

import numpy as np
from numpy.typing import DTypeLike

MIN_POOLED_BYTES = 4 << 20
MAX_POOLED_BYTES = 64 << 20
MAX_FREE_BUFFERS = 4

# A deque's operations are atomic, which finalizers need: they can run on any thread, also inside `allocate_images`.
_free_buffers = collections.deque[np.ndarray](maxlen=MAX_FREE_BUFFERS)


def allocate_images(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an uninitialized array, like `np.empty`. Its memory is reused only when no view of it remains."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if not MIN_POOLED_BYTES <= byte_count <= MAX_POOLED_BYTES:
        return np.empty(shape, dtype)
    buffer = _take_buffer(byte_count)
    # NumPy sets a view's `base` to the last array in its chain of bases. The memoryview ends that chain at `owner`.
    owner = np.frombuffer(buffer.data, dtype)
    weakref.finalize(owner, _free_buffers.append, buffer)
    return owner.reshape(shape)


def _take_buffer(byte_count: int) -> np.ndarray:
    with contextlib.suppress(IndexError):  # Another thread has taken the last buffer.
        for _ in range(len(_free_buffers)):
            buffer = _free_buffers.popleft()
            if len(buffer) == byte_count:
                return buffer
            _free_buffers.append(buffer)
    return np.empty(byte_count, np.uint8)
