"""Reading users' files, and the cache folder."""

import os
import stat

import pytest

from wayfare.errors import InputError
from wayfare.utils import files
from wayfare.utils.cache import get_cache_directory


@pytest.mark.parametrize(
    "text",
    [b'{"a": ["1", 2]}', b'\xef\xbb\xbf{"a":\r\n ["1", 2]}\r\n', b'{"a": ["1", 2.0]}', b'{"a": [0], "a": [1, 2]}'],
)
def test_both_parsers_give_the_same(text):
    assert files.parse_json(text, dict[str, list[int]], "x") == {"a": [1, 2]}


@pytest.mark.parametrize("text", [b"[" * 200_000, b'["\xff"]', b"[" + b"9" * 100_000 + b"]", b""])
def test_hopeless_json_is_named(text):
    with pytest.raises(InputError, match=r"^my\.json"):
        files.parse_json(text, list, "my.json")


def test_a_file_is_hashed_again_only_when_it_changes(tmp_path, monkeypatch):
    path, reads, read = tmp_path / "mesh", [], files.read_bytes
    monkeypatch.setattr(files, "read_bytes", lambda path: reads.append(path) or read(path))
    path.write_bytes(b"one")
    assert (
        files.compute_file_digest(path, b"up")
        == files.compute_file_digest(path, b"up")
        == files.compute_digest(b"one", b"up")
    )
    assert len(reads) == 1
    files.write_atomically(path, b"two")
    assert files.compute_file_digest(path, b"up") == files.compute_digest(b"two", b"up")


def test_a_home_that_cannot_be_written_gets_a_private_cache_and_a_chosen_folder_an_error(tmp_path, monkeypatch):
    # A file blocks root too, which permissions do not.
    (blocked := tmp_path / "home").touch()
    monkeypatch.setenv("WAYFARE_CACHE", str(blocked))
    with pytest.raises(InputError, match="WAYFARE_CACHE"):
        get_cache_directory("scenes")
    monkeypatch.delenv("WAYFARE_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: blocked / name)
    with pytest.warns(UserWarning, match="cannot be written"):
        folder = get_cache_directory("scenes")
    assert folder.is_dir() and stat.S_IMODE(folder.parent.stat().st_mode) == 0o700
    assert get_cache_directory("scenes") == folder and os.environ["WAYFARE_CACHE"] == str(folder.parent)
