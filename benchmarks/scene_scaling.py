"""CPU time of one evaluation with no camera, by its number of scenes. Each scene is a copy of `scan_small`'s navmesh.

python benchmarks/scene_scaling.py --data DATA
"""

import gzip
import json
import shutil
import tempfile
import time
from pathlib import Path

import tyro

from wayfare.runs import EvalConfig, evaluate

EPISODE_FILE = Path("datasets/R2R_VLNCE_v1-3_preprocessed/val_unseen/val_unseen.json.gz")
EPISODES_PER_SCENE = 2


def write_dataset(source: Path, destination: Path, scene_count: int) -> None:
    episodes = json.loads(gzip.decompress((source / EPISODE_FILE).read_bytes()))["episodes"]
    templates = [episode for episode in episodes if "scan_small" in episode["scene_id"]][:EPISODES_PER_SCENE]
    copies = []
    for index in range(scene_count):
        directory = destination / f"scene_datasets/mp3d/scan{index}"
        directory.mkdir(parents=True)
        shutil.copy(source / "scene_datasets/mp3d/scan_small/scan_small.navmesh", directory / f"scan{index}.navmesh")
        for template in templates:
            copies.append(template | {"episode_id": len(copies), "scene_id": f"mp3d/scan{index}/scan{index}.glb"})
    (destination / EPISODE_FILE).parent.mkdir(parents=True)
    (destination / EPISODE_FILE).write_bytes(gzip.compress(json.dumps({"episodes": copies}).encode()))


def main(data: Path, scene_counts: tuple[int, ...] = (80, 800)) -> None:
    # The first run compiles kernels.
    for scene_count in (1, *scene_counts):
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            write_dataset(data, directory, scene_count)
            start_time = time.process_time()
            evaluate(EvalConfig(agent="forward", data=directory, out=directory / "run", max_steps=20, quiet=True))
            seconds = time.process_time() - start_time
        print(f"{scene_count:5} scenes: {seconds:6.2f} s, {1000 * seconds / scene_count:.1f} ms a scene", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
