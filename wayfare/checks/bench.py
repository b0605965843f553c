"""Times whole environment steps, metrics included, as a Gymnasium user takes them."""

import dataclasses
import itertools
import platform
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from wayfare.actions import STOP
from wayfare.data import GenerateConfig, generate
from wayfare.envs import EnvConfig, NavigationVectorEnv
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError
from wayfare.sim.renderer.cpu import get_thread_count

Backend = Literal["embedded", "habitat"]


@dataclass(frozen=True, kw_only=True)
class BenchConfig:
    """Measure steps a second through the vector environment, replaying the dataset's ground truth."""

    data: Path | None = None
    """The data directory. By default one house is generated, which is lighter than a scan."""
    task: str = "r2r-ce"
    """A task's name. Where it has no ground truth, the expert drives every case."""
    split: str = "val_unseen"
    """The dataset's split."""
    scenes: tuple[str, ...] = ()
    """Use only these scans."""
    cases: tuple[str, ...] = ("640x480", "128x128", "none", "expert")
    """WxH for RGB-D, WxH-depth for depth alone, none for no camera, expert for the expert with no camera."""
    slots: tuple[int, ...] = (32,)
    """The numbers of slots to time each case with."""
    hfov: float = 79
    """The cameras' horizontal field of view in degrees."""
    backends: tuple[Backend, ...] | None = None
    """By default embedded, and habitat too if --habitat-python is given."""
    habitat_python: Path | None = None
    """The interpreter that has habitat-sim."""
    device: str = "cpu"
    """Where the embedded backend renders: cpu, cuda or cuda:N."""
    seconds: float = 5
    """How long to time each case for, after a warm-up."""
    json: bool = False
    """Print JSON in place of a table."""


def describe_hardware(config: BenchConfig) -> dict[str, Any]:
    """Describe the hardware that the figures belong to."""
    hardware = {"platform": platform.platform(), "threads": get_thread_count(), "device": config.device}
    if config.device != "cpu":
        import torch

        hardware["device"] = torch.cuda.get_device_name(config.device)
    return hardware


def run_benchmark(config: BenchConfig) -> Iterator[dict[str, Any]]:
    """Yield one row for each case and number of slots, with every backend's figures, and their ratio if both ran."""
    backends = config.backends or (("embedded", "habitat") if config.habitat_python else ("embedded",))
    if not 0 < config.seconds < np.inf:
        raise InputError(f"seconds must be positive and finite, got {config.seconds}.")
    resolutions = {case: _parse_resolution(case) for case in config.cases}
    with tempfile.TemporaryDirectory() as directory:
        if config.data is None:
            config = dataclasses.replace(config, data=Path(directory))
            selection: dict[str, Any] = {"tasks": (config.task.removesuffix("-internnav"),), "splits": (config.split,)}
            generate(GenerateConfig(out=Path(directory), houses=1, episodes=40, quiet=True, **selection))
        for (case, resolution), slots in itertools.product(resolutions.items(), config.slots):
            row: dict[str, Any] = {"case": case, "slots": slots}
            for backend in backends:
                row[backend] = _measure_case(config, backend, slots, resolution, case)
            if {"embedded", "habitat"} <= set(backends):
                row["ratio"] = row["embedded"]["steps_per_second"] / row["habitat"]["steps_per_second"]
            yield row


def _parse_resolution(case: str) -> tuple[int, int] | None:
    width, _, height = case.removesuffix("-depth").partition("x")
    if width.isdecimal() and height.isdecimal():
        return int(width), int(height)
    if case not in ("none", "expert"):
        raise InputError(f"cases has {case!r}. Each must be a size such as 640x480 or 64x64-depth, none or expert.")
    return None


def _measure_case(
    config: BenchConfig, backend: Backend, slots: int, resolution: tuple[int, int] | None, case: str
) -> dict[str, float]:
    common_fields = {field.name for field in dataclasses.fields(EnvConfig)} & vars(config).keys()
    settings: dict[str, Any] = {name: getattr(config, name) for name in common_fields}
    settings.update(backend=backend, resolution=resolution)
    if backend != "embedded":
        settings["device"] = "cpu"
    probe = EnvConfig(limit=1, **settings)
    action_key = (
        "replay_action"
        if case != "expert" and build_dataset(probe, build_task(probe)).episodes[0].truth
        else "expert_action"
    )

    start = time.perf_counter()
    cameras = ("depth",) if case.endswith("-depth") else ("rgb", "depth")
    env = NavigationVectorEnv(slots, sensors=(action_key, *cameras) if resolution else (action_key,), **settings)
    try:
        env.reset(seed=0)
        open_seconds = time.perf_counter() - start
        # Ending an episode and a first pass pay for compiling, and for reading the scene from disk.
        env.step(np.full(slots, STOP))
        observations = env.reset(seed=0)[0]
        for seconds in (config.seconds / 5, config.seconds):
            steps = 0
            start = time.perf_counter()
            while not steps or time.perf_counter() - start < seconds:
                actions = observations[action_key]
                observations, _, _, _, info = env.step(actions.clip(STOP) if action_key == "expert_action" else actions)
                # A slot's restart takes a call of its own, which is not a step.
                steps += slots - int(info["_steps"].sum()) if "steps" in info else slots
            if hasattr(observations.get("depth"), "cpu"):
                observations["depth"][-1, -1].cpu()  # Waits for the GPU.
            rate = steps / (time.perf_counter() - start)
    finally:
        env.close()
    return {"steps_per_second": rate, "open_seconds": open_seconds}
