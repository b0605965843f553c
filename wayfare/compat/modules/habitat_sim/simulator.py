"""`Simulator`: agents and their sensors in one scene."""

from __future__ import annotations

import math
import typing
from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from _wayfare_support import raise_unsupported

from ._agent import Agent, AgentConfiguration, AgentState
from ._engine import call_engine
from ._noise import create_noise_model
from .nav import GreedyGeodesicFollower
from .sensor import SensorFactory, SensorSpec
from .sim import SimulatorBackend, SimulatorConfiguration
from .utils.common import quat_from_angle_axis

MutableMapping_T = typing.MutableMapping  # ETPNav imports both names from this module.
ObservationDict = typing.Dict[str, Any]
_EMPTY_FRAME_DTYPES = {"depth": np.float32, "semantic": np.uint32}


@dataclass
class Configuration:
    sim_cfg: SimulatorConfiguration
    agents: list[AgentConfiguration]
    metadata_mediator: Any = None
    enable_batch_renderer: bool = False


class _Random:
    """The generator of agents' initial headings: C++'s `minstd_rand0`, as in Habitat."""

    _MODULUS = 2**31 - 1

    def __init__(self, seed: int) -> None:
        self._state = int(seed) % 2**32 % self._MODULUS or 1

    def uniform_float(self, low: float, high: float) -> float:
        self._state = self._state * 16807 % self._MODULUS
        return low + (high - low) * (self._state - 1) / (self._MODULUS - 1)


class Sensor:
    """The last frame of one of an agent's cameras."""

    def __init__(self, sim: Simulator, agent: Agent, sensor_id: str) -> None:
        self._sim = sim
        self._agent = agent
        self._sensor_object = agent._sensors[sensor_id]
        self._spec = self._sensor_object.specification()
        self._noise_model = create_noise_model(self._spec, sim.gpu_device)
        self._frame: np.ndarray | None = None

    def draw_observation(self) -> None:
        self._sim._draw_sensors([self])

    def get_observation(self) -> Any:
        """Return the last frame drawn: uint8 [H, W, 4], float32 [H, W] in meters, or uint32 [H, W]."""
        if self._frame is None:
            self.draw_observation()
        frame: Any = self._frame
        if self._spec.gpu2gpu_transfer:
            import torch

            frame = frame.view(np.int32) if frame.dtype == np.uint32 else frame
            frame = torch.from_numpy(frame).to(f"cuda:{self._sim.gpu_device}")
        return frame if self._noise_model is None else self._noise_model(frame)


