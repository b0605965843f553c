"""Wayfare's `magnum`: the math types that habitat-sim's navigation interface uses."""

from _wayfare_support import UnsupportedObject, define_unsupported_class, register_module

from . import math
from ._transforms import Matrix3, Matrix3x3, Matrix4, Quaternion
from ._vectors import Color3, Color4, Deg, Rad, Range2D, Range3D, Vector2, Vector2i, Vector3, Vector3d, Vector4

__all__ = [
    "Color3", "Color4", "Deg", "Matrix3", "Matrix3x3", "Matrix4", "Quaternion", "Rad", "Range2D", "Range3D", "Vector2",
    "Vector2i", "Vector3", "Vector3d", "Vector4", "math",
]  # fmt: skip

MutableImageView2D = define_unsupported_class("magnum.MutableImageView2D", "OpenGL access")
register_module("magnum.scenegraph")
register_module(
    "magnum.trade",
    # habitat-lab 0.3 creates an instance at import.
    ImporterManager=lambda: UnsupportedObject("magnum.trade.ImporterManager", "Magnum's asset importers"),
    MeshData=define_unsupported_class("magnum.trade.MeshData", "Magnum's asset importers"),
)
