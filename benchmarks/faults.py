"""Check that each long command, stopped at random moments, resumes to exactly an undisturbed run. Linux only.

    python benchmarks/faults.py kill                 SIGKILL, SIGTERM and Ctrl-C
    unshare -rm python benchmarks/faults.py fill     a full file system, mounted in a private namespace

Give it OMP_NUM_THREADS=1 and OPENCV_FOR_THREADS_NUM=1. Each attempt is forked from a process that has run the command
once, so that faults fall in the work and not in the imports, and those libraries' threads do not survive a fork.
"""

import contextlib
import io
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Literal

import tyro
from tours_rendered import FOV, plan_tour, render_tour

from wayfare import cli
from wayfare.checkpoints import list_checkpoints
from wayfare.data import CollectConfig, GenerateConfig, collect, generate
from wayfare.sim import Camera

SEARCH = "--task=iign --resolution 64 48 --limit=4 --slots=2"
COMMANDS = {
    "eval": "eval --agent=random",
    "msp": f"eval --agent=frontier {SEARCH} --perception=truth --max-steps=60 --dialog-budget=2 --msp",
    "workers": "eval --agent=random --workers=2",
    "collect": "collect --split=val_unseen",
    "teacher": f"collect --split=val_unseen {SEARCH}",
    "export": "export demonstrations --resolution 64 48",
    "generate": "generate --houses=2 --episodes=2 --tasks r2r-ce objectnav iign r2r",
    "tour": f"tour tour.mp4 --fps=3 --fov={FOV} --clip-seconds=7 --overlap-seconds=3 "
    "--scorer=none --detector=none --depth=none",
    "ppo": "train --config ppo.yaml",
    "cma": "train --config cma.yaml",
}
TRAINING = """
env: {task: r2r-ce, data: data, split: val_unseen, resolution: [16, 16], limit: 24}
validation: {split: val_unseen, episodes: 2, max_steps: 20}
precision: float32
batch_size: 2
log_every: 1
save_every: 4
"""
RECIPES = {
    "ppo": "trainer: ppo\nsteps: 40\npolicy: {widths: [8], hidden: 16}\nminibatches: 2\nepochs: 2\nrollout_steps: 5"
    + TRAINING.replace("r2r-ce", "pointnav"),
    "cma": "trainer: cma\nsteps: 16" + TRAINING,
}
SIGNALS = signal.SIGKILL, signal.SIGTERM, signal.SIGINT
MOST_IN_A_ROW = 4
VARYING = ("seconds", "cpu_seconds", "usage", "oracle", "provenance")
DISK = Path("disk")
LOG = Path("log")
OUT = DISK / "out"
AMPLE = 1 << 30


def prepare_inputs() -> None:
    """Write the commands' inputs into the working folder."""
    tasks = "r2r-ce", "pointnav", "iign"
    generate(GenerateConfig(out=Path("data"), houses=2, episodes=60, tasks=tasks, splits=("val_unseen",)))
    collect(CollectConfig(split="val_unseen", sample=3, out=Path("demonstrations")))
    walk = plan_tour(min(Path("data").glob("scene_datasets/mp3d/*/*.glb")), seconds=11, fps=3, seed=0)
    render_tour(walk, Path("tour.mp4"), Camera(240, 180, FOV), 3)
    for name, recipe in RECIPES.items():
        Path(f"{name}.yaml").write_text(recipe)


