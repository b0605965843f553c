"""End-to-end tests of the vlm agent with scripted replies, expert replies, a mock server and tiny models."""

import contextlib
import functools
import itertools
import json
import random
import runpy
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from npc.mock_server import MockChatServer, build_completion

from wayfare.actions import ASK, FORWARD, LEFT, LOOK_DOWN, LOOK_UP, RIGHT, STOP
from wayfare.agents.vlm import DialogTurn, Pixel, Prompter, VlmAgentConfig
from wayfare.agents.vlm.agent import VlmAgent
from wayfare.agents.vlm.checkpoint_config import apply_checkpoint_prompts
from wayfare.cli import main, parse_arguments
from wayfare.data import GenerateConfig, generate
from wayfare.envs import EnvConfig, Environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError
from wayfare.models.vlm import Vlm
from wayfare.models.vlm.base import TruncatedReply
from wayfare.runs import EvalConfig, evaluate
from wayfare.runs.rollout import Rollout
from wayfare.runs.run_directory import read_records
from wayfare.utils.files import read_json

LOW_RESOLUTION = (64, 48)
DOWN = [LOOK_DOWN] * 2
UP = [LOOK_UP] * 2


class ScriptedVlm(Vlm):
    def __init__(self, replies):
        self.replies = iter(replies)
        self.chats = []

    def reply(self, chats):
        futures = [Future() for _ in chats]
        for future, (_, turns) in zip(futures, chats, strict=True):
            self.chats.append(turns)
            future.set_result(next(self.replies))
        return futures

    def get_usage(self):
        return {}

    def close(self):
        pass


@pytest.fixture
def run_episode(generated):
    def run_episode(name, replies, max_steps=20, **settings):
        config = EnvConfig(task=name, data=generated, limit=1, resolution=LOW_RESOLUTION, max_steps=max_steps)
        task = build_task(config)
        model = ScriptedVlm(replies)
        dataset = build_dataset(config, task)
        agent = VlmAgent(VlmAgentConfig(**settings), model)
        with contextlib.closing(agent), Environment(task, dataset, 1, agent.sensors) as env:
            (record,) = Rollout(env, agent).run([(dataset.episodes[0], 0)])
        return record, model.chats, agent.usage(), task

    return run_episode


def test_evaluation_chat_equals_training_example(run_episode):
    replies = ["<talk>What color is it?", "<move>←←", "<talk>Which room?", "<move>↓", "<move>32 40", "<move>STOP"]
    record, chats, usage, task = run_episode("iign", replies, frame_size=32)
    assert record.actions.tolist()[:8] == [ASK, LEFT, LEFT, ASK, *DOWN, *UP]
    assert (record.status, record.poses[-1, 4], usage["calls"]) == ("stopped", pytest.approx(0, abs=1e-6), 6)
    assert record.extras[6] == {"words": "<move>32 40", "pixel_goal": pytest.approx([32.5 / 64, 40.5 / 48], abs=1e-4)}
    *level, down = [image for turn in chats[4] for image in turn.pictures]
    assert [image.size for image in (*level, down)] == [(32, 32)] * 3 + [LOW_RESOLUTION]
    assert [image.pose[2] for image in level] == pytest.approx(np.radians([0, 30, 60]), abs=1e-5)
    assert level[0] is chats[0][0].pictures[0]
    dialog = [DialogTurn(step, item.question, item.answer) for step, item in zip((0, 2), record.dialog, strict=True)]
    instruction = record.episode.instruction
    example = Prompter(task).example(instruction, 2, level.__getitem__, dialog, Pixel(32, 40), random.Random(), down)
    assert example[:-1] == chats[4]


@pytest.mark.parametrize(
    ("name", "replies", "actions"),
    [
        ("r2r-ce", ["↓", "→"], [RIGHT]),
        ("rxr-ce", ["↓", "→"], [LOOK_DOWN, LOOK_UP, RIGHT]),
        ("r2r-ce-internnav", ["↓", "→"], [*DOWN, *UP, RIGHT]),
        ("objectnav", ["←" * 50], [LEFT] * 8),
        ("ign", ["↓", "↓", "↓"], [*DOWN, *UP, LEFT]),
        ("r2r-ce", ["No idea.", "↑"], [FORWARD]),
    ],
)
def test_camera_is_leveled_before_moves(run_episode, name, replies, actions):
    assert run_episode(name, [*replies, "STOP"])[0].actions.tolist() == [*actions, STOP]


