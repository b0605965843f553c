"""`wayfare eval`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wayfare.cli._eval_options import read_eval_config
from wayfare.cli._results import finish_command, print_result
from wayfare.envs.corruption import is_function_reference
from wayfare.runs import EvalConfig, evaluate_sweep, read_run
from wayfare.runs.results import RunResult
from wayfare.utils.progress import get_console


@dataclass(frozen=True, kw_only=True)
class Config(EvalConfig):
    """Evaluate an agent. Repeating an interrupted command resumes it."""

    config: Path | None = None
    """A YAML file of options, such as `split: val_seen`. Options on the command line override it."""
    seeds: tuple[int, ...] = ()
    """Run once with each of these seeds, on the same episodes, in subdirectories of --out."""
    checkpoints: tuple[Path, ...] = ()
    """Run once with each of these checkpoints, in subdirectories of --out."""
    video: bool = False
    """Render a video of each episode after the run, as `wayfare video` does."""


def read(arguments: Sequence[str]) -> Config:
    return read_eval_config(Config, arguments)


def run(config: Config) -> None:
    results = evaluate_sweep(
        config, seeds=config.seeds, checkpoints=config.checkpoints, on_result=functools.partial(_report_run, config)
    )
    for run_directory, result in results.items():
        if not result["complete"] or run_directory == config.out:
            finish_command(result, run_directory)
    if config.out not in results:
        get_console().print(f"The runs are in {config.out}. `wayfare table` on that directory summarizes them.")


def _report_run(config: Config, run_directory: Path, result: RunResult) -> None:
    print_result(result)
    if "submission" in result:
        notice = "" if read_run(run_directory).task.on_graph else ". The R2R-CE and RxR test servers are closed."
        get_console().print(f"The leaderboard's file is {run_directory / result['submission']}{notice}")
    if config.video:
        from wayfare.cli import video

        custom_corruption = config.corruption if is_function_reference(config.corruption or "") else None
        video.run(video.Config(run_directory, corruption=custom_corruption, quiet=config.quiet))
