"""Reads Wayfare's and VL-LN's `traj_data`. Missing or damaged files raise an error; nothing is skipped."""

import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from wayfare.actions import LEFT, RIGHT, STOP
from wayfare.agents.vlm import DialogTurn
from wayfare.data.demonstrations.labels import PixelGoals
from wayfare.data.demonstrations.lerobot import layout
from wayfare.data.demonstrations.lerobot.trajectory import StoredTrajectory
from wayfare.data.demonstrations.trajectories import Trajectory
from wayfare.data.video.decoding import read_image
from wayfare.errors import InputError
from wayfare.geometry.body_frame import get_sensor
from wayfare.plugins import require_extra
from wayfare.runs.provenance import deserialize_task
from wayfare.sim import Camera
from wayfare.tasks import PRESETS, Task
from wayfare.utils.files import convert_json, parse_json, read_bytes, read_json
from wayfare.utils.versioning import Payload, migrate_payload

_SEPARATOR = "<INSTRUCTION_SEP>"
_MAX_SEARCH_DEPTH = 3
_RESTORE_HINT = "Restore it, or repeat the export if that was interrupted."
_Index = Annotated[int, msgspec.Meta(ge=0)]


class _DialogMessage(msgspec.Struct):
    role: Literal["navigator", "oracle"]
    message: str
    true_idx: _Index


class _EpisodeRow(msgspec.Struct):
    episode_index: _Index
    length: Annotated[int, msgspec.Meta(ge=1)]
    tasks: Annotated[list[str], msgspec.Meta(min_length=1)]
    dialogs: list[_DialogMessage] | None = None
    key: str | None = None


class _WayfareExtension(msgspec.Struct, forbid_unknown_fields=True):
    """The object under the key `wayfare` in `info.json`."""

    version: int
    scan: str
    format: Literal["jpg", "png"]
    task: Payload


class _DatasetInfo(msgspec.Struct):
    total_episodes: int | None = None
    features: Payload = {}
    wayfare: Payload | None = None


def find_datasets(directory: Path, depth: int = 0) -> Iterator[Path]:
    """Yield the dataset directories at `directory` or up to three levels below it, sorted by name."""
    if any((directory / part).exists() for part in ("meta", "videos", "data/chunk-000")):
        yield directory
        return
    for path in sorted(directory.glob("[!.]*")) if depth < _MAX_SEARCH_DEPTH else ():
        if path.name.endswith(".tar.gz") and not path.with_name(path.name.removesuffix(".tar.gz")).is_dir():
            raise InputError(f"{path} has not been unpacked. Unpack it there, or move it away.")
        if path.is_dir():
            yield from find_datasets(path, depth + 1)


