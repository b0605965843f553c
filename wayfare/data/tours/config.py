"""The settings of `wayfare tour`."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import tyro

from wayfare.errors import InputError
from wayfare.models.chat.config import ChatConfig
from wayfare.models.model_files import expand_model_name
from wayfare.models.perception.config import PerceptionConfig

MODEL_ROLES = ("scorer", "detector", "depth")
DEFAULT_OBJECTS = (
    "armchair", "bathtub", "bed", "bench", "bookshelf", "cabinet", "chair", "clock", "coffee table", "counter",
    "curtain", "desk", "dishwasher", "door", "dresser", "fireplace", "lamp", "microwave", "mirror", "nightstand",
    "oven", "piano", "picture", "plant", "pool table", "railing", "refrigerator", "rug", "shower", "sink", "sofa",
    "staircase", "stool", "table", "toilet", "towel", "tv", "vase", "wardrobe", "washing machine", "window",
)  # fmt: skip
DEFAULT_ROOMS = (
    "bedroom", "bathroom", "kitchen", "living room", "dining room", "hallway", "stairs", "entryway", "office",
    "closet", "laundry room", "garage", "basement", "balcony", "porch", "garden",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class TurnConfig:
    """Turning points, paths and candidates. Angles are in degrees, and distances in meters."""

    angle: float = 45.0
    """The minimum heading change within `spacing` at a turning point, and between a negative and the positive."""
    spacing: float = 1.5
    """The distance between a path's views on straight segments."""
    views: int = 6
    """The maximum number of views in a path. The minimum is 4."""
    negatives: int = 3
    """The maximum number of negative candidates at one step."""
    radius: float = 2.5
    """The maximum distance from the current view to a negative candidate."""

    def __post_init__(self) -> None:
        _check_positive(self, "angle", "spacing", "negatives", "radius")
        if self.views < 4:
            raise InputError(f"`turns.views` must be >= 4, got {self.views}.")


@dataclass(frozen=True, kw_only=True)
class TourConfig:
    """Turn room-tour videos into navigation training data. Repeat a command to resume it."""

    videos: tyro.conf.Positional[tuple[Path, ...]]
    """Video files, or directories that each hold one video's frames."""
    out: Path
    """The directory to write. More videos can be added to it later."""
    fps: float = 6.0
    """Frames sampled per second. All frames in a directory are used, and assumed to have this rate."""
    side: int = 360
    """Frames are downscaled so that their shorter side is this many pixels."""
    fov: float = 70.0
    """The field of view along the longer side, in degrees. It is an initial value that reconstruction refines."""
    scorer: str = PerceptionConfig.scorer
    """Labels rooms: SigLIP, CLIP, BLIP-2 for retrieval, a chat model with vision, or "none"."""
    detector: str = PerceptionConfig.detector
    """Finds objects: Grounding DINO, OWLv2, one with fixed classes such as DETR, or "none"."""
    detection_threshold: float | None = None
    """The minimum score of a detection. By default 0.4 for an open vocabulary, and 0.8 for fixed classes."""
    check_objects: bool = True
    """With `no-check-objects` (False), keep every detection. Otherwise the scorer sees each box, and those that it
    classifies as another of the objects are dropped."""
    depth: str = "depth-anything/Depth-Anything-V2-Small-hf"
    """Depth Anything or DPT, for depth bands. With "none" they come from the reconstruction's points."""
    device: str = "auto"
    """Where those three models run: auto, cpu, cuda, cuda:1 and so on."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The dtype of those models. bfloat16 is faster on hardware that supports it."""
    rooms: tuple[str, ...] = DEFAULT_ROOMS
    """The room labels to choose from."""
    objects: tuple[str, ...] = DEFAULT_OBJECTS
    """The objects to look for."""
    caption_seconds: float = 2.0
    """The time between captioned frames. Rooms are labelled twice as often."""
    description_views: int = 6
    """The captioned frames in a description. Consecutive descriptions share a third of them."""
    writer: ChatConfig = field(default_factory=lambda: ChatConfig(max_tokens=300))
    """The LLM that writes descriptions and instructions. With no model, templates do."""
    reconstruct: bool = True
    """With `no-reconstruct` (False), recover no poses with pycolmap, so that action trajectories serve implicit
    geometry only."""
    clip_seconds: float = 100.0
    """The longest clip that is reconstructed at once. Memory grows with this, and not with the video."""
    overlap_seconds: float = 10.0
    """The overlap between consecutive clips."""
    speed: float = 0.75
    """The typical walking speed in m/s. It sets the metric scale, which monocular video does not determine."""
    workers: int = 1
    """The number of processes that reconstruct clips in parallel."""
    turns: TurnConfig = field(default_factory=TurnConfig)
    seed: int = 0
    """The seed of the templates' word choices."""
    overwrite: bool = False
    """Delete every video's output in the output directory, and start again."""
    allow_changes: bool = False
    """Continue after a model's weights have changed. Its stages are redone for the videos that this command names."""
    quiet: bool = False
    """Show no progress."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "out", Path(self.out).expanduser())
        object.__setattr__(self, "videos", tuple(Path(video).expanduser() for video in self.videos))
        for role in MODEL_ROLES:
            object.__setattr__(self, role, expand_model_name(getattr(self, role)))
        _check_positive(self, "fps", "caption_seconds", "clip_seconds", "overlap_seconds", "speed", "workers")
        for is_valid, message in (
            (self.videos, "`videos` must contain at least one path."),
            (self.fps <= 60, f"`fps` must be in (0, 60], got {self.fps}."),
            (64 <= self.side <= 2160, f"`side` must be in [64, 2160] pixels, got {self.side}."),
            (20 <= self.fov <= 140, f"`fov` must be in [20, 140] degrees, got {self.fov}."),
            (self.description_views >= 2, f"`description_views` must be >= 2, got {self.description_views}."),
            (
                2 * self.overlap_seconds <= self.clip_seconds,
                f"`overlap_seconds` must be <= half of `clip_seconds`, got {self.overlap_seconds}.",
            ),
            (self.seed >= 0, f"`seed` must be >= 0, got {self.seed}."),
            (
                self.rooms and all(map(str.strip, self.rooms)),
                f"`rooms` must be one or more non-empty names, got {self.rooms}.",
            ),
            (
                self.objects and all(map(str.strip, self.objects)),
                f"`objects` must be one or more non-empty names, got {self.objects}.",
            ),
        ):
            if not is_valid:
                raise InputError(message)
        self.get_perception_config()

    def get_perception_config(self) -> PerceptionConfig:
        """Return the settings of the scorer and the detector."""
        return PerceptionConfig(
            scorer=self.scorer,
            detector=self.detector,
            detection_threshold=self.detection_threshold,
            perception_device=self.device,
        )

    def seconds_to_frames(self, seconds: float) -> int:
        """Convert a duration to a number of sampled frames, at least 1."""
        return max(round(seconds * self.fps), 1)


def _check_positive(config: object, *names: str) -> None:
    for name in names:
        if not 0 < getattr(config, name) < math.inf:
            raise InputError(f"`{name}` must be finite and > 0, got {getattr(config, name)}.")
