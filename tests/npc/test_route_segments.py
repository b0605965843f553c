import math
import re

import numpy as np
import pytest
from npc import trials

from wayfare.errors import InputError
from wayfare.language.instruction_templates import DIRECTIONS_HORIZON, format_directions
from wayfare.language.route_segments import RoomTransition, segment_route
from wayfare.npc import SceneFacts, route_instruction, route_instructions
from wayfare.sim import NavMesh, NavMeshSettings
from wayfare.sim.bake import bake


@pytest.fixture(scope="module")
def flat_navmesh():
    corners = np.array([[-12, 0, -12], [-12, 0, 12], [12, 0, 12], [12, 0, -12]], np.float32)
    return NavMesh(bake(corners, np.array([[0, 1, 2], [0, 2, 3]]), NavMeshSettings()))


@pytest.fixture(scope="module")
def shortest_paths(iign):
    """Each episode's shortest path, with its facts and navmesh."""
    paths = []
    for episode in iign.dataset.episodes:
        iign.reset([0], [episode])
        facts = SceneFacts.load(iign.dataset.summary_folders[episode.scan])
        mesh = iign.navmesh(0)
        paths.append((mesh.path(episode.start_position, iign.find_nearest_goal(0)), facts, mesh))
    return paths


@pytest.mark.parametrize("style", ["r2r", "rxr"])
@pytest.mark.parametrize("dense", [False, True])
def test_instruction_lists_turns_and_distances_in_order(flat_navmesh, style, dense):
    # Facing -z, +x is on the right.
    path = flat_navmesh.snap([[0, 0, 0], [5, 0, 0], [5, 0, -3], [-2, 0, -3]])
    if dense:
        pieces = [np.linspace(path[k], path[k + 1], 4 * meters + 1) for k, meters in enumerate((5, 3, 7))]
        path = np.repeat(np.concatenate(pieces), 2, axis=0)
    for seed in range(10):
        text = route_instruction(path, 0, SceneFacts(), flat_navmesh, np.random.default_rng(seed), style)
        assert re.findall(r"left|right|\w+(?= meters)", text) == ["right", "five", "left", "three", "left", "seven"]


def test_directions_truncate_by_arc_length_with_segment_distances(flat_navmesh):
    path = flat_navmesh.snap([[0, 0, 0], [0, 0, -1.5], [-10, 0, -1.5]])
    rng = np.random.default_rng(0)
    text = format_directions(path, math.pi / 6, SceneFacts(), flat_navmesh, rng)
    assert re.findall(r"left|right|\d[\d.]*", text) == ["right", "30", "1.5", "left", "90", "2.5"]


def test_directions_lead_along_the_path(shortest_paths):
    for path, facts, mesh in shortest_paths:
        text = format_directions(path, 1.0, facts, mesh, np.random.default_rng(0))
        point = path[0].astype(float)
        yaw = 1.0
        for side, degrees, meters in re.findall(trials.SEGMENT_PATTERN, text):
            yaw += math.radians(int(degrees or 0)) * (1 if side == "left" else -1)
            for _ in range(round(float(meters) / 0.25)):
                point = mesh.step(point, point - 0.25 * np.array([math.sin(yaw), 0, math.cos(yaw)]))
        total_length = mesh.distance(path[0], path[-1])
        assert total_length - mesh.distance(point, path[-1]) == pytest.approx(
            min(total_length, DIRECTIONS_HORIZON), abs=1
        ), text


def test_instruction_mentions_stairs_with_correct_direction(shortest_paths):
    climbs = 0
    for path, facts, mesh in [*shortest_paths, *((path[::-1], *rest) for path, *rest in shortest_paths)]:
        rise = path[-1, 1] - path[0, 1]
        stair_directions = set(
            re.findall("(up|down) the stairs", route_instruction(path, 0, facts, mesh, np.random.default_rng(0), "r2r"))
        )
        assert stair_directions == ({"up"} if rise > 0.5 else {"down"} if rise < -0.5 else set())
        if stair_directions:
            climbs += 1
    assert climbs >= 4


def test_room_transitions_connect_start_to_end(shortest_paths):
    for path, facts, mesh in shortest_paths:
        segments = segment_route(path, 0, facts, mesh, tolerance=0.8).segments
        entries = [event for segment in segments for event in segment.events if isinstance(event, RoomTransition)]
        assert [facts.find_room(path[0]).name, *(entry.room.name for entry in entries)] == [
            *(entry.previous_room.name for entry in entries),
            facts.find_room(path[-1]).name,
        ]


def test_landmarks_are_visible_on_stated_side(iign):
    counts = trials.run_landmark_trial(iign)
    assert counts["right"] > 20
    assert not counts["wrong side"]
    assert counts["unseen"] <= 0.03 * counts["right"]


def test_instructions_are_seeded_varied_and_style_dependent(shortest_paths):
    words = {}
    for style in ("r2r", "rxr"):
        texts = [
            route_instruction(path, 0, facts, mesh, np.random.default_rng(1), style)
            for path, facts, mesh in shortest_paths
        ]
        words[style] = np.mean([len(text.split()) for text in texts])
        instructions = route_instructions(
            shortest_paths[0][0], 0, *shortest_paths[0][1:], np.random.default_rng(1), style
        )
        samples = [next(instructions) for _ in range(5)]
        assert samples[0] == texts[0]
        assert len(set(samples)) == 5
    assert words["rxr"] > 1.5 * words["r2r"]


def test_zero_length_path_gives_stop_instruction(flat_navmesh):
    assert route_instruction([[0, 0, 0]] * 3, 0, SceneFacts(), flat_navmesh, np.random.default_rng(0), "r2r").endswith(
        " there."
    )


def test_segmentation_preserves_backtracking(flat_navmesh):
    segments = segment_route(
        flat_navmesh.snap([[0, 0, 0], [0, 0, -4], [0, 0, 0]]), 0, SceneFacts(), flat_navmesh, tolerance=0.8
    ).segments
    assert [(round(abs(segment.turn)), round(segment.length)) for segment in segments] == [(0, 4), (180, 4)]


@pytest.mark.parametrize("path", [[], [[0, 0]], [[0, np.nan, 0]]])
def test_invalid_paths_are_rejected(flat_navmesh, path):
    with pytest.raises(InputError, match="finite points"):
        route_instruction(path, 0, SceneFacts(), flat_navmesh, np.random.default_rng(0), "r2r")
