"""What the OBJ, PLY and OFF readers share: parsing numbers, scaling colors and triangulating polygons."""

import codecs
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wayfare.sim.scenes.surfaces import MAX_TRIANGLES

BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
MAX_POLYGON_CORNERS = 10_000
"""Triangulating a concave polygon takes quadratic time."""


class RaggedArray(NamedTuple):
    """Rows of different lengths, concatenated."""

    values: np.ndarray
    lengths: np.ndarray

    def compute_starts(self) -> np.ndarray:
        """Return the index in `values` of each row's first element."""
        return np.cumsum(self.lengths) - self.lengths

    def take_columns(self, start: int | np.ndarray, count: int) -> np.ndarray:
        """Return `count` columns from `start`, as [rows, count]. Those past a row's end are NaN."""
        columns = np.reshape(start, (-1, 1)) + np.arange(count)
        is_present = columns < self.lengths[:, None]
        result = np.full(is_present.shape, np.nan)
        result[is_present] = self.values[(self.compute_starts()[:, None] + columns)[is_present]]
        return result


def expand_ranges(starts: np.ndarray, lengths: np.ndarray, step: int = 1) -> np.ndarray:
    """Concatenate `lengths[i]` integers from each `starts[i]`, `step` apart."""
    first_indices = np.cumsum(lengths) - lengths
    return np.repeat(starts - step * first_indices, lengths) + step * np.arange(lengths.sum())


def group_indices(keys: np.ndarray) -> dict[int, np.ndarray]:
    """Return the ascending indices at which each value of the integer array `keys` occurs."""
    order = np.argsort(keys, kind="stable")
    values, starts = np.unique(keys[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, starts)[1:], strict=True))


def normalize_text(content: bytes) -> bytes:
    """Return a text file with no byte-order mark, in an ASCII-compatible encoding, with Unix line endings."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def parse_numbers(text: bytes, description: str) -> np.ndarray:
    """Parse whitespace-separated numbers as float64, or raise `ValueError` naming `description`."""
    try:
        # NumPy reads text that is all whitespace as one number.
        return np.fromstring(text.strip(), sep=" ")
    except ValueError:
        raise ValueError(f"{description} hold text that is not a number") from None


def parse_rows(lines: Sequence[bytes], description: str) -> RaggedArray:
    """Do what `parse_numbers` does, keeping each line's length."""
    values = parse_numbers(b" ".join(lines), description)
    lengths = np.fromiter((len(line.split()) for line in lines), np.int64, len(lines))
    if lengths.sum() != len(values):
        raise ValueError(f"{description} hold text that is not a number")
    return RaggedArray(values, lengths)


def convert_to_integers(values: np.ndarray, description: str) -> np.ndarray:
    """Return `values` as int64, or raise `ValueError` if one is not a whole number of at most 32 bits."""
    if values.dtype.kind == "f" and not ((np.abs(values) < 2**32) & (values == np.rint(values))).all():
        raise ValueError(f"{description} are not all integers")
    return values.astype(np.int64)


def check_indices(indices: np.ndarray, count: int, description: str) -> None:
    """Raise `ValueError` unless all `indices` are in [0, count)."""
    if len(indices) and not 0 <= indices.min() <= indices.max() < count:
        raise ValueError(f"a face refers to a {description} that does not exist: there are {count:,}")


def scale_colors(colors: np.ndarray) -> np.ndarray:
    """Scale [N, 3] colors of undeclared range, 0 to 1 or 0 to 255, to 0 to 1. NaN, for no color, becomes white."""
    # Rounding in an exporter can leave a value slightly over 1.
    scale = 255 if (colors >= 2).any() else 1
    return np.nan_to_num(colors / scale, nan=1).clip(0, 1)


def triangulate_polygons(
    vertices: np.ndarray, polygons: RaggedArray, *, has_concave_quads: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Split polygons into triangles, keeping their order and winding.

    Args:
        vertices: [V, 3] positions.
        polygons: Integer indices into `vertices`. A polygon of under three corners gives no triangle.
        has_concave_quads: If False, every quad is split along its first diagonal, as Habitat splits those of a PLY.

    Returns:
        Each triangle's corners, as [F, 3] indices into `polygons.values`, and its polygon's index, [F].

    Raises:
        ValueError: If an index is out of range or a limit is exceeded.
    """
    check_indices(polygons.values, len(vertices), "vertex")
    triangle_counts = np.maximum(polygons.lengths - 2, 0)
    if triangle_counts.sum() > MAX_TRIANGLES:
        raise ValueError(f"it has {triangle_counts.sum():,} triangles, over the limit of {MAX_TRIANGLES:,}")
    if polygons.lengths.max(initial=0) > MAX_POLYGON_CORNERS:
        raise ValueError(f"a face has {polygons.lengths.max():,} corners, over the limit of {MAX_POLYGON_CORNERS:,}")
    starts = polygons.compute_starts()
    polygon_indices = np.repeat(np.arange(len(starts)), triangle_counts)
    second_corners = expand_ranges(starts + 1, triangle_counts)
    corners = np.stack([starts[polygon_indices], second_corners, second_corners + 1], axis=1)

    # A fan covers a polygon exactly when none of its triangles faces backwards.
    checked = np.flatnonzero((polygons.lengths > (3 if has_concave_quads else 4))[polygon_indices])
    if len(checked):
        points = vertices[polygons.values[corners[checked]]]
        normals = np.cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0])
        owners = polygon_indices[checked]
        polygon_normals = np.stack([np.bincount(owners, component) for component in normals.T], axis=1)
        first_triangles = np.cumsum(triangle_counts) - triangle_counts
        for index in np.unique(owners[np.vecdot(normals, polygon_normals[owners]) < 0]):
            outline = vertices[polygons.values[starts[index] : starts[index] + polygons.lengths[index]]]
            triangles = _triangulate_concave_polygon(outline, polygon_normals[index])
            if triangles is not None:
                corners[first_triangles[index] : first_triangles[index] + len(triangles)] = starts[index] + triangles
    return corners, polygon_indices


def _triangulate_concave_polygon(outline: np.ndarray, normal: np.ndarray) -> np.ndarray | None:
    """Return [N - 2, 3] indices into an [N, 3] outline, or None if it cannot be triangulated."""
    import shapely  # Slow to import, and most meshes have no concave face.

    if not np.isfinite(outline).all():
        return None
    axis = np.abs(normal).argmax()
    points = outline[:, [(axis + 1) % 3, (axis + 2) % 3]].astype(float)
    try:
        parts = shapely.get_parts(shapely.constrained_delaunay_triangles(shapely.Polygon(points)))
    except shapely.errors.GEOSException:
        return None
    if not 0 < len(parts) <= len(outline) - 2:
        return None
    corner_indices = {tuple(point): index for index, point in enumerate(points)}
    rings = shapely.get_coordinates(parts).reshape(-1, 4, 2)
    ring_triangles = np.array([[corner_indices[tuple(point)] for point in ring[:3]] for ring in rings])
    is_reversed = shapely.is_ccw(shapely.get_exterior_ring(parts)) != (normal[axis] > 0)
    # Repeated corners give fewer triangles. The remaining rows are degenerate.
    triangles = np.zeros((len(outline) - 2, 3), np.int64)
    triangles[: len(ring_triangles)] = np.where(is_reversed[:, None], ring_triangles[:, ::-1], ring_triangles)
    return triangles
