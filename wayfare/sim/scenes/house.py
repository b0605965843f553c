"""A scan's levels, regions and objects in the world frame, from its semantic descriptor."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from wayfare.errors import InputError
from wayfare.sim.navmesh.format import MAX_COORDINATE
from wayfare.sim.scenes.hm3d_annotations import MAX_ID, is_hm3d_descriptor, read_annotations
from wayfare.sim.scenes.layout import Z_UP
from wayfare.utils.files import read_bytes, read_json

REGION_NAMES = {
    "a": "bathroom", "b": "bedroom", "c": "closet", "d": "dining room", "e": "entryway/foyer/lobby",
    "f": "familyroom/lounge", "g": "garage", "h": "hallway", "i": "library", "j": "laundryroom/mudroom",
    "k": "kitchen", "l": "living room", "m": "meetingroom/conferenceroom", "n": "lounge", "o": "office",
    "p": "porch/terrace/deck", "r": "rec/game", "s": "stairs", "t": "toilet", "u": "utilityroom/toolroom", "v": "tv",
    "w": "workout/gym/exercise", "x": "outdoor", "y": "balcony", "z": "other room", "B": "bar", "C": "classroom",
    "D": "dining booth", "S": "spa/sauna", "Z": "junk",
}  # fmt: skip

# The labels of HM3D and Replica that name one of ObjectNav's goal categories. Any other "... chair" is a chair.
_GOAL_CATEGORIES = {
    "armchair": "chair", "highchair": "chair", "recliner": "chair",
    "bunk bed": "bed", "bedframe": "bed", "bed frame": "bed",
    "couch": "sofa", "l-shaped sofa": "sofa", "circular sofa": "sofa", "sofa set": "sofa",
    "plants": "plant", "flower": "plant", "flowers": "plant", "ornamental plant": "plant", "indoor-plant": "plant",
    "toilet seat": "toilet",
    "tv": "tv_monitor", "monitor": "tv_monitor", "tv-screen": "tv_monitor",
}  # fmt: skip


@dataclass(frozen=True, kw_only=True, eq=False)
class HouseRegion:
    """A room. `bounds` is its [2, 3] minimum and maximum corners, and `level` is -1 if it has no level."""

    index: int
    level: int
    name: str
    bounds: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class HouseObject:
    """An oriented box. `index` is its id in semantic frames, and `axes` [3, 3] has one axis per row."""

    index: int
    region: int
    category: str
    """Its mpcat40 class, or empty. In HM3D and Replica, its ObjectNav goal category or else `raw_category`."""
    raw_category: str
    center: np.ndarray
    axes: np.ndarray
    half_extents: np.ndarray
    category_ids: tuple[int, int] | None = None
    """The descriptor's ids of `category` and `raw_category`, if it has any."""

    @property
    def bounds(self) -> np.ndarray:
        """The [2, 3] axis-aligned bounding box."""
        extents = self.half_extents @ np.abs(self.axes)
        return np.stack([self.center - extents, self.center + extents])

    @property
    def has_box(self) -> bool:
        """False for an instance that labels no vertex, whose box is a point at the origin."""
        return bool(self.center.any() or self.half_extents.any())


@dataclass(frozen=True, kw_only=True, eq=False)
class HouseAnnotations:
    """A scene's semantic annotations. `levels` has the [2, 3] bounds of each floor."""

    levels: list[np.ndarray]
    regions: list[HouseRegion]
    objects: list[HouseObject]


def read_house(path: Path) -> HouseAnnotations:
    """Read Matterport3D's `.house`, HM3D's `.semantic.txt` or Replica's `info_semantic.json`.

    HM3D's descriptor has no boxes. `Scene.house` adds them from the semantic mesh.

    Raises:
        InputError: The file is missing or invalid.
    """
    if is_hm3d_descriptor(path):
        return read_hm3d_house(path)
    return _read_replica_house(path) if path.suffix == ".json" else _read_matterport_house(path)


def read_hm3d_house(path: Path, boxes: np.ndarray | None = None) -> HouseAnnotations:
    """Read an HM3D descriptor. A region has no name, and its bounds enclose its objects.

    Args:
        path: `X.semantic.txt`.
        boxes: [highest id + 1, 2, 3], each instance's lowest and highest corner, or zeros if it has no box.
    """
    annotations = read_annotations(path)
    if boxes is None:
        boxes = np.zeros((len(annotations), 2, 3))
    objects = [
        _build_object(index, item.category, item.region, box.mean(0), np.eye(3), (box[1] - box[0]) / 2)
        for index, (item, box) in enumerate(zip(annotations, boxes.astype(float), strict=True))
    ]
    region_boxes: list[list[np.ndarray]] = [[] for _ in range(max(item.region for item in objects) + 1)]
    for item in objects:
        if item.region >= 0 and item.has_box:
            region_boxes[item.region].append(item.bounds)
    regions = []
    for index, members in enumerate(region_boxes):
        corners = np.concatenate(members) if members else np.zeros((1, 3))
        regions.append(
            HouseRegion(index=index, level=-1, name="unknown", bounds=np.stack([corners.min(0), corners.max(0)]))
        )
    return HouseAnnotations(levels=[], regions=regions, objects=objects)


