"""Samples, shuffled instructions, live agents and checkpoints."""

import dataclasses
from collections import Counter

import pytest

from wayfare.agents.baselines import ForwardAgent, RandomAgent
from wayfare.checkpoints import CheckpointManifest, get_checkpoint_directory
from wayfare.cli import main
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, RolloutConfig, evaluate, measure, read_run
from wayfare.runs.episode_filters import get_route_key, sample_episodes
from wayfare.utils.output_directory import write_json


def episodes(data, **settings):
    config = RolloutConfig(data=data, **settings)
    return build_dataset(config, build_task(config)).episodes


def test_sample_is_uniform_and_stratified_by_scene(data):
    all_episodes = episodes(data)
    sample_counts = Counter()
    sizes = Counter(episode.scan for episode in all_episodes)
    for seed in range(500):
        sample = sample_episodes(all_episodes, 40, seed)
        sample_counts.update(episode.key for episode in sample)
        assert len(sample) == 40
        assert all(abs(count - sizes[scan] / 5) < 1 for scan, count in Counter(e.scan for e in sample).items())
    assert len(sample_counts) == 200 and 60 < min(sample_counts.values()) <= max(sample_counts.values()) < 140
    assert episodes(data, sample=40, sample_seed=3) == sample_episodes(all_episodes, 40, 3)


def test_shuffled_instruction_comes_from_another_route_for_any_subset(generated, tmp_path):
    all_episodes = episodes(generated)
    shuffled = episodes(generated, shuffle_instructions=True)
    for original, modified in zip(all_episodes, shuffled, strict=True):
        donors = [
            episode
            for episode in all_episodes
            if (episode.instruction, episode.tokens) == (modified.instruction, modified.tokens)
        ]
        assert donors and get_route_key(original) not in map(get_route_key, donors)
        assert dataclasses.replace(modified, instruction=original.instruction, tokens=original.tokens) == original
    assert episodes(generated, shuffle_instructions=True, limit=1) == shuffled[:1]
    config = EvalConfig(data=generated, out=tmp_path, agent="random", shuffle_instructions=True)
    assert "another route's instruction" in evaluate(config)["departures"][-1]
    with pytest.raises(InputError, match="its shuffle_instructions is True"):
        evaluate(dataclasses.replace(config, shuffle_instructions=False))
    with pytest.raises(InputError, match="No other route"):
        episodes(generated, task="pointnav", shuffle_instructions=True)


def test_agent_instance_matches_named_agent_and_stays_open(data, tmp_path):
    agent = RandomAgent()
    agent.close = lambda: pytest.fail("closed")
    named = evaluate(EvalConfig(data=data, out=tmp_path / "a", agent="random", sample=20))
    assert named["departures"][-1] == "Only a subset was run: 20 episodes."
    assert evaluate(EvalConfig(data=data, out=tmp_path / "b", sample=20), agent)["metrics"] == named["metrics"]
    assert measure(RolloutConfig(data=data, sample=20), agent) == named["metrics"]


class CheckpointAgent(ForwardAgent):
    def __init__(self, checkpoint):
        super().__init__(int((checkpoint / "weights").read_text()))


def save_checkpoint(training, step):
    directory = get_checkpoint_directory(training, step)
    directory.mkdir(parents=True)
    (directory / "weights").write_text(str(step))
    settings = {"task": "pointnav", "resolution": [40, 30], "hfov": 70}
    manifest = CheckpointManifest(
        agent="runs.test_choices:CheckpointAgent", step=step, settings=settings, digest=f"d{step}"
    )
    write_json(directory / "checkpoint.json", vars(manifest))


def test_checkpoint_fills_only_unset_options(generated, tmp_path):
    def run(name, *more):
        main(["eval", f"--data={generated}", f"--checkpoint={tmp_path / 't'}", f"--out={tmp_path / name}", *more])
        task = read_run(tmp_path / name).task
        return task.name, task.sensors[0].camera.width, task.sensors[0].camera.hfov

    save_checkpoint(tmp_path / "t", 1)
    save_checkpoint(tmp_path / "t", 2)
    assert run("a") == ("pointnav", 40, 70)
    assert read_run(tmp_path / "a").identity["checkpoint"] == "d2"
    assert run("b", "--task=r2r-ce", "--hfov=90") == ("r2r-ce", 40, 90)
    save_checkpoint(tmp_path / "t", 3)
    with pytest.raises(SystemExit, match="its checkpoint is 'd2', not 'd3'"):
        run("a")
