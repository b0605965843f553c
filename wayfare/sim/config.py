"""Simulator configuration."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class SimulatorConfig:
    """Selects the simulator backend and the render device."""

    backend: Literal["embedded", "habitat"] = "embedded"
    """The simulator: Wayfare's embedded engine, or habitat-sim."""
    device: str = "cpu"
    """The render device: cpu, cuda or cuda:N. On CUDA, frames are torch tensors. Habitat uses a GPU if available."""
    bake: Literal["wayfare", "habitat"] = "wayfare"
    """Which implementation bakes a navmesh when the scene has none for the agent. Applies to both backends."""
    habitat_python: Path | None = None
    """The Python interpreter that has habitat-sim. Defaults to $WAYFARE_HABITAT_PYTHON, then the current one."""
    habitat_workers: int | None = None
    """The number of Habitat worker processes. Defaults to one per core, up to 4."""
    habitat_timeout: float = 300.0
    """The timeout for one request to a Habitat worker, in seconds."""