class Simulator(SimulatorBackend):
    """habitat-lab's simulator inherits from this class, and some forks of it use the private attributes."""

    def __init__(self, config: Configuration) -> None:
        self.config = config
        self._num_total_frames = 0
        self._previous_step_time = 0.0
        self.__configure(config)

    def __enter__(self) -> Simulator:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __configure(self, config: Configuration) -> None:
        if not config.agents:
            raise RuntimeError("Configuration.agents must contain at least one agent.")
        if config.enable_batch_renderer:
            raise_unsupported("Configuration.enable_batch_renderer", "Habitat's batch renderer")
        self.config = config
        self.frustum_culling = config.sim_cfg.frustum_culling
        self._default_agent_id = config.sim_cfg.default_agent_id
        body = config.agents[self._default_agent_id]
        has_sensors = any(agent.sensor_specifications for agent in config.agents)
        self._open_scene(config.sim_cfg, has_sensors, body.height, body.radius)
        Simulator.seed(self, config.sim_cfg.random_seed)
        root = self.get_active_scene_graph().get_root_node()
        self.agents = [Agent(root.create_child(), agent_config) for agent_config in config.agents]
        self.__sensors = [{uuid: Sensor(self, agent, uuid) for uuid in agent._sensors} for agent in self.agents]
        self.__last_state: dict[int, AgentState] = {}
        for agent_id, agent in enumerate(self.agents):
            agent.controls.move_filter_fn = self.step_filter
            self.initialize_agent(agent_id)

    def reconfigure(self, config: Configuration) -> None:
        if config is not self.config or not self.agents:
            self.__configure(config)

    def close(self, destroy: bool = True) -> None:
        """Release the scene. `reconfigure` reopens the simulator."""
        self.agents = []
        self.__sensors = []
        self.__last_state = {}
        self._close_scene()

    def seed(self, new_seed: int) -> None:
        self.random = _Random(new_seed)
        self.pathfinder.seed(new_seed)

    def get_agent(self, agent_id: int) -> Agent:
        return self.agents[agent_id]

    def initialize_agent(self, agent_id: int, initial_state: AgentState | None = None) -> Agent:
        """Set the state to which `reset` returns an agent. It defaults to a random navigable pose."""
        if initial_state is None and self.pathfinder.is_loaded:
            heading = quat_from_angle_axis(self.random.uniform_float(0, math.tau), [0, 1, 0])
            initial_state = AgentState(self.pathfinder.get_random_navigable_point(), heading)
        agent = self.get_agent(agent_id)
        agent.set_state(initial_state or AgentState(), is_initial=True)
        self.__last_state[agent_id] = agent.get_state()
        return agent

    def reset_agent(self, agent_id: int) -> None:
        self.initialize_agent(agent_id, self.get_agent(agent_id).initial_state)

    def reset(self, agent_ids: list[int] | None = None) -> Any:
        self._world_time = 0.0
        for agent_id in range(len(self.agents)):
            self.reset_agent(agent_id)
        selected_ids = [self._default_agent_id] if agent_ids is None else agent_ids
        observations = self.get_sensor_observations(agent_ids=selected_ids)
        return observations[self._default_agent_id] if agent_ids is None else observations

    def step(self, action: Any, dt: float = 1 / 60) -> Any:
        """Apply an action key, or a mapping from agent ids to keys. Return the frames by uuid, and "collided"."""
        actions = action if isinstance(action, MutableMapping) else {self._default_agent_id: action}
        self._num_total_frames += 1
        collisions = {agent_id: self.get_agent(agent_id).act(key) for agent_id, key in actions.items()}
        self.__last_state.update({agent_id: self.get_agent(agent_id).get_state() for agent_id in actions})
        self.step_world(dt)
        observations = self.get_sensor_observations(agent_ids=list(actions))
        for agent_id, collided in collisions.items():
            observations[agent_id]["collided"] = collided
        return observations if actions is action else observations[self._default_agent_id]

    def step_filter(self, start_pos: Any, end_pos: Any) -> Any:
        """Return the position that a move reaches on the navmesh."""
        if not self.pathfinder.is_loaded:
            return end_pos
        try_step = (
            self.pathfinder.try_step if self.config.sim_cfg.allow_sliding else self.pathfinder.try_step_no_sliding
        )
        return try_step(start_pos, end_pos)

    def get_sensor_observations(self, agent_ids: int | list[int] = 0) -> Any:
        """Return one agent's frames by uuid, or for a list of agents, those by agent id."""
        selected_ids = [agent_ids] if isinstance(agent_ids, int) else agent_ids
        suites = {agent_id: self.__sensors[agent_id] for agent_id in selected_ids}
        self._draw_sensors([sensor for suite in suites.values() for sensor in suite.values()])
        observations = {
            agent_id: {uuid: sensor.get_observation() for uuid, sensor in suite.items()}
            for agent_id, suite in suites.items()
        }
        return observations[agent_ids] if isinstance(agent_ids, int) else observations

    def make_greedy_follower(
        self, agent_id: int | None = None, goal_radius: float | None = None, **options: Any
    ) -> GreedyGeodesicFollower:
        return GreedyGeodesicFollower(
            self.pathfinder, self.get_agent(self.__resolve_id(agent_id)), goal_radius, **options
        )

    def add_sensor(self, sensor_spec: SensorSpec, agent_id: int | None = None) -> None:
        agent_id = self.__resolve_id(agent_id)
        self.agents[agent_id]._add_sensor(sensor_spec)
        self.__sensors[agent_id][sensor_spec.uuid] = Sensor(self, self.agents[agent_id], sensor_spec.uuid)

    def get_sensor(self, uuid: str) -> Sensor:
        return self.sensors[uuid]

    def remove_sensor(self, uuid: str) -> None:
        agent = self.get_sensor(uuid)._agent
        del self.__sensors[self.agents.index(agent)][uuid], agent._sensors[uuid]
        SensorFactory.delete_subtree_sensor(agent.scene_node, uuid)
        config = agent.agent_config
        config.sensor_specifications = [spec for spec in config.sensor_specifications if spec.uuid != uuid]

    def last_state(self, agent_id: int | None = None) -> AgentState:
        return self.__last_state[self.__resolve_id(agent_id)]

    @property
    def sensors(self) -> dict[str, Sensor]:
        return {uuid: sensor for suite in self.__sensors for uuid, sensor in suite.items()}

    @property
    def _sensors(self) -> dict[str, Sensor]:
        return self.__sensors[self._default_agent_id]

    @property
    def _default_agent(self) -> Agent:
        return self.get_agent(self._default_agent_id)

    @property
    def _last_state(self) -> AgentState:
        return self.last_state()

    @_last_state.setter
    def _last_state(self, state: AgentState) -> None:
        self.__last_state[self._default_agent_id] = state

    def __resolve_id(self, agent_id: int | None) -> int:
        return self._default_agent_id if agent_id is None else agent_id

    def _draw_sensors(self, sensors: list[Sensor]) -> None:
        """Render in one request. Sensors that differ only in their output share a view."""
        views: dict[tuple, dict] = {}
        keys = []
        for sensor in sensors:
            camera = sensor._sensor_object
            transform = np.asarray(camera.node.absolute_transformation())
            key: tuple = (*camera._camera.values(), camera._far, transform.tobytes())
            if key in views and camera._output in views[key]["outputs"]:
                key = (sensor,)  # Two sensors must not return the same array.
            view = {"camera": camera._camera, "transform": transform, "far": camera._far, "outputs": []}
            views.setdefault(key, view)["outputs"].append(camera._output)
            keys.append(key)
        if self._scene_key and views:
            results = call_engine("render_views", self._scene_key, self.gpu_device, list(views.values()))
        else:
            results = [
                {name: _create_empty_frame(view["camera"], name) for name in view["outputs"]} for view in views.values()
            ]
        frames = dict(zip(views, results))
        for sensor, key in zip(sensors, keys):
            sensor._frame = frames[key][sensor._sensor_object._output]


def _create_empty_frame(camera: dict, output: str) -> np.ndarray:
    shape = camera["height"], camera["width"]
    if output == "rgb":
        return np.full((*shape, 4), (0, 0, 0, 255), np.uint8)
    return np.zeros(shape, _EMPTY_FRAME_DTYPES[output])
