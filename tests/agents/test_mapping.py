"""Mapping and navigation, checked against the simulator's ground-truth poses."""

import math
from dataclasses import replace

import numpy as np
import pytest

from wayfare.actions import STOP
from wayfare.agents.mapping import Navigator, ObjectMap, ValueMap
from wayfare.agents.mapping.columns import FLOOR
from wayfare.data import GenerateConfig, generate
from wayfare.envs import EnvConfig, Environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.observations import get_slot_observation
from wayfare.tasks import PRESETS


def create_environment(data, task, **settings):
    config = EnvConfig(task=task, data=data, resolution=(128, 96), **settings)
    task = build_task(config)
    return Environment(task, build_dataset(config, task), 1, ["depth"])


def start_episode(env, episode):
    env.reset([0], [episode])
    navigator = Navigator(env.task)
    navigator.observe(get_slot_observation(env.observe([0]), 0))
    return navigator


def execute_actions(env, navigator, actions, corrupt_observation=lambda observation: observation):
    for action in actions:
        assert not len(env.step([0], [action]))
        navigator.observe(corrupt_observation(get_slot_observation(env.observe([0]), 0)), action)


def to_gps_frame(env, point):
    *start, yaw, _ = env.get_trajectory(0)["pose"][0]
    x, y, z = np.subtract(point, start)
    return np.array([-x * math.sin(yaw) - z * math.cos(yaw), x * math.cos(yaw) - z * math.sin(yaw), y])


def select_level_episodes(env, count):
    return [episode for episode in env.dataset.episodes if abs(episode.goals[0][1] - episode.start_position[1]) < 0.05][
        :count
    ]


@pytest.fixture(scope="module")
def multi_floor_data(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("multi_floor")
    generate(
        GenerateConfig(out=output_directory, houses=1, seed=100, episodes=8, tasks=("iign",), splits=("val_unseen",))
    )
    return output_directory


@pytest.mark.parametrize("descends", [False, True])
def test_height_estimate_tracks_ground_truth_on_stairs(multi_floor_data, descends):
    with create_environment(multi_floor_data, "iign") as env:
        episode = env.dataset.episodes[0]
        points = np.array(
            [each.start_position for each in env.dataset.episodes] + [other.goals[0] for other in env.dataset.episodes]
        )
        endpoints = points[[points[:, 1].argmin(), points[:, 1].argmax()]][:: -1 if descends else 1]
        assert np.ptp(endpoints[:, 1]) > 2.5
        navigator = start_episode(
            env, replace(episode, start_position=tuple(endpoints[0]), goals=[tuple(endpoints[1])])
        )
        execute_actions(env, navigator, navigator.tilt_camera(-0.5))
        while (action := int(env.expert([0])[0])) != STOP:
            execute_actions(env, navigator, [action])
            assert navigator.base_position[2] == pytest.approx(
                env.get_trajectory(0)["pose"][-1, 1] - endpoints[0, 1], abs=0.12
            )
        # The map connects the floors, so it contains a path back to the start.
        execute_actions(env, navigator, navigator.go_to(np.zeros(3)))
        assert np.linalg.norm(env.get_trajectory(0)["pose"][-1, :3] - endpoints[0]) < 0.4


@pytest.mark.parametrize("hole_fraction", [0, 0.5])
def test_go_to_reaches_goal_in_unmapped_scene(data, hole_fraction):
    rng = np.random.default_rng(0)

    def corrupt_observation(observation):
        hole_mask = np.kron(rng.random((12, 16)) < hole_fraction, np.ones((8, 8), bool))
        return observation | {"depth": np.where(hole_mask[..., None], 0, observation["depth"])}

    with create_environment(data, "r2r-ce-internnav", scenes=("scan_small",)) as env:
        for episode in select_level_episodes(env, 3):
            navigator = start_episode(env, episode)
            execute_actions(env, navigator, navigator.go_to(to_gps_frame(env, episode.goals[0])), corrupt_observation)
            assert env.status["distance"][0] < 0.7


def test_map_expansion_preserves_content(generated):
    with create_environment(generated, "iign") as env:
        navigator = start_episode(env, env.dataset.episodes[0])
        execute_actions(env, navigator, navigator.scan_surroundings())
        points = np.random.default_rng(0).uniform((-4, -4, 0), (4, 4, 0), (500, 3))
        before = navigator.planner.query_traversability(points)
        navigator.voxel_map.expand_to_cover(np.array([-60.0, 0, -9]))
        after = navigator.planner.query_traversability(points)
    assert (before.states == FLOOR).any()
    assert (before.states == after.states).all()
    assert before.heights == pytest.approx(after.heights)


@pytest.mark.parametrize("point", [(1e9, 0, 0), (math.nan, 0, 0)])
def test_go_to_rejects_distant_or_nan_goal(point):
    assert list(Navigator(PRESETS["iign"]).go_to(np.array(point))) == []


def test_value_map_fuses_by_confidence_within_view_and_floor():
    value_map = ValueMap(90)
    base_position = np.zeros(3)
    column_ranges = np.full(9, 4.0)
    value_map.add(base_position, 0, column_ranges, 1.0)
    value_map.add(base_position, math.radians(22.5), column_ranges, 0.0)
    # Straight ahead had confidence 1, and then 0.25 + 0.75 cos²(45°).
    assert value_map.get_value(np.array([3, 0, 0])) == pytest.approx(1 / 1.625, abs=0.03)
    for unseen in ((-2, 0, 0), (4.9, 0, 0), (3, 0, 2.8)):
        assert math.isnan(value_map.get_value(np.array(unseen)))


def test_object_map_separates_instances_and_bounds_clouds():
    objects = ObjectMap()
    rng = np.random.default_rng(0)
    for frame in range(50):
        for corner in ((2, 0, 0), (2, 1.5, 0))[: 1 + frame % 2]:
            objects.add("chair", {}, corner + rng.random((900, 3)), np.zeros(3), frame)
    first, second = objects.instances
    assert len(first.cloud) <= 192
    assert first.compute_box_distance(second) == pytest.approx(0.5, abs=0.1)
