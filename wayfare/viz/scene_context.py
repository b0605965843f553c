"""The scenes of a run's records, with their floors, floor plans and annotated objects."""

import contextlib
import functools
import io
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cachetools
import numpy as np
from numpy.typing import ArrayLike

from wayfare.data.footage import Footage, MissingSceneError
from wayfare.errors import InputError
from wayfare.language.scene_facts import SceneFacts
from wayfare.runs import read_run
from wayfare.sim import NavMesh, Scene
from wayfare.sim.graph import ViewpointGraph
from wayfare.sim.renderer.model import MODEL_VERSION
from wayfare.tasks import Episode, Record
from wayfare.tasks.graph.files import GraphFiles
from wayfare.tasks.layouts import SUMMARY_DIRECTORY
from wayfare.utils.cache import get_cached_file
from wayfare.utils.files import compute_digest
from wayfare.viz.floor_plans import PLAN_VERSION, FloorPlan, find_floor_heights, render_floor_plan
from wayfare.viz.outcomes import get_success_radius

__all__ = ["MapAnnotations", "MissingSceneError", "RunContext", "SceneContext", "build_map_annotations"]

_MAX_OPEN_SCENES = 32
_MAX_CACHED_ANNOTATIONS = 256
"""Records from many workers interleave more scenes than can stay open, and annotations are slow to read."""
_POINT_TARGET_HALF_EXTENT = 0.15
"""Half the side, in meters, of the box that is drawn for a target with no bounds."""

type CategoryBoxes = dict[str, dict[str, np.ndarray]]
"""For each object id, the boxes [2, 3] of all objects of the same category, by id."""


class MapAnnotations(NamedTuple):
    """An episode's ground-truth map annotations, in the world frame."""

    reference: np.ndarray
    """[N, 3]: the dataset's reference path, or else the shortest path to the goal stored in the record."""
    goals: np.ndarray
    """[N, 3]. In REVERIE, the viewpoints from which the target is visible."""
    targets: np.ndarray
    """[N, 2, 3]: boxes, each as its minimum and maximum corner."""
    distractors: np.ndarray
    """[N, 2, 3]: boxes of the other objects of the targets' category."""


class SceneContext:
    """One scene's geometry. `scene` is None if it has a navmesh but no mesh."""

    def __init__(self, scene: Scene, navmesh: NavMesh, load_category_boxes: Callable[[], CategoryBoxes]) -> None:
        self.scene = scene if scene.files.mesh.is_file() else None
        self.navmesh = navmesh
        self.floors = find_floor_heights(navmesh)
        self.digest = compute_digest(f"{navmesh.digest} {self.scene and self.scene.digest}".encode())
        """A content hash of the navmesh and the mesh."""
        self._load_category_boxes = load_category_boxes
        self._floor_boundaries = (self.floors[1:] + self.floors[:-1]) / 2

    def find_nearest_floor(self, heights: ArrayLike) -> np.ndarray:
        """Return the index of the nearest floor for each height of the agent's base."""
        return self._floor_boundaries.searchsorted(heights)

    def find_floor_below(self, boxes: np.ndarray) -> np.ndarray:
        """Return the index of the floor below each of `boxes` [N, 2, 3]."""
        return self.floors[1:].searchsorted(boxes[:, :, 1].mean(1) + 0.25)

    def get_floor_plan(self, floor_index: int) -> FloorPlan:
        """Return a floor plan, which is cached on disk by the content of the scene."""

        def render_plan() -> bytes:
            buffer = io.BytesIO()
            np.savez_compressed(buffer, **vars(render_floor_plan(self.navmesh, self.scene, self.floors, floor_index)))
            return buffer.getvalue()

        file_name = f"{self.digest}-{floor_index}-{PLAN_VERSION}-{MODEL_VERSION}.npz"
        with np.load(get_cached_file("plans", file_name, render_plan)) as arrays:
            return FloorPlan(**arrays)

    def get_same_category_boxes(self, object_id: str) -> dict[str, np.ndarray]:
        """Return the boxes [2, 3], by id, of all objects in the category of `object_id`, including that object."""
        return self._load_category_boxes().get(object_id, {})


def _read_category_boxes(summary_directory: Path | None, scene: Scene) -> CategoryBoxes:
    facts = SceneFacts.from_scene(scene, summary_directory)
    boxes_by_category: CategoryBoxes = defaultdict(dict)
    for object_id, scene_object in facts.objects.items():
        boxes_by_category[scene_object.category][object_id] = scene_object.bounds
    return {object_id: boxes_by_category[scene_object.category] for object_id, scene_object in facts.objects.items()}


