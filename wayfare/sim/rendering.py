"""`render`: images of scenes from any poses, on the CPU or on CUDA."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from wayfare.errors import InputError, WayfareError
from wayfare.plugins import format_install_command
from wayfare.sim.angles import compute_camera_axes
from wayfare.sim.camera import OUTPUTS, Camera, DepthRange, Frames
from wayfare.sim.jit import kernel
from wayfare.sim.navmesh.format import MAX_COORDINATE
from wayfare.sim.renderer.cpu import render_on_cpu
from wayfare.sim.renderer.cubemap import build_face_camera, render_equirectangular
from wayfare.sim.renderer.records import LENS, VIEW
from wayfare.sim.scenes.scene import Scene

if TYPE_CHECKING:
    import torch


def render(
    scenes: Scene | Sequence[Scene],
    camera: Camera,
    poses: ArrayLike,
    device: "str | torch.device" = "cpu",
    *,
    outputs: Collection[str] = ("rgb", "depth"),
    depth_range: DepthRange | None = None,
) -> Frames:
    """Render one image for each pose.

    Args:
        scenes: One scene, or one for each pose.
        camera: The size, field of view and projection of all the images.
        poses: [N, 5] or [N, 6]: the camera's x, y, z in meters, then yaw, pitch and optionally roll in radians. The
            rotation is Ry(yaw) Rx(pitch) Rz(roll): left, up and counter-clockwise are positive, and 0 looks along -Z.
        device: "cpu", "cuda" or "cuda:N".
        outputs: Any of "rgb", "depth" and "semantic". Depth alone decodes no texture.
        depth_range: Clip and scale depth as habitat-lab does. By default it is in meters.

    Returns:
        NumPy arrays on the CPU. On CUDA, torch tensors that are filled asynchronously on the current stream.

    Raises:
        InputError: An argument is invalid, or a scene's mesh or textures cannot be read.
        WayfareError: The device is unavailable, or fails its self-check.
    """
    views = _build_views(poses)
    scenes = [scenes] * len(views) if isinstance(scenes, Scene) else scenes
    if len(scenes) != len(views):
        raise InputError(f"There are {len(scenes)} scenes for {len(views)} poses. Give one scene, or one a pose.")
    if not set(outputs) <= set(OUTPUTS):
        raise InputError(f"outputs must be a subset of {OUTPUTS}, got {outputs!r}.")
    lens = _build_lens(camera if camera.is_pinhole else build_face_camera(camera), depth_range)
    renderer = _select_renderer(str(device))
    if not camera.is_pinhole:
        renderer = functools.partial(render_equirectangular, renderer, camera)
    needs_rgb, needs_depth, needs_semantic = (name in outputs for name in OUTPUTS)
    rgb = depth = semantic = None
    if needs_rgb or needs_depth:
        rgb, depth, _ = renderer([scene.render_mesh for scene in scenes], views, lens, (needs_rgb, needs_depth, False))
    if needs_semantic:
        semantic = renderer([scene.semantic_render_mesh for scene in scenes], views, lens, (False, False, True))[2]
    return Frames(rgb=rgb if needs_rgb else None, depth=depth if needs_depth else None, semantic=semantic)


def check_device(device: str) -> None:
    """Raise the error that rendering on `device` would raise. On CUDA this runs the self-check."""
    _select_renderer(device)


def _select_renderer(device: str) -> Any:
    if device == "cpu":
        return render_on_cpu
    if not re.fullmatch(r"cuda(:\d+)?", device):
        raise InputError(f"device must be cpu, cuda or cuda:N, got {device!r}.")
    try:
        from wayfare.sim.renderer.cuda import get_renderer
    except ImportError as error:
        raise WayfareError(
            f"Rendering on CUDA needs torch and numba-cuda-mlir ({error}). For CUDA 12, add the extra `cuda12`: "
            f"`{format_install_command('cuda12')}`. For CUDA 13, add `cuda13`: `{format_install_command('cuda13')}`."
        ) from None
    return get_renderer(device)


def _build_views(poses: ArrayLike) -> np.ndarray:
    poses = np.asarray(poses, np.float64)
    if poses.ndim != 2 or poses.shape[1] not in (5, 6):
        raise InputError(
            f"poses must have shape [N, 5] or [N, 6] (x, y, z, yaw, pitch, roll), got {list(poses.shape)}."
        )
    if not (np.abs(poses) <= MAX_COORDINATE).all():
        raise InputError(f"poses must be finite and within ±{MAX_COORDINATE:,.0f}, got {np.abs(poses).max()}.")
    views = np.zeros(len(poses), VIEW)
    _fill_views(views, poses.copy())
    return views


@kernel
def _fill_views(views: np.ndarray, poses: np.ndarray) -> None:
    for index in range(len(views)):
        view = views[index]
        roll = poses[index, 5] if poses.shape[1] == 6 else 0.0
        axes = compute_camera_axes(poses[index, 3], poses[index, 4], roll)
        view.frame = index
        for axis in range(3):
            view.eye[axis] = poses[index, axis]
            for row in range(3):
                view.axes[row, axis] = axes[row][axis]


def _build_lens(camera: Camera, depth_range: DepthRange | None) -> np.ndarray:
    low, high = np.array((depth_range.low, depth_range.high) if depth_range else (0, np.inf), np.float32)
    zero, unit = (low, high - low) if depth_range and depth_range.normalize else (0, 1)
    return np.array([(camera.width, camera.height, camera.focal_length, 0, low, high, zero, unit)], LENS)
