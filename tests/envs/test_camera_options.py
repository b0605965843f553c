"""Camera mounts and projections through Gymnasium, records and the pixel projection."""

import gymnasium
import numpy as np
import pytest

from wayfare.actions import FORWARD, LEFT
from wayfare.envs import EnvConfig
from wayfare.envs.builders import build_task
from wayfare.errors import InputError
from wayfare.geometry.projection import Lens, Pixel
from wayfare.runs.provenance import deserialize_task, serialize_task
from wayfare.sim import Camera, Scene, render
from wayfare.tasks import PRESETS

OPTIONS = {"resolution": (32, 16), "camera_height": 0.4, "camera_pitch": -20}


@pytest.fixture(params=["pinhole", "equirectangular"])
def env(request, data):
    with gymnasium.make(
        "wayfare/R2R-CE-v0", data=data, scenes=["scan_small"], projection=request.param, **OPTIONS
    ) as env:
        yield env


def test_observation_uses_the_mount_and_projection(env):
    observation = env.reset(seed=0)[0]
    core = env.unwrapped.core
    camera = Camera(32, 16, projection=core.task.sensors[0].camera.projection)
    pose = np.add(core.pose(0), (0, 0.4, 0, 0, np.radians(-20)))
    expected = render(Scene.load(core.scene_paths[core.episodes[0].scene]), camera, [pose]).rgb[0]
    np.testing.assert_array_equal(observation["rgb"], expected)
    assert observation in env.observation_space


def test_observe_at_returns_earlier_observations_without_moving(env):
    core = env.unwrapped.core
    observations = [env.reset(seed=0)[0]]
    poses = [core.pose(0).copy()]
    for action in (FORWARD, LEFT, FORWARD):
        observations.append(env.step(action)[0])
        poses.append(core.pose(0).copy())
    frames = core.observe_at([0] * 3, poses[:3])
    for name in ("rgb", "depth"):
        np.testing.assert_array_equal(frames[name], [observation[name] for observation in observations[:3]])
    np.testing.assert_array_equal(core.pose(0), poses[-1])
    for invalid_poses, message in (([[0, 0, 0]], r"shape \[1, 5\]"), ([[np.nan] * 5], "finite")):
        with pytest.raises(InputError, match=message):
            core.observe_at([0], invalid_poses)


def test_stored_task_keeps_its_cameras():
    task = build_task(EnvConfig(projection="equirectangular", **OPTIONS)).with_camera(mount_left=0.1, mount_roll=5)
    assert deserialize_task(serialize_task(task), "run.json").sensors == task.sensors


def test_pixel_projection_adds_the_mount_pitch_and_rejects_other_mounts():
    task = PRESETS["r2r-ce"].with_camera(width=9, height=9, mount_height=1, mount_pitch=-30)
    point = Lens(task).point(Pixel(4, 4), np.full((9, 9, 1), 0.2), pitch=0)
    np.testing.assert_allclose(point, (np.sqrt(3), 0, 0), atol=1e-6)
    with pytest.raises(InputError, match=r"forward=0\.3"):
        Lens(task.with_camera(mount_forward=0.3))
