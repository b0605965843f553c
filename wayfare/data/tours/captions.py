"""Per-frame captions: the room, and each object with its side of the image and its depth band."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from wayfare.models.perception.config import DetectionBox

DepthBand = Literal["near", "middle", "far", ""]
"""Empty if no depth is available."""

_MAX_OBJECTS = 10
_NMS_IOU_THRESHOLD = 0.5
_LOWER_BOUNDARY = 0.3
_UPPER_BOUNDARY = 0.7
"""The boundaries of both the sides (fraction of image width) and the bands (depth quantile)."""
_ROOM_SWITCH_COST = 2.5
"""The cost of a room transition, in nats."""
_PROBABILITY_FLOOR = 0.02
"""Added to each room's probability, so that a single frame cannot outweigh two room transitions."""
_DEPTH_GRID_SIZE = 48
_SIDE_PHRASES = {"left": "on the left", "centre": "ahead", "right": "on the right"}


class CaptionObject(NamedTuple):
    """One object in one frame."""

    name: str
    side: Literal["left", "centre", "right"]
    band: DepthBand
    edges: tuple[float, float, float, float]
    """Left, top, right and bottom, as fractions of the image."""

    @property
    def area(self) -> float:
        return (self.edges[2] - self.edges[0]) * (self.edges[3] - self.edges[1])

    @property
    def location_text(self) -> str:
        """Its side and band in words."""
        side = _SIDE_PHRASES[self.side]
        return {"near": f"close {side}", "far": f"{side} in the distance"}.get(self.band, side)


class Caption(NamedTuple):
    """One frame's room, empty if unlabeled, and its objects by decreasing area."""

    frame: int
    room: str
    objects: list[CaptionObject]

    @property
    def text(self) -> str:
        """The room, then one clause per object. Identical clauses are merged and counted."""
        clauses = [f"{item.name} ({', '.join(filter(None, (item.side, item.band)))})" for item in self.objects]
        counted = [f"{count} x {clause}" if count > 1 else clause for clause, count in Counter(clauses).items()]
        return f"{self.room or 'a room'}: {'; '.join(counted) or 'nothing recognised'}"


def smooth_rooms(probs: np.ndarray) -> list[int]:
    """Return the Viterbi room sequence for `probs` [frames, rooms], with a fixed cost per transition."""
    log_probs = np.log(probs + _PROBABILITY_FLOOR)
    path_scores = [log_probs[0]]
    for row in log_probs[1:]:
        path_scores.append(np.maximum(path_scores[-1], path_scores[-1].max() - _ROOM_SWITCH_COST) + row)
    rooms = [int(path_scores[-1].argmax())]
    for scores in path_scores[-2::-1]:
        rooms.append(rooms[-1] if scores[rooms[-1]] >= scores.max() - _ROOM_SWITCH_COST else int(scores.argmax()))
    return rooms[::-1]


def suppress_overlapping_boxes(boxes: Sequence[DetectionBox]) -> list[DetectionBox]:
    """Apply non-maximum suppression, and keep at most `_MAX_OBJECTS` boxes."""
    valid_boxes = [box for box in boxes if box.edges[2] > box.edges[0] and box.edges[3] > box.edges[1]]
    rectangles = [
        (left, top, right - left, bottom - top) for left, top, right, bottom in (box.edges for box in valid_boxes)
    ]
    return [
        valid_boxes[index]
        for index in cv2.dnn.NMSBoxes(rectangles, [box.score for box in valid_boxes], 0, _NMS_IOU_THRESHOLD)[
            :_MAX_OBJECTS
        ]
    ]


def assign_depth_bands(boxes: Sequence[DetectionBox], depth: np.ndarray | None) -> list[DepthBand]:
    """Assign each box a band by its depth quantile in the frame. `depth` [H, W] need only increase with distance."""
    if depth is None:
        return [""] * len(boxes)
    bands: list[DepthBand] = []
    for box in boxes:
        # The border of a box is mostly background, so only its center is used.
        low, high = np.reshape(box.edges, (2, 2)) * depth.shape[::-1]
        left, top = (low + (high - low) / 5).astype(int)
        right, bottom = (high - (high - low) / 5).astype(int)
        box_depth = np.median(depth[top : bottom + 1, left : right + 1])
        rank = ((depth < box_depth).mean() + (depth <= box_depth).mean()) / 2
        bands.append("near" if rank < _LOWER_BOUNDARY else "far" if rank > _UPPER_BOUNDARY else "middle")
    return bands


def densify_depth(points: np.ndarray) -> np.ndarray:
    """Interpolate a depth image from `points` [N, 3]: x and y as fractions of the image, and depth."""
    coordinates = (np.arange(_DEPTH_GRID_SIZE) + 0.5) / _DEPTH_GRID_SIZE
    _, nearest = KDTree(points[:, :2]).query(np.dstack(np.meshgrid(coordinates, coordinates)), [1, 2, 3][: len(points)])
    return np.median(points[nearest, 2], axis=2)


def build_caption(frame: int, room: str, boxes: Sequence[DetectionBox], bands: Sequence[DepthBand]) -> Caption:
    """Combine the stages' results for one frame."""
    objects = []
    for box, band in zip(boxes, bands, strict=True):
        center_x = (box.edges[0] + box.edges[2]) / 2
        objects.append(
            CaptionObject(
                box.name,
                "left" if center_x < _LOWER_BOUNDARY else "right" if center_x > _UPPER_BOUNDARY else "centre",
                band,
                box.edges,
            )
        )
    return Caption(frame, room, sorted(objects, key=lambda item: -item.area))
