import shutil
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

import torch
from builders import R2R_SPLIT_PATH, read_json, write_json
from safetensors.torch import load_file

from wayfare.actions import FORWARD, LEFT, NO_ACTION, RIGHT, STOP
from wayfare.agents.cma import CmaAgent, CmaModel
from wayfare.checkpoints import Checkpoint
from wayfare.envs import EnvConfig
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError
from wayfare.models.cma.config import CmaModelConfig
from wayfare.models.cma.vocabulary import UNKNOWN, Vocabulary
from wayfare.runs import EvalConfig, RolloutConfig, evaluate, roll_out
from wayfare.train import DistributedContext, OptimizerConfig, train
from wayfare.train.algorithms.dagger import DaggerConfig, DaggerSource, MixingAgent
from wayfare.train.cma.collator import CmaCollator
from wayfare.train.cma.config import CmaConfig
from wayfare.train.cma.dataset import CmaDatasetBuilder
from wayfare.train.metrics_logger import read_history
from wayfare.train.validation import ValidationConfig

MODEL_CONFIG = CmaModelConfig(hidden=32, frame_size=(16, 12), widths=(8,))
DAGGER_CONFIG = DaggerConfig(rounds=2, start_step=2, episodes=3, max_steps=12)


def build_config(data, out, env=None, **overrides):
    env = EnvConfig(**{"data": data, "resolution": (16, 12), "limit": 9} | (env or {}))
    options = {
        "steps": 6,
        "batch_size": 2,
        "model": MODEL_CONFIG,
        "validation": ValidationConfig(episodes=0),
        "mirror": True,
    } | overrides
    return CmaConfig(env=env, out=out, precision="float32", log_every=1, quiet=True, **options)


def load_source(data, **overrides):
    options = RolloutConfig(**{"data": data, "resolution": (16, 12), "limit": 9, "quiet": True} | overrides)
    return DaggerSource(options, build_dataset(options, build_task(options)))


def build_model(source):
    torch.manual_seed(0)
    return CmaModel(
        MODEL_CONFIG, Vocabulary().with_words_from([episode.instruction for episode in source.dataset.episodes], 1)
    )


def load_weights(out):
    return load_file(Checkpoint.find(out).folder / "model.safetensors")


def assert_same_weights(first, second, atol=0):
    torch.testing.assert_close(load_weights(first), load_weights(second), rtol=0, atol=atol)


@pytest.fixture(scope="module")
def trained_config(generated, tmp_path_factory):
    config = build_config(generated, tmp_path_factory.mktemp("cma") / "run", dagger=DAGGER_CONFIG)
    train(config)
    return config


def test_training_batch_reproduces_rollout_logits(generated, tmp_path):
    """Padded episodes that are re-rendered from records reproduce the logits of a live rollout in reused slots."""
    source = load_source(generated, slots=2, max_steps=40)
    logits_by_instruction = {}
    model = build_model(source)

    class RecordingAgent(CmaAgent):
        def step(self, slots, observations, previous, states):
            logits, states = super().step(slots, observations, previous, states)
            for text, row in zip(observations["instruction"], logits, strict=True):
                logits_by_instruction.setdefault(text, []).append(row[:4])
            return logits, states

    records = list(roll_out(source.config, MixingAgent(RecordingAgent(model=model), 0.9), source.dataset))
    samples = [
        replace(dagger_sample, instructions=[dagger_sample.record.episode.instruction])
        for dagger_sample in CmaDatasetBuilder(source, 0).iter_dagger_samples(records)
    ]
    config = build_config(generated, tmp_path, mirror=False)
    batch = CmaCollator(config, model, DistributedContext(config)).collate_samples(
        samples, [np.random.default_rng()] * len(samples)
    )
    logits = model.policy(batch.ids, batch.frame_features, batch.steps).logits
    assert len(samples) == 9 and len(set(map(len, samples))) > 1
    for sample, row in zip(samples, logits, strict=True):
        torch.testing.assert_close(
            row[: len(sample), :4], torch.stack(logits_by_instruction[sample.instructions[0]]), rtol=0, atol=2e-4
        )


