"""`write_videos`: renders a run's episodes from their records, in parallel."""

import concurrent.futures
import itertools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from wayfare.envs.config import to_name_tuple
from wayfare.errors import InputError
from wayfare.runs import read_records
from wayfare.sim.renderer.cpu import get_thread_count
from wayfare.speaker.config import require_continuous_task
from wayfare.tasks import Episode, Record
from wayfare.utils.progress import ProgressBar, get_console
from wayfare.utils.terminal import escape_line
from wayfare.viz.encoding import encode_draft
from wayfare.viz.frames import HEIGHT, WIDTH, VideoComposer, get_display_sensor
from wayfare.viz.noise import RecordedNoise
from wayfare.viz.scene_context import MapAnnotations, RunContext, SceneContext
from wayfare.viz.text import find_missing_font_support
from wayfare.viz.video_store import FORMATS, VideoOptions, VideoStore, get_video_path

_MAX_WORKERS = 8
_MIN_FPS = 1
_MAX_FPS = 50
_POLL_INTERVAL = 0.2
"""Seconds. A signal that is delivered to a worker thread is handled only when the main thread wakes."""


def match_episode_names(episode: Episode, requested: Sequence[str]) -> set[str]:
    """Return the ids and `scan/id` keys in `requested` that refer to `episode`."""
    return {episode.id, episode.key}.intersection(requested)


def write_videos(
    run: str | Path,
    episodes: Sequence[str] = (),
    *,
    failures: bool = False,
    limit: int | None = None,
    format: Literal["mp4", "gif"] = "mp4",
    depth: bool = False,
    cues: bool = False,
    corruption: str | None = None,
    fps: float = 6,
    overwrite: bool = False,
    data: str | Path | None = None,
    quiet: bool = False,
) -> list[Path]:
    """Write videos into a run's directory.

    An existing video is reused if it was rendered from the same record, scene and options.

    Args:
        run: The run's directory.
        episodes: Episode ids, or `scan/id` where ids repeat. By default all episodes.
        failures: Select only episodes that did not succeed.
        limit: The maximum number of videos.
        format: The file format.
        depth: Add a depth inset to the view.
        cues: Overlay the speaker's trajectory prompts on the view.
        corruption: The run's own corruption function, as `module:name`, to show it. Built-in ones are always shown.
        fps: Actions per second, from 1 to 50.
        overwrite: Render videos again even if they are up to date.
        data: The run's data directory, if it has moved.
        quiet: Show no progress or notes.

    Returns:
        The paths of the selected episodes' videos.

    Raises:
        InputError: An option is out of range, an episode is unknown, or a scene is missing or has changed.
    """
    if format not in FORMATS:
        raise InputError(f"format must be mp4 or gif, got {format!r}.")
    if not _MIN_FPS <= fps <= _MAX_FPS:
        raise InputError(f"fps must be from {_MIN_FPS} to {_MAX_FPS}, got {fps}.")
    if limit is not None and limit < 1:
        raise InputError(f"limit must be >= 1, got {limit}.")
    stages = RunContext(run, data)
    if cues:
        require_continuous_task(stages.task)
        sensor = get_display_sensor(stages.task)
        if not sensor.camera.is_pinhole:
            raise InputError(f"cues requires a pinhole camera, got {sensor.camera.projection!r}. Omit --cues.")
    noise = RecordedNoise(stages.task, stages.identity, corruption)
    writer = _VideoWriter(stages, VideoOptions(depth=depth, cues=cues, fps=float(fps), noise=noise.cache_key), noise)
    writer.store.remove_stale_drafts()
    selection = _Selection()
    for record in _select_records(stages, [str(name) for name in to_name_tuple(episodes)], failures, limit):
        episode = record.episode
        path = get_video_path(stages.directory, episode, format)
        selection.paths[episode.key] = path
        # This also refuses a changed scene, before any video is written.
        stage = stages.get_scene_context(record)
        if not stage.scene:
            selection.notes.add(f"Scene {episode.scan} has no mesh, so its videos show only the map.")
        dialog_text = "".join(turn.question + turn.answer for turn in record.dialog)
        selection.notes |= find_missing_font_support(episode.instruction + dialog_text)
        if overwrite or not writer.is_up_to_date(path, record, stage):
            selection.pending_paths[episode.key] = path
    reused_count = len(selection.paths) - len(selection.pending_paths)
    if reused_count:
        selection.notes.add(f"Reusing {reused_count} videos that are up to date. --overwrite renders them again.")
    if not quiet:
        for note in sorted(selection.notes):
            get_console(stderr=True).print(escape_line(note))
    writer.write_all(selection.pending_paths, quiet)
    return list(selection.paths.values())


