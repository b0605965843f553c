"""Tests `generate`: determinism, resuming, input validation, and user-provided scenes."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from filelock import FileLock

from wayfare.cli import main
from wayfare.data import GenerateConfig, generate
from wayfare.data.generation import scene_job
from wayfare.data.generation.scene_specs import plan_scenes
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate
from wayfare.sim import Scene, render
from wayfare.sim.camera import Camera
from wayfare.tasks import PRESETS, load_dataset

SCAN = "scene_datasets/mp3d/scan_small"


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def build_config(data, out, **changes):
    return GenerateConfig(**{"out": out, "scenes": (data / SCAN,), "tasks": ("pointnav",), "episodes": 3} | changes)


def test_parallel_output_matches_resumed_serial_output(tmp_path, monkeypatch):
    script = tmp_path / "script.py"
    script.write_text(
        "from wayfare.data import GenerateConfig, generate\n"
        "from wayfare.data.generation import pipeline\n"
        "print('once')\n"
        "pipeline._MIN_SCENES_PER_WORKER = 1\n"
        "generate(GenerateConfig(out='parallel', houses=3, episodes=2, workers=2))\n"
    )
    finished = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert finished.stdout == "once\n"

    started_scenes = []
    make_rxr = scene_job._EPISODE_GENERATORS["rxr-ce"]

    def interrupt_third_call(validator, *arguments):
        started_scenes.append(validator.scene.name)
        if len(started_scenes) == 3:
            raise KeyboardInterrupt
        return make_rxr(validator, *arguments)

    monkeypatch.setitem(scene_job._EPISODE_GENERATORS, "rxr-ce", interrupt_third_call)
    config = GenerateConfig(out=tmp_path / "serial", houses=3, episodes=2, workers=1)
    with pytest.raises(KeyboardInterrupt):
        generate(config)
    with pytest.raises(InputError, match="no split"):
        load_dataset(PRESETS["r2r-ce"], config.out, "train")
    generate(config)
    assert started_scenes[0] not in started_scenes[3:]
    assert read_files(tmp_path / "serial") == read_files(tmp_path / "parallel")
    assert all(content[4:8] == bytes(4) for path, content in read_files(config.out).items() if path.suffix == ".gz")


def test_scene_names_are_unique_and_splits_are_disjoint(tmp_path):
    configs = [GenerateConfig(out=tmp_path, houses=houses, seed=seed) for houses in (2, 30) for seed in (1, 11)]
    plans = [plan_scenes(config) for config in (*configs, replace(configs[0], splits=("val_unseen",)))]
    assert not {spec.name for spec in plans[2]} & {spec.name for spec in plans[3]}
    specs = [spec for plan in plans for spec in plan]
    assert not any(re.fullmatch("[A-Za-z0-9]{11}", spec.name) for spec in specs)
    assert not {s.name for s in specs if "train" in s.splits} & {s.name for s in specs if "val_unseen" in s.splits}
    assert [sum("val_unseen" in spec.splits for spec in plan) for plan in plans] == [1, 1, 6, 6, 2]


def test_single_house_is_assigned_to_val_unseen(tmp_path, capsys):
    main(["generate", "--out", str(tmp_path), "--houses", "1", "--episodes", "2", "--tasks", "ign"])
    assert "there is no train or val_seen" in capsys.readouterr().out
    assert {path.name for path in tmp_path.rglob("*.gz")} == {"val_unseen_ign.json.gz", "val_unseen_ign_gt.json.gz"}


def test_episodes_depend_on_seed_but_not_other_tasks(data, tmp_path):
    def generate_episodes(name, **changes):
        generate(build_config(data, tmp_path / name, **changes))
        return load_dataset(PRESETS["pointnav"], tmp_path / name, "val_unseen").episodes

    assert (
        generate_episodes("a") == generate_episodes("b", tasks=("r2r-ce", "pointnav")) != generate_episodes("c", seed=1)
    )


def test_complete_directory_is_unmodified_and_rejects_other_settings(data, tmp_path):
    config = build_config(data, tmp_path)
    report = generate(config)
    before = {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("[!.]*")}
    assert generate(config) == report
    with pytest.raises(InputError, match="its seed is 0, not 1"):
        generate(replace(config, seed=1))
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another process"):
        generate(config)
    assert {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("[!.]*")} == before


@pytest.mark.parametrize("name", [".", "result.json"])
def test_generate_rejects_unrelated_directory(tmp_path, name):
    (tmp_path / "result.json").write_text("mine")
    with pytest.raises(InputError, match="Choose a new folder"):
        generate(GenerateConfig(out=tmp_path / name))
    assert list(read_files(tmp_path).values()) == [b"mine"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"houses": 0}, "houses must be >= 1, got 0"),
        ({"seed": -1}, "seed must be >= 0, got -1"),
        ({"workers": 0}, "workers must be >= 1, got 0"),
        ({"houses": 10**9}, "over the limit"),
        ({"tasks": ("r4r",)}, "list of: r2r-ce"),
        ({"splits": ()}, "list of: train"),
        ({"up": "y"}, "your own scenes only"),
        ({"houses": 2, "scenes": ("a.glb",)}, "houses and scenes are mutually exclusive"),
        ({"scenes": ("absent.glb",)}, "does not exist"),
        ({"scenes": (__file__,)}, "is not a mesh"),
    ],
)
def test_invalid_config_is_rejected_before_writing(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        generate(GenerateConfig(out=tmp_path / "out", **settings))
    assert not (tmp_path / "out").exists()


def test_annotated_scan_supports_all_tasks_and_is_unmodified(data_copy, tmp_path):
    before = read_files(data_copy)
    out = tmp_path / "out"
    report = generate(
        GenerateConfig(out=out, scenes=(data_copy / "scene_datasets",), episodes=3, splits=("val_unseen",))
    )
    assert (report.scenes, report.notes, len(report.episodes)) == ({"val_unseen": ["scan_small"]}, [], 10)
    for task in report.episodes:
        assert evaluate(EvalConfig(task=task, agent="expert", data=out, out=tmp_path / task))["metrics"]["sr"] == 1
    assert read_files(data_copy) == before
    original, linked = (Scene.load(next(root.rglob("scan_small.glb"))) for root in (data_copy, out))
    assert linked.navmesh.content == original.navmesh.content
    poses = [[*(point + np.array([0, 1.25, 0])), 1, 0] for point in linked.navmesh.sample(4, np.random.default_rng(0))]
    actual, expected = (
        render(scene, Camera(32, 32), poses, outputs=("rgb", "semantic")) for scene in (linked, original)
    )
    assert (actual.rgb == expected.rgb).all() and (actual.semantic == expected.semantic).all()


def test_unannotated_mesh_skips_object_tasks_and_up_axis_is_correctable(data, tmp_path):
    vertices, faces = Scene.load(data / SCAN / "scan_small.glb", mesh=False).triangles()
    trimesh.Trimesh(vertices, faces, process=False).export(tmp_path / "my flat.glb")
    config = GenerateConfig(out=tmp_path / "out", scenes=(tmp_path / "my flat.glb",), episodes=3)
    with pytest.raises(InputError, match="--up y"):
        generate(replace(config, up="z"))
    report = generate(replace(config, up="y"))
    assert list(report.episodes) == ["r2r-ce", "rxr-ce", "pointnav", "r2r"]
    assert "Skipped objectnav, iign, ign" in report.notes[0] and "my flat" in report.notes[0]
    assert evaluate(EvalConfig(agent="expert", data=config.out, out=tmp_path / "run"))["metrics"]["sr"] == 1
    with pytest.raises(InputError, match=r"No episode could be generated\. Skipped iign"):
        generate(replace(config, out=tmp_path / "other", up="y", tasks=("iign",)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"version": 2}, "newer than the supported version"), ({"rooms": 3}, "unknown key `rooms`")],
)
def test_generate_rejects_unsupported_manifest_until_overwrite(data, tmp_path, changes, message):
    config = build_config(data, tmp_path)
    report = generate(config)
    manifest = tmp_path / "generated.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        generate(config)
    assert generate(replace(config, overwrite=True)) == report


def test_generate_rejects_duplicate_scene_names(data, tmp_path):
    shutil.copy(data / SCAN / "scan_small.glb", tmp_path)
    with pytest.raises(InputError, match="are both scene scan_small"):
        generate(build_config(data, tmp_path / "out", scenes=(data / SCAN, tmp_path / "scan_small.glb")))
