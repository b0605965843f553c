"""Equirectangular images, made as Habitat makes them: six pinhole faces of a cube are rendered and then resampled.

Color is bilinear, also across the edges of faces. Depth and instance ids are those of the nearest face pixel.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wayfare.sim.camera import Camera
from wayfare.sim.jit import kernel
from wayfare.sim.renderer.cpu import run_in_parallel
from wayfare.sim.renderer.model import RenderMesh

if TYPE_CHECKING:
    import torch

type Images = np.ndarray | torch.Tensor
type Renderer = Callable[[Sequence[RenderMesh], np.ndarray, np.ndarray, Sequence[bool]], Sequence[Images]]

# Each face's right, down and forward axes, as rows in the camera's optical frame: right, left, down, up, front, back.
_FACE_AXES = np.array(
    [
        [(0, 0, -1), (0, 1, 0), (1, 0, 0)],
        [(0, 0, 1), (0, 1, 0), (-1, 0, 0)],
        [(1, 0, 0), (0, 0, -1), (0, 1, 0)],
        [(1, 0, 0), (0, 0, 1), (0, -1, 0)],
        [(1, 0, 0), (0, 1, 0), (0, 0, 1)],
        [(-1, 0, 0), (0, 1, 0), (0, 0, -1)],
    ],
    np.float32,
)
_FACE_COUNT = len(_FACE_AXES)
_TAP_OFFSETS = ((0, 0), (1, 0), (0, 1), (1, 1))
# As in OpenGL, a bilinear fraction has 8 bits. Integer weights also make every device give the same result.
_FRACTION_ONE = 256
_WEIGHT_BITS = 16
_WEIGHT_HALF = 1 << _WEIGHT_BITS - 1
# The faces of a batch are rendered in chunks of about this many pixels, which bounds their memory.
_CHUNK_PIXELS = 1 << 22


class SamplingTable[ArrayT](NamedTuple):
    """For each of an image's P pixels, indices into the flattened [6, S, S] faces."""

    nearest: ArrayT
    """int32 [P]."""
    taps: ArrayT
    """int32 [P, 4]."""
    weights: ArrayT
    """int32 [P, 4], which sum to 2 ** 16."""


def build_face_camera(camera: Camera) -> Camera:
    """Return the pinhole camera that renders one face for an equirectangular `camera`."""
    side = min(camera.width, camera.height)
    return Camera(side, side, 90)


