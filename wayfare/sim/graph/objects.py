"""The objects visible from a viewpoint, and the reader for REVERIE's bounding boxes."""

import glob
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from wayfare.errors import InputError
from wayfare.sim.graph.connectivity import ViewpointGraph
from wayfare.sim.graph.views import NUM_VIEWS, VIEW_CAMERA, compute_pixel_directions
from wayfare.utils.files import compute_digest, convert_json, parse_json_mapping, read_bytes

MAX_OBJECTS = 100
"""The maximum number of objects per viewpoint. Additional objects are dropped."""

_VIEW_SIZE = np.array([VIEW_CAMERA.width, VIEW_CAMERA.height])
_PixelCoordinate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


class ViewpointObjects(NamedTuple):
    """K objects at one viewpoint."""

    ids: tuple[str, ...] = ()
    geometry: np.ndarray = np.zeros((0, 4))
    """[K, 4]: the yaw and pitch of each box's center, then its width and height as fractions of a view."""
    features: np.ndarray | None = None
    """float32 [K, D], or None without a feature file."""


class ObjectViewBoxes(msgspec.Struct):
    """An object's bounding box (x, y, width, height) in each view where it is visible."""

    visible_pos: list[Annotated[int, msgspec.Meta(ge=0, lt=NUM_VIEWS)]]
    bbox2d: list[tuple[_PixelCoordinate, _PixelCoordinate, _PixelCoordinate, _PixelCoordinate]] = []

    def select_central_view(self) -> tuple[int, np.ndarray]:
        """Return the view in which the object is most central, and hence least cropped, and its box in that view."""
        boxes = np.array(self.bbox2d[: len(self.visible_pos)] or [(0, 0, VIEW_CAMERA.width, VIEW_CAMERA.height)], float)
        index = int(np.square(boxes[:, :2] + (boxes[:, 2:] - _VIEW_SIZE) / 2).sum(1).argmin())
        return self.visible_pos[index], boxes[index]


class BoundingBoxIndex:
    """The boxes of the scans in `graphs`, from `BBoxes.json` or the first release's `BBox` directory."""

    def __init__(self, path: Path, graphs: Mapping[str, ViewpointGraph]) -> None:
        self.path = path
        stored, self.digest = _read_directory(path, graphs) if path.is_dir() else _read_file(path)
        self._visible_boxes: dict[str, dict[str, ObjectViewBoxes]] = {}
        self._viewpoints_by_object: dict[tuple[str, str], list[str]] = {}
        for scan, graph in graphs.items():
            for name in graph.names:
                key = f"{scan}_{name}"
                boxes = convert_json(stored.get(key, {}), dict[str, ObjectViewBoxes], f"{path}, viewpoint `{key}`")
                self._visible_boxes[key] = {object_id: box for object_id, box in boxes.items() if box.visible_pos}
                for object_id in self._visible_boxes[key]:
                    self._viewpoints_by_object.setdefault((scan, object_id), []).append(name)

    def get_viewpoints(self, scan: str, object_id: str) -> list[str]:
        """Return the viewpoints from which an object is visible."""
        return self._viewpoints_by_object.get((scan, object_id), [])

    def get_objects(self, key: str) -> ViewpointObjects:
        """Return the objects visible from `key`, which is `<scan>_<viewpoint>`."""
        return _boxes_to_objects(self._visible_boxes[key])


def _boxes_to_objects(visible_boxes: Mapping[str, ObjectViewBoxes]) -> ViewpointObjects:
    """Convert bounding boxes, keyed by object id, to object directions and sizes."""
    ids = tuple(visible_boxes)[:MAX_OBJECTS]
    if not ids:
        return ViewpointObjects()
    views, boxes = map(
        np.array, zip(*(visible_boxes[object_id].select_central_view() for object_id in ids), strict=True)
    )
    return ViewpointObjects(
        ids, np.hstack([compute_pixel_directions(views, boxes[:, :2] + boxes[:, 2:] / 2), boxes[:, 2:] / _VIEW_SIZE])
    )


def _read_file(path: Path) -> tuple[dict[str, object], str]:
    content = read_bytes(path)
    return parse_json_mapping(content, dict[str, Any], path), compute_digest(content)


def _read_directory(directory: Path, graphs: Mapping[str, ViewpointGraph]) -> tuple[dict[str, object], str]:
    stored: dict[str, object] = {}
    digests = []
    for scan in graphs:
        for path in sorted(directory.glob(f"{glob.escape(scan)}_*.json")):
            by_viewpoint, file_digest = _read_file(path)
            stored |= {f"{scan}_{name}": boxes for name, boxes in by_viewpoint.items()}
            digests.append(file_digest.encode())
    if not stored:
        raise InputError(
            f"{directory} has no boxes for scans {', '.join(graphs):.200}. Download it again, or remove it."
        )
    return stored, compute_digest(*digests)
