"""Parses a PLY file into arrays. Invalid data raises `ValueError`.

trimesh accepts a truncated ASCII file, refuses a binary one that mixes triangles and quads, and loses the
correspondence between faces and their properties when it splits quads.
"""

import re
import struct
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from wayfare.sim.scenes.external_files import decode_file_name
from wayfare.sim.scenes.polygons import (
    BYTE_ORDER_MARKS,
    RaggedArray,
    convert_to_integers,
    expand_ranges,
    normalize_text,
    parse_numbers,
)

MAX_HEADER_BYTES = 1 << 20

_TYPE_NAMES = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "float": "float32",
    "double": "float64",
}
_BYTE_ORDERS: dict[str, Literal["=", "<", ">"]] = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_HEADER_END = re.compile(rb"[\r\n]end_header[ \t]*(\r\n|\n|\r)")
_TEXTURE_COMMENT = re.compile(rb"^comment[ \t]+TextureFile[ \t]++(.*\S)", re.MULTILINE | re.IGNORECASE)


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None
    """None for a scalar."""


@dataclass
class Element:
    """A table of a PLY file, such as its vertices. Arrays have their declared types."""

    row_count: int = 0
    scalars: dict[str, np.ndarray] = field(default_factory=dict)
    lists: dict[str, RaggedArray] = field(default_factory=dict)


def list_ply_references(content: bytes) -> list[str]:
    """Return the texture files that the header names, by MeshLab's convention."""
    return [decode_file_name(name) for name in _TEXTURE_COMMENT.findall(_split_header(content)[0])]


def parse_ply(content: bytes) -> dict[str, Element]:
    """Return the elements of an ASCII or binary PLY file, by name."""
    header, body = _split_header(content)
    encoding, declarations = _parse_header(header)
    is_ascii = encoding == "ascii"
    if is_ascii:
        # The numbers then have the layout of a binary file in which every type is float64.
        body = parse_numbers(bytes(body), "its elements").view(np.uint8).data

    def get_stored_dtype(dtype: np.dtype) -> np.dtype:
        return np.dtype(float) if is_ascii else dtype.newbyteorder(_BYTE_ORDERS[encoding])

    elements = {}
    for name, row_count, properties in declarations:
        stored = [
            _Property(key, get_stored_dtype(dtype), None if length_dtype is None else get_stored_dtype(length_dtype))
            for key, dtype, length_dtype in properties
        ]
        try:
            element, byte_count = _read_element(body, row_count, stored)
        except EOFError:
            raise ValueError(f"it is truncated before the end of its {row_count:,} {name!r:.40} elements") from None
        for ply_property in properties:
            if is_ascii and ply_property.dtype.kind != "f" and ply_property.name in element.scalars:
                integers = convert_to_integers(
                    element.scalars[ply_property.name], f"the values of {ply_property.name!r:.40}"
                )
                element.scalars[ply_property.name] = integers.astype(ply_property.dtype)
        elements[name] = element
        body = body[byte_count:]
    if is_ascii and len(body):
        raise ValueError("it holds more numbers than its header declares")
    return elements


def _split_header(content: bytes) -> tuple[bytes, memoryview]:
    if content.startswith(BYTE_ORDER_MARKS):
        content = normalize_text(content)
    if content[:3].lower() != b"ply":
        raise ValueError("it does not begin with `ply`")
    end = _HEADER_END.search(content, 0, MAX_HEADER_BYTES)
    if not end:
        raise ValueError(f"it is truncated, or has no `end_header` in its first {MAX_HEADER_BYTES:,} bytes")
    return normalize_text(content[: end.start()]), memoryview(content)[end.end() :]


def _parse_header(header: bytes) -> tuple[str, list[tuple[str, int, list[_Property]]]]:
    encoding = None
    declarations: list[tuple[str, int, list[_Property]]] = []
    for line in header.decode("ascii", errors="replace").split("\n")[1:]:
        match line.split():
            case ["format", name, _] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if count.isdecimal():
                declarations.append((name, int(count), []))
            case ["property", "list", length_type, item_type, name] if declarations:
                declarations[-1][2].append(_Property(name, _parse_type(item_type), _parse_type(length_type)))
            case ["property", item_type, name] if declarations:
                declarations[-1][2].append(_Property(name, _parse_type(item_type), None))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has the invalid line {line!r:.80}")
    if encoding is None:
        raise ValueError("its header has no `format` line")
    return encoding, declarations


def _parse_type(name: str) -> np.dtype:
    name = _TYPE_NAMES.get(name, name)
    if name not in _TYPE_NAMES.values():
        raise ValueError(f"its header has the unknown property type {name!r:.40}")
    return np.dtype(name)


