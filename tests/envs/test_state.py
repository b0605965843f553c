"""`get_state` and `set_state`: a restored slot has the same future."""

import dataclasses
import os
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from wayfare import Ask, Waypoint
from wayfare.actions import FORWARD, LEFT, LOOK_DOWN, REFUSAL, RIGHT, STOP
from wayfare.envs import EnvConfig, Environment, open_environment
from wayfare.errors import InputError
from wayfare.tasks import PRESETS, load_dataset

TASK = PRESETS["rxr-ce"].with_waypoints().with_camera(width=16, height=12)
TASK = dataclasses.replace(TASK, dataset="r2r")


def run_actions(env, slot, actions):
    """Return the observations before each action, and the record."""
    observations = []
    for action in actions:
        observations.append(env.observe([slot]))
        env.step([slot], [action])
    return observations, env.record(slot).to_json()


def sample_moves(seed, count):
    return np.random.default_rng(seed).choice([FORWARD, FORWARD, LEFT, RIGHT], count).tolist()


@pytest.mark.parametrize("backend", ["embedded", "habitat"])
def test_restored_state_gives_same_future_in_any_slot(data, backend):
    habitat_python = os.environ.get("WAYFARE_HABITAT_PYTHON")
    if backend == "habitat" and not habitat_python:
        pytest.skip("set WAYFARE_HABITAT_PYTHON to a Python that has habitat-sim")
    # Habitat's follower cannot be saved, and frames depend only on the pose and the seed.
    config = EnvConfig(
        backend=backend, habitat_python=habitat_python, corruption="noise" if backend == "embedded" else None
    )
    sensors = ("rgb", "depth", "expert_action") if backend == "embedded" else ()
    dataset = load_dataset(TASK, data, "val_unseen", scenes=["scan_small"])
    future = [*sample_moves(1, 20), Waypoint(0.5, 1), STOP]
    with Environment(TASK, dataset, 3, sensors, config) as env:
        env.reset([0, 1], dataset.episodes[:2], [5, 6])
        env.step([0, 1], [[*sample_moves(0, 20), LOOK_DOWN, Waypoint(1, 0.3)], [Waypoint(1, 2)] * 40])
        [state] = env.get_state([0])
        expected = run_actions(env, 0, future)
        env.set_state([0, 1, 2], pickle.loads(pickle.dumps(state)))
        for slot in range(3):
            assert data_equivalence(run_actions(env, slot, future), expected, exact=True)
        env.set_state([1], [state], seeds=[7])
        assert not data_equivalence(run_actions(env, 1, future), expected)


def test_state_includes_dialog_and_budget_in_another_environment(generated):
    task = dataclasses.replace(PRESETS["iign"], dialog_budget=2)
    dataset = load_dataset(task, generated, "val_unseen")
    future = [*sample_moves(2, 30), Ask("Which way?"), Ask("What color is it?"), STOP]
    with Environment(task, dataset, 1, ()) as env, Environment(task, dataset, 2, ()) as other_env:
        env.reset([0], dataset.episodes[:1], [3])
        env.step([0], [[*sample_moves(3, 10), Ask("Which room is it in?")]])
        states = env.get_state([0])
        expected = run_actions(env, 0, future)
        assert expected[0][0]["answer"][0] not in ("", REFUSAL)
        assert expected[0][-1]["answer"] == (REFUSAL,)
        for _ in range(2):
            other_env.set_state([1], states)
            assert data_equivalence(run_actions(other_env, 1, future), expected, exact=True)


def test_graph_state_gives_same_future(generated):
    dataset = load_dataset(PRESETS["r2r"], generated, "val_unseen")
    with open_environment(PRESETS["r2r"], dataset, 2) as env:
        env.reset([0], dataset.episodes[:1])
        env.step([0], [2])
        states = env.get_state([0])
        expected = run_actions(env, 0, [3, 1, STOP])
        env.set_state([0, 1], states)
        for slot in range(2):
            assert data_equivalence(run_actions(env, slot, [3, 1, STOP]), expected, exact=True)


def test_incompatible_state_raises_and_changes_no_slot(data):
    small_dataset = load_dataset(TASK, data, "val_unseen", scenes=["scan_small"])
    large_dataset = load_dataset(TASK, data, "val_unseen", scenes=["scan_large"])
    with Environment(TASK, large_dataset, 1, ()) as large_env, Environment(TASK, small_dataset, 2, ()) as env:
        large_env.reset([0], large_dataset.episodes[:1])
        env.reset([0, 1], small_dataset.episodes[:2])
        state = env.get_state([1])[0]
        for invalid_state, message in [
            (large_env.get_state([0])[0], "from scene scan_large, which this environment's dataset lacks"),
            (dataclasses.replace(state, task=TASK.with_body(turn=10)), "from another task.* in body"),
            (dataclasses.replace(state, scene_digest="0"), "another version of scene scan_small"),
            (dataclasses.replace(state, backend="habitat"), "from backend habitat"),
            (None, "must be results of get_state"),
        ]:
            with pytest.raises(InputError, match=message):
                env.set_state([0, 1], [state, invalid_state])
        with pytest.raises(InputError, match=r"one per slot \(1\), got 2"):
            env.set_state([0], [state, state])
        with pytest.raises(InputError, match=r"slots must be in \[0, 1\]"):
            env.set_state([-1], state)
        assert env.episodes == list(small_dataset.episodes[:2])


@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
def test_gymnasium_state_moves_between_single_and_vector_environments(data, autoreset_mode):
    options = {"data": data, "sensors": ()}
    env = gymnasium.make("wayfare/R2R-CE-v0", **options).unwrapped
    envs = gymnasium.make_vec("wayfare/R2R-CE-v0", 2, autoreset_mode=autoreset_mode, **options)
    env.reset(seed=0)
    envs.reset(seed=1)
    observation, *_, info = env.step([FORWARD, LEFT])
    state = env.get_state()
    reward = env.step(FORWARD)[1]
    env.step(STOP)
    envs.step([STOP, LEFT])
    observations, infos = envs.set_state([0, 1], [state, env.get_state()])
    assert infos["episode_id"][0] == info["episode_id"]
    assert np.array_equal(observations["gps"][0], observation["gps"])
    assert envs.step([FORWARD, FORWARD])[1].tolist() == [reward, 0]
    assert envs.step([LEFT, LEFT])[1].tolist() == [-0.01, -0.01]
    assert data_equivalence(env.set_state(state), (observation, info))
