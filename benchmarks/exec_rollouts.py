"""Records rollouts of an unmodified habitat-lab 0.1.7, 0.2.4 or 0.3.x, or measures its `Env.step` rate.

Runs in habitat-lab's own Python (3.8 or later), on habitat-sim or under `wayfare exec`, and does not import Wayfare.
`exec_agreement.py` compares two recordings.

    PYTHON benchmarks/exec_rollouts.py record --data DIR --out real.npz
    wayfare exec -- PYTHON benchmarks/exec_rollouts.py record --data DIR --out exec.npz
    wayfare exec -- PYTHON benchmarks/exec_rollouts.py speed --data DIR --scene scan_large
"""

from __future__ import annotations

import argparse
import gzip
import json
import random
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import habitat
import numpy as np
from habitat.core.dataset import Episode
from habitat.tasks.nav.shortest_path_follower import ShortestPathFollower

POLICIES = ("replay", "random", "follower")
RANDOM_STEP_COUNT = 40
SPLIT_PATH = "datasets/R2R_VLNCE_v1-3_preprocessed/val_unseen/val_unseen"


def create_yacs_config(arguments: argparse.Namespace, size: tuple[int, int] | None) -> habitat.Config:
    """Return the R2R-CE config of habitat-lab 0.1.7. `size` is (width, height), or None for no cameras."""
    config = habitat.get_config()
    config.defrost()
    config.ENVIRONMENT.MAX_EPISODE_STEPS = 500
    config.SIMULATOR.TURN_ANGLE = 15
    config.SIMULATOR.HABITAT_SIM_V0.GPU_DEVICE_ID = arguments.gpu_device_id
    config.SIMULATOR.HABITAT_SIM_V0.ALLOW_SLIDING = not arguments.no_sliding
    config.SIMULATOR.AGENT_0.SENSORS = ["RGB_SENSOR", "DEPTH_SENSOR"] if size else []
    if size:
        for sensor in (config.SIMULATOR.RGB_SENSOR, config.SIMULATOR.DEPTH_SENSOR):
            sensor.WIDTH, sensor.HEIGHT = size
    config.TASK.TYPE = "VLN-v0"
    config.TASK.SENSORS = []
    config.TASK.MEASUREMENTS = ["DISTANCE_TO_GOAL", "SUCCESS", "SPL"]
    config.TASK.SUCCESS.SUCCESS_DISTANCE = 3.0
    config.DATASET.TYPE = "R2RVLN-v1"
    config.DATASET.DATA_PATH = f"{arguments.data / SPLIT_PATH}.json.gz"
    config.DATASET.SCENES_DIR = str(arguments.data / "scene_datasets")
    config.freeze()
    return config


def create_hydra_config(arguments: argparse.Namespace, size: tuple[int, int] | None) -> Mapping:
    """Return the R2R-CE config of habitat-lab 0.2.4 or later. `size` is (width, height), or None for no cameras."""
    config = habitat.get_config("benchmark/nav/vln_r2r.yaml")
    with habitat.config.read_write(config):
        simulator = config.habitat.simulator
        simulator.habitat_sim_v0.gpu_device_id = arguments.gpu_device_id
        simulator.habitat_sim_v0.allow_sliding = not arguments.no_sliding
        if size:
            for sensor in simulator.agents.main_agent.sim_sensors.values():
                sensor.width, sensor.height = size
        else:
            simulator.agents.main_agent.sim_sensors.clear()
        config.habitat.task.lab_sensors.clear()
        config.habitat.task.measurements.success.success_distance = 3.0
        config.habitat.dataset.data_path = f"{arguments.data / SPLIT_PATH}.json.gz"
        config.habitat.dataset.scenes_dir = str(arguments.data / "scene_datasets")
    return config


def create_env(arguments: argparse.Namespace, size: tuple[int, int] | None) -> tuple[habitat.Env, list]:
    """Return an environment and the selected episodes, ordered by scene."""
    if hasattr(habitat, "Config"):
        config = create_yacs_config(arguments, size)
        dataset = habitat.make_dataset(config.DATASET.TYPE, config=config.DATASET)
    else:
        config = create_hydra_config(arguments, size)
        dataset = habitat.make_dataset(config.habitat.dataset.type, config=config.habitat.dataset)
    episodes = [episode for episode in dataset.episodes if arguments.scene in (None, Path(episode.scene_id).stem)]
    episodes = sorted(episodes[: arguments.limit], key=lambda episode: episode.scene_id)
    dataset.episodes = list(episodes)
    return habitat.Env(config, dataset), episodes


