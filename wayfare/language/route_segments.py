"""Splits a path into straight segments, annotated with turns, stairs, room transitions and landmarks."""

import math
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wayfare.errors import InputError
from wayfare.language.landmarks import Landmark, LandmarkFinder, compute_bearing_degrees
from wayfare.language.scene_facts import SceneFacts, SceneRoom
from wayfare.sim import NavMesh

_SAMPLE_SPACING = 0.26
"""Maximum sample spacing in meters. It is just over one step, so that a walked path gets no extra samples."""
_MAX_SPAN_SAMPLES = 60
"""Maximum samples per segment. It bounds the segmentation search, which is cubic in this value."""
_DOORWAY_TOLERANCE = 0.3
"""Maximum deviation in meters at a room transition. A larger one would cross the wall."""
_PREFERRED_CLEARANCE = 0.4
"""Preferred distance in meters from the navmesh boundary, which shortest paths touch and people avoid."""
_MIN_STAIR_SLOPE = 0.2
_MAX_LANDING_LENGTH = 3.0
"""Maximum length in meters of a level section within one staircase."""
_MIN_STAIR_RISE = 0.45
_MIN_ROOM_CROSSING = 0.7
"""Rooms that the path crosses in fewer meters than this are ignored."""
_LOOKAHEAD_DISTANCE = 3.0
"""Meters analyzed beyond `limit`, to detect stairs that start just before it."""


