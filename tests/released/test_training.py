"""Every unfinished training directory of commit 14988e7 resumes to the weights that that commit reached."""

from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

import torch
from models.one_thread import one_thread  # noqa: F401
from released.comparisons import assert_values_loaded, load_json, load_json_lines
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from wayfare.agents.cma import CmaModel
from wayfare.agents.navillm.agent import NavillmAgent
from wayfare.agents.ppo import PpoAgent
from wayfare.agents.vlm import VlmAgentConfig
from wayfare.agents.vlm.checkpoint_config import apply_checkpoint_prompts
from wayfare.checkpoints import Checkpoint
from wayfare.errors import InputError
from wayfare.speaker.model import load_speaker
from wayfare.train import read_recipe, train
from wayfare.train.metrics_logger import read_history

RECIPES = Path(__file__).with_name("recipes")
NAMES = ["ppo", "cma", "vlm", "vlm-dagger", "vlm-grpo", "navillm", "speaker", "speaker-grpo"]
# The error allowed, as a fraction of the weights' change after resuming. Muon orthogonalizes in bfloat16.
TOLERANCES = {"adamw": 2e-3, "muon": 5e-2}
RENAMED_CURVES = {
    "train/gradient": "train/grad_norm",
    "train/rate": "train/learning_rate",
    "train/right": "train/accuracy",
    "train/surprise": "train/nll",
    "train/lessons": "train/num_samples",
}


def read_config(name):
    return replace(read_recipe(RECIPES / f"{name}.yaml"), out=Path("training", name))


def sample_weights(directory, keys):
    """Return the values that the archive's `sample_weights` keeps, concatenated in the order of `keys`."""
    files = {name: load_file(directory / name) for name in {key.partition(":")[0] for key in keys}}
    samples = []
    for key in keys:
        file_name, _, tensor_name = key.partition(":")
        values = files[file_name][tensor_name].flatten()
        samples.append(values[:: len(values) // 64 + 1])
    return torch.cat(samples)


@pytest.mark.parametrize("name", NAMES)
def test_training_resumes_to_the_released_weights_and_curves(name):
    config = read_config(name)
    samples = load_file(f"expected/{name}.safetensors")
    expected = torch.cat(list(samples.values()))
    checkpoint = Checkpoint.find(config.out)
    change = (expected - sample_weights(checkpoint.folder, samples)).norm()
    assert checkpoint.step < config.steps
    assert change > 1e-3

    actual = sample_weights(train(config)["checkpoint"], samples)
    tolerance = TOLERANCES[config.optimizer.kind]
    assert (actual - expected).norm() < tolerance * change

    expected_history = load_json_lines(f"expected/{name}.history.jsonl")
    for line in expected_history:
        del line["seconds"], line["cpu_seconds"]
        for old_name in RENAMED_CURVES.keys() & line.keys():
            line[RENAMED_CURVES[old_name]] = line.pop(old_name)
    history = read_history(config.out)
    assert_values_loaded(expected_history[: checkpoint.step], history[: checkpoint.step])
    # Validation takes greedy actions, which a rounding error can change.
    train_curves = [{key: value for key, value in line.items() if "eval/" not in key} for line in expected_history]
    assert_values_loaded(train_curves, history, tolerance)


def test_resuming_upgrades_the_manifest_history_and_tensorboard():
    config = read_config("ppo")
    first_line = read_history(config.out)[0]
    assert first_line["train/grad_norm"] == load_json_lines(config.out / "history.jsonl")[0]["train/gradient"]
    train(config)
    manifest = load_json(config.out / "training.json")
    assert (manifest["version"], manifest["settings"]["gae_lambda"]) == (2, 0.8)
    assert load_json_lines(config.out / "history.jsonl")[0] == first_line
    events = EventAccumulator(str(config.out / "tensorboard")).Reload().Scalars("train/grad_norm")
    assert [event.step for event in events] == list(range(1, config.steps + 1))


def test_changed_setting_is_refused_under_its_new_name_and_modifies_nothing():
    config = read_config("ppo")
    before = {path: path.read_bytes() for path in config.out.glob("*.json*")}
    with pytest.raises(InputError, match=r"run: its settings\.gae_lambda is 0\.8, not 0\.95\. "):
        train(replace(config, gae_lambda=0.95))
    assert {path: path.read_bytes() for path in config.out.glob("*.json*")} == before


def test_checkpoint_with_old_keys_initializes_a_new_run():
    config = replace(read_config("navillm"), out=Path("new"), stop_at=1)
    assert load_json(train(config)["checkpoint"] / "navillm.json")["settings"]["compact_prompt"] is True


@pytest.mark.parametrize("name", NAMES)
def test_released_recipe_is_refused_with_the_new_keys(name):
    with pytest.raises(InputError, match=r"`optimizer\.rate` was renamed to `optimizer\.learning_rate`"):
        read_recipe(f"recipes/{name}.yaml")


@pytest.mark.parametrize("name", NAMES)
def test_checkpoint_manifest_loads_with_every_value(name):
    checkpoint = Checkpoint.find(f"training/{name}")
    assert_values_loaded(load_json(checkpoint.folder / "checkpoint.json"), checkpoint)


def test_policy_settings_load_with_every_value():
    directory = Checkpoint.find("training/ppo").folder
    assert_values_loaded(load_json(directory / "policy.json"), PpoAgent(directory).policy)


def test_cma_settings_load_with_every_value():
    directory = Checkpoint.find("training/cma").folder
    model = CmaModel.load(directory)
    assert_values_loaded(load_json(directory / "cma.json"), {"shape": model.shape, "words": model.vocabulary.words})


def test_navillm_settings_load_with_every_value():
    directory = Checkpoint.find("training/navillm").folder
    model = NavillmAgent(directory, "cpu").model
    stored = load_json(directory / "navillm.json")
    stored["settings"]["compact_prompt"] = stored["settings"].pop("terse")
    assert_values_loaded(stored, {"settings": model.settings, "widths": model.eyes.widths})


def test_prompt_settings_load_with_every_value():
    directory = Checkpoint.find("training/vlm").folder
    assert_values_loaded(load_json(directory / "prompts.json"), apply_checkpoint_prompts(VlmAgentConfig(), directory))


def test_speaker_settings_load_with_every_value():
    directory = Checkpoint.find("training/speaker").folder
    stored = load_json(directory / "speaker.json")
    stored["config"]["prompt_style"] = stored["config"].pop("wording")
    assert_values_loaded(stored, load_speaker(str(directory), "cpu").checkpoint_config)
