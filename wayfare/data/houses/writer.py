"""Writes a house in Matterport3D's Habitat layout, with a VL-LN scene summary."""

from pathlib import Path

import numpy as np
import orjson

from wayfare.data.houses.annotations import build_object_dict, build_region_dict, encode_house
from wayfare.data.houses.house import generate_house
from wayfare.data.houses.lighting import bake_light
from wayfare.data.houses.mesh import assemble_mesh, to_world
from wayfare.data.houses.mesh_files import encode_glb, encode_semantic_ply
from wayfare.errors import InputError
from wayfare.sim.bake import bake
from wayfare.sim.navmesh.format import NavMeshSettings
from wayfare.utils.files import write_atomically
from wayfare.utils.versioning import Payload

GENERATOR_VERSION = 1
"""Increment this whenever the house generated from a seed changes."""

_STEM = "%%CONFIG_NAME_AS_ASSET_FILENAME%%"
SCENE_DATASET_CONFIG: Payload = {
    "stages": {
        "paths": {".glb": ["*/*.glb"]},
        "default_attributes": {
            "shader_type": "flat",
            "up": [0, 0, 1],
            "front": [0, 1, 0],
            "origin": [0, 0, 0],
            "semantic_up": [0, 1, 0],
            "semantic_front": [0, 0, -1],
            "nav_asset": f"{_STEM}.navmesh",
            "semantic_asset": f"{_STEM}_semantic.ply",
            "semantic_descriptor_filename": f"{_STEM}.house",
        },
    }
}
"""The `*.scene_dataset_config.json` that aligns the semantic and render meshes in Habitat.

It belongs in the parent of the houses' directories.
"""


def write_house(seed: int, name: str, scene_folder: Path, summary_folder: Path) -> None:
    """Generate a house and write its files. Directories are created, and existing files are replaced.

    Args:
        seed: Determines the house.
        name: The stem of the scene's file names.
        scene_folder: Receives `{name}.glb`, `{name}.house`, `{name}_semantic.ply` and `{name}.navmesh`. The navmesh is
            for Habitat's default agent.
        summary_folder: Receives `object_dict.json` and `region_dict.json`.

    Raises:
        InputError: If a file cannot be written.
    """
    house = generate_house(seed)
    mesh = assemble_mesh(house)
    world_vertices = to_world(mesh.shape.vertices).astype(np.float32)
    files = {
        summary_folder / "object_dict.json": orjson.dumps(build_object_dict(house)),
        summary_folder / "region_dict.json": orjson.dumps(build_region_dict(house)),
        scene_folder / f"{name}.house": encode_house(house, name),
        scene_folder / f"{name}_semantic.ply": encode_semantic_ply(mesh),
        scene_folder / f"{name}.navmesh": bake(world_vertices, mesh.shape.faces, NavMeshSettings()),
        # The mesh is written last, so that its existence marks the house as complete.
        scene_folder / f"{name}.glb": encode_glb(mesh, bake_light(house, mesh)),
    }
    for path, content in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        except OSError as error:
            raise InputError(
                f"{path} cannot be written: {error.strerror}. Fix the cause, or choose another directory."
            ) from None
