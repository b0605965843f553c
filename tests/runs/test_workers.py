"""Workers, on this machine and on a real Ray cluster, against one process."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from builders import SMALL_SCENE_PATH
from runs.ray_head import LOOPBACK_ENVIRONMENT, start_ray_head

from wayfare.agents.baselines import RandomAgent
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate
from wayfare.runs.distributed.pool import WorkerError
from wayfare.runs.distributed.scheduler import EpisodeScheduler
from wayfare.tasks import Episode

HERE = Path(__file__).parent
# A background job inherits SIGINT ignored.
WAYFARE = "import signal, wayfare.cli; signal.signal(signal.SIGINT, signal.default_int_handler); wayfare.cli.main()"


def read_lines(directory):
    return [sorted((directory / name).read_bytes().splitlines()) for name in ("records.jsonl", "progress.json")]


@pytest.fixture(scope="module")
def single_process_records(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    return evaluate(EvalConfig(data=data, out=out, agent="random")), read_lines(out)


def evaluate_crashing_agent(data, directory, *options, **extra):
    options = (f"notes={directory}", *options)
    return EvalConfig(
        data=data, out=directory / "run", agent="runs.mortal:Mortal", agent_options=options, slots=4, **extra
    )


def build_command(data, directory, options, *extra):
    agent = ["--agent", "mortal:Mortal", "--agent-options", f"notes={directory}", *options]
    return [
        sys.executable,
        "-c",
        WAYFARE,
        "eval",
        "--data",
        data,
        "--out",
        directory / "run",
        "--slots=4",
        *agent,
        *extra,
    ]


def list_live_workers(pid_directory):
    pids = ",".join(path.stem for path in pid_directory.glob("*.gpu"))
    states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True, text=True).stdout.split()
    return [state for state in states if not state.startswith("Z")]


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_workers_match_single_process_after_worker_loss(data, tmp_path, single_process_records, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    result = evaluate(evaluate_crashing_agent(data, tmp_path, "company=2", workers=2))
    assert (result["metrics"], result["intervals"]) == (
        single_process_records[0]["metrics"],
        single_process_records[0]["intervals"],
    )
    assert read_lines(tmp_path / "run") == single_process_records[1] and "was killed" in capsys.readouterr().err
    assert 200 <= result["usage"]["episodes"] <= 204
    assert {path.read_text() for path in tmp_path.glob("*.gpu")} == {"5", "7"}
    assert any(tmp_path.glob("*.closed")) and not list_live_workers(tmp_path)


def test_ray_matches_single_process_after_worker_loss(data, tmp_path, single_process_records):
    pytest.importorskip("ray")
    with start_ray_head("--num-cpus=2", "--num-gpus=2") as address:
        arguments = build_command(data, tmp_path, ["fate=lose_actor", "company=2"], "--ray", address)
        ended = subprocess.run(
            arguments, cwd=HERE, env=os.environ | LOOPBACK_ENVIRONMENT, capture_output=True, text=True
        )
        assert ended.returncode == 0 and "was lost by Ray" in ended.stderr, ended.stderr
        wait_until(lambda: not list_live_workers(tmp_path))
    assert read_lines(tmp_path / "run") == single_process_records[1]
    assert {path.read_text() for path in tmp_path.glob("*.gpu")} == {"0", "1"}


def test_agent_exception_shows_worker_traceback_and_run_resumes(data, tmp_path, single_process_records):
    with pytest.raises(WorkerError, match=r'(?s)Worker 0 on .*mortal.py", line.*ZeroDivisionError.*in episode scan_'):
        evaluate(evaluate_crashing_agent(data, tmp_path, "fate=raise", workers=1))
    assert len(read_lines(tmp_path / "run")[0]) >= 8 and not list_live_workers(tmp_path)
    evaluate(evaluate_crashing_agent(data, tmp_path, "fate=raise"))
    assert read_lines(tmp_path / "run") == single_process_records[1]


def test_worker_reports_missing_scene(data_copy, tmp_path):
    for path in (data_copy / SMALL_SCENE_PATH).parent.iterdir():
        path.unlink()
    with pytest.raises(InputError, match=r"(?s)Worker 0 on \S+: 1 of 2 scenes lack.*scan_small"):
        evaluate(EvalConfig(data=data_copy, out=tmp_path / "run", agent="random", workers=1))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_worker_closes_agent_and_exits_with_main_process(data, tmp_path, ending, status):
    with subprocess.Popen(build_command(data, tmp_path, ["fate=hang"], "--workers=1"), cwd=HERE) as writer:
        wait_until(lambda: (tmp_path / "met").exists() or writer.poll() is not None)
        writer.send_signal(ending)
    assert writer.returncode == status
    if ending == signal.SIGKILL:
        wait_until(lambda: not list_live_workers(tmp_path))
    assert not list_live_workers(tmp_path) and any(tmp_path.glob("*.closed"))


@pytest.mark.parametrize(
    ("settings", "agent", "message"),
    [
        ({"workers": 0}, None, r"workers must be in \[1, 1024\], got 0"),
        ({"workers": 2, "device": "cuda:1"}, None, "its own GPU"),
        ({"workers": 2}, RandomAgent(), "agent instance cannot be sent"),
    ],
)
def test_invalid_config_starts_no_worker(data, tmp_path, settings, agent, message):
    with pytest.raises(InputError, match=message):
        evaluate(EvalConfig(data=data, out=tmp_path / "run", agent="random", **settings), agent)


def test_unreachable_address_is_rejected_before_ray_init(data, tmp_path, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("ray"), "init", lambda *_, **__: pytest.fail("Ray was started"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in ("local", "", f"127.0.0.1:{deaf.getsockname()[1]}"):
            with pytest.raises(InputError, match="cannot be joined"):
                evaluate(EvalConfig(data=data, out=tmp_path / "run", agent="random", ray=address))


@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        ([{"CPU": 64}] * 10, 2, (2, 1, 0, "64")),
        ([{"CPU": 2}], 6, (6, 0.3333, 0, "1")),
        ([{"CPU": 64, "GPU": 8}] * 2 + [{"CPU": 500}], None, (16, 1, 1, "8")),
        ([{"CPU": 4, "GPU": 8}, {"CPU": 64}], None, (8, 0.5, 1, "1")),
        ([{"CPU": 16, "GPU": 2}], 4, (4, 1, 0.5, "4")),
    ],
)
def test_allocation_fits_node_resources(nodes, workers, expected):
    pytest.importorskip("ray")
    from wayfare.runs.distributed.ray import ResourceAllocation

    *shares, limits = ResourceAllocation.from_nodes(nodes, workers, 1024)
    assert (*shares, limits["OMP_NUM_THREADS"]) == expected


def build_episodes(sizes):
    start = {"start_position": (0, 0, 0), "start_rotation": (0, 0, 0, 1), "goals": []}
    return [
        Episode(id=str(k), scan=f"s{scene}", scene=f"s{scene}", **start)
        for scene, size in enumerate(sizes)
        for k in range(size)
    ]


def simulate_schedule(episodes, workers, slots, is_lost=lambda running: False):
    """Have each worker finish an episode in turn. Return who finished which, and the episodes that were given up."""
    shares = EpisodeScheduler(episodes, workers)
    held = [[] for _ in range(workers)]
    finished = []
    fatal = []
    while shares.unfinished:
        for worker, mine in enumerate(held):
            while len(mine) < slots and (taken := shares.assign_episodes(worker)):
                mine += taken
            if mine and is_lost(mine[:slots]):
                fatal += shares.reclaim_episodes(worker)
                mine.clear()
            elif mine:
                finished.append((worker, mine.pop(0)))
                shares.mark_finished(worker, finished[-1][1].key)
    return finished, fatal


@pytest.mark.parametrize("sizes", [[400], [40], [300, 20], [50] * 40, [900, 5, 5, 5, 80]])
@pytest.mark.parametrize("slots", [1, 32])
def test_scheduler_groups_by_scene_and_balances_load(sizes, slots):
    finished, _ = simulate_schedule(build_episodes(sizes), 4, slots)
    counts = Counter(worker for worker, _ in finished)
    assert len(counts) == 4 and max(counts.values()) <= sum(sizes) / 4 * 1.03 + 1
    assert len({(worker, episode.scene) for worker, episode in finished}) <= len(sizes) + 6


@pytest.mark.parametrize("seed", range(20))
def test_scheduler_abandons_only_fatal_episodes(seed):
    chance = random.Random(seed)
    episodes = build_episodes([chance.randint(1, 40) for _ in range(chance.randint(1, 5))])
    poison = chance.choice(episodes)
    finished, fatal = simulate_schedule(
        episodes, chance.randint(1, 5), chance.choice([1, 4, 32]), lambda mine: poison in mine
    )
    assert fatal == [poison]
    assert sorted(episode.key for _, episode in finished) == sorted(
        episode.key for episode in episodes if episode != poison
    )
