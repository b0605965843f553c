"""A viewpoint's 36 views, rendered from the scene's mesh or read from a feature file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from wayfare.envs.graph.scene_assets import SceneAssets
from wayfare.envs.types import ImageBatch
from wayfare.errors import InputError
from wayfare.sim import Scene, Sensor
from wayfare.sim.graph import NUM_VIEWS, VIEW_ANGLES
from wayfare.sim.sensors import render_sensors
from wayfare.tasks import Episode
from wayfare.utils.files import compute_digest


class Panorama:
    """The views from one viewpoint, rendered or read lazily.

    `views` are indices in [0, 35], and default to all. On CUDA, frames are torch tensors.
    """

    def __init__(self, assets: SceneAssets, episode: Episode, node: int) -> None:
        self._assets = assets
        self._episode = episode
        self._node = node
        self._graph = assets.graphs[episode.scan]
        self.name = f"{episode.scan}_{self._graph.names[node]}"
        """Its key in files of features."""

    @cached_property
    def key(self) -> str:
        """A cache key that is equal across runs only if the frames are."""
        assets = self._assets
        position = self._graph.base_positions[self._node].tolist()
        cameras = [_get_sensor_key(sensor) for sensor in assets.task.sensors]
        corruption_key = assets.corruption.cache_key if assets.corruption else "None"
        render_inputs = assets.get_mesh_digest(self._episode), position, cameras, corruption_key
        return f"{self.name}_{compute_digest(repr(render_inputs).encode())[:16]}"

    def rgb(self, views: ArrayLike | None = None) -> ImageBatch:
        """Return uint8 [V, H, W, 3]."""
        return self._render_views("rgb", views)

    def depth(self, views: ArrayLike | None = None) -> ImageBatch:
        """Return float32 [V, H, W, 1], after the task's `DepthRange`."""
        return self._render_views("depth", views)

    def features(self) -> np.ndarray:
        """Return read-only float32 [36, D]."""
        return self._assets.read_view_features(self._episode, self.name)

    def get_scene(self, outputs: set[str]) -> Scene:
        """Return the scene. Raises InputError if it lacks a mesh that `outputs` require."""
        return self._assets.require_scene(self._episode, outputs)

    def _render_views(self, output: str, views: ArrayLike | None) -> ImageBatch:
        sensor = next((candidate for candidate in self._assets.task.sensors if candidate.output == output), None)
        view_indices = np.arange(NUM_VIEWS) if views is None else np.asarray(views).reshape(-1)
        if (
            sensor is None
            or view_indices.dtype.kind not in "iu"
            or not ((view_indices >= 0) & (view_indices < NUM_VIEWS)).all()
        ):
            raise InputError(
                f"Views {view_indices.tolist()} have no {output}. Give 0 to 35, in a task with that camera."
            )
        return render_panoramas([self], view_indices[None], [replace(sensor, name=output)])[output][0]


def _get_sensor_key(sensor: Sensor) -> tuple[object, ...]:
    key = sensor.camera, sensor.height, sensor.yaw, sensor.depth_range
    # Stored keys stay valid for a mount that has only a height and a yaw.
    return (*key, sensor.mount) if sensor.forward or sensor.left or sensor.pitch or sensor.roll else key


def render_panoramas(
    panoramas: Sequence[Panorama], views: np.ndarray, sensors: Sequence[Sensor], clean: bool = False
) -> dict[str, ImageBatch]:
    """Return frames [N, V, H, W, C] by sensor name, for `views` [N, V] of some panoramas of one environment."""
    assets = panoramas[0]._assets
    panorama_count, view_count = views.shape
    scenes = [panorama.get_scene({sensor.output for sensor in sensors}) for panorama in panoramas]
    positions = np.array([panorama._graph.base_positions[panorama._node] for panorama in panoramas])
    poses = np.hstack([positions.repeat(view_count, 0), VIEW_ANGLES[views.ravel()]])
    frames = render_sensors([scene for scene in scenes for _ in range(view_count)], poses, sensors, assets.device)
    if assets.corruption and not clean:
        # Seed by viewpoint rather than by episode, so that a view is deterministic and can be cached.
        viewpoint_seeds = [int(compute_digest(panorama.name.encode())[:15], 16) for panorama in panoramas]
        seeds = [(seed, view) for seed, row in zip(viewpoint_seeds, views.tolist(), strict=True) for view in row]
        for sensor in sensors:
            if sensor.output == "rgb":
                frames[sensor.name] = assets.corruption.apply(frames[sensor.name], seeds)
    return {name: values.reshape(panorama_count, view_count, *values.shape[1:]) for name, values in frames.items()}
