"""Processes a list of videos into one output directory."""

import contextlib
import importlib
import re
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from wayfare.data.tours.config import TourConfig
from wayfare.data.tours.job import VideoJob
from wayfare.data.tours.perception_models import PerceptionModels
from wayfare.data.tours.report import (
    SUMMARY_FILE,
    VIDEO_REPORT_FILE,
    ToursSummary,
    VideoCounts,
    VideoOutcome,
    VideoReport,
)
from wayfare.data.tours.trajectories import MANIFEST_FILE, TRAJECTORIES_FILE, VERSION
from wayfare.data.video.decoding import list_images
from wayfare.errors import EpisodeError, InputError
from wayfare.models.chat.client import ChatClient, open_chat
from wayfare.plugins import require_extra
from wayfare.utils.files import compute_digest
from wayfare.utils.fingerprints import Fingerprint, compute_sha256, hash_fingerprint
from wayfare.utils.output_directory import lock_output_directory, read_input_versions, write_json
from wayfare.utils.terminal import escape_surrogates
from wayfare.utils.versioning import read_versioned

_OUTPUT_PATTERNS = (
    "videos/*-" + "[0-9a-f]" * 8,
    SUMMARY_FILE,
    "index.html",
    "style.css",
)


def make_tours(config: TourConfig, on_reuse: Callable[[str], object] | None = None) -> ToursSummary:
    """Process each video as far as it has not been. One that fails is named in the summary, and the others go on.

    Args:
        config: The videos and the settings.
        on_reuse: Called with the path of each video that has stored stages to resume from.

    Raises:
        InputError: The output directory was begun with another `fps` or `side`, or a model's weights have changed.
    """
    if config.reconstruct:
        _import_pycolmap()
    models = PerceptionModels(config)
    failures = []
    with contextlib.ExitStack() as stack:
        chat = stack.enter_context(contextlib.closing(open_chat(config.writer))) if config.writer.model else None
        stack.enter_context(lock_tours_directory(config, _fingerprint_models(config, models, chat)))
        finished = [report.outcome for report in read_video_reports(config.out)]
        for video in config.videos:
            source = escape_surrogates(str(video))
            try:
                directory = config.out / "videos" / get_video_name(video)
                _check_video_unchanged(source, directory, finished)
                if on_reuse and any(directory.glob("stages/*.jsonl")):
                    on_reuse(source)
                VideoJob(video, directory, config, models, chat).run(source)
            except (InputError, EpisodeError) as error:
                failures.append(VideoOutcome(source, error=escape_surrogates(str(error))))
        return write_tours_summary(config.out, failures)


def _import_pycolmap() -> None:
    """Import pycolmap, whose logging library replaces the SIGTERM handler with one that skips all cleanup."""
    handler = signal.getsignal(signal.SIGTERM)
    with require_extra("tours"):
        importlib.import_module("pycolmap")
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _fingerprint_models(config: TourConfig, models: PerceptionModels, chat: ChatClient | None) -> Fingerprint:
    """Hash each model under a label that holds its name, so that choosing another model is not a change."""
    fingerprint = {f"{role} {getattr(config, role)}": value for role, value in models.model_hashes.items()}
    if chat:
        fingerprint[f"writer {config.writer.model}"] = hash_fingerprint(chat.fingerprint)
    return fingerprint


def _check_video_unchanged(source: str, directory: Path, finished: list[VideoOutcome]) -> None:
    """Refuse a video whose path was finished with other content, since the directory would then hold both."""
    stored_names = [outcome.name for outcome in finished if outcome.source == source]
    if stored_names and directory.name not in stored_names:
        stored_directory = directory.with_name(stored_names[0])
        raise InputError(
            f"{source} has changed since {stored_directory} was made from it. Delete that directory to replace it, "
            "rename the video to keep both, or add --overwrite to start every video again."
        )


def lock_tours_directory(config: TourConfig, fingerprint: Fingerprint) -> contextlib.AbstractContextManager:
    """Lock the output directory. `fps`, `side` and the weights behind a model's name cannot change within it."""
    versions = [] if config.overwrite else read_input_versions(config.out)
    stored = (versions[-1].fingerprint if versions else None) or {}
    only_adds_models = all(stored.get(label, value) == value for label, value in fingerprint.items())
    return lock_output_directory(
        config.out / MANIFEST_FILE,
        {"version": VERSION, "fps": config.fps, "side": config.side},
        "set of tours",
        fingerprint=stored | fingerprint,
        count_completed=lambda: len(list(config.out.glob(f"videos/*/{TRAJECTORIES_FILE}"))),
        allow_changes=config.allow_changes or only_adds_models,
        overwrite=config.overwrite,
        outputs=_OUTPUT_PATTERNS,
        inputs=config.videos,
    )


def write_tours_summary(directory: Path, failures: list[VideoOutcome]) -> ToursSummary:
    """Write and return the summary of an output directory."""
    finished = [report.outcome for report in read_video_reports(directory)]
    summary = ToursSummary(VERSION, sum((outcome.counts for outcome in finished), VideoCounts()), finished + failures)
    write_json(directory / SUMMARY_FILE, msgspec.to_builtins(summary))
    return summary


def read_video_reports(directory: Path) -> Iterator[VideoReport]:
    """Yield the report of each finished video."""
    for path in sorted(directory.glob(f"videos/*/{TRAJECTORIES_FILE}")):
        yield read_versioned(path.with_name(VIDEO_REPORT_FILE), VideoReport)


def get_video_name(video: Path) -> str:
    """Return a name made of the video's file stem and content hash, which is unique and survives a move."""
    hashes = []
    try:
        if not (video.is_dir() or video.is_file()):
            raise InputError(f"{video} is not a file or a directory. Check the path.")
        for path in list_images(video) if video.is_dir() else [video]:
            hashes.append(bytes.fromhex(compute_sha256(path)))
    except OSError as error:
        raise InputError(f"{error.filename or video} cannot be read: {error.strerror}. Check the path.") from None
    stem = re.sub(r"\W+", "_", video.absolute().stem).strip("_")[:50]
    return f"{stem or 'video'}-{compute_digest(*hashes)[:8]}"
