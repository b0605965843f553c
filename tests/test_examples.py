"""The agents in examples/ run from the command line."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from wayfare.actions import FORWARD, LEFT, RIGHT
from wayfare.cli import main
from wayfare.runs import read_records

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(data, output_directory, agent, *options):
    arguments = ["--data", data, "--scenes", "scan_small", "--limit", 3, "--resolution", 32, 24, *options]
    main(["eval", "--agent", f"{EXAMPLES}/{agent}", "--out", str(output_directory), *map(str, arguments)])
    records = sorted(read_records(output_directory), key=lambda record: record.episode.key)
    assert [record.status for record in records] == ["stopped"] * 3
    assert all(record.metrics["path_length"] > 2 for record in records)
    return records


@pytest.mark.parametrize("name", ["chunking_agent.py", "waypoint_agent.py"])
def test_example_has_under_100_lines(name):
    assert len((EXAMPLES / name).read_text("utf-8").splitlines()) < 100


def test_chunking_agent_decides_once_per_chunk_at_any_batch_size(data, tmp_path):
    agent = "chunking_agent.py:ChunkingAgent"
    records = run_example(data, tmp_path / "batched", agent, "--task", "r2r-ce-internnav")
    for record in records:
        assert len(record.extras) == 20
        assert record.extras[max(record.extras)] == {"words": "8 frames in memory"}
        for start, end in itertools.pairwise(record.extras):
            assert end - start == 4 or record.collided[end - 1]
            assert not record.collided[start : end - 1].any()
    single_records = run_example(data, tmp_path / "single", agent, "--task", "r2r-ce-internnav", "--slots", 1)
    assert [record.to_json() for record in single_records] == [record.to_json() for record in records]


def test_waypoint_agent_escapes_collision_by_tryout(data, tmp_path):
    records = run_example(data, tmp_path, "waypoint_agent.py:WaypointAgent", "--panorama", "--sliding", "False")
    first_tryout = [LEFT, LEFT, FORWARD, RIGHT, RIGHT]
    collision_indices = [(record, np.flatnonzero(record.collided)) for record in records]
    assert any(len(indices) for _, indices in collision_indices)
    for record, indices in collision_indices:
        for index in indices[:1]:
            assert record.actions[index + 1 : index + 6].tolist() == first_tryout
            assert np.linalg.norm(record.poses[-1, :3] - record.poses[index + 1, :3]) > 0.1
