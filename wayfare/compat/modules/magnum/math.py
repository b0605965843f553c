"""`magnum.math`: functions of vectors, quaternions and angles."""

from __future__ import annotations

import math
from typing import Any

from ._transforms import Quaternion
from ._vectors import Deg, Rad, Vector2, Vector3, Vector4, cross

__all__ = ["angle", "cos", "cross", "dot", "inf", "lerp", "nan", "pi", "sin"]

pi = math.pi
inf = math.inf
nan = math.nan


def dot(first: Any, second: Any) -> float:
    """Return the dot product of two vectors or two quaternions."""
    if isinstance(first, Quaternion):
        return dot(Vector4(first.vector, first.scalar), Vector4(second.vector, second.scalar))
    vector_class = {2: Vector2, 3: Vector3, 4: Vector4}[len(first)]
    return float(vector_class(first)._dot(vector_class(second)))


def angle(normalized_a: Any, normalized_b: Any) -> Rad:
    """Return the angle between two unit vectors."""
    return Rad(math.acos(max(-1.0, min(1.0, dot(normalized_a, normalized_b)))))


def lerp(a: Any, b: Any, t: float) -> Any:
    """Interpolate linearly. Quaternions are normalized afterwards."""
    result = a * (1 - t) + b * t
    return result.normalized() if isinstance(result, Quaternion) else result


def sin(angle: Deg | Rad) -> float:
    return math.sin(float(Rad(angle)))


def cos(angle: Deg | Rad) -> float:
    return math.cos(float(Rad(angle)))
