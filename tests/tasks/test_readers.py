"""Episode files are read as habitat-lab reads them, and checked against their ground truth."""

import dataclasses
import functools
import gzip
import json
import math

import pytest
from builders import R2R_SPLIT_PATH, read_json, read_small_episodes, write_json, yaw_to_quaternion
from hall_datasets import build_episode, build_goal, write_hall_objectnav

from wayfare.errors import InputError
from wayfare.runs import RolloutConfig, measure
from wayfare.tasks import PRESETS, Benchmark, layouts, load_dataset, register_benchmark, registry
from wayfare.tasks.graph.readers import R2RItem, read_graph_split
from wayfare.utils import files

BED = build_goal("bed", [[8, 0.2, 2]])


def load_tree(directory, task, tree, **options):
    write_json(directory / "val.json", tree)
    return load_dataset(PRESETS[task], directory, "val", episode_file=directory / "val.json", **options)


def edit_r2r(data, edit):
    tree = read_json(data / f"{R2R_SPLIT_PATH}.json.gz")
    edit(tree["episodes"][3])
    write_json(data / f"{R2R_SPLIT_PATH}.json.gz", tree)
    return load_dataset(PRESETS["r2r-ce"], data, "val_unseen")


@pytest.mark.parametrize("degrees", [7, 15, 90, 180, -135])
def test_ground_truth_for_another_start_heading_is_rejected(data_copy, degrees):
    def turn(episode):
        _, y, _, w = episode["start_rotation"]
        episode["start_rotation"] = yaw_to_quaternion(2 * math.atan2(y, w) + math.radians(degrees))

    with pytest.raises(InputError, match=f"start heading {abs(degrees)} degrees from .* same release"):
        edit_r2r(data_copy, turn)


def test_ground_truth_for_other_goals_is_counted_or_rejected(data_copy):
    goals = {"goals": [{"position": [99, 0, 0]}]}
    assert "ground truth of 1 episodes" in edit_r2r(data_copy, lambda episode: episode.update(goals)).departures[0]
    write_json(
        data_copy / f"{R2R_SPLIT_PATH}.json.gz",
        {"episodes": [episode | goals for episode in read_small_episodes(data_copy)]},
    )
    with pytest.raises(InputError, match="end far from the goal"):
        load_dataset(PRESETS["r2r-ce"], data_copy, "val_unseen")


def test_ground_truth_with_another_turn_angle_is_accepted(data, tmp_path):
    write_json(tmp_path / "val_gt.json", read_json(data / f"{R2R_SPLIT_PATH}_gt.json.gz"))
    assert len(load_tree(tmp_path, "rxr-ce", read_json(data / f"{R2R_SPLIT_PATH}.json.gz")).episodes) == 200


@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbf"])
def test_repeated_ground_truth_key_is_rejected(data_copy, prefix):
    path = data_copy / f"{R2R_SPLIT_PATH}_gt.json.gz"
    content = b'{"7": {"locations": [[0, 0, 0]]},' + gzip.decompress(path.read_bytes()).lstrip()[1:]
    path.write_bytes(gzip.compress(prefix + content))
    with pytest.raises(InputError, match="key '7' 2 times"):
        load_dataset(PRESETS["r2r-ce"], data_copy, "val_unseen")


@pytest.mark.parametrize("key", ["instruction", "goals"])
def test_field_that_every_episode_misspells_is_rejected(data, tmp_path, key):
    episodes = read_small_episodes(data)[:2]
    for episode in episodes:
        episode[f"{key}_"] = episode.pop(key)
    with pytest.raises(InputError, match=f"has no `{key}`"):
        load_tree(tmp_path, "r2r-ce", {"episodes": episodes})


@pytest.mark.parametrize(
    ("task", "fields", "message"),
    [
        ("objectnav", {"goal_image_id": 0}, "InstanceImageNav"),
        ("objectnav", {"tasks": [["bed", "object", None]]}, "GOAT-Bench"),
        ("objectnav", {"object_category": ["red", "blue"]}, "MultiON"),
        ("objectnav", {"scene_id": "100", "scene_dataset_config": "hssd.json"}, "scene instance"),
        ("objectnav", {"instruction": {"instruction_text": "", "instance_id": ["bed_1"]}}, "--task iign"),
        ("pointnav", {"goals": [BED]}, "--task objectnav"),
        ("pointnav", {"start_rotation": [0.6, 0, 0.8, 0]}, "w first"),
        ("r2r", {}, "on navmeshes"),
    ],
)
def test_files_of_other_benchmarks_are_named(tmp_path, task, fields, message):
    with pytest.raises(InputError, match=message):
        load_tree(tmp_path, task, {"episodes": [build_episode(**fields)]})


def test_child_categories_count_as_goals(tmp_path):
    episodes = [
        build_episode(object_category="cabinet", children_object_categories=["kitchen cabinet", "absent"]),
        build_episode(object_category="cabinet"),
    ]
    view_points = {"cabinet": [[8, 0, 2]], "kitchen cabinet": [[1, 0, 1]]}
    path = write_hall_objectnav(tmp_path, "val.json", view_points, episodes=episodes)
    dataset = load_dataset(PRESETS["ovon"], tmp_path, "val", episode_file=path)
    assert [episode.goals for episode in dataset.episodes] == [[(8, 0, 2), (1, 0, 1)], [(8, 0, 2)]]


