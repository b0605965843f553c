"""The scene graph that holds agents and sensors, and the scene's semantic annotations."""

from __future__ import annotations

import enum
from typing import Any

import magnum as mn
from _wayfare_support import raise_unsupported

from ._semantics import SemanticCategory, SemanticLevel, SemanticObject, SemanticRegion, SemanticScene

__all__ = [
    "SceneGraph", "SceneNode", "SceneNodeType", "SemanticCategory", "SemanticLevel", "SemanticObject", "SemanticRegion",
    "SemanticScene",
]  # fmt: skip

SceneNodeType = enum.Enum("SceneNodeType", "EMPTY SENSOR AGENT CAMERA OBJECT", start=0)


class SceneNode:
    """A rigid transform relative to `parent`. Translations are along the parent's axes, as in Magnum."""

    def __init__(self, parent: SceneNode | None = None) -> None:
        self.parent = parent
        self.type = SceneNodeType.EMPTY
        self.subtree_sensors: dict[str, Any] = {}
        self.reset_transformation()

    def create_child(self) -> SceneNode:
        return SceneNode(self)

    def reset_transformation(self) -> None:
        self._translation = mn.Vector3()
        self._rotation = mn.Quaternion()

    @property
    def translation(self) -> mn.Vector3:
        return mn.Vector3(self._translation)

    @translation.setter
    def translation(self, value: Any) -> None:
        self._translation = mn.Vector3(value)

    @property
    def rotation(self) -> mn.Quaternion:
        return mn.Quaternion(self._rotation)

    @rotation.setter
    def rotation(self, value: mn.Quaternion) -> None:
        self._rotation = mn.Quaternion(value) if value.is_normalized() else value.normalized()

    @property
    def transformation(self) -> mn.Matrix4:
        return mn.Matrix4.from_(self._rotation.to_matrix(), self._translation)

    @transformation.setter
    def transformation(self, matrix: Any) -> None:
        self.rotation = mn.Quaternion.from_matrix(mn.Matrix4(matrix).rotation_scaling())
        self.translation = mn.Matrix4(matrix).translation

    def transformation_matrix(self) -> mn.Matrix4:
        return self.transformation

    def absolute_transformation(self) -> mn.Matrix4:
        if self.parent is None or isinstance(self.parent, _RootNode):
            return self.transformation
        return self.parent.absolute_transformation() @ self.transformation

    absolute_transformation_matrix = absolute_transformation

    @property
    def absolute_translation(self) -> mn.Vector3:
        return self.translation if isinstance(self.parent, _RootNode) else self.absolute_transformation().translation

    def translate(self, vector: Any) -> None:
        self._translation = self._translation + vector

    translate_local = translate

    def rotate(self, angle: Any, normalized_axis: Any) -> None:
        self.rotation = mn.Quaternion.rotation(angle, normalized_axis) * self._rotation

    def rotate_local(self, angle: Any, normalized_axis: Any) -> None:
        self.rotation = self._rotation * mn.Quaternion.rotation(angle, normalized_axis)

    def rotate_x(self, angle: Any) -> None:
        self.rotate(angle, mn.Vector3.x_axis())

    def rotate_y(self, angle: Any) -> None:
        self.rotate(angle, mn.Vector3.y_axis())

    def rotate_z(self, angle: Any) -> None:
        self.rotate(angle, mn.Vector3.z_axis())

    def rotate_x_local(self, angle: Any) -> None:
        self.rotate_local(angle, mn.Vector3.x_axis())

    def rotate_y_local(self, angle: Any) -> None:
        self.rotate_local(angle, mn.Vector3.y_axis())

    def rotate_z_local(self, angle: Any) -> None:
        self.rotate_local(angle, mn.Vector3.z_axis())


class _RootNode(SceneNode):
    """The world frame, which cannot move."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("_translation", "_rotation") and name in vars(self):
            raise_unsupported("Moving the root scene node", "movable scenes")
        super().__setattr__(name, value)

    @property
    def cumulative_bb(self) -> mn.Range3D:
        raise_unsupported("SceneNode.cumulative_bb", "mesh bounds (see PathFinder.get_bounds)")


class SceneGraph:
    def __init__(self) -> None:
        self._root = _RootNode()

    def get_root_node(self) -> SceneNode:
        return self._root
