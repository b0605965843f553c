"""The two kinds of training data that a tour gives, as they are stored and as they are read."""

from typing import NamedTuple

import msgspec

VERSION = 1
MANIFEST_FILE = "tours.json"
TRAJECTORIES_FILE = "trajectories.json"

Pose = tuple[float, float, float, float, float]
"""A camera's x, y, z, yaw and pitch, in meters and radians. y is up, yaw 0 faces -z, and left and up are positive."""


class TourView(msgspec.Struct, frozen=True, omit_defaults=True):
    """One frame of a video."""

    frame: int
    """The index among the video's sampled frames."""
    image: str
    """The image path. It is stored relative to the video's directory, and `read_tours` makes it absolute."""
    pose: Pose | None = None
    """Comparable only with the poses of the same trajectory."""


class DescriptionTrajectory(msgspec.Struct, frozen=True):
    """A description-enriched trajectory: frames in time order, and a text that describes them."""

    id: str
    video: str
    views: tuple[TourView, ...]
    text: str
    kind: str = "video_desc_roomobj"
    """RoomTour3D's name for the type of text. `video_desc_roomloc` lists only the rooms."""


class TourDecision(msgspec.Struct, frozen=True):
    """A choice made at `path[step]`. The positive candidate is `path[step + 1]`, or at the last step to stop."""

    step: int
    negatives: tuple[TourView, ...]


class ActionTrajectory(msgspec.Struct, frozen=True):
    """An action-enriched trajectory. At a step without a decision, the candidates are the next view and stop."""

    id: str
    video: str
    path: tuple[TourView, ...]
    instruction: str
    decisions: tuple[TourDecision, ...]

    @property
    def has_geometry(self) -> bool:
        """Whether its views have poses. Either all of them do, negatives included, or none."""
        return self.path[0].pose is not None


class VideoTrajectories(msgspec.Struct):
    """One video's file of trajectories."""

    version: int
    descriptions: list[DescriptionTrajectory]
    actions: list[ActionTrajectory]


class Tours(NamedTuple):
    """The trajectories of many videos."""

    descriptions: list[DescriptionTrajectory]
    actions: list[ActionTrajectory]
