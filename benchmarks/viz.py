"""Measure videos and reports. DATA is a data folder with R2R-CE episodes, such as the one with scan_large.

python benchmarks/viz.py videos --data DATA  # frames a second with a 640×480 view
python benchmarks/viz.py memory --data DATA  # peak memory, for a short episode and a long one
python benchmarks/viz.py growth --data DATA  # the cost of an episode, and of a frame, at one size and at ten times it
python benchmarks/viz.py report --data DATA  # building and opening a report; needs playwright and chromium
"""

import dataclasses
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from wayfare.actions import FORWARD, LEFT
from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.tasks import Record
from wayfare.viz import compare, write_report, write_videos
from wayfare.viz.overlays import OverlayState
from wayfare.viz.scene_context import RunContext
from wayfare.viz.topdown import TopDownMap

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


class Wanderer:
    """Walks about until it runs out of steps."""

    sensors = ()

    def seed(self, number: int) -> None:
        self._rng = np.random.default_rng(number)

    def act(self, observation: dict[str, Any]) -> int:
        return FORWARD if self._rng.random() < 0.7 else LEFT


@contextmanager
def run_of(data: Path, **settings: Any) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"agent": "expert", "task": "r2r-ce-internnav"} | settings
        evaluate(EvalConfig(data=data, out=Path(folder), quiet=True, **settings))
        yield Path(folder)


def command(*arguments: object) -> str:
    """Run `wayfare`, and say what it took. Peak memory is that of its largest process, ffmpeg included."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "wayfare", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss / 1024:.0f} MB"


def videos(data: Path, episodes: int = 16) -> None:
    """Only poses count as frames: the repeats that hold the last one do not."""
    with run_of(data, limit=episodes) as run:
        write_videos(run, limit=1, quiet=True)
        frames = sum(len(record.poses) for record in read_records(run))
        before, began = os.times(), time.perf_counter()
        paths = write_videos(run, overwrite=True, quiet=True)
        seconds, cpu = time.perf_counter() - began, np.subtract(os.times(), before)
        print(f"{frames} frames at {frames / seconds:.0f} frames/s, {1000 * cpu[:4].sum() / frames:.1f} ms of CPU each")
        print(f"{cpu[2:4].sum() / cpu[:4].sum():.0%} of that is ffmpeg")
        print(f"{sum(path.stat().st_size for path in paths) / frames / 1000:.0f} kB a frame")


def memory(data: Path, scene: str = "scan_small", lengths: tuple[int, ...] = (200, 2000)) -> None:
    """A scene is mapped from disk and counts as it comes into view, so a large one would hide the answer."""
    for number, steps in enumerate((lengths[0], *lengths)):
        with run_of(data, agent=Wanderer, scenes=(scene,), limit=1, max_steps=steps) as run:
            taken = command("video", run, "--quiet")
        if number:  # The first only fills the caches.
            print(f"{steps} steps: {taken}")


def repeat(run: Path, records: list[Record], episodes: int) -> None:
    """Fill a run with copies of some records, under new ids."""
    with (run / "records.jsonl").open("wb") as file:
        for number, record in zip(range(episodes), itertools.cycle(records)):
            text = f"{number}: " + "Walk past the sofa, turn left into the hallway and wait by the stairs. " * 4
            episode = dataclasses.replace(record.episode, id=str(number), route=str(number // 3), instruction=text)
            file.write(dataclasses.replace(record, episode=episode).to_json() + b"\n")


def cpu_ms(work: Callable[..., object], *arguments: Any, **options: Any) -> float:
    """Return the milliseconds of CPU that this process spends, which leaves out ffmpeg."""
    began = time.process_time()
    work(*arguments, **options)
    return 1000 * (time.process_time() - began)


def growth(data: Path, task: str = "r2r-ce", episodes: int = 1839, steps: int = 500) -> None:
    """The usual sizes are R2R-CE's val_unseen and its step limit. Frames are timed at the end of a walk."""
    with run_of(data, task=task, limit=20) as run:
        records = list(read_records(run))
        write_report(run, quiet=True)
        write_videos(run, limit=1, quiet=True)
        for count in (episodes, 10 * episodes):
            repeat(run, records, count)
            reported, compared = cpu_ms(write_report, run, quiet=True) / count, cpu_ms(compare, run, run) / count
            first = cpu_ms(write_videos, run, limit=1, overwrite=True, quiet=True)
            print(f"{count} episodes: {reported:.3f} ms each to report, {compared:.3f} to compare; a video {first:.0f}")
    for length in (steps, 10 * steps):
        with run_of(data, task=task, agent=Wanderer, limit=1, max_steps=length) as run:
            record = next(read_records(run))
            top_down, layers = (
                TopDownMap(RunContext(run).get_scene_context(record), record, (600, 450), 90, 3),
                OverlayState(record.poses[0]),
            )
            spent = [cpu_ms(top_down.render, index, layers) for index in range(length - 50, length)]
            print(f"{length} steps: {np.median(spent):.2f} ms for a frame's map")


def report(data: Path, episodes: int = 11_000, steps: int | None = None) -> None:
    """Real records are repeated under new ids. With `steps`, each has that many; else they are the expert's."""
    from playwright.sync_api import sync_playwright

    with run_of(data, **({"agent": Wanderer, "max_steps": steps} if steps else {})) as run:
        records = list(read_records(run))
        command("report", run, "--quiet")
        repeat(run, records, episodes)
        length = np.mean([len(record.actions) for record in records])
        print(f"{episodes} episodes of {length:.0f} actions: built in {command('report', run, '--quiet')}")
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS).new_page()
            tools = page.context.new_cdp_session(page)
            tools.send("Performance.enable")
            began = time.perf_counter()
            page.goto((run / "report/index.html").as_uri())
            page.wait_for_selector("#rows tr")
            seconds = time.perf_counter() - began
            cpu = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
            print(f"opened in {seconds:.2f} s ({cpu['ProcessTime']:.2f} s of the page's CPU)")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"videos": videos, "memory": memory, "growth": growth, "report": report})
