"""Quaternions and matrices in float32. The order of operations reproduces Habitat's rounding of agent poses."""

from __future__ import annotations

import math
from typing import Any, ClassVar, TypeVar

import numpy as np

from ._vectors import EPSILON, Deg, Rad, Vector3, Vector4, cross, is_close, to_radians

M = TypeVar("M", bound="_Matrix")
_ONE = np.float32(1)
_TWO = np.float32(2)


class Quaternion:
    """A quaternion with a `vector` part and a `scalar` part. The default is the identity."""

    vector: Vector3

    def __init__(self, vector: Any = None, scalar: float | np.float32 | None = None) -> None:
        if isinstance(vector, Quaternion):
            scalar = vector.scalar
            vector = vector.vector
        elif scalar is None and vector is not None and len(vector) == 2:
            vector, scalar = vector
        self.vector = Vector3() if vector is None else Vector3(vector)
        self._scalar = np.float32((vector is None) if scalar is None else scalar)

    @property
    def scalar(self) -> float:
        return float(self._scalar)

    @scalar.setter
    def scalar(self, value: float) -> None:
        self._scalar = np.float32(value)

    @staticmethod
    def identity_init() -> Quaternion:
        return Quaternion()

    @staticmethod
    def zero_init() -> Quaternion:
        return Quaternion(Vector3(), 0)

    @staticmethod
    def rotation(angle: Deg | Rad, normalized_axis: Any) -> Quaternion:
        axis = Vector3(normalized_axis)
        if not axis.is_normalized():
            raise ValueError(f"normalized_axis must have unit length, got {axis}.")
        half_angle = float(to_radians(angle)) / 2
        return Quaternion(axis * math.sin(half_angle), math.cos(half_angle))

    @staticmethod
    def from_matrix(matrix: Any) -> Quaternion:
        """Return the quaternion of a 3x3 rotation matrix."""
        rotation = np.asarray(matrix, np.float64)
        if rotation.shape != (3, 3) or not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-4):
            raise ValueError(f"matrix must be a 3x3 rotation, got {rotation.tolist()}.")
        trace = rotation.trace()
        # `products` is 4 q q^T for q = (x, y, z, w). Any row with a large diagonal entry gives q accurately.
        products = np.empty((4, 4))
        products[:3, :3] = rotation + rotation.T + (1 - trace) * np.eye(3)
        products[3, :3] = products[:3, 3] = (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]]
        products[3, 3] = 1 + trace
        row = 3 if trace > 0 else int(rotation.diagonal().argmax())
        coefficients = products[row] / (2 * math.sqrt(products[row, row]))
        return Quaternion(coefficients[:3], coefficients[3])

    def __repr__(self) -> str:
        return f"Quaternion({{{', '.join(f'{value:g}' for value in self.vector)}}}, {self.scalar:g})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quaternion) and self.vector == other.vector and is_close(self.scalar, other.scalar)

    def __neg__(self) -> Quaternion:
        return Quaternion(-self.vector, -self._scalar)

    def __add__(self, other: Quaternion) -> Quaternion:
        return Quaternion(self.vector + other.vector, self._scalar + other._scalar)

    def __sub__(self, other: Quaternion) -> Quaternion:
        return self + -other

    def __mul__(self, other: Quaternion | float) -> Quaternion:
        if not isinstance(other, Quaternion):
            return Quaternion(self.vector * other, self._scalar * np.float32(other))
        return Quaternion(
            other.vector * self._scalar + self.vector * other._scalar + cross(self.vector, other.vector),
            self._scalar * other._scalar - self.vector._dot(other.vector),
        )

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Quaternion:
        return Quaternion(self.vector / divisor, self._scalar / np.float32(divisor))

    def dot(self) -> float:
        """Return the squared length."""
        return float(self.vector._dot(self.vector) + self._scalar * self._scalar)

    def length(self) -> float:
        return float(np.sqrt(np.float32(self.dot())))

    def is_normalized(self) -> bool:
        return abs(self.dot() - 1) < 2 * EPSILON

    def normalized(self) -> Quaternion:
        return self / self.length()

    def conjugated(self) -> Quaternion:
        return Quaternion(-self.vector, self._scalar)

    inverted_normalized = conjugated

    def inverted(self) -> Quaternion:
        return self.conjugated() / self.dot()

    def angle(self) -> Rad:
        return Rad(2 * math.acos(max(-1.0, min(1.0, self.scalar))))

    def axis(self) -> Vector3:
        """Return the rotation's unit axis, which is NaN for the identity."""
        return self.vector.normalized()

    def transform_vector(self, vector: Any) -> Vector3:
        return (self * Quaternion(Vector3(vector), 0) * self.inverted()).vector

    transform_vector_normalized = transform_vector

    def to_matrix(self) -> Matrix3x3:
        x, y, z = self.vector._values
        w = self._scalar
        rows = [
            [_ONE - _TWO * (y * y) - _TWO * (z * z), _TWO * x * y - _TWO * z * w, _TWO * x * z + _TWO * y * w],
            [_TWO * x * y + _TWO * z * w, _ONE - _TWO * (x * x) - _TWO * (z * z), _TWO * y * z - _TWO * x * w],
            [_TWO * x * z - _TWO * y * w, _TWO * y * z + _TWO * x * w, _ONE - _TWO * (x * x) - _TWO * (y * y)],
        ]
        return Matrix3x3(np.array(rows))


