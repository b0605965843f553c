"""The files that a report loads on demand: episode details, floor plans and videos."""

import shutil
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import orjson
from PIL import Image

from wayfare.tasks import Record
from wayfare.viz.overlays import get_action_text
from wayfare.viz.scene_context import MapAnnotations, SceneContext
from wayfare.viz.video_store import StoredVideo

_EPISODES_PER_FILE = 100
_MAX_MODEL_TEXT_LENGTH = 2000


class EpisodeLocation(NamedTuple):
    """Where an episode's details are: the number in `episodes-N.js`, and the index in that file."""

    file_index: int
    index_in_file: int


class _FloorPlanEntry(TypedDict):
    floor: int
    image: NotRequired[str]
    bounds: NotRequired[np.ndarray]


def write_script(path: Path, function_name: str, *arguments: object) -> None:
    """Write data as a call to a JavaScript function, because a `file:` page can load scripts but cannot fetch JSON."""
    payload = orjson.dumps(arguments, option=orjson.OPT_SERIALIZE_NUMPY)
    path.write_bytes(b"%b(...%b);\n" % (function_name.encode(), payload))


def _to_hundredths(values: np.ndarray) -> np.ndarray:
    """Convert meters to integer centimeters, or radians to centiradians, which keeps the files small."""
    return np.ascontiguousarray(np.rint(values * 100), np.int32)


def _project_points(points: np.ndarray, stage: SceneContext | None) -> tuple[np.ndarray, np.ndarray]:
    """Return x and z in centimeters [N, 2], and the floor indices [N], of points [N, >= 3]."""
    floor_indices = stage.find_nearest_floor(points[:, 1]) if stage else np.zeros(len(points), int)
    return _to_hundredths(points[:, :3:2]), floor_indices


def _project_boxes(boxes: np.ndarray, stage: SceneContext | None) -> tuple[list[list[list[int]]], list[int]]:
    """Return x and z in centimeters [N, 2, 2], and the floor indices [N], of boxes [N, 2, 3]."""
    if not len(boxes):
        return [], []
    floor_indices = stage.find_floor_below(boxes).tolist() if stage else [0] * len(boxes)
    return _to_hundredths(boxes[..., ::2]).tolist(), floor_indices


class ReportAssets:
    """Writes a report's files into a directory. File names are numbers, so no text from a run becomes a path."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._pending_episodes: list[dict[str, object]] = []
        self._episode_count = 0
        self._floor_plans: dict[tuple[str, int], _FloorPlanEntry] = {}

    def add_episode(
        self, record: Record, stage: SceneContext | None, marks: MapAnnotations, video: StoredVideo | None
    ) -> EpisodeLocation:
        """Store an episode's details, and return their location."""
        path = _project_points(record.poses, stage)
        reference = _project_points(marks.reference, stage)
        goals = _project_points(marks.goals, stage)
        floor_indices = sorted({*path[1].tolist(), *reference[1].tolist(), *goals[1].tolist()})
        model_texts = {
            index: get_action_text(extras)[:_MAX_MODEL_TEXT_LENGTH] for index, extras in record.extras.items()
        }
        self._pending_episodes.append(
            {
                "plans": [self._write_floor_plan(stage, index) if stage else {"floor": 0} for index in floor_indices],
                "path": path,
                "reference": reference,
                "isShortest": not record.episode.reference_path,
                "goals": goals,
                "targets": _project_boxes(marks.targets, stage),
                "distractors": _project_boxes(marks.distractors, stage),
                "yaws": _to_hundredths(record.poses[:, 3]),
                "distances": record.distances.round(1),
                "actions": record.actions,
                "dialog": record.dialog,
                "modelTexts": [(index, text) for index, text in model_texts.items() if text],
                "metrics": record.metrics,
                "video": self._link_video(video) if video else None,
            }
        )
        location = EpisodeLocation(*divmod(self._episode_count, _EPISODES_PER_FILE))
        self._episode_count += 1
        if len(self._pending_episodes) == _EPISODES_PER_FILE:
            self.flush()
        return location

    def flush(self) -> None:
        """Write the pending episodes. Call it once after the last `add_episode`."""
        if self._pending_episodes:
            file_index = (self._episode_count - 1) // _EPISODES_PER_FILE
            script_path = self._directory / f"episodes-{file_index}.js"
            write_script(script_path, "receiveEpisodes", file_index, self._pending_episodes)
            self._pending_episodes = []

    def _write_floor_plan(self, stage: SceneContext, floor_index: int) -> _FloorPlanEntry:
        key = (stage.digest, floor_index)
        if key not in self._floor_plans:
            plan = stage.get_floor_plan(floor_index)
            file_name = f"plan-{len(self._floor_plans)}.webp"
            Image.fromarray(plan.image).save(self._directory / file_name, quality=88, method=1)
            self._floor_plans[key] = {"floor": floor_index, "image": file_name, "bounds": _to_hundredths(plan.bounds)}
        return self._floor_plans[key]

    def _link_video(self, video: StoredVideo) -> dict[str, object]:
        file_name = f"video-{self._episode_count}{video.path.suffix}"
        try:
            (self._directory / file_name).hardlink_to(video.path)
        except OSError:  # The report is on another file system.
            shutil.copyfile(video.path, self._directory / file_name)
        if video.manifest is None:
            return {"file": file_name}
        return {"file": file_name, "fps": video.manifest.options.fps, "poseFrames": video.manifest.pose_frames}
