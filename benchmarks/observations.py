"""The CPU time of one step with each kind of noise and each optional observation. Pass a data directory."""

import sys
import time
from pathlib import Path

import numpy as np

from wayfare.actions import FORWARD, LEFT
from wayfare.envs import EnvConfig, NoiseConfig, open_environment
from wayfare.envs.builders import build_dataset, build_task

SLOT_COUNT = 8
CASES = {
    "no camera": ((), NoiseConfig()),
    "no camera, GPS and compass noise": ((), NoiseConfig(gps=0.1, compass=2)),
    "collided and gps_3d": (("collided", "gps_3d"), NoiseConfig()),
    "topdown_map": (("topdown_map",), NoiseConfig()),
    "depth": (("depth",), NoiseConfig()),
    "depth, with noise": (("depth",), NoiseConfig(depth=1)),
    "semantic": (("semantic",), NoiseConfig()),
    "category": (("category",), NoiseConfig()),
}


def measure_step_time(data: Path, sensors: tuple[str, ...], noise: NoiseConfig) -> float:
    """Return the CPU seconds per step of one slot, after a warm-up pass over the same poses."""
    config = EnvConfig(data=data, scenes=("scan_small",), noise=noise)
    task = build_task(config)
    dataset = build_dataset(config, task)
    slots = np.arange(SLOT_COUNT)
    actions = [np.full(SLOT_COUNT, action) for action in [FORWARD, FORWARD, LEFT] * 10]
    durations = []
    with open_environment(task, dataset, SLOT_COUNT, sensors, config) as env:
        for _ in range(4):
            env.reset(slots, dataset.episodes[:SLOT_COUNT])
            start_time = time.process_time()
            for batch in actions:
                env.step(slots, batch)
                env.observe(slots)
            durations.append(time.process_time() - start_time)
    return min(durations[1:]) / len(actions) / SLOT_COUNT


if __name__ == "__main__":
    for name, (sensors, noise) in CASES.items():
        print(f"{name:<36}{measure_step_time(Path(sys.argv[1]), sensors, noise) * 1e6:10.1f} µs")
