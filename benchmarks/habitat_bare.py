"""Find plain habitat-sim's best RGB-D speed, over numbers of processes and of llvmpipe's threads.

PYTHON benchmarks/habitat_bare.py --data DATA    # PYTHON has habitat-sim, and needs no Wayfare

The steps are spread evenly over a scene's R2R-CE ground truth, with the cameras of `wayfare bench`. Every process takes
the same ones and waits for no other, and there are no metrics. Each setting gets a short trial, and the best a longer
run. On a busy machine only the CPU time means anything.
"""

from __future__ import annotations

import argparse
import contextlib
import gzip
import json
import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

os.environ.update(HABITAT_SIM_LOG="quiet", MAGNUM_LOG="quiet")

import habitat_sim
import numpy as np
from habitat_sim.agent import ActionSpec, ActuationSpec

OUTPUTS = ("COLOR", "DEPTH")
MOVES = {1: ("move_forward", 0.25), 2: ("turn_left", 15), 3: ("turn_right", 15)}

Step = tuple[list[float], list[float], list[int]]
"""An episode's start position and rotation, and its actions up to the one that is timed."""

simulator: Any = None


def sample_steps(options: argparse.Namespace, count: int) -> list[Step]:
    (truth_file,) = options.data.glob(f"datasets/R2R_VLNCE*/{options.split}/{options.split}_gt.json.gz")
    truth, episode_file = (
        json.loads(gzip.decompress(path.read_bytes()))
        for path in (truth_file, truth_file.with_name(f"{options.split}.json.gz"))
    )
    steps = [
        (episode["start_position"], episode["start_rotation"], actions[:step_count])
        for episode in episode_file["episodes"]
        if Path(episode["scene_id"]).stem == options.scene
        for actions in [truth[str(episode["episode_id"])]["actions"]]
        for step_count in range(1, len(actions))
    ]
    return [steps[(2 * index + 1) * len(steps) // (2 * count)] for index in range(count)]


def open_simulator(options: argparse.Namespace, threads: int) -> None:
    global simulator
    os.environ["LP_NUM_THREADS"] = str(threads)
    config = habitat_sim.SimulatorConfiguration()
    config.scene_id = str(options.data / "scene_datasets/mp3d" / options.scene / f"{options.scene}.glb")
    config.gpu_device_id = options.gpu
    config.load_semantic_mesh = False
    specs = []
    for size in options.sizes:
        for output in OUTPUTS:
            spec = habitat_sim.CameraSensorSpec()
            spec.uuid = size + output
            spec.sensor_type = getattr(habitat_sim.SensorType, output)
            spec.resolution = [int(side) for side in reversed(size.split("x"))]
            spec.position = np.float32([0, 1.25, 0])
            spec.hfov = 79
            specs.append(spec)
    actions = {key: ActionSpec(name, ActuationSpec(amount)) for key, (name, amount) in MOVES.items()}
    agent = habitat_sim.AgentConfiguration(sensor_specifications=specs, action_space=actions)
    simulator = habitat_sim.Simulator(habitat_sim.Configuration(config, [agent]))
    simulator.get_sensor_observations()  # llvmpipe compiles its shaders at the first frame.


def time_steps(size: str, steps: list[Step]) -> np.ndarray:
    """Return the mean wall-clock and CPU seconds per step."""
    agent = simulator.get_agent(0)
    cameras = [simulator._sensors[size + output] for output in OUTPUTS]
    elapsed = np.zeros(2)
    for position, rotation, actions in steps:
        agent.set_state(habitat_sim.AgentState(np.float32(position), rotation))
        for action in actions[:-1]:
            agent.act(action)
        elapsed -= time.perf_counter(), time.process_time()
        # This is `Simulator.step`, for one size's cameras and with no physics.
        agent.act(actions[-1])
        for camera in cameras:
            camera.draw_observation()
        for camera in cameras:
            camera.get_observation()
        elapsed += time.perf_counter(), time.process_time()
    return elapsed / len(steps)


@contextlib.contextmanager
def open_workers(options: argparse.Namespace, processes: int, threads: int) -> Iterator[list[ProcessPoolExecutor]]:
    with contextlib.ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        workers = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in range(processes)]
        for future in [worker.submit(open_simulator, options, threads) for worker in workers]:
            future.result()
        yield workers


def measure_throughput(
    label: str, workers: list[ProcessPoolExecutor], threads: int, size: str, steps: list[Step]
) -> float:
    """Print and return steps a second, over all the workers."""
    timings = [worker.submit(time_steps, size, steps) for worker in workers]
    wall, cpu = np.transpose([timing.result() for timing in timings])
    rate = float((1 / wall).sum())
    setting = f"{len(workers)} processes, LP_NUM_THREADS={threads}"
    print(f"{label:6}{size:9}{setting}: {rate:7.1f} steps/s, {1000 * cpu.mean():6.1f} CPU ms a step", flush=True)
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", default="val_unseen")
    parser.add_argument("--scene", default="scan_large")
    parser.add_argument("--sizes", nargs="+", default=["640x480", "128x128"])
    parser.add_argument("--processes", nargs="+", type=int, default=[1, 2, 3], help="the default suits two cores")
    parser.add_argument("--threads", nargs="+", type=int, default=[0, 1, 2], help="with 0, the calling thread renders")
    parser.add_argument("--gpu", type=int, default=-1, help="a CUDA device, or -1 for EGL's first")
    parser.add_argument("--trial-steps", type=int, default=10, help="for each process and setting")
    parser.add_argument("--steps", type=int, default=64, help="for each process, with the best setting")
    options = parser.parse_args()

    trial = sample_steps(options, options.trial_steps)
    rates = {size: {} for size in options.sizes}
    for threads in options.threads:
        with open_workers(options, max(options.processes), threads) as workers:
            for size in options.sizes:
                for count in options.processes:
                    rates[size][count, threads] = measure_throughput("trial", workers[:count], threads, size, trial)
    for size, by_setting in rates.items():
        count, threads = max(by_setting, key=by_setting.get)
        with open_workers(options, count, threads) as workers:
            measure_throughput("best", workers, threads, size, sample_steps(options, options.steps))


if __name__ == "__main__":
    main()
