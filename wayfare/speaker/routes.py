"""The routes that a speaker describes: the interface, and the routes of a dataset or a run."""

import functools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wayfare.data.footage import Footage
from wayfare.errors import InputError
from wayfare.runs import RolloutConfig, read_records, read_run, roll_out
from wayfare.runs.episode_filters import get_route_key, restrict_dataset, sample_episodes
from wayfare.sim import Camera, Sensor
from wayfare.speaker.compression import RouteMotion
from wayfare.speaker.config import ViewConfig, require_continuous_task
from wayfare.speaker.trajectory_prompts import METRIC_DEPTH_RANGE
from wayfare.tasks import Dataset, Episode, Record, Task
from wayfare.utils.files import compute_digest

THUMBNAIL_CAMERA = Camera(16, 16, 90)


class RouteViews(NamedTuple):
    """N images along a route, and the geometry needed to draw trajectory prompts on their front views."""

    images: np.ndarray
    """uint8 [N, H, 3 W, 3]"""
    camera: Camera
    """The camera of the front view, which is centered in each image."""
    camera_poses: np.ndarray
    """[N, 5]: the poses of that camera."""
    depths: np.ndarray | None
    """[N, h, w]: the front view's depth, in meters."""


class SpeakerRoute(ABC):
    """A trajectory of T actions whose views can be rendered."""

    key: str
    poses: np.ndarray
    """[T + 1, 5]: the base's x, y and z, then yaw and pitch."""
    references: Sequence[str] = ()
    """The reference instructions."""

    @property
    @abstractmethod
    def motion(self) -> RouteMotion:
        """The distance and turn of each action."""

    @abstractmethod
    def render_views(self, indices: list[int], view: ViewConfig) -> RouteViews:
        """Return the keyframe images at the pose indices `indices`."""

    @abstractmethod
    def render_thumbnails(self, indices: list[int]) -> np.ndarray:
        """Return low-resolution front views at the pose indices `indices`: uint8 [N, h, w, 3]."""


class RecordedRoute(SpeakerRoute):
    """A record that is rendered in its scene. `episodes` are the dataset's episodes that share this route."""

    def __init__(self, record: Record, footage: Footage, episodes: Sequence[Episode] = ()) -> None:
        self.record = record
        self.footage = footage
        self.episodes = episodes
        self.key = record.episode.key
        self.poses = record.poses
        self.references = [episode.instruction for episode in episodes if episode.instruction.strip()]

    @property
    def motion(self) -> RouteMotion:
        try:
            return RouteMotion.from_poses(self.record.actions, self.poses)
        except InputError as error:
            raise InputError(f"Episode {self.key}: {error}") from None

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the mesh, poses and actions, which determine the keyframes."""
        mesh_digest = self.footage.get_scene(self.record).digest
        return compute_digest(mesh_digest.encode(), self.poses.tobytes(), self.record.actions.tobytes())

    def render_views(self, indices: list[int], view: ViewConfig) -> RouteViews:
        front = Sensor(
            name="front", output="rgb", camera=view.camera, height=view.camera_height, depth_range=METRIC_DEPTH_RANGE
        )
        left = replace(front, name="left", yaw=view.hfov)
        right = replace(front, name="right", yaw=-view.hfov)
        frames = self._render_level_frames(indices, [left, front, right, replace(front, name="depth", output="depth")])
        camera_poses = self.poses[indices] * (1, 1, 1, 1, 0) + (0, view.camera_height, 0, 0, 0)
        images = np.concatenate([frames[name] for name in ("left", "front", "right")], axis=2)
        return RouteViews(images, view.camera, camera_poses, frames["depth"][..., 0])

    def render_thumbnails(self, indices: list[int]) -> np.ndarray:
        return self._render_level_frames(indices, [Sensor(name="rgb", output="rgb", camera=THUMBNAIL_CAMERA)])["rgb"]

    def _render_level_frames(self, indices: list[int], sensors: list[Sensor]) -> dict[str, np.ndarray]:
        return self.footage.frames(self.record, indices, sensors, pitch=-np.degrees(self.poses[indices, 4]))


def sample_routes(dataset: Dataset, count: int | None, seed: int) -> Dataset:
    """Restrict a dataset to all episodes of `count` routes, sampled from all scenes. None selects every route."""
    if count is None:
        return dataset
    episode_by_route = {get_route_key(episode): episode for episode in dataset.episodes}
    route_keys = {get_route_key(episode) for episode in sample_episodes(list(episode_by_route.values()), count, seed)}
    return restrict_dataset(dataset, [episode for episode in dataset.episodes if get_route_key(episode) in route_keys])


def load_dataset_routes(task: Task, dataset: Dataset, quiet: bool = True) -> list[RecordedRoute]:
    """Roll out each route once, in dataset order: by replay if the ground truth fits the body, else by the expert."""
    require_continuous_task(task)
    episodes_by_route = defaultdict(list)
    for episode in dataset.episodes:
        # Each RxR follower episode has its own ground-truth path.
        follower_key = episode.key if episode.role == "follower" else None
        episodes_by_route[get_route_key(episode), episode.start_position, episode.start_rotation, follower_key].append(
            episode
        )
    first_episodes = [episodes[0] for episodes in episodes_by_route.values()]
    can_replay = task.body.turn == task.benchmark.layout.truth_turn and all(
        episode.truth and episode.truth.actions for episode in first_episodes
    )
    config = RolloutConfig(task=task, agent="replay" if can_replay else "expert", quiet=quiet)  # type: ignore[arg-type]
    records = {
        record.episode.key: record for record in roll_out(config, dataset=restrict_dataset(dataset, first_episodes))
    }
    footage = Footage(task, dataset.scene_paths)
    return [RecordedRoute(records[episodes[0].key], footage, episodes) for episodes in episodes_by_route.values()]


def load_run_routes(run_directory: Path, data: Path | None = None) -> list[RecordedRoute]:
    """Return a run's trajectories. They have no references, because the agent may not have followed its instruction."""
    require_continuous_task(read_run(run_directory).task)
    footage = Footage.from_run(run_directory, data)
    records = sorted(read_records(run_directory), key=lambda record: (record.episode.scene, record.episode.key))
    return [RecordedRoute(record, footage) for record in records]


def get_front_view_slices(images: np.ndarray, camera: Camera) -> tuple[slice, slice]:
    """Return the row and column slices of the front view, which is centered in images [N, H, W, 3]."""
    top = (images.shape[1] - camera.height) // 2
    left = (images.shape[2] - camera.width) // 2
    return slice(top, top + camera.height), slice(left, left + camera.width)
