"""A command's output directory, which belongs to one request and has one writer at a time."""

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock, Timeout

from wayfare.errors import InputError
from wayfare.utils.files import read_json, write_atomically
from wayfare.utils.terminal import escape_text
from wayfare.utils.versioning import Payload

FINGERPRINTS = "fingerprints.json"
OVERWRITE_MARKER = ".overwriting"
"""A directory with this file is never resumed: its outputs are deleted when it is next locked."""

_LOCK = ".lock"
_DRAFT_PREFIX = ".part"
_DRAFT_LOCK_GRACE_SECONDS = 60
_MAX_DIFFERENCES_SHOWN = 4


@dataclass(frozen=True)
class InputVersion:
    """One version of the inputs of an output directory."""

    start: int
    """How many items (episodes, steps, scenes) were complete when this version was first used."""
    fingerprint: dict[str, str] | None
    """None for items that were stored before Wayfare recorded fingerprints."""


def write_json(path: Path, payload: object) -> None:
    """Write an indented JSON file, atomically."""
    write_atomically(path, orjson.dumps(payload, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


@contextlib.contextmanager
def lock_output_directory(
    manifest: Path,
    request: Payload,
    kind: str,
    notes: tuple[str, ...] = (),
    *,
    fingerprint: Mapping[str, str] | None = None,
    count_completed: Callable[[], int] | None = None,
    is_empty: Callable[[], bool] | None = None,
    allow_changes: bool | None = None,
    overwrite: bool | None = None,
    outputs: Iterable[str] = (),
    inputs: Iterable[Path] = (),
    migrate: Callable[[Payload], Payload] | None = None,
) -> Iterator[Payload]:
    """Lock the directory that holds `manifest`, check that it may be resumed, and yield the manifest's content.

    Args:
        manifest: The JSON file that stores `request`.
        request: The settings that decide the output. A directory that was begun with others is refused.
        kind: What the directory holds, for error messages.
        notes: Keys of the manifest that are not part of a request.
        fingerprint: Content hashes of the inputs, from `wayfare.utils.fingerprints`. A change is refused, unless no
            item
            is complete. A directory with no stored fingerprint adopts this one.
        count_completed: Returns the number of complete items in the directory. Called with the lock held.
        is_empty: Returns whether the directory holds no finished work. If so, a different request replaces it.
        allow_changes: Continue after a change of `fingerprint`, which `read_input_versions` then lists. None if the
            command has no such option.
        overwrite: Delete `outputs` and start again. None if the command has no such option.
        outputs: Glob patterns, relative to the directory, of all that the command writes. Nothing else is deleted.
        inputs: Paths that the command reads. `overwrite` is refused if it would delete one.
        migrate: Converts a stored manifest to the current format before it is compared. The file is not changed.

    Raises:
        InputError: The directory is not Wayfare's, is locked, or was begun with another request or fingerprint.
    """
    directory = manifest.parent
    request = orjson.loads(orjson.dumps(request))
    # What a crash can leave before the manifest exists is all hidden files.
    if not manifest.is_file() and (directory.is_file() or any(directory.glob("[!.]*"))):
        raise InputError(f"{directory} is in use and holds no Wayfare {kind}. Choose a new folder for the output.")
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another process is writing to {directory}. Wait for it, or choose another directory."
        ) from None
    with lock:
        is_new = not manifest.is_file()
        marker = directory / OVERWRITE_MARKER
        is_replaceable = False
        if not (is_new or overwrite) and is_empty and is_empty():
            is_replaceable = any(_iter_mismatches(read_json(manifest, dict[str, Any]), request, ""))
        if not is_new and (overwrite or is_replaceable or marker.exists()):
            _check_is_manifest(manifest, request, kind)
            paths = _find_outputs(manifest, outputs, inputs)
            marker.touch()  # Half-deleted output must never be resumed.
            for path in paths:
                _remove_path(path)
            is_new = True
        if is_new:
            write_json(manifest, request)
            marker.unlink(missing_ok=True)
        stored = read_json(manifest, dict[str, Any])
        if migrate and not is_new:
            stored = migrate(stored)
        restart_hint = "choose a new directory" if overwrite is None else "add --overwrite to delete it and start again"
        mismatches = list(_iter_mismatches(stored | dict.fromkeys(notes), request, ""))
        if mismatches:
            raise InputError(
                f"{directory} holds a different {kind}: {'; '.join(mismatches[:_MAX_DIFFERENCES_SHOWN])}. "
                f"Repeat the command that made it, or {restart_hint}."
            )
        if fingerprint is not None:
            completed_count = 0 if is_new else count_completed() if count_completed else None
            _record_fingerprint(directory, kind, fingerprint, completed_count, allow_changes, restart_hint)
        for temp_path in directory.glob(".*.[0-9]*.part"):
            _remove_path(temp_path)
        yield stored


def _iter_mismatches(stored: object, requested: object, key_path: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(requested, dict):
        for key in stored | requested:
            yield from _iter_mismatches(stored.get(key), requested.get(key), f"{key_path}.{key}" if key_path else key)
    elif stored != requested:
        yield f"its {key_path} is {stored!r:.80}, not {requested!r:.80}"


def read_input_versions(directory: Path) -> list[InputVersion]:
    """Return the versions of a directory's inputs, oldest first. Empty if it has no stored fingerprint."""
    path = directory / FINGERPRINTS
    return read_json(path, list[InputVersion]) if path.is_file() else []


def list_changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Describe each label that differs between two fingerprints."""
    changes = []
    for label, old_value in before.items():
        if after.get(label, old_value) != old_value:
            is_hash = re.fullmatch(r"[0-9a-f]{32,}", str(old_value))
            changes.append(f"{label} has changed" + ("" if is_hash else f" from {old_value} to {after[label]}"))
    changes += [f"{label} is new" for label in after if label not in before]
    return changes + [f"{label} is gone" for label in before if label not in after]


def _record_fingerprint(
    directory: Path,
    kind: str,
    fingerprint: Mapping[str, str],
    completed_count: int | None,
    allow_changes: bool | None,
    restart_hint: str,
) -> None:
    """Store `fingerprint` as the newest version, or refuse it. `completed_count` is None if it is unknown."""
    current = {escape_text(label): value for label, value in fingerprint.items()}
    stored_versions = read_input_versions(directory)
    versions = stored_versions or [InputVersion(0, None)]
    if completed_count is not None:  # A version that completed no item has decided nothing.
        versions = [version for version in versions if version.start < completed_count]
    previous = versions[-1].fingerprint if versions else None
    latest = stored_versions[-1].fingerprint if stored_versions else None
    if previous != current:
        # An adopted or allowed version with no items yet is still the reference for the next change.
        reference = (latest or previous) if versions else None
        if reference is not None and reference != current and not allow_changes:
            changes = list_changes(reference, current)
            if len(changes) > _MAX_DIFFERENCES_SHOWN:
                changes[_MAX_DIFFERENCES_SHOWN:] = [f"and {len(changes) - _MAX_DIFFERENCES_SHOWN} more"]
            continue_hint = "" if allow_changes is None else " To keep its finished work, add --allow-changes."
            raise InputError(
                f"{directory} holds a {kind} made from other inputs: {'; '.join(changes)}. "
                f"Restore them, or {restart_hint}.{continue_hint}"
            )
        versions.append(InputVersion(completed_count or 0, current))
    if versions != stored_versions:
        write_json(directory / FINGERPRINTS, versions)


def _check_is_manifest(manifest: Path, request: Payload, kind: str) -> None:
    """Refuse another program's file of the same name, such as Sacred's `run.json`."""
    if manifest.with_name(FINGERPRINTS).is_file():
        return
    shared_keys = read_json(manifest, dict[str, Any]).keys() & request.keys()
    if 2 * len(shared_keys) <= len(request):
        raise InputError(f"{manifest} is not that of a Wayfare {kind}, so nothing was deleted. Choose a new directory.")


def _find_outputs(manifest: Path, patterns: Iterable[str], inputs: Iterable[Path]) -> list[Path]:
    directory = manifest.parent.resolve()
    paths = {path for pattern in (*patterns, FINGERPRINTS) for path in directory.glob(pattern)}
    paths -= {directory / name for name in (manifest.name, _LOCK, OVERWRITE_MARKER)}
    # What lies behind a symbolic link is not Wayfare's.
    paths = {path for path in paths if path.parent.resolve() == path.parent}
    for input_path in inputs:
        for location in (input_path.resolve(), input_path.parent.resolve() / input_path.name):
            if not paths.isdisjoint((location, *location.parents)):
                raise InputError(
                    f"--overwrite would delete the input {input_path}. Move it, or choose a new directory."
                )
    return sorted(paths)


def _remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def create_draft_directory(parent: Path) -> Iterator[Path]:
    """Yield an empty hidden directory in `parent`, and delete it afterwards. Also calls `remove_stale_drafts`."""
    remove_stale_drafts(parent)
    with (
        tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=parent.absolute(), ignore_cleanup_errors=True) as name,
        FileLock(Path(name, _LOCK)),
    ):
        temp_path = Path(name, "draft")
        temp_path.mkdir()
        yield temp_path


def remove_stale_drafts(directory: Path) -> None:
    """Delete what killed processes left directly in `directory`, from `create_draft_directory` and atomic writes."""
    for path in directory.glob(".*part*"):
        with contextlib.suppress(OSError):  # Includes the lock's Timeout, and a draft that has just been finished.
            is_old = time.time() - path.lstat().st_mtime > _DRAFT_LOCK_GRACE_SECONDS
            if re.fullmatch(rf"\{_DRAFT_PREFIX}[a-z0-9_]{{8}}", path.name) and path.is_dir():
                if is_old or (path / _LOCK).exists():
                    with FileLock(path / _LOCK, timeout=0):
                        shutil.rmtree(path)
            elif (match := re.fullmatch(r"\..+\.(\d{1,9})\.part", path.name)) and not _is_running(int(match[1])):
                path.unlink()


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
