"""Camera mounts and projections, against Habitat's frames and SciPy's rotations."""

import math
from dataclasses import replace

import numpy as np
import pytest
from builders import SMALL_SCENE_PATH
from scipy.spatial.transform import Rotation

from wayfare.errors import InputError
from wayfare.sim import Camera, DepthRange, Scene, Sensor, render
from wayfare.sim.angles import compute_camera_axes
from wayfare.sim.renderer import cubemap
from wayfare.sim.sensors import render_sensors
from wayfare.tasks import PRESETS

EQUIRECTANGULAR = Camera(64, 32, projection="equirectangular")
OPTICAL_TO_HABITAT = np.diag([1, -1, -1])


@pytest.fixture(scope="module")
def scene(data):
    return Scene.load(data / f"{SMALL_SCENE_PATH}.glb")


@pytest.fixture(scope="module")
def poses(data):
    return np.load(data / f"{SMALL_SCENE_PATH}.frames.npz")["poses"][:5]


def test_mount_poses_equal_composed_rotations():
    rng = np.random.default_rng(0)
    for index in range(100):
        # Right angles reach the singularities of Euler angles.
        angles = rng.uniform(-180, 180, 5) if index % 2 else rng.integers(-2, 3, 5) * 90.0
        body_yaw, yaw, pitch, roll, look_pitch = angles
        height, forward, left = rng.uniform(-1, 1, 3)
        mount = {"height": height, "forward": forward, "left": left, "yaw": yaw, "pitch": pitch, "roll": roll}
        sensor = Sensor(name="rgb", output="rgb", camera=Camera(), **mount)
        pose = sensor.compute_camera_poses([[1, 2, 3, math.radians(body_yaw), math.radians(look_pitch)]])[0]
        body = Rotation.from_euler("y", body_yaw, degrees=True)
        expected = body * Rotation.from_euler("YXZ", [yaw, pitch, roll], degrees=True)
        expected *= Rotation.from_euler("x", look_pitch, degrees=True)
        actual = np.transpose(compute_camera_axes(*pose[3:]))
        np.testing.assert_allclose(actual, expected.as_matrix() @ OPTICAL_TO_HABITAT, atol=1e-9)
        np.testing.assert_allclose(pose[:3], np.add(body.apply([-left, height, -forward]), (1, 2, 3)), atol=1e-9)


def test_sensors_with_different_mounts_render_their_own_views(scene, poses):
    level = Sensor(name="level", output="rgb", camera=Camera(32, 24), height=0)
    sensors = [level, *(replace(level, name=name, **{name: 0.4}) for name in ("forward", "left"))]
    sensors += [replace(level, name=name, **{name: -25}) for name in ("pitch", "roll")]
    frames = render_sensors(scene, poses, sensors)
    for sensor in sensors:
        expected = render(scene, sensor.camera, sensor.compute_camera_poses(poses)).rgb
        np.testing.assert_array_equal(frames[sensor.name], expected)
    assert len({images.tobytes() for images in frames.values()}) == len(sensors)


def test_equirectangular_points_lie_on_the_surfaces_that_a_pinhole_camera_sees(scene, poses):
    camera = Camera(512, 256, projection="equirectangular")
    pose = [*poses[0, :3], 0, 0]
    points = render(scene, camera, [pose], outputs=["depth"]).depth[0, ..., None] * camera.compute_rays()
    right, down, forward = points[8::16, 8::16].reshape(-1, 3).T
    directions = np.column_stack([np.arctan2(-right, forward), np.arctan2(-down, np.hypot(right, forward))])
    ray_poses = np.hstack([np.tile(pose[:3], (len(directions), 1)), directions])
    expected = render(scene, Camera(1, 1, 1), ray_poses, outputs=["depth"]).depth.ravel()
    assert np.mean(np.isclose(np.linalg.norm([right, down, forward], axis=0), expected, rtol=0.03)) > 0.95


def test_equirectangular_frames_do_not_depend_on_chunking(scene, poses, monkeypatch):
    expected = render(scene, EQUIRECTANGULAR, poses, depth_range=DepthRange(0.5, 5))
    monkeypatch.setattr(cubemap, "_CHUNK_PIXELS", 2 * 6 * 32**2)
    actual = render(scene, EQUIRECTANGULAR, poses, depth_range=DepthRange(0.5, 5))
    np.testing.assert_array_equal(actual.rgb, expected.rgb)
    np.testing.assert_array_equal(actual.depth, expected.depth)
    assert 0 <= actual.depth.min() < actual.depth.max() <= 1
    assert render(scene, EQUIRECTANGULAR, np.zeros((0, 6))).rgb.shape == (0, 32, 64, 3)


def test_resampling_tensors_equals_resampling_arrays(scene, poses, monkeypatch):
    torch = pytest.importorskip("torch")
    from wayfare.sim import rendering

    outputs = ("rgb", "depth", "semantic")
    expected = render(scene, EQUIRECTANGULAR, poses, outputs=outputs)
    render_arrays = rendering.render_on_cpu
    monkeypatch.setattr(rendering, "render_on_cpu", lambda *args: list(map(torch.from_numpy, render_arrays(*args))))
    actual = render(scene, EQUIRECTANGULAR, poses, outputs=outputs)
    for output in outputs:
        np.testing.assert_array_equal(getattr(actual, output).numpy(), getattr(expected, output), strict=True)


def test_with_camera_changes_mounts_and_projections():
    task = PRESETS["iign"].with_camera(mount_height=0.4, mount_forward=0.3, mount_pitch=-15, mount_roll=None)
    assert {sensor.mount for sensor in task.sensors} == {(0.4, 0.3, 0, 0, -15, 0)}
    task = task.with_camera(width=64, height=32, projection="equirectangular")
    assert {sensor.camera for sensor in task.sensors} == {EQUIRECTANGULAR}
    assert task.with_camera(projection="pinhole", hfov=60).sensors[0].camera == Camera(64, 32, 60)
    mixed = replace(task, sensors=(task.sensors[0], PRESETS["iign"].sensors[1])).with_camera(hfov=60)
    assert [sensor.camera.hfov for sensor in mixed.sensors] == [360, 60]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"projection": "fisheye"}, "projection must be"),
        ({"projection": "equirectangular", "hfov": 79}, "always 360"),
        ({"projection": "equirectangular", "width": 16384}, r"width must be an integer in \[1, 4096\]"),
        ({"mount_pitch": math.nan}, "pitch of sensor 'rgb' must be finite"),
        ({"mount_left": math.inf}, "left of sensor 'rgb' must be within"),
        ({"pitch": 10}, "mount_pitch"),
    ],
)
def test_invalid_cameras_are_rejected(changes, message):
    with pytest.raises(InputError, match=message):
        PRESETS["r2r-ce"].with_camera(**changes)
