"""Measure what `wayfare bench` does not: opening a scene, and peak memory.

python benchmarks/engine.py --data DATA --scene scan_large

Each figure comes from a new process. Times leave out importing.
"""

import argparse
import os
import subprocess
import sys
import tempfile

STEPS = """
import resource, sys, time
import gymnasium, wayfare.envs

data, scene, steps = sys.argv[1:]
began = time.perf_counter()
envs = gymnasium.make_vec(
    "wayfare/R2R-CE-v0", 32 if int(steps) else 1, data=data, scenes=[scene], resolution=(640, 480), hfov=79,
    sensors=("rgb", "depth", "replay_action"),
)
observations = envs.reset(seed=0)[0]
opened = time.perf_counter() - began
for _ in range(int(steps)):
    observations = envs.step(observations["replay_action"])[0]
print(f"first frames after {opened:.2f} s, peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--scene", default="scan_large")
    arguments = parser.parse_args()

    def measure(title: str, steps: int = 0, **variables: str) -> None:
        print(f"{title}: ", end="", flush=True)
        command = [sys.executable, "-c", STEPS, arguments.data, arguments.scene, str(steps)]
        subprocess.run(command, env=os.environ | variables, check=True)

    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        measure("Nothing compiled or cached", WAYFARE_CACHE=first, NUMBA_CACHE_DIR=first)
        measure("A new scene", WAYFARE_CACHE=second, NUMBA_CACHE_DIR=first)
        measure("A cached scene", WAYFARE_CACHE=second, NUMBA_CACHE_DIR=first)
        measure("32 slots for 200 steps", 200, WAYFARE_CACHE=second, NUMBA_CACHE_DIR=first)


if __name__ == "__main__":
    main()
