"""`wayfare doctor`, as typed."""

import gzip
import json
import os
import shutil
import sys

import cv2
import numpy as np
import pytest

from wayfare.checks import frames, parity
from wayfare.cli import main
from wayfare.sim.embedded import EmbeddedSimulator
from wayfare.sim.habitat.process import HabitatInterpreter, NoHabitatError

HABITAT_PYTHON = os.environ.get("WAYFARE_HABITAT_PYTHON")
SPLIT = "datasets/R2R_VLNCE_v1-3_preprocessed/val_unseen"


@pytest.fixture
def doctor(capsys, tmp_path, monkeypatch):
    """Returns whether the command passed, and all that it said."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        error = ""
        try:
            main(["doctor", *map(str, arguments)])
        except SystemExit as exit:
            error = str(exit)
        return not error, capsys.readouterr().out + error

    return run


@pytest.fixture
def no_habitat(monkeypatch):
    def versions(self):
        raise NoHabitatError("conda install habitat-sim")

    monkeypatch.delenv("WAYFARE_HABITAT_PYTHON", raising=False)
    monkeypatch.setattr(HabitatInterpreter, "get_versions", versions)


def test_a_plain_install_passes_and_missing_options_name_their_fix(doctor, no_habitat):
    passed, said = doctor()
    assert passed and "ok    CPU renderer: renders the test room" in said and "note  habitat-sim: conda install" in said


def test_a_habitat_that_was_asked_for_and_is_missing_is_a_fault(doctor, no_habitat, data):
    assert not doctor("--habitat-python", sys.executable)[0]
    assert not doctor("--parity", "--data", data, "--habitat-python", sys.executable)[0]


def test_data_check_lists_exactly_the_missing_and_broken_files(doctor, no_habitat, data_copy):
    scenes = data_copy / "scene_datasets/mp3d"
    mesh = scenes / "scan_large/scan_large.glb"
    passed, said = doctor("--data", data_copy)
    assert not passed and f"{mesh} (only cameras need it)" in said and "scan_small" not in said
    assert "pointnav: no episodes" in said and "iign: no episodes" in said

    shutil.copy(scenes / "scan_small/scan_small.glb", mesh)
    (data_copy / SPLIT / "val_unseen_gt.json.gz").unlink()
    passed, said = doctor("--data", data_copy)
    assert passed and "val_unseen: complete, 200 episodes in 2 scenes" in said and "val_unseen_gt.json.gz" in said

    mesh.write_bytes(mesh.read_bytes()[:1000])
    (scenes / "scan_small/scan_small.navmesh").write_bytes(b"junk")
    passed, said = doctor("--data", data_copy)
    assert not passed and f"{mesh} is truncated" in said and "scan_small.navmesh" in said


@pytest.mark.parametrize("mode", [[], ["--parity"]])
def test_a_folder_without_episodes_fails(doctor, no_habitat, tmp_path, mode):
    passed, said = doctor("--data", tmp_path, *mode)
    assert not passed and f"{tmp_path}" in said


def test_without_habitat_parity_replays_the_ground_truth_and_notices_a_wrong_one(doctor, no_habitat, data_copy):
    passed, said = doctor("--parity", "--data", data_copy)
    assert passed and "recorded locations in 200 of 200" in said
    path = data_copy / SPLIT / "val_unseen_gt.json.gz"
    truths = json.loads(gzip.decompress(path.read_bytes()))
    for truth in list(truths.values())[:10]:
        truth["locations"][3][1] += 0.05
    path.write_bytes(gzip.compress(json.dumps(truths).encode()))
    passed, said = doctor("--parity", "--data", data_copy)
    assert not passed and "190 of 200" in said


class Crooked(EmbeddedSimulator):
    """Confuses left with right, and draws upside down."""

    def step(self, slots, actions):
        super().step(slots, np.select([actions == 2, actions == 3], [3, 2], actions))

    def observe(self, slots, sensors=None):
        return {name: batch[:, ::-1] for name, batch in super().observe(slots, sensors).items()}


def test_parity_catches_a_backend_that_differs(doctor, data, monkeypatch, tmp_path):
    monkeypatch.setattr(HabitatInterpreter, "get_versions", lambda self: {"habitat-sim": "0.3.3"})
    monkeypatch.setattr("wayfare.sim.builders.HabitatSimulator", lambda *arguments: Crooked(*arguments[:3]))
    passed, said = doctor("--parity", "--data", data, "--limit", 4, "--out", "pictures")
    assert not passed and "fault replay: positions agree in 0 of 4" in said and "fault scan_small" in said
    assert "1 scenes have no mesh" in said
    embedded, other, _ = np.hsplit(cv2.imread(str(tmp_path / "pictures/worst_rgb_1.png"))[20:244], 3)
    assert np.array_equal(embedded, other[::-1]) and cv2.absdiff(embedded, other).mean() > frames.MAX_RGB_ERROR


def test_an_unreachable_goal_agrees_only_with_another():
    unreachable = {"sr": 0, "spl": 0}
    assert parity.compute_metric_difference(unreachable, unreachable) == 0
    assert parity.compute_metric_difference(unreachable, unreachable | {"ne": 9}) == np.inf


@pytest.mark.skipif(not HABITAT_PYTHON, reason="set WAYFARE_HABITAT_PYTHON to a Python that has habitat-sim")
def test_real_habitat_passes_the_self_test_and_parity(doctor, data):
    assert "bakes and renders the test room correctly" in doctor()[1]
    passed, said = doctor("--parity", "--data", data, "--limit", 10)
    assert passed and said.count("SR, SPL and NE agree in 10 of 10") == 3 and "ok    scan_small" in said
