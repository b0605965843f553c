"""The `.basis` container: its header, its checksums and the byte ranges of its sections."""

import binascii
from dataclasses import dataclass

from wayfare.errors import InputError

MAX_IMAGE_SIDE = 16_384

_SIGNATURE = b"sB"
_KTX2_SIGNATURE = b"\xabKTX 20\xbb"
_VERSION = 0x13
_HEADER_SIZE = 77
_HEADER_CRC_END = 8
_SLICE_RECORD_SIZE = 23
_MAX_LEVEL_COUNT = MAX_IMAGE_SIDE.bit_length()

_FLAG_FLIPPED = 2
_FLAG_ALPHA = 4
_FLAG_SHARED_CODEBOOKS = 8
_FLAG_SRGB = 16

_CODEC_NAMES = {1: "UASTC", 2: "UASTC HDR"}
_TEXTURE_TYPE_NAMES = {1: "a texture array", 2: "a cube map", 3: "a video", 4: "a volume texture"}

# The fields that are read, as (offset, size) in bytes. All are little-endian, and some have three bytes.
_HEADER_FIELDS = {
    "version": (2, 2),
    "header_size": (4, 2),
    "header_crc": (6, 2),
    "data_size": (8, 4),
    "data_crc": (12, 2),
    "slice_count": (14, 3),
    "codec": (20, 1),
    "flags": (21, 2),
    "texture_type": (23, 1),
    "endpoint_count": (39, 2),
    "endpoints_offset": (41, 4),
    "endpoints_size": (45, 3),
    "selector_count": (48, 2),
    "selectors_offset": (50, 4),
    "selectors_size": (54, 3),
    "tables_offset": (57, 4),
    "tables_size": (61, 4),
    "slices_offset": (65, 4),
}
_SLICE_FIELDS = {
    "image_index": (0, 3),
    "level_index": (3, 1),
    "width": (5, 2),
    "height": (7, 2),
    "block_columns": (9, 2),
    "block_rows": (11, 2),
    "offset": (13, 4),
    "size": (17, 4),
}


class CorruptBasisError(InputError):
    """A `.basis` image violates the specification."""

    @classmethod
    def from_cause(cls, source: object, cause: str) -> "CorruptBasisError":
        """Build the error for the file named by `source`."""
        return cls(f"{source} has a damaged Basis image: {cause}. Download or export it again.")


class UnsupportedBasisError(InputError):
    """A Basis Universal image is valid, and uses a feature that this decoder lacks."""

    @classmethod
    def from_feature(cls, source: object, feature: str) -> "UnsupportedBasisError":
        """Build the error for the file named by `source`."""
        return cls(
            f"{source} has a Basis Universal image that is not supported: {feature}. "
            "Convert its textures to PNG, JPEG or 2D ETC1S `.basis` images with local codebooks."
        )


@dataclass(frozen=True, kw_only=True)
class BasisHeader:
    """The validated header of a `.basis` file's first image. Each section is a slice of the file's bytes."""

    level_sizes: list[tuple[int, int]]
    """(width, height) of each stored mip level. Each halves the one before, and the chain may end before 1×1."""
    is_flipped: bool
    """Whether the bottom row is stored first."""
    is_srgb: bool
    endpoint_count: int
    selector_count: int
    endpoint_section: slice
    selector_section: slice
    table_section: slice
    level_sections: list[slice]
    data_section: slice
    data_crc: int


def is_basis(content: bytes) -> bool:
    """Return whether `content` has the signature of `.basis`, or of KTX2, which `read_basis_header` refuses by name."""
    return content.startswith((_SIGNATURE, _KTX2_SIGNATURE))


def compute_crc(content: bytes) -> int:
    """Return the CRC-16/GENIBUS checksum of `content`."""
    return binascii.crc_hqx(content, 0xFFFF) ^ 0xFFFF