def test_mirroring_swaps_left_and_right_in_all_inputs(generated, tmp_path):
    source = load_source(generated)
    config = build_config(generated, tmp_path)
    sample = replace(
        next(CmaDatasetBuilder(source, 0).iter_demonstrations()), instructions=["Turn left, then right. Left!"]
    )
    model = build_model(source)
    collator = CmaCollator(config, model, DistributedContext(config))
    plain, mirrored = (collator.collate_samples([sample], [np.random.default_rng(seed)]) for seed in (0, 2))
    assert mirrored.ids[0].tolist() == model.vocabulary.encode("turn right, then left. right.") != plain.ids[0].tolist()
    assert torch.equal(mirrored.frame_features.frames, plain.frame_features.frames.flip(2))
    assert torch.equal(mirrored.labels == LEFT, plain.labels == RIGHT)
    assert torch.equal(mirrored.steps.previous_actions[0, 1:], mirrored.labels[0, :-1])
    # The mirrored odometry is consistent with the mirrored actions, in turn direction and in forward displacement.
    odometry = mirrored.steps.odometry[0, : len(sample)]
    actions = mirrored.labels[0, : len(sample) - 1]
    (ahead, right, _) = odometry.diff(dim=0).T
    heading = odometry[:, 2]
    assert torch.equal(heading.diff().sin() > 0.1, actions == LEFT)
    errors = torch.hypot(ahead - 0.25 * heading[1:].cos(), right + 0.25 * heading[1:].sin())
    assert errors[actions == FORWARD].quantile(0.7) < 1e-3


def test_loss_weights_and_progress_match_vlnce(generated):
    sample = next(CmaDatasetBuilder(load_source(generated), 0).iter_demonstrations())
    distances = sample.record.distances
    np.testing.assert_allclose(sample.compute_progress(), (distances[0] - distances[:-1]) / distances[0], atol=1e-6)
    sample = replace(sample, labels=np.array([LEFT, LEFT, FORWARD, FORWARD, NO_ACTION, FORWARD, STOP]))
    np.testing.assert_allclose(sample.compute_loss_weights(3.2) * 14.8, [3.2, 1, 3.2, 1, 0, 3.2, 3.2])


def test_stop_radius_applies_only_at_route_end(generated):
    source = load_source(generated, limit=1)
    (sample,) = CmaDatasetBuilder(source, 1.0).iter_demonstrations()
    np.testing.assert_array_equal(sample.labels == STOP, sample.record.distances[:-1] < 1)
    path = sample.record.episode.reference_path
    out_and_back = replace(sample.record.episode, reference_path=path + path[-2::-1] + path[1:], truth=None)
    (sample,) = CmaDatasetBuilder(
        source._replace(dataset=replace(source.dataset, episodes=[out_and_back])), 1
    ).iter_demonstrations()
    is_near = sample.record.distances[:-1] < 1
    half = len(sample) // 2
    assert is_near[:half].any() and STOP not in sample.labels[:half] and sample.labels[-1] == STOP


def test_failed_demonstration_is_omitted(generated):
    source = load_source(generated)
    episodes = source.dataset.episodes
    episodes[:3] = [replace(episode, truth=replace(episode.truth, actions=[STOP])) for episode in episodes[:3]]
    samples = list(CmaDatasetBuilder(source, 0).iter_demonstrations())
    assert {sample.record.episode.route for sample in samples} == {episode.route for episode in episodes[3:]}
    assert [len(sample.instructions) for sample in samples] == [3, 3]


def test_overfits_two_routes(generated, tmp_path):
    optimizer = OptimizerConfig(kind="muon", learning_rate=0.02)
    train(
        build_config(
            generated,
            tmp_path / "run",
            {"limit": 6},
            steps=40,
            optimizer=optimizer,
            mirror=False,
            instructions_per_route=1,
        )
    )
    first, *_, last = read_history(tmp_path / "run")
    assert last["train/action_loss"] < first["train/action_loss"] / 4 and last["train/accuracy"] > 0.8


def test_dagger_resumes_exactly_with_and_without_frame_cache(trained_config, tmp_path):
    assert [line["train/num_samples"] for line in read_history(trained_config.out)] == [3, 3, 6, 6, 9, 9]
    config = replace(trained_config, out=tmp_path / "run")
    train(replace(config, stop_at=3))
    train(replace(config, stop_at=5, cache_gb=0))
    train(config)
    assert_same_weights(trained_config.out, config.out)


def test_evaluation_is_unprivileged_and_independent_of_slot_count(trained_config, generated, tmp_path):
    run = EvalConfig(
        checkpoint=trained_config.out, data=generated, limit=3, max_steps=12, out=tmp_path / "a", quiet=True
    )
    run = replace(run, agent_options=("sample=true",))
    result = evaluate(run)
    assert (result["agent"], result["privileges"], result["episodes"]) == ("cma", [], 3)
    assert evaluate(replace(run, slots=1, out=tmp_path / "b"))["metrics"] == result["metrics"]
    assert evaluate(replace(run, resolution=(64, 48), out=tmp_path / "c"))["complete"]


