"""A run's video files, each with a manifest that identifies, by content, the inputs that it was rendered from."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import msgspec

from wayfare.errors import InputError
from wayfare.tasks import Episode, Record
from wayfare.utils.files import compute_digest, escape_file_name, read_json, write_atomically
from wayfare.utils.output_directory import read_input_versions, remove_stale_drafts
from wayfare.viz.scene_context import MapAnnotations, RunContext, SceneContext

VIDEO_DIRECTORY = "vis_0"
FORMATS = ("mp4", "gif")
VIDEO_VERSION = 1
"""Increment it when the appearance of frames changes, so that `write_videos` renders existing videos again."""

_MANIFEST_DIRECTORY = ".video_manifests"
"""Manifests are outside `VIDEO_DIRECTORY`, which keeps VL-LN Bench's layout."""


@dataclass(frozen=True, kw_only=True)
class VideoOptions:
    """The options of `write_videos` that affect a file's content."""

    depth: bool
    cues: bool
    fps: float
    noise: str = ""
    """The `RecordedNoise.cache_key`."""
    version: int = VIDEO_VERSION


@dataclass(frozen=True, kw_only=True)
class VideoManifest:
    """What one video file shows."""

    record_hash: str
    """Of the record, and of the run's task, agent and privileges."""
    scene_hash: str
    """Of the mesh, the navmesh and the map annotations."""
    options: VideoOptions
    pose_frames: list[int]
    """For each pose of the record, the index of the first frame that shows it."""


@dataclass(frozen=True)
class StoredVideo:
    """A video file. `manifest` is None if Wayfare 0.2.0 wrote it."""

    path: Path
    manifest: VideoManifest | None


def get_video_path(run_directory: Path, episode: Episode, format: str) -> Path:
    """Return VL-LN Bench's path for a video, `vis_0/<scan>/<id>.mp4`, with a numeric id padded to four digits."""
    name = escape_file_name(episode.id)
    if name.isdecimal():
        # No safe name ends in %, so the ids 0007 and 7 cannot collide.
        name = name.zfill(4) if name == "0" or not name.startswith("0") else f"{name}%"
    role_suffix = "%follower" if episode.role == "follower" else ""
    return run_directory / VIDEO_DIRECTORY / escape_file_name(episode.scan) / f"{name}{role_suffix}.{format}"


class VideoStore:
    """Finds and stores the videos of one run."""

    def __init__(self, run: RunContext) -> None:
        self._directory = run.directory
        self._has_videos = (run.directory / VIDEO_DIRECTORY).is_dir()
        self._settings = msgspec.json.encode([run.identity[key] for key in ("task", "agent", "privileges")])
        input_versions = read_input_versions(run.directory)
        # Overwriting a run deletes its videos and gives it a fingerprint. A run without one was never overwritten.
        self._predates_manifests = not input_versions or input_versions[0].fingerprint is None

    def list_files(self, episode: Episode) -> list[Path]:
        """Return an episode's video files, in order of preference, whether or not they are up to date."""
        if not self._has_videos:
            return []
        paths = (get_video_path(self._directory, episode, format) for format in FORMATS)
        return [path for path in paths if path.is_file()]

    def validate_file(
        self, path: Path, record: Record, stage: SceneContext | None, marks: MapAnnotations
    ) -> StoredVideo | None:
        """Return the video at `path` if it shows `record`. The scene is checked too, unless `stage` is None."""
        if not path.is_file():
            return None
        manifest_path = self._get_manifest_path(path)
        if not manifest_path.is_file():
            return StoredVideo(path, None) if self._predates_manifests else None
        # A damaged manifest only means that the video is rendered again.
        with contextlib.suppress(InputError):
            manifest = read_json(manifest_path, VideoManifest)
            is_same_scene = stage is None or manifest.scene_hash == _hash_scene(stage, marks)
            if is_same_scene and manifest.record_hash == self._hash_record(record):
                return StoredVideo(path, manifest)
        return None

    def create_manifest(
        self, record: Record, stage: SceneContext, marks: MapAnnotations, options: VideoOptions
    ) -> VideoManifest:
        """Return the manifest of a new video. The caller fills `pose_frames`."""
        return VideoManifest(
            record_hash=self._hash_record(record), scene_hash=_hash_scene(stage, marks), options=options, pose_frames=[]
        )

    def commit_draft(self, draft_path: Path, path: Path, manifest: VideoManifest) -> None:
        """Move a video into place. In this order, a crash never leaves a video with another video's manifest."""
        manifest_path = self._get_manifest_path(path)
        manifest_path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        write_atomically(manifest_path, msgspec.json.encode(manifest))
        draft_path.replace(path)

    def remove_stale_drafts(self) -> None:
        """Delete the temporary files of killed processes, for every scan."""
        for name in (VIDEO_DIRECTORY, _MANIFEST_DIRECTORY):
            for scan_directory in (self._directory / name).glob("*/"):
                remove_stale_drafts(scan_directory)

    def _get_manifest_path(self, path: Path) -> Path:
        return self._directory / _MANIFEST_DIRECTORY / path.parent.name / f"{path.name}.json"

    def _hash_record(self, record: Record) -> str:
        return compute_digest(record.to_json(), self._settings)


def _hash_scene(stage: SceneContext, marks: MapAnnotations) -> str:
    return compute_digest(stage.digest.encode(), marks.goals.tobytes(), marks.distractors.tobytes())
