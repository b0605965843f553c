"""Scene files and configs, the preprocessing cache and the scene cache."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
import trimesh
from builders import SMALL_SCENE_PATH, build_glb, encode_png, write_json

from wayfare.errors import InputError
from wayfare.sim import Camera, Scene, render
from wayfare.sim.scene_cache import MAX_IDLE_SCENES, SceneCache
from wayfare.sim.scenes.house import read_house
from wayfare.sim.scenes.layout import Z_UP
from wayfare.sim.simulator import EmbodimentConfig

TRIANGLE = np.array([[[0, 0, -2], [1, 0, -2], [0, 1, -2]]], float)


def load_triangles(path, **options):
    vertices, faces = Scene.load(path, mesh=False, **options).triangles()
    return vertices[faces]


def test_node_transforms_match_trimesh(tmp_path):
    rng = np.random.default_rng(0)
    scene = trimesh.Scene()
    parent = None
    for name in "abc":
        pose = trimesh.transformations.compose_matrix(rng.uniform(0.5, 2, 3), None, *rng.normal(size=(2, 3)))
        parent = scene.add_geometry(trimesh.creation.box(), name, parent_node_name=parent, transform=pose)
    scene.export(tmp_path / "boxes.glb")
    expected = scene.to_mesh().triangles @ Z_UP.T
    np.testing.assert_allclose(
        np.sort(load_triangles(tmp_path / "boxes.glb"), axis=0), np.sort(expected, axis=0), atol=1e-4
    )

    quaternion = trimesh.transformations.random_quaternion(rng.random(3))
    node = {"rotation": np.roll(quaternion, -1).tolist(), "scale": [1, 2, 3], "translation": [4, 5, 6]}
    (tmp_path / "one.glb").write_bytes(build_glb(TRIANGLE, node=node))
    expected = trimesh.load_scene(tmp_path / "one.glb").to_mesh().triangles @ Z_UP.T
    np.testing.assert_allclose(load_triangles(tmp_path / "one.glb"), expected, atol=1e-5)


def test_configs_select_up_axis_and_sibling_files(tmp_path):
    (tmp_path / "scans").mkdir()
    path = tmp_path / "scans/X.basis.glb"
    path.write_bytes(build_glb(TRIANGLE))
    np.testing.assert_allclose(load_triangles(path), TRIANGLE)
    assert Scene.load(path).files.navmesh.name == "X.basis.navmesh"

    # Default attributes switch off the guess that a .glb is Z-up.
    defaults = {"nav_asset": "%%CONFIG_NAME_AS_ASSET_FILENAME%%.other"}
    config = tmp_path / "d.scene_dataset_config.json"
    write_json(config, {"stages": {"paths": {".glb": ["elsewhere/*.glb"]}, "default_attributes": defaults}})
    np.testing.assert_allclose(load_triangles(path), TRIANGLE)
    np.testing.assert_allclose(load_triangles(path, dataset_config=config), TRIANGLE @ Z_UP)
    write_json(config, {"stages": {"paths": {".glb": ["*/*.glb"]}, "default_attributes": defaults}})
    np.testing.assert_allclose(load_triangles(path), TRIANGLE @ Z_UP)
    assert Scene.load(path).files.navmesh.name == "X.other"

    stage = tmp_path / "room.stage_config.json"
    write_json(stage, {"render_asset": "scans/X.basis.glb", "up": [0, 0, 1], "front": [0, 1, 0]})
    np.testing.assert_allclose(load_triangles(stage), TRIANGLE)
    write_json(stage, {"render_asset": "scans/X.basis.glb", "up": [0, 0, 1]})
    with pytest.raises(InputError, match=r"room.stage_config.json: `up`"):
        Scene.load(stage)


def test_object_pixels_lie_within_bounding_box(data):
    scene = Scene.load(data / f"{SMALL_SCENE_PATH}.glb")
    pose = np.load(data / f"{SMALL_SCENE_PATH}.frames.npz")["poses"][0] * [1, 1, 1, 0, 0]
    frames = render(scene, Camera(64, 64), [pose], outputs=("depth", "semantic"))
    row, column = (np.mgrid[:64, :64] - 31.5) / 32
    points = pose[:3] + frames.depth[0, ..., None] * np.stack([column, -row, -np.ones_like(row)], -1)
    bounds = np.array([scene_object.bounds for scene_object in scene.house.objects])[frames.semantic[0]]
    inside = ((points > bounds[..., 0, :] - 0.02) & (points < bounds[..., 1, :] + 0.02)).all(-1)
    assert inside[frames.depth[0] > 0].all()
    assert (len(scene.house.levels), scene.house.regions[0].name, scene.house.objects[0].category) == (
        2,
        "hallway",
        "floor",
    )


def test_read_real_house_file(real_data):
    house = read_house(real_data / "scene_datasets/mp3d/17DRP5sb8fy/17DRP5sb8fy.house")
    assert (len(house.levels), len(house.regions), len(house.objects)) == (1, 10, 187)
    beds = [scene_object for scene_object in house.objects if scene_object.category == "bed"]
    assert {house.regions[bed.region].name for bed in beds} == {"bedroom"}


def test_house_file_accepts_crlf_and_bom_and_rejects_truncation(data, tmp_path):
    text = (data / f"{SMALL_SCENE_PATH}.house").read_text()
    path = tmp_path / "a.house"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert len(read_house(path).objects) == 76
    for length in np.random.default_rng(0).integers(len(text) - 200, size=30):
        path.write_text(text[:length])
        with pytest.raises(InputError, match=r"a\.house"):
            read_house(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (build_glb(TRIANGLE)[:-10], "truncated"),
        (b"", "not a binary glTF"),
        (encode_png(np.zeros((4, 4, 3))), "not a binary glTF"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (build_glb(TRIANGLE, extensionsRequired=["EXT_meshopt_compression"]), "meshopt"),
        (build_glb(TRIANGLE, np.zeros((3, 2)), image=b"sB" + bytes(80)), "texture"),
        (build_glb(TRIANGLE * np.nan), "not finite"),
        (build_glb(TRIANGLE, node={"children": [0]}), "two parents"),
        (build_glb(TRIANGLE, scenes=[{"nodes": []}]), "0 triangles"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_mesh_error_names_file(tmp_path, content, message):
    (tmp_path / "bad.glb").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.glb.*{message}"):
        render(Scene.load(tmp_path / "bad.glb"), Camera(4, 4), np.zeros((1, 5)))


def test_corrupted_mesh_is_rejected_or_safe_to_render(tmp_path):
    rng = np.random.default_rng(0)
    original = build_glb(
        rng.normal(size=(20, 3, 3)), rng.normal(size=(60, 2)), image=encode_png(rng.integers(256, size=(5, 7, 3)))
    )
    rendered_count = 0
    for _ in range(300):
        content = np.frombuffer(original, np.uint8).copy()
        content[rng.integers(len(content), size=2)] = rng.choice([*b"0123456789-", 0x7F, 0xFF], 2)
        (tmp_path / "a.glb").write_bytes(content.tobytes())
        try:
            if render(Scene.load(tmp_path / "a.glb"), Camera(16, 16), np.zeros((1, 5))).depth.any():
                rendered_count += 1
        except InputError as error:
            assert "a.glb" in str(error)
    assert 50 < rendered_count < 280


def test_cache_is_content_addressed_self_repairing_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("WAYFARE_CACHE", str(tmp_path / "cache"))

    def render_max_depth(name, scale):
        (tmp_path / name).write_bytes(build_glb(TRIANGLE * scale))
        return render(Scene.load(tmp_path / name), Camera(16, 16), np.zeros((1, 5)), outputs=["depth"]).depth.max()

    def list_entries():
        return list(tmp_path.glob("cache/scenes/*/clusters.npy"))

    assert (render_max_depth("a.glb", 1), render_max_depth("copy.glb", 1), len(list_entries())) == (2, 2, 1)
    list_entries()[0].write_bytes(list_entries()[0].read_bytes()[:200])
    assert (render_max_depth("a.glb", 1), render_max_depth("a.glb", 2), len(list_entries())) == (2, 4, 2)
    monkeypatch.setenv("WAYFARE_CACHE_GB", "1e-9")
    assert (render_max_depth("a.glb", 4), len(list_entries())) == (8, 1)


def test_processes_share_cold_cache(data, tmp_path, monkeypatch):
    monkeypatch.setenv("WAYFARE_CACHE", str(tmp_path))
    program = (
        "import sys; from wayfare.sim import Scene; print(Scene.load(sys.argv[1]).render_mesh.arrays['texels'].sum())"
    )
    command = [sys.executable, "-c", program, data / f"{SMALL_SCENE_PATH}.glb"]
    outputs = [
        process.communicate()[0] for process in [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    ]
    assert int(outputs[0]) == int(outputs[1]) > 0
    # One entry has the geometry, and one the textures.
    assert len([entry for entry in (tmp_path / "scenes").iterdir() if entry.is_dir()]) == 2


def test_scene_cache_keeps_referenced_scenes_and_evicts_idle_ones(tmp_path):
    scene_cache = SceneCache(EmbodimentConfig())
    retained_scene = scene_cache.get_scene(tmp_path / "held.glb")
    references = [weakref.ref(scene_cache.get_scene(tmp_path / f"{index}.glb")) for index in range(20)]
    gc.collect()
    assert sum(reference() is not None for reference in references) == MAX_IDLE_SCENES
    assert scene_cache.get_scene(tmp_path / "held.glb") is retained_scene


def test_navmesh_matches_embodiment(data):
    path = data / f"{SMALL_SCENE_PATH}.glb"
    for height, radius, origin in (1.5, 0.1, "file"), (0.88, 0.18, "file"), (1.0, 0.3, "wayfare"):
        scene_cache = SceneCache(EmbodimentConfig(height=height, radius=radius))
        settings = scene_cache.get_navmesh(path).settings
        assert (settings.agent_height, settings.agent_radius, scene_cache.navmesh_origins[path]) == (
            height,
            radius,
            origin,
        )
