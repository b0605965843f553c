"""The speaker's figures.

python benchmarks/speaker.py keyframes --data DATA --scenes scan_large
python benchmarks/speaker.py model --data HOUSES --speaker runs/speaker-small
python benchmarks/speaker.py real --data R2R_CE
python benchmarks/speaker.py paired --a DIRECTORY --b DIRECTORY --data HOUSES
python benchmarks/speaker.py sheet --spoken DIRECTORY --data HOUSES --out sheet.png
"""

import dataclasses
import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import tyro

from wayfare.runs.statistics import compute_confidence_interval
from wayfare.speaker.compression import CompressionConfig, RouteMotion, compress_trajectory
from wayfare.speaker.config import SpeakerConfig
from wayfare.speaker.keyframes import build_keyframes
from wayfare.speaker.metrics.ngram import Cider, TokenizedSentence, compute_rouge_l
from wayfare.speaker.metrics.scoring import InstructionScores
from wayfare.speaker.metrics.tokenizer import tokenize_ptb
from wayfare.speaker.metrics.turn_accuracy import align_turns, extract_route_turns, extract_turn_words
from wayfare.speaker.output import GeneratedInstructions, read_generated_instructions
from wayfare.speaker.quality import score_with_rules
from wayfare.speaker.routes import RecordedRoute, load_dataset_routes
from wayfare.tasks import PRESETS, load_dataset

TASK = PRESETS["r2r-ce"]


def _load_routes(data: Path, **filters: Any) -> list[RecordedRoute]:
    return load_dataset_routes(TASK, load_dataset(TASK, data, "val_unseen", **filters))


def _measure_time(function: Callable[[], Any]) -> tuple[Any, float, float]:
    """Return the result of `function`, its wall time and its CPU time."""
    wall_seconds = time.perf_counter()
    cpu_seconds = time.process_time()
    return function(), time.perf_counter() - wall_seconds, time.process_time() - cpu_seconds


def benchmark_keyframes(data: Path, scenes: tuple[str, ...] = (), routes: int = 60) -> None:
    """Compress routes, and draw their keyframes, masks and overlays at the paper's size."""
    selected_routes = _load_routes(data, scenes=scenes, limit=3 * routes)[:routes]
    config = SpeakerConfig()
    build_keyframes(selected_routes[0], config)
    counts, wall_seconds, cpu_seconds = _measure_time(
        lambda: [len(build_keyframes(route, config).images) for route in selected_routes]
    )
    actions = np.mean([len(route.record.actions) for route in selected_routes])
    print(f"{len(selected_routes)} routes of {actions:.0f} actions and {np.mean(counts):.1f} keyframes")
    print(
        f"{len(selected_routes) / wall_seconds:.1f} routes a second, and "
        f"{1000 * cpu_seconds / len(selected_routes):.0f} ms of CPU each"
    )


def benchmark_model(data: Path, speaker: Path, steps: int = 6) -> None:
    """Time writing at two batch sizes, and the reward's share of a step of speaker-grpo-small.yaml."""
    from wayfare.speaker.model import load_speaker
    from wayfare.train import DistributedContext, read_recipe
    from wayfare.train.speaker.vt_grpo import VtGrpoTrainer
    from wayfare.train.step import TrainStep

    speaker_model = load_speaker(str(speaker), "cpu")
    prompts = [speaker_model.build_prompt(route, "r2r") for route in _load_routes(data, limit=3 * 64)]
    speaker_model.generate_instructions(prompts[:2], temperature=0)
    for size, batch_prompts in ((1, prompts[:8]), (64, prompts)):
        batches = [batch_prompts[start : start + size] for start in range(0, len(batch_prompts), size)]
        _, wall_seconds, cpu_seconds = _measure_time(
            lambda batches=batches: [speaker_model.generate_instructions(batch, temperature=0) for batch in batches]
        )
        print(
            f"Batches of {size}: {len(batch_prompts) / wall_seconds:.1f} instructions a second, "
            f"{len(batch_prompts) / cpu_seconds:.1f} a CPU second"
        )

    config = read_recipe(Path(__file__).parents[1] / "configs/speaker-grpo-small.yaml")
    overrides = {
        "model": dataclasses.replace(config.model, name=str(speaker)),
        "corpora": (dataclasses.replace(config.corpora[0], limit=900),),
    }
    with tempfile.TemporaryDirectory() as out:
        config = dataclasses.replace(config, data=data, out=Path(out), eval_split=None, quiet=True, **overrides)
        train_step = TrainStep(trainer := VtGrpoTrainer(config, DistributedContext(config)))
        trainer.start()
        train_step.run_step(0)
        reward = trainer.reward
        reward_seconds = []

        def timed_reward(*arguments: Any) -> np.ndarray:
            rewards, _, cpu_seconds = _measure_time(lambda: reward(*arguments))
            reward_seconds.append(cpu_seconds)
            return rewards

        trainer.reward = timed_reward
        _, _, cpu_seconds = _measure_time(lambda: [train_step.run_step(1 + step) for step in range(steps)])
    print(
        f"A VT-GRPO step takes {cpu_seconds / steps:.2f} s of CPU, of which the reward is "
        f"{sum(reward_seconds) / cpu_seconds:.1%}"
    )