@dataclass
class _Selection:
    """Video paths by episode key, the subset that must be rendered, and notes for the user."""

    paths: dict[str, Path] = field(default_factory=dict)
    pending_paths: dict[str, Path] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)


def _select_records(stages: RunContext, requested: list[str], failures: bool, limit: int | None) -> Iterator[Record]:
    """Yield the selected records. Raises `InputError` at the end if a name in `requested` matched no episode."""
    unmatched = set(requested)
    selected_count = 0
    for record in read_records(stages.directory):
        matching_names = match_episode_names(record.episode, requested)
        unmatched -= matching_names
        is_failure = record.metrics.get("sr") == 0
        if (matching_names or not requested) and (is_failure or not failures) and selected_count != limit:
            selected_count += 1
            yield record
        if selected_count == limit and not unmatched:
            break
    if unmatched:
        raise InputError(
            f"{stages.directory} has no finished episode {', '.join(sorted(unmatched))}. "
            "Its progress.json lists the finished episodes."
        )


class _VideoWriter:
    """Renders and encodes the videos of one run with fixed options."""

    def __init__(self, stages: RunContext, options: VideoOptions, noise: RecordedNoise) -> None:
        self._noise = noise
        self.store = VideoStore(stages)
        self._stages = stages
        self._options = options
        self._cancelled = threading.Event()

    def is_up_to_date(self, path: Path, record: Record, stage: SceneContext) -> bool:
        """Return whether `path` was rendered from the same record, scene and options."""
        if not path.is_file():
            return False
        video = self.store.validate_file(path, record, stage, self._stages.get_annotations(record, stage))
        return bool(video and video.manifest and video.manifest.options == self._options)

    def write_all(self, paths: dict[str, Path], quiet: bool) -> None:
        """Write the video of each episode key in `paths`."""
        stages = self._stages
        records = (record for record in read_records(stages.directory) if record.episode.key in paths)
        # Threads suffice, because the renderer, OpenCV and ffmpeg run without the GIL.
        worker_count = min(get_thread_count(), _MAX_WORKERS)
        pool = concurrent.futures.ThreadPoolExecutor(worker_count)
        with ProgressBar("Videos", len(paths), not quiet) as meter:
            pending: set[concurrent.futures.Future[None]] = set()

            def wait_for_pending(max_pending: int) -> None:
                while len(pending) > max_pending:
                    for future in concurrent.futures.wait(pending, _POLL_INTERVAL, "FIRST_COMPLETED").done:
                        pending.remove(future)
                        future.result()
                        meter.advance()

            try:
                for record in itertools.islice(records, len(paths)):
                    stage = stages.get_scene_context(record)
                    marks = stages.get_annotations(record, stage)
                    pending.add(pool.submit(self._write_video, paths[record.episode.key], record, stage, marks))
                    wait_for_pending(worker_count)
                wait_for_pending(0)
            finally:
                self._cancelled.set()
                pool.shutdown(cancel_futures=True)

    def _write_video(self, path: Path, record: Record, stage: SceneContext, marks: MapAnnotations) -> None:
        options = self._options
        identity = self._stages.identity
        task = self._stages.task
        composer = VideoComposer(
            task,
            stage,
            record,
            f"{identity['agent']} · {task.name}",
            options.depth,
            options.cues,
            marks=marks,
            privileges=identity["privileges"],
            noise=self._noise,
        )
        manifest = self.store.create_manifest(record, stage, marks, options)
        frames = self._repeat_frames(composer, manifest.pose_frames)
        with encode_draft(path, frames, (WIDTH, HEIGHT), options.fps) as draft_path:
            self.store.commit_draft(draft_path, path, manifest)

    def _repeat_frames(self, composer: VideoComposer, pose_frames: list[int]) -> Iterator[np.ndarray]:
        """Repeat each frame for its duration, and append the index of each pose's first frame to `pose_frames`."""
        frame_count = 0
        for frame in composer.iter_frames():
            if self._cancelled.is_set():
                raise concurrent.futures.CancelledError
            if frame.pose_index == len(pose_frames):
                pose_frames.append(frame_count)
            repeat_count = max(round(frame.min_duration * self._options.fps), 1)
            frame_count += repeat_count
            yield from itertools.repeat(frame.image, repeat_count)
