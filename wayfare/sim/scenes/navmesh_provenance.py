"""Records which mesh a navmesh was made for, so that an agent never sees one house and walks in another.

Habitat's format has no field for it, so the record is a sidecar file, `X.navmesh.source.json`.
"""

import glob
from pathlib import Path

import msgspec
import numpy as np

from wayfare.errors import InputError
from wayfare.sim.scenes.layout import SceneFiles, Triple
from wayfare.sim.scenes.meshes import hash_mesh, read_mesh
from wayfare.sim.scenes.surfaces import concatenate_surfaces
from wayfare.utils.files import compute_file_digest, read_bytes, read_versioned, write_atomically

_VERSION = 1
_AREA_RELATIVE_TOLERANCE = 1e-4
_POSITION_TOLERANCE = 2e-4
"""Meters."""


class GeometrySummary(msgspec.Struct):
    """Measures of a mesh in the world frame that do not depend on its materials, format or triangle order."""

    area: float
    centroid: Triple
    bounds: tuple[Triple, Triple]


class _Provenance(msgspec.Struct):
    version: int
    navmesh_hash: str
    mesh_hash: str
    geometry: GeometrySummary


def summarize_geometry(files: SceneFiles) -> GeometrySummary:
    """Read a scene's mesh and measure it."""
    vertices, faces = concatenate_surfaces(read_mesh(read_bytes(files.mesh), files.mesh, files.to_world))
    corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.linalg.norm(normals, axis=1).astype(float) / 2
    centroid = areas @ corners.mean(axis=1, dtype=float) / (areas.sum() or 1)
    bounds = (corners.min(axis=(0, 1)).tolist(), corners.max(axis=(0, 1)).tolist())
    return GeometrySummary(area=float(areas.sum()), centroid=centroid.tolist(), bounds=bounds)


def record_navmesh_provenance(navmeshes: list[Path], files: SceneFiles) -> None:
    """Write a sidecar beside each navmesh file, stating that it fits the scene's current mesh and up axis."""
    mesh_hash = hash_mesh(files.mesh, files.to_world)
    geometry = summarize_geometry(files)
    for navmesh in navmeshes:
        provenance = _Provenance(_VERSION, compute_file_digest(navmesh), mesh_hash, geometry)
        write_atomically(get_sidecar_path(navmesh), msgspec.json.format(msgspec.json.encode(provenance)))


def find_stale_navmeshes(files: SceneFiles) -> list[Path]:
    """Return the scene's navmeshes that were recorded for other geometry or another up axis.

    A navmesh with no sidecar, or one that was replaced after its sidecar was written, is trusted, as is any navmesh
    whose mesh is absent. New textures or another file format do not make a navmesh stale.
    """
    geometry = None
    stale = []
    for navmesh in list_navmeshes(files):
        sidecar = get_sidecar_path(navmesh)
        if not (sidecar.is_file() and files.mesh.is_file()):
            continue
        provenance = read_versioned(sidecar, _Provenance, _VERSION)
        if provenance.navmesh_hash != compute_file_digest(navmesh):
            continue
        if provenance.mesh_hash != hash_mesh(files.mesh, files.to_world):
            geometry = geometry or summarize_geometry(files)
            if not _is_same_geometry(geometry, provenance.geometry):
                stale.append(navmesh)
    return stale


def check_navmesh_provenance(files: SceneFiles) -> None:
    """Raise `InputError` if `find_stale_navmeshes` finds any."""
    if stale := find_stale_navmeshes(files):
        raise InputError(
            f"{stale[0]} was made for another mesh: the geometry or the up axis of {files.mesh.resolve()} has changed "
            "since. Restore the mesh, or repeat the `wayfare generate` or `wayfare bake` command that made the navmesh "
            "with --overwrite."
        )


def list_navmeshes(files: SceneFiles) -> list[Path]:
    """Return the scene's existing navmesh files: `X.navmesh`, and `X.*.navmesh` for other bodies."""
    others = sorted(files.navmesh.parent.glob(f"{glob.escape(files.navmesh.stem)}.*.navmesh"))
    return [path for path in (files.navmesh, *others) if path.is_file()]


def get_sidecar_path(navmesh: Path) -> Path:
    """Return the path of a navmesh's provenance record."""
    return navmesh.with_name(navmesh.name + ".source.json")


def _is_same_geometry(first: GeometrySummary, second: GeometrySummary) -> bool:
    first_points = [first.centroid, *first.bounds]
    second_points = [second.centroid, *second.bounds]
    is_same_area = abs(first.area - second.area) <= _AREA_RELATIVE_TOLERANCE * first.area
    return is_same_area and np.allclose(first_points, second_points, rtol=0, atol=_POSITION_TOLERANCE)
