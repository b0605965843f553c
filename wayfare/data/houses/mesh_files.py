"""Encodes a house's render mesh (`.glb`) and semantic mesh (`_semantic.ply`)."""

import struct

import numpy as np
import orjson

from wayfare.data.houses.mesh import HouseMesh
from wayfare.data.houses.textures import generate_texture

_COMPONENT_TYPES = {"uint8": 5121, "uint16": 5123, "uint32": 5125, "float32": 5126}
_UNLIT = "KHR_materials_unlit"
_LINEAR = 9729
_TRILINEAR = 9987
_WELD_TOLERANCE = 1e-4
_PLY_VERTEX = np.dtype([("position", "<f4", 3), ("color", "u1", 3)])
_PLY_FACE = np.dtype([("count", "u1"), ("corners", "<i4", 3), ("object", "<i4")])
_PLY_HEADER = """ply
format binary_little_endian 1.0
element vertex {vertices}
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
element face {faces}
property list uchar int vertex_indices
property int object_id
end_header
"""


class _GlbBuilder:
    """A minimal GLB writer. trimesh is not used because it would re-encode the JPEG textures."""

    def __init__(self) -> None:
        self.entries: dict[str, list[dict[str, object]]] = {}
        self.binary = bytearray()

    def add_entry(self, section: str, **fields: object) -> int:
        self.entries.setdefault(section, []).append(fields)
        return len(self.entries[section]) - 1

    def add_buffer_view(self, content: bytes) -> int:
        start = len(self.binary)
        self.binary += content + bytes(-len(content) % 4)
        return self.add_entry("bufferViews", buffer=0, byteOffset=start, byteLength=len(content))

    def add_accessor(self, array: np.ndarray, **fields: object) -> int:
        fields |= {"componentType": _COMPONENT_TYPES[array.dtype.name], "count": len(array)}
        accessor_type = "SCALAR" if array.ndim == 1 else f"VEC{array.shape[1]}"
        return self.add_entry(
            "accessors", bufferView=self.add_buffer_view(array.tobytes()), type=accessor_type, **fields
        )

    def to_bytes(self) -> bytes:
        self.add_entry("buffers", byteLength=len(self.binary))
        text = orjson.dumps({"asset": {"version": "2.0"}, "extensionsUsed": [_UNLIT], "scene": 0, **self.entries})
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.binary), b"BIN")
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks) + len(self.binary)) + chunks + self.binary


def encode_glb(mesh: HouseMesh, colors: np.ndarray) -> bytes:
    """Encode a z-up GLB with one mesh per texture. `colors`, uint8 [V, 3], multiplies the textures."""
    gltf = _GlbBuilder()
    sampler = gltf.add_entry("samplers", magFilter=_LINEAR, minFilter=_TRILINEAR)
    names, part_patterns = np.unique([finish.pattern for finish in mesh.materials], return_inverse=True)
    face_patterns = part_patterns[mesh.vertex_parts[mesh.shape.faces[:, 0]]]
    nodes = []
    for index, name in enumerate(names.tolist()):
        vertex_indices, corners = np.unique(mesh.shape.faces[face_patterns == index].ravel(), return_inverse=True)
        positions = mesh.shape.vertices[vertex_indices].astype(np.float32)
        attributes = {
            "POSITION": gltf.add_accessor(positions, min=positions.min(0).tolist(), max=positions.max(0).tolist()),
            "COLOR_0": gltf.add_accessor(
                np.pad(colors[vertex_indices], ((0, 0), (0, 1)), constant_values=255), normalized=True
            ),
        }
        surface: dict[str, object] = {"metallicFactor": 0}
        if name != "plain":
            attributes["TEXCOORD_0"] = gltf.add_accessor(mesh.shape.uvs[vertex_indices].astype(np.float32))
            image = gltf.add_entry(
                "images", bufferView=gltf.add_buffer_view(generate_texture(name)), mimeType="image/jpeg"
            )
            surface["baseColorTexture"] = {"index": gltf.add_entry("textures", source=image, sampler=sampler)}
        material = gltf.add_entry("materials", name=name, pbrMetallicRoughness=surface, extensions={_UNLIT: {}})
        indices = gltf.add_accessor(corners.astype(np.uint16 if len(vertex_indices) < 0xFFFF else np.uint32))
        primitive = {"attributes": attributes, "indices": indices, "material": material}
        nodes.append(gltf.add_entry("nodes", mesh=gltf.add_entry("meshes", primitives=[primitive])))
    gltf.add_entry("scenes", nodes=nodes)
    return gltf.to_bytes()


def encode_semantic_ply(mesh: HouseMesh) -> bytes:
    """Encode the triangles with object ids. Habitat stores ids per vertex, so objects share no vertices."""
    corners = mesh.shape.faces.ravel()
    objects = mesh.objects[mesh.vertex_parts]
    keys = np.column_stack([objects, (mesh.shape.vertices / _WELD_TOLERANCE).round()]).astype(np.int32)
    _, first_indices, welded = np.unique(keys.view("V16").ravel(), return_index=True, return_inverse=True)
    vertex_indices, corners = np.unique(welded[corners], return_inverse=True)
    vertices = np.empty(len(vertex_indices), _PLY_VERTEX)
    faces = np.empty(len(mesh.shape.faces), _PLY_FACE)
    vertices["position"] = mesh.shape.vertices[first_indices[vertex_indices]]
    vertices["color"] = (objects[first_indices[vertex_indices], None] + 1) * (67, 131, 199) % (251, 241, 239)
    faces["count"] = 3
    faces["corners"] = corners.reshape(-1, 3)
    faces["object"] = objects[mesh.shape.faces[:, 0]]
    return _PLY_HEADER.format(vertices=len(vertices), faces=len(faces)).encode() + vertices.tobytes() + faces.tobytes()
