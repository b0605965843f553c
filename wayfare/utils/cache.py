"""The directory of derived files, which processes share and which may be deleted at any time."""

import atexit
import contextlib
import math
import os
import shutil
import tempfile
import time
import warnings
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec
import platformdirs
from filelock import FileLock

from wayfare.errors import InputError, WayfareError

DEFAULT_LIMIT_GB = 50.0
MIN_FREE_BYTES = 1_000_000_000
"""The free disk space that eviction restores, and that a scene's entry never uses."""

_AUXILIARY_LIMIT_FRACTION = 0.1
_AUXILIARY_MIN_AGE_SECONDS = 60
_DRAFT_MIN_AGE_SECONDS = 3600
_DRAFT_SUFFIX = ".part"
_LOCK_SUFFIX = ".lock"
_CHECKSUM_FILE = "checksums.json"
_READ_CHUNK_BYTES = 1 << 20

# Checksums that this process has computed, with the status of each file at that time.
_known_checksums: dict[Path, tuple[tuple[int, ...], int]] = {}
_last_trim_times: dict[Path, float] = {}


class _Entry(NamedTuple):
    last_used: float
    byte_count: int
    path: Path


def get_cache_limit() -> float:
    """Return the limit in bytes on cached scenes, from `WAYFARE_CACHE_GB`. Other kinds each get a tenth of it.

    Raises:
        InputError: The variable is not a number of at least 0.
    """
    text = os.environ.get("WAYFARE_CACHE_GB") or str(DEFAULT_LIMIT_GB)
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise InputError(f"WAYFARE_CACHE_GB is {text!r}. Set it to a number of gigabytes of 0 or more, such as 10.")
    return gigabytes * 1e9


def get_cache_directory(kind: str) -> Path:
    """Return the directory for one kind of derived file, under `WAYFARE_CACHE` or the user's cache directory."""
    get_cache_limit()  # An invalid limit is refused before anything is computed for the cache.
    configured_path = os.environ.get("WAYFARE_CACHE")
    directory = Path(configured_path or platformdirs.user_cache_dir("wayfare")) / kind
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    if directory.is_dir() and os.access(directory, os.W_OK):
        return directory
    if configured_path:
        raise InputError(f"{directory} cannot be written. Set WAYFARE_CACHE to a writable folder.")
    # A cluster's jobs often have a read-only home. Through the variable, workers share this process's folder.
    temporary = tempfile.mkdtemp(prefix="wayfare-cache-")
    os.environ["WAYFARE_CACHE"] = temporary
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    fix = "Set WAYFARE_CACHE and NUMBA_CACHE_DIR to writable folders."
    warnings.warn(f"{directory} cannot be written, so nothing is kept for the next run. {fix}", stacklevel=2)
    return get_cache_directory(kind)


def get_cached_file(kind: str, name: str, make: Callable[[], bytes]) -> Path:
    """Return a file in the cache, calling `make` only if it is missing or fails its checksum.

    Args:
        kind: The cache's subdirectory.
        name: The file's name, which starts with a hash of all that its content depends on.
        make: Computes the content.

    Raises:
        WayfareError: The file cannot be written.
    """
    entry = get_cache_directory(kind) / Path(name).stem
    with lock_entry(entry):
        if not verify_entry(entry, [name]):
            content = make()
            if time.monotonic() - _last_trim_times.get(entry.parent, -math.inf) > _AUXILIARY_MIN_AGE_SECONDS:
                trim_cache(kind)
            try:
                store_entry(entry, lambda temp_path: (temp_path / name).write_bytes(content))
            except OSError as error:
                raise WayfareError(f"{entry} cannot be written: {error}. Free space, or set WAYFARE_CACHE.") from None
    return entry / name


def trim_cache(kind: str, pattern: str = "*") -> None:
    """Evict the least recently used entries of a kind other than scenes. `pattern` matches its entries."""
    directory = get_cache_directory(kind)
    # A recent entry may have just been returned, by path, to a process that has not opened it yet.
    limit = _AUXILIARY_LIMIT_FRACTION * get_cache_limit()
    evict_entries(directory, limit, pattern=pattern, min_age_seconds=_AUXILIARY_MIN_AGE_SECONDS)
    _last_trim_times[directory] = time.monotonic()


