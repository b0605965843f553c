"""Agents, their configuration and their state."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import quaternion

from ._controls import ActuationSpec, ObjectControls
from ._engine import VERSION
from .scene import SceneNode, SceneNodeType
from .sensor import Sensor, SensorFactory, SensorSpec
from .utils.common import quat_from_coeffs, quat_from_magnum, quat_rotate_vector, quat_to_magnum

_UNIT_LENGTH_TOLERANCE = 1e-3


@dataclass
class ActionSpec:
    name: str
    actuation: Any = None


@dataclass(eq=False)
class SixDOFPose:
    """A world position, and a numpy-quaternion or its coefficients x, y, z, w."""

    position: Any = field(default_factory=lambda: np.zeros(3))
    rotation: Any = field(default_factory=lambda: quaternion.quaternion(1, 0, 0, 0))


@dataclass(eq=False)
class AgentState(SixDOFPose):
    sensor_states: dict = field(default_factory=dict)


def _create_default_actions() -> dict:
    amounts = {"move_forward": 0.25, "turn_left": 10.0, "turn_right": 10.0}
    return {name: ActionSpec(name, ActuationSpec(amount)) for name, amount in amounts.items()}


@dataclass
class AgentConfiguration:
    height: float = 1.5
    radius: float = 0.1
    sensor_specifications: list = field(default_factory=lambda: [SensorSpec()] if VERSION < (0, 2) else [])
    action_space: dict = field(default_factory=_create_default_actions)
    body_type: str = "cylinder"
    # habitat-lab 0.1.7 sets these, and habitat-sim never reads them.
    mass: float = 32.0
    linear_acceleration: float = 20.0
    angular_acceleration: float = 4 * math.pi
    linear_friction: float = 0.5
    angular_friction: float = 1.0
    coefficient_of_restitution: float = 0.0


def _read_pose(pose: Any) -> tuple[np.ndarray, Any]:
    """Return a pose's position and numpy-quaternion, after validating them."""
    position = np.array(pose.position, np.float64)
    is_quaternion = isinstance(pose.rotation, quaternion.quaternion)
    rotation = pose.rotation if is_quaternion else quat_from_coeffs(pose.rotation)
    if position.shape != (3,) or not np.isfinite(position).all():
        raise ValueError(f"position must be three finite numbers, got {pose.position}.")
    # 0.1.7 does not check the length.
    if not abs(rotation) > 0 or (VERSION >= (0, 2) and abs(abs(rotation) - 1) > _UNIT_LENGTH_TOLERANCE):
        raise ValueError(f"rotation must be a unit quaternion, got {pose.rotation}.")
    return position, rotation


class Agent:
    """A body on `scene_node`, with a sensor on a child node for each of its specifications."""

    def __init__(
        self,
        scene_node: SceneNode,
        agent_config: AgentConfiguration | None = None,
        controls: ObjectControls | None = None,
    ) -> None:
        scene_node.type = SceneNodeType.AGENT
        self.scene_node = scene_node
        self.body = SimpleNamespace(object=scene_node)
        self.controls = controls or ObjectControls()
        self.initial_state: AgentState | None = None
        self._sensors: dict[str, Sensor] = {}
        self.reconfigure(agent_config or AgentConfiguration())

    @property
    def sensors(self) -> dict[str, Sensor]:
        return self._sensors

    def reconfigure(self, agent_config: AgentConfiguration, reconfigure_sensors: bool = True) -> None:
        self.agent_config = agent_config
        if reconfigure_sensors:
            self._sensors.clear()
            for spec in agent_config.sensor_specifications:
                self._add_sensor(spec, modify_agent_config=False)

    def _add_sensor(self, spec: SensorSpec, modify_agent_config: bool = True) -> None:
        if spec.uuid in self._sensors:
            raise AssertionError(f"The agent already has a sensor with uuid {spec.uuid!r}.")
        self._sensors[spec.uuid] = SensorFactory.create_sensors(self.scene_node, [spec])[spec.uuid]
        if modify_agent_config:
            self.agent_config.sensor_specifications.append(spec)

    def act(self, action_id: Any) -> bool:
        """Apply an action of `agent_config.action_space`, and return whether the body collided."""
        action_space = self.agent_config.action_space
        if action_id not in action_space:
            raise AssertionError(f"action_id must be one of {list(action_space)}, got {action_id!r}.")
        spec = action_space[action_id]
        is_body_action = self.controls.is_body_action(spec.name)
        nodes = [self.scene_node] if is_body_action else [sensor.node for sensor in self._sensors.values()]
        return sum(self.controls.action(node, spec.name, spec.actuation, is_body_action) for node in nodes) > 0

    def get_state(self) -> AgentState:
        """Return the poses of the body and its sensors, in the world frame."""
        rotation = quat_from_magnum(self.scene_node.rotation)
        transform = np.asarray(self.scene_node.absolute_transformation())
        position = transform[:3, 3]
        sensor_states = {
            uuid: SixDOFPose(
                transform[:3, :3] @ np.asarray(sensor.node.translation) + position,
                rotation * quat_from_magnum(sensor.node.rotation),
            )
            for uuid, sensor in self._sensors.items()
        }
        return AgentState(position.copy(), rotation, sensor_states)

    def set_state(
        self, state: AgentState, reset_sensors: bool = True, infer_sensor_states: bool = True, is_initial: bool = False
    ) -> None:
        """Move the body. `state.sensor_states` is applied only if `infer_sensor_states` is false."""
        position, rotation = _read_pose(state)
        state.rotation = rotation
        self.scene_node.translation = position
        self.scene_node.rotation = quat_to_magnum(rotation)
        for sensor in self._sensors.values() if reset_sensors else ():
            sensor.set_transformation_from_spec()
        for uuid, pose in () if infer_sensor_states else state.sensor_states.items():
            sensor_position, sensor_rotation = _read_pose(pose)
            node = self._sensors[uuid].node
            node.translation = quat_rotate_vector(rotation.inverse(), sensor_position - position)
            node.rotation = quat_to_magnum(rotation.inverse() * sensor_rotation)
        if is_initial:
            self.initial_state = state

    @property
    def state(self) -> AgentState:
        return self.get_state()

    @state.setter
    def state(self, new_state: AgentState) -> None:
        self.set_state(new_state)

    def close(self) -> None:
        self._sensors.clear()
