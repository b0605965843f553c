"""Reads `.glb` and `.gltf` files. trimesh drops texture samplers, which change the image, so this is a separate reader.

A file that Habitat opens is rendered as Habitat renders it, and the properties that this ignores are logged. Draco and
required GPU instancing, which Habitat refuses, follow the glTF specification.
"""

import functools
import logging
import struct
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.scenes import gltf_schema as schema
from wayfare.sim.scenes.gltf_buffers import BufferReader, normalize_components, parse_file_uri
from wayfare.sim.scenes.gltf_draco import decode_draco
from wayfare.sim.scenes.gltf_materials import (
    BASIS_EXTENSION,
    FALLBACK_IMAGE_EXTENSIONS,
    MaterialBinding,
    is_emissive_only,
    list_ignored_features,
    read_material,
)
from wayfare.sim.scenes.gltf_schema import get_item
from wayfare.sim.scenes.surfaces import MAX_TRIANGLES, Surface
from wayfare.utils.files import parse_json, read_bytes
from wayfare.utils.terminal import escape_line

MAX_INSTANCES = 1_000_000
"""The most placements of meshes in a scene, by nodes and by GPU instancing together."""

_GLB_HEADER_BYTES = 20
_CHUNK_HEADER_BYTES = 8
_TRIANGLES = 4
_TRIANGLE_STRIP = 5
_INSTANCING_EXTENSION = "EXT_mesh_gpu_instancing"
_SUPPORTED_EXTENSIONS = {
    BASIS_EXTENSION,
    *FALLBACK_IMAGE_EXTENSIONS,
    _INSTANCING_EXTENSION,
    "KHR_draco_mesh_compression",
    "KHR_materials_pbrSpecularGlossiness",
    "KHR_materials_unlit",
    "KHR_mesh_quantization",
    "KHR_texture_transform",
    # These affect only lighting, which flat shading has none of.
    "KHR_lights_punctual",
    "KHR_materials_anisotropy",
    "KHR_materials_clearcoat",
    "KHR_materials_emissive_strength",
    "KHR_materials_ior",
    "KHR_materials_iridescence",
    "KHR_materials_sheen",
    "KHR_materials_specular",
}


def read_glb(content: bytes, path: Path) -> list[Surface]:
    """Return the default scene's surfaces in the file's frame, with node transforms applied.

    Args:
        content: A binary glTF file.
        path: Its path, for external files and error messages.

    Raises:
        InputError: If the file is invalid, exceeds a limit or requires an unsupported extension.
    """
    return _read_document(*_split_glb(content, path), path)


def read_gltf(content: bytes, path: Path) -> list[Surface]:
    """Do what `read_glb` does, for a JSON glTF file."""
    return read_glb(content, path) if content.startswith(b"glTF") else _read_document(content, memoryview(b""), path)


def list_gltf_references(path: Path) -> list[str]:
    """Return the names of the external buffers and images of a `.glb` or `.gltf` file. No binary chunk is read."""
    with path.open("rb") as stream:
        header = stream.read(_GLB_HEADER_BYTES)
        json_length = min(int.from_bytes(header[12:16], "little"), path.stat().st_size)
        text = stream.read(json_length) if header.startswith(b"glTF") else read_bytes(path)
    resources = parse_json(text, schema.Resources, path)
    names = (parse_file_uri(resource.uri) for resource in [*resources.buffers, *resources.images] if resource.uri)
    return [name for name in names if name]


def _split_glb(content: bytes, path: Path) -> tuple[bytes, memoryview]:
    """Return the JSON chunk and the binary chunk."""
    if len(content) < _GLB_HEADER_BYTES or not content.startswith(b"glTF"):
        raise InputError(f"{path} is not a binary glTF file. Export the scene as `.glb`, or download it again.")
    version, length, json_length = struct.unpack_from("<3I", content, 4)
    if version != 2 or length > len(content):
        problem = f"is glTF {version}, not 2" if version != 2 else f"is truncated at {len(content)} of {length} bytes"
        raise InputError(f"{path} {problem}. Download or export it again.")
    json_end = _GLB_HEADER_BYTES + json_length
    return content[_GLB_HEADER_BYTES:json_end], memoryview(content)[json_end + _CHUNK_HEADER_BYTES :]


