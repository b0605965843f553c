"""Wayfare's `habitat_sim` and `magnum`, against a recording of the real modules and against the engine."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from wayfare.compat.cameras import to_camera_pose
from wayfare.compat.launcher import MODULES_DIRECTORY

BIT_EXACT_RESULTS = ("exact_poses", "random_points", "paths", "goals", "steps", "snaps", "velocity")


def test_probe_matches_real_habitat_sim(scene_path, tmp_path):
    probe = Path(__file__).with_name("probe.py")
    command = ["exec", "--subprocess", "--", sys.executable, probe, scene_path, tmp_path / "results.npz"]
    subprocess.run([sys.executable, "-m", "wayfare", *command], check=True)
    with np.load(tmp_path / "results.npz") as results, np.load(probe.with_name("probe-0.3.3.npz")) as recording:
        assert set(results) == set(recording)
        for name, expected in recording.items():
            actual = results[name]
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
            if name == "boxes":
                # habitat-sim 0.3.3 extends each object's box to the origin. Wayfare does not.
                object_boxes = actual[: len(recording["oriented_boxes"])]
                assert (object_boxes[:, 0] > 0).any()
                object_boxes[:, 0] = np.minimum(object_boxes[:, 0], 0)
                object_boxes[:, 1] = np.maximum(object_boxes[:, 1], 0)
            if name == "frame_rgb":
                assert np.abs(actual.astype(int) - expected).mean() < 1
            elif name.startswith("frame_"):
                assert np.mean(np.abs(actual - expected) > 1e-3) < 0.001, name
            elif name in BIT_EXACT_RESULTS or expected.dtype.kind != "f":
                np.testing.assert_array_equal(actual, expected, name)
            else:
                np.testing.assert_allclose(actual, expected, rtol=0, atol=5e-5, err_msg=name)


def test_semantics_noise_and_unsupported_features(run_script):
    stderr = run_script("""
        from wayfare.sim import Camera, Scene, render
        simulator = create_simulator(create_spec("SEMANTIC"), create_spec("DEPTH"))
        agent = simulator.get_agent(0)
        start = habitat_sim.AgentState(agent.state.position)
        agent.set_state(start)
        frames = simulator.get_sensor_observations()
        pose = [*(start.position + [0, 1.5, 0]), 0, 0]
        expected = render(Scene.load(os.environ["SCENE"]), Camera(128, 128), [pose], outputs=["semantic"]).semantic[0]
        assert frames["SEMANTIC"].dtype == np.uint32 and expected.any() and (frames["SEMANTIC"] == expected).all()

        simulator.remove_sensor("DEPTH")
        simulator.add_sensor(create_spec("DEPTH", noise_model="RedwoodDepthNoiseModel"))
        assert 0 < np.median(np.abs(simulator.get_sensor_observations()["DEPTH"] - frames["DEPTH"])) < 0.1

        agent.controls.move_filter_fn = lambda start, end: end
        for base_name in ("move_forward", "move_backward", "turn_left", "turn_right"):
            poses = []
            noisy_name = f"pyrobot_noisy_{base_name}"
            for name, multiplier in ((base_name, 0), (noisy_name, 0), (noisy_name, 1)):
                agent.set_state(start)
                spec = habitat_sim.PyRobotNoisyActuationSpec(5, noise_multiplier=multiplier)
                agent.controls(agent.scene_node, name, spec)
                poses.append(np.array(agent.scene_node.transformation))
            assert np.allclose(poses[0], poses[1], atol=1e-6) and 0 < np.abs(poses[0] - poses[2]).max() < 0.5

        for expected, error in [
            ("physics", get_error(simulator.cast_ray, None)),
            ("physics", get_error(lambda: simulator.get_rigid_object_manager().get_object_handles())),
            ("physics", get_error(habitat_sim.physics.JointMotorSettings)),
            ("audio", get_error(habitat_sim.AudioSensorSpec)),
            ("fisheye", get_error(habitat_sim.FisheyeSensorDoubleSphereSpec)),
            ("ambient occlusion", get_error(create_simulator, enable_hbao=True)),
            ("near plane", get_error(create_simulator, create_spec("COLOR", near=0.5))),
            ("GaussianNoiseModel", get_error(create_simulator, create_spec("COLOR", noise_model="GaussianNoiseModel"))),
        ]:
            assert error.startswith("UnsupportedFeatureError") and expected in error, error
        assert "missing.glb does not exist" in get_error(create_simulator, scene_id="missing.glb")
        assert "finite" in get_error(agent.set_state, habitat_sim.AgentState([0, np.nan, 0]))
    """)
    assert stderr.count("habitat_sim is Wayfare's engine") == 1
    assert "omits the sensor's distortion" in stderr


@pytest.mark.parametrize(("version", "expected_radius"), [("0.1.7", 0.18), ("0.2.4", 0.18), ("0.3.3", 0.1)])
def test_navmesh_and_point_type_follow_the_release(run_script, version, expected_radius):
    stderr = run_script(
        f"""
        pathfinder = create_simulator(body=dict(radius=0.18, height=0.88)).pathfinder
        assert np.isclose(pathfinder.nav_mesh_settings.agent_radius, {expected_radius})
        assert isinstance(pathfinder.get_bounds()[0], np.ndarray) == {version != "0.3.3"}
        """,
        habitat_version=version,
    )
    assert ("scan_small.r18h88.navmesh" in stderr) == (expected_radius == 0.18)


def test_rebake_is_reported(run_script):
    stderr = run_script("""
        simulator = create_simulator()
        area = simulator.pathfinder.navigable_area
        assert simulator.recompute_navmesh(simulator.pathfinder, habitat_sim.NavMeshSettings(agent_radius=0.3))
        assert 0.3 * area < simulator.pathfinder.navigable_area < 0.9 * area
    """)
    assert "scan_small for agent_radius=0.3 is rebaked by Wayfare" in stderr


def test_camera_pose_reproduces_any_rotation():
    from scipy.spatial.transform import Rotation

    angles = np.random.default_rng(0).uniform(-np.pi, np.pi, (200, 3))
    angles[:50, 1] = np.pi / 2 + angles[:50, 1] * 1e-6
    angles[::3, 2] = 0
    for rotation in Rotation.from_euler("YXZ", angles).as_matrix():
        transform = np.eye(4, dtype=np.float32)
        transform[:3, :3] = rotation
        recovered = Rotation.from_euler("YXZ", to_camera_pose(transform)[3:]).as_matrix()
        np.testing.assert_allclose(recovered, rotation, atol=1e-5)


def test_client_modules_need_only_python_3_8_numpy_and_quaternion():
    roots = set()
    for path in MODULES_DIRECTORY.rglob("*.py"):
        for node in ast.parse(path.read_text(), feature_version=(3, 8)).body:
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
                roots.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    assert roots - sys.stdlib_module_names == {"_wayfare_support", "magnum", "numpy", "quaternion"}