def test_init_checkpoint_extends_vocabulary_with_extra_split(trained_config, generated, data_copy, tmp_path):
    payload = read_json(data_copy / f"{R2R_SPLIT_PATH}.json.gz")
    payload["episodes"] = [episode for episode in payload["episodes"] if "scan_small" in episode["scene_id"]][:2]
    for episode in payload["episodes"]:
        episode["instruction"]["instruction_text"] = "Pass the harpsichord."
    write_json(data_copy / "datasets/R2R_VLNCE_v1-3_preprocessed/spoken/spoken.json.gz", payload)
    optimizer = OptimizerConfig(learning_rate=1e-9)
    rounds = DaggerConfig(rounds=1, episodes=11, max_steps=3)
    config = replace(trained_config, out=tmp_path / "run", steps=1, optimizer=optimizer, dagger=rounds)
    result = train(replace(config, init_checkpoint=trained_config.out, extra_splits=(f"{data_copy}:spoken",)))
    before = CmaModel.load(trained_config.out)
    after = CmaModel.load(result["checkpoint"])
    assert result["train/num_samples"] >= 3 + 1 + 11
    assert after.vocabulary.words[: len(before.vocabulary.words)] == before.vocabulary.words
    assert before.vocabulary.encode("harpsichord") == [UNKNOWN] != after.vocabulary.encode("harpsichord")
    for name, value in before.policy.state_dict().items():
        torch.testing.assert_close(after.policy.state_dict()[name][: len(value)], value)


@pytest.mark.parametrize("architecture", ["ResNet", "ViT"])
def test_trains_on_rxr_with_frozen_backbone(generated, tmp_path, architecture):
    import transformers

    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
        "patch_size": 56,
    }
    sizes = sizes if architecture == "ViT" else {"embedding_size": 2, "hidden_sizes": [8], "depths": [1]}
    getattr(transformers, f"{architecture}Model")(
        getattr(transformers, f"{architecture}Config")(**sizes)
    ).save_pretrained(tmp_path / "b")
    shape = replace(MODEL_CONFIG, backbone=str(tmp_path / "b"))
    validation = ValidationConfig(split="val_unseen", episodes=1, max_steps=3)
    config = build_config(
        generated, tmp_path / "run", {"task": "rxr-ce", "limit": 1}, model=shape, mirror=False, validation=validation
    )
    assert train(replace(config, steps=1))["eval/steps"] <= 3
    assert CmaModel.load(config.out).policy.features_to_cells.in_features == 8


def test_vocabulary_keeps_words_intact_in_all_rxr_languages():
    texts = ["बाएं मुड़ें। सीढ़ियों पर रुकें।", "ఎడమవైపు తిరగండి.", "Go up-stairs... don't STOP!\r\n"]
    vocabulary = Vocabulary().with_words_from(texts, 1)
    decoded = [
        " ".join(vocabulary.words[token_id] for token_id in vocabulary.encode(text)) for text in [*texts, "", "zebra"]
    ]
    assert decoded == ["बाएं मुड़ें . सीढ़ियों पर रुकें .", "ఎడమవైపు తిరగండి .", "go up stairs . don't stop .", *["<unknown>"] * 2]


def test_r2r_training_vocabulary_covers_val_unseen(real_data):
    train_episodes, unseen_episodes = (
        load_source(real_data, split=split, limit=None).dataset.episodes for split in ("train", "val_unseen")
    )
    vocabulary = Vocabulary().with_words_from([episode.instruction for episode in train_episodes], 2)
    assert (
        np.mean([word == UNKNOWN for episode in unseen_episodes for word in vocabulary.encode(episode.instruction)])
        < 0.01
    )


def test_invalid_input_is_rejected_before_writing(trained_config, generated, tmp_path):
    for overrides, message in [
        ({"env": replace(trained_config.env, task="pointnav")}, "supports goals of type instruction"),
        ({"extra_splits": ("missing",)}, "missing"),
        (
            {"init_checkpoint": trained_config.out, "model": replace(MODEL_CONFIG, hidden=64)},
            "must equal the config of init_checkpoint",
        ),
        ({"steps": 3}, "dagger.rounds must be <= steps"),
        ({"stop_radius": 4}, "stop_radius"),
    ]:
        with pytest.raises(InputError, match=message):
            train(replace(trained_config, out=tmp_path / "run", **overrides))
    assert not (tmp_path / "run").exists()
    with pytest.raises(InputError, match="needs weights"):
        CmaAgent()
    corrupt_directory = shutil.copytree(Checkpoint.find(trained_config.out).folder, tmp_path / "damaged")
    (corrupt_directory / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"model\.safetensors"):
        CmaAgent(corrupt_directory)
