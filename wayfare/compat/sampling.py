"""Random navigable points in Habitat's sequence: Detour's sampler, driven by glibc's `rand`."""

import numpy as np

from wayfare.sim.jit import Number, Struct, as_index, helper, kernel
from wayfare.sim.navmesh.locate import find_closest_point, get_corner
from wayfare.sim.navmesh.tables import NULL_POLYGON, get_mesh, get_polygon
from wayfare.sim.vectors import ONE, ZERO, add, scale, store_vector

_DEGREE = 31
_SEPARATION = 3
_MODULUS = 2**31 - 1
_MIN_TRIANGLE_AREA = np.float32(0.001)


def create_random_state(seed: int) -> np.ndarray:
    """Return the state after `srand(seed)`: an additive lagged Fibonacci generator's 31 words, and an index."""
    words = [int(np.uint32(seed or 1).view(np.int32))]
    while len(words) < _DEGREE:
        words.append(16807 * words[-1] % _MODULUS)
    state = np.array([*words, 0], np.int64)
    for _ in range(10 * _DEGREE):
        sample_uniform(state)
    return state


@helper
def sample_uniform(state: np.ndarray) -> Number:
    """Advance `state`, and return `rand() / RAND_MAX` in float32."""
    rear = state[_DEGREE]
    front = (rear + _SEPARATION) % _DEGREE
    state[front] = (state[front] + state[rear]) & 0xFFFFFFFF
    state[_DEGREE] = (rear + 1) % _DEGREE
    return np.float32(state[front] >> 1) / np.float32(_MODULUS)


@helper
def _compute_fan_area(polygon: Struct, corner: int) -> Number:
    """Return twice the horizontal area of the triangle of corners 0, `corner` - 1 and `corner`."""
    a = get_corner(polygon, as_index(0))
    b = get_corner(polygon, corner - 1)
    c = get_corner(polygon, corner)
    return (c[0] - a[0]) * (b[2] - a[2]) - (b[0] - a[0]) * (c[2] - a[2])


@kernel
def sample_navigable_point(address: int, candidates: np.ndarray, state: np.ndarray, point: np.ndarray) -> bool:
    """Write a point of the polygons `candidates`, uniform by area, to `point`. Return whether there is one."""
    mesh = get_mesh(address, 0)
    sample_uniform(state)  # Detour draws a tile, although there is only one.
    selected = NULL_POLYGON
    total_area = ZERO
    for index in candidates:
        polygon = get_polygon(mesh.polygons, index)
        area = ZERO
        for corner in range(2, polygon.count):
            area += _compute_fan_area(polygon, corner)
        total_area += area
        if sample_uniform(state) * total_area <= area:
            selected = index
    if selected == NULL_POLYGON:
        return False
    polygon = get_polygon(mesh.polygons, selected)
    total_area = ZERO
    for corner in range(2, polygon.count):
        total_area += max(_MIN_TRIANGLE_AREA, _compute_fan_area(polygon, corner))
    threshold = sample_uniform(state) * total_area
    depth = np.sqrt(sample_uniform(state))
    last_corner = as_index(polygon.count - 1)
    fraction = ONE
    total_area = ZERO
    for corner in range(2, polygon.count):
        area = _compute_fan_area(polygon, corner)
        if total_area <= threshold < total_area + area:
            fraction = (threshold - total_area) / area
            last_corner = corner
            break
        total_area += area
    sample = scale(get_corner(polygon, as_index(0)), ONE - depth)
    sample = add(sample, scale(get_corner(polygon, last_corner - 1), (ONE - fraction) * depth))
    sample = add(sample, scale(get_corner(polygon, last_corner), fraction * depth))
    store_vector(point, find_closest_point(mesh, polygon, sample)[1])
    return True
