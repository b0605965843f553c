"""Configuration of the `cma` agent's network."""

from dataclasses import dataclass

from wayfare.errors import InputError

HEAD_WIDTH = 32


@dataclass(frozen=True, kw_only=True)
class CmaModelConfig:
    """The network's sizes and inputs."""

    hidden: int = 128
    """The width of the recurrent layers, a multiple of 32."""
    layers: int = 2
    """Recurrent layers. Each is followed by attention over the instruction."""
    frame_size: tuple[int, int] = (32, 24)
    """Width and height at which the trained encoder sees frames. Others are resized to it."""
    widths: tuple[int, ...] = (32, 64)
    """The channels of that encoder's stages."""
    blocks: int = 0
    """Residual blocks in each of its stages."""
    patch: int = 4
    """The side of its first layer's patches, in pixels."""
    backbone: str | None = None
    """A frozen transformers model for color, such as microsoft/resnet-50. The trained encoder then sees depth only."""
    odometry: bool = True
    """Read `gps` and `compass`. VLN-CE's own agents have neither."""

    def __post_init__(self) -> None:
        if self.hidden < 1 or self.hidden % HEAD_WIDTH:
            raise InputError(f"`hidden` must be a positive multiple of {HEAD_WIDTH}, got {self.hidden}.")
        if self.layers < 1:
            raise InputError(f"`layers` must be >= 1, got {self.layers}.")
        if self.blocks < 0:
            raise InputError(f"`blocks` must be >= 0, got {self.blocks}.")
