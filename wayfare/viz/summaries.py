"""A run's aggregate figures for the report: metrics overall, by scene and by path length, and causes of failure."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from wayfare.runs.statistics import summarize_metrics
from wayfare.tasks import Record, Task
from wayfare.tasks.metrics import RATE_METRICS
from wayfare.utils.progress import METRIC_LABELS
from wayfare.viz.comparison import EpisodeScore, RunIdentity
from wayfare.viz.completion import describe_incomplete_run, read_result
from wayfare.viz.outcomes import FAILURE_REASONS

_LABELS = METRIC_LABELS | {"os_success_radius": "OS at the success radius"}
_DISTANCE_METRICS = ("ne", "gp", "path_length")
_BREAKDOWN_METRICS = ("sr", "spl", "ne")
_BIN_WIDTHS = (1, 2, 3, 5, 10, 20)
_WIDEST_BIN = 50
_MAX_BINS = 7


def get_metric_label(name: str) -> str:
    """Return a metric's display name."""
    return _LABELS.get(name) or name.replace("_", " ").capitalize()


def format_metric(name: str, value: float, signed: bool = False) -> str:
    """Format a metric's value without its unit. Rates are percentages."""
    sign = "+" if signed else ""
    if get_metric_unit(name) == "%":
        text = f"{100 * value:{sign}.1f}"
    else:
        decimals = 1 if name == "steps" else 2
        text = f"{value:{sign}.{decimals}f}"
    return text.replace("-", "−")


def get_metric_unit(name: str) -> str:
    """Return the unit of the value that `format_metric` formats."""
    if name in RATE_METRICS or name == "msp":
        return "%"
    return "m" if name in _DISTANCE_METRICS else ""


@dataclass(frozen=True)
class MetricGroup:
    """The means and 95% confidence intervals of a set of episodes."""

    name: str
    episode_count: int
    means: dict[str, float]
    intervals: dict[str, tuple[float, float] | None]


class RunSummary:
    """Accumulates a run's records, and keeps only their scores. `name` is the run's display name."""

    def __init__(self, name: str, run_directory: Path, identity: RunIdentity, task: Task) -> None:
        self.name = name
        self.identity = identity
        self.result = read_result(run_directory)
        self.scores: dict[str, EpisodeScore] = {}
        self.missing_scenes: set[str] = set()
        self.outdated_video_count = 0
        self._task = task
        self._outcome_counts: Counter[str] = Counter()
        self._scores_by_scene: dict[str, list[EpisodeScore]] = defaultdict(list)
        self._lengths_and_scores: list[tuple[float, EpisodeScore]] = []

    def add_record(self, record: Record, outcome: str) -> None:
        """Count one finished episode."""
        score = EpisodeScore.from_record(record)
        self.scores[record.episode.key] = score
        self._outcome_counts[outcome] += 1
        breakdown_metrics = {name: score.metrics[name] for name in _BREAKDOWN_METRICS if name in score.metrics}
        breakdown_score = score._replace(metrics=breakdown_metrics)
        self._scores_by_scene[record.episode.scan].append(breakdown_score)
        geodesic_length = float(record.distances[0])
        if geodesic_length < math.inf:
            self._lengths_and_scores.append((geodesic_length, breakdown_score))

    @property
    def incomplete_reason(self) -> str | None:
        """Why the run has no scores, or None if it is complete."""
        return describe_incomplete_run(len(self.scores), self.identity["episodes"], self.result)

    @property
    def errors(self) -> dict[str, str]:
        """The error messages of the latest attempt, by episode key."""
        return self.result.errors if self.result else {}

    def _summarize_group(self, name: str, scores: Iterable[EpisodeScore]) -> MetricGroup:
        """Aggregate scores. Every mean in a report is computed here, and an incomplete run has none."""
        rows = [(score.cluster, score.metrics) for score in scores]
        if self.incomplete_reason:
            return MetricGroup(name, len(rows), {}, {})
        return MetricGroup(name, len(rows), *summarize_metrics(rows))

    def summarize_overall(self) -> MetricGroup:
        """Return the metrics of all episodes."""
        group = self._summarize_group(self.name, self.scores.values())
        # MSP is computed from several runs of each episode, so only result.json has it.
        msp = self.result.metrics.get("msp") if self.result else None
        if self.result and group.means and msp is not None:
            group.means["msp"] = msp
            group.intervals["msp"] = self.result.intervals.get("msp")
        return group

    def summarize_by_scene(self) -> list[MetricGroup]:
        """Return one group for each scene."""
        return [self._summarize_group(scan, scores) for scan, scores in sorted(self._scores_by_scene.items())]

    def summarize_by_length(self) -> list[MetricGroup]:
        """Return groups binned by the geodesic distance from start to goal."""
        max_length = max((length for length, _ in self._lengths_and_scores), default=0)
        bin_width = next((width for width in _BIN_WIDTHS if max_length < width * _MAX_BINS), _WIDEST_BIN)
        bins = defaultdict(list)
        for length, score in self._lengths_and_scores:
            bins[int(length // bin_width) * bin_width].append(score)
        return [self._summarize_group(f"{low} to {low + bin_width} m", scores) for low, scores in sorted(bins.items())]

    def count_failures(self) -> list[tuple[str, int]]:
        """Return each cause of failure with its episode count, the most frequent first."""
        return [(reason, count) for reason, count in self._outcome_counts.most_common() if reason in FAILURE_REASONS]

    def get_durations(self) -> dict[str, float]:
        """Return wall-clock seconds by component. Empty if the run has no `result.json`."""
        durations = dict(self.result.seconds) if self.result else {}
        total = durations.pop("total", 0)
        durations["other"] = total - sum(durations.values())
        return {component: seconds for component, seconds in durations.items() if seconds > 0}

    def list_notes(self) -> list[str]:
        """Return the caveats that apply to the run's scores and to the report's content."""
        notes = []
        if self.incomplete_reason:
            notes.append(
                f"This run {self.incomplete_reason}. It has no scores, because the mean of a subset of its episodes "
                "would be biased. Repeat its command to finish it."
            )
        if self.result:
            notes += self.result.departures
        else:
            notes.append("It has no result.json yet, so its departures from the published protocol are not listed.")
            if self.identity["privileges"]:
                notes.append(f"The agent had privileges: {', '.join(self.identity['privileges'])}.")
        if self.missing_scenes and self._task.on_graph:
            notes.append(f"{len(self.missing_scenes)} scans have no mesh, so their maps have no floor plan.")
        elif self.missing_scenes:
            notes.append(
                f"{len(self.missing_scenes)} scenes were not found, such as {min(self.missing_scenes)}. Their episodes "
                "have no floor plans and no “Wrong instance” outcome. If the data directory has moved, pass --data."
            )
        if self.outdated_video_count:
            notes.append(
                f"{self.outdated_video_count:,} videos do not match the current records or scenes, and are omitted. "
                "Run `wayfare video` to render them again."
            )
        return notes
