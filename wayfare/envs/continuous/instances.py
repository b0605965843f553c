"""Ground-truth perception, a privileged observation: the visible instances and their attributes, but not the goal."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wayfare.envs.base import BaseEnvironment
from wayfare.errors import InputError
from wayfare.language.scene_facts import SceneFacts
from wayfare.sim import Camera, Scene, render

_MIN_WIDTH = 128
_MIN_IOU = 0.25


class InstanceAnnotation(NamedTuple):
    """An object's annotation: from the scene summary if there is one, or else its Matterport3D mpcat40 category."""

    category: str
    attributes: Mapping[str, str]
    """Those known of `color`, `texture`, `material`, `shape`, `placement`, `kind` and `room`."""


class VisibleInstances(NamedTuple):
    """The instances in one frame. They are numbered per frame, in row-major order of first appearance."""

    labels: np.ndarray
    """int16 [h, w]: indices into `things`. It has the depth camera's view, at down to 128 pixels wide."""
    things: tuple[InstanceAnnotation, ...]


_UNANNOTATED = InstanceAnnotation("", {})


def observe_instances(env: BaseEnvironment, slots: np.ndarray) -> tuple[VisibleInstances, ...]:
    """Return the visible instances of each slot."""
    sensor = next((candidate for candidate in env.task.sensors if candidate.output == "depth"), None)
    if sensor is None:
        raise InputError(f"{env.task.name} has no depth camera, whose view `instances` shows. Add one.")
    episodes = [env.episodes[slot] for slot in slots.tolist()]
    scenes = [env.scene_cache.get_scene(env.scene_paths[episode.scene]) for episode in episodes]
    poses = sensor.compute_camera_poses([env.pose(slot) for slot in slots.tolist()])
    frames = render(scenes, _downscale_camera(sensor.camera), poses, outputs=["semantic"]).semantic
    instances = []
    for frame, scene, episode in zip(frames, scenes, episodes, strict=True):
        annotations = _load_annotations(
            env.scene_paths[episode.scene], env.dataset.summary_folders.get(episode.scan), scene.digest
        )
        flat = frame.ravel()
        ids = list(dict.fromkeys(flat[np.flatnonzero(np.diff(flat, prepend=-1))].tolist()))
        label_by_id = np.zeros(max(ids) + 1, np.int16)
        label_by_id[ids] = range(len(ids))
        instances.append(
            VisibleInstances(
                label_by_id[frame], tuple(annotations.get(semantic_id, _UNANNOTATED) for semantic_id in ids)
            )
        )
    return tuple(instances)


def _downscale_camera(camera: Camera) -> Camera:
    """Downscale a camera by an odd factor, so that each pixel center coincides with a full-resolution one."""
    factors = range(1, max(camera.width // _MIN_WIDTH, 1) + 1, 2)
    factor = max(candidate for candidate in factors if camera.width % candidate == camera.height % candidate == 0)
    return replace(camera, width=camera.width // factor, height=camera.height // factor)


@functools.lru_cache(64)
def _load_annotations(scene_path: Path, summary: Path | None, _digest: str) -> dict[int, InstanceAnnotation]:
    """Return a scene's annotations by semantic id. Id 0 also marks holes in the mesh, so it is omitted."""
    house = Scene.load(scene_path, mesh=False).house
    house_facts = SceneFacts.from_house(house)
    objects = [house_object for house_object in house.objects if house_object.index]
    facts = SceneFacts.load(summary) if summary else SceneFacts()
    summary_objects = list(facts.objects.values())
    annotations = {}
    for house_object in objects:
        category = house_object.category.replace("_", " ")
        match = house_facts.objects.get(str(house_object.index))
        if summary_objects:
            # A summary uses different ids, so objects are matched by box overlap.
            ious = _compute_ious(house_object.bounds, facts.boxes)
            match = summary_objects[ious.argmax()] if ious.max() >= _MIN_IOU else match
            category = match.category if match else category
        attributes = (
            match.attributes | {"kind": match.kind, "room": match.room.name if match.room else ""} if match else {}
        )
        annotations[house_object.index] = InstanceAnnotation(
            category, {name: value for name, value in attributes.items() if value}
        )
    return annotations


def _compute_ious(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the IoU of `box` [2, 3] with each of `boxes` [N, 2, 3], all padded by 2 cm."""
    intersection = (np.minimum(box[1], boxes[:, 1]) - np.maximum(box[0], boxes[:, 0]) + 0.02).clip(min=0).prod(1)
    return intersection / ((box[1] - box[0] + 0.02).prod() + (boxes[:, 1] - boxes[:, 0] + 0.02).prod(1) - intersection)