def validate_on_r2r(data: Path) -> None:
    """On R2R-CE's val_unseen: compression, the text metrics beside pycocoevalcap's, turn words and the rules."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider as CocoCider
    from pycocoevalcap.meteor.meteor import Meteor
    from pycocoevalcap.rouge.rouge import Rouge
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    episodes = load_dataset(TASK, data, "val_unseen").episodes
    motions = [RouteMotion.from_actions(item.truth.actions, TASK.body) for item in episodes]
    counts = np.array([len(compress_trajectory(item, CompressionConfig(max_keyframes=10**6))) + 1 for item in motions])
    print(f"{len(counts)} routes: {counts.clip(max=32).mean():.1f} keyframes, and {(counts > 32).sum()} need thinning")

    routes = defaultdict(list)
    for item in episodes:
        routes[item.route].append(" ".join(item.instruction.split()))
    tokenized = PTBTokenizer().tokenize({key: [{"caption": t} for t in texts] for key, texts in routes.items()})
    match_count = sum(
        " ".join(tokenize_ptb(a)) == b for key in routes for a, b in zip(routes[key], tokenized[key], strict=True)
    )
    print(f"{match_count} of {len(episodes)} instructions have Stanford's tokens")
    tables = [{key: texts[part] for key, texts in tokenized.items()} for part in (slice(1, None), slice(1))]
    bleus = Bleu(4).compute_score(*tables, verbose=0)[0]
    expected = {"bleu_1": bleus[0], "bleu_4": bleus[3]}
    for name, scorer in (("rouge_l", Rouge), ("cider", CocoCider), ("meteor", Meteor)):
        expected[name] = scorer().compute_score(*tables)[0]
    scores = InstructionScores()
    scores.add_caption_metrics([texts[0] for texts in routes.values()], [texts[1:] for texts in routes.values()])
    for name, value in expected.items():
        print(f"{name} {scores.metrics[name]:.4f}, which differs by {abs(scores.metrics[name] - value):.1e}")
    print(f"Unavailable: {scores.unavailable}")

    # The turns need only the places walked and the first heading, so no scene is opened.
    poses_by_episode = [
        np.array([(*position, 2 * math.atan2(*item.start_rotation[1::2]), 0) for position in item.truth.locations])
        for item in episodes
    ]
    for name, shift in (("Their own instructions", 0), ("Another route's", 100)):
        texts = np.roll([item.instruction for item in episodes], shift).tolist()
        scores = InstructionScores()
        scores.add_turn_accuracy("turns", [[text] for text in texts], poses_by_episode)
        pass_fraction = np.mean(
            [
                score_with_rules(text, SimpleNamespace(poses=poses)) >= 6
                for text, poses in zip(texts, poses_by_episode, strict=True)
            ]
        )
        print(f"{name}: turn-word accuracy {scores.metrics['turns']:.3f}, and the rules keep {pass_fraction:.1%}")


def _find_routes(data: Path, spoken: list[GeneratedInstructions]) -> list[RecordedRoute]:
    routes = {
        route.key: route for route in _load_routes(data, scenes=list({line.route.split("/")[0] for line in spoken}))
    }
    return [routes[line.route] for line in spoken]


def compare_outputs(a: Path, b: Path, data: Path) -> None:
    """Compare two outputs of `wayfare speak` on the same val_unseen routes: B minus A, paired by route."""
    first = read_generated_instructions(a)
    second = read_generated_instructions(b)
    assert [item.route for item in first] == [item.route for item in second]
    reference_sentences = [[TokenizedSentence(text) for text in item.references] for item in first]
    cider = Cider(reference_sentences)
    turns = [extract_route_turns(route.poses) for route in _find_routes(data, first)]

    def compute_route_metrics(
        spoken: GeneratedInstructions, references: list[TokenizedSentence], expected_turns: list[Any]
    ) -> tuple[float, float, float]:
        candidate = TokenizedSentence(text := spoken.instructions[0])
        return (
            compute_rouge_l(candidate, references),
            cider([candidate], references)[0],
            align_turns(extract_turn_words(text), expected_turns)[1],
        )

    differences = np.subtract(
        *(list(map(compute_route_metrics, item, reference_sentences, turns)) for item in (second, first))
    )
    for name, values in zip(("ROUGE-L", "CIDEr", "turn errors a route"), differences.T, strict=True):
        low, high = (
            compute_confidence_interval((values - values.mean()).tolist(), range(len(values)), False) + values.mean()
        )
        print(f"{name}: {values.mean():+.3f} ({low:+.3f} to {high:+.3f})")
    scores = InstructionScores()
    others = [item.instructions for item in np.roll(second, len(second) // 2)]
    scores.add_turn_accuracy("turns", others, [route.poses for route in _find_routes(data, first)])
    print(f"Turn-word accuracy of B's instructions on other routes: {scores.metrics['turns']:.3f}")


def write_contact_sheet(spoken: Path, data: Path, out: Path, number: int = 0) -> None:
    """Print one route's instructions, and draw its keyframes at the paper's size."""
    line = read_generated_instructions(spoken)[number]
    print(line.route, *line.instructions, *line.references, sep="\n")
    images = build_keyframes(_find_routes(data, [line])[0], SpeakerConfig()).images
    padded = np.pad(images, ((0, -len(images) % 3), (4, 4), (4, 4), (0, 0)), constant_values=255)
    grid = np.vstack([np.hstack(padded[start : start + 3]) for start in range(0, len(padded), 3)])
    cv2.imwrite(str(out), cv2.resize(grid, None, fx=0.45, fy=0.45, interpolation=cv2.INTER_AREA)[..., ::-1])


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict(
        {
            "keyframes": benchmark_keyframes,
            "model": benchmark_model,
            "real": validate_on_r2r,
            "paired": compare_outputs,
            "sheet": write_contact_sheet,
        }
    )
