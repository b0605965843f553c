"""The parts of a glTF 2.0 document that flat shading depends on. Other properties are ignored."""

from typing import Annotated, Literal

import msgspec
from msgspec import field

Index = Annotated[int, msgspec.Meta(ge=0, lt=1 << 40)]
Color = Annotated[tuple[float, ...], msgspec.Meta(min_length=3, max_length=4)]
ComponentType = Literal[5120, 5121, 5122, 5123, 5125, 5126]


class _Object(msgspec.Struct, rename="camel", kw_only=True):
    pass


class Asset(_Object):
    version: str | float = "2.0"


class Resource(_Object):
    """A buffer or an image."""

    uri: str | None = None
    buffer_view: Index | None = None


class BufferView(_Object):
    buffer: Index
    byte_length: Index
    byte_offset: Index = 0
    byte_stride: Index = 0


class SparseArray(_Object):
    buffer_view: Index
    byte_offset: Index = 0
    component_type: Literal[5121, 5123, 5125] = 5125


class Sparse(_Object):
    count: Index
    indices: SparseArray
    values: SparseArray


class Accessor(_Object):
    component_type: ComponentType
    count: Index
    type: str
    buffer_view: Index | None = None
    byte_offset: Index = 0
    normalized: bool = False
    sparse: Sparse | None = None


class Sampler(_Object):
    mag_filter: int = 9729
    min_filter: Literal[9728, 9729, 9984, 9985, 9986, 9987] = 9987
    wrap_s: Literal[10497, 33071, 33648] = 10497
    wrap_t: Literal[10497, 33071, 33648] = 10497


class ImageSource(_Object):
    source: Index | None = None


class GltfTexture(_Object):
    source: Index | None = None
    sampler: Index | None = None
    extensions: dict[str, ImageSource] = {}


class TextureTransform(_Object):
    offset: tuple[float, float] = (0, 0)
    rotation: float = 0
    scale: tuple[float, float] = (1, 1)
    tex_coord: Index | None = None


class TextureInfoExtensions(_Object):
    transform: TextureTransform = field(name="KHR_texture_transform", default_factory=TextureTransform)


class TextureInfo(_Object):
    index: Index
    tex_coord: Index = 0
    extensions: TextureInfoExtensions = field(default_factory=TextureInfoExtensions)


class MetallicRoughness(_Object):
    base_color_factor: Color | None = None
    base_color_texture: TextureInfo | None = None


class SpecularGlossiness(_Object):
    diffuse_factor: Color | None = None
    diffuse_texture: TextureInfo | None = None


class MaterialExtensions(_Object):
    specular_glossiness: SpecularGlossiness = field(
        name="KHR_materials_pbrSpecularGlossiness", default_factory=SpecularGlossiness
    )


class GltfMaterial(_Object):
    pbr_metallic_roughness: MetallicRoughness = field(default_factory=MetallicRoughness)
    emissive_factor: Color = (0, 0, 0)
    alpha_mode: str = "OPAQUE"
    double_sided: bool = False
    extensions: MaterialExtensions = field(default_factory=MaterialExtensions)


class Draco(_Object):
    buffer_view: Index
    attributes: dict[str, Index]


class PrimitiveExtensions(_Object):
    draco: Draco | None = field(name="KHR_draco_mesh_compression", default=None)


class Primitive(_Object):
    attributes: dict[str, Index]
    indices: Index | None = None
    material: Index | None = None
    mode: Literal[0, 1, 2, 3, 4, 5, 6] = 4
    extensions: PrimitiveExtensions = field(default_factory=PrimitiveExtensions)


class Mesh(_Object):
    primitives: list[Primitive]
    weights: list[float] = []


class Instancing(_Object):
    attributes: dict[str, Index]


class NodeExtensions(_Object):
    instancing: Instancing | None = field(name="EXT_mesh_gpu_instancing", default=None)


class Node(_Object):
    children: list[Index] = []
    mesh: Index | None = None
    matrix: Annotated[list[float], msgspec.Meta(min_length=16, max_length=16)] | None = None
    translation: tuple[float, float, float] = (0, 0, 0)
    rotation: tuple[float, float, float, float] = (0, 0, 0, 1)
    scale: tuple[float, float, float] = (1, 1, 1)
    weights: list[float] = []
    extensions: NodeExtensions = field(default_factory=NodeExtensions)


class GltfScene(_Object):
    nodes: list[Index] = []


class Header(_Object):
    """What decides whether the rest can be parsed."""

    asset: Asset = field(default_factory=Asset)
    extensions_required: list[str] = []


class Resources(_Object):
    """What can refer to external files."""

    buffers: list[Resource] = []
    images: list[Resource] = []


class Document(Header):
    accessors: list[Accessor] = []
    buffers: list[Resource] = []
    buffer_views: list[BufferView] = []
    images: list[Resource] = []
    materials: list[GltfMaterial] = []
    meshes: list[Mesh] = []
    nodes: list[Node] = []
    samplers: list[Sampler] = []
    scene: Index = 0
    scenes: list[GltfScene] = []
    textures: list[GltfTexture] = []


def get_item[T](items: list[T], index: int, name: str) -> T:
    """Return `items[index]`, or raise `ValueError` naming the document's array `name`."""
    if index >= len(items):
        raise ValueError(f"it refers to {name}[{index}], but has {len(items)} {name}")
    return items[index]
