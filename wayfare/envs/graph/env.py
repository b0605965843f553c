"""The graph environment. An action is an integer: 0 stops, and the others select a viewpoint or an object."""

import contextlib
import itertools
import math
import operator
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from wayfare.actions import STOP
from wayfare.envs.base import BaseEnvironment, NullDialog
from wayfare.envs.chunks import contains_chunk
from wayfare.envs.config import to_name_tuple
from wayfare.envs.continuous.step_tracker import compute_relative_offset
from wayfare.envs.frame_limits import check_frame_memory
from wayfare.envs.graph.episode_state import GraphEpisodeState
from wayfare.envs.graph.observations import DEFAULT_OBSERVATIONS, OBJECT_OBSERVATIONS, build_graph_observation_terms
from wayfare.envs.graph.panoramas import Panorama, render_panoramas
from wayfare.envs.graph.scene_assets import SceneAssets
from wayfare.envs.observations import build_observation_space, resolve_sensors
from wayfare.envs.status import STATUS, get_status_columns
from wayfare.envs.types import ActionBatch, ActionInput, ImageBatch, Observations
from wayfare.errors import InputError
from wayfare.sim import Scene, Sensor
from wayfare.sim.angles import wrap_angle
from wayfare.sim.config import SimulatorConfig
from wayfare.sim.graph import MAX_NEIGHBORS, MAX_VIEWPOINTS, NUM_VIEWS, VIEW_ANGLES, ViewpointGraph
from wayfare.sim.graph.features import FeatureFile
from wayfare.sim.graph.objects import MAX_OBJECTS, ViewpointObjects
from wayfare.tasks import Dataset, Episode, Record, Task
from wayfare.tasks.episodes import GraphRoute
from wayfare.tasks.graph.files import get_graph_route
from wayfare.tasks.graph.metrics import (
    build_graph_record,
    compute_graph_metrics,
    get_goal_nodes,
    has_arrived,
    is_target,
    to_soon_direction,
)
from wayfare.tasks.records import GraphTrajectory


