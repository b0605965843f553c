"""Depth, GPS and compass noise, and users' image corruptions."""

import math

import gymnasium
import numpy as np
import pytest

import wayfare  # noqa: F401
from wayfare.actions import FORWARD, LEFT
from wayfare.envs import EnvConfig, NoiseConfig, open_environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.noise_depth import apply_redwood_noise, load_distortion_table
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate

NOISE = NoiseConfig(depth=1, gps=0.2, compass=5)
SETTINGS = {"scenes": ("scan_small",), "resolution": (48, 32), "limit": 2}
USER_CODE = """
def invert(frame, rng):
    return 255 - frame

class Agent:
    def act(self, observation):
        return 0
"""


def open_env(data, slots=1, sensors=("rgb", "depth"), **settings):
    config = EnvConfig(data=data, **SETTINGS, **settings)
    task = build_task(config)
    return open_environment(task, build_dataset(config, task), slots, sensors, config)


def observe_steps(env, seeds, actions=(LEFT, FORWARD, FORWARD)):
    slots = np.arange(len(seeds))
    env.reset(slots, env.dataset.episodes[:1] * len(seeds), seeds)
    for action in actions:
        env.step(slots, [action] * len(seeds))
    return env.observe(slots)


def simulate_depth(depth, multiplier=1, table=None):
    table = load_distortion_table(None) if table is None else table
    return apply_redwood_noise(np.asarray(depth, np.float32)[None], np.array([3], np.uint64), multiplier, table)[0]


def test_redwood_disparity_is_quantized_gaussian():
    steps = 35.13 * 8 / simulate_depth(np.full((200, 200), 35.13 * 8 / 70))
    np.testing.assert_allclose(steps, np.rint(steps), atol=1e-3)
    # The deviation is 0.027778 * 8 steps, so a value leaves its step beyond 2.25 deviations.
    assert np.mean(np.rint(steps) != 70) == pytest.approx(math.erfc(2.25 / math.sqrt(2)), rel=0.1)


def test_redwood_halves_resolution_and_drops_holes_and_far_pixels():
    depth = simulate_depth([[2, 5, 0, 5, 10, 5], [5] * 6], multiplier=0)
    np.testing.assert_allclose(depth, [[2, 2, 0, 0, 0, 0]] * 2, atol=0.01)


def test_distortion_table_scales_depth_by_cell_and_distance(tmp_path):
    table = np.ones((80, 80, 5), np.float32) * [1, 1, 2, 2, 2]
    table[:40, :40] = 0
    np.save(tmp_path / "table.npy", table.reshape(80, 400))
    depth = simulate_depth(np.full((8, 8), 4), 0, load_distortion_table(tmp_path / "table.npy"))
    assert not depth[:4, :4].any()
    np.testing.assert_allclose(depth[4:], 4 / 1.5, atol=0.02)
    np.save(tmp_path / "table.npy", np.ones(3))
    with pytest.raises(InputError, match=r"table\.npy is not a table of 80x80x5"):
        load_distortion_table(tmp_path / "table.npy")


def test_noise_depends_only_on_seed_and_action_count(data):
    with open_env(data, 3, noise=NOISE) as env, open_env(data) as clean_env:
        batch = observe_steps(env, [1, 2, 1])
        clean = observe_steps(clean_env, [1])
        for name in ("depth", "gps", "compass"):
            np.testing.assert_array_equal(batch[name][0], batch[name][2])
            np.testing.assert_array_equal(batch[name][:1], env.observe([0])[name])
            assert (batch[name][0] != batch[name][1]).any()
            assert env.get_observation_space()[name].contains(batch[name][0])
        env.set_state([1], env.get_state([0]))
        env.step([0, 1], [FORWARD, FORWARD])
        restored = env.observe([0, 1])
        for name in ("depth", "gps", "compass"):
            np.testing.assert_array_equal(restored[name][0], restored[name][1])
        np.testing.assert_array_equal(batch["rgb"][:1], clean["rgb"])
        np.testing.assert_array_equal(env.status["gps"][2:], clean["gps"])
        assert np.median(np.abs(batch["depth"][0] - clean["depth"][0])) < 0.02


