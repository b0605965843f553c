"""Reads Wavefront OBJ meshes and their MTL materials. Invalid data raises `ValueError`.

As in Habitat, a pixel is `Kd` × `map_Kd` × the vertex color. trimesh keeps only one of the three.
"""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.scenes.external_files import ExternalFiles, decode_file_name, describe_missing_file, find_external_file
from wayfare.sim.scenes.mtl import MtlMaterial, parse_mtl
from wayfare.sim.scenes.polygons import (
    RaggedArray,
    check_indices,
    convert_to_integers,
    group_indices,
    normalize_text,
    parse_numbers,
    parse_rows,
    scale_colors,
    triangulate_polygons,
)
from wayfare.sim.scenes.surfaces import Material, Surface, select_corners
from wayfare.utils.files import read_bytes

_LIBRARY_LINE = re.compile(rb"\n[ \t]*mtllib[ \t]++(.*\S)")
_COMMENT = re.compile(rb"#.*")
_CONTINUED_LINE = re.compile(rb"\\[ \t]*\n")
_TRAILING_SLASHES = re.compile(rb"(?<!/)/++ ")


def list_obj_references(content: bytes) -> list[str]:
    """Return the arguments of the `mtllib` statements."""
    return list(dict.fromkeys(map(decode_file_name, _LIBRARY_LINE.findall(b"\n" + normalize_text(content)))))


def find_material_libraries(reference: str, path: Path) -> dict[str, Path | None]:
    """Resolve the argument of an `mtllib` in the file `path`: one name, which may hold spaces, or several."""
    if library := find_external_file(reference, path):
        return {reference: library}
    libraries = {name: find_external_file(name, path) for name in reference.split()}
    # Renaming an OBJ and its MTL together leaves the old name in the OBJ.
    return libraries if any(libraries.values()) else {reference: find_external_file(f"{path.stem}.mtl", path)}


def read_obj(content: bytes, path: Path) -> list[Surface]:
    """Return a surface for each material of the OBJ file `path`, in its own frame."""
    statements, face_states, material_names = _split_statements(content)
    if not statements[b"f"]:
        raise InputError(f"{path} has no triangles. Expected a triangle mesh, not a point cloud or curves.")
    vertex_rows = parse_rows(statements.pop(b"v", []), "its `v` statements")
    if (vertex_rows.lengths < 3).any():
        raise ValueError("a `v` statement has fewer than 3 coordinates")
    vertices = vertex_rows.take_columns(0, 3)
    colors = None
    if (vertex_rows.lengths >= 6).any():
        colors = scale_colors(np.where(vertex_rows.lengths[:, None] >= 6, vertex_rows.take_columns(3, 3), np.nan))

    corner_counts, vertex_numbers, uv_numbers = _parse_faces(statements.pop(b"f"))
    vertex_indices = _resolve_indices(vertex_numbers, np.repeat(face_states[:, 0], corner_counts))
    corners, polygon_indices = triangulate_polygons(vertices, RaggedArray(vertex_indices, corner_counts))
    materials = _read_materials(material_names, content, path, has_vertex_colors=colors is not None)
    corner_uv = None
    if any(material.texture for material in materials):
        uv_rows = parse_rows(statements[b"vt"], "its `vt` statements")
        uv_indices = _resolve_indices(uv_numbers, np.repeat(face_states[:, 1], corner_counts))
        check_indices(uv_indices[uv_numbers != 0], len(uv_rows.lengths), "texture coordinate")
        # A corner with no texture coordinate has index -1, which selects the appended row.
        corner_uv = np.vstack([np.nan_to_num(uv_rows.take_columns(0, 2)), (0, 0)])[uv_indices]

    surfaces = []
    for material_index, rows in group_indices(face_states[polygon_indices, 2]).items():
        material = materials[material_index]
        faces = vertex_indices[corners[rows]]
        if material.texture and corner_uv is not None:
            used = faces.ravel()
            surface = select_corners(vertices, faces, corner_uv[corners[rows]])
        else:
            used, renumbered = np.unique(faces, return_inverse=True)
            surface = Surface(vertices=vertices[used], faces=renumbered.reshape(-1, 3))
        surfaces.append(replace(surface, material=material, colors=None if colors is None else colors[used]))
    if all(surface.material.texture and not any(surface.material.color) for surface in surfaces):
        message = (
            f"{path} has `Kd 0 0 0` in every material. Textures are multiplied by Kd, as in Habitat, so every frame "
            "would be black. Set `Kd 1 1 1` in its MTL file."
        )
        return [replace(surface, material=replace(surface.material, color_error=message)) for surface in surfaces]
    return surfaces


