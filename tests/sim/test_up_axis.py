"""The up axis of a user's mesh: from the geometry where that is clear, and otherwise from the user."""

import re

import numpy as np
import pytest
import trimesh
from builders import SMALL_SCENE_PATH, write_json
from mesh_builders import build_room

from wayfare.cli import main
from wayfare.errors import InputError
from wayfare.sim import Scene
from wayfare.sim.bake.diagnosis import check_mesh
from wayfare.sim.bake.up_axis import decide_orientation, detect_up_axis
from wayfare.sim.scenes.layout import Z_UP

# Each takes Y-up points, as rows, to a file's frame.
TO_FILE = {"y": np.eye(3), "z": Z_UP, "x": np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])}


def detect_in_frame(mesh, axis):
    return detect_up_axis(*check_mesh(mesh.vertices @ TO_FILE[axis], mesh.faces, "the mesh"))


@pytest.mark.parametrize("axis", TO_FILE)
def test_house_and_a_wide_room_show_their_axis(data, axis):
    house = trimesh.Trimesh(*Scene.load(data / f"{SMALL_SCENE_PATH}.glb", mesh=False).triangles(), process=False)
    assert detect_in_frame(house, axis) == axis
    assert detect_in_frame(build_room(5, 2.6, 6), axis) == axis


@pytest.mark.parametrize("seed", range(40))
def test_wall_of_a_furnished_room_is_never_taken_for_its_floor(seed):
    rng = np.random.default_rng(seed)
    width, depth = rng.uniform(1.2, 8, 2)
    room = build_room(width, rng.uniform(2.2, 3.4), depth)
    if rng.random() < 0.3:
        room.update_faces(room.triangles[..., 1].min(axis=1) < 1)
    parts = [room]
    for _ in range(rng.integers(5)):
        size = rng.uniform(0.4, 1, 3) * (min(width, 2), 2, min(depth, 2))
        x, z = rng.uniform(-0.5, 0.5, 2) * (width - size[0], depth - size[2])
        parts.append(trimesh.creation.box(size).apply_translation([x, size[1] / 2, z]))
    for axis in "yz":
        assert detect_in_frame(trimesh.util.concatenate(parts), axis) in (axis, None)


def test_upside_down_room_with_no_ceiling_has_no_clear_axis():
    room = build_room(5, 2.6, 3)
    room.update_faces(room.triangles[..., 1].min(axis=1) < 1)
    assert detect_up_axis(*check_mesh(room.vertices * (1, -1, -1), room.faces, "the mesh")) is None


def test_ambiguous_mesh_needs_the_option_or_a_config(tmp_path):
    path = tmp_path / "room.glb"
    build_room(3, 2.8, 3).export(path)
    with pytest.raises(InputError, match=r"room\.glb.*Give --up y or --up z"):
        decide_orientation(path, None)
    assert decide_orientation(path, "y").describe_axis() == "up axis y, from --up"
    write_json(tmp_path / "room.stage_config.json", {"up": [0, 0, 1], "front": [0, 1, 0]})
    assert decide_orientation(path, None).describe_axis() == "up axis z, from room.stage_config.json"


def test_geometry_overrules_the_option_but_not_a_config(tmp_path):
    path = tmp_path / "room.glb"
    build_room(5, 2.6, 6).export(path)
    with pytest.raises(InputError, match=r"on its side with --up z.*Give --up y"):
        decide_orientation(path, "z")
    stages = {"paths": {".glb": ["*.glb"]}, "default_attributes": {"up": [0, 0, 1], "front": [0, 1, 0]}}
    write_json(tmp_path / "rooms.scene_dataset_config.json", {"stages": stages})
    np.testing.assert_array_equal(decide_orientation(path, None).files.to_world, Z_UP)


def test_mesh_in_millimeters_is_rejected_for_its_unit(tmp_path):
    build_room(5000, 2600, 6000).export(tmp_path / "room.glb")
    with pytest.raises(InputError, match="millimeters"):
        decide_orientation(tmp_path / "room.glb", None)


@pytest.mark.parametrize("options", [[], ["--out", "~/elsewhere/room.navmesh"]])
def test_bake_prints_the_axis_and_later_commands_use_it(tmp_path, monkeypatch, capsys, options):
    monkeypatch.setenv("HOME", str(tmp_path))
    build_room(5, 2.6, 6).export(tmp_path / "room.glb")
    main(["bake", "~/room.glb", *options])
    output = capsys.readouterr().out
    assert "up axis y, from its geometry" in output
    assert float(re.search(r"([.\d]+) m²", output)[1]) == pytest.approx(4.8 * 5.8, rel=0.05)
    vertices, _ = Scene.load(tmp_path / "room.glb", mesh=False).triangles()
    np.testing.assert_allclose(np.ptp(vertices, axis=0), (5, 2.6, 6), atol=1e-5)
    assert (tmp_path / "elsewhere/room.navmesh").is_file() == bool(options)
