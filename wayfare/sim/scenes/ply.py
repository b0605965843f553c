"""Reads PLY meshes with vertex colors, face colors, textures or instance ids. Invalid data raises `ValueError`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.scenes.external_files import ExternalFiles
from wayfare.sim.scenes.ply_elements import Element, list_ply_references, parse_ply
from wayfare.sim.scenes.polygons import (
    RaggedArray,
    check_indices,
    convert_to_integers,
    group_indices,
    scale_colors,
    triangulate_polygons,
)
from wayfare.sim.scenes.surfaces import Surface, select_corners

_COLOR_NAMES = (("red", "green", "blue"), ("diffuse_red", "diffuse_green", "diffuse_blue"), ("r", "g", "b"))
_UV_NAMES = (("s", "t"), ("u", "v"), ("texture_u", "texture_v"), ("texture_s", "texture_t"))


class _PlyMesh:
    def __init__(self, content: bytes, path: Path) -> None:
        elements = parse_ply(content)
        self.vertex_element = elements.get("vertex", Element())
        self.face_element = elements.get("face", Element())
        if "tristrips" in elements and not self.face_element.row_count:
            raise InputError(f"{path} holds triangle strips, which are not supported in PLY. Export it with faces.")
        if not self.face_element.row_count:
            raise InputError(f"{path} has no triangles. Expected a triangle mesh, not a point cloud.")
        vertices = _stack_properties(self.vertex_element, (("x", "y", "z"),))
        polygons = self.face_element.lists.get("vertex_indices") or self.face_element.lists.get("vertex_index")
        if vertices is None or polygons is None:
            raise ValueError("it lacks the vertex properties x, y and z, or the face property vertex_indices")
        self.polygons = RaggedArray(convert_to_integers(polygons.values, "the vertex indices"), polygons.lengths)
        vertices = vertices.astype(float)
        self.corners, self.polygon_indices = triangulate_polygons(vertices, self.polygons, has_concave_quads=False)
        self.surface = Surface(vertices=vertices, faces=self.polygons.values[self.corners])


def read_ply(content: bytes, path: Path) -> list[Surface]:
    """Return the surfaces of the PLY file `path`, in its own frame.

    Vertex colors take precedence over face colors, and those over a texture. MeshLab writes one constant color beside
    the real colors or texture, so a constant color comes last.
    """
    mesh = _PlyMesh(content, path)
    vertex_colors = _read_colors(mesh.vertex_element)
    face_colors = _read_colors(mesh.face_element)
    if not _is_varying(vertex_colors):
        if not _is_varying(face_colors) and (surfaces := _read_textured_surfaces(mesh, content, path)):
            return surfaces
        if face_colors is not None and (vertex_colors is None or _is_varying(face_colors)):
            colors = np.repeat(face_colors[mesh.polygon_indices], 3, axis=0)
            return [replace(select_corners(mesh.surface.vertices, mesh.surface.faces), colors=colors)]
    return [replace(mesh.surface, colors=vertex_colors)]


def read_semantic_ply(content: bytes, path: Path) -> list[Surface]:
    """Return a surface with the instance ids in the `object_id` of the faces or vertices, in the file's frame."""
    mesh = _PlyMesh(content, path)
    faces = mesh.surface.faces
    if "object_id" in mesh.face_element.scalars:
        face_ids = convert_to_integers(mesh.face_element.scalars["object_id"], "the values of object_id")
        # Habitat moves ids onto the vertices, the later face winning, so borders shift by a triangle.
        vertex_ids = np.zeros(len(mesh.surface.vertices), np.int32)
        vertex_ids[mesh.polygons.values] = np.repeat(face_ids, mesh.polygons.lengths)
    elif "object_id" in mesh.vertex_element.scalars:
        vertex_ids = convert_to_integers(mesh.vertex_element.scalars["object_id"], "the values of object_id").astype(
            np.int32
        )
    else:
        raise InputError(f"{path} has no `object_id` on its faces or vertices. Use the dataset's Habitat download.")
    # A face with no object, -1, reads as nothing hit.
    return [replace(mesh.surface, instances=np.maximum(vertex_ids[faces[:, 2]], 0))]


def _stack_properties(element: Element, alternatives: tuple[tuple[str, ...], ...]) -> np.ndarray | None:
    for names in alternatives:
        if all(name in element.scalars for name in names):
            return np.stack([element.scalars[name] for name in names], axis=1)
    return None


def _read_colors(element: Element) -> np.ndarray | None:
    colors = _stack_properties(element, _COLOR_NAMES)
    if colors is None:
        return None
    if colors.dtype.kind == "f":
        return scale_colors(colors)
    is_16_bit = colors.dtype.itemsize == 2 and (colors > 255).any()
    return (colors / (65535 if is_16_bit else 255)).clip(0, 1)


def _is_varying(colors: np.ndarray | None) -> bool:
    return colors is not None and bool((colors != colors[:1]).any())


def _read_textured_surfaces(mesh: _PlyMesh, content: bytes, path: Path) -> list[Surface]:
    """Return a surface for each texture, or none if the file has no textures or no texture coordinates."""
    references = list_ply_references(content)
    if not references:
        return []
    if corner_uv := mesh.face_element.lists.get("texcoord"):
        if (corner_uv.lengths != 2 * mesh.polygons.lengths).any():
            raise ValueError("a face does not have two texcoord values for each corner")
        uv = corner_uv.values.reshape(-1, 2)[mesh.corners]
    elif (vertex_uv := _stack_properties(mesh.vertex_element, _UV_NAMES)) is not None:
        uv = vertex_uv[mesh.surface.faces]
    else:
        return []
    texture_indices = mesh.face_element.scalars.get("texnumber", np.zeros(mesh.face_element.row_count))
    texture_indices = convert_to_integers(texture_indices, "the values of texnumber")[mesh.polygon_indices]
    check_indices(texture_indices, len(references), "texture")
    external_files = ExternalFiles()
    return [
        replace(
            select_corners(mesh.surface.vertices, mesh.surface.faces[rows], uv[rows]),
            material=external_files.read_textured_material(references[index], path),
        )
        for index, rows in group_indices(texture_indices).items()
    ]
