"""Steps per CPU second through each Python API, with no camera and with metrics.

python benchmarks/environments.py --data DATA [--tasks r2r-ce iign r2r] [--slots 1 32 1024]

The expert drives once, which gives the figure "with expert". The same actions are then taken again without it.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tyro

import wayfare
from wayfare.envs import BaseEnvironment, EnvConfig, open_environment
from wayfare.envs.builders import build_dataset, build_task

IDS = {task: name for name, task in wayfare.GYMNASIUM_IDS.items()}
QUESTIONS = {"attribute": "What colour is it?", "route": "Which way should I go?", "check": "Is this the one?"}

Policy = Callable[[BaseEnvironment, np.ndarray], np.ndarray]
"""Takes the core environment and some of its slots."""


def build_single_stepper(settings: dict[str, Any], _: int) -> Callable[[Policy], Iterator[int]]:
    env = gymnasium.make(IDS[settings["task"]], sensors=(), **settings)
    slot = np.arange(1)

    def iter_steps(policy: Policy) -> Iterator[int]:
        env.reset(seed=SEED)
        core = env.unwrapped.core
        while True:
            _, _, terminated, truncated, _ = env.step(policy(core, slot)[0])
            if terminated or truncated:
                env.reset()
            yield 1

    return iter_steps


def build_vector_stepper(settings: dict[str, Any], slots: int) -> Callable[[Policy], Iterator[int]]:
    envs = gymnasium.make_vec(IDS[settings["task"]], slots, sensors=(), **settings)
    all_slots = np.arange(slots)

    def iter_steps(policy: Policy) -> Iterator[int]:
        envs.reset(seed=SEED)
        autoreset_count = 0
        while True:
            info = envs.step(policy(envs.core, all_slots))[4]
            # A slot's restart takes a call of its own, which is not a step.
            yield slots - autoreset_count
            autoreset_count = np.count_nonzero(info["_steps"]) if "steps" in info else 0

    return iter_steps


def build_core_stepper(settings: dict[str, Any], slots: int) -> Callable[[Policy], Iterator[int]]:
    config = EnvConfig(**settings)
    all_slots = np.arange(slots)
    task = build_task(config)
    dataset = build_dataset(config, task)
    env = open_environment(task, dataset, slots, (), config)

    def iter_steps(policy: Policy) -> Iterator[int]:
        order = np.random.default_rng(SEED).permutation(len(dataset.episodes))
        episodes = itertools.cycle([dataset.episodes[index] for index in order])
        ended = all_slots
        while True:
            if len(ended):
                env.reset(ended, list(itertools.islice(episodes, len(ended))))
            env.observe(all_slots)
            ended = env.step(all_slots, policy(env, all_slots))
            for slot in ended.tolist():
                env.record(slot)
            yield slots

    return iter_steps


SEED = 5
STEPPER_BUILDERS = {"make": build_single_stepper, "make_vec": build_vector_stepper, "core": build_core_stepper}


def measure_rate(calls: Iterator[int], count: int) -> float:
    start_time = time.process_time()
    return sum(itertools.islice(calls, count)) / (time.process_time() - start_time)


def benchmark_steps(settings: dict[str, Any], way: str, slots: int, count: int) -> str:
    iter_steps = STEPPER_BUILDERS[way](settings, slots)
    recorded_actions = []

    def record_expert_actions(env: BaseEnvironment, slot_indices: np.ndarray) -> np.ndarray:
        recorded_actions.append(np.maximum(env.expert(slot_indices), 0))
        return recorded_actions[-1]

    def replay_actions() -> float:
        actions = iter(recorded_actions)
        return measure_rate(iter_steps(lambda *_: next(actions)), len(recorded_actions))

    # Enough calls for episodes to end, however many slots there are. The first pass compiles and opens the scenes.
    calls = max(count // slots, 100)
    measure_rate(iter_steps(record_expert_actions), min(calls, 1000))
    recorded_actions.clear()
    with_expert = measure_rate(iter_steps(record_expert_actions), calls)
    return f"{replay_actions():9,.0f} steps/s {with_expert:9,.0f} with expert"


def benchmark_oracle(settings: dict[str, Any], count: int = 200) -> str:
    """Time questions at each tenth of the expert's steps."""
    config = EnvConfig(**settings, dialog_budget=1000)
    task = build_task(config)
    dataset = build_dataset(config, task)
    slot = [0]
    seconds: dict[str, list[float]] = {kind: [] for kind in QUESTIONS}
    with open_environment(task, dataset, 1, (), config) as env:
        for episode in itertools.cycle(dataset.episodes):
            env.reset(slot, [episode])
            while not any(len(env.step(slot, env.expert(slot).clip(0))) for _ in range(10)):
                for kind, question in QUESTIONS.items():
                    start_time = time.process_time()
                    env.step(slot, [wayfare.Ask(question)])
                    env.observe(slot)
                    seconds[kind].append(time.process_time() - start_time)
            if len(seconds["route"]) > count:
                break
    # The slowest twentieth compile kernels and open scenes.
    means = {kind: np.mean(np.sort(durations)[: -len(durations) // 20]) for kind, durations in seconds.items()}
    return ", ".join(f"{1000 * mean:.2f} ms for {kind}" for kind, mean in means.items())


def main(
    data: Path,
    split: str = "val_unseen",
    tasks: tuple[str, ...] = ("r2r-ce", "iign", "r2r"),
    ways: tuple[str, ...] = tuple(STEPPER_BUILDERS),
    slots: tuple[int, ...] = (1, 32, 1024),
    count: int = 10_000,
) -> None:
    """`count` is the least number of steps in a case. `--ways oracle` times the rules' answers."""
    for task, way in itertools.product(tasks, ways):
        settings = {"task": task, "data": data, "split": split}
        if way == "oracle":
            print(f"{task:9} {benchmark_oracle(settings)}")
        for size in {"make": (1,), "oracle": ()}.get(way, slots):
            print(f"{task:9} {way:8} {size:5} slots {benchmark_steps(settings, way, size, count)}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
