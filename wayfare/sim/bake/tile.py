"""Serializes a polygon mesh as a `.navmesh` file: one Detour tile with its BV tree, after Habitat's header."""

import dataclasses

import numpy as np

from wayfare.sim.bake.detail import DetailMesh
from wayfare.sim.bake.grid import MAX_SIDE, VoxelGrid
from wayfare.sim.bake.heightfield import NULL_INDEX
from wayfare.sim.bake.polygons import PolygonMesh
from wayfare.sim.navmesh import format as layout

_MAX_VERTICES = 0xFFFE
_FILE_VERSION = 2


def write_tile(polygons: PolygonMesh, details: list[DetailMesh], grid: VoxelGrid) -> bytes:
    """Return the file's content, or raise `InputError` if the mesh exceeds the format's polygon or vertex limit."""
    polygon_count = len(polygons.corners)
    settings = grid.settings
    grid.check_limit(polygon_count, layout.MAX_POLYGONS, "polygons")
    grid.check_limit(len(polygons.points), _MAX_VERTICES, "polygon corners")
    vertices = grid.to_world(polygons.points)
    detail_vertices = grid.to_world(np.concatenate([detail.points for detail in details]))
    meshes = _build_detail_records(details)
    sections = {
        "vertices": vertices,
        "polygons": _build_polygon_records(polygons),
        # Detour builds the links when it loads a tile, and needs one preallocated entry per edge.
        "links": np.zeros((polygons.corners != NULL_INDEX).sum(), layout.SECTIONS["links"]),
        "detail_meshes": meshes,
        "detail_vertices": detail_vertices,
        "detail_triangles": np.array([triangle for detail in details for triangle in detail.triangles], np.uint8),
        "nodes": _build_bv_tree(*_compute_polygon_bounds(polygons, details, grid)),
    }
    # Habitat's bounds extend one agent height above the mesh. Quantized vertices can also lie above the mesh.
    top = max(grid.high[1] + np.float32(grid.height_in_levels * settings.cell_height), vertices[:, 1].max())
    header = _pack_record(
        layout.TILE_HEADER,
        magic=layout.TILE_MAGIC,
        version=layout.TILE_VERSION,
        off_mesh_base=polygon_count,
        height=settings.agent_height,
        radius=settings.agent_radius,
        climb=settings.agent_max_climb,
        low=grid.low,
        high=(grid.high[0], top, grid.high[2]),
        quantization_factor=1 / np.float32(settings.cell_size),
        **{name: len(array) for name, array in sections.items()},
    )
    tile = header + b"".join(sections[name].tobytes() for name in layout.SECTIONS if name in sections)
    set_header = _pack_record(
        layout.SET_HEADER,
        magic=layout.SET_MAGIC,
        version=_FILE_VERSION,
        tiles=1,
        origin=grid.low,
        span=(grid.high - grid.low)[[0, 2]],
        max_tiles=1,
        max_polygons=polygon_count,
    )
    # A tile reference is a salt of 1, shifted above the polygon index bits.
    entry = _pack_record(layout.TILE_ENTRY, reference=1 << (polygon_count - 1).bit_length(), size=len(tile))
    return set_header + layout.SETTINGS.pack(*dataclasses.astuple(settings)) + entry + tile


def _pack_record(dtype: np.dtype, **fields: object) -> bytes:
    record = np.zeros(1, dtype)
    for name, value in fields.items():
        record[name] = value
    return record.tobytes()


def _build_polygon_records(polygons: PolygonMesh) -> np.ndarray:
    records = np.zeros(len(polygons.corners), layout.POLYGON)
    records["vertices"] = np.maximum(polygons.corners, 0)
    records["neighbors"] = polygons.neighbors + 1
    records["flags"] = layout.WALKABLE
    records["count"] = (polygons.corners != NULL_INDEX).sum(axis=1)
    return records


def _build_detail_records(details: list[DetailMesh]) -> np.ndarray:
    meshes = np.zeros(len(details), layout.DETAIL_MESH)
    points, triangles = np.array([(len(detail.points), len(detail.triangles)) for detail in details]).T
    meshes["vertices"] = points
    meshes["first_vertex"] = np.cumsum(points) - points
    meshes["triangles"] = triangles
    meshes["first_triangle"] = np.cumsum(triangles) - triangles
    return meshes


def _compute_polygon_bounds(
    polygons: PolygonMesh, details: list[DetailMesh], grid: VoxelGrid
) -> tuple[np.ndarray, np.ndarray]:
    """Return the int [N, 3] minimum and maximum (x, y, z) of each polygon, in units of `cell_size`."""
    corners = polygons.points[np.where(polygons.corners == NULL_INDEX, polygons.corners[:, :1], polygons.corners)]
    low = corners.min(axis=1).astype(np.float64)
    high = corners.max(axis=1).astype(np.float64)
    polygon_indices = np.repeat(np.arange(len(details)), [len(detail.points) for detail in details])
    levels = np.concatenate([detail.points[:, 2] for detail in details])
    np.minimum.at(low[:, 2], polygon_indices, levels)
    np.maximum.at(high[:, 2], polygon_indices, levels)
    scale = [1, grid.settings.cell_height / grid.settings.cell_size, 1]
    low = np.floor(low[:, [1, 2, 0]] * scale)
    high = np.ceil(high[:, [1, 2, 0]] * scale)
    return np.minimum(low, MAX_SIDE).astype(np.int64), np.minimum(high, MAX_SIDE).astype(np.int64)


def _build_bv_tree(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the 2N - 1 nodes of a balanced bounding volume tree over N boxes, in depth-first order.

    Habitat's files append a zeroed node, which Detour reads as a second leaf for polygon 0 at the origin.
    """
    nodes = []
    stack = [np.arange(len(low))]
    while stack:
        members = stack.pop()
        if len(members) == 1:
            nodes.append((low[members[0]], high[members[0]], members[0]))
            continue
        node_low = low[members].min(axis=0)
        node_high = high[members].max(axis=0)
        nodes.append((node_low, node_high, 1 - 2 * len(members)))
        axis = (node_high - node_low).argmax()
        members = members[np.argsort(low[members, axis] + high[members, axis], kind="stable")]
        stack += [members[len(members) // 2 :], members[: len(members) // 2]]
    return np.array(nodes, layout.NODE)
