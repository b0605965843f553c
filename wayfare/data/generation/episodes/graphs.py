"""Builds a viewpoint graph on a navmesh. As in Matterport3D, edges are about 2 m long."""

import numpy as np
from scipy.sparse import csgraph

from wayfare.data.generation.episodes.validation import find_main_islands
from wayfare.sim import NavMesh
from wayfare.sim.graph import MAX_NEIGHBORS, MAX_VIEWPOINTS, ViewpointGraph
from wayfare.utils.files import compute_digest

_SAMPLES_PER_SQUARE_METER = 25
_MAX_SAMPLE_COUNT = 40_000
_VIEWPOINT_SPACING = 1.9
"""Target distance in meters between viewpoints. Doorways and corners can get additional ones."""
_MAX_EDGE_LENGTH = 3.9
"""In meters."""
_MIN_CLEARANCE = 0.25
_PREFERRED_CLEARANCE = 0.6
_MIN_VIEWPOINT_DISTANCE = 0.6
_MAX_DETOUR_RATIO = 1.35
_DETOUR_MARGIN = 0.8
"""For nearby viewpoints, graph distance is at most `_MAX_DETOUR_RATIO` * geodesic distance + this many meters."""
_NEARBY_DISTANCE = 5.5
_MAX_CANDIDATE_COUNT = 120
_MAX_BYPASS_RATIO = 1.05
"""An edge is removed if a two-edge path is less than this many times as long."""


def make_graph(scan: str, navmesh: NavMesh, rng: np.random.Generator) -> ViewpointGraph:
    """Return a graph that covers the navmesh's main islands, and whose edges are straight navigable segments."""
    islands = find_main_islands(navmesh).tolist()
    areas = navmesh.island_areas[islands]
    counts = np.ceil(areas * min(_SAMPLES_PER_SQUARE_METER, _MAX_SAMPLE_COUNT / areas.sum())).astype(int)
    samples = np.concatenate(
        [navmesh.sample(count, rng, island) for count, island in zip(counts, islands, strict=True)]
    )
    clearance = np.nan_to_num(navmesh.clearance(samples, _PREFERRED_CLEARANCE), posinf=0)
    order = np.argsort(-clearance - 0.05 * rng.random(len(samples)), kind="stable")
    samples = samples[order]
    clearance = clearance[order]
    positions = _add_connectors(
        _select_spaced_samples(samples[clearance >= min(_MIN_CLEARANCE, clearance[0])], navmesh),
        samples,
        clearance,
        navmesh,
    )
    adjacency = _prune_edges(_find_straight_edges(positions, navmesh), positions)
    is_kept = adjacency.any(1) if adjacency.any() else np.ones(len(positions), bool)
    names = [compute_digest(f"{scan} {index}".encode()) for index in range(is_kept.sum())]
    return ViewpointGraph(names, positions[is_kept].astype(np.float64).round(4), adjacency[is_kept][:, is_kept])


def _is_directly_reachable(starts: np.ndarray, ends: np.ndarray, navmesh: NavMesh, max_distance: float) -> np.ndarray:
    """Return which broadcast point pairs are within `max_distance` and joined by a straight navigable segment."""
    starts, ends = np.broadcast_arrays(starts, ends)
    is_reachable = np.linalg.norm(ends - starts, axis=-1) <= max_distance
    errors = navmesh.step(starts[is_reachable], ends[is_reachable], sliding=False) - ends[is_reachable]
    is_reachable[is_reachable] = (np.hypot(errors[:, 0], errors[:, 2]) < 0.01) & (np.abs(errors[:, 1]) < 0.3)
    return is_reachable


def _select_spaced_samples(samples: np.ndarray, navmesh: NavMesh) -> np.ndarray:
    """Select samples greedily, in order, so that their geodesic distances are at least `_VIEWPOINT_SPACING`."""
    positions: list[np.ndarray] = []
    while len(samples) and len(positions) < MAX_VIEWPOINTS // 2:
        positions.append(samples[0])
        is_close = np.linalg.norm(samples - samples[0], axis=1) < _VIEWPOINT_SPACING
        is_close[is_close] = navmesh.distance(samples[0], samples[is_close]) < _VIEWPOINT_SPACING
        is_close[0] = True
        samples = samples[~is_close]
    return np.array(positions)


def _compute_pairwise_distances(positions: np.ndarray) -> np.ndarray:
    return np.linalg.norm(positions[:, None] - positions, axis=-1)


def _find_straight_edges(positions: np.ndarray, navmesh: NavMesh) -> np.ndarray:
    is_reachable = _is_directly_reachable(positions[:, None], positions, navmesh, _MAX_EDGE_LENGTH)
    return is_reachable & is_reachable.T & ~np.eye(len(positions), dtype=bool)


