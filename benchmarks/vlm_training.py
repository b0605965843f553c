"""Measure the samples of a VLLN recipe, and estimate what Qwen2.5-VL-7B would need for them on GPUs.

    python benchmarks/vlm_training.py --data DATA --mix COLLECTION...

The samples are built as in training. Their images have exactly the real model's tokens, and their text has about one
token a word. The model's parameters are counted, and nothing is run on it.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro
from transformers import AutoModelForImageTextToText
from vlm_speed import QWEN_7B_TEXT, QWEN_7B_VISION, tiny_vlms

from wayfare.models.vlm.random_init import ScratchConfig
from wayfare.models.vlm.trainable import ModelConfig
from wayfare.train import DistributedContext, read_recipe
from wayfare.train.vlm.config import VlmMixtureEntry
from wayfare.train.vlm.sft import VlmSftTrainer

FORWARD_EQUIVALENTS = 4
"""Forward, again for gradient checkpointing, and a backward pass that costs two."""
FULL_BLOCKS = 4
WINDOW = 64
"""FULL_BLOCKS vision blocks attend to the entire frame, and the others to windows of WINDOW patches."""


def count_parameters(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def main(
    data: Path,
    mix: tuple[Path, ...],
    recipe: Path = Path("configs/vlln-d.yaml"),
    samples: int = 48,
    gpus: int = 64,
    teraflops: float = 350,
) -> None:
    """`teraflops` is what one GPU is assumed to sustain. The default is 35% of an H100's peak."""
    config = read_recipe(recipe)
    with torch.device("meta"):
        full_model = AutoModelForImageTextToText.from_config(tiny_vlms.qwen2_5_vl(QWEN_7B_TEXT, QWEN_7B_VISION)[0])
    text_layers = full_model.model.language_model.layers
    vision_encoder = full_model.model.visual
    total_text_width = len(text_layers) * QWEN_7B_TEXT["hidden_size"]
    proxy_model = ModelConfig(name="scratch", scratch=ScratchConfig(patch=14, merge=2, layers=1))
    for directory in mix:
        trainer_config = replace(
            config, env=replace(config.env, data=data), mix=(VlmMixtureEntry(path=directory),), model=proxy_model
        )
        trainer = VlmSftTrainer(trainer_config, DistributedContext(trainer_config))
        trainer.batch(0, range(config.scenes_per_batch))
        start_time = time.process_time()
        batch = trainer.batch(0, range(config.scenes_per_batch, config.scenes_per_batch + samples))
        seconds = (time.process_time() - start_time) / samples
        tokens = np.array([len(example.prompt.ids) for example in batch])
        patches = 4 * np.array([span.stop - span.start for example in batch for span in example.prompt.spans])
        attended = patches * (FULL_BLOCKS * patches + (len(vision_encoder.blocks) - FULL_BLOCKS) * WINDOW)
        multiply_adds = count_parameters(text_layers) * tokens.sum() + 2 * total_text_width * np.square(tokens).sum()
        multiply_adds += (
            count_parameters(vision_encoder.blocks) + count_parameters(vision_encoder.merger) / 4
        ) * patches.sum()
        multiply_adds += 2 * QWEN_7B_VISION["hidden_size"] * attended.sum()
        sample_tflop = 2 * FORWARD_EQUIVALENTS * multiply_adds / samples / 1e12
        hours = config.steps * config.batch_size * sample_tflop / teraflops / 3600
        input_bytes = 4 * (
            total_text_width * tokens.max()
            + len(vision_encoder.blocks) * QWEN_7B_VISION["hidden_size"] * 4 * tokens.max()
        )
        print(
            f"{directory}: {config.batch_size / trainer.gather(0)['epoch']:.0f} samples. Each has {tokens.mean():.0f} "
            f"tokens (at most {tokens.max()}) and {len(patches) / samples:.1f} frames, in {seconds * 1e3:.0f} ms.\n"
            f"  Estimates: {sample_tflop:.0f} TFLOP a sample; {hours:.0f} GPU hours, "
            f"or {hours / gpus:.0f} hours on {gpus}; "
            f"{config.micro_batch_size * input_bytes / 1e9:.1f} GB of layers' inputs a micro-batch."
        )
    print(
        f"{count_parameters(full_model) / 1e9:.2f} billion parameters: "
        f"{16 * count_parameters(full_model) / 1e9:.0f} GB with gradients and AdamW."
    )


if __name__ == "__main__":
    tyro.cli(main)
