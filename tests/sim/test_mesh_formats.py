"""The OBJ, PLY, OFF and STL readers, on files as exporters write them."""

import numpy as np
import pytest
import shapely
import trimesh
from builders import encode_png, write_json
from mesh_builders import SQUARE, SQUARE_FACES, build_ply, get_triangles, load_surfaces, name_columns

from wayfare.errors import InputError
from wayfare.sim import Camera, Scene, render
from wayfare.sim.scenes.meshes import hash_mesh, read_mesh, read_semantic_mesh
from wayfare.sim.scenes.surfaces import check_materials

ORANGE = (204, 102, 0)
# Orange in the top left quadrant only, so that a flipped texture shows.
IMAGE = encode_png(np.pad(np.full((8, 8, 3), ORANGE), ((0, 8), (0, 8), (0, 0))))
ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
POSITIONS = name_columns("x y z", SQUARE, np.float32)
COLORS = name_columns("red green blue", [ORANGE] * 4, np.uint8)
UV = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]])
OBJ_FACE = "vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nf 1/1 2/2 3/3 4/4\n"


def format_vertices(prefix, suffix=""):
    return "".join(f"{prefix}{x} {y} {z} {suffix}\n" for x, y, z in SQUARE)


TEXTURED_OBJ = "mtllib my room.mtl\nusemtl Material #25\n" + format_vertices("v ") + OBJ_FACE
ORANGE_MESHES = {
    "texture.obj": TEXTURED_OBJ,
    "diffuse_color.obj": TEXTURED_OBJ.replace("Material #25", "plain"),
    "colors_and_uv.obj": format_vertices("v ", ".8 .4 0") + OBJ_FACE,
    "byte_colors.obj": format_vertices("v ", "204 102 0") + "f 1 2 3 4",
    "colors_and_missing_library.obj": "mtllib gone.mtl\nusemtl a\n" + format_vertices("v ", ".8 .4 0") + OBJ_FACE,
    "colors_and_uv.ply": build_ply("ascii", POSITIONS | COLORS | name_columns("s t", UV, "f4"), SQUARE_FACES),
    "diffuse.ply": build_ply(
        "ascii", POSITIONS | {f"diffuse_{name}": each for name, each in COLORS.items()}, SQUARE_FACES
    ),
    "float_colors.ply": build_ply("ascii", POSITIONS | name_columns("r g b", [(0.8, 0.4, 0)] * 4, "f4"), SQUARE_FACES),
    "face_colors.ply": build_ply(
        "binary_little_endian", POSITIONS, SQUARE_FACES, name_columns("red green blue", [(0, 0, 9), ORANGE], "u1")
    ),
    "corner_uv.ply": build_ply(
        "binary_big_endian", POSITIONS, [range(4)], {"texcoord": [UV.ravel()]}, ["TextureFile maps/Küche 1.png"]
    ),
    "vertex_colors.off": "COFF\n# comment\n4 1 0\n" + format_vertices("", "204 102 0 255") + "4 0 1 2 3\n",
    "face_colors.off": "OFF 4 2 0\n" + format_vertices("") + "3 0 1 2\n3 0 2 3 .8 .4 0\n",
}


@pytest.fixture
def directory(tmp_path):
    """A directory with a material library as a Windows program writes it."""
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps/Küche 1.png").write_bytes(IMAGE)
    library = "newmtl Material #25\r\n\tmap_Kd -bm 1.0 -blendu on maps\\Küche 1.png\r\nnewmtl plain\r\nKd .8 .4 0\r\n"
    (tmp_path / "my room.mtl").write_bytes(library.encode("cp1252"))
    return tmp_path


@pytest.mark.parametrize("name", ORANGE_MESHES)
def test_colored_mesh_is_rendered_in_its_color(directory, name):
    load_surfaces(directory / name, ORANGE_MESHES[name])
    write_json(directory / "a.stage_config.json", {"render_asset": name, "up": [0, 1, 0], "front": [0, 0, -1]})
    frames = render(Scene.load(directory / "a.stage_config.json"), Camera(32, 32, 90), np.zeros((1, 5)))
    np.testing.assert_allclose(frames.rgb[0, 8, 8], ORANGE, atol=1)
    np.testing.assert_allclose(frames.depth[0, 8, 8], 1, atol=1e-3)


@pytest.mark.parametrize("suffix", ["obj", "ply", "off", "stl"])
def test_file_exported_by_trimesh_has_its_triangles(tmp_path, suffix):
    mesh = trimesh.creation.icosphere(2)
    mesh.export(tmp_path / f"a.{suffix}")
    content = (tmp_path / f"a.{suffix}").read_bytes()
    np.testing.assert_allclose(
        get_triangles(load_surfaces(tmp_path / f"a.{suffix}", content)), mesh.triangles, atol=1e-6
    )


PLAIN_OBJ = format_vertices("v ") + "f 1 2 3 4\n"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN_OBJ.encode("utf-8-sig"),
        PLAIN_OBJ.encode("utf-16"),
        ("# Küche in C:\\scans\\\n" + PLAIN_OBJ).encode("cp1252"),
        PLAIN_OBJ.replace("\n", " # note\r\n"),
        PLAIN_OBJ.replace("\n", "\r").replace(" ", "\t"),
        PLAIN_OBJ.replace("1 2 3 4", "1//1 2/1/1 \\\n 3/1 4//"),
        PLAIN_OBJ.replace("1 2 3 4", "-4 -3 -2 -1") + "v 9 9 9\nl 1 2\n",
    ],
    ids=["byte-order mark", "UTF-16", "Windows-1252", "comments", "tabs", "corner forms", "relative indices"],
)
def test_obj_reads_the_same_however_it_is_saved(tmp_path, content):
    np.testing.assert_array_equal(get_triangles(load_surfaces(tmp_path / "a.obj", content)), SQUARE[SQUARE_FACES])


