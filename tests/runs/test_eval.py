"""`wayfare eval`, end to end."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from builders import R2R_SPLIT_PATH, SMALL_SCENE_PATH, read_json, read_small_episodes, write_json

from wayfare import Decision
from wayfare.agents import BatchAgent
from wayfare.cli import main
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate, read_records, read_run
from wayfare.runs.run_directory import RunDirectory
from wayfare.runs.statistics import compute_confidence_interval
from wayfare.tasks import PRESETS

USER_AGENT = """
import os, random, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
class ObstacleAvoidingAgent:
    sensors = ("depth",)
    episodes = 0

    def seed(self, number):
        self.random = random.Random(number)

    def reset(self):
        ObstacleAvoidingAgent.episodes += 1

    def act(self, observation):
        assert set(observation) == {"depth", "gps", "compass", "instruction", "answer"}
        if ObstacleAvoidingAgent.episodes == 12 and (fate := os.environ.get("FATE")):
            os.kill(os.getpid(), getattr(signal, fate)) if fate.startswith("SIG") else 1 / 0
        return 0 if self.random.random() < 0.03 else 1 if observation["depth"][8:16].mean() > 0.1 else 2
"""


def run(data, out, agent="replay", **options):
    return evaluate(EvalConfig(data=data, out=out, agent=agent, **options))


def read_lines(directory, name="records.jsonl"):
    return sorted((directory / name).read_bytes().splitlines())


def test_replay_matches_habitat_scores(data, tmp_path, capsys):
    main(["eval", "--task", "r2r-ce", "--agent", "replay", "--data", str(data), "--out", str(tmp_path)])
    result = json.loads((tmp_path / "result.json").read_text())
    expected = {"sr": 1, "spl": 0.9987, "ne": 0.3765, "ndtw": 1}
    assert {name: result["metrics"][name] for name in expected} == pytest.approx(expected, abs=5e-5)
    assert (result["episodes"], result["privileges"], round(result["metrics"]["steps"], 1)) == (
        200,
        ["replay_action"],
        67.9,
    )
    assert "0.9987" in capsys.readouterr().out and "not the published" in result["departures"][0]
    row = json.loads(read_lines(tmp_path, "progress.json")[0])
    assert {"scene_id", "episode_id", "success", "spl", "os", "ne", "steps", "episode_instruction"} <= set(row)
    assert read_run(tmp_path).task == PRESETS["r2r-ce"]


def test_replay_on_a_real_scan(real_data, tmp_path):
    result = run(real_data, tmp_path, split="val_seen", scenes=("17DRP5sb8fy",))
    assert [round(result["metrics"][name], 4) for name in ("sr", "spl", "ndtw", "ne")] == [1, 1, 1, 0.4883]
    assert result["episodes"] == 6


@pytest.mark.parametrize("agent", ["random", "forward", "expert"])
def test_records_are_independent_of_slot_count(data, tmp_path, agent):
    results = [run(data, tmp_path / str(slots), agent, slots=slots) for slots in (1, 64)]
    assert read_lines(tmp_path / "1") == read_lines(tmp_path / "64")
    assert (results[0]["metrics"], results[0]["intervals"]) == (results[1]["metrics"], results[1]["intervals"])
    assert (results[0]["metrics"]["sr"] == 1) == (agent == "expert")


def test_resume_after_crash_exception_and_interrupt(data, tmp_path):
    (tmp_path / "mine.py").write_text(USER_AGENT)

    def command(out, *options, fate=""):
        settings = ["--data", data, "--scenes", "scan_small", "--resolution", "24", "24", "--out", out, *options]
        arguments = [sys.executable, "-m", "wayfare", "eval", "--agent", "mine:ObstacleAvoidingAgent", *settings]
        return subprocess.run(arguments, cwd=tmp_path, env=os.environ | {"FATE": fate}, capture_output=True, text=True)

    assert command("whole", "--slots", "7").returncode == 0
    assert command("parts", fate="SIGKILL").returncode == -9
    with (tmp_path / "parts/records.jsonl").open("ab") as records:
        records.write(b'{"version":1,"epi')
    failure = command("parts", fate="raise")
    assert 'mine.py", line 17' in failure.stderr and "ZeroDivisionError" in failure.stderr
    assert "in episode scan_small/183" in failure.stderr
    assert json.loads((tmp_path / "parts/result.json").read_text())["complete"] is False
    assert command("parts", fate="SIGINT").returncode == 130 and len(read_lines(tmp_path / "parts")) == 33
    assert command("parts").returncode == 0
    for name in ("records.jsonl", "progress.json"):
        assert read_lines(tmp_path / "parts", name) == read_lines(tmp_path / "whole", name)


def test_output_directory_rejects_a_different_run(data_copy, tmp_path):
    out = tmp_path / "run"
    run(data_copy, out, limit=3)
    before = read_lines(out)
    for change, message in (
        ({"agent": "expert"}, "agent"),
        ({"seed": 1}, "seed"),
        ({"limit": 4}, "episodes"),
        ({"sliding": False}, "sliding"),
    ):
        with pytest.raises(InputError, match=f"different run: its .*{message}"):
            run(data_copy, out, **{"limit": 3} | change)
    with RunDirectory(out, read_run(out).identity), pytest.raises(InputError, match="Another process"):
        run(data_copy, out, limit=3)
    with pytest.raises(InputError, match="holds no Wayfare run"):
        run(data_copy, data_copy)
    assert run(data_copy.rename(tmp_path / "moved"), out, limit=3, slots=2)["complete"] and read_lines(out) == before


def test_run_without_camera_opens_no_mesh(data_copy, tmp_path):
    (data_copy / f"{SMALL_SCENE_PATH}.glb").write_bytes(b"not a mesh")
    assert run(data_copy, tmp_path / "run", scenes=("scan_small",))["metrics"]["sr"] == 1


def test_unreachable_goal_is_counted_and_means_stay_finite(data_copy, tmp_path):
    tree = read_json(data_copy / f"{R2R_SPLIT_PATH}.json.gz")
    tree["episodes"][0]["goals"][0]["position"] = [90, 0, 90]
    write_json(data_copy / f"{R2R_SPLIT_PATH}.json.gz", tree)
    result = run(data_copy, tmp_path / "run", "expert", limit=4)
    assert (result["unreachable"], result["metrics"]["sr"]) == (1, 0.75) and result["metrics"]["ne"] < 0.25
    assert np.isfinite([*result["metrics"].values()]).all()
    assert next(read_records(tmp_path / "run")).extras == {0: {"gave_up": True}}


def test_test_split_writes_submission(data_copy, tmp_path):
    episodes = read_small_episodes(data_copy)[:3]
    for episode, number in zip(episodes, ("100", "9", "20"), strict=True):
        del episode["goals"], episode["reference_path"]
        episode["instruction"]["instruction_id"] = number
    write_json(data_copy / "datasets/R2R_VLNCE_v1-3/test/test.json.gz", {"episodes": episodes})
    write_json(data_copy / "datasets/RxR_VLNCE_v0/test_challenge/test_challenge_guide.json.gz", {"episodes": episodes})
    result = run(data_copy, tmp_path / "r2r", "forward", split="test", agent_options=("steps=2",))
    assert set(result["metrics"]) == {"path_length", "steps"}
    states = json.loads((tmp_path / "r2r/submission.json").read_text())[str(episodes[0]["episode_id"])]
    assert states[0]["position"] == episodes[0]["start_position"]
    assert [state["stop"] for state in states] == [False] * (len(states) - 1) + [True]
    run(data_copy, tmp_path / "rxr", "forward", task="rxr-ce", split="test_challenge")
    rows = [json.loads(line) for line in (tmp_path / "rxr/submission.jsonl").read_text().splitlines()]
    assert [row["instruction_id"] for row in rows] == [9, 20, 100]
    assert all(np.diff(row["path"], axis=0).any(1).all() for row in rows)


class FutureAgent(BatchAgent):
    """Replays through futures, and attaches a list that it goes on changing."""

    sensors = ("replay_action",)

    def __init__(self):
        self.pool = ThreadPoolExecutor(3)
        self.seen = {}

    def reset(self, slot, seed):
        self.seen[slot] = []

    def act(self, slots, observations):
        return [self.pool.submit(self.think, *pair) for pair in zip(slots, observations["replay_action"], strict=True)]

    def think(self, slot, action):
        self.seen[slot].append(int(action))
        return Decision(action, {"seen": self.seen[slot]})


def test_future_actions_resolve_and_extras_are_recorded(data, tmp_path):
    assert (
        run(data, tmp_path / "a", FutureAgent, limit=9, slots=4)["metrics"]
        == run(data, tmp_path / "b", limit=9)["metrics"]
    )
    assert all(record.extras[2]["seen"] == record.actions[:3].tolist() for record in read_records(tmp_path / "a"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--agent", "nobody"], "Use random, forward"),
        (["--agent", "no_such_module:A"], "no module"),
        (["--agent", "json:loads"], "not a class"),
        (["--agent", "random", "--task", "r2r_ce"], "r2r-ce, rxr-ce"),
        (["--agent", "random", "--slots", "0"], "slots must be in .1, 65536., got 0"),
        (["--agent", "random", "--agent-options", "speed=3"], "speed"),
        (["--agent", "random", "--dialog-budget", "3"], "iign"),
    ],
)
def test_invalid_command_prints_one_line_and_writes_nothing(data, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
        main(["eval", "--data", str(data), "--out", str(tmp_path / "run"), *arguments])
    assert not (tmp_path / "run").exists()


def test_intervals_have_nominal_coverage_with_route_clusters():
    rng = np.random.default_rng(0)
    covered = np.zeros(2)
    routes = np.repeat(np.arange(40), 3).tolist()
    for _ in range(500):
        successes = (rng.random(40) < 0.3)[routes] * 1.0
        errors = rng.normal(9, 1, 40)[routes]
        for index, (values, truth) in enumerate([(successes, 0.3), (errors, 9)]):
            low, high = compute_confidence_interval(values.tolist(), routes, is_rate=index == 0)
            covered[index] += low <= truth <= high
    np.testing.assert_allclose(covered / 500, 0.95, atol=0.03)
    assert compute_confidence_interval([1.0] * 10, range(10), True) == pytest.approx((0.7225, 1), abs=1e-4)


def test_help_and_eval_skip_heavy_imports(data, tmp_path):
    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "wayfare", *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return {line.rpartition("|")[2].strip() for line in log.splitlines()}

    assert not imported("--help") & {"numba", "tyro", "scipy"}
    assert not imported("eval", "--agent", "random", "--data", data, "--out", tmp_path) & {"torch", "trimesh", "openai"}
