"""The `Record` of one episode. Frames are not stored, because they can be rendered again from the poses."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np
import orjson

from wayfare.actions import ASK, Action, Ask, Teleport, Velocity, Waypoint
from wayfare.errors import InputError
from wayfare.tasks.episodes import Episode
from wayfare.utils.files import convert_json
from wayfare.utils.versioning import NO_MIGRATIONS, get_current_version, migrate_payload

RECORD_VERSION = get_current_version(NO_MIGRATIONS)

_Array = Any
"""An `np.ndarray`. msgspec cannot decode that type, so `from_json` converts these fields itself."""

_ARRAY_DTYPES = {"actions": np.int8, "poses": np.float32, "distances": np.float32, "collided": np.bool_}


@dataclass(frozen=True, kw_only=True, slots=True)
class RecordedDialogTurn:
    """A question and its answer."""

    index: int
    """The index of the question in `Record.actions`."""
    question: str
    answer: str
    kind: Literal["attribute", "route", "disambiguation", "refused"]
    """The oracle's classification of the question, or "refused" if the dialog budget was exhausted."""


@dataclass(frozen=True, kw_only=True, slots=True)
class GraphTrajectory:
    """A trajectory on a viewpoint graph. The record's actions are one WAYPOINT per edge, then STOP."""

    viewpoints: tuple[str, ...]
    """Every visited viewpoint in order, including the start."""
    steps: int
    """The number of agent decisions, including the stop."""
    object_id: str = ""
    """The id of the object that the agent selected."""
    pointing: tuple[float, float] | None = None
    """The selected object's direction in SOON's convention: (heading, elevation + pi) / (2 pi)."""


@dataclass(kw_only=True, slots=True, eq=False)
class Record:
    """One finished episode of T actions."""

    episode: Episode
    seed: int
    status: Literal["stopped", "out_of_steps", "errored"]
    actions: _Array
    """int8 [T]"""
    poses: _Array
    """float32 [T + 1, 5]: the base position x, y, z, then yaw and pitch, at the start and after each action."""
    distances: _Array
    """float32 [T + 1]: the geodesic distance to the goal in meters, or inf where there is no path."""
    collided: _Array
    """bool [T]"""
    dialog: list[RecordedDialogTurn] = field(default_factory=list)
    waypoints: dict[int, tuple[float, float]] = field(default_factory=dict)
    """The `r` and `theta` of each waypoint action, by its index in `actions`."""
    velocities: dict[int, tuple[float, float, float]] = field(default_factory=dict)
    """The `linear`, `angular` and `duration` of each velocity action, by its index in `actions`."""
    teleports: dict[int, tuple[float, float, float, float]] = field(default_factory=dict)
    """The x, y, z and yaw of each teleport action, by its index in `actions`."""
    extras: dict[int, dict[str, Any]] = field(default_factory=dict)
    """The agent's `Decision.extras`, by action index."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Empty if the episode errored. A metric that is undefined, such as NE with no path, is left out."""
    scene_digests: dict[str, str] = field(default_factory=dict)
    """Hashes of the `navmesh`, and of the `mesh` if it was rendered. For a graph task, of the `graph`."""
    error: str = ""
    walk: GraphTrajectory | None = None

    def get_action(self, index: int) -> Action:
        """Return action `index` of a continuous episode with its arguments, in the form that `step` takes."""
        index = range(len(self.actions))[index]
        if index in self.waypoints:
            return Waypoint(*self.waypoints[index])
        if index in self.velocities:
            return Velocity(*self.velocities[index])
        if index in self.teleports:
            return Teleport(self.teleports[index][:3], self.teleports[index][3])
        if self.actions[index] == ASK:
            # A question that ended the episode was not sent, and has no turn.
            return Ask(next((turn.question for turn in self.dialog if turn.index == index), ""))
        return int(self.actions[index])

    def to_json(self) -> bytes:
        """Serialize as one JSON line, without tokens, ground truth, or goals other than the nearest to the end.

        Raises:
            InputError: If `extras` contains a value that JSON cannot represent.
        """
        payload = {"version": RECORD_VERSION} | {
            record_field.name: getattr(self, record_field.name) for record_field in fields(self)
        }
        for name in ("velocities", "teleports"):
            if not payload[name]:
                del payload[name]
        goals = self.episode.goals
        if len(goals) > 1:
            goals = [goals[np.square(np.array(goals) - self.poses[-1, :3]).sum(1).argmin()]]
        payload["episode"] = replace(self.episode, goals=goals, tokens=None, truth=None)
        try:
            return orjson.dumps(
                payload, lambda value: value.tolist(), orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
            )
        except TypeError as error:
            raise InputError(
                f"The record of episode {self.episode.key} cannot be stored ({error}). "
                "Keep extras to text, numbers, arrays, lists and dicts."
            ) from None

    @classmethod
    def from_json(cls, line: bytes, source: object) -> "Record":
        """Parse a line that `to_json` wrote.

        Raises:
            InputError: If the line is malformed or has an unsupported version. The message names `source`.
        """
        try:
            payload = convert_json(orjson.loads(line), dict[str, Any], source)
        except orjson.JSONDecodeError as error:
            raise InputError(f"{source} is not valid JSON: {error}. Delete that line to redo the episode.") from None
        record = convert_json(migrate_payload(payload, NO_MIGRATIONS, source), cls, source)
        try:
            for name, dtype in _ARRAY_DTYPES.items():
                setattr(record, name, np.array(getattr(record, name), dtype))
            action_count = len(record.actions)
            shapes = (record.poses.shape, record.distances.shape, record.collided.shape)
            if shapes != ((action_count + 1, 5), (action_count + 1,), (action_count,)):
                raise ValueError("its actions, poses and distances differ in length")
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"{source} is damaged: {error}. Delete that line to redo the episode.") from None
        # JSON has no infinity, so it was written as null.
        record.distances[np.isnan(record.distances)] = np.inf
        return record
