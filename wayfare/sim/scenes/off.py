"""Reads ASCII OFF meshes with vertex or face colors, which trimesh drops. Invalid data raises `ValueError`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.scenes.polygons import (
    RaggedArray,
    convert_to_integers,
    expand_ranges,
    normalize_text,
    parse_rows,
    scale_colors,
    triangulate_polygons,
)
from wayfare.sim.scenes.surfaces import Surface, select_corners

_HEADER = re.compile(rb"\s*(?:ST)?(?P<colors>C?)(?P<normals>N?)C?OFF\s*(?P<vertices>\d+)\s+(?P<faces>\d+).*")


def read_off(content: bytes, path: Path) -> list[Surface]:
    """Return the surface of the OFF file `path`, in its own frame."""
    text = re.sub(rb"#.*", b"", normalize_text(content))
    header = _HEADER.match(text)
    if not header:
        raise ValueError("it does not begin with `OFF` and the counts. Binary and 4D files are not supported")
    vertex_count = int(header["vertices"])
    face_count = int(header["faces"])
    if face_count == 0:
        raise InputError(f"{path} has no triangles. Expected a triangle mesh, not a point cloud.")
    lines = [line for line in text[header.end() :].split(b"\n") if line.strip()]
    if len(lines) < vertex_count + face_count:
        raise ValueError(
            f"it is truncated: {len(lines):,} lines hold {vertex_count:,} vertices and {face_count:,} faces"
        )
    vertex_rows = parse_rows(lines[:vertex_count], "its vertices")
    face_rows = parse_rows(lines[vertex_count : vertex_count + face_count], "its faces")
    starts = face_rows.compute_starts()
    corner_counts = convert_to_integers(face_rows.values[starts], "the corner counts")
    if (vertex_rows.lengths < 3).any() or ((corner_counts < 0) | (corner_counts >= face_rows.lengths)).any():
        raise ValueError("a vertex or a face is truncated")
    vertices = vertex_rows.take_columns(0, 3)
    indices = convert_to_integers(face_rows.values[expand_ranges(starts + 1, corner_counts)], "the vertex indices")
    corners, polygon_indices = triangulate_polygons(vertices, RaggedArray(indices, corner_counts))
    faces = indices[corners]
    if header["colors"]:
        colors = scale_colors(vertex_rows.take_columns(6 if header["normals"] else 3, 3))
        return [Surface(vertices=vertices, faces=faces, colors=colors)]
    # One number after the indices is an entry of a color map, which the file does not hold.
    has_color = face_rows.lengths >= corner_counts + 4
    if has_color.any():
        colors = scale_colors(np.where(has_color[:, None], face_rows.take_columns(corner_counts + 1, 3), np.nan))
        return [replace(select_corners(vertices, faces), colors=np.repeat(colors[polygon_indices], 3, axis=0))]
    return [Surface(vertices=vertices, faces=faces)]
