import threading
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

from wayfare.actions import FORWARD, LEFT, NO_ACTION, RIGHT, STOP, Decision
from wayfare.agents import BatchAgent
from wayfare.envs import Environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.runs import RolloutConfig, roll_out
from wayfare.train.algorithms.dagger import MixingAgent, get_expert_labels, with_reference_expert


class Spinner(BatchAgent):
    """Always turns left, through a future, like an agent with an asynchronous model."""

    def __init__(self):
        self.overridden_actions = []

    def act(self, slots, observations):
        assert "expert_action" not in observations
        futures = [Future() for _ in slots]
        for future in futures:
            future.set_result(Decision(LEFT, {"words": "left"}))
        return futures

    def on_action_overridden(self, slot, action):
        self.overridden_actions.append(action)


def load_config_and_dataset(data, **overrides):
    config = with_reference_expert(RolloutConfig(data=data, quiet=True, **overrides))
    return config, build_dataset(config, build_task(config))


@pytest.mark.parametrize("beta", [0, 0.7, 1])
def test_expert_acts_with_probability_beta_and_labels_every_step(generated, beta):
    (config, dataset) = load_config_and_dataset(generated, sample=6, max_steps=150)
    learner = Spinner()
    records = list(roll_out(config, MixingAgent(learner, beta), dataset))
    actions = np.concatenate([record.actions for record in records])
    expert_actions = np.concatenate(list(map(get_expert_labels, records)))
    assert NO_ACTION not in expert_actions and ((actions == expert_actions) | (actions == LEFT)).all()
    assert np.mean((actions == expert_actions)[expert_actions != LEFT]) == pytest.approx(beta, abs=0.07)
    assert sorted(learner.overridden_actions) == sorted(actions[actions != LEFT])
    assert all(extras["words"] == "left" for record in records for extras in record.extras.values())
    assert beta < 1 or all(record.metrics["sr"] for record in records)


class DeferringLearner(Spinner):
    """Resolves its futures only in `idle`. A timer fails them otherwise, so that a deadlock ends the test."""

    def act(self, slots, observations):
        self.futures = [Future() for _ in slots]
        self.timer = threading.Timer(10, lambda: [future.set_exception(TimeoutError()) for future in self.futures])
        self.timer.start()
        return self.futures

    def idle(self):
        self.timer.cancel()
        for future in self.futures:
            future.set_result(LEFT)


def test_learner_that_defers_work_receives_idle(generated):
    config, dataset = load_config_and_dataset(generated, limit=1, max_steps=3)
    (record,) = roll_out(config, MixingAgent(DeferringLearner(), 0), dataset)
    assert record.actions.tolist() == [LEFT] * 3


def test_unreachable_goal_yields_no_label_and_no_override(generated):
    config, dataset = load_config_and_dataset(generated, limit=1, max_steps=5)
    unreachable_episode = replace(dataset.episodes[0], goals=[(900.0, 0.0, 900.0)], reference_path=None)
    (record,) = roll_out(config, MixingAgent(Spinner(), 1), replace(dataset, episodes=[unreachable_episode]))
    assert record.actions.tolist() == [LEFT] * 5 and get_expert_labels(record).tolist() == [NO_ACTION] * 5


def test_expert_does_not_return_to_passed_waypoint(generated):
    config, dataset = load_config_and_dataset(generated)
    checked_count = 0
    with Environment(build_task(config), dataset, 1, ()) as env:
        for episode in dataset.episodes[::3]:
            env.reset([0], [episode])
            # A waypoint that is 1 m to the side of the ground-truth path.
            locations = np.array(episode.truth.locations)
            middle = locations[8]
            direction = locations[12] - locations[4]
            side_points = env.navmesh(0).step(
                middle, middle + np.outer([1, -1], np.cross(direction, (0, 1, 0))) / 2, False
            )
            distances = np.linalg.norm(locations[:, None] - side_points, axis=2).min(0)
            if distances.max() < 0.7:
                continue
            path = [episode.start_position, tuple(side_points[distances.argmax()].tolist()), *episode.goals]
            env.reset([0], [replace(episode, reference_path=path)])
            for action in episode.truth.actions[:-1]:
                env.expert([0])
                env.step([0], [action])
            assert env.expert([0]) == STOP
            checked_count += 1
    assert checked_count >= 2


def test_expert_keeps_noisy_learner_on_out_and_back_route(generated):
    config, dataset = load_config_and_dataset(generated, limit=1)
    path = dataset.episodes[0].reference_path
    rng = np.random.default_rng(0)
    with Environment(build_task(config), dataset, 1, ()) as env:
        env.reset([0], [replace(dataset.episodes[0], reference_path=path + path[-2::-1], goals=path[:1], truth=None)])
        while env.status["running"][0]:
            env.step([0], env.expert([0]) if rng.random() < 0.8 else [rng.choice([FORWARD, LEFT, RIGHT])])
        record = env.record(0)
    assert record.metrics["sr"] and np.linalg.norm(record.poses[:, :3] - path[-1], axis=1).min() < 0.75
