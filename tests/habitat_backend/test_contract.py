"""The `Simulator` contract, checked on both backends against habitat-sim recordings."""

import math
import shutil
from contextlib import ExitStack, closing

import numpy as np
import pytest
import trimesh
from builders import write_json
from scene_fixtures import write_quad_ply, write_vertex_color_semantics

from wayfare.actions import FORWARD, LEFT, LOOK_DOWN, LOOK_UP, NO_ACTION, STOP
from wayfare.sim import Camera, DepthRange, NavMesh, Sensor
from wayfare.sim.builders import create_scene_cache, create_simulator, get_habitat_versions
from wayfare.sim.config import SimulatorConfig
from wayfare.sim.habitat.process import NEW_NO_SLIDING, parse_version
from wayfare.sim.scenes.layout import build_stage_config
from wayfare.sim.simulator import EmbodimentConfig, EpisodeStart
from wayfare.tasks import PRESETS

FIRST_SLOT = np.array([0])


@pytest.fixture(params=["embedded", "habitat"])
def engine(request):
    python = request.getfixturevalue("habitat_python") if request.param == "habitat" else None
    return SimulatorConfig(backend=request.param, habitat_python=python, habitat_workers=2)


@pytest.fixture
def make_simulator(engine):
    """A factory for simulators with one slot per start."""
    with ExitStack() as stack:

        def create_and_reset_simulator(starts, sensors=(), **body):
            simulator = stack.enter_context(
                closing(
                    create_simulator(engine, len(starts), create_scene_cache(engine, EmbodimentConfig(**body)), sensors)
                )
            )
            simulator.reset(np.arange(len(starts)), starts)
            return simulator

        yield create_and_reset_simulator


@pytest.fixture
def small_scene(data):
    return data / "scene_datasets/mp3d/scan_small/scan_small.glb"


@pytest.fixture
def large_scene(data):
    """A scene with navmeshes but no render mesh."""
    return data / "scene_datasets/mp3d/scan_large/scan_large.glb"


def load_recording(scene, kind="nav"):
    return dict(np.load(scene.with_suffix(f".{kind}.npz")))


def make_start(scene, pose, goals=()):
    yaw = pose[3] if len(pose) > 3 else 0
    return EpisodeStart(scene, pose[:3], (0, math.sin(yaw / 2), 0, math.cos(yaw / 2)), goals)


@pytest.mark.parametrize("kind", ["walk", "rigid_walk"])
def test_trajectories_in_two_scenes_match_recordings(engine, make_simulator, small_scene, large_scene, kind):
    if kind == "rigid_walk" and parse_version(get_habitat_versions(engine).get("habitat-sim", "0")) >= NEW_NO_SLIDING:
        pytest.skip("habitat-sim 0.3.4 changed the step without sliding")
    recordings = [load_recording(small_scene), load_recording(large_scene)]
    starts = [
        make_start(scene, pose)
        for scene, recording in zip((small_scene, large_scene), recordings, strict=True)
        for pose in recording[f"{kind}_start"]
    ]
    actions, positions, collided = (
        np.concatenate([recording[f"{kind}_{name}"] for recording in recordings])
        for name in ("actions", "positions", "collided")
    )
    simulator = make_simulator(starts, **({"turn": 30, "sliding": False} if kind == "rigid_walk" else {}))
    matches = np.ones(len(starts), bool)
    for step in range(actions.shape[1]):
        for slots in np.array_split(np.random.default_rng(step).permutation(len(starts)), 3):
            simulator.step(slots, actions[slots, step].astype(np.int64))
        matches &= np.abs(simulator.states["position"] - positions[:, step]).max(1) < 1e-3
        matches &= simulator.states["collided"] == collided[:, step]
    assert matches.mean() >= 0.95
    assert np.isinf(simulator.states["distance"]).all()


