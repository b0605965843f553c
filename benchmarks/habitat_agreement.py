"""Score the same episodes three ways: embedded, on the Habitat backend, and in habitat-lab's own `Env`.

python benchmarks/habitat_agreement.py --data DATA [--no-sliding]    # in a Python that has habitat-lab and Wayfare
"""

import itertools
from pathlib import Path

import habitat
import numpy as np
import tyro

from wayfare.checks.parity import TOLERANCE, compute_metric_difference, run_episodes
from wayfare.envs import EnvConfig
from wayfare.envs.builders import build_dataset, build_task
from wayfare.sim.builders import get_habitat_versions
from wayfare.sim.config import SimulatorConfig
from wayfare.tasks import Record

HABITAT_METRIC_NAMES = {"sr": "success", "spl": "spl", "ne": "distance_to_goal"}


def replay_in_habitat_lab(
    episode_file: Path, data: Path, sliding: bool, records: list[Record]
) -> list[dict[str, float]]:
    """Replay one scene's recorded actions. Both agents are blind, so their actions are the same on every backend."""
    overrides = [
        f"habitat.dataset.data_path={episode_file}",
        f"habitat.dataset.scenes_dir={data}/scene_datasets",
        f"habitat.dataset.content_scenes=[{records[0].episode.scan}]",
        "habitat.simulator.turn_angle=15",
        f"habitat.simulator.habitat_sim_v0.allow_sliding={sliding}",
        "habitat.task.measurements.success.success_distance=3.0",
    ]
    config = habitat.get_config("benchmark/nav/vln_r2r.yaml", overrides)
    scores = []
    with habitat.config.read_write(config):
        config.habitat.simulator.agents.main_agent.sim_sensors = {}
    with habitat.Env(config) as env:
        by_id = {str(episode.episode_id): episode for episode in env.episodes}
        for record in records:
            env.current_episode = by_id[record.episode.id]
            env.reset()
            for action in record.actions.tolist():
                env.step(action)
            assert env.episode_over
            scores.append(
                {name: env.get_metrics()[habitat_name] for name, habitat_name in HABITAT_METRIC_NAMES.items()}
            )
    return scores


def main(data: Path, sliding: bool = True) -> None:
    config = EnvConfig(data=data, sliding=sliding)
    task = build_task(config)
    dataset = build_dataset(config, task)
    episode_file = next(path for path in dataset.files if "_gt" not in path.name)
    print(get_habitat_versions(SimulatorConfig(backend="habitat")))
    for agent in ("replay", "random"):
        runs = {
            name: run_episodes(task, dataset, SimulatorConfig(backend=name), agent) for name in ("embedded", "habitat")
        }
        scores = {name: [record.metrics for record in records] for name, records in runs.items()}
        # With no camera, habitat-lab crashes when it changes scene.
        by_scene = itertools.groupby(runs["embedded"], lambda record: record.episode.scene)
        scores["habitat-lab"] = [
            row for _, records in by_scene for row in replay_in_habitat_lab(episode_file, data, sliding, list(records))
        ]
        for name, rows in scores.items():
            print(
                f"{agent:8}{name:13}",
                *(f"{key} {np.mean([row[key] for row in rows]):.4f}" for key in HABITAT_METRIC_NAMES),
            )
        for first, second in itertools.combinations(scores, 2):
            differences = np.array(list(map(compute_metric_difference, scores[first], scores[second])))
            match_count = (differences <= TOLERANCE).sum()
            print(f"{agent:8}{first} and {second}: {match_count} of {len(differences)}, worst {differences.max():.2g}")


if __name__ == "__main__":
    tyro.cli(main)
