"""Reduces glTF materials to what Habitat's flat shader uses: a color factor and one texture."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.scenes import gltf_schema as schema
from wayfare.sim.scenes.gltf_buffers import BufferReader
from wayfare.sim.scenes.gltf_schema import get_item
from wayfare.sim.scenes.surfaces import Material, Texture, Wrap

FALLBACK_IMAGE_EXTENSIONS = (
    "EXT_texture_webp",
    "KHR_texture_basisu",
    "EXT_texture_avif",
    "EXT_texture_astc",
    "MSFT_texture_dds",
)
"""Used where a texture has no `source` of its own. An unsupported format is refused when color is rendered."""
BASIS_EXTENSION = "GOOGLE_texture_basis"

_WRAPS: dict[int, Wrap] = {10497: "repeat", 33071: "clamp", 33648: "mirror"}
_NEAREST = 9728
# Whether each minification filter is bilinear within a level, and how it uses mip levels.
_MIN_FILTERS: dict[int, tuple[bool, Literal["none", "nearest", "blended"]]] = {
    _NEAREST: (False, "none"),
    9729: (True, "none"),
    9984: (False, "nearest"),
    9985: (True, "nearest"),
    9986: (False, "blended"),
    9987: (True, "blended"),
}


class MaterialBinding(NamedTuple):
    """A material, and the attribute and transform that give its texture coordinates."""

    material: Material
    uv_attribute: str
    uv_transform: schema.TextureTransform

    def transform_uv(self, uv: np.ndarray) -> np.ndarray:
        """Apply `KHR_texture_transform` to [V, 2] texture coordinates."""
        cosine = np.cos(self.uv_transform.rotation)
        sine = np.sin(self.uv_transform.rotation)
        return uv * self.uv_transform.scale @ np.array([[cosine, -sine], [sine, cosine]]) + self.uv_transform.offset


def read_material(
    material: schema.GltfMaterial, document: schema.Document, buffers: BufferReader, path: Path
) -> MaterialBinding:
    """Convert a material of the file `path`. A texture that cannot be read becomes the material's `color_error`."""
    color, texture_info = _select_color(material)
    result = Material(color=color)
    if texture_info is None:
        return MaterialBinding(result, "TEXCOORD_0", schema.TextureTransform())
    try:
        result = replace(result, texture=_read_texture(texture_info.index, document, buffers))
    except InputError as error:
        result = replace(result, color_error=str(error))
    except ValueError as error:
        result = replace(result, color_error=f"{path} has an invalid texture: {error}. Download or export it again.")
    transform = texture_info.extensions.transform
    uv_set = texture_info.tex_coord if transform.tex_coord is None else transform.tex_coord
    return MaterialBinding(result, f"TEXCOORD_{uv_set}", transform)


def is_emissive_only(material: schema.GltfMaterial) -> bool:
    """Return whether all of a material's color is emitted, so that flat shading renders it black."""
    return any(material.emissive_factor) and not any(_select_color(material)[0])


def list_ignored_features(material: schema.GltfMaterial) -> list[str]:
    """Describe the properties of a material that change the image in a glTF viewer, but not in Habitat."""
    features = {
        "doubleSided (back faces are culled)": material.double_sided,
        "alphaMode (every surface is opaque)": material.alpha_mode != "OPAQUE",
        "emissive color (only the base color is rendered)": any(material.emissive_factor),
    }
    return [description for description, is_present in features.items() if is_present]


def _select_color(material: schema.GltfMaterial) -> tuple[tuple[float, ...], schema.TextureInfo | None]:
    """Choose between the two workflows as Magnum's `FlatMaterialData` does: the one with a texture wins."""
    base = material.pbr_metallic_roughness
    diffuse = material.extensions.specular_glossiness
    if base.base_color_texture:
        factor = base.base_color_factor
    elif diffuse.diffuse_texture:
        factor = diffuse.diffuse_factor
    else:
        factor = base.base_color_factor or diffuse.diffuse_factor
    return (factor or (1.0, 1.0, 1.0))[:3], base.base_color_texture or diffuse.diffuse_texture


def _read_texture(index: int, document: schema.Document, buffers: BufferReader) -> Texture:
    texture = get_item(document.textures, index, "textures")
    sources = {name: extension.source for name, extension in texture.extensions.items()}
    candidates = [sources.get(BASIS_EXTENSION), texture.source, *map(sources.get, FALLBACK_IMAGE_EXTENSIONS)]
    image_index = next((candidate for candidate in candidates if candidate is not None), None)
    if image_index is None:
        raise ValueError(f"textures[{index}] has no source, and its extensions are {list(sources)!r:.200}")
    sampler = schema.Sampler() if texture.sampler is None else get_item(document.samplers, texture.sampler, "samplers")
    is_bilinear, mipmaps = _MIN_FILTERS[sampler.min_filter]
    return Texture(
        image=buffers.read_image(image_index),
        wrap_u=_WRAPS[sampler.wrap_s],
        wrap_v=_WRAPS[sampler.wrap_t],
        smooth_near=sampler.mag_filter != _NEAREST,
        smooth_far=is_bilinear,
        mipmaps=mipmaps,
    )
