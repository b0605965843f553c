"""Every trainer's recipe at the smallest size that covers its code paths. `data` is a generated data directory."""

from dataclasses import replace
from pathlib import Path

from models.tiny_navillm import build_config_with_encoders

from wayfare.agents.vlm import PromptConfig
from wayfare.data.demonstrations import CollectConfig, collect
from wayfare.envs import EnvConfig
from wayfare.models.cma.config import CmaModelConfig
from wayfare.models.ppo.actor_critic import ActorCriticConfig
from wayfare.models.vlm.random_init import ScratchConfig
from wayfare.models.vlm.trainable import ModelConfig
from wayfare.speaker.compression import CompressionConfig
from wayfare.speaker.config import SpeakerConfig, ViewConfig, VtmodConfig
from wayfare.speaker.reward import TextRewardConfig
from wayfare.train import OptimizerConfig
from wayfare.train.algorithms.dagger import DaggerConfig
from wayfare.train.algorithms.grpo import GrpoConfig
from wayfare.train.cma.config import CmaConfig
from wayfare.train.navillm.config import NavillmConfig, NavillmMixtureEntry
from wayfare.train.ppo.config import PpoConfig
from wayfare.train.speaker import config as speaker_config
from wayfare.train.validation import ValidationConfig
from wayfare.train.vlm import config as vlm_config

SPLIT = "val_unseen"
COMMON_OPTIONS = {
    **{"steps": 2, "batch_size": 2, "precision": "float32", "device": "cpu", "log_every": 1, "quiet": True},
    # With a small epsilon, Adam would amplify a rounding-error gradient to a full-size update.
    "optimizer": OptimizerConfig(learning_rate=1e-2, epsilon=1e-3),
}
VALIDATION_CONFIG = ValidationConfig(split=SPLIT, episodes=1, max_steps=2)
DAGGER_CONFIG = DaggerConfig(rounds=1, start_step=1, episodes=2, max_steps=3)
MODEL_SIZES = ScratchConfig(width=8, layers=1, heads=1, vision_width=4, vision_layers=1, vision_heads=1, vocabulary=300)
TEMPLATE = Path(__file__).parents[2] / "configs" / "vlm-short.toml"


def _build_env_config(data, task, **overrides):
    return EnvConfig(task=task, data=data, split=SPLIT, resolution=(16, 16), **overrides)


def ppo(data, out):
    return PpoConfig(
        env=_build_env_config(data, "pointnav", max_steps=7),
        policy=ActorCriticConfig(widths=(8,), hidden=16),
        validation=ValidationConfig(split=SPLIT, episodes=3, max_steps=20),
        **{"out": out, "minibatches": 2, "epochs": 2, "rollout_steps": 5, "scene_rollouts": 1},
        **COMMON_OPTIONS | {"steps": 12, "optimizer": OptimizerConfig(epsilon=1e-5)},
    )


def cma(data, out):
    model_config = CmaModelConfig(hidden=32, layers=1, frame_size=(8, 8), widths=(8,), patch=8)
    return CmaConfig(
        env=_build_env_config(data, "r2r-ce", limit=6),
        out=out,
        model=model_config,
        dagger=DAGGER_CONFIG,
        validation=VALIDATION_CONFIG,
        **COMMON_OPTIONS,
    )


def navillm(data, out):
    model = build_config_with_encoders(out.with_name(f"{out.name} encoder"), llm_layers=1)
    mix = NavillmMixtureEntry(task="r2r"), NavillmMixtureEntry(task="reverie")
    return NavillmConfig(
        env=_build_env_config(data, "r2r", limit=2, max_steps=4),
        out=out,
        model=model,
        mix=mix,
        validation=VALIDATION_CONFIG,
        **COMMON_OPTIONS,
    )


def vlm(data, out):
    demos = out.with_name(f"{out.name} demos")
    collect(CollectConfig(task="r2r-ce", data=data, split=SPLIT, limit=2, out=demos, resolution=(16, 16), quiet=True))
    return vlm_config.VlmSftConfig(
        env=_build_env_config(data, "r2r-ce", limit=2),
        mix=(vlm_config.VlmMixtureEntry(path=demos),),
        model=ModelConfig(name="scratch", scratch=MODEL_SIZES, geometry="explicit"),
        prompt=PromptConfig(template=TEMPLATE, history=1, frame_size=32, max_moves=2),
        **{
            "out": out,
            "max_new_tokens": 2,
            "dagger": DAGGER_CONFIG,
            "validation": VALIDATION_CONFIG,
            "held_out": demos,
            "held_out_samples": 1,
        },
        **COMMON_OPTIONS,
    )


def vlm_grpo(data, out, init_checkpoint):
    return vlm_config.VlmGrpoConfig(
        env=_build_env_config(data, "r2r-ce", limit=2, max_steps=2),
        **{
            "out": out,
            "model": ModelConfig(name=str(init_checkpoint)),
            "grpo": GrpoConfig(group_size=2),
            "updates_per_rollout": 2,
        },
        **COMMON_OPTIONS | {"max_new_tokens": 2, "validation": VALIDATION_CONFIG, "batch_size": 4},
    )


def _build_speaker_options(data, out):
    corpora = (speaker_config.Corpus(split=SPLIT, limit=6),)
    return COMMON_OPTIONS | {"data": data, "out": out, "corpora": corpora, "eval_split": SPLIT, "eval_routes": 1}


def speaker(data, out):
    input_format = SpeakerConfig(
        view=ViewConfig(width=16, height=16),
        compression=CompressionConfig(max_keyframes=3),
        vtmod=VtmodConfig(block=0, channels=(8,), width=4, gate=0.5),
        prompt_style="brief",
    )
    model = ModelConfig(name="scratch", scratch=MODEL_SIZES)
    return speaker_config.SpeakerSftConfig(
        model=model, speaker=input_format, max_new_tokens=2, **_build_speaker_options(data, out)
    )


def speaker_grpo(data, out, init_checkpoint):
    config = speaker_config.VtGrpoConfig(
        grpo=GrpoConfig(group_size=2), max_new_tokens=6, **_build_speaker_options(data, out)
    )
    return replace(
        config, model=replace(config.model, name=str(init_checkpoint)), reward=TextRewardConfig(meteor=0, exact_match=1)
    )
