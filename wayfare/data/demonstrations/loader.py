"""Loads demonstrations for training."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from wayfare.data.demonstrations.trajectories import Trajectory, build_trajectories
from wayfare.data.footage import Footage
from wayfare.errors import InputError
from wayfare.runs import read_records, read_run
from wayfare.runs.run_directory import RUN_FILE
from wayfare.tasks import Task
from wayfare.utils.gc import pause_gc
from wayfare.utils.progress import ProgressBar


@pause_gc()
def read_demonstrations(
    folders: str | Path | Iterable[str | Path],
    task: Task | None = None,
    data: str | Path | None = None,
    failures: bool = False,
) -> list[Trajectory]:
    """Load the successful episodes of collections, other runs and `traj_data` directories.

    Args:
        folders: One or more such directories.
        task: If set, its cameras replace the stored ones. Each trajectory keeps its own embodiment and actions.
        data: The runs' data directory, if it has moved.
        failures: Whether to include a run's unsuccessful episodes.

    Returns:
        The trajectories, in a deterministic order.

    Raises:
        InputError: If a directory is damaged, has an unknown layout, or has no usable episode.
    """
    trajectories: list[Trajectory] = []
    for directory in [folders] if isinstance(folders, str | Path) else folders:
        directory = Path(directory).expanduser()
        trajectories += (
            read_run_demonstrations(directory, task, data, failures)
            if (directory / RUN_FILE).is_file()
            else _read_traj_data(directory, task)
        )
    return trajectories


def _read_traj_data(directory: Path, task: Task | None) -> list[Trajectory]:
    # Deferred, since it imports SciPy and OpenCV, which collections do not need.
    from wayfare.data.demonstrations.lerobot.reader import find_datasets, read_dataset

    datasets = list(find_datasets(directory))
    if not datasets:
        raise InputError(
            f"{directory} has neither a {RUN_FILE} nor datasets with meta/episodes.jsonl. "
            "Specify an output directory of `wayfare collect`, or a traj_data directory."
        )
    trajectories = []
    with ProgressBar("Reading scans", len(datasets)) as progress:
        for dataset in datasets:
            trajectories += read_dataset(dataset, task)
            progress.advance()
    return trajectories


def read_run_demonstrations(
    directory: Path, task: Task | None, data: str | Path | None, failures: bool = False
) -> list[Trajectory]:
    """Load one run directory's trajectories, sorted by episode key. See `read_demonstrations`."""
    run = read_run(directory)
    if run.task.on_graph or run.identity.get("shuffle_instructions"):
        raise InputError(
            f"{directory} was run on a graph or with shuffled instructions, so it has no demonstrations. "
            "Use a run of a continuous task with its original instructions."
        )
    renderer = Footage.from_run(directory, data)
    renderer.task = replace(renderer.task, sensors=(task or renderer.task).sensors)
    records = [record for record in read_records(directory) if failures or record.metrics.get("sr")]
    if not records:
        raise InputError(
            f"{directory} has no {'finished' if failures else 'successful'} episode. Run `wayfare collect` first."
        )
    return build_trajectories(sorted(records, key=lambda record: record.episode.key), renderer)
