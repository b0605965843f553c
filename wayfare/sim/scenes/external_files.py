"""Finds and reads the files that a mesh refers to: buffers, images and material libraries."""

import os
import re
from pathlib import Path, PurePosixPath

from wayfare.errors import InputError
from wayfare.sim.scenes.surfaces import Material, Texture
from wayfare.utils.files import MAX_FILE_BYTES, read_bytes

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


def decode_file_name(name: bytes) -> str:
    """Decode a file name from a text format that declares no encoding: UTF-8, or else Windows-1252."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("cp1252", errors="replace")


def find_external_file(reference: str, referrer: Path) -> Path | None:
    """Resolve a file name that `referrer` holds.

    Args:
        reference: A relative or absolute path, with either kind of slash. A URL never resolves.
        referrer: The file that holds the name. If it is a symbolic link, its target's directory is searched too.

    Returns:
        The path of a regular file, or None if there is none.
    """
    if _URL.match(reference):
        return None
    name = PurePosixPath(reference.replace("\\", "/"))
    # Exporters write absolute paths that exist only on the author's machine, and ship the file beside the mesh.
    is_absolute = name.is_absolute() or re.match(r"[a-zA-Z]:/", str(name))
    names = [PurePosixPath(name.name), name] if is_absolute else [name]
    directories = [referrer.parent]
    if referrer.is_symlink():
        directories.append((referrer.parent / referrer.readlink()).parent)
        directories.append(referrer.resolve().parent)
    candidates = (directory / variant for variant in names for directory in directories)
    return next(filter(os.path.isfile, candidates), None)


class ExternalFiles:
    """Reads each external file of one mesh once, within a total of `MAX_FILE_BYTES`."""

    def __init__(self) -> None:
        self._contents: dict[Path, bytes] = {}
        self._byte_count = 0

    def read_file(self, reference: str, referrer: Path) -> bytes:
        """Return the content of the file that `find_external_file` resolves, or raise `InputError`."""
        path = find_external_file(reference, referrer)
        if path is None:
            raise InputError(describe_missing_file(reference, referrer))
        path = path.resolve()
        if path not in self._contents:
            self._byte_count += path.stat().st_size
            if self._byte_count > MAX_FILE_BYTES:
                raise InputError(f"{referrer} refers to over {MAX_FILE_BYTES >> 30} GiB of files. Simplify it.")
            self._contents[path] = read_bytes(path)
        return self._contents[path]

    def read_textured_material(self, reference: str, referrer: Path) -> Material:
        """Return a white material with an image file as its texture, or with the `color_error` of reading it."""
        try:
            return Material(texture=Texture(image=self.read_file(reference, referrer)))
        except InputError as error:
            return Material(color_error=str(error))


def describe_missing_file(reference: str, referrer: Path) -> str:
    """Return the error message for a name that `find_external_file` does not resolve."""
    if _URL.match(reference):
        return (
            f"{referrer} refers to the URL {reference!r:.200}, and URLs are never fetched. Export the mesh with its "
            "files embedded or beside it."
        )
    return f"{referrer} refers to the file {reference!r:.200}, which is missing. Restore it, or export the mesh again."
