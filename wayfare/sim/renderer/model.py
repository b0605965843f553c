"""A mesh laid out for rendering. Its arrays are built and cached in parts, so that depth needs no texture."""

import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.renderer.bvh import build_raster_hierarchy, build_ray_hierarchy
from wayfare.sim.renderer.records import ARRAY_DTYPES, ATTRIBUTES, CLUSTER, MODEL, VERTEX_COLORS
from wayfare.sim.renderer.textures import pack_materials
from wayfare.sim.scenes.cache import load_cached_arrays
from wayfare.sim.scenes.surfaces import Material, Surface
from wayfare.utils.files import compute_digest, compute_file_digest

MODEL_VERSION = 4
"""Part of every cache key. Raise it when the arrays' layout or content changes."""

RASTER_ARRAYS = ("nodes", "clusters")
RAY_ARRAYS = ("ray_nodes", "ray_triangles", "ray_grid")
SHADING_ARRAYS = ("attributes", "vertex_colors", "materials", "texels")

type Arrays = dict[str, np.ndarray]


class RenderMesh:
    """One mesh's arrays, by the names in `ARRAY_DTYPES`."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        # Unlike a dict, a ChainMap can be merged with `|` without loading every array.
        self.arrays: ChainMap[str, np.ndarray] = ChainMap({}, arrays)  # type: ignore[arg-type]
        self.device_copies: dict[int, Any] = {}
        """Copies by CUDA device index, which are freed with the model."""
        self._tables: dict[tuple[str, ...], np.ndarray] = {}

    def get_address(self, names: tuple[str, ...]) -> int:
        """Load the named arrays, and return the address of a `MODEL` record of those alone."""
        if names not in self._tables:
            arrays = {name: self.arrays[name] for name in names}
            table = build_address_table({name: array.ctypes.data for name, array in arrays.items() if len(array)})
            # A table that another thread has added may be in use.
            self._tables.setdefault(names, table)
        return self._tables[names].ctypes.data


def select_arrays(geometry_names: tuple[str, ...], requested: Sequence[bool]) -> tuple[str, ...]:
    """Return the arrays that a renderer reads, given whether RGB, depth and labels are requested."""
    needs_rgb, _, needs_labels = requested
    return geometry_names + SHADING_ARRAYS if needs_rgb or needs_labels else geometry_names


def build_address_table(addresses: Mapping[str, int]) -> np.ndarray:
    """Return one `MODEL` record, with 0 for the arrays that have no address."""
    table = np.zeros(1, MODEL)
    for name, address in addresses.items():
        table[name] = address
    return table


def load_model(key: str, path: Path, read_surfaces: Callable[[], list[Surface]]) -> RenderMesh:
    """Open a mesh's geometry through the disk cache. Its other arrays are opened when first used.

    Args:
        key: Text that changes whenever the result of `read_surfaces` does.
        path: The mesh file.
        read_surfaces: Reads the mesh, and validates it with `check_surfaces`.
    """
    arrays = _CachedArrays(key, path, read_surfaces)
    _ = arrays["nodes"]
    return RenderMesh(arrays)


def build_model(surfaces: list[Surface], source: object) -> RenderMesh:
    """Build all of a small mesh's arrays in memory. `source` names it in error messages."""
    geometry = _build_geometry(surfaces)
    rays = build_ray_hierarchy(geometry["clusters"], geometry["members"])
    return RenderMesh(geometry | rays | _build_shading(surfaces, geometry["members"], source))


class _CachedArrays(Mapping[str, np.ndarray]):
    """Maps each part of a model from the disk cache when one of its arrays is first read."""

    _PARTS = ((*RASTER_ARRAYS, "members"), RAY_ARRAYS, SHADING_ARRAYS)

    def __init__(self, key: str, path: Path, read_surfaces: Callable[[], list[Surface]]) -> None:
        self._key = key
        self._path = path
        self._file_digest = compute_file_digest(path)
        self._read_surfaces = read_surfaces
        self._loaded: Arrays = {}

    def __getitem__(self, name: str) -> np.ndarray:
        for names in self._PARTS:
            if name in names and name not in self._loaded:
                # A build must not wait for another cache entry while it holds a lock.
                members = None if "members" in names else self["members"]
                cache_key = compute_digest(f"{self._key} {names} {MODEL_VERSION}".encode())
                arrays = load_cached_arrays(cache_key, names, functools.partial(self._build_part, names, members))
                for array_name, array in arrays.items():
                    self._loaded.setdefault(array_name, array.view(ARRAY_DTYPES.get(array_name, array.dtype)))
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return (name for names in self._PARTS for name in names)

    def __len__(self) -> int:
        return sum(map(len, self._PARTS))

    def _build_part(self, names: tuple[str, ...], members: np.ndarray | None) -> Arrays:
        if members is not None and names == RAY_ARRAYS:
            return build_ray_hierarchy(self["clusters"], members)
        surfaces = self._read_surfaces()
        if compute_file_digest(self._path) != self._file_digest:
            raise InputError(f"{self._path} changed while the scene was open. Run the command again.")
        return _build_geometry(surfaces) if members is None else _build_shading(surfaces, members, self._path)


