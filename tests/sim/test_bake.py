"""The baker, against Habitat's own navmeshes and on seeded meshes whose answers are known."""

import dataclasses
import functools
import gzip
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import shapely
import trimesh

from wayfare.errors import InputError
from wayfare.sim import NavMesh
from wayfare.sim.bake import bake
from wayfare.sim.navmesh.format import NavMeshSettings, parse_navmesh

DATA = Path(__file__).parents[1] / "data"
HOUSES = Path("scene_datasets/mp3d")
EPISODES = DATA / "datasets/R2R_VLNCE_v1-3_preprocessed/val_unseen"


@functools.cache
def read_house(path):
    mesh = trimesh.load(path, process=False, skip_materials=True).to_geometry()
    return np.float32(mesh.vertices[:, [0, 2, 1]] * [1, 1, -1]), np.asarray(mesh.faces)


@pytest.fixture
def small_house():
    return read_house(DATA / HOUSES / "scan_small/scan_small.glb")


@pytest.fixture(params=["scan_small", "scan_large"])
def house(request):
    name = request.param
    data = DATA if name == "scan_small" else request.getfixturevalue("bench_data")
    return name, read_house(data / HOUSES / name / f"{name}.glb")


def make_box(size, center, yaw=0.0, roll=0.0):
    transform = trimesh.transformations.euler_matrix(0, yaw, roll, "rxyz")
    transform[:3, 3] = center
    return trimesh.creation.box(size, transform)


def make_slab(width, depth, top=0.0, position=(0, 0)):
    return make_box((width, 0.1, depth), (position[0], top - 0.05, position[1]))


def make_room(size):
    shell = make_box(size, (0, size[1] / 2, 0))
    shell.invert()
    return shell


def merge_meshes(*parts):
    mesh = trimesh.util.concatenate(parts)
    return np.float32(mesh.vertices), np.asarray(mesh.faces)


def bake_navmesh(mesh, **settings):
    return NavMesh.from_bytes(bake(*mesh, NavMeshSettings(**settings)))


def make_terrain(heights, spacing):
    rows, columns = heights.shape
    z, x = np.mgrid[:rows, :columns] * spacing
    index = np.arange(heights.size).reshape(heights.shape)
    a = index[:-1, :-1]
    b = index[1:, :-1]
    c = index[1:, 1:]
    d = index[:-1, 1:]
    faces = np.concatenate([np.stack(corners, -1).reshape(-1, 3) for corners in ((a, b, c), (a, c, d))])
    return trimesh.Trimesh(np.stack([x, heights, z], -1).reshape(-1, 3), faces, process=False)


def make_cluttered_scene(seed):
    """Return rough terrain with holes, ramps, platforms and boxes, and randomized settings."""
    rng = np.random.default_rng(seed)
    z, x = np.mgrid[:30, :30] * 0.2
    hills = rng.choice([0, 0.4]) * np.sin(x * rng.uniform(0.3, 1.2)) * np.cos(z * rng.uniform(0.3, 1.2))
    ground = make_terrain(hills + rng.normal(0, rng.choice([0, 0.01, 0.03]), x.shape), 0.2)
    ground.update_faces(rng.random(len(ground.faces)) > rng.choice([0, 0.02]))
    obstacles = [
        make_box(rng.uniform(0.02, [1.2, 1.0, 1.2]), rng.uniform(0, [6, 0.3, 6]), rng.uniform(0, 3)) for _ in range(8)
    ] + [
        make_box((4, 0.1, 1.3), rng.uniform(0, [6, 2.5, 6]), rng.choice([0, rng.uniform(0, 3)]), rng.uniform(0, 0.6))
        for _ in range(3)
    ]
    settings = NavMeshSettings(
        cell_size=rng.choice([0.05, 0.08]),
        cell_height=rng.choice([0.05, 0.2]),
        agent_height=rng.choice([0.3, 0.88, 1.5]),
        agent_radius=rng.choice([0, 0.05, 0.1, 0.18]),
        agent_max_climb=rng.choice([0.2, 0.4]),
        region_min_size=rng.choice([0, 8]),
        edge_max_error=rng.choice([0, 1.3, 3]),
        edge_max_len=rng.choice([0, 1, 12]),
        verts_per_poly=rng.choice([3, 6]),
        filter_ledge_spans=bool(rng.random() < 0.7),
    )
    return merge_meshes(ground, *obstacles), settings