class RoomTransition(NamedTuple):
    """A transition from the room `previous_room` into `room`."""

    previous_room: SceneRoom
    room: SceneRoom
    has_doorway: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class RouteSegment:
    """A turn in place, followed by a straight walk."""

    turn: float
    """Degrees, positive to the left, from the previous segment's heading or from the start yaw."""
    length: float
    """Horizontal length in meters."""
    end: np.ndarray
    """[3]: the end position."""
    climb: float
    """The rise in meters of the staircase that contains the segment: negative downward, and 0 off stairs."""
    room: SceneRoom | None
    """The room at its start."""
    events: tuple[RoomTransition | Landmark, ...]
    """The rooms entered and the objects passed, in order."""
    tail_length: float
    """Meters from its last room transition, or else from its start, to its end."""
    end_landmark: Landmark | None
    """The nearest landmark at its end."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SegmentedRoute:
    """The segments of a path, or of a prefix of it."""

    segments: list[RouteSegment]
    room: SceneRoom | None
    """The room at the end."""
    final_landmarks: list[Landmark]
    """The landmarks visible near the end, nearest first."""


def segment_route(
    path: ArrayLike,
    yaw: float,
    facts: SceneFacts,
    navmesh: NavMesh,
    *,
    tolerance: float,
    walkable: bool = False,
    limit: float = math.inf,
    exact: bool = False,
) -> SegmentedRoute:
    """Split a path into straight segments.

    Args:
        path: Floor positions [K, 3]: a trajectory, or the corners of a navmesh path.
        yaw: The initial heading in radians.
        facts: The scene's rooms and objects.
        navmesh: The scene's navmesh.
        tolerance: Maximum distance in meters between the segments and the path.
        walkable: Whether segments must stay on the navmesh.
        limit: Only this many meters of arc length are used.
        exact: Use the path's own edges as segments, without simplification.

    Raises:
        InputError: If `path` is not a non-empty [K, 3] array of finite values.
    """
    corners = np.asarray(path, float)
    if corners.ndim != 2 or corners.shape[1] != 3 or not len(corners) or not np.isfinite(corners).all():
        raise InputError(f"path must be [K, 3] finite points with K > 0, got shape {list(corners.shape)}.")
    points, arc_lengths = _resample_path(corners, navmesh, limit + _LOOKAHEAD_DISTANCE)
    climbs = _detect_staircases(points, arc_lengths)
    count = int(np.abs(arc_lengths - min(limit, arc_lengths[-1])).argmin()) + 1
    original_points = points[:count]
    climbs = climbs[: count - 1]
    points = original_points if exact else _center_points(points, navmesh)[:count]
    rooms = _smooth_rooms(facts.find_rooms(original_points), arc_lengths)
    landmark_finder = LandmarkFinder(facts, original_points, rooms)

    breakpoints = [0, *(np.flatnonzero(np.diff(climbs)) + 1), count - 1] if count > 1 else []
    tolerances = np.full(count, tolerance)
    tolerances[[index for index in range(1, count) if rooms[index] is not rooms[index - 1]]] = min(
        tolerance, _DOORWAY_TOLERANCE
    )
    if exact:
        spans = list(pairwise(sorted({*breakpoints, *np.flatnonzero((points[:, None] == corners).all(2).any(1))})))
    else:
        spans = [
            span
            for first, last in pairwise(breakpoints)
            for span in _fit_spans(points, first, last, tolerances, navmesh if walkable else None)
        ]
    segments = []
    for first, last in spans:
        offset = points[last] - points[first]
        turn = float(compute_bearing_degrees(offset, yaw))
        yaw += math.radians(turn)
        events: list[tuple[int, RoomTransition | Landmark]] = [*landmark_finder.find_passed(first, last, yaw)]
        for index in range(first + 1, last + 1):
            previous_room = rooms[index - 1]
            room = rooms[index]
            if previous_room and room and room is not previous_room:
                events.append((index, RoomTransition(previous_room, room, landmark_finder.is_doorway(index))))
        last_entry_index = max((index for index, event in events if isinstance(event, RoomTransition)), default=first)
        segments.append(
            RouteSegment(
                turn=turn,
                length=math.hypot(*offset[::2]),
                end=points[last],
                climb=float(climbs[first]),
                room=rooms[first],
                events=tuple(event for _, event in sorted(events, key=lambda pair: pair[0])),
                tail_length=math.dist(points[last_entry_index, ::2], points[last, ::2]),
                end_landmark=next(iter(landmark_finder.find_nearby(last, yaw, max_distance=1.0)), None),
            )
        )
    final_landmarks = landmark_finder.find_nearby(count - 1, yaw, max_distance=2.0)
    return SegmentedRoute(segments=segments, room=rooms[-1], final_landmarks=final_landmarks)


def _resample_path(corners: np.ndarray, navmesh: NavMesh, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Return points at most `_SAMPLE_SPACING` apart, including the corners, and their horizontal arc lengths."""
    points = [corners[0]]
    arc_lengths = [0.0]
    for corner in corners[1:]:
        start = points[-1]
        length = math.dist(points[-1][::2], corner[::2])
        if length < 0.02 or arc_lengths[-1] > limit:
            continue
        interval_count = math.ceil(length / _SAMPLE_SPACING)
        for point in np.linspace(start, corner, interval_count + 1)[1:-1]:
            # A straight edge may cross a hall and then climb, so heights are taken from the navmesh.
            floor = navmesh.snap((point[0], points[-1][1], point[2]))
            if math.dist(floor[::2], point[::2]) < _SAMPLE_SPACING:
                point[1] = floor[1]
            points.append(point)
        points.append(corner)
        arc_lengths.extend(arc_lengths[-1] + np.arange(1, interval_count + 1) * length / interval_count)
    return np.array(points), np.array(arc_lengths)


def _detect_staircases(points: np.ndarray, arc_lengths: np.ndarray) -> np.ndarray:
    """Return, for each interval between points, the rise of the staircase that contains it, or 0."""
    heights = points[:, 1]
    midpoints = (arc_lengths[:-1] + arc_lengths[1:]) / 2
    slopes = (
        np.interp(midpoints + 0.25, arc_lengths, heights) - np.interp(midpoints - 0.25, arc_lengths, heights)
    ) / 0.5
    flights: list[list[int]] = []
    for interval in np.flatnonzero(np.abs(slopes) > _MIN_STAIR_SLOPE).tolist():
        last = flights[-1][-1] if flights else None
        if (
            last is not None
            and slopes[interval] * slopes[last] > 0
            and arc_lengths[interval] - arc_lengths[last] < _MAX_LANDING_LENGTH
        ):
            flights[-1].append(interval)
        else:
            flights.append([interval])
    climbs = np.zeros(len(midpoints))
    for flight in flights:
        # Short level sections at the ends of the path count as part of the stairs.
        first = flight[0] if arc_lengths[flight[0]] > 0.5 else 0
        last = flight[-1] + 1 if arc_lengths[-1] - arc_lengths[flight[-1] + 1] > 0.5 else len(climbs)
        rise = heights[last] - heights[first]
        if abs(rise) >= _MIN_STAIR_RISE:
            climbs[first:last] = rise
    return climbs


