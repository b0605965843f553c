"""Videos show what the agent observed: noise, corruptions, and rolled or equirectangular cameras."""

from dataclasses import replace

import numpy as np
import pytest

from wayfare.actions import FORWARD, LEFT, STOP
from wayfare.envs import NoiseConfig
from wayfare.errors import InputError
from wayfare.geometry.body_frame import compute_body_axes
from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.tasks import PRESETS
from wayfare.viz import write_videos
from wayfare.viz.frames import VideoComposer
from wayfare.viz.noise import RecordedNoise
from wayfare.viz.scene_context import RunContext


def run_episode(data, output_directory, **settings):
    """Return the run's context, its record, and the observations at poses 0 and 2."""
    observations = []

    class Agent:
        def act(self, observation):
            observations.append(observation)
            return [LEFT, FORWARD] if len(observations) == 1 else STOP

    settings = {"scenes": ("scan_small",), "resolution": (48, 32), "limit": 1, "quiet": True} | settings
    evaluate(EvalConfig(agent=Agent, data=data, out=output_directory, **settings))
    return RunContext(output_directory), next(iter(read_records(output_directory))), observations


def test_recorded_noise_equals_the_observations(data, tmp_path):
    config = NoiseConfig(depth=1, gps=0.3, compass=10)
    run, record, observations = run_episode(data, tmp_path, noise=config, corruption="noise:3")
    noise = RecordedNoise(run.task, run.identity)
    scene = run.get_scene_context(record).scene
    camera = run.task.sensors[0].camera
    rgb = noise.render_observed_frames(scene, record, [0, 2], "rgb", camera)
    depth = noise.render_observed_frames(scene, record, [0, 2], "depth", camera)
    np.testing.assert_array_equal(rgb, [observation["rgb"] for observation in observations])
    np.testing.assert_allclose(depth / 10, [observation["depth"][..., 0] for observation in observations], atol=1e-6)
    offset = noise.compute_observed_poses(record)[2] - record.poses[0]
    np.testing.assert_allclose(
        compute_body_axes(record.poses[0, 3])[:2] @ offset[:3], observations[1]["gps"], atol=1e-4
    )
    assert np.sin(offset[3]) == pytest.approx(np.sin(observations[1]["compass"].item()), abs=1e-4)


def test_stored_corruption_name_is_not_imported():
    identity = {"corruption": "no_such_module:function"}
    assert RecordedNoise(PRESETS["r2r-ce"], identity).labels == ["corruption no_such_module:function (not shown)"]
    with pytest.raises(InputError, match="but the run used 'no_such_module:function'"):
        RecordedNoise(PRESETS["r2r-ce"], identity, "other:function")


@pytest.mark.parametrize("projection", ["pinhole", "equirectangular"])
def test_view_equals_the_frame_of_a_rolled_camera(data, tmp_path, projection):
    task = PRESETS["r2r-ce"].with_camera(projection=projection)
    task = replace(task, sensors=tuple(replace(sensor, roll=20, pitch=-10, forward=0.1) for sensor in task.sensors))
    run, record, observations = run_episode(data, tmp_path, task=task, resolution=(720, 480))
    composer = VideoComposer(run.task, run.get_scene_context(record), record, "title")
    # Rows 0 to 47 of the view have the action's label.
    view = next(composer.iter_frames()).image[56 + 48 : 56 + 480, 16 : 16 + 720]
    np.testing.assert_array_equal(view, observations[0]["rgb"][48:])
    if projection == "equirectangular":
        with pytest.raises(InputError, match="cues requires a pinhole camera"):
            write_videos(tmp_path, cues=True)
