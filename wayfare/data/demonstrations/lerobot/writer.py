"""`export`: renders a collection's frames, and writes them with their labels as `traj_data`."""

import glob
import itertools
import operator
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import orjson

from wayfare.actions import PARAMETRIZED_MOVES
from wayfare.agents.vlm import Lens
from wayfare.data.demonstrations.lerobot import layout
from wayfare.data.demonstrations.loader import read_run_demonstrations
from wayfare.data.demonstrations.trajectories import RenderedTrajectory, Trajectory
from wayfare.errors import InputError
from wayfare.geometry.body_frame import get_sensor
from wayfare.plugins import require_extra
from wayfare.runs import read_run
from wayfare.runs.provenance import serialize_task
from wayfare.sim import DepthRange
from wayfare.tasks import Task
from wayfare.utils.files import compute_digest, escape_file_name, write_atomically
from wayfare.utils.fingerprints import Fingerprint
from wayfare.utils.output_directory import lock_output_directory, remove_stale_drafts, write_json
from wayfare.utils.progress import ProgressBar

MANIFEST_FILE = "export.json"

_FPS = 30
"""A nominal frame rate. LeRobot requires timestamps, and steps have no duration."""
_RENDER_BATCH_SIZE = 16
_METRIC_DEPTH_RANGE = DepthRange(0, 65.535, normalize=False)
_COLOR_ENCODING = {".jpg": [cv2.IMWRITE_JPEG_QUALITY, 90], ".png": []}
_DEPTH_ENCODING = [
    cv2.IMWRITE_PNG_STRATEGY,
    cv2.IMWRITE_PNG_STRATEGY_DEFAULT,
    cv2.IMWRITE_PNG_FILTER,
    cv2.IMWRITE_PNG_FILTER_UP,
]
"""OpenCV's default, run-length encoding of horizontal differences, is slower on depth and produces larger files."""


@dataclass(frozen=True, kw_only=True)
class ExportConfig:
    """Write a collection's demonstrations in VL-LN's traj_data layout. Repeating an interrupted command resumes it."""

    collection: Path
    """The directory of a collection, or of any other run."""
    out: Path
    """The output directory, with one dataset per scan."""
    resolution: tuple[int, int] | None = None
    """The images' width and height. By default the collection's; VL-LN's are 640 480."""
    hfov: float | None = None
    """The horizontal field of view in degrees. By default the collection's; VL-LN's is 79."""
    camera_height: float | None = None
    """The camera's height above the base in meters. By default the collection's; VL-LN's is 1.25."""
    look_down: float = 30
    """The downward tilt in degrees of the second view, which has the pixel goals."""
    format: Literal["jpg", "png"] = "jpg"
    """The format of color images. VL-LN's training code reads only jpg; png is lossless."""
    depth: bool = True
    """With `no-depth` (False), write no depth images. They are otherwise written, in millimeters."""
    data: Path | None = None
    """The collection's data directory, if it has moved."""
    overwrite: bool = False
    """Delete the export in the output directory, and start again."""
    quiet: bool = False
    """Show no progress."""

    def apply_cameras(self, task: Task) -> Task:
        """Return `task` with only the exported color and depth sensors, which share one camera."""
        if not 0 <= self.look_down <= 90:
            raise InputError(f"`look_down` must be in [0, 90] degrees, got {self.look_down}.")
        if self.camera_height is not None and not 0 < self.camera_height < 100:
            raise InputError(f"`camera_height` must be in (0, 100) meters, got {self.camera_height}.")
        color = get_sensor(task, "rgb")
        depth = get_sensor(task, "depth")
        width, height = self.resolution or (color.camera.width, color.camera.height)
        camera = replace(
            color.camera, width=width, height=height, hfov=color.camera.hfov if self.hfov is None else self.hfov
        )
        camera_height = self.camera_height or color.height
        sensors = tuple(replace(sensor, camera=camera, height=camera_height, pitch=0.0) for sensor in (color, depth))
        task = replace(task, sensors=sensors)
        Lens(task)  # Validates the cameras for pixel goals before anything is written.
        return task


