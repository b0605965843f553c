"""Builds a room's floor, ceiling, walls and door frames, with z relative to its floor."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from wayfare.data.houses import openings, shapes
from wayfare.data.houses import room_types as types
from wayfare.data.houses.floor_plan import CEILING_HEIGHT, DOOR_HEIGHT, HALF_WALL, Rect, RoomLayout, Wall
from wayfare.data.houses.materials import (
    CARPET,
    FLOOR_TILE,
    FLOORBOARDS,
    PLASTER,
    WALL_TILE,
    WALLPAPER,
    WHITE,
    WOOD,
    SurfaceMaterial,
    sample_material,
)
from wayfare.data.houses.objects import ProceduralObject

_FOUNDATION_Z = -0.17
"""Lowest z of a house. It is the origin of the navmesh grid, which puts the navmesh 3 cm above each floor."""

_FLOOR_STEP = 0.22
_WALL_STEP = 0.35
_CEILING_STEP = 0.55
_OVERLAP = 0.03
"""Adjacent surfaces overlap by this many meters, so that no ray passes through a seam."""
_BASEBOARD_HEIGHT = 0.11
_WALL_BRIGHTNESS = 0.93
"""Brightness factor for walls, which keeps white trim distinguishable from white walls."""
_WET_ROOM_TYPES = (types.BATHROOM, types.TOILET)
_TILED_ROOM_TYPES = (*_WET_ROOM_TYPES, types.KITCHEN, types.LAUNDRY_ROOM, types.STORAGE_ROOM, types.ENTRYWAY)
_CARPETED_ROOM_TYPES = (types.BEDROOM, types.TV_ROOM, types.OFFICE, types.CLOSET, types.GYM)
_WALLPAPERED_ROOM_TYPES = (
    types.BEDROOM,
    types.LIVING_ROOM,
    types.DINING_ROOM,
    types.LIBRARY,
    types.TV_ROOM,
    types.GAME_ROOM,
)


class HouseStyle(NamedTuple):
    """The materials shared by all rooms of a house."""

    flooring: SurfaceMaterial
    paint: SurfaceMaterial
    trim: SurfaceMaterial


def sample_house_style(rng: Random) -> HouseStyle:
    paint = (
        PLASTER.create_material(rng.choice(("white", "beige")))
        .blend_with_white(0.35)
        .scale_brightness(_WALL_BRIGHTNESS)
    )
    return HouseStyle(
        sample_material(rng, FLOORBOARDS).blend_with_white(0.08),
        paint,
        WHITE if rng.random() < 0.8 else sample_material(rng, WOOD),
    )


def build_shell(
    rng: Random,
    room: RoomLayout,
    style: HouseStyle,
    windows: Sequence[ProceduralObject],
    *,
    floor_hole: Rect | None = None,
    ceiling_hole: Rect | None = None,
    wall_height: float = CEILING_HEIGHT,
) -> list[ProceduralObject]:
    """Return a room's floor, its ceiling, and its four walls of height `wall_height`."""
    flooring = style.flooring
    paint = style.paint
    if room.type in _TILED_ROOM_TYPES and (room.type in _WET_ROOM_TYPES or rng.random() < 0.7):
        flooring = sample_material(rng, FLOOR_TILE).blend_with_white(0.2)
    elif room.type in _CARPETED_ROOM_TYPES and rng.random() < 0.4:
        flooring = sample_material(rng, CARPET)
    if room.type in _WET_ROOM_TYPES:
        paint = sample_material(rng, WALL_TILE).blend_with_white(0.55)
    elif room.type not in (types.HALLWAY, types.STAIRS):
        paint = sample_material(rng, PLASTER).blend_with_white(0.55).scale_brightness(_WALL_BRIGHTNESS)
    paints = [paint] * 4
    if room.type in _WALLPAPERED_ROOM_TYPES and rng.random() < 0.5:
        paints[rng.randrange(4)] = sample_material(rng, WALLPAPER).blend_with_white(0.4)

    floor = ProceduralObject("floor", "floor", flooring, placement="underfoot")
    floor.add_part(_build_slab(room, 1, 0, _FLOOR_STEP, floor_hole))
    if room.level == 0:
        floor.add_part(_build_slab(room, -1, _FOUNDATION_Z, max(room.cell.size), None))
    ceiling = ProceduralObject("ceiling", "ceiling", PLASTER.create_material("white"), placement="overhead")
    ceiling.add_part(_build_slab(room, -1, CEILING_HEIGHT, _CEILING_STEP, ceiling_hole))
    walls = [
        _build_wall(room, wall, finish, style.trim, windows, wall_height)
        for wall, finish in zip(room.walls, paints, strict=True)
    ]
    return [floor, ceiling, *walls]


