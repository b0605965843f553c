"""Locates benchmarks' episode files, ground truth and scenes in existing data directories."""

import functools
import glob
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from wayfare.errors import InputError
from wayfare.utils.files import read_bytes

SUMMARY_DIRECTORY = "raw_data/mp3d/scene_summary"
DEFAULT_CONTENT_PATH = "{data_path}/content/{scene}.json.gz"

_SUFFIXES = (".json.gz", ".json")
_SCENE_DIRECTORIES = ("scene_datasets", "scene_data/mp3d_ce", "scene_data")
_SKIPPED_DIRECTORIES = {"scene_datasets", "scene_data", "scene_summary", "content", "connectivity"}
_MAX_SEARCHED_DIRECTORIES = 2000
_MAX_LISTED_FILES = 12
_UNSUPPORTED_DIRECTORIES = {
    "imagenav": "ImageNav",
    "goat": "GOAT-Bench",
    "rearrange": "Rearrangement",
    "eqa": "EQA",
    "hssd": "HSSD",
    "procthor": "ProcTHOR",
}


@dataclass(frozen=True, kw_only=True)
class DatasetLayout:
    """The file layout of one benchmark."""

    patterns: tuple[str, ...]
    """Globs for a split's episode file, best first, without `.json` or `.json.gz`. Generated data uses the first."""
    goals: Literal["point", "category", "instance"] = "point"
    """The goal type: a point, any object of a category, or one instance that a scene summary describes."""
    published_sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    truth_turn: float | None = None
    """The turn angle of the ground-truth actions, in degrees."""
    suffixes: tuple[str, ...] = _SUFFIXES
    aliases: dict[str, str] = field(default_factory=dict)
    """Maps the standard name of a split to the name that this benchmark's files may use."""
    split_patterns: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By split: further globs, for episode files that are not named after their split."""


LAYOUTS: dict[str, DatasetLayout] = {}
"""The layout of every registered benchmark, by name. `register_benchmark` fills it."""
GRAPH_LAYOUTS: dict[str, DatasetLayout] = {}
"""The subset of `LAYOUTS` on viewpoint graphs."""


def find_episode_file(data: Path, layout: DatasetLayout, split: str, role: str) -> Path:
    """Return a split's episode file, or raise an `InputError` that lists the available splits and files."""
    if not data.is_dir():
        raise InputError(f"{data} is not a directory. data must be the parent of `datasets` and `scene_datasets`.")
    names = dict.fromkeys([split, layout.aliases.get(split, split)])
    patterns = [pattern.format(split=glob.escape(name), role=role) for name in names for pattern in layout.patterns]
    for pattern in (*patterns, *layout.split_patterns.get(split, ())):
        paths = _select_copies(path for suffix in layout.suffixes for path in sorted(data.glob(pattern + suffix)))
        if len(paths) > 1:
            raise InputError(f"{data} has {' and '.join(map(str, paths))}. Choose one with --episode-file.")
        if paths:
            check_unzipped_copy(paths[0])
            return paths[0]
    expected = data / (layout.patterns[0].format(split=split, role=role) + layout.suffixes[0])
    if other_splits := list_splits(data, layout, role):
        hint = f"Choose a split from: {', '.join(other_splits)}. Or name a file with --episode-file."
    else:
        hint = (
            "Download the dataset there, name a file with --episode-file, "
            f"or create data for this task with `wayfare generate`.{_describe_episode_files(data)}"
        )
    raise InputError(f"There is no split {split!r}: {expected} is missing. {hint}")


def list_splits(data: Path, layout: DatasetLayout, role: str = "guide") -> list[str]:
    """Return the names of the splits that have an episode file."""
    names: dict[Path, str] = {}
    for pattern, suffix in itertools.product(layout.patterns, layout.suffixes):
        full_pattern = pattern.format(split="*", role=role) + suffix
        file_name = re.escape(Path(full_pattern).name).replace(r"\*", "(.*)")
        for path in data.glob(full_pattern):
            # If several patterns match a file, the one that yields the shortest split name is correct.
            name = re.sub(file_name, r"\1", path.name)
            if path.match(pattern.format(split=glob.escape(name), role=role) + suffix):
                names[path] = min(name, names.get(path, name), key=len)
    for split, patterns in layout.split_patterns.items():
        for pattern, suffix in itertools.product(patterns, layout.suffixes):
            names |= dict.fromkeys(data.glob(pattern + suffix), split)
    return sorted(set(names.values()))


def get_stem(path: Path) -> str:
    """Return a file's name without `.json`, `.jsonl` and `.gz`."""
    return path.name.removesuffix(".gz").removesuffix(".jsonl").removesuffix(".json")


def _select_copies(paths: Iterable[Path]) -> list[Path]:
    """Keep the first of the files that differ only in their suffix."""
    selected: dict[tuple[Path, str], Path] = {}
    for path in paths:
        selected.setdefault((path.parent, get_stem(path)), path)
    return list(selected.values())


def check_unzipped_copy(path: Path) -> None:
    """Refuse a `.json.gz` that has a different `.json` beside it, since edits to that copy would have no effect."""
    copy = path.with_suffix("")
    if path.suffix != ".gz" or not copy.is_file():
        return
    contents = (read_bytes(path), read_bytes(copy))
    try:
        is_equal = contents[0] == contents[1] or json.loads(contents[0]) == json.loads(contents[1])
    except (ValueError, RecursionError):
        is_equal = False
    if not is_equal:
        raise InputError(f"{path} and {copy.name} beside it differ. Remove or rename the one that should not be read.")


