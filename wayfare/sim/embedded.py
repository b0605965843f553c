"""The embedded backend: Wayfare's navmesh queries and renderer, in the calling process."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wayfare.actions import FORWARD, LEFT, LOOK_DOWN, LOOK_UP, RIGHT
from wayfare.sim.camera import Sensor
from wayfare.sim.jit import Number, Struct, create_struct_reader, define_struct, helper, kernel
from wayfare.sim.navmesh.follower import FOLLOWER, choose_follower_action
from wayfare.sim.navmesh.goals import GOAL, GOALS, compute_goal_distance, prepare_goals
from wayfare.sim.navmesh.mesh import NavMesh
from wayfare.sim.navmesh.movement import (
    ACTUATION,
    Heading,
    apply_turn,
    make_actuation,
    move_forward,
    move_to_waypoint,
    rotate_heading,
    translate_relative,
)
from wayfare.sim.navmesh.tables import get_mesh, get_scratch, scratch
from wayfare.sim.rendering import check_device
from wayfare.sim.scene_cache import SceneCache
from wayfare.sim.scenes.scene import Scene
from wayfare.sim.sensors import render_sensors
from wayfare.sim.simulator import EpisodeStart, Simulator, get_state
from wayfare.sim.vectors import INF, ZERO, Vector, store_vector, to_vector

# A slot's private state. `state` is the address of its STATE record, and `last_query_position` is where the distance to
# the goal was last computed.
_AGENT = define_struct(
    state="i8",
    mesh="i8",
    actuation=ACTUATION,
    tilt="f4",
    heading=("f4", 2),
    last_query_position=("f4", 3),
    goals=GOALS,
    follower=FOLLOWER,
)
_get_agent = create_struct_reader(_AGENT)


class _SlotResources(NamedTuple):
    """Keeps alive the objects whose addresses a slot's `_AGENT` record stores."""

    navmesh: NavMesh
    goals: np.ndarray


class _AgentSnapshot(NamedTuple):
    """Copies of a slot's `_AGENT` record [1], whose addresses are stale, and of its GOAL records."""

    agent: np.ndarray
    goals: np.ndarray


