"""Velocity control, teleports and actuation noise."""

import dataclasses
import math
import os

import gymnasium
import numpy as np
import pytest
from builders import SMALL_SCENE_PATH, yaw_to_quaternion
from gymnasium.utils.env_checker import check_env

from wayfare import Teleport, Velocity, VelocityControl
from wayfare.actions import FORWARD, LEFT, LOOK_DOWN, RIGHT, STOP, TELEPORT, VELOCITY
from wayfare.envs import EnvConfig, Environment
from wayfare.envs.noise_actuation import ActuationNoise
from wayfare.envs.noise_config import NoiseConfig
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate, read_records, read_run
from wayfare.sim.angles import wrap_angle
from wayfare.tasks import PRESETS, load_dataset
from wayfare.tasks.submissions import get_submission_writer

TASK = PRESETS["r2r-ce-internnav"].with_velocity_control().with_teleport()
R2R = "wayfare/R2R-CE-v0"


@pytest.fixture(scope="module")
def dataset(data):
    return load_dataset(TASK, data, "val_unseen", scenes=["scan_small"])


@pytest.fixture(params=["embedded", "habitat"])
def config(request):
    habitat_python = os.environ.get("WAYFARE_HABITAT_PYTHON")
    if request.param == "habitat" and not habitat_python:
        pytest.skip("set WAYFARE_HABITAT_PYTHON to a Python that has habitat-sim")
    return EnvConfig(backend=request.param, habitat_python=habitat_python)


@pytest.mark.parametrize("sliding", [True, False])
def test_velocity_rollouts_match_habitat_recordings(data, dataset, config, sliding):
    recording = dict(np.load(data / f"{SMALL_SCENE_PATH}.velocity.npz"))
    with Environment(TASK.with_body(sliding=sliding), dataset, 1, (), config) as env:
        for index in np.flatnonzero(recording["sliding"] == sliding):
            *position, yaw = recording["start"][index].tolist()
            episode = dataclasses.replace(
                dataset.episodes[0], start_position=position, start_rotation=yaw_to_quaternion(yaw)
            )
            env.reset([0], [episode])
            speeds = zip(recording["linear_speed"][index], np.radians(recording["angular_speed"][index]), strict=True)
            env.step([0], [[Velocity(linear, angular, recording["time_step"][index]) for linear, angular in speeds]])
            trajectory = env.get_trajectory(0)[1:]
            rotations = recording["rotations"][index]
            expected_yaws = 2 * np.arctan2(rotations[:, 1], rotations[:, 3])
            assert np.linalg.norm(trajectory["pose"][:, :3] - recording["positions"][index], axis=1).max() < 1e-4
            assert np.abs(wrap_angle(trajectory["pose"][:, 3] - expected_yaws)).max() < 1e-5
            assert np.array_equal(trajectory["collided"], recording["collided"][index])


def test_teleport_sets_pose_and_distance(dataset, config):
    episode = dataset.episodes[0]
    with Environment(TASK, dataset, 2, (), config) as env:
        assert env.sensor_suite.privileges == ("teleport",)
        env.reset([0, 1], [episode] * 2)
        start_yaw = env.pose(1)[3]
        env.step([0, 1], [[LOOK_DOWN, Teleport(episode.goals[0], 1.0)], Teleport(np.array(episode.goals[0]))])
        assert env.pose(0) == pytest.approx([*episode.goals[0], 1, math.radians(-15)], abs=1e-6)
        assert env.pose(1)[3] == pytest.approx(start_yaw, abs=1e-6)
        arguments = {"position": episode.start_position, "rotation": yaw_to_quaternion(-2)}
        env.step([0, 1], [STOP, {"action": "teleport", "action_args": arguments}])
        assert env.pose(1)[:4] == pytest.approx([*episode.start_position, -2], abs=1e-6)
        assert env.record(0).metrics["ne"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (Velocity(math.nan, 0, 1), r"Velocity\(linear=nan.* must be finite"),
        (Velocity(0, math.inf), "must be finite"),
        (Velocity(0, 0, math.inf), "must be finite"),
        (Velocity(1, 0, 0), "duration > 0"),
        (Velocity(1e9, 0, 1), "<= 1000 meters"),
        (Velocity("fast", 0, 1), "must be finite numbers"),
        (Teleport((0, 50, 0), 0), r"position \(0.0, 50.0, 0.0\) in episode scan_small/\d+ is off the navmesh"),
        (Teleport((1e300, 0, 0), 0), "off the navmesh"),
        ([LEFT, Teleport((0, 50, 0))], "off the navmesh"),
        (Teleport((0, math.nan, 0), 0), "three finite numbers"),
        (Teleport((1, 2), 0), "three finite numbers"),
        (VELOCITY, r"takes .*Velocity\(linear, angular, duration\), Teleport\(position, yaw\)"),
    ],
)
def test_invalid_move_raises_and_steps_no_slot(dataset, action, message):
    with Environment(TASK, dataset, 2, ()) as env:
        env.reset([0, 1], dataset.episodes[:2])
        states = env.simulator.states.copy()
        with pytest.raises(InputError, match=message):
            env.step([0, 1], [FORWARD, action])
        assert np.array_equal(env.simulator.states, states)


