"""Measures the overhead of `--agent-python`, `--agent-url` and `wayfare serve env`.

python benchmarks/serving.py agent [--python PATH]
python benchmarks/serving.py env --data DIR [--clients 256]
python benchmarks/serving.py memory --data DIR [--episodes 10000]
"""

import argparse
import asyncio
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

import numpy as np
from websockets.asyncio.client import connect

from wayfare.agents.remote.subprocess_agent import SubprocessAgent
from wayfare.agents.remote.url_agent import UrlAgent
from wayfare.client import EnvClient, pack_message, unpack_message
from wayfare.envs import EnvConfig, open_environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.tasks import PRESETS

AGENT_SOURCE = "class Agent:\n    sensors = ('rgb', 'depth')\n\n    def act(self, observation):\n        return 1\n"


@contextlib.contextmanager
def start_server(*arguments: str) -> Iterator[tuple[str, int]]:
    """Yield the URL and process id of `wayfare serve`."""
    command = [sys.executable, "-m", "wayfare", "serve", *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.terminate()


def read_cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def read_resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) / 256


def time_agent(label: str, agent: SubprocessAgent | UrlAgent, pid: int, step_count: int = 300) -> None:
    observations = {
        "rgb": np.ones((1, 480, 640, 3), np.uint8),
        "depth": np.ones((1, 480, 640, 1), np.float32),
        "gps": np.zeros((1, 2), np.float32),
        "compass": np.zeros((1, 1), np.float32),
        "instruction": ("Go.",),
        "answer": ("",),
    }
    with contextlib.closing(agent):
        agent.start(PRESETS["r2r-ce-internnav"])
        agent.reset(0, 0)
        durations = []
        cpu_start = time.process_time() + read_cpu_seconds(pid)
        for _ in range(step_count):
            start = time.perf_counter()
            output = agent.act(np.array([0]), observations)[0]
            assert (output.result() if isinstance(output, Future) else output) == 1
            durations.append(time.perf_counter() - start)
        cpu_ms = (time.process_time() + read_cpu_seconds(pid) - cpu_start) / step_count * 1000
    print(
        f"{label}, 640x480 RGB-D, ms per step: median {statistics.median(durations) * 1000:.2f}, "
        f"minimum {min(durations) * 1000:.2f}, CPU of both processes {cpu_ms:.2f}"
    )


def benchmark_agents(python: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "constant_agent.py")
        path.write_text(AGENT_SOURCE)
        agent = SubprocessAgent(python, f"{path}:Agent", {}, 0)
        time_agent("--agent-python", agent, agent._child.process.pid)
        with start_server("agent", "--agent", f"{path}:Agent", "--task", "r2r-ce-internnav") as (url, pid):
            time_agent("--agent-url", UrlAgent(url, 60), pid)


async def step_clients(url: str, pid: int, episodes: list[int], actions: list[int]) -> tuple[float, float]:
    """Return the wall time and the server's CPU time of `actions` in one session per episode."""

    async def send_requests(connection: object, requests: list[dict]) -> None:
        for request in requests:
            await connection.send(pack_message(request))
            unpack_message(await connection.recv())

    async with contextlib.AsyncExitStack() as stack:
        options = {"max_size": None, "compression": None, "proxy": None}
        connections = [await stack.enter_async_context(connect(url, **options)) for _ in episodes]
        for connection, episode in zip(connections, episodes, strict=True):
            await connection.recv()
            await send_requests(connection, [{"type": "reset", "episode": episode}, {"type": "step", "action": 2}])
        start = time.perf_counter()
        cpu_start = read_cpu_seconds(pid)
        requests = [{"type": "step", "action": action} for action in actions]
        await asyncio.gather(*(send_requests(connection, requests) for connection in connections))
        return time.perf_counter() - start, read_cpu_seconds(pid) - cpu_start


def benchmark_env(data: Path, client_count: int, step_count: int) -> None:
    config = EnvConfig(data=data)
    task = build_task(config)
    dataset = build_dataset(config, task)
    episodes = [index % len(dataset.episodes) for index in range(client_count)]
    actions = [(1, 1, 2)[step % 3] for step in range(step_count)]
    slots = np.arange(client_count)
    with open_environment(task, dataset, client_count) as env:
        env.reset(slots, [dataset.episodes[index] for index in episodes])
        env.step(slots, [2] * client_count)
        env.observe(slots)
        start = time.perf_counter()
        cpu_start = time.process_time()
        for action in actions:
            env.step(slots, [action] * client_count)
            env.observe(slots)
        local = time.perf_counter() - start, time.process_time() - cpu_start
    with start_server("env", "--data", str(data)) as (url, pid):
        served = asyncio.run(step_clients(url, pid, episodes, actions))
    total = client_count * step_count
    for label, local_seconds, served_seconds in zip(("wall", "server CPU"), local, served, strict=True):
        print(
            f"{client_count} clients, steps per {label} second: {total / served_seconds:.0f} served, "
            f"{total / local_seconds:.0f} in process, ratio {local_seconds / served_seconds:.0%}"
        )


def benchmark_memory(data: Path, episode_count: int) -> None:
    """Each session finishes ten episodes, and then disconnects in an episode, with a saved state."""
    with (
        tempfile.TemporaryDirectory() as directory,
        start_server("env", "--data", str(data), "--resolution", "16", "16", "--out", directory) as (url, pid),
    ):
        for session_index in range(episode_count // 10):
            client = EnvClient(url)
            for index in range(session_index * 10, session_index * 10 + 10):
                client.reset(index % client.metadata["episode_count"])
                client.step([1, 2, 0], {"words": "go"})
            client.reset(0)
            client.save_state()
            client.abort()
            if (session_index + 1) % max(episode_count // 50, 1) == 0:
                print(f"{(session_index + 1) * 10} episodes: {read_resident_mib(pid):.1f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["agent", "env", "memory"])
    parser.add_argument("--python", type=Path, default=Path(sys.executable))
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--clients", type=int, default=256)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--episodes", type=int, default=10_000)
    arguments = parser.parse_args()
    if arguments.benchmark == "agent":
        benchmark_agents(arguments.python)
    elif arguments.benchmark == "env":
        benchmark_env(arguments.data, arguments.clients, arguments.steps)
    else:
        benchmark_memory(arguments.data, arguments.episodes)


if __name__ == "__main__":
    main()
