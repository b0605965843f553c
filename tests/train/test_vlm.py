"""The `vlm` agent's trainers, at toy size."""

import json
import random
from collections import Counter
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

import torch
from models.one_thread import one_thread  # noqa: F401
from safetensors.torch import load_file

from wayfare.actions import FORWARD, LEFT, REFUSAL, RIGHT, STOP
from wayfare.agents.vlm import DialogTurn, PromptConfig, VlmAgentConfig
from wayfare.agents.vlm.agent import VlmAgent
from wayfare.checkpoints import Checkpoint
from wayfare.cli import main
from wayfare.data.demonstrations import CollectConfig, build_trajectories, collect, read_demonstrations
from wayfare.envs import EnvConfig
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError
from wayfare.models.geometry.projector import compute_pose_offsets
from wayfare.models.lora import LoraConfig
from wayfare.models.vlm import Vlm
from wayfare.models.vlm.random_init import ScratchConfig
from wayfare.models.vlm.trainable import ModelConfig
from wayfare.runs import RolloutConfig, read_records, roll_out
from wayfare.tasks import PRESETS
from wayfare.train import DistributedContext, OptimizerConfig, train
from wayfare.train.algorithms.dagger import DaggerConfig, DaggerSource
from wayfare.train.algorithms.grpo import GrpoConfig
from wayfare.train.metrics_logger import read_history
from wayfare.train.step import TrainStep
from wayfare.train.validation import ValidationConfig
from wayfare.train.vlm.config import SamplesConfig, VlmGrpoConfig, VlmMixtureEntry, VlmSftConfig
from wayfare.train.vlm.dagger import ExpertRelabeler, get_decision_steps
from wayfare.train.vlm.dataset import ChatDataset, VlmSample, select_decision_steps
from wayfare.train.vlm.grpo import VlmGrpoTrainer
from wayfare.train.vlm.sft import VlmSftTrainer

MODEL_SIZES = ScratchConfig(width=32, layers=1, heads=2, vision_width=8, vision_layers=1, merge=2)
SHORT_TEMPLATE_PATH = Path(__file__).parents[2] / "configs" / "vlm-short.toml"
PROMPT = PromptConfig(mode="discrete", template=SHORT_TEMPLATE_PATH, history=2, frame_size=16, max_moves=4)
CAMERA = {"resolution": (32, 32), "limit": 6}


@pytest.fixture(scope="module")
def demos(generated, tmp_path_factory):
    out = tmp_path_factory.mktemp("demos") / "routes"
    collect(CollectConfig(task="r2r-ce-internnav", data=generated, split="val_unseen", out=out, quiet=True, **CAMERA))
    return out


def build_common_options(data, out):
    env = EnvConfig(task="r2r-ce-internnav", data=data, max_steps=10, **CAMERA)
    return {"env": env, "out": out, "max_new_tokens": 5, "precision": "float32", "log_every": 1, "quiet": True}


def build_sft_config(data, demos, out, **overrides):
    options = {
        "mix": (VlmMixtureEntry(path=demos),),
        "model": ModelConfig(name="scratch", scratch=MODEL_SIZES, geometry="explicit"),
        "prompt": PROMPT,
        "samples": SamplesConfig(decisions=3, stop_repeats=1),
        "optimizer": OptimizerConfig(learning_rate=2e-2),
        "validation": ValidationConfig(episodes=0),
        "steps": 20,
        "batch_size": 3,
    }
    return VlmSftConfig(**build_common_options(data, out) | options | overrides)


def build_grpo_config(data, init_checkpoint, out, **overrides):
    options = {
        "model": ModelConfig(name=str(init_checkpoint)),
        "grpo": GrpoConfig(group_size=3, normalize_advantages=True),
        "validation": ValidationConfig(episodes=0),
    }
    return VlmGrpoConfig(
        **build_common_options(data, out)
        | options
        | {"steps": 4, "batch_size": 6, "updates_per_rollout": 2}
        | overrides
    )


@pytest.fixture(scope="module")
def sft_directory(generated, demos, tmp_path_factory):
    out = tmp_path_factory.mktemp("taught") / "run"
    validation = ValidationConfig(split="val_unseen", episodes=2, max_steps=8)
    train(build_sft_config(generated, demos, out, held_out=demos, held_out_samples=6, validation=validation))
    return out


