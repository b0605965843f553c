"""Generates a data directory, with scenes processed in parallel."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import joblib

from wayfare.data.generation import output
from wayfare.data.generation.config import SPLITS, TASKS, GenerateConfig
from wayfare.data.generation.linked_scenes import fingerprint_scene, verify_unrecorded_scene
from wayfare.data.generation.scene_job import build_file_header, build_generation_metadata, generate_scene
from wayfare.data.generation.scene_specs import SceneSpec, plan_scenes, write_dataset_config
from wayfare.errors import InputError
from wayfare.sim.bake.up_axis import Orientation, decide_orientation
from wayfare.sim.scenes.layout import find_scene_files
from wayfare.utils.files import convert_json
from wayfare.utils.output_directory import FINGERPRINTS, write_json
from wayfare.utils.progress import ProgressBar
from wayfare.utils.signals import initialize_child

_MIN_SCENES_PER_WORKER = 3
"""Starting a process takes about as long as generating a house, so small jobs use fewer workers."""
_MAX_NAMES_SHOWN = 3
_TRANSIENT_FIELDS = ("reused_scene_count", "up_axes")
"""Fields of `GenerationReport` that describe one call and are not stored."""


@dataclass(frozen=True, kw_only=True)
class GenerationReport:
    """A summary of a generated data directory."""

    scenes: dict[str, list[str]]
    """Scene names by split."""
    episodes: dict[str, dict[str, int]]
    """Episode counts by task and split. Empty splits are omitted."""
    dropped: dict[str, float]
    """By task, the fraction of candidate episodes that were discarded because the expert failed."""
    notes: list[str]
    """Explanations of requested outputs that could not be generated."""
    reused_scene_count: int = field(default=0, compare=False)
    """The number of scenes that an earlier call had completed."""
    up_axes: dict[str, str] = field(default_factory=dict, compare=False)
    """By name of each user-provided scene, its up axis and how that was determined."""


def generate(config: GenerateConfig) -> GenerationReport:
    """Generate a data directory, or resume or reuse one that has the same settings and scenes.

    Args:
        config: What to generate, and where.

    Returns:
        The directory's scenes and episode counts.

    Raises:
        InputError: If a scene cannot be used, no episode can be generated, or the directory was started with other
            settings or scene files and `config.overwrite` is not set.
    """
    config = replace(
        config,
        out=Path(config.out).expanduser().absolute(),
        tasks=tuple(task for task in TASKS if task in config.tasks),
        splits=tuple(split for split in SPLITS if split in config.splits),
    )
    config = replace(config, tasks=output.resolve_tasks(config))
    data_directory = config.out
    specs = plan_scenes(config)
    request = build_generation_metadata(config) | {
        "houses": config.house_count,
        "scenes": sorted(str(spec.source) for spec in specs if spec.source),
        "up": config.up,
        "episodes": config.episodes,
        "tasks": list(config.tasks),
        "splits": list(config.splits),
    }
    user_meshes = {spec.name: spec.source for spec in specs if spec.source}
    # Determined before anything is deleted, so that an invalid mesh causes no data loss.
    orientations = _decide_orientations(user_meshes, config) if config.overwrite else {}
    fingerprint: dict[str, str] = {}
    for name, source in user_meshes.items():
        fingerprint |= fingerprint_scene(name, source)
    with output.lock_data_directory(
        data_directory,
        request,
        fingerprint=fingerprint or None,
        overwrite=config.overwrite,
        inputs=user_meshes.values(),
    ) as manifest:
        is_finished = "report" in manifest
        pending = (
            []
            if is_finished
            else [spec for spec in specs if output.read_scene_counts(data_directory, spec.name) is None]
        )
        pending_names = {spec.name for spec in pending}
        orientations |= _verify_reused_scenes(
            [spec for spec in specs if spec.name not in pending_names], data_directory
        )
        if is_finished:
            report = convert_json(manifest["report"], GenerationReport, data_directory / output.MANIFEST_FILE)
        else:
            undecided = {name: source for name, source in user_meshes.items() if name not in orientations}
            orientations |= _decide_orientations(undecided, config)
            if user_meshes:
                pending = [replace(spec, source_files=orientations[spec.name].files) for spec in pending]
            else:
                write_dataset_config(data_directory)
            _generate_scenes(pending, config)
            report = _merge_splits(specs, config)
            stored_report = {name: value for name, value in asdict(report).items() if name not in _TRANSIENT_FIELDS}
            write_json(data_directory / output.MANIFEST_FILE, request | {"report": stored_report})
        output.remove_temporary_files(data_directory)
    up_axes = {name: orientations[name].describe_axis() for name in sorted(orientations)}
    return replace(report, reused_scene_count=len(specs) - len(pending), up_axes=up_axes)


def _decide_orientations(sources: dict[str, Path], config: GenerateConfig) -> dict[str, Orientation]:
    """Determine each mesh's up axis. This precedes generation, because setting `up` changes the request."""
    orientations = {}
    with ProgressBar("up axes", len(sources), bool(sources) and not config.quiet) as progress:
        for name, source in sources.items():
            orientations[name] = decide_orientation(source, config.up)
            progress.advance()
    return orientations


