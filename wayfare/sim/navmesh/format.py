"""The `.navmesh` file: Habitat's wrapper around one Detour tile, as little-endian C structs."""

import dataclasses
import struct
from dataclasses import dataclass

import numpy as np

from wayfare.errors import InputError

MAX_CORNERS = 6
MAX_POLYGONS = 0x7FFF
"""Detour stores neighbor indices in 15 bits."""
MAX_COORDINATE = 1e5
"""Maximum distance from the origin, in meters. Beyond it, float32 resolution is coarser than 1 cm."""
TILE_BORDER = 0x8000
WALKABLE = 0x01

SET_MAGIC = b"TESM"
TILE_MAGIC = b"VAND"
TILE_VERSION = 7
SET_HEADER = np.dtype(
    [("magic", "S4"), ("version", "<i4"), ("tiles", "<i4"), ("origin", "<f4", 3), ("span", "<f4", 2),
     ("max_tiles", "<i4"), ("max_polygons", "<i4")]
)  # fmt: skip
SETTINGS = struct.Struct("<13f3?x")
TILE_ENTRY = np.dtype([("reference", "<u4"), ("size", "<i4")])
TILE_HEADER = np.dtype(
    [("magic", "S4"), ("version", "<i4"), ("tile_location", "<i4", 4), ("polygons", "<i4"), ("vertices", "<i4"),
     ("links", "<i4"), ("detail_meshes", "<i4"), ("detail_vertices", "<i4"), ("detail_triangles", "<i4"),
     ("nodes", "<i4"), ("off_mesh_links", "<i4"), ("off_mesh_base", "<i4"), ("height", "<f4"), ("radius", "<f4"),
     ("climb", "<f4"), ("low", "<f4", 3), ("high", "<f4", 3), ("quantization_factor", "<f4")]
)  # fmt: skip
POLYGON = np.dtype(
    [("first_link", "<u4"), ("vertices", "<u2", MAX_CORNERS), ("neighbors", "<u2", MAX_CORNERS), ("flags", "<u2"),
     ("count", "u1"), ("area", "u1")]
)  # fmt: skip
DETAIL_MESH = np.dtype(
    [("first_vertex", "<u4"), ("first_triangle", "<u4"), ("vertices", "u1"), ("triangles", "u1"), ("padding", "<u2")]
)
DETAIL_TRIANGLE = np.dtype([("corners", "u1", 3), ("edge_flags", "u1")])
NODE = np.dtype([("low", "<u2", 3), ("high", "<u2", 3), ("index", "<i4")])

SECTIONS = {
    "vertices": np.dtype(("<f4", 3)),
    "polygons": POLYGON,
    "links": np.dtype("V12"),
    "detail_meshes": DETAIL_MESH,
    "detail_vertices": np.dtype(("<f4", 3)),
    "detail_triangles": DETAIL_TRIANGLE,
    "nodes": NODE,
    "off_mesh_links": np.dtype("V36"),
}
"""A tile's arrays in file order. The tile header stores each array's length under the same name."""


@dataclass(frozen=True, kw_only=True)
class NavMeshSettings:
    """Recast build settings, with Habitat's names and defaults, in file order. Units are meters and degrees."""

    cell_size: float = 0.05
    cell_height: float = 0.2
    agent_height: float = 1.5
    agent_radius: float = 0.1
    agent_max_climb: float = 0.2
    agent_max_slope: float = 45.0
    region_min_size: float = 20.0
    region_merge_size: float = 20.0
    edge_max_len: float = 12.0
    edge_max_error: float = 1.3
    verts_per_poly: float = 6.0
    detail_sample_dist: float = 6.0
    detail_sample_max_error: float = 1.0
    filter_low_hanging_obstacles: bool = True
    filter_ledge_spans: bool = True
    filter_walkable_low_height_spans: bool = True


@dataclass(frozen=True, kw_only=True)
class DetourTile:
    """The validated contents of a `.navmesh` file, in the world frame."""

    settings: NavMeshSettings
    header: np.void
    vertices: np.ndarray
    polygons: np.ndarray
    detail_meshes: np.ndarray
    detail_vertices: np.ndarray
    detail_triangles: np.ndarray
    nodes: np.ndarray