def read_dataset(directory: Path, camera_task: Task | None = None) -> list[Trajectory]:
    """Return one scan's trajectories, one per instruction. The sensors of `camera_task` replace the stored ones."""
    info_path = directory / layout.INFO_FILE
    info = read_json(info_path, _DatasetInfo) if info_path.is_file() else _DatasetInfo()
    extension = None
    if info.wayfare is not None:
        source = f"{info_path}, under `wayfare`,"
        extension = convert_json(migrate_payload(info.wayfare, layout.MIGRATIONS, source), _WayfareExtension, source)
    path = directory / layout.EPISODES_FILE
    lines = {
        f"{path}, line {line_number},": line
        for line_number, line in enumerate(read_bytes(path).splitlines(), 1)
        if line.strip()
    }
    rows = {source: parse_json(line, _EpisodeRow, source) for source, line in lines.items()}
    if not rows or len({row.episode_index for row in rows.values()}) < len(rows):
        raise InputError(f"{path} is empty, or has an `episode_index` twice. Restore it.")
    if extension and len(rows) != info.total_episodes:
        raise InputError(f"{path} lists {len(rows)} episodes, and info.json {info.total_episodes}. {_RESTORE_HINT}")
    has_dialog = any(row.dialogs is not None for row in rows.values())
    task = (
        deserialize_task(extension.task, info_path)
        if extension
        else PRESETS["iign" if has_dialog else "r2r-ce-internnav"]
    )
    scan = extension.scan if extension else directory.name
    suffix = extension.format if extension else "jpg"
    height = get_sensor(camera_task or task, "rgb").height
    list_directory = functools.cache(lambda image_directory: set(os.listdir(image_directory)))  # noqa: PTH208
    required_columns = list(info.features) if extension else []
    tables = [
        _EpisodeTable(layout.get_table_path(directory, row.episode_index), row.length, height, required_columns)
        for row in rows.values()
    ]
    for row, table in zip(rows.values(), tables, strict=True):
        _check_has_level_view(directory, row, table, height)
    sample_images = [
        _check_images(directory, row, table, suffix, list_directory)
        for row, table in zip(rows.values(), tables, strict=True)
    ]
    if not extension:
        image_height, image_width, _ = read_image(sample_images[0]).shape
        task = task.with_camera(width=image_width, height=image_height).with_body(
            turn=_estimate_turn_angle(tables) or task.body.turn
        )
    camera = get_sensor(task, "rgb").camera
    task = replace(task, sensors=(camera_task or task).sensors)
    trajectories: list[Trajectory] = []
    for (source, row), table in zip(rows.items(), tables, strict=True):
        key = row.key or f"{scan}/{row.episode_index}"
        dialog = _parse_dialog(row, source)
        goals = table.validate_goals(camera)
        instructions = row.tasks[:1] if extension else row.tasks[0].split(_SEPARATOR)
        trajectories += [
            StoredTrajectory(
                key=f"{key}/{index}" if len(instructions) > 1 else key,
                scan=scan,
                instruction=instruction,
                task=task,
                actions=table.actions,
                poses=table.poses,
                dialog=dialog,
                directory=directory,
                episode_index=row.episode_index,
                camera=camera,
                suffix=suffix,
                goals=goals,
            )
            for index, instruction in enumerate(instructions)
        ]
    return trajectories


class _EpisodeTable:
    """An episode's validated columns for the cameras at `height` meters."""

    def __init__(self, path: Path, length: int, height: float, required_columns: list[str]) -> None:
        with require_extra("lerobot"):
            import pyarrow.parquet
        self._path = path
        self._length = length
        if not path.is_file():
            raise InputError(f"{path} is missing. {_RESTORE_HINT}")
        try:
            with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
                self._table = file.read(use_threads=False)
        except (OSError, ValueError, pyarrow.ArrowException) as error:
            raise InputError(
                f"{path} is not a complete Parquet file ({error}). Restore it, or delete it and export again."
            ) from None
        if len(self._table) != length:
            raise InputError(
                f"{path} has {len(self._table)} rows, and its episode a `length` of {length}. {_RESTORE_HINT}"
            )
        missing_columns = [name for name in required_columns if name not in self._table.column_names]
        if missing_columns:
            raise InputError(f"{path} has no column `{missing_columns[0]}`. Restore it, or delete it and export again.")
        pose_settings = self._list_settings(layout.POSE_COLUMN, height, 0)
        self._goals = {
            view: PixelGoals(
                self._read_column(f"{layout.GOAL_COLUMN}.{view}", 2),
                self._read_column(f"{layout.GOAL_OFFSET_COLUMN}.{view}"),
            )
            for view in self._list_settings(layout.GOAL_COLUMN, height, 30)
        }
        self.views = list(dict.fromkeys([*pose_settings, *self._goals]))
        """The camera settings for which images must exist."""
        actions = np.append(self._read_column("action")[1:], STOP)
        self._check_rows(np.isin(actions, range(STOP, RIGHT + 1)), "action", "an action from 0 to 3", 1)
        self.actions = actions.astype(np.int8)
        matrices = [self._read_column(f"{layout.POSE_COLUMN}.{view}", 4, 4) for view in pose_settings]
        self.poses = layout.from_matrices(matrices[0], height)
        if layout.WORLD_POSE_COLUMN in self._table.column_names:
            self.poses = self._read_column(layout.WORLD_POSE_COLUMN, 5).astype(np.float32)
        del self._table

    def validate_goals(self, camera: Camera) -> dict[str, PixelGoals]:
        """Check that the pixel goals are inside the image of `camera`, and return them by camera setting."""
        checked = {}
        for view, (pixels, ahead) in self._goals.items():
            is_inside = ((pixels >= 0) & (pixels < (camera.width, camera.height))).all(1)
            has_none = ahead == -1
            self._check_rows(has_none | (ahead >= 0), f"{layout.GOAL_OFFSET_COLUMN}.{view}", "-1 or a count of frames")
            self._check_rows(has_none | is_inside, f"{layout.GOAL_COLUMN}.{view}", "a pixel of the image")
            checked[view] = PixelGoals(np.where(has_none[:, None], -1, pixels).astype(int), ahead.astype(int))
        return checked

    def _list_settings(self, prefix: str, height: float, default_tilt: float) -> list[str]:
        """Return the settings that have a `prefix` column. If none has, return the default, which errors then name."""
        names = [
            name
            for name in self._table.column_names
            if name.startswith(f"{prefix}.{layout.format_camera_height(height)}")
        ]
        return [name.partition(".")[2] for name in names] or [layout.format_camera_setting(height, default_tilt)]

    def _read_column(self, name: str, *shape: int) -> np.ndarray:
        if name not in self._table.column_names:
            raise InputError(
                f"{self._path} has no column `{name}`, only: {', '.join(self._table.column_names)}. "
                "Add it, or use a camera at a height that it has."
            )
        try:
            values = np.array(self._table[name].to_pylist(), float).reshape(self._length, *shape)
        except (ValueError, TypeError):
            raise InputError(
                f"{self._path}: column `{name}` is not numbers of shape {list(shape)}. Correct it."
            ) from None
        self._check_rows(np.isfinite(values).reshape(self._length, -1).all(1), name, "finite")
        return values

    def _check_rows(self, is_valid: np.ndarray, column: str, expected: str, first_row: int = 0) -> None:
        if not is_valid.all():
            row = first_row + is_valid.argmin()
            raise InputError(f"{self._path}: row {row} of column `{column}` is not {expected}. Correct it.")


