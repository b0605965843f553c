"""Habitat worker management: crashes, timeouts, cleanup and scene assignment. These tests use a mock habitat-sim."""

import ast
import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import numba
import numpy as np
import pytest

import wayfare.sim.habitat
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate
from wayfare.runs.run_directory import read_records
from wayfare.sim import Camera, DepthRange, Sensor
from wayfare.sim.builders import create_scene_cache, create_simulator
from wayfare.sim.config import SimulatorConfig
from wayfare.sim.habitat.process import HabitatError
from wayfare.sim.simulator import EmbodimentConfig, EpisodeStart

DEPTH = Sensor(name="depth", output="depth", camera=Camera(4, 3), depth_range=DepthRange(0, 100, False))


def write_wrapper_script(path, command):
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)
    return path


@pytest.fixture
def read_events(tmp_path, monkeypatch):
    """Reads the workers' (pid, event) pairs. Afterwards, no process or temporary file may remain."""
    path = tmp_path / "events.log"
    scratch = tmp_path / "scratch"
    path.touch()
    scratch.mkdir()
    monkeypatch.setenv("EVENT_LOG", str(path))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def read():
        return [(int(pid), event) for pid, event in map(str.split, path.read_text().splitlines())]

    yield read
    assert not list(scratch.iterdir())
    for pid, _ in read():
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.fixture
def options(tmp_path, read_events):
    python = write_wrapper_script(
        tmp_path / "my python", [sys.executable, Path(__file__).with_name("fake_habitat_sim.py")]
    )
    return {"backend": "habitat", "habitat_python": python, "habitat_workers": 2}


@pytest.fixture
def scenes(data, tmp_path):
    for index in range(12):
        shutil.copy(data / "scene_datasets/mp3d/scan_small/scan_small.navmesh", tmp_path / f"house{index}.navmesh")
    return [tmp_path / f"house{index}.glb" for index in range(12)]


def open_simulator(options, scenes, **overrides):
    """Open a simulator whose slot k is in scenes[k], at x = k."""
    engine = SimulatorConfig(**options | overrides)
    simulator = create_simulator(engine, len(scenes), create_scene_cache(engine, EmbodimentConfig()), [DEPTH])
    starts = [
        EpisodeStart(scene, (index, 0, 0), (0, 0, 0, 1), [], f"walk{index}") for index, scene in enumerate(scenes)
    ]
    simulator.reset(np.arange(len(scenes)), starts)
    return closing(simulator)


@pytest.mark.parametrize("method", ["step", "draw"])
@pytest.mark.parametrize(
    ("fault_type", "message"),
    [("crash", "Segmentation fault"), ("raise", "no such thing"), ("hang", "timed out after 3 s")],
)
def test_failure_reports_stderr_scene_and_episode(options, scenes, monkeypatch, method, fault_type, message):
    monkeypatch.setenv("FAULT", f"{method} 1 {fault_type}")
    with open_simulator(options, scenes[:4], habitat_timeout=3 if fault_type == "hang" else 60) as simulator:
        with pytest.raises(HabitatError) as error_info:
            if method == "step":
                simulator.step(np.array([3]), np.array([1]))
            else:
                simulator.observe(np.array([3]))
        for expected in (message, "last words [bold]", "house3.glb", "episode walk3", "inject_fault"):
            assert expected in str(error_info.value)
        with pytest.raises(HabitatError, match="closed"):
            simulator.observe(np.array([0]))


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_worker_killed_between_steps_is_detected_by_large_request(options, scenes, read_events, signal_number):
    with open_simulator(options, scenes[:1], habitat_timeout=3) as simulator:
        os.kill(read_events()[0][0], signal_number)
        with pytest.raises(HabitatError, match=r"(Killed|timed out).*walk0"):
            simulator.reset(
                np.array([0]), [EpisodeStart(scenes[0], (0, 0, 0), (0, 0, 0, 1), [(0, 0, 0)] * 10**5, "walk0")]
            )


