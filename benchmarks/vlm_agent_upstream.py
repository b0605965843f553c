"""Compare the vlm agent's training chats with those that InternNav's own dataset classes build.

    python benchmarks/vlm_agent_upstream.py --checkout InternNav --dialog dialog.toml --routes routes.toml

The two templates hold InternNav's wording: docs/vlm-agent.md says how to make them. Its classes run unchanged on
seeded trajectories, with stand-ins only for reading and resizing files, for the image processor and for the tokenizer.
"""

import functools
import importlib
import random
import re
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import tyro
from PIL import Image

from wayfare.actions import FORWARD, LEFT, REFUSAL, RIGHT
from wayfare.agents.vlm import DialogTurn, Pixel, PromptConfig, Prompter
from wayfare.models.vlm import Picture
from wayfare.tasks import PRESETS

INSTRUCTION = "Find the {blue} stool."
BUDGET = 3
LENGTHS = (5, 9, 30, 131, 499)
Chat = tuple[list[tuple[str, str]], list["Frame"]]
"""Each turn's role and text, and the images."""


def import_upstream(checkout: Path, name: str) -> ModuleType:
    """Import one of the checkout's dataset modules, without the rest of its package or its video libraries."""
    package = ModuleType("internnav_dataset")
    package.__path__ = [str(checkout / "internnav" / "dataset")]
    sys.modules |= {name: mock.Mock() for name in ("decord", "torchcodec", "torchcodec.decoders")}
    sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(f"{package.__name__}.{name}")


class Frame(NamedTuple):
    """Stands in for a stored image: upstream opens every frame before a sample's, which would take minutes."""

    step: int
    degrees: int
    size: tuple[int, int] = (640, 480)

    def convert(self, _: str) -> "Frame":
        return self


@functools.cache
def build_image(step: int, degrees: int, size: tuple[int, int] | None = None) -> Picture:
    """Return a flat picture whose colour says which it is."""
    return Picture(np.full((480, 640, 3), (step % 256, step // 256, degrees), np.uint8), size)


def identify_frame(pixels: np.ndarray) -> Frame:
    low, high, degrees = pixels[0, 0].tolist()
    return Frame(low + 256 * high, degrees, (pixels.shape[1], pixels.shape[0]))


def sample_trajectory(length: int, rng: random.Random) -> dict[str, Any]:
    """Return an episode as upstream's loader would. No two exchanges share a frame: upstream loses those."""
    steps = sorted(rng.sample(range(length), min(5, length // 2)))
    return {
        "id": length,
        "video": "frames",
        "instructions": INSTRUCTION,
        "actions": [-1, *rng.choices([FORWARD, LEFT, RIGHT], k=length - 1)],
        "pixel_goals": [[rng.choice([-1, 3]), [rng.randrange(640), rng.randrange(480)]] for _ in range(length)],
        "dialogs": [
            {"role": role, "message": f"{role} at {step}", "true_idx": step}
            for step in steps
            for role in ("navigator", "oracle")
        ],
    } | {f"poses_125cm_{degrees}deg": [None] * length for degrees in (0, 30)}


def build_upstream_chat(module: Any, dataset: Any, index: int) -> Chat:
    images = []

    def process(image: Frame) -> tuple[Any, Any]:
        images.append(image)
        return torch.zeros(1, 1), torch.ones(3)

    def open_frame(path: str) -> Frame:
        degrees, step = map(int, re.search(r"_(\d+)deg.*_(\d+)\.", path).groups())
        return Frame(step, degrees)

    dataset.process_image_unified = process
    dataset.get_rope_index = lambda *_, **__: (None, None)
    dataset.preprocess_depth_image_v2 = lambda *_, **__: (np.zeros(1), None)
    with (
        mock.patch.object(module, "preprocess_qwen_2_visual", return_value={"input_ids": torch.ones(1, 1)}) as tokenize,
        mock.patch.object(Image, "open", open_frame),
        mock.patch.object(random, "randint", return_value=BUDGET),
    ):
        random.seed(index)
        dataset[index]
    roles = {"human": "user", "gpt": "assistant"}
    return [(roles[turn["from"]], turn["value"]) for turn in tokenize.call_args.args[0][0]], images


def build_wayfare_chat(prompter: Prompter, episode: dict[str, Any], sample: tuple[Any, ...], index: int) -> Chat:
    """Build the chat for the step and the label that upstream chose for a sample."""
    step, label, poses = sample[7:10]
    step = step[0] if isinstance(step, tuple) else step
    lines = episode["dialogs"]
    dialog = []
    if prompter.has_dialog:
        pairs = enumerate(zip(lines[::2], lines[1::2], strict=True))
        dialog = [
            DialogTurn(q["true_idx"], q["message"], a["message"] if n < BUDGET else REFUSAL) for n, (q, a) in pairs
        ]
        # Upstream labels some frames twice, once without their questions.
        dialog = [said for said in dialog if said.step != step or sample[11]]
    turns = prompter.example(
        INSTRUCTION,
        step,
        lambda past: build_image(past, 0, prompter.frame_size),
        dialog,
        Pixel(*label) if poses else label or [label],
        random.Random(index),
        build_image(step, int(prompter.look_down_degrees)),
    )
    texts = [(t.role, "".join(part if isinstance(part, str) else "<image>" for part in t.parts)) for t in turns]
    return texts, [identify_frame(image.pixels) for turn in turns for image in turn.pictures]


def compare_chats(checkout: Path, template: Path, task: str) -> int:
    """Return how many distinct samples were compared. Exit at the first that differs."""
    is_dialog = task == "iign"
    module = import_upstream(checkout, "vlln_lerobot_dataset" if is_dialog else "internvla_n1_lerobot_dataset")
    episodes = {length: sample_trajectory(length, random.Random(length)) for length in LENGTHS}
    # The settings of upstream's training scripts.
    arguments = SimpleNamespace(
        iign_dataset_use="iign_split1",
        vln_dataset_use="r2r_125cm_0_30",
        model_type="qwen2.5vl",
        num_history=8,
        sample_step=4,
        num_future_steps=4,
        predict_step_num=32,
        max_dialog_turns=6,
        pixel_goal_only=False,
        transform_train=lambda image: image._replace(size=(384, 384)),
        image_processor=SimpleNamespace(merge_size=2),
    )
    with mock.patch.object(module, "get_annotations_from_lerobot_data", return_value={"episodes": episodes.values()}):
        dataset = (module.VLLNDataset if is_dialog else module.NavPixelGoalDataset)(None, arguments)
    prompter = Prompter(PRESETS[task], PromptConfig(template=template))
    samples = {id(sample): (index, sample) for index, sample in enumerate(dataset.list_data_dict)}
    for index, sample in samples.values():
        expected = build_upstream_chat(module, dataset, index)
        actual = build_wayfare_chat(prompter, episodes[sample[0]], sample, index)
        if expected != actual:
            sys.exit(f"{task}, sample {index} differs.\nInternNav: {expected}\nWayfare:   {actual}")
    return len(samples)


def main(checkout: Path, dialog: Path, routes: Path) -> None:
    for task, template in (("iign", dialog), ("r2r-ce-internnav", routes)):
        print(
            f"{task}: all {compare_chats(checkout, template, task)} samples have the same turns, frames and image sizes"
        )


if __name__ == "__main__":
    tyro.cli(main)
