"""Runs unmodified habitat-lab under `wayfare exec`, against a recording of the same script on habitat-sim 0.3.3."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROLLOUT_SCRIPT = Path(__file__).parents[2] / "benchmarks/exec_rollouts.py"
RECORDING_ARGUMENTS = ["--scene", "scan_small", "--limit", "4", "--frames", "2", "--width", "160", "--height", "120"]


@pytest.fixture(scope="module")
def expected(data):
    return dict(np.load(data / "habitat_lab/r2r_scan_small.npz"))


@pytest.fixture(scope="module")
def actual(data, tmp_path_factory):
    lab_python = os.environ.get("WAYFARE_HABITAT_LAB_PYTHON")
    if not lab_python:
        pytest.skip("set WAYFARE_HABITAT_LAB_PYTHON to a Python that has habitat-lab")
    output_path = tmp_path_factory.mktemp("exec") / "rollouts.npz"
    command = [lab_python, ROLLOUT_SCRIPT, "record", "--data", data, "--out", output_path, *RECORDING_ARGUMENTS]
    subprocess.run([sys.executable, "-m", "wayfare", "exec", "--", *command], check=True, timeout=600)
    return dict(np.load(output_path))


@pytest.mark.parametrize("policy", ["replay", "random", "follower"])
def test_positions_and_metrics_match_habitat_sim(actual, expected, policy):
    prefixes = {key.rpartition("/")[0] for key in expected if key.startswith(policy)}
    assert len(prefixes) == 4
    for prefix in prefixes:
        assert actual[f"{prefix}/positions"] == pytest.approx(expected[f"{prefix}/positions"], abs=1e-4)
        assert actual[f"{prefix}/metrics"] == pytest.approx(expected[f"{prefix}/metrics"], abs=1e-3)


def test_frames_match_habitat_sim(actual, expected):
    squared_errors = (actual["rgb"] - expected["rgb"].astype(float)) ** 2
    assert squared_errors.mean((1, 2, 3)).max() <= 255**2 / 10**4.2  # 42 dB.
    assert (np.abs(actual["depth"] - expected["depth"]) <= 2e-4).mean() >= 0.999  # 2 mm of a 10 m range.
