"""Stable-Baselines3's view of the vector environment."""

from contextlib import closing

import numpy as np
import pytest

pytest.importorskip("stable_baselines3", reason="needs the extra `sb3`")

from gymnasium.wrappers import FilterObservation
from stable_baselines3.common.vec_env import DummyVecEnv

from wayfare.actions import FORWARD, LEFT, STOP
from wayfare.envs import NavigationEnv
from wayfare.envs.sb3 import Sb3VecEnv
from wayfare.errors import InputError


def assert_observations_equal(actual, expected):
    assert set(actual) == set(expected) and all(np.array_equal(actual[key], expected[key]) for key in actual)


def test_steps_match_dummy_vec_env(generated):
    settings = {"task": "pointnav", "data": generated, "resolution": (8, 8), "max_steps": 3}
    native = Sb3VecEnv(1, **settings)
    keys = ["rgb", "depth", "gps", "compass", "pointgoal_with_gps_compass"]
    reference = DummyVecEnv([lambda: FilterObservation(NavigationEnv(**settings), keys)])
    with closing(native), closing(reference):
        native.seed(3), reference.seed(3)
        assert_observations_equal(native.reset(), reference.reset())
        # Compared afterwards, since Stable-Baselines3 keeps an observation across the next step.
        actions = np.array([[FORWARD], [LEFT], [FORWARD], [LEFT], [STOP], [FORWARD]])
        steps = [(native.step(action), reference.step(action)) for action in actions]
    for (seen, reward, ended, (info,)), (expected, expected_reward, expected_end, (expected_info,)) in steps:
        assert_observations_equal(seen, expected)
        assert (reward, ended) == (expected_reward, expected_end)
        if ended:
            assert_observations_equal(info.pop("terminal_observation"), expected_info.pop("terminal_observation"))
            assert info == expected_info | {"is_success": False}
    assert [step[3][0].get("TimeLimit.truncated") for step, _ in steps] == [None, None, True, None, False, None]


def test_only_ended_slots_report_success(generated):
    with closing(Sb3VecEnv(3, task="pointnav", data=generated, sensors=["expert_action"], keys="expert_action")) as env:
        env.seed(0)
        observations = env.reset()
        ended = np.zeros(3, bool)
        while not ended.any():
            observations, _, ended, infos = env.step(observations["expert_action"].ravel())
    assert not ended.all() and [info.get("is_success") for info in infos] == [has_ended or None for has_ended in ended]


@pytest.mark.parametrize(
    ("settings", "message"), [({"keys": ["instruction"]}, "Choose from .*gps"), ({"task": "iign"}, "plain actions")]
)
def test_text_observations_and_dialog_are_rejected(generated, settings, message):
    with pytest.raises(InputError, match=message):
        Sb3VecEnv(1, data=generated, sensors=[], **settings)
