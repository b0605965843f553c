"""Append-only JSON Lines files, in which a crash can corrupt only the last line."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO


def iter_complete_lines(path: Path) -> Iterator[tuple[bytes, str]]:
    """Yield each newline-terminated line, with its file and line number for error messages."""
    with path.open("rb") as lines:
        for line_number, line in enumerate(lines, 1):
            if line.endswith(b"\n") and line.strip():
                yield line, f"{path}, line {line_number},"


def open_for_append(path: Path) -> IO[bytes]:
    """Open or create a file for appending, dropping a truncated last line. The caller closes it."""
    path.touch()
    with path.open("r+b") as file:
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
    return path.open("ab")
