"""`wayfare demo`: runs the main commands on generated data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayfare.cli._results import print_table
from wayfare.cli.generate import describe_reuse
from wayfare.data import GenerateConfig, generate
from wayfare.errors import WayfareError
from wayfare.runs import EvalConfig, evaluate
from wayfare.utils.progress import METRIC_LABELS, get_console
from wayfare.viz import write_report, write_videos

_SEARCH_SETTINGS = {"perception": "truth", "resolution": (128, 96)}
_RUNS: dict[tuple[str, str], dict[str, Any]] = {
    ("iign", "frontier"): _SEARCH_SETTINGS,
    ("iign", "vlfm"): _SEARCH_SETTINGS,
    ("r2r-ce", "expert"): {},
    ("r2r-ce", "random"): {},
}
_VIDEO_COUNTS = {("iign", "frontier"): 1, ("iign", "vlfm"): 1, ("r2r-ce", "expert"): 1}
_METRICS = ("sr", "spl", "os", "ne")


@dataclass(frozen=True, kw_only=True)
class Config:
    """Generate a few houses, evaluate agents in them, and make videos and a report."""

    out: Path = Path("runs/demo")
    """The output directory for the data, the runs and the report."""
    houses: int = 2
    """The number of houses to generate."""
    episodes: int = 3
    """The number of episodes per house and task."""
    seed: int = 0
    """The seed of the houses and episodes."""
    overwrite: bool = False
    """Delete the data and the runs of an earlier demo in --out, and start again."""
    allow_changes: bool = False
    """Resume the runs although Wayfare's version or the houses have changed."""


def run(config: Config) -> None:
    print_status = get_console(stderr=True).print
    output_directory = config.out.expanduser()
    data = output_directory / "data"
    print_status("Generating houses. The first run also compiles the engine, which takes about a minute.")
    report = generate(
        GenerateConfig(
            out=data,
            houses=config.houses,
            episodes=config.episodes,
            seed=config.seed,
            tasks=("r2r-ce", "iign"),
            splits=("val_unseen",),
            overwrite=config.overwrite,
        )
    )
    if report.reused_scene_count:
        print_status(describe_reuse(report))

    rows = []
    run_directories = {(task, agent): output_directory / f"{task}-{agent}" for task, agent in _RUNS}
    for (task, agent), settings in _RUNS.items():
        print_status(f"Running {agent} on {task}.")
        options: dict[str, Any] = settings | {"overwrite": config.overwrite, "allow_changes": config.allow_changes}
        result = evaluate(EvalConfig(task=task, agent=agent, data=data, out=run_directories[task, agent], **options))
        if reused_count := result["provenance"]["reused_episodes"]:
            print_status(f"Reused {reused_count} of {result['episodes']} episodes from an earlier run.")
        if not result["complete"]:
            raise WayfareError(
                f"Episodes of {agent} on {task} failed. See {run_directories[task, agent] / 'result.json'}."
            )
        scores = (f"{result['metrics'][name]:.2f}" for name in _METRICS)
        rows.append((task, agent, str(result["episodes"]), *scores, ", ".join(result["privileges"])))
    headings = "task", "agent", "episodes", *(METRIC_LABELS[name] for name in _METRICS), "privileges"
    print_table(headings, rows, words=(0, 1, len(headings) - 1))
    get_console().print("These houses are generated, so the scores are not Matterport3D's.")

    print_status("Rendering videos.")
    for key, count in _VIDEO_COUNTS.items():
        for video in write_videos(run_directories[key], limit=count):
            print(f"Video: {video}")
    print(f"Report: {write_report(list(run_directories.values()), output_directory / 'report')}")
