"""`Scene`: the lazily loaded files of one scan."""

from functools import cached_property, partial
from pathlib import Path

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.navmesh.mesh import NavMesh
from wayfare.sim.renderer.model import RenderMesh, load_model
from wayfare.sim.scenes import hm3d
from wayfare.sim.scenes.cache import load_cached_arrays
from wayfare.sim.scenes.hm3d_annotations import is_hm3d_descriptor
from wayfare.sim.scenes.house import HouseAnnotations, read_hm3d_house, read_house
from wayfare.sim.scenes.layout import SceneFiles, find_scene_files, get_scene_name
from wayfare.sim.scenes.meshes import hash_mesh, read_mesh, read_semantic_mesh
from wayfare.sim.scenes.surfaces import Surface, concatenate_surfaces
from wayfare.utils.files import compute_digest, compute_file_digest, read_bytes


class Scene:
    """A scan's mesh, navmesh and annotations, in Habitat's world frame (meters, +Y up)."""

    def __init__(self, files: SceneFiles) -> None:
        self.files = files
        self.name = get_scene_name(files.mesh)

    @classmethod
    def load(cls, path: str | Path, *, dataset_config: str | Path | None = None, mesh: bool = True) -> "Scene":
        """Open a scene and locate its sibling files.

        Args:
            path: A mesh or a `.stage_config.json`.
            dataset_config: A `.scene_dataset_config.json`. Defaults to one in a parent directory that lists `path`.
            mesh: Whether to load the mesh now. If False, it need not exist until the first render.

        Raises:
            InputError: If a config is invalid, or `mesh` is true and the mesh is missing or invalid.
        """
        scene = cls(find_scene_files(Path(path), Path(dataset_config) if dataset_config else None))
        if mesh:
            _ = scene.render_mesh
        return scene

    def __reduce__(self) -> tuple[type, tuple[SceneFiles]]:
        # The receiving process memory-maps the cache itself.
        return Scene, (self.files,)

    @cached_property
    def navmesh(self) -> NavMesh:
        """The navmesh distributed with the scene."""
        return NavMesh.load(self.files.navmesh)

    @cached_property
    def house(self) -> HouseAnnotations:
        """Levels, regions and objects. HM3D's boxes come from its semantic mesh, and are cached on disk."""
        files = self.files
        if not (is_hm3d_descriptor(files.house) and files.semantic_mesh.is_file()):
            return read_house(files.house)
        key = compute_digest(f"boxes {self._hash_color_semantics()}".encode())
        arrays = load_cached_arrays(key, ["boxes"], lambda: {"boxes": hm3d.compute_instance_boxes(files)})
        return read_hm3d_house(files.house, arrays["boxes"])

    @cached_property
    def digest(self) -> str:
        """A hash of the mesh files and the up axis."""
        return hash_mesh(self.files.mesh, self.files.to_world)

    @cached_property
    def render_mesh(self) -> RenderMesh:
        """The render mesh for color and depth."""
        # A bound method would make a reference cycle, and keep a dropped scene's GPU memory until the next collection.
        return load_model(self.digest, self.files.mesh, partial(_read_surfaces, self.files))

    @cached_property
    def semantic_render_mesh(self) -> RenderMesh:
        """The render mesh for instance ids."""
        if not self.files.semantic_mesh.exists():
            raise InputError(f"{self.files.semantic_mesh} is missing. Add it, or remove the semantic sensor.")
        path = self.files.semantic_mesh
        if hm3d.has_color_semantics(self.files):
            key = f"semantic {self._hash_color_semantics()}"
            return load_model(key, path, partial(hm3d.read_semantic_surfaces, self.files))
        to_world = self.files.semantic_to_world
        key = f"semantic {hash_mesh(path, to_world)}"
        return load_model(key, path, lambda: read_semantic_mesh(read_bytes(path), path, to_world))

    def _hash_color_semantics(self) -> str:
        files = self.files
        hm3d.require_descriptor(files)
        mesh_hash = hash_mesh(files.semantic_mesh, files.semantic_to_world)
        return (
            f"{mesh_hash} {compute_file_digest(files.house)} {files.allows_semantic_textures} {hm3d.SEMANTICS_VERSION}"
        )

    def triangles(self) -> tuple[np.ndarray, np.ndarray]:
        """Read the mesh as float32 vertices [V, 3] and faces [F, 3], counter-clockwise seen from the front."""
        return concatenate_surfaces(_read_surfaces(self.files))


def _read_surfaces(files: SceneFiles) -> list[Surface]:
    return read_mesh(read_bytes(files.mesh), files.mesh, files.to_world)
