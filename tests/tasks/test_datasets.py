"""Reading benchmark files, as published and as modified by users' tools."""

import dataclasses
import gzip
import shutil

import pytest
from builders import R2R_SPLIT_PATH, read_json, read_small_episodes, write_json

from wayfare.errors import InputError
from wayfare.tasks import PRESETS, load_dataset


def load_r2r(data, split="val_unseen", **options):
    return load_dataset(PRESETS["r2r-ce"], data, split, **options)


def test_real_split_sizes(real_data):
    sizes = {split: len(load_r2r(real_data, split).episodes) for split in ("val_seen", "val_unseen", "test")}
    assert sizes == {"val_seen": 778, "val_unseen": 1839, "test": 3408}
    assert len({episode.key for episode in load_dataset(PRESETS["pointnav"], real_data, "test").episodes}) == 300
    dataset = load_dataset(PRESETS["objectnav"], real_data, "val_mini")
    first = dataset.episodes[0]
    assert (len(dataset.episodes), first.instruction, first.category_id, len(first.goals)) == (
        15,
        "Find the bed.",
        1,
        1044,
    )
    assert dataset.scene_paths[first.scene].with_suffix(".navmesh").is_file()


def test_unzipped_bom_and_crlf_files_load_identically(data, data_copy):
    for name in (R2R_SPLIT_PATH, f"{R2R_SPLIT_PATH}_gt"):
        zipped = data_copy / f"{name}.json.gz"
        text = gzip.decompress(zipped.read_bytes()).decode().replace(", ", ",\r\n")
        text = text.replace('"episode_id": 1,', '"episode_id": "1", "new_key": NaN,')
        (data_copy / f"{name}.json").write_bytes(text.encode("utf-8-sig"))
        zipped.unlink()
    assert load_r2r(data_copy).episodes == load_r2r(data).episodes


def test_internnav_layout_is_found(data, tmp_path):
    shutil.copytree((data / R2R_SPLIT_PATH).parent, tmp_path / "vln_ce/raw_data/r2r/val_unseen")
    (tmp_path / "scene_data").mkdir()
    (tmp_path / "scene_data/mp3d_ce").symlink_to(data / "scene_datasets")
    dataset = load_r2r(tmp_path, scenes=["scan_small"], limit=7)
    assert len(dataset.episodes) == 7 and all(path.is_file() for path in dataset.scene_paths.values())
    assert dataset.digest == load_r2r(data).digest


def test_rxr_is_filtered_by_language_and_role(data, tmp_path):
    languages = ["en-US", "en-IN", "hi-IN", "te-IN"]
    for role in ("guide", "follower"):
        episodes = read_small_episodes(data)[:4]
        for index, (episode, language) in enumerate(zip(episodes, languages, strict=True)):
            words = [{"word": "आगे", "start_time": float("nan")}]
            episode["episode_id"] = str(index)
            episode["instruction"] |= {"instruction_text": "आगे", "language": language, "timed_instruction": words}
        write_json(tmp_path / f"datasets/RxR_VLNCE_v0/val_seen/val_seen_{role}.json.gz", {"episodes": episodes})

    def list_languages(task, **options):
        return [item.language for item in load_dataset(task, tmp_path, "val_seen", **options).episodes]

    assert list_languages(PRESETS["rxr-ce"]) == languages
    assert list_languages(PRESETS["rxr-ce"], roles=("guide", "follower")) == 2 * languages
    assert list_languages(PRESETS["rxr-ce-internnav"]) == languages[:2]
    assert list_languages(dataclasses.replace(PRESETS["rxr-ce"], languages=("hi", "en-US"))) == ["en-US", "hi-IN"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start_position": [0, 1]}, r"episodes\[3\].start_position"),
        ({"start_position": [0, float("nan"), 0]}, r"episodes\[3\].start_position"),
        ({"start_rotation": [0.7071, 0, 0.7071, 0]}, "start_rotation"),
        ({"episode_id": 1}, "2 times"),
        ({"goals": []}, "no `goals`"),
        ({"start_position": [50, 0, 0]}, "same release"),
    ],
)
def test_invalid_field_is_named_in_error(data_copy, change, message):
    payload = read_json(data_copy / f"{R2R_SPLIT_PATH}.json.gz")
    payload["episodes"][3] |= change
    write_json(data_copy / f"{R2R_SPLIT_PATH}.json.gz", payload)
    with pytest.raises(InputError, match=rf"val_unseen(_gt)?\.json\.gz.*{message}"):
        load_r2r(data_copy)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-100], "not a whole gzip"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (lambda _: gzip.compress(b"[" * 200_000), "not valid JSON"),
        (lambda _: gzip.compress(b"[]"), "right file"),
    ],
)
def test_invalid_file_is_named_in_error(data_copy, damage, message):
    path = data_copy / f"{R2R_SPLIT_PATH}.json.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=rf"val_unseen\.json\.gz.*{message}"):
        load_r2r(data_copy)


def test_unknown_split_or_scene_error_lists_choices(data):
    with pytest.raises(InputError, match="Choose a split from: val_unseen"):
        load_r2r(data, "val")
    with pytest.raises(InputError, match="Choose from: scan_large, scan_small"):
        load_r2r(data, scenes=["scan_smal"])
