"""Measure the zero-shot agents. Runs are kept under --out, so a repeated command resumes.

python benchmarks/agents.py objectnav   # SR by floor, and vlfm against frontier
python benchmarks/agents.py iign        # SR by budget, MSP, stops at the right category, and vlfm against frontier
python benchmarks/agents.py paraphrase  # IIGN with the oracle's answers reworded
python benchmarks/agents.py ign         # IGN with no questions
python benchmarks/agents.py speed       # CPU time a step, early and late in an episode
python benchmarks/agents.py models      # a few short episodes with real weights
python benchmarks/agents.py pictures IMAGE=NAME ...  # real detections, drawn
"""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tyro
from agents_paraphrase import patch_oracle_paraphrases

from wayfare.actions import STOP
from wayfare.agents import make_agent
from wayfare.data import GenerateConfig, generate
from wayfare.envs import EnvConfig, Environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.language.scene_facts import SceneFacts
from wayfare.models.perception.config import PerceptionConfig
from wayfare.models.perception.loading import load_detector
from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.viz.comparison import compare

SMALL_MODELS = {
    "detector": "facebook/detr-resnet-50",
    "segmenter": "facebook/sam2.1-hiera-tiny",
    "scorer": "HuggingFaceTB/SmolVLM-256M-Instruct",
}


@dataclass(frozen=True)
class BenchmarkConfig:
    """200 episodes per task, in houses that were not used for tuning."""

    out: Path = Path("runs/agents")
    seed: int = 9000
    houses: int = 10

    @property
    def data(self) -> Path:
        tasks = ("objectnav", "iign", "ign")
        data = self.out / "data"
        sizes = {"houses": self.houses, "seed": self.seed, "episodes": 20}
        generate(GenerateConfig(out=data, tasks=tasks, splits=("val_unseen",), workers=1, quiet=True, **sizes))
        return data

    def run_evaluation(self, task: str, agent: str, suffix: str = "", **settings: Any) -> Path:
        """Evaluate, print the metrics, and return the run directory."""
        out = self.out / f"{task}-{agent}{suffix}"
        settings = {"perception": "truth"} | settings
        result = evaluate(EvalConfig(task=task, agent=agent, data=self.data, out=out, quiet=True, **settings))
        print(f"{out.name}: {result['episodes']} episodes; SR by budget {result.get('sr_by_budget', '-')}")
        for name in ("sr", "spl", "msp", "steps", "ne"):
            if name in result["metrics"]:
                print(
                    f"  {name} {result['metrics'][name]:.3f} {np.round(result['intervals'][name] or [], 3)}", flush=True
                )
        return out


def print_differences(a: Path, b: Path) -> None:
    for name in ("sr", "spl"):
        difference = compare(a, b).metrics[name]
        print(
            f"{b.name} less {a.name}: {name} {difference.change:+.3f} {np.round(difference.interval or [], 3)}",
            flush=True,
        )


def measure_objectnav(bench: BenchmarkConfig) -> None:
    """Score both agents, grouped by whether a goal is on the start's floor."""
    config = EnvConfig(task="objectnav", data=bench.data)
    episodes = build_dataset(config, build_task(config)).episodes
    same_floor_keys = {
        episode.key
        for episode in episodes
        if np.abs(np.array(episode.goals)[:, 1] - episode.start_position[1]).min() < 0.5
    }
    run_directories = []
    for agent in ("frontier", "vlfm"):
        run_directories.append(bench.run_evaluation("objectnav", agent))
        groups = defaultdict(list)
        for record in read_records(run_directories[-1]):
            groups["start" if record.episode.key in same_floor_keys else "other"].append(record.metrics["sr"])
        print(
            *(f"  {name} floor: {sum(successes):.0f} of {len(successes)}" for name, successes in groups.items()),
            flush=True,
        )
    print_differences(*run_directories)


def measure_iign(bench: BenchmarkConfig) -> None:
    """Sweep the budget for frontier, and compare vlfm with it at five questions."""
    frontier = bench.run_evaluation("iign", "frontier", msp=True)
    config = EnvConfig(task="iign", data=bench.data)
    facts = {
        scan: SceneFacts.load(directory)
        for scan, directory in build_dataset(config, build_task(config)).summary_folders.items()
    }
    stops = []
    for record in read_records(frontier / "budget_0"):
        base_position = record.poses[-1, :3]
        objects = facts[record.episode.scan].objects.values()
        boxes = (
            np.array(
                [scene_object.bounds for scene_object in objects if scene_object.category == record.episode.category]
            )
            - base_position
        )
        horizontal_distances = np.linalg.norm(np.maximum(boxes[:, 0], -boxes[:, 1]).clip(min=0)[:, ::2], axis=1)
        stops.append(
            record.actions[-1] == STOP and ((horizontal_distances < 1) & (np.abs(boxes[:, 0, 1] - 0.9) < 1.3)).any()
        )
    print(f"  with no questions, stops within 1 m of one of the category: {np.mean(stops):.3f}", flush=True)
    print_differences(frontier, bench.run_evaluation("iign", "vlfm"))


