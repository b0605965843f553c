import dataclasses
import json
import math
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import wayfare
from wayfare.envs import EnvConfig, Environment, open_environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.sim import Camera, Scene, render
from wayfare.tasks import PRESETS

DIAGONAL = math.sqrt(17)
GRAPH_IDS = [name for name, task in wayfare.GYMNASIUM_IDS.items() if PRESETS[task].on_graph]


def start_environment(data, task="r2r", sensors=(), seed=0, **settings):
    config = EnvConfig(task=task, data=data, **settings)
    task = build_task(config)
    env = open_environment(task, dataset := build_dataset(config, task), 1, sensors, config)
    env.reset([0], dataset.episodes[:1], [seed])
    return env


def seen(env):
    return {name: values[0] for name, values in env.observe([0]).items()}


def walk(env, names):
    walker = env.episode_states[0]
    for name in names:
        env.step([0], [walker.action_ids[walker.graph.index[name]]])


def test_candidates_are_relative_to_view_nearest_start_heading(flat):
    observation = seen(start_environment(flat))
    # Heading 1.6 is nearest to 90 degrees, which faces d: b is to the left, and g behind.
    assert observation["view"] == 15 and observation["node"] == 1
    assert observation["candidates"][:4].tolist() == [2, 3, 4, 0]
    assert observation["candidate_views"][:3].tolist() == [12, 15, 21]
    geometry = observation["candidate_geometry"][:3]
    np.testing.assert_allclose(geometry[:2], [[math.pi / 2, 0, 4], [0, 0, 3]], atol=1e-6)
    np.testing.assert_allclose(np.abs(geometry[2]), [math.pi, 0, 2], atol=1e-6)
    np.testing.assert_allclose(
        observation["view_angles"][[15, 16, 26]], np.radians([[0, 0], [-30, 0], [30, 30]]), atol=1e-6
    )
    assert observation["action_mask"].nonzero()[0].tolist() == [0, 1, 2, 3, 4]


def test_distant_viewpoint_takes_one_step_through_visited_nodes(flat):
    env = start_environment(flat, sensors=["map"])
    walk(env, "bc")
    observation = seen(env)
    np.testing.assert_allclose([*observation["gps"], *observation["compass"]], [4, -4, 0], atol=1e-6)
    # The way to g through d is shorter, but d has not been visited, so nobody knows that.
    np.testing.assert_allclose(observation["map"][4, 2:], [math.hypot(6, 4), 10, 3, 0], atol=1e-6)
    assert observation["map"][1:, 5][:6].tolist() == [1, 2, 0, 0, 3, 0]
    walk(env, "g")
    env.step([0], [0])
    record = env.record(0)
    assert record.walk.viewpoints == tuple("abcbag")
    assert (record.metrics["steps"], record.metrics["path_length"]) == (4, 18)
    assert len(record.actions) == 6 and record.poses[-1, 3] == pytest.approx(math.pi / 2)


def test_truncated_episode_is_scored_and_spl_uses_shortest_path(flat):
    env = start_environment(flat, max_steps=4)
    walk(env, "bcef")
    record = env.record(0)
    assert record.status == "out_of_steps" and env.status["success"][0]
    assert record.metrics == pytest.approx(
        {"sr": 1, "spl": (7 + DIAGONAL) / 14, "os": 1, "ne": 2, "path_length": 14, "steps": 4}
    )


@pytest.mark.parametrize(
    ("route", "detour", "whole"),
    [("shortest", "", "adce"), ("reference", "", "abce"), ("reference", "g", "agadce"), ("shortest", "dcef", "adcefe")],
)
def test_expert_follows_reference_and_recovers_from_detours(flat, route, detour, whole):
    env = start_environment(flat, dataclasses.replace(PRESETS["r2r"], expert_route=route))
    walk(env, detour)
    while env.status["running"][0]:
        env.step([0], env.expert([0]))
    assert env.record(0).walk.viewpoints == tuple(whole)


@pytest.mark.parametrize("action", [5, -1, 10**30, 1.0, True, None, "turn_left", wayfare.Ask("Where?")])
def test_masked_action_raises_and_steps_no_slot(flat, action):
    env = start_environment(flat)
    with pytest.raises(InputError, match=r"episode flat/1_0 is invalid.*1 to 4"):
        env.step([0], [action])
    assert env.status["steps"][0] == 0


def test_reverie_succeeds_where_the_object_is_seen_and_grounds_by_its_id(flat):
    def metrics(names, row):
        env = start_environment(flat, "reverie")
        walk(env, names)
        env.step([0], [0 if row is None else seen(env)["objects"][row]])
        return [env.record(0).metrics[name] for name in ("sr", "os", "rgs", "rgspl")]

    assert metrics("dc", 0) == [1, 1, 1, 1]
    assert metrics("bce", 0) == [1, 1, 0, 0]
    assert metrics("bce", 1) == pytest.approx([1, 1, 1, (7 + DIAGONAL) / 12])
    assert metrics("dcef", None) == [0, 1, 0, 0]


def test_objects_have_the_direction_and_size_of_their_boxes(flat):
    env = start_environment(flat, "reverie")
    walk(env, "bce")
    observation = seen(env)
    assert observation["object_views"][:2].tolist() == [0, 15] and not observation["objects"][2:].any()
    expected = [[math.pi / 2, -math.pi / 6, 0.1, 0.1], [0, 0, 0.1, 0.1]]
    np.testing.assert_allclose(observation["object_geometry"][:2], expected, atol=1e-6)


def test_soon_randomizes_start_heading_only_in_training(flat):
    def views(split):
        return {seen(start_environment(flat, "soon", seed=seed, split=split))["view"] for seed in range(8)}

    assert views("val_unseen") == {15} and len(views("train")) > 3