class EmbeddedSimulator(Simulator):
    """The simulator on Wayfare's engine. With a CUDA `device`, frames are torch tensors on that device."""

    def __init__(
        self, slots: int, scene_cache: SceneCache, sensors: Sequence[Sensor] = (), device: str = "cpu"
    ) -> None:
        super().__init__(slots, scene_cache.body, sensors)
        if sensors:
            check_device(device)
        self._scene_cache = scene_cache
        self._device = device
        self._agents = np.zeros(slots, _AGENT)
        self._agents["state"] = self.states.ctypes.data + np.arange(slots) * self.states.itemsize
        self._agents["actuation"] = make_actuation(self.body.step, self.body.turn, self.body.sliding)
        self._agents["tilt"] = math.radians(self.body.tilt)
        self._address = self._agents.ctypes.data
        self._slot_resources: dict[int, _SlotResources] = {}
        self._scenes: dict[int, Scene] = {}

    def reset(self, slots: np.ndarray, starts: Sequence[EpisodeStart]) -> None:
        for slot, start in zip(slots.tolist(), starts, strict=True):
            navmesh = self._scene_cache.get_navmesh(start.scene)
            goals = np.zeros(len(start.goals), GOAL)
            goals["point"] = start.goals if len(goals) else 0
            if self.sensors:
                self._scenes[slot] = self._scene_cache.get_scene(start.scene)
            pose = np.array([*start.position, start.rotation[1], start.rotation[3]], np.float32)
            _reset_agent(self._address, scratch.address, slot, navmesh.address, goals.ctypes.data, len(goals), pose)
            self._slot_resources[slot] = _SlotResources(navmesh, goals)

    def step(self, slots: np.ndarray, actions: np.ndarray) -> None:
        _step_agents(self._address, scratch.address, slots, actions)

    def move_to_waypoints(self, slots: np.ndarray, waypoints: np.ndarray) -> None:
        _move_agents_to_waypoints(self._address, scratch.address, slots, waypoints)

    def move_relative(self, slots: np.ndarray, motions: np.ndarray) -> None:
        _move_agents_relative(self._address, scratch.address, slots, motions)

    def teleport(self, slots: np.ndarray, poses: np.ndarray) -> None:
        _teleport_agents(self._address, scratch.address, slots, poses)

    def save_agents(self, slots: np.ndarray) -> list[_AgentSnapshot]:
        return [
            _AgentSnapshot(self._agents[[slot]], self._slot_resources[slot].goals.copy()) for slot in slots.tolist()
        ]

    def restore_agents(
        self, slots: np.ndarray, starts: Sequence[EpisodeStart], snapshots: Sequence[_AgentSnapshot]
    ) -> None:
        for slot, start, snapshot in zip(slots.tolist(), starts, snapshots, strict=True):
            navmesh = self._scene_cache.get_navmesh(start.scene)
            if self.sensors:
                self._scenes[slot] = self._scene_cache.get_scene(start.scene)
            goals = snapshot.goals.copy()
            agent = snapshot.agent.copy()
            agent["state"] = self._agents["state"][slot]
            agent["mesh"] = navmesh.address
            agent["goals"]["points"] = goals.ctypes.data
            self._agents[slot] = agent[0]
            self._slot_resources[slot] = _SlotResources(navmesh, goals)

    def get_follower_actions(self, slots: np.ndarray, goals: np.ndarray, radius: float) -> np.ndarray:
        actions = np.empty(len(slots), np.int64)
        _compute_follower_actions(self._address, scratch.address, slots, goals, np.float32(radius), actions)
        return actions

    def compute_final_distance(self, slot: int) -> float:
        if len(self._slot_resources[slot].goals) < 2:
            return super().compute_final_distance(slot)
        return _compute_exact_distance(self._address, scratch.address, slot)

    def observe(self, slots: np.ndarray, sensors: Sequence[Sensor] | None = None) -> dict[str, Any]:
        sensors = self.sensors if sensors is None else sensors
        if not sensors:
            return {}
        states = self.states[slots]
        poses = np.column_stack([states["position"], states["yaw"], states["pitch"]])
        return self.observe_at(slots, poses, sensors)

    def observe_at(self, slots: np.ndarray, poses: np.ndarray, sensors: Sequence[Sensor]) -> dict[str, Any]:
        return render_sensors([self._scenes[slot] for slot in slots.tolist()], poses, sensors, self._device)


@helper
def _update_pose(agent: Struct, workspace: Struct, position: Vector, heading: Heading) -> None:
    """Store a new pose, and recompute the distance to the goal if the position changed beyond the tolerance."""
    state = get_state(agent.state, 0)
    store_vector(state.position, position)
    y, w = heading
    agent.heading[0] = y
    agent.heading[1] = w
    state.yaw = math.atan2(2.0 * y * w, float(w) * w - float(y) * y)
    is_first = agent.last_query_position[0] == INF
    has_moved = False
    for axis in range(3):
        has_moved |= not abs(agent.last_query_position[axis] - position[axis]) <= 1e-4 + 1e-5 * abs(position[axis])
    if has_moved:
        store_vector(agent.last_query_position, position)
        state.distance = compute_goal_distance(get_mesh(agent.mesh, 0), workspace, position, agent.goals, is_first)


@kernel
def _reset_agent(
    agents_address: int,
    scratch_address: int,
    slot: int,
    mesh_address: int,
    goals_address: int,
    goal_count: int,
    pose: np.ndarray,
) -> None:
    agent = _get_agent(agents_address, slot)
    agent.mesh = mesh_address
    agent.goals.points = goals_address
    agent.goals.count = goal_count
    agent.last_query_position[0] = INF
    agent.follower.goal[0] = INF
    state = get_state(agent.state, 0)
    state.pitch = 0
    state.collided = False
    prepare_goals(get_mesh(mesh_address, 0), get_scratch(scratch_address, 0), agent.goals, to_vector(pose))
    _update_pose(agent, get_scratch(scratch_address, 0), to_vector(pose), (pose[3], pose[4]))


