"""The last stage: generates the text of one video's trajectories."""

import bisect
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from wayfare.data.tours import templates
from wayfare.data.tours.camera_path import CameraPath
from wayfare.data.tours.captions import Caption
from wayfare.data.tours.config import TourConfig
from wayfare.data.tours.merging import split_overlapping
from wayfare.data.tours.migrations import get_legacy_writer_key
from wayfare.data.tours.stage_cache import StageCache
from wayfare.data.tours.trajectories import (
    VERSION,
    ActionTrajectory,
    DescriptionTrajectory,
    TourDecision,
    VideoTrajectories,
)
from wayfare.data.tours.turns import TourRoute
from wayfare.models.chat.client import ChatClient
from wayfare.utils.files import compute_digest

_MAX_CAPTION_OFFSET_SECONDS = 1.0
"""A path's view reuses the objects of a captioned frame within this time, if their headings are similar."""
_MAX_CAPTION_YAW_DIFFERENCE = np.radians(30)


class TrajectoryAnnotator:
    """Accumulates a video's `trajectories`. Without `chat`, their text comes from templates."""

    def __init__(self, directory: Path, config: TourConfig, chat: ChatClient | None) -> None:
        self._video = directory.name
        self._config = config
        self._chat = chat
        settings = [chat.identity, chat.fingerprint] if chat else None
        legacy_settings = get_legacy_writer_key(config.writer, chat) if chat else None
        self._text_stage: StageCache[str, str] = StageCache(
            directory, "texts", settings, str, not config.quiet, legacy_settings
        )
        self.trajectories = VideoTrajectories(VERSION, [], [])
        self.rejected_text_count = 0

    def add_descriptions(self, camera_path: CameraPath, captions: list[Caption]) -> None:
        """Add the descriptions of a shot."""
        size = self._config.description_views
        descriptions = []
        step_lists = []
        for window in split_overlapping(range(len(captions)), size, size // 3) if len(captions) > 1 else ():
            window_captions = captions[window.start : window.stop]
            indices = [caption.frame - camera_path.shot.start for caption in window_captions]
            views = camera_path.build_views(indices, camera_path.is_registered(indices))
            descriptions.append(
                DescriptionTrajectory(f"{self._video}/description/{window_captions[0].frame}", self._video, views, "")
            )
            step_lists.append(templates.build_captioned_steps(camera_path, indices, window_captions))
        texts = self._generate_texts(
            "description", [description.id for description in descriptions], step_lists, templates.format_description
        )
        for description, steps, text in zip(descriptions, step_lists, texts, strict=True):
            self.trajectories.descriptions.append(replace(description, text=text))
            if rooms := templates.format_room_sequence(steps):
                self.trajectories.descriptions.append(
                    replace(description, id=f"{description.id}/rooms", text=rooms, kind="video_desc_roomloc")
                )

    def add_action_trajectories(
        self, camera_path: CameraPath, routes: list[TourRoute], captions: list[Caption], rooms: list[str]
    ) -> None:
        """Add an action trajectory for each of a shot's routes. `rooms` has one label per frame."""

        def get_caption(index: int) -> Caption:
            frame = camera_path.shot[index]
            max_offset = self._config.seconds_to_frames(_MAX_CAPTION_OFFSET_SECONDS)
            first = bisect.bisect_left(captions, frame - max_offset, key=lambda caption: caption.frame)
            for nearby_caption in captions[first : first + 2]:
                yaw_difference = (
                    camera_path.poses[nearby_caption.frame - camera_path.shot.start, 3] - camera_path.poses[index, 3]
                )
                if (
                    abs(nearby_caption.frame - frame) <= max_offset
                    and abs(yaw_difference) < _MAX_CAPTION_YAW_DIFFERENCE
                ):
                    return Caption(frame, rooms[index], nearby_caption.objects)
            return Caption(frame, rooms[index], [])

        trajectory_ids = [f"{self._video}/action/{camera_path.shot[route.path[0]]}" for route in routes]
        step_lists = [
            templates.build_captioned_steps(camera_path, route.path, [get_caption(index) for index in route.path])
            for route in routes
        ]
        for trajectory_id, route, text in zip(
            trajectory_ids,
            routes,
            self._generate_texts("instruction", trajectory_ids, step_lists, templates.format_instruction),
            strict=True,
        ):
            decisions = tuple(
                TourDecision(step, camera_path.build_views(negatives, route.is_registered))
                for step, negatives in enumerate(route.negatives)
                if negatives
            )
            path = camera_path.build_views(route.path, route.is_registered)
            self.trajectories.actions.append(ActionTrajectory(trajectory_id, self._video, path, text, decisions))

    def _generate_texts(
        self,
        text_type: str,
        trajectory_ids: list[str],
        step_lists: list[list[templates.CaptionedStep]],
        template: Callable[..., str],
    ) -> list[str]:
        rngs = (
            np.random.default_rng([self._config.seed, zlib.crc32(trajectory_id.encode())])
            for trajectory_id in trajectory_ids
        )
        texts = list(map(template, step_lists, rngs))
        chat = self._chat
        if chat is None:
            return texts
        prompts = [templates.build_prompt(text_type, item) for item in step_lists]
        keys = [compute_digest(msgspec.json.encode(item)) for item in prompts]
        prompts_by_key = dict(zip(keys, prompts, strict=True))

        def compute(missing_keys: list[str]) -> Iterable[str]:
            replies = [chat.submit(prompts_by_key[key]) for key in missing_keys]
            return (" ".join(reply.result().split()) for reply in replies)

        for index, reply in enumerate(self._text_stage.get_or_compute(keys, compute)):
            if templates.has_hallucination(
                reply, prompts[index][-1]["content"], self._config.rooms, self._config.objects
            ):
                self.rejected_text_count += 1
            else:
                texts[index] = reply
        return texts
