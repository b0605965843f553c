"""A run that Wayfare 0.2 stored on a Replica scene, whose scan it named `mesh_semantic`."""

import gzip
import json
import shutil

import pytest
from builders import R2R_SPLIT_PATH, SMALL_SCENE_PATH, read_small_episodes

from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.tasks import PRESETS, load_dataset
from wayfare.tasks.legacy_scans import restore_legacy_scan_names

SCENE_ID = "replica/room_0/habitat/mesh_semantic.ply"


@pytest.fixture
def replica_data(data, tmp_path):
    """The data directory of the stored run."""
    directory = tmp_path / "data"
    mesh = directory / "scene_datasets" / SCENE_ID
    mesh.parent.mkdir(parents=True)
    shutil.copy(data / f"{SMALL_SCENE_PATH}_semantic.ply", mesh)
    shutil.copy(data / f"{SMALL_SCENE_PATH}.navmesh", mesh.with_suffix(".navmesh"))
    episodes = [episode | {"scene_id": SCENE_ID} for episode in read_small_episodes(data)[:4]]
    episode_file = directory / f"{R2R_SPLIT_PATH}.json.gz"
    episode_file.parent.mkdir(parents=True)
    episode_file.write_bytes(gzip.compress(json.dumps({"episodes": episodes}).encode()))
    return directory


def test_legacy_scan_names_are_restored_only_for_a_matching_run(data, replica_data, tmp_path):
    stored_run = data / "runs/replica_version_1"
    dataset = load_dataset(PRESETS["r2r-ce"], replica_data, "val_unseen")
    assert {episode.scan for episode in dataset.episodes} == {"room_0"}
    restored = restore_legacy_scan_names(dataset, stored_run / "run.json")
    assert {episode.key for episode in restored.episodes} == {record.episode.key for record in read_records(stored_run)}
    for manifest_path in (tmp_path / "run.json", data / "runs/version_1/run.json"):
        assert restore_legacy_scan_names(dataset, manifest_path) is dataset


def test_legacy_run_resumes_with_identical_episodes(data, replica_data, tmp_path):
    stored_run = data / "runs/replica_version_1"
    run = shutil.copytree(stored_run, tmp_path / "run")
    first_line = (run / "records.jsonl").read_bytes().splitlines(keepends=True)[0]
    (run / "records.jsonl").write_bytes(first_line)
    assert evaluate(EvalConfig(agent="random", data=replica_data, out=run))["complete"]
    assert (run / "records.jsonl").read_bytes().startswith(first_line)
    actual = {record.episode.key: record.actions.tolist() for record in read_records(run)}
    assert actual == {record.episode.key: record.actions.tolist() for record in read_records(stored_run)}
