"""Texture images: sizes from headers, and decoding, against Pillow."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

from wayfare.errors import InputError
from wayfare.sim.scenes.images import decode_image, read_image_size

PIXELS = np.random.default_rng(0).integers(256, size=(21, 34, 3), dtype=np.uint8)
ENCODINGS = [
    ("JPEG", "RGB", {}),
    ("JPEG", "RGB", {"progressive": True, "comment": b"\xff\xc0 is not a marker here"}),
    ("JPEG", "CMYK", {}),
    ("JPEG", "L", {}),
    ("PNG", "RGBA", {}),
    ("PNG", "P", {"transparency": 3}),
    ("PNG", "LA", {}),
    ("PNG", "1", {}),
    ("WEBP", "RGB", {}),
    ("WEBP", "RGB", {"lossless": True}),
    ("WEBP", "RGBA", {}),
    ("BMP", "RGB", {}),
    ("TGA", "RGBA", {"compression": "tga_rle"}),
]


def encode_image(image_format, mode, options):
    image = Image.fromarray(PIXELS).convert(mode)
    if "A" in mode:
        image.putalpha(7)
    stream = io.BytesIO()
    image.save(stream, image_format, **options)
    return stream.getvalue()


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_decoding_matches_pillow_and_truncation_is_rejected(encoding):
    content = encode_image(*encoding)
    expected = np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))
    assert read_image_size(content, "a.glb") == (34, 21)
    np.testing.assert_allclose(decode_image(content, "a.glb"), expected, atol=1)
    with pytest.raises(InputError, match=r"a\.glb has a truncated"):
        decode_image(content[: len(content) * 2 // 3], "a.glb")


def test_16_bit_gray_is_scaled_to_8_bits():
    stream = io.BytesIO()
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(stream, "PNG")
    np.testing.assert_array_equal(decode_image(stream.getvalue(), "a.glb"), PIXELS[..., [0, 0, 0]])


def test_exif_orientation_is_ignored():
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated = decode_image(encode_image("JPEG", "RGB", {"exif": exif}), "a.glb")
    np.testing.assert_array_equal(rotated, decode_image(encode_image("JPEG", "RGB", {}), "a.glb"))


def test_side_limit_replaces_pillows_pixel_limit():
    content = bytearray(encode_image("JPEG", "RGB", {}))
    offset = content.index(b"\xff\xc0") + 5
    struct.pack_into(">HH", content, offset, 16_384, 16_384)
    assert read_image_size(bytes(content), "a.glb") == (16_384, 16_384)
    struct.pack_into(">HH", content, offset, 8, 16_385)
    with pytest.raises(InputError, match="16385×8 texture"):
        read_image_size(bytes(content), "a.glb")


@pytest.mark.parametrize(
    ("content", "cause"), [(b"\xabKTX 20\xbb\r\n\x1a\n", "KTX2"), (b"DDS |", "DDS"), (b"", "unknown")]
)
def test_unsupported_format_is_named(content, cause):
    with pytest.raises(InputError, match=cause):
        read_image_size(content, "a.glb")


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_corrupt_image_is_rejected_or_has_the_size_in_its_header(encoding):
    rng = np.random.default_rng(0)
    original = np.frombuffer(encode_image(*encoding), np.uint8)
    for _ in range(40):
        content = original.copy()
        content[rng.integers(min(len(content), 200), size=2)] = rng.integers(256, size=2)
        try:
            width, height = read_image_size(content.tobytes(), "a.glb")
            assert decode_image(content.tobytes(), "a.glb").shape == (height, width, 3)
        except InputError as error:
            assert "a.glb" in str(error)
