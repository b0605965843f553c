"""Cameras, how they are mounted on a body, and their outputs."""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from wayfare.errors import InputError
from wayfare.sim.angles import tilt_orientation

MAX_SIDE = 16384
MAX_EQUIRECTANGULAR_SIDE = 4096
MAX_MOUNT_OFFSET = 1000.0
"""Meters from an agent's base, along each axis."""
OUTPUTS = ("rgb", "depth", "semantic")
FULL_HFOV = 360.0

Projection = Literal["pinhole", "equirectangular"]

_DEFAULT_HFOV = 90.0


@dataclass(frozen=True)
class Camera:
    """A camera's intrinsics.

    Raises:
        InputError: A size or `hfov` is out of range, or `projection` is unknown.
    """

    width: int = 640
    height: int = 480
    hfov: float = _DEFAULT_HFOV
    """The horizontal field of view in degrees. It is always 360 for an equirectangular camera."""
    projection: Projection = "pinhole"
    """A pinhole camera has square pixels. An equirectangular one spans 360 by 180 degrees, centered on forward."""

    def __post_init__(self) -> None:
        if self.projection not in get_args(Projection):
            raise InputError(f"A camera's projection must be pinhole or equirectangular, got {self.projection!r}.")
        max_side = MAX_SIDE if self.is_pinhole else MAX_EQUIRECTANGULAR_SIDE
        for name, side in (("width", self.width), ("height", self.height)):
            if not (0 < side <= max_side and side == int(side)):
                raise InputError(f"A camera's {name} must be an integer in [1, {max_side}] pixels, got {side}.")
        if not self.is_pinhole:
            if self.hfov not in (_DEFAULT_HFOV, FULL_HFOV):
                raise InputError(f"An equirectangular camera's hfov is always 360 degrees, got {self.hfov}. Omit hfov.")
            object.__setattr__(self, "hfov", FULL_HFOV)
        elif not 0 < self.hfov < 180:
            raise InputError(f"A camera's hfov must be in (0, 180) degrees, got {self.hfov}.")

    def __repr__(self) -> str:
        # Stored cache keys hash this text, so it must not change for a pinhole camera.
        projection = "" if self.is_pinhole else f", projection={self.projection!r}"
        return f"Camera(width={self.width!r}, height={self.height!r}, hfov={self.hfov!r}{projection})"

    @property
    def is_pinhole(self) -> bool:
        """Whether `projection` is "pinhole"."""
        return self.projection == "pinhole"

    @property
    def focal_length(self) -> float:
        """The focal length in pixels. Raises `InputError` unless the camera `is_pinhole`."""
        if not self.is_pinhole:
            raise InputError(f"This agent or command requires a pinhole camera, got projection={self.projection!r}.")
        return self.width / 2 / math.tan(math.radians(self.hfov) / 2)

    def compute_rays(self) -> np.ndarray:
        """Return float64 [H, W, 3]: each pixel's ray, as right, down and forward. Its point is `depth * ray`."""
        columns = np.arange(self.width) + 0.5 - self.width / 2
        rows = np.arange(self.height)[:, None] + 0.5 - self.height / 2
        if self.is_pinhole:
            return np.stack(np.broadcast_arrays(columns / self.focal_length, rows / self.focal_length, 1.0), -1)
        longitude = columns * (math.tau / self.width)
        latitude = rows * (math.pi / self.height)
        components = np.cos(latitude) * np.sin(longitude), np.sin(latitude), np.cos(latitude) * np.cos(longitude)
        directions = np.stack(np.broadcast_arrays(*components), -1)
        # Habitat measures depth along the axis of the cube face that a ray passes through.
        return directions / np.abs(directions).max(-1, keepdims=True)