class _Matrix:
    """A square matrix. `matrix[column]` and `matrix[column, row]` index columns first; NumPy arrays are row-major."""

    _COLUMN: ClassVar[Any]

    def __init__(self, *values: Any) -> None:
        size = self._COLUMN._SIZE
        if len(values) == 1 and isinstance(values[0], (tuple, list)):
            values = tuple(values[0])
        if not values:
            array = np.eye(size, dtype=np.float32)
        else:
            array = np.array(values[0], np.float32) if len(values) == 1 else np.array(values, np.float32).T
        if array.shape != (size, size):
            raise TypeError(f"{type(self).__name__} needs {size} columns of {size} numbers, got shape {array.shape}.")
        self._array = array

    @classmethod
    def identity_init(cls: type[M], value: float = 1) -> M:
        return cls(np.eye(cls._COLUMN._SIZE) * value)

    @classmethod
    def zero_init(cls: type[M]) -> M:
        return cls.identity_init(0)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype)

    def __repr__(self) -> str:
        return f"Matrix({self._array.tolist()})"

    def __len__(self) -> int:
        return len(self._array)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Matrix)
            and len(self) == len(other)
            and all(map(is_close, self._array.ravel().tolist(), other._array.ravel().tolist()))
        )

    def __getitem__(self, index: int | tuple[int, int]) -> Any:
        return float(self._array.T[index]) if isinstance(index, tuple) else self._COLUMN(self._array[:, index])

    def __setitem__(self, index: int | tuple[int, int], value: Any) -> None:
        self._array.T[index] = np.asarray(value)

    def __matmul__(self: M, other: _Matrix) -> M:
        return type(self)(self._array @ np.asarray(other))

    def __mul__(self, other: Any) -> Any:
        if np.ndim(other) == 0:
            return type(self)(self._array * other)
        return self._COLUMN(self._array @ np.asarray(self._COLUMN(other)))

    def transposed(self: M) -> M:
        return type(self)(self._array.T)

    def inverted(self: M) -> M:
        return type(self)(np.linalg.inv(self._array.astype(np.float64)))

    def determinant(self) -> float:
        return float(np.linalg.det(self._array))

    def trace(self) -> float:
        return float(self._array.trace())


class Matrix3x3(_Matrix):
    _COLUMN = Vector3


class Matrix3(Matrix3x3):
    """A 2D transformation, also used for 3D rotations."""


class _StaticOrInstance:
    """Magnum gives some names one meaning on the class, a constructor, and another on an instance."""

    def __init__(self, constructor: Any, member: Any) -> None:
        self._constructor = constructor
        self._member = member

    def __get__(self, instance: Matrix4 | None, owner: type) -> Any:
        return self._constructor if instance is None else self._member.__get__(instance, owner)

    def __set__(self, instance: Matrix4, value: Any) -> None:
        self._member.__set__(instance, value)


def _define_column(index: int) -> property:
    def set_column(matrix: Matrix4, value: Any) -> None:
        matrix._array[:3, index] = np.asarray(value)

    return property(lambda matrix: Vector3(matrix._array[:3, index]), set_column)


class Matrix4(_Matrix):
    """A 3D transformation."""

    _COLUMN = Vector4
    right = _define_column(0)
    up = _define_column(1)
    backward = _define_column(2)
    translation = _StaticOrInstance(lambda vector: Matrix4.from_(Matrix3x3(), vector), _define_column(3))
    rotation = _StaticOrInstance(
        lambda angle, axis: Matrix4.from_(Quaternion.rotation(angle, axis).to_matrix(), Vector3()),
        lambda matrix: Matrix3x3(matrix._array[:3, :3] / np.asarray(matrix.scaling())),
    )
    scaling = _StaticOrInstance(
        lambda vector: Matrix4(np.diag([*vector, 1])),
        lambda matrix: Vector3(np.linalg.norm(matrix._array[:3, :3], axis=0)),
    )

    @staticmethod
    def from_(rotation_scaling: Any, translation: Any) -> Matrix4:
        matrix = Matrix4()
        matrix._array[:3, :3] = np.asarray(rotation_scaling)
        matrix._array[:3, 3] = np.asarray(translation)
        return matrix

    @staticmethod
    def rotation_x(angle: Deg | Rad) -> Matrix4:
        return Matrix4.rotation(angle, Vector3.x_axis())

    @staticmethod
    def rotation_y(angle: Deg | Rad) -> Matrix4:
        return Matrix4.rotation(angle, Vector3.y_axis())

    @staticmethod
    def rotation_z(angle: Deg | Rad) -> Matrix4:
        return Matrix4.rotation(angle, Vector3.z_axis())

    @staticmethod
    def look_at(eye: Any, target: Any, up: Any) -> Matrix4:
        """Return the pose of a camera at `eye` whose -Z axis points at `target`."""
        backward = (Vector3(eye) - target).normalized()
        right = cross(up, backward).normalized()
        return Matrix4.from_(Matrix3x3(right, cross(backward, right), backward), eye)

    def rotation_scaling(self) -> Matrix3x3:
        return Matrix3x3(self._array[:3, :3])

    def rotation_normalized(self) -> Matrix3x3:
        return self.rotation()

    def inverted_rigid(self) -> Matrix4:
        return self.inverted()

    def transform_vector(self, vector: Any) -> Vector3:
        return (self * Vector4(Vector3(vector), 0)).xyz

    def transform_point(self, point: Any) -> Vector3:
        transformed = self * Vector4(Vector3(point), 1)
        return transformed.xyz / transformed.w
