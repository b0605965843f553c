"""Measures and decodes texture images: JPEG, PNG, WebP, BMP and TGA.

Pillow refuses more than 179 million pixels unless a global is changed, and Gibson's JPEG textures have 268 million.
So the headers of the three formats that glTF allows are parsed here, and OpenCV decodes them straight into the result.
"""

import io
import re
import struct

import numpy as np
from PIL import BmpImagePlugin, ImageFile, TgaImagePlugin

from wayfare.errors import InputError

MAX_IMAGE_SIDE = 16_384

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WebP": rb"RIFF....WEBP",
    "BMP": rb"BM",
    "KTX2": rb"\xabKTX 20\xbb",
    "KTX": rb"\xabKTX 11\xbb",
    "DDS": rb"DDS ",
    "AVIF": rb"....ftypavi[fs]",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II\*\x00|MM\x00\*",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?RADIANCE",
    # TGA has no signature. Its second and third bytes are the color map type and the image type.
    "TGA": rb".[\x00\x01][\x01\x02\x03\x09\x0a\x0b]",
}
_PILLOW_READERS: dict[str, type[ImageFile.ImageFile]] = {
    "BMP": BmpImagePlugin.BmpImageFile,
    "TGA": TgaImagePlugin.TgaImageFile,
}
_SUPPORTED_FORMATS = ("JPEG", "PNG", "WebP", *_PILLOW_READERS)
_JPEG_MARKER = re.compile(rb"\xff([^\x00\xff])")
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_MARKERS_WITHOUT_LENGTH = frozenset({0x01, *range(0xD0, 0xDA)})
_READER_ERRORS = (OSError, SyntaxError, ValueError, IndexError, struct.error)


def read_image_size(content: bytes, source: object) -> tuple[int, int]:
    """Read an image's size from its header, without decoding it.

    Args:
        content: The encoded image.
        source: The mesh file, for error messages.

    Returns:
        The width and the height in pixels.

    Raises:
        InputError: If the format is unsupported, the header is corrupt, or a side exceeds `MAX_IMAGE_SIDE`.
    """
    image_format = _detect_format(content, source)
    try:
        width, height = _parse_size(content, image_format)
    except _READER_ERRORS:
        raise _build_corruption_error(image_format, source) from None
    if min(width, height) < 1:
        raise _build_corruption_error(image_format, source)
    if max(width, height) > MAX_IMAGE_SIDE:
        raise InputError(f"{source} has a {width}×{height} texture. Resize it to at most {MAX_IMAGE_SIDE} a side.")
    return width, height


def decode_image(content: bytes, source: object) -> np.ndarray:
    """Decode an image. Alpha, EXIF orientation and color profiles are ignored, as in Habitat.

    Args:
        content: The encoded image.
        source: The mesh file, for error messages.

    Returns:
        RGB, uint8 [H, W, 3], top row first, of the size that `read_image_size` gives.

    Raises:
        InputError: If `read_image_size` does, or the pixel data is truncated or corrupt.
    """
    import cv2  # Slow to import, and needed only when a scene's textures are not cached.

    width, height = read_image_size(content, source)
    image_format = _detect_format(content, source)
    pixels: np.ndarray | None
    try:
        if image_format in _PILLOW_READERS:
            pixels = np.array(_PILLOW_READERS[image_format](io.BytesIO(content)).convert("RGB"))
        else:
            pixels = cv2.imdecode(
                np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
            )
    except (cv2.error, *_READER_ERRORS):
        raise _build_corruption_error(image_format, source) from None
    if pixels is None or pixels.shape != (height, width, 3):
        raise _build_corruption_error(image_format, source)
    return pixels


def _detect_format(content: bytes, source: object) -> str:
    for image_format, signature in _SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            if image_format not in _SUPPORTED_FORMATS:
                raise InputError(
                    f"{source} has a texture in {image_format} format, which the embedded backend does not decode. "
                    "Export the mesh with JPEG, PNG or WebP textures."
                )
            return image_format
    raise InputError(
        f"{source} has a texture in an unknown format, beginning {content[:8]!r}. The supported formats are "
        f"{', '.join(_SUPPORTED_FORMATS)} and Basis. Download or export the mesh again."
    )


def _build_corruption_error(image_format: str, source: object) -> InputError:
    return InputError(f"{source} has a truncated or corrupt {image_format} texture. Download or export it again.")


def _parse_size(content: bytes, image_format: str) -> tuple[int, int]:
    if image_format == "JPEG":
        return _parse_jpeg_size(content)
    if image_format == "WebP":
        return _parse_webp_size(content)
    if image_format == "PNG":
        chunk_type, width, height = struct.unpack_from(">4sII", content, 12)
        if chunk_type != b"IHDR":
            raise ValueError("the first chunk is not IHDR")
        return width, height
    return _PILLOW_READERS[image_format](io.BytesIO(content)).size


def _parse_jpeg_size(content: bytes) -> tuple[int, int]:
    offset = 0
    while match := _JPEG_MARKER.search(content, offset):
        marker = match[1][0]
        offset = match.end()
        if marker in _JPEG_FRAME_MARKERS:
            height, width = struct.unpack_from(">HH", content, offset + 3)
            return width, height
        if marker not in _JPEG_MARKERS_WITHOUT_LENGTH:
            offset += struct.unpack_from(">H", content, offset)[0]
    raise ValueError("there is no frame header")


def _parse_webp_size(content: bytes) -> tuple[int, int]:
    chunk_type = content[12:16]
    if chunk_type == b"VP8 ":
        width, height = struct.unpack_from("<HH", content, 26)
        return width & 0x3FFF, height & 0x3FFF
    if chunk_type == b"VP8L":
        (bits,) = struct.unpack_from("<I", content, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if chunk_type == b"VP8X":
        return int.from_bytes(content[24:27], "little") + 1, int.from_bytes(content[27:30], "little") + 1
    raise ValueError(f"the first chunk has the unknown type {chunk_type!r}")