@kernel
def _compute_exact_distance(agents_address: int, scratch_address: int, slot: int) -> float:
    agent = _get_agent(agents_address, slot)
    return compute_goal_distance(
        get_mesh(agent.mesh, 0),
        get_scratch(scratch_address, 0),
        to_vector(agent.last_query_position),
        agent.goals,
        np.bool_(True),
    )


@kernel
def _step_agents(agents_address: int, scratch_address: int, slots: np.ndarray, actions: np.ndarray) -> None:
    workspace = get_scratch(scratch_address, 0)
    for index in range(len(slots)):
        agent = _get_agent(agents_address, slots[index])
        action = actions[index]
        state = get_state(agent.state, 0)
        heading = (agent.heading[0], agent.heading[1])
        state.collided = False
        if FORWARD <= action <= RIGHT:
            step_size = agent.actuation.step if action == FORWARD else ZERO
            mesh = get_mesh(agent.mesh, 0)
            position, state.collided = move_forward(
                mesh, workspace, agent.actuation, to_vector(state.position), heading, step_size
            )
            if action != FORWARD:
                heading = apply_turn(agent.actuation, heading, action == LEFT)
            _update_pose(agent, workspace, position, heading)
        elif LOOK_UP <= action <= LOOK_DOWN:
            state.pitch += agent.tilt if action == LOOK_UP else -agent.tilt


@kernel
def _move_agents_to_waypoints(
    agents_address: int, scratch_address: int, slots: np.ndarray, waypoints: np.ndarray
) -> None:
    workspace = get_scratch(scratch_address, 0)
    for index in range(len(slots)):
        agent = _get_agent(agents_address, slots[index])
        state = get_state(agent.state, 0)
        step_size = waypoints[index, 0]
        yaw = state.yaw + waypoints[index, 1]
        position, state.collided = move_to_waypoint(
            get_mesh(agent.mesh, 0), workspace, agent.actuation, to_vector(state.position), yaw, step_size
        )
        _update_pose(agent, workspace, position, _to_heading(yaw))


@helper
def _to_heading(yaw: float) -> Heading:
    return np.float32(math.sin(yaw / 2)), np.float32(math.cos(yaw / 2))


@kernel
def _move_agents_relative(agents_address: int, scratch_address: int, slots: np.ndarray, motions: np.ndarray) -> None:
    workspace = get_scratch(scratch_address, 0)
    for index in range(len(slots)):
        agent = _get_agent(agents_address, slots[index])
        state = get_state(agent.state, 0)
        heading = (agent.heading[0], agent.heading[1])
        forward = np.float32(motions[index, 0])
        right = np.float32(motions[index, 1])
        mesh = get_mesh(agent.mesh, 0)
        position, state.collided = translate_relative(
            mesh, workspace, agent.actuation.sliding, to_vector(state.position), heading, forward, right
        )
        sine, cosine = _to_heading(motions[index, 2])
        _update_pose(agent, workspace, position, rotate_heading(heading, sine, cosine))


@kernel
def _teleport_agents(agents_address: int, scratch_address: int, slots: np.ndarray, poses: np.ndarray) -> None:
    for index in range(len(slots)):
        agent = _get_agent(agents_address, slots[index])
        position = (np.float32(poses[index, 0]), np.float32(poses[index, 1]), np.float32(poses[index, 2]))
        get_state(agent.state, 0).collided = False
        _update_pose(agent, get_scratch(scratch_address, 0), position, _to_heading(poses[index, 3]))


@kernel
def _compute_follower_actions(
    agents_address: int, scratch_address: int, slots: np.ndarray, goals: np.ndarray, radius: Number, actions: np.ndarray
) -> None:
    workspace = get_scratch(scratch_address, 0)
    for index in range(len(slots)):
        agent = _get_agent(agents_address, slots[index])
        position = to_vector(get_state(agent.state, 0).position)
        heading = (agent.heading[0], agent.heading[1])
        mesh = get_mesh(agent.mesh, 0)
        goal = to_vector(goals[index])
        actions[index] = choose_follower_action(
            mesh, workspace, agent.actuation, agent.follower, position, heading, goal, radius
        )
