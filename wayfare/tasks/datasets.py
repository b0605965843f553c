"""Loads a benchmark split from a data directory, and filters its episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wayfare.errors import InputError
from wayfare.tasks.episodes import Episode
from wayfare.tasks.graph.files import GraphFiles, attach_graph_positions
from wayfare.tasks.layouts import SUMMARY_DIRECTORY, find_episode_file, find_scenes
from wayfare.tasks.presets import Task
from wayfare.tasks.releases import identify_release
from wayfare.tasks.splits import SplitContents, SplitRequest
from wayfare.utils.files import compute_digest
from wayfare.utils.gc import pause_gc


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """The selected episodes of a split, in file order, with their provenance."""

    episodes: list[Episode]
    scene_paths: dict[str, Path]
    """The mesh path for each `Episode.scene`. The files may be missing."""
    summary_folders: dict[str, Path] = field(default_factory=dict)
    """The oracle's scene summary directory by scan, for benchmarks with instance goals."""
    files: list[Path] = field(default_factory=list)
    digest: str = ""
    """A hash of the files' unzipped content. Ground truth that was inferred from the split's name is not part of it."""
    available: int = 0
    """The number of episodes in the files, before filtering."""
    generated: dict[str, Any] | None = None
    """The `wayfare generate` metadata, or None if the data was not generated."""
    graphs: GraphFiles | None = None
    """The viewpoint graphs, boxes and feature files of a graph task."""
    unavailable: dict[str, str] = field(default_factory=dict)
    """The reason by metric name, for metrics that these files cannot support. It completes "Unavailable, since"."""
    release: str | None = None
    """The release that the episodes belong to, such as "R2R-CE v1-3", or None if it cannot be identified."""
    departures: list[str] = field(default_factory=list)
    """One sentence for each way in which these files deviate from the task's published protocol."""
    file_digests: dict[str, str] = field(default_factory=dict)
    """A hash of the unzipped content of each of `files`, by a label that is independent of its location."""

    def list_scene_files(self) -> dict[str, Path]:
        """Return the scene summaries and connectivity graphs of `episodes`, which `digest` does not cover.

        Returns:
            Existing files, by a label that is independent of the data directory.
        """
        files = {}
        for scan, directory in self.summary_folders.items():
            for path in sorted(directory.glob("[!.]*.json")):
                files[f"scene summary {scan}/{path.name}"] = path
        if self.graphs:
            for scan in dict.fromkeys(episode.scan for episode in self.episodes):
                files[f"graph {scan}"] = self.graphs.graph_files[scan]
        return files


@pause_gc()
def load_dataset(
    task: Task,
    data: str | Path,
    split: str,
    *,
    scenes: Sequence[str] = (),
    limit: int | None = None,
    roles: Sequence[str] = ("guide",),
    episode_file: Path | None = None,
    ground_truth_file: Path | None = None,
    features: Path | None = None,
    object_features: Path | None = None,
) -> Dataset:
    """Read a split, and check its files against each other.

    Args:
        task: Selects the benchmark and the languages.
        data: The data directory.
        split: The split's name.
        scenes: Keep only the episodes in these scans.
        limit: Keep at most this many episodes, from the start.
        roles: For RxR, the annotator roles to read: "guide", "follower" or both.
        episode_file: Overrides the split's episode file.
        ground_truth_file: Overrides the `*_gt` file next to the episode file.
        features: For graph tasks, the view feature file. Defaults to NaviLLM's or DUET's location.
        object_features: For graph tasks, the object feature file, with the same default.

    Returns:
        The episodes and their provenance. Scenes are located, and not opened.

    Raises:
        InputError: If an argument is invalid, or a file is missing, malformed or inconsistent with another.
    """
    data = Path(data).expanduser()
    benchmark = task.benchmark
    if limit is not None and limit < 1:
        raise InputError(f"limit must be >= 1, got {limit}. Omit it to select all episodes.")
    if not roles or not set(roles) <= {"guide", "follower"}:
        raise InputError(f"roles must be guide, follower or both, got {list(roles)}.")
    if (features or object_features) and not task.on_graph:
        raise InputError(f"{task.name} is not on a viewpoint graph, so it takes no features. Omit them.")
    if ground_truth_file and task.on_graph:
        raise InputError(f"{task.name} keeps its reference paths in the episode file. Omit ground_truth_file.")
    file_digests: dict[Path, str] = {}
    roles_by_file = _find_main_files(task, data, split, roles, episode_file)
    split_contents = [
        benchmark.read_episodes(
            SplitRequest(
                layout=benchmark.layout,
                has_instructions=benchmark.has_instructions,
                has_hidden_goals=benchmark.has_hidden_goals,
                path=path,
                split=split,
                roles=file_roles,
                scenes=scenes,
                ground_truth_file=Path(ground_truth_file) if ground_truth_file else None,
                file_digests=file_digests,
            )
        )
        for path, file_roles in roles_by_file.items()
    ]
    main_file = next(iter(roles_by_file))
    episodes = _select_episodes(task, split_contents, scenes, main_file)[:limit]
    graphs = None
    if task.on_graph:
        graphs = GraphFiles.find(data, main_file, benchmark, episodes, features, object_features)
        episodes = attach_graph_positions(episodes, graphs, main_file)
        if graphs.boxes:
            file_digests[graphs.boxes.path] = graphs.boxes.digest
    generated = next((contents.generated for contents in split_contents if contents.generated), None)
    release: str | None = "generated"
    departures: list[str] = []
    if generated is None:
        release, departures = identify_release(benchmark.releases, main_file, split_contents[0].episodes)
        departures += _list_language_departures(task, split_contents)
    inferred_files = {contents.inferred_truth_file for contents in split_contents}
    has_summaries = benchmark.layout.goals == "instance"
    return Dataset(
        episodes=episodes,
        scene_paths=find_scenes(data, (episode.scene for episode in episodes)),
        summary_folders={
            episode.scan: data / SUMMARY_DIRECTORY / episode.scan for episode in episodes if has_summaries
        },
        files=list(file_digests),
        digest=compute_digest(*(value.encode() for path, value in file_digests.items() if path not in inferred_files)),
        file_digests=_label_digests(file_digests),
        available=sum(len(contents.episodes) for contents in split_contents),
        generated=generated,
        graphs=graphs,
        unavailable=_explain_unavailable_metrics(task, episodes, split_contents, graphs),
        release=release,
        departures=departures + [departure for contents in split_contents for departure in contents.departures],
    )


