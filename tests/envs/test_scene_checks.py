"""Episodes, predictions and submissions are checked against their scenes."""

import dataclasses
import itertools
import json
import math

import numpy as np
import pytest
from builders import read_small_episodes, write_json
from hall_datasets import build_episode, write_hall, write_hall_objectnav

from wayfare.actions import STOP, Waypoint
from wayfare.envs import Environment
from wayfare.errors import InputError
from wayfare.runs import RolloutConfig, measure, roll_out
from wayfare.runs.scoring import ScoreConfig, score_predictions
from wayfare.sim.scene_cache import SceneCache
from wayfare.tasks import PRESETS, load_dataset
from wayfare.tasks.submissions import encode_r2r_submission, encode_rxr_submission

INSTRUCTION = {"instruction_text": "Go."}


def open_hall(data, task, episode_file):
    return Environment(task, load_dataset(task, data, "val", episode_file=episode_file), sensors=())


def write_route(data, ship_navmesh=True, **fields):
    mesh = write_hall(data)
    if ship_navmesh:
        mesh.with_suffix(".navmesh").write_bytes(SceneCache(PRESETS["r2r-ce"].body).get_navmesh(mesh).content)
    write_json(data / "val.json", {"episodes": [build_episode(instruction=INSTRUCTION, **fields)]})
    return data / "val.json"


def run_expert(data, task, episode_file):
    return measure(RolloutConfig(task=task, agent="expert", data=data, episode_file=episode_file, quiet=True))


@pytest.mark.parametrize("start", [[2, 1.45, 2], [2, 0.2, -0.3], [50, 0.2, 2]])
def test_a_start_off_the_navmesh_is_refused_without_goals_too(tmp_path, start):
    with open_hall(tmp_path, PRESETS["r2r-ce"], write_route(tmp_path, start_position=start)) as env:
        with pytest.raises(InputError, match="start off the navmesh"):
            env.reset([0], env.dataset.episodes)
        with pytest.raises(InputError, match="start off the navmesh"):
            env.check_episodes()


def test_a_start_that_only_the_shipped_navmesh_holds_is_run_and_counted(tmp_path):
    task = PRESETS["r2r-ce"].with_body(radius=0.8)
    with open_hall(tmp_path, task, write_route(tmp_path, start_position=[0.12, 0.2, 0.12])) as env:
        assert "start where this body does not fit" in env.check_episodes()[0]


def test_view_points_out_of_reach_are_counted_or_refused(tmp_path):
    view_points = {"bed": [[8, 0.05, 2]], "sofa": [[8, 0.2, 1]]}
    with open_hall(tmp_path, PRESETS["objectnav"], write_hall_objectnav(tmp_path, "a.json", view_points)) as env:
        assert env.check_episodes()[0].startswith("1 of 2 episodes cannot be won")
    path = write_hall_objectnav(tmp_path, "b.json", {"bed": view_points["bed"]}, height=0.05)
    with pytest.raises(InputError, match=r"cannot be won.*0\.15 m.*objectnav-hm3d-v2"):
        run_expert(tmp_path, "objectnav", path)
    assert run_expert(tmp_path, "objectnav-hm3d-v2", path)["sr"] == 1


def test_a_navmesh_with_other_cell_settings_is_baked_again(tmp_path):
    mesh = write_hall(tmp_path)
    body = PRESETS["ovon"].body
    coarse_body = dataclasses.replace(body, cell_height=None, max_climb=None)
    mesh.with_suffix(".navmesh").write_bytes(SceneCache(coarse_body).get_navmesh(mesh).content)
    library = SceneCache(body)
    settings = library.get_navmesh(mesh).settings
    assert (library.navmesh_origins[mesh], settings.cell_height, settings.agent_max_climb) == ("wayfare", 0.05, 0.1)
    mesh.with_suffix(".v2.navmesh").write_bytes(library.get_navmesh(mesh).content)
    library = SceneCache(body)
    library.get_navmesh(mesh)
    assert library.navmesh_origins[mesh] == "file"


@pytest.mark.parametrize("nearest_height", [0.05, 0.1001])
def test_the_expert_passes_over_view_points_that_it_cannot_reach(tmp_path, nearest_height):
    path = write_hall_objectnav(tmp_path, "val.json", {"bed": [[3.03, nearest_height, 1.37], [8, 0.15, 1]]})
    assert run_expert(tmp_path, "objectnav", path)["sr"] == 1


def test_the_expert_wins_the_real_hm3d_episodes_on_the_shipped_navmesh(real_data):
    settings = {"agent_height": 1.5, "agent_radius": 0.1, "quiet": True}
    config = RolloutConfig(task="objectnav", agent="expert", data=real_data, split="val_mini", **settings)
    assert measure(config)["sr"] == 1


def score_path(data, corners, ship_navmesh=True, **options):
    episode_file = write_route(data, ship_navmesh, goals=[{"position": [8, 0.2, 2]}])
    positions = [corners[0]]
    for start, end in itertools.pairwise(corners):
        positions += np.linspace(start, end, math.ceil(math.dist(start, end) / 0.25) + 1)[1:].tolist()
    states = [{"position": position} for position in positions] + [{"position": positions[-1], "stop": True}]
    write_json(data / "predictions.json", {"0": states})
    files = {"predictions": data / "predictions.json", "episode_file": episode_file, "out": data / "scored"}
    return score_predictions(ScoreConfig(task="r2r-ce", data=data, quiet=True, **files, **options))


