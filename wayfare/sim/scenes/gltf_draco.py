"""Decodes `KHR_draco_mesh_compression` with DracoPy. Invalid data raises `ValueError`."""

import io

import numpy as np

_TRIANGLE_MESH = 1
_EDGEBREAKER = 1
_METADATA_FLAG = 0x8000
_HEADER_BYTES = 11


def decode_draco(content: bytes, max_triangle_count: int) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Decode a compressed primitive.

    Args:
        content: The Draco bitstream.
        max_triangle_count: The most triangles that it may hold. It may hold three times as many vertices.

    Returns:
        The faces, int64 [F, 3], and each attribute's values, [V, components], by unique id.

    Raises:
        ValueError: If the bitstream is corrupt or too large.
    """
    import DracoPy  # Most scenes do not need it.

    # The decoder allocates for these counts before it validates them.
    face_count, vertex_count = _read_counts(content)
    if face_count > max_triangle_count or vertex_count > 3 * max_triangle_count:
        raise ValueError(
            f"a Draco stream declares {face_count:,} triangles and {vertex_count:,} vertices, more than its accessors"
        )
    try:
        mesh = DracoPy.decode(content)
        faces = np.asarray(mesh.faces, np.int64).reshape(-1, 3)
        return faces, {
            attribute["unique_id"]: attribute["data"] for attribute in mesh.attributes if attribute["data"] is not None
        }
    except Exception as error:  # DracoPy raises unrelated types, among them plain `Exception`.
        raise ValueError(f"a Draco stream is corrupt ({error})") from None


def _read_counts(content: bytes) -> tuple[int, int]:
    if len(content) < _HEADER_BYTES or content[:7] != b"DRACO\x02\x02" or content[7] != _TRIANGLE_MESH:
        raise ValueError("a compressed primitive is not a Draco triangle mesh of bitstream version 2.2")
    stream = io.BytesIO(content)
    stream.seek(_HEADER_BYTES)
    if int.from_bytes(content[9:11], "little") & _METADATA_FLAG:
        for _ in range(_read_varint(stream)):
            _read_varint(stream)  # The attribute's id.
            _skip_metadata(stream)
        _skip_metadata(stream)
    if content[8] == _EDGEBREAKER:
        _read_byte(stream)  # The traversal method.
        vertex_count = _read_varint(stream)
        return _read_varint(stream), vertex_count
    face_count = _read_varint(stream)
    return face_count, _read_varint(stream)


def _skip_metadata(stream: io.BytesIO) -> None:
    """Skip a tree of metadata. Each node holds key-value entries and then named children."""
    pending_count = 0
    while True:
        for _ in range(_read_varint(stream)):
            stream.seek(_read_byte(stream), io.SEEK_CUR)
            stream.seek(_read_varint(stream), io.SEEK_CUR)
        pending_count += _read_varint(stream)
        if pending_count == 0:
            return
        pending_count -= 1
        stream.seek(_read_byte(stream), io.SEEK_CUR)


def _read_byte(stream: io.BytesIO) -> int:
    content = stream.read(1)
    if not content:
        raise ValueError("a Draco stream is truncated")
    return content[0]


def _read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 35, 7):
        byte = _read_byte(stream)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a Draco stream has a count of over 32 bits")