def test_distances_match_recordings_and_use_nearest_goal(make_simulator, large_scene):
    recording = load_recording(large_scene)
    start_points = recording["path_start"][:60]
    ends = recording["path_end"][:60]
    slots = np.arange(60)
    simulator = make_simulator([make_start(large_scene, a, [b]) for a, b in zip(start_points, ends, strict=True)])
    assert simulator.states["distance"] == pytest.approx(recording["path_length"][:60], abs=1e-4)
    simulator.reset(slots, [make_start(large_scene, a, [(500, 0, 0), *ends[:5]]) for a in start_points])
    nearest = NavMesh.load(large_scene.with_suffix(".navmesh")).distance(start_points[:, None], ends[:5]).min(1)
    assert [simulator.compute_final_distance(slot) for slot in slots] == pytest.approx(nearest, abs=1e-4)


def test_follower_matches_recordings_and_reports_unreachable_goal(make_simulator, small_scene):
    recording = load_recording(small_scene)
    expected = recording["follow_actions"][:8]
    goals = recording["follow_goal"][:8].astype(np.float32)
    simulator = make_simulator([make_start(small_scene, pose) for pose in recording["follow_start"][:8]])
    for column in expected.T:
        slots = np.flatnonzero(column >= 0)
        actions = simulator.get_follower_actions(slots, goals[slots], 0.25)
        assert actions.tolist() == column[slots].tolist()
        simulator.step(slots, actions)
    assert simulator.get_follower_actions(FIRST_SLOT, np.float32([[500, 0, 0]]), 0.25).tolist() == [NO_ACTION]


def test_navmesh_matches_embodiment(make_simulator, large_scene):
    wide_navmesh, default_navmesh = (
        NavMesh.load(large_scene.with_suffix(suffix)) for suffix in (".r18h88.navmesh", ".navmesh")
    )
    start_points, ends = wide_navmesh.sample(40, np.random.default_rng(0)).reshape(2, 20, 3)
    simulator = make_simulator(
        [make_start(large_scene, a, [b]) for a, b in zip(start_points, ends, strict=True)], height=0.88, radius=0.18
    )
    assert simulator.states["distance"] == pytest.approx(wide_navmesh.distance(start_points, ends), abs=1e-4)
    assert simulator.states["distance"] != pytest.approx(default_navmesh.distance(start_points, ends), abs=1e-2)


def test_start_is_not_snapped_and_reset_clears_pitch(make_simulator, small_scene):
    raised_start = make_start(small_scene, load_recording(small_scene)["walk_start"][0] + [0, 0.1, 0, 0])
    simulator = make_simulator([raised_start], tilt=30)
    for action in (LOOK_UP, STOP, LOOK_DOWN, LOOK_DOWN):
        simulator.step(FIRST_SLOT, np.array([action]))
    assert simulator.states["pitch"][0] == pytest.approx(-math.pi / 6)
    assert simulator.states["position"][0] == pytest.approx(raised_start.position)
    simulator.step(FIRST_SLOT, np.array([LEFT]))
    assert simulator.states["position"][0, 1] == pytest.approx(raised_start.position[1] - 0.1, abs=1e-4)
    simulator.reset(FIRST_SLOT, [raised_start])
    assert simulator.states["pitch"][0] == 0


def test_waypoint_is_one_filtered_move_and_turn(make_simulator, small_scene):
    poses = load_recording(small_scene)["walk_start"]
    navmesh = NavMesh.load(small_scene.with_suffix(".navmesh"))
    waypoints = np.random.default_rng(0).uniform([0.25, 0], [4, 2 * math.pi], (len(poses), 2))
    simulator = make_simulator([make_start(small_scene, pose) for pose in poses])
    simulator.move_to_waypoints(np.arange(len(poses)), waypoints)
    yaws = poses[:, 3] + waypoints[:, 1]
    targets = poses[:, :3] - waypoints[:, :1] * np.column_stack([np.sin(yaws), 0 * yaws, np.cos(yaws)])
    assert simulator.states["position"] == pytest.approx(navmesh.snap(navmesh.step(poses[:, :3], targets)), abs=1e-4)
    assert np.exp(1j * simulator.states["yaw"]) == pytest.approx(np.exp(1j * yaws), abs=1e-5)
    assert simulator.states["collided"].any()


