"""Measures `wayfare tour`. Each result is cached under --out, so delete that directory to time it again.

    python benchmarks/tours.py walk WALK --out DIR      registered frames, pieces and error against true poses
    python benchmarks/tours.py plain WALK --out DIR     the same for pycolmap's own sequential pipeline
    python benchmarks/tours.py blurred WALK --out DIR   what a copy too blurred to reconstruct still gives
    python benchmarks/tours.py memory WALK --out DIR    peak memory for the walk, and for ten times as much
    python benchmarks/tours.py turns DATA --out DIR     true turns found in a tour of a generated house

WALK holds `walk.mp4`, at 6 frames a second, and `poses.txt`, with one 4 x 4 camera-to-world matrix a line.
Other options go to `wayfare tour`. No model is used unless they name one.
"""

import argparse
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pycolmap
import shapely
from tours_rendered import FOV, plan_tour, render_tour

from wayfare.data.tours.pipeline import read_video_reports
from wayfare.data.tours.report import VideoReport
from wayfare.data.video.decoding import read_frames
from wayfare.sim import Camera
from wayfare.sim.angles import wrap_angle
from wayfare.sim.polylines import compute_arc_lengths
from wayfare.viz.encoding import encode_video

FPS = 6
MATCH_DISTANCE = 1.0
"""The arc length in meters within which a detected turning point matches a true turn."""


def run_tour_command(video: Path, output_directory: Path, options: list[str]) -> VideoReport:
    """Run the command in a process of its own, and print what it cost."""
    models = ["--scorer", "none", "--detector", "none", "--depth", "none"]
    process = subprocess.Popen(
        [sys.executable, "-m", "wayfare", "tour", video, "--out", output_directory, *models, *options]
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(1)
    print(f"{video.name}: {usage.ru_utime + usage.ru_stime:.0f} CPU seconds, {usage.ru_maxrss / 1024:.0f} MiB at most")
    return next(read_video_reports(output_directory))


def print_error(frames: np.ndarray, centers: np.ndarray, ground_truth: np.ndarray) -> None:
    fit = pycolmap.estimate_sim3d(centers, ground_truth[frames])
    error = math.sqrt(np.square(fit * centers - ground_truth[frames]).sum(1).mean())
    print(f"  {len(frames)} frames, {frames.min()} to {frames.max()}: {error:.3f} m RMS, at a scale of {fit.scale:.2f}")


def print_reconstruction_errors(report: VideoReport, ground_truth: np.ndarray) -> None:
    """`truth` has the true position of each sampled frame."""
    for shot in report.shots:
        for reconstruction_index in sorted(set(shot.pieces) - {-1}):
            frame_indices = np.flatnonzero(np.array(shot.pieces) == reconstruction_index)
            print_error(frame_indices + shot.start, np.array(shot.poses)[frame_indices, :3], ground_truth)


def read_true_centers(directory: Path) -> np.ndarray:
    return np.loadtxt(directory / "poses.txt").reshape(-1, 4, 4)[:, :3, 3]


def measure_walk(directory: Path, output_directory: Path, options: list[str]) -> None:
    report = run_tour_command(directory / "walk.mp4", output_directory, options)
    print_reconstruction_errors(report, read_true_centers(directory)[:: round(FPS / report.fps)])


def measure_pycolmap_baseline(directory: Path, output_directory: Path, options: list[str]) -> None:
    (image_directory := output_directory / "frames").mkdir(parents=True)
    for index, frame in enumerate(read_frames(directory / "walk.mp4")):
        cv2.imwrite(str(image_directory / f"{index:06d}.png"), frame[..., ::-1])
    pycolmap.logging.minloglevel = 3
    start = time.process_time()
    pycolmap.extract_features(output_directory / "plain.db", image_directory, camera_mode=pycolmap.CameraMode.SINGLE)
    pycolmap.match_sequential(output_directory / "plain.db")
    models = pycolmap.incremental_mapping(output_directory / "plain.db", image_directory, output_directory)
    print(f"{len(models)} pieces in {time.process_time() - start:.0f} CPU seconds")
    for model in models.values():
        images = [model.image(index) for index in model.reg_image_ids()]
        frames = np.array([int(Path(image.name).stem) for image in images])
        print_error(frames, np.array([image.projection_center() for image in images]), read_true_centers(directory))


def measure_blurred(directory: Path, output_directory: Path, options: list[str]) -> None:
    frames = (cv2.GaussianBlur(frame, (0, 0), 20) for frame in read_frames(directory / "walk.mp4"))
    encode_video(output_directory / "blurred.mp4", frames, (540, 360), FPS)
    print_reconstruction_errors(
        run_tour_command(output_directory / "blurred.mp4", output_directory / "tours", options),
        read_true_centers(directory),
    )


def measure_memory(directory: Path, output_directory: Path, options: list[str]) -> None:
    """The long video goes forwards and backwards in turn, so that it is one shot, whose clips must all be merged."""
    frames = list(read_frames(directory / "walk.mp4"))
    for repeat_count in (1, 10):
        encode_video(
            output_directory / f"{repeat_count}.mp4",
            (frame for repeat in range(repeat_count) for frame in frames[:: (-1) ** repeat]),
            (540, 360),
            FPS,
        )
    # A child's peak starts from its parent's present size.
    del frames
    for repeat_count in (1, 10):
        run_tour_command(output_directory / f"{repeat_count}.mp4", output_directory / str(repeat_count), options)


def measure_turns(directory: Path, output_directory: Path, options: list[str]) -> None:
    """A true turn is a corner of 45 degrees or more in the path that was walked, simplified to within 0.3 m."""
    planned = plan_tour(min(directory.glob("scene_datasets/mp3d/*/*.glb")), seconds=100, fps=FPS, seed=0)
    render_tour(planned, output_directory / "tour.mp4", Camera(480, 360, FOV), FPS)
    positions = planned.poses[:, [0, 2]]
    arc_lengths = compute_arc_lengths(positions)
    line = shapely.LineString(np.column_stack([positions, arc_lengths])).simplify(0.3, preserve_topology=False)
    corners = shapely.get_coordinates(line, include_z=True)
    headings = np.arctan2(*np.diff(corners[:, :2], axis=0).T)
    true_turns = corners[1:-1, 2][np.abs(wrap_angle(np.diff(headings))) >= math.radians(45)]
    for name, extra_options in (("reconstructed", []), ("reckoned", ["--no-reconstruct"])):
        report = run_tour_command(output_directory / "tour.mp4", output_directory / name, [*options, *extra_options])
        print_reconstruction_errors(report, planned.poses[:, :3])
        detected_turns = arc_lengths[[frame for shot in report.shots for frame, _ in shot.turns]]
        hits = (np.abs(true_turns[:, None] - detected_turns) <= MATCH_DISTANCE).any(1)
        is_true_positive = (
            np.abs(detected_turns[:, None] - [*true_turns, *arc_lengths[planned.looks]]) <= MATCH_DISTANCE
        ).any(1)
        print(
            f"{name}: {hits.sum()} of {len(true_turns)} true turns found; "
            f"{is_true_positive.sum()} of {len(detected_turns)} are turns or looks"
        )


def main() -> None:
    measures = {
        "walk": measure_walk,
        "plain": measure_pycolmap_baseline,
        "blurred": measure_blurred,
        "memory": measure_memory,
        "turns": measure_turns,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments, options = parser.parse_known_args()
    measures[arguments.measure](arguments.directory, arguments.out, options)


if __name__ == "__main__":
    main()
