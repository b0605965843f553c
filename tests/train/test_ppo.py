from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

import torch
from train import tiny, toy

from wayfare.envs.corruption import Corruption
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate
from wayfare.train import OptimizerConfig, train
from wayfare.train.metrics_logger import read_history
from wayfare.train.ppo.rollout_buffer import compute_gae
from wayfare.train.validation import ValidationConfig


def test_advantages_equal_their_definition():
    rng = np.random.default_rng(0)
    rewards, values, ended = rng.normal(size=(9, 5)), rng.normal(size=(10, 5)), rng.random((9, 5)) < 0.2
    errors = rewards + 0.9 * values[1:] * ~ended - values[:-1]
    expected = np.zeros_like(rewards)
    for t, slot in np.ndindex(9, 5):
        last = next((k for k in range(t, 9) if ended[k, slot]), 8)
        expected[t, slot] = sum((0.9 * 0.7) ** (k - t) * errors[k, slot] for k in range(t, last + 1))
    np.testing.assert_allclose(compute_gae(rewards, values, ended, 0.9, 0.7), expected)


def test_it_resumes_in_the_middle_of_episodes_and_eval_runs_the_checkpoint(generated, tmp_path):
    config = tiny.ppo(generated, tmp_path / "whole")
    result = train(config)
    # The first update of a rollout must see the very chances that chose the actions, across episodes' ends too.
    assert all(line["train/kl"] < 1e-10 for line in read_history(config.out) if line["step"] % 4 == 1)
    assert train(replace(config, out=tmp_path / "resumed", stop_at=3))["step"] == 4
    train(replace(config, out=tmp_path / "resumed"))
    torch.testing.assert_close(toy.load_weights(config.out), toy.load_weights(tmp_path / "resumed"), rtol=0, atol=0)

    run = EvalConfig(checkpoint=config.out, data=generated, sample=3, max_steps=20, out=tmp_path / "run", quiet=True)
    scored = evaluate(run)
    assert (scored["task"], scored["agent"], scored["privileges"]) == ("pointnav", "ppo", [])
    assert scored["metrics"]["ne"] == pytest.approx(result["eval/ne"])
    with pytest.raises(InputError, match="trained with"):
        evaluate(replace(run, resolution=(32, 32), out=tmp_path / "other"))

    train(
        replace(
            config,
            init_checkpoint=config.out,
            out=tmp_path / "more",
            optimizer=OptimizerConfig(learning_rate=1e-9),
            seed=1,
        )
    )
    torch.testing.assert_close(toy.load_weights(config.out), toy.load_weights(tmp_path / "more"), rtol=0, atol=1e-6)


def test_every_frame_has_its_own_corruption_seed_and_resuming_keeps_them(generated, tmp_path, monkeypatch):
    seeds = []
    apply_corruption = Corruption.apply

    def record_seeds(self, frames, frame_seeds):
        seeds.append(list(frame_seeds))
        return apply_corruption(self, frames, seeds[-1])

    monkeypatch.setattr(Corruption, "apply", record_seeds)
    config = tiny.ppo(generated, tmp_path / "whole")
    config = replace(config, env=replace(config.env, corruption="noise"), validation=ValidationConfig(episodes=0))
    config = replace(config, policy=replace(config.policy, sensors=("rgb",)))
    train(config)
    # The last observation of a rollout is repeated as the first of the next.
    distinct = [seed for index, batch in enumerate(seeds) if index % (config.rollout_steps + 1) for seed in batch]
    assert len(set(distinct)) == len(distinct) == 3 * config.rollout_steps * config.slots

    expected_seeds = seeds.copy()
    seeds.clear()
    train(replace(config, out=tmp_path / "resumed", stop_at=4))
    train(replace(config, out=tmp_path / "resumed"))
    assert seeds == expected_seeds


def test_it_trains_on_object_goals_and_refuses_words(generated, tmp_path):
    config = tiny.ppo(generated, tmp_path / "objects")
    policy = replace(config.policy, sensors=("rgb", "depth"))
    assert train(replace(config, env=replace(config.env, task="objectnav"), policy=policy, steps=2))["step"] == 2
    with pytest.raises(InputError, match="point or object goal"):
        train(replace(config, env=replace(config.env, task="r2r-ce"), out=tmp_path / "words"))
    assert not Path(tmp_path / "words").exists()


def test_reward_function_replaces_reward_and_is_fingerprinted(generated, tmp_path):
    module = tmp_path / "ppo_user_reward.py"
    module.write_text("def constant(status):\n    return status['steps'] * 0 + 7\n\nscalar = lambda status: 1.0\n")
    config = replace(tiny.ppo(generated, tmp_path / "run"), reward_function=f"{module}:constant", stop_at=1)
    train(config)
    assert {line["train/reward"] for line in read_history(config.out) if "train/reward" in line} == {7}
    with pytest.raises(InputError, match="finite numbers, one per slot, got 1"):
        train(replace(config, reward_function=f"{module}:scalar", out=tmp_path / "invalid"))
    module.write_text(module.read_text().replace("7", "8"))
    with pytest.raises(InputError, match=r"ppo_user_reward.* has changed"):
        train(replace(config, stop_at=None))
