"""The Gymnasium views, and the core environment under them."""

import copy
import dataclasses
import itertools
import math
import pickle
import warnings
import weakref

import gymnasium
import numpy as np
import pytest
from builders import SMALL_SCENE_PATH
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.wrappers import vector
from hall_datasets import write_hall_objectnav

import wayfare
from wayfare.envs import Environment, NavigationEnv, Reward
from wayfare.errors import InputError
from wayfare.sim import Camera, Scene, render
from wayfare.tasks import PRESETS, load_dataset
from wayfare.utils.gc import pause_gc

R2R = "wayfare/R2R-CE-v0"


@pytest.fixture
def small_options(data):
    return {"data": data, "scenes": ["scan_small"], "resolution": (32, 24)}


@pytest.mark.parametrize("name", [name for name, task in wayfare.GYMNASIUM_IDS.items() if not PRESETS[task].on_graph])
def test_registered_ids_pass_check_env_and_vectorize(generated, tmp_path, name):
    settings = {"data": generated, "resolution": (16, 12), "render_mode": "rgb_array"}
    if PRESETS[wayfare.GYMNASIUM_IDS[name]].body.cell_height:
        episode_file = write_hall_objectnav(tmp_path, "episodes/val.json.gz", {"bed": [[8, 0.05, 2]]}, height=0.05)
        settings |= {"data": tmp_path, "episode_file": episode_file}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make(name, **settings).unwrapped)
    envs = gymnasium.make_vec(name, num_envs=3, **settings)
    envs.action_space.seed(0)
    assert envs.reset(seed=0)[0] in envs.observation_space
    for _ in range(25):
        observations, rewards, *_ = envs.step(envs.action_space.sample())
        assert observations in envs.observation_space and np.isfinite(rewards).all()
    np.testing.assert_array_equal(envs.render(), observations["rgb"])


def test_observations_match_habitat_lab(data, small_options):
    env = gymnasium.make(R2R, sensors=("rgb", "depth", "pose", "pointgoal_with_gps_compass"), **small_options)
    first = env.reset(seed=1)[0]
    for action in [2] * 6 + [1]:
        observation, *_, info = env.step(action)
    assert not info["collided"] and observation["instruction"] == "Walk to the goal." and observation["answer"] == ""
    # A quarter turn to the left and one step: gps is forward and right, and the compass counts leftwards.
    np.testing.assert_allclose([*observation["gps"], *observation["compass"]], [0, -0.25, math.pi / 2], atol=1e-5)
    pose = observation["pose"] + [0, 1.25, 0, 0, 0]
    frames = render(Scene.load(data / f"{SMALL_SCENE_PATH}.glb"), Camera(32, 24, 90), [pose])
    np.testing.assert_array_equal(observation["rgb"], frames.rgb[0])
    np.testing.assert_allclose(observation["depth"][..., 0], frames.depth[0].clip(0, 10) / 10, atol=1e-6)
    distance, angle = first["pointgoal_with_gps_compass"]
    yaw = first["pose"][3] + angle
    goal = env.unwrapped.core.episodes[0].goals[0]
    np.testing.assert_allclose(
        first["pose"][[0, 2]] - distance * np.array([np.sin(yaw), np.cos(yaw)]), goal[::2], atol=1e-4
    )


def test_rewards_sum_to_geodesic_progress(small_options):
    env = gymnasium.make(R2R, sensors=("replay_action",), reward=Reward(success=10, step=-0.5), **small_options)
    observation, start = env.reset(options={"episode_id": 170})
    total = 0
    terminated = False
    while not terminated:
        observation, reward, terminated, _, info = env.step(observation["replay_action"])
        total += reward
    assert (start["episode_id"], info["sr"], info["ndtw"]) == ("170", 1, 1)
    assert total == pytest.approx(start["distance_to_goal"] - info["ne"] + 10 - 0.5 * info["steps"], abs=1e-4)


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode)
def test_autoreset_matches_sync_vector_env(small_options, mode):
    settings = small_options | {"shuffle": False, "max_steps": 6, "limit": 1}
    native = gymnasium.make_vec(R2R, 3, autoreset_mode=mode, **settings)
    reference = gymnasium.make_vec(R2R, 3, "sync", {"autoreset_mode": mode}, **settings)
    assert data_equivalence(native.reset(seed=0)[0], reference.reset(seed=0)[0])
    endings = 0
    for actions in np.random.default_rng(0).choice(4, (60, 3), p=[0.1, 0.5, 0.2, 0.2]):
        (*actual, info) = native.step(actions)
        (*expected, reference_info) = reference.step(actions)
        assert data_equivalence(actual, expected)
        assert data_equivalence(info.get("final_obs"), reference_info.get("final_obs"))
        for key in ("ne", "_ne", "_distance_to_goal"):
            np.testing.assert_array_equal(
                info.get("final_info", info).get(key), reference_info.get("final_info", reference_info).get(key)
            )
        done = actual[2] | actual[3]
        endings += done.sum()
        if done.any() and mode is gymnasium.vector.AutoresetMode.DISABLED:
            assert data_equivalence(*(env.reset(options={"reset_mask": done})[0] for env in (native, reference)))
    assert endings > 20