@dataclass(frozen=True)
class DepthRange:
    """Depth is clipped to `low` and `high` meters, and then scaled to 0 to 1 if `normalize`. A hole reads as `low`."""

    low: float = 0.0
    high: float = 10.0
    normalize: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.low < self.high:
            raise InputError(f"A depth range needs 0 <= low < high, in meters, got low={self.low}, high={self.high}.")


@dataclass(frozen=True, kw_only=True)
class Sensor:
    """A camera mounted on an agent, which produces one observation.

    The mount is rotated by `yaw`, then by `pitch` and then by `roll`, each about its own axes.

    Raises:
        InputError: An offset or an angle is not finite, or is out of range.
    """

    name: str
    output: Literal["rgb", "depth", "semantic"]
    camera: Camera
    height: float = 1.25
    """Meters above the agent's base."""
    yaw: float = 0.0
    """Degrees to the left of the agent's heading."""
    depth_range: DepthRange = DepthRange()
    forward: float = 0.0
    """Meters ahead of the agent's base."""
    left: float = 0.0
    """Meters to the left of the agent's base."""
    pitch: float = 0.0
    """Degrees upward."""
    roll: float = 0.0
    """Degrees counter-clockwise, seen from behind the camera."""

    def __post_init__(self) -> None:
        for name in ("height", "forward", "left"):
            if not abs(getattr(self, name)) <= MAX_MOUNT_OFFSET:
                raise InputError(
                    f"The {name} of sensor {self.name!r} must be within ±{MAX_MOUNT_OFFSET:.0f} meters, "
                    f"got {getattr(self, name)}."
                )
        for name in ("yaw", "pitch", "roll"):
            if not math.isfinite(getattr(self, name)):
                raise InputError(f"The {name} of sensor {self.name!r} must be finite, got {getattr(self, name)}.")

    @property
    def mount(self) -> tuple[float, float, float, float, float, float]:
        """`height`, `forward`, `left`, `yaw`, `pitch` and `roll`. Sensors with equal mounts have equal poses."""
        return self.height, self.forward, self.left, self.yaw, self.pitch, self.roll

    def compute_camera_poses(self, base_poses: ArrayLike) -> np.ndarray:
        """Return the camera's poses in the world frame.

        Args:
            base_poses: [..., 5], as in a record: the base's x, y, z in meters, then the agent's yaw and its look
                pitch in radians. As in Habitat, looking up or down rotates the camera about its own right axis.

        Returns:
            float64 [..., 6]: x, y, z, yaw, pitch and roll, as `render` takes them.

        Raises:
            InputError: `base_poses` has another shape.
        """
        base_poses = np.asarray(base_poses, np.float64)
        if base_poses.shape[-1:] != (5,):
            raise InputError(f"poses must have shape [N, 5] (x, y, z, yaw, pitch), got {list(base_poses.shape)}.")
        poses = np.zeros((*base_poses.shape[:-1], 6))
        poses[..., :5] = np.add(base_poses, (0, self.height, 0, math.radians(self.yaw), math.radians(self.pitch)))
        if self.forward or self.left:
            sine = np.sin(base_poses[..., 3])
            cosine = np.cos(base_poses[..., 3])
            poses[..., 0] -= self.forward * sine + self.left * cosine
            poses[..., 2] -= self.forward * cosine - self.left * sine
        if self.roll:
            orientations = tilt_orientation(math.radians(self.pitch), math.radians(self.roll), base_poses[..., 4])
            poses[..., 3] += orientations[..., 0]
            poses[..., 4:] = orientations[..., 1:]
        return poses


@dataclass(frozen=True, kw_only=True)
class Frames:
    """A batch of images, as arrays or as tensors. An output that was not requested is None."""

    rgb: Any
    """uint8 [N, H, W, 3], black where nothing is hit."""
    depth: Any
    """float32 [N, H, W]: meters along the optical axis (equirectangular: the cube face's), 0 where nothing is hit."""
    semantic: Any
    """int32 [N, H, W]: instance ids, which index `Scene.house.objects`; 0 also where nothing is hit."""