def _split_statements(content: bytes) -> tuple[dict[bytes, list[bytes]], np.ndarray, list[bytes]]:
    """Sort a file's statements by keyword.

    Returns:
        The arguments of the statements, by keyword; for each face, as [F, 3], the numbers of vertices and texture
        coordinates before it and its material's index; and the materials' names, of which the first is empty.
    """
    text = _CONTINUED_LINE.sub(b" ", _strip_comments(normalize_text(content)))
    statements: dict[bytes, list[bytes]] = defaultdict(list)
    positions = statements[b"v"]
    texture_coordinates = statements[b"vt"]
    material_indices = {b"": 0}
    material_index = 0
    face_states: list[int] = []
    for line in text.split(b"\n"):
        words = line.split(None, 1)
        if not words:
            continue
        keyword = words[0]
        arguments = words[1] if len(words) > 1 else b""
        if keyword == b"f":
            face_states += (len(positions), len(texture_coordinates), material_index)
        elif keyword == b"usemtl":
            material_index = material_indices.setdefault(arguments.strip(), len(material_indices))
        if keyword in (b"v", b"vt", b"f"):
            statements[keyword].append(arguments)
    return statements, np.array(face_states, np.int64).reshape(-1, 3), list(material_indices)


def _strip_comments(text: bytes) -> bytes:
    # 3ds Max writes material names such as `Material #25`, so `usemtl` lines are kept whole.
    def replace_comment(match: re.Match[bytes]) -> bytes:
        line_start = text.rfind(b"\n", 0, match.start()) + 1
        return match[0] if text[line_start : match.start()].lstrip().startswith(b"usemtl") else b""

    return _COMMENT.sub(replace_comment, text)


def _parse_faces(lines: list[bytes]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each face's corner count, and each corner's vertex number and texture coordinate number (0 for none)."""
    corner_counts = np.fromiter((len(line.split()) for line in lines), np.int64, len(lines))
    if corner_counts[-1] < 3:
        raise ValueError("it is truncated: its last `f` statement has fewer than 3 corners")
    text = b" " + re.sub(rb"[\t\v\f]", b" ", b" ".join(lines)) + b" "
    text = _TRAILING_SLASHES.sub(b" ", text).replace(b"//", b"/0/")
    numbers = convert_to_integers(parse_numbers(text.replace(b"/", b" "), "its `f` statements"), "the face indices")
    characters = np.frombuffer(text, np.uint8)
    is_separator = (characters == ord(" ")) | (characters == ord("/"))
    # The separator before each number tells whether it begins a corner.
    begins_corner = characters[:-1][is_separator[:-1] & ~is_separator[1:]] == ord(" ")
    starts = np.flatnonzero(begins_corner)
    if len(begins_corner) != len(numbers) or len(starts) != corner_counts.sum():
        raise ValueError("an `f` statement has a corner that is not `v`, `v/vt`, `v//vn` or `v/vt/vn`")
    has_uv = np.diff(starts, append=len(numbers)) > 1
    return corner_counts, numbers[starts], np.where(has_uv, numbers.take(starts + 1, mode="clip"), 0)


def _resolve_indices(numbers: np.ndarray, preceding_counts: np.ndarray) -> np.ndarray:
    """Convert OBJ's numbers, which count from 1 or backwards from -1, to indices."""
    return np.where(numbers < 0, preceding_counts + numbers, numbers - 1)


def _read_materials(names: list[bytes], content: bytes, path: Path, *, has_vertex_colors: bool) -> list[Material]:
    definitions: dict[bytes, tuple[MtlMaterial, Path]] = {}
    libraries: dict[str, Path | None] = {}
    for reference in list_obj_references(content):
        libraries |= find_material_libraries(reference, path)
    for library in dict.fromkeys(filter(None, libraries.values())):
        definitions |= {name: (entry, library) for name, entry in parse_mtl(read_bytes(library)).items()}
    missing_libraries = [name for name, library in libraries.items() if library is None]
    external_files = ExternalFiles()
    materials = []
    for name in names:
        material = Material()
        if name in definitions:
            definition, library = definitions[name]
            material = definition.read_material(library, path, external_files)
        elif name and missing_libraries and not has_vertex_colors:
            material = Material(color_error=describe_missing_file(missing_libraries[0], path))
        materials.append(material)
    return materials