def test_frames_match_recordings_in_habitat_lab_formats(make_simulator, small_scene):
    frames = load_recording(small_scene, "frames")
    _, height, width = frames["depth_mm"].shape
    camera = Camera(width, height, float(frames["hfov"]))
    poses = frames["poses"]
    sensors = [
        Sensor(name=name, output=name, camera=camera, height=1, depth_range=DepthRange(0.5, 5))
        for name in ("rgb", "depth", "semantic")
    ]
    tilted_index = np.abs(poses[:, 4]).argmax()
    pose_indices = [tilted_index, *np.flatnonzero(poses[:, 4] == 0)[:2]]
    simulator = make_simulator(
        [make_start(small_scene, poses[k] - [0, 1, 0, 0, 0]) for k in pose_indices],
        sensors,
        tilt=abs(math.degrees(poses[tilted_index, 4])),
    )
    simulator.step(FIRST_SLOT, np.array([LOOK_UP if poses[tilted_index, 4] > 0 else LOOK_DOWN]))
    slots = np.arange(len(pose_indices))
    observed = simulator.observe(slots)
    simulator.step(slots, np.full(len(slots), FORWARD))
    assert list(simulator.observe(slots, sensors[1:2])) == ["depth"]
    assert [str(observed[sensor.name].dtype) for sensor in sensors] == ["uint8", "float32", "int32"]
    assert np.abs(observed["rgb"].astype(int) - frames["rgb"][pose_indices]).mean() < 1.5
    depth = (np.clip(frames["depth_mm"][pose_indices, ..., None] / 1000, 0.5, 5) - 0.5) / 4.5
    assert (np.abs(observed["depth"] - depth) < 1e-3).mean() > 0.999
    assert (observed["semantic"] == frames["semantic"][pose_indices, ..., None]).mean() > 0.999


def test_hm3d_frames_match_recordings(make_simulator, hm3d_like):
    frames = np.load(hm3d_like.parents[2] / "ScanHm3d.frames.npz")
    camera = Camera(224, 224, float(frames["hfov"]))
    meters = DepthRange(0, 100, normalize=False)
    outputs = ("rgb", "depth", "semantic")
    sensors = [Sensor(name=name, output=name, camera=camera, height=1, depth_range=meters) for name in outputs]
    level_indices = np.flatnonzero(frames["poses"][:, 4] == 0)
    starts = [make_start(hm3d_like, pose - [0, 1, 0, 0, 0]) for pose in frames["poses"][level_indices]]
    observed = make_simulator(starts, sensors).observe(np.arange(len(starts)))
    assert len(level_indices) >= 2
    for slot, index in enumerate(level_indices):
        squared_errors = np.sort(((observed["rgb"][slot] - frames["rgb"][index].astype(float)) ** 2).mean(-1), None)
        assert squared_errors[: int(0.995 * squared_errors.size)].mean() <= 255**2 / 10**4.5  # Trimmed PSNR of 45 dB.
        assert (np.abs(1000 * observed["depth"][slot, ..., 0] - frames["depth_mm"][index]) <= 2).mean() >= 0.999
        assert (observed["semantic"][slot, ..., 0] == frames["semantic"][index]).mean() >= 0.995


def observe_patches(make_simulator, scene, patch_count, outputs):
    """Return by output the central pixel of each patch of a `write_quad_ply` scene, seen from 2 m."""
    meters = DepthRange(0, 100, normalize=False)
    sensors = [Sensor(name=name, output=name, camera=Camera(9, 9, 2), height=0, depth_range=meters) for name in outputs]
    simulator = make_simulator([make_start(scene, (x, 0, 0)) for x in range(patch_count)], sensors)
    return {name: frames[:, 4, 4].squeeze() for name, frames in simulator.observe(np.arange(patch_count)).items()}


