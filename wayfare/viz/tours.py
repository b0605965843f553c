"""HTML pages for inspecting the output of `wayfare tour`: an index, and one page for each video."""

import itertools
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wayfare.data.tours.pipeline import read_video_reports
from wayfare.data.tours.report import ShotReport, ToursSummary
from wayfare.data.tours.shots import get_image_name
from wayfare.data.tours.trajectories import TRAJECTORIES_FILE, TourView, VideoTrajectories
from wayfare.sim.angles import wrap_angle
from wayfare.utils.files import read_json, write_atomically
from wayfare.viz.templates import PAGES_DIRECTORY, create_template_environment

_MAP_MARGIN = 1.0


class _ShotMap(NamedTuple):
    """The SVG geometry of a shot's camera path, seen from above."""

    view_box: str
    dot_radius: float
    polylines: list[tuple[int, str]]
    """The index of each reconstruction, negative for visual odometry, with its SVG points."""
    turns: list[tuple[int, int, float, float]]
    """Each turn's frame, angle in degrees, x and y."""


def write_tour_pages(output_directory: Path, summary: ToursSummary) -> Path:
    """Write the pages into a tour output directory, and return the index's path. They need no server or script."""
    environment = create_template_environment()
    environment.globals.update(
        image_name=get_image_name, describe_offset=_describe_offset, build_shot_map=_build_shot_map
    )
    shutil.copyfile(PAGES_DIRECTORY / "style.css", output_directory / "style.css")
    for survey in read_video_reports(output_directory):
        video_directory = output_directory / "videos" / survey.outcome.name
        captions = {caption.frame: caption for caption in survey.captions}
        trajectories = read_json(video_directory / TRAJECTORIES_FILE, VideoTrajectories)
        page = environment.get_template("tour.html").render(survey=survey, captions=captions, trajectories=trajectories)
        write_atomically(video_directory / "index.html", page.encode())
    index_path = output_directory / "index.html"
    write_atomically(index_path, environment.get_template("tours.html").render(summary=summary).encode())
    return index_path


def _describe_offset(current: TourView, candidate: TourView) -> str:
    """Describe a candidate view's distance and rotation from the current view."""
    if current.pose is None or candidate.pose is None:
        return ""
    distance = math.dist(current.pose[:3], candidate.pose[:3])
    degrees = round(math.degrees(wrap_angle(candidate.pose[3] - current.pose[3])))
    return f"{distance:.1f} m, {abs(degrees)}° {'left' if degrees > 0 else 'right'}"


def _build_shot_map(shot: ShotReport) -> _ShotMap:
    points = np.array(shot.poses)[:, [0, 2]]
    origin = points.min(0) - _MAP_MARGIN
    extent = points.max(0) + _MAP_MARGIN - origin
    polylines = []
    for reconstruction_index, group in itertools.groupby(range(len(points)), shot.pieces.__getitem__):
        frames = list(group)
        polylines.append(
            (reconstruction_index, _format_numbers(points[max(frames[0] - 1, 0) : frames[-1] + 1].ravel()))
        )
    turns = []
    for frame, angle in shot.turns:
        x, y = points[frame - shot.start]
        turns.append((frame, round(math.degrees(angle)), x, y))
    return _ShotMap(_format_numbers([*origin, *extent]), extent.max() / 70, polylines, turns)


def _format_numbers(values: Sequence[float] | np.ndarray) -> str:
    return " ".join(f"{value:.2f}" for value in values)