def _center_points(points: np.ndarray, navmesh: NavMesh) -> np.ndarray:
    """Shift the interior points laterally, away from walls and toward the centers of doorways."""
    if len(points) < 3:
        return points
    index = np.arange(1, len(points) - 1)
    tangents = points[np.minimum(index + 2, len(points) - 1)] - points[np.maximum(index - 2, 0)]
    normals = np.cross(tangents, (0, 1, 0))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-6)
    shifts = np.linspace(-_PREFERRED_CLEARANCE, _PREFERRED_CLEARANCE, 9)
    inner = points[index, None]
    candidates = navmesh.step(inner, inner + shifts[:, None] * normals[:, None], sliding=False)
    scores = navmesh.clearance(candidates, _PREFERRED_CLEARANCE) - 0.3 * np.abs(shifts)
    best = candidates[index - 1, np.nan_to_num(scores, nan=-1, posinf=-1).argmax(1)]
    is_valid = np.linalg.norm(best - points[index], axis=1, keepdims=True) < 2 * _PREFERRED_CLEARANCE
    return np.concatenate([points[:1], np.where(is_valid, best, points[index]), points[-1:]])


def _fit_spans(
    points: np.ndarray, first: int, last: int, tolerances: np.ndarray, navmesh: NavMesh | None
) -> list[tuple[int, int]]:
    """Cover `first` to `last` with the fewest straight spans that pass each point within its tolerance.

    Ties are broken by the squared deviation. With `navmesh`, spans must also be navigable.
    """
    costs = np.zeros(last + 1)
    previous = np.zeros(last + 1, int)
    for end in range(first + 1, last + 1):
        starts = slice(max(first, end - _MAX_SPAN_SAMPLES), end)
        # In complex numbers, the real part of offset / chord is the fractional position along the chord.
        planar_points = points[starts, 0] + 1j * points[starts, 2]
        chords = (complex(*points[end, ::2]) - planar_points + 1e-9)[:, None]
        offsets = planar_points - planar_points[:, None]
        deviations = np.triu(np.abs(offsets - (offsets / chords).real.clip(0, 1) * chords)) / tolerances[starts]
        allowed = deviations.max(1) <= 1
        if navmesh:
            reached = navmesh.step(points[starts][allowed], points[end], sliding=False)
            allowed[allowed] = np.linalg.norm((reached - points[end])[:, ::2], axis=1) < 0.05
        allowed[-1] = True
        totals = np.where(allowed, costs[starts] + 1 + 0.02 * (deviations**2).sum(1), np.inf)
        previous[end] = starts.start + totals.argmin()
        costs[end] = totals.min()
    breakpoints = [last]
    while breakpoints[-1] > first:
        breakpoints.append(int(previous[breakpoints[-1]]))
    return list(pairwise(reversed(breakpoints)))


def _smooth_rooms(rooms: list[SceneRoom | None], arc_lengths: np.ndarray) -> list[SceneRoom | None]:
    """Assign points between outlines, and in briefly crossed rooms, to the previous room."""
    result: list[SceneRoom | None] = []
    for room, run in groupby(rooms):
        first = len(result)
        count = len(list(run))
        is_inner = first > 0 and first + count < len(rooms)
        is_brief = arc_lengths[first + count - 1] - arc_lengths[first] < _MIN_ROOM_CROSSING
        # A stairwell counts as one room, although each floor lists it separately.
        is_same = first > 0 and room and result[-1] and room.name == result[-1].name == "stairs"
        result += [result[-1] if is_same or (is_inner and is_brief) else room] * count
    return result
