"""Checkpoints and speaker output of released versions open and reproduce their results. The fixtures are immutable."""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

import torch
import yaml
from models.one_thread import one_thread  # noqa: F401
from models.tiny_navillm import build_sample

from wayfare.agents.cma import CmaModel
from wayfare.agents.navillm.agent import NavillmAgent
from wayfare.agents.ppo import PpoAgent
from wayfare.agents.vlm import VlmAgentConfig
from wayfare.agents.vlm.agent import VlmAgent
from wayfare.checkpoints import Checkpoint
from wayfare.errors import InputError
from wayfare.models.cma.policy import CmaStepInputs
from wayfare.models.vlm import Picture, Turn
from wayfare.models.vlm.scoring import compute_log_probs
from wayfare.models.vlm.trainable import ModelConfig, TrainableVlm
from wayfare.runs import RolloutConfig, measure
from wayfare.speaker.model import load_speaker
from wayfare.speaker.output import read_generated_instructions
from wayfare.speaker.prompts import Keyframe
from wayfare.speaker.speaking import SpeakConfig, speak
from wayfare.tasks import PRESETS
from wayfare.train import train
from wayfare.train.metrics_logger import read_history
from wayfare.train.ppo.config import PpoConfig
from wayfare.train.recipes import parse_config
from wayfare.utils.renamed_keys import migrate_keys

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "data" / "training" / "version_1"
WAVE = np.sin(np.arange(2 * 32 * 32 * 3) / 7).reshape(2, 32, 32, 3) / 2 + 0.5
RGB = (WAVE * 255).astype(np.uint8)
DEPTH = WAVE[:, :16, :16, :1].astype(np.float32)
ODOMETRY = torch.tensor([[[0.0, 0, 0], [0.2, 0.1, -0.5]]])
REPLY = Turn("assistant", "Turn left.")


def compute_cma_outputs(directory):
    model = CmaModel.load(directory)
    ids = torch.tensor([model.vocabulary.encode("Walk on. Stop.")])
    frame_features = model.preprocessor(RGB, DEPTH, torch.device("cpu"))
    return model.policy(
        ids, frame_features, CmaStepInputs(torch.tensor([[0, 1]]), torch.tensor([[0, 1]]), ODOMETRY)
    ).logits


def compute_ppo_outputs(directory):
    policy = PpoAgent(Checkpoint.find(directory).folder).policy
    observations = {"depth": torch.tensor(DEPTH)[None], "gps": ODOMETRY[..., :2], "compass": ODOMETRY[..., 2:]}
    observations[policy.interface.goal] = ODOMETRY[..., :2] + 1
    return torch.cat([output.flatten() for output in policy(observations, torch.tensor([[0, 1]]), torch.ones(2, 4))])


def compute_navillm_outputs(directory):
    return NavillmAgent(directory, "cpu").model([build_sample(0, task="r2r")], is_acting=True).actions


def compute_vlm_outputs(directory):
    with closing(VlmAgent(VlmAgentConfig(device="cpu"), checkpoint=directory)) as agent:
        agent.start(PRESETS["r2r-ce"])
        assert agent.identity()["vlm"].items() >= {"history": 1, "frame_size": 32, "max_moves": 2}.items()
    model = TrainableVlm(ModelConfig(name=str(directory)))
    frames = map(Picture, RGB, [None] * 2, ODOMETRY[0])
    return model([model.embedder.example([Turn("user", ["Go.", *frames]), REPLY])])[0]


def compute_speaker_outputs(directory):
    embedder = load_speaker(str(directory), "cpu").embedder
    frames = map(Keyframe, RGB, WAVE.transpose(0, 3, 1, 2) > 0.7)
    return compute_log_probs(embedder, [embedder.example([Turn("user", ["r2r", *frames]), REPLY])])[0]


FOR_EACH_MODEL = pytest.mark.parametrize(
    ("model_name", "compute_outputs"),
    [
        ("cma", compute_cma_outputs),
        ("ppo", compute_ppo_outputs),
        ("navillm", compute_navillm_outputs),
        ("vlm", compute_vlm_outputs),
        ("speaker", compute_speaker_outputs),
    ],
)


def read_expected(name):
    return json.loads((VERSION_1_DIRECTORY / "expected.json").read_text())[name]


