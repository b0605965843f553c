"""Logs training metrics to `history.jsonl` and to TensorBoard."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

import orjson
from torch.utils.tensorboard import SummaryWriter

from wayfare.errors import InputError
from wayfare.utils.files import parse_json, read_json, write_atomically
from wayfare.utils.jsonl import iter_complete_lines
from wayfare.utils.renamed_keys import get_renamed_curves

HISTORY_FILE = "history.jsonl"
TRAINING_MANIFEST_FILE = "training.json"
"""The manifest of a training directory. Its `version` is also that of the history."""
TENSORBOARD_DIRECTORY = "tensorboard"


def read_history(directory: str | Path) -> list[dict[str, float]]:
    """Return the logged rows: `step`, `seconds`, `cpu_seconds`, and means named `train/...` or `eval/...`."""
    directory = Path(directory).expanduser()
    new_names = _get_new_curve_names(directory)
    lines = []
    for line, location in iter_complete_lines(directory / HISTORY_FILE):
        lines.append(parse_json(line, dict[str, int | float], location))
        if missing_keys := {"step", "seconds", "cpu_seconds"} - lines[-1].keys():
            raise InputError(f"{location} has no `{min(missing_keys)}`. Delete that line.")
    return [{new_names.get(name, name): value for name, value in line.items()} for line in lines]


def migrate_history(directory: Path) -> None:
    """Rewrite a version 1 history with the current curve names, and log those curves to TensorBoard."""
    if not (directory / HISTORY_FILE).is_file():
        return
    lines = read_history(directory)
    _write_lines(directory / HISTORY_FILE, lines)
    new_names = set(_get_new_curve_names(directory).values())
    with SummaryWriter(str(directory / TENSORBOARD_DIRECTORY)) as writer:
        for line in lines:
            for name in new_names & line.keys():
                writer.add_scalar(name, line[name], line["step"])


def _get_new_curve_names(directory: Path) -> dict[str, str]:
    path = directory / TRAINING_MANIFEST_FILE
    match read_json(path, dict[str, object]) if path.is_file() else None:
        case {"version": 1, "settings": {"trainer": str(trainer)}}:
            return get_renamed_curves(trainer)
    return {}


def _write_lines(path: Path, lines: list[dict[str, float]]) -> None:
    write_atomically(path, b"".join(orjson.dumps(line) + b"\n" for line in lines))


class MetricsLogger:
    """Appends rows to the history. Rows after `step` are discarded first, because a resumed run repeats those steps."""

    def __init__(self, directory: Path, step: int) -> None:
        self._path = directory / HISTORY_FILE
        self.lines = [line for line in read_history(directory) if line["step"] <= step] if self._path.is_file() else []
        _write_lines(self._path, self.lines)
        self._tensorboard_writer = SummaryWriter(
            str(directory / TENSORBOARD_DIRECTORY), purge_step=step + 1, flush_secs=30
        )
        last_line = self.lines[-1] if self.lines else {"seconds": 0, "cpu_seconds": 0}
        self._wall_time_origin = time.perf_counter() - last_line["seconds"]
        self._cpu_time_origin = time.process_time() - last_line["cpu_seconds"]
        self._pending_values: dict[str, list[float]] = defaultdict(list)
        self.listeners: list[Callable[[Mapping[str, float]], None]] = []
        """Each is called with every new group of values, and its `step`."""

    def add_values(self, group: str, values: Mapping[str, float]) -> None:
        """Accumulate one step's values. Non-finite values are omitted, because JSON cannot represent them."""
        for name, value in values.items():
            if math.isfinite(value):
                self._pending_values[f"{group}/{name}"].append(float(value))

    def write_row(self, step: int) -> None:
        """Write a row with the means of the values accumulated since the previous row."""
        means = {name: statistics.fmean(values) for name, values in self._pending_values.items()}
        self._pending_values.clear()
        times = {
            "seconds": time.perf_counter() - self._wall_time_origin,
            "cpu_seconds": time.process_time() - self._cpu_time_origin,
        }
        self.lines.append({"step": step} | times | means)
        with self._path.open("ab") as file:
            file.write(orjson.dumps(self.lines[-1]) + b"\n")
        for name, mean in means.items():
            self._tensorboard_writer.add_scalar(name, mean, step)
        for listener in self.listeners:
            listener(self.lines[-1])

    def add_scores(self, scores: Mapping[str, float]) -> None:
        """Add validation scores to the last row. Non-finite values are omitted."""
        curves = {f"eval/{name}": float(value) for name, value in scores.items() if math.isfinite(value)}
        self.lines[-1] |= curves
        _write_lines(self._path, self.lines)
        for name, value in curves.items():
            self._tensorboard_writer.add_scalar(name, value, self.lines[-1]["step"])
        for listener in self.listeners:
            listener({"step": self.lines[-1]["step"]} | curves)

    def get_latest(self) -> dict[str, float]:
        """Return the latest value of each metric."""
        return {name: value for line in self.lines for name, value in line.items()}

    def close(self) -> None:
        """Flush TensorBoard's file."""
        self._tensorboard_writer.close()
