"""`generate`, `bake` and `eval` after a user's scene has changed."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from builders import encode_png
from mesh_builders import build_room
from scene_fixtures import assemble_hm3d_like

from wayfare.cli import demo, main
from wayfare.data import GenerateConfig, generate
from wayfare.data.generation import pipeline
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate
from wayfare.sim import Camera, Scene, render

LINK = "scene_datasets/own/room/room.glb"


@pytest.fixture
def mesh(tmp_path):
    build_room(5, 2.6, 6).export(tmp_path / "room.glb")
    return tmp_path / "room.glb"


@pytest.fixture
def config(tmp_path, mesh):
    return GenerateConfig(out=tmp_path / "data", scenes=(mesh,), tasks=("pointnav",), episodes=2)


def measure_area(config):
    return Scene.load(config.out / LINK, mesh=False).navmesh.area


def evaluate_expert(config, output_directory):
    return evaluate(EvalConfig(task="pointnav", agent="expert", data=config.out, out=output_directory))["metrics"]["sr"]


def test_generate_prints_the_axis_and_what_it_reused(tmp_path, config, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    command = ["generate", "--out", "~/data", "--scenes", "~/room.glb", "--tasks", "pointnav", "--episodes", "2"]
    main(command)
    output = capsys.readouterr().out
    assert "room: up axis y, from its geometry" in output
    assert "Reused" not in output
    assert measure_area(config) == pytest.approx(4.8 * 5.8, rel=0.05)
    main(command)
    assert "Reused 1 of 1 scenes" in capsys.readouterr().out


def test_generate_rejects_replaced_mesh_without_overwrite(tmp_path, mesh, config):
    generate(config)
    build_room(8, 2.6, 7).export(mesh)
    with pytest.raises(InputError, match=r"room\.glb of scene room has changed.*--overwrite"):
        generate(config)
    assert generate(replace(config, overwrite=True)).reused_scene_count == 0
    assert measure_area(config) == pytest.approx(7.8 * 6.8, rel=0.05)
    assert evaluate_expert(config, tmp_path / "run") == 1


def test_eval_refuses_other_geometry_but_not_other_colors(tmp_path, mesh, config):
    generate(config)
    repainted = build_room(5, 2.6, 6)
    repainted.visual.vertex_colors = (255, 0, 0)
    repainted.export(mesh)
    assert evaluate_expert(config, tmp_path / "first") == 1
    build_room(8, 2.6, 7).export(mesh)
    with pytest.raises(InputError, match=r"room\.navmesh was made for another mesh"):
        evaluate_expert(config, tmp_path / "second")


def test_generate_ignores_stale_baked_navmesh(mesh, config):
    main(["bake", str(mesh)])
    build_room(8, 2.6, 7).export(mesh)
    with pytest.raises(SystemExit, match=r"baked before .*room\.glb changed.*--overwrite"):
        main(["bake", str(mesh)])
    generate(config)
    assert measure_area(config) == pytest.approx(7.8 * 6.8, rel=0.05)


def test_overwrite_deletes_only_generated_files_and_only_for_a_usable_mesh(mesh, config):
    generate(replace(config, tasks=("pointnav", "r2r-ce", "r2r")))
    own_files = [config.out / name for name in ("notes.txt", "scene_datasets/mp3d/X/X.glb", "datasets/mine.json")]
    for path in own_files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    original = mesh.read_bytes()
    mesh.write_bytes(original[:-20])
    with pytest.raises(InputError, match="truncated"):
        generate(replace(config, overwrite=True))
    assert (config.out / "connectivity/room_connectivity.json").is_file()

    mesh.write_bytes(original)
    fresh = replace(config, out=config.out.with_name("fresh"))
    generate(fresh)
    generate(replace(config, overwrite=True))
    actual, expected = (
        {path.relative_to(item.out) for path in item.out.rglob("*") if path.is_file()} for item in (config, fresh)
    )
    assert actual == expected | {path.relative_to(config.out) for path in own_files}


def test_generate_restarts_interrupted_scene_from_new_mesh(mesh, config, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline.output, "store_scene_counts", interrupt)
        generate(config)
    build_room(8, 2.6, 7).export(mesh)
    generate(config)
    assert measure_area(config) == pytest.approx(7.8 * 6.8, rel=0.05)


def test_generate_verifies_navmesh_without_fingerprint(mesh, config):
    report = generate(config)
    for path in [config.out / "fingerprints.json", *config.out.rglob("*.source.json")]:
        path.unlink()
    original = mesh.read_bytes()
    build_room(8, 2.6, 7).export(mesh)
    for _ in range(2):
        with pytest.raises(InputError, match=r"room\.glb has changed.*--overwrite"):
            generate(config)
    mesh.write_bytes(original)
    assert generate(config) == report
    assert list(config.out.rglob("*.source.json"))


@pytest.mark.parametrize("texture_name", ["maps/wall.png", "../shared/wall.png"])
def test_generate_links_and_fingerprints_external_files(tmp_path, config, texture_name):
    source = tmp_path / "export/room.obj"
    texture = source.parent / texture_name
    source.parent.mkdir()
    texture.parent.mkdir()
    source.write_text("mtllib a.mtl\nusemtl wall\n" + build_room(5, 2.6, 6).export(file_type="obj"))
    source.with_name("a.mtl").write_text(f"newmtl wall\nmap_Kd {texture_name}\n")
    texture.write_bytes(encode_png(np.full((2, 2, 3), (204, 102, 0))))
    config = replace(config, scenes=(source,))
    generate(config)
    frames = render(Scene.load((config.out / LINK).with_suffix(".obj")), Camera(16, 16), [[0, 1, 0, 0, 0]])
    assert frames.rgb[0, 8, 8].tolist() == [204, 102, 0]
    texture.write_bytes(encode_png(np.zeros((2, 2, 3))))
    with pytest.raises(InputError, match=r"wall\.png of scene room has changed"):
        generate(config)


def wait_until(condition, timeout):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def read_status(path):
    try:
        return path.read_text()
    except OSError:
        return ""


def is_running(pid):
    status = read_status(Path(f"/proc/{pid}/status"))
    return bool(status) and "State:\tZ" not in status


@pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc")
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_signal_terminates_all_workers(tmp_path, signal_name):
    options = ["--out", tmp_path, "--houses", "40", "--workers", "2", "--tasks", "pointnav", "--episodes", "1"]
    process = subprocess.Popen([sys.executable, "-m", "wayfare", "generate", *options], stderr=subprocess.DEVNULL)
    children = []
    try:
        wait_until(lambda: len(list(tmp_path.glob("scene_datasets/*/*/*.glb"))) >= 2, timeout=300)
        statuses = Path("/proc").glob("[0-9]*/status")
        children = [int(path.parent.name) for path in statuses if f"PPid:\t{process.pid}\n" in read_status(path)]
        assert len(children) >= 2
        process.send_signal(getattr(signal, signal_name))
        process.wait(timeout=60)
        wait_until(lambda: not any(map(is_running, children)), timeout=30)
    finally:
        process.kill()
        for pid in filter(is_running, children):
            os.kill(pid, signal.SIGKILL)
    if signal_name == "SIGTERM":
        assert not list(tmp_path.rglob(".*.part"))


def test_linked_hm3d_scene_preserves_semantics(tmp_path, config):
    source = assemble_hm3d_like(tmp_path / "hm3d")
    report = generate(replace(config, scenes=(source,), tasks=("pointnav", "objectnav")))
    assert "Skipped objectnav" in report.notes[0]
    original = Scene.load(source, mesh=False)
    linked = Scene.load(config.out / "scene_datasets/own/ScanHm3d/ScanHm3d.glb", mesh=False)
    np.testing.assert_array_equal(linked.files.semantic_to_world, original.files.semantic_to_world)
    assert [item.bounds.tolist() for item in linked.house.objects] == [
        item.bounds.tolist() for item in original.house.objects
    ]


def test_demo_reports_reuse_and_starts_again_only_with_overwrite(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(demo, "_RUNS", {("r2r-ce", "expert"): {}})
    monkeypatch.setattr(demo, "_VIDEO_COUNTS", {})
    monkeypatch.setattr(demo, "write_report", lambda _, output_directory: output_directory)
    command = ["demo", "--out", "~/demo", "--houses", "1", "--episodes", "1"]
    main(command)
    assert "Reused" not in capsys.readouterr().err
    main(command)
    output = capsys.readouterr().err
    assert "Reused 1 of 1 scenes" in output
    assert "Reused 3 of 3 episodes" in output
    with pytest.raises(SystemExit, match=r"its seed is 0, not 1.*--overwrite"):
        main([*command, "--seed", "1"])
    main([*command, "--seed", "1", "--overwrite"])
    assert [path.name for path in tmp_path.glob("demo/data/scene_datasets/*/*/*.glb")] == ["house1_unseen_0000.glb"]
