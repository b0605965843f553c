import json
import shutil

import numpy as np
import pytest

from wayfare.errors import InputError
from wayfare.npc import SceneFacts
from wayfare.sim import Scene
from wayfare.sim.scenes.house import read_house

SQUARE = [[0, 0], [4, 0], [4, 4], [0, 4]]


def build_object_entry(scope, room, low, high, **fields):
    return {"category": "Chair", "scope": scope, "room": room, "min_points": low, "max_points": high} | fields


def write_summary(directory, objects, rooms):
    (directory / "object_dict.json").write_text(json.dumps(objects))
    (directory / "region_dict.json").write_text(json.dumps(rooms))
    return directory


@pytest.fixture
def irregular_facts(tmp_path):
    description = {"color": " Dark  RED.", "texture": "", "material": None, "fine grained category": "Armchair"}
    objects = {
        "a/chair_1": build_object_entry(
            "a", "dinning region", [2, 2.5, -1], [1, 0, -2], unique_description=description, common={}
        ),
        "b/chair_2": build_object_entry("b", "toliet region", [1, 3, -2], [2, 5, -1], unique_description="none"),
        "c/chair_3": build_object_entry(
            "gone", "other region", [9, 0, 9], [10, 1, 10], nearby_objects={"a/chair_1": 1, "lost": 2}
        ),
    }
    wide = [[-1, -1], [5, -1], [5, 5], [-1, 5]]
    rooms = {
        "a": [
            {"label": "dinning region", "id": 0, "poly": [[20, 0], [24, 4], [24, 0], [20, 4]], "enlarge_poly": []},
            {"label": "dinning region", "id": 1, "poly": SQUARE, "enlarge_poly": wide},
            {"label": "other region", "id": 2, "poly": [[0, 0]], "enlarge_poly": []},
        ],
        "b": [{"label": "toliet region", "id": "x", "poly": SQUARE, "enlarge_poly": SQUARE}],
    }
    return SceneFacts.load(write_summary(tmp_path, objects, rooms))


def test_load_normalizes_irregular_vlln_objects(irregular_facts):
    first, second, third = irregular_facts.objects.values()
    assert (first.category, first.kind, first.attributes) == ("chair", "armchair", {"color": "dark red"})
    assert first.bounds.tolist() == [[1, 0, -2], [2, 2.5, -1]]
    assert first.room is irregular_facts.rooms[1]
    assert (second.attributes, second.room.name) == ({}, "toilet")
    assert (third.room, third.nearby) == (None, ("a/chair_1",))


@pytest.mark.parametrize(
    ("point", "name"),
    [
        ((2, 0, -2), "dining room"),
        ((2, 3, -2), "toilet"),
        ((4.5, 0, -2), "dining room"),
        ((2, 0, 2), None),
        ((2, 9, -2), None),
    ],
)
def test_room_lookup_uses_mirrored_outline_and_height(irregular_facts, point, name):
    assert getattr(irregular_facts.find_room(point), "name", None) == name


@pytest.mark.parametrize(
    ("objects", "rooms", "message"),
    [
        ({"k": {"category": "bed"}}, {}, "object_dict.json, object `k`.*min_points"),
        ({"k": build_object_entry("a", "r", [0, 0, float("nan")], [1, 1, 1])}, {}, "object `k`.*finite"),
        ({}, {"a": [{"label": "r", "poly": [[0], [1], [2]]}]}, "region_dict.json, scope `a`.*`poly`"),
        ({}, {"a": [{"poly": SQUARE}]}, "scope `a`.*label"),
        ([], {}, "object_dict.json"),
    ],
)
def test_load_errors_name_file_and_field(tmp_path, objects, rooms, message):
    with pytest.raises(InputError, match=message):
        SceneFacts.load(write_summary(tmp_path, objects, rooms))


def test_house_file_and_summary_give_same_rooms(iign):
    episode = iign.dataset.episodes[0]
    summary = SceneFacts.load(iign.dataset.summary_folders[episode.scan])
    house = SceneFacts.from_house(read_house(iign.scene_paths[episode.scene].with_suffix(".house")))
    iign.reset([0], [episode])
    points = iign.navmesh(0).sample(300, np.random.default_rng(0))
    names = [room.name for room in summary.find_rooms(points)]
    assert len(set(names)) > 5
    assert names == [room.name for room in house.find_rooms(points)]


def test_from_scene_prefers_summary_then_annotations(iign, tmp_path):
    episode = iign.dataset.episodes[0]
    mesh = iign.scene_paths[episode.scene]
    scene = Scene.load(mesh, mesh=False)
    summary = iign.dataset.summary_folders[episode.scan]
    assert episode.targets[0].id in SceneFacts.from_scene(scene, summary).objects
    assert episode.targets[0].id.rpartition("_")[2] in SceneFacts.from_scene(scene, tmp_path / "absent").objects
    unannotated = Scene.load(shutil.copy(mesh, tmp_path), mesh=False)
    assert not SceneFacts.from_scene(unannotated).objects


def test_empty_facts_contain_no_room():
    assert SceneFacts().find_room((0, 0, 0)) is None
