"""Tests generated houses by reading their files."""

import collections
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest
import shapely
import trimesh

from wayfare.data.houses import SCENE_DATASET_CONFIG, write_house
from wayfare.data.houses.audit import audit_house, find_furniture_defects, find_reachability_defects
from wayfare.data.houses.materials import COLORS
from wayfare.errors import InputError
from wayfare.sim import Camera, NavMesh, NavMeshSettings, Scene, render
from wayfare.sim.bake import bake

SEEDS = range(6)
ROOM_WORDS = (
    *("living", "stair", "bathing", "storage", "study", "cooking", "sports"),
    *("corridor", "toliet", "dinning", "resting", "open area", "other"),
)


class HouseFiles(NamedTuple):
    directory: Path
    scene: Scene
    objects: list[dict]
    """In the order of their ids, each with its `key` added."""
    rooms: dict[str, list[dict]]

    def list_objects(self, category):
        return [item for item in self.scene.house.objects if item.raw_category == category]

    def sample_floor_points(self, count):
        navmesh = self.scene.navmesh
        return navmesh.sample(count, np.random.default_rng(0), int(navmesh.island_areas.argmax()))

    def sample_poses(self, count):
        rng = np.random.default_rng(1)
        camera_positions = self.sample_floor_points(count) + np.array([0, 1.25, 0])
        return np.column_stack([camera_positions, rng.uniform(-np.pi, np.pi, count), rng.uniform(-1, 1, count)])


