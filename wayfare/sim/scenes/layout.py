"""Resolves a scene's files and up axis, by Habitat's naming rules and its stage and dataset configs."""

import fnmatch
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from wayfare.errors import InputError
from wayfare.sim.navmesh.format import NavMeshSettings
from wayfare.utils.files import convert_json, read_json

Triple = tuple[float, float, float]

Z_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
"""Maps a Z-up file's (x, y, z) to the world's (x, z, -y)."""

_STAGE_SUFFIX = ".stage_config.json"
_NAME_TAG = "%%CONFIG_NAME_AS_ASSET_FILENAME%%"
_CONFIG_SEARCH_DEPTH = 3
_INSTANCE_MESH_SUFFIX = "_semantic.ply"
_BASIS_SUFFIX = ".basis.glb"
# Every Replica scene has these same file names, in ROOM/habitat.
_REPLICA_FILE_NAMES = ("mesh_semantic.ply", "mesh_preseg_semantic.ply", "replica_stage.stage_config.json")


class _Stage(msgspec.Struct):
    render_asset: str = ""
    nav_asset: str = ""
    semantic_asset: str = ""
    semantic_descriptor_filename: str = ""
    up: Triple = (0, 1, 0)
    front: Triple = (0, 0, -1)
    semantic_up: Triple | None = None
    semantic_front: Triple | None = None
    has_semantic_textures: bool = False


class _Stages(msgspec.Struct):
    paths: dict[str, list[str]] = {}
    default_attributes: dict[str, Any] | None = None


class _Dataset(msgspec.Struct):
    stages: _Stages = msgspec.field(default_factory=_Stages)


@dataclass(frozen=True, kw_only=True, eq=False)
class SceneFiles:
    """The actual or expected paths of a scene's files. The [3, 3] matrices map mesh coordinates to the world frame."""

    mesh: Path
    navmesh: Path
    house: Path
    """The semantic descriptor: Matterport3D's `.house`, HM3D's `.semantic.txt` or Replica's `info_semantic.json`."""
    semantic_mesh: Path
    to_world: np.ndarray
    semantic_to_world: np.ndarray
    dataset_config: Path | None
    allows_semantic_textures: bool = True
    """False if a config names the semantic mesh without `has_semantic_textures`, which selects its vertex colors."""

    def with_up(self, up: str | None) -> "SceneFiles":
        """Return a copy whose mesh has "y" or "z" as its up axis. None keeps the current transform."""
        return replace(self, to_world={"y": np.eye(3), "z": Z_UP, None: self.to_world}[up])


def get_navmesh_path(default_path: Path, radius: float, height: float) -> Path:
    """Return an embodiment's navmesh path: `X.navmesh` for Habitat's default, or else such as `X.r18h88.navmesh`."""
    is_default = (radius, height) == (NavMeshSettings.agent_radius, NavMeshSettings.agent_height)
    return default_path if is_default else default_path.with_suffix(f".r{100 * radius:g}h{100 * height:g}.navmesh")


def get_scene_name(path: str | Path) -> str:
    """Return the scan's name: `X` for `X.glb`, `X.basis.glb`, and Replica's `X/habitat/mesh_semantic.ply`."""
    file_name = os.path.basename(path)  # noqa: PTH119  (called for every episode of a large file)
    if file_name in _REPLICA_FILE_NAMES or file_name == "mesh.ply":
        replica_directory = _find_replica_directory(Path(path))
        if replica_directory:
            return replica_directory.name
    return file_name.split(".")[0]


def _find_replica_directory(path: Path) -> Path | None:
    """Return ROOM if `path` is Replica's `ROOM/mesh.ply` or a scene file in `ROOM/habitat`."""
    directory = Path(os.path.abspath(path)).parent  # noqa: PTH100  (removes `..` without following links)
    if path.name in _REPLICA_FILE_NAMES and directory.name == "habitat":
        return directory.parent
    if path.name == "mesh.ply" and ("replica" in directory.parent.name.lower() or (directory / "habitat").is_dir()):
        return directory
    return None