def test_odometry_noise_has_requested_deviation_and_reaches_derived_observations(data):
    sensors = ("gps_3d", "heading", "pointgoal_with_gps_compass")
    with open_env(data, 400, sensors, noise=NoiseConfig(gps=0.2, compass=5)) as env:
        noisy = observe_steps(env, range(400))
        status = env.status
    np.testing.assert_allclose((noisy["gps"] - status["gps"]).std(0), 0.2, rtol=0.12)
    assert np.degrees(noisy["compass"] - status["compass"]).std() == pytest.approx(5, rel=0.12)
    np.testing.assert_allclose(noisy["gps_3d"][:, [2, 0]] * [-1, 1], noisy["gps"], atol=1e-6)

    def locate_goal(values):
        distances, angles = values["pointgoal_with_gps_compass"].T
        return values["gps"] @ [1, -1j] + distances * np.exp(1j * (angles + values["compass"][:, 0]))

    np.testing.assert_allclose(locate_goal(noisy), locate_goal(status), atol=1e-4)
    start_headings = [np.cos(values["heading"] - values["compass"]) for values in (noisy, status)]
    np.testing.assert_allclose(*start_headings, atol=1e-5)


def test_tensor_frames_get_the_same_noise_and_categories(data):
    torch = pytest.importorskip("torch")
    with open_env(data, 1, ("rgb", "depth", "category"), noise=NOISE, corruption=lambda frame, _: ~frame) as env:
        expected = observe_steps(env, [1])
        render = env.simulator.observe
        env.simulator.observe = lambda *args: {name: torch.tensor(frames) for name, frames in render(*args).items()}
        for name in ("rgb", "depth", "category"):
            np.testing.assert_array_equal(env.observe([0])[name].numpy(), expected[name], strict=True)


def test_gymnasium_takes_noise_and_a_corruption_function(data):
    def fill_randomly(frame, rng):
        return np.full_like(frame, rng.integers(256))

    with gymnasium.make("wayfare/R2R-CE-v0", data=data, noise=NOISE, corruption=fill_randomly, **SETTINGS) as env:
        first, second, repeated = (env.reset(seed=seed)[0] for seed in (0, 1, 0))
    assert np.ptp(first["rgb"]) == 0
    assert first["gps"].all()
    assert first["rgb"].max() == repeated["rgb"].max() != second["rgb"].max()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"corruption": lambda frame, _: frame / 2}, r"must return a uint8 \[32, 48, 3\] array, got float64"),
        ({"corruption": "math:pi"}, r"must be a function of \(frame, rng\)"),
        ({"noise": NOISE, "sensors": ["rgb"]}, "observes no depth"),
        ({"noise": {"gps": 1}}, "must be a wayfare.envs.NoiseConfig"),
        ({"noise": NoiseConfig(gps=1), "task": "r2r"}, "noise.gps cannot apply"),
    ],
)
def test_invalid_noise_is_rejected(data, settings, message):
    with pytest.raises(InputError, match=message), open_env(data, **settings) as env:
        observe_steps(env, [0])


def test_run_stamps_and_fingerprints_noise_and_corruption(data, tmp_path):
    module = tmp_path / "noise_user_code.py"
    module.write_text(USER_CODE)
    corruptions = tmp_path / "noise_corruptions.py"
    corruptions.write_text(USER_CODE)
    settings = {"agent": f"{module}:Agent", "corruption": f"{corruptions}:invert", "quiet": True, **SETTINGS}
    config = EvalConfig(data=data, out=tmp_path / "run", noise=NOISE, **settings)
    evaluate(config)
    stored = (config.out / "result.json").read_text()
    assert "Noise was added: Redwood depth x1 (no distortion), GPS 0.2 m, compass 5" in stored
    assert "noise_corruptions.py:invert" in stored
    evaluate(config)
    with pytest.raises(InputError, match="noise"):
        evaluate(EvalConfig(data=data, out=config.out, **settings))
    corruptions.write_text(USER_CODE.replace("255", "254"))
    with pytest.raises(InputError, match=r"noise_corruptions.* has changed"):
        evaluate(config)