def test_seed_determines_order_and_epoch_covers_all_episodes(data):
    def order(seed):
        envs = gymnasium.make_vec(R2R, 50, data=data, sensors=(), autoreset_mode="SameStep")
        return [
            *envs.reset(seed=seed)[1]["episode_id"],
            *(e for _ in range(3) for e in envs.step([0] * 50)[4]["episode_id"]),
        ]

    assert order(0) == order(0) != order(1)
    assert len(set(order(1))) == 200


@pytest.mark.parametrize(
    "action", [4, -1, 1.0, None, True, "jump", 2**70, wayfare.Ask("Where?"), wayfare.Waypoint(1, 0)]
)
def test_invalid_action_raises_and_steps_no_slot(small_options, action):
    envs = gymnasium.make_vec(R2R, 2, sensors=(), **small_options)
    envs.reset(seed=0)
    with pytest.raises(InputError, match=r"in episode scan_small/\d+ is invalid. r2r-ce takes 0 \(stop\)"):
        envs.step([1, action])
    assert not envs.step(["TURN_LEFT", {"action": "turn_right"}])[0]["gps"].round(4).any()


def test_step_accepts_slot_subsets_and_rejects_finished_slots(data):
    dataset = load_dataset(PRESETS["r2r-ce"], data, "val_unseen")
    with Environment(PRESETS["r2r-ce"], dataset, 3, sensors=()) as env:
        with pytest.raises(InputError, match="Reset it first"):
            env.step([0], [1])
        env.reset([2, 0], [dataset.episodes[0]] * 2, seeds=[5, 6])
        assert env.step([2], [2]).tolist() == [] and env.step([0, 2], [0, 2]).tolist() == [0]
        np.testing.assert_allclose(env.observe([2, 0])["compass"], [[math.radians(30)], [0]], atol=1e-5)
        for slots in [0], [2, 2], [3]:
            with pytest.raises(InputError, match="Reset it first"):
                env.step(slots, [1] * len(slots))
        assert (env.record(0).seed, env.record(0).status, env.status["actions"].tolist()) == (6, "stopped", [1, 0, 2])


def test_constructor_lists_missing_scenes(data):
    with pytest.raises(InputError, match=r"1 of 2 scenes.*\n.*scan_large.glb"):
        gymnasium.make(R2R, data=data)
    with pytest.raises(InputError, match=r"radius 0.3 m:\n.*scan_large.glb"):
        gymnasium.make(R2R, data=data, sensors=(), agent_radius=0.3)


def test_panorama_matches_turned_views_and_waypoint_moves_agent(small_options):
    env = gymnasium.make(R2R, panorama=True, waypoints=True, **small_options)
    around = env.reset(seed=1)[0]
    assert len([key for key in around if key.startswith(("rgb", "depth"))]) == 24
    observation = env.step(wayfare.Waypoint(0, math.radians(90)))[0]
    assert np.abs(observation["depth"] - around["depth_3"]).mean() < 1e-4
    observation = env.step({"action": 4, "waypoint": np.float32([0.2, 0])})[0]
    np.testing.assert_allclose(observation["gps"], [0, -0.2], atol=1e-5)
    env.step(0)
    assert list(env.unwrapped.core.record(0).waypoints) == [0, 1]


