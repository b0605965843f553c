"""Builds the record of a trajectory on a viewpoint graph, and computes the benchmarks' metrics."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wayfare.actions import STOP, WAYPOINT
from wayfare.sim.angles import wrap_angle
from wayfare.sim.graph import ViewpointGraph
from wayfare.tasks.episodes import Episode, GraphRoute
from wayfare.tasks.graph.files import get_graph_route
from wayfare.tasks.metrics import add_extra_metrics
from wayfare.tasks.presets import Task
from wayfare.tasks.records import GraphTrajectory, Record

_LENGTH_TOLERANCE = 1e-9


def to_soon_direction(yaw: float, pitch: float) -> tuple[float, float]:
    """Convert a yaw and pitch to SOON's convention: (heading, elevation + pi) / (2 pi)."""
    return float(-yaw % math.tau / math.tau), float((pitch + math.pi) / math.tau)


def is_target(route: GraphRoute, viewpoint: str, object_id: str, direction: tuple[float, float] | None) -> bool:
    """Return whether the selected object is the target: by id in REVERIE, and by direction in SOON."""
    if not route.outlines:
        return bool(object_id) and object_id == route.object_id
    if direction is None or viewpoint not in route.ends:
        return False
    import shapely  # Slow to import, and only SOON needs it.

    corners = (np.array(route.outlines[route.ends.index(viewpoint)]) + np.array([0, math.pi])) / math.tau
    return bool(shapely.contains_xy(shapely.Polygon(corners), *direction))


def has_arrived(task: Task, route: GraphRoute, graph: ViewpointGraph, node: int, radius: float) -> bool:
    """Return whether `node` is a goal: in REVERIE if the object is visible from it, or else if within `radius`."""
    if task.graph_rules.succeeds_at_ends:
        return graph.names[node] in route.ends
    return bool(graph.distances[node, graph.index[route.path[-1]]] < radius)


def get_goal_nodes(route: GraphRoute, graph: ViewpointGraph) -> list[int]:
    """Return the node indices of `route.ends`, omitting viewpoints that are not in `graph`."""
    return [graph.index[name] for name in route.ends if name in graph.index]


def build_graph_record(
    episode: Episode, graph: ViewpointGraph, walk: GraphTrajectory, orientations: ArrayLike, status: Any, **fields: Any
) -> Record:
    """Return the record of `walk`, without metrics. `orientations` is the [N, 2] yaw and pitch at its viewpoints."""
    nodes = [graph.index[name] for name in walk.viewpoints]
    route = get_graph_route(episode)
    poses = np.hstack([graph.base_positions[nodes], orientations]).astype(np.float32)
    rows = list(range(len(nodes)))
    actions = [WAYPOINT] * (len(nodes) - 1)
    if status == "stopped":
        # STOP is an action, and repeats the last pose.
        rows.append(-1)
        actions.append(STOP)
    distances = graph.distances[graph.index[route.path[-1]], nodes] if episode.goals else np.full(len(nodes), np.inf)
    moves = np.diff(graph.base_positions[nodes], axis=0)
    turns = wrap_angle(np.arctan2(-moves[:, 0], -moves[:, 2]) - poses[:-1, 3])
    return Record(
        episode=episode,
        status=status,
        actions=np.array(actions, np.int8),
        poses=poses[rows],
        distances=distances[rows].astype(np.float32),
        collided=np.zeros(len(rows) - 1, bool),
        waypoints=dict(enumerate(zip(np.hypot(*moves.T[::2]).round(4).tolist(), turns.round(4).tolist(), strict=True))),
        scene_digests={"graph": graph.digest},
        walk=walk,
        **fields,
    )


def compute_graph_metrics(
    task: Task, record: Record, graph: ViewpointGraph, unavailable: Collection[str] = ()
) -> dict[str, float]:
    """Compute, store and return `record.metrics`. The final viewpoint is scored whether or not the agent stopped."""
    assert record.walk
    nodes = [graph.index[name] for name in record.walk.viewpoints]
    record.metrics = {}
    if record.episode.goals:
        record.metrics = _compute_goal_metrics(task, get_graph_route(record.episode), graph, nodes)
        if task.graph_rules.compute_metrics:
            record.metrics |= task.graph_rules.compute_metrics(record, graph)
    metrics = record.metrics | {"path_length": graph.compute_path_length(nodes), "steps": record.walk.steps}
    record.metrics = {name: value for name, value in metrics.items() if name not in unavailable}
    return add_extra_metrics(task, record)


def _compute_goal_metrics(
    task: Task, route: GraphRoute, graph: ViewpointGraph, nodes: Sequence[int]
) -> dict[str, float]:
    success = float(has_arrived(task, route, graph, nodes[-1], task.success_distance))
    return {
        "sr": success,
        "spl": success * _compute_efficiency(route, graph, nodes),
        "os": float(any(has_arrived(task, route, graph, node, task.oracle_distance) for node in nodes)),
        "ne": float(graph.distances[nodes[-1], graph.index[route.path[-1]]]),
    }


def _compute_efficiency(route: GraphRoute, graph: ViewpointGraph, nodes: Sequence[int]) -> float:
    # The leaderboards use the shortest path, which differs from the reference path for a few R2R routes.
    shortest = float(graph.distances[graph.index[route.path[0]], graph.index[route.path[-1]]])
    length = graph.compute_path_length(nodes)
    return shortest / length if length > shortest + _LENGTH_TOLERANCE else 1.0


def compute_grounding(record: Record, graph: ViewpointGraph) -> dict[str, float]:
    """Return the RGS and RGSPL of REVERIE and SOON."""
    walk = record.walk
    assert walk
    route = get_graph_route(record.episode)
    success = float(is_target(route, walk.viewpoints[-1], walk.object_id, walk.pointing))
    nodes = [graph.index[name] for name in walk.viewpoints]
    return {"rgs": success, "rgspl": success * _compute_efficiency(route, graph, nodes)}


def compute_goal_progress(record: Record, graph: ViewpointGraph) -> dict[str, float]:
    """Return CVDN's GP: the meters by which the trajectory reduced the distance to the goal room."""
    assert record.walk
    route = get_graph_route(record.episode)
    ends = get_goal_nodes(route, graph)
    if not ends:
        return {}
    start_node = graph.index[route.path[0]]
    final_node = graph.index[record.walk.viewpoints[-1]]
    return {"gp": float(graph.distances[start_node, ends].min() - graph.distances[final_node, ends].min())}
