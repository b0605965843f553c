"""Renders frames from records, with any camera, after verifying that their scenes have not changed."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import cachetools
import numpy as np
from numpy.typing import ArrayLike

from wayfare.errors import InputError
from wayfare.runs import read_run
from wayfare.sim import NavMesh, Scene, Sensor
from wayfare.sim.scene_cache import SceneCache
from wayfare.sim.sensors import render_sensors
from wayfare.tasks import Record, Task
from wayfare.tasks.layouts import find_scene
from wayfare.utils.fingerprints import hash_file

MAX_OPEN_SCENES = 12
"""The default of `Footage.open_scenes`."""


class MissingSceneError(InputError):
    """A scene's files are not at the path that the run recorded."""


def resolve_sensor(task: Task, sensor: Sensor | str, source: object) -> Sensor:
    """Look up a sensor of `task` by name, or return a `Sensor` unchanged. Errors name `source`."""
    if not isinstance(sensor, str):
        return sensor
    sensors = {task_sensor.name: task_sensor for task_sensor in task.sensors}
    if sensor not in sensors:
        raise InputError(f"{source} has no sensor {sensor!r}. Pass a `Sensor`, or one of: {', '.join(sensors)}.")
    return sensors[sensor]


class Footage:
    """Renders records in their scenes. It keeps recent scenes open, and can be pickled for data loader workers.

    Args:
        task: The task that the records were made with.
        scene_files: The path of each `Episode.scene`, such as a dataset's `scene_paths`.
        source: What contains the records, for error messages.
        habitat_bakes: The scenes whose navmesh Habitat baked.
        mesh_hashes: The `hash_file` of each scene's mesh during the run, for records that store no mesh digest.
    """

    def __init__(
        self,
        task: Task,
        scene_files: Mapping[str, str | Path],
        source: object = "this run",
        habitat_bakes: Collection[str] = (),
        mesh_hashes: Mapping[str, str] | None = None,
    ) -> None:
        self.task = task
        self._scene_files = dict(scene_files)
        self._source = str(source)
        self._habitat_bakes = set(habitat_bakes)
        self._mesh_hashes = dict(mesh_hashes or {})
        self._library = SceneCache(task.body)
        self._scene_cache = cachetools.LRUCache[Path, Scene](MAX_OPEN_SCENES)
        self._digests: dict[str, dict[str, str]] = {}

    @property
    def open_scenes(self) -> int:
        """The maximum number of scenes that stay open."""
        return int(self._scene_cache.maxsize)

    @open_scenes.setter
    def open_scenes(self, count: int) -> None:
        if count < 1:
            raise InputError(f"open_scenes must be >= 1, got {count}.")
        if count != self.open_scenes:
            self._scene_cache = cachetools.LRUCache[Path, Scene](count)

    @classmethod
    def from_run(cls, folder: str | Path, data: str | Path | None = None) -> Self:
        """Open the scenes of a run or a collection.

        Args:
            folder: The run's directory.
            data: The run's data directory, if it has moved.

        Raises:
            InputError: `folder` contains no run, or `data` is not a directory.
        """
        run_directory = Path(folder).expanduser()
        run = read_run(run_directory)
        scene_files: Mapping[str, str | Path] = run.sources.scene_files
        if data:
            data_directory = Path(data).expanduser()
            if not data_directory.is_dir():
                raise InputError(f"{data_directory} is not a folder. Pass the run's data directory as --data.")
            scene_files = {scene: find_scene(data_directory, scene) for scene in scene_files}
        navmeshes = run.identity["navmeshes"]
        habitat_bakes = [scene for scene, navmesh in navmeshes.items() if navmesh.get("origin") == "habitat"]
        return cls(run.task, scene_files, run_directory, habitat_bakes, run.sources.mesh_digests)

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...], tuple[None, dict[str, int]]]:
        arguments = (self.task, self._scene_files, self._source, self._habitat_bakes, self._mesh_hashes)
        # pickle restores the second element of a state tuple with setattr, which calls the property's setter.
        return type(self), arguments, (None, {"open_scenes": self.open_scenes})

    def frames(
        self,
        record: Record,
        steps: ArrayLike | slice = slice(None),
        sensors: Sequence[Sensor | str] = ("rgb",),
        *,
        yaw: ArrayLike = 0,
        pitch: ArrayLike = 0,
        device: Any = "cpu",
    ) -> dict[str, Any]:
        """Render some of a record's poses.

        Args:
            record: The episode.
            steps: Pose indices. Step t is the observation before `record.actions[t]`.
            sensors: Any cameras, or names of the task's sensors.
            yaw: Degrees added to the left: one value, or one for each step.
            pitch: Degrees added upwards: one value, or one for each step.
            device: Where to render.

        Returns:
            Batched frames by sensor name, as `render_sensors` returns them: arrays, or torch tensors on CUDA.

        Raises:
            InputError: A sensor is unknown, or the scene is missing or has changed.
        """
        return self.render_batch([(record, steps)], sensors, yaw=yaw, pitch=pitch, device=device)

    def render_batch(
        self,
        shots: Sequence[tuple[Record, ArrayLike | slice]],
        sensors: Sequence[Sensor | str] = ("rgb",),
        *,
        yaw: ArrayLike = 0,
        pitch: ArrayLike = 0,
        device: Any = "cpu",
    ) -> dict[str, Any]:
        """Render several (record, steps) pairs, in any scenes, as `frames` does, and concatenate them in order."""
        resolved_sensors = [self.get_sensor(sensor) for sensor in sensors]
        outputs = {sensor.output for sensor in resolved_sensors}
        scenes = []
        pose_batches = [np.zeros((0, 5))]
        for record, steps in shots:
            indices = steps if isinstance(steps, slice) else np.asarray(steps, int)
            record_poses = record.poses[indices].reshape(-1, 5)
            pose_batches.append(record_poses)
            scenes += [self.get_scene(record, outputs)] * len(record_poses)
        poses = np.concatenate(pose_batches)
        poses[:, 3] += np.radians(yaw)
        poses[:, 4] += np.radians(pitch)
        return render_sensors(scenes, poses, resolved_sensors, device)

    def get_sensor(self, sensor: Sensor | str) -> Sensor:
        """Look up a sensor of the task by name, or return a `Sensor` unchanged."""
        return resolve_sensor(self.task, sensor, self._source)

    def get_scene(self, record: Record, outputs: Collection[str] = ("rgb",)) -> Scene:
        """Return a record's scene.

        Raises:
            MissingScene: A file that is needed to render `outputs` does not exist.
            InputError: The mesh or navmesh has changed since the episode was recorded.
        """
        path = self._verify_scene(record, set(outputs))
        if path not in self._scene_cache:
            scene = self._library.get_scene(path)
            # The file may have been replaced since the scene was verified and then evicted.
            verified_digests = self._digests[record.episode.scene]
            if scene.files.mesh.is_file() and scene.digest != verified_digests.get("mesh"):
                raise self._create_changed_error("mesh", record)
            self._scene_cache[path] = scene
        return self._scene_cache[path]

    def get_navmesh(self, record: Record) -> NavMesh:
        """Return the navmesh of a record's scene and body. Raises the same errors as `get_scene`."""
        return self._library.get_navmesh(self._verify_scene(record, set()))

    def _verify_scene(self, record: Record, outputs: set[str]) -> Path:
        """Return the path of a record's scene, after checking that its files exist and are unchanged."""
        episode = record.episode
        path = Path(self._scene_files.get(episode.scene, episode.scene))
        if outputs or episode.scene not in self._digests:
            missing_file = self._library.find_missing_file(path, outputs)
            if missing_file:
                raise MissingSceneError(
                    f"Scene {episode.scan} is no longer at {missing_file}. If the data has moved, pass --data."
                )
        if episode.scene not in self._digests:
            self._digests[episode.scene] = self._compute_digests(episode.scene, path)
        expected_digests = dict(record.scene_digests)
        if "mesh" not in expected_digests and episode.scene in self._mesh_hashes:
            expected_digests["mesh file"] = self._mesh_hashes[episode.scene]
        for component, expected in expected_digests.items():
            if self._digests[episode.scene].get(component, expected) != expected:
                raise self._create_changed_error(component, record)
        return path

    def _compute_digests(self, scene_name: str, path: Path) -> dict[str, str]:
        digests = {}
        scene = self._library.get_scene(path)
        # Rendering records must not require Habitat, so Wayfare's bake substitutes for Habitat's and is not compared.
        if scene_name not in self._habitat_bakes:
            digests["navmesh"] = self._library.get_navmesh(path).digest
        if scene.files.mesh.is_file():
            digests["mesh"] = scene.digest
            if scene_name in self._mesh_hashes:
                digests["mesh file"] = hash_file(scene.files.mesh)
        return digests

    def _create_changed_error(self, component: str, record: Record) -> InputError:
        episode = record.episode
        return InputError(
            f"The {component} of scene {episode.scan} has changed since episode {episode.key} of {self._source} was "
            "recorded. Restore it, or pass the directory that contains the original as --data."
        )
