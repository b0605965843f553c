"""Bounded reading of input files, JSON parsing, hashing and atomic writes."""

import contextlib
import functools
import gzip
import hashlib
import io
import json
import os
import re
import urllib.parse
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from wayfare.errors import InputError
from wayfare.utils.terminal import escape_surrogates

MAX_FILE_BYTES = 4 << 30
"""The largest file that is read, before or after unzipping."""

_MAX_UNMEASURED_BYTES = 256 << 20
"""A gzip file that holds more is measured before it is read."""
_MEASURED_CHUNK_BYTES = 1 << 20
_MAX_PLAUSIBLE_RATIO = 200
"""Episode files expand far less. Above this ratio the size is extrapolated, so that a refusal is quick."""
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]")
_LFS_POINTER = b"version https://git-lfs"


@contextlib.contextmanager
def _translate_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def read_bytes(path: Path) -> bytes:
    """Return a user's file, unzipped if its name ends in `.gz`."""
    with _translate_os_errors(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Split or simplify it.")
        content = path.read_bytes()
    if content.startswith(_LFS_POINTER):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")
    return _decompress_gzip(content, path) if path.suffix == ".gz" else content


def _measure_gzip(stream: gzip.GzipFile, source: io.BytesIO, zipped_size: int, path: Path) -> int:
    """Return the unzipped size, discarding the rest of `stream`, so that a file over the limit is never held."""
    while stream.read(_MEASURED_CHUNK_BYTES):
        ratio = stream.tell() / source.tell()
        if stream.tell() > MAX_FILE_BYTES:
            raise InputError(f"{path} unzips to over the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.")
        if ratio > _MAX_PLAUSIBLE_RATIO and ratio * zipped_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path} expands {ratio:.0f} times, at which rate it unzips to over the limit of "
                f"{MAX_FILE_BYTES >> 30} GiB. Split it, or unzip it if it is smaller."
            )
    return stream.tell()


def _decompress_gzip(content: bytes, path: Path) -> bytes:
    source = io.BytesIO(content)
    try:
        with gzip.GzipFile(fileobj=source) as stream:
            unzipped = stream.read(_MAX_UNMEASURED_BYTES)
            if len(unzipped) < _MAX_UNMEASURED_BYTES:
                return unzipped
            del unzipped
            size = _measure_gzip(stream, source, len(content), path)
            stream.rewind()
            return stream.read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} is not a whole gzip file ({error}). Download it again, or drop `.gz` if it is unzipped."
        ) from None
    except MemoryError:
        raise InputError(f"{path} unzips to more than the memory that is available. Split it.") from None


def parse_json[T](content: bytes, schema: type[T], source: object) -> T:
    """Parse JSON into `schema`, ignoring unknown keys. Errors name `source` and the field."""
    # msgspec decodes only the schema's fields, which takes a fraction of the time and memory.
    with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
        return msgspec.json.decode(content, type=schema, strict=False)
    try:
        # The standard parser also takes byte-order marks, and the NaN and Infinity that Python's writer leaves.
        payload = json.loads(content)
        if _SURROGATE_ESCAPE.search(content):
            payload = _escape_payload(payload)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}. Correct it or download it again.") from None
    return convert_json(payload, schema, source)


def _escape_payload(payload: object) -> object:
    """Escape the lone surrogates that JSON allows, since no UTF-8 file or terminal can take them."""
    if isinstance(payload, dict):
        return {escape_surrogates(key): _escape_payload(value) for key, value in payload.items()}
    if isinstance(payload, list):
        return [_escape_payload(value) for value in payload]
    return escape_surrogates(payload) if isinstance(payload, str) else payload


class _ObjectKey:
    """A JSON object's key. It is hashed by identity, so a dict keeps every repetition."""

    def __init__(self, text: str) -> None:
        self.text = text


def parse_json_mapping[T](content: bytes, value_schema: type[T], source: object) -> dict[str, T]:
    """Parse a JSON object whose keys are ids, refusing a repeated key, which `parse_json` would overwrite."""
    schema: Any = dict[_ObjectKey, value_schema]  # type: ignore[valid-type]
    try:
        decoded = msgspec.json.decode(content, type=schema, strict=False, dec_hook=lambda cls, text: cls(text))
    except (msgspec.DecodeError, ValueError, RecursionError):
        mapping = parse_json(content, dict[str, value_schema], source)  # type: ignore[valid-type]
        keys = json.loads(content, object_pairs_hook=lambda pairs: [key for key, _ in pairs])
    else:
        mapping = {key.text: value for key, value in decoded.items()}
        keys = [key.text for key in decoded]
    if len(keys) > len(mapping):
        key, count = Counter(keys).most_common(1)[0]
        raise InputError(f"{source} has the key {key!r:.80} {count} times. Keep one entry for each id.")
    return mapping


def convert_json[T](payload: object, schema: type[T], source: object) -> T:
    """Check parsed JSON against `schema`. Errors name `source` and the field."""
    try:
        return msgspec.convert(payload, schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {error}. Correct that field, or check that this is the right file.") from None


def read_json[T](path: Path, schema: type[T]) -> T:
    """Read a `.json` or `.json.gz` file into `schema`."""
    return parse_json(read_bytes(path), schema, path)


def read_versioned[T](path: Path, schema: type[T], version: int) -> T:
    """Read a JSON object of our own into `schema`, if its `version` is the one that this Wayfare writes."""
    payload = read_json(path, dict[str, Any])
    if payload.get("version") != version:
        raise InputError(f"{path} has `version` {payload.get('version')!r:.20}, not {version}. Upgrade Wayfare.")
    return convert_json(payload, schema, path)


def compute_digest(*contents: bytes) -> str:
    """Return a truncated SHA-256 of the length-prefixed contents, as 32 hexadecimal digits."""
    combined = hashlib.sha256()
    for content in contents:
        combined.update(len(content).to_bytes(8, "little"))
        combined.update(content)
    return combined.hexdigest()[:32]


def compute_file_digest(path: Path, *extra_contents: bytes) -> str:
    """Return the digest of a file's content and `extra_contents`. It is memoized until the file changes."""
    with _translate_os_errors(path):
        status = path.stat()
    return _compute_cached_digest(
        path, (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns), extra_contents
    )


@functools.lru_cache(1 << 16)
def _compute_cached_digest(path: Path, file_version: tuple[int, ...], extra_contents: tuple[bytes, ...]) -> str:
    return compute_digest(read_bytes(path), *extra_contents)


def escape_file_name(text: str) -> str:
    """Escape any text, such as an episode id, into one file name. Distinct texts get distinct names."""
    name = urllib.parse.quote(text, safe="", errors="backslashreplace")
    name = f"%2E{name[1:]}" if name.startswith(".") else name or "%"
    return name if len(name) <= 120 else f"{name[:80]}%{compute_digest(name.encode())}"


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that readers see the old content or the new, never a part."""
    temp_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        temp_path.write_bytes(content)
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)
