"""The benchmarks' metrics, computed from a record."""

import math

import numpy as np

from wayfare.actions import ASK
from wayfare.tasks.continuous.dtw import compute_dtw
from wayfare.tasks.presets import Task
from wayfare.tasks.records import Record

RATE_METRICS = frozenset({"sr", "os", "os_success_radius", "spl", "ndtw", "sdtw", "rgs", "rgspl"})
"""The metrics whose values are in [0, 1]."""
NDTW_THRESHOLD = 3.0
"""The distance that normalizes nDTW, in meters. It is independent of the task's success distance."""
QUESTION_KINDS = ("attribute", "route", "disambiguation", "refused")


def get_distinct_positions(record: Record) -> np.ndarray:
    """Return the float32 [K, 3] trajectory positions, without consecutive duplicates."""
    positions = record.poses[:, :3]
    has_moved = np.ones(len(positions), bool)
    has_moved[1:] = (positions[1:] != positions[:-1]).any(1)
    return positions[has_moved]


def _compute_efficiency(start_distance: float, path_length: float) -> float:
    """Return SPL's path efficiency, which is 0 if the goal is unreachable."""
    if start_distance == math.inf:
        return 0.0
    return start_distance / path_length if path_length > start_distance else 1.0


def compute_metrics(task: Task, record: Record) -> dict[str, float]:
    """Compute, store and return `record.metrics`. An episode with an unreachable goal fails and has no NE."""
    path = get_distinct_positions(record).astype(np.float64)
    path_length = float(np.sqrt(np.square(path[1:] - path[:-1]).sum(1)).sum())
    steps = sum(map(task.is_step, record.actions.tolist())) if task.max_actions else len(record.actions)
    metrics = {}
    if record.episode.goals:
        start_distance = float(record.distances[0])
        final_distance = float(record.distances[-1])
        success = float(record.status == "stopped" and final_distance < task.success_distance)
        efficiency = _compute_efficiency(start_distance, path_length)
        metrics = {
            "sr": success,
            "spl": success * efficiency,
            "os": float(record.distances.min() < task.oracle_distance),
        }
        if task.success_distance != task.oracle_distance:
            metrics["os_success_radius"] = float(record.distances.min() < task.success_distance)
        if final_distance < math.inf:
            metrics["ne"] = final_distance
        truth = record.episode.truth
        if task.dtw and truth:
            cost = compute_dtw(path, np.array(truth.locations), fast=task.dtw == "fast")
            metrics["ndtw"] = math.exp(-cost / (NDTW_THRESHOLD * len(truth.locations)))
            metrics["sdtw"] = success * metrics["ndtw"]
    metrics |= {"path_length": path_length, "steps": steps}
    if ASK in task.actions:
        kinds: list[str] = [turn.kind for turn in record.dialog]
        metrics["questions"] = len(kinds) - kinds.count("refused")
        metrics |= {f"questions_{kind}": kinds.count(kind) for kind in QUESTION_KINDS}
    record.metrics = metrics
    return add_extra_metrics(task, record)


def add_extra_metrics(task: Task, record: Record) -> dict[str, float]:
    """Add the finite values of `task.extra_metrics` to `record.metrics`, and return the result."""
    for metric in task.extra_metrics:
        record.metrics |= {name: float(value) for name, value in metric(record).items() if math.isfinite(value)}
    return record.metrics
