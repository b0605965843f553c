"""A million steps across many scenes, with the resident memory along the way.

python benchmarks/endurance.py vector --data DATA --split train    # make_vec, with a small camera
python benchmarks/endurance.py evaluate --data DATA --split train  # a whole run, written to a temporary folder

`own` is what the process has allocated. `mapped` is pages of libraries and cached scenes, which the system takes back
when it needs them. Linux only.
"""

import re
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import tyro

import wayfare
from wayfare.actions import FORWARD, LEFT, RIGHT, STOP
from wayfare.agents import BatchAgent
from wayfare.envs import EnvConfig
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.types import Observations
from wayfare.runs import EvalConfig, evaluate

NUM_REPORTS = 10
SLOTS = 32


class MemoryMonitor:
    """Counts steps, and prints a line at each tenth of the way."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.steps = 0
        self._start_time = time.process_time()

    def advance(self, steps: int) -> None:
        previous_steps = self.steps
        self.steps += steps
        if self.steps * NUM_REPORTS // self.total > previous_steps * NUM_REPORTS // self.total:
            self.print_usage()

    def print_usage(self, note: str = "") -> None:
        status = Path("/proc/self/status").read_text()
        anonymous_mb, mapped_mb = (
            int(re.search(rf"{name}:\s+(\d+)", status)[1]) / 1024 for name in ("RssAnon", "RssFile")
        )
        files = len(list(Path("/proc/self/fd").iterdir()))
        seconds = time.process_time() - self._start_time
        line = f"{self.steps:10,} steps {seconds:5.0f} CPU s {anonymous_mb:6.0f} MB own "
        line += f"{mapped_mb:6.0f} MB mapped {files:4} files"
        print(line, note, flush=True)


def select_scans(data: Path, task: str, split: str, max_scans: int) -> tuple[tuple[str, ...], int]:
    """Return the first scans of a split, and how many episodes they have."""
    config = EnvConfig(data=data, task=task, split=split)
    episodes = build_dataset(config, build_task(config)).episodes
    scans = tuple(dict.fromkeys(episode.scan for episode in episodes))[:max_scans]
    return scans, sum(episode.scan in scans for episode in episodes)


def benchmark_vector_env(
    data: Path,
    task: str = "r2r-ce",
    split: str = "train",
    scenes: int = 60,
    steps: int = 1_000_000,
    sensors: tuple[str, ...] = ("rgb", "depth"),
    resolution: tuple[int, int] = (16, 12),
) -> None:
    """Take random actions, in episodes of about 50."""
    name = next(name for name, preset in wayfare.GYMNASIUM_IDS.items() if preset == task)
    scans = select_scans(data, task, split, scenes)[0]
    envs = gymnasium.make_vec(name, SLOTS, data=data, split=split, scenes=scans, sensors=sensors, resolution=resolution)
    monitor = MemoryMonitor(steps)
    rng = np.random.default_rng(0)
    visited = set()
    envs.reset(seed=0)
    while monitor.steps < steps:
        info = envs.step(rng.choice([STOP, FORWARD, LEFT, RIGHT], SLOTS, p=[0.02, 0.68, 0.15, 0.15]))[4]
        visited.update(info["scene_id"])
        monitor.advance(SLOTS)
    envs.close()
    monitor.print_usage(f"after {len(visited)} scenes")


class RandomWalkAgent(BatchAgent):
    """Walks about until it runs out of steps."""

    monitor: MemoryMonitor

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def act(self, slots: np.ndarray, observations: Observations) -> np.ndarray:
        self.monitor.advance(len(slots))
        return self._rng.choice([FORWARD, LEFT, RIGHT], len(slots), p=[0.7, 0.15, 0.15])


def benchmark_evaluate(
    data: Path,
    task: str = "r2r-ce",
    split: str = "train",
    scenes: int = 60,
    steps: int = 1_000_000,
    sensors: tuple[str, ...] = ("rgb", "depth"),
    resolution: tuple[int, int] = (16, 12),
) -> None:
    """Share the steps out between all the episodes of those scenes."""
    scans, episodes = select_scans(data, task, split, scenes)
    RandomWalkAgent.monitor = MemoryMonitor(steps)
    RandomWalkAgent.sensors = sensors
    settings = {"data": data, "task": task, "split": split, "scenes": scans, "resolution": resolution}
    with tempfile.TemporaryDirectory() as out:
        evaluate(
            EvalConfig(agent=RandomWalkAgent, out=Path(out), max_steps=-(-steps // episodes), quiet=True, **settings)
        )
    RandomWalkAgent.monitor.print_usage(f"after {episodes:,} episodes in {len(scans)} scenes")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"vector": benchmark_vector_env, "evaluate": benchmark_evaluate})
