"""The speaker's input format. A checkpoint stores it, so that inference matches training."""

import math
from dataclasses import dataclass, field
from typing import Literal

from wayfare.errors import InputError
from wayfare.sim import Camera
from wayfare.speaker.compression import CompressionConfig
from wayfare.tasks import Task
from wayfare.utils.renamed_keys import RejectsRenamedKeys

InstructionStyle = Literal["r2r", "rxr"]
NUM_NORM_GROUPS = 8
"""The number of groups in VTMod's group normalization."""
_MIN_VIEW_SIZE = 8


def require_continuous_task(task: Task) -> None:
    """Raise an InputError if `task` runs on a viewpoint graph."""
    if task.on_graph:
        raise InputError(f"{task.name} jumps between viewpoints, but trajectory prompts need poses. Use r2r-ce.")


def get_instruction_style(task: Task) -> InstructionStyle:
    """Return the style of a task's own instructions: RxR's for a multilingual benchmark, and otherwise R2R's."""
    return "rxr" if task.benchmark.languages else "r2r"


@dataclass(frozen=True, kw_only=True)
class ViewConfig:
    """A keyframe is three views side by side: left, front and right."""

    width: int = 256
    """The width of one view, in pixels."""
    height: int = 384
    hfov: float = 90.0
    """The horizontal field of view of one view, in degrees. It is also the yaw offset of the side views."""
    camera_height: float = 0.75
    """Meters above the agent's base."""

    def __post_init__(self) -> None:
        for name, size in (("width", self.camera.width), ("height", self.camera.height)):
            if size < _MIN_VIEW_SIZE:
                raise InputError(f"view.{name} must be >= {_MIN_VIEW_SIZE} pixels, got {size}.")
        if not 0 < self.camera_height < math.inf:
            raise InputError(f"view.camera_height must be finite and > 0, got {self.camera_height}.")

    @property
    def camera(self) -> Camera:
        """The camera of one view."""
        return Camera(self.width, self.height, self.hfov)


@dataclass(frozen=True, kw_only=True)
class VtmodConfig:
    """The mask encoder, and the point at which its features enter the vision encoder. The sizes are the paper's."""

    enabled: bool = True
    block: int = 7
    """The index of the vision block to whose output the features are added."""
    channels: tuple[int, ...] = (64, 128, 256)
    """The output channels of each convolution. Each has stride 2."""
    width: int = 384
    gate: float = 0.002
    """The gate's initial value."""

    def __post_init__(self) -> None:
        if self.block < 0:
            raise InputError(f"vtmod.block must be >= 0, got {self.block}.")
        if self.width < 1:
            raise InputError(f"vtmod.width must be >= 1, got {self.width}.")
        if not self.channels or any(count < 1 or count % NUM_NORM_GROUPS for count in self.channels):
            raise InputError(
                f"vtmod.channels must be one or more positive multiples of {NUM_NORM_GROUPS}, got {self.channels}."
            )


@dataclass(frozen=True, kw_only=True)
class SpeakerConfig(RejectsRenamedKeys):
    """How a route is converted to a prompt."""

    view: ViewConfig = field(default_factory=ViewConfig)
    compression: CompressionConfig = field(default_factory=CompressionConfig)
    overlay: bool = True
    """Draw the trajectory prompts on the front view. VTMod receives them as a mask in either case."""
    vtmod: VtmodConfig = field(default_factory=VtmodConfig)
    prompt_style: Literal["full", "brief"] = "full"
    """`brief` omits the rules and encodes each event in a few tokens, for a model that is trained from scratch."""
