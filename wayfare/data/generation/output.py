"""Manages a generated data directory: its manifest and lock, per-scene shards, and merging them into splits."""

import contextlib
import glob
import gzip
import itertools
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, TypedDict

import msgspec
import orjson

from wayfare.data.generation.config import CONTINUOUS_TASKS, TASKS, GenerateConfig, Split, TaskName
from wayfare.data.generation.episodes.shard import EpisodeShard
from wayfare.data.generation.scene_specs import list_scene_outputs
from wayfare.errors import InputError
from wayfare.sim.graph import ViewpointGraph
from wayfare.sim.scenes.layout import get_scene_name
from wayfare.tasks import PRESETS
from wayfare.tasks.graph.files import BOX_FILE, CONNECTIVITY_DIRECTORY
from wayfare.tasks.layouts import LAYOUTS
from wayfare.utils.files import read_json, write_atomically
from wayfare.utils.output_directory import FINGERPRINTS, lock_output_directory, remove_stale_drafts
from wayfare.utils.versioning import Payload, read_versioned

MANIFEST_FILE = "generated.json"
"""Stores the request and, once generation is complete, a `report`."""
_SHARDS_DIRECTORY = ".parts"


class SceneCounts(TypedDict):
    """The content of a scene's `tally.json`."""

    counts: list[tuple[str, str, int, int, int]]
    """(task, split, episode count, route count, dropped count)."""
    notes: list[str]


class _Manifest(msgspec.Struct, kw_only=True):
    """The content of `generated.json`. Its `version` is `EPISODES_VERSION`, and a new one needs a migration."""

    generator: str
    house_version: int | None = None
    seed: int
    houses: int
    scenes: list[str]
    up: Literal["y", "z"] | None
    episodes: int
    tasks: list[TaskName]
    splits: list[Split]
    report: Payload | None = None


class _StoredRequest(msgspec.Struct):
    """The keys that determine output paths. They are read from any version, so that overwriting always works."""

    seed: int
    scenes: list[str]
    tasks: list[TaskName]
    splits: list[Split]


@contextlib.contextmanager
def lock_data_directory(
    data_directory: Path,
    request: Payload,
    *,
    fingerprint: dict[str, str] | None = None,
    overwrite: bool = False,
    inputs: Iterable[Path] = (),
) -> Iterator[Payload]:
    """Lock a data directory that is new or has the same settings and inputs, and yield its manifest.

    Args:
        data_directory: The directory to lock.
        request: The settings that determine its content.
        fingerprint: Hashes of the user's scenes, if there are any.
        overwrite: Delete the outputs of the directory's stored request, and start again.
        inputs: Files that must not be deleted.

    Raises:
        InputError: If the directory has other content, or another process is writing to it.
    """
    manifest = data_directory / MANIFEST_FILE
    is_new = overwrite or not manifest.is_file()
    with lock_output_directory(
        manifest,
        request,
        "generated dataset",
        notes=("report",),
        fingerprint=fingerprint,
        count_completed=lambda: (
            1 if is_finished(data_directory) else len(list(data_directory.glob(f"{_SHARDS_DIRECTORY}/*/tally.json")))
        ),
        overwrite=overwrite,
        outputs=_iter_output_patterns(data_directory),
        inputs=inputs,
    ) as stored:
        try:
            yield stored
        except InputError:
            # If the first attempt produced nothing, remove its manifest so that a corrected command is accepted.
            shard_paths = (
                path
                for suffix in ("truths", "episodes")
                for path in data_directory.glob(f"{_SHARDS_DIRECTORY}/*/*.{suffix}")
            )
            if is_new and not any(path.stat().st_size for path in shard_paths):
                _discard_outputs(data_directory)
            raise
        finally:
            # Workers are killed when this process is interrupted, and may be in the middle of a write.
            for directory in {temp_path.parent for temp_path in data_directory.rglob(".*.[0-9]*.part")}:
                remove_stale_drafts(directory)


def _iter_output_patterns(data_directory: Path) -> Iterator[str]:
    """Yield glob patterns that match the stored request's outputs, and no files that a user added."""
    stored = read_json(data_directory / MANIFEST_FILE, _StoredRequest)
    names = [glob.escape(get_scene_name(path)) for path in stored.scenes] or [f"house{stored.seed}_*seen_[0-9]*"]
    yield _SHARDS_DIRECTORY
    yield from list_scene_outputs(names, is_own=bool(stored.scenes))
    yield from (f"{CONNECTIVITY_DIRECTORY}/{name}_connectivity.json" for name in names)
    for task, split in itertools.product(stored.tasks, stored.splits):
        path = get_episode_path(Path(), task, split)
        yield str(path)
        if not PRESETS[task].on_graph:
            yield str(_get_ground_truth_path(path))
        if _has_content_files(task):
            yield str(path.with_name("content"))
        if _has_box_file(task):
            yield str(path.with_name(BOX_FILE))


