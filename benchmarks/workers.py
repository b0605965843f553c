"""Measure how much faster two workers on two cores run `frontier` than one process on one. Linux only.

python benchmarks/workers.py

Each time is a whole command's, by the clock. Two bare processes that each do all of the work show what the two cores
can give at best, which is well under 2 if they are two threads of one core.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tyro

from wayfare.data import GenerateConfig, generate


def main(houses: int = 4, episodes: int = 12, seed: int = 0) -> None:
    """Generate houses with `episodes` ObjectNav episodes each, and time three process layouts."""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        sizes = {"houses": houses, "episodes": episodes, "seed": seed}
        generate(GenerateConfig(out=directory / "data", tasks=("objectnav",), splits=("val_unseen",), **sizes))

        def start_eval(out: str, cores: str, *extra_arguments: str) -> subprocess.Popen:
            command = ["taskset", "-c", cores, sys.executable, "-m", "wayfare", "eval", "--quiet", f"--out={out}"]
            command += ["--task=objectnav", "--agent=frontier", "--perception=truth", "--resolution", "320", "240"]
            return subprocess.Popen(
                [*command, *extra_arguments], cwd=directory, env=environment, stdout=subprocess.DEVNULL
            )

        def time_runs(*runs: tuple[str, ...]) -> float:
            start_time = time.perf_counter()
            statuses = [process.wait() for process in [start_eval(*run) for run in runs]]
            assert not any(statuses), statuses
            return time.perf_counter() - start_time

        # Compiles the kernels and fills the cache of scenes.
        time_runs(("warm", f"{first},{second}", f"--sample={houses}", "--max-steps=30"))
        single_seconds = time_runs(("one", str(first)))
        print(f"one process on one core: {single_seconds:.1f} s", flush=True)
        workers_seconds = time_runs(("two", f"{first},{second}", "--workers=2"))
        print(
            f"two workers on two cores: {workers_seconds:.1f} s, {single_seconds / workers_seconds:.2f} times as fast",
            flush=True,
        )
        independent_seconds = time_runs(("left", str(first)), ("right", str(second)))
        print(
            f"two bare processes, twice the work: {independent_seconds:.1f} s, "
            f"{2 * single_seconds / independent_seconds:.2f} times as fast"
        )
        records = [sorted((directory / out / "records.jsonl").read_bytes().splitlines()) for out in ("one", "two")]
        print(f"the {len(records[0])} records are {'identical' if records[0] == records[1] else 'DIFFERENT'}")


if __name__ == "__main__":
    tyro.cli(main)
