"""The Basis decoder against digests from Binomial's transcoder, and on unsupported and corrupt files."""

import hashlib
import json
import struct

import numpy as np
import pytest
from scene_fixtures import BASIS_MESH, SCENES, read_embedded_images

from wayfare.errors import InputError
from wayfare.sim.scenes.basis import decode_basis, expand_blocks, is_basis, read_basis_header
from wayfare.sim.scenes.basis.container import compute_crc

HEADER_SIZE = 77
(SCAN_IMAGE,) = read_embedded_images(BASIS_MESH)
# Synthetic patterns encoded by basisu 1.12. The digests are of Binomial's transcoder 2.50, as RGB in stored order.
SAMPLES = SCENES / "basis_images"
SAMPLE_DIGESTS = json.loads((SAMPLES / "digests.json").read_text())


def decode_levels(content):
    sizes = read_basis_header(content, "x.glb").level_sizes
    return [expand_blocks(blocks, *size) for blocks, size in zip(decode_basis(content, "x.glb"), sizes, strict=True)]


def repair_checksums(content):
    repaired = bytearray(content)
    struct.pack_into("<H", repaired, 12, compute_crc(repaired[HEADER_SIZE:]))
    struct.pack_into("<H", repaired, 6, compute_crc(repaired[8:HEADER_SIZE]))
    return bytes(repaired)


def patch_bytes(content, offset, replacement):
    return repair_checksums(content[:offset] + replacement + content[offset + len(replacement) :])


def test_every_level_equals_the_reference_digest():
    (expected,) = json.loads(BASIS_MESH.with_suffix(".textures.json").read_text())["images"]
    assert is_basis(SCAN_IMAGE)
    assert read_basis_header(SCAN_IMAGE, "x.glb").is_flipped
    for texels, level in zip(decode_levels(SCAN_IMAGE), expected["levels"], strict=True):
        assert list(texels.shape[:2]) == level["shape"][:2]
        assert hashlib.sha256(texels[::-1].tobytes()).hexdigest() == level["rgb_top_down_sha256"]


@pytest.mark.parametrize("name", SAMPLE_DIGESTS)
def test_other_sizes_and_encoder_settings_equal_the_reference_digests(name):
    content = (SAMPLES / f"{name}.basis").read_bytes()
    assert [hashlib.sha256(texels.tobytes()).hexdigest() for texels in decode_levels(content)] == SAMPLE_DIGESTS[name]
    assert read_basis_header(content, name).is_flipped == (name != "not_flipped")


def test_uastc_file_is_rejected_by_name():
    with pytest.raises(InputError, match="UASTC"):
        read_basis_header((SAMPLES / "uastc.basis").read_bytes(), "x.glb")


def test_small_file_that_declares_a_large_image_is_rejected_at_the_end_of_its_data():
    content = (SAMPLES / "single_level.basis").read_bytes()
    content = patch_bytes(content, HEADER_SIZE + 5, struct.pack("<4H", 16_384, 16_384, 4096, 4096))
    with pytest.raises(InputError, match="ends early"):
        decode_basis(content, "x.glb")


@pytest.mark.parametrize(
    ("offset", "replacement", "message"),
    [
        (0, b"\xabKTX 20\xbb\r\n\x1a\n", "KTX2"),
        (2, b"\x10", "version is 0x10"),
        (20, b"\x01", "codec is UASTC"),
        (21, b"\x0b", "shared codebooks"),
        (23, b"\x03", "a video"),
        (read_basis_header(SCAN_IMAGE, "").selector_section.start, b"\x01", "global selector codebook"),
        (HEADER_SIZE + 5, struct.pack("<H", 16_385), "at most 16,384 a side"),
        (HEADER_SIZE + 9, struct.pack("<H", 4096), "block_columns 4096, expected 256"),
        (HEADER_SIZE + 23 + 5, struct.pack("<H", 1024), "level 1 has width 1024, expected 512"),
        (14, b"\xff\xff\xff", "slice table is outside the file"),
    ],
)
def test_unsupported_features_and_invalid_sizes_are_named(offset, replacement, message):
    content = patch_bytes(SCAN_IMAGE, offset, replacement) if offset else replacement + bytes(100)
    assert is_basis(content)
    with pytest.raises(InputError, match=f"x.glb.*{message}"):
        decode_basis(content, "x.glb")


def test_bit_flips_and_truncation_are_rejected():
    generator = np.random.default_rng(0)
    for offset in [*range(HEADER_SIZE), *generator.integers(len(SCAN_IMAGE), size=100)]:
        corrupt = bytearray(SCAN_IMAGE)
        corrupt[offset] ^= 1 << int(generator.integers(8))
        for content in (bytes(corrupt), SCAN_IMAGE[:offset]):
            with pytest.raises(InputError, match=r"x\.glb"):
                decode_basis(content, "x.glb")


@pytest.mark.parametrize("name", ["odd_size", "alpha", "grayscale", "solid"])
def test_fuzzed_files_with_valid_checksums_are_rejected_or_decode_to_valid_blocks(name):
    original = (SAMPLES / f"{name}.basis").read_bytes()
    generator = np.random.default_rng(1)
    header = read_basis_header(original, "x.glb")
    sections = [
        slice(8, header.endpoint_section.start),
        header.endpoint_section,
        header.selector_section,
        header.table_section,
        *header.level_sections[:3],
    ]
    refusal_count = 0
    for _ in range(300):
        section = sections[generator.integers(len(sections))]
        offset = int(generator.integers(section.start, section.stop))
        content = patch_bytes(original, offset, generator.bytes(int(generator.integers(1, 4))))
        try:
            levels = decode_basis(content, "x.glb")
        except InputError:
            refusal_count += 1
        else:
            assert levels[0].shape[0] <= header.level_sizes[0][1] // 4 + 1
            assert all(blocks[..., 0].max() < 1 << 18 for blocks in levels)
    assert 0 < refusal_count < 300
