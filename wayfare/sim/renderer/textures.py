"""Materials laid out for kernels: a table of samplers, and every texture's mip levels in one byte array.

Each level has a border that continues it by its wrap mode, so that sampling never wraps an index. The formats are:

- RGB, 3 bytes a texel, with a border of one texel. A level is stored as vertical strips of `STRIP_WIDTH` columns, each
  with a copy of the next column, so that texels that are near in any direction share cache lines and pages.
- ETC1S, from Basis images, as rows of 8-byte blocks of 4×4 texels, with a border of one block. It is sampled without
  being expanded. A block's first word is its base color and then its larger intensity offset, a byte each. Its second
  word has the 2-bit selector of texel (x, y) at bit `8 * y + 2 * x`.
"""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wayfare.errors import InputError
from wayfare.sim.renderer.records import BLOCK_BYTES, MATERIAL, MAX_LEVELS, ROW_BYTES, STRIP_WIDTH, WRAP_MODES
from wayfare.sim.scenes.basis import INTENSITY_TABLES, decode_basis, is_basis, read_basis_header
from wayfare.sim.scenes.images import decode_image, read_image_size
from wayfare.sim.scenes.surfaces import Material, Texture, check_materials

MAX_TEXTURE_BYTES = 8 << 30
"""The limit on a scene's stored textures: 2 billion RGB texels, or 12 billion of Basis."""

# Textures start on 16-byte boundaries, and the last may be read a word past its end.
_ALIGNMENT = 16
# Textures are decoded in parallel, as many as fit in this much temporary memory.
_DECODING_BYTES = 1 << 30


class _Layout(NamedTuple):
    """How a texture is stored, as far as its header tells."""

    level_sizes: list[tuple[int, int]]
    """Width and height in texels."""
    is_compressed: bool
    is_flipped: bool

    def get_level_shape(self, level: int) -> tuple[int, int, int]:
        """Return the shape in bytes of a stored level."""
        width, height = self.level_sizes[level]
        if self.is_compressed:
            return math.ceil(height / 4) + 2, math.ceil(width / 4) + 2, BLOCK_BYTES
        return width // STRIP_WIDTH + 1, height + 2, ROW_BYTES

    def compute_offsets(self) -> np.ndarray:
        """Return each level's offset in bytes, and then the texture's size."""
        return np.cumsum([0, *(math.prod(self.get_level_shape(level)) for level in range(len(self.level_sizes)))])


