"""The in-memory layout of a navmesh for kernels: flat records that are reachable from one address."""

import threading

import numpy as np

from wayfare.sim.jit import create_struct_reader, define_struct
from wayfare.sim.navmesh.format import MAX_CORNERS, MAX_POLYGONS, TILE_BORDER, WALKABLE, DetourTile

NULL_POLYGON = -1
"""The null polygon index: a boundary edge, or a failed query."""
CELL_MARGIN = np.float32(0.3)
"""A grid cell lists every polygon within this distance of it, in meters."""
MAX_SEARCH_NODES = 2048
MAX_CORRIDOR = 256

# `corners` repeats the first corner at the end, so that edge j always joins corners j and j + 1.
POLYGON = define_struct(
    corners=("f4", (MAX_CORNERS + 1, 3)),
    neighbors=("i4", MAX_CORNERS),
    count="i4",
    island="i4",
    first_triangle="i4",
    end_triangle="i4",
)
# Bit j of `outline` marks edge j as part of the polygon's outline. `distinct` adds each inner edge once.
TRIANGLE = define_struct(corners=("f4", (4, 3)), outline="i4", distinct="i4")
# A leaf of the file's BV tree. The quantized box selects Detour's candidates, and the exact box prunes them.
LEAF = define_struct(cell_low=("i4", 3), cell_high=("i4", 3), low=("f4", 3), high=("f4", 3), polygon="i4")
CELL = define_struct(first_leaf="i4", end_leaf="i4")
MESH = define_struct(
    polygons="i8",
    triangles="i8",
    leaves="i8",
    cells="i8",
    leaf_count="i4",
    columns="i4",
    rows="i4",
    cell_size="f4",
    low=("f4", 3),
    high=("f4", 3),
    quantization_factor="f4",
    climb="f4",
)
SEARCH_NODE = define_struct(search="i8", position=("f4", 3), cost="f4", total="f4", parent="i4", heap_index="i4")
# Workspace for one query at a time. A node is valid only if its `search` equals the workspace's `search` counter.
SCRATCH = define_struct(
    nodes="i8",
    search="i8",
    heap=("i4", MAX_SEARCH_NODES),
    queue=("i4", MAX_SEARCH_NODES),
    corridor=("i4", MAX_CORRIDOR),
    corners=("f4", (MAX_CORRIDOR, 3)),
    corner_count="i4",
)

get_mesh = create_struct_reader(MESH)
get_polygon = create_struct_reader(POLYGON)
get_triangle = create_struct_reader(TRIANGLE)
get_leaf = create_struct_reader(LEAF)
get_cell = create_struct_reader(CELL)
get_node = create_struct_reader(SEARCH_NODE)
get_scratch = create_struct_reader(SCRATCH)


class _Scratch(threading.local):
    def __init__(self) -> None:
        self._nodes = np.zeros(MAX_POLYGONS, SEARCH_NODE)
        self._record = np.zeros(1, SCRATCH)
        self._record["nodes"] = self._nodes.ctypes.data
        self.address: int = self._record.ctypes.data


scratch = _Scratch()
"""`scratch.address` is the address of the calling thread's SCRATCH record."""


class NavMeshTables:
    """Owns the arrays that the MESH record at `address` points to."""

    def __init__(self, tile: DetourTile) -> None:
        self.polygons = _build_polygons(tile)
        self.triangles, self.triangle_polygons = _build_triangles(tile)
        a, b, c = (self.triangles["corners"][:, k].astype(np.float64) for k in range(3))
        self.triangle_areas = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2
        areas = np.bincount(self.triangle_polygons, self.triangle_areas, len(self.polygons))

        # As in habitat-sim 0.2.3 and later, islands are labeled before degenerate polygons are disabled.
        is_walkable = tile.polygons["flags"] & WALKABLE > 0
        self.polygons["island"] = _label_islands(self.polygons["neighbors"], is_walkable)
        self.passable = is_walkable & (areas >= 1e-5)
        neighbors = self.polygons["neighbors"]
        neighbors[~self.passable[neighbors]] = NULL_POLYGON

        leaves = self._build_leaves(tile)
        mesh = np.zeros(1, MESH)
        self._mesh = mesh
        for name in ("low", "high", "quantization_factor", "climb"):
            mesh[name] = tile.header[name]
        self._cells, leaf_indices = _build_grid(leaves, mesh.view(np.recarray)[0])
        self._cell_leaves = np.concatenate([leaves, leaves[leaf_indices]], dtype=LEAF)
        mesh["leaf_count"] = len(leaves)
        mesh["polygons"] = self.polygons.ctypes.data
        mesh["triangles"] = self.triangles.ctypes.data
        mesh["leaves"] = self._cell_leaves.ctypes.data
        mesh["cells"] = self._cells.ctypes.data
        self.address: int = mesh.ctypes.data

    def _build_leaves(self, tile: DetourTile) -> np.ndarray:
        nodes = tile.nodes[tile.nodes["index"] >= 0]
        nodes = nodes[self.passable[nodes["index"]]]
        low = self.polygons["corners"].min(1)
        high = self.polygons["corners"].max(1)
        np.minimum.at(low, self.triangle_polygons, self.triangles["corners"].min(1))
        np.maximum.at(high, self.triangle_polygons, self.triangles["corners"].max(1))
        leaves = np.zeros(len(nodes), LEAF)
        leaves["cell_low"] = nodes["low"]
        leaves["cell_high"] = nodes["high"]
        leaves["polygon"] = nodes["index"]
        # The margin prevents rounding errors from pruning a polygon that ties for nearest.
        leaves["low"] = low[nodes["index"]] - 1e-3
        leaves["high"] = high[nodes["index"]] + 1e-3
        return leaves


