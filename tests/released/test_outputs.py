"""Every output directory of commit 14988e7 opens with all its values, and resumes to the same result."""

import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
from released.comparisons import assert_values_loaded, load_json, load_json_lines

from wayfare.data.demonstrations import read_demonstrations
from wayfare.data.tours import read_tours
from wayfare.data.tours.merging import Reconstruction
from wayfare.data.tours.pipeline import read_video_reports
from wayfare.runs import read_records, read_run
from wayfare.speaker.output import read_generated_instructions
from wayfare.viz import write_report

CHECKPOINT_RUNS = ["runs/ppo", "runs/cma", "runs/vlm", "runs/navillm"]
RUNS = [
    *("collections/dialog", "collections/routes"),
    *("runs/dialog", "runs/body", "runs/frontier", "runs/reverie", "runs/soon"),
    *CHECKPOINT_RUNS,
]


def keep_first_line(path):
    first_line = Path(path).read_bytes().splitlines(keepends=True)[0]
    Path(path).write_bytes(first_line)
    return first_line


@pytest.mark.parametrize("directory", [*RUNS, "training/cma/rounds/round_001/source_1"])
def test_records_load_with_every_value(directory):
    stored = load_json_lines(f"{directory}/records.jsonl")
    assert stored
    assert_values_loaded(stored, list(read_records(directory)))


@pytest.mark.parametrize("directory", RUNS)
def test_run_settings_load_with_every_value(directory):
    run = read_run(directory)
    stored_task = load_json(f"{directory}/run.json")["task"]
    stored_task["sensors"] = [sensor | {"name": name} for name, sensor in stored_task["sensors"].items()]
    assert_values_loaded(stored_task, run.task)
    assert_values_loaded(load_json(f"{directory}/sources.json"), run.sources)


@pytest.mark.parametrize("directory", RUNS)
def test_run_resumes_to_the_same_records_and_metrics(directory, repeat_command):
    if directory in CHECKPOINT_RUNS:
        pytest.importorskip("transformers", reason="needs the extra `models`")
    records_path = Path(directory, "records.jsonl")
    expected_records = load_json_lines(records_path)
    expected_metrics = load_json(f"{directory}/result.json")["metrics"]
    first_line = keep_first_line(records_path)
    repeat_command(directory)
    assert records_path.read_bytes().startswith(first_line)
    assert_values_loaded(expected_records, load_json_lines(records_path), tolerance=1e-4)
    assert_values_loaded(expected_metrics, load_json(f"{directory}/result.json")["metrics"], tolerance=1e-4)


@pytest.mark.parametrize("directory", ["runs/dialog", "runs/soon"])
def test_report_of_a_run_is_written(directory):
    assert write_report(directory, Path("report"), data=Path("dataset"), quiet=True).is_file()


def test_export_opens_and_resumes(repeat_command):
    parquet = pytest.importorskip("pyarrow.parquet", reason="needs the extra `lerobot`")
    collected = read_demonstrations("collections/dialog", data=Path("dataset"))
    exported = read_demonstrations("exports/dialog")
    assert any(trajectory.dialog for trajectory in collected)
    for actual, expected in zip(exported, collected, strict=True):
        assert (actual.key, actual.instruction, actual.dialog) == (expected.key, expected.instruction, expected.dialog)
        np.testing.assert_array_equal(actual.actions, expected.actions)
        np.testing.assert_array_equal(actual.poses, expected.poses)
    table_path = max(Path("exports/dialog").rglob("*.parquet"))
    expected_table = parquet.read_table(table_path).to_pydict()
    table_path.unlink()
    repeat_command("exports/dialog")
    assert_values_loaded(expected_table, parquet.read_table(table_path).to_pydict(), tolerance=1e-4)


def test_interrupted_generation_resumes_from_its_parts(generated, repeat_command):
    # The `generated` fixture has the same seed, and therefore the same house.
    shutil.copytree(generated / "scene_datasets", "generated/scene_datasets")
    repeat_command("generated")
    expected_paths = [path for path in Path("expected/generated").rglob("*.json*") if path.is_file()]
    assert len(expected_paths) > 10
    for path in expected_paths:
        assert_values_loaded(load_json(path), load_json(path.relative_to("expected")), key_path=f"{path}:")
    assert not Path("generated/.parts").exists()


def test_instructions_open_and_resume(repeat_command):
    expected_lines = load_json_lines("instructions/instructions.jsonl")
    expected_metrics = load_json("instructions/result.json")["metrics"]
    assert_values_loaded(expected_lines, read_generated_instructions("instructions"))
    pytest.importorskip("transformers", reason="needs the extra `models`")
    keep_first_line("instructions/instructions.jsonl")
    repeat_command("instructions")
    assert load_json_lines("instructions/instructions.jsonl") == expected_lines
    assert_values_loaded(expected_metrics, load_json("instructions/result.json")["metrics"])


def test_tours_load_with_every_value():
    (video_directory,) = Path("tours/videos").iterdir()
    (survey,) = read_video_reports(Path("tours"))
    assert_values_loaded(load_json(video_directory / "survey.json"), survey)
    assert survey.captions[0].objects[0].name == "sofa"
    stored = (video_directory / "trajectories.json").read_text()
    tours = read_tours(Path("tours").absolute())
    resolved = stored.replace('"image":"', f'"image":"{video_directory.absolute()}/')
    assert_values_loaded(msgspec.json.decode(resolved), tours)


def test_tours_resume_from_their_stages_without_loading_a_model(repeat_command, monkeypatch):
    pytest.importorskip("huggingface_hub", reason="needs the extra `models`")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    # The command names models that do not exist, so it succeeds only if every stored stage is reused.
    (video_directory,) = Path("tours/videos").iterdir()
    expected = {name: load_json(video_directory / name) for name in ("survey.json", "trajectories.json")}
    (video_directory / "trajectories.json").unlink()
    repeat_command("tours")
    assert_values_loaded(expected, {name: load_json(video_directory / name) for name in expected}, tolerance=1e-3)


def test_reconstruction_stage_keeps_its_field_order():
    (path,) = Path("expected/stages").iterdir()
    _, pieces = msgspec.json.decode(path.read_bytes(), type=tuple[str, list[Reconstruction]])
    camera = {"centre": [1, 2, 3], "rotation": [0, 0.6, 0, 0.8], "depth": 2.5}
    assert_values_loaded([{"model": "model", "fov": 74.5, "cameras": {"3": camera}}], pieces)