def assert_resumes(config, stop_at, weights="model.safetensors"):
    resumed_config = replace(config, out=config.out.with_name("again"))
    checkpoint = train(config)["checkpoint"]
    train(replace(resumed_config, stop_at=stop_at))
    torch.testing.assert_close(
        *(load_file(directory / weights) for directory in (checkpoint, train(resumed_config)["checkpoint"])),
        rtol=0,
        atol=0,
    )


class ScriptedVlm(Vlm):
    """Returns the scripted replies in order, and then STOP."""

    def __init__(self, replies):
        self.replies = iter(replies)
        self.chats = []

    def reply(self, chats):
        ((_, turns),) = chats
        future = Future()
        self.chats.append(turns)
        future.set_result(next(self.replies, "STOP"))
        return [future]

    def get_usage(self):
        return {}

    def close(self):
        pass


def test_training_chat_matches_agent_chat_and_pixel_follows_route(generated, demos):
    config = VlmAgentConfig(history=3, frame_size=16, follower="navmesh", max_moves=40)
    trajectory = read_demonstrations(demos)[0]
    chats = ChatDataset(config, SamplesConfig(), "cpu")
    pixel_steps = np.flatnonzero(trajectory.pixel_goals().ahead > 0)
    step = int(pixel_steps[pixel_steps > 8][0])
    (training_chat,) = chats.build_chats(VlmSample(trajectory, [step]), random.Random(0))
    model = ScriptedVlm(
        ["".join(" ↑←→"[item] for item in trajectory.actions[:step]), *(turn.parts[0] for turn in training_chat[1::2])]
    )
    rollout_config = RolloutConfig(task=trajectory.task.name, data=generated, resolution=(32, 32), limit=1, quiet=True)
    (record,) = roll_out(rollout_config, VlmAgent(config, model))
    assert record.episode.key == trajectory.key and len(training_chat) == 4
    for training_input, agent_input in zip(training_chat[:3], model.chats[2], strict=True):
        assert [item for item in training_input.parts if isinstance(item, str)] == [
            item for item in agent_input.parts if isinstance(item, str)
        ]
    training_input, agent_input = (
        [image for turn in chat for image in turn.pictures] for chat in (training_chat, model.chats[2])
    )
    assert [item.size for item in training_input] == [(16, 16)] * 4 + [(32, 32)]
    for first, second in zip(training_input, agent_input, strict=True):
        np.testing.assert_array_equal(first.pixels, second.pixels)
    np.testing.assert_allclose(
        *(compute_pose_offsets([item.pose for item in images]) for images in (training_input, agent_input)), atol=1e-4
    )
    goal = trajectory.poses[step + trajectory.pixel_goals([step]).ahead[0], :3]
    assert np.linalg.norm(record.poses[-1, :3] - goal) < 0.35 < np.linalg.norm(trajectory.poses[step, :3] - goal)


def test_decision_steps_skip_mid_turn_and_repeat_dialog_and_stop(demos):
    actions = np.array([LEFT] * 6 + [FORWARD] * 6 + [RIGHT] * 3 + [FORWARD] * 2 + [STOP], np.int8)
    dialog = [DialogTurn(6, "Where?", "Ahead."), DialogTurn(6, "Sure?", "Yes."), DialogTurn(8, "This one?", "No.")]
    task = PRESETS["iign"].with_camera(width=32, height=32)
    trajectory = replace(read_demonstrations(demos)[0], actions=actions, dialog=dialog, task=task)
    samples = SamplesConfig(stop_repeats=3, dialog_repeats=2, max_answers=2)
    prompt = PromptConfig(mode="discrete")
    assert select_decision_steps(trajectory, samples, prompt) == [0, 6, 6, 8, 8, 10, 12, 15, 17, 17, 17]
    assert select_decision_steps(trajectory, samples, replace(prompt, dialog=False)) == [0, 6, 10, 12, 15, 17, 17, 17]
    chats = ChatDataset(prompt, samples, "cpu")
    refusals = set()
    for seed in range(12):
        dialog_chat, turn_chat, stop_chat = chats.build_chats(VlmSample(trajectory, [6, 10, 17]), random.Random(seed))
        replies = [turn.parts[0] for turn in [*dialog_chat[1::2], turn_chat[1], stop_chat[1]]]
        assert replies[:2] == ["<talk>Where?", "<talk>Sure?"]
        assert replies[3:] == ["<move>forward forward right right right", "<move>stop"]
        refusals.add(tuple(turn.parts[0] == REFUSAL for turn in dialog_chat[2::2]))
    assert refusals == {(True, True), (False, True), (False, False)}
    (no_dialog_chat,) = ChatDataset(replace(prompt, dialog=False), samples, "cpu").build_chats(
        VlmSample(trajectory, [6]), random.Random(0)
    )
    assert len(no_dialog_chat) == 2 and "<" not in "".join(turn.parts[0] for turn in no_dialog_chat)