def _discard_outputs(data_directory: Path) -> None:
    """Delete the manifest, its outputs, and any directories that become empty."""
    for path in [path for pattern in _iter_output_patterns(data_directory) for path in data_directory.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
    for directory, _, _ in data_directory.walk(top_down=False):
        if directory != data_directory and not any(directory.iterdir()):
            directory.rmdir()
    # The manifest stays beside a user's own files, since without it the directory would be refused as in use.
    if {path.name for path in data_directory.glob("[!.]*")} <= {MANIFEST_FILE, FINGERPRINTS}:
        (data_directory / MANIFEST_FILE).unlink()
        (data_directory / FINGERPRINTS).unlink(missing_ok=True)


def is_finished(data_directory: Path) -> bool:
    """Return whether a data directory has all its episode files."""
    return read_versioned(data_directory / MANIFEST_FILE, _Manifest).report is not None


def _get_ground_truth_path(episode_path: Path) -> Path:
    return episode_path.with_name(episode_path.name.replace(".json", "_gt.json"))


def get_episode_path(data_directory: Path, task: str, split: str) -> Path:
    """Return the path of a split's episode file, which is the first path that the dataset readers try."""
    layout = LAYOUTS[PRESETS[task].dataset]
    return data_directory / (
        layout.patterns[0].replace("*/*", "generated/v1").format(split=split, role="guide") + layout.suffixes[0]
    )


def _has_box_file(task: str) -> bool:
    return PRESETS[task].on_graph and PRESETS[task].graph_rules.has_objects


def _has_content_files(task: str) -> bool:
    return task in ("pointnav", "objectnav")


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, gzip.compress(content, 4, mtime=0) if path.suffix == ".gz" else content)


def _get_shard_path(data_directory: Path, scene: str, *names: str) -> Path:
    return data_directory / _SHARDS_DIRECTORY / scene / ".".join(names)


def store_shard(data_directory: Path, scene: str, task: str, split: str, shard: EpisodeShard, header: Payload) -> None:
    """Store a scene's episodes for `merge_shards`. `header` contains the other top-level keys of the task's files."""
    episodes = shard.episodes
    if episodes and _has_content_files(task):
        content_path = get_episode_path(data_directory, task, split).with_name("content") / f"{scene}.json.gz"
        _write_file(content_path, orjson.dumps(header | shard.extras | {"episodes": episodes}))
        episodes = []
    # Stored without the enclosing brackets, so that merging needs no JSON parsing.
    for name, payload in (("episodes", episodes), ("truths", shard.ground_truth)):
        _write_file(_get_shard_path(data_directory, scene, task, split, name), orjson.dumps(payload)[1:-1])


def store_graph(data_directory: Path, scene: str, graph: ViewpointGraph) -> None:
    """Write a scene's connectivity file."""
    _write_file(data_directory / CONNECTIVITY_DIRECTORY / f"{scene}_connectivity.json", graph.to_json())


def store_boxes(data_directory: Path, scene: str, boxes: dict[str, dict[str, Payload]]) -> None:
    """Store a scene's object boxes, by viewpoint, for `merge_boxes`."""
    _write_file(
        _get_shard_path(data_directory, scene, "boxes"),
        orjson.dumps({f"{scene}_{name}": viewpoint_boxes for name, viewpoint_boxes in boxes.items()})[1:-1],
    )


def merge_boxes(data_directory: Path, scenes: Sequence[str], task: str) -> None:
    """Write the box file that all splits of `task` share, if the task has object annotations."""
    if _has_box_file(task):
        _write_file(
            get_episode_path(data_directory, task, "train").with_name(BOX_FILE),
            b"{%b}" % _concatenate_shards(data_directory, scenes, "boxes"),
        )


def _concatenate_shards(data_directory: Path, scenes: Sequence[str], *names: str) -> bytes:
    return b",".join(filter(None, (_get_shard_path(data_directory, scene, *names).read_bytes() for scene in scenes)))


def store_scene_counts(data_directory: Path, scene: str, counts: SceneCounts) -> None:
    """Store a scene's episode counts, which marks the scene as complete."""
    _write_file(_get_shard_path(data_directory, scene, "tally.json"), orjson.dumps(counts))


def read_scene_counts(data_directory: Path, scene: str) -> SceneCounts | None:
    """Return the counts stored by `store_scene_counts`, or None if the scene is incomplete."""
    path = _get_shard_path(data_directory, scene, "tally.json")
    return read_json(path, SceneCounts) if path.is_file() else None


def merge_shards(data_directory: Path, scenes: Sequence[str], task: str, split: str, header: Payload) -> None:
    """Merge the scenes' shards into a split's episode file and ground-truth file."""
    path = get_episode_path(data_directory, task, split)
    episodes = b"[%b]" % _concatenate_shards(data_directory, scenes, task, split, "episodes")
    if path.suffix == ".jsonl":
        _write_file(path, b"".join(orjson.dumps(episode) + b"\n" for episode in orjson.loads(episodes)))
    elif PRESETS[task].on_graph:
        _write_file(path, episodes)
    else:
        ground_truth = _concatenate_shards(data_directory, scenes, task, split, "truths")
        _write_file(_get_ground_truth_path(path), b"{%b}" % ground_truth)
        _write_file(path, orjson.dumps(header | {"episodes": orjson.Fragment(episodes)}))


def read_stored_tasks(data_directory: Path) -> tuple[TaskName, ...] | None:
    """Return the tasks in the directory's manifest, or None if it has no manifest."""
    path = data_directory / MANIFEST_FILE
    return tuple(read_versioned(path, _Manifest).tasks) if path.is_file() else None


def resolve_tasks(config: GenerateConfig) -> tuple[TaskName, ...]:
    """Return the tasks to generate: those of `config`, unless it resumes a directory that predates the graph tasks.

    Such a directory was generated with a default of `CONTINUOUS_TASKS`, and the same command must still accept it.
    Its manifest has the current version and format, so a migration cannot identify it.
    """
    if config.overwrite:
        return config.tasks
    if read_stored_tasks(config.out) == CONTINUOUS_TASKS and config.tasks == TASKS:
        return CONTINUOUS_TASKS
    return config.tasks


def remove_temporary_files(data_directory: Path) -> None:
    """Delete the merged shards, and temporary files left by killed processes."""
    shutil.rmtree(data_directory / _SHARDS_DIRECTORY, ignore_errors=True)
    for temp_path in data_directory.rglob(".*.[0-9]*.part"):
        temp_path.unlink()
