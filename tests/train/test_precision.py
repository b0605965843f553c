"""The default precision follows the device, and a resumed run keeps its own."""

import json
from dataclasses import replace

import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

import torch
from safetensors.torch import load_file
from train.toy import build_config

from wayfare.errors import InputError
from wayfare.train import train
from wayfare.train.config import OptimizerConfig
from wayfare.train.optimizers import create_optimizers


def set_bfloat16_support(monkeypatch, is_supported):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_bf16": is_supported})


def read_precision(config):
    return json.loads((config.out / "training.json").read_text())["settings"]["precision"]


@pytest.mark.parametrize(("is_supported", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_default_precision_follows_the_cpu_and_survives_resuming_on_another(
    tmp_path, monkeypatch, is_supported, expected
):
    explicit_result = train(build_config(tmp_path / "explicit", precision=expected))
    config = build_config(tmp_path / "default", precision=None)
    set_bfloat16_support(monkeypatch, is_supported)
    train(replace(config, stop_at=4))
    set_bfloat16_support(monkeypatch, not is_supported)
    result = train(config)
    assert read_precision(config) == expected
    weights = [load_file(run["checkpoint"] / "model.safetensors") for run in (result, explicit_result)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)

    other_precision = "float32" if is_supported else "bfloat16"
    with pytest.raises(InputError, match=r"settings\.precision"):
        train(replace(config, precision=other_precision))
    train(replace(config, overwrite=True, stop_at=1))
    assert read_precision(config) == other_precision


def test_emulated_muon_matches_torch_and_runs_no_bfloat16_matmul(monkeypatch):
    updates = []
    for is_supported in (True, False):
        set_bfloat16_support(monkeypatch, is_supported)
        torch.manual_seed(0)
        model = torch.nn.Linear(48, 32, bias=False)
        initial_weight = model.weight.detach().clone()
        model.weight.grad = torch.randn_like(model.weight)
        (optimizer,) = create_optimizers(model, OptimizerConfig(kind="muon"), lambda _: 1.0)
        with torch.profiler.profile(record_shapes=True) as profile:
            optimizer.step()
        dtypes = {event.input_dtypes[0] for event in profile.events() if event.name in ("aten::mm", "aten::addmm")}
        assert dtypes == {"c10::BFloat16" if is_supported else "float"}
        updates.append(model.weight.detach() - initial_weight)
    assert (updates[0] - updates[1]).norm() < 0.01 * updates[0].norm()
