import json
import math
import re

import numpy as np
import pytest

from wayfare.data import GenerateConfig, generate
from wayfare.data.generation.config import CONTINUOUS_TASKS, GRAPH_TASKS
from wayfare.errors import InputError
from wayfare.language.scene_facts import SceneFacts
from wayfare.runs import RolloutConfig, measure
from wayfare.sim import NavMesh
from wayfare.sim.angles import to_spherical, wrap_angle
from wayfare.sim.graph import ViewpointGraph
from wayfare.tasks import PRESETS, load_dataset


def load_house(generated, task):
    dataset = load_dataset(PRESETS[task], generated, "val_unseen")
    ((scan, graph),) = dataset.graphs.by_scan.items()
    return dataset, graph, SceneFacts.load(generated / "raw_data/mp3d/scene_summary" / scan)


def test_graph_is_connected_covers_rooms_and_lies_on_floor(generated):
    dataset, graph, facts = load_house(generated, "r2r")
    navmesh = NavMesh.load(next(iter(dataset.scene_paths.values())).with_suffix(".navmesh"))
    assert np.isfinite(graph.distances).all() and set(facts.find_rooms(graph.base_positions)) >= set(facts.rooms)
    starts, ends = graph.base_positions[np.array(graph.adjacency.nonzero())]
    lengths = np.linalg.norm(ends - starts, axis=1)
    assert 1.5 < lengths.mean() < 2.6 and (navmesh.distance(starts, ends) < 1.1 * lengths + 0.1).all()
    by_floor = navmesh.distance(graph.base_positions[:, None], graph.base_positions)
    assert (graph.distances < 1.5 * by_floor + 2).all()


def test_instruction_turns_match_path_and_start_heading(generated):
    dataset, graph, _ = load_house(generated, "r2r")
    level = [episode for episode in dataset.episodes if np.ptp(np.array(episode.reference_path)[:, 1]) < 0.3]
    assert len(level) >= 9
    for episode in level:
        yaws = to_spherical(np.diff(episode.reference_path, axis=0))[:, 0]
        turns = np.degrees(wrap_angle(np.diff(yaws, prepend=-episode.graph.heading)))
        text = re.sub("on your (left|right)", "", episode.instruction.lower())
        told = iter(re.findall(r"left|right|(?:turn|way) around", text))
        # Slight bends may add up to a turn, or go untold, but every plain one is told, in order.
        for index, turn in enumerate(turns):
            if abs(turn) >= 50:
                wanted = "around" if abs(turn) >= 150 and not index else "left" if turn > 0 else "right"
                assert any(word.endswith(wanted) for word in told), (episode.instruction, turns)
        assert bool(re.match(r"(go|walk|head) ", text)) == (abs(turns[0]) < 25)
        assert (
            5 <= len(episode.graph.path) <= 7
            and graph.compute_path_length([graph.index[n] for n in episode.graph.path]) > 5
        )


def test_boxes_point_at_their_objects(generated):
    dataset, graph, facts = load_house(generated, "reverie")
    centres = {key.rpartition("_")[2]: thing.bounds.mean(0) for key, thing in facts.objects.items()}
    misses = []
    for name, feet in zip(graph.names, graph.base_positions, strict=True):
        objects = dataset.graphs.boxes.get_objects(f"{dataset.episodes[0].scan}_{name}")
        for thing, geometry in zip(objects.ids, objects.geometry, strict=True):
            *direction, distance = to_spherical(centres[thing] - feet - (0, 1.5, 0))
            assert distance < 3.01
            misses.append(np.abs(wrap_angle(geometry[:2] - direction)).max())
    assert len(misses) > 100 and np.median(misses) < math.radians(4)


def test_cvdns_target_is_in_the_goal_room_alone(generated):
    dataset, graph, facts = load_house(generated, "cvdn")
    for episode in dataset.episodes:
        rooms = {thing.room for thing in facts.objects.values() if thing.category == episode.category}
        assert rooms == set(facts.find_rooms(graph.base_positions[[graph.index[name] for name in episode.graph.ends]]))


@pytest.mark.parametrize("task", GRAPH_TASKS)
def test_expert_succeeds_in_every_episode(generated, task):
    metrics = measure(RolloutConfig(task=task, agent="expert", data=generated))
    assert metrics["spl"] == metrics.get("rgspl", 1) == 1 and metrics.get("gp", 5) > 3


def test_custom_scenes_get_graphs_with_disjoint_train_and_val_seen_routes(data, tmp_path):
    scan = data / "scene_datasets/mp3d/scan_small/scan_small.glb"
    generate(GenerateConfig(out=tmp_path, scenes=(scan,), tasks=("r2r",), splits=("train", "val_seen"), episodes=15))
    train, seen = (load_dataset(PRESETS["r2r"], tmp_path, split) for split in ("train", "val_seen"))
    assert not {episode.graph.path for episode in train.episodes} & {episode.graph.path for episode in seen.episodes}
    assert all(path.is_file() for path in train.scene_paths.values()) and train.generated["seed"] == 0
    assert ViewpointGraph.load(tmp_path / "connectivity/scan_small_connectivity.json").adjacency.any(1).all()


def test_directory_predating_graph_tasks_is_accepted(tmp_path):
    report = {"scenes": {"val_unseen": ["a"]}, "episodes": {"r2r-ce": {"val_unseen": 30}}, "dropped": {}, "notes": []}
    manifest = {"generator": "wayfare", "version": 1, "house_version": 1, "seed": 0, "houses": 10, "scenes": []}
    manifest |= {"up": None, "episodes": 10, "tasks": CONTINUOUS_TASKS, "splits": ["train", "val_seen", "val_unseen"]}
    (tmp_path / "generated.json").write_text(content := json.dumps(manifest | {"report": report}))
    assert generate(GenerateConfig(out=tmp_path)).episodes == report["episodes"]
    assert (tmp_path / "generated.json").read_text() == content and not (tmp_path / "connectivity").exists()
    with pytest.raises(InputError, match="different generated dataset"):
        generate(GenerateConfig(out=tmp_path, tasks=("r2r",)))
