"""Measure the oracle. docs/oracle.md has the command that makes DATA.

python benchmarks/oracle.py listener --data DATA     # how far route answers alone take an agent
python benchmarks/oracle.py facts --data DATA        # answers and landmarks against the summary and semantic frames
python benchmarks/oracle.py questions                # how often the rules, or a model, sort a question rightly
python benchmarks/oracle.py concurrency --data DATA  # 32 slots against one, at 1 s a reply
"""

import itertools
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from wayfare.actions import STOP, Ask
from wayfare.models.chat.client import open_chat
from wayfare.npc import OracleConfig
from wayfare.npc.intent import classify_question
from wayfare.npc.responders import LlmResponder
from wayfare.runs import EvalConfig, evaluate
from wayfare.runs.run_directory import read_records

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from npc import trials
from npc.mock_server import MockChatServer

RULES = OracleConfig()


def listener(data: Path, budget: int = 1000) -> None:
    """Follow route answers blindly. By default the budget is as good as lifted."""
    with tempfile.TemporaryDirectory() as out:
        settings: dict[str, Any] = {"task": "iign", "data": data, "out": Path(out), "dialog_budget": budget, "slots": 8}
        result = evaluate(EvalConfig(agent=trials.DirectionFollower, **settings))
        records = list(read_records(Path(out)))
    upstairs = [each for each in records if abs(each.episode.goals[0][1] - each.episode.start_position[1]) > 1.5]
    for name, group in (("all", records), ("goal on another storey", upstairs)):
        within = np.mean([each.distances.min() < 3 for each in group])
        questions = np.mean([len(each.dialog) for each in group])
        print(f"{name}: {within:.1%} of {len(group)} come within 3 m, with {questions:.1f} questions on average")
    print(result["metrics"])


def facts(data: Path) -> None:
    """Check attribute answers, verdicts and landmarks."""
    with trials.open_iign(data) as env:
        print("attributes", dict(trials.run_attribute_trial(env)))
        print("verdicts", dict(trials.run_visibility_trial(env, 10, np.random.default_rng(0))))
        print("landmarks", dict(trials.run_landmark_trial(env)))
        for question in ("What color is it?", "Which way?", "Is this it?"):
            began = time.process_time()
            for episode in env.dataset.episodes:
                trials.reset_at_pose(
                    env, episode, episode.goals[0] if "this" in question else episode.start_position, 0
                )
                trials.ask_oracle(env, question)
            print(f"{question} {(time.process_time() - began) / len(env.dataset.episodes) * 1e3:.1f} ms")


def questions(oracle: OracleConfig = RULES) -> None:
    """Sort the model-written questions."""
    kinds, texts = zip(*trials.read_labeled_questions(), strict=True)
    intents: list[Any] = [classify_question(text) for text in texts]
    if oracle.model:
        voice = LlmResponder(open_chat(oracle))
        intents = [
            future.result() for future in [voice.chat.run_coroutine(voice.classify_intent(text)) for text in texts]
        ]
        voice.chat.close()
    outcomes = Counter(
        (kind, intent.kind if intent else "no label") for kind, intent in zip(kinds, intents, strict=True)
    )
    for (kind, taken), count in sorted(outcomes.items()):
        print(f"{kind} taken for {taken}: {count}")
    print(f"{sum(outcomes[kind, kind] for kind in set(kinds))} of {len(texts)} right")


class Asker:
    """Asks three questions that nobody asked before, and stops."""

    sensors = ()
    numbers = itertools.count()

    def reset(self) -> None:
        self.asked = 0

    def act(self, observation: dict[str, Any]) -> Any:
        self.asked += 1
        return Ask(f"Which way, for time number {next(self.numbers)}?") if self.asked <= 3 else STOP


def concurrency(data: Path, episodes: int = 64) -> None:
    """Time whole evaluations, from reading the data to writing the result, against a slow endpoint."""

    def slowly(messages: list[Any]) -> str:
        time.sleep(1)
        return "route"

    seconds = {}
    with MockChatServer(slowly) as server, tempfile.TemporaryDirectory() as out:
        oracle = OracleConfig(model="stand-in", base_url=server.url, cache=False)
        # The first run is only to compile and import.
        for name, slots, limit in (("warm-up", 1, 1), ("32 slots", 32, episodes), ("1 slot", 1, episodes)):
            settings: dict[str, Any] = {"task": "iign", "data": data, "oracle": oracle, "agent": Asker}
            began = time.perf_counter()
            result = evaluate(EvalConfig(out=Path(out) / name, slots=slots, limit=limit, **settings))
            seconds[name] = time.perf_counter() - began
            print(f"{name}: {seconds[name]:.1f} s, {result['oracle']}")
    print(f"{seconds['1 slot'] / seconds['32 slots']:.1f} times faster")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({each.__name__: each for each in (listener, facts, questions, concurrency)})
