"""`wayfare export`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from wayfare.data.demonstrations.lerobot.writer import ExportConfig, export_demonstrations


@dataclass(frozen=True, kw_only=True)
class Config(ExportConfig):
    """Write a collection's demonstrations in VL-LN's traj_data layout. Repeating an interrupted command resumes it."""

    collection: tyro.conf.Positional[Path]
    """The directory of a collection, or of any other run."""


def run(config: Config) -> None:
    counts = export_demonstrations(config)
    if counts["reused_episodes"]:
        print(f"Reused {counts['reused_episodes']} of {counts['episodes']} demonstrations.")
    print(
        f"{counts['episodes']} demonstrations of {counts['steps']} steps in {counts['scans']} scans are in {config.out}"
    )
