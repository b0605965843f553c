"""The format-independent representation of a mesh: surfaces, materials and textures."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.navmesh.format import MAX_COORDINATE

MAX_TRIANGLES = 30_000_000

Wrap = Literal["repeat", "clamp", "mirror"]


@dataclass(frozen=True, kw_only=True)
class Texture:
    """An image, still encoded, and how to sample it."""

    image: bytes
    wrap_u: Wrap = "repeat"
    wrap_v: Wrap = "repeat"
    smooth_near: bool = True
    smooth_far: bool = True
    mipmaps: Literal["none", "nearest", "blended"] = "blended"
    lookup_instance_ids: Callable[[np.ndarray], np.ndarray] | None = None
    """In a semantic mesh, maps the decoded image, uint8 [H, W, 3], to instance ids [H, W] in [0, 2**24).

    Ids are sampled from level 0 at the nearest texel and clamped at the edges, whatever the other fields say.
    """


@dataclass(frozen=True, kw_only=True)
class Material:
    """Flat shading: a pixel is the base color (0 to 1) × texture × vertex color."""

    color: tuple[float, ...] = (1.0, 1.0, 1.0)
    texture: Texture | None = None
    color_error: str | None = None
    """Why color cannot be rendered, such as a missing texture file. Depth and baking do not depend on it."""


@dataclass(frozen=True, kw_only=True)
class Surface:
    """Triangles of one material. Counter-clockwise is the front."""

    vertices: np.ndarray
    """[V, 3]"""
    faces: np.ndarray
    """[F, 3]"""
    material: Material = field(default_factory=Material)
    uv: np.ndarray | None = None
    """[V, 2], from the image's top left corner."""
    colors: np.ndarray | None = None
    """[V, 3], 0 to 1, with no gamma conversion and no loss of precision from the file's values."""
    instances: np.ndarray | None = None
    """[F] ids, in a semantic mesh."""

    def apply_transform(self, matrix: np.ndarray, offset: np.ndarray | float = 0.0) -> "Surface":
        """Return the surface after a [3, 3] linear map and an offset. Mirroring preserves the front faces."""
        faces = self.faces[:, ::-1] if np.linalg.det(matrix) < 0 else self.faces
        return replace(self, vertices=self.vertices @ matrix.T + offset, faces=faces)


def select_corners(vertices: np.ndarray, faces: np.ndarray, corner_uv: np.ndarray | None = None) -> Surface:
    """Return a surface with a separate vertex for each corner, so that attributes can differ between faces.

    Args:
        vertices: [V, 3] positions.
        faces: [F, 3] indices into `vertices`.
        corner_uv: [F, 3, 2] texture coordinates, from the image's bottom left corner as in OBJ and PLY.
    """
    uv = None if corner_uv is None else corner_uv.reshape(-1, 2) * (1, -1) + (0, 1)
    return Surface(vertices=vertices[faces.ravel()], faces=np.arange(faces.size).reshape(-1, 3), uv=uv)


def check_surfaces(surfaces: list[Surface], source: object) -> None:
    """Raise `InputError` for counts, indices or values that would make a kernel access memory out of bounds."""
    triangle_count = sum(len(surface.faces) for surface in surfaces)
    if not 0 < triangle_count <= MAX_TRIANGLES:
        raise InputError(f"{source} has {triangle_count:,} triangles. The count must be in [1, {MAX_TRIANGLES:,}].")
    for surface in surfaces:
        attributes = [array for array in (surface.vertices, surface.uv, surface.colors) if array is not None]
        if len(surface.faces) and not 0 <= surface.faces.min() <= surface.faces.max() < min(map(len, attributes)):
            raise InputError(f"{source} is damaged: a face references a vertex that does not exist. Export it again.")
        arrays = [*attributes, np.array(surface.material.color)]
        if not all(
            array.min(initial=0) >= -MAX_COORDINATE and array.max(initial=0) <= MAX_COORDINATE for array in arrays
        ):
            raise InputError(
                f"{source} has a position, color or texture coordinate that is not finite or is over "
                f"{MAX_COORDINATE:,.0f}. Export it again, in meters."
            )


def check_materials(materials: Iterable[Material]) -> None:
    """Raise `InputError` if a material has a `color_error`. Call it before rendering color."""
    for material in materials:
        if material.color_error:
            raise InputError(material.color_error)


def concatenate_surfaces(surfaces: list[Surface]) -> tuple[np.ndarray, np.ndarray]:
    """Return all the vertices, float32 [V, 3], and faces, int64 [F, 3]."""
    starts = np.cumsum([0, *(len(surface.vertices) for surface in surfaces[:-1])])
    faces = [surface.faces.astype(np.int64) + start for surface, start in zip(surfaces, starts, strict=True)]
    return np.concatenate([surface.vertices for surface in surfaces], dtype=np.float32), np.concatenate(faces)
