"""Mesh primitives from which all objects of a house are built."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Span = tuple[float, float]
Point = tuple[float, float, float]

BOX_STEP = 0.75
"""Maximum edge length of a box's faces, in meters. They are subdivided because lighting is per vertex."""
_CREASE_COSINE = 0.55
_THIN_ROD_RADIUS = 0.015
_THICK_ROD_RADIUS = 0.02
_FACE_AXES = ((1, 2), (0, 2), (0, 1))


class MeshPrimitive(NamedTuple):
    """`vertices` and `normals` are [V, 3], `uvs` [V, 2] in meters, and `faces` [F, 3] counterclockwise."""

    vertices: np.ndarray
    normals: np.ndarray
    uvs: np.ndarray
    faces: np.ndarray

    def apply_transform(self, offset: Point | np.ndarray, rotation_matrix: np.ndarray | None = None) -> "MeshPrimitive":
        """Return a copy rotated about the origin by `rotation_matrix`, and then translated by `offset`."""
        if rotation_matrix is None:
            return self._replace(vertices=self.vertices + offset)
        return self._replace(
            vertices=self.vertices @ rotation_matrix.T + offset, normals=self.normals @ rotation_matrix.T
        )


def build_rotation_matrix(axis: int, angle: float) -> np.ndarray:
    """Return the matrix of a counterclockwise rotation by `angle` radians about axis 0, 1 or 2."""
    matrix = np.eye(3)
    a = (axis + 1) % 3
    b = (axis + 2) % 3
    matrix[a, a] = matrix[b, b] = math.cos(angle)
    matrix[b, a] = math.sin(angle)
    matrix[a, b] = -matrix[b, a]
    return matrix


def merge_shapes(shapes: Sequence[MeshPrimitive]) -> MeshPrimitive:
    """Concatenate shapes, preserving the order of vertices and faces."""
    starts = itertools.accumulate((len(shape.vertices) for shape in shapes), initial=0)
    vertices, normals, uvs, faces = zip(*shapes, strict=True)
    shifted = [corners + start for corners, start in zip(faces, starts, strict=False)]
    return MeshPrimitive(
        np.concatenate(vertices), np.concatenate(normals), np.concatenate(uvs), np.concatenate(shifted)
    )


def subdivide_stops(stops: Sequence[float], step: float) -> list[float]:
    """Sort `stops`, and insert the fewest evenly spaced values that limit each interval to `step`."""
    ordered = sorted({round(stop, 5) for stop in stops})
    values = ordered[:1]
    for low, high in itertools.pairwise(ordered):
        count = math.ceil((high - low) / step)
        values += [low + (high - low) * (k + 1) / count for k in range(count)]
    return values


@functools.cache
def _triangulate_grid(rows: int, columns: int) -> np.ndarray:
    """Triangulate a row-major grid. The normal is the cross product of the column and row directions."""
    index = np.arange(rows * columns).reshape(rows, columns)
    a = index[:-1, :-1]
    b = index[1:, :-1]
    c = index[1:, 1:]
    d = index[:-1, 1:]
    return np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)


def build_grid_plane(
    axis: int, sign: int, level: float, us: Sequence[float], vs: Sequence[float], holes: Sequence[Sequence[float]] = ()
) -> MeshPrimitive:
    """Return a planar grid at `level` on `axis`, with normal direction `sign`. `us` and `vs` span the other axes.

    Triangles whose centroid is in one of `holes`, each (u0, v0, u1, v1), are omitted.
    """
    uvs = np.stack(np.meshgrid(us, vs, indexing="ij"), -1).reshape(-1, 2).astype(float)
    vertices = np.full((len(uvs), 3), float(level))
    vertices[:, _FACE_AXES[axis]] = uvs
    normals = np.zeros_like(vertices)
    normals[:, axis] = sign
    faces = _triangulate_grid(len(us), len(vs))[:, :: -sign if axis == 1 else sign]
    for hole in holes:
        centroids = uvs[faces].mean(1)
        faces = faces[~((centroids > hole[:2]) & (centroids < hole[2:])).all(1)]
    return MeshPrimitive(vertices, normals, uvs, faces)


@functools.cache
def _build_box_template(counts: tuple[int, ...]) -> MeshPrimitive:
    """Return a box whose coordinates are indices into the concatenated subdivisions of the three axes."""
    starts = (0, counts[0], counts[0] + counts[1])
    indices = [range(start, start + count) for start, count in zip(starts, counts, strict=True)]
    sides = [
        build_grid_plane(axis, sign, indices[axis][end], indices[u], indices[v])
        for axis, (u, v) in enumerate(_FACE_AXES)
        for sign, end in ((-1, 0), (1, -1))
    ]
    merged = merge_shapes(sides)
    return merged._replace(vertices=merged.vertices.astype(int), uvs=merged.uvs.astype(int))


def build_box(x: Span, y: Span, z: Span, radius: float = 0.0) -> MeshPrimitive:
    """Return a box whose edges are rounded with `radius`."""
    spans = [sorted(span) for span in (x, y, z)]
    radius = min(radius, *((high - low) / 2 for low, high in spans))
    axes = [subdivide_stops((low, low + radius, high - radius, high), BOX_STEP) for low, high in spans]
    template = _build_box_template(tuple(len(axis) for axis in axes))
    values = np.array(axes[0] + axes[1] + axes[2])
    vertices = values[template.vertices]
    normals = template.normals
    if radius:
        low, high = np.array(spans).T
        core = np.minimum(np.maximum(vertices, low + radius), high - radius)
        normals = (vertices - core) / np.linalg.norm(vertices - core, axis=1, keepdims=True)
        vertices = core + radius * normals
    return MeshPrimitive(vertices, normals, values[template.uvs], template.faces)


