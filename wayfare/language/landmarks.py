"""Finds the objects that are visible along a path, and the side on which each lies."""

from typing import Literal, NamedTuple

import numpy as np

from wayfare.language.scene_facts import STRUCTURAL_CATEGORIES, SceneFacts, SceneObject, SceneRoom

Side = Literal["left", "right", "ahead"]

_CAMERA_OFFSET = np.array([0, 1.25, 0])
_DOOR_CATEGORIES = frozenset({"door", "door frame", "doorframe", "doorway"})
_NON_LANDMARK_CATEGORIES = (
    STRUCTURAL_CATEGORIES
    | _DOOR_CATEGORIES
    | {"rug", "carpet", "stairs", "stair", "railing", "backsplash", "object", ""}
)
_SEARCH_MARGINS = np.array([(3, 0, 3), (3, 2.2, 3)])
"""Search margins in meters around the path, toward lower and toward higher x, y and z."""
_MIN_LANDMARK_SIZE = 0.35
"""Minimum length in meters of a landmark's two longest sides."""
_PASSING_DISTANCE = 1.5
"""An object counts as passed if the path comes within this many meters of it."""
_HALF_FIELD_OF_VIEW = (40, 32)
"""Horizontal and vertical half-angles of the field of view, in degrees."""
_MAX_BEARING = 130
_MAX_LANDMARK_HEIGHT = 1.4
"""Objects entirely above this height in meters are not landmarks."""


class Landmark(NamedTuple):
    """An unoccluded object, and its side relative to the direction of travel."""

    scene_object: SceneObject
    side: Side
    distance: float
    """Horizontal distance in meters from the path to the object's box."""


def compute_bearing_degrees(offsets: np.ndarray, yaw: float | np.ndarray) -> np.ndarray:
    """Return the angles in degrees, positive to the left, from heading `yaw` (radians) to world `offsets` [..., 3]."""
    return (np.degrees(np.arctan2(-offsets[..., 0], -offsets[..., 2]) - yaw) + 180) % 360 - 180


class LandmarkFinder:
    """Finds landmarks near floor positions `points` [N, 3] in `rooms`. Methods take indices into `points`."""

    def __init__(self, facts: SceneFacts, points: np.ndarray, rooms: list[SceneRoom | None]) -> None:
        objects = list(facts.objects.values())
        boxes = facts.boxes
        is_close = (boxes[:, 1] > points.min(0) - _SEARCH_MARGINS[0]) & (
            boxes[:, 0] < points.max(0) + _SEARCH_MARGINS[1]
        )
        close_indices = np.flatnonzero(is_close.all(1))
        self._objects = [objects[index] for index in close_indices]
        self._boxes = boxes[close_indices]
        self._points = points
        self._rooms = rooms
        low = self._boxes[:, 0]
        high = self._boxes[:, 1]
        self._centers = (low + high) / 2
        box_offsets = np.maximum(low - points[:, None], points[:, None] - high).clip(min=0)
        is_level = (self._centers[:, 1] > points[:, 1:2]) & (low[:, 1] < points[:, 1:2] + _MAX_LANDMARK_HEIGHT)
        self._distances = np.where(is_level, np.hypot(box_offsets[..., 0], box_offsets[..., 2]), np.inf)
        """[N, objects]: horizontal distance in meters to each box, or inf if it is overhead or on another floor."""
        categories = [obj.category for obj in self._objects]
        self._is_door = np.array([category in _DOOR_CATEGORIES for category in categories], bool)
        self._is_landmark = np.array([category not in _NON_LANDMARK_CATEGORIES for category in categories], bool)
        self._is_landmark &= np.sort(high - low, axis=1)[:, 1] >= _MIN_LANDMARK_SIZE

    def is_doorway(self, point_index: int) -> bool:
        """Return whether the path crosses a door just before `point_index`."""
        return bool((self._distances[point_index - 1 : point_index + 1, self._is_door] < 0.25).any())

    def find_passed(self, first: int, last: int, yaw: float) -> list[tuple[int, Landmark]]:
        """Return the landmarks seen and then passed between two points, each with the index where it is passed."""
        points = self._points[first : last + 1]
        distances = self._distances[first : last + 1]
        landmarks = []
        for index in np.flatnonzero(self._is_landmark & (distances.min(0) < _PASSING_DISTANCE)).tolist():
            angles = compute_bearing_degrees(self._centers[index] - points, yaw)
            passing_index = int((np.abs(angles) >= 90).argmax())
            if not passing_index or not 0 < distances[passing_index, index] < _PASSING_DISTANCE:
                continue
            offsets = self._centers[index] - points - _CAMERA_OFFSET
            elevations = np.degrees(np.arctan2(offsets[:, 1], np.hypot(offsets[:, 0], offsets[:, 2])))
            is_in_view = (np.abs(angles) < _HALF_FIELD_OF_VIEW[0]) & (np.abs(elevations) < _HALF_FIELD_OF_VIEW[1])
            viewpoints = (first + np.flatnonzero(is_in_view[:passing_index])).tolist()
            if (
                self._objects[index].room is self._rooms[first + passing_index]
                and abs(np.sign(angles[passing_index - 1 : passing_index + 1]).sum()) == 2
                and any(self._is_visible(index, point_index) for point_index in viewpoints[:-7:-3])
            ):
                side: Side = "left" if angles[passing_index] > 0 else "right"
                landmarks.append(
                    (
                        first + passing_index,
                        Landmark(self._objects[index], side, float(distances[passing_index, index])),
                    )
                )
        return landmarks

    def find_nearby(self, point_index: int, yaw: float, *, max_distance: float) -> list[Landmark]:
        """Return the visible landmarks ahead or to the side within `max_distance` meters, nearest first."""
        distances = self._distances[point_index]
        landmarks = []
        for index in sorted(
            np.flatnonzero(self._is_landmark & (distances < max_distance)).tolist(), key=distances.__getitem__
        ):
            angle = compute_bearing_degrees(self._centers[index] - self._points[point_index], yaw)
            side: Side = "ahead" if abs(angle) < 35 else "left" if angle > 0 else "right"
            if abs(angle) < _MAX_BEARING and self._is_visible(index, point_index):
                landmarks.append(Landmark(self._objects[index], side, float(distances[index])))
        return landmarks

    def _is_visible(self, index: int, point_index: int) -> bool:
        """Return whether an object is in the point's room, and no other box occludes its center."""
        if self._objects[index].room is not self._rooms[point_index]:
            return False
        camera_position = self._points[point_index] + _CAMERA_OFFSET
        ray = self._centers[index] - camera_position
        low, high = ((self._boxes - camera_position) / np.where(np.abs(ray) < 1e-9, 1e-9, ray)).swapaxes(0, 1)
        t_enter = np.minimum(low, high).max(1)
        t_exit = np.maximum(low, high).min(1)
        # Ignore boxes that contain the camera: they are much larger than their object, as for a diagonal wall.
        return not ((t_enter > 0) & (t_enter < t_exit) & (t_enter < t_enter[index] - 1e-6)).any()
