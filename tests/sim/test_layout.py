"""Up axes by file name and by config, and Replica's layout."""

import math

import numpy as np
import pytest
from builders import write_json

from wayfare.errors import InputError
from wayfare.sim import Scene
from wayfare.sim.scenes.layout import (
    Z_UP,
    build_stage_config,
    describe_semantic_frame,
    find_scene_files,
    get_scene_name,
)

Y_UP = np.eye(3)
Z_UP_ATTRIBUTES = {"up": [0, 0, 1], "front": [0, 1, 0]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gibson/Adrian.glb", Z_UP),
        ("X.basis.glb", Z_UP),
        ("X.gltf", Y_UP),
        ("X.obj", Y_UP),
        ("X.ply", Y_UP),
        ("own/mesh.ply", Y_UP),
        ("X_semantic.ply", Z_UP),
        ("replica_v1/room_0/mesh.ply", Z_UP),
        ("room_0/habitat/mesh_semantic.ply", Z_UP),
    ],
)
def test_up_axis_follows_the_file_name(tmp_path, name, expected):
    np.testing.assert_array_equal(find_scene_files(tmp_path / name).to_world, expected)


@pytest.mark.parametrize("name", ["X.glb", "X.ply", "X_semantic.ply"])
@pytest.mark.parametrize("to_world", [Y_UP, Z_UP, np.array([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]])])
def test_written_stage_config_reproduces_the_frame(tmp_path, name, to_world):
    config = tmp_path / "room.stage_config.json"
    config.write_bytes(build_stage_config(tmp_path / name, to_world, tmp_path))
    np.testing.assert_allclose(find_scene_files(config).to_world, to_world)


@pytest.mark.parametrize("semantic_asset", ["X_semantic.ply", "X.semantic.glb"])
def test_described_semantic_frame_equals_the_configured_one(tmp_path, semantic_asset):
    config = tmp_path / "X.stage_config.json"
    stage = {"render_asset": "X.glb", "semantic_asset": semantic_asset, **Z_UP_ATTRIBUTES}
    write_json(config, stage)
    np.testing.assert_array_equal(find_scene_files(config).semantic_to_world, Z_UP)
    semantic_frame = {"semantic_up": [0, 1, 0], "semantic_front": [1, 0, 0]}
    write_json(config, stage | semantic_frame)
    assert describe_semantic_frame(find_scene_files(config)) == semantic_frame


@pytest.mark.parametrize("entry", ["mesh.ply", "habitat/mesh_semantic.ply", "habitat/replica_stage.stage_config.json"])
def test_every_entry_point_of_a_replica_scene_finds_its_files(tmp_path, entry):
    assets = tmp_path / "room_0" / "habitat"
    write_json(assets / "replica_stage.stage_config.json", {"render_asset": "../mesh.ply", **Z_UP_ATTRIBUTES})
    quarter_turn_about_z = [0, 0, math.sqrt(0.5), math.sqrt(0.5)]
    box = {
        "abb": {"center": [1, 0, 0.5], "sizes": [2, 4, 1]},
        "orientation": {"translation": [0, 0, 0], "rotation": quarter_turn_about_z},
    }
    descriptor = {"classes": [{"id": 7, "name": "bed"}], "objects": [{"id": 2, "class_id": 7, "oriented_bbox": box}]}
    write_json(assets / "info_semantic.json", descriptor)

    scene = Scene.load(assets.parent / entry, mesh=False)
    assert scene.name == get_scene_name(f"data/scene_datasets/replica/room_0/{entry}") == "room_0"
    assert scene.files.navmesh.resolve() == assets / "mesh_semantic.navmesh"
    assert scene.files.semantic_mesh.resolve() == assets / "mesh_semantic.ply"
    np.testing.assert_array_equal(scene.files.to_world, Z_UP)
    np.testing.assert_array_equal(scene.files.semantic_to_world, Z_UP)
    assert [each.category for each in scene.house.objects] == ["", "", "bed"]
    np.testing.assert_allclose(scene.house.objects[2].bounds, [[-2, 0, -2], [2, 1, 0]], atol=1e-9)


def test_scene_instance_is_rejected_by_name(tmp_path):
    with pytest.raises(InputError, match=r"apt_0\.scene_instance\.json.*HSSD and ReplicaCAD"):
        Scene.load(tmp_path / "apt_0.scene_instance.json", mesh=False)
