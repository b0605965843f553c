"""Scores external prediction files for graph tasks: the leaderboards' formats, and DUET's nested viewpoint lists."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from wayfare.errors import InputError
from wayfare.sim.angles import to_spherical, wrap_angle
from wayfare.sim.graph import ViewpointGraph
from wayfare.tasks.continuous.readers import Id, Number
from wayfare.tasks.datasets import Dataset
from wayfare.tasks.episodes import Episode
from wayfare.tasks.graph.files import get_graph_route
from wayfare.tasks.graph.metrics import build_graph_record, compute_graph_metrics
from wayfare.tasks.graph.readers import parse_items
from wayfare.tasks.predictions import ScoredPredictions, match_predictions, unwrap_scalar
from wayfare.tasks.presets import Task
from wayfare.tasks.records import GraphTrajectory, Record
from wayfare.utils.files import convert_json

_UNSET = msgspec.UNSET


class _SoonTrajectory(msgspec.Struct):
    """SOON's `trajectory`."""

    path: list[object]
    obj_heading: list[Number | None] | Number | msgspec.UnsetType | None = _UNSET
    obj_elevation: list[Number | None] | Number | None = None


class _Prediction(msgspec.Struct):
    trajectory: list[object] | _SoonTrajectory
    instr_id: Id | None = None
    inst_idx: Id | None = None
    object_id: Id | msgspec.UnsetType | None = msgspec.field(default=_UNSET, name="predObjId")
    pred_objid: Id | msgspec.UnsetType | None = _UNSET

    def __post_init__(self) -> None:
        if self.instr_id is None and self.inst_idx is None:
            raise ValueError("Object has no `instr_id`")


class _ParsedPrediction(NamedTuple):
    steps: list[object]
    object_fields: dict[str, Any] | None
    """The object fields of the graph trajectory, or None for a navigation-only prediction."""


def score_graph_predictions(content: bytes, path: Path, task: Task, dataset: Dataset) -> ScoredPredictions:
    """Return the scored record of each of a dataset's episodes."""
    assert dataset.graphs
    stored: list[_Prediction] = parse_items(content, _Prediction, path)
    names = [item.inst_idx if item.inst_idx is not None else item.instr_id for item in stored]
    rules = task.graph_rules
    leaderboard_ids = rules.get_leaderboard_ids(dataset.episodes) if rules.get_leaderboard_ids else {}
    predictions, ignored = match_predictions(
        zip(names, stored, strict=True),
        dataset.episodes,
        path,
        lambda episode: [episode.id, leaderboard_ids.get(episode.id, episode.id)],
    )
    sources = [f"{path}: episode {episode.key}" for episode in dataset.episodes]
    parsed_predictions = [
        _parse_prediction(prediction, task, source) for prediction, source in zip(predictions, sources, strict=True)
    ]
    unavailable = {name: reason for name, reason in dataset.unavailable.items() if name not in ("rgs", "rgspl")}
    if rules.has_objects and all(parsed.object_fields is None for parsed in parsed_predictions):
        unavailable |= dict.fromkeys(("rgs", "rgspl"), "the predictions name no objects")
    records = []
    for episode, parsed, source in zip(dataset.episodes, parsed_predictions, sources, strict=True):
        graph = dataset.graphs.by_scan[episode.scan]
        records.append(_build_record(episode, graph, parsed, source))
        compute_graph_metrics(task, records[-1], graph, unavailable)
    return ScoredPredictions(records, ignored, replace(dataset, unavailable=unavailable), [])


def _parse_prediction(prediction: _Prediction, task: Task, source: str) -> _ParsedPrediction:
    steps = prediction.trajectory
    if isinstance(steps, list) and len(steps) == 1 and isinstance(steps[0], dict):
        steps = convert_json(steps[0], _SoonTrajectory, f"{source}, `trajectory`")
    if isinstance(steps, _SoonTrajectory):
        if steps.obj_heading is _UNSET:
            return _ParsedPrediction(steps.path, None)
        angles = [unwrap_scalar(steps.obj_heading), unwrap_scalar(steps.obj_elevation)]
        if any(not 0 <= item <= 1 for item in angles if item is not None):
            raise InputError(
                f"{source} has `obj_heading` and `obj_elevation` {angles}. Expected heading / 2 pi and "
                "(elevation + pi) / 2 pi, both in [0, 1]."
            )
        return _ParsedPrediction(steps.path, {} if None in angles else {"pointing": tuple(angles)})
    object_ids = [item for item in (prediction.object_id, prediction.pred_objid) if item is not _UNSET]
    if not object_ids or not task.graph_rules.succeeds_at_ends:
        return _ParsedPrediction(steps, None)
    return _ParsedPrediction(steps, {} if object_ids[0] in (None, -1) else {"object_id": str(object_ids[0])})


def _parse_visits(steps: list[object], source: str) -> list[tuple[str, float | None, float | None]]:
    """Return each step's viewpoint, with its heading and elevation if it gives them."""
    visits: list[tuple[str, float | None, float | None]] = []
    for index, step in enumerate(steps):
        names = [step] if isinstance(step, str) else step
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            visits += [(name, None, None) for name in names]
        else:
            visits.append(convert_json(step, tuple[str, Number, Number], f"{source}, step {index} of `trajectory`"))
    return visits


def _build_record(episode: Episode, graph: ViewpointGraph, parsed: _ParsedPrediction, source: str) -> Record:
    route = get_graph_route(episode)
    visits = _parse_visits(parsed.steps, source)
    if not visits or visits[0][0] != route.path[0]:
        raise InputError(f"{source} does not begin at its start, viewpoint {route.path[0]}. Put that first.")
    nodes = [graph.index[route.path[0]]]
    orientations = [(-(route.heading or 0), 0.0)]
    for name, heading, elevation in visits:
        if name not in graph.index:
            raise InputError(f"{source} has viewpoint {name!r:.80}, which scan {episode.scan} lacks. Check the split.")
        node = graph.index[name]
        if node != nodes[-1]:
            if node not in graph.edges[nodes[-1]]:
                raise InputError(
                    f"{source} jumps from {graph.names[nodes[-1]]} to {name}, which no edge joins. "
                    "List every viewpoint on the way."
                )
            # Most files store 0 for both angles. In that case, use the direction of the traversed edge.
            edge_direction = tuple(to_spherical(graph.base_positions[node] - graph.base_positions[nodes[-1]])[:2])
            orientations.append((-heading, elevation) if heading and elevation is not None else edge_direction)
            nodes.append(node)
    viewpoints = tuple(graph.names[node] for node in nodes)
    walk = GraphTrajectory(viewpoints=viewpoints, steps=len(nodes), **parsed.object_fields or {})
    return build_graph_record(episode, graph, walk, wrap_angle(np.array(orientations)), "stopped", seed=0)
