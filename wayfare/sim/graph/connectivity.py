"""The viewpoint graph of one scan, and its `X_connectivity.json` file."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import orjson

from wayfare.errors import InputError
from wayfare.sim.angles import to_spherical
from wayfare.sim.graph.views import find_nearest_view
from wayfare.sim.navmesh.format import MAX_COORDINATE
from wayfare.sim.scenes.layout import Z_UP
from wayfare.utils.files import compute_digest, parse_json, read_bytes

MAX_VIEWPOINTS = 2048
MAX_NEIGHBORS = 24
"""Matterport3D has at most 349 and 13."""
CAMERA_HEIGHT = 1.5
"""The fixed height of a viewpoint above its base position, in meters. Distances are the same between either."""

_Coordinate = Annotated[float, msgspec.Meta(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
_TRANSLATION_SLICE = slice(3, 12, 4)
_LEVEL_CAMERA_POSE = (1, 0, 0, 0, 0, 0, 1, 0, 0, -1, 0, 0, 0, 0, 0, 1)


class _Viewpoint(msgspec.Struct):
    image_id: str
    pose: Annotated[list[_Coordinate], msgspec.Meta(min_length=16, max_length=16)]
    included: bool
    unobstructed: list[bool]


class ViewpointGraph:
    """An undirected graph of viewpoints, addressed by index or name, with straight edges.

    Args:
        names: The ids of the N viewpoints.
        base_positions: [N, 3] floor-level positions in the world frame.
        adjacency: The symmetric bool [N, N] adjacency matrix.
    """

    def __init__(self, names: Sequence[str], base_positions: np.ndarray, adjacency: np.ndarray) -> None:
        self.names = tuple(names)
        self.base_positions = base_positions
        self.adjacency = adjacency
        self.index = {name: node for node, name in enumerate(names)}
        self.digest = compute_digest(orjson.dumps(self.names), base_positions.tobytes(), adjacency.tobytes())
        self.neighbors = np.full((len(names), MAX_NEIGHBORS), -1)
        """The neighbor indices of each viewpoint, padded with -1."""
        for node, row in enumerate(adjacency):
            neighbors = np.flatnonzero(row)
            self.neighbors[node, : len(neighbors)] = neighbors
        self.neighbor_geometry = to_spherical(base_positions[self.neighbors] - base_positions[:, None])
        """[N, MAX_NEIGHBOURS, 3]: the yaw, pitch and distance of each neighbor."""
        self.views = find_nearest_view(self.neighbor_geometry[..., 0], self.neighbor_geometry[..., 1])
        """[N, MAX_NEIGHBOURS]: the view whose center is nearest to each neighbor."""
        self.edges: list[dict[int, float]] = [
            {neighbor: length for neighbor, length in zip(neighbors, lengths, strict=True) if neighbor >= 0}
            for neighbors, lengths in zip(self.neighbors.tolist(), self.neighbor_geometry[..., 2].tolist(), strict=True)
        ]
        """For each viewpoint, the edge length in meters by neighbor index."""

    @classmethod
    def load(cls, path: str | Path) -> "ViewpointGraph":
        """Read a connectivity file, omitting viewpoints whose `included` is false.

        Raises:
            InputError: If the file is malformed, asymmetric or exceeds a size limit.
        """
        viewpoints = parse_json(read_bytes(Path(path)), list[_Viewpoint], path)
        if not 0 < len(viewpoints) <= MAX_VIEWPOINTS:
            raise InputError(
                f"{path} has {len(viewpoints):,} viewpoints. The count must be in [1, {MAX_VIEWPOINTS:,}]."
            )
        if len({viewpoint.image_id for viewpoint in viewpoints}) < len(viewpoints):
            raise InputError(f"{path} has two viewpoints with the same `image_id`. Ids must be unique.")
        for viewpoint in viewpoints:
            if len(viewpoint.unobstructed) != len(viewpoints):
                raise InputError(
                    f"{path}: `unobstructed` of viewpoint {viewpoint.image_id} needs {len(viewpoints)} entries, "
                    f"got {len(viewpoint.unobstructed)}."
                )
        included = np.flatnonzero([viewpoint.included for viewpoint in viewpoints])
        names = [viewpoints[index].image_id for index in included]
        adjacency = np.array([viewpoint.unobstructed for viewpoint in viewpoints])[included][:, included]
        np.fill_diagonal(adjacency, False)
        for first, second in np.argwhere(adjacency & ~adjacency.T)[:1]:
            raise InputError(
                f"{path}: `unobstructed` joins {names[first]} to {names[second]} but not back. Make it symmetric."
            )
        for node in np.flatnonzero(adjacency.sum(1) > MAX_NEIGHBORS)[:1]:
            raise InputError(f"{path}: viewpoint {names[node]} exceeds the limit of {MAX_NEIGHBORS} neighbors.")
        camera_positions = np.array([viewpoint.pose[_TRANSLATION_SLICE] for viewpoint in viewpoints])[included] @ Z_UP.T
        return cls(names, camera_positions - (0, CAMERA_HEIGHT, 0), adjacency)

    def to_json(self) -> bytes:
        """Return the connectivity file. Only neighbors are `visible`."""
        poses = np.tile(np.array(_LEVEL_CAMERA_POSE, float), (len(self.names), 1))
        poses[:, _TRANSLATION_SLICE] = ((self.base_positions + np.array([0, CAMERA_HEIGHT, 0])) @ Z_UP).round(5) + 0.0
        return orjson.dumps(
            [
                dict(image_id=name, pose=pose, included=True, visible=row, unobstructed=row, height=CAMERA_HEIGHT)
                for name, pose, row in zip(self.names, poses.tolist(), self.adjacency.tolist(), strict=True)
            ]
        )

    @property
    def distances(self) -> np.ndarray:
        """[N, N] shortest-path lengths in meters, inf between disconnected viewpoints."""
        return self._shortest_paths[0]

    def find_path(self, start: int, end: int) -> list[int]:
        """Return the shortest path between two connected viewpoints, including both."""
        nodes = [start]
        while nodes[-1] != end:
            nodes.append(int(self._shortest_paths[1][end, nodes[-1]]))
        return nodes

    def compute_path_length(self, path: Sequence[int]) -> float:
        """Return the total shortest-path distance between consecutive viewpoints of `path`, in meters."""
        return float(self.distances[path[:-1], path[1:]].sum())

    def get_arrival_view(self, node: int, neighbor: int) -> int:
        """Return the index of the view that the agent faces after moving from `node` to `neighbor`."""
        return int(self.views[node, list(self.edges[node]).index(neighbor)])

    @cached_property
    def _shortest_paths(self) -> tuple[np.ndarray, np.ndarray]:
        # Slow to import, and only graph tasks need it.
        from scipy.sparse import csgraph, csr_array

        is_edge = self.neighbors >= 0
        edges = csr_array(
            (self.neighbor_geometry[is_edge, 2], (is_edge.nonzero()[0], self.neighbors[is_edge])), self.adjacency.shape
        )
        return csgraph.dijkstra(edges, return_predecessors=True)
