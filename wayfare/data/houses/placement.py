"""Places furniture so that no objects overlap and the floor stays navigable."""

import math
from collections.abc import Iterable, Sequence
from random import Random
from typing import Literal

import cv2
import numpy as np

from wayfare.data.houses.floor_plan import CEILING_HEIGHT, DOOR_HEIGHT, Rect, RoomLayout, Wall
from wayfare.data.houses.objects import WALL_GAP, ProceduralObject

type Group = Sequence[ProceduralObject]
"""Objects that are placed together, such as a bed and its nightstands."""

MIN_AISLE_WIDTH = 0.8
"""Minimum width in meters of a passage between two obstacles."""
DOORWAY_DEPTH = 0.95
"""Depth in meters of the free area in front of a doorway."""

_MAX_IMPASSABLE_GAP = 0.25
"""Gaps narrower than this many meters contain no navmesh."""
_CELL_SIZE = 0.05
_HEADROOM = 1.7
_DOOR_SIDE_MARGIN = 0.12
_POSE_SPACING = 0.12
_BEST_POSE_COUNT = 14
_CONTACT_TOLERANCE = 1e-3
_MIN_WINDOW_CLEARANCE = 1.2
"""Minimum distance in meters from a window to another room."""


class PlacementError(Exception):
    """A required object does not fit in its room. The caller samples again."""


