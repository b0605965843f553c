"""Finding other projects' layouts, their ground truth, and the release that they hold."""

import gzip
import json
import shutil

import pytest
from builders import R2R_SPLIT_PATH, read_json, read_small_episodes, write_json, yaw_to_quaternion
from hall_datasets import build_episode, write_hall, write_hall_objectnav

from wayfare.errors import InputError
from wayfare.tasks import PRESETS, load_dataset
from wayfare.tasks.layouts import LAYOUTS, find_scene, list_splits


def load_r2r(data, split="val_unseen", **options):
    return load_dataset(PRESETS["r2r-ce"], data, split, **options)


@pytest.mark.parametrize(
    ("directory", "release"),
    [
        ("datasets/R2R_VLNCE_v1-3", "R2R-CE v1-3"),
        ("datasets/R2R_VLNCE_v1-2_preprocessed", "R2R-CE v1-2"),
        ("datasets/vln/mp3d/r2r/v1", "R2R-CE v1 (habitat-lab)"),
        ("datasets/r2r", None),
        ("eval_data/r2r", None),
    ],
)
def test_r2r_layouts_are_found_and_named(data, tmp_path, directory, release):
    shutil.copytree((data / R2R_SPLIT_PATH).parent, tmp_path / directory / "val_unseen")
    dataset = load_r2r(tmp_path)
    assert dataset.episodes == load_r2r(data).episodes
    assert dataset.release == release
    assert bool(dataset.departures) == (release not in (None, "R2R-CE v1-3"))


def test_etpnav_episodes_get_the_ground_truth_of_the_sibling_directory(data, tmp_path):
    release = tmp_path / "datasets/R2R_VLNCE_v1-2_preprocessed"
    write_json(
        f"{release}_BERTidx/val_unseen/val_unseen_bertidx.json.gz", read_json(data / f"{R2R_SPLIT_PATH}.json.gz")
    )
    without_truth = load_r2r(tmp_path)
    assert "--ground-truth-file" in without_truth.unavailable["ndtw"]
    write_json(release / "val_unseen/val_unseen_gt.json.gz", read_json(data / f"{R2R_SPLIT_PATH}_gt.json.gz"))
    dataset = load_r2r(tmp_path)
    assert dataset.episodes == load_r2r(data).episodes
    assert (dataset.release, dataset.unavailable) == ("R2R-CE v1-2", {})
    # Runs that were stored before the ground truth was inferred must still resume.
    assert dataset.digest == without_truth.digest
    assert len(dataset.file_digests) == 2


def test_renamed_subset_gets_only_matching_ground_truth(data_copy, tmp_path):
    episodes = read_small_episodes(data_copy)[:3]
    subset = (data_copy / R2R_SPLIT_PATH).with_name("subset.json.gz")
    write_json(subset, {"episodes": episodes})
    assert all(episode.truth for episode in load_r2r(data_copy, episode_file=subset).episodes)
    elsewhere = shutil.copy(subset, tmp_path)
    named = load_r2r(data_copy, episode_file=elsewhere, ground_truth_file=data_copy / f"{R2R_SPLIT_PATH}_gt.json.gz")
    assert all(episode.truth for episode in named.episodes)
    write_json(subset, {"episodes": [episodes[0] | {"episode_id": "new"}]})
    assert "no `locations`" in load_r2r(data_copy, episode_file=subset).unavailable["sdtw"]


@pytest.mark.parametrize("name", [R2R_SPLIT_PATH, f"{R2R_SPLIT_PATH}_gt"])
def test_differing_unzipped_copy_is_rejected(data_copy, name):
    tree = json.loads(gzip.decompress((data_copy / f"{name}.json.gz").read_bytes()))
    (data_copy / f"{name}.json").write_text(json.dumps(tree, indent=2))
    assert len(load_r2r(data_copy).episodes) == 200
    write_json(data_copy / f"{name}.json", tree | {"edited": {"locations": [[0, 0, 0]]}})
    with pytest.raises(InputError, match=r"\.json beside it differ"):
        load_r2r(data_copy)


