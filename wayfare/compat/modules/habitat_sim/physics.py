"""Kinematic velocity control. The rest of physics can be imported, and raises an error when used."""

from __future__ import annotations

import enum
from typing import Any

import magnum as mn
from _wayfare_support import define_unsupported_class

MotionType = enum.Enum("MotionType", "UNDEFINED STATIC KINEMATIC DYNAMIC", start=-1)

for _name in (
    "ArticulatedObjectManager", "CollisionGroupHelper", "CollisionGroups", "ContactPointData", "JointMotorSettings",
    "JointMotorType", "JointType", "ManagedArticulatedObject", "ManagedBulletArticulatedObject",
    "ManagedBulletRigidObject", "ManagedRigidObject", "PhysicsSimulationLibrary", "RayHitInfo", "RaycastResults",
    "RigidConstraintSettings", "RigidConstraintType", "RigidObjectManager",
):  # fmt: skip
    globals()[_name] = define_unsupported_class(f"{__name__}.{_name}", "physics")


def _define_vector(name: str) -> Any:
    """Return a property that converts assigned values to `magnum.Vector3`."""
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, mn.Vector3(value)))


class RigidState:
    translation = _define_vector("_translation")

    def __init__(self, rotation: Any = None, translation: Any = 0) -> None:
        self.rotation = mn.Quaternion(rotation)
        self.translation = translation


class VelocityControl:
    """Constant velocities, in meters and radians per second, in the world frame or the body's."""

    linear_velocity = _define_vector("_linear_velocity")
    angular_velocity = _define_vector("_angular_velocity")

    def __init__(self) -> None:
        self.linear_velocity = 0
        self.angular_velocity = 0
        self.controlling_lin_vel = False
        self.controlling_ang_vel = False
        self.lin_vel_is_local = False
        self.ang_vel_is_local = False

    def integrate_transform(self, dt: float, rigid_state: RigidState) -> RigidState:
        """Return the state after one explicit Euler step of `dt` seconds, without collisions."""
        rotation = rigid_state.rotation
        result = RigidState(rotation, rigid_state.translation)
        if self.controlling_lin_vel:
            offset = self.linear_velocity * dt
            result.translation += rotation.transform_vector(offset) if self.lin_vel_is_local else offset
        if self.controlling_ang_vel and not self.angular_velocity.is_zero():
            spin = rotation.transform_vector(self.angular_velocity) if self.ang_vel_is_local else self.angular_velocity
            turn = mn.Quaternion.rotation(mn.Rad((spin * dt).length()), spin.normalized())
            result.rotation = (turn * rotation).normalized()
        return result
