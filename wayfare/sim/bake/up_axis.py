"""Decides the up axis of a user's mesh, from `--up`, a config or the geometry.

File formats do not settle it: glTF specifies Y, Habitat reads a bare `.glb` as Z, and OBJ and PLY specify nothing.
"""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.bake.diagnosis import (
    MIN_HOUSE_AREA,
    build_no_floor_error,
    check_mesh,
    count_rooms,
    find_probe_floor,
    measure_facing_areas,
    rotate_axis_up,
)
from wayfare.sim.bake.grid import fit_grid, format_size
from wayfare.sim.bake.heightfield import NO_CEILING, build_heightfield
from wayfare.sim.navmesh.format import NavMeshSettings
from wayfare.sim.scenes.layout import SceneFiles, find_scene_files
from wayfare.sim.scenes.navmesh_provenance import find_stale_navmeshes
from wayfare.sim.scenes.scene import Scene

Axis = Literal["y", "z"]

_AXIS_INDICES: dict[Axis, int] = {"y": 1, "z": 2}
_HOUSE_AREA_RATIO = 2.0
_ROOM_AREA_RATIO = 1.75
_HALL_AREA_RATIO = 3.0
"""How many times larger than the other axis's floor that of a house, of one room, and of one high room must be."""
_MIN_CEILING_HEIGHT = 2.0
_MAX_ROOM_HEIGHT = 3.6
_MIN_ROOF_HEIGHT = 1.5
"""Meters above the mesh's lowest point."""


@dataclass(frozen=True, kw_only=True)
class Orientation:
    """A scene's files with the decided transform, and what decided it."""

    files: SceneFiles
    reason: str

    def describe_axis(self) -> str:
        """Return a phrase such as "up axis y, from its geometry"."""
        up = self.files.to_world[1]
        index = int(np.abs(up).argmax())
        name = f"{'-' if up[index] < 0 else ''}{'xyz'[index]}" if abs(up[index]) > 0.999 else str(up.round(3).tolist())
        return f"up axis {name}, from {self.reason}"


@dataclass(frozen=True, kw_only=True)
class _FloorEvidence:
    """The largest connected floor that a mesh has with one axis up. Areas are in m²."""

    area: float = 0.0
    upward_area: float = 0.0
    """Of all faces that point up, which furniture does not reduce."""
    ceiling_height: float | None = None
    """The median, in meters. None if most of the floor has nothing above it."""
    room_count: int = 0


def get_stage_config_path(path: Path) -> Path:
    """Return where the stage config of a scene, given as a mesh or as that config, is or would be."""
    return path if path.name.endswith(".stage_config.json") else path.with_suffix(".stage_config.json")


def decide_orientation(path: Path, up: Axis | None, settings: NavMeshSettings | None = None) -> Orientation:
    """Decide which way up a scene is.

    Args:
        path: A mesh or a stage config.
        up: The user's `--up`, if any. It overrides a config.
        settings: The agent settings to report if the mesh has no floor.

    Raises:
        InputError: If the geometry clearly contradicts `up`, or if nothing decides the axis.
    """
    files = find_scene_files(path)
    stage_config = get_stage_config_path(path)
    config = stage_config if stage_config.is_file() else files.dataset_config
    if config and (up is None or np.allclose(files.with_up(up).to_world, files.to_world)):
        return Orientation(files=files, reason=config.name)

    vertices, faces = check_mesh(*Scene(files.with_up("y")).triangles(), files.mesh)
    detected = detect_up_axis(vertices, faces)
    override = f'set "up" and "front" in {stage_config}, which is not checked against the geometry'
    if detected == "x":
        raise InputError(
            f"{files.mesh} has x as its up axis, so with --up y or --up z agents would walk on a wall. "
            f"Export it with y up, or {override}."
        )
    if up and detected and up != detected:
        raise InputError(
            f"{files.mesh} lies on its side with --up {up}, so agents would walk on a wall: its floor faces "
            f"+{detected}. Give --up {detected}. If {up} really is up, {override}."
        )
    if up or detected:
        return Orientation(files=files.with_up(up or detected), reason="--up" if up else "its geometry")
    if files.navmesh.is_file() and not find_stale_navmeshes(files):
        return Orientation(files=files, reason=f"Habitat's default for its format, as {files.navmesh.name} assumes")
    _check_has_floor(vertices, faces, settings or NavMeshSettings(), files.mesh)
    raise InputError(
        f"{files.mesh} measures {format_size(np.ptp(vertices, axis=0))} along x, y and z, and its geometry does not "
        "show which way is up. Give --up y or --up z. Most programs export glTF and OBJ with y up."
    )