def test_crashed_run_keeps_records_and_resumes(options, data, tmp_path, monkeypatch):
    config = EvalConfig(agent="replay", data=data, out=tmp_path / "run", limit=6, slots=1, **options)
    monkeypatch.setenv("FAULT", "step 200 crash")
    with pytest.raises(HabitatError, match="Segmentation fault"):
        evaluate(config)
    assert 0 < len(list(read_records(config.out))) < 6
    monkeypatch.delenv("FAULT")
    assert evaluate(config)["episodes"] == 6


@pytest.mark.parametrize(("scene_indices", "expected_loads"), [([0] * 8, 2), ([0, 1, 2, 3] * 2, 4), ([0] * 7 + [1], 3)])
def test_frames_map_to_slots_with_minimal_scene_loads(options, scenes, read_events, scene_indices, expected_loads):
    with open_simulator(options, [scenes[index] for index in scene_indices]) as simulator:
        assert not [event for _, event in read_events() if event == "open"]
        orders = [np.arange(8), np.array([6, 1, 3]), np.array([7]), np.arange(0)]
        batches = [simulator.observe(slots)["depth"] for slots in orders]
    for slots, frames in zip(orders, batches, strict=True):
        assert frames.shape == (len(slots), 3, 4, 1) and (slots == frames.T).all()
    by_worker = Counter(pid for pid, event in read_events() if event == "open")
    assert len(by_worker) == 2 and by_worker.total() == expected_loads


def test_idle_scenes_are_evicted(options, scenes, read_events):
    with open_simulator(options, scenes[:1]) as simulator:
        for scene in scenes:
            simulator.reset(np.array([0]), [EpisodeStart(scene, (0, 0, 0), (0, 0, 0, 1), [])])
            simulator.observe(np.array([0]))
    events = Counter(event for _, event in read_events())
    assert (events["open"], events["close"]) == (12, 7)


def test_default_worker_count_follows_thread_count(options, scenes, read_events, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    with open_simulator(options, scenes[:4], habitat_workers=None):
        assert [event for _, event in read_events()] == ["start"]


@pytest.mark.parametrize("failing_device", [0, -1])
def test_falls_back_to_other_device(options, scenes, monkeypatch, failing_device):
    monkeypatch.setenv("FAULT", f"device{failing_device} 1 crash")
    with open_simulator(options, scenes[:2]) as simulator:
        assert simulator.observe(np.array([1]))["depth"].max() == 1


def test_missing_habitat_error_names_install_command(options, scenes, tmp_path):
    bare_python = write_wrapper_script(tmp_path / "bare", [sys.executable, "-I", "-S"])
    with pytest.raises(HabitatError, match=r"conda install habitat-sim.*aihabitat"):
        open_simulator(options, scenes, habitat_python=bare_python)


def test_old_habitat_version_is_rejected(options, scenes, monkeypatch):
    monkeypatch.setenv("VERSION", "0.1.7")
    with pytest.raises(HabitatError, match=r"0\.1\.7, and 0\.2\.4 or later"):
        open_simulator(options, scenes)


@pytest.mark.parametrize(
    "invalid_option",
    [{"habitat_python": "no/python"}, {"habitat_workers": 0}, {"habitat_timeout": 0}, {"bake": "x"}, {"device": "x"}],
)
def test_invalid_option_is_named_in_error(options, scenes, invalid_option):
    with pytest.raises(InputError, match=next(iter(invalid_option))):
        open_simulator(options, scenes, **invalid_option)


def test_worker_is_standalone_python_3_9():
    tree = ast.parse(Path(wayfare.sim.habitat.__file__).with_name("worker.py").read_text(), feature_version=(3, 9))
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING:")]
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    roots = {(getattr(node, "module", None) or node.names[0].name).partition(".")[0] for node in imports}
    assert roots - sys.stdlib_module_names == {"habitat_sim", "magnum", "numpy"}
