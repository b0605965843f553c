"""Reads an episode's original JSON on demand, so that loading a split costs nothing for fields that go unused."""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from wayfare.errors import InputError
from wayfare.utils.files import compute_digest, read_bytes

_MAX_OPEN_FILES = 32


class EpisodeSource(NamedTuple):
    """A loaded episode file, and the `compute_digest` of its decompressed content."""

    path: Path
    digest: str

    def read_fields(self, index: int) -> dict[str, Any]:
        """Return the file's JSON object at `index`, newly parsed.

        Raises:
            InputError: The file is missing, or has changed since it was loaded.
        """
        fields: dict[str, Any] = json.loads(bytes(_split_file(self)[index]))
        return fields


class _EpisodeList(msgspec.Struct):
    episodes: list[msgspec.Raw]


@functools.lru_cache(_MAX_OPEN_FILES)
def _split_file(source: EpisodeSource) -> list[msgspec.Raw] | list[bytes]:
    """Return the JSON text of each object in a list, in an object's `episodes`, or in JSON lines."""
    content = read_bytes(source.path)
    if compute_digest(content) != source.digest:
        raise InputError(f"{source.path} has changed since its episodes were loaded. Restore it, or start again.")
    is_list = content[:4096].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    if not is_list and ".jsonl" in source.path.suffixes:
        return [line for line in content.splitlines() if line.strip()]
    try:
        if is_list:
            return msgspec.json.decode(content, type=list[msgspec.Raw])
        return msgspec.json.decode(content, type=_EpisodeList).episodes
    except msgspec.DecodeError:
        # The standard parser also accepts NaN and byte-order marks.
        payload = json.loads(content)
        return [json.dumps(item).encode() for item in (payload if is_list else payload["episodes"])]
