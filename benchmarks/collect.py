"""Measure collecting, labelling, loading and exporting, in generated houses that nothing was tuned on.

    python benchmarks/collect.py [--parts dialog expert goals export loading] [--workers 2]

The houses are kept under --out. Collections are made afresh, so that they can be timed.
"""

import itertools
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import tyro

from wayfare.actions import FORWARD, LEFT, RIGHT
from wayfare.agents.vlm import Lens, Pixel, from_body, to_body
from wayfare.agents.vlm.followers import NavmeshFollower
from wayfare.data import CollectConfig, ExportConfig, GenerateConfig, collect, export_demonstrations, generate
from wayfare.data.demonstrations import Trajectory, read_demonstrations
from wayfare.envs import EnvConfig, Environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.tasks import Episode

Part = Literal["dialog", "expert", "goals", "export", "loading"]
LOOK_DOWN = 30
MAX_TRACKING_ERROR = 0.5


class FollowingCounts(NamedTuple):
    """Counts for one episode, or their sums."""

    episodes: int
    successes: int
    faithful: int
    """Successes in which every goal also led to within `MAX_TRACKING_ERROR` of its labeled position."""
    pointed: int
    """Forward steps towards a pixel."""
    forward: int


def follow_goals(env: Environment, episode: Episode, trajectory: Trajectory, mirrored: bool) -> FollowingCounts:
    """Walk an episode by a trajectory's labels.

    A pixel is taken back through the depth of the frame that it labels, and the vlm agent's navmesh follower goes
    there. At a step with no goal, the body faces as the demonstration did and takes its action.
    """
    task = trajectory.task
    pixel_step_count = 0
    max_error = 0.0
    lens = Lens(task)
    follower = NavmeshFollower(task)
    width = task.sensors[0].camera.width

    def get_pose() -> np.ndarray:
        return env.get_trajectory(0)["pose"][-1]

    def iter_actions() -> Iterator[int]:
        nonlocal pixel_step_count, max_error
        step = 0
        while True:
            [(u, v)], [ahead] = trajectory.pixel_goals([step], LOOK_DOWN)
            if ahead < 0:
                if trajectory.actions[step] not in (LEFT, RIGHT):
                    turns = (
                        math.degrees(math.remainder(trajectory.poses[step, 3] - get_pose()[3], math.tau))
                        / task.body.turn
                    )
                    yield from [LEFT if turns > 0 else RIGHT] * abs(round(turns))
                    yield trajectory.actions[step]
                step += 1
                continue
            depth = trajectory.frames([step], ["depth"], LOOK_DOWN)["depth"][0]
            point = lens.point(Pixel(width - 1 - u if mirrored else u, v), depth, -math.radians(LOOK_DOWN))
            follower.observe({"navmesh": env.navmesh(0), "pose": get_pose()}, None)
            for action in follower.move_toward(to_body(from_body(point, trajectory.poses[step]), get_pose())):
                if action == FORWARD:
                    pixel_step_count += 1
                yield action
                follower.observe({"navmesh": env.navmesh(0), "pose": get_pose()}, action)
            step += ahead
            max_error = max(max_error, math.dist(get_pose()[:3], trajectory.poses[step, :3]))

    env.reset([0], [episode])
    for action in iter_actions():
        if len(env.step([0], [int(action)])):
            break
    record = env.record(0)
    success = int(record.metrics["sr"])
    return FollowingCounts(
        1,
        success,
        success if max_error < MAX_TRACKING_ERROR else 0,
        pixel_step_count,
        int((record.actions == FORWARD).sum()),
    )


