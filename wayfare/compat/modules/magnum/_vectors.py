"""Angles and vectors. Components are float32, because Habitat's positions depend on that rounding."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, TypeVar

import numpy as np

V = TypeVar("V", bound="_Vector")
A = TypeVar("A", bound="_Angle")
EPSILON = 1e-5
"""Magnum's float32 tolerance, which `==` and `is_normalized` use."""


def is_close(first: float, second: float) -> bool:
    """Return whether two floats are equal within Magnum's tolerance."""
    difference = abs(first - second)
    if first == 0 or second == 0 or difference < EPSILON:
        return bool(difference < EPSILON)
    return bool(first == second or difference / (abs(first) + abs(second)) < EPSILON / 2)


@functools.total_ordering
class _Angle:
    _RADIANS_PER_UNIT: ClassVar[float]

    def __init__(self, value: float | _Angle = 0.0) -> None:
        is_other_unit = isinstance(value, _Angle) and type(value) is not type(self)
        self._value: float = float(value)
        if is_other_unit:
            self._value = self._value * math.pi / 180 if isinstance(value, Deg) else self._value * 180 / math.pi

    def __float__(self) -> float:
        return self._value

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._value:g})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Angle) and self._value == self._convert(other)

    def __lt__(self, other: _Angle) -> bool:
        return self._value < self._convert(other)

    def __neg__(self: A) -> A:
        return type(self)(-self._value)

    def __add__(self: A, other: _Angle) -> A:
        return type(self)(self._value + self._convert(other))

    def __sub__(self: A, other: _Angle) -> A:
        return type(self)(self._value - self._convert(other))

    def __mul__(self: A, factor: float) -> A:
        return type(self)(self._value * factor)

    def __truediv__(self: A, other: float | _Angle) -> A | float:
        return self._value / self._convert(other) if isinstance(other, _Angle) else type(self)(self._value / other)

    def _convert(self, other: _Angle) -> float:
        if not isinstance(other, _Angle):
            raise TypeError(f"Expected a magnum.Deg or magnum.Rad, got {other!r}.")
        return float(type(self)(other))


class Deg(_Angle):
    """An angle in degrees."""


class Rad(_Angle):
    """An angle in radians."""


def to_radians(angle: Deg | Rad) -> np.float32:
    """Convert an angle to float32 radians. A bare number has no unit, and raises TypeError."""
    return np.float32(Rad()._convert(angle))


def _define_component(index: int) -> Any:
    return property(lambda self: self[index], lambda self, value: self.__setitem__(index, value))


