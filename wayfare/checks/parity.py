"""Runs the same episodes on both backends, or without Habitat against the dataset's ground truth."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from wayfare.actions import ASK
from wayfare.agents import make_agent
from wayfare.checks.findings import Finding
from wayfare.checks.frames import compare_frames
from wayfare.envs import Environment
from wayfare.errors import InputError
from wayfare.runs.rollout import Rollout, derive_episode_seed
from wayfare.sim.builders import create_scene_cache, get_habitat_interpreter, get_habitat_versions
from wayfare.sim.config import SimulatorConfig
from wayfare.sim.habitat.process import NEW_NO_SLIDING, NoHabitatError, parse_version
from wayfare.tasks import Dataset, Record, Task
from wayfare.utils.progress import ProgressBar

TOLERANCE = 1e-3
"""In meters for positions and navigation error, and as a fraction for the rates."""
MIN_AGREEMENT_FRACTION = 0.99
"""The fraction of episodes that must agree."""

_METRICS = ("sr", "spl", "ne")
_SLOTS = 32
_REPORT_REQUEST = "Please report it, with the scene if you may share it."


def check_parity(
    task: Task, dataset: Dataset, engine: SimulatorConfig, limit: int, output_directory: Path
) -> Iterator[Finding]:
    """Compare the backends on `limit` episodes from all scenes, and save the worst frames in `output_directory`."""
    if limit < 1:
        raise InputError(f"limit must be >= 1, got {limit}.")
    task = replace(task, actions=tuple(action for action in task.actions if action != ASK))
    embedded = replace(engine, backend="embedded")
    habitat = replace(engine, backend="habitat", device="cpu")
    library = create_scene_cache(embedded, task.body)
    usable = {scene: path for scene, path in dataset.scene_paths.items() if not library.find_missing_file(path, set())}
    if not usable:
        raise InputError("No scene of these episodes exists. `wayfare doctor --data` lists the missing files.")
    missing_count = len(dataset.scene_paths) - len(usable)
    if missing_count:
        yield Finding(
            "note", "scenes", f"{missing_count} are skipped. Without --parity, doctor lists their missing files."
        )
    dataset = _sample_across_scenes(replace(dataset, scene_paths=usable), limit)
    try:
        version = get_habitat_versions(habitat)["habitat-sim"]
    except NoHabitatError:
        if get_habitat_interpreter(habitat).get_requested_python():
            raise
        yield Finding("note", "habitat-sim", "is missing, so the ground truth is the reference. Give --habitat-python.")
        yield _compare_with_ground_truth(task, dataset, embedded)
        return

    # That release still slides as the others do, so a variant with sliding still checks everything else.
    has_different_step = not task.body.sliding and parse_version(version) >= NEW_NO_SLIDING
    records: list[Record] = []
    is_applicable = {"replay": _has_ground_truth(dataset), "expert": bool(dataset.episodes[0].goals), "random": True}
    variants = [task, task.with_body(sliding=True)] if has_different_step else [task]
    for agent in (name for name, applies in is_applicable.items() if applies):
        for variant in variants:
            embedded_records, habitat_records = (
                run_episodes(variant, dataset, backend, agent) for backend in (embedded, habitat)
            )
            records = records or embedded_records
            finding = _compare_records(
                agent if variant is task else f"{agent}, sliding", embedded_records, habitat_records
            )
            if finding.level == "fault" and has_different_step and variant is task:
                reason = f"Expected: {version} changed the step without sliding. Published scores need 0.3.3 or older."
                finding = finding._replace(level="note", text=finding.text.replace(_REPORT_REQUEST, reason))
            yield finding
    yield from compare_frames(task, dataset, records, (embedded, habitat), output_directory)


def run_episodes(task: Task, dataset: Dataset, engine: SimulatorConfig, agent_name: str) -> list[Record]:
    """Return a built-in agent's records in the dataset's order, with the seeds that `wayfare eval` gives."""
    agent = make_agent(agent_name)
    episodes = dataset.episodes
    records = {}
    with (
        Environment(task, dataset, min(_SLOTS, len(episodes)), agent.sensors, engine) as env,
        ProgressBar(f"{agent_name} on {engine.backend}", len(episodes)) as progress,
    ):
        for record in Rollout(env, agent).run((episode, derive_episode_seed(0, episode)) for episode in episodes):
            records[record.episode.key] = record
            progress.advance()
    return [records[episode.key] for episode in episodes]


def compute_metric_difference(first: dict[str, float], second: dict[str, float]) -> float:
    """Return the largest difference in SR, SPL and NE; inf if only one side has a path to the goal."""
    pairs = [(first.get(name, math.inf), second.get(name, math.inf)) for name in _METRICS]
    return max(0.0 if a == b else abs(a - b) for a, b in pairs)


def _compute_position_difference(first: Record, second: Record) -> float:
    """Return the maximum distance between two trajectories at equal steps. The shorter repeats its last pose."""
    steps = np.arange(max(len(first.poses), len(second.poses)))
    a, b = (record.poses[:, :3].take(steps, 0, mode="clip") for record in (first, second))
    return float(np.linalg.norm(a - b, axis=1).max())


def _compare_records(subject: str, embedded_records: list[Record], habitat_records: list[Record]) -> Finding:
    pairs = list(zip(embedded_records, habitat_records, strict=True))
    positions = np.array([_compute_position_difference(a, b) for a, b in pairs])
    metrics = np.array([compute_metric_difference(a.metrics, b.metrics) for a, b in pairs])
    text = f"positions agree in {_format_agreement(positions, embedded_records)}\n"
    if embedded_records[0].episode.goals:
        text += f"SR, SPL and NE agree in {_format_agreement(metrics, embedded_records)}\n"
        means = [
            f"{name.upper()} {_compute_mean(embedded_records, name):.4f} and {_compute_mean(habitat_records, name):.4f}"
            for name in _METRICS
        ]
        text += f"embedded and Habitat: {', '.join(means)}\n"
    agrees = np.mean(np.maximum(positions, metrics) <= TOLERANCE) >= MIN_AGREEMENT_FRACTION
    return Finding("ok", subject, text.strip()) if agrees else Finding("fault", subject, text + _REPORT_REQUEST)


def _compute_mean(records: list[Record], name: str) -> float:
    values = [record.metrics[name] for record in records if name in record.metrics]
    return sum(values) / len(values) if values else math.nan


def _format_agreement(differences: np.ndarray, records: Sequence[Record]) -> str:
    worst = f", in {records[int(differences.argmax())].episode.key}" if differences.max() > TOLERANCE else ""
    agreeing_count = (differences <= TOLERANCE).sum()
    return f"{agreeing_count} of {len(differences)} episodes; the largest gap is {differences.max():.2g}{worst}"


def _has_ground_truth(dataset: Dataset) -> bool:
    return all(episode.truth and episode.truth.actions for episode in dataset.episodes)


def _compare_with_ground_truth(task: Task, dataset: Dataset, engine: SimulatorConfig) -> Finding:
    if not _has_ground_truth(dataset):
        raise InputError(
            f"There is neither habitat-sim nor ground truth for {task.name} to compare with. Give --habitat-python, "
            "or choose a split that has a `_gt.json.gz`, such as R2R-CE's val_seen."
        )
    records = run_episodes(task, dataset, engine, "replay")
    differences = np.array([_compute_ground_truth_error(record) for record in records])
    text = f"replayed actions reach the recorded locations in {_format_agreement(differences, records)}"
    if dataset.generated:
        text += "\nWayfare made this ground truth itself, so it says nothing about Habitat."
    if np.mean(differences <= TOLERANCE) >= MIN_AGREEMENT_FRACTION:
        return Finding("ok", "ground truth", text)
    advice = "Check that the task's body and navmeshes are those that the ground truth was recorded with."
    return Finding("fault", "ground truth", f"{text}\n{advice}")


def _compute_ground_truth_error(record: Record) -> float:
    """Return the maximum distance from a ground-truth location to the trajectory, or between the two endpoints."""
    assert record.episode.truth
    distances = cdist(record.episode.truth.locations, record.poses[:, :3])
    return float(max(distances.min(1).max(), distances[-1, -1]))


def _sample_across_scenes(dataset: Dataset, limit: int) -> Dataset:
    """Select `limit` episodes, round-robin over `scene_paths`."""
    by_scene = defaultdict(list)
    for episode in dataset.episodes:
        if episode.scene in dataset.scene_paths:
            by_scene[episode.scene].append(episode)
    interleaved = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*by_scene.values())))
    episodes = sorted(itertools.islice(interleaved, limit), key=lambda episode: episode.scene)
    scene_paths = {episode.scene: dataset.scene_paths[episode.scene] for episode in episodes}
    return replace(dataset, episodes=episodes, scene_paths=scene_paths)