def reset_to_episode(env: habitat.Env, episode: Episode) -> dict:
    env.episode_iterator = iter([episode])
    return env.reset()


def generate_actions(env: habitat.Env, policy: str, ground_truth: dict) -> Iterator[int]:
    episode = env.current_episode
    if policy == "replay":
        yield from ground_truth[str(episode.episode_id)]["actions"]
    elif policy == "random":
        yield from random.Random(int(episode.episode_id)).choices((1, 2, 3), (4, 1, 1), k=RANDOM_STEP_COUNT)
        yield 0
    else:
        follower = ShortestPathFollower(env.sim, 0.25, return_one_hot=False)
        while not env.episode_over:
            yield int(follower.get_next_action(episode.goals[0].position))


def record_rollouts(arguments: argparse.Namespace) -> dict[str, np.ndarray]:
    """Return `POLICY/EPISODE/positions` [T + 1, 3] and `POLICY/EPISODE/metrics` (SR, SPL, NE) for each rollout."""
    ground_truth = json.loads(gzip.decompress(Path(f"{arguments.data / SPLIT_PATH}_gt.json.gz").read_bytes()))
    env, episodes = create_env(arguments, None)
    arrays = {}
    with env:
        for episode in episodes:
            for policy in POLICIES:
                reset_to_episode(env, episode)
                positions = [env.sim.get_agent_state().position]
                for action in generate_actions(env, policy, ground_truth):
                    env.step(action)
                    positions.append(env.sim.get_agent_state().position)
                metrics = env.get_metrics()
                prefix = f"{policy}/{episode.episode_id}"
                arrays[f"{prefix}/positions"] = np.array(positions, np.float32)
                arrays[f"{prefix}/metrics"] = np.array([metrics[key] for key in ("success", "spl", "distance_to_goal")])
    return arrays


def record_frames(arguments: argparse.Namespace) -> dict[str, np.ndarray]:
    """Return `rgb` and normalized `depth`, after a turn and a move from the start of each sampled episode."""
    env, episodes = create_env(arguments, (arguments.width, arguments.height))
    observations = []
    with env:
        for index in np.linspace(0, len(episodes) - 1, arguments.frames).astype(int):
            reset_to_episode(env, episodes[index])
            env.step(2)
            # habitat-sim reuses its frame buffers.
            observations.append({name: np.array(frame) for name, frame in env.step(1).items()})
    return {name: np.stack([observation[name] for observation in observations]) for name in ("rgb", "depth")}


def measure_step_rate(arguments: argparse.Namespace) -> float:
    """Return `Env.step` calls per second with RGB-D, over random walks. Resets and the first episode are untimed."""
    env, episodes = create_env(arguments, (arguments.width, arguments.height))
    durations = []
    with env:
        for episode in episodes[:6]:
            reset_to_episode(env, episode)
            start_time = time.perf_counter()
            for action in generate_actions(env, "random", {}):
                env.step(action)
            durations.append(time.perf_counter() - start_time)
    return float((RANDOM_STEP_COUNT + 1) / np.mean(durations[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=("record", "speed"))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default="rollouts.npz")
    parser.add_argument("--scene")
    parser.add_argument("--limit", type=int, help="The number of episodes.")
    parser.add_argument("--frames", type=int, default=8, help="The number of frames to record.")
    parser.add_argument("--width", type=int, default=640)
    parser.add_argument("--height", type=int, default=480)
    parser.add_argument("--no-sliding", action="store_true")
    parser.add_argument("--gpu-device-id", type=int, default=0, help="habitat-sim needs -1 to use Mesa.")
    arguments = parser.parse_args()
    if arguments.mode == "speed":
        print(f"{measure_step_rate(arguments):.1f} steps/s")
    else:
        frames = record_frames(arguments) if arguments.frames else {}
        np.savez_compressed(arguments.out, **frames, **record_rollouts(arguments))


if __name__ == "__main__":
    main()