def detect_up_axis(vertices: np.ndarray, faces: np.ndarray) -> Literal["x", "y", "z"] | None:
    """Return a mesh's up axis, or None unless the geometry makes it clear.

    Args:
        vertices: Finite float32 [V, 3] positions in meters, in the file's frame.
        faces: int32 [F, 3] indices into `vertices`.
    """
    upward_areas = measure_facing_areas(vertices, faces)

    @functools.cache
    def measure_floor(axis: int, sign: int) -> _FloorEvidence:
        return _measure_floor(vertices, faces, axis, sign, upward_areas[axis, sign])

    def is_clearly_up(axis: int, sign: int) -> bool:
        # Both signs compete, or an upside-down mesh with no ceiling would have only walls to offer.
        competitors = [
            (other, other_sign) for other_sign in (1, -1) for other in _AXIS_INDICES.values() if other != axis
        ]
        return all(
            _is_clearly_better(measure_floor(axis, sign), measure_floor(*competitor)) for competitor in competitors
        )

    best = max(_AXIS_INDICES, key=lambda axis: measure_floor(_AXIS_INDICES[axis], 1).area)
    best_area = measure_floor(_AXIS_INDICES[best], 1).area
    # With x up, the better of y and z is only the larger wall.
    if any(upward_areas[0, sign] > best_area and is_clearly_up(0, sign) for sign in (1, -1)):
        return "x"
    return best if is_clearly_up(_AXIS_INDICES[best], 1) else None


def _measure_floor(vertices: np.ndarray, faces: np.ndarray, axis: int, sign: int, upward_area: float) -> _FloorEvidence:
    rotated = vertices * np.array([1, sign, sign], np.float32) if axis == 1 else rotate_axis_up(vertices, axis, sign)
    heightfield = find_probe_floor(rotated, faces)
    if heightfield is None:
        return _FloorEvidence(upward_area=upward_area)
    settings = heightfield.grid.settings
    # An uncovered surface near the top is a roof, or the outer wall of a building on its side.
    roof_height = max(_MIN_ROOF_HEIGHT, float(heightfield.grid.high[1] - heightfield.grid.low[1]) / 2)
    heightfield = heightfield.select_cells(
        (heightfield.ceiling < NO_CEILING) | (heightfield.level * settings.cell_height <= roof_height)
    )
    if not len(heightfield.level):
        return _FloorEvidence(upward_area=upward_area)
    heightfield = heightfield.select_cells(heightfield.islands == np.bincount(heightfield.islands).argmax())
    is_covered = heightfield.ceiling < NO_CEILING
    # Voxels round both surfaces inwards, by about one cell in all.
    heights = (heightfield.ceiling - heightfield.level + 1)[is_covered] * settings.cell_height
    return _FloorEvidence(
        area=len(heightfield.level) * settings.cell_size**2,
        upward_area=upward_area,
        ceiling_height=float(np.median(heights)) if is_covered.mean() > 0.5 else None,
        room_count=count_rooms(heightfield),
    )


def _is_clearly_better(heightfield: _FloorEvidence, other: _FloorEvidence) -> bool:
    """Return whether `floor` is a real floor and `other` a wall.

    A wall ends at the next wall, while a floor continues through doorways. A single room is wider than it is high;
    furniture can leave less free floor than bare wall, so all the faces that point up must agree.
    """
    if heightfield.area == 0 or (
        heightfield.ceiling_height is not None and heightfield.ceiling_height < _MIN_CEILING_HEIGHT
    ):
        return False
    if heightfield.room_count >= 2 and heightfield.area >= max(MIN_HOUSE_AREA, _HOUSE_AREA_RATIO * other.area):
        return True
    is_high = heightfield.ceiling_height is not None and heightfield.ceiling_height > _MAX_ROOM_HEIGHT
    ratio = _HALL_AREA_RATIO if is_high else _ROOM_AREA_RATIO
    return heightfield.area >= ratio * other.area and heightfield.upward_area >= ratio * other.upward_area


def _check_has_floor(vertices: np.ndarray, faces: np.ndarray, settings: NavMeshSettings, source: Path) -> None:
    """Raise the baker's own diagnosis, such as a wrong unit, if neither axis gives a floor."""
    for rotated in (vertices, rotate_axis_up(vertices, _AXIS_INDICES["z"], 1)):
        heightfield = find_probe_floor(rotated, faces)
        if heightfield is not None and len(heightfield.level):
            return
    if not len(build_heightfield(vertices, faces, fit_grid(vertices, settings, source)).level):
        raise build_no_floor_error(vertices, faces, settings, source)