@pytest.mark.parametrize(("action", "option"), [(Velocity(1, 0), "velocity"), (Teleport((0, 0, 0)), "teleport")])
def test_disallowed_move_error_names_option(dataset, action, option):
    with Environment(PRESETS["r2r-ce"], dataset, 1, ()) as env:
        env.reset([0], dataset.episodes[:1])
        with pytest.raises(InputError, match=f"pass --{option} or {option}=True"):
            env.step([0], [action])


def test_box_commands_follow_habitat_lab_scaling_and_stop_rule(data):
    options = {"data": data, "scenes": ["scan_small"], "sensors": (), "velocity": True}
    env = gymnasium.make(R2R, **options).unwrapped
    assert env.action_space == gymnasium.spaces.Box(-1, 1, (2,))
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    env.step(np.array([0, 0.5], np.float32))
    env.step([3, -1])
    env.step({"action": "velocity_control", "action_args": {"linear_velocity": 1, "angular_velocity": np.zeros(1)}})
    with pytest.raises(InputError, match="must be finite"):
        env.step(np.array([np.inf, 0]))
    assert env.step(np.array([-0.9, 0.05]))[2]
    expected = [(0.125, math.radians(5), 1), (0.25, math.radians(-10), 1), (0.25, 0, 1)]
    assert np.allclose(list(env.core.record(0).velocities.values()), expected)
    envs = gymnasium.make_vec(R2R, 2, **options)
    envs.reset(seed=0)
    assert envs.step(np.array([[-1, 0], [1, 0]], np.float32))[2].tolist() == [True, False]
    assert envs.step(np.array([[1, 0], [-1, 0]], np.float32))[2].tolist() == [False, True]


def test_dict_space_selects_velocity_and_teleport(data):
    env = gymnasium.make(R2R, data=data, sensors=(), velocity=True, teleport=True).unwrapped
    env.reset(seed=0)
    action = env.action_space.sample() | {"velocity": [1, 0], "teleport": [*env.core.episodes[0].goals[0], 0]}
    env.step(action | {"action": 4})
    assert env.step(action | {"action": 5})[4]["distance_to_goal"] < 1e-3
    assert env.core.get_trajectory(0)["action"][1:].tolist() == [VELOCITY, TELEPORT]


class MixedAgent:
    """Uses both moves in one chunk."""

    sensors = ("pose",)

    def act(self, observation):
        return [Velocity(0.5, 0.3, 0.5), FORWARD, Teleport(observation["pose"][:3]), Velocity(-0.1, 0), STOP]


def test_stored_run_reports_privilege_and_replays(data, dataset, tmp_path):
    task = TASK.with_velocity_control(VelocityControl(time_step=0.1))
    result = evaluate(EvalConfig(task=task, data=data, scenes=("scan_small",), agent=MixedAgent, limit=1, out=tmp_path))
    assert result["privileges"] == ["pose", "teleport"]
    assert read_run(tmp_path).task == task
    [record] = read_records(tmp_path)
    assert record.get_action(-2) == Velocity(-0.1, 0, 0.1)
    with Environment(task, dataset, 1, ()) as env:
        env.reset([0], [record.episode])
        env.step([0], [[record.get_action(index) for index in range(len(record.actions))]])
        assert np.array_equal(env.record(0).poses, record.poses)


def test_task_with_teleports_has_no_submission(dataset):
    test_split = dataclasses.replace(dataset, episodes=[dataclasses.replace(dataset.episodes[0], goals=[])])
    assert get_submission_writer(PRESETS["r2r-ce"].with_velocity_control(), test_split)
    assert get_submission_writer(PRESETS["r2r-ce"].with_teleport(), test_split) is None


def test_actuation_noise_is_applied_in_old_frame_and_depends_only_on_seed(dataset, config):
    config = dataclasses.replace(config, noise=NoiseConfig(actuation=0.5))
    actions = np.random.default_rng(0).choice([FORWARD, LEFT, RIGHT, LOOK_DOWN], 40)
    with Environment(TASK, dataset, 3, (), config) as env:
        env.reset([0, 1], [dataset.episodes[0]] * 2, [1, 2])
        env.step([0, 1], [actions[:20]] * 2)
        env.set_state([2], env.get_state([0]))
        env.step([0, 1], [actions[20:]] * 2)
        for action in actions[20:]:
            env.step([2], [action])
        trajectory = env.get_trajectory(0)
        assert np.array_equal(env.get_trajectory(2), trajectory)
        assert not np.array_equal(env.pose(1), env.pose(0))
        forward, right, turn = ActuationNoise(config.noise, TASK.body).sample_motions([1] * 40, range(40), actions).T
        starts = trajectory["pose"][:-1, :3]
        yaws = trajectory["pose"][:-1, 3]
        offsets = [
            right * np.cos(yaws) - forward * np.sin(yaws),
            0 * yaws,
            -right * np.sin(yaws) - forward * np.cos(yaws),
        ]
        expected_positions = env.navmesh(0).step(starts, starts + np.transpose(offsets))
        assert np.abs(trajectory["pose"][1:, :3] - expected_positions).max() < 1e-4
        assert np.abs(wrap_angle(trajectory["pose"][1:, 3] - yaws - turn)).max() < 1e-5
