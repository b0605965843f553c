"""`wayfare report`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from wayfare.utils.terminal import escape_line
from wayfare.viz import write_report


@dataclass(frozen=True)
class Config:
    """Write an HTML report that opens offline. It includes the runs' existing videos."""

    runs: tyro.conf.Positional[tuple[Path, ...]]
    """The runs' directories. Each run is compared with the first run of the same task and split."""
    out: Path | None = None
    """The output directory. By default `report` in the first run's directory."""
    data: Path | None = None
    """The runs' data directory, if it has moved."""
    quiet: bool = False
    """Show no progress."""


def run(config: Config) -> None:
    print(f"The report is {escape_line(write_report(**vars(config)))}")