def test_batched_frame_space_allocates_no_bounds(data):
    space = gymnasium.make_vec(R2R, 4096, data=data, scenes=["scan_small"], resolution=(640, 480)).observation_space[
        "rgb"
    ]
    assert space.shape == (4096, 480, 640, 3) and space.high.strides[0] == 0


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_async_vector_env_transfers_text_and_frames(generated):
    settings = {"data": generated, "resolution": (16, 12)}
    results = []
    for mode in ("sync", "async"):
        envs = gymnasium.make_vec("wayfare/IIGN-v0", 2, mode, **settings)
        envs.reset(seed=0)
        results.append(envs.step({"action": np.array([6, 1]), "question": ("यह कहाँ है? Which room?", "")})[0])
        envs.close()
    assert data_equivalence(*results) and results[1]["answer"][0] and not results[1]["answer"][1]


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_pickle_succeeds_only_before_reset(small_options, make):
    env = make(R2R, **small_options)
    twin = pickle.loads(pickle.dumps(env))
    assert twin.spec == env.spec and data_equivalence(twin.reset(seed=3), env.reset(seed=3))
    for running in env, env.unwrapped.core:
        with pytest.raises(TypeError, match="Create another"):
            copy.deepcopy(running)


def test_vector_step_returns_fresh_arrays_and_typed_info(small_options):
    settings = small_options | {
        "sensors": (),
        "shuffle": False,
        "limit": 1,
        "reward": lambda status: status["progress"],
    }
    native = gymnasium.make_vec(R2R, 2, **settings)
    reference = gymnasium.make_vec(R2R, 2, "sync", **settings)
    results = [native.reset(seed=0)]
    _ = reference.reset(seed=0)
    for actions in ([1, 0], [1, 1], [0, 1]):
        results.append(native.step(np.array(actions)))
        assert data_equivalence(results[-1], reference.step(np.array(actions)))
    arrays = [
        value for call in results for part in call for value in (part.values() if isinstance(part, dict) else [part])
    ]
    arrays = [value for value in arrays if isinstance(value, np.ndarray)]
    assert not any(np.may_share_memory(*pair) for pair in itertools.combinations(arrays, 2))


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync"])
def test_vector_wrappers_and_reset_options(small_options, mode):
    envs = gymnasium.make_vec(R2R, 2, mode, max_episode_steps=3, sensors=(), **small_options)
    envs = vector.DictInfoToList(vector.RecordEpisodeStatistics(vector.FlattenObservation(envs)))
    first, second, other = ([slot_info["episode_id"] for slot_info in envs.reset(seed=[1, k])[1]] for k in (2, 2, 3))
    assert first == second != other
    assert [slot_info["episode_id"] for slot_info in envs.reset(options={"episode_id": 170})[1]] == ["170", "170"]
    for _ in range(3):
        observations, _, _, truncated, infos = envs.step(np.array([2, 3]))
    assert observations in envs.observation_space and observations["instruction"] == ("Walk to the goal.",) * 2
    assert truncated.all() and [slot_info["episode"]["l"] for slot_info in infos] == [3, 3]


def test_single_environment_uses_its_own_rng(small_options):
    def order(prepare):
        env = NavigationEnv(sensors=(), **small_options)
        prepare(env)
        return [env.reset()[1]["episode_id"] for _ in range(5)]

    def give(env):
        env.np_random = np.random.default_rng(4)

    assert order(give) == order(give)


def test_invalid_calls_raise_and_preserve_state(small_options):
    envs = gymnasium.make_vec(R2R, 2, sensors=(), **small_options)
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step([1, 1])
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(InputError, match="Slot 0 has no episode"):
        envs.core.observe([0])
    ids = envs.reset(seed=0)[1]["episode_id"]
    for options in {"reset_mask": [True]}, {"reset_mask": [0, 2]}, {"episode_ids": [170]}, {"episode_ids": []}:
        with pytest.raises(InputError, match=next(iter(options))):
            envs.reset(options=options)
    with pytest.raises(InputError, match=r"seeds must have one value per episode \(2\), got 1"):
        envs.core.reset([0, 1], envs.dataset.episodes[:2], [0])
    assert [episode.id for episode in envs.core.episodes] == ids.tolist()
    with pytest.raises(InputError, match="one `episode_id`"):
        NavigationEnv(sensors=(), **small_options).reset(options={"episode_ids": [170]})
    with pytest.raises(InputError, match="no RGB camera"):
        NavigationEnv(task=dataclasses.replace(PRESETS["r2r-ce"], sensors=()), render_mode="rgb_array", **small_options)


@pytest.mark.parametrize("name", ["wayfare/IIGN-v0", "wayfare/REVERIE-v0"])
def test_unreferenced_environment_is_freed_without_gc(generated, name):
    with pause_gc():
        envs = gymnasium.make_vec(name, 2, data=generated, sensors=["expert_action"])
        envs.reset(seed=0)
        core = weakref.ref(envs.core)
        del envs
        assert core() is None
