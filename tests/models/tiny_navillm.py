"""A NaviLLM of a few thousand weights, with frozen encoders and random walks to match."""

from dataclasses import replace

import numpy as np
import torch
import transformers as hf

from wayfare.models.navillm.config import NavillmModelConfig
from wayfare.models.navillm.samples import NavillmSample, NavillmStep, ObjectCandidates

TEXTS = ["Turn left and stop by the bed.", "Walk past the sofa, go up the stairs and wait in the hall."]
TINY_CONFIG = NavillmModelConfig(
    llm_width=32,
    llm_layers=2,
    vocabulary=400,
    views=12,
    scene_width=32,
    scene_layers=1,
    feature_dropout=0.0,
    dropout=0.0,
    geometry="explicit",
    head="pointer",
    compact_prompt=True,
)


def build_sample(seed, steps=3, task="reverie"):
    rng = np.random.default_rng(seed)
    sample = NavillmSample(task=task, text=TEXTS[seed % 2])
    view_count = 0
    for _ in range(steps):
        views = rng.choice([3, 12])
        count = rng.integers(2, 6)
        view_count += views
        step = NavillmStep(
            features=rng.normal(size=(views, 6)).astype(np.float16),
            view_directions=rng.normal(size=(views, 7)).astype(np.float32),
            is_open=rng.random(views) < 0.3,
            view_weights=rng.random((count, view_count), np.float32),
            kinds=rng.integers(3, size=count),
            offsets=rng.normal(size=(count, 14)).astype(np.float32),
            spatial=None,
            chosen=int(rng.integers(count)),
            target=0,
        )
        sample.steps.append(step)
    if task == "reverie":
        numbers = rng.normal(size=(seed + 1, 12)).astype(np.float32)
        sample.objects = ObjectCandidates(
            views=rng.integers(3, size=seed + 1), directions=numbers[:, :7], features=numbers[:, 7:]
        )
    return sample


def build_config_with_encoders(directory, **changes):
    """Return the tiny settings with one random single-image backbone as both encoders."""
    torch.manual_seed(0)
    config = hf.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=8, patch_size=4)
    hf.Dinov2Model(config).save_pretrained(directory)
    hf.ViTImageProcessorPil(size={"height": 8, "width": 8}).save_pretrained(directory)
    return replace(
        TINY_CONFIG,
        **{"scene_encoder": str(directory), "geometry": "both", "geometry_encoder": str(directory)} | changes,
    )


class FakeMultiViewEncoder:
    """A multi-view encoder: every frame's features depend on all the frames given, whose brightness it records."""

    width = 8
    is_multi_view = True

    def __init__(self):
        self.groups = []

    def __call__(self, frames):
        levels = torch.tensor([float(frame.mean()) for frame in frames])
        self.groups.append(levels.tolist())
        return torch.sin(torch.outer(levels + levels.sum() / 7 + levels[-1] / 3, torch.arange(1.0, 9)))