def pack_materials(materials: Sequence[Material], source: object) -> tuple[np.ndarray, np.ndarray]:
    """Decode the textures of some materials.

    Args:
        materials: The materials, which may share textures.
        source: The mesh file, for error messages.

    Returns:
        A `MATERIAL` for each material, and the uint8 array that they point into.

    Raises:
        InputError: If an image is corrupt or unsupported, or the textures exceed `MAX_TEXTURE_BYTES`.
    """
    check_materials(materials)
    textures = [_apply_id_sampler(material.texture) if material.texture else None for material in materials]
    layouts = {texture: _read_layout(texture, source) for texture in dict.fromkeys(textures) if texture}
    sizes = [math.ceil(layout.compute_offsets()[-1] / _ALIGNMENT) * _ALIGNMENT for layout in layouts.values()]
    if sum(sizes) > MAX_TEXTURE_BYTES:
        raise InputError(
            f"{source} has {len(sizes)} textures that take {sum(sizes) / 2**30:.1f} GiB once decoded, over the limit "
            f"of {MAX_TEXTURE_BYTES >> 30} GiB. Resize them."
        )
    starts = dict(zip(layouts, np.cumsum([0, *sizes])[:-1].tolist(), strict=True))
    texels = np.zeros(sum(sizes) + _ALIGNMENT, np.uint8)

    def write_texture(texture: Texture) -> None:
        write_levels = _write_block_levels if layouts[texture].is_compressed else _write_rgb_levels
        write_levels(texture, layouts[texture], texels[starts[texture] :], source)

    worker_count = min(os.cpu_count() or 1, 8, _DECODING_BYTES // (2 * max(sizes, default=1)))
    with ThreadPoolExecutor(max(worker_count, 1)) as pool:
        list(pool.map(write_texture, layouts))

    table = np.zeros(len(materials), MATERIAL)
    for row, material, texture in zip(table.view(np.recarray), materials, textures, strict=True):
        row.color = material.color
        row.last_level = -1
        if texture:
            row.start = starts[texture]
            _describe_texture(row, texture, layouts[texture])
    return table, texels


def _apply_id_sampler(texture: Texture) -> Texture:
    """Return the texture with the sampler that Habitat gives to instance ids, if it holds any."""
    if texture.lookup_instance_ids is None:
        return texture
    return replace(texture, wrap_u="clamp", wrap_v="clamp", smooth_near=False, smooth_far=False, mipmaps="none")


def _read_layout(texture: Texture, source: object) -> _Layout:
    if is_basis(texture.image) and texture.lookup_instance_ids is None:
        # Habitat uploads the stored levels of a compressed image, and generates none.
        header = read_basis_header(texture.image, source)
        level_count = 1 if texture.mipmaps == "none" else len(header.level_sizes)
        return _Layout(header.level_sizes[:level_count], is_compressed=True, is_flipped=header.is_flipped)
    width, height = read_image_size(texture.image, source)
    level_count = 1 if texture.mipmaps == "none" else max(width, height).bit_length()
    sizes = [(max(width >> level, 1), max(height >> level, 1)) for level in range(level_count)]
    return _Layout(sizes, is_compressed=False, is_flipped=False)


def _describe_texture(row: np.record, texture: Texture, layout: _Layout) -> None:
    levels = np.minimum(np.arange(MAX_LEVELS), len(layout.level_sizes) - 1)
    row["last_level"] = levels[-1]
    row["levels"][:, :2] = np.array(layout.level_sizes)[levels]
    row["levels"][:, 2] = layout.compute_offsets()[levels]
    row["wrap_u"] = WRAP_MODES[texture.wrap_u]
    row["wrap_v"] = WRAP_MODES[texture.wrap_v]
    row["smooth_near"] = texture.smooth_near
    row["smooth_far"] = texture.smooth_far
    row["blend_levels"] = texture.mipmaps == "blended"
    row["is_compressed"] = layout.is_compressed
    row["is_flipped"] = layout.is_flipped


def _get_border_sources(size: int, wrap_mode: str) -> tuple[int, int]:
    """Return the indices of the texels that appear before the first and after the last."""
    return (size - 1, 0) if wrap_mode == "repeat" else (0, size - 1)


def _write_rgb_levels(texture: Texture, layout: _Layout, output: np.ndarray, source: object) -> None:
    import cv2  # Slow to import, and needed only when a scene's textures are not cached.

    pixels = decode_image(texture.image, source)
    if texture.lookup_instance_ids is not None:
        ids = np.ascontiguousarray(texture.lookup_instance_ids(pixels), "<u4")
        pixels = ids[..., None].view(np.uint8)[..., :3]
    for level, offset in enumerate(layout.compute_offsets()[:-1]):
        width, height = layout.level_sizes[level]
        if level:
            # OpenGL makes each level from the one before by a bilinear blit, also at odd sizes.
            pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
        stored = np.ndarray(layout.get_level_shape(level), np.uint8, output, offset)
        padded = np.zeros((height + 2, len(stored) * STRIP_WIDTH + 1, 3), np.uint8)
        padded[1:-1, 1 : width + 1] = pixels
        padded[:, [0, width + 1]] = padded[:, np.add(_get_border_sources(width, texture.wrap_u), 1)]
        padded[[0, -1]] = padded[np.add(_get_border_sources(height, texture.wrap_v), 1)]
        stored[:] = np.ndarray(stored.shape, np.uint8, padded, strides=(3 * STRIP_WIDTH, padded.strides[0], 1))


def _write_block_levels(texture: Texture, layout: _Layout, output: np.ndarray, source: object) -> None:
    levels = decode_basis(texture.image, source)
    for level, offset in enumerate(layout.compute_offsets()[:-1]):
        width, height = layout.level_sizes[level]
        stored = np.ndarray(layout.get_level_shape(level), np.uint8, output, offset).view("<u4")
        stored[1:-1, 1:-1, 0] = _expand_endpoints(levels[level][..., 0])
        stored[1:-1, 1:-1, 1] = levels[level][..., 1]
        # A border block repeats one column, or one row, of the block that it continues.
        for border, column in zip((0, -1), _get_border_sources(width, texture.wrap_u), strict=True):
            stored[:, border] = stored[:, column // 4 + 1]
            stored[:, border, 1] = (stored[:, border, 1] >> 2 * (column % 4) & 0x03030303) * 0x55
        for border, row in zip((0, -1), _get_border_sources(height, texture.wrap_v), strict=True):
            stored[border] = stored[row // 4 + 1]
            stored[border, :, 1] = (stored[border, :, 1] >> 8 * (row % 4) & 0xFF) * 0x01010101


def _expand_endpoints(endpoints: np.ndarray) -> np.ndarray:
    """Convert `decode_basis`'s endpoints to a base color and the larger intensity offset, a byte each."""
    colors = (endpoints & 0x1F) | (endpoints & 0x3E0) << 3 | (endpoints & 0x7C00) << 6
    colors = colors << 3 | colors >> 2 & 0x070707
    return colors | INTENSITY_TABLES[:, 3].astype(np.uint32)[endpoints >> 15] << 24
