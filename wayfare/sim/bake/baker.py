"""The navmesh build pipeline: heightfield, layers, contours, polygon mesh, detail meshes and Detour tile."""

import numpy as np

from wayfare.sim.bake.detail import build_detail_meshes
from wayfare.sim.bake.diagnosis import build_no_floor_error, check_mesh, check_upright
from wayfare.sim.bake.grid import check_settings, fit_grid
from wayfare.sim.bake.heightfield import build_heightfield
from wayfare.sim.bake.layers import build_layers
from wayfare.sim.bake.polygons import build_polygon_mesh
from wayfare.sim.bake.simplification import simplify_contours
from wayfare.sim.bake.tile import write_tile
from wayfare.sim.navmesh.format import NavMeshSettings

BAKER_VERSION = 3
"""Part of cache keys. Increment it with any change that can alter a baked file."""

_DEFAULTS = NavMeshSettings()


def bake(
    vertices: np.ndarray, faces: np.ndarray, settings: NavMeshSettings = _DEFAULTS, source: object = "the mesh"
) -> bytes:
    """Build a navmesh. The output is a deterministic function of the triangles and the settings.

    Args:
        vertices: float [V, 3] positions in meters, in the world frame (+Y up).
        faces: int [F, 3] vertex indices. Walkable faces are counter-clockwise when viewed from above.
        settings: The agent dimensions and Recast parameters.
        source: The name of the mesh in error messages.

    Returns:
        The content of a version 2 `.navmesh` file.

    Raises:
        InputError: If a setting is out of range, or the mesh is invalid, too large or has no walkable area.
    """
    check_settings(settings)
    vertices, faces = check_mesh(vertices, faces, source)
    grid = fit_grid(vertices, settings, source)
    heightfield = build_heightfield(vertices, faces, grid)
    check_upright(vertices, faces, heightfield)
    if not len(heightfield.level):
        raise build_no_floor_error(vertices, faces, settings, source)
    layers = build_layers(heightfield)
    contours = simplify_contours(layers)
    polygons = build_polygon_mesh(contours, int(settings.verts_per_poly))
    return write_tile(polygons, build_detail_meshes(polygons, layers), grid)
