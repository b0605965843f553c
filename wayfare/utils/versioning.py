"""Reads Wayfare's own versioned JSON formats, and migrates older versions step by step."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import msgspec

from wayfare.errors import InputError
from wayfare.utils.files import convert_json, read_json

type Payload = dict[str, Any]
"""A parsed JSON object."""
type Migrations = Mapping[int, Callable[[Payload], Payload]]
"""For each older version N of a format, the function that converts its payload to version N + 1.

Version 0 is a file without a `version` key. A format with no migrations is at version 1.
"""

NO_MIGRATIONS: Migrations = MappingProxyType({})


class UnknownKey(NamedTuple):
    """A key of a payload that is not a field of its schema."""

    prefix: str
    """The path of the object that holds it, such as "mix.0.", or "" at the top level."""
    name: str
    field_names: list[str]
    """The keys that the object accepts."""


def get_current_version(migrations: Migrations) -> int:
    """Return the version that this release writes: the result of the last migration."""
    return max(migrations, default=0) + 1


def read_versioned[T](path: Path, schema: type[T], migrations: Migrations = NO_MIGRATIONS) -> T:
    """Read a versioned JSON file. The file is not modified.

    Args:
        path: A JSON object with a `version` key.
        schema: The type of the current version. It need not declare `version`.
        migrations: The format's version steps.

    Returns:
        The content, migrated to the current version.

    Raises:
        InputError: If the version is unsupported, a value does not match `schema`, or a key is not in `schema`.
    """
    payload = migrate_payload(read_json(path, dict[str, Any]), migrations, path)
    value = convert_json(payload, schema, path)
    for key in iter_unknown_keys(value, payload):
        if key.prefix or key.name != "version":
            raise InputError(
                f"{path} has the unknown key `{key.prefix}{key.name}`; expected one of: {', '.join(key.field_names)}. "
                "Restore the file, or correct the key if it was edited."
            )
    return value


def migrate_payload(payload: Payload, migrations: Migrations, source: object) -> Payload:
    """Apply the migrations from the payload's `version` to the current version.

    Raises:
        InputError: If the version is missing, invalid, newer than the current version, or has no migration. The
            message names `source`.
    """
    current_version = get_current_version(migrations)
    version = payload.get("version", 0)
    if "version" not in payload and 0 not in migrations:
        raise InputError(f"{source} has no `version` key. Check that Wayfare wrote this file, or restore it.")
    if type(version) is not int:
        raise InputError(f"{source}: `version` must be an integer, got {version!r:.20}. Restore the file.")
    if version > current_version:
        raise InputError(
            f"{source} has `version` {version}, which is newer than the supported version {current_version}. "
            "Upgrade Wayfare."
        )
    for step in range(version, current_version):
        if step not in migrations:
            raise InputError(
                f"{source} has `version` {version}, which is older than the oldest supported version "
                f"{min(migrations, default=current_version)}. Read it with the release that wrote it, or recreate it."
            )
        payload = migrations[step](payload) | {"version": step + 1}
    return payload


def iter_unknown_keys(value: object, payload: object, prefix: str = "") -> Iterator[UnknownKey]:
    """Yield the keys of `payload`, at any depth, that msgspec ignored when it converted `payload` to `value`."""
    if isinstance(payload, dict) and (attributes := _get_attributes_by_key(value)) is not None:
        for key, item in payload.items():
            if key in attributes:
                yield from iter_unknown_keys(getattr(value, attributes[key]), item, f"{prefix}{key}.")
            else:
                yield UnknownKey(prefix, str(key), list(attributes))
    elif isinstance(value, dict) and isinstance(payload, dict):
        for converted, (key, item) in zip(value.values(), payload.items(), strict=False):
            yield from iter_unknown_keys(converted, item, f"{prefix}{key}.")
    elif isinstance(value, list | tuple) and isinstance(payload, list | tuple):
        for index, (converted, item) in enumerate(zip(value, payload, strict=False)):
            yield from iter_unknown_keys(converted, item, f"{prefix}{index}.")


def _get_attributes_by_key(value: object) -> dict[str, str] | None:
    """Return the attribute name for each stored key of a dataclass or Struct, and None for any other value."""
    if isinstance(value, msgspec.Struct):
        return dict(zip(value.__struct_encode_fields__, value.__struct_fields__, strict=True))
    if dataclasses.is_dataclass(value):
        return {field.name: field.name for field in dataclasses.fields(value)}
    return None
