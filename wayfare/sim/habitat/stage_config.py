"""Writes the stage config from which habitat-sim loads a scene."""

import os
from pathlib import Path

import msgspec
import numpy as np

from wayfare.sim.scenes import hm3d
from wayfare.sim.scenes.hm3d_annotations import format_annotations, read_annotations
from wayfare.sim.scenes.layout import Z_UP, SceneFiles, build_stage_config, describe_frame, describe_semantic_frame
from wayfare.utils.files import compute_digest, compute_file_digest


def write_stage_config(files: SceneFiles, output_directory: Path, *, has_semantic_sensor: bool = False) -> str:
    """Write a stage config with which Habitat loads the scene as Wayfare does, and return its path."""

    def get_relative_path(path: Path) -> str:
        # Only the parent is resolved: the file may be a symlink, and Habitat selects its importer by file name.
        return os.path.relpath(path.parent.resolve() / path.name, output_directory)

    stage = msgspec.json.decode(build_stage_config(files.mesh, files.to_world, output_directory))
    if files.mesh.suffix == ".ply" and not np.allclose(files.to_world, np.eye(3)):
        # Habitat ignores the frame of a plain PLY. It applies that of an instance mesh, followed by Z_UP.
        stage |= describe_frame(Z_UP.T @ files.to_world)
        stage |= {"render_asset_type": "semantic", "collision_asset_type": "semantic"}
    stage["render_asset"] = get_relative_path(files.mesh)
    if files.semantic_mesh.is_file():
        # Habitat reads ids from a render asset that has them, and cannot load one file in two roles.
        if files.semantic_mesh != files.mesh:
            stage |= describe_semantic_frame(files)
            stage["semantic_asset"] = get_relative_path(files.semantic_mesh)
        if files.house.is_file():
            stage["semantic_descriptor_filename"] = get_relative_path(files.house)
        if has_semantic_sensor and hm3d.has_color_semantics(files):
            # Habitat would number the colors itself if it could not parse the descriptor.
            hm3d.require_descriptor(files)
            descriptor = output_directory / f"{compute_file_digest(files.house)}.semantic.txt"
            descriptor.write_text(format_annotations(read_annotations(files.house)), encoding="utf-8")
            stage["semantic_descriptor_filename"] = descriptor.name
            stage["has_semantic_textures"] = hm3d.uses_semantic_textures(files)
    content = msgspec.json.encode(stage)
    path = output_directory / f"{compute_digest(content)}.stage_config.json"
    path.write_bytes(content)
    return str(path)