def measure_paraphrase(bench: BenchmarkConfig) -> None:
    """Compare frontier on the oracle's own words and on reworded ones."""
    with patch_oracle_paraphrases():
        reworded = bench.run_evaluation("iign", "frontier", "-paraphrased")
    print_differences(bench.run_evaluation("iign", "frontier", msp=True), reworded)


def measure_ign(bench: BenchmarkConfig) -> None:
    """Score frontier on descriptions alone."""
    bench.run_evaluation("ign", "frontier", dialog_budget=0)


def measure_speed(bench: BenchmarkConfig) -> None:
    """Time each agent per 640x480 frame, while it searches for a category that no house contains."""
    config = EnvConfig(task="iign", data=bench.data, dialog_budget=0)
    task = build_task(config)
    dataset = build_dataset(config, task)
    for name in ("frontier", "vlfm"):
        agent = make_agent(name, perception=PerceptionConfig(perception="truth"))
        slots = np.array([0])
        times = []
        agent.start(task)
        with Environment(task, dataset, 1, agent.sensors) as env:
            # The first episode compiles, and is left out.
            for index, episode in enumerate([dataset.episodes[0], *dataset.episodes[::20]]):
                env.reset(slots, [replace(episode, instruction="Search for the canoe.")])
                agent.reset(0, 0)
                while env.status["running"][0]:
                    observations = env.observe(slots)
                    start_time = time.thread_time()
                    (choice,) = agent.act(slots, observations)
                    if index > 0:
                        times.append((env.status["steps"][0], 1000 * (time.thread_time() - start_time)))
                    env.step(slots, [getattr(choice, "action", choice)])
        steps, ms = np.array(times).T
        print(f"{name}: {ms.mean():.2f} ms an action; 99th percentile {np.percentile(ms, 99):.1f}, most {ms.max():.1f}")
        for low, high in ((25, 75), (225, 275), (450, 500)):
            selected = ms[(steps >= low) & (steps < high)]
            print(
                f"  steps {low} to {high}: mean {selected.mean():.2f}, "
                f"median {np.median(selected):.2f} ({len(selected)})"
            )


def measure_models(bench: BenchmarkConfig, count: int = 2, max_steps: int = 30, every: int = 3) -> None:
    """Run both agents with real weights, on the shortest ObjectNav episodes whose goals DETR has a class for."""
    config = EnvConfig(task="objectnav", data=bench.data)
    detectable_categories = ("bed", "sofa", "chair", "toilet", "plant")
    episodes = [
        candidate
        for candidate in build_dataset(config, build_task(config)).episodes
        if candidate.category in detectable_categories
    ]
    selected = sorted(
        episodes, key=lambda episode: np.linalg.norm(np.subtract(episode.goals, episode.start_position), axis=1).min()
    )[:count]
    settings = SMALL_MODELS | {"perception": "models", "max_steps": max_steps, "perceive_every": every}
    settings["episodes"] = tuple(episode.key for episode in selected)
    print_differences(
        *(bench.run_evaluation("objectnav", agent, "-models", **settings) for agent in ("frontier", "vlfm"))
    )


def draw_detections(image_queries: list[str], /, out: Path = Path("detections.png")) -> None:
    """Draw what DETR and SAM 2.1 find, given pairs such as room.png=bed."""
    detector = load_detector(PerceptionConfig(**SMALL_MODELS))
    tiles = []
    for path, name in (item.rsplit("=", 1) for item in image_queries):
        image = cv2.imread(path)
        (detections,) = detector.detect_objects([image[..., ::-1].copy()], [name])
        tile = cv2.resize(image, (400, 300))
        for item in detections:
            mask = cv2.resize(item.mask.astype(np.uint8), (400, 300)) > 0
            tile[mask] = tile[mask] // 2 + (127, 0, 127)
        print(path, name, [round(item.score, 2) for item in detections])
        tiles.append(cv2.putText(tile, name, (8, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2))
    cv2.imwrite(str(out), np.hstack(tiles))


if __name__ == "__main__":
    commands = {
        "objectnav": measure_objectnav,
        "iign": measure_iign,
        "paraphrase": measure_paraphrase,
        "ign": measure_ign,
        "speed": measure_speed,
        "models": measure_models,
        "pictures": draw_detections,
    }
    tyro.extras.subcommand_cli_from_dict(commands, config=(tyro.conf.OmitArgPrefixes,))
