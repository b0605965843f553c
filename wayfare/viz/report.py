"""`write_report`: a static HTML report of one or more runs, which needs no server and no network."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

import wayfare
from wayfare.actions import WAYPOINT
from wayfare.errors import InputError
from wayfare.runs import read_records
from wayfare.tasks import Task
from wayfare.utils.files import write_atomically
from wayfare.utils.output_directory import create_draft_directory
from wayfare.utils.progress import ProgressBar
from wayfare.utils.terminal import escape_line
from wayfare.viz.assets import ReportAssets, write_script
from wayfare.viz.comparison import Comparison, compare_scores
from wayfare.viz.frames import ACTION_LABELS
from wayfare.viz.outcomes import FAILURE_REASONS, classify_outcome, get_success_radius
from wayfare.viz.scene_context import MissingSceneError, RunContext
from wayfare.viz.summaries import RunSummary, format_metric, get_metric_label, get_metric_unit
from wayfare.viz.templates import PAGES_DIRECTORY, create_template_environment
from wayfare.viz.video_store import VideoStore

_ASSET_DIRECTORY = "report_files"
_INDEX_SCRIPT = "index.js"
_MARKER = ".wayfare-report"
"""Identifies a report's directory while its assets are being replaced, so that a repeat after a crash is accepted."""
_STATIC_FILES = ("style.css", "elements.js", "address.js", "episode.js", "report.js")
_TABLE_METRICS = ("spl", "ne", "ndtw", "steps", "questions")


class _EpisodeRows(TypedDict):
    """One run's data for `report.js`."""

    name: str
    rows: list[list[object]]
    """Values in the order of `ROW_FIELDS` in `report.js`."""
    successRadius: float | None
    actionNames: list[str]
    gained: NotRequired[list[str]]
    lost: NotRequired[list[str]]


class _BaselineComparison(NamedTuple):
    baseline_name: str
    comparison: Comparison


def write_report(
    runs: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    quiet: bool = False,
) -> Path:
    """Write a report, which includes the runs' existing videos.

    Args:
        runs: One or more run directories. Each run is compared with the first run of the same task and split.
        out: The output directory, by default `report` in the first run's directory. An existing report is replaced.
        data: The runs' data directory, if it has moved.
        quiet: Show no progress.

    Returns:
        The path of `index.html`.

    Raises:
        InputError: A directory contains no run, `out` contains other files, or a scene has changed.
    """
    run_paths = [runs] if isinstance(runs, str | Path) else runs
    if not run_paths:
        raise InputError("runs is empty. Pass at least one run directory.")
    contexts = [RunContext(path, data) for path in run_paths]
    output_directory = Path(out).expanduser() if out else contexts[0].directory / "report"
    _prepare_output_directory(output_directory)
    run_names = _get_run_names([context.directory for context in contexts])
    summaries = [
        RunSummary(name, context.directory, context.identity, context.task)
        for name, context in zip(run_names, contexts, strict=True)
    ]
    episode_count = sum(context.identity["episodes"] for context in contexts)
    asset_directory = output_directory / _ASSET_DIRECTORY
    index_path = output_directory / "index.html"
    # An existing report stays intact until the new one is complete.
    with create_draft_directory(output_directory) as draft, ProgressBar("Report", episode_count, not quiet) as meter:
        new_assets = draft / "new"
        new_assets.mkdir()
        assets = ReportAssets(new_assets)
        tables = [_read_episodes(*run, assets, meter) for run in zip(contexts, summaries, strict=True)]
        assets.flush()
        page = _render_page(summaries, tables, new_assets)
        (output_directory / _MARKER).touch()
        # The old page is removed first, so that its scores are never shown with the new episodes.
        index_path.unlink(missing_ok=True)
        if asset_directory.exists():
            asset_directory.rename(draft / "old")
        new_assets.rename(asset_directory)
        write_atomically(index_path, page.encode())
    return index_path


def _prepare_output_directory(directory: Path) -> None:
    is_report = (directory / _MARKER).is_file() or (directory / _ASSET_DIRECTORY / _INDEX_SCRIPT).is_file()
    if not is_report and (directory.is_file() or any(directory.glob("[!.]*"))):
        raise InputError(f"{directory} is in use and holds no Wayfare report. Pass a new directory as --out.")
    directory.mkdir(parents=True, exist_ok=True)


