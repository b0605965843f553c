"""HM3D's semantic mesh, whose colors encode instance ids: in textures (v0.2) or on vertices (v0.1).

The rules are habitat-sim's, including those for colors that the descriptor does not list or lists twice.
"""

import struct
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from wayfare.errors import InputError
from wayfare.sim.scenes.hm3d_annotations import is_hm3d_descriptor, read_annotations
from wayfare.sim.scenes.layout import SceneFiles
from wayfare.sim.scenes.meshes import read_mesh
from wayfare.sim.scenes.surfaces import Material, Surface, check_materials, concatenate_surfaces
from wayfare.utils.files import parse_json, read_bytes

SEMANTICS_VERSION = 1
"""Part of the cache keys. Increment it when the ids or boxes computed here change."""

_COLOR_COUNT = 1 << 24
_GLB_HEADER = struct.Struct("<4s8xI4x")


class _ColoredMesh(NamedTuple):
    """A semantic mesh in the world frame, with its surfaces also concatenated."""

    surfaces: list[Surface]
    vertices: np.ndarray
    faces: np.ndarray
    colors: np.ndarray
    """int32 [V], 0xRRGGBB."""
    is_glb: bool


class _TextureList(msgspec.Struct):
    textures: list[object] = []


def has_color_semantics(files: SceneFiles) -> bool:
    """Return whether a scene's instance ids are encoded as colors, rather than as a PLY's `object_id`."""
    return files.semantic_mesh.suffix != ".ply" or is_hm3d_descriptor(files.house)


def require_descriptor(files: SceneFiles) -> None:
    """Raise `InputError` unless the scene has the descriptor that maps its colors to ids."""
    if not (is_hm3d_descriptor(files.house) and files.house.is_file()):
        expected = files.house if is_hm3d_descriptor(files.house) else files.semantic_mesh.with_suffix(".txt")
        raise InputError(f"{expected} is missing. Add it: it maps the colors of {files.semantic_mesh.name} to ids.")


def uses_semantic_textures(files: SceneFiles) -> bool:
    """Return whether ids come from the semantic mesh's textures. Only the file's JSON chunk is read."""
    path = files.semantic_mesh
    if not files.allows_semantic_textures or path.suffix != ".glb":
        return False
    with path.open("rb") as file:
        magic, json_size = _GLB_HEADER.unpack(file.read(_GLB_HEADER.size).ljust(_GLB_HEADER.size))
        if magic != b"glTF" or json_size > path.stat().st_size:
            raise InputError(f"{path} is truncated or is not a binary glTF file. Download it again.")
        return bool(parse_json(file.read(json_size), _TextureList, path).textures)


def read_semantic_surfaces(files: SceneFiles) -> list[Surface]:
    """Read the semantic mesh as surfaces that have either `instances` or a texture with `lookup_instance_ids`.

    Raises:
        InputError: The mesh or the descriptor is invalid.
    """
    mesh = _read_colored_mesh(files)
    listed_colors = _read_listed_colors(files)
    vertex_ids, unlisted_colors = _assign_vertex_ids(mesh, listed_colors)
    uses_textures = uses_semantic_textures(files)
    if uses_textures:
        check_materials(surface.material for surface in mesh.surfaces)

    # In textures the highest id of a repeated color wins, and a color that no vertex or line has is id 0.
    texel_ids = np.zeros(_COLOR_COUNT, np.uint16)
    known_colors = np.concatenate([listed_colors, unlisted_colors])
    texel_ids[known_colors] = np.arange(len(known_colors))
    texel_ids[0] = 0

    def lookup_instance_ids(image: np.ndarray) -> np.ndarray:
        return texel_ids[_pack_colors(image)].astype(np.int32)

    labeled = []
    first_vertex = 0
    for surface in mesh.surfaces:
        texture = surface.material.texture
        if uses_textures and texture and surface.uv is not None:
            material = Material(texture=replace(texture, lookup_instance_ids=lookup_instance_ids))
            labeled.append(Surface(vertices=surface.vertices, faces=surface.faces, material=material, uv=surface.uv))
        else:
            # OpenGL takes a flat attribute from a triangle's last vertex.
            instances = vertex_ids[first_vertex:][surface.faces[:, 2]]
            labeled.append(Surface(vertices=surface.vertices, faces=surface.faces, instances=instances))
        first_vertex += len(surface.vertices)
    return labeled


