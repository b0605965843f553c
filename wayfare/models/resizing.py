"""Pillow's resizing, which the models were trained with, for arrays and for tensors on any device."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from PIL import Image

from wayfare.models.bicubic import resize_bicubic

if TYPE_CHECKING:
    import torch

type Pixels = np.ndarray | torch.Tensor
"""A uint8 [H, W, 3] image: an array, or a tensor on any device."""

BICUBIC = int(Image.Resampling.BICUBIC)


class ImageNormalization(Protocol):
    """The normalization settings of a transformers image processor."""

    do_rescale: bool
    rescale_factor: float
    do_normalize: bool
    image_mean: Sequence[float]
    image_std: Sequence[float]


def resize_image(pixels: Pixels, size: tuple[int, int], resample: int = BICUBIC) -> Pixels:
    """Resize to `size` (width, height). A tensor stays on its device, and may differ from Pillow by one level."""
    if (pixels.shape[1], pixels.shape[0]) == size:
        return pixels
    if isinstance(pixels, np.ndarray):
        if resample == BICUBIC and pixels.shape[2:] == (3,) and pixels.dtype == np.uint8:
            return resize_bicubic(pixels, size, _is_width_first((pixels.shape[1], pixels.shape[0]), size))
        return np.array(Image.fromarray(pixels).resize(size, resample))
    import torch

    width_first = _is_width_first((pixels.shape[1], pixels.shape[0]), size)
    planes = (pixels.permute(2, 0, 1) if width_first else pixels.permute(2, 1, 0)).float()
    # As Pillow does: one axis and then the other, rounding after each.
    for length in size if width_first else size[::-1]:
        # Under bfloat16 autocast, bright pixels would differ by several levels from those at inference.
        with torch.autocast(planes.device.type, enabled=False):
            planes = planes @ _get_filter_matrix(planes.shape[2], length, resample, planes.device)
        planes = planes.add_(0.5).floor_().clamp_(0, 255).transpose(1, 2)
    return (planes.permute(1, 2, 0) if width_first else planes.permute(2, 1, 0)).byte().contiguous()


@functools.lru_cache(maxsize=32)
def _is_width_first(source: tuple[int, int], size: tuple[int, int]) -> bool:
    """Return whether Pillow resizes the width first. That depends on the sizes and its version, so it is measured."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, source[::-1], np.uint8))
    return noise.resize(size) == noise.resize((size[0], source[1])).resize(size)


@functools.lru_cache(maxsize=32)
def _get_filter_matrix(source: int, target: int, resample: int, device: "torch.device") -> "torch.Tensor":
    """Return Pillow's own filter as a matrix [source, target], by resizing the identity."""
    import torch

    identity = Image.fromarray(np.eye(source, dtype=np.float32))
    return torch.tensor(np.array(identity.resize((target, source), resample)), device=device)


def resize_to_copy(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize into new memory. A view would keep its whole batch alive, and change at the next render."""
    if not isinstance(pixels, np.ndarray) and pixels.device.type == "cpu":
        pixels = pixels.numpy()
    resized = resize_image(pixels, size)
    if resized is not pixels:
        return resized
    return pixels.copy() if isinstance(pixels, np.ndarray) else pixels.clone()


def to_numpy(pixels: Pixels) -> np.ndarray:
    """Return pixels as an array."""
    return pixels if isinstance(pixels, np.ndarray) else pixels.cpu().numpy()


def to_channels_first(
    pixels: Pixels, sizes: Sequence[tuple[int, int]], resample: int, device: "torch.device"
) -> "torch.Tensor":
    """Return float32 [3, H, W] from 0 to 255 on a torch device, resized there to each of `sizes` in turn."""
    import torch

    pixels = to_numpy(pixels) if device.type == "cpu" else torch.as_tensor(pixels, device=device)
    for size in sizes:
        pixels = resize_image(pixels, size, resample)
    return torch.as_tensor(pixels).permute(2, 0, 1).float()


def normalize_imagenet(images: "torch.Tensor") -> "torch.Tensor":
    """Standardize [..., 3, H, W] images in [0, 1] with ImageNet's mean and standard deviation."""
    return _standardize(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def normalize_pixels(planes: "torch.Tensor", processor: ImageNormalization) -> "torch.Tensor":
    """Rescale and standardize [..., 3, H, W] with the settings of a transformers image processor."""
    if processor.do_rescale:
        planes = planes * processor.rescale_factor
    return _standardize(planes, processor.image_mean, processor.image_std) if processor.do_normalize else planes


def _standardize(planes: "torch.Tensor", means: Sequence[float], stds: Sequence[float]) -> "torch.Tensor":
    return (planes - planes.new_tensor(means).view(-1, 1, 1)) / planes.new_tensor(stds).view(-1, 1, 1)