@pytest.fixture
def working_copy(data, tmp_path, monkeypatch):
    """Change to a copy of the fixtures, with a link to the `data` directory that they refer to."""
    monkeypatch.chdir(shutil.copytree(VERSION_1_DIRECTORY, tmp_path / "stored"))
    Path("data").symlink_to(data)


@FOR_EACH_MODEL
def test_version_1_checkpoint_reproduces_outputs(model_name, compute_outputs):
    actual = compute_outputs(VERSION_1_DIRECTORY / model_name).flatten().tolist()
    assert actual == pytest.approx(read_expected(model_name), abs=1e-4)


@pytest.mark.parametrize("name", ["cma", "vlm"])
def test_version_1_checkpoint_supplies_agent_and_task(name, data):
    run = RolloutConfig(
        checkpoint=VERSION_1_DIRECTORY / name, data=data, scenes=("scan_small",), limit=1, max_steps=2, quiet=True
    )
    assert measure(replace(run, vlm=VlmAgentConfig(max_new_tokens=2)) if name == "vlm" else run)["steps"] >= 1


def read_ppo_recipe():
    payload = migrate_keys(yaml.safe_load(Path("ppo.yaml").read_text()), PpoConfig)
    return replace(parse_config(payload, PpoConfig), out=Path("ppo"))


def test_version_1_training_directory_resumes(working_copy):
    before = read_history("ppo")
    result = train(read_ppo_recipe())
    assert (before[-1]["step"], result["step"]) == (2, 4) and read_history("ppo")[:2] == before
    assert compute_ppo_outputs("ppo").tolist() == pytest.approx(read_expected("ppo at the end"), abs=1e-3)


def resume_speak():
    options = {"scenes": ("scan_small",), "sample": 2, "max_new_tokens": 6, "no_java": True, "device": "cpu"}
    return speak(SpeakConfig(model="speaker", out=Path("told"), quiet=True, **options))


def test_version_1_speaker_output_opens_and_resumes(working_copy):
    original = read_generated_instructions("told")
    result = json.loads(Path("told/result.json").read_text())
    assert [(len(line.instructions), bool(line.references)) for line in original] == [(1, True)] * 2
    path = Path("told/instructions.jsonl")
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])
    assert (
        resume_speak()["metrics"] == pytest.approx(result["metrics"])
        and read_generated_instructions("told") == original
    )


def set_future_version(content):
    return content.replace(b'"version": 1', b'"version": 9').replace(b'"version":1', b'"version":9')


@FOR_EACH_MODEL
def test_missing_corrupt_or_newer_checkpoint_file_raises_clear_error(model_name, compute_outputs, working_copy):
    checkpoint = Checkpoint.find(model_name)
    assert len(checkpoint.files) > 1
    for path in (checkpoint.folder / name for name in ("checkpoint.json", *checkpoint.files)):
        original = path.read_bytes()
        message_by_content = {
            original[: len(original) // 2]: path.name,
            b"\xff" * len(original): str(checkpoint.folder),
        }
        if b'"version"' in original and path.name != "tokenizer.json":
            message_by_content[set_future_version(original)] = f"{path.name} has `version` 9.* Upgrade Wayfare"
        for content, message in message_by_content.items():
            path.write_bytes(content)
            with pytest.raises(InputError, match=message):
                compute_outputs(checkpoint.folder)
        if path.name != "checkpoint.json":
            path.unlink()
            with pytest.raises(InputError, match=f"{path.name} is missing"):
                compute_outputs(checkpoint.folder)
        path.write_bytes(original)


@pytest.mark.parametrize(
    "name",
    [
        *("ppo/training.json", "ppo/history.jsonl", "told/speech.json", "told/instructions.jsonl"),
        *(f"ppo/checkpoints/step_00000002/training/{name}.safetensors" for name in ("weights", "process_0")),
    ],
)
def test_corrupt_or_newer_directory_is_not_resumed(name, working_copy):
    path = Path(name)
    message_by_content = {b"[]\n": path.name, b"{}\n": path.name}
    if path.suffix == ".json":
        message_by_content[set_future_version(path.read_bytes())] = f"{path.name} has `version` 9.* Upgrade Wayfare"
    for content, message in message_by_content.items():
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            resume_speak() if name.startswith("told") else train(read_ppo_recipe())
        assert path.read_bytes() == content
