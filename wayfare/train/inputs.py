"""Fingerprints of what a training run reads. A run resumes only if they are unchanged, or with `allow_changes`."""

import contextlib
import dataclasses
import glob
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import orjson

from wayfare.checkpoints import RESUME_STATE, Checkpoint, list_checkpoints
from wayfare.data.demonstrations.trajectories import RenderedTrajectory, Trajectory
from wayfare.data.footage import Footage
from wayfare.envs import EnvConfig
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.corruption import Corruption, CustomCorruption
from wayfare.envs.observation_registry import REGISTERED_TERMS, CheckedReader
from wayfare.errors import InputError
from wayfare.runs.provenance import serialize_task
from wayfare.sim import Scene
from wayfare.tasks import PRESETS, Dataset, Record
from wayfare.train.config import TrainConfig
from wayfare.utils.files import compute_digest
from wayfare.utils.fingerprints import (
    Fingerprint,
    find_named_path,
    fingerprint_files,
    fingerprint_options,
    fingerprint_path,
    fingerprint_source,
)

MAX_HASHED_FRAMES = 4096
"""A source with more image files than this is compared by an evenly spaced sample of them. It may hold millions."""


def fingerprint_config(config: TrainConfig) -> Fingerprint:
    """Hash a user's own task, and the files, directories and datasets that a user's own config fields name."""
    built_in_names = {
        field.name
        for base in type(config).__mro__
        if base.__module__.startswith("wayfare.") and dataclasses.is_dataclass(base)
        for field in dataclasses.fields(base)
    }
    fingerprint = fingerprint_source(config)
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if isinstance(value, EnvConfig):
            fingerprint |= _fingerprint_custom_task(value) | _fingerprint_custom_noise(value)
        if field.name in built_in_names or field.name in config.FREE:
            continue
        for label, leaf in _iter_leaves(field.name, value):
            if isinstance(leaf, EnvConfig):
                # The trainer may use the settings for a task alone, and then its dataset need not exist.
                with contextlib.suppress(InputError):
                    fingerprint |= fingerprint_dataset(label, build_dataset(leaf, build_task(leaf)))
            elif (path := find_named_path(leaf)) and not path.resolve().is_relative_to(config.out.resolve()):
                fingerprint |= fingerprint_options(label, leaf, [config.out])
    return fingerprint


def list_input_paths(config: TrainConfig) -> list[Path]:
    """Return the existing paths that the settings name, which `overwrite` must not delete."""
    settings = config.get_identity()
    paths = [path for _, leaf in _iter_leaves("", settings) if (path := find_named_path(leaf))]
    # A training directory stands for its newest checkpoint. "." and the like name `out` only by accident.
    directories = (path for path in paths if path.is_dir() and path.name)
    return paths + [checkpoint for directory in directories for checkpoint in list_checkpoints(directory)]


def fingerprint_checkpoint(checkpoint: Checkpoint | None) -> Fingerprint:
    """Hash the model files of the checkpoint that training starts from."""
    if checkpoint is None:
        return {}
    return fingerprint_path("init_checkpoint", checkpoint.folder, [checkpoint.folder / RESUME_STATE])


def fingerprint_dataset(label: str, dataset: Dataset) -> Fingerprint:
    """Hash a dataset's episodes, ground truth, scene summaries, graphs, precomputed features and scenes."""
    fingerprint = {f"{label} {name}": content_hash for name, content_hash in dataset.file_digests.items()}
    fingerprint |= fingerprint_files(dataset.list_scene_files())
    if graphs := dataset.graphs:
        for kind, candidates in (("view features", graphs.features), ("object features", graphs.object_features)):
            # Features are used only if exactly one file could supply them.
            if len(candidates) == 1 and candidates[0].exists():
                fingerprint |= fingerprint_path(f"{kind} {candidates[0].name}", candidates[0])
    for name, path in dataset.scene_paths.items():
        fingerprint |= _fingerprint_scene(name, Scene.load(path, mesh=False))
    return fingerprint


