"""The built-in actions, and their collision filter."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import magnum as mn

from .registry import registry
from .scene import SceneNode

_COLLISION_EPSILON = 1e-5
_X, _Y, _Z = range(3)


@dataclass
class ActuationSpec:
    """An action's `amount` in meters or degrees, and the limit in degrees on a look's total angle."""

    amount: float
    constraint: float | None = None


class SceneNodeControl:
    """An action. A body action moves the agent through the collision filter; any other moves each sensor."""

    def __init__(self, body_action: bool = False) -> None:
        self.body_action = body_action

    def __call__(self, scene_node: SceneNode, actuation_spec: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


def _define_translation(axis: int, sign: int) -> type:
    class Translation(SceneNodeControl):
        def __call__(self, scene_node: SceneNode, actuation_spec: ActuationSpec) -> None:
            scene_node.translate(scene_node.rotation.to_matrix()[axis] * (sign * actuation_spec.amount))

    return Translation


def _define_rotation(axis: int, sign: int) -> type:
    class Rotation(SceneNodeControl):
        def __call__(self, scene_node: SceneNode, actuation_spec: ActuationSpec) -> None:
            angle = sign * actuation_spec.amount
            limit = actuation_spec.constraint
            if limit is not None:
                current = _get_axis_angle(scene_node.rotation, axis)
                angle = max(-limit - current, min(limit - current, angle))
            scene_node.rotate_local(mn.Deg(angle), [index == axis for index in range(3)])
            scene_node.rotation = scene_node.rotation.normalized()

    return Rotation


def _get_axis_angle(rotation: mn.Quaternion, axis: int) -> float:
    """Return the angle in degrees, in [-180, 180], of a rotation about a coordinate axis."""
    if any(abs(rotation.vector[index]) > 1e-3 for index in range(3) if index != axis):
        raise RuntimeError(f"An action with a constraint needs a rotation about its own axis only, got {rotation}.")
    return math.remainder(math.degrees(2 * math.atan2(rotation.vector[axis], rotation.scalar)), 360)


for _positive_name, _negative_name, _define_control, _axis, _is_body_action in [
    ("move_backward", "move_forward", _define_translation, _Z, True),
    ("move_right", "move_left", _define_translation, _X, True),
    ("move_up", "move_down", _define_translation, _Y, False),
    ("turn_left", "turn_right", _define_rotation, _Y, True),
    ("look_left", "look_right", _define_rotation, _Y, False),
    ("look_up", "look_down", _define_rotation, _X, False),
    ("rotate_sensor_clockwise", "rotate_sensor_anti_clockwise", _define_rotation, _Z, False),
]:
    registry.register_move_fn(_define_control(_axis, 1), name=_positive_name, body_action=_is_body_action)
    registry.register_move_fn(_define_control(_axis, -1), name=_negative_name, body_action=_is_body_action)


def _get_control(action_name: str) -> SceneNodeControl:
    control = registry.get_move_fn(action_name)
    if control is None:
        raise AssertionError(f"The action {action_name!r} is not registered.")
    return control


class ObjectControls:
    """Applies actions to nodes. `move_filter_fn(start, target)` returns the position reached."""

    def __init__(self, move_filter_fn: Callable[[Any, Any], Any] = lambda _, target: target) -> None:
        self.move_filter_fn = move_filter_fn

    @staticmethod
    def is_body_action(action_name: str) -> bool:
        return _get_control(action_name).body_action

    def action(self, obj: SceneNode, action_name: str, actuation_spec: Any, apply_filter: bool = True) -> bool:
        """Apply an action to `obj`, and return whether it collided."""
        start = obj.absolute_translation
        _get_control(action_name)(obj, actuation_spec)
        if not apply_filter:
            return False
        target = obj.absolute_translation
        reached = mn.Vector3(self.move_filter_fn(start, target))
        obj.translate(reached - target)
        return (reached - start).dot() + _COLLISION_EPSILON < (target - start).dot()

    __call__ = action