def _build_polygons(tile: DetourTile) -> np.ndarray:
    tile_polygons = tile.polygons
    count = tile_polygons["count"][:, None]
    corner = np.arange(MAX_CORNERS + 1)
    polygons = np.zeros(len(tile_polygons), POLYGON)
    polygons["corners"] = tile.vertices[
        np.take_along_axis(tile_polygons["vertices"], np.where(corner < count, corner, 0), 1)
    ]
    is_portal = (corner[:-1] < count) & (tile_polygons["neighbors"] < TILE_BORDER)
    polygons["neighbors"] = np.where(is_portal, tile_polygons["neighbors"].astype(np.int32) - 1, NULL_POLYGON)
    polygons["count"] = tile_polygons["count"]
    polygons["first_triangle"] = tile.detail_meshes["first_triangle"]
    polygons["end_triangle"] = polygons["first_triangle"] + tile.detail_meshes["triangles"]
    return polygons


def _build_triangles(tile: DetourTile) -> tuple[np.ndarray, np.ndarray]:
    """Return the detail triangles, which define surface heights, and the polygon index of each."""
    polygon_indices = np.repeat(np.arange(len(tile.polygons)), tile.detail_meshes["triangles"])
    local_indices = tile.detail_triangles["corners"][:, [0, 1, 2, 0]].astype(np.int64)
    count = tile.polygons["count"][polygon_indices, None]
    polygon_vertices = np.take_along_axis(
        tile.polygons["vertices"][polygon_indices], np.minimum(local_indices, MAX_CORNERS - 1), 1
    )
    detail_vertices = (
        len(tile.vertices) + tile.detail_meshes["first_vertex"][polygon_indices, None] + local_indices - count
    )
    triangles = np.zeros(len(polygon_indices), TRIANGLE)
    triangles["corners"] = np.concatenate([tile.vertices, tile.detail_vertices])[
        np.where(local_indices < count, polygon_vertices, detail_vertices)
    ]
    on_outline = (tile.detail_triangles["edge_flags"][:, None] >> np.array([0, 2, 4])) & 1
    triangles["outline"] = on_outline @ [1, 2, 4]
    triangles["distinct"] = (on_outline | (local_indices[:, :3] >= local_indices[:, 1:])) @ [1, 2, 4]
    return triangles, polygon_indices


def _label_islands(neighbors: np.ndarray, is_walkable: np.ndarray) -> list[int]:
    """Label islands as Habitat does: flood-fill from each unlabeled polygon in order, including unwalkable ones."""
    links = np.where(is_walkable[neighbors], neighbors, NULL_POLYGON).tolist()
    islands = [NULL_POLYGON] * len(links)
    island_count = 0
    for seed in range(len(links)):
        stack = [seed]
        while stack:
            polygon = stack.pop()
            if polygon != NULL_POLYGON and islands[polygon] == NULL_POLYGON:
                islands[polygon] = island_count
                stack += links[polygon]
        if islands[seed] == island_count:
            island_count += 1
    return islands


def _build_grid(leaves: np.ndarray, mesh: np.record) -> tuple[np.ndarray, np.ndarray]:
    """Set the XZ grid fields of `mesh`. Return the cells and their leaf indices, sorted by cell and then file order."""
    origin = mesh.low[::2]
    extent = (mesh.high - mesh.low)[::2]
    cell_size = max(0.5, extent.max() / 256)
    while True:
        shape = (extent / cell_size).astype(np.int64) + 1
        first_cell = np.clip((leaves["low"][:, ::2] - CELL_MARGIN - origin) / cell_size, 0, shape - 1).astype(np.int64)
        last_cell = np.clip((leaves["high"][:, ::2] + CELL_MARGIN - origin) / cell_size, 0, shape - 1).astype(np.int64)
        spans = last_cell - first_cell + 1
        counts = spans.prod(1)
        if counts.sum() <= 128 * len(leaves):
            break
        cell_size *= 2
    leaf_indices = np.repeat(np.arange(len(leaves)), counts)
    row, column = np.divmod(
        np.arange(len(leaf_indices)) - np.repeat(np.cumsum(counts) - counts, counts), spans[leaf_indices, 0]
    )
    cell = (first_cell[leaf_indices, 1] + row) * shape[0] + first_cell[leaf_indices, 0] + column
    bounds = len(leaves) + np.concatenate([[0], np.cumsum(np.bincount(cell, minlength=shape.prod()))])
    cells = np.zeros(shape.prod(), CELL)
    cells["first_leaf"] = bounds[:-1]
    cells["end_leaf"] = bounds[1:]
    mesh.columns = shape[0]
    mesh.rows = shape[1]
    mesh.cell_size = cell_size
    return cells, leaf_indices[np.argsort(cell, kind="stable")]