def find_scene_files(path: Path, dataset_config: Path | None = None) -> SceneFiles:
    """Resolve a scene's files and coordinate frames. Only configs are read, and the other files need not exist.

    Args:
        path: A mesh or a `.stage_config.json`. `X.glb` substitutes for a missing `X.basis.glb`.
        dataset_config: A `.scene_dataset_config.json`. By default, one in a parent directory that lists `path`.

    Raises:
        InputError: A config is invalid, or `path` is a scene instance.
    """
    if path.name.endswith(".scene_instance.json"):
        raise InputError(
            f"{path} is a scene instance (`.scene_instance.json`, as in HSSD and ReplicaCAD), which is not supported. "
            "Export the stage and its objects as one `.glb`."
        )
    dataset_config = dataset_config or _find_dataset_config(path)
    stage, mesh, source = _read_stage(path, dataset_config)

    def resolve_asset(configured: str, defaults: list[Path]) -> Path:
        candidates = [path.parent / configured.replace(_NAME_TAG, path.name.split(".")[0])] if configured else []
        # Habitat falls back to its naming rules when a name built from the tag does not exist.
        if not configured or _NAME_TAG in configured:
            candidates += defaults
        return next((candidate for candidate in candidates if os.path.isfile(candidate)), candidates[0])  # noqa: PTH113

    navmeshes, descriptors, semantic_meshes = _list_default_assets(mesh)
    semantic_mesh = resolve_asset(stage.semantic_asset, semantic_meshes)
    stage_frame = _build_rotation(stage.up, stage.front, source)
    to_world = _compute_render_transform(mesh, stage_frame)
    return SceneFiles(
        mesh=_substitute_uncompressed_mesh(mesh),
        navmesh=resolve_asset(stage.nav_asset, navmeshes),
        house=resolve_asset(stage.semantic_descriptor_filename, descriptors),
        semantic_mesh=semantic_mesh,
        to_world=to_world,
        semantic_to_world=(
            to_world if semantic_mesh == mesh else _compute_semantic_transform(semantic_mesh, stage, source)
        ),
        dataset_config=dataset_config,
        allows_semantic_textures=stage.has_semantic_textures or not stage.semantic_asset,
    )


def _read_stage(path: Path, dataset_config: Path | None) -> tuple[_Stage, Path, Path | None]:
    """Return the stage's attributes, its render asset, and the config that errors should name."""
    is_config = path.name.endswith(_STAGE_SUFFIX)
    stage_config = path if is_config else path.with_name(path.stem + _STAGE_SUFFIX)
    attributes = read_json(dataset_config, _Dataset).stages.default_attributes if dataset_config else None
    if is_config or stage_config.is_file():
        stage = convert_json((attributes or {}) | read_json(stage_config, dict[str, Any]), _Stage, stage_config)
        if stage.render_asset:
            return stage, path.parent / stage.render_asset.replace(_NAME_TAG, path.name.split(".")[0]), stage_config
        if is_config:
            raise InputError(f"{path} has no `render_asset`. Name the scene's mesh there.")
        return stage, path, stage_config
    if attributes is not None:
        return convert_json(attributes, _Stage, dataset_config), path, dataset_config
    # With no config, Habitat takes a .glb as Z-up, whatever glTF says, because the scan datasets are. So it took
    # Replica's mesh.ply, until 0.3 dropped PTex. Every other format is Y-up.
    is_z_up = path.suffix.lower() == ".glb" or (path.name == "mesh.ply" and _find_replica_directory(path))
    return _Stage(up=(0, 0, 1), front=(0, 1, 0)) if is_z_up else _Stage(), path, None


