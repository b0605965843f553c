"""Room types: their labels in the annotation files, and their size ranges."""

from typing import NamedTuple


class RoomType(NamedTuple):
    """`letter` is Matterport3D's region label, and `label` is VL-LN's, including its misspellings.

    `width` (along the hallway) and `depth` are ranges in meters, measured between the walls' center lines.
    """

    name: str
    letter: str
    label: str
    width: tuple[float, float]
    depth: tuple[float, float]


LIVING_ROOM = RoomType("living room", "l", "living region", (4.8, 6.0), (4.3, 5.2))
TV_ROOM = RoomType("tv room", "v", "living region", (4.0, 4.6), (4.2, 4.8))
KITCHEN = RoomType("kitchen", "k", "cooking region", (3.9, 4.8), (4.2, 5.0))
DINING_ROOM = RoomType("dining room", "d", "dinning region", (4.0, 4.6), (4.3, 4.9))
BEDROOM = RoomType("bedroom", "b", "resting region", (3.7, 4.5), (3.9, 4.7))
BATHROOM = RoomType("bathroom", "a", "bathing region", (2.7, 3.1), (3.2, 3.8))
TOILET = RoomType("toilet", "t", "toliet region", (1.9, 2.1), (2.5, 2.9))
OFFICE = RoomType("office", "o", "study region", (3.1, 3.8), (3.4, 4.2))
LIBRARY = RoomType("library", "i", "study region", (3.5, 4.2), (3.8, 4.5))
GYM = RoomType("gym", "w", "sports region", (3.7, 4.4), (4.0, 4.8))
GAME_ROOM = RoomType("game room", "r", "sports region", (4.3, 5.0), (4.7, 5.3))
LAUNDRY_ROOM = RoomType("laundry room", "j", "other region", (2.5, 2.9), (2.9, 3.4))
CLOSET = RoomType("closet", "c", "storage region", (2.2, 2.6), (2.8, 3.3))
STORAGE_ROOM = RoomType("storage room", "u", "storage region", (2.3, 2.8), (2.8, 3.4))
ENTRYWAY = RoomType("entryway", "e", "open area region", (2.4, 2.9), (3.0, 3.8))
HALLWAY = RoomType("hallway", "h", "corridor region", (1.6, 2.0), (3.0, 4.0))
STAIRS = RoomType("stairs", "s", "stair region", (2.8, 2.8), (4.5, 6.5))
"""The smaller depth is for a switchback staircase, and the larger for a straight one."""