def lock_entry(entry: Path) -> FileLock:
    """Return the lock to hold while building an entry. Entries share locks, so that lock files do not accumulate."""
    return FileLock(entry.with_name(entry.name[:2] + _LOCK_SUFFIX))


def store_entry(entry: Path, write_files: Callable[[Path], object]) -> None:
    """Replace the directory `entry` with the files that `write_files` creates, synced and with their checksums."""
    temp_path = entry.with_name(entry.name + _DRAFT_SUFFIX)
    try:
        _remove_path(temp_path)
        temp_path.mkdir()
        write_files(temp_path)
        checksums = {path.name: _compute_checksum(path) for path in temp_path.iterdir()}
        (temp_path / _CHECKSUM_FILE).write_bytes(msgspec.json.encode(checksums))
        for path in temp_path.iterdir():
            with path.open("rb+") as file:
                os.fsync(file)
        _remove_path(entry)
        temp_path.rename(entry)
    finally:
        _remove_path(temp_path)


def verify_entry(entry: Path, file_names: Iterable[str]) -> bool:
    """Return whether an entry has these files with their stored checksums, and mark it as recently used."""
    with contextlib.suppress(OSError):  # Another user's entry is still readable.
        os.utime(entry)
    try:
        checksums = msgspec.json.decode((entry / _CHECKSUM_FILE).read_bytes(), type=dict[str, int])
        return all(checksums.get(name) == _get_checksum(entry / name) for name in file_names)
    except (OSError, ValueError, msgspec.DecodeError):
        return False


def _get_checksum(path: Path) -> int:
    status = path.stat()
    version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if path in _known_checksums and _known_checksums[path][0] == version:
        return _known_checksums[path][1]
    checksum = _compute_checksum(path)
    # Timestamps are rounded, to 2 s at most, so a newer file could change again and keep its status.
    if time.time() - status.st_ctime > 2:
        _known_checksums[path] = version, checksum
    return checksum


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_READ_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def evict_entries(
    directory: Path, limit_bytes: float, *, incoming_bytes: int = 0, pattern: str = "*", min_age_seconds: float = 0
) -> int:
    """Delete least recently used entries until `incoming_bytes` more fit both the limit and the free disk space.

    A process that has an evicted file open or mapped keeps its content.

    Args:
        directory: The directory of one kind of entry.
        limit_bytes: The limit on its total size.
        incoming_bytes: The size of an entry that is about to be stored.
        pattern: A glob pattern that matches the entries, which are files or directories of files.
        min_age_seconds: Entries used more recently than this are kept.

    Returns:
        The number of entries deleted.
    """
    entries = sorted(filter(None, map(_measure_entry, directory.glob(pattern))))
    excess_bytes = incoming_bytes + max(
        sum(entry.byte_count for entry in entries) - limit_bytes,
        MIN_FREE_BYTES - shutil.disk_usage(directory).free,
    )
    evicted_count = 0
    for entry in entries:
        age_seconds = time.time() - entry.last_used
        if entry.path.suffix == _DRAFT_SUFFIX:
            # An old draft belongs to a process that was killed.
            is_evictable = age_seconds > _DRAFT_MIN_AGE_SECONDS
        else:
            is_evictable = excess_bytes > 0 and max(age_seconds, 0) >= min_age_seconds
            evicted_count += 1 if is_evictable else 0
        if is_evictable:
            _remove_path(entry.path)
            excess_bytes -= entry.byte_count
    return evicted_count


def _measure_entry(path: Path) -> _Entry | None:
    if path.suffix == _LOCK_SUFFIX:
        return None
    try:
        files = list(path.iterdir()) if path.is_dir() else [path]
        return _Entry(path.stat().st_mtime, sum(file.stat().st_size for file in files), path)
    except OSError:  # Another process has evicted it.
        return None


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()