def test_episode_files_are_listed_when_no_layout_matches(tmp_path):
    for name in ("mine/val.json.gz", "mine/val_gt.json.gz", "datasets/goat_bench/hm3d/v1/val/val.json.gz"):
        write_json(tmp_path / name, {})
    (tmp_path / "mine/loop").symlink_to(tmp_path)
    with pytest.raises(InputError, match="--episode-file") as error:
        load_r2r(tmp_path)
    assert str(tmp_path / "mine/val.json.gz") in str(error.value)
    assert "val.json.gz (GOAT-Bench, which Wayfare does not run)" in str(error.value)
    assert "_gt" not in str(error.value)


def test_scalevln_episodes_find_their_hm3d_scenes(tmp_path):
    mesh = write_hall(tmp_path, "hm3d/train/00001-hall/hall.glb")
    instruction = {"instruction_text": "Go.", "instruction_tokens": None}
    goals = [{"position": [4, 0.2, 2]}]
    episode = build_episode(scene_id="hm3d/00001-hall/hall.basis.glb", instruction=instruction, goals=goals)
    write_json(tmp_path / "datasets/scalevln/scalevln_subset_150k.json.gz", {"episodes": [episode]})
    assert list_splits(tmp_path, LAYOUTS["r2r"]) == ["scalevln"]
    dataset = load_r2r(tmp_path, "scalevln")
    assert list(dataset.scene_paths.values()) == [mesh.with_name("hall.basis.glb")]
    assert dataset.release.startswith("ScaleVLN")


def test_simplevln_scenes_are_found(tmp_path):
    mesh = write_hall(tmp_path, "v1/tasks/mp3d/hall/hall.glb")
    assert find_scene(tmp_path, "mp3d/hall/hall.glb") == mesh


def test_object_releases_name_their_preset(tmp_path):
    write_hall_objectnav(tmp_path, "datasets/objectnav_hm3d_v2/val/val.json.gz", {"bed": [[8, 0, 2]]})
    write_hall_objectnav(tmp_path, "datasets/ovon/hm3d/val_unseen/val_unseen_hard.json.gz", {"bed": [[8, 0, 2]]})
    dataset = load_dataset(PRESETS["objectnav-hm3d-v2"], tmp_path, "val")
    assert (dataset.release, dataset.departures) == ("HM3D ObjectNav v2", [])
    assert "--task objectnav-hm3d-v2" in load_dataset(PRESETS["objectnav"], tmp_path, "val").departures[0]
    assert load_dataset(PRESETS["ovon"], tmp_path, "val_unseen").release == "HM3D-OVON"


def test_real_r2r_is_identified_by_content(real_data, tmp_path):
    tree = read_json(real_data / "datasets/R2R_VLNCE_v1-3_preprocessed/val_seen/val_seen.json.gz")
    write_json(tmp_path / "datasets/r2r/val_seen/val_seen.json", tree)
    assert load_r2r(tmp_path, "val_seen").release == "R2R-CE v1-3"
    tree["episodes"][5]["start_rotation"] = yaw_to_quaternion(0.3)
    write_json(tmp_path / "datasets/R2R_VLNCE_v1-3/val_seen/val_seen.json", tree)
    dataset = load_r2r(tmp_path, "val_seen")
    assert dataset.release is None
    assert "not R2R-CE v1-3" in dataset.departures[0]


def test_real_rxr_is_read_with_its_ground_truth(real_data):
    dataset = load_dataset(PRESETS["rxr-ce"], real_data, "val_unseen")
    assert (len(dataset.episodes), len(dataset.scene_paths), dataset.release) == (3669, 11, "RxR-CE v0")
    assert all(episode.truth and episode.instruction for episode in dataset.episodes)
    assert dataset.departures == ["The episode file has no instructions in hi or te, which this task includes."]
