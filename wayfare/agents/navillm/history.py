"""Converts graph observations to NaviLLM's inputs, for both the agent and its trainer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from wayfare.envs.observations import get_slot_observation
from wayfare.envs.types import Observations
from wayfare.errors import InputError
from wayfare.models.navillm.config import MAX_CHOICES, NavillmModelConfig
from wayfare.models.navillm.encoders import FrozenEncoders, GeometryInput
from wayfare.models.navillm.samples import (
    DISTANT,
    NEIGHBOR,
    STOP,
    NavillmSample,
    NavillmStep,
    ObjectCandidates,
    encode_directions,
    encode_offsets,
)
from wayfare.sim.graph.views import NUM_HEADINGS
from wayfare.tasks import Task

_YAW, _PITCH, _EUCLIDEAN_DISTANCE, _PATH_DISTANCE, _HOPS, _LAST_VISIT = range(6)
"""The columns of the observation `map`."""
_START_NODE = 1


def get_required_sensors(config: NavillmModelConfig, has_object_features: bool) -> tuple[str, ...]:
    """Return the observation keys that a model needs in addition to the standard keys."""
    sensors = ("map", "panorama" if config.scene_encoder else "features")
    return (*sensors, "object_features") if has_object_features else sensors


def get_view_indices(config: NavillmModelConfig) -> range:
    """Return the indices of the views that a model uses, out of a panorama's 36."""
    return range(NUM_HEADINGS, 2 * NUM_HEADINGS) if config.views == NUM_HEADINGS else range(config.views)


