"""`wayfare bake`."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import orjson
import tyro

from wayfare.errors import InputError
from wayfare.sim import NavMesh, NavMeshSettings, Scene
from wayfare.sim.scene_cache import get_embedded_baker
from wayfare.sim.scenes.layout import SceneFiles, build_stage_config, find_scene_files, get_navmesh_path
from wayfare.sim.scenes.navmesh_provenance import find_stale_navmeshes, record_navmesh_provenance
from wayfare.utils.files import read_json, write_atomically
from wayfare.utils.output_directory import write_json
from wayfare.utils.terminal import escape_line


@dataclass(frozen=True)
class Config:
    """Bake a navmesh from a triangle mesh, as a `.navmesh` that Habitat also loads."""

    mesh: tyro.conf.Positional[Path]
    """A .glb, .gltf, .ply, .obj, .stl or .off file, in metres."""
    out: Path | None = None
    """By default X.navmesh beside the mesh, or for another body a name such as X.r18h88.navmesh."""
    up: Literal["y", "z"] | None = None
    """The mesh's up axis. By default from its stage or dataset config, or else from its geometry if that is clear."""
    overwrite: bool = False
    """Replace the output if it exists."""
    settings: Annotated[NavMeshSettings, tyro.conf.arg(name="")] = field(default_factory=NavMeshSettings)


def run(config: Config) -> None:
    from wayfare.sim.bake.up_axis import decide_orientation, get_stage_config_path  # Imports SciPy, which is slow.

    path = config.mesh.expanduser()
    files = find_scene_files(path)
    settings = config.settings
    default_output = get_navmesh_path(files.navmesh, settings.agent_radius, settings.agent_height)
    output = config.out.expanduser() if config.out else default_output
    if output.is_dir() or output.resolve() == files.mesh.resolve():
        raise InputError(f"--out {output} is a directory or the mesh itself. Name a `.navmesh` file.")
    if output.exists() and not config.overwrite:
        is_stale = output in find_stale_navmeshes(files)
        state = f"was baked before {files.mesh} changed" if is_stale else "exists"
        raise InputError(f"{output} {state}. Pass --overwrite to replace it, or choose another --out.")
    orientation = decide_orientation(path, config.up, settings)
    print(escape_line(f"{files.mesh}: {orientation.describe_axis()}"))
    stage_configs = _list_stage_configs(files, orientation.files, get_stage_config_path(path), output)
    for stage_config in stage_configs:
        if stage_config.exists() and not config.overwrite:
            raise InputError(
                f"{stage_config} does not give this mesh the {orientation.describe_axis()}. Correct it, or pass "
                "--overwrite."
            )

    content = get_embedded_baker().bake(Scene(orientation.files), settings)
    output.parent.mkdir(parents=True, exist_ok=True)
    # The configs come first, so that an interruption never leaves an upright navmesh under a mesh on its side.
    for stage_config in stage_configs:
        existing = read_json(stage_config, dict[str, Any]) if stage_config.exists() else {}
        stage = orjson.loads(build_stage_config(files.mesh, orientation.files.to_world, stage_config.parent))
        write_json(stage_config, existing | stage)
        print(escape_line(f"{stage_config}: tells Wayfare and Habitat which way is up"))
    write_atomically(output, content)
    record_navmesh_provenance([output], orientation.files)
    areas = NavMesh(content).island_areas
    print(escape_line(f"{output}: {areas.sum():.1f} m² in {len(areas)} islands, the largest {areas.max():.1f} m²"))
    for navmesh in find_stale_navmeshes(find_scene_files(path)):
        print(escape_line(f"{navmesh} was baked before the mesh changed. Bake it again, or delete it."))


def _list_stage_configs(files: SceneFiles, upright: SceneFiles, own_config: Path, output: Path) -> list[Path]:
    """Return the stage configs to write, without which later commands would load the mesh with another up axis."""
    if np.allclose(upright.to_world, files.to_world):
        return []
    configs = []
    # Commands look beside the mesh. If its directory is read-only, the config beside the output is the scene.
    if os.access(own_config.parent, os.W_OK):
        configs.append(own_config)
    output_config = output.with_name(own_config.name)
    if output_config.resolve() != own_config.resolve():
        is_current = output_config.is_file() and np.allclose(find_scene_files(output_config).to_world, upright.to_world)
        if not is_current:
            configs.append(output_config)
    return configs
