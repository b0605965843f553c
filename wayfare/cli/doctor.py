"""`wayfare doctor`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tyro
from rich.text import Text

from wayfare.checks.dataset_check import check_data
from wayfare.checks.findings import Finding
from wayfare.checks.installation import check_installation
from wayfare.checks.parity import check_parity
from wayfare.envs import EnvConfig
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError, WayfareError
from wayfare.sim.config import SimulatorConfig
from wayfare.tasks import PRESETS
from wayfare.tasks.layouts import LAYOUTS, list_splits
from wayfare.utils.progress import get_console

_STYLES = {"ok": "green", "note": "yellow", "fault": "bold red"}


@dataclass(frozen=True, kw_only=True)
class Config(SimulatorConfig):
    """Check the installation, a data directory, or that the two backends agree. The exit status is 1 after a fault."""

    backend: tyro.conf.Suppress[str] = "embedded"  # type: ignore[assignment]
    data: Path | None = None
    """Also list this directory's complete splits and missing files."""
    parity: bool = False
    """In place of the other checks, run the same episodes on both backends. Without Habitat, replay ground truth."""
    task: str | None = None
    """Check only this task. For parity, by default the first that the data has."""
    split: str | None = None
    """Check only this split. For parity, by default a validation one."""
    scenes: tuple[str, ...] = ()
    """Parity: use only these scans."""
    limit: int = 200
    """Parity: the number of episodes, spread over the scenes."""
    out: Path = Path("wayfare-parity")
    """Parity: the output directory for images of the worst frames."""


def run(config: Config) -> None:
    output = get_console()
    fault_count = 0
    for level, subject, text in _run_checks(config):
        if level == "fault":
            fault_count += 1
        body = text.replace("\n", "\n" + " " * 8)
        output.print(Text.assemble((f"{level:6}", _STYLES[level]), (subject, "bold"), f": {body}"))
    if fault_count:
        raise WayfareError(f"{fault_count} of the checks failed. Each names its fix above.")


def _run_checks(config: Config) -> Iterator[Finding]:
    data = (config.data or EnvConfig.data).expanduser()
    if config.parity:
        name, split = _select_parity_split(config, data)
        env_config = EnvConfig(task=name, data=data, split=split, scenes=config.scenes)
        task = build_task(env_config)
        dataset = build_dataset(env_config, task)
        yield Finding("ok", "parity", f"{name} {split} in {data}")
        yield from check_parity(task, dataset, config, config.limit, config.out)
    else:
        yield from check_installation(config)
        if config.data or config.task or config.split:
            yield from check_data(data, config.task, config.split)


def _select_parity_split(config: Config, data: Path) -> tuple[str, str]:
    for name in [config.task] if config.task else [name for name, task in PRESETS.items() if not task.on_graph]:
        if (task := build_task(EnvConfig(task=name))).on_graph:
            raise InputError(f"{name} is on viewpoint graphs, which Habitat does not run. Choose another for parity.")
        splits = list_splits(data, LAYOUTS[task.dataset])
        if config.split and (config.task or config.split in splits):
            return name, config.split
        if splits and not config.split:
            return name, max(splits, key=lambda split: (split == EnvConfig.split, split.startswith("val")))
    raise InputError(f"{data} has no such episodes. Give --data; without --parity, doctor lists what it holds.")