class NavigationHistory:
    """One episode's topological map: every observed viewpoint, and the views in which it was observed."""

    def __init__(
        self, task: Task, config: NavillmModelConfig, encoders: FrozenEncoders, rng: np.random.Generator
    ) -> None:
        self.sample = NavillmSample(task=task.dataset.removesuffix("-graph"), text="")
        self.rng = rng
        self.actions: list[int] = []
        """The environment's action id for each candidate of the latest step."""
        self.objects: ObjectCandidates | None = None
        """The objects at the current viewpoint, if the task has objects."""
        self.object_actions: list[int] = []
        """The environment's action id for each object choice."""
        self._config = config
        self._encoders = encoders
        self._view_indices_by_node: defaultdict[int, list[int]] = defaultdict(list)
        self._latest_input_by_node: dict[int, GeometryInput] = {}
        self._past_inputs: list[GeometryInput] = []
        self._total_view_count = 0

    def append_step(
        self, observation: Observations, features: np.ndarray, geometry_inputs: Sequence[GeometryInput]
    ) -> None:
        """Append a step from one slot's observation and the frozen features of its views."""
        view_count = len(features)
        first_view = self._total_view_count
        self._total_view_count += view_count
        # With level views alone, a viewpoint above or below is assigned to the level view at its heading.
        neighbors = zip(
            observation["candidates"].tolist(), (observation["candidate_views"] % view_count).tolist(), strict=True
        )
        view_by_neighbor = {node: view for node, view in neighbors if node}
        for node, view in view_by_neighbor.items():
            self._view_indices_by_node[node].append(first_view + view)
        nodes = self._select_candidates(observation["map"], view_by_neighbor)
        self.actions = [0, *nodes]

        view_weights = np.zeros((len(self.actions), self._total_view_count), np.float32)
        view_weights[0, first_view:] = 1 / view_count
        for row, node in zip(view_weights[1:], nodes, strict=True):
            row[self._view_indices_by_node[node]] = 1 / len(self._view_indices_by_node[node])
            if node in view_by_neighbor:
                row[first_view + view_by_neighbor[node]] += 1
        is_navigable = np.zeros(view_count, bool)
        is_navigable[list(view_by_neighbor.values())] = True
        map_table = observation["map"][[_START_NODE, observation["node"], *nodes]].T
        relative_offsets = encode_offsets(
            map_table[_YAW], map_table[_PITCH], map_table[_EUCLIDEAN_DISTANCE : _HOPS + 1]
        )
        views = get_view_indices(self._config)
        self.sample.text = observation["instruction"]
        self.sample.steps.append(
            NavillmStep(
                features=features,
                view_directions=encode_directions(*observation["view_angles"][views.start : views.stop].T),
                is_open=is_navigable,
                view_weights=view_weights,
                kinds=np.array([STOP, *(NEIGHBOR if node in view_by_neighbor else DISTANT for node in nodes)]),
                offsets=np.concatenate(
                    [relative_offsets[1:], relative_offsets[:1].repeat(len(view_weights), 0)], axis=1
                ),
                spatial=self._encode_implicit_geometry(
                    geometry_inputs, view_by_neighbor, nodes, observation["view"] % view_count
                )
                if len(geometry_inputs)
                else None,
            )
        )
        if "objects" in observation:
            self._update_objects(observation, view_count)

    def _select_candidates(self, map_table: np.ndarray, neighbors: Mapping[int, int]) -> list[int]:
        """Return observed, unvisited nodes, shuffled so that their order carries no information."""
        visits = map_table[:, _LAST_VISIT].tolist()
        path_distances = map_table[:, _PATH_DISTANCE].tolist()
        unvisited = [node for node in self._view_indices_by_node if not visits[node]]
        near = [node for node in unvisited if node in neighbors]
        far = sorted((node for node in unvisited if node not in neighbors), key=path_distances.__getitem__)
        nodes = near + far[: max(self._config.candidates - len(near), 0)]
        self.rng.shuffle(nodes)
        return nodes

    def _encode_implicit_geometry(
        self, geometry_inputs: Sequence[GeometryInput], view_by_neighbor: dict[int, int], nodes: list[int], view: int
    ) -> np.ndarray:
        self._latest_input_by_node |= {
            node: geometry_inputs[view_index] for node, view_index in view_by_neighbor.items()
        }
        spatial = self._encoders.encode_implicit_geometry(
            self._past_inputs, geometry_inputs[view], [self._latest_input_by_node[node] for node in nodes]
        )
        self._past_inputs.append(geometry_inputs[view])
        return spatial

    def _update_objects(self, observation: Observations, view_count: int) -> None:
        # One choice is reserved for "no object".
        rows = self.rng.permutation(np.flatnonzero(observation["objects"])[: MAX_CHOICES - 1])
        geometry = observation["object_geometry"][rows]
        self.object_actions = [0, *observation["objects"][rows].tolist()]
        self.objects = ObjectCandidates(
            views=observation["object_views"][rows] % view_count,
            directions=encode_directions(geometry[:, 0], geometry[:, 1], geometry[:, 2:]),
            features=observation["object_features"][rows] if "object_features" in observation else None,
        )


def append_observations(
    histories: Sequence[NavigationHistory],
    observations: Observations,
    config: NavillmModelConfig,
    encoders: FrozenEncoders,
) -> None:
    """Append one step to each history from a batch of observations."""
    views = get_view_indices(config)
    geometry_inputs: Sequence[Sequence[GeometryInput]] = [()] * len(histories)
    if encoders.scene:
        features = encoders.scene.encode_single_views(observations["panorama"], views)
        geometry_inputs = encoders.get_geometry_inputs(observations["panorama"], views)
    else:
        features = list(observations["features"][:, views.start : views.stop].astype(np.float16))
    for name, width in (("features", encoders.widths.view), ("object_features", encoders.widths.object)):
        if name in observations and observations[name].shape[-1] != width:
            raise InputError(
                f"The {name.replace('_', ' ')} have {observations[name].shape[-1]} numbers each, "
                f"and the model was trained on {width}. "
                f"Give `--{name.replace('_', '-')}` the file that it was trained with."
            )
    for index, history in enumerate(histories):
        history.append_step(get_slot_observation(observations, index), features[index], geometry_inputs[index])