def parse_navmesh(content: bytes, source: object) -> DetourTile:
    """Parse and validate a `.navmesh` file of version 1 or 2.

    Raises:
        InputError: If `content` is not a valid navmesh. The message names `source`.
    """
    offset = 0

    def require(condition: object, problem: str) -> None:
        if not condition:
            raise InputError(f"{source} is damaged: {problem}. Download or bake it again.")

    def read_array(dtype: np.dtype, count: int, field: str) -> np.ndarray:
        nonlocal offset
        start = offset
        offset += count * dtype.itemsize
        require(start <= offset <= len(content), f"it is truncated in its {field}")
        return np.frombuffer(content, dtype, count, start)

    if not content.startswith(SET_MAGIC):
        raise InputError(f"{source} is not a Habitat navmesh. Pass the scene's `.navmesh` file.")
    set_header = read_array(SET_HEADER, 1, "header")[0]
    if set_header["version"] not in (1, 2) or set_header["tiles"] != 1:
        raise InputError(
            f"{source} has version {set_header['version']} and {set_header['tiles']} tiles, "
            "but Habitat writes version 1 or 2 with one tile. Bake it again."
        )
    packed_settings = read_array(np.dtype("u1"), SETTINGS.size, "settings") if set_header["version"] == 2 else None
    read_array(TILE_ENTRY, 1, "tile entry")
    header = read_array(TILE_HEADER, 1, "tile header")[0]
    require(header["magic"] == TILE_MAGIC and header["version"] == TILE_VERSION, "its tile is not Detour's version 7")
    arrays = {name: read_array(dtype, int(header[name]), name) for name, dtype in SECTIONS.items()}
    del arrays["links"], arrays["off_mesh_links"]

    if packed_settings is None:
        values = {
            "agent_height": header["height"],
            "agent_radius": header["radius"],
            "agent_max_climb": header["climb"],
        }
    else:
        names = [field.name for field in dataclasses.fields(NavMeshSettings)]
        values = dict(zip(names, SETTINGS.unpack(packed_settings.tobytes()), strict=True))
    # Rounding recovers the requested 0.1 from float32's 0.100000001.
    values = {name: value if isinstance(value, bool) else round(float(value), 5) for name, value in values.items()}
    tile = DetourTile(settings=NavMeshSettings(**values), header=header, **arrays)
    error = _find_integrity_error(tile)
    require(error is None, str(error))
    return tile


def _find_integrity_error(tile: DetourTile) -> str | None:
    polygons = tile.polygons
    meshes = tile.detail_meshes
    header = tile.header
    if not 0 < len(polygons) <= MAX_POLYGONS or len(meshes) != len(polygons):
        return f"it has {len(polygons)} polygons and {len(meshes)} detail meshes"
    coordinates = (tile.vertices, tile.detail_vertices, header["low"], header["high"], header["climb"])
    if not all((np.abs(values) <= MAX_COORDINATE).all() for values in coordinates):
        return "a coordinate is not finite, or is over 100 km"
    if not (0 < header["quantization_factor"] < 1e6 and (header["low"] <= header["high"]).all()):
        return "its bounds or cell size are out of range"
    if not ((polygons["count"] >= 3) & (polygons["count"] <= MAX_CORNERS)).all():
        return "a polygon has fewer than 3 or more than 6 vertices"
    is_used = np.arange(MAX_CORNERS) < polygons["count"][:, None]
    if (polygons["vertices"][is_used] >= len(tile.vertices)).any():
        return "a polygon references a vertex that does not exist"
    neighbors = polygons["neighbors"][is_used]
    if ((neighbors < TILE_BORDER) & (neighbors > len(polygons))).any():
        return "a polygon references a neighbor that does not exist"
    ends = np.cumsum(meshes["triangles"], dtype=np.int64)
    if (meshes["first_triangle"] != ends - meshes["triangles"]).any() or ends[-1] != len(tile.detail_triangles):
        return "its detail meshes do not partition its detail triangles"
    if (meshes["first_vertex"].astype(np.int64) + meshes["vertices"] > len(tile.detail_vertices)).any():
        return "a detail mesh references a vertex that does not exist"
    corner_limits = np.repeat(polygons["count"].astype(np.int64) + meshes["vertices"], meshes["triangles"])
    if (tile.detail_triangles["corners"] >= corner_limits[:, None]).any():
        return "a detail triangle references a vertex that does not exist"
    if not 0 < len(tile.nodes) <= 2 * len(polygons) or (tile.nodes["index"] >= len(polygons)).any():
        return "its BV tree does not match its polygons"
    return None