def _build_object(
    index: int, label: str, region: int, center: np.ndarray, axes: np.ndarray, half_extents: np.ndarray
) -> HouseObject:
    return HouseObject(
        index=index,
        region=region,
        category="chair" if label.endswith(" chair") else _GOAL_CATEGORIES.get(label, label),
        raw_category=label,
        center=center,
        axes=axes,
        half_extents=half_extents,
    )


_Length = Annotated[float, msgspec.Meta(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]


class _ReplicaBox(msgspec.Struct):
    center: tuple[_Length, _Length, _Length]
    sizes: tuple[_Length, _Length, _Length]


class _ReplicaPose(msgspec.Struct):
    translation: tuple[_Length, _Length, _Length]
    rotation: tuple[_Length, _Length, _Length, _Length]


class _ReplicaOrientedBox(msgspec.Struct):
    abb: _ReplicaBox
    orientation: _ReplicaPose


class _ReplicaObject(msgspec.Struct):
    id: Annotated[int, msgspec.Meta(ge=0, le=MAX_ID)]
    class_id: int
    oriented_bbox: _ReplicaOrientedBox


class _ReplicaClass(msgspec.Struct):
    id: int
    name: str


class _ReplicaDescriptor(msgspec.Struct):
    classes: list[_ReplicaClass]
    objects: list[_ReplicaObject]


def _read_replica_house(path: Path) -> HouseAnnotations:
    from scipy.spatial.transform import Rotation  # Slow to import, and only Replica needs it.

    descriptor = read_json(path, _ReplicaDescriptor)
    labels = {entry.id: entry.name for entry in descriptor.classes}
    id_count = max((entry.id for entry in descriptor.objects), default=0) + 1
    objects = [_build_object(index, "", -1, np.zeros(3), np.eye(3), np.zeros(3)) for index in range(id_count)]
    for entry in descriptor.objects:
        box = entry.oriented_bbox.abb
        pose = entry.oriented_bbox.orientation
        if not np.linalg.norm(pose.rotation):
            raise InputError(f"{path}: the `rotation` of object {entry.id} is zero. Download the file again.")
        rotation = Z_UP @ Rotation.from_quat(pose.rotation).as_matrix()
        center = rotation @ box.center + Z_UP @ pose.translation
        label = labels.get(entry.class_id, "")
        item = _build_object(entry.id, label, -1, center, rotation.T, np.abs(box.sizes) / 2)
        objects[entry.id] = replace(item, category_ids=(entry.class_id, entry.class_id))
    return HouseAnnotations(levels=[], regions=[], objects=objects)


type _Category = tuple[str, str, tuple[int, int] | None]


def _read_matterport_house(path: Path) -> HouseAnnotations:
    lines = read_bytes(path).decode("utf-8-sig", "replace").splitlines()
    if not lines or lines[0].split() != ["ASCII", "1.1"]:
        raise InputError(f"{path} does not start with `ASCII 1.1`, so it is not a Matterport3D house file.")
    house = HouseAnnotations(levels=[], regions=[], objects=[])
    categories: dict[int, _Category] = {-1: ("", "", None)}
    declared_counts = None
    for line_number, line in enumerate(lines[1:], 2):
        try:
            match line.split():
                case ["H", *fields]:
                    declared_counts = int(fields[11]), int(fields[9]), int(fields[7])
                case ["L", *fields]:
                    house.levels.append(np.sort(_parse_points(fields[6:12], 2), axis=0))
                case ["R", index, level, _, _, letter, *fields]:
                    name = REGION_NAMES.get(letter, "unknown")
                    bounds = np.sort(_parse_points(fields[3:9], 2), axis=0)
                    house.regions.append(HouseRegion(index=int(index), level=int(level), name=name, bounds=bounds))
                case ["C", index, raw_id, raw, category_id, name, *_]:
                    categories[int(index)] = name, raw.replace("#", " "), (int(category_id), int(raw_id))
                case ["O", index, region, category, *fields]:
                    house.objects.append(_parse_object(int(index), int(region), categories[int(category)], fields))
        except (ValueError, LookupError) as error:
            raise InputError(f"{path}, line {line_number}, is damaged: {error!r}. Download it again.") from None
    counts = len(house.levels), len(house.regions), len(house.objects)
    if counts != declared_counts:
        raise InputError(
            f"{path} is truncated: it has {counts} levels, regions and objects, and its `H` line declares "
            f"{declared_counts}. Download it again."
        )
    return house


def _parse_lengths(fields: list[str]) -> np.ndarray:
    numbers = np.array(fields, float)
    if not (np.abs(numbers) <= MAX_COORDINATE).all():
        raise ValueError(f"a length is not finite, or is over {MAX_COORDINATE:,.0f}")
    return numbers


def _parse_points(fields: list[str], count: int) -> np.ndarray:
    return _parse_lengths(fields).reshape(count, 3) @ Z_UP.T


def _parse_object(index: int, region: int, names: _Category, fields: list[str]) -> HouseObject:
    center, first, second = _parse_points(fields[:9], 3)
    return HouseObject(
        index=index,
        region=region,
        category=names[0],
        raw_category=names[1],
        category_ids=names[2],
        center=center,
        axes=np.stack([first, second, np.cross(first, second)]),
        half_extents=_parse_lengths(fields[9:12]).reshape(3),
    )