def test_training_lowers_loss_and_evaluation_inherits_prompt_config(generated, sft_directory, tmp_path):
    history = read_history(sft_directory)
    assert history[-1]["eval/held_out_loss"] < history[0]["train/first_held_out_loss"] / 3
    assert history[-1]["eval/well_formed"] == 1
    run = ["eval", "--data", str(generated), "--limit", "2", "--max-steps", "6", "--quiet", "--out"]
    main([*run, str(tmp_path / "run"), "--checkpoint", str(sft_directory), "--vlm.max-moves", "3"])
    result = json.loads((tmp_path / "run" / "result.json").read_text())
    expected = {"mode": "discrete", "history": 2, "frame_size": 16, "max_moves": 3}
    assert result["provenance"]["vlm"].items() >= expected.items()
    assert result["provenance"]["vlm"]["geometry"]["trained"] and result["usage"]["unparsable"] == 0
    with closing(VlmAgent(VlmAgentConfig(model=str(sft_directory), max_moves=3))) as agent:
        agent.start(PRESETS["r2r-ce-internnav"])
        assert agent.identity()["vlm"] == result["provenance"]["vlm"]
    with pytest.raises(InputError, match="checkpoint is the model"):
        VlmAgent(VlmAgentConfig(model="other"), checkpoint=sft_directory)


def test_mixture_of_collection_and_lerobot_follows_weights(generated, demos, tmp_path):
    pytest.importorskip("pyarrow", reason="needs the extra `lerobot`")
    main(["export", str(demos), "--out", str(tmp_path / "stored"), "--format", "png", "--quiet"])
    mix = (VlmMixtureEntry(path=demos, weight=0.5), VlmMixtureEntry(path=tmp_path / "stored", weight=2))
    config = build_sft_config(generated, demos, tmp_path / "run", mix=mix, prompt=replace(PROMPT, mode="pixel"))
    trainer = VlmSftTrainer(config, DistributedContext(config))
    epoch = [trainer._samples[index] for index in trainer._sampler.take(0, len(trainer._sampler))]
    stored = Counter(sample.trajectory.record is None for sample in epoch)
    assert stored[True] / stored[False] == pytest.approx(4, rel=0.05)
    decode = trainer.model.processor.tokenizer.decode
    replies = [decode(sample.prompt.ids[sample.target_indices]) for sample in trainer.batch(0, range(5))]
    assert any(text.startswith("↓<|im_end|>") and text[11].isdigit() for text in replies)


def test_gradient_checkpointing_and_micro_batching_preserve_updates(generated, demos, sft_directory, tmp_path):
    model = ModelConfig(name=str(sft_directory), lora=LoraConfig(rank=2), base_dtype="float32")
    config = build_sft_config(generated, demos, tmp_path / "a", model=model, steps=2)
    adapters = []
    config = replace(config, optimizer=OptimizerConfig(learning_rate=1e-2, epsilon=1e-3))
    for variant in (config, replace(config, out=tmp_path / "b", gradient_checkpointing=True, micro_batch_size=1)):
        adapters.append(load_file(train(variant)["checkpoint"] / "adapter_model.safetensors"))
    torch.testing.assert_close(*adapters, atol=1e-5, rtol=0)
    assert all(tensor.any() for name, tensor in adapters[0].items() if "v_proj" in name or "qkv" in name)


