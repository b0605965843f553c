"""Tests generated episodes by reading their files with the standard readers."""

import gzip
import json
import re
from collections import defaultdict

import numpy as np
import pytest

from wayfare.actions import FORWARD
from wayfare.data import GenerateConfig, generate
from wayfare.data.generation.config import CONTINUOUS_TASKS, SPLITS, TASKS
from wayfare.data.generation.episodes.descriptions import describe_object
from wayfare.data.generation.episodes.validation import EpisodeValidator, collect_valid_episodes
from wayfare.data.generation.episodes.vocabulary import build_instruction_vocab, split_words
from wayfare.data.generation.output import get_episode_path
from wayfare.data.houses.house import generate_house
from wayfare.language.scene_facts import SceneFacts, SceneObject, SceneRoom
from wayfare.runs import EvalConfig, evaluate
from wayfare.runs.run_directory import read_records
from wayfare.sim import Camera, NavMesh, Scene, render
from wayfare.sim.scene_cache import SceneCache
from wayfare.tasks import PRESETS, load_dataset

EPISODES = 10
GENERATED_DATASETS = {PRESETS[task].dataset for task in TASKS}
PRESETS_WITH_GENERATED_DATA = [name for name, task in PRESETS.items() if task.dataset in GENERATED_DATASETS]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    out = tmp_path_factory.mktemp("generated")
    generate(GenerateConfig(out=out, houses=2, seed=11, episodes=EPISODES))
    return out


def iter_episodes(data_directory, task):
    """Yield every episode of a task with its scene's path."""
    for split in SPLITS:
        dataset = load_dataset(PRESETS[task], data_directory, split)
        yield from ((episode, dataset.scene_paths[episode.scene]) for episode in dataset.episodes)


