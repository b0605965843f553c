"""Generates REVERIE and SOON episodes, whose instructions describe a target object instead of a route."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from wayfare.data.generation.episodes.boxes import get_semantic_id
from wayfare.data.generation.episodes.descriptions import (
    NEAR_DISTANCE,
    NON_GOAL_CATEGORIES,
    compute_box_distances,
    describe_object,
)
from wayfare.data.generation.episodes.graph_routes import R2R_EDGES, GraphEpisodeSampler, Item, sample_heading
from wayfare.data.generation.rounding import round_for_storage
from wayfare.language.instruction_templates import choose_phrase
from wayfare.language.scene_facts import SceneObject
from wayfare.sim.angles import wrap_angle
from wayfare.sim.graph.objects import MAX_OBJECTS, ObjectViewBoxes
from wayfare.sim.graph.views import compute_pixel_directions
from wayfare.tasks.graph.readers import CORNERS
from wayfare.utils.versioning import Payload

_SOON_EDGE_COUNTS = range(3, 13)
_REVERIE_COMMANDS = ("Go and clean", "Go and inspect", "Dust", "Take a photo of", "Find", "Go and stand by", "Check on")


def _sample_targets(
    sampler: GraphEpisodeSampler, rng: np.random.Generator, split: str, edge_counts: range
) -> Iterator[tuple[SceneObject, str, list[int], list[int]]]:
    """Yield (target, referring expression, viewpoints that see it, path to the nearest of those in its room)."""
    nodes_by_object = defaultdict(list)
    for node, viewpoint_boxes in enumerate(sampler.boxes):
        for object_id in list(viewpoint_boxes)[:MAX_OBJECTS]:
            nodes_by_object[int(object_id)].append(node)
    objects = [obj for obj in sampler.facts.objects.values() if obj.category not in NON_GOAL_CATEGORIES]
    objects = [
        obj for obj in objects if any(sampler.rooms[node] is obj.room for node in nodes_by_object[get_semantic_id(obj)])
    ]
    phrases: dict[str, str] = {}
    for pair_index in rng.permutation(len(objects) * len(sampler.endpoint_nodes)).tolist():
        target_object = objects[pair_index % len(objects)]
        start = sampler.endpoint_nodes[pair_index // len(objects)]
        goal_nodes = nodes_by_object[get_semantic_id(target_object)]
        distances = sampler.graph.distances[start]
        goal = min((node for node in goal_nodes if sampler.rooms[node] is target_object.room), key=distances.item)
        if start not in goal_nodes and (path := sampler.find_route(start, goal, edge_counts, split)):
            if target_object.id not in phrases:
                description = describe_object(target_object, sampler.facts, rng)
                phrases[target_object.id] = description.phrase if description else ""
            if phrases[target_object.id]:
                yield target_object, phrases[target_object.id], goal_nodes, path


def sample_reverie_items(sampler: GraphEpisodeSampler, rng: np.random.Generator, split: str) -> Iterator[Item]:
    """Yield REVERIE items, each with one short command."""
    for target_object, phrase, _, path in _sample_targets(sampler, rng, split, R2R_EDGES):
        fields = {
            "objId": get_semantic_id(target_object),
            "instructions": [f"{choose_phrase(rng, *_REVERIE_COMMANDS)} {phrase}."],
        }
        yield sampler.build_item(path) | {"heading": sample_heading(rng)} | fields


def sample_soon_items(sampler: GraphEpisodeSampler, rng: np.random.Generator, split: str) -> Iterator[Item]:
    """Yield SOON items, which describe an object, its neighbors, its room and the adjacent rooms."""
    for target_object, phrase, goal_nodes, path in _sample_targets(sampler, rng, split, _SOON_EDGE_COUNTS):
        sentences = [f"{choose_phrase(rng, 'I am looking for', 'I want to find', 'Help me find')} {phrase}."]
        objects = list(sampler.facts.objects.values())
        nearby_objects = [
            objects[k]
            for k in np.flatnonzero(compute_box_distances(target_object, sampler.facts.boxes) < NEAR_DISTANCE)
        ]
        categories = (
            {obj.category for obj in nearby_objects if obj.room is target_object.room}
            - NON_GOAL_CATEGORIES
            - {target_object.category, ""}
        )
        categories = {category for category in categories if f"near the {category}" not in phrase}
        if categories:
            sentences.append(f"It is close to the {' and the '.join(sorted(categories)[:2])}.")
        room_nodes = [node for node, room in enumerate(sampler.rooms) if room is target_object.room]
        adjacent_rooms = [sampler.rooms[other] for node in room_nodes for other in sampler.graph.edges[node]]
        names = sorted({room.name for room in adjacent_rooms if room and room is not target_object.room} - {""})
        if names and target_object.room and target_object.room.name not in ("", "stairs"):
            sentences.append(f"The {target_object.room.name} leads to the {' and the '.join(names[:2])}.")
        boxes = [_build_soon_box(sampler, node, str(get_semantic_id(target_object))) for node in goal_nodes]
        yield sampler.build_item(path) | {"instructions": [{"full": " ".join(sentences)}], "bboxes": boxes}


def _build_soon_box(sampler: GraphEpisodeSampler, node: int, object_id: str) -> Payload:
    """Return SOON's annotation of an object at a viewpoint: the directions of its box's center and corners."""
    stored = sampler.boxes[node][object_id]
    view, (x, y, width, height) = ObjectViewBoxes(stored["visible_pos"], stored["bbox2d"]).select_central_view()
    fractions = np.array([(0.5, 0.5), (0, 0), (1, 0), (1, 1), (0, 1)])
    yaws, pitches = compute_pixel_directions(view, fractions * (width, height) + (x, y)).T
    # Straight image edges are curved in these angles, so the corners alone might not enclose the center.
    top_pitch, bottom_pitch = (
        compute_pixel_directions(view, np.array([x + width / 2, y + side * height]))[1] for side in (0, 1)
    )
    pitches[1:3] = pitches[1:3].clip(min=top_pitch)
    pitches[3:] = pitches[3:].clip(max=bottom_pitch)
    # Unwrap the corners' headings around the center's, so that the box does not span the seam at 0.
    headings = -yaws[0] % math.tau - wrap_angle(yaws - yaws[0])
    target = {
        corner: {"heading": heading, "elevation": elevation}
        for corner, heading, elevation in zip(
            ("center", *CORNERS), round_for_storage(headings), round_for_storage(pitches), strict=True
        )
    }
    return {"image_id": sampler.graph.names[node], "target": target, "pseudo_label": {"obj_id": object_id}}