def test_dagger_resumes_exactly_and_relabels_learner_states(generated, demos, tmp_path):
    rounds = DaggerConfig(rounds=2, start_step=1, episodes=2, beta=0.6)
    config = build_sft_config(generated, demos, tmp_path / "run", steps=4, dagger=rounds, dagger_weight=9, cache_gb=1)
    assert_resumes(config, stop_at=3)
    records = list(read_records(config.out / "rounds" / "round_001" / "source_0"))
    assert {"words" in extras for record in records for extras in record.extras.values()} == {True, False}
    rollout_config = RolloutConfig.from_env_config(replace(config.env, max_steps=None))
    with closing(
        ExpertRelabeler(DaggerSource(rollout_config, build_dataset(rollout_config, build_task(rollout_config))), 2)
    ) as relabeler:
        (trajectory,) = build_trajectories(records[:1], relabeler.footage)
        steps = get_decision_steps(records[0])
        expert_trajectories = relabeler.relabel_steps(trajectory, steps)
    assert sorted(expert_trajectories) == steps and len(steps) > 2
    for step, expert_trajectory in expert_trajectories.items():
        np.testing.assert_array_equal(expert_trajectory.poses[: step + 1], trajectory.poses[: step + 1])
        assert expert_trajectory.record.metrics["ne"] < 0.3


def test_relabeler_is_not_bound_by_learner_step_limit(generated, demos, tmp_path):
    config = build_sft_config(generated, demos, tmp_path, dagger=DaggerConfig(rounds=1))
    with closing(VlmSftTrainer(config, DistributedContext(config))) as trainer:
        trainer.start()
        trajectory = read_demonstrations(demos)[0]
        assert len(trainer._relabeler.relabel_steps(trajectory, [3])[3]) > 2 * config.env.max_steps


def test_grpo_improves_objective_and_resumes_exactly(generated, sft_directory, tmp_path):
    config = build_grpo_config(
        generated, sft_directory, tmp_path / "run", optimizer=OptimizerConfig(learning_rate=1e-4)
    )
    with closing(VlmGrpoTrainer(config, DistributedContext(config))) as trainer:
        train_step = TrainStep(trainer)
        trainer.start()
        first = train_step.run_step(0)
        second = train_step.run_step(1)
        rollouts = trainer.batch(0, range(6))
    assert len({rollout.advantage for rollout in rollouts}) > 3 and sum(
        rollout.advantage for rollout in rollouts
    ) == pytest.approx(0, abs=1e-5)
    assert first["reward"] == pytest.approx(first["sr"] + first["spl"] + first["ndtw"]) and first["ndtw"] > 0
    assert (first["loss"], first["kl"]) == pytest.approx((0, 0), abs=1e-5)
    assert second["loss"] < -1e-4 and second["kl"] > 0
    assert_resumes(config, stop_at=2)
    assert (Checkpoint.find(config.out).folder / "wording.toml").read_bytes() == SHORT_TEMPLATE_PATH.read_bytes()


def test_invalid_config_is_rejected_before_writing(generated, demos, sft_directory, tmp_path):
    out = tmp_path / "run"
    iign = EnvConfig(task="iign", data=generated, resolution=(32, 32))
    for config, message in [
        (build_sft_config(generated, demos, out, mix=()), "`mix` is empty"),
        (build_sft_config(generated, demos, out, mix=(VlmMixtureEntry(path=tmp_path / "lost"),)), "lost"),
        (build_sft_config(generated, demos, out, env=iign, dagger=DaggerConfig(rounds=1)), "asks no questions"),
        (
            build_sft_config(generated, demos, out, env=replace(iign, task="pointnav")),
            "pointnav has goals of type point",
        ),
        (build_grpo_config(generated, sft_directory, out, batch_size=4), "multiple of 3"),
        (build_grpo_config(generated, sft_directory, out, env=iign), "no path for nDTW"),
        (build_grpo_config(generated, "scratch", out), "must be a trained checkpoint"),
    ]:
        with pytest.raises(InputError, match=message):
            train(config)
    assert not out.exists()
