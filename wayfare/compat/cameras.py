"""Renders habitat-sim's cameras, in its frame formats."""

import functools
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wayfare.errors import WayfareError
from wayfare.sim.camera import Camera
from wayfare.sim.jit import kernel
from wayfare.sim.rendering import check_device, render
from wayfare.sim.scenes.scene import Scene

_DEFAULT_FAR = 1000.0
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg")
_ROLL_TOLERANCE = 1e-6


@functools.cache
def select_device(requested: str, gpu_device_id: int) -> str:
    """Return the render device for `requested`, "auto", "cpu" or "cuda". A negative id means the CPU under "auto"."""
    has_gpu = any(Path(path).exists() for path in _GPU_DEVICE_FILES)
    if requested == "cpu" or (requested == "auto" and (gpu_device_id < 0 or not has_gpu)):
        return "cpu"
    device = f"cuda:{max(gpu_device_id, 0)}"
    try:
        check_device(device)
    except WayfareError as error:
        if requested == "cuda":
            raise
        print(f"wayfare: rendering on the CPU, because {device} is unavailable. {error}", file=sys.stderr)
        return "cpu"
    return device


def to_camera_pose(transform: np.ndarray) -> list[float]:
    """Convert a [4, 4] camera-to-world matrix to x, y, z, yaw, pitch, roll, with rotation Ry Rx Rz."""
    right, up, backward, position = transform[:3].T.tolist()
    if abs(right[1]) < _ROLL_TOLERANCE:
        # The right axis gives the yaw even when the camera looks straight up or down.
        return [*position, math.atan2(-right[2], right[0]), math.atan2(-backward[1], up[1]), 0.0]
    yaw = math.atan2(backward[0], backward[2])
    pitch = math.atan2(-backward[1], math.hypot(backward[0], backward[2]))
    level_right = np.array([math.cos(yaw), 0, -math.sin(yaw)])
    return [*position, yaw, pitch, math.atan2(-level_right @ up, level_right @ right)]


def render_view(
    scene: Scene, device: str, *, camera: dict[str, Any], transform: np.ndarray, far: float, outputs: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return those `outputs` of: "rgb", uint8 [H, W, 4]; "depth", float32 [H, W]; "semantic", uint32 [H, W].

    `camera` has the fields of a `Camera`. Surfaces deeper than `far` meters are not drawn.
    """
    needs_far_clip = far < _DEFAULT_FAR
    rendered = {*outputs, "depth"} if needs_far_clip else set(outputs)
    batch = render(scene, Camera(**camera), [to_camera_pose(transform)], device, outputs=rendered)
    frames = {name: getattr(batch, name)[0] for name in rendered}
    if device != "cpu":
        frames = {name: frame.contiguous().cpu().numpy() for name, frame in frames.items()}
    if needs_far_clip:
        is_clipped = frames["depth"] > far
        for frame in frames.values():
            frame[is_clipped] = 0
    if "rgb" in frames:
        rgba = np.empty((*frames["rgb"].shape[:2], 4), np.uint8)
        _add_alpha(frames["rgb"].reshape(-1), rgba.reshape(-1))
        frames["rgb"] = rgba
    if "semantic" in frames:
        frames["semantic"] = frames["semantic"].view(np.uint32)
    return {name: frames[name] for name in outputs}


@kernel
def _add_alpha(rgb: np.ndarray, rgba: np.ndarray) -> None:
    for pixel in range(len(rgb) // 3):
        for channel in range(3):
            rgba[4 * pixel + channel] = rgb[3 * pixel + channel]
        rgba[4 * pixel + 3] = 255
