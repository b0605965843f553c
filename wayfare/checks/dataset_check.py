"""Lists the tasks and splits that a data directory can run, and the files that it lacks."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wayfare.checks.findings import Finding
from wayfare.envs import open_environment
from wayfare.errors import InputError
from wayfare.npc import Oracle, OracleConfig
from wayfare.sim import NavMesh
from wayfare.sim.scenes.hm3d_annotations import is_hm3d_descriptor
from wayfare.sim.scenes.layout import find_scene_files
from wayfare.tasks import PRESETS, Dataset, Task, load_dataset
from wayfare.tasks.layouts import LAYOUTS, list_splits

_GLB_HEADER = struct.Struct("<4s4xI")
_SUMMARY_FILES = ("object_dict.json", "region_dict.json")


def check_data(data: Path, task: str | None = None, split: str | None = None) -> Iterator[Finding]:
    """Yield findings for every preset and split in `data`, or for one of either."""
    if not data.is_dir():
        raise InputError(f"data={data} is not a directory. Give the one that holds `datasets` and `scene_datasets`.")
    if task and task not in PRESETS:
        raise InputError(f"There is no preset {task!r}. Choose from: {', '.join(PRESETS)}.")
    presets_by_dataset: dict[str, list[Task]] = defaultdict(list)
    for preset in [PRESETS[task]] if task else PRESETS.values():
        presets_by_dataset[preset.dataset].append(preset)
    has_episodes = False
    for name, presets in presets_by_dataset.items():
        subject = ", ".join(preset.name for preset in presets)
        splits = [split_name for split_name in list_splits(data, LAYOUTS[name]) if split in (None, split_name)]
        if not splits:
            expected = (
                LAYOUTS[name].patterns[0].format(split=split or "SPLIT", role="guide") + LAYOUTS[name].suffixes[0]
            )
            yield Finding("note", subject, f"no episodes. Download them to {data / expected}")
        for split_name in splits:
            has_episodes = True
            yield from _check_split(f"{subject} {split_name}", replace(presets[0], languages=()), data, split_name)
    if not has_episodes:
        yield Finding("fault", str(data), "has no episodes. Give another directory, or run `wayfare generate`.")


def _check_split(subject: str, task: Task, data: Path, split: str) -> Iterator[Finding]:
    try:
        dataset = load_dataset(task, data, split)
    except InputError as error:
        yield Finding("fault", subject, str(error))
        return
    errors, optional = _check_graph_files(task, dataset) if task.on_graph else _check_scene_files(dataset)
    errors += _check_summaries(dataset)
    scene_count = len(dataset.scene_paths)
    size = f"{len(dataset.episodes):,} episodes in {scene_count} {'scenes' if scene_count > 1 else 'scene'}"
    if errors:
        yield Finding(
            "fault", subject, _format_list(f"incomplete, {size}. Add these, or pick others with --scenes:", errors)
        )
    else:
        yield Finding("ok", subject, f"complete, {size}")
    if task.dtw and dataset.episodes[0].goals and not dataset.episodes[0].truth:
        stem = dataset.files[0].name.partition(".")[0]
        optional["nDTW and `replay` need"].append(dataset.files[0].with_name(f"{stem}_gt.json.gz"))
    for purpose, paths in optional.items():
        yield Finding("note", subject, _format_list(f"{purpose} these missing files:", paths))


def _format_list(heading: str, lines: Sequence[object]) -> str:
    return "\n  ".join([heading, *map(str, dict.fromkeys(lines))])


def _check_scene_files(dataset: Dataset) -> tuple[list[str], dict[str, list[Path]]]:
    """Return the errors that prevent a run with cameras, and the missing optional files by purpose."""
    errors = []
    optional = defaultdict(list)
    for path in sorted(dataset.scene_paths.values()):
        try:
            files = find_scene_files(path)
            if not files.mesh.is_file():
                errors.append(f"{files.mesh}" + (" (only cameras need it)" if files.navmesh.is_file() else ""))
            elif files.mesh.suffix == ".glb" and not _is_complete_glb(files.mesh):
                errors.append(f"{files.mesh} is truncated or is not a .glb. Download it again.")
            if files.navmesh.is_file():
                NavMesh.load(files.navmesh)
            else:
                optional["comparison with published scores needs"].append(files.navmesh)
            if files.house.is_file() and not files.semantic_mesh.is_file():
                optional["the semantic camera needs"].append(files.semantic_mesh)
            elif files.semantic_mesh.suffix == ".glb" and files.semantic_mesh.is_file():
                if not _is_complete_glb(files.semantic_mesh):
                    errors.append(f"{files.semantic_mesh} is truncated or is not a .glb. Download it again.")
                if not (is_hm3d_descriptor(files.house) and files.house.is_file()):
                    optional["the semantic camera needs"].append(files.semantic_mesh.with_suffix(".txt"))
        except (InputError, OSError) as error:
            errors.append(str(error))
    return errors, optional


def _check_graph_files(task: Task, dataset: Dataset) -> tuple[list[str], dict[str, list[Path]]]:
    """Like `_check_scene_files`, for a graph task. Loading the split has already validated the graphs."""
    assert dataset.graphs
    optional = defaultdict(list)
    if dataset.unavailable and dataset.episodes[0].goals:
        optional[f"{', '.join(dataset.unavailable).upper()} need"].append(dataset.graphs.box_file)
    has_features = len(dataset.graphs.features) == 1
    if missing := [path for path in sorted(dataset.scene_paths.values()) if not path.is_file() and not has_features]:
        optional["without a feature file, agents with cameras need"] = missing
    try:
        open_environment(task, dataset, sensors=["features"] if has_features else []).close()
    except InputError as error:
        return [str(error)], optional
    return [], optional


def _is_complete_glb(path: Path) -> bool:
    with path.open("rb") as stream:
        magic, length = _GLB_HEADER.unpack(stream.read(_GLB_HEADER.size).ljust(_GLB_HEADER.size))
    return magic == b"glTF" and length <= path.stat().st_size


def _check_summaries(dataset: Dataset) -> list[str]:
    if not dataset.summary_folders:
        return []
    oracle = Oracle(OracleConfig())
    errors = []
    for scan, directory in dataset.summary_folders.items():
        missing = [str(path) for name in _SUMMARY_FILES if not (path := directory / name).is_file()]
        errors += missing
        try:
            if not missing:
                oracle.check_summary(directory, [episode for episode in dataset.episodes if episode.scan == scan])
        except InputError as error:
            errors.append(str(error))
    oracle.close()
    return errors
