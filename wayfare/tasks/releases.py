"""Identifies the release of an episode file, which holds no version field."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wayfare.tasks.episodes import Episode
from wayfare.utils.files import compute_digest

_MATCHED_PATH_PARTS = 6


@dataclass(frozen=True, kw_only=True)
class Release:
    """One published version of a benchmark's files."""

    name: str
    r"""It may refer to the groups of `path_pattern`, as in `\1`."""
    path_pattern: str
    """A regular expression that is searched for in the end of the episode file's path."""
    start_digests: dict[int, str] = field(default_factory=dict)
    """By episode count, the `compute_start_digest` of a published split. Content takes precedence over the path."""
    departure: str = ""
    """Why scores on this release are not comparable with the benchmark's usual ones, if they are not."""


def compute_start_digest(episodes: Sequence[Episode]) -> str:
    """Return a hash of the episodes' keys and start headings in whole degrees, in any order."""
    lines = [f"{episode.key} {round(math.degrees(episode.start_yaw)) % 360}" for episode in episodes]
    return compute_digest("\n".join(sorted(lines)).encode(errors="backslashreplace"))


def identify_release(
    releases: Sequence[Release], path: Path, episodes: Sequence[Episode]
) -> tuple[str | None, list[str]]:
    """Return the name of the release of a file's episodes, or None, and the departures that follow from it."""
    contradicted = [release for release in releases if len(episodes) in release.start_digests]
    for release in contradicted:
        if release.start_digests[len(episodes)] == compute_start_digest(episodes):
            return release.name, [release.departure] if release.departure else []
    # A linked directory's target often keeps the name that it was released under.
    for location in (path.resolve(), path.absolute()):
        tail = "/".join(location.parts[-_MATCHED_PATH_PARTS:])
        for release in releases:
            match = re.search(release.path_pattern, tail)
            if match and release not in contradicted:
                return match.expand(release.name), [release.departure] if release.departure else []
    return None, [f"These episodes are not {release.name}: their ids or headings differ." for release in contradicted]
