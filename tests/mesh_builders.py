"""Builders of small mesh files for the readers' tests."""

import json
import struct

import numpy as np
import trimesh

from wayfare.sim.scenes.meshes import read_mesh
from wayfare.sim.scenes.surfaces import concatenate_surfaces

SQUARE = np.array([[-1, -1, -1], [1, -1, -1], [1, 1, -1], [-1, 1, -1]], np.float32)
SQUARE_FACES = np.array([[0, 1, 2], [0, 2, 3]], np.uint16)
SQUARE_UV = np.array([[0, 1], [1, 1], [1, 0], [0, 0]], np.float32)
_COMPONENT_TYPES = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "uint32": 5125, "float32": 5126}


class GltfBuilder:
    """A glTF document with one square that faces a camera at the origin."""

    def __init__(self, *required_extensions):
        self.binary = b""
        self.node = {"mesh": 0}
        self.material = {}
        self.primitive = {"material": 0}
        self.document = {
            "asset": {"version": "2.0"},
            "extensionsRequired": list(required_extensions),
            "scenes": [{"nodes": [0]}],
            "nodes": [self.node],
            "meshes": [{"primitives": [self.primitive]}],
            "materials": [self.material],
        }
        self.primitive["attributes"] = {
            "POSITION": self.add_accessor(SQUARE),
            "TEXCOORD_0": self.add_accessor(SQUARE_UV),
        }
        self.primitive["indices"] = self.add_accessor(SQUARE_FACES.reshape(-1, 1))

    def add_item(self, array_name, item):
        self.document.setdefault(array_name, []).append(item)
        return len(self.document[array_name]) - 1

    def add_view(self, content):
        index = self.add_item("bufferViews", {"buffer": 0, "byteOffset": len(self.binary), "byteLength": len(content)})
        self.binary += content + bytes(-len(content) % 4)
        return index

    def add_accessor(self, values, **properties):
        accessor = {
            "bufferView": self.add_view(values.tobytes()),
            "componentType": _COMPONENT_TYPES[values.dtype.name],
            "count": len(values),
            "type": "SCALAR" if values.shape[1] == 1 else f"VEC{values.shape[1]}",
        }
        return self.add_item("accessors", accessor | properties)

    def add_image(self, content):
        return self.add_item("images", {"bufferView": self.add_view(content)})

    def set_texture(self, texture):
        self.material["pbrMetallicRoughness"] = {"baseColorTexture": {"index": self.add_item("textures", texture)}}

    def build_glb(self):
        text = json.dumps({"buffers": [{"byteLength": len(self.binary)}]} | self.document).encode()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text
        chunks += struct.pack("<I4s", len(self.binary), b"BIN\0") + self.binary
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks

    def build_gltf(self, buffer_uri):
        return json.dumps(self.document | {"buffers": [{"uri": buffer_uri, "byteLength": len(self.binary)}]}).encode()


def build_ply(encoding, vertex_columns, polygons, face_columns=None, comments=()):
    """Return a PLY file. Columns map names to arrays, whose dtypes are declared; a 2D column is a list property."""
    byte_order = ">" if encoding == "binary_big_endian" else "<"
    header = ["ply", f"format {encoding} 1.0", *(f"comment {each}" for each in comments)]
    face_columns = {"vertex_indices": [np.array(each, np.int32) for each in polygons]} | (face_columns or {})
    body = b""
    for element_name, columns in (("vertex", vertex_columns), ("face", face_columns)):
        rows = list(zip(*columns.values(), strict=True))
        header.append(f"element {element_name} {len(rows)}")
        for name, value in zip(columns, rows[0], strict=True):
            header.append(f"property {'list uchar ' if value.ndim else ''}{value.dtype.name} {name}")
        for row in rows:
            values = [each for value in row for each in ([np.uint8(len(value)), *value] if value.ndim else [value])]
            if encoding == "ascii":
                body += " ".join(map(str, values)).encode() + b"\n"
            else:
                body += b"".join(np.array(each, each.dtype.newbyteorder(byte_order)).tobytes() for each in values)
    return "\n".join([*header, "end_header", ""]).encode() + body


def name_columns(names, values, dtype):
    return dict(zip(names.split(), np.asarray(values, dtype).T, strict=True))


def load_surfaces(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_mesh(path.read_bytes(), path, np.eye(3))


def get_triangles(surfaces):
    vertices, faces = concatenate_surfaces(surfaces)
    return vertices[faces]


def build_room(width, height, depth):
    """Return a Y-up box that faces inwards, with its floor at y = 0."""
    room = trimesh.creation.box([width, height, depth]).apply_translation([0, height / 2, 0])
    room.invert()
    return room