def _read_document(text: bytes, binary_chunk: memoryview, path: Path) -> list[Surface]:
    _check_header(parse_json(text, schema.Header, path), path)
    try:
        return _SceneReader(parse_json(text, schema.Document, path), binary_chunk, path).read_surfaces()
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path} is not valid glTF: {error}. Download or export it again.") from None


def _check_header(header: schema.Header, path: Path) -> None:
    if not str(header.asset.version).startswith("2"):
        raise InputError(f"{path} is glTF {header.asset.version!r:.20}, not 2. Export it as glTF 2.0.")
    for extension in header.extensions_required:
        if extension not in _SUPPORTED_EXTENSIONS:
            feature = "meshopt compression" if "meshopt" in extension else "that extension"
            raise InputError(
                f"{path} requires the glTF extension {extension!r:.80}, which is not supported. "
                f"Export it without {feature}."
            )


class _SceneReader:
    def __init__(self, document: schema.Document, binary_chunk: memoryview, path: Path) -> None:
        self._document = document
        self._path = path
        self._buffers = BufferReader(document, binary_chunk, path)
        self._bindings: dict[int | None, MaterialBinding] = {}
        self._ignored_features: set[str] = set()
        self._instance_count = 0

    def read_surfaces(self) -> list[Surface]:
        placements = [
            (primitive, transforms)
            for mesh_index, transforms in self._collect_transforms().items()
            for primitive in self._document.meshes[mesh_index].primitives
            if primitive.mode >= _TRIANGLES and "POSITION" in primitive.attributes
        ]
        # Counted from the accessors before any is read, since instancing multiplies a small file.
        triangle_count = sum(self._count_triangles(primitive) * len(transforms) for primitive, transforms in placements)
        if triangle_count > MAX_TRIANGLES:
            raise InputError(f"{self._path} has over {MAX_TRIANGLES:,} triangles. Simplify it.")
        surfaces = [
            _place_instances(self._read_primitive(primitive), transforms) for primitive, transforms in placements
        ]
        if all(is_emissive_only(self._get_material(index)) for index in self._bindings):
            message = (
                f"{self._path} has only emissive materials with a black base color. Flat shading ignores emission, as "
                "in Habitat, so every frame would be black. Export it with the emissive texture as the base color."
            )
            return [replace(surface, material=replace(surface.material, color_error=message)) for surface in surfaces]
        if self._ignored_features:
            features = "; ".join(sorted(self._ignored_features))
            logging.getLogger(__name__).warning("%s: ignored, as in Habitat: %s.", escape_line(self._path), features)
        return surfaces

    def _collect_transforms(self) -> dict[int, np.ndarray]:
        """Return the [N, 4, 4] transforms of each mesh's instances, by mesh index, in depth-first order."""
        if not self._document.scenes:
            raise InputError(f"{self._path} has no glTF scene, so nothing places its meshes. Export it with a scene.")
        roots = get_item(self._document.scenes, self._document.scene, "scenes").nodes
        pending = [(index, np.eye(4)) for index in reversed(roots)]
        visited = set()
        transforms = defaultdict(list)
        while pending:
            index, parent_transform = pending.pop()
            if index in visited:
                raise ValueError(f"node {index} has two parents")
            visited.add(index)
            node = get_item(self._document.nodes, index, "nodes")
            transform = parent_transform @ _compute_node_transform(node)
            pending += [(child, transform) for child in reversed(node.children)]
            if node.mesh is not None:
                mesh = get_item(self._document.meshes, node.mesh, "meshes")
                if any(node.weights or mesh.weights):
                    self._ignored_features.add("morph weights (the base shape is rendered)")
                transforms[node.mesh].append(transform @ self._read_instances(node))
        return {mesh_index: np.concatenate(matrices) for mesh_index, matrices in transforms.items()}

    def _read_instances(self, node: schema.Node) -> np.ndarray:
        """Return the [N, 4, 4] transforms of a node's instances, relative to the node."""
        attributes = node.extensions.instancing.attributes if node.extensions.instancing else {}
        if attributes and _INSTANCING_EXTENSION not in self._document.extensions_required:
            self._ignored_features.add(f"{_INSTANCING_EXTENSION} (one instance is rendered, unless it is required)")
            attributes = {}
        counts = {self._get_accessor(index).count for index in attributes.values()} or {1}
        if len(counts) > 1:
            raise ValueError(f"the accessors of {_INSTANCING_EXTENSION} have different counts")
        (count,) = counts
        self._instance_count += count
        if self._instance_count > MAX_INSTANCES:
            raise InputError(f"{self._path} has over {MAX_INSTANCES:,} mesh instances. Simplify it.")
        if not attributes:
            return np.eye(4)[None]

        def read_attribute(name: str, default: tuple[int, ...]) -> np.ndarray:
            if name not in attributes:
                return np.tile(default, (count, 1))
            return self._buffers.read_accessor(attributes[name], len(default))

        return _compose_transforms(
            read_attribute("TRANSLATION", (0, 0, 0)),
            read_attribute("ROTATION", (0, 0, 0, 1)),
            read_attribute("SCALE", (1, 1, 1)),
        )

    def _get_accessor(self, index: int) -> schema.Accessor:
        return get_item(self._document.accessors, index, "accessors")

    def _get_material(self, index: int | None) -> schema.GltfMaterial:
        return schema.GltfMaterial() if index is None else get_item(self._document.materials, index, "materials")

    def _count_triangles(self, primitive: schema.Primitive) -> int:
        """Return a primitive's share of `MAX_TRIANGLES`, in which three vertices cost as much as a triangle."""
        vertex_count = self._get_accessor(primitive.attributes["POSITION"]).count
        index_count = vertex_count if primitive.indices is None else self._get_accessor(primitive.indices).count
        return max(index_count // 3 if primitive.mode == _TRIANGLES else index_count, vertex_count // 3, 1)

    def _read_primitive(self, primitive: schema.Primitive) -> Surface:
        if primitive.material not in self._bindings:
            material = self._get_material(primitive.material)
            self._bindings[primitive.material] = read_material(material, self._document, self._buffers, self._path)
            self._ignored_features.update(list_ignored_features(material))
        binding = self._bindings[primitive.material]
        read_attribute: Callable[[str, int], np.ndarray] = functools.partial(self._read_attribute, primitive)
        if draco := primitive.extensions.draco:
            # Encoders split vertices and drop faces after the accessors are written, so their counts are inexact.
            content = bytes(self._buffers.read_view(draco.buffer_view))
            faces, decoded = decode_draco(content, 3 * self._count_triangles(primitive))
            by_name = {name: decoded.get(unique_id) for name, unique_id in draco.attributes.items()}
            read_attribute = functools.partial(self._read_draco_attribute, primitive, by_name)
        else:
            faces = _assemble_faces(self._read_indices(primitive), primitive.mode)
        has_uv = binding.uv_attribute in primitive.attributes
        return Surface(
            vertices=read_attribute("POSITION", 3),
            faces=faces,
            material=binding.material,
            uv=binding.transform_uv(read_attribute(binding.uv_attribute, 2)) if has_uv else None,
            colors=read_attribute("COLOR_0", 3) if "COLOR_0" in primitive.attributes else None,
        )

    def _read_indices(self, primitive: schema.Primitive) -> np.ndarray:
        if primitive.indices is None:
            # The accessor is read so that its count is checked against its buffer before the allocation.
            return np.arange(len(self._read_attribute(primitive, "POSITION", 3)))
        indices = self._buffers.read_accessor(primitive.indices, 1)[:, 0]
        if indices.dtype.kind == "f":
            raise ValueError(f"accessors[{primitive.indices}] holds indices that are not integers")
        return indices.astype(np.int64)

    def _read_attribute(self, primitive: schema.Primitive, name: str, column_count: int) -> np.ndarray:
        count = self._get_accessor(primitive.attributes[name]).count
        vertex_count = self._get_accessor(primitive.attributes["POSITION"]).count
        if count != vertex_count:
            raise ValueError(f"a primitive has {count:,} values of {name} for {vertex_count:,} vertices")
        return self._buffers.read_accessor(primitive.attributes[name], column_count)

    def _read_draco_attribute(
        self, primitive: schema.Primitive, decoded: dict[str, np.ndarray | None], name: str, column_count: int
    ) -> np.ndarray:
        if name not in decoded:
            return self._read_attribute(primitive, name, column_count)
        values = decoded[name]
        if values is None or values.ndim != 2 or values.shape[1] < column_count:
            raise ValueError(f"a Draco stream has no {name} of {column_count} components")
        return normalize_components(values[:, :column_count], self._get_accessor(primitive.attributes[name]))


def _compute_node_transform(node: schema.Node) -> np.ndarray:
    if node.matrix:
        return np.reshape(node.matrix, (4, 4)).T
    return _compose_transforms(np.array([node.translation]), np.array([node.rotation]), np.array([node.scale]))[0]


def _compose_transforms(translations: np.ndarray, rotations: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return [N, 4, 4] matrices from [N, 3] translations, [N, 4] quaternions (x, y, z, w) and [N, 3] scales."""
    x, y, z, w = rotations.astype(float).T
    zero = np.zeros_like(x)
    skew = np.stack([zero, -z, y, z, zero, -x, -y, x, zero], axis=1).reshape(-1, 3, 3)
    matrices = np.tile(np.eye(4), (len(x), 1, 1))
    matrices[:, :3, :3] = (np.eye(3) + 2 * w[:, None, None] * skew + 2 * skew @ skew) * scales[:, None]
    matrices[:, :3, 3] = translations
    return matrices


def _place_instances(surface: Surface, transforms: np.ndarray) -> Surface:
    """Merge a copy of a surface for each of [N, 4, 4] transforms. Mirrored copies still face outwards."""
    if len(transforms) == 1:
        return surface.apply_transform(transforms[0, :3, :3], transforms[0, :3, 3])
    vertex_count = len(surface.vertices)
    attributes = [values for values in (surface.uv, surface.colors) if values is not None]
    # After merging, such an index would silently refer to the next copy.
    if ((surface.faces < 0) | (surface.faces >= vertex_count)).any() or any(
        len(values) != vertex_count for values in attributes
    ):
        raise ValueError("a face refers to a vertex that does not exist")
    linear = transforms[:, :3, :3]
    vertices = surface.vertices @ linear.mT
    vertices += transforms[:, None, :3, 3]
    faces = np.where(np.linalg.det(linear)[:, None, None] < 0, surface.faces[:, ::-1], surface.faces)
    faces += vertex_count * np.arange(len(transforms))[:, None, None]
    return replace(
        surface,
        vertices=vertices.reshape(-1, 3),
        faces=faces.reshape(-1, 3),
        uv=None if surface.uv is None else np.tile(surface.uv, (len(transforms), 1)),
        colors=None if surface.colors is None else np.tile(surface.colors, (len(transforms), 1)),
    )


def _assemble_faces(indices: np.ndarray, mode: int) -> np.ndarray:
    if mode == _TRIANGLES:
        if len(indices) % 3:
            raise ValueError(f"a triangle primitive has {len(indices):,} indices, which is not a multiple of 3")
        return indices.reshape(-1, 3)
    first = np.arange(len(indices) - 2)
    if mode == _TRIANGLE_STRIP:
        corners = [first, first + 1 + first % 2, first + 2 - first % 2]
    else:
        corners = [first + 1, first + 2, np.zeros_like(first)]
    return indices[np.stack(corners, axis=1)]
