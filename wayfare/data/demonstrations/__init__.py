"""Collects demonstrations, loads them for training, and converts them to and from VL-LN's format."""

from wayfare.data.demonstrations.collection import CollectConfig, collect
from wayfare.data.demonstrations.labels import PixelGoals
from wayfare.data.demonstrations.loader import read_demonstrations
from wayfare.data.demonstrations.trajectories import Trajectory, build_trajectories
from wayfare.data.samplers import SampleOrder

__all__ = [
    "CollectConfig",
    "PixelGoals",
    "SampleOrder",
    "Trajectory",
    "build_trajectories",
    "collect",
    "read_demonstrations",
]
