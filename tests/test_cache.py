"""The disk cache: checksums, size limits and free disk space."""

import errno
import os
import shutil
import time

import numpy as np
import pytest

from wayfare.errors import InputError
from wayfare.sim.scenes.cache import load_cached_arrays
from wayfare.utils import cache

VALUES = np.arange(25_000, dtype=np.int32)
CORRUPTIONS = {
    "zeroed": lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
    "truncated": lambda content: content[:-1],
    "emptied": lambda content: b"",
    "bit_flipped": lambda content: content[:-2] + bytes([content[-2] ^ 1]) + content[-1:],
}


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("WAYFARE_CACHE", str(tmp_path))
    monkeypatch.delenv("WAYFARE_CACHE_GB", raising=False)
    return tmp_path


def open_arrays(key):
    """Open an entry of 100 kB, check its content, and return whether it was built."""
    calls = []

    def build():
        calls.append(key)
        return {"values": VALUES.copy()}

    values = load_cached_arrays(key, ["values"], build)["values"]
    np.testing.assert_array_equal(values, VALUES)
    assert not values.flags.writeable
    assert values.ctypes.data % 64 == 0
    return bool(calls)


def list_entries(directory):
    return sorted(path.name for path in directory.iterdir() if path.suffix != ".lock")


def set_age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def simulate_disk(monkeypatch, directory, capacity_bytes):
    """Make the disk hold `capacity_bytes` of files under `directory`, besides the space that must stay free."""
    usage = shutil.disk_usage(directory)

    def get_usage(_):
        used_bytes = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
        return usage._replace(free=cache.MIN_FREE_BYTES + capacity_bytes - used_bytes)

    monkeypatch.setattr(shutil, "disk_usage", get_usage)


@pytest.mark.parametrize("file_name", ["values.npy", "checksums.json"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_scene_entry_is_rebuilt(cache_directory, file_name, corruption):
    assert open_arrays("aa")
    assert not open_arrays("aa")
    path = cache_directory / "scenes" / "aa" / file_name
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert open_arrays("aa")
    assert not open_arrays("aa")


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_file_is_rebuilt(corruption):
    path = cache.get_cached_file("navmeshes", "aa.navmesh", VALUES.tobytes)
    assert cache.get_cached_file("navmeshes", "aa.navmesh", lambda: pytest.fail("rebuilt an intact file")) == path
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert cache.get_cached_file("navmeshes", "aa.navmesh", VALUES.tobytes).read_bytes() == VALUES.tobytes()


@pytest.mark.parametrize("bound", ["limit", "disk"])
def test_the_least_recently_used_scene_is_evicted(cache_directory, monkeypatch, bound):
    if bound == "limit":
        monkeypatch.setenv("WAYFARE_CACHE_GB", "0.00025")
    else:
        simulate_disk(monkeypatch, cache_directory, 250_000)
    for key, age_seconds in ("aa", 20), ("bb", 10):
        open_arrays(key)
        set_age(cache_directory / "scenes" / key, age_seconds)
    open_arrays("aa")
    with pytest.warns(UserWarning, match="evicted"):
        open_arrays("cc")
    assert list_entries(cache_directory / "scenes") == ["aa", "cc"]


def test_a_scene_that_does_not_fit_the_disk_is_kept_in_memory(cache_directory, monkeypatch):
    simulate_disk(monkeypatch, cache_directory, 50_000)
    with pytest.warns(UserWarning, match="own memory"):
        assert open_arrays("aa")
    assert list_entries(cache_directory / "scenes") == []


def test_an_exceeded_quota_leaves_no_draft(cache_directory, monkeypatch):
    def exceed_quota(_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", exceed_quota)
    with pytest.warns(UserWarning, match="Disk quota exceeded"):
        assert open_arrays("aa")
    assert list_entries(cache_directory / "scenes") == []


def test_only_an_old_draft_is_removed(cache_directory):
    for name, age_seconds in ("old.part", 7200), ("new.part", 10):
        (cache_directory / "scenes" / name).mkdir(parents=True)
        set_age(cache_directory / "scenes" / name, age_seconds)
    open_arrays("aa")
    assert list_entries(cache_directory / "scenes") == ["aa", "new.part"]


def test_other_kinds_are_limited_and_keep_entries_in_use(cache_directory, monkeypatch):
    monkeypatch.setenv("WAYFARE_CACHE_GB", "0.0015")
    for key, age_seconds in ("aa", 300), ("bb", 200), ("cc", 1), ("dd", 0):
        set_age(cache.get_cached_file("plans", f"{key}.npz", VALUES.tobytes).parent, age_seconds)
    cache.trim_cache("plans")
    assert list_entries(cache_directory / "plans") == ["cc", "dd"]


@pytest.mark.parametrize("limit", ["10GB", "-1", "nan", "1,5"])
def test_an_invalid_limit_is_refused_before_building(monkeypatch, limit):
    monkeypatch.setenv("WAYFARE_CACHE_GB", limit)
    with pytest.raises(InputError, match=f"WAYFARE_CACHE_GB is '{limit}'"):
        load_cached_arrays("aa", ["values"], lambda: pytest.fail("built with an invalid limit"))
