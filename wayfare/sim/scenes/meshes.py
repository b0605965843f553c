"""Reads a mesh file of any supported format into surfaces in the world frame."""

import functools
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.scenes.external_files import find_external_file
from wayfare.sim.scenes.gltf import list_gltf_references, read_glb, read_gltf
from wayfare.sim.scenes.mtl import parse_mtl
from wayfare.sim.scenes.obj import find_material_libraries, list_obj_references, read_obj
from wayfare.sim.scenes.off import read_off
from wayfare.sim.scenes.ply import read_ply, read_semantic_ply
from wayfare.sim.scenes.ply_elements import MAX_HEADER_BYTES, list_ply_references
from wayfare.sim.scenes.polygons import BYTE_ORDER_MARKS, normalize_text
from wayfare.sim.scenes.surfaces import Surface, check_surfaces
from wayfare.utils.files import compute_digest, compute_file_digest, read_bytes
from wayfare.utils.fingerprints import hash_file

_Reader = Callable[[bytes, Path], list[Surface]]


def _read_stl(content: bytes, path: Path) -> list[Surface]:
    import trimesh  # Takes half a second, which most runs never need.

    triangle_count = int.from_bytes(content[80:84], "little")
    if len(content) != 84 + 50 * triangle_count:
        if content.startswith(BYTE_ORDER_MARKS):
            content = normalize_text(content)
        if b"endsolid" not in content.lower().rpartition(b"endfacet")[2]:
            raise ValueError("it is truncated: it has neither `endsolid` nor the size that a binary header declares")
        # For a name that is not UTF-8, trimesh needs an optional package.
        content = content.decode("ascii", errors="ignore").encode()
    try:
        scene = trimesh.load_scene(io.BytesIO(content), "stl", process=False)
    except Exception as error:  # trimesh has no error type of its own for a bad file.
        raise ValueError(repr(error)) from None
    meshes = [mesh for mesh in scene.geometry.values() if isinstance(mesh, trimesh.Trimesh) and len(mesh.faces)]
    return [Surface(vertices=np.asarray(mesh.vertices), faces=np.asarray(mesh.faces)) for mesh in meshes]


_READERS: dict[str, _Reader] = {
    ".glb": read_glb,
    ".gltf": read_gltf,
    ".ply": read_ply,
    ".obj": read_obj,
    ".stl": _read_stl,
    ".off": read_off,
}
MESH_SUFFIXES = tuple(_READERS)


def hash_mesh(path: Path, to_world: np.ndarray) -> str:
    """Return a hash of a mesh's content, of its external files, and of its [3, 3] transform to the world frame."""
    mesh_hash = _hash_main_file(path, to_world)
    external_files = _find_external_files(path, mesh_hash)
    if not external_files:
        return mesh_hash
    hashes = [hash_file(item) if item else "missing" for item in external_files.values()]
    return compute_digest(mesh_hash.encode(), *(item.encode() for item in hashes))


def list_external_files(path: Path, to_world: np.ndarray) -> dict[str, Path | None]:
    """Return the buffers, images and material libraries that a mesh refers to.

    Args:
        path: The mesh file.
        to_world: Its [3, 3] transform, so that the work is shared with `hash_mesh`.

    Returns:
        Each file's path, or None if it is missing, by its name relative to the mesh. A corrupt mesh has none.
    """
    return _find_external_files(path, _hash_main_file(path, to_world))


def read_mesh(content: bytes, path: Path, to_world: np.ndarray) -> list[Surface]:
    """Read a mesh with its materials. No image is decoded.

    Args:
        content: The file's content.
        path: Its path. The suffix gives the format, and external files are relative to it.
        to_world: The [3, 3] transform from the file's frame to the world frame.

    Returns:
        Surfaces in the world frame that have passed `check_surfaces`.

    Raises:
        InputError: If the file is invalid, is in an unsupported format or exceeds a limit.
    """
    if path.suffix.lower() not in _READERS:
        raise InputError(f"{path} has an unsupported mesh format. Expected one of {', '.join(MESH_SUFFIXES)}.")
    return _read_surfaces(_READERS[path.suffix.lower()], content, path, to_world)


def read_semantic_mesh(content: bytes, path: Path, to_world: np.ndarray) -> list[Surface]:
    """Like `read_mesh`, for a `_semantic.ply` whose faces or vertices have an `object_id`."""
    if path.suffix.lower() != ".ply":
        raise InputError(f"{path}: the embedded backend reads instance ids from a `_semantic.ply` only.")
    return _read_surfaces(read_semantic_ply, content, path, to_world)


# Numbers that are not finite are refused by name afterwards.
@np.errstate(all="ignore")
def _read_surfaces(reader: _Reader, content: bytes, path: Path, to_world: np.ndarray) -> list[Surface]:
    try:
        surfaces = reader(content, path)
    except InputError:
        raise
    except ValueError as error:
        file_format = path.suffix[1:].upper()
        raise InputError(f"{path} cannot be read as {file_format}: {error}. Download or export it again.") from None
    # One at a time, so that the untransformed vertices are freed.
    for index, surface in enumerate(surfaces):
        surfaces[index] = surface.apply_transform(to_world)
    check_surfaces(surfaces, path)
    return surfaces


def _hash_main_file(path: Path, to_world: np.ndarray) -> str:
    # Adding zero turns -0.0 into 0.0.
    return compute_file_digest(path, (to_world + 0.0).tobytes())


def _find_external_files(path: Path, mesh_hash: str) -> dict[str, Path | None]:
    references = _list_references(path, mesh_hash)
    if path.suffix.lower() != ".obj":
        return {reference: find_external_file(reference, path) for reference in references}
    files: dict[str, Path | None] = {}
    for reference in references:
        for name, library in find_material_libraries(reference, path).items():
            files[name] = library
            if library is None:
                continue
            for material in parse_mtl(read_bytes(library)).values():
                if texture := material.texture_reference:
                    referrer = material.select_referrer(library, path)
                    directory = Path(name.replace("\\", "/")).parent if referrer == library else Path()
                    files[str(directory / texture)] = find_external_file(texture, referrer)
    return files


@functools.lru_cache(1 << 12)
def _list_references(path: Path, mesh_hash: str) -> tuple[str, ...]:
    """Return the names of the files that a mesh refers to directly. `mesh_hash` is only the cache key."""
    try:
        match path.suffix.lower():
            case ".glb" | ".gltf":
                return tuple(list_gltf_references(path))
            case ".obj":
                return tuple(list_obj_references(read_bytes(path)))
            case ".ply":
                with path.open("rb") as stream:
                    return tuple(list_ply_references(stream.read(MAX_HEADER_BYTES)))
    except ValueError:
        pass  # Reading the mesh reports what is wrong with it.
    return ()