@pytest.mark.parametrize("format_name", ["glb", "ply"])
def test_hm3d_vertex_colors_give_ids(make_simulator, small_scene, tmp_path, format_name):
    write_vertex_color_semantics(tmp_path, format_name)
    shutil.copy(small_scene.with_suffix(".navmesh"), tmp_path / "X.basis.navmesh")
    assert observe_patches(make_simulator, tmp_path / "X.basis.glb", 4, ["semantic"])["semantic"].tolist() == [
        2,
        0,
        1,
        4,
    ]


@pytest.mark.parametrize("entry", ["mesh.ply", "habitat/mesh_semantic.ply", "habitat/replica_stage.stage_config.json"])
def test_replica_scene_is_upright_with_semantic_ids(make_simulator, small_scene, tmp_path, entry):
    room = tmp_path / "room_0"
    colors = [[200, 0, 0], [0, 200, 0]]
    write_quad_ply(room / "mesh.ply", colors)
    write_quad_ply(room / "habitat" / "mesh_semantic.ply", colors, object_ids=[7, 3])
    stage = {"render_asset": "../mesh.ply", "semantic_asset": "mesh_semantic.ply", "up": [0, 0, 1], "front": [0, 1, 0]}
    write_json(room / "habitat" / "replica_stage.stage_config.json", stage)
    shutil.copy(small_scene.with_suffix(".navmesh"), room / "habitat" / "mesh_semantic.navmesh")
    observed = observe_patches(make_simulator, room / entry, 2, ["rgb", "depth", "semantic"])
    assert observed["depth"] == pytest.approx([2, 2], abs=1e-3)
    assert observed["semantic"].tolist() == [7, 3]
    assert observed["rgb"].argmax(1).tolist() == [0, 1]


def test_panorama_cameras_match_left_turns(make_simulator, small_scene):
    task = PRESETS["r2r-ce"].with_camera(width=32, height=32).with_panorama()
    sensors = [sensor for sensor in task.sensors if sensor.output != "semantic"]
    simulator = make_simulator(
        [make_start(small_scene, load_recording(small_scene)["walk_start"][0])], sensors, turn=30
    )
    panorama = simulator.observe(FIRST_SLOT)
    assert len(panorama) == 24
    for view in range(1, 12):
        simulator.step(FIRST_SLOT, np.array([LEFT]))
        front_view = simulator.observe(FIRST_SLOT, sensors[:2])
        assert np.median(np.abs(front_view["depth"] - panorama[f"depth_{view}"])) < 1e-5
        assert np.abs(front_view["rgb"].astype(int) - panorama[f"rgb_{view}"]).mean() < 0.5


def test_stage_config_sets_up_axis_across_scene_switches(make_simulator, small_scene, tmp_path):
    rotated_scene = tmp_path / "my données" / small_scene.name
    rotated_scene.parent.mkdir()
    rotated_scene.symlink_to(small_scene)
    shutil.copy(small_scene.with_suffix(".navmesh"), rotated_scene.parent)
    rotated_scene.with_suffix(".stage_config.json").write_bytes(
        build_stage_config(rotated_scene, np.eye(3), rotated_scene.parent)
    )
    x, y, z, _ = load_recording(small_scene)["walk_start"][0]
    # The file's (x, -z, y) is the upright scene's (x, y, z), so looking along -x shows the same wall, turned.
    starts = [
        make_start(small_scene, (x, y + 1, z, math.pi / 2)),
        make_start(rotated_scene, (x, -z, y + 1, math.pi / 2)),
    ]
    simulator = make_simulator(starts[:1], [Sensor(name="depth", output="depth", camera=Camera(32, 32), height=0)])
    depth_frames = []
    for episode_start in starts * 2:
        simulator.reset(FIRST_SLOT, [episode_start])
        depth_frames.append(simulator.observe(FIRST_SLOT)["depth"][0, ..., 0])
    assert np.array_equal(depth_frames[:2], depth_frames[2:]) and depth_frames[0].std() > 0.01
    assert np.median(np.abs(np.rot90(depth_frames[0]) - depth_frames[1])) < 1e-5


