"""Non-image observations on a graph. Directions are yaw and pitch relative to the agent's orientation."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from gymnasium import spaces

from wayfare.actions import NO_ACTION, STOP
from wayfare.envs.graph.episode_state import GraphEpisodeState
from wayfare.envs.graph.panoramas import Panorama
from wayfare.envs.graph.scene_assets import SceneAssets
from wayfare.envs.observations import MAX_DISTANCE, OBSERVATION_TERMS, STANDARD_OBSERVATIONS, map_over_slots
from wayfare.envs.sensor_suite import ObservationTerm
from wayfare.sim.angles import to_spherical, wrap_angle
from wayfare.sim.graph import MAX_NEIGHBORS, NUM_VIEWS, VIEW_ANGLES
from wayfare.sim.graph.objects import MAX_OBJECTS, ViewpointObjects
from wayfare.sim.graph.views import find_nearest_view

DEFAULT_OBSERVATIONS = (
    *STANDARD_OBSERVATIONS,
    "node",
    "view",
    "view_angles",
    "action_mask",
    "candidates",
    "candidate_views",
    "candidate_geometry",
)
OBJECT_OBSERVATIONS = ("objects", "object_views", "object_geometry")
_SHARED_OBSERVATIONS = (*STANDARD_OBSERVATIONS, "heading", "instruction_tokens", "trajectory_id", "pose", "episode")


class GraphContext(Protocol):
    """The part of the graph environment that its observation terms read."""

    scene_assets: SceneAssets
    episode_states: list[GraphEpisodeState]
    first_object_action: int
    action_count: int

    def get_objects(self, slot: int) -> ViewpointObjects: ...
    def get_panorama(self, slot: int) -> Panorama: ...


type _RowWriter = Callable[[GraphContext, int, np.ndarray], None]
type _RowTransform = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps the concatenated rows of several slots, and each slot's row count, to new rows."""


def _to_relative_angles(directions: np.ndarray, orientation: np.ndarray) -> np.ndarray:
    relative = directions.copy()
    relative[..., :2] = wrap_angle(directions[..., :2] - orientation)
    return relative


_VIEW_ANGLES = _to_relative_angles(np.tile(VIEW_ANGLES, (NUM_VIEWS, 1, 1)), VIEW_ANGLES[:, None]).astype(np.float32)


def _make_row_term(
    fill: _RowWriter, shape: Callable[[], tuple[int, ...]], dtype: type, low: float, high: float
) -> ObservationTerm:
    """Return an observation term whose `fill` writes one slot's values into a zeroed array."""

    def read(env: GraphContext, slots: np.ndarray) -> np.ndarray:
        batch: np.ndarray = np.zeros((len(slots), *shape()), dtype)
        for slot, row in zip(slots.tolist(), batch, strict=True):
            fill(env, slot, row)
        return batch

    return ObservationTerm(read, lambda: spaces.Box(dtype(low), dtype(high), shape(), dtype))


def _get_episode_states(env: GraphContext, slots: np.ndarray) -> list[GraphEpisodeState]:
    return [env.episode_states[slot] for slot in slots.tolist()]


def _read_candidates(env: GraphContext, slots: np.ndarray) -> np.ndarray:
    rows = [state.action_ids.take(state.graph.neighbors[state.node]) for state in _get_episode_states(env, slots)]
    return np.array(rows, np.int64).reshape(-1, MAX_NEIGHBORS)


def _fill_candidate_views(env: GraphContext, slot: int, row: np.ndarray) -> None:
    graph = env.episode_states[slot].graph
    node = env.episode_states[slot].node
    count = len(graph.edges[node])
    row[:count] = graph.views[node, :count]


def _stack_padded(
    arrays: list[np.ndarray], shape: tuple[int, ...], dtype: type, transform: _RowTransform
) -> np.ndarray:
    """Stack one array per slot, padded with zeros. For speed, `transform` receives all rows at once."""
    batch: np.ndarray = np.zeros((len(arrays), *shape), dtype)
    if arrays:
        counts = np.array([len(array) for array in arrays])
        batch[counts[:, None] > np.arange(shape[0])] = transform(np.concatenate(arrays), counts)
    return batch


def _make_relative_transform(env: GraphContext, slots: np.ndarray) -> _RowTransform:
    return lambda rows, counts: _to_relative_angles(rows, VIEW_ANGLES.take(_read_views(env, slots).repeat(counts), 0))


def _read_candidate_geometry(env: GraphContext, slots: np.ndarray) -> np.ndarray:
    geometry = [
        state.graph.neighbor_geometry[state.node, : len(state.graph.edges[state.node])]
        for state in _get_episode_states(env, slots)
    ]
    return _stack_padded(geometry, (MAX_NEIGHBORS, 3), np.float32, _make_relative_transform(env, slots))