def assert_well_formed(content):
    """Check the invariants that Detour assumes and the parser does not validate."""
    tile = parse_navmesh(content, "the bake")
    rings = [polygon["vertices"][: polygon["count"]].tolist() for polygon in tile.polygons]
    edges = [list(zip(ring, ring[1:] + ring[:1], strict=True)) for ring in rings]
    assert tile.header["links"] >= sum(map(len, rings))
    leaves = tile.nodes[tile.nodes["index"] >= 0]
    assert sorted(leaves["index"]) == list(range(len(rings)))
    leaves = leaves[np.argsort(leaves["index"])]
    for index, node in enumerate(tile.nodes):
        subtree = tile.nodes[index : index + max(1, -node["index"])]
        assert len(subtree) == max(1, -node["index"])
        assert (subtree["low"] >= node["low"]).all() and (subtree["high"] <= node["high"]).all()

    for index, (polygon, detail, leaf) in enumerate(zip(tile.polygons, tile.detail_meshes, leaves, strict=True)):
        for (a, b), neighbor in zip(edges[index], polygon["neighbors"].tolist(), strict=False):
            if neighbor:
                assert tile.polygons[neighbor - 1]["neighbors"][edges[neighbor - 1].index((b, a))] == index + 1
        corners = tile.vertices[rings[index]].astype(float)
        sides = np.roll(corners, -1, axis=0) - corners
        assert (np.cross(sides, np.roll(sides, -1, axis=0))[:, 1] > 1e-4).all(), "not convex, or wound wrongly"

        points = np.vstack([corners, tile.detail_vertices[detail["first_vertex"] :][: detail["vertices"]]])
        cells = (points - tile.header["low"]) * tile.header["quantization_factor"]
        assert (cells >= leaf["low"] - 0.01).all() and (cells <= leaf["high"] + 0.01).all()
        records = tile.detail_triangles[detail["first_triangle"] :][: detail["triangles"]]
        triangles = points[records["corners"]]
        spans = np.roll(triangles, -1, axis=1) - triangles
        areas = np.cross(spans[:, 0], spans[:, 1])[:, 1] / 2
        shape = shapely.Polygon(corners[:, ::2])
        assert (areas > 0).all() and areas.sum() == pytest.approx(shape.area, abs=1e-4)
        flagged = (records["edge_flags"][:, None] >> np.array([0, 2, 4]) & 1).astype(bool)
        assert np.linalg.norm(spans[flagged][:, ::2], axis=1).sum() == pytest.approx(shape.length, abs=1e-4)


@pytest.mark.parametrize("body", ["", ".r18h88"])
def test_house_matches_habitat_navmesh(house, body):
    name, mesh = house
    expected = NavMesh.load(DATA / HOUSES / name / f"{name}{body}.navmesh")
    actual = NavMesh.from_bytes(bake(*mesh, expected.settings))
    assert_well_formed(actual.content)
    assert actual.settings == expected.settings
    for field in ("low", "high", "height", "radius", "climb", "quantization_factor"):
        assert parse_navmesh(actual.content, "").header[field] == pytest.approx(
            parse_navmesh(expected.content, "").header[field], abs=1e-4
        )
    assert actual.island_areas.max() == pytest.approx(expected.island_areas.max(), rel=0.02)

    points = expected.sample(2000, np.random.default_rng(0), expected.island_areas.argmax())
    is_shared = actual.is_navigable(points)
    assert is_shared.mean() > 0.98
    points = points[is_shared]
    assert np.mean(np.abs(actual.snap(points) - points)[:, 1] < 0.01) > 0.9
    starts = points[:-1]
    ends = points[1:]
    assert (np.abs(starts - ends)[:, 1] > 2.5).any()
    error = np.abs(actual.distance(starts, ends) / expected.distance(starts, ends) - 1)
    assert np.isfinite(error).all()
    assert np.median(error) < 0.01
    assert np.quantile(error, 0.9) < 0.05


def test_ground_truth_actions_reach_goals(house):
    name, mesh = house
    navmesh = bake_navmesh(mesh)
    episodes = json.loads(gzip.decompress((EPISODES / "val_unseen.json.gz").read_bytes()))["episodes"]
    ground_truth = json.loads(gzip.decompress((EPISODES / "val_unseen_gt.json.gz").read_bytes()))
    errors = []
    for episode in (episode for episode in episodes if name in episode["scene_id"]):
        position = np.float32(episode["start_position"])
        (_, sine, _, cosine) = episode["start_rotation"]
        yaw = 2 * np.arctan2(sine, cosine)
        for action in ground_truth[str(episode["episode_id"])]["actions"]:
            yaw += np.radians({2: 15, 3: -15}.get(action, 0))
            if action == 1:
                position = navmesh.step(position, position - 0.25 * np.array([np.sin(yaw), 0, np.cos(yaw)]))
        errors.append(navmesh.distance(position, episode["goals"][0]["position"]))
    assert np.mean(np.less(errors, 3)) >= 0.95