def read_gzip_json(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def read_objects(data_directory, scan):
    return json.loads((data_directory / "raw_data/mp3d/scene_summary" / scan / "object_dict.json").read_text())


def compute_path_length(points):
    return np.linalg.norm(np.diff(points, axis=0), axis=1).sum()


@pytest.mark.parametrize("task", CONTINUOUS_TASKS)
@pytest.mark.parametrize("agent", ["expert", "replay"])
def test_expert_and_replay_reproduce_the_ground_truth(data_directory, tmp_path, task, agent):
    result = evaluate(EvalConfig(task=task, agent=agent, data=data_directory, split="train", out=tmp_path))
    assert result["metrics"]["sr"] == 1
    assert any("generated" in departure for departure in result["departures"])
    truths = {episode.key: episode.truth for episode in load_dataset(PRESETS[task], data_directory, "train").episodes}
    for record in read_records(tmp_path):
        truth = truths.pop(record.episode.key)
        assert record.actions.tolist() == truth.actions
        np.testing.assert_allclose(record.poses[np.r_[True, record.actions == FORWARD], :3], truth.locations, atol=2e-5)
    assert not truths


@pytest.mark.parametrize("task", CONTINUOUS_TASKS)
def test_val_seen_shares_train_scenes_and_val_unseen_does_not(data_directory, task):
    train, seen, unseen = (load_dataset(PRESETS[task], data_directory, split).episodes for split in SPLITS)
    per_route = 3 if task == "r2r-ce" else 1
    assert [len(train), len(seen), len(unseen)] == [
        EPISODES * per_route,
        EPISODES // 5 * per_route,
        EPISODES * per_route,
    ]
    assert {e.scan for e in seen} == {e.scan for e in train}
    assert not {e.scan for e in unseen} & {e.scan for e in train}
    assert not {e.start_position for e in seen} & {e.start_position for e in train}


def test_episode_files_contain_generation_metadata(data_directory):
    files = [path for path in data_directory.rglob("*.json.gz") if "_gt" not in path.name]
    assert len(files) == len(SPLITS) * (len(CONTINUOUS_TASKS) + 2)
    assert all(read_gzip_json(path)["generated"]["seed"] == 11 for path in files)


@pytest.mark.parametrize("task", PRESETS_WITH_GENERATED_DATA)
def test_navmesh_exists_for_every_generated_task(data_directory, task):
    library = SceneCache(PRESETS[task].body)
    for mesh in data_directory.rglob("*.glb"):
        library.get_navmesh(mesh)
    assert set(library.navmesh_origins.values()) == {"file"}


def test_r2r_routes_have_realistic_lengths_and_cross_a_door(data_directory):
    lengths = []
    for episode, mesh in iter_episodes(data_directory, "r2r-ce"):
        lengths.append(NavMesh.load(mesh.with_suffix(".navmesh")).distance(episode.start_position, episode.goals[0]))
        doors = [
            entry for entry in read_objects(data_directory, episode.scan).values() if entry["category"] == "door frame"
        ]
        low, high = (np.array([door[key] for door in doors]) for key in ("min_points", "max_points"))
        waist_points = np.array([*episode.truth.locations, episode.goals[0]])[:, None] + (0, 1, 0)
        assert ((waist_points > low - 0.15) & (waist_points < high + 0.15)).all(2).any()
    assert min(lengths) >= 5 and max(lengths) <= 20 and 7.5 < np.mean(lengths) < 10.5


def test_r2r_routes_have_three_instructions_with_matching_tokens(data_directory):
    for split in SPLITS:
        content = read_gzip_json(get_episode_path(data_directory, "r2r-ce", split))
        instructions = defaultdict(set)
        words = content["instruction_vocab"]["word_list"]
        for episode in content["episodes"]:
            text = episode["instruction"]["instruction_text"]
            tokens = episode["instruction"]["instruction_tokens"]
            instructions[episode["trajectory_id"]].add(text)
            assert not set(split_words(text)) - set(words), "Append these to vocabulary.txt"
            assert len(tokens) == 200
            assert "".join(words[token] for token in tokens if token) == re.sub("[ ,]", "", text.lower())
        assert {len(texts) for texts in instructions.values()} == {3}


def test_vocabulary_covers_room_and_object_names():
    houses = [generate_house(seed) for seed in range(8)]
    names = {f"{piece.category} {piece.kind} {piece.finish.color}" for house in houses for piece in house.objects}
    names |= {room.type.name for house in houses for room in house.rooms}
    words = build_instruction_vocab()["word_list"]
    assert not set(split_words(" ".join(names))) - set(words), "Append these to vocabulary.txt"
    assert words[:2] == ["<pad>", "<unk>"]


@pytest.mark.parametrize("task", ["r2r-ce", "rxr-ce"])
def test_reference_paths_connect_start_to_goal_with_short_edges(data_directory, task):
    library = SceneCache(PRESETS[task].body)
    for episode, mesh in iter_episodes(data_directory, task):
        nodes = episode.reference_path
        assert (nodes[0], nodes[-1]) == (episode.start_position, episode.goals[0])
        assert library.get_navmesh(mesh).distance(nodes[:-1], nodes[1:]).max() < 3


def test_rxr_routes_are_longer_and_indirect(data_directory):
    library = SceneCache(PRESETS["rxr-ce"].body)
    walked = []
    for episode, mesh in iter_episodes(data_directory, "rxr-ce"):
        shortest = library.get_navmesh(mesh).distance(episode.start_position, episode.goals[0])
        walked.append(compute_path_length(episode.truth.locations))
        assert shortest > 4.99 and walked[-1] > 1.05 * shortest
        assert (episode.role, episode.language) == ("guide", "en-US")
    assert np.mean(walked) > 12


def test_objectnav_object_is_visible_from_view_points(data_directory):
    (path,) = get_episode_path(data_directory, "objectnav", "train").parent.glob("content/*")
    content = read_gzip_json(path)
    rng = np.random.default_rng(0)
    mesh = data_directory / "scene_datasets" / content["episodes"][0]["scene_id"]
    scene = Scene.load(mesh, mesh=False)
    navmesh = NavMesh.load(mesh.with_suffix(".r18h88.navmesh"))
    for goals in content["goals_by_category"].values():
        for goal in goals:
            obj = scene.house.objects[goal["object_id"]]
            assert obj.category == goal["object_category"]
            positions = np.array([view["agent_state"]["position"] for view in goal["view_points"]])
            assert navmesh.is_navigable(positions, 0.01).all()
            assert np.linalg.norm((positions - positions.clip(*obj.bounds))[:, ::2], axis=1).max() < 1.02
            for view in rng.choice(goal["view_points"], 3):
                (x, y, z) = view["agent_state"]["position"]
                (_, sin, _, cos) = view["agent_state"]["rotation"]
                poses = [(x, y + 0.88, z, 2 * np.arctan2(sin, cos), np.radians(tilt)) for tilt in (-30, 0, 30)]
                assert (render(scene, Camera(160, 120, 79), poses, outputs=["semantic"]).semantic == obj.index).any()


def test_objectnav_targets_include_all_floor_objects_of_category(data_directory):
    for episode, mesh in iter_episodes(data_directory, "objectnav"):
        if episode.category not in ("picture", "cushion", "cabinet", "plant", "towel", "tv_monitor"):
            scene_objects = Scene.load(mesh, mesh=False).house.objects
            assert {t.id for t in episode.targets} == {
                str(t.index) for t in scene_objects if t.category == episode.category
            }


def test_iign_goals_have_a_distractor_and_ign_descriptions_fit_only_the_goal(data_directory):
    for split in SPLITS:
        iign_episodes, ign_episodes = (
            read_gzip_json(get_episode_path(data_directory, task, split))["episodes"] for task in ("iign", "ign")
        )
        for first, second in zip(iign_episodes, ign_episodes, strict=True):
            assert first | {"instruction": None} == second | {"instruction": None}
            scan = first["scene_id"].split("/")[1]
            category = first["object_category"]
            assert first["instruction"]["instruction_text"] == f"Search for the {category}."
            objects = read_objects(data_directory, scan)
            rooms = json.loads((data_directory / "raw_data/mp3d/scene_summary" / scan / "region_dict.json").read_text())
            same = [key for key, entry in objects.items() if entry["category"] == category]
            assert len(same) > 1
            assert [key for key in same if matches_description(second["instruction"], objects, rooms, key)] == (
                second["instruction"]["instance_id"]
            )


def matches_description(instruction, objects, rooms, key):
    """Return whether a description matches the object `key`, according to the scene summary."""
    text = instruction["instruction_text"]
    obj = objects[key]
    phrases = {topic: [value] for topic, value in obj["unique_description"].items()}
    phrases["room"] = [f"in the {rooms[obj['scope']][0]['name'].replace('stairs', 'stairwell')}."]
    low = np.array(obj["min_points"])
    high = np.array(obj["max_points"])
    phrases["nearby objects"] = [
        f"near the {other['category']} in"
        for other in objects.values()
        if np.linalg.norm(np.maximum(other["min_points"] - high, low - other["max_points"]).clip(min=0)) < 1
    ]
    return all(any(f" {phrase}" in text for phrase in phrases[topic]) for topic in instruction["instruction_info"])


KITCHEN, OFFICE = (
    SceneRoom(name=name, outline=None, enlarged_outline=None, heights=None) for name in ("kitchen", "office")
)


def build_object(x, category="chair", room=KITCHEN, kind="", **attributes):
    bounds = np.array([[x, 0, 0], [x + 0.5, 1, 0.5]])
    return SceneObject(
        id=f"{category}{x}", category=category, bounds=bounds, room=room, kind=kind, attributes=attributes
    )


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([build_object(9, color="red")], "the brown chair in the kitchen."),
        ([build_object(9, color="brown", room=OFFICE)], "the brown chair in the kitchen."),
        ([build_object(9, color="brown", material="metal")], "the brown chair made of wood in the kitchen."),
        ([build_object(9, color="brown"), build_object(1, "piano")], "the brown chair near the piano in the kitchen."),
        ([build_object(9, color="brown")], None),
        ([build_object(9, color="dark brown")], None),
        ([build_object(9)], None),
        ([build_object(9, "seat", kind="armchair", color="brown")], None),
        ([build_object(3, color="brown"), build_object(1, "piano")], None),
    ],
)
def test_description_requires_excluding_all_distractors(others, expected):
    target = build_object(0, color="brown", material="wood")
    for seed in range(5):
        description = describe_object(target, SceneFacts([], [target, *others]), np.random.default_rng(seed))
        assert description.text.endswith(expected) if expected else description is None


def test_unsolvable_episodes_are_dropped_and_counted(data):
    mesh = data / "scene_datasets/mp3d/scan_small/scan_small.glb"
    validator = EpisodeValidator(
        PRESETS["pointnav"], Scene.load(mesh, mesh=False), SceneFacts(), mesh, "scan_small.glb"
    )
    rng = np.random.default_rng(0)
    start, goal = validator.sample_positions(rng)[:2]
    reachable, unreachable = (validator.create_episode(start, [position], rng) for position in (goal, goal + 100))
    valid_episodes, dropped = collect_valid_episodes(
        iter([unreachable, None, reachable, unreachable, reachable, reachable]), validator.validate_episodes, 2
    )
    assert ([validated.episode for validated in valid_episodes], dropped) == ([reachable, reachable], 2)
