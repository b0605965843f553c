"""Reads the output of `wayfare tour`, or RoomTour3D's released annotations."""

import os
from pathlib import Path

from msgspec.structs import replace

from wayfare.data.tours.roomtour3d import ACTIONS_FILE, DESCRIPTIONS_FILE, read_roomtour3d
from wayfare.data.tours.trajectories import MANIFEST_FILE, TRAJECTORIES_FILE, Tours, TourView, VideoTrajectories
from wayfare.errors import InputError
from wayfare.utils.versioning import read_versioned


def read_tours(directory: str | os.PathLike[str], frames: str | os.PathLike[str] | None = None) -> Tours:
    """Read the trajectories of every finished video.

    Args:
        directory: The output of `wayfare tour`, or a directory with RoomTour3D's annotation files.
        frames: For RoomTour3D, the directory with one subdirectory of images per video. By default `directory/frames`.

    Returns:
        Description and action trajectories, ordered by video name, with absolute image paths.

    Raises:
        InputError: `directory` has neither format, or a file is invalid or has an unsupported version.
    """
    directory = Path(directory).absolute()
    if not (directory / MANIFEST_FILE).is_file():
        if (directory / DESCRIPTIONS_FILE).is_file() or (directory / ACTIONS_FILE).is_file():
            return read_roomtour3d(directory, Path(frames or directory / "frames").absolute())
        raise InputError(
            f"{directory} has no {MANIFEST_FILE}, {DESCRIPTIONS_FILE} or {ACTIONS_FILE}. "
            "Pass a directory that `wayfare tour` wrote, or one with RoomTour3D's annotations."
        )
    tours = Tours([], [])
    for path in sorted(directory.glob(f"videos/*/{TRAJECTORIES_FILE}")):
        stored = read_versioned(path, VideoTrajectories)
        tours.descriptions.extend(
            replace(trajectory, views=_resolve_image_paths(trajectory.views, path))
            for trajectory in stored.descriptions
        )
        for trajectory in stored.actions:
            decisions = tuple(
                replace(decision, negatives=_resolve_image_paths(decision.negatives, path))
                for decision in trajectory.decisions
            )
            tours.actions.append(
                replace(trajectory, path=_resolve_image_paths(trajectory.path, path), decisions=decisions)
            )
    return tours


def _resolve_image_paths(views: tuple[TourView, ...], source: Path) -> tuple[TourView, ...]:
    return tuple(replace(view, image=str(source.parent / view.image)) for view in views)