def render_equirectangular(
    renderer: Renderer,
    camera: Camera,
    models: Sequence[RenderMesh],
    views: np.ndarray,
    face_lens: np.ndarray,
    requested: Sequence[bool],
) -> list[Images]:
    """Return what `renderer` returns, for an equirectangular `camera`. `face_lens` is its `build_face_camera`'s."""
    face_pixel_count = _FACE_COUNT * face_lens["width"].item() ** 2
    chunk_size = max(1, _CHUNK_PIXELS // face_pixel_count)
    outputs: list[Images] = []
    for first in range(0, max(len(views), 1), chunk_size):
        chunk = slice(first, first + chunk_size)
        face_views = views[chunk].repeat(_FACE_COUNT)
        face_views["frame"] = np.arange(len(face_views))
        face_views["axes"] = (_FACE_AXES @ views["axes"][chunk, None]).reshape(-1, 3, 3)
        face_models = [model for model in models[chunk] for _ in range(_FACE_COUNT)]
        all_faces = renderer(face_models, face_views, face_lens, requested)
        outputs = outputs or [
            _allocate_images(faces, (len(views) if needed else 0, int(camera.height), int(camera.width)))
            for faces, needed in zip(all_faces, requested, strict=True)
        ]
        for faces, output in zip(all_faces, outputs, strict=True):
            if len(faces):
                cubes = faces.reshape(len(faces) // _FACE_COUNT, face_pixel_count, -1)
                _resample_cubes(camera, cubes, output[chunk].reshape(len(cubes), -1, cubes.shape[2]))
    return outputs


def _allocate_images(faces: Images, shape: tuple[int, int, int]) -> Images:
    full_shape = (*shape, *faces.shape[3:])
    return np.empty(full_shape, faces.dtype) if isinstance(faces, np.ndarray) else faces.new_empty(full_shape)


def _resample_cubes(camera: Camera, cubes: Images, images: Images) -> None:
    """Fill `images` [N, P, C] from `cubes` [N, 6 * S * S, C]. C is 3 for color, and otherwise 1."""
    is_color = cubes.shape[2] == 3
    if isinstance(cubes, np.ndarray):
        assert isinstance(images, np.ndarray)
        table = build_sampling_table(camera)
        if is_color:
            resample_rows = functools.partial(_blend_taps, cubes, table.taps, table.weights, images, int(camera.width))
        else:
            words = cubes.view(np.int32), table.nearest, images.view(np.int32)
            resample_rows = functools.partial(_copy_nearest, *words, int(camera.width))
        run_in_parallel(resample_rows, len(cubes) * int(camera.height))
        return
    nearest, taps, weights = _upload_sampling_table(camera, cubes.device)
    if is_color:
        total = (cubes[:, taps] * weights[..., None]).sum(2, dtype=weights.dtype)
        images[:] = (total + _WEIGHT_HALF) >> _WEIGHT_BITS
    else:
        images[:] = cubes[:, nearest]


@functools.lru_cache(4)
def build_sampling_table(camera: Camera) -> SamplingTable[np.ndarray]:
    """Return where each pixel of an equirectangular `camera` reads its cube's faces."""
    side = int(build_face_camera(camera).width)
    faces, points = _project_onto_cube(camera.compute_rays().reshape(-1, 3), side)
    corners = np.floor(points - 0.5)
    fractions = np.rint((points - 0.5 - corners) * _FRACTION_ONE)
    taps = np.empty((len(faces), len(_TAP_OFFSETS)), np.int32)
    weights = np.empty_like(taps)
    for tap, offset in enumerate(_TAP_OFFSETS):
        # A tap beyond a face's edge is projected again, which finds it on the adjacent face.
        face_rays = np.column_stack([(corners + offset + 0.5) * (2 / side) - 1, np.ones(len(faces))])
        rays = np.einsum("pi,pij->pj", face_rays, _FACE_AXES[faces])
        taps[:, tap] = _flatten_indices(*_project_onto_cube(rays, side), side)
        weights[:, tap] = np.where(offset, fractions, _FRACTION_ONE - fractions).prod(1)
    return SamplingTable(_flatten_indices(faces, points, side), taps, weights)


@functools.lru_cache(4)
def _upload_sampling_table(camera: Camera, device: "torch.device") -> "SamplingTable[torch.Tensor]":
    import torch

    return SamplingTable(*(torch.from_numpy(array).to(device) for array in build_sampling_table(camera)))


def _project_onto_cube(rays: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the face [P] that each of `rays` [P, 3] passes through, and the column and row [P, 2] there in pixels."""
    faces = (rays @ _FACE_AXES[:, 2].T).argmax(1)
    face_rays = np.einsum("pij,pj->pi", _FACE_AXES[faces], rays)
    return faces, (face_rays[:, :2] / face_rays[:, 2:] + 1) * (side / 2)


def _flatten_indices(faces: np.ndarray, points: np.ndarray, side: int) -> np.ndarray:
    columns, rows = points.astype(np.int32).clip(0, side - 1).T
    return ((faces * side + rows) * side + columns).astype(np.int32)


@kernel
def _blend_taps(
    cubes: np.ndarray, taps: np.ndarray, weights: np.ndarray, images: np.ndarray, width: int, first: int, last: int
) -> None:
    """Fill rows `first` to `last` of a batch of color images, counted through the whole batch."""
    for row in range(first, last):
        frame, start = divmod(row * width, len(taps))
        cube = cubes[frame].ravel()
        image = images[frame].ravel()
        for pixel in range(np.uint64(start), np.uint64(start + width)):
            red = green = blue = _WEIGHT_HALF
            for tap in range(len(_TAP_OFFSETS)):
                source = np.uint32(taps[pixel, tap]) * np.uint64(3)
                red += cube[source] * weights[pixel, tap]
                green += cube[source + np.uint64(1)] * weights[pixel, tap]
                blue += cube[source + np.uint64(2)] * weights[pixel, tap]
            target = pixel * np.uint64(3)
            image[target] = red >> _WEIGHT_BITS
            image[target + np.uint64(1)] = green >> _WEIGHT_BITS
            image[target + np.uint64(2)] = blue >> _WEIGHT_BITS


@kernel
def _copy_nearest(
    cubes: np.ndarray, nearest: np.ndarray, images: np.ndarray, width: int, first: int, last: int
) -> None:
    """Like `_blend_taps`, for one int32 channel."""
    for row in range(first, last):
        frame, start = divmod(row * width, len(nearest))
        cube = cubes[frame].ravel()
        image = images[frame].ravel()
        for pixel in range(np.uint64(start), np.uint64(start + width)):
            image[pixel] = cube[np.uint32(nearest[pixel])]