def follow_collection(config: EnvConfig, directory: Path, count: int, mirrored: bool = False) -> FollowingCounts:
    """Label some of a collection's routes for a config's cameras, and follow them."""
    task = build_task(config)
    dataset = build_dataset(config, task)
    episodes = {item.key: item for item in dataset.episodes}
    distinct = list({item.poses.tobytes(): item for item in read_demonstrations(directory, task)}.values())
    selected = distinct[:: max(len(distinct) // count, 1)][:count]
    with Environment(task, dataset, 1, ()) as env:
        sums = np.sum([follow_goals(env, episodes[item.key], item, mirrored) for item in selected], 0)
    return FollowingCounts(*sums.tolist())


def measure_time[T](work: Callable[[], T]) -> tuple[T, float, float]:
    """Return the result of `work`, its wall-clock seconds and its CPU seconds."""
    wall_seconds = time.perf_counter()
    cpu_seconds = sum(os.times()[:4])
    return work(), time.perf_counter() - wall_seconds, sum(os.times()[:4]) - cpu_seconds


def sum_file_sizes(directory: Path, pattern: str = "*") -> int:
    return sum(path.stat().st_size for path in directory.rglob(pattern) if path.is_file())


class CollectionBenchmark:
    def __init__(self, data: Path, scratch: Path, workers: int | None) -> None:
        self.settings: dict[str, Any] = {"data": data, "split": "val_unseen"}
        self.scratch = scratch
        self.workers = workers

    def run_collection(self, name: str, task: str, **settings: Any) -> Path:
        """Collect, unless that has been done, and print the speed and the share that is kept."""
        if not (out := self.scratch / name).exists():
            settings |= self.settings | {"task": task, "quiet": True}
            # Compiled code is loaded, and the scenes cached, before the clock starts.
            collect(CollectConfig(out=self.scratch / f"warm-{name}", **settings | {"sample": 1, "max_steps": 60}))
            result, wall_seconds, cpu_seconds = measure_time(
                lambda: collect(CollectConfig(out=out, workers=self.workers, **settings))
            )
            means = result["metrics"]
            steps = result["metrics"]["steps"] * result["episodes"]
            question_means = {
                key[10:]: round(mean, 2) for key, mean in means.items() if key.startswith("questions_") and mean
            }
            print(
                f"{name}: kept {result['demonstrations']} of {result['episodes']}; "
                f"{steps / wall_seconds:,.0f} steps/s, "
                f"{steps / cpu_seconds:,.0f} a CPU second; "
                f"{means['steps']:.0f} steps and SPL {means['spl']:.2f} an episode",
                *filter(None, (question_means, result.get("usage"))),
            )
        return out

    def measure_dialog(self) -> None:
        trajectories = read_demonstrations(self.run_collection("iign", "iign", sample=60))
        confirmed = sum(item.dialog[-1].answer.startswith("Yes") for item in trajectories)
        print(f"  {confirmed} of {len(trajectories)} end with the oracle's yes")
        self.run_collection("iign-no-dialog", "iign", sample=20, dialog_budget=0)
        self.run_collection("objectnav", "objectnav", sample=20)

    def measure_expert(self) -> None:
        for task in ("r2r-ce", "rxr-ce"):
            self.run_collection(task, task)

    def measure_goals(self) -> None:
        for task, sample, resolutions in (
            ("iign", 60, (None, (160, 120), (64, 48))),
            ("objectnav", 20, (None,)),
            ("r2r-ce", None, (None,)),
            ("rxr-ce", None, (None,)),
        ):
            directory = self.run_collection(task, task, sample=sample)
            for resolution, mirrored in [*((item, False) for item in resolutions), (resolutions[-1], True)]:
                config = EnvConfig(task=task, resolution=resolution, **self.settings)
                counts = follow_collection(config, directory, 60, mirrored)
                name = f"{task} at {resolution or 'its own size'}{', mirrored as a control' if mirrored else ''}"
                print(
                    f"pixel goals, {name}: {counts.successes} of {counts.episodes} succeed, {counts.faithful} on track "
                    f"throughout; {counts.pointed / counts.forward:.0%} of forward steps are to a pixel"
                )

    def measure_export(self) -> None:
        directory = self.run_collection("iign-few", "iign", sample=3)
        config = ExportConfig(collection=directory, out=self.scratch / "traj_data", quiet=True)
        counts, wall_seconds, cpu_seconds = measure_time(lambda: export_demonstrations(config))
        errors = []
        for rendered, stored in zip(read_demonstrations(directory), read_demonstrations(config.out), strict=True):
            assert (rendered.key, rendered.instruction, rendered.dialog) == (
                stored.key,
                stored.instruction,
                stored.dialog,
            )
            for one, other in zip(
                *((item.actions, item.poses, *item.pixel_goals()) for item in (rendered, stored)), strict=True
            ):
                assert np.array_equal(one, other)
            one, other = (item.frames(np.s_[::10], ("rgb", "depth")) for item in (rendered, stored))
            errors.append(
                [np.abs(one["rgb"] - other["rgb"].astype(int)).mean(), np.abs(one["depth"] - other["depth"]).max()]
            )
        color, depth = np.max(errors, 0)
        records = sum_file_sizes(directory, "records.jsonl")
        image_bytes = sum_file_sizes(config.out, "*.jpg")
        print(
            f"export: {counts['steps'] / wall_seconds:.0f} steps/s, "
            f"{counts['steps'] / cpu_seconds:.0f} a CPU second; same labels; "
            f"colour off by {color:.1f} of 255 on average, depth by {10_000 * depth:.1f} mm at most\n"
            f"  records {records / counts['steps']:.0f} bytes a step: {records / image_bytes:.3%} of the JPEGs, "
            f"{records / sum_file_sizes(config.out):.3%} of the export"
        )

    def measure_loading(self) -> None:
        from wayfare.data.demonstrations.dataset import FrameDataset

        dataset = FrameDataset(read_demonstrations(self.run_collection("r2r-ce", "r2r-ce")), look_down=LOOK_DOWN)
        indices = list(itertools.chain(*itertools.islice(dataset.batches(32), 20)))
        _, wall_seconds, cpu_seconds = measure_time(lambda: [dataset[index]["action"] for index in indices])
        print(
            f"loading: {len(indices) / wall_seconds:.0f} labelled samples/s, "
            f"{len(indices) / cpu_seconds:.0f} a CPU second"
        )


def main(
    out: Path = Path("runs/collect"),
    parts: tuple[Part, ...] = get_args(Part),
    workers: int | None = None,
    seed: int = 9100,
) -> None:
    tasks = ("iign", "objectnav", "r2r-ce", "rxr-ce")
    data = out / "data"
    generate(
        GenerateConfig(out=data, houses=6, seed=seed, episodes=20, tasks=tasks, splits=("val_unseen",), quiet=True)
    )
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        bench = CollectionBenchmark(data, Path(scratch), workers)
        for part in parts:
            getattr(bench, f"measure_{part}")()


if __name__ == "__main__":
    tyro.cli(main)
