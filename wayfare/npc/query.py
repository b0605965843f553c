"""The oracle's input and output types."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from wayfare.sim import Camera, NavMesh
from wayfare.tasks import Episode

QuestionKind = Literal["attribute", "route", "disambiguation"]


@dataclass(frozen=True, kw_only=True)
class OracleQuery:
    """The ground-truth state of the environment when a question is asked."""

    episode: Episode
    summary: Path
    """The directory that contains the scene's `object_dict.json` and `region_dict.json`."""
    navmesh: NavMesh
    pose: np.ndarray
    """[5]: the agent's base position x, y, z, then yaw and pitch."""
    distance: float
    """Geodesic distance to the nearest view point, as in the metrics, or inf if there is no path."""
    camera: Camera
    camera_height: float
    camera_pose: np.ndarray | None = None
    """[6]: the camera's world pose, as `render` takes it. By default it is `camera_height` above `pose`."""
    depth: Callable[[], np.ndarray]
    """Renders the agent's depth image [H, W] in meters, with 0 for no surface. Valid only during `Oracle.ask`."""
    seed: int
    """A function of only the episode's seed and the number of earlier questions."""


@dataclass(frozen=True, kw_only=True)
class OracleReply:
    """The oracle's answer, and the kind as which it classified the question."""

    kind: QuestionKind
    text: str