def fingerprint_demonstrations(label: str, trajectories: Sequence[Trajectory]) -> Fingerprint:
    """Hash the actions, poses and text of demonstrations, and the scenes or image files that supply their frames."""
    parts: list[bytes] = []
    for trajectory in trajectories:
        dialog = [tuple(turn) for turn in trajectory.dialog]
        text = orjson.dumps([trajectory.key, trajectory.instruction, dialog], option=orjson.OPT_SERIALIZE_NUMPY)
        parts += [text, trajectory.actions.tobytes(), trajectory.poses.tobytes()]
    fingerprint = {label: compute_digest(*parts)}
    rendered_trajectories = (trajectory for trajectory in trajectories if isinstance(trajectory, RenderedTrajectory))
    fingerprint |= fingerprint_recorded_scenes(
        (trajectory.footage, trajectory.record) for trajectory in rendered_trajectories
    )
    if stored_trajectories := [
        trajectory for trajectory in trajectories if not isinstance(trajectory, RenderedTrajectory)
    ]:
        fingerprint[f"images of {label}"] = compute_digest(*_iter_frame_hashes(stored_trajectories))
    return fingerprint


def fingerprint_recorded_scenes(records: Iterable[tuple[Footage, Record]]) -> Fingerprint:
    """Hash each scene in which one of the records is rendered."""
    record_by_scene = {record.episode.scene: (footage, record) for footage, record in records}
    fingerprint: Fingerprint = {}
    for name, (footage, record) in record_by_scene.items():
        fingerprint |= _fingerprint_scene(name, footage.get_scene(record, ()))
    return fingerprint


def select_frame_indices(frame_count: int) -> list[int]:
    """Return the indices of the frames to hash: all, or `MAX_HASHED_FRAMES` evenly spaced ones."""
    return np.linspace(0, frame_count - 1, min(frame_count, MAX_HASHED_FRAMES)).round().astype(int).tolist()


def _iter_frame_hashes(trajectories: Sequence[Trajectory]) -> Iterator[bytes]:
    starts = np.cumsum([0, *map(len, trajectories)])
    for frame_index in select_frame_indices(int(starts[-1])):
        index = int(np.searchsorted(starts, frame_index, side="right")) - 1
        frame = trajectories[index].frames([frame_index - starts[index]])["rgb"]
        yield compute_digest(frame.tobytes()).encode()


def _fingerprint_scene(name: str, scene: Scene) -> Fingerprint:
    navmesh = scene.files.navmesh
    navmeshes = [navmesh, *sorted(navmesh.parent.glob(f"{glob.escape(navmesh.stem)}.*.navmesh"))]
    fingerprint = fingerprint_files({f"navmesh {path.name} of {name}": path for path in navmeshes if path.is_file()})
    if scene.files.mesh.is_file():
        fingerprint[f"mesh {name}"] = scene.digest
    return fingerprint


def _fingerprint_custom_task(env: EnvConfig) -> Fingerprint:
    if isinstance(env.task, str) and env.task in PRESETS:
        return {}
    task = build_task(env)
    readers = [term.read for name, term in REGISTERED_TERMS.items() if name in task.observations]
    functions = [reader.function for reader in readers if isinstance(reader, CheckedReader)]
    task_hash = compute_digest(orjson.dumps(serialize_task(task)))
    return {f"task {task.name}": task_hash} | fingerprint_source(*task.extra_metrics, *functions)


def _fingerprint_custom_noise(env: EnvConfig) -> Fingerprint:
    corruption = Corruption.from_name(env.corruption) if env.corruption else None
    fingerprint = corruption.fingerprint if isinstance(corruption, CustomCorruption) else {}
    if path := env.noise.depth_distortion_file:
        fingerprint = fingerprint | fingerprint_path("depth distortion file", path.expanduser())
    return fingerprint


def _iter_leaves(label: str, value: object) -> Iterator[tuple[str, object]]:
    """Yield the values in nested dataclasses, dicts and sequences, with their key paths. An `EnvConfig` is a leaf."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type | EnvConfig):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_leaves(f"{label}.{key}", item)
    else:
        yield label, value
