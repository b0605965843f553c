"""`NoiseConfig`: the actuation and sensor noise of an environment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from wayfare.errors import InputError

Robot = Literal["LoCoBot", "LoCoBot-Lite"]
Controller = Literal["ILQR", "Proportional", "Movebase"]
_MAX_MAGNITUDES = {"actuation": 100, "depth": 100, "gps": 100, "compass": 180}


@dataclass(frozen=True, kw_only=True)
class NoiseConfig:
    """Actuation and sensor noise. Each sample depends only on the episode's seed and the index of the action."""

    actuation: float | None = None
    """The multiplier of Habitat's PyRobot noise on forward steps and turns. The Habitat Challenge 2020 used 0.5."""
    robot: Robot = "LoCoBot"
    """The robot whose measured errors are the actuation noise."""
    controller: Controller = "Proportional"
    """The controller whose measured errors are the actuation noise."""
    depth: float | None = None
    """The multiplier of Habitat's Redwood depth noise, which is 1 in Habitat. At 0, depth is still quantized."""
    depth_distortion_file: Path | None = None
    """habitat-sim's redwood-depth-dist-model.npy, which adds one sensor's calibration error to the depth noise."""
    gps: float | None = None
    """The standard deviation of Gaussian noise on each GPS coordinate, in meters."""
    compass: float | None = None
    """The standard deviation of Gaussian noise on the compass, in degrees."""

    def __post_init__(self) -> None:
        for name, maximum in _MAX_MAGNITUDES.items():
            value = getattr(self, name)
            if value is None:
                continue
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= maximum:
                raise InputError(f"noise.{name} must be a number in [0, {maximum}] or None, got {value!r}.")
        for name, choices in (("robot", get_args(Robot)), ("controller", get_args(Controller))):
            if getattr(self, name) not in choices:
                raise InputError(f"noise.{name} must be one of {', '.join(choices)}, got {getattr(self, name)!r}.")
        if self.depth_distortion_file is not None and self.depth is None:
            raise InputError("noise.depth_distortion_file requires noise.depth. Set that to 1 for Habitat's noise.")

    def list_active_sources(self) -> list[str]:
        """Return the names of the noise sources that change an episode."""
        return [name for name in _MAX_MAGNITUDES if getattr(self, name) or (name == "depth" and self.depth is not None)]

    def to_identity(self) -> dict[str, object]:
        """Return the fields that affect an episode, as JSON-compatible data. Without noise, there are none."""
        identity: dict[str, object] = {name: float(getattr(self, name)) for name in self.list_active_sources()}
        if self.actuation:
            identity |= {"robot": self.robot, "controller": self.controller}
        if self.depth_distortion_file is not None:
            identity["depth_distortion_file"] = str(Path(self.depth_distortion_file).expanduser().absolute())
        return identity

    def describe_sources(self) -> list[str]:
        """Return a short description of each active source."""
        templates = {
            "actuation": f"actuation x{{:g}} ({self.robot} {self.controller})",
            "depth": f"Redwood depth x{{:g}} ({'with' if self.depth_distortion_file else 'no'} distortion)",
            "gps": "GPS {:g} m",
            "compass": "compass {:g}°",
        }
        return [templates[name].format(getattr(self, name)) for name in self.list_active_sources()]
