"""Steps per CPU second with no camera, with and without `expert_action`, under random moves and under the expert's.

python benchmarks/expert.py --env.data DATA --env.task objectnav --env.split val_mini --env.agent-height 1.5 \
    --env.agent-radius 0.1

The checksum covers every expert action and every distance, so two commits with the same results print the same one.
"""

import itertools
import time
import zlib

import numpy as np
import tyro

from wayfare.actions import FORWARD, RIGHT
from wayfare.envs import BaseEnvironment, EnvConfig, open_environment
from wayfare.envs.builders import build_dataset, build_task


def run_steps(env: BaseEnvironment, slot_count: int, step_count: int, follows_expert: bool) -> tuple[float, int]:
    """Return steps per CPU second, including resets and records, and the checksum."""
    rng = np.random.default_rng(0)
    episodes = itertools.cycle(env.dataset.episodes)
    slots = np.arange(slot_count)
    ended_slots = slots
    checksum = 0
    random_actions = rng.integers(FORWARD, RIGHT + 1, (step_count // slot_count, slot_count))
    start_time = time.process_time()
    for actions in random_actions:
        if len(ended_slots):
            env.reset(ended_slots, list(itertools.islice(episodes, len(ended_slots))))
        labels = env.observe(slots).get("expert_action")
        if labels is not None:
            checksum = zlib.crc32(labels, checksum)
        ended_slots = env.step(slots, labels.clip(0) if follows_expert else actions)
        for slot in ended_slots.tolist():
            checksum = zlib.crc32(env.record(slot).distances, checksum)
    return random_actions.size / (time.process_time() - start_time), checksum


def main(env: EnvConfig, slots: int = 30, steps: int = 15_000) -> None:
    task = build_task(env)
    dataset = build_dataset(env, task)
    cases = {
        "random moves": ((), False),
        "random moves with expert_action": (("expert_action",), False),
        "expert's moves": (("expert_action",), True),
    }
    for label, (sensors, follows_expert) in cases.items():
        with open_environment(task, dataset, slots, sensors, env) as core:
            # The first pass compiles kernels and opens the scenes.
            run_steps(core, slots, steps, follows_expert)
            rate, checksum = run_steps(core, slots, steps, follows_expert)
        print(f"{label:32} {rate:9,.0f} steps/s  checksum {checksum:08x}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