def export_demonstrations(config: ExportConfig) -> dict[str, int]:
    """Write or resume an export.

    Args:
        config: The collection, the output directory and the cameras.

    Returns:
        The numbers of `scans`, `episodes` and `steps`, and of `reused_episodes` that were already written.

    Raises:
        InputError: If the output directory was started with other settings, demonstrations or meshes.
    """
    with require_extra("lerobot"):
        import pyarrow  # noqa: F401
    collection = Path(config.collection).expanduser()
    output_directory = Path(config.out).expanduser()
    task = config.apply_cameras(read_run(collection).task)
    trajectories = read_run_demonstrations(collection, task, config.data)
    for trajectory in trajectories:
        if any(move in trajectory.actions for move in PARAMETRIZED_MOVES):
            raise InputError(
                f"Episode {trajectory.key} has waypoint actions, velocities or teleports, which traj_data cannot "
                "store. Collect without --waypoints, --velocity or --teleport."
            )
    scans = {
        output_directory / escape_file_name(scan): list(group)
        for scan, group in itertools.groupby(
            sorted(trajectories, key=operator.attrgetter("scan")), operator.attrgetter("scan")
        )
    }
    request = {"version": layout.VERSION, "task": serialize_task(task), "demonstrations": _compute_digest(trajectories)}
    request |= {"look_down": config.look_down, "format": config.format, "depth": config.depth}

    def count_written_episodes() -> int:
        tables = (layout.get_table_path(path, index) for path, group in scans.items() for index in range(len(group)))
        return sum(1 for table in tables if table.is_file())

    with (
        lock_output_directory(
            output_directory / MANIFEST_FILE,
            request,
            "export",
            fingerprint=_fingerprint_trajectories(trajectories),
            count_completed=count_written_episodes,
            overwrite=config.overwrite,
            outputs=_iter_dataset_patterns(output_directory, scans),
            inputs=[collection],
        ),
        ThreadPoolExecutor() as pool,
        ProgressBar("Exporting", len(trajectories), not config.quiet) as progress,
    ):
        reused_count = count_written_episodes()
        for directory in (*output_directory.glob("*/meta"), *output_directory.glob("*/data/chunk-*")):
            remove_stale_drafts(directory)
        # Write all metadata first, so that an interrupted export is detected as incomplete.
        for scan_directory, group in scans.items():
            _write_metadata(scan_directory, group, config)
        for scan_directory, group in scans.items():
            task_indices = {instruction: index for index, instruction in enumerate(_list_instructions(group))}
            for episode_index, first_frame in enumerate(np.cumsum([0, *map(len, group[:-1])]).tolist()):
                # An episode's table is written last, so its presence implies that the images are complete.
                if not layout.get_table_path(scan_directory, episode_index).is_file():
                    trajectory = group[episode_index]
                    task_index = task_indices[trajectory.instruction]
                    _write_images(scan_directory, episode_index, trajectory, config, pool)
                    _write_table(scan_directory, episode_index, trajectory, first_frame, task_index, config)
                progress.advance()
    return {
        "scans": len(scans),
        "episodes": len(trajectories),
        "steps": sum(map(len, trajectories)),
        "reused_episodes": reused_count,
    }


def _fingerprint_trajectories(trajectories: list[Trajectory]) -> Fingerprint:
    """Hash the meshes that are rendered, and the actions. The request has the poses and the text."""
    by_scene = {
        trajectory.record.episode.scene: trajectory
        for trajectory in trajectories
        if isinstance(trajectory, RenderedTrajectory)
    }
    fingerprint = {
        f"mesh {scene}": trajectory.footage.get_scene(trajectory.record).digest
        for scene, trajectory in by_scene.items()
    }
    return fingerprint | {"actions": compute_digest(*(trajectory.actions.tobytes() for trajectory in trajectories))}


