"""Navmesh queries, motion and the greedy follower, against habitat-sim recordings."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from builders import SMALL_SCENE_PATH, yaw_to_quaternion

from wayfare.errors import InputError
from wayfare.sim import NavMesh
from wayfare.sim.embedded import EmbeddedSimulator
from wayfare.sim.scene_cache import SceneCache
from wayfare.sim.simulator import EmbodimentConfig, EpisodeStart

BUNDLED_SCENES = ["scan_small", "scan_large"]
REAL_SCENES = ["17DRP5sb8fy", "Adrian", "TEEsavR23oF", "apartment_1", "skokloster-castle"]


@pytest.fixture(scope="module", params=BUNDLED_SCENES + REAL_SCENES)
def recording(request):
    """A navmesh's path, and Habitat's recorded query results on it."""
    name = request.param
    meshes, expected_results = map(
        request.getfixturevalue, ["data", "data"] if name in BUNDLED_SCENES else ["real_data", "recordings"]
    )
    path = min(meshes.rglob(f"{name}*.navmesh"), key=lambda candidate: len(candidate.name))
    return path, np.load(next(expected_results.rglob(f"{name}.nav.npz")))


@pytest.fixture(scope="module")
def mesh(data):
    return NavMesh.load(data / f"{SMALL_SCENE_PATH}.navmesh")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)


def make_simulator(path, starts, body, goals=()):
    simulator = EmbeddedSimulator(len(starts), SceneCache(body))
    slots = np.arange(len(starts))
    simulator.reset(
        slots,
        [EpisodeStart(path.with_suffix(".glb"), row[:3], yaw_to_quaternion(row[3]), goals) for row in starts.tolist()],
    )
    return simulator, slots


def test_queries_match_habitat(recording):
    mesh = NavMesh.load(recording[0])
    expected_results = recording[1]
    assert (mesh.island_count, mesh.area) == (
        expected_results["islands"],
        pytest.approx(expected_results["area"], abs=1e-3),
    )
    assert_close(mesh.snap(expected_results["point"]), expected_results["point_snapped"])
    assert_close(mesh.is_navigable(expected_results["point"]), expected_results["point_navigable"])
    assert_close(mesh.clearance(expected_results["point"]), expected_results["point_clearance"])
    assert_close(
        mesh.distance(expected_results["path_start"], expected_results["path_end"]), expected_results["path_length"]
    )
    assert_close(
        mesh.step(expected_results["step_start"], expected_results["step_end"]), expected_results["step_sliding"]
    )
    assert_close(
        mesh.step(expected_results["step_start"], expected_results["step_end"], sliding=False),
        expected_results["step_no_sliding"],
    )


@pytest.mark.parametrize(
    ("kind", "body"), [("walk", EmbodimentConfig()), ("rigid_walk", EmbodimentConfig(turn=30, sliding=False))]
)
def test_trajectories_match_habitat(recording, kind, body):
    path, expected_results = recording
    simulator, slots = make_simulator(path, expected_results[f"{kind}_start"], body)
    for step, actions in enumerate(expected_results[f"{kind}_actions"].T):
        simulator.step(slots, actions.astype(np.int64))
        assert_close(simulator.states["position"], expected_results[f"{kind}_positions"][:, step])
        assert_close(simulator.states["collided"], expected_results[f"{kind}_collided"][:, step])


def test_follower_matches_habitat(recording):
    path, expected_results = recording
    simulator, slots = make_simulator(path, expected_results["follow_start"], EmbodimentConfig())
    for expected in expected_results["follow_actions"].T:
        actions = simulator.get_follower_actions(slots, expected_results["follow_goal"], 0.25)
        assert_close(actions[expected >= 0], expected[expected >= 0])
        simulator.step(slots, actions)


def test_path_is_navigable_and_length_equals_distance(mesh):
    rng = np.random.default_rng(0)
    starts, ends = mesh.sample(200, rng).reshape(2, -1, 3)
    for start, end, length in zip(starts, ends, mesh.distance(starts, ends), strict=True):
        path = mesh.path(start, end)
        assert (len(path) > 0) == (length < np.inf) == (mesh.island(start) == mesh.island(end))
        if len(path):
            assert np.linalg.norm(np.diff(path, axis=0), axis=1).sum() == pytest.approx(length, abs=1e-4)
            assert mesh.is_navigable(path).all()


def test_multi_goal_distance_is_exact_near_goals_and_at_episode_end(data, mesh):
    rng = np.random.default_rng(1)
    points = mesh.sample(6000, rng, island=mesh.island_areas.argmax())
    goals = points[(np.linalg.norm(points[:, None] - points[:3], axis=2) < 1).any(1)]
    starts = np.column_stack([points[-12:], rng.uniform(-3, 3, 12)])
    simulator, slots = make_simulator(
        data / f"{SMALL_SCENE_PATH}.navmesh", starts, EmbodimentConfig(turn=30), goals.tolist()
    )
    for _ in range(40):
        min_distances = mesh.distance(simulator.states["position"][:, None], goals).min(1)
        excess = simulator.states["distance"] - min_distances
        assert np.abs(excess[min_distances < 3.5]).max(initial=0) < 2e-4
        assert excess.min() > -2e-4 and excess.max() < 0.25
        simulator.step(slots, rng.choice([1, 1, 1, 2, 3], len(slots)))
    min_distances = mesh.distance(simulator.states["position"][:, None], goals).min(1)
    np.testing.assert_allclose([simulator.compute_final_distance(slot) for slot in slots], min_distances, atol=2e-4)


def test_version_1_file_matches_version_2(mesh):
    version_1 = NavMesh(mesh.content[:4] + (1).to_bytes(4, "little") + mesh.content[8:40] + mesh.content[96:])
    assert (version_1.settings, version_1.area) == (mesh.settings, mesh.area)


def test_off_mesh_points_return_nan_and_inf(mesh):
    points = [[np.nan, 0, 0], [0, np.inf, 0], [1e30, 0, 0], [500, 0, 500]]
    assert np.isnan(mesh.snap(points)).all()
    assert np.isinf(mesh.distance(points, mesh.sample(4, np.random.default_rng(0)))).all()
    assert mesh.snap(np.zeros((0, 3))).shape == (0, 3)
    with pytest.raises(InputError, match=r"\[4, 3\] and \[2, 3\]"):
        mesh.distance(points, points[:2])


def test_threads_and_pickled_copies_return_same_results(mesh):
    starts, ends = mesh.sample(8000, np.random.default_rng(2)).reshape(2, -1, 3)
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda item: item.distance(starts, ends), [mesh] * 4 + [pickle.loads(pickle.dumps(mesh))])
        )
    assert all(np.array_equal(item, mesh.distance(starts, ends)) for item in results)


def test_corrupted_file_is_rejected_or_safe_to_query(mesh):
    rng = np.random.default_rng(3)
    starts, ends = mesh.sample(80, rng).reshape(2, -1, 3)
    rejected_count = 0
    for _ in range(400):
        content = np.frombuffer(mesh.content, np.uint8).copy()
        content[rng.integers(rng.choice([210, len(content)]), size=3)] = rng.integers(256, size=3)
        try:
            damaged = NavMesh(
                content.tobytes()[: rng.choice([len(content), rng.integers(len(content))], p=[0.9, 0.1])], "x"
            )
        except InputError as error:
            if str(error).startswith("x "):
                rejected_count += 1
            continue
        assert not (damaged.distance(starts, ends) < 0).any()
        assert damaged.step(starts, ends).shape == (40, 3) and damaged.clearance(starts).shape == (40,)
    assert rejected_count > 60
