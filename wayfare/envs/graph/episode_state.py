"""The state of one graph episode: the agent's viewpoint, the viewpoints seen, and the expert's next choice."""

import copy
import heapq

import numpy as np

from wayfare.sim.graph import VIEW_ANGLES, ViewpointGraph
from wayfare.sim.graph.views import find_nearest_view

type Reachability = dict[int, tuple[float, int, int]]
"""By viewpoint: the distance in meters, the number of edges, and the predecessor."""


class GraphEpisodeState:
    """An agent on a graph. Viewpoints are graph indices, and get action ids from 1 when they are first seen.

    `reference` is the expert's path, from the start to the goal.
    """

    def __init__(self, graph: ViewpointGraph, reference: list[int], heading: float) -> None:
        self.graph = graph
        self.reference = reference
        self.goal = reference[-1]
        self.nodes = reference[:1]
        self.views = [int(find_nearest_view(-heading))]
        """The view index that the agent faced at each of `nodes`, which lists every viewpoint on its path."""
        self.node = reference[0]
        self.start = graph.base_positions[reference[0]].tolist()
        """The (x, y, z) of the start viewpoint."""
        self.seen_nodes = reference[:1]
        """The viewpoints seen so far, in order of action id."""
        self.action_ids = np.zeros(len(graph.names) + 1, np.int64)
        """Each viewpoint's action id, or 0 if unseen. The last entry is for the -1 that pads the graph's tables."""
        self.action_ids[self.node] = 1
        self.last_visit_steps: dict[int, int] = {}
        """By viewpoint, the last step that began there, from 1."""
        self.chosen_object: int | None = None
        """The index of the selected object at the current viewpoint."""
        self._visit_node(1)

    def clone(self, graph: ViewpointGraph) -> "GraphEpisodeState":
        """Return an independent copy that uses `graph`, which must equal this state's graph."""
        return copy.deepcopy(self, {id(self.graph): graph})

    @property
    def current_action_id(self) -> int:
        """The action id of the current viewpoint."""
        return self.action_ids.item(self.node)

    @property
    def orientation(self) -> np.ndarray:
        """The agent's yaw and pitch, in radians."""
        return VIEW_ANGLES[self.views[-1]]

    def move_to(self, target: int, step: int) -> None:
        """Move to a seen viewpoint by the shortest known path. `step` is the index of the step that then begins."""
        path = [target]
        reachability = None if target in self.graph.edges[self.node] else self.compute_reachability()
        while path[-1] != self.node:
            path.append(reachability[path[-1]][2] if reachability else self.node)
        for node in reversed(path[:-1]):
            self.views.append(self.graph.get_arrival_view(self.node, node))
            self.nodes.append(node)
            self.node = node
        self._visit_node(step)

    def compute_reachability(self) -> Reachability:
        """Return the shortest paths to all seen viewpoints, passing only through visited ones."""
        reachability: Reachability = {}
        heap = [(0.0, 0, self.node, self.node)]
        while heap:
            distance, edge_count, node, predecessor = heapq.heappop(heap)
            if node not in reachability:
                reachability[node] = distance, edge_count, predecessor
                for neighbor, length in self.graph.edges[node].items() if node in self.last_visit_steps else ():
                    heapq.heappush(heap, (distance + length, edge_count + 1, neighbor, node))
        return reachability

    def get_expert_node(self) -> int:
        """Return the viewpoint that the expert selects, which is the current one if it would stop."""
        path_length = len(self.nodes)
        distances = self.graph.distances
        is_on_reference = self.nodes == self.reference[:path_length]
        if is_on_reference and path_length < len(self.reference) and self.action_ids[self.reference[path_length]]:
            return self.reference[path_length]
        if self.goal in self.last_visit_steps:
            return self.goal
        from_current = distances[self.node]
        from_goal = distances[self.goal]
        # All viewpoints along one shortest path tie, so rounding must not decide: the nearest is taken.
        unvisited = (node for node in self.seen_nodes if node not in self.last_visit_steps)
        return min(unvisited, key=lambda node: (round(from_current[node] + from_goal[node], 6), from_current[node]))

    def _visit_node(self, step: int) -> None:
        self.last_visit_steps[self.node] = step
        for neighbor in self.graph.edges[self.node]:
            if not self.action_ids[neighbor]:
                self.seen_nodes.append(neighbor)
                self.action_ids[neighbor] = len(self.seen_nodes)
