"""A training run resumes only with unchanged inputs, and loses no step to a failed validation."""

import importlib
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

from models.one_thread import one_thread  # noqa: F401
from train import tiny, toy

from wayfare.checkpoints import Checkpoint, list_checkpoints
from wayfare.errors import EpisodeError, InputError
from wayfare.train import train
from wayfare.train.metrics_logger import read_history
from wayfare.utils.signals import Terminated


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def test_edited_trainer_is_refused_unless_changes_are_allowed_or_it_is_overwritten(tmp_path, monkeypatch):
    source = tmp_path / "edited_trainer.py"
    source.write_text("from train.toy import Toy\nclass Edited(Toy): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "edited_trainer", importlib.import_module("edited_trainer"))
    config = toy.build_config(tmp_path / "run", trainer="edited_trainer:Edited")
    train(replace(config, stop_at=4))
    source.write_text(source.read_text() + "LIMIT = 1\n")
    with pytest.raises(InputError, match=r"edited_trainer has changed.*--overwrite.*--allow-changes"):
        train(config)
    assert train(replace(config, allow_changes=True))["steps_by_input_version"] == [4, 8]

    (config.out / "notes.txt").write_text("mine")
    assert "steps_by_input_version" not in train(replace(config, seed=1, stop_at=2, overwrite=True))
    assert [path.name for path in list_checkpoints(config.out)] == ["step_00000002"]
    assert [line["step"] for line in read_history(config.out)] == [2]
    assert (config.out / "notes.txt").read_text() == "mine"


def test_file_in_a_custom_config_is_compared_and_home_is_expanded(tmp_path, monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class LabelsConfig(toy.ToyConfig):
        labels: Path

    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "labels.txt").write_text("a")
    config = LabelsConfig(**vars(toy.build_config("~/run")), labels="~/labels.txt")
    assert train(replace(config, stop_at=4))["checkpoint"].is_relative_to(tmp_path / "run")
    (tmp_path / "labels.txt").write_text("b")
    with pytest.raises(InputError, match=r"labels\.txt\) has changed"):
        train(config)


def test_changed_mesh_or_initial_weights_are_refused(generated, tmp_path):
    data = shutil.copytree(generated, tmp_path / "data")
    initial = train(replace(tiny.ppo(data, tmp_path / "initial"), stop_at=4))["checkpoint"]
    config = replace(tiny.ppo(data, tmp_path / "run"), init_checkpoint=tmp_path / "initial", stop_at=4)
    train(config)
    (mesh,) = data.glob("scene_datasets/*/*/*.glb")
    for path, message in ((mesh, "mesh .* has changed"), (initial / "model.safetensors", "model.safetensors")):
        flip_last_byte(path)
        with pytest.raises(InputError, match=message):
            train(config)
        flip_last_byte(path)
    assert train(config)["step"] == 4
    with pytest.raises(InputError, match="would delete the input"):
        train(replace(config, init_checkpoint=config.out, overwrite=True))
    assert Checkpoint.find(config.out).step == 4


@pytest.mark.parametrize(("evaluate_every", "failed_step"), [(0, 12), (5, 5)])
def test_failed_validation_logs_no_score_and_is_repeated(tmp_path, monkeypatch, evaluate_every, failed_step):
    def fail(_):
        raise EpisodeError("Episode 3 errored")

    config = toy.build_config(tmp_path / "failed", evaluate_every=evaluate_every)
    with monkeypatch.context() as patch, pytest.raises(EpisodeError, match="has no score: Episode 3 errored"):
        patch.setattr(toy.Toy, "evaluate", fail)
        train(config)
    assert Checkpoint.find(config.out).step == failed_step
    assert not any("eval/loss" in line for line in read_history(config.out))
    train(config)
    train(replace(config, out=tmp_path / "whole"))
    actual, expected = (
        [(line["step"], line.get("eval/loss")) for line in read_history(tmp_path / name)]
        for name in ("failed", "whole")
    )
    assert actual == expected


def test_sigterm_saves_before_validation_and_leaves_no_draft(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_SIGNAL_AT", "11")
    with pytest.raises(Terminated):
        train(toy.build_config(tmp_path))
    assert Checkpoint.find(tmp_path).step == 12
    assert not [*tmp_path.rglob("*.part"), *tmp_path.rglob(".scratch")]
    assert train(toy.build_config(tmp_path))["eval/loss"] > 0
