"""Assembles the Basis test scenes. Files that several layouts share are stored once under tests/data."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from builders import build_glb

SCENES = Path(__file__).parent / "data" / "scenes"
BASIS_MESH = SCENES / "scan_basis" / "scan_basis.glb"
_SCAN_SMALL = SCENES.parent / "scene_datasets" / "mp3d" / "scan_small"


def assemble_scan_basis(output_directory):
    """Write scan_basis, in Matterport3D's layout, with its recordings. Return the mesh's path."""
    shutil.copytree(SCENES / "scan_basis", output_directory, dirs_exist_ok=True)
    for suffix in (".house", ".navmesh", "_semantic.ply"):
        shutil.copyfile(_SCAN_SMALL / f"scan_small{suffix}", output_directory / f"scan_basis{suffix}")
    return output_directory / "scan_basis.glb"


def assemble_hm3d_like(output_directory):
    """Write hm3d_like, in HM3D v0.2's layout, with its recordings at the root. Return the mesh's path."""
    shutil.copytree(SCENES / "hm3d_like", output_directory, dirs_exist_ok=True)
    mesh_path = output_directory / "val" / "00000-ScanHm3d" / "ScanHm3d.basis.glb"
    shutil.copyfile(BASIS_MESH, mesh_path)
    shutil.copyfile(_SCAN_SMALL / "scan_small.navmesh", mesh_path.with_suffix(".navmesh"))
    return mesh_path


def write_quad_ply(path, colors, object_ids=None):
    """Write a Z-up PLY of squares 2 m ahead of the origin, at x = 0, 1, 2..., with one RGB color and id for each."""
    vertices = np.zeros((len(colors), 4), [("position", "<f4", 3), ("color", "u1", 3)])
    vertices["position"] = [[-0.2, 2, -0.2], [0.2, 2, -0.2], [0.2, 2, 0.2], [-0.2, 2, 0.2]]
    vertices["position"][..., 0] += np.arange(len(colors))[:, None]
    vertices["color"] = np.array(colors)[:, None]
    faces = np.zeros(len(colors), [("count", "u1"), ("indices", "<u4", 4), *([("id", "<u2")] if object_ids else [])])
    faces["count"] = 4
    faces["indices"] = np.arange(vertices.size).reshape(-1, 4)
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {vertices.size}"]
    header += [f"property float {axis}" for axis in "xyz"]
    header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
    header += [f"element face {len(faces)}", "property list uint8 uint32 vertex_indices"]
    if object_ids:
        faces["id"] = object_ids
        header.append("property uint16 object_id")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\n".join([*header, "end_header\n"]).encode() + vertices.tobytes() + faces.tobytes())


def write_vertex_color_semantics(output_directory, format_name):
    """Write scene X with HM3D v0.1's semantics, as "glb" or "ply", and return its descriptor's path.

    Four patches, 2 m ahead of the origin at x = 0 to 3, have id 2's color, black, id 1's color and an unlisted one.
    """
    colors = np.array([[0x80, 0x40, 0x20], [0, 0, 0], [0x01, 0xFE, 0x10], [0xFF, 0, 0xFF]])
    corners = np.array([[[x - 0.2, -0.2, -2], [x + 0.2, -0.2, -2], [x, 0.2, -2]] for x in range(4)])
    (output_directory / "X.basis.glb").write_bytes(build_glb(corners))
    if format_name == "glb":
        srgb = np.repeat(colors, 3, axis=0) / 255
        linear = np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
        (output_directory / "X.semantic.glb").write_bytes(build_glb(corners, colours=linear, scene=0))
        descriptor = output_directory / "X.semantic.txt"
    else:
        write_quad_ply(output_directory / "X_semantic.ply", colors)
        descriptor = output_directory / "X_semantic.txt"
    descriptor.write_text('HM3D Semantic Annotations\n1,01FE10,"couch",0\n2,804020,"office chair",1\n')
    return descriptor


def read_embedded_images(glb_path):
    """Return the encoded images of a .glb file."""
    content = glb_path.read_bytes()
    (json_size,) = struct.unpack_from("<I", content, 12)
    document = json.loads(content[20 : 20 + json_size])
    binary = content[28 + json_size :]
    views = [document["bufferViews"][image["bufferView"]] for image in document["images"]]
    return [binary[view.get("byteOffset", 0) :][: view["byteLength"]] for view in views]


@pytest.fixture(scope="session")
def scan_basis(tmp_path_factory):
    """The path of scan_basis.glb. Do not modify its directory."""
    return assemble_scan_basis(tmp_path_factory.mktemp("scan_basis"))


@pytest.fixture(scope="session")
def hm3d_like(tmp_path_factory):
    """The path of ScanHm3d.basis.glb. Do not modify its directory."""
    return assemble_hm3d_like(tmp_path_factory.mktemp("hm3d_like"))
