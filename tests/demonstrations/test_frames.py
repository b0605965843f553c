"""Frames and labels computed from records, and the sample order."""

import itertools
import pickle
import re
import runpy
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from wayfare.actions import FORWARD, LEFT, LOOK_DOWN, RIGHT, STOP
from wayfare.data.demonstrations import SampleOrder, read_demonstrations
from wayfare.data.demonstrations.labels import find_candidate_steps
from wayfare.data.footage import Footage, MissingSceneError
from wayfare.envs import EnvConfig, Environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError


def test_rendered_frames_equal_observations(generated):
    config = EnvConfig(task="rxr-ce", data=generated, resolution=(32, 24), limit=1)
    task = build_task(config)
    names = ("rgb", "depth", "semantic")
    dataset = build_dataset(config, task)
    observations = []
    with Environment(task, dataset, 1, names) as env:
        env.reset([0], dataset.episodes)
        for action in (LEFT, LOOK_DOWN, FORWARD, STOP):
            observations.append(env.observe([0]))
            env.step([0], [action])
        record = env.record(0)
    renderer = pickle.loads(pickle.dumps(Footage(task, dataset.scene_paths)))
    for name, frames in renderer.render_batch([(record, [3, 0]), (record, slice(1, 3))], names).items():
        assert np.array_equal(frames, [observations[step][name][0] for step in (3, 0, 1, 2)])
    turned = renderer.frames(record, [0], yaw=task.body.turn, pitch=-task.body.tilt)["rgb"]
    assert np.abs(turned - observations[2]["rgb"].astype(int)).mean() < 0.5
    with pytest.raises(InputError, match="has no sensor 'colour'"):
        renderer.frames(record, sensors=["colour"])


def test_changed_or_missing_mesh_raises(route_collection, generated, tmp_path):
    data = shutil.copytree(generated / "scene_datasets", tmp_path / "scene_datasets").parent
    assert read_demonstrations(route_collection, data=data)[0].frames([0])["rgb"].any()
    [mesh] = data.rglob("*.glb")
    mesh.write_bytes(mesh.read_bytes() + b"    ")
    with pytest.raises(InputError, match=r"The mesh of scene \w+ has changed"):
        read_demonstrations(route_collection, data=data)[0].frames([0])
    mesh.unlink()
    with pytest.raises(MissingSceneError, match=mesh.name):
        read_demonstrations(route_collection, data=data)[0].frames([0])


def test_pixel_goals_lead_to_success_for_several_cameras(dialog_collection, generated):
    follow_collection = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "collect.py"))[
        "follow_collection"
    ]
    for cameras in ({"resolution": (96, 72)}, {"resolution": (64, 64), "hfov": 90}):
        config = EnvConfig(task="iign", data=generated, **cameras)
        counts = follow_collection(config, dialog_collection, 5)
        assert counts.faithful == counts.episodes == 5 and counts.pointed > 0.8 * counts.forward
    assert follow_collection(config, dialog_collection, 5, mirrored=True).faithful == 0


def test_goal_steps_stop_at_large_turns_and_detours():
    def find_goal_steps(actions):
        poses = [np.zeros(5)]
        for action in actions:
            yaw = poses[-1][3]
            moves = {FORWARD: [-np.sin(yaw) / 4, 0, -np.cos(yaw) / 4, 0, 0], LEFT: [0, 0, 0, np.pi / 6, 0]}
            poses.append(poses[-1] + moves.get(action, [0, 0, 0, -np.pi / 6, 0]))
        return find_candidate_steps(np.array(poses), np.array([*actions, STOP]), 0).tolist()

    assert find_goal_steps([FORWARD] * 30) == list(range(2, 17))
    assert find_goal_steps([LEFT] * 12 + [FORWARD] * 8) == []
    assert find_goal_steps([FORWARD] * 3 + [RIGHT] * 6 + [FORWARD] * 8) == [2, 3]
    assert max(find_goal_steps(([FORWARD] * 4 + [LEFT] * 3) * 4)) < 14


def test_sample_order_is_deterministic_complete_and_scene_grouped():
    scans = np.random.default_rng(0).integers(0, 40, 20_000)
    order = SampleOrder(scans, seed=3)
    first = order.take(0, len(scans))
    second = order.take(len(scans), len(scans))
    assert sorted(first) == sorted(second) == list(range(len(scans))) and first != second
    assert SampleOrder(scans, seed=3).take(len(scans) - 2, 4) == first[-2:] + second[:2]
    assert SampleOrder(scans, seed=4).take(0, 50) != first[:50]
    recent = []
    loads = 0
    for scan in scans[first].tolist():
        loads += scan not in recent
        recent = [*[item for item in recent if item != scan][-11:], scan]
    assert loads <= sum(-(-count // 256) for count in Counter(scans.tolist()).values()) + 8
    assert np.mean([len(set(batch)) for batch in scans[first].reshape(-1, 32)]) > 7
    assert abs(np.corrcoef(first, np.arange(len(first)))[0, 1]) < 0.03
    assert sorted(SampleOrder(["a", "b", "a"]).take(3, 3)) == [0, 1, 2]
    with pytest.raises(InputError, match="0 samples"):
        SampleOrder([])


def test_frame_dataset_resumes_and_shards(route_collection):
    torch = pytest.importorskip("torch")
    from wayfare.data.demonstrations.dataset import FrameDataset

    dataset = FrameDataset(read_demonstrations(route_collection), ("rgb", "depth"), look_down=30)
    unsharded_batches = list(itertools.islice(dataset.batches(8, seed=1), 3))
    assert [item for rank in (0, 1) for item in next(dataset.batches(4, 1, 2, rank, 2))] == unsharded_batches[2]
    batch = next(iter(torch.utils.data.DataLoader(dataset, batch_sampler=dataset.batches(8, seed=1), num_workers=1)))
    assert batch["rgb"].shape == batch["rgb_down"].shape == (8, 72, 96, 3) and batch["depth"].shape == (8, 72, 96, 1)
    for row, (trajectory_index, step) in enumerate(
        zip(batch["trajectory"].tolist(), batch["step"].tolist(), strict=True)
    ):
        trajectory = dataset.trajectories[trajectory_index]
        assert np.array_equal(batch["rgb"][row], trajectory.frames([step])["rgb"][0])
        assert batch["pixel_goal"][row].tolist() == trajectory.pixel_goals([step]).pixels[0].tolist()
        assert batch["action"][row] == trajectory.actions[step]
    assert dataset[len(dataset) - 1]["action"] == STOP


def test_documentation_examples_run(generated, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    (tmp_path / "data").symlink_to(generated)
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "collecting.md").read_text("utf-8")
    names = {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), names)
    assert names["batch"]["rgb_down"].shape == (32, 120, 160, 3)
