"""Builds the task and the dataset that an `EnvConfig` describes. A config subclass may register its own builder."""

from dataclasses import replace
from functools import singledispatch
from pathlib import Path
from typing import Any

from wayfare.envs.config import EnvConfig, to_name_tuple
from wayfare.envs.noise_config import NoiseConfig
from wayfare.errors import InputError
from wayfare.plugins import import_object
from wayfare.tasks import PRESETS, Dataset, Task, load_dataset


@singledispatch
def build_task(config: EnvConfig) -> Task:
    """Return the task with the config's overrides applied."""
    task = _resolve_task(config.task)
    navmesh_overrides = _drop_none(
        agent_height=config.agent_height, agent_radius=config.agent_radius, sliding=config.sliding
    )
    navmesh_overrides |= _drop_none(panorama=config.panorama or None, waypoints=config.waypoints or None)
    navmesh_overrides |= _drop_none(velocity=config.velocity or None, teleport=config.teleport or None)
    if task.on_graph and navmesh_overrides:
        raise InputError(
            f"{task.name} is on viewpoint graphs, where {', '.join(navmesh_overrides)} cannot apply. Omit that."
        )
    if not isinstance(config.noise, NoiseConfig):
        raise InputError(f"noise must be a wayfare.envs.NoiseConfig, got {config.noise!r:.80}.")
    if task.on_graph and (sources := config.noise.list_active_sources()):
        raise InputError(f"{task.name} is on viewpoint graphs, where noise.{sources[0]} cannot apply. Omit that.")
    task = task.with_panorama() if config.panorama else task
    task = task.with_waypoints() if config.waypoints else task
    task = task.with_velocity_control() if config.velocity else task
    task = task.with_teleport() if config.teleport else task
    width, height = config.resolution or (None, None)
    task = task.with_camera(
        width=width,
        height=height,
        hfov=config.hfov,
        projection=config.projection,
        mount_height=config.camera_height,
        mount_pitch=config.camera_pitch,
    )
    task = task.with_body(**_drop_none(height=config.agent_height, radius=config.agent_radius, sliding=config.sliding))
    languages = None if config.languages is None else to_name_tuple(config.languages)
    return replace(
        task, **_drop_none(max_steps=config.max_steps, languages=languages, dialog_budget=config.dialog_budget)
    )


@singledispatch
def build_dataset(config: EnvConfig, task: Task) -> Dataset:
    """Load the selected episodes."""
    files = _drop_none(
        episode_file=config.episode_file,
        ground_truth_file=config.ground_truth_file,
        features=config.features,
        object_features=config.object_features,
    )
    return load_dataset(
        task,
        Path(config.data).expanduser(),
        config.split,
        scenes=to_name_tuple(config.scenes),
        limit=config.limit,
        roles=to_name_tuple(config.roles),
        **{name: Path(path).expanduser() for name, path in files.items()},
    )


def _resolve_task(reference: str | Task) -> Task:
    task = (
        (PRESETS.get(reference) or import_object(reference, "task", PRESETS))
        if isinstance(reference, str)
        else reference
    )
    if not isinstance(task, Task):
        raise InputError(f"task {reference!r} is not a Task. Derive one from wayfare.tasks.PRESETS.")
    return task


def _drop_none(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
