"""Runs all stages for one video."""

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import joblib
import msgspec

from wayfare.data.tours.camera_path import stitch_camera_path
from wayfare.data.tours.captioner import Captioner
from wayfare.data.tours.captions import Caption
from wayfare.data.tours.config import TourConfig
from wayfare.data.tours.merging import Reconstruction, merge_reconstructions, select_consistent_parts, split_overlapping
from wayfare.data.tours.perception_models import PerceptionModels
from wayfare.data.tours.report import VIDEO_REPORT_FILE, ShotReport, VideoCounts, VideoOutcome, VideoReport
from wayfare.data.tours.shots import get_image_paths, sample_frames, split_shots
from wayfare.data.tours.stage_cache import StageCache
from wayfare.data.tours.text_generation import TrajectoryAnnotator
from wayfare.data.tours.trajectories import TRAJECTORIES_FILE, VERSION
from wayfare.data.tours.turns import find_routes, find_turns
from wayfare.models.chat.client import ChatClient
from wayfare.models.model_files import is_model_enabled
from wayfare.utils.files import write_atomically
from wayfare.utils.output_directory import remove_stale_drafts
from wayfare.utils.signals import initialize_child


class VideoJob:
    """Converts one video to trajectories. Only one clip's images or points are in memory at a time."""

    def __init__(
        self, video: Path, directory: Path, config: TourConfig, models: PerceptionModels, chat: ChatClient | None
    ) -> None:
        self.directory = directory
        self.config = config
        for subdirectory in (directory, directory / "frames"):
            remove_stale_drafts(subdirectory)
        self._frames = sample_frames(video, directory, config)
        self._motions = [frame.motion for frame in self._frames]
        self._counts = VideoCounts(frames=len(self._frames))
        self._captioner = Captioner(directory, self._frames, config, models)
        self._annotator = TrajectoryAnnotator(directory, config, chat)
        self._clip_stage: StageCache[str, list[Reconstruction]] = StageCache(
            directory, "clips", config.fov, list[Reconstruction], not config.quiet
        )

    def run(self, source: str) -> None:
        """Run the stages that are not cached, and write the video's trajectories and report."""
        shots = []
        captions = []
        for shot in split_shots(self._frames, self.config):
            shot_report, shot_captions = self._process_shot(shot)
            shots.append(shot_report)
            captions += shot_captions
        counts = self._counts
        trajectories = self._annotator.trajectories
        counts.refused_texts = self._annotator.rejected_text_count
        counts.descriptions = len(trajectories.descriptions)
        counts.actions = len(trajectories.actions)
        counts.explicit_actions = sum(action.has_geometry for action in trajectories.actions)
        outcome = VideoOutcome(source, self.directory.name, counts)
        report = VideoReport(VERSION, outcome, self.config.fps, self.get_label_sources(), shots, captions)
        write_atomically(self.directory / VIDEO_REPORT_FILE, msgspec.json.encode(report))
        write_atomically(self.directory / TRAJECTORIES_FILE, msgspec.json.encode(trajectories))

    def get_label_sources(self) -> dict[str, str]:
        """Return the source of each type of label."""
        config = self.config
        points = "the reconstruction's points" if config.reconstruct else "none"
        return {
            "rooms": config.scorer or "none",
            "objects": config.detector or "none",
            "depth bands": config.depth if is_model_enabled(config.depth) else points,
            "words": config.writer.model or "templates",
            "poses": "pycolmap" if config.reconstruct else "none",
            "scale": f"a walking speed of {config.speed:g} m/s",
        }

    def reconstruct_clips(self, clips: Sequence[range]) -> list[list[Reconstruction]]:
        """Return the reconstructions of each clip."""
        from wayfare.data.tours.reconstruction import reconstruct_clip

        clips_by_name = {f"{clip.start:06d}-{clip[-1]:06d}-{self._clip_stage.key}": clip for clip in clips}

        def compute(names: list[str]) -> Iterable[list[Reconstruction]]:
            directory = self.directory
            fov = self.config.fov
            delayed_reconstruct = joblib.delayed(reconstruct_clip)
            calls = (
                delayed_reconstruct(get_image_paths(directory, clips_by_name[name]), directory / "clips" / name, fov)
                for name in names
            )
            worker_count = min(self.config.workers, len(names))
            parallel = joblib.Parallel(
                worker_count, return_as="generator", initializer=initialize_child, initargs=(os.getpid(),)
            )
            return parallel(calls)

        return self._clip_stage.get_or_compute(list(clips_by_name), compute)

    def _process_shot(self, shot: range) -> tuple[ShotReport, list[Caption]]:
        config = self.config
        # Perception runs first, so that a model loading error is raised before the slow reconstruction.
        rooms = self._captioner.classify_rooms(shot)
        boxes = self._captioner.detect_boxes(shot)
        clips = split_overlapping(
            shot, config.seconds_to_frames(config.clip_seconds), config.seconds_to_frames(config.overlap_seconds)
        )
        clip_reconstructions = self.reconstruct_clips(clips) if config.reconstruct else [[] for _ in clips]
        clip_parts = [
            [
                part
                for reconstruction in reconstructions
                for part in select_consistent_parts(reconstruction, self._motions, config.fov)
            ]
            for reconstructions in clip_reconstructions
        ]
        parts = list(itertools.chain(*clip_parts))
        captions = self._captioner.build_captions(shot, rooms, boxes, parts)
        merged = merge_reconstructions(parts)
        camera_path = stitch_camera_path(shot, self._motions, merged, config)
        turns = find_turns(camera_path, config)
        self._annotator.add_descriptions(camera_path, captions)
        self._annotator.add_action_trajectories(camera_path, find_routes(camera_path, turns, config), captions, rooms)
        self._counts += VideoCounts(
            usable=len(shot),
            registered=sum(len(reconstruction.cameras) for reconstruction in merged),
            shots=1,
            clips=len(clips),
            failed_clips=clip_parts.count([]),
            pieces=len(merged),
            turns=len(turns),
        )
        poses = [tuple(pose) for pose in camera_path.poses.round(4).tolist()]
        return ShotReport(
            shot.start, poses, camera_path.pieces.tolist(), [(shot[turn.peak], turn.angle) for turn in turns]
        ), captions