def _list_default_assets(mesh: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """Return candidate navmeshes, semantic descriptors and semantic meshes, each in order of preference."""
    navmeshes = [mesh.with_suffix(".navmesh")]
    replica_directory = _find_replica_directory(mesh)
    if replica_directory and mesh.name == "mesh.ply":
        assets = mesh.parent / "habitat"
        navmeshes.insert(0, assets / "mesh_semantic.navmesh")
        return navmeshes, [assets / "info_semantic.json"], [assets / "mesh_semantic.ply"]
    if replica_directory:
        return navmeshes, [mesh.with_name(f"info_{mesh.stem.removeprefix('mesh_')}.json")], [mesh]
    stem = mesh.stem.removesuffix(".basis")
    navmeshes.append(mesh.with_name(f"{stem}.navmesh"))
    descriptors = [mesh.with_suffix(".house"), mesh.with_name(f"{stem}.semantic.txt")]
    semantic_meshes = [mesh.with_name(f"{mesh.stem}_semantic.ply"), mesh.with_name(f"{stem}.semantic.glb")]
    if mesh.name.endswith(_BASIS_SUFFIX):
        # HM3D's names come first, so that an error about a missing file gives them.
        descriptors.reverse()
        semantic_meshes.reverse()
    descriptors.append(mesh.with_name(f"{stem}_semantic.txt"))
    semantic_meshes.append(mesh.with_name(f"{stem}_semantic.ply"))
    return navmeshes, descriptors, [mesh] if _is_instance_mesh(mesh) else semantic_meshes


def _substitute_uncompressed_mesh(mesh: Path) -> Path:
    if mesh.name.endswith(_BASIS_SUFFIX) and not mesh.is_file():
        uncompressed = mesh.with_name(mesh.name.removesuffix(_BASIS_SUFFIX) + ".glb")
        if uncompressed.is_file():
            return uncompressed
    return mesh


def _is_instance_mesh(mesh: Path) -> bool:
    """Return whether Habitat, given `mesh` to render, rotates it by `Z_UP` after the stage's own rotation."""
    return mesh.name.endswith(_INSTANCE_MESH_SUFFIX)


def _compute_render_transform(mesh: Path, stage_frame: np.ndarray) -> np.ndarray:
    # Habitat rotates an instance mesh twice in a Z-up stage, which no longer fits the scene's navmesh.
    if _is_instance_mesh(mesh) and not np.allclose(stage_frame, Z_UP):
        return Z_UP @ stage_frame
    return stage_frame


def _compute_semantic_transform(semantic_mesh: Path, stage: _Stage, source: object) -> np.ndarray:
    has_semantic_frame = stage.semantic_up is not None or stage.semantic_front is not None
    semantic_frame = _build_rotation(stage.semantic_up or (0, 1, 0), stage.semantic_front or (0, 0, -1), source)
    if semantic_mesh.suffix == ".ply":
        # Habitat rotates every semantic PLY by Z_UP. With no frame of its own it applies the stage's too, and then
        # the labels no longer match the colors, so that rotation is omitted.
        return Z_UP @ semantic_frame
    return semantic_frame if has_semantic_frame else _build_rotation(stage.up, stage.front, source)


def _find_dataset_config(path: Path) -> Path | None:
    for directory in path.absolute().parents[:_CONFIG_SEARCH_DEPTH]:
        relative = path.absolute().relative_to(directory)
        for config in sorted(directory.glob("*.scene_dataset_config.json")):
            for pattern in read_json(config, _Dataset).stages.paths.get(path.suffix, []):
                if any(
                    fnmatch.fnmatch(str(candidate), str(Path(pattern))) for candidate in (relative, relative.parent)
                ):
                    return config
    return None


def _build_rotation(up: Triple, front: Triple, source: object) -> np.ndarray:
    rows = np.array([np.cross(front, up), up, np.negative(front)], float)
    if not np.allclose(rows @ rows.T, np.eye(3), atol=1e-3):
        raise InputError(f"{source}: `up` {up} and `front` {front} must be unit vectors at right angles.")
    return rows


def describe_frame(frame: np.ndarray, prefix: str = "") -> dict[str, list[float]]:
    """Return a stage config's `up` and `front`, with `prefix` on both keys, for a rotation [3, 3]."""
    # Subtracting from zero avoids -0.0.
    return {f"{prefix}up": frame[1].tolist(), f"{prefix}front": (0 - frame[2]).tolist()}


def describe_semantic_frame(files: SceneFiles) -> dict[str, list[float]]:
    """Return the `semantic_up` and `semantic_front` with which a stage config reproduces `files.semantic_to_world`."""
    is_ply = files.semantic_mesh.suffix == ".ply"
    return describe_frame(Z_UP.T @ files.semantic_to_world if is_ply else files.semantic_to_world, "semantic_")


def build_stage_config(mesh: Path, to_world: np.ndarray, directory: Path) -> bytes:
    """Return the content of a `.stage_config.json` in `directory` that loads `mesh` with the rotation `to_world`."""
    frame = Z_UP.T @ to_world if _is_instance_mesh(mesh) else to_world
    stage = {"render_asset": os.path.relpath(mesh, directory), **describe_frame(frame), "shader_type": "flat"}
    return msgspec.json.format(msgspec.json.encode(stage))
