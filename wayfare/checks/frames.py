"""Compares the two backends' frames at the same poses, and saves the worst pairs side by side."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from wayfare.actions import LOOK_DOWN, LOOK_UP, STOP
from wayfare.checks.findings import Finding
from wayfare.envs.observations import to_numpy
from wayfare.sim import DepthRange, Sensor
from wayfare.sim.builders import create_scene_cache, create_simulator
from wayfare.sim.config import SimulatorConfig
from wayfare.sim.simulator import EpisodeStart, Simulator
from wayfare.tasks import Dataset, Record, Task
from wayfare.utils.files import write_atomically
from wayfare.utils.progress import ProgressBar

MAX_RGB_ERROR = 3.0
"""The mean absolute error over a scene's pixels, of 255. OpenGL leaves texture filtering partly to the driver."""
DEPTH_TOLERANCE = 0.01
"""In meters."""
MAX_DEPTH_MISMATCH_FRACTION = 0.005
"""The fraction of a scene's pixels whose depth may differ by more than `DEPTH_TOLERANCE`."""

_FRAMES_PER_SCENE = 16
_WORST_FRAME_COUNT = 3
_DIFFERENCE_GAIN = 8
_MAX_DEPTH = 100.0


class FramePair(NamedTuple):
    """One pose's RGB, uint8 [2, H, W, 3], and depth in meters, float32 [2, H, W]: embedded, then Habitat."""

    episode: str
    rgb: np.ndarray
    depth: np.ndarray
    rgb_error: float
    depth_misses: float


def compare_frames(
    task: Task,
    dataset: Dataset,
    records: Sequence[Record],
    engines: tuple[SimulatorConfig, SimulatorConfig],
    output_directory: Path,
) -> Iterator[Finding]:
    """Render poses from `records` with the task's first camera, at three pitches, and yield a finding per scene."""
    library = create_scene_cache(engines[0], task.body)
    scenes = {
        scene: path for scene, path in dataset.scene_paths.items() if not library.find_missing_file(path, {"rgb"})
    }
    missing_count = len(dataset.scene_paths) - len(scenes)
    if missing_count:
        yield Finding("note", "frames", f"{missing_count} scenes have no mesh. Without --parity, doctor lists them.")
    if not (scenes and task.sensors):
        return
    depth_range = DepthRange(0, _MAX_DEPTH, normalize=False)
    sensors = [replace(task.sensors[0], name=name, output=name, depth_range=depth_range) for name in ("rgb", "depth")]
    worst: dict[str, list[FramePair]] = {"rgb_error": [], "depth_misses": []}
    findings = []
    with contextlib.ExitStack() as stack, ProgressBar("Comparing frames", len(scenes)) as progress:
        # A second worker would open every scene again, for the sake of eight frames.
        created = (
            create_simulator(replace(engine, habitat_workers=1), _FRAMES_PER_SCENE, library, sensors)
            for engine in engines
        )
        simulators = [stack.enter_context(contextlib.closing(simulator)) for simulator in created]
        for scene, path in scenes.items():
            scene_records = [record for record in records if record.episode.scene == scene]
            pairs = _render_pairs(simulators, _sample_starts(path, scene_records))
            findings.append(_summarize_scene(scene_records[0].episode.scan, pairs, sensors[0]))
            for field_name, worst_pairs in worst.items():
                worst[field_name] = sorted(worst_pairs + pairs, key=lambda pair: -getattr(pair, field_name))[
                    :_WORST_FRAME_COUNT
                ]
            progress.advance()
    yield from findings
    output_directory.mkdir(parents=True, exist_ok=True)
    for field_name, worst_pairs in worst.items():
        for rank, pair in enumerate(worst_pairs, 1):
            image = cv2.imencode(".png", _compose_comparison(pair)[..., ::-1])[1]
            write_atomically(output_directory / f"worst_{field_name.partition('_')[0]}_{rank}.png", image.tobytes())
    yield Finding("ok", "images", f"the worst frames are side by side in {output_directory}")