def build_map_annotations(
    record: Record, stage: SceneContext | None, goals: np.ndarray | None = None
) -> MapAnnotations:
    """Return an episode's map annotations. `goals` [N, 3] replaces the episode's own.

    If `stage` is None, only the annotations that the record itself stores are returned.
    """
    episode = record.episode
    targets = episode.targets or []
    reference: ArrayLike = episode.reference_path or []
    if stage and episode.goals and not episode.reference_path:
        reference = stage.navmesh.path(episode.start_position, episode.goals[0])
    point_box = [[-_POINT_TARGET_HALF_EXTENT], [_POINT_TARGET_HALF_EXTENT]]
    target_boxes = [target.bounds or np.add(target.position, point_box) for target in targets]
    target_ids = {target.id for target in targets}
    category_boxes = stage.get_same_category_boxes(targets[0].id) if stage and targets else {}
    distractor_boxes = [box for object_id, box in category_boxes.items() if object_id not in target_ids]
    return MapAnnotations(
        np.array(reference, float).reshape(-1, 3),
        np.array(episode.goals if goals is None else goals, float).reshape(-1, 3),
        np.array(target_boxes, float).reshape(-1, 2, 3),
        np.array(distractor_boxes, float).reshape(-1, 2, 3),
    )


class RunContext:
    """A run's settings and scenes. `data` is the run's data directory, if it has moved. Not thread-safe."""

    def __init__(self, run_directory: str | Path, data: str | Path | None = None) -> None:
        self.directory = Path(run_directory).expanduser()
        self._moved_data = Path(data).expanduser() if data else None
        run = read_run(self.directory)
        self.identity = run.identity
        self.task = run.task
        self._sources = run.sources
        self.footage = Footage.from_run(self.directory, data)
        self._open_scenes = cachetools.LRUCache[str, SceneContext](_MAX_OPEN_SCENES)
        self._category_boxes = cachetools.LRUCache[str, CategoryBoxes](_MAX_CACHED_ANNOTATIONS)
        self._graphs = cachetools.LRUCache[str, ViewpointGraph | None](_MAX_CACHED_ANNOTATIONS)

    def get_scene_context(self, record: Record) -> SceneContext:
        """Return a record's scene.

        Raises:
            MissingScene: The scene's files do not exist.
            InputError: The mesh or navmesh has changed since the episode was recorded.
        """
        episode = record.episode
        try:
            navmesh = self.footage.get_navmesh(record)
        except MissingSceneError:
            if not self.task.on_graph:
                raise
            raise MissingSceneError(
                f"Scan {episode.scan} has a graph and no mesh, so it cannot be rendered. Put the mesh at "
                f"scene_datasets/{episode.scene} in the data directory, or view the paths with `wayfare report`."
            ) from None
        if episode.scene not in self._open_scenes:
            scene = self.footage.get_scene(record, ())
            load_boxes = functools.partial(self._load_category_boxes, episode, scene)
            self._open_scenes[episode.scene] = SceneContext(scene, navmesh, load_boxes)
        return self._open_scenes[episode.scene]

    def get_annotations(self, record: Record, stage: SceneContext | None) -> MapAnnotations:
        """Return an episode's map annotations, with the goals that the task's success rule uses."""
        if get_success_radius(self.task) is None:
            return build_map_annotations(record, stage, self._locate_goal_viewpoints(record))
        return build_map_annotations(record, stage)

    def _locate_goal_viewpoints(self, record: Record) -> np.ndarray:
        """Return the positions [N, 3] of the viewpoints from which REVERIE's target is visible.

        Without the run's connectivity file, only those on the reference path or the agent's path can be located.
        """
        episode = record.episode
        assert episode.graph and record.walk
        graph = self._load_graph(episode)
        positions: dict[str, ArrayLike] = dict(zip(record.walk.viewpoints, record.poses[:, :3], strict=False))
        positions.update(zip(episode.graph.path, episode.reference_path or (), strict=False))
        if graph and graph.digest == record.scene_digests.get("graph"):
            positions.update(zip(graph.names, graph.base_positions, strict=True))
        return np.array([positions[name] for name in episode.graph.ends if name in positions])

    def _load_graph(self, episode: Episode) -> ViewpointGraph | None:
        if episode.scan not in self._graphs:
            data = self._moved_data or Path(self._sources.data)
            self._graphs[episode.scan] = None
            # A report does not require the data directory.
            with contextlib.suppress(InputError):
                files = GraphFiles.find(data, data / "episodes.json", self.task.benchmark, [episode], None, None)
                self._graphs[episode.scan] = files.by_scan[episode.scan]
        return self._graphs[episode.scan]

    def _load_category_boxes(self, episode: Episode, scene: Scene) -> CategoryBoxes:
        if episode.scene not in self._category_boxes:
            self._category_boxes[episode.scene] = _read_category_boxes(self._find_summary(episode.scan), scene)
        return self._category_boxes[episode.scene]

    def _find_summary(self, scan: str) -> Path | None:
        stored_directory = self._sources.summary_folders.get(scan)
        if not stored_directory:
            return None
        return self._moved_data / SUMMARY_DIRECTORY / scan if self._moved_data else Path(stored_directory)
