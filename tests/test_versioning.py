import json
from dataclasses import dataclass, field

import msgspec
import pytest

from wayfare.errors import InputError
from wayfare.utils.versioning import get_current_version, read_versioned


class Entry(msgspec.Struct):
    weight: float = msgspec.field(default=1.0, name="w")


@dataclass
class Schema:
    size: int = 1
    entries: list[Entry] = field(default_factory=list)
    by_name: dict[str, Entry] = field(default_factory=dict)


MIGRATIONS = {
    2: lambda payload: {"width": payload["half_width"] * 2},
    3: lambda payload: {"size": payload["width"] + 1},
}


def read_payload(directory, payload, migrations=MIGRATIONS):
    path = directory / "stored.json"
    path.write_text(json.dumps(payload))
    return read_versioned(path, Schema, migrations)


@pytest.mark.parametrize(
    "payload", [{"version": 2, "half_width": 3}, {"version": 3, "width": 6}, {"version": 4, "size": 7}]
)
def test_migrations_run_in_order_from_the_stored_version(tmp_path, payload):
    assert read_payload(tmp_path, payload) == Schema(size=7)
    assert json.loads((tmp_path / "stored.json").read_text()) == payload


def test_file_without_version_is_version_0(tmp_path):
    assert get_current_version({0: dict}) == get_current_version({}) == 1
    assert read_payload(tmp_path, {"size": 5}, {0: dict}) == Schema(size=5)


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        ({"version": 5}, "`version` 5, which is newer than the supported version 4. Upgrade Wayfare"),
        ({"version": 1}, "`version` 1, which is older than the oldest supported version 2. Read it with"),
        ({"version": -(10**12)}, "older than the oldest supported version"),
        ({"size": 1}, "has no `version` key"),
        ({"version": True}, "`version` must be an integer, got True"),
        ({"version": "4"}, "`version` must be an integer, got '4'"),
        ({"version": 4, "width": 6}, "unknown key `width`; expected one of: size, entries, by_name"),
        ({"version": 4, "entries": [{"w": 2}, {"weight": 2}]}, r"unknown key `entries\.1\.weight`"),
        ({"version": 4, "by_name": {"a": {"version": 4}}}, r"unknown key `by_name\.a\.version`"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, payload, message):
    with pytest.raises(InputError, match=rf"stored\.json.*{message}"):
        read_payload(tmp_path, payload)
