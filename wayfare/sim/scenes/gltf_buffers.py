"""Reads a glTF document's binary data: buffers, images and accessors. Invalid data raises `ValueError`."""

import base64
import urllib.parse
from pathlib import Path

import numpy as np

from wayfare.sim.scenes.external_files import ExternalFiles
from wayfare.sim.scenes.gltf_schema import Accessor, Document, get_item

_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}


def parse_file_uri(uri: str) -> str | None:
    """Return the file name in a URI, or None for a data URI."""
    return None if uri.startswith("data:") else urllib.parse.unquote(uri)


def normalize_components(values: np.ndarray, accessor: Accessor) -> np.ndarray:
    """Scale a normalized accessor's integers to float64 in [0, 1], or in [-1, 1] if they are signed."""
    if not accessor.normalized or values.dtype.kind == "f":
        return values
    return np.maximum(values / np.iinfo(values.dtype).max, -1)


class BufferReader:
    """Reads buffers on first use. `binary_chunk` is a `.glb` file's own buffer."""

    def __init__(self, document: Document, binary_chunk: memoryview, path: Path) -> None:
        self._document = document
        self._binary_chunk = binary_chunk
        self._path = path
        self._external_files = ExternalFiles()
        self._uri_contents: dict[str, bytes] = {}
        self._images: dict[tuple[int, int, int], bytes] = {}
        self._image_byte_count = 0
        self._buffer_byte_count = len(binary_chunk)

    def read_view(self, index: int) -> memoryview:
        """Return the bytes of `bufferViews[index]`."""
        view = get_item(self._document.buffer_views, index, "bufferViews")
        uri = get_item(self._document.buffers, view.buffer, "buffers").uri
        if uri is None and view.buffer > 0:
            raise ValueError(f"buffers[{view.buffer}] has no uri")
        content = self._binary_chunk if uri is None else memoryview(self._read_uri(uri))
        end = view.byte_offset + view.byte_length
        if end > len(content):
            name = f"buffers[{view.buffer}]" if uri is None or parse_file_uri(uri) is None else repr(uri)
            raise ValueError(
                f"{name} is truncated: it has {len(content):,} bytes, and bufferViews[{index}] needs {end:,}"
            )
        return content[view.byte_offset : end]

    def read_image(self, index: int) -> bytes:
        """Return `images[index]`, still encoded."""
        image = get_item(self._document.images, index, "images")
        if image.uri is not None:
            return self._read_uri(image.uri)
        if image.buffer_view is None:
            raise ValueError(f"images[{index}] has neither a uri nor a bufferView")
        content = self.read_view(image.buffer_view)
        view = self._document.buffer_views[image.buffer_view]
        key = (view.buffer, view.byte_offset, view.byte_length)
        if key not in self._images:
            # Each image is a copy, so overlapping views could multiply a small file without limit.
            self._image_byte_count += len(content)
            if self._image_byte_count > self._buffer_byte_count:
                raise ValueError("the bufferViews of its images overlap")
            self._images[key] = bytes(content)
        return self._images[key]

    def read_accessor(self, index: int, column_count: int) -> np.ndarray:
        """Return the first components of `accessors[index]`, as [count, column_count]. The caller limits `count`."""
        accessor = get_item(self._document.accessors, index, "accessors")
        component_count = _COMPONENT_COUNTS.get(accessor.type, 0)
        if component_count < column_count:
            raise ValueError(
                f"accessors[{index}] has type {accessor.type!r:.20}, where {column_count} components are needed"
            )
        dtype = np.dtype(_DTYPES[accessor.component_type])
        shape = (accessor.count, component_count)
        if accessor.buffer_view is not None:
            values = self._read_array(accessor.buffer_view, accessor.byte_offset, shape, dtype)
        elif accessor.sparse:
            values = np.zeros(shape, dtype)
        else:
            raise ValueError(f"accessors[{index}] has no bufferView")
        if sparse := accessor.sparse:
            index_dtype = np.dtype(_DTYPES[sparse.indices.component_type])
            if sparse.count > accessor.count:
                raise ValueError(f"accessors[{index}] has a sparse count over its count, {accessor.count}")
            rows = self._read_array(
                sparse.indices.buffer_view, sparse.indices.byte_offset, (sparse.count, 1), index_dtype
            )
            if (rows >= accessor.count).any():
                raise ValueError(f"accessors[{index}] has a sparse index past its count, {accessor.count}")
            values = values.copy()
            values[rows[:, 0]] = self._read_array(
                sparse.values.buffer_view, sparse.values.byte_offset, (sparse.count, component_count), dtype
            )
        return normalize_components(values[:, :column_count], accessor)

    def _read_array(self, view_index: int, offset: int, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
        content = self.read_view(view_index)
        row_count, component_count = shape
        row_bytes = component_count * dtype.itemsize
        stride = self._document.buffer_views[view_index].byte_stride or row_bytes
        if row_count == 0:
            return np.zeros(shape, dtype)
        if stride < row_bytes or offset + (row_count - 1) * stride + row_bytes > len(content):
            raise ValueError(
                f"{row_count:,} elements of {row_bytes} bytes, with stride {stride} and offset {offset:,}, do not fit "
                f"in the {len(content):,} bytes of bufferViews[{view_index}]"
            )
        return np.ndarray(shape, dtype, content, offset, (stride, dtype.itemsize))

    def _read_uri(self, uri: str) -> bytes:
        if uri not in self._uri_contents:
            name = parse_file_uri(uri)
            if name is None:
                content = base64.b64decode(uri.partition(",")[2])
            else:
                content = self._external_files.read_file(name, self._path)
            self._uri_contents[uri] = content
            self._buffer_byte_count += len(content)
        return self._uri_contents[uri]
