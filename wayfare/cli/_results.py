"""Prints run results as tables."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.table import Column, Table

from wayfare.errors import WayfareError
from wayfare.utils.progress import METRIC_LABELS, get_console
from wayfare.utils.terminal import escape_line


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], words: Sequence[int] = (0,)) -> None:
    """Print a table. Columns are right-aligned, except the text columns whose indices are in `words`."""
    columns = (Column(text, justify="left" if index in words else "right") for index, text in enumerate(headings))
    table = Table(*columns, box=None, header_style="dim")
    for row in rows:
        table.add_row(*row)
    get_console().print(table)


def format_interval(bounds: Sequence[float] | None, sign: str = "") -> str:
    """Format a confidence interval, or return "" for None. With `sign="+"`, positive bounds have a sign."""
    return f"{bounds[0]:{sign}.3f} to {bounds[1]:{sign}.3f}" if bounds else ""


def print_scores(rows: Iterable[tuple[str, Mapping[str, Any], str]]) -> None:
    """Print the mean and confidence interval for each (label, result, metric name)."""
    print_table(
        ("metric", "mean", "95% interval"),
        (
            (label, f"{result['metrics'][name]:.4f}", format_interval(result["intervals"][name]))
            for label, result, name in rows
        ),
    )


def print_result(result: Mapping[str, Any]) -> None:
    """Print a run's metrics, usage counters and protocol deviations."""
    output = get_console()
    release = f" ({result['release']})" if result.get("release") else ""
    reused_count = result["provenance"].get("reused_episodes")
    reused = f", {reused_count} reused from an earlier attempt" if reused_count else ""
    title = f"{result['agent']} on {result['task']} {result['split']}{release}: {result['episodes']} episodes{reused}"
    output.print(title, style="bold")
    if result["complete"]:
        print_scores((METRIC_LABELS.get(name, name), result, name) for name in result["metrics"])
    else:
        output.print(f"There are no scores until all {result['planned_episodes']} episodes have finished.")
    if "robustness" in result:
        _print_robustness(result)
    for title, key in (("Agent", "usage"), ("Oracle", "oracle")):
        if counts := [f"{name} {value}" for name, value in (result.get(key) or {}).items() if value]:
            output.print(f"{title}: {', '.join(counts)}")
    if result["unreachable"]:
        output.print(
            f"{result['unreachable']} episodes have no path to the goal. They are failures, and are not in NE."
        )
    for departure in result["departures"]:
        output.print(departure)


def _print_robustness(result: Mapping[str, Any]) -> None:
    names = [name for name in (("gp",) if "gp" in result["metrics"] else ("sr", "spl")) if name in result["metrics"]]
    rows = [["none", *(text for name in names for text in (f"{result['metrics'][name]:.3f}", "", ""))]]
    for corruption, drops in result["robustness"].items():
        rows.append([corruption])
        for drop in map(drops.get, names):
            rows[-1] += [f"{drop['mean']:.3f}", f"{drop['drop']:+.3f}", format_interval(drop["interval"], "+")]
    print_table(
        ["corruption", *(text for name in names for text in (METRIC_LABELS[name], "drop", "95% interval"))], rows
    )


def finish_command(result: Mapping[str, Any], run_directory: Path) -> None:
    """Print the run directory, and raise WayfareError if the run is incomplete."""
    get_console().print(f"The run is in {run_directory}")
    if not result["complete"]:
        episode, error = next(iter(result["errors"].items()))
        condition = " without --overwrite" if result["provenance"]["settings"].get("overwrite") else ""
        raise WayfareError(
            f"The run is incomplete: {len(result['errors'])} episodes errored and were not scored. "
            f"Repeat the command{condition} to redo them. The first was {escape_line(episode)}: {error}"
        )