def _add_connectors(positions: np.ndarray, samples: np.ndarray, clearance: np.ndarray, navmesh: NavMesh) -> np.ndarray:
    """Add viewpoints in doorways and at corners, until graph distances approximate geodesic distances."""
    firsts, seconds = np.triu(_compute_pairwise_distances(positions) < _NEARBY_DISTANCE, 1).nonzero()
    geodesics = navmesh.distance(positions[firsts], positions[seconds])
    # Distant pairs are processed last. They connect isolated viewpoints, as at the end of a narrow room.
    pending = [k for k in np.argsort(geodesics, kind="stable").tolist() if geodesics[k] < 2 * _NEARBY_DISTANCE]
    graph_distances = csgraph.dijkstra(
        _find_straight_edges(positions, navmesh) * _compute_pairwise_distances(positions)
    )
    for k in pending:
        max_distance = (
            _MAX_DETOUR_RATIO * geodesics[k] + _DETOUR_MARGIN
            if geodesics[k] < _NEARBY_DISTANCE
            else np.finfo(float).max
        )
        if graph_distances[firsts[k], seconds[k]] > max_distance:
            connectors = _find_connectors(positions, firsts[k], seconds[k], geodesics[k], samples, clearance, navmesh)
            for connector in connectors if len(positions) + len(connectors) <= MAX_VIEWPOINTS else ():
                graph_distances = _update_distances(graph_distances, positions, connector, navmesh)
                positions = np.vstack([positions, connector])
    return positions


def _update_distances(
    graph_distances: np.ndarray, positions: np.ndarray, connector: np.ndarray, navmesh: NavMesh
) -> np.ndarray:
    """Update the all-pairs `graph_distances` incrementally for one added viewpoint."""
    is_neighbor = _is_directly_reachable(connector, positions, navmesh, _MAX_EDGE_LENGTH) & _is_directly_reachable(
        positions, connector, navmesh, _MAX_EDGE_LENGTH
    )
    edge_lengths = np.linalg.norm(positions[is_neighbor] - connector, axis=1, keepdims=True)
    connector_distances = np.append((edge_lengths + graph_distances[is_neighbor]).min(0, initial=np.inf), 0)
    return np.minimum(
        np.pad(graph_distances, (0, 1), constant_values=np.inf), connector_distances[:, None] + connector_distances
    )


def _find_connectors(
    positions: np.ndarray,
    first: int,
    last: int,
    geodesic: float,
    samples: np.ndarray,
    clearance: np.ndarray,
    navmesh: NavMesh,
) -> list[np.ndarray]:
    """Return new viewpoints that link two nodes, minimizing length and count and maximizing clearance."""
    ends = positions[[first, last]]

    def select_in_ellipsoid(points: np.ndarray, max_length: float) -> np.ndarray:
        return np.flatnonzero(np.linalg.norm(points[:, None] - ends, axis=-1).sum(1) < max_length)

    existing_nodes = select_in_ellipsoid(positions, _MAX_DETOUR_RATIO * geodesic + _DETOUR_MARGIN)
    candidates = select_in_ellipsoid(samples, geodesic + 1)
    candidates = candidates[
        np.linalg.norm(samples[candidates, None] - positions, axis=-1).min(1) > _MIN_VIEWPOINT_DISTANCE
    ]
    candidates = candidates[navmesh.distance(ends[:, None], samples[candidates]).sum(0) < geodesic + 1]
    candidates = candidates[:: len(candidates) // _MAX_CANDIDATE_COUNT + 1]
    points = np.concatenate([positions[existing_nodes], samples[candidates]])
    node_costs = np.concatenate([np.zeros(len(existing_nodes)), 2 + 4 * (_PREFERRED_CLEARANCE - clearance[candidates])])
    costs = np.where(_find_straight_edges(points, navmesh), _compute_pairwise_distances(points) + node_costs, 0)
    predecessors = csgraph.dijkstra(costs, indices=existing_nodes.searchsorted(first), return_predecessors=True)[1]
    connectors = []
    node = predecessors[existing_nodes.searchsorted(last)]
    while node >= 0:
        if node >= len(existing_nodes):
            connectors.append(points[node])
        node = predecessors[node]
    return connectors


def _prune_edges(adjacency: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Remove, longest first, edges that nearly pass through a viewpoint or that exceed the maximum degree."""
    lengths = _compute_pairwise_distances(positions)
    firsts, seconds = np.triu(adjacency).nonzero()
    for k in np.argsort(-lengths[firsts, seconds], kind="stable"):
        a = firsts[k]
        b = seconds[k]
        bypass = (lengths[a] + lengths[b])[adjacency[a] & adjacency[b]].min(initial=np.inf)
        if bypass < _MAX_BYPASS_RATIO * lengths[a, b] or max(adjacency[a].sum(), adjacency[b].sum()) > MAX_NEIGHBORS:
            adjacency[a, b] = adjacency[b, a] = False
    return adjacency
