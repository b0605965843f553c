"""Three-vectors as tuples, which kernels keep in registers. They work on floats and on lanes, on the CPU and CUDA."""

import numpy as np

from wayfare.sim.jit import Number, helper

type Vector = tuple[Number, Number, Number]

# A bare literal is float64 and would widen everything that it touches.
ZERO, HALF, ONE, TWO, INF = (np.float32(value) for value in (0, 0.5, 1, 2, np.inf))


@helper
def to_vector(row: np.ndarray) -> Vector:
    return row[0], row[1], row[2]


@helper
def store_vector(row: np.ndarray, v: Vector) -> None:
    row[0], row[1], row[2] = v


@helper
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@helper
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@helper
def scale(a: Vector, factor: Number) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@helper
def dot(a: Vector, b: Vector) -> Number:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@helper
def lerp(a: Vector, b: Vector, t: Number) -> Vector:
    return a[0] + (b[0] - a[0]) * t, a[1] + (b[1] - a[1]) * t, a[2] + (b[2] - a[2]) * t


@helper
def compute_squared_distance(a: Vector, b: Vector) -> Number:
    x = b[0] - a[0]
    y = b[1] - a[1]
    z = b[2] - a[2]
    return x * x + y * y + z * z


@helper
def compute_distance(a: Vector, b: Vector) -> Number:
    return np.sqrt(compute_squared_distance(a, b))