def test_output_is_independent_of_face_and_vertex_order(small_house):
    vertices, faces = small_house
    rng = np.random.default_rng(0)
    order = rng.permutation(len(vertices))
    assert bake(vertices[order], rng.permutation(np.argsort(order)[faces])) == bake(vertices, faces)


# Seed 87 has holes that touch one another.
@pytest.mark.parametrize("seed", [*range(10), 87])
def test_cluttered_scene_is_well_formed_for_random_settings(seed):
    mesh, settings = make_cluttered_scene(seed)
    assert_well_formed(bake(*mesh, settings))


@pytest.mark.parametrize("seed", range(4))
def test_erosion_matches_agent_radius(seed):
    rng = np.random.default_rng(seed)
    radius = rng.uniform(0.15, 0.4)
    boxes = [
        make_box((*rng.uniform(0.1, 0.7, 1), 2, 0.5), rng.uniform([-4, 1, -4], [4, 1, 4]), seed) for _ in range(12)
    ]
    navmesh = bake_navmesh(
        merge_meshes(make_slab(10, 10), *boxes), agent_radius=radius, region_min_size=0, cell_height=0.1
    )
    footprints = shapely.union_all([shapely.MultiPoint(part.vertices[:, ::2]).convex_hull for part in boxes])
    points = rng.uniform([-4.2, 0, -4.2], [4.2, 0, 4.2], (4000, 3))
    distances = shapely.distance(footprints, shapely.points(points[:, ::2]))
    navigable = navmesh.is_navigable(points)
    # Contours may deviate by 1.3 cells. Voxelization only enlarges a box, and the radius is rounded up.
    assert not navigable[(distances > 0) & (distances < radius - 0.1)].any()
    assert navigable[distances > radius + 0.2].all()


def test_flat_quad_is_one_polygon_one_cell_above_floor():
    tile = parse_navmesh(bake(*merge_meshes(make_terrain(np.full((2, 2), 7.0), 10))), "the bake")
    assert len(tile.polygons) == 1
    assert tile.vertices[:, 1] == pytest.approx(7.2)
    # One cell of ledge and two of radius.
    assert np.unique(tile.vertices[:, ::2].round(3)) == pytest.approx([0.15, 9.85])


@pytest.mark.parametrize(
    ("height", "radius", "passes"), [(0.88, 0.18, True), (1.5, 0.18, False), (0.88, 0.45, False), (0.3, 0.0, True)]
)
def test_opening_is_passable_only_if_agent_fits(height, radius, passes):
    wall = [make_box((0.1, 3, 2), (0, 1.5, side * 1.4)) for side in (-1, 1)] + [make_box((0.1, 1.6, 1), (0, 2.2, 0))]
    navmesh = bake_navmesh(merge_meshes(make_slab(8, 4), *wall), agent_height=height, agent_radius=radius)
    assert np.isfinite(navmesh.distance([-2, 0, 0], [2, 0, 0])) == passes


@pytest.mark.parametrize(("degrees", "passes"), [(15, True), (35, True), (55, False)])
def test_ramp_is_passable_only_below_max_slope(degrees, passes):
    x = np.arange(50) * 0.25
    heights = np.clip((x - 2) * np.tan(np.radians(degrees)), 0, 2)
    navmesh = bake_navmesh(merge_meshes(make_terrain(np.tile(heights, (9, 1)), 0.25)))
    assert np.isfinite(navmesh.distance([1, 0, 1], [11, 2, 1])) == passes


@pytest.mark.parametrize("height", [0.5, 1.5])
def test_spiral_stairs_are_connected(height):
    angles = np.arange(1, 49) * np.pi / 8
    tops = np.arange(1, 49) * 0.17
    treads = np.stack([1.1 * np.cos(angles), tops, -1.1 * np.sin(angles)], axis=1)
    steps = [
        make_box((1.4, 0.06, 0.75), position - [0, 0.03, 0], angle)
        for position, angle in zip(treads, angles, strict=True)
    ]
    navmesh = bake_navmesh(merge_meshes(make_slab(6, 6), *steps), agent_height=height)
    assert_well_formed(navmesh.content)
    assert navmesh.is_navigable(treads).all()
    assert (np.diff(navmesh.distance(treads[0], treads)) > 0).all()
    assert np.isfinite(navmesh.distance([2.5, 0, 2.5], treads[-1]))