def _find_main_files(
    task: Task, data: Path, split: str, roles: Sequence[str], episode_file: Path | None
) -> dict[Path, tuple[str, ...]]:
    """Return each file to read, with the roles that it is read for."""
    layout = task.benchmark.layout
    if "{role}" not in layout.patterns[0]:
        return {Path(episode_file or find_episode_file(data, layout, split, "")): ()}
    if episode_file:
        return {Path(episode_file): tuple(dict.fromkeys(roles))}
    return {find_episode_file(data, layout, split, role): (role,) for role in roles}


def _select_episodes(
    task: Task, split_contents: Sequence[SplitContents], scenes: Sequence[str], path: Path
) -> list[Episode]:
    episodes = [episode for contents in split_contents for episode in contents.episodes]
    scans = {episode.scan for episode in episodes}.union(*(contents.skipped_scans for contents in split_contents))
    if unknown := set(scenes) - scans:
        raise InputError(f"{path} has no scene {', '.join(sorted(unknown))}. Choose from: {', '.join(sorted(scans))}.")
    selected_scans = set(scenes) or scans
    selected = [
        episode
        for episode in episodes
        if episode.scan in selected_scans and _matches_languages(episode, task.languages)
    ]
    if not selected:
        languages = sorted({episode.language for episode in episodes} - {""})
        raise InputError(f"{path} has no episodes to run. " + (f"Its languages are {languages}." if languages else ""))
    return selected


def _get_language(episode: Episode) -> str:
    # InternNav's English file names no language.
    return episode.language or "en"


def _matches_languages(episode: Episode, languages: Sequence[str]) -> bool:
    language = _get_language(episode)
    return not languages or language in languages or language.partition("-")[0] in languages


def _list_language_departures(task: Task, split_contents: Sequence[SplitContents]) -> list[str]:
    if not task.benchmark.languages:
        return []
    present = {_get_language(episode).partition("-")[0] for contents in split_contents for episode in contents.episodes}
    expected = dict.fromkeys(language.partition("-")[0] for language in task.languages or task.benchmark.languages)
    if missing := [language for language in expected if language not in present]:
        return [f"The episode file has no instructions in {' or '.join(missing)}, which this task includes."]
    return []


def _label_digests(file_digests: dict[Path, str]) -> dict[str, str]:
    labeled: dict[str, str] = {}
    for path, value in file_digests.items():
        name = path.name.removesuffix(".gz")
        labeled[f"file {path.parent.name}/{name}" if f"file {name}" in labeled else f"file {name}"] = value
    return labeled


def _explain_unavailable_metrics(
    task: Task, episodes: Sequence[Episode], split_contents: Sequence[SplitContents], graphs: GraphFiles | None
) -> dict[str, str]:
    dtw_metrics = ("ndtw", "sdtw") if task.dtw else ()
    if not episodes[0].goals:
        reason = "the split has no goals, and only its leaderboard can score it"
        if task.benchmark.submission and task.benchmark.submission.is_server_closed:
            reason = "the split has no goals, and its test server is closed: report val_unseen instead"
        return dict.fromkeys(("sr", "spl", "os", "ne", *dtw_metrics), reason)
    if graphs:
        return graphs.get_unavailable_metrics(task.graph_rules)
    for contents in split_contents:
        if dtw_metrics and contents.episodes and not contents.episodes[0].truth:
            if any(episode.truth for episode in episodes):
                raise InputError(
                    f"nDTW would cover only one of the roles, since {contents.missing_truth_reason}. "
                    "Add that file, or choose one role."
                )
            return dict.fromkeys(dtw_metrics, f"{contents.missing_truth_reason}. Name it with --ground-truth-file")
    return {}