def compute_instance_boxes(files: SceneFiles) -> np.ndarray:
    """Compute each instance's box: that of the connected component of its color whose box has the largest volume.

    Returns:
        float32 [highest id + 1, 2, 3]: the lowest and highest corner, or zeros where no vertex has the color.

    Raises:
        InputError: The mesh or the descriptor is invalid.
    """
    from scipy.sparse import coo_array  # Slow to import, and cached boxes do not need it.
    from scipy.sparse.csgraph import connected_components

    mesh = _read_colored_mesh(files)
    vertex_count = len(mesh.vertices)
    originals = _find_original_vertices(mesh, np.arange(vertex_count))
    faces = originals[mesh.faces]
    edges = np.stack([faces.ravel(), np.roll(faces, 1, axis=1).ravel()])
    edges = edges[:, mesh.colors[edges[0]] == mesh.colors[edges[1]]]
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(vertex_count, vertex_count))
    components = connected_components(graph, directed=False)[1][originals]

    # Components are numbered by their first vertex, and the last of equal volumes wins.
    order = np.argsort(components, kind="stable")
    starts = np.flatnonzero(np.diff(components[order], prepend=-1))
    sorted_vertices = mesh.vertices[order]
    corners = np.stack([np.minimum.reduceat(sorted_vertices, starts), np.maximum.reduceat(sorted_vertices, starts)], 1)
    by_volume = np.argsort((corners[:, 1] - corners[:, 0]).prod(1), kind="stable")
    largest_component = dict(zip(mesh.colors[order[starts[by_volume]]].tolist(), by_volume.tolist(), strict=True))

    listed_colors = _read_listed_colors(files)
    boxes = np.zeros((len(listed_colors), 2, 3), np.float32)
    for instance_id, color in enumerate(listed_colors.tolist()):
        # Only the lowest id of a repeated color gets the box.
        if color in largest_component:
            boxes[instance_id] = corners[largest_component.pop(color)]
    return boxes


def _read_listed_colors(files: SceneFiles) -> np.ndarray:
    return np.array([annotation.color for annotation in read_annotations(files.house)], np.int32)


def _read_colored_mesh(files: SceneFiles) -> _ColoredMesh:
    path = files.semantic_mesh
    surfaces = read_mesh(read_bytes(path), path, files.semantic_to_world)
    if all(surface.colors is None for surface in surfaces) and not uses_semantic_textures(files):
        raise InputError(
            f"{path} has no vertex colors to read instance ids from. If its textures encode them, set "
            "`has_semantic_textures` to true in the config that names it."
        )
    is_glb = path.suffix != ".ply"
    colors = []
    for surface in surfaces:
        channels = np.zeros(surface.vertices.shape) if surface.colors is None else surface.colors.clip(0, 1)
        # glTF's vertex colors are linear, and the descriptor's are sRGB.
        encoded = _encode_srgb(channels) if is_glb else channels
        colors.append(_pack_colors(np.rint(255 * encoded[: len(surface.vertices)])))
    return _ColoredMesh(surfaces, *concatenate_surfaces(surfaces), np.concatenate(colors), is_glb)


def _encode_srgb(linear: np.ndarray) -> np.ndarray:
    return np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)


def _pack_colors(channels: np.ndarray) -> np.ndarray:
    """Convert [..., 3] values of 0 to 255 to int32 0xRRGGBB."""
    red, green, blue = (channels[..., index].astype(np.int32) for index in range(3))
    return red << 16 | green << 8 | blue


def _find_original_vertices(mesh: _ColoredMesh, indices: np.ndarray) -> np.ndarray:
    """Map ascending vertex indices to the first of them with the same position and color, as Habitat welds a glb."""
    if not mesh.is_glb:
        return indices
    rows = np.column_stack([(mesh.vertices[indices] + np.float32(0)).view(np.int32), mesh.colors[indices]])
    _, first, inverse = np.unique(rows.view("V16").ravel(), return_index=True, return_inverse=True)
    return indices[first[inverse]]


def _assign_vertex_ids(mesh: _ColoredMesh, listed_colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each vertex's id, and the unlisted colors in order of appearance, whose ids follow the listed ones."""
    lowest_ids = np.full(_COLOR_COUNT, -1, np.int32)
    lowest_ids[listed_colors[::-1]] = np.arange(len(listed_colors))[::-1]
    vertex_ids = lowest_ids[mesh.colors]
    unlisted = np.flatnonzero(vertex_ids < 0)
    first_vertices = np.sort(unlisted[np.unique(mesh.colors[unlisted], return_index=True)[1]])
    # Habitat gives such a vertex the next free id, without looking up the id that its color already has.
    earlier_color_counts = np.searchsorted(first_vertices, _find_original_vertices(mesh, unlisted))
    vertex_ids[unlisted] = len(listed_colors) + earlier_color_counts
    return vertex_ids, mesh.colors[first_vertices]