def _get_run_names(directories: list[Path]) -> list[str]:
    """Name each run by its path relative to the runs' common parent directory."""
    paths = [directory.resolve() for directory in directories]
    common_parent = os.path.commonpath([path.parent for path in paths])
    return [escape_line(path.relative_to(common_parent).as_posix()) for path in paths]


def _read_episodes(context: RunContext, summary: RunSummary, assets: ReportAssets, meter: ProgressBar) -> _EpisodeRows:
    """Add a run's records to `summary` and `assets`, and return its episode table."""
    video_store = VideoStore(context)
    rows: list[list[object]] = []
    for record in read_records(context.directory):
        episode = record.episode
        try:
            stage = context.get_scene_context(record)
        except MissingSceneError:
            stage = None
            summary.missing_scenes.add(episode.scan)
        marks = context.get_annotations(record, stage)
        episode_outcome = classify_outcome(context.task, record, marks.targets, marks.distractors)
        summary.add_record(record, episode_outcome)
        video_files = video_store.list_files(episode)
        video = next(
            filter(None, (video_store.validate_file(file, record, stage, marks) for file in video_files)), None
        )
        if video_files and not video:
            summary.outdated_video_count += 1
        numbers = [float(record.distances[0]), *map(record.metrics.get, _TABLE_METRICS)]
        rows.append(
            [
                episode.key,
                episode.scan,
                episode.instruction or episode.category,
                episode_outcome,
                *assets.add_episode(record, stage, marks, video),
                video is not None,
                *(None if number is None else round(number, 4) for number in numbers),
            ]
        )
        meter.advance()
    return {
        "name": summary.name,
        "rows": rows,
        "successRadius": get_success_radius(context.task),
        "actionNames": _list_action_names(context.task),
    }


def _list_action_names(task: Task) -> list[str]:
    action_names = [ACTION_LABELS.get(action, "?") for action in range(max(ACTION_LABELS) + 1)]
    if task.on_graph:
        action_names[WAYPOINT] = "move along an edge"
    return action_names


def _compare_with_baselines(summaries: list[RunSummary]) -> list[_BaselineComparison | None]:
    """Compare each run with the first run of the same task and split. The entry of such a first run is None."""
    baselines: dict[tuple[str, str], RunSummary] = {}
    comparisons: list[_BaselineComparison | None] = []
    for run in summaries:
        baseline = baselines.setdefault((run.identity["task"]["name"], run.identity["split"]), run)
        if baseline is run:
            comparisons.append(None)
            continue
        comparison = compare_scores(
            baseline.identity, baseline.scores, run.identity, run.scores, result_a=baseline.result, result_b=run.result
        )
        comparisons.append(_BaselineComparison(baseline.name, comparison))
    return comparisons


def _render_page(summaries: list[RunSummary], tables: list[_EpisodeRows], asset_directory: Path) -> str:
    """Write the page's scripts and style sheet into `asset_directory`, and return its HTML."""
    comparisons = _compare_with_baselines(summaries)
    for table, entry in zip(tables, comparisons, strict=True):
        if entry:
            table["gained"] = entry.comparison.gained
            table["lost"] = entry.comparison.lost
    overall_groups = [summary.summarize_overall() for summary in summaries]
    metric_names = list(dict.fromkeys(name for group in overall_groups for name in group.means))
    # An incomplete run has no means, but its episodes still show their own metrics.
    episode_metric_names = dict.fromkeys(
        name for summary in summaries for score in summary.scores.values() for name in score.metrics
    )
    labels = [(name, get_metric_label(name), get_metric_unit(name)) for name in episode_metric_names]
    write_script(asset_directory / _INDEX_SCRIPT, "startReport", tables, labels)
    for file_name in _STATIC_FILES:
        shutil.copyfile(PAGES_DIRECTORY / file_name, asset_directory / file_name)
    template = create_template_environment().get_template("report.html")
    return template.render(
        runs=summaries,
        overall_groups=overall_groups,
        comparisons=comparisons,
        main_metrics=[name for name in metric_names if not name.startswith(("questions_", "os_"))],
        failure_rules=FAILURE_REASONS,
        get_label=get_metric_label,
        format_value=format_metric,
        get_unit=get_metric_unit,
        version=wayfare.__version__,
    )