def test_habitat_baker_is_used_when_selected(habitat_python, small_scene, tmp_path):
    scene = shutil.copy(small_scene, tmp_path / "house.glb")
    scene_cache = create_scene_cache(
        SimulatorConfig(bake="habitat", habitat_python=habitat_python), EmbodimentConfig(height=0.88, radius=0.18)
    )
    baked = scene_cache.get_navmesh(scene)
    shipped = NavMesh.load(small_scene.with_suffix(".r18h88.navmesh"))
    assert scene_cache.navmesh_origins[scene] == "habitat" and baked.settings == shipped.settings
    assert baked.area == pytest.approx(shipped.area, rel=0.005)


def test_mesh_without_material_is_visible(make_simulator, small_scene, tmp_path):
    trimesh.creation.box(bounds=[(-9, 2, -9), (9, 3, 9)]).export(tmp_path / "wall.glb")
    shutil.copy(small_scene.with_suffix(".navmesh"), tmp_path / "wall.navmesh")
    sensor = Sensor(name="rgb", output="rgb", camera=Camera(8, 8))
    assert (
        make_simulator([make_start(tmp_path / "wall.glb", (0, 0, 0))], [sensor]).observe(FIRST_SLOT)["rgb"].min() > 20
    )


def test_open_scene_is_unaffected_by_closing_others(make_simulator, small_scene, tmp_path):
    copies = [tmp_path / f"copy{index}.glb" for index in range(8)]
    for scene_copy in copies:
        scene_copy.symlink_to(small_scene)
        scene_copy.with_suffix(".navmesh").symlink_to(small_scene.with_suffix(".navmesh"))
    pose = load_recording(small_scene)["walk_start"][0]
    slots = np.arange(2)
    simulator = make_simulator(
        [make_start(small_scene, pose)] * 2, [Sensor(name="rgb", output="rgb", camera=Camera(32, 32))]
    )
    expected = simulator.observe(slots)["rgb"]
    for scene_copy in [*copies, copies[0]]:
        simulator.reset(FIRST_SLOT, [make_start(scene_copy, pose)])
        assert np.array_equal(simulator.observe(slots)["rgb"], expected)


@pytest.mark.parametrize("kind", ["roll", "equirectangular"])
def test_mounted_cameras_match_recordings(make_simulator, small_scene, data, kind):
    frames = np.load(data / f"sensors/scan_small.{kind}.npz")
    index = np.abs(frames["poses"][:, 4]).argmax()
    x, y, z, yaw, pitch = frames["poses"][index].tolist()
    _, height, width = frames["depth_mm"].shape
    is_pinhole = kind == "roll"
    camera = Camera(width, height, float(frames["hfov"])) if is_pinhole else Camera(width, height, projection=kind)
    mount = {
        "height": 1,
        "forward": 0.3,
        "left": 0.2,
        "yaw": math.degrees(yaw),
        "pitch": math.degrees(pitch),
        "roll": math.degrees(frames["roll"][index]) if is_pinhole else 0,
    }
    meters = DepthRange(0, 100, normalize=False)
    sensors = [Sensor(name=name, output=name, camera=camera, depth_range=meters, **mount) for name in ("rgb", "depth")]
    observed = make_simulator([make_start(small_scene, (x + 0.2, y - 1, z + 0.3))], sensors).observe(FIRST_SLOT)
    assert ((observed["rgb"][0] - frames["rgb"][index].astype(float)) ** 2).mean() <= 255**2 / 10**4.2  # 42 dB.
    assert (np.abs(1000 * observed["depth"][0, ..., 0] - frames["depth_mm"][index]) <= 2).mean() >= 0.999
