"""Two processes produce the same weights as one, with DDP and with FSDP, through evaluations and resumes."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

import torch
from models.one_thread import one_thread  # noqa: F401
from safetensors.torch import load_file
from train import tiny, toy

from wayfare.checkpoints import Checkpoint
from wayfare.models.lora import LoraConfig
from wayfare.train import train
from wayfare.train.metrics_logger import read_history

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
FSDP = {"fsdp": True, "stop_at": 1}
FSDP_WITH_CHECKPOINTING = FSDP | {"gradient_checkpointing": True}
# The config overrides of each resumed segment of a two-process run.
SEGMENTS = {
    "ddp": [{"micro_batch_size": 3}],
    "fsdp": [{"fsdp": True, "micro_batch_size": 3, "evaluate_every": 3, "stop_at": 5}, {"fsdp": True}],
    "moved": [{"fsdp": True, "stop_at": 7}],
    "ppo": [{"stop_at": 4}, {}],
    "cma": [{}],
    "navillm": [FSDP_WITH_CHECKPOINTING, {"fsdp": True}],
    "vlm": [{"stop_at": 1}, FSDP_WITH_CHECKPOINTING | {"stop_at": None}],
    "vlm-grpo": [FSDP_WITH_CHECKPOINTING | {"stop_at": None}],
    "speaker": [FSDP_WITH_CHECKPOINTING, {}],
    "speaker-grpo": [FSDP | {"stop_at": None}],
}


@pytest.fixture(scope="module")
def recipes(generated, tmp_path_factory):
    """Each recipe, trained by one process into its `out`, and by two into `out` with " two" after it."""
    out = tmp_path_factory.mktemp("processes")
    configs = {name: toy.build_config(out / name) for name in ("ddp", "fsdp", "moved")}
    configs |= {
        name: getattr(tiny, name)(generated, out / name) for name in ("ppo", "cma", "navillm", "vlm", "speaker")
    }
    grpo = tiny.vlm_grpo(generated, out / "vlm-grpo", out / "vlm")
    configs["vlm-grpo"] = replace(grpo, model=replace(grpo.model, lora=LoraConfig(rank=1)))
    configs["speaker-grpo"] = tiny.speaker_grpo(generated, out / "speaker-grpo", out / "speaker")
    for config in configs.values():
        train(config)
    segments = [
        replace(configs[name], out=out / f"{name} two", **overrides) for name in configs for overrides in SEGMENTS[name]
    ]
    (out / "segments").write_bytes(pickle.dumps(segments))
    python_path = os.pathsep.join(map(str, Path(__file__).parents[1:3]))
    environment = os.environ | {"PYTHONPATH": python_path, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *TORCHRUN, "-m", "train.two_processes", out / "segments"]
    subprocess.run(command, env=environment, check=True, timeout=900)
    # One process finishes what two began.
    train(replace(configs["moved"], out=out / "moved two"))
    return configs


def load_weights(out):
    checkpoint = Checkpoint.find(out)
    return {name: load_file(checkpoint.folder / name) for name in checkpoint.files if name.endswith(".safetensors")}


def read_losses(out):
    return {line["step"]: line["train/loss"] for line in read_history(out)}


@pytest.mark.parametrize("name", SEGMENTS)
def test_two_processes_match_one(recipes, name):
    single_directory = recipes[name].out
    distributed_directory = single_directory.with_name(f"{name} two")
    is_toy = recipes[name].trainer == toy.NAME
    assert Checkpoint.find(distributed_directory).step == recipes[name].steps and load_weights(single_directory)
    torch.testing.assert_close(
        load_weights(distributed_directory), load_weights(single_directory), rtol=0, atol=1e-6 if is_toy else 1e-5
    )
    # The toy's lines are means of two steps, which a stop between them divides.
    if name not in ("fsdp", "moved"):
        assert read_losses(distributed_directory) == pytest.approx(
            read_losses(single_directory), rel=1e-6, abs=0 if is_toy else 1e-5
        )
