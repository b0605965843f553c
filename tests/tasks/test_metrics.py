"""Metrics against the fastdtw package and hand-computed values."""

import dataclasses
import math

import numpy as np
import pytest
from fastdtw.fastdtw import dtw as reference_exact
from fastdtw.fastdtw import fastdtw as reference_fast

from wayfare.errors import InputError
from wayfare.tasks import PRESETS, Episode, Record
from wayfare.tasks.continuous.dtw import compute_dtw
from wayfare.tasks.episodes import GroundTruth
from wayfare.tasks.metrics import compute_metrics


def test_exact_and_fast_dtw_match_fastdtw_package():
    rng = np.random.default_rng(0)
    mismatch_count = 0
    for trial in range(150):
        # Paths on a lattice are full of ties, which the approximation is sensitive to.
        a, b = (rng.normal(size=(rng.integers(1, 45), 3)).round(trial % 2 * 6).cumsum(0) for _ in range(2))
        fast = compute_dtw(a, b, fast=True)
        exact = compute_dtw(a, b)
        assert fast == pytest.approx(reference_fast(a, b, dist=compute_distance)[0], rel=1e-12)
        assert exact == pytest.approx(reference_exact(a, b, dist=compute_distance)[0], rel=1e-12)
        if fast > exact + 1e-9:
            mismatch_count += 1
    assert mismatch_count > 5


def compute_distance(p, q):
    return math.sqrt((p[0] - q[0]) ** 2 + (p[1] - q[1]) ** 2 + (p[2] - q[2]) ** 2)


def make_record(actions, xs, distances, status="stopped"):
    truth = GroundTruth(locations=[(0, 0, 0), (4, 0, 0)], actions=[])
    episode = Episode(
        id="1",
        scan="s",
        scene="s.glb",
        start_position=(0, 0, 0),
        start_rotation=(0, 0, 0, 1),
        goals=[(4, 0, 0)],
        truth=truth,
    )
    poses = np.zeros((len(xs), 5), np.float32)
    poses[:, 0] = xs
    arrays = {"actions": np.int8(actions), "distances": np.float32(distances), "collided": np.zeros(len(actions), bool)}
    return Record(episode=episode, seed=0, status=status, poses=poses, **arrays)


def test_detour_matches_hand_computed_metrics():
    metrics = compute_metrics(PRESETS["r2r-ce"], make_record([1, 2, 1, 0], [0, -1, -1, 3, 3], [4, 5, 5, 1, 1]))
    ndtw = math.exp(-(0 + 1 + 1) / (3 * 2))
    assert metrics == pytest.approx(
        {"sr": 1, "spl": 4 / 5, "os": 1, "ne": 1, "ndtw": ndtw, "sdtw": ndtw, "path_length": 5, "steps": 4}
    )


@pytest.mark.parametrize(
    ("distances", "status", "expected"),
    [
        ([4, 3], "stopped", {"sr": 0, "os": 0}),
        ([4, 0], "out_of_steps", {"sr": 0, "os": 1, "spl": 0}),
        ([2, 4], "stopped", {"sr": 0, "os": 1}),
        ([0, 0], "stopped", {"sr": 1, "spl": 1}),
        ([np.inf, np.inf], "stopped", {"sr": 0, "spl": 0, "ne": None}),
    ],
)
def test_success_boundary_cases(distances, status, expected):
    metrics = compute_metrics(PRESETS["r2r-ce"], make_record([0], [0, 0], distances, status))
    assert {name: metrics.get(name) for name in expected} == expected


def test_look_actions_count_as_steps_in_vln_ce_but_not_internnav():
    looking = make_record([5, 4, 0], [0] * 4, [4] * 4)
    assert [compute_metrics(PRESETS[name], looking)["steps"] for name in ("rxr-ce", "rxr-ce-internnav")] == [3, 1]


def test_extra_metrics_are_included():
    task = dataclasses.replace(
        PRESETS["r2r-ce"], extra_metrics=(lambda episode_record: {"twice": 2 * episode_record.metrics["ne"]},)
    )
    assert compute_metrics(task, make_record([0], [0, 0], [4, 4]))["twice"] == 8


def test_record_round_trips_through_json():
    original = make_record([1, 0], [0, 0.1, 1 / 3], [np.inf, 2 / 3, 1e-7])
    original.extras = {1: {"words": "नमस्ते", "map": np.eye(2)[:, ::-1]}}
    restored = Record.from_json(original.to_json(), "a file")
    for name in ("actions", "poses", "distances", "collided"):
        np.testing.assert_array_equal(getattr(restored, name), getattr(original, name), strict=True)
    assert restored.extras == {1: {"words": "नमस्ते", "map": [[0, 1], [1, 0]]}}
    with pytest.raises(InputError, match="Upgrade"):
        Record.from_json(original.to_json().replace(b'"version":1', b'"version":99'), "a file")