def _iter_dataset_patterns(output_directory: Path, scan_directories: Iterable[Path]) -> Iterator[str]:
    """Yield a glob pattern for each scan's directory, of this export or of the one that it replaces."""
    stored_directories = (path.parents[1] for path in output_directory.glob(f"*/{layout.INFO_FILE}"))
    for directory in {*scan_directories, *stored_directories}:
        yield glob.escape(directory.name)


def _compute_digest(trajectories: list[Trajectory]) -> str:
    return compute_digest(
        *(orjson.dumps(_build_episode_row(0, trajectory)) + trajectory.poses.tobytes() for trajectory in trajectories)
    )


def _get_tilts_by_setting(task: Task, config: ExportConfig) -> dict[str, float]:
    return {layout.format_camera_setting(get_sensor(task, "rgb").height, tilt): tilt for tilt in (0, config.look_down)}


def _list_instructions(group: list[Trajectory]) -> list[str]:
    return list(dict.fromkeys(trajectory.instruction for trajectory in group))


def _build_episode_row(episode_index: int, trajectory: Trajectory) -> dict[str, object]:
    row = {
        "episode_index": episode_index,
        "tasks": [trajectory.instruction],
        "length": len(trajectory),
        "key": trajectory.key,
    }
    # VL-LN's loader needs this key even if there is no dialog.
    row["dialogs"] = [
        {"role": role, "message": message, "true_idx": turn.step}
        for turn in trajectory.dialog
        for role, message in (("navigator", turn.question), ("oracle", turn.answer))
    ]
    return row


def _get_previous_actions(trajectory: Trajectory) -> np.ndarray:
    """Return the action that preceded each frame, with -1 for the first. The final STOP is implicit."""
    return np.append(-1, trajectory.actions[:-1]).astype(np.int64)


def _write_metadata(directory: Path, group: list[Trajectory], config: ExportConfig) -> None:
    task = group[0].task
    tasks = _list_instructions(group)
    tilts = _get_tilts_by_setting(task, config)
    *_, tilted_setting = tilts
    shapes = {f"{layout.POSE_COLUMN}.{camera_setting}": ("float32", [4, 4]) for camera_setting in tilts} | {
        f"{layout.GOAL_COLUMN}.{tilted_setting}": ("int64", [2]),
        layout.WORLD_POSE_COLUMN: ("float32", [5]),
        "timestamp": ("float32", [1]),
    }
    counters = (
        "action",
        f"{layout.GOAL_OFFSET_COLUMN}.{tilted_setting}",
        "frame_index",
        "episode_index",
        "index",
        "task_index",
    )
    shapes |= dict.fromkeys(counters, ("int64", [1]))
    info = {
        "codebase_version": "v2.1",
        "robot_type": None,
        "total_episodes": len(group),
        "total_frames": sum(map(len, group)),
        "total_tasks": len(tasks),
        "total_videos": 0,
        "total_chunks": (len(group) - 1) // layout.CHUNK_SIZE + 1,
        "chunks_size": layout.CHUNK_SIZE,
        "fps": _FPS,
        "splits": {"train": f"0:{len(group)}"},
        "data_path": layout.TABLE_PATH_TEMPLATE,
        "video_path": None,
        "features": {name: {"dtype": dtype, "shape": shape, "names": None} for name, (dtype, shape) in shapes.items()},
        "wayfare": {
            "version": layout.VERSION,
            "scan": group[0].scan,
            "format": config.format,
            "task": serialize_task(task),
        },
    }
    (directory / "meta").mkdir(parents=True, exist_ok=True)
    write_json(directory / layout.INFO_FILE, info)
    for name, rows in {
        "meta/tasks.jsonl": ({"task_index": task_index, "task": text} for task_index, text in enumerate(tasks)),
        "meta/episodes_stats.jsonl": itertools.starmap(_compute_statistics, enumerate(group)),
        layout.EPISODES_FILE: itertools.starmap(_build_episode_row, enumerate(group)),
    }.items():
        write_atomically(directory / name, b"".join(orjson.dumps(row) + b"\n" for row in rows))