@pytest.mark.parametrize(
    ("name", "mode", "reply", "error_key"),
    [
        ("iign", "pixel", "I would not STOP here.", "unparsable"),
        ("iign", "pixel", "64 10", "out_of_image"),
        ("iign", "pixel", "↓", "out_of_turn"),
        ("iign", "pixel", "<talk>Where?", "out_of_turn"),
        ("r2r-ce", "pixel", "<talk>Where?", "out_of_turn"),
        ("rxr-ce", "discrete", "10 10", "unparsable"),
    ],
)
def test_invalid_replies_turn_until_step_limit(run_episode, name, mode, reply, error_key):
    record, chats, usage, _ = run_episode(name, itertools.repeat(reply), max_steps=4, mode=mode)
    assert record.status == "out_of_steps"
    assert [action for action in record.actions if action <= RIGHT] == [LEFT] * 4
    assert usage[error_key] == 8 and len(chats) < 25


@pytest.mark.parametrize(
    ("text", "expected_actions"),
    [("I should not\nstop", []), ("30 2", []), ("<talk>Is it", []), ("↑STOP", []), ("<move>↑→", [FORWARD, RIGHT])],
)
def test_truncated_reply_gives_only_steps_and_turns(run_episode, text, expected_actions):
    record, _, usage, _ = run_episode("iign", [TruncatedReply(text), "←", "STOP"])
    assert record.actions.tolist() == [*expected_actions, LEFT, STOP]
    assert usage["truncated"] == (0 if expected_actions else 1)


def test_explicit_prompt_options_override_the_checkpoint(tmp_path):
    stored = {"mode": "discrete", "history": 2, "frame_size": 16, "look_down": 0, "dialog": False, "max_moves": 3}
    (tmp_path / "prompts.json").write_text(json.dumps({"version": 1} | stored))

    def resolve_options(options):
        arguments = ["--out", "unused", "--vlm.model", str(tmp_path), *options.split()]
        return vars(apply_checkpoint_prompts(parse_arguments("eval", EvalConfig, arguments).vlm).resolve_prompt())

    assert resolve_options("") == stored
    overridden = resolve_options("--vlm.mode pixel --vlm.history 8 --vlm.dialog True")
    assert overridden == stored | {"mode": "pixel", "history": 8, "dialog": True}
    (tmp_path / "prompts.json").unlink()
    assert (resolve_options("")["dialog"], resolve_options("--vlm.no-dialog")["dialog"]) == (True, False)


@pytest.mark.parametrize("follower", ["map", "navmesh"])
def test_random_pixel_goals_produce_moves(run_episode, follower):
    rng = random.Random(0)
    replies = (text for _ in itertools.count() for text in ("↓", f"{rng.randrange(64)} {rng.randrange(48)}"))
    record, _, usage, _ = run_episode("iign", replies, max_steps=120, follower=follower)
    assert record.status == "out_of_steps" and usage["calls"] <= 240
    assert (record.actions == FORWARD).sum() > 20


@pytest.fixture(scope="module")
def multi_floor_data(tmp_path_factory):
    """A house with stairs."""
    output_directory = tmp_path_factory.mktemp("multi_floor")
    generate(GenerateConfig(out=output_directory, houses=1, seed=31, episodes=4, tasks=("r2r-ce", "iign"), quiet=True))
    return output_directory


@pytest.mark.parametrize("follower", ["map", "navmesh"])
@pytest.mark.parametrize("task", ["r2r-ce", "iign"])
def test_expert_pixel_goals_reach_goal(multi_floor_data, task, follower):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "vlm_agent_expert.py"))
    config = EnvConfig(task=task, data=multi_floor_data, resolution=(128, 96))
    records, _ = benchmark["run_episodes"](config, VlmAgentConfig(follower=follower))
    assert [record.metrics["sr"] for record in records] == [1] * 4
    assert benchmark["compute_pixel_step_fraction"](records) > 0.7
    assert np.mean([record.metrics["spl"] for record in records]) > 0.8
    assert task != "iign" or any(map(benchmark["has_stairs"], records))


@pytest.fixture
def server(monkeypatch):
    pytest.importorskip("openai")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def respond(messages):
        """Reply by a hash of the chat, so that any difference in a frame or a word changes the episode."""
        return random.Random(str(messages)).choice(["↓", "←", "→→", "30 40", "9 44", "99 0", "Hm.", "<talk>Where?"])

    with MockChatServer(respond) as server:
        yield server


def build_remote_config(generated, server, output_directory, **settings):
    vlm = VlmAgentConfig(model="mine", base_url=server.url, retries=0, **settings)
    common = {"limit": 3, "resolution": LOW_RESOLUTION, "max_steps": 12, "quiet": True}
    return EvalConfig(task="iign", data=generated, agent="vlm", vlm=vlm, out=output_directory, **common)


