"""Every trainer trains, resumes and evaluates on a GPU: a real one if available, and otherwise a fake."""

from dataclasses import replace

import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

import torch
from models.fake_cuda import use_real_or_fake_cuda
from models.one_thread import one_thread  # noqa: F401
from train import tiny, toy

from wayfare.models.lora import LoraConfig
from wayfare.runs import RolloutConfig, measure
from wayfare.speaker.speaking import SpeakConfig, speak
from wayfare.train import DistributedContext, train


@pytest.fixture(autouse=True)
def gpu():
    with use_real_or_fake_cuda():
        yield


def train_with_resume(config):
    config = replace(config, device="cuda", precision="bfloat16")
    assert DistributedContext(config).device.type == "cuda"
    train(replace(config, stop_at=1))
    result = train(config)
    assert result["step"] == config.steps and result["train/grad_norm"] >= 0
    return result["checkpoint"]


def evaluate_checkpoint(checkpoint, data):
    return measure(RolloutConfig(checkpoint=checkpoint, data=data, limit=2, max_steps=2, device="cuda", quiet=True))


def test_mixing_devices_raises():
    cuda_tensor = torch.ones(2, device="cuda") * torch.tensor(2)
    assert (
        cuda_tensor.is_cuda and cuda_tensor[torch.tensor([0])].is_cuda and cuda_tensor.cpu().numpy().tolist() == [2, 2]
    )
    with pytest.raises(RuntimeError):
        cuda_tensor + torch.ones(2)
    with pytest.raises(TypeError):
        cuda_tensor.numpy()


def test_device_is_selected_per_run(tmp_path):
    devices = ["cpu", "cuda", "cpu"]
    assert [
        DistributedContext(replace(toy.build_config(tmp_path), device=device)).device.type for device in devices
    ] == devices


@pytest.mark.parametrize("recipe", [tiny.ppo, tiny.cma, tiny.navillm])
def test_agent_trains_and_evaluates_on_gpu(recipe, generated, tmp_path):
    assert evaluate_checkpoint(train_with_resume(recipe(generated, tmp_path / "run")), generated)["steps"] >= 1


def test_vlm_sft_and_lora_grpo_run_on_gpu(generated, tmp_path):
    config = tiny.vlm_grpo(generated, tmp_path / "grpo", train_with_resume(tiny.vlm(generated, tmp_path / "run")))
    adapter = train_with_resume(replace(config, model=replace(config.model, lora=LoraConfig(rank=1))))
    assert evaluate_checkpoint(adapter, generated)["steps"] >= 1


def test_speaker_sft_and_vt_grpo_run_on_gpu(generated, tmp_path):
    model = train_with_resume(
        tiny.speaker_grpo(generated, tmp_path / "grpo", train_with_resume(tiny.speaker(generated, tmp_path / "run")))
    )
    options = {"sample": 1, "max_new_tokens": 2, "no_java": True, "quiet": True}
    assert speak(SpeakConfig(model=str(model), data=generated, out=tmp_path / "told", **options))["routes"] == 1