def build_lathe(profile: Sequence[Span], sides: int = 12, stretch: float = 1.0) -> MeshPrimitive:
    """Revolve a (radius, z) `profile` about the z axis, and scale y by `stretch`. A rising profile faces outward."""
    rings: list[tuple[float, float, float, float]] = []
    bands = []
    for (r0, z0), (r1, z1) in itertools.pairwise(profile):
        length = math.hypot(r1 - r0, z1 - z0)
        normal_radial = (z1 - z0) / length
        normal_z = (r0 - r1) / length
        if rings and rings[-1][2] * normal_radial + rings[-1][3] * normal_z > _CREASE_COSINE:
            rings[-1] = (r0, z0, rings[-1][2] + normal_radial, rings[-1][3] + normal_z)
        else:
            rings.append((r0, z0, normal_radial, normal_z))
        bands.append((len(rings) - 1, r0 > 0, r1 > 0))
        rings.append((r1, z1, normal_radial, normal_z))
    radii, heights, normals_radial, normals_z = np.array(rings).T
    angles = np.arange(sides + 1)[:, None] * (2 * math.pi / sides)
    cos = np.cos(angles)
    sin = np.sin(angles)
    ones = np.ones_like(angles)
    vertices = np.stack([cos * radii, sin * radii * stretch, ones * heights], -1).reshape(-1, 3)
    normals = np.stack([cos * normals_radial, sin * normals_radial, ones * normals_z], -1).reshape(-1, 3)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    cylindrical_uvs = np.stack(np.broadcast_arrays(angles * radii.max(), heights), -1).reshape(-1, 2)
    uvs = np.where(np.abs(normals[:, 2:]) > 0.9, vertices[:, :2], cylindrical_uvs)
    # Where the profile touches the axis, one triangle of each cell has no area.
    triangle_indices = [2 * band + half for band, *has_area in bands for half in (0, 1) if has_area[half]]
    faces = _triangulate_grid(sides + 1, len(rings)).reshape(sides, -1, 3)[:, triangle_indices].reshape(-1, 3)
    return MeshPrimitive(vertices, normals, uvs, faces)


def build_cylinder(radius: float, z: Span, sides: int = 12, stretch: float = 1.0) -> MeshPrimitive:
    """Return a closed upright cylinder."""
    return build_lathe([(0, z[0]), (radius, z[0]), (radius, z[1]), (0, z[1])], sides, stretch)


def build_sphere(radius: float, sides: int = 8) -> MeshPrimitive:
    """Return a sphere whose lowest point is the origin."""
    angles = [math.pi * k / (sides // 2) for k in range(sides // 2 + 1)]
    return build_lathe([(round(radius * math.sin(a), 6), radius * (1 - math.cos(a))) for a in angles], sides)


@functools.cache
def _build_unit_tube(radius: float) -> MeshPrimitive:
    if radius > _THICK_ROD_RADIUS:
        return build_cylinder(radius, (0, 1), 6)
    return build_lathe([(radius, 0), (radius, 1)], sides=4 if radius < _THIN_ROD_RADIUS else 6)


def build_rod(start: Point, end: Point, radius: float) -> MeshPrimitive:
    """Return a tube between two points. Its ends are capped only if it is thick."""
    x, y, z = (b - a for a, b in zip(start, end, strict=True))
    rotation_matrix = build_rotation_matrix(2, math.atan2(y, x)) @ build_rotation_matrix(
        1, math.atan2(math.hypot(x, y), z)
    )
    tube = _build_unit_tube(radius)
    length = math.hypot(x, y, z)
    return tube._replace(vertices=tube.vertices * (1, 1, length), uvs=tube.uvs * (1, length)).apply_transform(
        start, rotation_matrix
    )


def _make_double_sided(shape: MeshPrimitive) -> MeshPrimitive:
    """Add back faces that share the front's lighting, because renderers cull back faces."""
    return shape._replace(faces=np.concatenate([shape.faces, shape.faces[:, ::-1]]))


def build_leaf(length: float, width: float) -> MeshPrimitive:
    """Return a folded, drooping leaf that grows from the origin along x."""
    outline = [(0, 0, 0), (0.3, -0.5, 0.07), (0.7, -0.4, 0.04), (1, 0, -0.14), (0.7, 0.4, 0.04), (0.3, 0.5, 0.07)]
    vertices = np.array(outline) * (length, width, length)
    normals = np.array([(-0.8, 0, 0.6), (0, 0.6, 0.8), (0, 0.6, 0.8), (0.6, 0, 0.8), (0, -0.6, 0.8), (0, -0.6, 0.8)])
    return _make_double_sided(
        MeshPrimitive(vertices, normals, vertices[:, :2], np.array([(0, 1, 2), (0, 2, 3), (0, 3, 4), (0, 4, 5)]))
    )


def build_drape(x: Span, y: Span, z: Span, folds: int) -> MeshPrimitive:
    """Return a curtain mesh that faces +y, with `folds` waves across the range `y`."""
    cloth = build_grid_plane(1, 1, 0, np.linspace(*x, 3 * folds + 1).tolist(), z)
    phase = (cloth.vertices[:, 0] - x[0]) / (x[1] - x[0]) * 2 * math.pi * folds
    cloth.vertices[:, 1] = y[0] + (y[1] - y[0]) * (1 - np.cos(phase)) / 2
    normals = np.stack([-1.3 * np.sin(phase), np.ones_like(phase), np.zeros_like(phase)], -1)
    return _make_double_sided(cloth._replace(normals=normals / np.linalg.norm(normals, axis=1, keepdims=True)))