def test_records_are_independent_of_slots_and_result_has_provenance(generated, server, tmp_path):
    batched_result = evaluate(build_remote_config(generated, server, tmp_path / "3", follower="navmesh"))
    command = "eval --task iign --agent vlm --limit 3 --resolution 64 48 --max-steps 12 --slots 1 --vlm.model mine"
    options = ["--vlm.follower", "navmesh", "--vlm.base-url", server.url, "--data", str(generated)]
    main([*command.split(), *options, "--out", str(tmp_path / "1")])
    single_slot_records, batched_records = (
        {item.episode.key: (item.actions.tolist(), item.extras) for item in read_records(tmp_path / name)}
        for name in "13"
    )
    assert single_slot_records == batched_records
    assert read_json(tmp_path / "1" / "result.json", dict)["usage"]["calls"] == batched_result["usage"]["calls"]
    assert batched_result["usage"]["unparsable"] > 0 < batched_result["usage"]["out_of_image"]
    assert (batched_result["privileges"], batched_result["provenance"]["vlm"]["model"]) == (["navmesh", "pose"], "mine")


def test_endpoint_failure_errors_episodes_and_resume_requires_same_settings(generated, server, tmp_path):
    template = tmp_path / "mine.toml"
    template_text = (Path(__file__).parents[2] / "wayfare/agents/vlm/wording.toml").read_text(encoding="utf-8")
    template.write_text(template_text, encoding="utf-8")
    config = build_remote_config(generated, server, tmp_path / "run", template=template)
    respond = server.respond
    server.respond = lambda messages: (500, {}) if "steering" in str(messages) else "Hello."
    failed = evaluate(config)
    assert (len(failed["errors"]), failed["episodes"], failed["privileges"]) == (3, 0, [])
    server.respond = respond
    assert evaluate(config)["complete"]
    with pytest.raises(InputError, match=r"vlm\.history"):
        evaluate(replace(config, vlm=replace(config.vlm, history=2)))
    template.write_text(template_text.replace("robot", "cart"), encoding="utf-8")
    with pytest.raises(InputError, match=r"vlm\.wording"):
        evaluate(config)
    with pytest.raises(InputError, match="takes no vlm settings"):
        evaluate(replace(config, agent="random"))


def test_truncated_reply_errors_the_episode_until_the_user_opts_in(generated, server, tmp_path):
    server.respond = lambda messages: (
        "OK" if "Say OK." in str(messages) else build_completion("I do not\nstop", "length")
    )
    failed = evaluate(build_remote_config(generated, server, tmp_path))
    assert (len(failed["errors"]), failed["episodes"]) == (3, 0)
    result = evaluate(build_remote_config(generated, server, tmp_path, on_truncation="continue"))
    assert result["complete"] and result["usage"]["truncated"] == 3 * 12 * 2
    assert all(STOP not in record.actions for record in read_records(tmp_path))


@pytest.mark.parametrize(
    ("task", "settings", "expected_count"),
    [("r2r-ce", {}, 10), ("r2r-ce", {"mode": "discrete", "history": 3}, 4), ("iign", {}, 8 + 5 + 6 + 2)],
)
def test_opening_check_sends_as_many_images_as_a_decision(server, task, settings, expected_count):
    with contextlib.closing(VlmAgent(VlmAgentConfig(model="mine", base_url=server.url, **settings))) as agent:
        agent.start(build_task(EnvConfig(task=task)))
    ((_, body),) = server.requests
    assert [part["type"] for part in body["messages"][0]["content"]].count("image_url") == expected_count


@pytest.mark.parametrize(("family", "task"), [("qwen2_5_vl", "iign"), ("qwen3_vl", "r2r-ce")])
def test_random_model_completes_episodes(generated, tmp_path, family, task, request):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from models import tiny_vlms

    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    for part in tiny_vlms.build_model(getattr(tiny_vlms, family)):
        part.save_pretrained(tmp_path / "model")
    vlm = VlmAgentConfig(model=str(tmp_path / "model"), max_new_tokens=3, on_truncation="continue", kept_frames=2)
    common = {"limit": 2, "resolution": LOW_RESOLUTION, "max_steps": 4, "quiet": True}
    result = evaluate(EvalConfig(task=task, data=generated, agent="vlm", vlm=vlm, out=tmp_path / "run", **common))
    assert result["complete"] and result["usage"]["completion_tokens"] >= result["usage"]["calls"] >= 8


def test_decision_hook_replaces_model_decisions(run_episode, monkeypatch):
    def choose_moves(controller):
        controller.pending_extras["move_count"] = controller.move_count
        return [RIGHT, RIGHT] if controller.move_count == 0 else None

    monkeypatch.setattr(VlmAgent, "create_decision_hook", lambda self: choose_moves)
    record, chats, _, _ = run_episode("r2r-ce", ["STOP"])
    assert (record.actions.tolist(), len(chats)) == ([RIGHT, RIGHT, STOP], 1)
    assert {index: extras["move_count"] for index, extras in record.extras.items()} == {0: 0, 2: 2}