def run_command(arguments: list[str], seconds: float | None = None, signal_number: int = signal.SIGKILL) -> int | None:
    """Run a command, with a signal after so many seconds, and return its status."""

    def child() -> None:
        os.setpgid(0, 0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # A user's scratch files are often on the disk that fills.
        tempfile.tempdir = str((DISK / "scratch").absolute())
        with LOG.open("w") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        cli.main(arguments)

    process = get_context("fork").Process(target=child)
    process.start()
    process.join(seconds)
    if process.pid and process.exitcode is None:
        with contextlib.suppress(ProcessLookupError):
            # A terminal sends Ctrl-C to ffmpeg and any other child too.
            (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
    process.join()
    return process.exitcode


def read_outputs(directory: Path) -> dict[str, Any]:
    """Return what a folder's files say, apart from the order of episodes, and what differs between attempts."""
    found: dict[str, Any] = {}
    # Training saves when it is asked to stop, so the older checkpoints differ in their steps.
    left_out = {"stages", "tensorboard", *(each.name for each in list_checkpoints(directory)[:-1])}
    for path in directory.rglob("*"):
        parts = path.relative_to(directory).parts
        if path.is_dir() or left_out & set(parts) or any(part.startswith(".") for part in parts):
            continue
        stored: Any = path.read_bytes()
        if path.name in ("result.json", "history.jsonl"):
            lines = stored.splitlines() if path.suffix == ".jsonl" else [stored]
            stored = [json.loads(line) | dict.fromkeys(VARYING) for line in lines]
        elif path.name in ("records.jsonl", "progress.json"):
            stored = sorted(stored.splitlines())
        found["/".join(parts)] = stored
    return found


def measure_directory_size(directory: Path) -> int:
    return sum(path.lstat().st_blocks * 512 for path in directory.rglob("*"))


def resize_file_system(capacity: int) -> None:
    subprocess.run(["mount", "--options-mode=ignore", "-o", f"remount,size={capacity}", DISK], check=True)


def check_recovery(name: str, fault: str, stops: int, rng: random.Random) -> bool:
    """Disturb runs of one command until it has been stopped often enough. Tell whether all ended as they should."""
    arguments = [*COMMANDS[name].split(), f"--out={OUT}"]
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main(arguments)
    expected = read_outputs(OUT)
    whole = measure_directory_size(OUT)
    shutil.rmtree(OUT)
    began = time.perf_counter()
    assert run_command(arguments) == 0, LOG.read_text()
    seconds = time.perf_counter() - began

    def kill(start: float, end: float) -> int | None:
        return run_command(arguments, (end - start) * seconds, rng.choice(SIGNALS))

    def fill(_: float, end: float) -> int | None:
        # Drafts need a little more room than the finished folder does.
        resize_file_system(max(int(1.05 * end * whole), measure_directory_size(DISK), 1))
        status = run_command(arguments)
        resize_file_system(AMPLE)
        said = LOG.read_text()
        if status and ("Traceback" in said or "No space left" not in said.splitlines()[-1]):
            faults.append(f"the full disk was not named in one line:\n{said}")
        return status

    disturb: Callable[[float, float], int | None] = kill if fault == "kill" else fill
    faults: list[str] = []
    stopped = runs = 0
    while not faults and stopped < stops:
        shutil.rmtree(OUT, ignore_errors=True)
        # Shares of the run, so that its end is struck as often as its start.
        moments = sorted(rng.random() for _ in range(MOST_IN_A_ROW))
        for start, end in zip([0, *moments], moments, strict=False):
            if disturb(start, end) == 0:
                break
            stopped += 1
        runs += 1
        if run_command(arguments):
            faults.append(f"it did not resume:\n{LOG.read_text()}")
        elif (found := read_outputs(OUT)) != expected:
            differing = [file for file in expected | found if expected.get(file) != found.get(file)]
            faults.append(f"{len(differing)} files differ: {', '.join(differing[:6])}")
    print(f"{name}: stopped {stopped} times in {runs} runs;", faults[0] if faults else "all equal an undisturbed one")
    shutil.rmtree(OUT, ignore_errors=True)
    return not faults


def main(
    fault: tyro.conf.Positional[Literal["kill", "fill"]],
    only: tuple[str, ...] = tuple(COMMANDS),
    stops: int = 20,
    seed: int = 0,
) -> None:
    """Stop each command so many times, up to four in a run, and compare each finished run with an undisturbed one."""
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name), contextlib.ExitStack() as undo:
        prepare_inputs()
        DISK.mkdir()
        if fault == "fill":
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={AMPLE}", "tmpfs", DISK], check=True)
            undo.callback(subprocess.run, ["umount", "--lazy", DISK], check=True)
        (DISK / "scratch").mkdir()
        passed = [check_recovery(each, fault, stops, random.Random(f"{seed} {each}")) for each in only]
    sys.exit(not all(passed))


if __name__ == "__main__":
    tyro.cli(main)