def test_detail_mesh_follows_terrain_height():
    def hills(x, z):
        return 0.5 * np.sin(x) * np.sin(z)

    z, x = np.mgrid[:41, :41] * 0.25
    content = bake(*merge_meshes(make_terrain(hills(x, z), 0.25)), NavMeshSettings(cell_height=0.05))
    assert_well_formed(content)
    points = NavMesh.from_bytes(content).sample(2000, np.random.default_rng(0))
    height_errors = points[:, 1] - hills(points[:, 0], points[:, 2])
    assert height_errors.min() > -0.1 and height_errors.max() < 0.2


@pytest.mark.parametrize("rotation", [([0, 2, 1], [1, 1, -1]), ([0, 2, 1], [1, -1, 1]), ([1, 0, 2], [-1, 1, 1])])
def test_rotated_house_is_rejected(small_house, rotation):
    (vertices, faces) = small_house
    (axes, signs) = rotation
    with pytest.raises(InputError, match=r"flat\.glb .*on its side.*`--up y` or `--up z`"):
        bake(vertices[:, axes] * signs, faces, source="flat.glb")


@pytest.mark.parametrize("size", [(3, 30, 3), (2, 6, 30), (30, 12, 2.5), (6, 2.5, 6)])
def test_shafts_and_tall_halls_are_accepted(size):
    assert bake_navmesh(merge_meshes(make_room(size))).area > 0


def test_house_without_ceilings_is_accepted(small_house):
    vertices, faces = small_house
    assert bake_navmesh((vertices, faces[vertices[faces, 1].min(axis=1) < 2.5])).area > 50


def test_house_with_impassable_doors_is_accepted(small_house):
    assert bake_navmesh(small_house, agent_radius=0.8).island_count > 2


@pytest.mark.parametrize(("scale", "cause"), [(1000, "millimeters"), (100, "centimeters"), (0.01, "measures only")])
def test_wrong_unit_is_reported_before_grid_allocation(small_house, scale, cause):
    vertices, faces = small_house
    bake(vertices, faces)
    tracemalloc.start()
    with pytest.raises(InputError, match=rf"flat\.glb .*{cause}"):
        bake(vertices * scale, faces, source="flat.glb")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


GROUND = merge_meshes(make_terrain(np.zeros((11, 11)), 0.5))
INVALID_MESHES = {
    "no triangles": (GROUND[0], np.zeros((0, 3), int)),
    "triangulate": (GROUND[0], np.array([[0, 1, 2, 3]])),
    "vertex index outside": (GROUND[0], GROUND[1] - 1),
    "not finite": (np.vstack([GROUND[0], [0, np.nan, 0]]), GROUND[1]),
    "stray vertices": (np.vstack([GROUND[0], [0, 0, 3e38]]), GROUND[1]),
    "from the origin": (GROUND[0] + 4e6, GROUND[1]),
    "wound clockwise": (GROUND[0], GROUND[1][:, ::-1]),
    "floor is missing.*--up": (GROUND[0][:, [0, 2, 1]], GROUND[1]),
    "room for a body": merge_meshes(make_room((5, 1, 5))),
    "measures only": (np.zeros((3, 3)), np.array([[0, 1, 2]])),
    "The limits are": merge_meshes(make_slab(250, 250)),
}


@pytest.mark.parametrize("cause", INVALID_MESHES)
def test_invalid_mesh_error_names_cause(cause):
    with pytest.raises(InputError, match=rf"flat\.glb .*{cause}"):
        bake(*INVALID_MESHES[cause], source="flat.glb")


@pytest.mark.parametrize(
    ("name", "value"), [("cell_size", 0), ("agent_radius", -1), ("agent_height", np.nan), ("verts_per_poly", 7)]
)
def test_invalid_setting_error_names_field(name, value):
    with pytest.raises(InputError, match=name):
        bake(*GROUND, dataclasses.replace(NavMeshSettings(), **{name: value}))


@pytest.mark.parametrize(
    ("limit", "item_name"),
    [
        ("bake.voxels.MAX_SOLID_VOXELS", "solid voxels"),
        ("bake.heightfield.MAX_FLOOR_CELLS", "walkable cells"),
        ("navmesh.format.MAX_POLYGONS", "polygons"),
    ],
)
def test_size_limits_are_enforced(small_house, monkeypatch, limit, item_name):
    monkeypatch.setattr(f"wayfare.sim.{limit}", 100)
    with pytest.raises(InputError, match=rf"flat\.glb needs [\d,]+ {item_name}, over the limit of 100"):
        bake(*small_house, source="flat.glb")