def _compute_statistics(episode_index: int, trajectory: Trajectory) -> dict[str, object]:
    actions = _get_previous_actions(trajectory)
    statistics = {name: [getattr(actions, name)().item()] for name in ("min", "max", "mean", "std")}
    return {"episode_index": episode_index, "stats": {"action": statistics | {"count": [len(actions)]}}}


def _write_images(
    directory: Path, episode_index: int, trajectory: Trajectory, config: ExportConfig, pool: Executor
) -> None:
    # Sensors with equal depth ranges are rendered in one pass.
    sensors = [
        replace(sensor, depth_range=_METRIC_DEPTH_RANGE)
        for sensor in trajectory.task.sensors
        if config.depth or sensor.name == "rgb"
    ]

    def iter_images(camera_setting: str, tilt: float, steps: range) -> Iterator[tuple[Path, np.ndarray]]:
        for output, frames in trajectory.frames(steps, sensors, tilt).items():
            image_directory = layout.get_image_directory(directory, episode_index, output, camera_setting)
            image_directory.mkdir(parents=True, exist_ok=True)
            for step, frame in zip(steps, frames, strict=True):
                yield (
                    image_directory
                    / layout.get_image_name(episode_index, step, config.format if output == "rgb" else "png"),
                    frame,
                )

    for camera_setting, tilt in _get_tilts_by_setting(trajectory.task, config).items():
        for first_frame in range(0, len(trajectory), _RENDER_BATCH_SIZE):
            list(
                pool.map(
                    _write_image,
                    iter_images(
                        camera_setting, tilt, range(len(trajectory))[first_frame : first_frame + _RENDER_BATCH_SIZE]
                    ),
                )
            )


def _write_image(job: tuple[Path, np.ndarray]) -> None:
    path, frame = job
    if frame.dtype == np.uint8:
        pixels = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)
        encoding = _COLOR_ENCODING[path.suffix]
    else:
        pixels = np.rint(1000 * frame).astype(np.uint16)
        encoding = _DEPTH_ENCODING
    path.write_bytes(cv2.imencode(path.suffix, pixels, encoding)[1].tobytes())


def _write_table(
    directory: Path, episode_index: int, trajectory: Trajectory, first_frame: int, task_index: int, config: ExportConfig
) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    frames = np.arange(len(trajectory))
    goals = trajectory.pixel_goals(look_down=config.look_down)
    height = get_sensor(trajectory.task, "rgb").height
    float_list = pa.list_(pa.float32())
    tilts = _get_tilts_by_setting(trajectory.task, config)
    *_, tilted_setting = tilts
    columns = {
        f"{layout.POSE_COLUMN}.{camera_setting}": pa.array(
            layout.to_matrices(trajectory.poses, height, tilt).tolist(), pa.list_(float_list)
        )
        for camera_setting, tilt in tilts.items()
    } | {
        "action": _get_previous_actions(trajectory),
        f"{layout.GOAL_COLUMN}.{tilted_setting}": goals.pixels.tolist(),
        f"{layout.GOAL_OFFSET_COLUMN}.{tilted_setting}": goals.ahead,
        layout.WORLD_POSE_COLUMN: pa.array(trajectory.poses.tolist(), float_list),
        "timestamp": (frames / _FPS).astype(np.float32),
        "frame_index": frames,
        "episode_index": np.full(len(frames), episode_index),
        "index": first_frame + frames,
        "task_index": np.full(len(frames), task_index),
    }
    content = pa.BufferOutputStream()
    path = layout.get_table_path(directory, episode_index)
    pyarrow.parquet.write_table(pa.table(columns), content, write_page_checksum=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue().to_pybytes())
