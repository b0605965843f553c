"""The glTF reader: external files, extensions, limits and corrupt input."""

import base64
import copy
import json
import tracemalloc

import DracoPy
import numpy as np
import pytest
import trimesh
from builders import encode_png
from mesh_builders import SQUARE, SQUARE_FACES, SQUARE_UV, GltfBuilder, get_triangles, load_surfaces

from wayfare.errors import InputError
from wayfare.sim.scenes.meshes import hash_mesh, read_mesh
from wayfare.sim.scenes.surfaces import check_materials
from wayfare.utils.files import compute_file_digest

IMAGE = encode_png(np.full((4, 4, 3), (204, 102, 0)))
INSTANCING = "EXT_mesh_gpu_instancing"
DRACO = "KHR_draco_mesh_compression"
SPECULAR_GLOSSINESS = "KHR_materials_pbrSpecularGlossiness"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.glb"


def build_sparse_square():
    builder = GltfBuilder()
    builder.document["accessors"][0]["sparse"] = {
        "count": 1,
        "indices": {"bufferView": builder.add_view(np.uint16([2]).tobytes()), "componentType": 5123},
        "values": {"bufferView": builder.add_view(np.float32([5, 6, 7]).tobytes())},
    }
    builder.set_texture({"source": builder.add_image(IMAGE), "sampler": builder.add_item("samplers", {"wrapS": 33071})})
    return builder


def build_instanced_square(**attributes):
    builder = GltfBuilder(INSTANCING)
    attributes = attributes or {"TRANSLATION": np.eye(3)}
    accessors = {name: builder.add_accessor(np.float32(values)) for name, values in attributes.items()}
    builder.node["extensions"] = {INSTANCING: {"attributes": accessors}}
    return builder


def build_draco_square(**options):
    builder = GltfBuilder(DRACO)
    colors = np.uint8([[255, 51, 0]] * 4)
    builder.primitive["attributes"]["COLOR_0"] = builder.add_accessor(colors, normalized=True)
    stream = DracoPy.encode(SQUARE, SQUARE_FACES, tex_coord=SQUARE_UV.astype(float), colors=colors, **options)
    names = {0: "POSITION", 2: "COLOR_0", 3: "TEXCOORD_0"}
    attributes = {names[each["attribute_type"]]: each["unique_id"] for each in DracoPy.decode(stream).attributes}
    builder.primitive["extensions"] = {DRACO: {"bufferView": builder.add_view(stream), "attributes": attributes}}
    for accessor in builder.document["accessors"]:
        del accessor["bufferView"]
    return builder


def test_external_files_are_read_and_hashed(tmp_path):
    builder = GltfBuilder()
    builder.set_texture({"source": builder.add_item("images", {"uri": "my%20maps/K%C3%BCche.png"})})
    image_path = tmp_path / "my maps/Küche.png"
    image_path.parent.mkdir()
    image_path.write_bytes(IMAGE)
    (tmp_path / "a b.bin").write_bytes(builder.binary)
    path = tmp_path / "a.gltf"
    (surface,) = load_surfaces(path, b"\xef\xbb\xbf" + builder.build_gltf("a%20b.bin"))
    np.testing.assert_array_equal(get_triangles([surface]), SQUARE[SQUARE_FACES])
    assert surface.material.texture.image == IMAGE

    hashes = [hash_mesh(path, np.eye(3))]
    image_path.write_bytes(encode_png(np.zeros((4, 4, 3))))
    hashes.append(hash_mesh(path, np.eye(3)))
    image_path.unlink()
    hashes.append(hash_mesh(path, np.eye(3)))
    (surface,) = read_mesh(path.read_bytes(), path, np.eye(3))
    with pytest.raises(InputError, match=r"a\.gltf.*Küche\.png.*missing"):
        check_materials([surface.material])
    (tmp_path / "a b.bin").write_bytes(builder.binary[:20])
    hashes.append(hash_mesh(path, np.eye(3)))
    assert len(set(hashes)) == 4
    with pytest.raises(InputError, match=r"a%20b\.bin' is truncated"):
        read_mesh(path.read_bytes(), path, np.eye(3))


def test_single_file_keeps_its_hash_and_a_data_uri_is_decoded(tmp_path):
    builder = GltfBuilder()
    uri = "data:application/octet-stream;base64," + base64.b64encode(builder.binary).decode()
    for name, content in (("a.glb", builder.build_glb()), ("a.gltf", builder.build_gltf(uri))):
        np.testing.assert_array_equal(get_triangles(load_surfaces(tmp_path / name, content)), SQUARE[SQUARE_FACES])
        assert hash_mesh(tmp_path / name, np.eye(3)) == compute_file_digest(tmp_path / name, np.eye(3).tobytes())