def test_objs_hash_covers_its_library_and_textures_and_geometry_needs_neither(directory):
    path = directory / "a.obj"
    path.write_text(TEXTURED_OBJ)
    hashes = {hash_mesh(path, np.eye(3))}
    for name in ("maps/Küche 1.png", "my room.mtl"):
        with (directory / name).open("ab") as stream:
            stream.write(b"\n")
        hashes.add(hash_mesh(path, np.eye(3)))
        (directory / name).unlink()
        hashes.add(hash_mesh(path, np.eye(3)))
        (surface,) = read_mesh(path.read_bytes(), path, np.eye(3))
        with pytest.raises(InputError, match=f"{name[-8:]}', which is missing"):
            check_materials([surface.material])
    assert len(hashes) == 5


@pytest.mark.parametrize("seed", range(20))
def test_concave_polygon_is_covered_exactly(tmp_path, seed):
    rng = np.random.default_rng(seed)
    corner_count = rng.integers(4, 20)
    angles = np.linspace(0, 2 * np.pi, corner_count, endpoint=False)
    outline = rng.uniform(0.2, 3, (corner_count, 1)) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    rotation = trimesh.transformations.random_rotation_matrix(rng.random(3))[:3, :3]
    content = "".join(f"v {x} {y} {z}\n" for x, y, z in outline @ rotation[:, :2].T)
    content += "f " + " ".join(str(index + 1) for index in range(corner_count))
    triangles = get_triangles(load_surfaces(tmp_path / "a.obj", content))
    signed_areas = trimesh.triangles.cross(triangles) @ rotation[:, 2] / 2
    assert signed_areas.min() > -1e-6
    assert signed_areas.sum() == pytest.approx(shapely.Polygon(outline).area, rel=1e-5)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("polygons", "expected_ids"), [([range(4), range(4, 8)], [3, 3, 7, 7]), ([range(4), range(4, 7)], [3, 3, 7])]
)
def test_both_triangles_of_a_quad_have_its_object_id(tmp_path, encoding, polygons, expected_ids):
    vertices = np.vstack([SQUARE, SQUARE + 5])
    content = build_ply(encoding, name_columns("x y z", vertices, "f4"), polygons, {"object_id": np.uint16([3, 7])})
    (surface,) = read_semantic_mesh(content, tmp_path / "a_semantic.ply", np.eye(3))
    assert surface.instances.tolist() == expected_ids
    assert surface.faces[:3].tolist() == [[0, 1, 2], [0, 2, 3], [4, 5, 6]]
    np.testing.assert_array_equal(surface.vertices, vertices)


COMPLETE_FILES = {
    **{f"{encoding}.ply": build_ply(encoding, POSITIONS | COLORS, [range(3), range(4)]) for encoding in ENCODINGS},
    "a.off": ("OFF\n4 2 0\n" + format_vertices("") + "3 0 1 2\n3 0 2 3\n").encode(),
    "binary.stl": trimesh.Trimesh(SQUARE, SQUARE_FACES).export(file_type="stl"),
    "ascii.stl": trimesh.Trimesh(SQUARE, SQUARE_FACES).export(file_type="stl_ascii").encode(),
}


@pytest.mark.parametrize("name", COMPLETE_FILES)
def test_file_truncated_anywhere_is_rejected(tmp_path, name):
    content = COMPLETE_FILES[name]
    assert len(get_triangles(read_mesh(content, tmp_path / name, np.eye(3)))) >= 2
    for length in range(len(content) - 1):
        with pytest.raises(InputError, match=name):
            read_mesh(content[:length], tmp_path / name, np.eye(3))
    with pytest.raises(InputError, match="truncated"):
        read_mesh(content[:-8], tmp_path / name, np.eye(3))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_ply_count_is_checked_against_the_file_size(tmp_path, encoding):
    content = COMPLETE_FILES[f"{encoding}.ply"].replace(b"face 2", b"face 99999999999999999999")
    with pytest.raises(InputError, match="truncated before the end of its 99,999"):
        load_surfaces(tmp_path / "a.ply", content)


@pytest.mark.parametrize("name", [*ORANGE_MESHES, *COMPLETE_FILES, "my room.mtl"])
def test_corrupt_file_is_rejected_or_has_valid_indices(directory, name):
    rng = np.random.default_rng(0)
    is_library = name.endswith(".mtl")
    original = (directory / name).read_bytes() if is_library else (ORANGE_MESHES | COMPLETE_FILES)[name]
    original = original.encode() if isinstance(original, str) else original
    tokens = [b"", b" ", b"\n", b"-", b"/", b"0", b"7", b"\xff", b"\0", b"nan", b"inf", b"1e300", b"4294967295", b"."]
    path = directory / ("a.obj" if is_library else name)
    accepted_count = 0
    for _ in range(200):
        content = bytearray(original)
        offset = rng.integers(len(content))
        content[offset : offset + rng.integers(3)] = tokens[rng.integers(len(tokens))]
        if is_library:
            (directory / name).write_bytes(content)
        try:
            surfaces = read_mesh(TEXTURED_OBJ.encode() if is_library else bytes(content), path, np.eye(3))
        except InputError as error:
            assert path.name in str(error)
        else:
            assert np.isfinite(get_triangles(surfaces)).all()
            accepted_count += 1
    assert accepted_count > 0
