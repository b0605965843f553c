"""Times `wayfare eval` and `wayfare score` on the graph tasks, and the environment alone.

python benchmarks/graphs.py --data DATA [--predictions FILE]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import tyro

from wayfare.envs import EnvConfig, open_environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.sim.graph import ViewpointGraph

SLOTS = 32


def time_command(title: str, *arguments: object) -> None:
    """Run a whole command in a new process, and print its time and its metrics."""
    with tempfile.TemporaryDirectory() as output_directory:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        start_time = time.perf_counter()
        argv = [sys.executable, "-m", "wayfare", *map(str, arguments), "--out", output_directory, "--quiet"]
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = time.perf_counter() - start_time
        result = orjson.loads((Path(output_directory) / "result.json").read_bytes())
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    scores = "  ".join(f"{name} {value:.4f}" for name, value in result["metrics"].items())
    print(
        f"{title:15} {result['episodes']:5} episodes  {cpu_seconds:4.1f} CPU s  {seconds:4.1f} s  {scores}", flush=True
    )


def time_steps(data: Path, sensors: tuple[str, ...]) -> None:
    """Print how fast a trainer can observe, ask the expert and step."""
    config = EnvConfig(task="r2r", data=data)
    dataset = build_dataset(config, task := build_task(config))
    with open_environment(task, dataset, SLOTS, sensors, config) as env:
        count = 0
        start_time = time.process_time()
        for first in range(0, len(dataset.episodes), SLOTS):
            episodes = dataset.episodes[first : first + SLOTS]
            env.reset(np.arange(len(episodes)), episodes)
            while len(slots := env.status["running"].nonzero()[0]):
                env.observe(slots)
                env.step(slots, env.expert(slots))
                count += len(slots)
    print(f"sensors {list(sensors)}: {count / (time.process_time() - start_time):,.0f} steps a CPU second")


def print_graph_sizes(data: Path) -> None:
    """Print the sizes of all graphs in the data directory."""
    graphs = [ViewpointGraph.load(path) for path in sorted(data.glob("connectivity/*_connectivity.json"))]
    lengths = [length for graph in graphs for edges in graph.edges for length in edges.values()]
    count = sum(len(graph.names) for graph in graphs)
    connected_count = sum(np.isfinite(item.distances).all() for item in graphs)
    print(
        f"{len(graphs)} graphs, {connected_count} connected: {count / len(graphs):.0f} viewpoints each, "
        f"{len(lengths) / count:.1f} neighbors per viewpoint, edges of {np.mean(lengths):.2f} m"
    )


def main(data: Path, tasks: tuple[str, ...] = ("r2r", "reverie", "cvdn"), predictions: Path | None = None) -> None:
    """Run val_unseen of some tasks, and score a file of R2R predictions."""
    print_graph_sizes(data)
    time_steps(data, ())
    time_steps(data, ("map", "panorama"))
    for task in tasks:
        for agent in ("expert", "random"):
            time_command(f"{task} {agent}", "eval", "--task", task, "--agent", agent, "--data", data)
    if predictions:
        time_command("r2r score", "score", "--task", "r2r", "--data", data, "--predictions", predictions)


if __name__ == "__main__":
    tyro.cli(main)
