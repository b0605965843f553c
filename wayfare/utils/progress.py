"""Progress bars and console output."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from wayfare.utils.terminal import escape_line, escape_text

METRIC_LABELS = {"sr": "SR", "spl": "SPL", "os": "OS", "ne": "NE", "ndtw": "nDTW", "sdtw": "SDTW", "msp": "MSP"}
METRIC_LABELS |= {"rgs": "RGS", "rgspl": "RGSPL", "gp": "GP"}
_LOG_INTERVAL_SECONDS = 30
_BAR_WIDTH = 24


class _EscapingConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escape_text(text), **options)


def get_console(stderr: bool = False) -> Console:
    """Return a console that prints markup literally, and terminal control codes as visible escapes."""
    return _EscapingConsole(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


class ProgressBar:
    """A context manager that shows progress and running metric means. Without a terminal, it logs a line every 30 s."""

    def __init__(self, title: str, total: int, shown: bool = True, done: int = 0) -> None:
        output = get_console(stderr=True)
        columns = (
            TextColumn("{task.fields[title]}", markup=False),
            BarColumn(_BAR_WIDTH),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[means]}", markup=False),
        )
        self._bar = Progress(*columns, console=output, transient=True, disable=not (shown and output.is_terminal))
        self._task = self._bar.add_task("", total=total, completed=done, title=escape_line(title), means="")
        self._title = title
        self._total = total
        self._completed_count = done
        self.shows_means = True
        self._latest_values: dict[str, float] = {}
        self._sums: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS if shown and not output.is_terminal else math.inf

    def __enter__(self) -> "ProgressBar":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def set_values(self, values: Mapping[str, float]) -> None:
        """Display values beside the means, replacing earlier values of the same names."""
        self._latest_values |= values

    def advance(self, metrics: Mapping[str, float] | None = None) -> None:
        """Count one completed item, and add its metrics to the running means."""
        self._completed_count += 1
        self._sums.update(metrics or {})
        self._counts.update(list(metrics or ()))
        is_due = time.monotonic() > self._next_log_time
        if self._bar.disable and not is_due:
            return
        mean_by_label = {
            label: self._sums[name] / self._counts[name]
            for name, label in METRIC_LABELS.items()
            if self.shows_means and self._counts[name]
        }
        means = "  ".join(f"{label} {value:.3f}" for label, value in (mean_by_label | self._latest_values).items())
        self._bar.update(self._task, completed=self._completed_count, means=means)
        if is_due:
            self._bar.console.print(f"{self._title} {self._completed_count}/{self._total}  {means}")
            self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
