"""A user's own scene in a data directory: links to its files, its stage config, its navmeshes and its fingerprint."""

import glob
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np
import orjson

from wayfare.errors import InputError
from wayfare.sim import NavMesh, Scene
from wayfare.sim.scene_cache import SceneCache, get_embedded_baker
from wayfare.sim.scenes.layout import (
    SceneFiles,
    build_stage_config,
    describe_semantic_frame,
    find_scene_files,
    get_navmesh_path,
)
from wayfare.sim.scenes.meshes import list_external_files
from wayfare.sim.scenes.navmesh_provenance import (
    find_stale_navmeshes,
    get_sidecar_path,
    list_navmeshes,
    record_navmesh_provenance,
)
from wayfare.sim.simulator import EmbodimentConfig
from wayfare.utils.files import compute_digest, write_atomically
from wayfare.utils.fingerprints import fingerprint_files

_AREA_RELATIVE_TOLERANCE = 0.002


def fingerprint_scene(name: str, source: Path) -> dict[str, str]:
    """Hash everything that decides the navmeshes, episodes and frames of the scene `name`, whose mesh is `source`."""
    files = find_scene_files(source)
    paths = {path.name: path for path in (files.mesh, files.house, files.semantic_mesh, *list_navmeshes(files))}
    if files.mesh.is_file():
        paths |= {
            reference: path for reference, path in list_external_files(files.mesh, files.to_world).items() if path
        }
    fingerprint = fingerprint_files(
        {f"{label} of scene {name}": path for label, path in paths.items() if path.is_file()}
    )
    # Adding zero turns -0.0 into 0.0.
    transforms = ((matrix + 0.0).tobytes() for matrix in (files.to_world, files.semantic_to_world))
    return fingerprint | {f"the configured up axis of scene {name}": compute_digest(*transforms)}


def link_scene(source: Path, files: SceneFiles, mesh_link: Path, bodies: Iterable[EmbodimentConfig]) -> None:
    """Make `mesh_link` and its siblings a scene that has the files of `source`.

    Args:
        source: The user's mesh.
        files: Its files, with the transform that was decided for it.
        mesh_link: The mesh's path in the data directory.
        bodies: Each gets a navmesh: a copy of the user's where that fits, and otherwise a new one.
    """
    mesh_link.parent.mkdir(parents=True, exist_ok=True)
    # An interrupted attempt may have linked and baked an earlier version of the scene.
    for path in list(mesh_link.parent.rglob("*")):
        if path.is_symlink() or path.match(f"{glob.escape(mesh_link.stem)}*.navmesh*"):
            path.unlink()
    _link_files(files, mesh_link)

    source_files = find_scene_files(source)
    can_reuse = np.allclose(files.to_world, source_files.to_world) and not find_stale_navmeshes(source_files)
    navmeshes = []
    for body in bodies:
        navmesh = get_navmesh_path(mesh_link.with_suffix(".navmesh"), body.radius, body.height)
        write_atomically(navmesh, SceneCache(body).get_navmesh(source if can_reuse else mesh_link).content)
        navmeshes.append(navmesh)
    record_navmesh_provenance(navmeshes, find_scene_files(mesh_link))


def verify_unrecorded_scene(source: Path, mesh_link: Path) -> None:
    """Check a scene that was linked before navmeshes had sidecars against a new bake, and then write its sidecars.

    Raises:
        InputError: If the mesh no longer gives the stored navmesh.
    """
    files = find_scene_files(mesh_link)
    if get_sidecar_path(files.navmesh).is_file() or not files.navmesh.is_file():
        return
    stored = NavMesh.load(files.navmesh)
    if all(stored.content != path.read_bytes() for path in list_navmeshes(find_scene_files(source))):
        baked = NavMesh(get_embedded_baker().bake(Scene(files), stored.settings))
        stored_bounds, baked_bounds = (
            np.percentile(navmesh.triangles(), [0, 100], axis=(0, 1)) for navmesh in (stored, baked)
        )
        is_same_area = abs(baked.area - stored.area) <= _AREA_RELATIVE_TOLERANCE * stored.area
        if not (is_same_area and np.allclose(baked_bounds, stored_bounds, atol=stored.settings.cell_size)):
            raise InputError(
                f"{source} has changed: it no longer gives the navmesh {files.navmesh}. Restore it, or add --overwrite "
                "to delete the generated data and start again."
            )
    record_navmesh_provenance(list_navmeshes(files), files)


def _link_files(files: SceneFiles, mesh_link: Path) -> None:
    stem = mesh_link.stem
    stage = orjson.loads(build_stage_config(mesh_link, files.to_world, mesh_link.parent)) | describe_semantic_frame(
        files
    )
    # The readers tell the formats apart by suffix. Matterport3D's names need no entry in the stage config.
    descriptor_name = f"{stem}.house" if files.house.suffix == ".house" else f"{stem}.semantic{files.house.suffix}"
    if files.house.suffix != ".house":
        stage["semantic_descriptor_filename"] = descriptor_name
    semantic_name = f"{stem}_semantic.ply"
    if files.semantic_mesh.suffix != ".ply":
        semantic_name = f"{stem}.semantic{files.semantic_mesh.suffix}"
        stage |= {"semantic_asset": semantic_name, "has_semantic_textures": files.allows_semantic_textures}

    targets: dict[PurePosixPath, Path] = {}
    for reference, target in list_external_files(files.mesh, files.to_world).items():
        name = PurePosixPath(reference.replace("\\", "/"))
        # A file outside the mesh's directory is found through the mesh's link.
        if target and not name.is_absolute() and ".." not in name.parts:
            targets[name] = target
    named_targets = {mesh_link.name: files.mesh, descriptor_name: files.house, semantic_name: files.semantic_mesh}
    targets |= {PurePosixPath(name): target for name, target in named_targets.items() if target.is_file()}
    for name, target in targets.items():
        link = mesh_link.parent / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(target.resolve())
    write_atomically(mesh_link.with_suffix(".stage_config.json"), orjson.dumps(stage, option=orjson.OPT_INDENT_2))