def build_door_frames(room: RoomLayout, style: HouseStyle) -> list[ProceduralObject]:
    """Return the door frames of a room's first two walls. Adjacent rooms own those of the other two."""
    return [
        openings.build_door_frame(high - low, style.trim).place_on_wall(wall, (low + high) / 2)
        for wall in room.walls[:2]
        for low, high in room.get_doorway_spans(wall)
    ]


def _build_slab(room: RoomLayout, sign: int, z: float, step: float, hole: Rect | None) -> shapes.MeshPrimitive:
    rects = [room.interior.expand_by(_OVERLAP), *([hole] if hole else [])]
    x, y = (shapes.subdivide_stops([edge for rect in rects for edge in rect[axis::2]], step) for axis in (0, 1))
    return shapes.build_grid_plane(2, sign, z, x, y, rects[1:])


def _build_wall(
    room: RoomLayout,
    wall: Wall,
    paint: SurfaceMaterial,
    trim: SurfaceMaterial,
    windows: Sequence[ProceduralObject],
    wall_height: float,
) -> ProceduralObject:
    doors = room.get_doorway_spans(wall)
    holes = [Rect(low, -1, high, DOOR_HEIGHT) for low, high in doors]
    for window in windows:
        (x0, y0, z0), (x1, y1, z1) = window.compute_aabb().tolist()
        frame = wall.to_local(Rect(x0, y0, x1, y1))
        if frame.y0 < -HALF_WALL:
            holes.append(Rect(frame.x0, z0, frame.x1, z1).expand_by(-openings.CASING_WIDTH))
    x = shapes.subdivide_stops(
        [-_OVERLAP, wall.length + _OVERLAP, *(edge for hole in holes for edge in hole[::2])], 1.2 * _WALL_STEP
    )
    z = shapes.subdivide_stops(
        [-_OVERLAP, wall_height + _OVERLAP, *(edge for hole in holes for edge in hole[1::2] if edge > 0)], _WALL_STEP
    )
    obj = ProceduralObject("wall", "wall", paint, placement="round the room")
    obj.add_part(shapes.build_grid_plane(1, 1, 0, x, z, holes))
    if room.type not in (*_WET_ROOM_TYPES, types.STAIRS):
        ends = [0, *(edge for door in doors for edge in door), wall.length]
        for span in zip(ends[::2], ends[1::2], strict=True):
            offsets = shapes.subdivide_stops(span, 1.5 * _WALL_STEP)
            obj.add_part(shapes.build_grid_plane(1, 1, 0.012, offsets, (0, _BASEBOARD_HEIGHT)), trim)
            obj.add_part(shapes.build_grid_plane(2, 1, _BASEBOARD_HEIGHT, span, (0, 0.012)), trim)
        cornice = shapes.build_grid_plane(1, 1, 0, shapes.subdivide_stops((0, wall.length), 1.0), (0, 0.09))
        obj.add_part(
            cornice.apply_transform((0, 0, wall_height - 0.063), shapes.build_rotation_matrix(0, -0.785)), WHITE
        )
    return obj.place_on_wall(wall)
