"""A run stored by each released version still opens whole. The stored files must never be changed."""

import json
import shutil

import pytest

from wayfare.agents.baselines import RandomAgent
from wayfare.runs import EvalConfig, evaluate, read_records, read_run
from wayfare.tasks.metrics import compute_metrics
from wayfare.viz import write_report


def test_version_1_run_opens(data, tmp_path):
    directory = data / "runs/version_1"
    run = read_run(directory)
    records = list(read_records(directory))
    assert (run.identity["agent"], run.task.max_steps, len(records)) == ("stored:Stored", 200, 2)
    rows = [json.loads(line) for line in (directory / "progress.json").read_text("utf-8").splitlines()]
    for record, row in zip(records, rows, strict=True):
        assert record.actions.tolist() == [2, 1, 8, 0]
        assert (record.extras, record.waypoints) == ({1: {"words": "आगे"}}, {2: (0.5, 0.25)})
        rescored = compute_metrics(run.task, record)
        assert (rescored["ne"], rescored["path_length"]) == pytest.approx((row["ne"], row["path_length"]))
    assert write_report(directory, tmp_path / "report", data=data, quiet=True).is_file()


def test_version_1_run_resumes(data, tmp_path):
    directory = shutil.copytree(data / "runs/version_1", tmp_path / "run")
    first = (directory / "records.jsonl").read_bytes().splitlines(keepends=True)[0]
    (directory / "records.jsonl").write_bytes(first)
    settings = {"scenes": ("scan_small",), "limit": 2, "waypoints": True, "max_steps": 200}
    agent = RandomAgent()
    agent.sensors = ("depth",)
    result = evaluate(EvalConfig(data=data, out=directory, agent="stored:Stored", **settings), agent)
    assert result["complete"] and (directory / "records.jsonl").read_bytes().startswith(first)


@pytest.mark.parametrize("sample_seed", [None, 3])
def test_run_sampled_with_its_seed_resumes_on_the_same_episodes(data, tmp_path, sample_seed):
    """Wayfare 0.2.0 stored this run with `--sample 3 --seed 3`."""
    directory = shutil.copytree(data / "runs/sampled_version_1", tmp_path / "run")
    expected = [(record.episode.key, record.actions.tolist()) for record in read_records(directory)]
    first = (directory / "records.jsonl").read_bytes().splitlines(keepends=True)[0]
    (directory / "records.jsonl").write_bytes(first)
    settings = {"agent": "random", "sample": 3, "seed": 3, "sample_seed": sample_seed, "max_steps": 8}
    result = evaluate(EvalConfig(data=data, out=directory, **settings))
    assert result["complete"] and result["provenance"]["reused_episodes"] == 1
    assert sorted((record.episode.key, record.actions.tolist()) for record in read_records(directory)) == sorted(
        expected
    )
