"""HM3D's layout and semantics, against habitat-sim's recordings of hm3d_like."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from builders import write_json
from scene_fixtures import assemble_hm3d_like, write_vertex_color_semantics

from wayfare.cli import main
from wayfare.errors import InputError
from wayfare.language.scene_facts import SceneFacts
from wayfare.sim import Camera, Scene, render
from wayfare.sim.habitat.stage_config import write_stage_config
from wayfare.sim.scenes.hm3d_annotations import format_annotations, read_annotations
from wayfare.sim.scenes.house import read_house
from wayfare.sim.scenes.layout import find_scene_files

HEADER = "HM3D Semantic Annotations\n"
CONFIG_NAME = "hm3d_annotated_basis.scene_dataset_config.json"
REAL_SCAN = "scene_datasets/hm3d/val/00800-TEEsavR23oF/TEEsavR23oF"


def render_row_of_ids(mesh_path, xs):
    poses = [[x, 0, 0, 0, 0] for x in xs]
    frames = render(Scene.load(mesh_path, mesh=False), Camera(9, 9, 2), poses, outputs=["semantic"])
    return frames.semantic[:, 4, 4].tolist()


def test_objects_and_regions_equal_habitats(hm3d_like):
    expected = json.loads((hm3d_like.parents[2] / "ScanHm3d.semantic_scene.json").read_text())
    house = Scene.load(hm3d_like, mesh=False).house
    for actual, recorded in zip(house.objects, expected["objects"], strict=True):
        assert (actual.index, actual.raw_category) == (recorded["semantic_id"], recorded["category"])
        assert f"_{actual.region}" == recorded["region"]
        np.testing.assert_allclose(actual.center, recorded["obb"]["center"], atol=1e-5)
        np.testing.assert_allclose(2 * actual.half_extents, recorded["obb"]["sizes"], atol=1e-5)
    assert [f"_{region.index}" for region in house.regions] == [region["id"] for region in expected["regions"][1:]]

    facts = SceneFacts.from_house(house)
    assert house.objects[96].category == "lamp"
    assert "96" not in facts.objects
    for each in facts.objects.values():
        assert each.room.heights[0] <= each.bounds[0, 1] <= each.bounds[1, 1] <= each.room.heights[1]


@pytest.mark.parametrize("has_config", [True, False])
def test_texture_ids_equal_habitats(tmp_path, has_config):
    mesh_path = assemble_hm3d_like(tmp_path)
    if not has_config:
        (tmp_path / CONFIG_NAME).unlink()
    recorded = np.load(tmp_path / "ScanHm3d.frames.npz")
    camera = Camera(224, 224, float(recorded["hfov"]))
    ids = render(Scene.load(mesh_path, mesh=False), camera, recorded["poses"], outputs=["semantic"]).semantic
    assert (ids == recorded["semantic"]).mean((1, 2)).min() >= 0.995
    assert 97 in ids


@pytest.mark.parametrize("format_name", ["glb", "ply"])
def test_vertex_colors_give_ids_and_follow_the_descriptor(tmp_path, format_name):
    xs = [0, 1, 2, 3]
    descriptor = write_vertex_color_semantics(tmp_path, format_name)
    # Habitat gives the first vertex of the unlisted color id 3, and the later ones id 4.
    assert render_row_of_ids(tmp_path / "X.basis.glb", xs) == [2, 0, 1, 4]
    objects = Scene.load(tmp_path / "X.basis.glb", mesh=False).house.objects
    assert [each.category for each in objects] == ["Unknown", "sofa", "chair"]
    np.testing.assert_allclose(objects[1].bounds, [[1.8, -0.2, -2], [2.2, 0.2, -2]], atol=1e-6)

    descriptor.write_text(HEADER + '1,804020,"bed",0\n7,FF00FF,"tv",0\n8,01FE10,"wall",0\n')
    assert render_row_of_ids(tmp_path / "X.basis.glb", xs) == [1, 0, 8, 7]
    descriptor.unlink()
    with pytest.raises(InputError, match="semantic"):
        render_row_of_ids(tmp_path / "X.basis.glb", xs)


def test_agent_with_true_perception_finds_a_goal_by_its_hm3d_label(tmp_path):
    mesh_path = assemble_hm3d_like(tmp_path / "scene_datasets" / "hm3d")
    descriptor = mesh_path.with_name("ScanHm3d.semantic.txt")
    descriptor.write_text(descriptor.read_text().replace('"sofa"', '"couch"'))
    scene = Scene.load(mesh_path, mesh=False)
    sofas = [each for each in scene.house.objects if each.raw_category == "couch"]
    points = scene.navmesh.sample(20_000, np.random.default_rng(0))
    goals = []
    for sofa in sofas:
        gaps = np.linalg.norm(points - points.clip(*sofa.bounds), axis=1)
        view_points = [{"agent_state": {"position": point}} for point in points[gaps < 1].tolist()]
        goals.append({"position": sofa.center.tolist(), "object_id": sofa.index, "view_points": view_points})
    room = scene.house.regions[sofas[-1].region].bounds
    is_in_room = ((points > room[0] + [0.5, -0.3, 0.5]) & (points < room[1] - [0.5, 2, 0.5])).all(1)
    episode = {
        "episode_id": "0",
        "scene_id": "hm3d/val/00000-ScanHm3d/ScanHm3d.basis.glb",
        "start_position": points[is_in_room][gaps[is_in_room].argmax()].tolist(),
        "start_rotation": [0, 0, 0, 1],
        "object_category": "sofa",
        "goals": [],
    }
    content = {
        "episodes": [episode],
        "goals_by_category": {"ScanHm3d.basis.glb_sofa": goals},
        "category_to_task_category_id": {"sofa": 5},
    }
    write_json(tmp_path / "datasets/objectnav/hm3d/v1/val/val.json.gz", content)
    arguments = ["--task", "objectnav", "--split", "val", "--agent", "vlfm", "--perception", "truth"]
    main(["eval", *arguments, "--data", str(tmp_path), "--out", str(tmp_path / "run")])
    metrics = json.loads((tmp_path / "run" / "result.json").read_text())["metrics"]
    assert metrics["sr"] == 1
    assert metrics["path_length"] > 0.5


def test_uncompressed_mesh_substitutes_for_a_missing_basis_mesh(tmp_path):
    basis_path = assemble_hm3d_like(tmp_path)
    uncompressed_path = basis_path.with_name("ScanHm3d.glb")
    uncompressed_path.write_bytes(basis_path.read_bytes())
    expected = find_scene_files(basis_path)
    assert expected.mesh == basis_path
    basis_path.unlink()
    files = find_scene_files(basis_path)
    assert files.mesh == uncompressed_path
    assert (files.navmesh.name, files.dataset_config.name) == ("ScanHm3d.basis.navmesh", CONFIG_NAME)
    assert (files.house, files.semantic_mesh) == (expected.house, expected.semantic_mesh)


def test_habitat_is_given_the_stage_frame_and_the_texture_flag(tmp_path):
    mesh_path = assemble_hm3d_like(tmp_path / "hm3d")

    def read_stage_config():
        config_path = write_stage_config(find_scene_files(mesh_path), tmp_path, has_semantic_sensor=True)
        return json.loads(Path(config_path).read_text())

    stage = read_stage_config()
    assert stage["semantic_up"] == stage["up"] == [0, 0, 1]
    assert stage["semantic_front"] == stage["front"] == [0, 1, 0]
    assert stage["has_semantic_textures"] is True
    original = mesh_path.with_name("ScanHm3d.semantic.txt")
    assert (tmp_path / stage["semantic_descriptor_filename"]).read_text() == original.read_text()

    config = json.loads((tmp_path / "hm3d" / CONFIG_NAME).read_text())
    del config["stages"]["default_attributes"]["has_semantic_textures"]
    write_json(tmp_path / "hm3d" / CONFIG_NAME, config)
    assert read_stage_config()["has_semantic_textures"] is False


def test_descriptor_saved_on_windows_or_by_a_spreadsheet_reads_the_same(hm3d_like, tmp_path):
    original = hm3d_like.with_name("ScanHm3d.semantic.txt")
    text = original.read_text().replace('"wall"', "wall").replace("\n", "\r\n") + "\r\n"
    (tmp_path / "X.semantic.txt").write_bytes(text.encode("utf-8-sig"))
    assert read_annotations(tmp_path / "X.semantic.txt") == read_annotations(original)


@pytest.mark.parametrize(
    "line", ['1,FF0000,"wall"', '99999999999,FF0000,"wall",0', '1,GG0000,"a",0', '1,1000000,"a",0', '1,0,"a",70000']
)
def test_invalid_descriptor_line_is_named(tmp_path, line):
    (tmp_path / "X.semantic.txt").write_text(HEADER + line)
    with pytest.raises(InputError, match=r"X\.semantic\.txt, line 2"):
        read_house(tmp_path / "X.semantic.txt")


def test_fuzzed_descriptor_is_rejected_or_is_read(hm3d_like, tmp_path):
    original = np.frombuffer(hm3d_like.with_name("ScanHm3d.semantic.txt").read_bytes(), np.uint8)
    generator = np.random.default_rng(0)
    path = tmp_path / "X.semantic.txt"
    refusal_count = 0
    for _ in range(100):
        content = original.copy()
        content[generator.integers(len(content), size=2)] = generator.choice([*b'0123456789-,"\n\0\xff'], 2)
        path.write_bytes(content.tobytes())
        try:
            objects = read_house(path).objects
        except InputError:
            refusal_count += 1
        else:
            assert [each.index for each in objects] == list(range(len(objects)))
    assert 0 < refusal_count < 100


def test_real_descriptor_gives_the_goal_categories_of_the_real_episodes(real_data):
    path = real_data / f"{REAL_SCAN}.semantic.txt"
    objects = read_house(path).objects
    assert len(objects) == 1 + 660
    assert format_annotations(read_annotations(path)).split() == path.read_text().split()
    episodes = real_data / "datasets/objectnav/hm3d/v2/val_mini/content/TEEsavR23oF.json.gz"
    goal_lists = json.loads(gzip.decompress(episodes.read_bytes()))["goals_by_category"].values()
    goals = [goal for goal_list in goal_lists for goal in goal_list]
    assert [objects[goal["object_id"]].category for goal in goals] == [goal["object_category"] for goal in goals]