def test_cvdn_keeps_the_target_and_the_end_of_a_long_dialog(flat):
    text = seen(start_environment(flat, "cvdn"))["instruction"]
    assert len(text.split()) == 128 and "lamp" in text.splitlines()[0] and text.endswith("\nAnswer: Up the page")


@pytest.mark.parametrize(
    ("task", "expected"),
    [("r2r", {}), ("reverie", {"rgs": 1}), ("soon", {"rgs": 1, "rgspl": 1}), ("cvdn", {"gp": 3 + DIAGONAL})],
)
def test_eval_runs_the_expert_and_resumes(flat, tmp_path, task, expected):
    config = EvalConfig(task=task, agent="expert", data=flat, out=tmp_path / "run")
    result = evaluate(config)
    assert result["metrics"] == pytest.approx(result["metrics"] | {"sr": 1, "spl": 1} | expected)
    assert evaluate(config)["metrics"] == result["metrics"]
    assert len(list(read_records(config.out))) == result["episodes"]


def test_without_boxes_reveries_metrics_are_unavailable_and_not_zero(flat, tmp_path):
    (flat / "REVERIE/BBoxes.json").unlink()
    result = evaluate(EvalConfig(task="reverie", agent="expert", data=flat, out=tmp_path / "run"))
    assert set(result["unavailable"]) == {"sr", "spl", "os", "rgs", "rgspl"}
    assert set(result["metrics"]) == {"ne", "path_length", "steps"}
    assert any("BBoxes.json" in note for note in result["departures"])


@pytest.mark.parametrize(("task", "name"), [("r2r", "1_0"), ("soon", 5)])
def test_test_split_writes_submission_without_metrics(flat, tmp_path, task, name):
    result = evaluate(EvalConfig(task=task, agent="random", data=flat, split="test", out=tmp_path / "run"))
    entry = json.loads((tmp_path / "run" / result["submission"]).read_text())[0]
    path = entry["trajectory"][0]["path"] if task == "soon" else entry["trajectory"]
    assert "sr" not in result["metrics"] and entry["instr_id"] == name
    assert len(path) == 6 and path[0] == ["a", pytest.approx(math.pi / 2, abs=1e-5), 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent": "forward"}, "does not run on the viewpoint graphs"),
        ({"backend": "habitat"}, "Habitat does not run"),
        ({"waypoints": True}, "waypoints cannot apply"),
        ({"corruption": "jpeg"}, "nothing to corrupt"),
        ({"split": "val"}, "Choose a split from: test, val_unseen."),
    ],
)
def test_navmesh_settings_are_rejected(flat, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(EvalConfig(**{"task": "r2r", "agent": "random", "data": flat, "out": tmp_path / "run"} | settings))
    assert not (tmp_path / "run").exists()


def test_the_continuous_environment_refuses_graphs_and_views_need_a_mesh(flat):
    env = start_environment(flat)
    with pytest.raises(InputError, match="needs a navmesh"):
        Environment(env.task, env.dataset)
    with pytest.raises(InputError, match=r"Episode flat/1_0 has no mesh.*flat.glb"):
        start_environment(flat, sensors=["rgb"])


@pytest.mark.parametrize("name", GRAPH_IDS)
def test_registered_ids_pass_check_env_and_vectorize(generated, name):
    settings = {"data": generated, "resolution": (8, 6), "render_mode": "rgb_array", "sensors": ("rgb", "map")}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make(name, **settings).unwrapped)
    envs = gymnasium.make_vec(name, num_envs=3, max_steps=4, **settings)
    envs.action_space.seed(0)
    observations = envs.reset(seed=0)[0]
    scored = 0
    for step in range(12):
        mask = tuple(observations["action_mask"]) if step % 3 else None
        observations, rewards, *_, info = envs.step(envs.action_space.sample(mask))
        assert observations in envs.observation_space and np.isfinite(rewards).all()
        scored += "spl" in info
    assert scored
    np.testing.assert_array_equal(envs.render(), observations["rgb"][range(3), observations["view"]])


def test_views_follow_matterport_order_and_lazy_rendering_matches(generated):
    env = start_environment(generated, sensors=["rgb", "panorama"], resolution=(16, 12))
    observation = seen(env)
    episode = env.episodes[0]
    stored = json.loads((generated / f"connectivity/{episode.scan}_connectivity.json").read_text())
    x, y, z = next(each["pose"] for each in stored if each["image_id"] == episode.graph.path[0])[3:12:4]
    scene = Scene.load(env.scene_paths[episode.scene])
    looking_down_and_right = render(scene, Camera(16, 12, 75.178), [[x, z, -y, -math.pi / 2, -math.pi / 6]]).rgb[0]
    assert np.abs(observation["rgb"][3].astype(int) - looking_down_and_right).mean() < 1
    env.step([0], [2])
    np.testing.assert_array_equal(observation["panorama"].rgb([3, 20]), observation["rgb"][[3, 20]])


def test_panorama_key_changes_only_with_pixels(generated):
    def panorama(seed=0, **settings):
        found = seen(
            start_environment(generated, sensors=["panorama"], seed=seed, **{"resolution": (16, 12)} | settings)
        )
        return found["panorama"].key, found["panorama"].rgb([14]).tobytes()

    kinds = [panorama(), panorama(corruption="noise"), panorama(corruption="noise:5"), panorama(hfov=60)]
    assert len({key for key, _ in kinds}) == len({pixels for _, pixels in kinds}) == 4
    assert panorama(seed=1, corruption="noise:3") == kinds[1]