def _fill_map(env: GraphContext, slot: int, rows: np.ndarray) -> None:
    state = env.episode_states[slot]
    positions = state.graph.base_positions
    reachability = state.compute_reachability()
    seen_rows = rows[1 : len(state.seen_nodes) + 1]
    seen_rows[:, :3] = _to_relative_angles(
        to_spherical(positions[state.seen_nodes] - positions[state.node]), state.orientation
    )
    seen_rows[:, 3:] = [(*reachability[node][:2], state.last_visit_steps.get(node, 0)) for node in state.seen_nodes]
    rows[state.current_action_id, :2] = 0


def _fill_action_mask(env: GraphContext, slot: int, row: np.ndarray) -> None:
    row[STOP : len(env.episode_states[slot].seen_nodes) + 1] = 1
    if len(row) > env.first_object_action:
        row[env.first_object_action : env.first_object_action + len(env.get_objects(slot).ids)] = 1


def _fill_objects(env: GraphContext, slot: int, row: np.ndarray) -> None:
    count = len(env.get_objects(slot).ids)
    row[:count] = range(env.first_object_action, env.first_object_action + count)


def _read_object_views(env: GraphContext, slots: np.ndarray) -> np.ndarray:
    boxes = [env.get_objects(slot).geometry for slot in slots.tolist()]
    return _stack_padded(boxes, (MAX_OBJECTS,), np.int64, lambda rows, _: find_nearest_view(rows[:, 0], rows[:, 1]))


def _read_object_geometry(env: GraphContext, slots: np.ndarray) -> np.ndarray:
    boxes = [env.get_objects(slot).geometry for slot in slots.tolist()]
    return _stack_padded(boxes, (MAX_OBJECTS, 4), np.float32, _make_relative_transform(env, slots))


def _fill_object_features(env: GraphContext, slot: int, rows: np.ndarray) -> None:
    features = env.get_objects(slot).features
    if features is not None:
        rows[: len(features)] = features


def _fill_features(env: GraphContext, slot: int, rows: np.ndarray) -> None:
    rows[:] = env.get_panorama(slot).features()


def _read_views(env: GraphContext, slots: np.ndarray) -> np.ndarray:
    return np.array([env.episode_states[slot].views[-1] for slot in slots.tolist()], np.int64)


def _read_nodes(env: GraphContext, slots: np.ndarray) -> np.ndarray:
    return np.array([env.episode_states[slot].current_action_id for slot in slots.tolist()], np.int64)


def build_graph_observation_terms(env: GraphContext) -> dict[str, ObservationTerm]:
    """Return every observation term of an environment. Some sizes depend on its task and its files."""
    node_count = env.first_object_action
    action_count = env.action_count
    float_max = float(np.finfo(np.float32).max)
    assets = env.scene_assets
    terms = {name: OBSERVATION_TERMS[name] for name in _SHARED_OBSERVATIONS} | {
        "node": ObservationTerm(_read_nodes, lambda: spaces.Discrete(node_count)),
        "view": ObservationTerm(_read_views, lambda: spaces.Discrete(NUM_VIEWS)),
        "view_angles": ObservationTerm(
            lambda env, slots: _VIEW_ANGLES.take(_read_views(env, slots), 0),
            lambda: spaces.Box(-math.pi, math.pi, (NUM_VIEWS, 2), np.float32),
        ),
        "action_mask": _make_row_term(_fill_action_mask, lambda: (action_count,), np.int8, 0, 1),
        "candidates": ObservationTerm(
            _read_candidates, lambda: spaces.Box(0, node_count - 1, (MAX_NEIGHBORS,), np.int64)
        ),
        "candidate_views": _make_row_term(_fill_candidate_views, lambda: (MAX_NEIGHBORS,), np.int64, 0, NUM_VIEWS - 1),
        "candidate_geometry": ObservationTerm(
            _read_candidate_geometry, lambda: spaces.Box(-math.pi, MAX_DISTANCE, (MAX_NEIGHBORS, 3), np.float32)
        ),
        "map": _make_row_term(_fill_map, lambda: (node_count, 6), np.float32, -math.pi, float_max),
        "features": _make_row_term(
            _fill_features, lambda: (NUM_VIEWS, assets.view_features.width or 0), np.float32, -float_max, float_max
        ),
        "panorama": ObservationTerm(map_over_slots(lambda env, slot: env.get_panorama(slot)), None),
        "expert_action": ObservationTerm(
            lambda env, slots: env.expert(slots),
            lambda: spaces.Discrete(action_count + 1, start=NO_ACTION),
            privileged=True,
        ),
    }
    if action_count > node_count:
        terms |= {
            "objects": _make_row_term(_fill_objects, lambda: (MAX_OBJECTS,), np.int64, 0, action_count - 1),
            "object_views": ObservationTerm(
                _read_object_views, lambda: spaces.Box(0, NUM_VIEWS - 1, (MAX_OBJECTS,), np.int64)
            ),
            "object_geometry": ObservationTerm(
                _read_object_geometry, lambda: spaces.Box(-float_max, float_max, (MAX_OBJECTS, 4), np.float32)
            ),
            "object_features": _make_row_term(
                _fill_object_features, lambda: (MAX_OBJECTS, assets.object_width), np.float32, -float_max, float_max
            ),
        }
    return terms