def _gather_corners(surfaces: list[Surface], values: list[np.ndarray]) -> np.ndarray:
    """Convert each surface's per-vertex values [V, K] to float32 [T, 3, K] for all triangles."""
    return np.concatenate(
        [array.astype(np.float32)[surface.faces] for array, surface in zip(values, surfaces, strict=True)]
    )


def _arrange_in_lanes(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Convert per-triangle values [T, ...] to [C, rows, 16], with zeros in unused lanes."""
    rows = values.reshape(len(values), -1)[members]
    rows[members < 0] = 0
    return rows.transpose(0, 2, 1)


def _build_geometry(surfaces: list[Surface]) -> Arrays:
    corners = _gather_corners(surfaces, [surface.vertices for surface in surfaces])
    nodes, members = build_raster_hierarchy(corners)
    clusters = np.zeros(len(members), CLUSTER)
    clusters["corners"] = _arrange_in_lanes(corners, members)
    return {"nodes": nodes, "clusters": clusters, "members": members}


def _build_shading(surfaces: list[Surface], members: np.ndarray, source: object) -> Arrays:
    if any(_has_id_texture(surface) or surface.instances is not None for surface in surfaces):
        surfaces = [replace(surface, colors=None) for surface in surfaces]
        materials, labels = _index_instances(surfaces)
    else:
        materials, labels = _index_materials(surfaces)
    table, texels = pack_materials(materials, source)

    def scale_uv(surface: Surface, surface_labels: np.ndarray) -> np.ndarray:
        if surface.uv is None or not len(table) or not len(surface_labels):
            return np.zeros((len(surface.vertices), 2))
        material = table[surface_labels[0]]
        # Mirroring the coordinates is the same as reversing every level's rows.
        uv = surface.uv * (1, -1) + (0, 1) if material["is_flipped"] else surface.uv
        return uv * material["levels"][0, :2]

    attributes = np.zeros(len(members), ATTRIBUTES)
    attributes["uv"] = _arrange_in_lanes(_gather_corners(surfaces, list(map(scale_uv, surfaces, labels))), members)
    attributes["labels"] = _arrange_in_lanes(np.concatenate(labels), members)
    vertex_colors = np.zeros(0, VERTEX_COLORS)
    if any(surface.colors is not None for surface in surfaces):
        colors = [np.ones_like(surface.vertices) if surface.colors is None else surface.colors for surface in surfaces]
        vertex_colors = np.zeros(len(members), VERTEX_COLORS)
        vertex_colors["colors"] = _arrange_in_lanes(_gather_corners(surfaces, colors), members)
    return {"attributes": attributes, "vertex_colors": vertex_colors, "materials": table, "texels": texels}


def _has_id_texture(surface: Surface) -> bool:
    return surface.material.texture is not None and surface.material.texture.lookup_instance_ids is not None


def _index_materials(surfaces: list[Surface]) -> tuple[list[Material], list[np.ndarray]]:
    """Return the distinct materials, and each surface's index among them for every face."""
    indices: dict[Material, int] = {}
    labels = [np.full(len(surface.faces), indices.setdefault(surface.material, len(indices))) for surface in surfaces]
    return list(indices), labels


def _index_instances(surfaces: list[Surface]) -> tuple[list[Material], list[np.ndarray]]:
    """Like `_index_materials`, for a semantic mesh. With no id texture there are no materials, and labels are ids."""
    ids = [
        np.zeros(len(surface.faces), int) if surface.instances is None else surface.instances for surface in surfaces
    ]
    if not any(map(_has_id_texture, surfaces)):
        return [], ids
    indices: dict[Material, int] = {}
    labels = []
    for surface, face_ids in zip(surfaces, ids, strict=True):
        if _has_id_texture(surface):
            materials = [Material(texture=surface.material.texture)]
            choices = np.zeros(len(face_ids), int)
        else:
            distinct_ids, choices = np.unique(face_ids, return_inverse=True)
            colors = (distinct_ids[:, None] >> np.array([0, 8, 16]) & 255) / 255
            materials = [Material(color=tuple(color)) for color in colors.tolist()]
        labels.append(np.array([indices.setdefault(material, len(indices)) for material in materials], int)[choices])
    return list(indices), labels
