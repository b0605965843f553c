"""Registered observations, the optional built-in ones, and episodes' dataset fields."""

import dataclasses
import functools
import pickle
import threading

import gymnasium
import numpy as np
import pytest
from builders import R2R_SPLIT_PATH, read_json, write_json
from gymnasium import spaces

from wayfare.actions import FORWARD, LEFT
from wayfare.envs import CATEGORY_NAMES, EnvConfig, open_environment, register_observation
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.observation_registry import REGISTERED_TERMS
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.tasks import PRESETS, load_dataset

SETTINGS = {"scenes": ("scan_small",), "resolution": (48, 32)}


@pytest.fixture(autouse=True)
def clear_registry():
    yield
    REGISTERED_TERMS.clear()


def start_env(data, sensors, slots=2):
    config = EnvConfig(data=data, **SETTINGS)
    task = build_task(config)
    env = open_environment(task, build_dataset(config, task), slots, sensors, config)
    env.reset(range(slots), env.dataset.episodes[:slots])
    return env


def read_distances(env, slots):
    return env.status["distance"][slots, None].astype(np.float64)


def test_registered_and_built_in_observations_are_in_gymnasium_space(data):
    register_observation("goal_distance", read_distances, spaces.Box(0, 100, (1,)), privileged=True)
    sensors = ["goal_distance", "collided", "action_count", "gps_3d", "topdown_map", "category"]
    env = gymnasium.make_vec("wayfare/R2R-CE-v0", 2, data=data, sensors=sensors, **SETTINGS)
    env.reset(seed=0)
    observations = env.step(np.array([LEFT, FORWARD]))[0]
    assert env.observation_space.contains(observations)
    np.testing.assert_array_equal(observations["goal_distance"][:, 0], env.core.status["distance"], strict=True)
    assert observations["action_count"].tolist() == [[1], [1]]
    assert env.core.sensor_suite.privileges == ("goal_distance", "semantic", "topdown_map")


@pytest.mark.parametrize(
    ("space", "values", "message"),
    [
        (spaces.Box(0, 1, (1,)), [[0], [2]], "has values from 2 to 2 in episode scan_small/"),
        (spaces.Box(0, 1, (1,)), [[0], [np.nan]], "has values from nan"),
        (spaces.Box(0, 1, (1,)), [0, 1], r"has shape \(\)"),
        (spaces.Box(0, 255, (1,), np.uint8), [[1], [256]], "has values from 256"),
        (spaces.Discrete(3), [0.5, 1], "has dtype float64"),
        (spaces.Text(2), ["a", "long"], "is 'long'"),
        (None, [1], r"must have one value per slot \(2\)"),
        (None, None, "must have one value per slot"),
    ],
)
def test_value_outside_space_is_rejected(data, space, values, message):
    register_observation("probe", lambda env, slots: values, space)
    with pytest.raises(InputError, match=f"Observation 'probe' {message}"):
        start_env(data, ["probe"]).observe([0, 1])


@pytest.mark.parametrize("arguments", [("gps", len), ("rgb", len), ("a b", len), ("probe", 3), ("probe", len, (2,))])
def test_invalid_registration_is_rejected(arguments):
    with pytest.raises(InputError, match=repr(arguments[0])):
        register_observation(*arguments)


def test_registered_observation_is_available_on_graphs(generated):
    register_observation("path_id", lambda env, slots: [env.episodes[slot].fields["path_id"] for slot in slots])
    dataset = load_dataset(PRESETS["r2r"], generated, "val_unseen")
    with open_environment(PRESETS["r2r"], dataset, 1, ["path_id"]) as env:
        env.reset([0], dataset.episodes[-1:])
        assert str(env.observe([0])["path_id"][0]) == dataset.episodes[-1].route


