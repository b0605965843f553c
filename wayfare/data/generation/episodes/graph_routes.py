"""Samples paths on a viewpoint graph, and generates R2R and CVDN episodes from them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from wayfare.data.generation.episodes.boxes import ViewpointBoxes, find_boxes
from wayfare.data.generation.episodes.descriptions import NON_GOAL_CATEGORIES
from wayfare.data.generation.episodes.routes import INSTRUCTIONS_PER_ROUTE, iter_unique
from wayfare.data.generation.rounding import round_for_storage
from wayfare.language.instruction_templates import choose_phrase, route_instructions
from wayfare.language.scene_facts import SceneFacts, SceneRoom
from wayfare.sim import Scene
from wayfare.sim.graph import VIEW_ANGLES, ViewpointGraph
from wayfare.sim.graph.views import NUM_HEADINGS, VIEW_STEP
from wayfare.utils.files import compute_digest
from wayfare.utils.versioning import Payload

type Item = Payload

R2R_EDGES = range(4, 7)
_MIN_PATH_LENGTH = 5.0
_VAL_SEEN_DIVISOR = 6
"""One route in this many is reserved for val_seen."""
_ORACLE_EDGE_COUNT = 5
"""As in CVDN, each oracle answer covers this many edges."""
_CVDN_EDGE_COUNTS = range(4, 21)


class GraphEpisodeSampler:
    """Samples routes for the graph tasks in one scene."""

    def __init__(self, scene: Scene, facts: SceneFacts, graph: ViewpointGraph) -> None:
        self.scene = scene
        self.facts = facts
        self.graph = graph
        self.rooms: list[SceneRoom | None] = facts.find_rooms(graph.base_positions)
        # With fewer than 3 annotated rooms, routes may start and end anywhere.
        self._has_rooms = len(facts.rooms) >= 3
        self.endpoint_nodes = [
            node for node, room in enumerate(self.rooms) if not self._has_rooms or (room and room.name != "stairs")
        ]
        """The viewpoints at which a route may begin or end."""

    @cached_property
    def boxes(self) -> list[ViewpointBoxes]:
        """The object boxes at each viewpoint."""
        return find_boxes(self.scene, self.graph, self.facts)

    def find_route(self, start: int, goal: int, edge_counts: range, split: str) -> list[int] | None:
        """Return the shortest path if it changes rooms, has a valid length and belongs to `split`, else None."""
        is_held_out = int(compute_digest(f"{self.scene.name} {start} {goal}".encode())[:8], 16) % _VAL_SEEN_DIVISOR == 0
        if split != "val_unseen" and is_held_out != (split == "val_seen"):
            return None
        is_far = _MIN_PATH_LENGTH < self.graph.distances[start, goal] < math.inf
        if not is_far or (self._has_rooms and self.rooms[start] is self.rooms[goal]):
            return None
        path = self.graph.find_path(start, goal)
        return path if len(path) - 1 in edge_counts else None

    def build_item(self, path: list[int]) -> Item:
        """Return the fields of a path that all formats share."""
        return {
            "distance": round_for_storage(self.graph.compute_path_length(path), 2),
            "path": self.get_viewpoint_names(path),
        }

    def get_viewpoint_names(self, nodes: list[int]) -> list[str]:
        return [self.graph.names[node] for node in nodes]

    def iter_instructions(self, path: list[int], heading: float, rng: np.random.Generator) -> Iterator[str]:
        """Yield instructions without end. Their turns are the angles between the path's edges."""
        return route_instructions(
            self.graph.base_positions[path], -heading, self.facts, self.scene.navmesh, rng, "r2r", exact=True
        )


def sample_heading(rng: np.random.Generator) -> float:
    """Sample one of the discrete view headings, since an agent starts at the nearest of those."""
    return round_for_storage(rng.integers(NUM_HEADINGS) * VIEW_STEP)


def sample_r2r_items(sampler: GraphEpisodeSampler, rng: np.random.Generator, split: str) -> Iterator[Item]:
    """Yield distinct R2R items in random order."""
    for pair_index in rng.permutation(len(sampler.endpoint_nodes) ** 2).tolist():
        start, goal = (sampler.endpoint_nodes[index] for index in divmod(pair_index, len(sampler.endpoint_nodes)))
        if path := sampler.find_route(start, goal, R2R_EDGES, split):
            heading = sample_heading(rng)
            texts = iter_unique(
                itertools.islice(sampler.iter_instructions(path, heading, rng), 20 * INSTRUCTIONS_PER_ROUTE)
            )
            yield sampler.build_item(path) | {
                "heading": heading,
                "instructions": list(itertools.islice(texts, INSTRUCTIONS_PER_ROUTE)),
            }


def sample_cvdn_items(sampler: GraphEpisodeSampler, rng: np.random.Generator, split: str) -> Iterator[Item]:
    """Yield CVDN items. The target category occurs in exactly one room, and the dialog ends with an answer."""
    rooms_by_category = defaultdict(set)
    for scene_object in sampler.facts.objects.values():
        rooms_by_category[scene_object.category].add(scene_object.room)
    goals = [
        (category, goal_nodes)
        for category, rooms in rooms_by_category.items()
        if len(rooms) == 1 and category not in NON_GOAL_CATEGORIES
        if (
            goal_nodes := [
                node for node in sampler.endpoint_nodes if sampler.rooms[node] and sampler.rooms[node] in rooms
            ]
        )
    ]
    for pair_index in rng.permutation(len(goals) * len(sampler.endpoint_nodes)).tolist():
        target, goal_nodes = goals[pair_index % len(goals)]
        start = sampler.endpoint_nodes[pair_index // len(goals)]
        if path := sampler.find_route(
            start, goal_nodes[sampler.graph.distances[start, goal_nodes].argmin()], _CVDN_EDGE_COUNTS, split
        ):
            yield {"target": target, "end_panos": sampler.get_viewpoint_names(goal_nodes)} | _build_dialog(
                sampler, path, target, rng
            )


def _build_dialog(sampler: GraphEpisodeSampler, path: list[int], target: str, rng: np.random.Generator) -> Item:
    # The remaining path always has at least two edges.
    current_index = _ORACLE_EDGE_COUNT * int(rng.integers((len(path) - 3) // _ORACLE_EDGE_COUNT + 1))
    heading = sample_heading(rng)
    turns = []
    for path_index in range(0, current_index + 1, _ORACLE_EDGE_COUNT):
        if path_index:
            heading = round_for_storage(
                -VIEW_ANGLES[sampler.graph.get_arrival_view(path[path_index - 1], path[path_index]), 0] % math.tau
            )
        questions = (
            ("Where to now?", "Which way next?", "I am there. What now?") if path_index else ("Where should I go?",)
        )
        question = choose_phrase(rng, *questions, f"Which way is the {target}?")
        answer = next(sampler.iter_instructions(path[path_index : path_index + _ORACLE_EDGE_COUNT + 1], heading, rng))
        turns += [
            {"nav_idx": path_index, "role": role, "message": text}
            for role, text in (("navigator", question), ("oracle", answer))
        ]
    planner_path = sampler.get_viewpoint_names(path[current_index : current_index + _ORACLE_EDGE_COUNT + 1])
    return {
        "start_pano": {"pano": planner_path[0], "heading": heading, "elevation": 0},
        "dialog_history": turns,
        "nav_history": sampler.get_viewpoint_names(path[: current_index + 1]),
        "planner_path": planner_path,
        "player_path": planner_path,
    }