def _sample_starts(path: Path, records: list[Record]) -> list[EpisodeStart]:
    poses = [(record.episode.key, pose) for record in records for pose in record.poses.tolist()]
    sampled = [poses[index] for index in np.linspace(0, len(poses) - 1, _FRAMES_PER_SCENE, dtype=int)]
    return [
        EpisodeStart(path, at[:3], (0, math.sin(at[3] / 2), 0, math.cos(at[3] / 2)), [], key) for key, at in sampled
    ]


def _render_pairs(simulators: list[Simulator], starts: list[EpisodeStart]) -> list[FramePair]:
    slots = np.arange(len(starts))
    frames = []
    for simulator in simulators:
        simulator.reset(slots, starts)
        simulator.step(slots, np.resize(np.array([STOP, LOOK_DOWN, STOP, LOOK_UP]), len(slots)))
        observed = simulator.observe(slots)
        frames.append({name: to_numpy(batch) for name, batch in observed.items()})
    pairs = []
    for index, start in enumerate(starts):
        rgb, depth = (np.stack([batch[name][index] for batch in frames]) for name in ("rgb", "depth"))
        error = cv2.absdiff(*rgb).mean()
        misses = (np.abs(depth[0] - depth[1]) > DEPTH_TOLERANCE).mean()
        pairs.append(FramePair(start.episode, rgb, depth[..., 0], float(error), float(misses)))
    return pairs


def _summarize_scene(scan: str, pairs: list[FramePair], sensor: Sensor) -> Finding:
    errors, misses = np.array([(pair.rgb_error, pair.depth_misses) for pair in pairs]).T
    text = (
        f"{len(pairs)} frames of {sensor.camera.width}x{sensor.camera.height}\n"
        f"RGB differs by {errors.mean():.2f} of 255, and by {errors.max():.2f} in the worst frame\n"
        f"depth is within 1 cm in {1 - misses.mean():.3%} of pixels, and in {1 - misses.max():.3%} in the worst frame"
    )
    if errors.mean() <= MAX_RGB_ERROR and misses.mean() <= MAX_DEPTH_MISMATCH_FRACTION:
        return Finding("ok", scan, text)
    return Finding("fault", scan, f"{text}\nInspect the saved images, and use --backend habitat for this scene.")


def _compose_comparison(pair: FramePair) -> np.ndarray:
    """Return RGB above depth, in three columns: embedded, Habitat, and their difference."""
    shades = (255 * np.sqrt(pair.depth / max(pair.depth.max(), DEPTH_TOLERANCE))).astype(np.uint8)
    mismatches = np.uint8(255) * (np.abs(pair.depth[0] - pair.depth[1]) > DEPTH_TOLERANCE)
    color_panels = [*pair.rgb, cv2.convertScaleAbs(cv2.absdiff(*pair.rgb), alpha=_DIFFERENCE_GAIN)]
    depth_panels = [cv2.cvtColor(panel, cv2.COLOR_GRAY2RGB) for panel in (*shades, mismatches)]
    titles = (
        (f"embedded, {pair.episode}", "Habitat", f"difference x{_DIFFERENCE_GAIN}, mean {pair.rgb_error:.2f}"),
        ("embedded depth", "Habitat depth", f"over 1 cm apart: {pair.depth_misses:.2%}"),
    )
    return np.vstack(
        [np.hstack(list(map(_add_title, *row))) for row in zip((color_panels, depth_panels), titles, strict=True)]
    )


def _add_title(image: np.ndarray, title: str) -> np.ndarray:
    framed = cv2.copyMakeBorder(image, 20, 0, 1, 1, cv2.BORDER_CONSTANT, value=(255, 255, 255))
    return cv2.putText(framed, title, (4, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 0, 0), 1, cv2.LINE_AA)
