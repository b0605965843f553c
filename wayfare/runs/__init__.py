"""Running agents: the rollout loop, workers, run folders and their statistics."""

from wayfare.runs.config import EvalConfig, RolloutConfig, RunConfig
from wayfare.runs.evaluation import evaluate
from wayfare.runs.rollout import Rollout
from wayfare.runs.run_directory import read_records, read_run
from wayfare.runs.runner import measure, roll_out
from wayfare.runs.sweeps import evaluate_sweep

__all__ = [
    "EvalConfig",
    "Rollout",
    "RolloutConfig",
    "RunConfig",
    "evaluate",
    "evaluate_sweep",
    "measure",
    "read_records",
    "read_run",
    "roll_out",
]