def _define_operator(function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def apply(self: _Vector, other: Any) -> _Vector:
        try:
            operands = (self._SCALAR(other),) * len(self) if isinstance(other, numbers.Real) else self._convert(other)
        except TypeError:
            return NotImplemented
        pairs = (operands, self._values) if is_reflected else (self._values, operands)
        return self._from_values(map(function, *pairs))

    return apply


class _Vector:
    __slots__ = ("_values",)
    _SIZE: ClassVar[int]
    _SCALAR: ClassVar[Any] = np.float32

    def __init__(self, *components: Any) -> None:
        if len(components) == 1 and not isinstance(components[0], numbers.Real):
            components = components[0]
        elif len(components) <= 1:
            components = (components or (0,)) * self._SIZE
        elif len(components) == 2 and isinstance(components[0], _Vector):
            components = (*components[0], components[1])
        self._values = self._convert(components)

    @classmethod
    def _convert(cls, components: Any) -> list:
        values = list(map(cls._SCALAR, components._values if isinstance(components, _Vector) else components))
        if len(values) != cls._SIZE or not all(type(value) is cls._SCALAR for value in values):
            raise TypeError(f"{cls.__name__} needs {cls._SIZE} numbers, got {components!r}.")
        return values

    @classmethod
    def _from_values(cls: type[V], values: Iterable) -> V:
        vector = cls.__new__(cls)
        vector._values = list(map(cls._SCALAR, values))
        return vector

    @classmethod
    def _create_axis(cls: type[V], axis: int, length: float) -> V:
        return cls._from_values(length if index == axis else 0 for index in range(cls._SIZE))

    @classmethod
    def zero_init(cls: type[V]) -> V:
        return cls()

    @classmethod
    def x_axis(cls: type[V], length: float = 1) -> V:
        return cls._create_axis(0, length)

    @classmethod
    def y_axis(cls: type[V], length: float = 1) -> V:
        return cls._create_axis(1, length)

    x = _define_component(0)
    y = _define_component(1)
    __add__ = __radd__ = _define_operator(operator.add)
    __sub__ = _define_operator(operator.sub)
    __rsub__ = _define_operator(operator.sub, is_reflected=True)
    __mul__ = __rmul__ = _define_operator(operator.mul)
    __truediv__ = _define_operator(operator.truediv)
    __rtruediv__ = _define_operator(operator.truediv, is_reflected=True)

    def __neg__(self: V) -> V:
        return self._from_values(map(operator.neg, self._values))

    def __len__(self) -> int:
        return self._SIZE

    def __iter__(self) -> Iterator[float]:
        return (value.item() for value in self._values)

    def __getitem__(self, index: int) -> float:
        return self._values[operator.index(index)].item()

    def __setitem__(self, index: int, value: float) -> None:
        self._values[operator.index(index)] = self._SCALAR(value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._values, dtype or self._SCALAR)

    def __reduce__(self) -> tuple:
        return type(self), tuple(self)

    def __repr__(self) -> str:
        return f"Vector({', '.join(f'{value:g}' for value in self)})"

    def __eq__(self, other: object) -> bool:
        try:
            return all(map(is_close, self._values, self._convert(other)))
        except (TypeError, ValueError):
            return NotImplemented

    def _dot(self, other: _Vector) -> np.float32:
        return functools.reduce(operator.add, map(operator.mul, self._values, other._values))

    def dot(self) -> float:
        """Return the squared length."""
        return self._dot(self).item()

    def length(self) -> float:
        return np.sqrt(self._dot(self)).item()

    def length_inverted(self) -> float:
        with np.errstate(divide="ignore"):
            return (self._SCALAR(1) / np.sqrt(self._dot(self))).item()

    def normalized(self: V) -> V:
        with np.errstate(invalid="ignore"):
            return self * self.length_inverted()

    def resized(self: V, length: float) -> V:
        return self * (self.length_inverted() * length)

    def projected(self: V, line: V) -> V:
        return line * self._dot(line) / line.dot()

    def is_zero(self) -> bool:
        return self == type(self)()

    def is_normalized(self) -> bool:
        return abs(self.dot() - 1) < 2 * EPSILON

    def sum(self) -> float:
        return functools.reduce(operator.add, self._values).item()

    def product(self) -> float:
        return functools.reduce(operator.mul, self._values).item()

    def min(self) -> float:
        return min(self)

    def max(self) -> float:
        return max(self)


class Vector2(_Vector):
    _SIZE = 2


class Vector2i(Vector2):
    _SCALAR = np.int32


class Vector3(_Vector):
    _SIZE = 3
    z = _define_component(2)

    @classmethod
    def z_axis(cls: type[V], length: float = 1) -> V:
        return cls._create_axis(2, length)

    @property
    def xy(self) -> Vector2:
        return Vector2(self._values[:2])

    @property
    def xz(self) -> Vector2:
        return Vector2(self._values[::2])


class Vector3d(Vector3):
    _SCALAR = np.float64


class Vector4(_Vector):
    _SIZE = 4
    z = _define_component(2)
    w = _define_component(3)

    @property
    def xyz(self) -> Vector3:
        return Vector3(self._values[:3])


class Color3(Vector3):
    r = _define_component(0)
    g = _define_component(1)
    b = _define_component(2)


class Color4(Vector4):
    """A color whose alpha defaults to 1."""

    r = _define_component(0)
    g = _define_component(1)
    b = _define_component(2)
    a = _define_component(3)

    def __init__(self, *components: Any) -> None:
        super().__init__(*components, *([1] if len(components) == 3 else []))

    @classmethod
    def red(cls) -> Color4:
        return cls(1, 0, 0)

    @classmethod
    def green(cls) -> Color4:
        return cls(0, 1, 0)

    @classmethod
    def blue(cls) -> Color4:
        return cls(0, 0, 1)


def cross(first: Any, second: Any) -> Vector3:
    """Return the cross product of two 3D vectors."""
    ax, ay, az = Vector3._convert(first)
    bx, by, bz = Vector3._convert(second)
    return Vector3._from_values((ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx))


class _Range:
    """An axis-aligned box."""

    _VECTOR: ClassVar[Any]

    def __init__(self, min: Any = 0, max: Any = 0) -> None:
        self.min = self._VECTOR(min)
        self.max = self._VECTOR(max)

    @classmethod
    def from_size(cls, min: Any, size: Any) -> _Range:
        return cls(min, cls._VECTOR(min) + size)

    @classmethod
    def from_center(cls, center: Any, half_size: Any) -> _Range:
        return cls(cls._VECTOR(center) - half_size, cls._VECTOR(center) + half_size)

    def __repr__(self) -> str:
        return f"Range({self.min}, {self.max})"

    def size(self) -> _Vector:
        return self.max - self.min

    def size_x(self) -> float:
        return self.size()[0]

    def size_y(self) -> float:
        return self.size()[1]

    def center(self) -> _Vector:
        return (self.min + self.max) / 2

    def contains(self, point: Any) -> bool:
        return all(low <= value < high for low, value, high in zip(self.min, point, self.max))


class Range2D(_Range):
    _VECTOR = Vector2


class Range3D(_Range):
    _VECTOR = Vector3

    def size_z(self) -> float:
        return self.size()[2]