def read_basis_header(content: bytes, source: object) -> BasisHeader:
    """Parse and validate a header, without reading the compressed data.

    Args:
        content: A whole `.basis` file.
        source: The file's name, for error messages.

    Returns:
        The header. It omits alpha slices, since scenes are rendered opaque.

    Raises:
        InputError: The file is damaged, or is not a 2D ETC1S image with sides of at most `MAX_IMAGE_SIDE`.
    """
    header = _read_header_fields(content, source)
    _check_features(header, source)
    data_end = _HEADER_SIZE + header["data_size"]
    if data_end > len(content):
        raise CorruptBasisError.from_cause(source, f"it is truncated to {len(content):,} of {data_end:,} bytes")
    if 0 in (header["slice_count"], header["endpoint_count"], header["selector_count"]):
        raise CorruptBasisError.from_cause(source, "it has no slices, endpoints or selectors")

    def get_section(name: str, offset: int, size: int) -> slice:
        if offset < _HEADER_SIZE or offset + size > data_end:
            raise CorruptBasisError.from_cause(source, f"the byte range of its {name} is outside the file")
        return slice(offset, offset + size)

    slice_table = get_section("slice table", header["slices_offset"], header["slice_count"] * _SLICE_RECORD_SIZE)
    record_stride = 2 * _SLICE_RECORD_SIZE if header["flags"] & _FLAG_ALPHA else _SLICE_RECORD_SIZE
    record_offsets = range(slice_table.start, slice_table.stop, record_stride)[:_MAX_LEVEL_COUNT]
    records = [_unpack_fields(content, offset, _SLICE_FIELDS) for offset in record_offsets]
    levels = [record for record in records if record["image_index"] == 0]
    _check_levels(levels, source)
    return BasisHeader(
        level_sizes=[(level["width"], level["height"]) for level in levels],
        is_flipped=bool(header["flags"] & _FLAG_FLIPPED),
        is_srgb=bool(header["flags"] & _FLAG_SRGB),
        endpoint_count=header["endpoint_count"],
        selector_count=header["selector_count"],
        endpoint_section=get_section("endpoint codebook", header["endpoints_offset"], header["endpoints_size"]),
        selector_section=get_section("selector codebook", header["selectors_offset"], header["selectors_size"]),
        table_section=get_section("Huffman tables", header["tables_offset"], header["tables_size"]),
        level_sections=[get_section("mip levels", level["offset"], level["size"]) for level in levels],
        data_section=slice(_HEADER_SIZE, data_end),
        data_crc=header["data_crc"],
    )


def _unpack_fields(content: bytes, start: int, fields: dict[str, tuple[int, int]]) -> dict[str, int]:
    return {
        name: int.from_bytes(content[start + offset : start + offset + size], "little")
        for name, (offset, size) in fields.items()
    }


def _read_header_fields(content: bytes, source: object) -> dict[str, int]:
    if content.startswith(_KTX2_SIGNATURE):
        raise UnsupportedBasisError.from_feature(source, "its container is KTX2")
    if not content.startswith(_SIGNATURE) or len(content) < _HEADER_SIZE:
        raise CorruptBasisError.from_cause(source, f"it does not start with a header of {_HEADER_SIZE} bytes")
    header = _unpack_fields(content, 0, _HEADER_FIELDS)
    if header["version"] != _VERSION:
        raise UnsupportedBasisError.from_feature(source, f"its version is {header['version']:#x}, not {_VERSION:#x}")
    header_crc = compute_crc(content[_HEADER_CRC_END:_HEADER_SIZE])
    if header["header_size"] != _HEADER_SIZE or header["header_crc"] != header_crc:
        raise CorruptBasisError.from_cause(source, "its header checksum does not match")
    return header


def _check_features(header: dict[str, int], source: object) -> None:
    if header["codec"] != 0:
        codec = _CODEC_NAMES.get(header["codec"], f"number {header['codec']}")
        raise UnsupportedBasisError.from_feature(source, f"its codec is {codec}")
    if header["texture_type"] != 0:
        texture_type = _TEXTURE_TYPE_NAMES.get(header["texture_type"], f"of texture type {header['texture_type']}")
        raise UnsupportedBasisError.from_feature(source, f"it is {texture_type}")
    if header["flags"] & _FLAG_SHARED_CODEBOOKS:
        raise UnsupportedBasisError.from_feature(source, "it uses shared codebooks from another file")


def _check_levels(levels: list[dict[str, int]], source: object) -> None:
    """Require a mip chain, which bounds the decoded size at 4/3 of level 0."""
    if not levels:
        raise CorruptBasisError.from_cause(source, "no slice belongs to image 0")
    base_width = levels[0]["width"]
    base_height = levels[0]["height"]
    if max(base_width, base_height) > MAX_IMAGE_SIDE:
        raise InputError(
            f"{source} has a Basis image of {base_width:,}×{base_height:,} texels. "
            f"Resize it to at most {MAX_IMAGE_SIDE:,} a side."
        )
    if len(levels) > max(base_width, base_height).bit_length():
        raise CorruptBasisError.from_cause(source, f"{base_width}×{base_height} texels have {len(levels)} mip levels")
    for level_index, level in enumerate(levels):
        width = max(1, base_width >> level_index)
        height = max(1, base_height >> level_index)
        expected = {
            "level_index": level_index,
            "width": width,
            "height": height,
            "block_columns": (width + 3) // 4,
            "block_rows": (height + 3) // 4,
        }
        for name, value in expected.items():
            if level[name] != value:
                cause = f"mip level {level_index} has {name} {level[name]}, expected {value}"
                raise CorruptBasisError.from_cause(source, cause)