def _verify_reused_scenes(specs: Sequence[SceneSpec], data_directory: Path) -> dict[str, Orientation]:
    """Verify the user-provided scenes among completed `specs`, and return their orientations by name."""
    orientations = {}
    for spec in specs:
        if spec.source:
            try:
                verify_unrecorded_scene(spec.source, spec.get_mesh_path(data_directory))
            except InputError:
                # The directory had no fingerprint, and has just adopted that of the changed mesh.
                (data_directory / FINGERPRINTS).unlink(missing_ok=True)
                raise
            orientations[spec.name] = Orientation(
                files=find_scene_files(spec.get_mesh_path(data_directory)), reason="the earlier run"
            )
    return orientations


def _generate_scenes(specs: Sequence[SceneSpec], config: GenerateConfig) -> None:
    with ProgressBar("scenes", len(specs), not config.quiet) as progress:
        # The first scene runs in this process, which compiles the kernels into the workers' shared cache.
        for spec in specs[:1]:
            generate_scene(spec, config)
            progress.advance()
        worker_count = max(1, min(config.workers or joblib.cpu_count(), (len(specs) - 1) // _MIN_SCENES_PER_WORKER))
        # loky workers do not re-run the caller's script, and joblib kills them on KeyboardInterrupt.
        options = {"initializer": initialize_child, "initargs": (os.getpid(),)} if worker_count > 1 else {}
        parallel = joblib.Parallel(worker_count, "loky", return_as="generator_unordered", batch_size=1, **options)
        for _ in parallel(joblib.delayed(generate_scene)(spec, config) for spec in specs[1:]):
            progress.advance()


def _merge_splits(specs: Sequence[SceneSpec], config: GenerateConfig) -> GenerationReport:
    """Merge the scenes' shards into each split's files, and build the report."""
    sizes: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    candidate_counts: Counter[str] = Counter()
    dropped_counts: Counter[str] = Counter()
    scenes_by_note = defaultdict(list)
    for spec in specs:
        scene_counts = output.read_scene_counts(config.out, spec.name)
        assert scene_counts is not None
        for task, split, episode_count, route_count, dropped_count in scene_counts["counts"]:
            if episode_count:
                sizes[task, split][spec.name] = episode_count
            candidate_counts[task] += route_count + dropped_count
            dropped_counts[task] += dropped_count
        for note in dict.fromkeys(scene_counts["notes"]):
            scenes_by_note[note].append(spec.name)
    notes = [f"{note}: {_format_names(names)}." for note, names in scenes_by_note.items()]
    if not sizes:
        raise InputError(" ".join(["No episode could be generated.", *notes, "Try other tasks or scenes."]))
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for task, split in ((task, split) for task in config.tasks for split in config.splits if (task, split) in sizes):
        output.merge_shards(config.out, list(sizes[task, split]), task, split, build_file_header(config, task))
        counts[task][split] = sum(sizes[task, split].values())
    for task in counts:
        output.merge_boxes(config.out, sorted({name for split in counts[task] for name in sizes[task, split]}), task)
    scenes: dict[str, list[str]] = {
        split_name: [spec.name for spec in specs if split_name in spec.splits] for split_name in config.splits
    }
    empty_splits = [split for split, names in scenes.items() if not names]
    if empty_splits:
        notes.append(
            f"The one scene is val_unseen's, so there is no {' or '.join(empty_splits)}. "
            "For those, give two scenes or more, or leave val_unseen out of the splits."
        )
    dropped_fractions = {task: dropped_counts[task] / candidate_counts[task] for task in counts}
    return GenerationReport(scenes=scenes, episodes=dict(counts), dropped=dropped_fractions, notes=notes)


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_NAMES_SHOWN
    return ", ".join(names[:_MAX_NAMES_SHOWN]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