def test_object_goals_follow_habitat_labs_precedence(tmp_path):
    episode = build_episode(goals=[BED])
    inline = load_tree(tmp_path, "objectnav", {"episodes": [episode]}).episodes[0]
    assert (inline.category, inline.instruction, inline.goals) == ("bed", "Find the bed.", [(8, 0.2, 2)])
    table = {"hall.glb_bed": [build_goal("bed", [[1, 0, 1]])]}
    tree = {"episodes": [episode | {"object_category": "bed"}], "goals_by_category": table}
    assert load_tree(tmp_path, "objectnav", tree).episodes[0].goals == [(1, 0, 1)]


def test_content_files_follow_the_main_file_and_keep_distinct_ids(tmp_path):
    for name in ("hall.0", "hall.1"):
        write_json(tmp_path / f"scenes/{name}.json.gz", {"episodes": [build_episode(goals=[BED])] * 2})
    main = {
        "episodes": [],
        "content_scenes_path": "{data_path}/scenes/{scene}.json.gz",
        "category_to_task_category_id": {"bed": 4},
    }
    episodes = load_tree(tmp_path, "objectnav", main, scenes=["hall"]).episodes
    assert [(episode.id, episode.category_id) for episode in episodes] == [(str(index), 4) for index in range(4)]


def test_id_in_two_content_files_is_rejected(tmp_path):
    for name in ("a", "b"):
        write_json(tmp_path / f"content/{name}.json", {"episodes": [build_episode(goals=[{"position": [1, 0, 1]}])]})
    with pytest.raises(InputError, match=r"a\.json and .*b\.json both have episode hall/0"):
        load_tree(tmp_path, "pointnav", {"episodes": []})


def test_word_tokens_and_lone_surrogates_are_read(data, tmp_path):
    instruction = {"instruction_text": "go \ud800", "instruction_tokens": ["go"]}
    tree = {"episodes": [read_small_episodes(data)[0] | {"episode_id": "\udc00", "instruction": instruction}]}
    episode = load_tree(tmp_path, "r2r-ce", tree).episodes[0]
    assert (episode.id, episode.instruction, episode.tokens) == ("\\udc00", "go \\ud800", None)


def test_one_episode_file_is_read_once_for_both_roles(data, tmp_path):
    episodes = read_small_episodes(data)[:2]
    episodes[1]["info"] = {"role": "follower"}
    dataset = load_tree(tmp_path, "rxr-ce", {"episodes": episodes}, roles=("guide", "follower"))
    assert [episode.role for episode in dataset.episodes] == ["guide", "follower"]


def test_split_without_goals_says_that_its_server_is_closed(tmp_path):
    dataset = load_tree(tmp_path, "r2r-ce", {"episodes": [build_episode(instruction={"instruction_text": "Go."})]})
    assert list(dataset.unavailable) == ["sr", "spl", "os", "ne", "ndtw", "sdtw"]
    assert "test server is closed" in dataset.unavailable["sr"]


def test_gzip_files_are_measured_before_they_are_held(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MAX_UNMEASURED_BYTES", 100)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    path = tmp_path / "file.gz"
    for size in (99, 100, 101, 1000):
        path.write_bytes(gzip.compress(b"a" * (size - 1)) + gzip.compress(b"b"))
        assert files.read_bytes(path) == b"a" * (size - 1) + b"b"
    path.write_bytes(gzip.compress(b"a" * 1001))
    with pytest.raises(InputError, match="unzips to over the limit"):
        files.read_bytes(path)


def test_gzip_bomb_is_rejected_by_its_expansion_ratio(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MAX_UNMEASURED_BYTES", 100)
    path = tmp_path / "file.gz"
    path.write_bytes(gzip.compress(b" " * (8 << 20)) * 4000)
    with pytest.raises(InputError, match=r"expands \d+ times"):
        files.read_bytes(path)


def test_registered_benchmark_needs_no_other_change(generated, tmp_path, request):
    for table in (registry.BENCHMARKS, layouts.LAYOUTS, layouts.GRAPH_LAYOUTS):
        request.addfinalizer(functools.partial(table.pop, "r4r"))
    benchmark = Benchmark(
        name="r4r",
        layout=layouts.DatasetLayout(patterns=("R4R/R4R_{split}",)),
        read_episodes=functools.partial(read_graph_split, R2RItem),
        graph=registry.GraphRules(compute_metrics=lambda record, graph: {"doubled": 2 * record.metrics["sr"]}),
    )
    register_benchmark(benchmark)
    with pytest.raises(InputError, match="already registered"):
        register_benchmark(benchmark)
    routes = json.loads((generated / "datasets/R2R/R2R_val_unseen.json").read_text())
    write_json(tmp_path / "R4R/R4R_val_unseen.json", routes)
    (tmp_path / "connectivity").symlink_to(generated / "connectivity")
    task = dataclasses.replace(PRESETS["r2r"], name="r4r", dataset="r4r")
    assert measure(RolloutConfig(task=task, agent="expert", data=tmp_path, quiet=True))["doubled"] == 2