class GraphEnvironment(BaseEnvironment):
    """A batch of episodes on viewpoint graphs. It takes the arguments of `Environment`, except `oracle`.

    Viewpoints get ids from 1 in the order in which an episode first sees them. An id is also the action that moves to
    that viewpoint by the shortest known path. The ids after all viewpoints' stop and select one of the visible objects.
    """

    def __init__(
        self,
        task: Task,
        dataset: Dataset,
        slots: int = 1,
        sensors: Iterable[str] = (),
        engine: SimulatorConfig | None = None,
        spare_cameras: Sequence[Sensor] = (),
    ) -> None:
        engine = engine or SimulatorConfig()
        super().__init__(task, dataset, slots, engine)
        if not (task.on_graph and dataset.graphs):
            raise InputError(f"{task.name} and its dataset must both be on viewpoint graphs. Use `open_environment`.")
        if engine.backend != "embedded":
            raise InputError(f"{task.name} is on viewpoint graphs, which Habitat does not run. Leave backend out.")
        self.graphs = dataset.graphs.by_scan
        self.scene_assets = SceneAssets(
            task, dataset, self.scene_cache, str(engine.device), self.corruption, self._exit_stack
        )
        has_objects = task.graph_rules.has_objects
        self.first_object_action = 1 + min(1 + MAX_NEIGHBORS * (task.max_steps + 1), MAX_VIEWPOINTS)
        self.action_count = self.first_object_action + (MAX_OBJECTS if has_objects else 0)
        default_names = (*DEFAULT_OBSERVATIONS, *OBJECT_OBSERVATIONS) if has_objects else DEFAULT_OBSERVATIONS
        # One agent may serve all four tasks, and names its sensors before it knows which.
        sensors = [name for name in to_name_tuple(sensors) if has_objects or name != "object_features"]
        self.sensor_suite = resolve_sensors(task, sensors, build_graph_observation_terms(self), default_names)
        self.dialog = NullDialog(slots)
        self.status = get_status_columns(np.zeros(slots, STATUS))
        self.episode_states: list[GraphEpisodeState] = [None] * slots  # type: ignore[list-item]
        self._scenes: list[Scene | None] = [None] * slots
        cameras = self.sensor_suite.cameras
        observed = self.sensor_suite.terms
        if str(engine.device) == "cpu":
            check_frame_memory(cameras, slots * NUM_VIEWS)
        with contextlib.ExitStack() as exit_stack:
            exit_stack.callback(self.close)
            self.scene_assets.open_required_files(observed, {sensor.output for sensor in (*cameras, *spare_cameras)})
            self._check_corruption("panorama" in observed or any(sensor.output == "rgb" for sensor in cameras))
            exit_stack.pop_all()

    @property
    def view_features(self) -> FeatureFile:
        """The view feature file."""
        return self.scene_assets.view_features

    @property
    def object_width(self) -> int:
        """The dimension of object features, or 0 if there are none."""
        return self.scene_assets.object_width

    def reset(self, slots: ArrayLike, episodes: Sequence[Episode], seeds: Sequence[int] | None = None) -> None:
        for index, slot in enumerate(self._validate_reset(slots, episodes, seeds).tolist()):
            episode = episodes[index]
            seed = 0 if seeds is None else seeds[index]
            route = get_graph_route(episode)
            graph = self.graphs[episode.scan]
            heading = random.Random(int(seed)).uniform(0, math.tau) if route.heading is None else route.heading
            self._assign_episode(slot, episode, seed)
            self.episode_states[slot] = GraphEpisodeState(graph, self._get_expert_path(route, graph), heading)
            if self.sensor_suite.cameras:
                # The library keeps a scene open while it is referenced.
                self._scenes[slot] = self.scene_cache.get_scene(self.scene_paths[episode.scene])
            self._update_status(slot, 0, stopped=False)

    def step(self, slots: ArrayLike, actions: ActionBatch) -> np.ndarray:
        slots = np.array(slots, np.int64)
        if contains_chunk(actions):
            return self._step_chunks(slots, actions)
        for slot, action in zip(slots.tolist(), self._validate_actions(slots, actions), strict=True):
            state: GraphEpisodeState = self.episode_states[slot]
            is_stop = not STOP < action < self.first_object_action
            steps = self.status["steps"].item(slot) + 1
            if not is_stop:
                state.move_to(state.seen_nodes[action - 1], steps + 1)
            elif action != STOP:
                state.chosen_object = action - self.first_object_action
            self._update_status(slot, steps, is_stop)
        return slots[~self.status["running"][slots]]

    def observe(self, slots: ArrayLike) -> Observations:
        slots = self._require_started(np.asarray(slots, np.int64))
        observations = {}
        if self.sensor_suite.cameras and len(slots):
            views = np.tile(np.arange(NUM_VIEWS), (len(slots), 1))
            observations = render_panoramas(
                [self.get_panorama(slot) for slot in slots.tolist()], views, self.sensor_suite.cameras
            )
        return observations | {name: term.read(self, slots) for name, term in self.sensor_suite.terms.items()}

    def expert(self, slots: ArrayLike) -> np.ndarray:
        return np.array(
            [self._get_expert_action(slot) for slot in self._require_started(np.array(slots, np.int64)).tolist()],
            np.int64,
        )

    def record(self, slot: int, error: str = "") -> Record:
        status = self._finish_episode(slot, error)
        state: GraphEpisodeState = self.episode_states[slot]
        object_fields: dict[str, Any] = {}
        if state.chosen_object is not None:
            objects = self.get_objects(slot)
            object_fields = {
                "object_id": objects.ids[state.chosen_object],
                "pointing": to_soon_direction(*objects.geometry[state.chosen_object, :2]),
            }
        viewpoints = tuple(state.graph.names[node] for node in state.nodes)
        trajectory = GraphTrajectory(viewpoints=viewpoints, steps=self.status["steps"].item(slot), **object_fields)
        orientations = VIEW_ANGLES[state.views]
        seed = self._seeds[slot]
        record = build_graph_record(
            self.episodes[slot], state.graph, trajectory, orientations, status, seed=seed, error=error
        )
        is_rendered = self.sensor_suite.cameras or "panorama" in self.sensor_suite.terms
        mesh_digest = self.scene_assets.get_mesh_digest(record.episode) if is_rendered else ""
        if mesh_digest:
            record.scene_digests["mesh"] = mesh_digest
        if not error:
            compute_graph_metrics(self.task, record, state.graph, self.dataset.unavailable)
        return record

    def pose(self, slot: int) -> np.ndarray:
        state: GraphEpisodeState = self.episode_states[slot]
        return np.concatenate([state.graph.base_positions[state.node], state.orientation], dtype=np.float32)

    def render_spare_camera(self, slots: np.ndarray, sensor: Sensor) -> ImageBatch:
        views = np.array([self.episode_states[slot].views[-1:] for slot in self._require_started(slots).tolist()])
        return render_panoramas([self.get_panorama(slot) for slot in slots.tolist()], views, [sensor], clean=True)[
            sensor.name
        ][:, 0]

    def get_panorama(self, slot: int) -> Panorama:
        """Return the panorama at a slot's viewpoint."""
        return Panorama(self.scene_assets, self.episodes[slot], self.episode_states[slot].node)

    def panoramas(self, scan: str) -> list[Panorama]:
        """Return all of a scan's panoramas in graph order, so that a trainer can encode them in advance."""
        first_episode = self.scene_assets.first_episodes[scan]
        return [Panorama(self.scene_assets, first_episode, node) for node in range(len(self.graphs[scan].names))]

    def get_objects(self, slot: int) -> ViewpointObjects:
        """Return the objects at a slot's viewpoint."""
        return self.scene_assets.get_objects(self.episodes[slot].scan, self.episode_states[slot].node)

    def get_scene_identity(self, scene: str) -> dict[str, str]:
        scan = next(scan for scan, episode in self.scene_assets.first_episodes.items() if episode.scene == scene)
        return {"digest": self.graphs[scan].digest, "origin": "graph"} | self.scene_assets.get_file_digests(
            self.sensor_suite.terms
        )

    def get_observation_space(self) -> spaces.Dict:
        return build_observation_space(self.sensor_suite, (NUM_VIEWS,))

    def get_action_space(self) -> spaces.Space:
        return spaces.Discrete(self.action_count)

    def mask_invalid_actions(self, slots: np.ndarray, actions: ActionBatch) -> ActionBatch:
        """Replace masked actions with staying at the current viewpoint, which costs a step."""
        if contains_chunk(actions) or np.shape(actions) != slots.shape:  # type: ignore[arg-type]
            return actions
        valid_actions = actions.tolist() if hasattr(actions, "tolist") else list(actions)
        for index, slot in enumerate(self._require_started(slots).tolist()):
            action_id = _parse_action_id(valid_actions[index])
            if 0 <= action_id < self.action_count and not self._is_action_available(slot, action_id):
                valid_actions[index] = self.episode_states[slot].current_action_id
        return valid_actions

    def _get_scene_digest(self, episode: Episode) -> str:
        return self.graphs[episode.scan].digest

    def _save_slot(self, slot: int) -> GraphEpisodeState:
        return self.episode_states[slot].clone(self.episode_states[slot].graph)

    def _restore_slot(self, slot: int, payload: object) -> None:
        assert isinstance(payload, GraphEpisodeState)
        episode = self.episodes[slot]
        self.episode_states[slot] = payload.clone(self.graphs[episode.scan])
        if self.sensor_suite.cameras:
            self._scenes[slot] = self.scene_cache.get_scene(self.scene_paths[episode.scene])

    def _is_action_available(self, slot: int, action: int) -> bool:
        if action < self.first_object_action:
            return STOP <= action <= len(self.episode_states[slot].seen_nodes)
        return action - self.first_object_action < len(self.get_objects(slot).ids)

    def _validate_actions(self, slots: np.ndarray, actions: ActionBatch) -> list[int]:
        inputs = actions.tolist() if hasattr(actions, "tolist") else actions
        action_ids = [_parse_action_id(action) for action in inputs]
        self._check_shapes(slots, (len(action_ids),))
        self._check_running(slots)
        for index, slot in enumerate(slots.tolist()):
            if not self._is_action_available(slot, action_ids[index]):
                objects = ", or one of `objects` to stop there" if self.action_count > self.first_object_action else ""
                raise InputError(
                    f"Action {inputs[index]!r:.200} in episode {self.episodes[slot].key} is invalid. {self.task.name} "
                    f"takes 0 (stop), or 1 to {len(self.episode_states[slot].seen_nodes)} for a viewpoint seen "
                    f"so far{objects}."
                )
        return action_ids

    def _validate_chunk(self, slot: int, actions: list[ActionInput]) -> None:
        """Every viewpoint must have been seen already, and objects are those of the current viewpoint."""
        for index, action in enumerate(actions):
            [action_id] = self._validate_actions(np.array([slot]), [action])
            if index and action_id >= self.first_object_action:
                raise InputError(
                    f"Action {action_id} in episode {self.episodes[slot].key} selects an object of the current "
                    "viewpoint, so it cannot follow another action in a chunk. Give it as a separate decision."
                )

    def _update_status(self, slot: int, steps: int, stopped: bool) -> None:
        """Update a slot's status after `steps` steps."""
        state: GraphEpisodeState = self.episode_states[slot]
        status = self.status
        episode = self.episodes[slot]
        graph = state.graph
        node = state.node
        edge_count = len(state.nodes) - 1
        distance = (
            graph.distances.item(node, graph.index[get_graph_route(episode).path[-1]]) if episode.goals else math.inf
        )
        status["progress"][slot] = status["distance"].item(slot) - distance if steps and episode.goals else 0
        status["collided"][slot] = steps and not stopped and edge_count == status["actions"].item(slot)
        status["distance"][slot] = distance
        status["actions"][slot] = edge_count + 1 if stopped else edge_count
        status["steps"][slot] = steps
        status["terminated"][slot] = stopped
        status["truncated"][slot] = not stopped and steps >= self.task.max_steps
        running = not stopped and steps < self.task.max_steps
        status["running"][slot] = running
        is_scored = episode.goals and not running
        radius = self.task.success_distance
        status["success"][slot] = is_scored and has_arrived(self.task, get_graph_route(episode), graph, node, radius)
        first_yaw = VIEW_ANGLES.item(state.views[0], 0)
        yaw = VIEW_ANGLES.item(state.views[-1], 0)
        status["gps"][slot, 0], status["gps"][slot, 1] = compute_relative_offset(
            state.start, first_yaw, graph.base_positions[node].tolist()
        )
        status["compass"][slot, 0] = wrap_angle(yaw - first_yaw)
        status["heading"][slot, 0] = yaw

    def _get_expert_path(self, route: GraphRoute, graph: ViewpointGraph) -> list[int]:
        path = [graph.index[name] for name, _ in itertools.groupby(route.path)]
        if self.task.expert_route == "reference":
            return path
        # CVDN's reference goes only some of the way to the goal room.
        goals = get_goal_nodes(route, graph) if self.task.graph_rules.seeks_ends and route.ends else path[-1:]
        return graph.find_path(path[0], goals[graph.distances[path[0], goals].argmin()])

    def _get_expert_action(self, slot: int) -> int:
        episode = self.episodes[slot]
        state: GraphEpisodeState = self.episode_states[slot]
        if not episode.goals:
            raise InputError(f"Episode {episode.key} has no goal for the expert. Use a split that is not a test.")
        node = state.get_expert_node()
        if node != state.node:
            return state.action_ids.item(node)
        route = get_graph_route(episode)
        objects = self.get_objects(slot)
        viewpoint = state.graph.names[node]
        label = route.labels[route.ends.index(viewpoint)] if route.labels and viewpoint in route.ends else ""
        # Of SOON's detections, prefer one that scores, and then the one that the dataset labels.
        priorities = [
            (is_target(route, viewpoint, name, to_soon_direction(yaw, pitch)), name == label)
            for name, (yaw, pitch, _, _) in zip(objects.ids, objects.geometry.tolist(), strict=True)
        ]
        return self.first_object_action + priorities.index(max(priorities)) if any(map(any, priorities)) else STOP


def _parse_action_id(action: Any) -> int:
    """Return an action's integer id, or -1 if it is invalid."""
    if type(action) is int:
        return action
    if isinstance(action, str):
        return STOP if action.lower() == "stop" else -1
    try:
        return -1 if isinstance(action, bool) else operator.index(action)
    except TypeError:
        return -1
