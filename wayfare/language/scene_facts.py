"""A scene's room and object annotations, in the world frame."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import shapely
from numpy.typing import ArrayLike

from wayfare.errors import InputError
from wayfare.sim import Scene
from wayfare.sim.scenes.house import HouseAnnotations
from wayfare.utils.files import convert_json, read_json

ATTRIBUTES = ("color", "texture", "material", "shape", "placement")
STRUCTURAL_CATEGORIES = frozenset({"floor", "ceiling", "wall", "column", "beam", "light", "door frame", "doorframe"})
"""Categories that are part of the building, and are never used as landmarks."""

# Natural-language names for VL-LN and Matterport3D room labels. An empty name means an unknown type.
_ROOM_NAMES = {
    "living": "living room", "stair": "stairs", "bathing": "bathroom", "storage": "storage room",
    "study": "study room", "cooking": "kitchen", "sports": "sports room", "toliet": "toilet", "dinning": "dining room",
    "resting": "resting room", "other": "", "entryway/foyer/lobby": "entryway", "familyroom/lounge": "family room",
    "laundryroom/mudroom": "laundry room", "meetingroom/conferenceroom": "meeting room", "porch/terrace/deck": "porch",
    "rec/game": "game room", "utilityroom/toolroom": "utility room", "tv": "tv room", "workout/gym/exercise": "gym",
    "outdoor": "outdoor area", "spa/sauna": "spa", "other room": "", "junk": "", "unknown": "",
}  # fmt: skip
_CATEGORY_NAMES = {"tv_monitor": "tv", "lighting": "light", "shelving": "shelf", "board_panel": "board"}
_GENERIC_CATEGORIES = {"objects", "misc", "furniture", "appliances", "gym_equipment", "seating"}
_UNKNOWN_CATEGORIES = {"", "void", "unlabeled", "unknown", "remove", "object"}
_FLOOR_HEIGHT_TOLERANCE = 1.0
"""A position may be this many meters below the lowest object of its room."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SceneRoom:
    """A room. `outline` and the enlarged `enlarged_outline` are shapes in world (x, z)."""

    name: str
    """The natural-language name, or empty if the room's type is unknown."""
    outline: shapely.Geometry
    enlarged_outline: shapely.Geometry
    heights: tuple[float, float] | None
    """The (minimum, maximum) y of its objects, or None if it has none."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SceneObject:
    """An annotated object instance. Its category and attributes are lowercase."""

    id: str
    category: str
    bounds: np.ndarray
    """[2, 3]: the minimum and maximum corners."""
    room: SceneRoom | None = None
    kind: str = ""
    """The fine-grained category, if annotated."""
    attributes: dict[str, str] = field(default_factory=dict)
    """The annotated subset of `ATTRIBUTES`."""
    caption: str = ""
    nearby: tuple[str, ...] = ()
    """Keys of `SceneFacts.objects`."""


class _RoomEntry(msgspec.Struct):
    label: str
    poly: list[list[float]]
    enlarge_poly: list[list[float]] | None = None
    name: str | None = None


class _ObjectEntry(msgspec.Struct):
    category: str
    min_points: tuple[float, float, float]
    max_points: tuple[float, float, float]
    scope: str | int | None = None
    room: str | None = None
    caption: object = None
    unique_description: object = None
    nearby_objects: dict[str, object] | list[str] | None = None

    @property
    def bounds(self) -> np.ndarray:
        return np.sort([self.min_points, self.max_points], axis=0)


class SceneFacts:
    """A scene's rooms and objects. Routes can be described with an empty `SceneFacts()` too, without landmarks."""

    def __init__(self, rooms: Sequence[SceneRoom] = (), objects: Sequence[SceneObject] = ()) -> None:
        self.rooms = list(rooms)
        self.objects = {obj.id: obj for obj in objects}
        self.boxes: np.ndarray = np.array([obj.bounds for obj in objects]).reshape(-1, 2, 3)
        """[objects, 2, 3], in the order of `objects`."""

    @classmethod
    def load(cls, folder: Path) -> "SceneFacts":
        """Read a VL-LN scene summary.

        Args:
            folder: The directory that contains `object_dict.json` and `region_dict.json`.

        Returns:
            The scene's rooms, and its objects by their keys in the summary.

        Raises:
            InputError: If a file is missing or malformed.
        """
        objects_file = Path(folder) / "object_dict.json"
        rooms_file = Path(folder) / "region_dict.json"
        entries = {
            key: convert_json(payload, _ObjectEntry, f"{objects_file}, object `{key}`")
            for key, payload in read_json(objects_file, dict[str, object]).items()
        }
        object_heights = defaultdict(list)
        for key, entry in entries.items():
            if not np.isfinite(entry.bounds).all():
                raise InputError(f"{objects_file}, object `{key}`: `min_points` and `max_points` must be finite.")
            object_heights[str(entry.scope), entry.room].append(entry.bounds[:, 1])
        rooms = defaultdict(list)
        for scope, payload in read_json(rooms_file, dict[str, object]).items():
            source = f"{rooms_file}, scope `{scope}`"
            for room in convert_json(payload, list[_RoomEntry], source):
                rooms[scope, room.label].append(_build_room(room, object_heights[scope, room.label], source))
        objects = [
            _build_object(key, entries, rooms.get((str(entry.scope), entry.room or ""), []))
            for key, entry in entries.items()
        ]
        return cls([room for group in rooms.values() for room in group], objects)

    @classmethod
    def from_house(cls, house: HouseAnnotations) -> "SceneFacts":
        """Convert a scene's semantic annotations, which have no attributes such as color.

        Args:
            house: The annotations. Rooms and objects without a box are skipped.

        Returns:
            The scene's rooms, and its objects by semantic id.
        """
        rooms = {}
        for region in house.regions:
            if not region.bounds.any():
                continue
            (x0, low, z0), (x1, high, z1) = region.bounds
            outline = shapely.box(x0, z0, x1, z1)
            name = _ROOM_NAMES.get(region.name, region.name)
            rooms[region.index] = SceneRoom(
                name=name, outline=outline, enlarged_outline=outline.buffer(0.3), heights=(low, high)
            )
        objects = []
        for obj in house.objects:
            name = obj.raw_category if obj.category in _GENERIC_CATEGORIES else obj.category
            if "door" in obj.raw_category.split() or not name:
                name = obj.raw_category
            name = _normalize_text(_CATEGORY_NAMES.get(name, name).replace("_", " ").split("/")[0])
            if name not in _UNKNOWN_CATEGORIES and obj.has_box:
                objects.append(
                    SceneObject(id=str(obj.index), category=name, bounds=obj.bounds, room=rooms.get(obj.region))
                )
        return cls(list(rooms.values()), objects)

    @classmethod
    def from_scene(cls, scene: Scene, summary_directory: Path | None = None) -> "SceneFacts":
        """Read the scene summary if its directory exists, else the scene's annotations, else return empty facts."""
        if summary_directory and summary_directory.is_dir():
            return cls.load(summary_directory)
        return cls.from_house(scene.house) if scene.files.house.is_file() else cls()

    def find_room(self, point: ArrayLike) -> SceneRoom | None:
        """Return the room that contains the floor position `point` [3], or None."""
        return self.find_rooms(np.asarray(point)[None])[0]

    def find_rooms(self, points: np.ndarray) -> list[SceneRoom | None]:
        """Return the room that contains each of the floor positions `points` [N, 3], or None."""
        if not self.rooms:
            return [None] * len(points)
        x, y, z = np.asarray(points, float).T
        shapes = np.array([(room.outline, room.enlarged_outline) for room in self.rooms])
        inside, within_reach = shapely.intersects_xy(shapes.T[:, :, None], x, z)
        low, high = np.array([room.heights or (np.nan, np.nan) for room in self.rooms]).T[:, :, None]
        # Outlines are 2D, so those of different floors overlap. Prefer the nearest floor, then the exact outline,
        # then the smaller room, which may lie inside a larger one.
        floor_differences = np.nan_to_num(np.abs(y - low) // 1.4, nan=0.5)
        area = shapely.area(shapes[:, :1])
        cost = 4 * floor_differences + np.where(inside, 0, 1) + area / (1 + area)
        cost[~(inside | within_reach) | (y < low - _FLOOR_HEIGHT_TOLERANCE) | (y > high)] = np.inf
        return [self.rooms[best] if cost[best, index] < np.inf else None for index, best in enumerate(cost.argmin(0))]


def _normalize_text(value: object) -> str:
    return " ".join(value.lower().split()).rstrip(".") if isinstance(value, str) else ""


def _build_room(entry: _RoomEntry, heights: list[np.ndarray], source: str) -> SceneRoom:
    def build_polygon(corners: list[list[float]], key: str) -> shapely.Geometry:
        if any(len(corner) < 2 or not np.isfinite(corner).all() for corner in corners):
            raise InputError(f"{source}: each corner of `{key}` must have a finite x and y.")
        # Unlike the other fields, outlines are in the mesh's z-up frame.
        world_corners = [(corner[0], -corner[1]) for corner in corners]
        return shapely.make_valid(shapely.Polygon(world_corners if len(world_corners) > 2 else None))

    label = _normalize_text(entry.label).removesuffix(" region")
    return SceneRoom(
        name=_normalize_text(entry.name) or _ROOM_NAMES.get(label, label),
        outline=build_polygon(entry.poly, "poly"),
        enlarged_outline=build_polygon(entry.enlarge_poly or entry.poly, "enlarge_poly"),
        heights=(float(np.min(heights)), float(np.max(heights))) if heights else None,
    )


def _build_object(key: str, entries: dict[str, _ObjectEntry], rooms: list[SceneRoom]) -> SceneObject:
    entry = entries[key]
    description = entry.unique_description if isinstance(entry.unique_description, dict) else {}
    attributes = {name: _normalize_text(description.get(name)) for name in ATTRIBUTES}
    bounds = entry.bounds
    # A scope may hold two rooms with one label.
    center = shapely.Point(bounds.mean(0)[::2]) if len(rooms) > 1 else None
    return SceneObject(
        id=key,
        category=_normalize_text(entry.category),
        bounds=bounds,
        room=min(rooms, key=lambda room: room.outline.distance(center) if center else 0, default=None),
        kind=_normalize_text(description.get("fine grained category")),
        attributes={name: value for name, value in attributes.items() if value},
        caption=" ".join(entry.caption.split()) if isinstance(entry.caption, str) else "",
        nearby=tuple(other for other in entry.nearby_objects or () if other in entries and other != key),
    )