def test_url_is_rejected(tmp_path):
    builder = GltfBuilder()
    (tmp_path / "a.bin").write_bytes(builder.binary)
    with pytest.raises(InputError, match="URLs are never fetched"):
        load_surfaces(tmp_path / "a.gltf", builder.build_gltf((tmp_path / "a.bin").as_uri()))


def test_sparse_accessor_replaces_rows(path):
    builder = build_sparse_square()
    np.testing.assert_array_equal(
        load_surfaces(path, builder.build_glb())[0].vertices, [*SQUARE[:2], (5, 6, 7), SQUARE[3]]
    )
    del builder.document["accessors"][0]["bufferView"]
    assert load_surfaces(path, builder.build_glb())[0].vertices.sum(axis=1).tolist() == [0, 0, 18, 0]


@pytest.mark.parametrize(
    ("extension", "has_fallback", "expected"),
    [
        ("GOOGLE_texture_basis", False, b"extension"),
        ("GOOGLE_texture_basis", True, b"extension"),
        ("KHR_texture_basisu", False, b"extension"),
        ("KHR_texture_basisu", True, b"fallback"),
        ("EXT_texture_webp", False, b"extension"),
    ],
)
def test_image_is_taken_from_an_extension_without_decoding(path, extension, has_fallback, expected):
    builder = GltfBuilder()
    fallback = {"source": builder.add_image(b"fallback")} if has_fallback else {}
    builder.set_texture({"extensions": {extension: {"source": builder.add_image(b"extension")}}} | fallback)
    assert load_surfaces(path, builder.build_glb())[0].material.texture.image == expected


def test_specular_glossiness_gives_its_diffuse_color_and_texture(path):
    builder = GltfBuilder(SPECULAR_GLOSSINESS)
    texture = {"index": builder.add_item("textures", {"source": builder.add_image(IMAGE)})}
    builder.material["extensions"] = {SPECULAR_GLOSSINESS: {"diffuseTexture": texture, "diffuseFactor": [1, 0.5, 0, 1]}}
    material = load_surfaces(path, builder.build_glb())[0].material
    assert (material.color, material.texture.image) == ((1, 0.5, 0), IMAGE)


def test_16_bit_vertex_colors_keep_their_precision(path):
    builder = GltfBuilder()
    colors = np.random.default_rng(0).integers(65536, size=(4, 4), dtype=np.uint16)
    builder.primitive["attributes"]["COLOR_0"] = builder.add_accessor(colors, normalized=True)
    np.testing.assert_allclose(load_surfaces(path, builder.build_glb())[0].colors * 65535, colors[:, :3], atol=1e-6)


def test_gpu_instances_equal_child_nodes_read_by_trimesh(path):
    rng = np.random.default_rng(0)
    translations = rng.normal(size=(3, 3))
    rotations = np.array([trimesh.transformations.random_quaternion(rng.random(3)) for _ in range(3)])
    scales = np.array([[1, 2, 3], [-1, 1, 1], [2, 2, 2]])
    instanced = build_instanced_square(TRANSLATION=translations, ROTATION=rotations, SCALE=scales)
    instanced.node["translation"] = [4, 5, 6]
    nested = GltfBuilder()
    nested.document["nodes"] = [{"translation": [4, 5, 6], "children": [1, 2, 3]}] + [
        {"mesh": 0, "translation": translation.tolist(), "rotation": rotation.tolist(), "scale": scale.tolist()}
        for translation, rotation, scale in zip(translations, rotations, scales, strict=True)
    ]
    triangles = get_triangles(load_surfaces(path, instanced.build_glb()))
    np.testing.assert_allclose(triangles, get_triangles(load_surfaces(path, nested.build_glb())), atol=1e-5)
    expected = trimesh.load_scene(path).to_mesh().triangles
    np.testing.assert_allclose(np.sort(triangles, axis=0), np.sort(expected, axis=0), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"preserve_order": True}, {"create_metadata": True}], ids=str)
def test_draco_gives_positions_texture_coordinates_and_colors(path, options):
    (surface,) = load_surfaces(path, build_draco_square(**options).build_glb())
    mesh = trimesh.Trimesh(surface.vertices, surface.faces, process=False)
    assert mesh.area == pytest.approx(4, abs=0.01)
    np.testing.assert_allclose(mesh.face_normals, [[0, 0, 1]] * 2, atol=1e-3)
    np.testing.assert_allclose(surface.uv, surface.vertices[:, :2] * (0.5, -0.5) + 0.5, atol=1e-3)
    np.testing.assert_allclose(surface.colors, [[1, 0.2, 0]] * 4)


