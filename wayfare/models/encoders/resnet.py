"""A small residual encoder for frames, to train from scratch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from wayfare.errors import InputError

_CHANNELS_PER_GROUP = 8
"""Channels that are normalized together."""


def to_image_tensor(frames: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Turn frames [N, H, W, C] into float32 [N, C, H, W] from 0 to 1 on `device`, with the channels last in memory.

    Frames are arrays or tensors: uint8, or floats that are from 0 to 1 already.
    """
    images = torch.as_tensor(frames, device=device).permute(0, 3, 1, 2)
    return images / 255 if images.dtype == torch.uint8 else images.float()


def _build_conv_norm(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Module:
    # Unlike batch norm, group norm acts the same in a rollout and in an update, and in any number of processes.
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, padding=(kernel_size - stride + 1) // 2, bias=False
    )
    return nn.Sequential(convolution, nn.GroupNorm(out_channels // _CHANNELS_PER_GROUP, out_channels))


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _build_conv_norm(width, width)
        self.second = _build_conv_norm(width, width)

    def forward(self, feature_maps: torch.Tensor) -> torch.Tensor:
        return (feature_maps + self.second(self.first(feature_maps).relu())).relu()


class FrameEncoder(nn.Module):
    """A ResNet that cuts a frame into patches, and halves their grid at each later stage.

    Args:
        channels: 3 for color, 1 for depth, or 4 for both.
        resolution: The frames' width and height in pixels.
        widths: Each stage's channels, in multiples of 8.
        blocks: Residual blocks in each stage. Three stages of one make a ResNet-9.
        patch: A patch's side in pixels.
    """

    def __init__(
        self,
        channels: int,
        resolution: tuple[int, int],
        widths: Sequence[int] = (64, 128, 256),
        blocks: int = 1,
        patch: int = 4,
    ) -> None:
        super().__init__()
        if not widths or any(width < 1 or width % _CHANNELS_PER_GROUP for width in widths):
            raise InputError(f"`widths` must be positive multiples of {_CHANNELS_PER_GROUP}, got {list(widths)}.")
        if not 1 <= patch <= min(resolution):
            raise InputError(f"`patch` must be in [1, {min(resolution)}], the frames' shorter side, got {patch}.")
        layers: list[nn.Module] = []
        for stage, (previous_width, width) in enumerate(zip([channels, *widths], widths, strict=False)):
            downsample = (
                _build_conv_norm(previous_width, width, 3, 2)
                if stage
                else _build_conv_norm(previous_width, width, patch, patch)
            )
            layers += [downsample, nn.ReLU(), *(_ResidualBlock(width) for _ in range(blocks))]
        self.layers = nn.Sequential(*layers)
        columns, rows = (-(-(side // patch) // 2 ** (len(widths) - 1)) for side in resolution)
        self.shape = (rows, columns, widths[-1])
        """Of one frame's features."""

    def forward(self, frames: np.ndarray | torch.Tensor) -> torch.Tensor:
        """Encode uint8 or [0, 1] float frames [N, H, W, C] into features [N, *shape]."""
        images = to_image_tensor(frames, next(self.parameters()).device)
        return self.layers((images * 2).sub_(1)).permute(0, 2, 3, 1)
