"""Benchmarks: task definitions, datasets, episode records and metrics."""

from wayfare.tasks import benchmarks as _benchmarks  # noqa: F401  (registers the built-in ones)
from wayfare.tasks.datasets import Dataset, load_dataset
from wayfare.tasks.episodes import Episode
from wayfare.tasks.presets import PRESETS, Task
from wayfare.tasks.records import Record
from wayfare.tasks.registry import Benchmark, get_benchmark, register_benchmark

__all__ = [
    "PRESETS",
    "Benchmark",
    "Dataset",
    "Episode",
    "Record",
    "Task",
    "get_benchmark",
    "load_dataset",
    "register_benchmark",
]