def _check_has_level_view(directory: Path, row: _EpisodeRow, table: _EpisodeTable, height: float) -> None:
    """Refuse a camera height that has only tilted views, as InternData-N1's 60 cm cameras do."""
    level_view = layout.format_camera_setting(height, 0)
    if (
        level_view not in table.views
        and not layout.get_image_directory(directory, row.episode_index, "rgb", level_view).is_dir()
    ):
        raise InputError(
            f"{directory} has no level view `{level_view}` for a camera height of {height:g} m, only "
            f"{', '.join(table.views)}. Agents are trained on level frames: set the camera to a height that has a "
            "`_0deg` view, such as 1.25 m in InternData-N1."
        )


def _check_images(
    directory: Path, row: _EpisodeRow, table: _EpisodeTable, suffix: str, list_directory: Callable[[Path], set[str]]
) -> Path:
    """Check that all of an episode's color images exist before training starts. Return the path of one."""
    for view in table.views:
        image_directory = layout.get_image_directory(directory, row.episode_index, "rgb", view)
        file_names = list_directory(image_directory) if image_directory.is_dir() else ()
        for step in range(row.length):
            name = layout.get_image_name(row.episode_index, step, suffix)
            if name not in file_names:
                raise InputError(
                    f"{image_directory / name} is missing. Restore it, or delete its episode's table and export again."
                )
    return image_directory / name


def _estimate_turn_angle(tables: list[_EpisodeTable]) -> int:
    """Return the median turn angle in degrees, which the format does not store, or 0 if there are no turns."""
    yaws = np.concatenate([np.diff(table.poses[:, 3])[np.isin(table.actions[:-1], (LEFT, RIGHT))] for table in tables])
    return round(np.degrees(np.median(np.arccos(np.cos(yaws))))) if len(yaws) else 0


def _parse_dialog(row: _EpisodeRow, source: str) -> list[DialogTurn]:
    messages = row.dialogs or []
    pairs = list(zip(messages[::2], messages[1::2], strict=False))
    if len(messages) % 2 or any(
        (question.role, answer.role) != ("navigator", "oracle") or not question.true_idx == answer.true_idx < row.length
        for question, answer in pairs
    ):
        raise InputError(
            f"{source} has `dialogs` that are not pairs of a question and its answer at one of its frames. "
            "Correct them."
        )
    return sorted(
        (DialogTurn(question.true_idx, question.message, answer.message) for question, answer in pairs),
        key=lambda turn: turn.step,
    )
