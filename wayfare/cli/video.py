"""`wayfare video`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from wayfare.utils.terminal import escape_line
from wayfare.viz import write_videos


@dataclass(frozen=True)
class Config:
    """Render videos of a run's episodes from its records. Videos that are up to date are reused."""

    run: tyro.conf.Positional[Path]
    """The run's directory."""
    episodes: tuple[str, ...] = ()
    """Episode ids, or scan/id where ids repeat. By default all episodes."""
    failures: bool = False
    """Select only episodes that did not succeed."""
    limit: int | None = None
    """The maximum number of videos."""
    format: Literal["mp4", "gif"] = "mp4"
    """The file format."""
    depth: bool = False
    """Add a depth inset to the view."""
    cues: bool = False
    """Overlay the speaker's trajectory prompts on the view: the path ahead, turns and the endpoint."""
    corruption: str | None = None
    """The run's own corruption function, as module:name, to show it. Built-in corruptions are always shown."""
    fps: float = 6
    """Actions per second, from 1 to 50."""
    overwrite: bool = False
    """Render videos again even if they are up to date."""
    data: Path | None = None
    """The run's data directory, if it has moved."""
    quiet: bool = False
    """Show no progress."""


def run(config: Config) -> None:
    paths = write_videos(**vars(config))
    if not paths:
        print("No finished episode matches the selection.")
    elif len(paths) == 1:
        print(f"The video is {escape_line(paths[0])}")
    else:
        print(f"{len(paths):,} videos are in {escape_line(paths[0].parent.parent)}")
