"""Time the in-process runtime against plain `generate`, one episode at a time, on the same decisions.

python benchmarks/vlm_speed.py smolvlm  # SmolVLM-256M on the CPU
python benchmarks/vlm_speed.py qwen7b   # a randomly initialised Qwen2.5-VL-7B on a GPU with 40 GB or more
python benchmarks/vlm_speed.py tiny     # the same code at a toy size, to check that it runs

A decision shows 8 history frames and the present one at 384×384. Every second one goes on to a 640×480 look-down turn.
Every reply is 8 tokens. Episodes begin at step 8, the first with a full history, and nothing is encoded beforehand.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from transformers import AutoModelForImageTextToText, PreTrainedModel, ProcessorMixin

from wayfare.models.resizing import Pixels
from wayfare.models.vlm import Picture, Turn, VlmConfig
from wayfare.models.vlm.async_engine import LocalVlm
from wayfare.models.vlm.loading import load_model, load_processor

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from models import tiny_vlms

REPLY_TOKENS = 8
TEXT_TOKENS = 150
ROUTE = "Walk past the sofa, turn left into the hallway, go up the stairs and wait by the second door. "
QWEN_7B_TEXT = tiny_vlms.TEXT_CONFIG | {
    "vocab_size": 152064,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "initializer_range": 0.02,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
}
QWEN_7B_VISION = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16, "out_hidden_size": 3584}


@dataclass(frozen=True, kw_only=True)
class Trial:
    model: str
    device: str
    episodes: int
    decisions: int
    """In each episode."""
    stride: int = 4
    """Steps from one decision to the next. The longer it is, the more of the history is new each time."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """For both sides."""


TRIALS = {
    "smolvlm": Trial(model="HuggingFaceTB/SmolVLM-256M-Instruct", device="cpu", episodes=1, decisions=4),
    "qwen7b": Trial(model="qwen7b", device="cuda", episodes=32, decisions=8, dtype="bfloat16"),
    "tiny": Trial(model="tiny", device="cpu", episodes=2, decisions=2, dtype="bfloat16"),
}


def load_trial_model(config: VlmConfig) -> tuple[PreTrainedModel, ProcessorMixin]:
    if config.model not in TRIALS:
        return load_model(config), load_processor(config.model)
    sizes = (QWEN_7B_TEXT, QWEN_7B_VISION) if config.model == "qwen7b" else ()
    model_config, processor = tiny_vlms.qwen2_5_vl(*sizes)
    with torch.device(config.device):
        return AutoModelForImageTextToText.from_config(
            model_config, dtype=getattr(torch, config.dtype)
        ).eval(), processor


def iter_chats(trial: Trial, episode: int, text: str, frames: Sequence[Pixels]) -> Iterator[list[Turn]]:
    """Yield an episode's chats in turn. They do not depend on the replies, so both sides get the same."""
    images: list[Picture] = []
    for decision in range(trial.decisions):
        step = 8 + decision * trial.stride
        images += [
            Picture(frames[(episode + index) % len(frames)], (384, 384)) for index in range(len(images), step + 1)
        ]
        history = [part for history_index in range(8) for part in (images[history_index * (step - 1) // 7], "\n")]
        opening = Turn("user", [f"{episode}. {text}", *history, "Now: ", images[step], "."])
        yield [opening]
        if (episode + decision) % 2:
            yield [opening, Turn("assistant", "↓"), Turn("user", ["Below: ", Picture(frames[step % len(frames)]), "."])]


def run_sequential_baseline(
    model: PreTrainedModel, processor: ProcessorMixin, episodes: list[Iterator[list[Turn]]]
) -> list[str]:
    replies = [
        tiny_vlms.generate_reference_tokens(model, processor, turns, REPLY_TOKENS)
        for episode in episodes
        for turns in episode
    ]
    assert all(len(reply) == REPLY_TOKENS for reply in replies)
    return [processor.tokenizer.decode(reply, skip_special_tokens=True).strip() for reply in replies]


def run_batched(vlm: LocalVlm, episodes: list[Iterator[list[Turn]]]) -> list[str]:
    """Keep every episode waiting on the model, as an evaluation does."""
    replies: list[list[str]] = [[] for _ in episodes]
    ready = list(range(len(episodes)))
    pending = {}
    while ready:
        batch = {slot: turns for slot in ready if (turns := next(episodes[slot], None))}
        pending |= zip(vlm.reply(list(batch.items())), batch, strict=True)
        ready = []
        for future in wait(pending, return_when=FIRST_COMPLETED).done:
            ready.append(pending.pop(future))
            replies[ready[-1]].append(future.result())
    return [reply for episode in replies for reply in episode]


def measure_time(name: str, decisions: int, run_trial: Callable[[], list[str]]) -> tuple[list[str], np.ndarray]:
    start = np.array([time.perf_counter(), time.process_time()])
    replies = run_trial()
    cost = (np.array([time.perf_counter(), time.process_time()]) - start) / decisions
    print(f"{name}: {cost[0]:.3f} s a decision, {cost[1]:.3f} s of CPU time", flush=True)
    return replies, cost


def main(trial: Trial) -> None:
    config = VlmConfig(
        model=trial.model, device=trial.device, dtype=trial.dtype, max_new_tokens=REPLY_TOKENS, on_truncation="continue"
    )
    model, processor = load_trial_model(config)
    model.generation_config.eos_token_id = None
    text = processor.tokenizer.decode(processor.tokenizer.encode(ROUTE * TEXT_TOKENS)[:TEXT_TOKENS])
    rng = np.random.default_rng(0)
    on_host = [tiny_vlms.build_frame(rng, 640, 480) for _ in range(16)]
    on_device = [torch.as_tensor(frame, device=trial.device) for frame in on_host]

    def build_episodes(frames: Sequence[Pixels], trial: Trial = trial) -> list[Iterator[list[Turn]]]:
        return [iter_chats(trial, episode, text, frames) for episode in range(trial.episodes)]

    def build_warm_up_episodes(frames: Sequence[Pixels]) -> list[Iterator[list[Turn]]]:
        """A GPU picks kernels for each shape. A CPU needs only to have touched the weights."""
        if trial.device == "cpu":
            return [iter([[Turn("user", [Picture(frames[0])])]])]
        return build_episodes(frames, replace(trial, episodes=2, decisions=2))

    decisions = trial.episodes * trial.decisions
    print(f"{trial}: {model.num_parameters() / 1e9:.2f} B parameters, {torch.get_num_threads()} threads", flush=True)
    # First, since the runtime speeds up some of the model's layers in place.
    run_sequential_baseline(model, processor, build_warm_up_episodes(on_host))
    expected, baseline_cost = measure_time(
        "One at a time", decisions, lambda: run_sequential_baseline(model, processor, build_episodes(on_host))
    )
    with closing(LocalVlm(model, processor, config)) as vlm:
        run_batched(vlm, build_warm_up_episodes(on_device))
    with closing(LocalVlm(model, processor, config)) as vlm:
        replies, batched_cost = measure_time("Wayfare", decisions, lambda: run_batched(vlm, build_episodes(on_device)))
        print(vlm.get_usage())
    match_count = sum(ours == theirs for ours, theirs in zip(replies, expected, strict=True))
    print(
        f"{baseline_cost[0] / batched_cost[0]:.2f}× by the clock, {baseline_cost[1] / batched_cost[1]:.2f}× by CPU time"
    )
    # Nearly all that the random 7B model says lies outside its stand-in tokenizer.
    if trial.model != "qwen7b":
        print(f"{match_count} of {len(replies)} replies are the same")


if __name__ == "__main__":
    main(tyro.cli(tyro.extras.subcommand_type_from_defaults(TRIALS), description=__doc__))