@pytest.fixture(scope="module")
def houses(tmp_path_factory):
    written = []
    for seed in SEEDS:
        directory = tmp_path_factory.mktemp("houses") / "home"
        write_house(seed, "home", directory, directory / "summary")
        objects, rooms = (json.loads((directory / f"summary/{k}_dict.json").read_text()) for k in ("object", "region"))
        entries = [entry | {"key": key} for key, entry in objects.items()]
        written.append(HouseFiles(directory, Scene.load(directory / "home.glb", mesh=False), entries, rooms))
    return written


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_write_house_is_deterministic_across_processes(houses, tmp_path):
    code = (
        "import sys, pathlib; from wayfare.data.houses import write_house; "
        "out = pathlib.Path(sys.argv[1]); write_house(3, 'home', out, out / 'summary')"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert len(read_files(tmp_path)) == 6
    assert read_files(tmp_path) == read_files(houses[3].directory)


def test_houses_pass_audit(houses):
    for house in houses:
        assert audit_house(house.directory / "home.glb", house.directory / "summary") == []


@pytest.mark.parametrize(
    ("target", "fault"), [("wall", "passes through a wall"), ("bed", "through"), ("door frame", "stands in")]
)
def test_audit_detects_misplaced_sofa(houses, target, fault):
    house = houses[0].scene.house
    sofa = houses[0].list_objects("sofa")[0]
    obstacle = houses[0].list_objects(target)[0]
    center = np.array([obstacle.center[0], sofa.center[1], obstacle.center[2]])
    objects = list(house.objects)
    objects[sofa.index] = dataclasses.replace(sofa, center=center, region=obstacle.region)
    placements = {index: entry["unique_description"]["placement"] for index, entry in enumerate(houses[0].objects)}
    defects = find_furniture_defects(dataclasses.replace(house, objects=objects), placements)
    assert any(f"sofa {sofa.index}" in line and fault in line for line in defects)


@pytest.mark.parametrize(
    ("body", "fault"), [({"agent_radius": 0.6}, "cannot reach"), ({"agent_max_climb": 0.7}, "can climb")]
)
def test_audit_detects_invalid_navmesh(houses, body, fault):
    scene = houses[0].scene
    navmesh = NavMesh.from_bytes(bake(*scene.triangles(), NavMeshSettings(**body)))
    assert any(fault in line for line in find_reachability_defects(scene.house, navmesh))


def test_houses_vary(houses):
    assert {len(house.scene.house.levels) for house in houses} == {1, 2, 3}
    assert len({region.name for house in houses for region in house.scene.house.regions}) >= 12
    assert len({str(house.rooms) for house in houses}) == len(houses)
    loops = []
    for house in houses:
        # A plan with no loop has one fewer doorway or flight of stairs than it has rooms.
        loops.append(len(house.list_objects("door frame")) + len(house.list_objects("stairs")) - len(house.rooms) + 1)
        colors_by_category = collections.defaultdict(set)
        for entry in house.objects:
            colors_by_category[entry["category"]].add(entry["unique_description"]["color"])
        assert len(colors_by_category) >= 40
        assert sum(len(colors) > 1 for colors in colors_by_category.values()) >= 10
    assert min(loops) >= 0
    assert sum(count > 0 for count in loops) >= len(houses) / 2


def test_houses_support_long_routes(houses):
    for house in houses:
        starts, ends = house.sample_floor_points(400).reshape(2, -1, 3)
        lengths = house.scene.navmesh.distance(starts, ends)
        assert np.isfinite(lengths).all()
        assert ((lengths > 5) & (lengths < 20)).mean() > 0.4
        assert lengths.max() > 15


def test_furniture_arrangement_is_plausible(houses):
    def compute_facing_cosine(item, other):
        offset = (other.center - item.center)[::2]
        return item.axes[1, ::2] @ offset / np.linalg.norm(offset)

    for house in houses:
        for tv in house.list_objects("tv"):
            assert any(
                s.region == tv.region and min(compute_facing_cosine(tv, s), compute_facing_cosine(s, tv)) > 0.95
                for s in house.list_objects("sofa")
            )
        for stand in house.list_objects("nightstand"):
            assert any("/bed_" in key for key in house.objects[stand.index]["nearby_objects"])
        for chair in house.list_objects("chair"):
            if house.objects[chair.index]["unique_description"]["placement"] == "at the table":
                assert any(
                    t.region == chair.region and compute_facing_cosine(chair, t) > 0.7
                    for t in house.list_objects("table")
                )


def test_summary_matches_house_file(houses):
    for house in houses:
        assert house.scene.house.objects[0].raw_category == "floor"
        keys = {entry["key"] for entry in house.objects}
        categories = collections.defaultdict(set)
        for item, entry in zip(house.scene.house.objects, house.objects, strict=True):
            (room,) = house.rooms[entry["scope"]]
            assert entry["key"] == f"{entry['scope']}/{item.raw_category.replace(' ', '_')}_{item.index}"
            assert (entry["category"], entry["room"], room["id"]) == (item.raw_category, room["label"], item.region)
            assert room["label"].removesuffix(" region") in ROOM_WORDS
            assert room["name"]
            np.testing.assert_allclose([entry["min_points"], entry["max_points"]], item.bounds, atol=2e-3)
            x, _, z = entry["position"]
            assert shapely.Polygon(room["poly"]).distance(shapely.Point(x, -z)) < 1e-3
            assert shapely.Polygon(room["enlarge_poly"]).contains(shapely.Polygon(room["poly"]))
            assert len(entry["unique_description"]) == 6
            assert all(entry["unique_description"].values())
            assert entry["unique_description"]["color"] in COLORS
            assert set(entry["nearby_objects"]) <= keys - {entry["key"]}
            categories[entry["scope"]].add(entry["category"])
        assert all(categories[scope] >= {"floor", "ceiling", "wall"} for scope in house.rooms)


def test_pixels_unproject_into_object_boxes(houses):
    """The mesh is closed, and depth, semantic ids and boxes share one coordinate frame."""
    camera = Camera(width=48, height=48, hfov=90)
    across = (np.arange(48) + 0.5) / 24 - 1
    for house in houses[:3]:
        poses = house.sample_poses(150)
        frames = render(house.scene, camera, poses, outputs=("depth", "semantic"))
        assert (frames.depth > 0).all()
        yaw, pitch = poses[:, 3:].T[..., None, None]
        right = across
        up = -across[:, None]
        rise = up * np.cos(pitch) + np.sin(pitch)
        ahead = np.cos(pitch) - up * np.sin(pitch)
        x = right * np.cos(yaw) - ahead * np.sin(yaw)
        z = -right * np.sin(yaw) - ahead * np.cos(yaw)
        points = poses[:, None, None, :3] + np.stack(np.broadcast_arrays(x, rise, z), -1) * frames.depth[..., None]
        boxes = np.array([item.bounds for item in house.scene.house.objects])[frames.semantic]
        assert ((points > boxes[..., 0, :] - 0.01) & (points < boxes[..., 1, :] + 0.01)).all(-1).mean() > 0.9999


def test_color_annotations_match_rendered_hues(houses):
    def compute_hue(rgb):
        return cv2.cvtColor(np.float32(rgb).reshape(-1, 1, 3), cv2.COLOR_RGB2HSV)[:, 0, 0]

    matches = []
    for house in houses[:3]:
        frames = render(
            house.scene, Camera(width=64, height=64, hfov=90), house.sample_poses(200), outputs=("rgb", "semantic")
        )
        for index, entry in enumerate(house.objects):
            color = entry["unique_description"]["color"]
            if color in ("red", "yellow", "green", "blue", "purple"):
                pixels = frames.rgb[frames.semantic == index]
                if len(pixels) > 200:
                    hue_difference = np.abs((compute_hue(pixels) - compute_hue(COLORS[color]) + 180) % 360 - 180)
                    matches.append((hue_difference < 35).mean() > 0.35)
    assert len(matches) > 50
    assert np.mean(matches) > 0.95


def test_beds_shadow_floor(houses):
    ratios = []
    for house in houses[:3]:
        for bed in house.list_objects("bed"):
            (floor,) = (item for item in house.list_objects("floor") if item.region == bed.region)
            ground = house.scene.house.regions[bed.region].bounds[0, 1] + 0.05
            positions = (bed.center - 0.6 * bed.axes[1], *house.sample_floor_points(2000))
            poses = [(x, ground, z, 0, -np.pi / 2) for x, _, z in positions]
            frames = render(house.scene, Camera(width=4, height=4, hfov=90), poses, outputs=("rgb", "semantic"))
            on_floor = (frames.semantic == floor.index).all((1, 2))
            assert on_floor[0]
            ratios.append(frames.rgb[0].mean() / frames.rgb[on_floor].mean())
    assert max(ratios) < 0.6


def test_meshes_load_in_trimesh_and_are_small(houses):
    for house in houses:
        render_mesh = trimesh.load_mesh(house.directory / "home.glb", process=False, skip_materials=True)
        semantic_mesh = trimesh.load_mesh(house.directory / "home_semantic.ply", process=False)
        assert len(render_mesh.faces) == len(semantic_mesh.faces) < 100_000
        np.testing.assert_allclose(render_mesh.bounds, semantic_mesh.bounds, atol=1e-3)
        assert sum(map(len, read_files(house.directory).values())) < 5 << 20


def test_dataset_config_resolves_same_files(houses):
    house = houses[0]
    config = house.directory.parent / "houses.scene_dataset_config.json"
    config.write_text(json.dumps(SCENE_DATASET_CONFIG))
    configured = Scene.load(house.directory / "home.glb", dataset_config=config)
    camera = Camera(width=32, height=32, hfov=90)
    outputs = ("rgb", "semantic")
    actual, expected = (
        render(scene, camera, house.sample_poses(4), outputs=outputs) for scene in (house.scene, configured)
    )
    np.testing.assert_array_equal(actual.rgb, expected.rgb)
    np.testing.assert_array_equal(actual.semantic, expected.semantic)


def test_write_error_names_path(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match=r"taken.*cannot be written"):
        write_house(0, "home", tmp_path / "taken", tmp_path)