THROUGH_WALL = [[2, 0.2, 2], [8, 0.2, 2]]
THROUGH_GAP = [[2, 0.2, 2], [4.5, 0.2, 3.5], [5.5, 0.2, 3.5], [8, 0.2, 2]]


@pytest.mark.parametrize(
    ("corners", "message"),
    [
        (THROUGH_WALL, "crosses a wall|leaves the navmesh"),
        ([[2, 0.2, 2], [4.88, 0.2, 2], [5.12, 0.2, 2], [8, 0.2, 2]], "crosses a wall"),
        ([[2, 0.2, 2], [5, 3, 2], [8, 0.2, 2]], "leaves the navmesh"),
    ],
)
def test_a_predicted_path_through_a_wall_is_refused(tmp_path, corners, message):
    with pytest.raises(InputError, match=message):
        score_path(tmp_path, corners)
    assert not (tmp_path / "scored").exists()


def test_a_crossing_on_wayfares_own_bake_counts_as_the_detour(tmp_path):
    result = score_path(tmp_path, THROUGH_WALL, ship_navmesh=False)
    assert result["metrics"]["path_length"] > 7.5
    assert any("does not allow" in departure for departure in result["departures"])


def test_changed_predictions_need_overwrite_and_repeated_ids_are_refused(tmp_path):
    assert score_path(tmp_path, THROUGH_GAP)["metrics"]["sr"] == 1
    with pytest.raises(InputError, match="predictions"):
        score_path(tmp_path, THROUGH_GAP[:2])
    assert score_path(tmp_path, THROUGH_GAP[:2], overwrite=True)["metrics"]["sr"] == 0
    states = '[{"position": [2, 0.2, 2]}]'
    (tmp_path / "twice.json").write_text(f'{{"0": {states}, "0": {states}}}')
    files = {"predictions": tmp_path / "twice.json", "episode_file": tmp_path / "val.json", "out": tmp_path / "new"}
    with pytest.raises(InputError, match="key '0' 2 times"):
        score_predictions(ScoreConfig(task="r2r-ce", data=tmp_path, **files))


@pytest.mark.parametrize("task", ["r2r-ce", "rxr-ce"])
def test_random_walks_are_never_taken_for_crossings(data, tmp_path, task):
    write_json(tmp_path / "val.json", {"episodes": read_small_episodes(data)})
    settings = {"task": task, "data": data, "episode_file": tmp_path / "val.json", "quiet": True}
    records = list(roll_out(RolloutConfig(agent="random", **settings)))
    (tmp_path / "walks.json").write_bytes(encode_r2r_submission(records))
    result = score_predictions(ScoreConfig(predictions=tmp_path / "walks.json", out=tmp_path / "scored", **settings))
    expected = np.mean([record.metrics["path_length"] for record in records])
    assert result["metrics"]["path_length"] == pytest.approx(expected, rel=1e-5)


def test_submissions_cut_waypoint_moves_into_steps(tmp_path):
    with open_hall(tmp_path, PRESETS["r2r-ce"].with_waypoints(), write_route(tmp_path)) as env:
        env.reset([0], env.dataset.episodes)
        for action in (Waypoint(2.0, -math.pi / 2), STOP):
            env.step([0], [action])
        record = env.record(0)
    states = json.loads(encode_r2r_submission([record]))["0"]
    assert [state["stop"] for state in states].index(True) == len(states) - 1
    for path in ([state["position"] for state in states], json.loads(encode_rxr_submission([record]))["path"]):
        moves = list(itertools.starmap(math.dist, itertools.pairwise(path)))
        assert max(moves) < 0.251
        assert sum(moves) == pytest.approx(2, abs=1e-4)


def test_frames_that_cannot_fit_in_memory_are_refused(data):
    task = PRESETS["r2r-ce"].with_camera(width=16384, height=16384)
    slots = np.arange(4096)
    with Environment(task, load_dataset(task, data, "val_unseen", scenes=["scan_small"]), len(slots)) as env:
        env.reset(slots, env.dataset.episodes[:1] * len(slots))
        with pytest.raises(InputError, match="Lower --slots or --resolution"):
            env.observe(slots)


def test_a_camera_height_in_metres_is_not_taken_for_pixels():
    with pytest.raises(InputError, match="mount_height=1 in meters"):
        PRESETS["r2r-ce"].with_camera(height=1)
    sensor = PRESETS["r2r-ce"].with_camera(mount_height=1).sensors[0]
    assert (sensor.height, sensor.camera.height) == (1, 224)


def test_ndtw_does_not_depend_on_the_success_distance(data):
    tasks = [PRESETS["r2r-ce"], dataclasses.replace(PRESETS["r2r-ce"], success_distance=0.5)]
    settings = {"agent": "forward", "data": data, "scenes": ("scan_small",), "limit": 3, "quiet": True}
    published, strict = (measure(RolloutConfig(task=task, **settings))["ndtw"] for task in tasks)
    assert 0 < strict == published < 1
