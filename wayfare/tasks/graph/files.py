"""Locates and loads the graphs, bounding boxes and features of a split on viewpoint graphs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.graph import ViewpointGraph
from wayfare.sim.graph.objects import BoundingBoxIndex
from wayfare.tasks.episodes import Episode, GraphRoute
from wayfare.tasks.registry import Benchmark, GraphRules

CONNECTIVITY_DIRECTORY = "connectivity"
BOX_FILE = "BBoxes.json"

_GRAPH_DIRECTORIES = (
    CONNECTIVITY_DIRECTORY,
    f"R2R/{CONNECTIVITY_DIRECTORY}",
    f"datasets/R2R/{CONNECTIVITY_DIRECTORY}",
    f"datasets/{CONNECTIVITY_DIRECTORY}",
)
_FEATURE_PATTERNS = ("eva_features/mp3d_*.hdf5", "R2R/features/*.hdf5", "datasets/R2R/features/*.hdf5")
_OBJECT_FEATURE_PATTERNS = ("obj_features/{name}_obj_feat", "{NAME}/features/*.hdf5", "datasets/{NAME}/features/*.hdf5")


@dataclass(frozen=True, kw_only=True)
class GraphFiles:
    """A split's graphs, and the related files in its data directory."""

    by_scan: dict[str, ViewpointGraph]
    graph_files: dict[str, Path]
    """By scan: the connectivity file."""
    boxes: BoundingBoxIndex | None
    box_file: Path
    """The actual or expected path of the bounding boxes."""
    features: tuple[Path, ...]
    """The candidate view feature files. They are used only if there is exactly one."""
    features_given: bool
    object_features: tuple[Path, ...]

    @classmethod
    def find(
        cls,
        data: Path,
        episode_file: Path,
        benchmark: Benchmark,
        episodes: Sequence[Episode],
        features: Path | None,
        object_features: Path | None,
    ) -> "GraphFiles":
        """Read the graphs and boxes for `episodes` of `episode_file`. Feature files are located but not opened."""
        graphs: dict[str, ViewpointGraph] = {}
        graph_files: dict[str, Path] = {}
        for episode in episodes:
            if episode.scan not in graphs:
                graph_files[episode.scan] = _find_graph_file(data, episode)
                graphs[episode.scan] = ViewpointGraph.load(graph_files[episode.scan])
        box_files = (episode_file.with_name(name) for name in (BOX_FILE, "BBox"))
        box_file = next((path for path in box_files if path.exists()), None)
        has_objects = benchmark.graph is not None and benchmark.graph.has_objects
        name = benchmark.name
        if object_features and not has_objects:
            raise InputError("Only reverie and soon have objects. Omit object_features.")
        patterns = [pattern.format(name=name, NAME=name.upper()) for pattern in _OBJECT_FEATURE_PATTERNS if has_objects]
        return cls(
            by_scan=graphs,
            graph_files=graph_files,
            boxes=BoundingBoxIndex(box_file, graphs) if box_file and has_objects else None,
            box_file=box_file or episode_file.with_name(BOX_FILE),
            features=(features,) if features else _glob_files(data, _FEATURE_PATTERNS),
            features_given=features is not None,
            object_features=(object_features,) if object_features else _glob_files(data, patterns),
        )

    def get_unavailable_metrics(self, rules: GraphRules) -> dict[str, str]:
        """Return the reason by metric name, for the metrics that require a missing file."""
        reasons: dict[str, str] = {}
        if rules.succeeds_at_ends and not self.boxes:
            reason = f"{self.box_file} is missing, and it says where objects are seen from"
            reasons |= dict.fromkeys(("sr", "spl", "os"), reason)
        if rules.has_objects and not (self.boxes or self.object_features):
            reason = f"there are no objects to choose from, without {self.box_file} or object features"
            reasons |= dict.fromkeys(("rgs", "rgspl"), reason)
        return reasons


def _glob_files(data: Path, patterns: Sequence[str]) -> tuple[Path, ...]:
    return tuple(path for pattern in patterns for path in sorted(data.glob(pattern)) if path.name[0] != ".")


def _find_graph_file(data: Path, episode: Episode) -> Path:
    directories = [data / name for name in _GRAPH_DIRECTORIES if (data / name).is_dir()] or [
        data / CONNECTIVITY_DIRECTORY
    ]
    paths = [directory / f"{episode.scan}_connectivity.json" for directory in directories]
    for path in paths:
        if path.is_file():
            return path
    raise InputError(
        f"Episode {episode.key} has no graph: {paths[0]} is missing. Copy it from the `connectivity` directory of "
        "Matterport3DSimulator, or choose other scenes."
    )


def attach_graph_positions(episodes: Sequence[Episode], files: GraphFiles, episode_file: Path) -> list[Episode]:
    """Validate episodes against their graphs, and return copies with positions and REVERIE's goal viewpoints."""
    has_goals = any(episode.graph and (len(episode.graph.path) > 1 or episode.graph.ends) for episode in episodes)
    fields_by_route: dict[int, dict[str, Any]] = {}
    for episode in episodes:
        if id(episode.graph) not in fields_by_route:
            fields_by_route[id(episode.graph)] = _compute_position_fields(
                episode, files, f"{episode_file}: episode {episode.key}", has_goals
            )
    return [replace(episode, **fields_by_route[id(episode.graph)]) for episode in episodes]


def _compute_position_fields(episode: Episode, files: GraphFiles, source: str, has_goal: bool) -> dict[str, Any]:
    graph = files.by_scan[episode.scan]
    route = get_graph_route(episode)
    if route.object_id and files.boxes:
        route = replace(route, ends=tuple(files.boxes.get_viewpoints(episode.scan, route.object_id)))
        if not route.ends:
            raise InputError(
                f"{source} seeks object {route.object_id}, which {files.box_file} shows from no viewpoint. "
                "Take both files from the same release."
            )
    ends = [name for name in route.ends if name in graph.index]
    for name in (*route.path, *(() if ends else route.ends)):
        if name not in graph.index:
            raise InputError(f"{source} has viewpoint {name}, which its graph lacks. Check the connectivity file.")
    nodes = [graph.index[name] for name in route.path]
    distances = graph.distances[nodes[0]]
    if np.isinf(distances[nodes]).any() or (ends and np.isinf(distances[[graph.index[name] for name in ends]]).all()):
        raise InputError(f"{source} has a goal that is unreachable in its graph. Check the connectivity file.")
    points = [tuple(point) for point in graph.base_positions[nodes].round(5).tolist()]
    half_yaw = -(route.heading or 0) / 2
    return {
        "start_position": points[0],
        "start_rotation": (0.0, math.sin(half_yaw), 0.0, math.cos(half_yaw)),
        "goals": points[-1:] if has_goal else [],
        "reference_path": points if has_goal else None,
        "graph": route,
    }


def get_graph_route(episode: Episode) -> GraphRoute:
    """Return `episode.graph`, or raise `InputError` if it is not a graph episode."""
    if episode.graph is None:
        raise InputError(f"Episode {episode.key} is not on a viewpoint graph. Take episodes from this task's dataset.")
    return episode.graph
