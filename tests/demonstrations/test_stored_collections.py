"""A collection and an export stored by each released version still open whole. The files must never be changed."""

import shutil

import numpy as np
import pytest

from wayfare.data.demonstrations import read_demonstrations


@pytest.fixture(scope="module")
def stored_trajectories(data):
    return read_demonstrations(data / "collections/version_1", data=data)


def test_read_version_1_collection(stored_trajectories):
    assert [(trajectory.key, len(trajectory)) for trajectory in stored_trajectories] == [
        ("scan_small/3", 68),
        ("scan_small/5", 72),
    ]
    first = stored_trajectories[0]
    assert first.instruction == "Search for the bed." and first.actions[[0, 10, 15, -1]].tolist() == [2, 3, 1, 0]
    assert [turn.step for turn in first.dialog] == [0, 33, 60] and first.dialog[-1].answer == "Yes, that is the one."
    assert first.poses[-1] == pytest.approx([7.05478, 0.18901, -2.49852, -2.62787, 0], abs=1e-5)
    frames = first.frames([15], ("rgb", "depth"))
    assert frames["rgb"].shape == (1, 72, 96, 3) and frames["rgb"].std() > 5 and frames["depth"].std() > 0


def test_read_version_1_export(stored_trajectories, data, tmp_path):
    pytest.importorskip("pyarrow")
    shutil.unpack_archive(data / "traj_data/version_1.tar.gz", tmp_path, filter="data")
    exported = read_demonstrations(tmp_path)
    for actual, expected in zip(exported, stored_trajectories, strict=True):
        assert (actual.key, actual.instruction, actual.dialog) == (expected.key, expected.instruction, expected.dialog)
        assert np.array_equal(actual.actions, expected.actions) and np.array_equal(actual.poses, expected.poses)
        rendered = expected.frames([0, len(actual) - 1], actual.task.sensors, look_down=30)
        decoded = actual.frames([0, len(actual) - 1], ("rgb", "depth"), look_down=30)
        # At this resolution JPEG loses most chroma, so compare luma.
        assert np.abs((decoded["rgb"].astype(int) - rendered["rgb"]) @ [0.3, 0.59, 0.11]).mean() < 5
        assert np.median(np.abs(decoded["depth"] - rendered["depth"])) < 1e-3
    pixels, ahead = exported[0].pixel_goals()
    assert (pixels[15].tolist(), ahead[15], (ahead > 0).sum()) == ([8, 10], 4, 36)
