"""Names the scenes of a data directory, assigns them to splits, and writes their files."""

from dataclasses import dataclass
from pathlib import Path

import orjson

from wayfare.data.generation.config import MAX_TOTAL_EPISODES, GenerateConfig
from wayfare.data.generation.linked_scenes import link_scene
from wayfare.data.houses import SCENE_DATASET_CONFIG, write_house
from wayfare.errors import InputError
from wayfare.sim.scene_cache import SceneCache
from wayfare.sim.scenes.layout import SceneFiles, find_scene_files, get_navmesh_path, get_scene_name
from wayfare.sim.simulator import EmbodimentConfig
from wayfare.tasks import PRESETS
from wayfare.tasks.layouts import SUMMARY_DIRECTORY
from wayfare.utils.files import compute_digest, write_atomically

_MESH_SUFFIXES = (".glb", ".ply", ".obj", ".stl", ".off", ".gltf")
"""In order of preference, for a scan that has meshes in several formats."""
_GENERATED_COLLECTION = "mp3d"
_USER_COLLECTION = "own"
_DATASET_CONFIG = "mp3d.scene_dataset_config.json"


@dataclass(frozen=True, kw_only=True)
class SceneSpec:
    """One scene of the data directory."""

    name: str
    index: int
    """Its index among the scenes of its splits, which determines its episode ids."""
    splits: tuple[str, ...]
    source: Path | None = None
    """The user's mesh, or None for a generated house."""
    source_files: SceneFiles | None = None
    """The files of `source`, once its up axis has been decided."""

    @property
    def scene_id(self) -> str:
        """The mesh's path under `scene_datasets`."""
        if self.source:
            return f"{_USER_COLLECTION}/{self.name}/{self.name}{self.source.suffix}"
        return f"{_GENERATED_COLLECTION}/{self.name}/{self.name}.glb"

    def get_mesh_path(self, data_directory: Path) -> Path:
        return data_directory / "scene_datasets" / self.scene_id

    def get_summary_directory(self, data_directory: Path) -> Path:
        return data_directory / SUMMARY_DIRECTORY / self.name


def derive_seed(*names: object) -> int:
    """Derive a seed deterministically from the string forms of `names`."""
    return int(compute_digest(*(str(name).encode() for name in names))[:15], 16)


def plan_scenes(config: GenerateConfig) -> list[SceneSpec]:
    """Return the directory's scenes, with the training scenes first.

    A house is generated from its name, which includes "seen" or "unseen". A house that is in train in one directory
    therefore cannot be in val_unseen in another.
    """
    meshes = _find_meshes(config)
    scene_count = len(meshes) or config.house_count
    seen_count = scene_count - config.count_unseen_scenes(scene_count)
    specs = []
    for index in range(scene_count):
        group, group_index = ("seen", index) if index < seen_count else ("unseen", index - seen_count)
        source = meshes[index] if meshes else None
        name = get_scene_name(source) if source else f"house{config.seed}_{group}_{group_index:04}"
        splits = tuple(split for split in config.splits if (split == "val_unseen") == (group == "unseen"))
        specs.append(SceneSpec(name=name, index=group_index, splits=tuple(dict.fromkeys(splits)), source=source))
    return specs


def _find_meshes(config: GenerateConfig) -> list[Path]:
    """Return the user's meshes, shuffled deterministically by the seed and their names."""
    by_name: dict[str, Path] = {}
    data_directory = Path(config.out).expanduser().resolve()
    for scene_path in config.scenes:
        path = Path(scene_path).expanduser().absolute()
        if not path.exists():
            raise InputError(f"{path} does not exist. scenes must be mesh files or directories of them.")
        meshes = _list_meshes(path, data_directory) if path.is_dir() else [path]
        if not meshes or meshes[0].suffix.lower() not in _MESH_SUFFIXES or not get_scene_name(meshes[0]):
            raise InputError(f"{path} is not a mesh and contains none. scenes accepts: {', '.join(_MESH_SUFFIXES)}.")
        for mesh in meshes:
            other = by_name.setdefault(get_scene_name(mesh), mesh)
            if not other.samefile(mesh):
                raise InputError(
                    f"{other} and {mesh} are both scene {get_scene_name(mesh)}. Rename one, or leave it out."
                )
    if len(by_name) * config.episodes > MAX_TOTAL_EPISODES:
        raise InputError(
            f"scenes x episodes is {len(by_name):,} x {config.episodes:,}, over the limit of {MAX_TOTAL_EPISODES:,}. "
            "Reduce episodes."
        )
    return [by_name[name] for name in sorted(by_name, key=lambda name: derive_seed(config.seed, name))]


def _list_meshes(directory: Path, data_directory: Path) -> list[Path]:
    meshes: dict[tuple[Path, str], Path] = {}
    # Scan directories are often symlinks, which `rglob` does not follow.
    files = sorted({*directory.rglob("*"), *directory.glob("*/*")}, key=lambda path: (len(path.name), path))
    for suffix in _MESH_SUFFIXES:
        for path in files:
            is_scene = path.suffix.lower() == suffix and not path.stem.endswith("semantic") and get_scene_name(path)
            if is_scene and path.is_file() and not path.parent.resolve().is_relative_to(data_directory):
                meshes.setdefault((path.parent, get_scene_name(path)), path)
    return list(meshes.values())


def write_dataset_config(data_directory: Path) -> None:
    """Write Habitat's scene dataset config for the generated houses."""
    directory = data_directory / "scene_datasets" / _GENERATED_COLLECTION
    directory.mkdir(parents=True, exist_ok=True)
    content = orjson.dumps(SCENE_DATASET_CONFIG, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    write_atomically(directory / _DATASET_CONFIG, content)


def write_scene_files(spec: SceneSpec, config: GenerateConfig) -> None:
    """Write or link a scene's files, with a navmesh for every task's body, so that runs need not bake one."""
    mesh = spec.get_mesh_path(config.out)
    sizes = {
        (body.radius, body.height) for body in (EmbodimentConfig(), *(PRESETS[task].body for task in config.tasks))
    }
    bodies = [EmbodimentConfig(radius=radius, height=height) for radius, height in sorted(sizes)]
    if spec.source:
        link_scene(spec.source, spec.source_files or find_scene_files(spec.source), mesh, bodies)
        return
    if not mesh.is_file():
        write_house(derive_seed(spec.name), spec.name, mesh.parent, spec.get_summary_directory(config.out))
    for body in bodies:
        navmesh = get_navmesh_path(mesh.with_suffix(".navmesh"), body.radius, body.height)
        if not navmesh.is_file():
            write_atomically(navmesh, SceneCache(body).get_navmesh(mesh).content)


def list_scene_outputs(names: list[str], *, is_own: bool) -> list[str]:
    """Return the paths, relative to the data directory, that `write_scene_files` and the summaries fill for some
    scenes.
    """
    collection = f"scene_datasets/{_USER_COLLECTION if is_own else _GENERATED_COLLECTION}"
    paths = [f"{directory}/{name}" for name in names for directory in (collection, SUMMARY_DIRECTORY)]
    return paths if is_own else [*paths, f"{collection}/{_DATASET_CONFIG}"]
