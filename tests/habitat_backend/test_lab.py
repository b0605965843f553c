"""habitat-lab's configs as Gymnasium environments. Most need habitat-lab in the Python that runs pytest."""

import sys

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from wayfare.envs import EnvConfig, NavigationEnv
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.habitat_lab import HabitatLabEnv
from wayfare.errors import InputError, WayfareError

SENSORS = "habitat.simulator.agents.main_agent.sim_sensors"


def open_lab(data, config, *overrides):
    pytest.importorskip("habitat", reason="install habitat-lab beside Wayfare")
    common_overrides = [
        f"habitat.dataset.data_path={data}/datasets/R2R_VLNCE_v1-3_preprocessed/val_unseen/val_unseen.json.gz",
        f"habitat.dataset.scenes_dir={data}/scene_datasets",
        "habitat.dataset.type=R2RVLN-v1",
        "habitat.dataset.content_scenes=[scan_small]",
        "habitat.simulator.turn_angle=15",
        "habitat.task.measurements.success.success_distance=3.0",
        *(f"{SENSORS}.{name}_sensor.{side}=32" for name in ("rgb", "depth") for side in ("width", "height")),
    ]
    return HabitatLabEnv(config, [*common_overrides, *overrides], render_mode="rgb_array")


@pytest.mark.parametrize("config", ["benchmark/nav/vln_r2r.yaml", "benchmark/nav/pointnav/pointnav_habitat_test.yaml"])
def test_stock_configs_pass_gymnasium_checker(data, config):
    with open_lab(data, config) as env:
        check_env(env, skip_render_check=True)
        assert env.render().shape == (32, 32, 3)


def test_observations_and_metrics_match_wayfare(data):
    config = EnvConfig(data=data, scenes=("scan_small",), limit=1)
    (episode,) = build_dataset(config, build_task(config)).episodes
    wayfare_env = NavigationEnv(data=data, scenes=["scan_small"], limit=1, resolution=(32, 32))
    with open_lab(data, "benchmark/nav/vln_r2r.yaml") as lab:
        assert lab.reset(options={"episode_id": episode.key})[0]["instruction"] == wayfare_env.reset()[0]["instruction"]
        for action in episode.truth.actions:
            (observed, _, *done_flags, info) = lab.step(action)
            (expected, _, *expected_flags, scores) = wayfare_env.step(action)
            assert done_flags == expected_flags and np.median(np.abs(observed["depth"] - expected["depth"])) < 1e-4
    assert (info["success"], info["spl"]) == pytest.approx((scores["sr"], scores["spl"]), abs=1e-4)


def test_step_limit_truncates_and_invalid_actions_raise(data):
    with open_lab(data, "benchmark/nav/vln_r2r.yaml", "habitat.environment.max_episode_steps=2") as env:
        env.reset(seed=1)
        for invalid_action in (-1, np.array([1, 2])):
            with pytest.raises(InputError, match="move_forward"):
                env.step(invalid_action)
        with pytest.raises(InputError, match="scan/id"):
            env.reset(options={"episode_id": f"scan_large/{env.lab.current_episode.episode_id}"})
        assert env.step("turn_left")[2:4] == (False, False)
        assert env.step({"action": np.int64(1)})[2:4] == (False, True)


def test_actions_with_arguments_use_dict_space(data):
    action_override = "+habitat/task/actions@habitat.task.actions.velocity_control=velocity_control"
    with open_lab(data, "benchmark/nav/pointnav/pointnav_habitat_test.yaml", action_override) as env:
        assert set(env.action_space["action_args"]) == {"linear_velocity", "angular_velocity"}
        before = env.reset(seed=0)[0]["pointgoal_with_gps_compass"]
        action = {"linear_velocity": 1.0, "angular_velocity": 1.0}
        after = env.step({"action": env.action_names.index("velocity_control"), "action_args": action})[0]
        assert not np.allclose(before, after["pointgoal_with_gps_compass"])
        env.action_space.seed(0)
        sampled = env.action_space.sample() | {"action": env.action_names.index("velocity_control")}
        assert env.observation_space.contains(env.step(sampled)[0])


def test_missing_habitat_lab_error_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "habitat", None)
    with pytest.raises(WayfareError, match="pip install -e habitat-lab"):
        HabitatLabEnv("benchmark/nav/vln_r2r.yaml")
