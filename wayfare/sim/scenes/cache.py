"""Arrays derived from a scene, kept on disk under a hash of its content and shared between processes by mapping."""

import shutil
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from wayfare.utils.cache import (
    MIN_FREE_BYTES,
    evict_entries,
    get_cache_directory,
    get_cache_limit,
    lock_entry,
    store_entry,
    verify_entry,
)

Arrays = dict[str, np.ndarray]


def load_cached_arrays(key: str, names: Iterable[str], build: Callable[[], Arrays]) -> Arrays:
    """Return read-only arrays, calling `build` only if their cache entry is missing or fails its checksums.

    Args:
        key: A hash of all that the arrays depend on.
        names: The arrays to return.
        build: Computes the arrays.

    Returns:
        Arrays mapped from the cache, or held in memory, with a warning, if the disk has no space for them.
    """
    entry = get_cache_directory("scenes") / key
    names = list(names)
    # The first attempt takes no lock, so that processes verify a shared entry in parallel.
    mapped = _map_entry(entry, names)
    if mapped is not None:
        return mapped
    with lock_entry(entry):
        mapped = _map_entry(entry, names)
        if mapped is not None:
            return mapped
        built = build()
        _store_arrays(entry, built)
        return _map_entry(entry, names) or {name: _copy_read_only(built[name]) for name in names}


def _map_entry(entry: Path, names: list[str]) -> Arrays | None:
    if not verify_entry(entry, [f"{name}.npy" for name in names]):
        return None
    try:
        return {name: np.asarray(np.load(entry / f"{name}.npy", mmap_mode="r")) for name in names}
    except FileNotFoundError:  # Another process has evicted it.
        return None


def _copy_read_only(array: np.ndarray) -> np.ndarray:
    """Copy an array to 64-byte alignment, which mapped `.npy` data has and vector loads may rely on."""
    buffer = np.empty(array.nbytes + 64, np.uint8)
    aligned = np.ndarray(array.shape, array.dtype, buffer, -buffer.ctypes.data % 64)
    aligned[...] = array
    aligned.flags.writeable = False
    return aligned


def _store_arrays(entry: Path, arrays: Arrays) -> None:
    """Store an entry if the disk has space. One that alone exceeds the limit is stored, and evicts all others."""

    def write_arrays(temp_directory: Path) -> None:
        for name, array in arrays.items():
            np.save(temp_directory / f"{name}.npy", array)

    directory = entry.parent
    byte_count = sum(array.nbytes for array in arrays.values())
    limit_bytes = get_cache_limit()
    shutil.rmtree(entry, ignore_errors=True)
    # Python shows each distinct warning once, so these do not name the entry.
    if evict_entries(directory, limit_bytes, incoming_bytes=byte_count):
        warnings.warn(
            f"{directory} has reached WAYFARE_CACHE_GB={limit_bytes / 1e9:g} or the disk's free space, so the least "
            "recently used scenes are evicted and will be prepared again when needed. Raise it, or set WAYFARE_CACHE.",
            stacklevel=1,
        )
    if shutil.disk_usage(directory).free - byte_count < MIN_FREE_BYTES:
        cause = f"under {MIN_FREE_BYTES / 1e9:g} GB of the disk would be left free"
    else:
        try:
            store_entry(entry, write_arrays)
            return
        except OSError as error:
            cause = error.strerror or "a write was incomplete"
    warnings.warn(
        f"Scenes cannot be stored in {directory} ({cause}), so each process prepares them in its own memory. "
        "Free space, or set WAYFARE_CACHE.",
        stacklevel=1,
    )
