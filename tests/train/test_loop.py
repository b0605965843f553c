import errno
import json
import shutil
from dataclasses import replace

import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from train import toy

from wayfare.checkpoints import Checkpoint, list_checkpoints
from wayfare.errors import InputError, WayfareError
from wayfare.train import OptimizerConfig, checkpoint_manager, train
from wayfare.train.metrics_logger import read_history
from wayfare.train.step import seed_torch


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(toy.load_weights(first), toy.load_weights(second), rtol=0, atol=tolerance)


def read_metric(out, name):
    return [(line["step"], line[name]) for line in read_history(out) if name in line]


def test_loop_matches_plain_torch_loop(tmp_path):
    config = toy.build_config(
        tmp_path, micro_batch_size=3, optimizer=OptimizerConfig(learning_rate=0.01, warmup_ratio=0)
    )
    train(config)
    seed_torch(0)
    reference = toy.Toy(config, None)
    optimizer = torch.optim.Adam(reference.model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
    for parameter in reference.model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    for step in range(12):
        loss = reference.loss(reference.batch(step, range(8)))
        (loss.total / loss.count).backward()
        torch.nn.utils.clip_grad_norm_(reference.model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad(set_to_none=False)
    torch.testing.assert_close(toy.load_weights(tmp_path), dict(reference.model.state_dict()), rtol=0, atol=1e-5)


@pytest.mark.parametrize("kind", ["adamw", "muon"])
def test_killed_run_resumes_to_same_weights_and_metrics(tmp_path, kind):
    config = toy.build_config(
        tmp_path / "whole", dropout=0.2, precision="bfloat16", keep_latest_k=3, optimizer=OptimizerConfig(kind=kind)
    )
    train(config)
    # The state after SIGKILL: the history is ahead of the checkpoint and truncated, and a checkpoint is partial.
    shutil.copytree(tmp_path / "whole", killed := tmp_path / "killed")
    _, second, third = list_checkpoints(killed)
    shutil.rmtree(third)
    second.rename(killed / "checkpoints" / ".scratch")
    with (killed / "history.jsonl").open("a") as file:
        file.write('{"step": 1')
    assert train(replace(config, out=killed))["step"] == 12
    assert_same_weights(tmp_path / "whole", killed)
    assert Checkpoint.find(killed).digest == Checkpoint.find(tmp_path / "whole").digest
    assert read_metric(killed, "train/loss") == read_metric(tmp_path / "whole", "train/loss")
    assert not (killed / "checkpoints" / ".scratch").exists()


def test_sigterm_saves_current_step(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_SIGNAL_AT", "5")
    with pytest.raises(KeyboardInterrupt):
        train(toy.build_config(tmp_path))
    assert Checkpoint.find(tmp_path).step == 6


def test_validation_is_periodic_and_does_not_change_weights(tmp_path):
    result = train(toy.build_config(tmp_path / "often", dropout=0.5, evaluate_every=5))
    train(toy.build_config(tmp_path / "never", dropout=0.5))
    assert_same_weights(tmp_path / "often", tmp_path / "never")
    events = EventAccumulator(str(tmp_path / "often" / "tensorboard")).Reload().Scalars("eval/loss")
    assert [event.step for event in events] == [5, 10, 12]
    assert events[-1].value == pytest.approx(result["eval/loss"])
    assert [path.name for path in list_checkpoints(tmp_path / "often")] == ["step_00000008", "step_00000012"]


def test_non_finite_loss_stops_run_and_preserves_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_NAN_AT", "7")
    with pytest.raises(WayfareError, match=r"At step 8 the loss is nan.*step_00000004"):
        train(toy.build_config(tmp_path))
    assert all(tensor.isfinite().all() for tensor in toy.load_weights(tmp_path).values())


def test_out_of_memory_error_suggests_micro_batch_size(tmp_path, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(toy.Toy, "loss", raise_out_of_memory)
    with pytest.raises(WayfareError, match="lower --micro-batch-size"):
        train(toy.build_config(tmp_path))


def test_save_preserves_checkpoints_on_enospc(tmp_path, monkeypatch):
    config = toy.build_config(tmp_path / "full", keep_latest_k=1)
    train(replace(config, stop_at=4))

    def raise_enospc(_, path):
        path.write_bytes(b"part")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(WayfareError, match=r"No space left.*Free disk space"):
        patch.setattr(checkpoint_manager, "save_file", raise_enospc)
        train(config)
    assert [entry.name for entry in (config.out / "checkpoints").iterdir()] == ["step_00000004"]
    train(config)
    train(replace(config, out=tmp_path / "whole"))
    assert_same_weights(config.out, tmp_path / "whole")


def test_resume_requires_same_config(tmp_path):
    train(toy.build_config(tmp_path, stop_at=4))
    with pytest.raises(InputError, match=r"settings\.seed is 0, not 1"):
        train(toy.build_config(tmp_path, seed=1))
    finished = train(toy.build_config(tmp_path, micro_batch_size=2, log_every=1))
    assert train(toy.build_config(tmp_path)) == finished


def test_field_missing_from_manifest_has_its_default(tmp_path):
    train(toy.build_config(tmp_path, stop_at=4))
    manifest = json.loads((path := tmp_path / "training.json").read_text())
    del manifest["settings"]["dropout"], manifest["settings"]["optimizer"]["max_grad_norm"]
    path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"settings\.dropout"):
        train(toy.build_config(tmp_path, dropout=0.5))
    assert train(toy.build_config(tmp_path))["step"] == 12


def test_corrupt_or_newer_checkpoint_raises_clear_error(tmp_path):
    checkpoint_directory = train(toy.build_config(tmp_path, stop_at=8))["checkpoint"]
    (checkpoint_directory / "training" / "exp_avg.safetensors").write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"exp_avg\.safetensors cannot be read.*checkpoint before"):
        train(toy.build_config(tmp_path))
    (checkpoint_directory / "checkpoint.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match="Upgrade Wayfare"):
        Checkpoint.find(tmp_path)
    with pytest.raises(InputError, match="holds no checkpoint"):
        Checkpoint.find(tmp_path / "tensorboard")