@pytest.mark.parametrize("extension", ["KHR_meshopt_compression", "EXT_meshopt_compression", "ACME_holograms"])
def test_unsupported_extension_is_rejected_only_if_it_is_required(path, extension):
    with pytest.raises(InputError, match=f"requires the glTF extension '{extension}'"):
        load_surfaces(path, GltfBuilder(extension).build_glb())
    builder = GltfBuilder()
    builder.document["extensionsUsed"] = [extension]
    assert len(get_triangles(load_surfaces(path, builder.build_glb()))) == 2


def test_what_habitat_ignores_is_ignored_and_logged(path, caplog):
    load_surfaces(path, GltfBuilder().build_glb())
    assert not caplog.text
    builder = build_instanced_square()
    builder.document["extensionsRequired"] = []
    builder.material.update(doubleSided=True, alphaMode="MASK", emissiveFactor=[1, 0, 0])
    builder.primitive["targets"] = [{"POSITION": 0}]
    builder.node["weights"] = [1]
    (surface,) = load_surfaces(path, builder.build_glb())
    np.testing.assert_array_equal(get_triangles([surface]), SQUARE[SQUARE_FACES])
    assert surface.material.color == (1, 1, 1)
    for feature in ("doubleSided", "alphaMode", "emissive", "morph weights", INSTANCING):
        assert feature in caplog.text


def test_mesh_that_would_be_all_black_has_geometry_but_no_color(path):
    builder = GltfBuilder()
    builder.material.update(emissiveFactor=[1, 1, 1], pbrMetallicRoughness={"baseColorFactor": [0, 0, 0, 1]})
    (surface,) = load_surfaces(path, builder.build_glb())
    with pytest.raises(InputError, match="only emissive materials"):
        check_materials([surface.material])


def build_oversized_documents():
    sparse = build_sparse_square()
    del sparse.document["accessors"][0]["bufferView"]
    sparse.document["accessors"][0]["count"] = 10**11
    yield sparse, "30,000,000 triangles"

    unindexed = GltfBuilder()
    del unindexed.primitive["indices"]
    unindexed.document["accessors"][0]["count"] = 80_000_000
    yield unindexed, "do not fit"

    instanced = build_instanced_square()
    instanced.document["accessors"][-1]["count"] = 10**9
    yield instanced, "1,000,000 mesh instances"

    nodes = GltfBuilder()
    nodes.document["nodes"] = [{"mesh": 0}] * 4000
    nodes.document["scenes"][0]["nodes"] = list(range(4000))
    nodes.document["meshes"][0]["primitives"] *= 4000
    yield nodes, "30,000,000 triangles"

    doubling = GltfBuilder()
    doubling.document["nodes"] = [{"mesh": 0, "children": [index + 1] * 2} for index in range(60)] + [{}]
    yield doubling, "two parents"

    draco = build_draco_square()
    offset = draco.binary.index(b"DRACO") + 13
    draco.binary = draco.binary[:offset] + b"\xff\xff\xff\x7f" + draco.binary[offset + 4 :]
    yield draco, "Draco stream declares 268,435,455 triangles"


@pytest.mark.parametrize(
    ("builder", "cause"),
    list(build_oversized_documents()),
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "",
)
def test_small_file_that_expands_past_a_limit_is_rejected_before_allocating(path, builder, cause):
    content = builder.build_glb()
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            load_surfaces(path, content)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def iter_slots(tree):
    """Yield the container and the key of every value in a JSON tree."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from iter_slots(tree[key])


@pytest.mark.parametrize("build", [build_sparse_square, build_instanced_square, build_draco_square])
def test_corrupt_file_is_rejected_or_has_valid_indices(path, build):
    rng = np.random.default_rng(0)
    replacements = [-1, 0, 1, 2, 3, 5, 6, 5121, 5126, 2**31, 2**70, 1e300, 0.5, True, None, "", "VEC4", [], {}, [0, 0]]
    original = build()
    accepted_count = 0
    for _ in range(400):
        builder = copy.deepcopy(original)
        if rng.random() < 0.6:
            slots = list(iter_slots(builder.document))
            container, key = slots[rng.integers(len(slots))]
            container[key] = replacements[rng.integers(len(replacements))]
        else:
            binary = np.frombuffer(builder.binary, np.uint8).copy()
            binary[rng.integers(len(binary), size=2)] = rng.integers(256, size=2)
            builder.binary = binary.tobytes()
        try:
            surfaces = read_mesh(builder.build_glb(), path, np.eye(3))
        except InputError as error:
            assert "a.glb" in str(error), json.dumps(builder.document)
        else:
            assert np.isfinite(get_triangles(surfaces)).all()
            accepted_count += 1
    assert 40 < accepted_count < 360
