"""`wayfare generate`."""

import shlex

from wayfare.cli._results import print_table
from wayfare.data import GenerateConfig, GenerationReport, generate
from wayfare.utils.progress import get_console

Config = GenerateConfig


def describe_reuse(report: GenerationReport) -> str:
    """Return a sentence that says how many scenes an earlier command had finished."""
    scene_count = len({name for names in report.scenes.values() for name in names})
    return f"Reused {report.reused_scene_count:,} of {scene_count:,} scenes, with their episodes, from an earlier run."


def run(config: GenerateConfig) -> None:
    report = generate(config)
    output = get_console()
    splits = [split for split, scenes in report.scenes.items() if scenes]
    rows = [["(scenes)", *(f"{len(report.scenes[split]):,}" for split in splits)]]
    for task, counts in report.episodes.items():
        rows.append([task, *(f"{counts.get(split, 0):,}" for split in splits), f"{report.dropped[task]:.1%}"])
    print_table(("episodes", *splits, "dropped"), rows)
    for name, description in report.up_axes.items():
        output.print(f"{name}: {description}")
    if report.reused_scene_count:
        output.print(describe_reuse(report))
    for note in report.notes:
        output.print(note)
    task, counts = next(iter(report.episodes.items()))
    data = shlex.quote(str(config.out.expanduser()))
    output.print(f"Try: wayfare eval --task {task} --agent expert --data {data} --split {list(counts)[-1]} --out run")
