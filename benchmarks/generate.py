"""Measure `wayfare generate`.

python benchmarks/generate.py check    # expert, replay and route lengths over 100 houses of a fresh seed
python benchmarks/generate.py speed    # time a house with the default settings, on one core and on all
python benchmarks/generate.py habitat --python PYTHON    # habitat-lab's loaders, under a Python that has it
"""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

from wayfare.data import GenerateConfig, generate
from wayfare.data.generation.config import CONTINUOUS_TASKS, SPLITS, TASKS, TaskName
from wayfare.data.generation.output import get_episode_path
from wayfare.runs import EvalConfig, evaluate
from wayfare.runs.run_directory import read_records
from wayfare.tasks import PRESETS, Record, load_dataset
from wayfare.tasks.episodes import GroundTruth

LOAD_IN_HABITAT = """
import os
import sys
from habitat.config.default_structured_configs import DatasetConfig
from habitat.datasets import make_dataset
from omegaconf import OmegaConf

scenes, *pairs = sys.argv[1:]
for kind, path in zip(pairs[::2], pairs[1::2]):
    config = OmegaConf.structured(DatasetConfig(type=kind, data_path=path, scenes_dir=scenes))
    dataset = make_dataset(kind, config=config)
    assert all(episode.goals and os.path.isfile(episode.scene_id) for episode in dataset.episodes)
    if kind == "R2RVLN-v1":
        for each in (episode.instruction for episode in dataset.episodes):
            # Its default for `keep` is a string where a tuple was meant, and cuts words before every "s".
            tokens = dataset.instruction_vocab.tokenize_and_index(each.instruction_text, keep=())
            assert tokens == [token for token in each.instruction_tokens if token], each
    print(kind, len(dataset.episodes), "episodes in", len(dataset.scene_ids), "scenes")
"""


def resolve_seed(seed: int | None) -> int:
    seed = secrets.randbelow(10**9) if seed is None else seed
    print(f"seed {seed}")
    return seed


def evaluate_all_splits(data: Path, task: str, agent: str) -> list[Record]:
    """Evaluate an agent on every split, and return its records."""
    records = []
    for split in SPLITS:
        with tempfile.TemporaryDirectory() as out:
            evaluate(EvalConfig(task=task, agent=agent, data=data, split=split, out=Path(out), quiet=True))
            records += read_records(out)
    return records


def check_episodes(houses: int = 100, episodes: int = 4, seed: int | None = None) -> None:
    """Generate a data directory, and evaluate `expert` and `replay` on all of it."""
    with tempfile.TemporaryDirectory() as directory:
        data = Path(directory)
        report = generate(GenerateConfig(out=data, houses=houses, episodes=episodes, seed=resolve_seed(seed)))
        print("notes:", report.notes)
        print(
            "task, episodes, dropped, expert SR, replay SR, replay's maximum error (m), meters walked, geodesic, stairs"
        )
        for task in (*CONTINUOUS_TASKS, "r2r-ce-internnav", "rxr-ce-internnav"):
            expert = evaluate_all_splits(data, task, "expert")
            replay = evaluate_all_splits(data, task, "replay")
            loaded = [episode for split in SPLITS for episode in load_dataset(PRESETS[task], data, split).episodes]
            truths = {(episode.key, episode.start_position): episode.truth for episode in loaded}
            max_error = max(
                compute_max_error(record, truths[record.episode.key, record.episode.start_position])
                for record in replay
            )
            walked = [np.linalg.norm(np.diff(record.poses[:, :3], axis=0), axis=1).sum() for record in expert]
            rates = [np.mean([record.metrics["sr"] for record in records]) for records in (expert, replay)]
            print(
                f"{task:17} {len(expert):5} {report.dropped.get(task, np.nan):7.2%} {rates[0]:.4f} {rates[1]:.4f}",
                f"{max_error:8.1e}  {format_range(walked)}  {format_range([record.distances[0] for record in expert])}",
                f"{np.mean([np.ptp(record.poses[:, 1]) > 1 for record in expert]):4.0%}",
            )


def compute_max_error(record: Record, truth: GroundTruth) -> float:
    """Return the maximum coordinate error of a replay relative to the ground truth's `locations`."""
    return float(np.abs(record.poses[np.r_[True, record.actions == 1], :3] - truth.locations).max())


def format_range(values: list[float]) -> str:
    return f"{np.mean(values):4.1f} ({np.min(values):4.1f} to {np.max(values):4.1f})"


def measure_speed(houses: int = 20, seed: int | None = None, tasks: tuple[TaskName, ...] = TASKS) -> None:
    """Time the default settings. Each run has an empty scene cache, and kernels that are already compiled."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["WAYFARE_CACHE"] = str(Path(directory) / "cache")
        config = GenerateConfig(
            out=Path(directory) / "warm", houses=1, seed=resolve_seed(seed), tasks=tasks, workers=1, quiet=True
        )
        generate(replace(config, seed=config.seed + 1))
        start = time.process_time()
        generate(replace(config, out=Path(directory) / "one", houses=houses))
        print(f"one process: {(time.process_time() - start) / houses:.2f} CPU seconds a house")
        size = sum(path.stat().st_size for path in (Path(directory) / "one").rglob("*"))
        print(f"{size / houses / 1e6:.1f} MB a house")
        start = time.perf_counter()
        command = ["generate", "--out", f"{directory}/all", "--houses", str(houses), "--seed", str(config.seed + 2)]
        subprocess.run([sys.executable, "-m", "wayfare", *command, "--tasks", *tasks], check=True, capture_output=True)
        print(f"the command on {os.cpu_count()} cores: {time.perf_counter() - start:.1f} s for {houses} houses")


def check_habitat_loaders(python: Path, houses: int = 3) -> None:
    """Read generated PointNav, ObjectNav and R2R files with habitat-lab, whose tokeniser must give the same tokens."""
    dataset_types = {"pointnav": "PointNav-v1", "objectnav": "ObjectNav-v1", "r2r-ce": "R2RVLN-v1"}
    with tempfile.TemporaryDirectory() as directory:
        data = Path(directory)
        generate(GenerateConfig(out=data, houses=houses, tasks=tuple(dataset_types)))
        files = [
            argument
            for task, dataset_type in dataset_types.items()
            for s in SPLITS
            for argument in (dataset_type, get_episode_path(data, task, s))
        ]
        subprocess.run([python, "-c", LOAD_IN_HABITAT, data / "scene_datasets", *files], check=True)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict(
        {"check": check_episodes, "speed": measure_speed, "habitat": check_habitat_loaders}
    )
