"""Time the reading of a split of 150,000 episodes, which is made by repeating a smaller one under new ids.

python benchmarks/large_files.py --data DATA --split train

The peer is the standard library's `json` on the same two files, which is the least that habitat-lab does.
"""

import gzip
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import orjson
import tyro

from wayfare.tasks.layouts import LAYOUTS, find_episode_file, find_ground_truth_file

TIMING_PROGRAM = """
import gzip, json, pathlib, sys, time
import gymnasium, wayfare.envs
from wayfare.tasks import PRESETS, load_dataset

data, file = sys.argv[1], pathlib.Path(sys.argv[2])
start_time, cpu = time.perf_counter(), time.process_time()
result = {}
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
print(f"{{time.perf_counter() - start_time:.1f}} s, {{time.process_time() - cpu:.1f}} s of CPU, peak {{peak}} MB")
"""
LOADERS = {
    "load_dataset": "load_dataset(PRESETS['r2r-ce'], data, 'large', episode_file=file)",
    "make_vec and reset": "gymnasium.make_vec('wayfare/R2R-CE-v0', 32, data=data, episode_file=file, sensors=())"
    ".reset(seed=0)",
    "json.load alone": "[json.load(gzip.open(path)) for path in file.parent.glob('large*.gz')]",
}


def write_large_split(source: Path, directory: Path, count: int) -> Path:
    """Write `large.json.gz` and its ground truth."""
    payload, truths = (
        orjson.loads(gzip.decompress(path.read_bytes())) for path in (source, find_ground_truth_file(source))
    )
    repeated = list(itertools.islice(itertools.cycle(payload["episodes"]), count))
    files = {
        "large": payload | {"episodes": [episode | {"episode_id": index} for index, episode in enumerate(repeated)]},
        "large_gt": {str(index): truths[str(episode["episode_id"])] for index, episode in enumerate(repeated)},
    }
    for name, content in files.items():
        (directory / f"{name}.json.gz").write_bytes(gzip.compress(text := orjson.dumps(content), 1))
        print(f"{name}.json: {len(text) / 1e6:.0f} MB", flush=True)
    return directory / "large.json.gz"


def main(data: Path, split: str = "train", episodes: int = 150_000) -> None:
    with tempfile.TemporaryDirectory() as directory:
        file = write_large_split(find_episode_file(data, LAYOUTS["r2r"], split, ""), Path(directory), episodes)
        for title, code in LOADERS.items():
            print(f"{title}: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", TIMING_PROGRAM.format(code), data, file], check=True)


if __name__ == "__main__":
    tyro.cli(main)
