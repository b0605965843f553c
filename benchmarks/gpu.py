"""Run every GPU test and benchmark, offline, and write one JSON file.

python benchmarks/gpu.py --out gpu.json [--data DATA --scene scan_large] [--parts render environment]

Without --data, one house is generated, which is lighter than a scan. Models have random weights. It needs the extras
`dev`, `train`, and `cuda12` or `cuda13`. The file is rewritten after each part, and a part that fails gives its error.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wayfare.checks.bench import BenchConfig, run_benchmark
from wayfare.data import GenerateConfig, generate
from wayfare.sim import Camera, Scene, render
from wayfare.train.metrics_logger import read_history

ROOT = Path(__file__).parents[1]
TEST_FILES = [
    "sim/test_render.py",
    "sim/test_cuda.py",
    "train/test_gpu.py",
    "models/test_vlm_local.py",
    "models/test_perception.py",
]
CASES = [
    (640, 480, ("rgb", "depth"), 256),
    (128, 128, ("rgb", "depth"), 1024),
    (64, 64, ("depth",), 4096),
]
"""Width, height, outputs and batch size."""
SECONDS = 3
PPO_STEPS = 200


def run_python(*arguments: object) -> subprocess.CompletedProcess[str]:
    """Run this interpreter in the repository's root, with no access to the model hub."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def run_tests(data: Path, mesh: Path) -> dict[str, Any]:
    """Run the tests that use a CUDA device."""
    paths = [f"tests/{name}" for name in TEST_FILES]
    finished = run_python("-m", "pytest", "-q", "-n", "8", "--tb=short", "-k", "cuda or gpu", *paths)
    result = {"passed": finished.returncode == 0, "summary": finished.stdout.strip().rpartition("\n")[2]}
    return result if result["passed"] else result | {"output": finished.stdout + finished.stderr}


def measure_rendering(data: Path, mesh: Path) -> list[dict[str, Any]]:
    """Time `render` alone, at random poses on the navmesh."""
    scene = Scene.load(mesh)
    rows = []
    for width, height, outputs, count in CASES:
        rng = np.random.default_rng(0)
        yaws = rng.uniform(-np.pi, np.pi, count)
        poses = np.column_stack([scene.navmesh.sample(count, rng) + np.array([0, 1.25, 0]), yaws, np.zeros(count)])
        for seconds in (0, SECONDS):
            frame_count = 0
            start = time.perf_counter()
            while not frame_count or time.perf_counter() - start < seconds:
                render(scene, Camera(width, height, 79), poses, "cuda", outputs=outputs)
                torch.cuda.synchronize()
                frame_count += count
        rate = frame_count / (time.perf_counter() - start)
        rows.append({"size": f"{width}x{height}", "outputs": outputs, "batch": count, "frames_per_second": rate})
    return rows


def measure_environment(data: Path, mesh: Path) -> list[dict[str, Any]]:
    """Time whole steps of the Gymnasium vector environment, metrics included."""
    rows = []
    for width, height, outputs, count in CASES:
        case = f"{width}x{height}" if "rgb" in outputs else f"{width}x{height}-depth"
        settings = {"cases": (case,), "slots": (count,), "seconds": SECONDS}
        rows += run_benchmark(BenchConfig(data=data, scenes=(mesh.stem,), device="cuda", **settings))
    return rows


def measure_ppo(data: Path, mesh: Path) -> dict[str, Any]:
    """Time the PointNav recipe with learning, after its first 40 updates."""
    with tempfile.TemporaryDirectory() as directory:
        episodes = Path(directory, "data")
        generate(
            GenerateConfig(
                out=episodes, scenes=(mesh,), tasks=("pointnav",), splits=("train",), episodes=200, quiet=True
            )
        )
        options = ["--env.data", episodes, "--out", Path(directory, "run"), "--stop-at", PPO_STEPS]
        finished = run_python("-m", "wayfare", "train", "--config", "configs/ppo-pointnav.yaml", *options)
        if finished.returncode:
            raise RuntimeError(finished.stdout + finished.stderr)
        first, *_, last = read_history(Path(directory, "run"))
        config = json.loads(Path(directory, "run", "training.json").read_text())["settings"]
    steps_per_update = config["batch_size"] * config["rollout_steps"] / config["epochs"]
    rate = (last["step"] - first["step"]) * steps_per_update / (last["seconds"] - first["seconds"])
    return {"steps_per_second": rate, "first": first, "last": last}


def measure_vlm(data: Path, mesh: Path) -> list[str]:
    """Time the VLM runtime against `generate`, with a random Qwen2.5-VL-7B."""
    finished = run_python("benchmarks/vlm_speed.py", "qwen7b", "--decisions", 4)
    if finished.returncode:
        raise RuntimeError(finished.stdout + finished.stderr)
    return finished.stdout.splitlines()


PARTS = {
    "tests": run_tests,
    "render": measure_rendering,
    "environment": measure_environment,
    "ppo": measure_ppo,
    "vlm": measure_vlm,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", type=Path, help="a data directory with R2R-CE's val_unseen")
    parser.add_argument("--scene", default="*", help="the scan to measure in; by default the first")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    report: dict[str, Any] = {
        "gpu": torch.cuda.get_device_name(),
        "cpu_count": os.cpu_count(),
        "python": platform.python_version(),
        "torch": torch.__version__,
    }
    failed = False
    with tempfile.TemporaryDirectory() as directory:
        data = (arguments.data or Path(directory)).absolute()
        if arguments.data is None:
            generate(GenerateConfig(out=data, houses=1, tasks=("r2r-ce",), splits=("val_unseen",), quiet=True))
        mesh = min(data.glob(f"scene_datasets/*/*/{arguments.scene}.glb"))
        report["scene"] = mesh.stem
        for name in arguments.parts:
            start = time.perf_counter()
            try:
                result = PARTS[name](data, mesh)
            except Exception:  # The other parts are still worth their time on a borrowed card.
                result = {"passed": False, "output": traceback.format_exc()}
            failed |= isinstance(result, dict) and result.get("passed") is False
            report[name] = {"seconds": time.perf_counter() - start, "result": result}
            arguments.out.write_text(json.dumps(report, indent=2))
            print(name, json.dumps(report[name])[:1500], flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
