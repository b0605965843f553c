"""`wayfare table`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from wayfare.errors import InputError
from wayfare.viz.table_formats import TableFormat, format_table
from wayfare.viz.tables import build_table


@dataclass(frozen=True)
class Config:
    """Print a table of methods by splits and metrics, with the mean and standard deviation over seeds."""

    runs: tyro.conf.Positional[tuple[Path, ...]]
    """Run directories, or directories that contain runs."""
    format: TableFormat = "markdown"
    """The output format. LaTeX needs the package booktabs."""
    names: tuple[str, ...] = ()
    """A method name for each directory. By default the agent's name, and its checkpoint's."""
    metrics: tuple[str, ...] = ()
    """The metrics to show, such as sr spl path_length. By default the benchmark's metrics."""


def run(config: Config) -> None:
    table = build_table(config.runs, names=config.names, metrics=config.metrics)
    print(format_table(table, config.format), end="")
    if not table.complete:
        raise InputError("Some runs are incomplete, and have no scores. Repeat their commands to finish them.")