class FurniturePlacer:
    """Places one room's objects in the house frame, with z relative to the room's floor."""

    def __init__(self, rng: Random, room: RoomLayout, house: Sequence[RoomLayout]) -> None:
        self.rng = rng
        self.room = room
        self.objects: list[ProceduralObject] = []
        self._occupied_boxes = _stack_boxes([])
        self._room_bounds = _extrude_rect(room.interior.expand_by(_CONTACT_TOLERANCE), -1, CEILING_HEIGHT + 1)
        self._room_boxes = _stack_boxes(
            _extrude_rect(other.cell, -1, 9) for other in house if other.level == room.level
        )
        self._clearance_boxes = _stack_boxes(
            _extrude_rect(
                wall.to_house(Rect(low - _DOOR_SIDE_MARGIN, 0, high + _DOOR_SIDE_MARGIN, DOORWAY_DEPTH)),
                0,
                DOOR_HEIGHT + 0.1,
            )
            for wall in room.walls
            for low, high in room.get_doorway_spans(wall)
        )

    def require_placed(self, is_placed: object) -> None:
        """Raise `PlacementError` unless a required placement succeeded."""
        if not is_placed:
            raise PlacementError(self.room.type.name)

    def place_along_wall(
        self,
        group: Group,
        prefer: Literal["middle", "corner", "anywhere"] = "anywhere",
        *,
        walls: Sequence[Wall] | None = None,
        outer: bool = False,
        margin: float = 0.0,
    ) -> bool:
        """Place a group whose back is at y = 0 along a wall. Return whether it was placed.

        `outer` allows only exterior walls. `margin` reserves extra meters on both sides.
        """
        extents = _stack_boxes(obj.compute_aabb() for obj in group)
        extents[:, :, 0] += (-margin, margin)
        left = extents[:, 0, 0].min() - WALL_GAP
        right = extents[:, 1, 0].max() + WALL_GAP
        poses = []
        costs = []
        for wall in self.room.walls if walls is None else walls:
            slack = wall.length - (right - left)
            if slack < 0:
                continue
            offsets = np.linspace(0, slack, 2 * math.ceil(slack / _POSE_SPACING / 2) + 1)
            center_distances = np.abs(offsets - slack / 2)
            cost = {"middle": center_distances, "corner": slack / 2 - center_distances, "anywhere": 0 * offsets}[prefer]
            noise_scale = 2.0 if prefer == "anywhere" else 0.0
            costs.append(cost + self.rng.uniform(0, 0.5) + [noise_scale * self.rng.random() for _ in offsets])
            x = (offsets - left) * math.cos(wall.yaw)
            y = (offsets - left) * math.sin(wall.yaw)
            poses.append(np.stack([wall.x + x, wall.y + y, np.full_like(x, wall.yaw)], 1))
        if not poses:
            return False
        candidates = np.concatenate(poses)[np.argsort(np.concatenate(costs), kind="stable")]
        if outer:
            outside_boxes = _transform_boxes(
                _extrude_rect(Rect(left, -_MIN_WINDOW_CLEARANCE, right, -0.2), 0, 1)[None], candidates
            )
            candidates = candidates[~_find_collisions(outside_boxes, self._room_boxes)]
        # A window is recessed, so only the part that protrudes from the wall occupies the room.
        extents[:, 0, 1] = extents[:, 0, 1].clip(min=0)
        return self._place_at_first_valid_pose(group, extents, candidates)

    def place_in_center(self, group: Group, max_offset: float = 0.9) -> bool:
        """Place an origin-centered group within `max_offset` of the room's center, preferably lengthwise."""
        interior = self.room.interior
        steps = np.arange(-round(max_offset / _POSE_SPACING), round(max_offset / _POSE_SPACING) + 1) * _POSE_SPACING
        lengthwise = 0 if interior.size[0] > interior.size[1] else math.pi / 2
        offsets = np.stack(np.meshgrid(steps, steps, [0, math.pi / 2]), -1).reshape(-1, 3)
        candidates = offsets[np.argsort(np.linalg.norm(offsets * (1, 1, 0.4), axis=1), kind="stable")]
        candidates += (*interior.center, lengthwise + self.rng.choice((0, math.pi)))
        return self._place_at_first_valid_pose(group, _stack_boxes(obj.compute_aabb() for obj in group), candidates)

    def place_fixed(self, obj: ProceduralObject) -> bool:
        """Place an object at its current pose. Return whether it was placed."""
        return self._place_at_first_valid_pose([obj], obj.compute_aabb()[None], np.zeros((1, 3)))

    def _place_at_first_valid_pose(self, group: Group, extents: np.ndarray, poses: np.ndarray) -> bool:
        """Place the group, with boxes `extents` [P, 2, 3], at the first valid pose (x, y, yaw) of [C, 3]."""
        # Rugs are treated as below the floor, so that they collide with other rugs but not with furniture.
        extents[[obj.category == "rug" for obj in group], :, 2] = (-0.2, -0.1)
        object_boxes = _transform_boxes(extents, poses)
        clearance_boxes = _transform_boxes(
            _stack_boxes(_compute_clearance_box(obj) for obj in group if obj.clearance), poses
        )
        all_boxes = np.concatenate([object_boxes, clearance_boxes], 1)
        is_valid = ((all_boxes >= self._room_bounds[0]) & (all_boxes <= self._room_bounds[1])).all((1, 2, 3))
        is_valid[is_valid] = ~_find_collisions(object_boxes[is_valid], self._clearance_boxes)
        is_valid[is_valid] = ~_find_collisions(all_boxes[is_valid], self._occupied_boxes)
        # Adjacent poses tend to fail together, so after the best few only a strided subset is tried.
        indices = np.flatnonzero(is_valid)
        for index in (*indices[:_BEST_POSE_COUNT], *indices[_BEST_POSE_COUNT :: len(indices) // _BEST_POSE_COUNT + 1]):
            occupied_boxes = np.concatenate([self._occupied_boxes, object_boxes[index]])
            if _is_walkable(self.room.interior, occupied_boxes):
                self._occupied_boxes = occupied_boxes
                self._clearance_boxes = np.concatenate([self._clearance_boxes, clearance_boxes[index]])
                x, y, yaw = poses[index].tolist()
                self.objects += [obj.apply_transform(x, y, yaw=yaw) for obj in group]
                return True
        return False


def _stack_boxes(boxes: Iterable[np.ndarray]) -> np.ndarray:
    return np.array(list(boxes)).reshape(-1, 2, 3)


def _extrude_rect(rect: Rect, low: float, high: float) -> np.ndarray:
    return np.array([(rect.x0, rect.y0, low), (rect.x1, rect.y1, high)])


def _compute_clearance_box(obj: ProceduralObject) -> np.ndarray:
    zone = obj.bounds.copy()
    zone[:, 1] = zone[1, 1] + np.array([0, obj.clearance])
    return obj.compute_aabb(zone)


def _transform_boxes(boxes: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """Transform boxes [P, 2, 3] by poses [C, 3] whose yaws are multiples of 90 degrees, giving [C, P, 2, 3]."""
    x, y, yaw = poses.T[..., None, None]
    cos = np.cos(yaw).round()
    sin = np.sin(yaw).round()
    u, v, z = boxes.transpose(2, 0, 1)
    return np.sort(np.stack([x + cos * u - sin * v, y + sin * u + cos * v, z + 0 * x], -1), axis=2)


def _find_collisions(candidates: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return a mask [C] of the box groups [C, P, 2, 3] that overlap any of `boxes` [B, 2, 3]."""
    low = candidates[:, :, None, 0] + _CONTACT_TOLERANCE
    high = candidates[:, :, None, 1] - _CONTACT_TOLERANCE
    return ((low < boxes[:, 1]) & (high > boxes[:, 0])).all(-1).any((1, 2))


def _is_walkable(interior: Rect, boxes: np.ndarray) -> bool:
    """Return whether the free floor is connected and has no gap that only a narrow agent can pass.

    Such a gap exists if inflating the obstacles by the two radii gives different numbers of connected components.
    """
    obstacles = boxes[(boxes[:, 0, 2] < _HEADROOM) & (boxes[:, 1, 2] > 0), :, :2] - (interior.x0, interior.y0)
    obstacle_counts = []
    for radius in (_MAX_IMPASSABLE_GAP / 2, MIN_AISLE_WIDTH / 2 - _CELL_SIZE / 2):
        free = np.zeros([math.ceil(extent / _CELL_SIZE) for extent in interior.size], np.uint8)
        edge = round(radius / _CELL_SIZE)
        free[edge:-edge, edge:-edge] = 1
        for (x0, y0), (x1, y1) in (
            ((obstacles + np.array([[-radius], [radius]])) / _CELL_SIZE).round().clip(min=0).astype(int)
        ):
            free[x0:x1, y0:y1] = 0
        obstacle_counts.append(cv2.connectedComponents(1 - free, connectivity=8)[0])
    free_component_count = cv2.connectedComponents(free, connectivity=4)[0] - 1
    return free_component_count == 1 and obstacle_counts[0] == obstacle_counts[1]