def test_worker_gets_registered_observation_and_dataset_fields(data, tmp_path):
    class Agent:
        sensors = ("label",)

        def act(self, observation):
            assert observation["label"] > 0
            return 0

    def read_labels(env, slots):
        return [env.episodes[slot].fields["info"]["geodesic_distance"] for slot in slots]

    def compute_label(record):
        return {"label": record.episode.fields["info"]["geodesic_distance"]}

    register_observation("unused", functools.partial(read_labels, threading.Lock()))
    register_observation("label", read_labels, spaces.Box(0, 100, ()), privileged=True)
    task = dataclasses.replace(PRESETS["r2r-ce"], extra_metrics=(compute_label,))
    evaluate(EvalConfig(task=task, agent=Agent, data=data, out=tmp_path, workers=1, limit=1, quiet=True))
    (record,) = read_records(tmp_path)
    assert record.metrics["label"] == pytest.approx(record.distances[0], abs=0.01)
    assert "The agent had privileges: label." in (tmp_path / "result.json").read_text()
    with pytest.raises(InputError, match="Records do not store them"):
        compute_label(record)


def test_episode_fields_equal_the_file_and_detect_changes(data, tmp_path):
    payload = read_json(data / f"{R2R_SPLIT_PATH}.json.gz")
    payload["episodes"][7]["difficulty"] = {"level": "hard", "score": float("inf")}
    path = tmp_path / "episodes.json.gz"
    write_json(path, payload)
    episodes = load_dataset(PRESETS["r2r-ce"], data, "val_unseen", episode_file=path).episodes
    write_json(path, {"episodes": []})
    with pytest.raises(InputError, match="has changed since its episodes were loaded"):
        assert episodes[7].fields
    write_json(path, payload)
    assert [episode.fields for episode in pickle.loads(pickle.dumps(episodes))] == payload["episodes"]


def test_collided_and_gps_3d_follow_the_trajectory(data):
    env = start_env(data, ["collided", "gps_3d"], 1)
    episode = max(env.dataset.episodes, key=lambda item: abs(item.goals[0][1] - item.start_position[1]))
    env.reset([0], [episode])
    while (action := env.expert([0]))[0]:
        env.step([0], action)
    x, y, z = env.pose(0)[:3] - episode.start_position
    sine, cosine = np.sin(episode.start_yaw), np.cos(episode.start_yaw)
    assert abs(y) > 1
    expected = [x * cosine - z * sine, y, x * sine + z * cosine]
    np.testing.assert_allclose(env.observe([0])["gps_3d"][0], expected, atol=1e-4)
    flags = []
    for _ in range(60):
        env.step([0], [FORWARD])
        flags.append(env.observe([0])["collided"].item())
    assert any(flags)
    assert flags == env.record(0, "stopped early").collided[-60:].tolist()


def test_topdown_map_is_egocentric(data):
    env = start_env(data, ["topdown_map"], 3)
    backward, right = (np.mgrid[:128, :128] - 63.5) * 0.1
    for slot, image in enumerate(env.observe(range(3))["topdown_map"]):
        x, y, z, yaw = env.pose(slot)[:4]
        xs = x + right * np.cos(yaw) + backward * np.sin(yaw)
        zs = z - right * np.sin(yaw) + backward * np.cos(yaw)
        expected = env.navmesh(slot).is_navigable(np.stack([xs, np.full_like(xs, y), zs], -1))
        actual = image[..., 0] == 255
        assert (actual & expected).sum() / (actual | expected).sum() > 0.9


def test_category_image_maps_instances_to_mpcat40(data):
    env = start_env(data, ["semantic", "category"], 4)
    frames = env.observe(range(4))
    objects = env.scene_cache.get_scene(env.scene_paths[env.episodes[0].scene]).house.objects
    pairs = set(zip(frames["semantic"].ravel().tolist(), frames["category"].ravel().tolist(), strict=True))
    assert len({category for _, category in pairs}) > 3
    for instance, category in pairs:
        assert CATEGORY_NAMES[category] == (objects[instance].category if instance else "void")
    np.testing.assert_array_equal(env.observe_at([0], [env.pose(0)])["category"], frames["category"][:1])
    assert [CATEGORY_NAMES.index(name) for name in ("chair", "toilet", "misc")] == [3, 18, 40]
