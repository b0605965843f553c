"""Validates a mesh before baking, and diagnoses the likely cause of a failure."""

import math

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.bake.grid import fit_grid, format_size
from wayfare.sim.bake.heightfield import NO_CEILING, CompactHeightfield, build_heightfield, erode_walkable_area
from wayfare.sim.navmesh.format import NavMeshSettings

_PROBE_SETTINGS = NavMeshSettings(cell_size=0.1, region_min_size=10)
"""Candidate up axes are compared with fixed, coarse settings, so that the result is independent of the user's."""
_MIN_AREA_RATIO = 2.0
"""Another up axis must give this many times more connected walkable area."""
_MIN_INDOOR_AREA_RATIO = 4.0
"""The same ratio for covered area. In a rotated house, the largest walkable surface can be an exterior wall."""
MIN_HOUSE_AREA = 20.0
_MIN_ROOM_AREA = 1.0
"""In m²."""
_DOORWAY_HALF_WIDTH = 0.6
"""In meters. Eroding the walkable area by this distance disconnects its rooms."""

_UP_AXIS_HINT = "Give the file's up axis with `--up y` or `--up z`."


def check_mesh(vertices: np.ndarray, faces: np.ndarray, source: object) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 [V, 3] vertices and int32 [F, 3] faces that are safe for kernels, or raise `InputError`."""
    vertices = np.asarray(vertices)
    faces = np.asarray(faces)
    if not vertices.size or not faces.size:
        raise InputError(f"{source} has no triangles. If it is a point cloud, reconstruct a surface from it first.")
    has_valid_shapes = vertices.shape[1:] == faces.shape[1:] == (3,)
    if not has_valid_shapes or vertices.dtype.kind not in "fiu" or faces.dtype.kind not in "iu":
        raise InputError(
            f"{source} has vertices of {vertices.dtype} {list(vertices.shape)} and faces of {faces.dtype} "
            f"{list(faces.shape)}. Expected float [V, 3] and int [F, 3]; triangulate any larger faces."
        )
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise InputError(f"{source} has a face with a vertex index outside [0, {len(vertices) - 1}]. Export it again.")
    with np.errstate(over="ignore"):
        vertices = np.ascontiguousarray(vertices, np.float32)
    if not np.isfinite(vertices).all():
        invalid_indices = np.flatnonzero(~np.isfinite(vertices).all(axis=1))
        raise InputError(
            f"{source} has vertices that are not finite: {len(invalid_indices):,} in total, "
            f"the first at index {invalid_indices[0]}. Remove them, or export it again."
        )
    # Numba types read-only arrays separately, and would compile the kernel a second time.
    return vertices, np.require(faces, np.int32, ["C", "W"])


def check_upright(vertices: np.ndarray, faces: np.ndarray, heightfield: CompactHeightfield) -> None:
    """Raise `InputError` if the mesh is clearly a building rotated by 90 degrees.

    `heightfield` is the result for the current orientation. Walls of a rotated building are walkable, but each ends at
    the next wall, whereas floors continue through doorways. The mesh is therefore rejected only if another up axis
    gives a much larger connected area that is covered and divides into rooms.
    """
    facing_areas = measure_facing_areas(vertices, faces)
    required_area = _compute_required_area(heightfield)
    has_probed = False
    for axis, sign in ((2, 1), (2, -1), (0, 1), (0, -1)):
        # The area of upward faces bounds the walkable area, so nearly every upright mesh skips the probes.
        if facing_areas[axis, sign] < required_area:
            continue
        if not has_probed:
            required_area = max(required_area, _compute_required_area(find_probe_floor(vertices, faces) or heightfield))
            has_probed = True
        rotated = find_probe_floor(rotate_axis_up(vertices, axis, sign), faces)
        if rotated is None:
            continue
        _, indoor_areas = _compute_island_areas(rotated)
        if (
            indoor_areas.max() >= required_area
            and count_rooms(rotated.select_cells(rotated.islands == indoor_areas.argmax())) >= 2
        ):
            raise InputError(
                f"{heightfield.grid.source} seems to lie on its side: rotated by 90°, it has "
                f"{indoor_areas.max():.0f} m² of connected rooms, far more than unrotated. "
                f"Its up axis is probably wrong. {_UP_AXIS_HINT}"
            )


def build_no_floor_error(
    vertices: np.ndarray, faces: np.ndarray, settings: NavMeshSettings, source: object
) -> InputError:
    """Return an error that states the likely reason why a mesh has no walkable area."""
    size = np.ptp(vertices, axis=0)
    min_area = (settings.region_min_size * settings.cell_size) ** 2
    facing_areas = measure_facing_areas(vertices, faces, settings.agent_max_slope)
    upward_area = facing_areas.pop((1, 1))
    downward_area = facing_areas.pop((1, -1))
    if size.max() < math.sqrt(min_area) + 2 * settings.agent_radius:
        cause = f"It measures only {format_size(size)}. Check that it is a building, in meters."
    elif upward_area > min_area and upward_area >= max(downward_area, *facing_areas.values()) / _MIN_AREA_RATIO:
        cause = (
            f"No {min_area:g} m² of it has room for a body {settings.agent_height:g} m tall and "
            f"{settings.agent_radius:g} m in radius. Check the body, and that the mesh ({format_size(size)}) is in "
            f"meters and upright. {_UP_AXIS_HINT}"
        )
    elif downward_area > max(facing_areas.values()):
        cause = f"It mostly faces down: its faces are wound clockwise, or its up axis is wrong. {_UP_AXIS_HINT}"
    else:
        cause = (
            f"Only {upward_area:.2g} m² of it faces up: its floor is missing, or its up axis is wrong. {_UP_AXIS_HINT}"
        )
    return InputError(f"{source} has no floor to walk on. {cause}")


def measure_facing_areas(
    vertices: np.ndarray, faces: np.ndarray, slope: float = _PROBE_SETTINGS.agent_max_slope
) -> dict[tuple[int, int], float]:
    """Return, for each (axis, sign), the area in m² of faces within `slope` degrees of that up direction."""
    a, b, c = (vertices.take(corner, axis=0) for corner in faces.T)
    ux, uy, uz = (b - a).T
    vx, vy, vz = (c - a).T
    normal = (uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx)
    threshold = np.sqrt(sum(component * component for component in normal)) * math.cos(math.radians(slope))
    return {
        (axis, sign): abs(float((component * (sign * component > threshold)).sum(dtype=np.float64))) / 2
        for axis, component in enumerate(normal)
        for sign in (1, -1)
    }


def rotate_axis_up(vertices: np.ndarray, axis: int, sign: int) -> np.ndarray:
    """Rotate [V, 3] points by 90 degrees, so that direction `sign` of `axis` (x or z) becomes +y."""
    rotated = vertices.copy()
    rotated[:, 1] = sign * vertices[:, axis]
    rotated[:, axis] = -sign * vertices[:, 1]
    return rotated


def find_probe_floor(vertices: np.ndarray, faces: np.ndarray) -> CompactHeightfield | None:
    """Return the heightfield for the probe settings, or None if the mesh exceeds a size limit."""
    try:
        return build_heightfield(vertices, faces, fit_grid(vertices, _PROBE_SETTINGS, "the probe"))
    except InputError:
        return None


def _compute_island_areas(heightfield: CompactHeightfield) -> tuple[np.ndarray, np.ndarray]:
    """Return each island's total and covered area in m². An empty heightfield has one island of area 0."""
    cell_area = heightfield.grid.settings.cell_size**2
    covered_islands = heightfield.islands[heightfield.ceiling < NO_CEILING]
    return np.bincount(heightfield.islands, minlength=1) * cell_area, np.bincount(
        covered_islands, minlength=1
    ) * cell_area


def _compute_required_area(heightfield: CompactHeightfield) -> float:
    total_areas, indoor_areas = _compute_island_areas(heightfield)
    return max(_MIN_AREA_RATIO * total_areas.max(), _MIN_INDOOR_AREA_RATIO * indoor_areas.max(), MIN_HOUSE_AREA)


def count_rooms(heightfield: CompactHeightfield) -> int:
    cell_size = heightfield.grid.settings.cell_size
    eroded = erode_walkable_area(heightfield, round(_DOORWAY_HALF_WIDTH / cell_size))
    return int((np.bincount(eroded.islands) * cell_size**2 >= _MIN_ROOM_AREA).sum())
