"""The request that a benchmark's reader receives, and the contents that it returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wayfare.errors import InputError
from wayfare.tasks.episode_fields import EpisodeSource
from wayfare.tasks.episodes import Episode
from wayfare.tasks.layouts import DatasetLayout
from wayfare.utils.files import compute_digest, read_bytes


@dataclass(frozen=True, kw_only=True)
class SplitRequest:
    """One main episode file to read."""

    layout: DatasetLayout
    has_instructions: bool
    has_hidden_goals: bool
    """These three are the benchmark's."""
    path: Path
    split: str
    roles: tuple[str, ...] = ()
    """RxR: the roles that the file is read for."""
    scenes: Sequence[str] = ()
    """The selected scans, or empty for all. A reader may skip the files of other scans."""
    ground_truth_file: Path | None = None
    """Overrides the search for the ground-truth file."""
    file_digests: dict[Path, str] = field(default_factory=dict)
    """Filled by `read_file`."""

    def get_episode_source(self, path: Path) -> EpisodeSource:
        """Return the source of the episodes in a file that `read_file` has read."""
        return EpisodeSource(path.absolute(), self.file_digests[path])

    def read_file(self, path: Path) -> bytes:
        """Return a file's unzipped content, and record it as a source of the dataset."""
        content = read_bytes(path)
        self.file_digests[path] = compute_digest(content)
        return content


@dataclass(kw_only=True)
class SplitContents:
    """The episodes of one main file and of the files that belong to it."""

    episodes: list[Episode]
    generated: dict[str, Any] | None = None
    """How `wayfare generate` made the file, if it did."""
    skipped_scans: set[str] = field(default_factory=set)
    """Scans whose files were not read, because of `SplitRequest.scenes`."""
    departures: list[str] = field(default_factory=list)
    missing_truth_reason: str = ""
    """Why the episodes have no ground truth, if they have none."""
    inferred_truth_file: Path | None = None
    """The ground truth that was used, if it is neither named after the episode file nor chosen by the user."""


def check_unique_keys(episodes: Sequence[Episode], source: object) -> None:
    """Refuse episodes that share a scan and an id, whose results would overwrite each other."""
    for key, count in Counter(episode.key for episode in episodes).most_common(1):
        if count > 1:
            raise InputError(f"{source} has episode {key} {count} times. Episode ids must be unique.")
