"""Reads the annotations that RoomTour3D's authors released."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from wayfare.data.tours.pickles import read_plain_pickle
from wayfare.data.tours.trajectories import ActionTrajectory, DescriptionTrajectory, Pose, TourDecision, Tours, TourView
from wayfare.errors import InputError
from wayfare.utils.files import convert_json, read_json

DESCRIPTIONS_FILE = "p1_train_reformat.json"
ACTIONS_FILE = "p1_train_colmap_trajectory_tour3d.json"
GEOMETRY_FILE = "geo_trajectory.pkl"

_MIN_VIEWS = 4


class _Image(msgspec.Struct):
    image_id: str


class _Annotation(msgspec.Struct):
    answers: list[str]


class _DescriptionEntry(msgspec.Struct, rename="camel"):
    video_id: str
    type: str
    images: list[_Image] = msgspec.field(name="image_info")
    annotation: list[_Annotation] = msgspec.field()


class _ActionEntry(msgspec.Struct, rename="camel"):
    video_id: str
    path: list[str]
    instructions: list[str]
    opt_view: str
    long_id: str


class _Camera(msgspec.Struct):
    pos: tuple[float, float, float]
    yaw: float
    pitch: float


def read_roomtour3d(directory: Path, frames: Path) -> Tours:
    """Read the annotation files that exist in `directory`. Images are at `frames/VIDEO/output_frame_NNNN.png`."""
    tours = Tours([], [])
    path = directory / DESCRIPTIONS_FILE
    if path.is_file():
        for entry_index, description_entry in enumerate(read_json(path, list[_DescriptionEntry])):
            tours.descriptions.extend(
                _iter_descriptions(description_entry, entry_index, frames, f"{path}, entry {entry_index}")
            )
    path = directory / ACTIONS_FILE
    if path.is_file():
        source = directory / GEOMETRY_FILE
        geometry = convert_json(read_plain_pickle(source), dict[str, dict], source) if source.is_file() else {}
        for entry_index, action_entry in enumerate(read_json(path, list[_ActionEntry])):
            tours.actions.extend(
                _iter_actions(action_entry, entry_index, geometry, frames, f"{path}, entry {entry_index}")
            )
    return tours


def _iter_descriptions(
    entry: _DescriptionEntry, entry_index: int, frames: Path, source: str
) -> Iterator[DescriptionTrajectory]:
    frame_indices = sorted(_parse_frame_index(image.image_id, source) for image in entry.images)
    views = tuple(_build_view(entry.video_id, frame, frames, source) for frame in frame_indices)
    for text_index, text in enumerate(
        answer for annotation in entry.annotation for answer in annotation.answers if views
    ):
        yield DescriptionTrajectory(
            f"{entry.video_id}/description/{entry_index}/{text_index}", entry.video_id, views, text, entry.type
        )


def _iter_actions(
    entry: _ActionEntry, entry_index: int, geometry: dict[str, dict], frames: Path, source: str
) -> Iterator[ActionTrajectory]:
    path = [_parse_frame_index(view, source) for view in entry.path]
    positive = _parse_frame_index(entry.opt_view, source)
    model, _, candidates = entry.long_id.rpartition("|")
    if not re.fullmatch(r"[0-9]{1,9}(%[0-9]{1,9})*", candidates):
        raise InputError(f"{source}: longId is {entry.long_id!r:.80}. Give it as `MODEL|FRAME%FRAME`.")
    if positive not in path:
        raise InputError(f"{source}: optView {entry.opt_view!r:.80} is not in its path. Correct or remove the entry.")
    # The authors' loader skips these too.
    if len(path) < _MIN_VIEWS or positive == path[0]:
        return
    negatives = [frame for frame in map(int, candidates.split("%")[1:]) if frame != positive]
    cameras = geometry.get(model, {})
    has_poses = all(frame in cameras for frame in (*path, *negatives))

    def build_views(frame_indices: list[int]) -> tuple[TourView, ...]:
        poses = [
            _convert_pose(cameras[frame], f"{GEOMETRY_FILE}, {model}, {frame}") if has_poses else None
            for frame in frame_indices
        ]
        return tuple(
            _build_view(entry.video_id, frame, frames, source, pose)
            for frame, pose in zip(frame_indices, poses, strict=True)
        )

    decisions = (TourDecision(path.index(positive) - 1, build_views(negatives)),) if negatives else ()
    for text_index, text in enumerate(entry.instructions):
        yield ActionTrajectory(
            f"{entry.video_id}/action/{entry_index}/{text_index}", entry.video_id, build_views(path), text, decisions
        )


def _parse_frame_index(name: str, source: str) -> int:
    match = re.search(r"output_frame_([0-9]{1,9})(\.png)?$", name)
    if not match:
        raise InputError(f"{source}: {name!r:.80} names no frame. Give one such as output_frame_0001.png.")
    return int(match[1])


def _build_view(video: str, frame: int, frames: Path, source: str, pose: Pose | None = None) -> TourView:
    if not re.fullmatch(r"[\w-][\w.-]*", video):
        raise InputError(f"{source}: videoId is {video!r:.80}. Give the name of its frame directory.")
    return TourView(frame, f"{frames}/{video}/output_frame_{frame:04d}.png", pose)


def _convert_pose(stored: object, source: str) -> Pose:
    """Convert from RoomTour3D's convention: z up, angles in degrees, and right turns positive."""
    camera = convert_json(stored, _Camera, source)
    x, y, z = camera.pos
    yaw, pitch = (math.radians(math.remainder(degrees, 360)) for degrees in (camera.yaw, camera.pitch))
    return x, z, -y, -yaw, pitch
