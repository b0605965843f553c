"""Per-video reports and the summary of an output directory."""

import msgspec

from wayfare.data.tours.captions import Caption
from wayfare.data.tours.trajectories import Pose

VIDEO_REPORT_FILE = "survey.json"
SUMMARY_FILE = "summary.json"


class VideoCounts(msgspec.Struct):
    """Frame and trajectory counts of one video, or their sum over videos."""

    frames: int = 0
    usable: int = 0
    """Frames in a shot: not black, not on a title card."""
    registered: int = 0
    """Frames with a reconstructed pose."""
    shots: int = 0
    clips: int = 0
    failed_clips: int = 0
    """Clips without a usable reconstruction."""
    pieces: int = 0
    """Separate reconstructions, after merging."""
    turns: int = 0
    descriptions: int = 0
    actions: int = 0
    """Action trajectories. All are usable with implicit geometry."""
    explicit_actions: int = 0
    """Action trajectories that have poses."""
    refused_texts: int = 0
    """LLM texts that named something absent from the captions, and were replaced by templates."""

    def list_training_modes(self) -> list[tuple[str, int, int]]:
        """Return each training mode with its number of usable frames and trajectories."""
        return [
            ("descriptions", self.usable, self.descriptions),
            ("actions, explicit geometry", self.registered, self.explicit_actions),
            ("actions, implicit geometry", self.usable, self.actions),
        ]

    def __add__(self, other: "VideoCounts") -> "VideoCounts":
        return VideoCounts(*map(int.__add__, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))


class VideoOutcome(msgspec.Struct):
    """The result of processing one video."""

    source: str
    name: str = ""
    """Its directory under `videos`, once it has finished."""
    counts: VideoCounts = msgspec.field(default_factory=VideoCounts)
    error: str = ""


class ToursSummary(msgspec.Struct):
    """Every finished video of an output directory, and those that failed in the last command."""

    version: int
    total: VideoCounts
    videos: list[VideoOutcome]


class ShotReport(msgspec.Struct):
    """A segment without a cut. `poses` and `pieces` have one entry per frame, from frame `start`."""

    start: int
    poses: list[Pose]
    pieces: list[int]
    """The index of the reconstruction that registered each frame, or -1 for a pose from visual odometry."""
    turns: list[tuple[int, float]]
    """Each turning point's frame, and its radians to the left."""


class VideoReport(msgspec.Struct):
    """The report of one video."""

    version: int
    outcome: VideoOutcome
    fps: float
    made_with: dict[str, str]
    """The source of rooms, objects, depth bands, words, poses and scale."""
    shots: list[ShotReport]
    captions: list[Caption]
