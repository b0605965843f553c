"""`wayfare compare`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from wayfare.cli._results import format_interval, print_table
from wayfare.errors import InputError
from wayfare.runs.statistics import PairedDifference
from wayfare.utils.progress import METRIC_LABELS, get_console
from wayfare.utils.terminal import escape_line
from wayfare.viz import compare

_MAX_LISTED_EPISODES = 10


@dataclass(frozen=True)
class Config:
    """Compare run B with run A on the episodes that they share. Both runs must be complete."""

    a: tyro.conf.Positional[Path]
    """The directory of the baseline run."""
    b: tyro.conf.Positional[Path]
    """The directory of the other run."""
    all: bool = False
    """List every episode whose success differs. By default the first ten in each direction."""


def run(config: Config) -> None:
    comparison = compare(config.a, config.b)
    if not comparison.paired:
        message = f"{config.a} and {config.b} have no finished episode in common."
        raise InputError(" ".join([message, *comparison.caveats]))
    output = get_console()
    title = f"A is {config.a} and B is {config.b}: {comparison.paired:,} paired episodes"
    output.print(escape_line(title), style="bold")
    for caveat in comparison.caveats:
        output.print(escape_line(caveat), style="yellow")
    if comparison.complete:
        _print_differences(comparison.metrics)
    for heading, keys in (("Succeed only in B", comparison.gained), ("Succeed only in A", comparison.lost)):
        output.print(f"{heading}: {len(keys):,}", style="bold")
        listed_keys = keys if config.all else keys[:_MAX_LISTED_EPISODES]
        for key in listed_keys:
            output.print(f"  {escape_line(key)}")
        if len(listed_keys) < len(keys):
            output.print(f"  and {len(keys) - len(listed_keys):,} more, which --all lists", style="dim")
    if not comparison.complete:
        raise InputError("An incomplete run has no scores to compare. Repeat its command to finish it.")


def _print_differences(differences: dict[str, PairedDifference]) -> None:
    rows = [
        (
            escape_line(METRIC_LABELS.get(name, name)),
            f"{difference.a:.4f}",
            f"{difference.b:.4f}",
            f"{difference.change:+.4f}",
            format_interval(difference.interval, "+"),
            "*" if difference.is_significant else "",
        )
        for name, difference in differences.items()
    ]
    print_table(("metric", "A", "B", "B − A", "95% interval", ""), rows)
    if any(difference.is_significant for difference in differences.values()):
        get_console().print("* The interval excludes zero.", style="dim")
