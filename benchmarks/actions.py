"""Measure a chunk of four actions against one step, the plain step, and saving and restoring a state.

python benchmarks/actions.py --data DATA --scene scan_large

Times are CPU times. To compare the plain step with another version, run this file with `--plain-only` and that
version's source in PYTHONPATH.
"""

import argparse
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import gymnasium
import numpy as np

from wayfare.actions import FORWARD, LEFT, RIGHT
from wayfare.envs import Environment
from wayfare.tasks import PRESETS, Task, load_dataset

TASK = replace(PRESETS["r2r-ce"], max_steps=100_000)


def measure_microseconds(function: Callable[[], object], call_count: int) -> float:
    """Return the CPU time of a call, in the fastest of seven repetitions."""
    durations = []
    for _ in range(7):
        start = time.process_time()
        for _ in range(call_count):
            function()
        durations.append(time.process_time() - start)
    return min(durations) / call_count * 1e6


@contextlib.contextmanager
def open_started_environment(
    arguments: argparse.Namespace, task: Task, slot_count: int, sensors: tuple[str, ...]
) -> Iterator[Environment]:
    dataset = load_dataset(task, arguments.data, "val_unseen", scenes=[arguments.scene])
    with Environment(task, dataset, slot_count, sensors) as env:
        env.reset(np.arange(slot_count), dataset.episodes[:slot_count])
        yield env


def sample_actions(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).choice([FORWARD, FORWARD, LEFT, RIGHT], shape)


def measure_plain_step(arguments: argparse.Namespace, slot_count: int) -> None:
    slots = np.arange(slot_count)
    with open_started_environment(arguments, TASK, slot_count, ()) as env:
        batches = iter(sample_actions(14_000, slot_count))
        core_time = measure_microseconds(lambda: (env.step(slots, next(batches)), env.observe(slots)), 2000)
    options = {"data": arguments.data, "scenes": [arguments.scene], "sensors": (), "task": TASK}
    envs = gymnasium.make_vec("wayfare/R2R-CE-v0", slot_count, **options)
    envs.reset(seed=0)
    batches = iter(sample_actions(14_000, slot_count))
    gym_time = measure_microseconds(lambda: envs.step(next(batches)), 2000)
    envs.close()
    print(f"Plain step, no camera, {slot_count} slots: {core_time:.1f} us, or {gym_time:.1f} us through Gymnasium")


def measure_chunk(arguments: argparse.Namespace, task: Task, slot_count: int) -> None:
    """Both variants end at the same poses, and so render the same frames. Only a single step's last action is timed."""
    slots = np.arange(slot_count)
    chunks = sample_actions(400 // slot_count, slot_count, 4)
    with open_started_environment(arguments, task, slot_count, ("rgb", "depth")) as env:
        start_states = env.get_state(slots)

        def run_chunks(is_chunked: bool) -> float:
            env.set_state(slots, start_states)
            duration = 0.0
            for batch in chunks:
                if not is_chunked:
                    env.step(slots, batch[:, :3])
                actions = (batch if is_chunked else batch[:, 3]).tolist()
                start = time.process_time()
                env.step(slots, actions)
                env.observe(slots)
                duration += time.process_time() - start
            return duration / len(chunks) * 1e6

        step_time, chunk_time = np.min([(run_chunks(False), run_chunks(True)) for _ in range(4)], axis=0)
    camera = task.sensors[0].camera
    print(
        f"RGB-D at {camera.width}x{camera.height}, {slot_count} slots: step {step_time:.0f} us, "
        f"chunk of four {chunk_time:.0f} us, ratio {chunk_time / step_time:.2f}"
    )


def measure_state(arguments: argparse.Namespace) -> None:
    with open_started_environment(arguments, TASK, 1, ()) as env:
        env.step([0], sample_actions(1, 100))
        states = env.get_state([0])
        save_time = measure_microseconds(lambda: env.get_state([0]), 200)
        restore_time = measure_microseconds(lambda: env.set_state([0], states), 200)
    print(f"After 100 actions: get_state {save_time:.0f} us, set_state {restore_time:.0f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--scene", default="scan_large")
    parser.add_argument("--plain-only", action="store_true")
    arguments = parser.parse_args()
    for slot_count in (1, 32):
        measure_plain_step(arguments, slot_count)
    if arguments.plain_only:
        return
    for task in (TASK.with_camera(width=64, height=64), TASK, TASK.with_camera(width=640, height=480)):
        for slot_count in (1, 16):
            measure_chunk(arguments, task, slot_count)
    measure_state(arguments)


if __name__ == "__main__":
    main()
