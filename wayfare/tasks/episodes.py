"""The `Episode` dataclass: a start pose, goals and an instruction in one scene."""

import math
from dataclasses import dataclass, field
from typing import Any

from wayfare.errors import InputError
from wayfare.tasks.episode_fields import EpisodeSource

Point = tuple[float, float, float]
"""x, y, z in meters in the world frame."""


@dataclass(frozen=True, kw_only=True, slots=True)
class GroundTruth:
    """The dataset's demonstration. `locations` is the reference for nDTW."""

    locations: list[Point]
    actions: list[int]


@dataclass(frozen=True, kw_only=True, slots=True)
class TargetObject:
    """A goal object."""

    id: str
    """Its key in the scene summary, or for ObjectNav its instance id."""
    position: Point
    """Its center, which is usually not navigable."""
    bounds: tuple[Point, Point] | None = None
    """The minimum and maximum corners of its axis-aligned bounding box."""


@dataclass(frozen=True, kw_only=True, slots=True)
class GraphRoute:
    """The part of an episode that is specific to viewpoint graphs. Viewpoints are referenced by name."""

    path: tuple[str, ...]
    """The reference path from the start to the goal. In a test split, only the start."""
    heading: float | None
    """The initial heading, in radians clockwise from -Z. If None, it is sampled from the episode's seed."""
    ends: tuple[str, ...] = ()
    """REVERIE and SOON: the viewpoints from which the object is visible. CVDN: those in the goal room."""
    object_id: str = ""
    """REVERIE: the target object's id."""
    outlines: tuple[tuple[tuple[float, float], ...], ...] = ()
    """SOON: for each of `ends`, the heading and elevation of the object's four bounding corners."""
    labels: tuple[str, ...] = ()
    """SOON: for each of `ends`, the id of the detected object that matches the target, or ""."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Episode:
    """One episode's annotations. Agents never receive this object."""

    id: str
    scan: str
    """The scene's name."""
    scene: str
    """The scene's path, as stored in the dataset."""
    start_position: Point
    start_rotation: tuple[float, float, float, float]
    """A quaternion x, y, z, w about +Y."""
    goals: list[Point]
    """The goal positions: a route's end, or the view points of `targets`. Any one counts. Empty in test splits."""
    targets: list[TargetObject] | None = None
    """The goal objects. In dialog tasks, the oracle describes the first."""
    category: str = ""
    """The target object category."""
    category_id: int | None = None
    instruction: str = ""
    instruction_id: str = ""
    language: str = ""
    role: str = ""
    route: str = ""
    """The route id, shared by the episodes that describe the same route."""
    reference_path: list[Point] | None = None
    tokens: list[int] | None = None
    truth: GroundTruth | None = None
    graph: GraphRoute | None = None
    # orjson omits fields with a leading underscore, so records do not store these.
    _source: EpisodeSource | None = field(default=None, repr=False, compare=False)
    _source_index: int = field(default=0, repr=False, compare=False)

    @property
    def fields(self) -> dict[str, Any]:
        """The episode's whole JSON object in the dataset. The first use reads its file again.

        Raises:
            InputError: The episode was not loaded from a built-in benchmark's file, or that file has changed.
        """
        if self._source is None:
            raise InputError(
                f"Episode {self.key} has no `fields`, since it was not loaded from a dataset file. Records do not "
                "store them: look the episode up by its key in `load_dataset(...).episodes`."
            )
        return self._source.read_fields(self._source_index)

    @property
    def start_yaw(self) -> float:
        """The initial yaw, in radians counter-clockwise from -Z, in [-2 pi, 2 pi]."""
        return 2 * math.atan2(self.start_rotation[1], self.start_rotation[3])

    @property
    def key(self) -> str:
        """An identifier that is unique within a split. In some datasets, `id` repeats across scenes."""
        return f"{self.scan}/{self.id}/follower" if self.role == "follower" else f"{self.scan}/{self.id}"