def _describe_episode_files(data: Path) -> str:
    paths = list(_iter_episode_files(data))
    lines = []
    for path in paths[:_MAX_LISTED_FILES]:
        words = re.split(r"[^a-z]+", str(path.relative_to(data)).lower())
        names = [name for word, name in _UNSUPPORTED_DIRECTORIES.items() if word in words]
        lines.append(f"{path} ({names[0]}, which Wayfare does not run)" if names else str(path))
    if len(paths) > len(lines):
        lines.append(f"and {len(paths) - len(lines):,} more")
    return "\n  ".join(["\nThese look like episode files:", *lines]) if lines else ""


def _iter_episode_files(data: Path) -> Iterator[Path]:
    # The limit also ends cycles of links.
    for directory, children, names in itertools.islice(os.walk(data, followlinks=True), _MAX_SEARCHED_DIRECTORIES):
        children[:] = sorted(name for name in children if name not in _SKIPPED_DIRECTORIES and name[0] != ".")
        for name in sorted(names):
            is_candidate = name.endswith(".json.gz") or re.search(r"(train|val|test|episodes).*\.jsonl?$", name)
            if is_candidate and not re.search(r"^\.|_gt\.|^embeddings\.", name):
                yield Path(directory, name)


def _find_json_file(stems: Iterable[Path]) -> Path | None:
    for stem, suffix in itertools.product(stems, _SUFFIXES):
        path = stem.with_name(stem.name + suffix)
        if path.is_file():
            check_unzipped_copy(path)
            return path
    return None


def find_ground_truth_file(episode_file: Path) -> Path | None:
    """Return the ground truth that is beside an episode file and named after it, if it is there."""
    stem = get_stem(episode_file)
    return _find_json_file(episode_file.with_name(f"{name}_gt") for name in (stem, stem.removesuffix("_en")))


def find_split_truth_file(episode_file: Path, role: str) -> Path | None:
    """Return the ground truth of the split directory that holds an episode file of another name, such as a subset.

    ETPNav's re-tokenized episodes are in `RELEASE_BERTidx`, and their ground truth in `RELEASE` beside it.
    """
    directory = episode_file.absolute().parent
    release = directory.parent
    original_release = release.parent / re.sub(r"_(BERTidx|enc_xlmr)$", "", release.name)
    name = f"{directory.name}_{role}_gt" if role else f"{directory.name}_gt"
    return _find_json_file([directory / name, original_release / directory.name / name])


def find_content_files(episode_file: Path, template: str = DEFAULT_CONTENT_PATH) -> dict[str, Path]:
    """Return the per-scene files of a habitat-lab dataset, by the part of their path that replaces `{scene}`.

    Args:
        episode_file: The split's main file.
        template: That file's `content_scenes_path`.
    """
    prefix, placeholder, suffix = template.partition("{scene}")
    if not placeholder:
        raise InputError(f"{episode_file}: `content_scenes_path` is {template!r:.200}. It must contain {{scene}}.")
    directory = Path(prefix.replace("{data_path}", str(episode_file.parent)))
    files = {}
    for ending in dict.fromkeys([suffix.removesuffix(".gz"), suffix]):
        for path in sorted(directory.glob(f"[!.]*{glob.escape(ending)}")):
            files[path.name.removesuffix(ending)] = path
    return files


def find_scene(data: Path, scene_id: str) -> Path:
    """Return the actual or expected path of a scene's mesh. A scene with only a navmesh counts as present."""
    return find_scenes(data, [scene_id])[scene_id]


def find_scenes(data: Path, scene_ids: Iterable[str]) -> dict[str, Path]:
    """Like `find_scene` for several scenes, listing the scene directories at most once."""

    @functools.cache
    def index_directories() -> dict[str, list[Path]]:
        directories: dict[str, list[Path]] = {}
        for pattern in ("*/*/*/", "*/*/", "*/*/*/*/"):
            for directory in sorted((data / _SCENE_DIRECTORIES[0]).glob(pattern)):
                directories.setdefault(directory.name, []).append(directory)
        return directories

    def iter_candidates(relative: Path) -> Iterator[Path]:
        for directory_name in (*_SCENE_DIRECTORIES, "scene_datasets/mp3d"):
            yield data / directory_name / relative
        if relative.parent.name.endswith(relative.name.split(".")[0]):
            # Releases and projects name the directories above a scan's own differently from the episode files.
            for directory in index_directories().get(relative.parent.name, ()):
                yield directory / relative.name

    paths = {}
    for scene_id in dict.fromkeys(scene_ids):
        relative = Path(scene_id.removeprefix("./").removeprefix("data/scene_datasets/"))
        paths[scene_id] = next(filter(_has_scene, iter_candidates(relative)), data / _SCENE_DIRECTORIES[0] / relative)
    return paths


def _has_scene(path: Path) -> bool:
    uncompressed = path.with_name(path.name.replace(".basis.glb", ".glb"))
    return path.is_file() or path.with_suffix(".navmesh").is_file() or uncompressed.is_file()
