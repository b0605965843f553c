"""The assets of a graph environment: scene meshes, view features and objects."""

import contextlib
import functools
from collections.abc import Collection
from pathlib import Path

import numpy as np

from wayfare.envs.corruption import Corruption
from wayfare.errors import InputError
from wayfare.sim import Scene
from wayfare.sim.graph.features import FeatureFile, ObjectFeatures, compute_sampled_digest
from wayfare.sim.graph.objects import ViewpointObjects
from wayfare.sim.rendering import check_device
from wayfare.sim.scene_cache import SceneCache
from wayfare.tasks import Dataset, Episode, Task
from wayfare.tasks.graph.files import get_graph_route

_NO_OBJECTS = ViewpointObjects()


class SceneAssets:
    """The files behind one environment's panoramas. `exit_stack` closes those that it opens."""

    def __init__(
        self,
        task: Task,
        dataset: Dataset,
        library: SceneCache,
        device: str,
        corruption: Corruption | None,
        exit_stack: contextlib.ExitStack,
    ) -> None:
        assert dataset.graphs
        self.task = task
        self.dataset = dataset
        self.scene_cache = library
        self.device = device
        self.corruption = corruption
        self.files = dataset.graphs
        self.graphs = dataset.graphs.by_scan
        self._exit_stack = exit_stack
        self.first_episodes = {episode.scan: episode for episode in reversed(dataset.episodes)}
        """Each scan's first episode."""
        self._mesh_digests: dict[str, str] = {}
        self._objects: dict[str, ViewpointObjects] = {}
        self._object_features: ObjectFeatures | None = None

    def open_required_files(self, observed: Collection[str], outputs: set[str]) -> None:
        """Open the files that these observations and camera outputs need, so that a missing one is reported early."""
        if "features" in observed or "object_features" in observed:
            self._refuse_corruption()
        if self.files.object_features or "object_features" in observed:
            self._open_object_features()
        if outputs or "panorama" in observed:
            check_device(self.device)
        for episode in self.first_episodes.values() if outputs else ():
            self.require_scene(episode, outputs)
        if "features" in observed or self.files.features_given:
            self._check_features()

    @functools.cached_property
    def view_features(self) -> FeatureFile:
        """The view feature file."""
        self._refuse_corruption()
        feature_file = FeatureFile(_require_single_file(self.files.features, "features"))
        self._exit_stack.callback(feature_file.close)
        return feature_file

    @property
    def object_width(self) -> int:
        """The dimension of object features, or 0 if there are none."""
        return self._object_features.width or 0 if self._object_features else 0

    def read_view_features(self, episode: Episode, key: str) -> np.ndarray:
        """Return the features of the viewpoint `key`, read-only float32 [36, D]. Errors name `episode`."""
        if key not in self.view_features.keys:
            raise InputError(
                f"{self.view_features.path} has no key `{key}`, a viewpoint that episode {episode.key} can reach. "
                "Extract its features, or choose other scenes."
            )
        return self.view_features.read(key)

    def require_scene(self, episode: Episode, outputs: set[str]) -> Scene:
        """Return an episode's scene. Raises InputError if it lacks a mesh that `outputs` require."""
        scene = self.scene_cache.get_scene(self.dataset.scene_paths[episode.scene])
        for output in outputs:
            mesh_path = scene.files.semantic_mesh if output == "semantic" else scene.files.mesh
            if not mesh_path.is_file():
                raise InputError(
                    f"Episode {episode.key} has no mesh to draw views from: {mesh_path} is missing. Add it, or "
                    "use an agent whose `sensors` ask for `features` or for no views."
                )
        return scene

    def get_objects(self, scan: str, node: int) -> ViewpointObjects:
        """Return the objects at a viewpoint: those that have features, or else those that have boxes."""
        key = f"{scan}_{self.graphs[scan].names[node]}"
        if self._object_features:
            return self._object_features.objects(key)
        if key not in self._objects and self.files.boxes:
            self._objects[key] = self.files.boxes.get_objects(key)
        return self._objects.get(key, _NO_OBJECTS)

    def get_mesh_digest(self, episode: Episode) -> str:
        """Return the hash of an episode's mesh, or "" if it has none."""
        if episode.scene not in self._mesh_digests:
            scene = self.scene_cache.get_scene(self.dataset.scene_paths[episode.scene])
            self._mesh_digests[episode.scene] = scene.digest if scene.files.mesh.is_file() else ""
        return self._mesh_digests[episode.scene]

    def get_file_digests(self, observed: Collection[str]) -> dict[str, str]:
        """Return hashes of the files of `features` and of `get_objects`, where they decide results."""
        file_digests = {}
        may_read = not self.corruption and ("features" in observed or "panorama" in observed)
        if may_read and len(self.files.features) == 1:
            file_digests["features"] = compute_sampled_digest(self.files.features[0])
        return file_digests | ({"objects": self._object_features.digest} if self._object_features else {})

    def _open_object_features(self) -> None:
        feature_file = ObjectFeatures(_require_single_file(self.files.object_features, "object_features"))
        self._object_features = feature_file
        self._exit_stack.callback(feature_file.close)
        for scan, episode in self.first_episodes.items():
            if not any(f"{scan}_{name}" in feature_file.keys for name in self.graphs[scan].names):
                raise InputError(
                    f"{feature_file.path} has no key for any viewpoint of episode {episode.key}. "
                    "Check that it is this task's file, or choose other scenes."
                )

    def _refuse_corruption(self) -> None:
        if self.corruption:
            raise InputError("The agent sees precomputed features, which cannot be corrupted. Draw views from meshes.")

    def _check_features(self) -> None:
        checked = {scan: np.zeros(len(graph.names), bool) for scan, graph in self.graphs.items()}
        for episode in self.dataset.episodes:
            graph = self.graphs[episode.scan]
            is_checked = checked[episode.scan]
            start = graph.index[get_graph_route(episode).path[0]]
            if not is_checked[start]:
                reachable = np.isfinite(graph.distances[start])
                is_checked |= reachable
                for node in np.flatnonzero(reachable).tolist():
                    # Reading raises the error for a missing key, and one read per scan checks the array shape.
                    key = f"{episode.scan}_{graph.names[node]}"
                    if key not in self.view_features.keys or node == start:
                        self.read_view_features(episode, key)


def _require_single_file(files: tuple[Path, ...], setting: str) -> Path:
    if len(files) != 1:
        candidates = " and ".join(map(str, files)) or "none"
        raise InputError(
            f"The run needs one file of {setting}, and the data folder has {candidates}. "
            f"Give --{setting.replace('_', '-')}."
        )
    return files[0]