def _count_fixed_bytes(properties: list[_Property]) -> int:
    """Return the size of a row whose lists are empty."""
    return sum(
        (ply_property.dtype if ply_property.length_dtype is None else ply_property.length_dtype).itemsize
        for ply_property in properties
    )


def _read_element(body: memoryview, row_count: int, properties: list[_Property]) -> tuple[Element, int]:
    """Return the element at the start of `body` and its size in bytes, or raise `EOFError`."""
    if not properties:
        return Element(), 0
    if row_count * _count_fixed_bytes(properties) > len(body):
        raise EOFError
    # Nearly every file has lists of one length, and so rows of one size, which need no loop.
    first_lengths, row_bytes = _scan_list_lengths(body, min(row_count, 1), properties)
    if row_count and row_count * row_bytes <= len(body):
        element = _view_uniform_rows(body, row_count, row_bytes, properties, first_lengths[0])
        if element:
            return element, row_count * row_bytes
    lengths, byte_count = _scan_list_lengths(body, row_count, properties)
    return _gather_rows(body, properties, lengths), byte_count


def _scan_list_lengths(body: memoryview, row_count: int, properties: list[_Property]) -> tuple[np.ndarray, int]:
    """Return the lengths of each row's lists, as [rows, lists], and the rows' total size in bytes."""
    lists = []
    scalar_bytes = 0
    for ply_property in properties:
        if ply_property.length_dtype is None:
            scalar_bytes += ply_property.dtype.itemsize
        else:
            length_format = struct.Struct(
                ply_property.length_dtype.byteorder.replace("|", "=") + ply_property.length_dtype.char
            )
            lists.append((scalar_bytes, length_format.unpack_from, length_format.size, ply_property.dtype.itemsize))
            scalar_bytes = 0
    lengths = []
    offset = 0
    for _ in range(row_count):
        for preceding_bytes, unpack_length, length_bytes, item_bytes in lists:
            offset += preceding_bytes
            if offset + length_bytes > len(body):
                raise EOFError
            (length,) = unpack_length(body, offset)
            if length < 0 or length % 1:
                raise ValueError(f"a list has the length {length}")
            lengths.append(int(length))
            offset += length_bytes + lengths[-1] * item_bytes
        offset += scalar_bytes
    if offset > len(body):
        raise EOFError
    return np.array(lengths, np.int64).reshape(row_count, len(lists)), offset


def _view_uniform_rows(
    body: memoryview, row_count: int, row_bytes: int, properties: list[_Property], list_lengths: np.ndarray
) -> Element | None:
    """Read rows whose lists all have `list_lengths`, or return None if one has another length."""
    element = Element(row_count)
    remaining_lengths = iter(list_lengths.tolist())
    offset = 0
    for name, dtype, length_dtype in properties:
        if length_dtype is None:
            element.scalars[name] = np.ndarray(row_count, dtype, body, offset, (row_bytes,))
            offset += dtype.itemsize
            continue
        length = next(remaining_lengths)
        if (np.ndarray(row_count, length_dtype, body, offset, (row_bytes,)) != length).any():
            return None
        offset += length_dtype.itemsize
        values = np.ndarray((row_count, length), dtype, body, offset, (row_bytes, dtype.itemsize))
        element.lists[name] = RaggedArray(values.ravel(), np.full(row_count, length))
        offset += length * dtype.itemsize
    return element


def _gather_rows(body: memoryview, properties: list[_Property], lengths: np.ndarray) -> Element:
    """Read rows whose lists have the [rows, lists] `lengths`."""

    def gather_values(dtype: np.dtype, offsets: np.ndarray) -> np.ndarray:
        return np.ndarray(max(len(body) - dtype.itemsize + 1, 0), dtype, body, 0, (1,))[offsets]

    item_bytes = np.array(
        [ply_property.dtype.itemsize for ply_property in properties if ply_property.length_dtype is not None], np.int64
    )
    row_bytes = _count_fixed_bytes(properties) + lengths @ item_bytes
    offsets = np.cumsum(row_bytes) - row_bytes
    element = Element(len(lengths))
    remaining_lengths = iter(lengths.T)
    for name, dtype, length_dtype in properties:
        if length_dtype is None:
            element.scalars[name] = gather_values(dtype, offsets)
            offsets += dtype.itemsize
            continue
        counts = next(remaining_lengths)
        offsets += length_dtype.itemsize
        element.lists[name] = RaggedArray(gather_values(dtype, expand_ranges(offsets, counts, dtype.itemsize)), counts)
        offsets += counts * dtype.itemsize
    return element
