"""Keeps the scan names of runs that Wayfare 0.2 started on Replica scenes.

That release named a scan after its mesh file, so every Replica room was `mesh_semantic`. The name is part of
`Episode.key`, which identifies a run's records and seeds its episodes.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import msgspec

from wayfare.tasks.datasets import Dataset
from wayfare.tasks.episodes import Episode
from wayfare.utils.files import compute_digest, read_json


class _RunManifest(msgspec.Struct):
    episode_ids_hash: str = ""


def restore_legacy_scan_names(dataset: Dataset, manifest_path: Path) -> Dataset:
    """Return `dataset` with file-based scan names if the stored run has those episode keys, or else unchanged.

    Args:
        dataset: The episodes to run.
        manifest_path: The `run.json` of the output directory. It need not exist.
    """
    if not manifest_path.is_file():
        return dataset
    scans = {scene: Path(scene).name.partition(".")[0] for scene in dataset.scene_paths}
    if dataset.graphs or all(episode.scan == scans[episode.scene] for episode in dataset.episodes):
        return dataset
    episodes = [replace(episode, scan=scans[episode.scene]) for episode in dataset.episodes]
    if read_json(manifest_path, _RunManifest).episode_ids_hash != hash_episode_keys(episodes):
        return dataset
    return replace(dataset, episodes=episodes)


def hash_episode_keys(episodes: Iterable[Episode]) -> str:
    """Return the `episode_ids_hash` of a run of these episodes."""
    return compute_digest(*(episode.key.encode() for episode in episodes))
