"""Readers for precomputed features keyed by `<scan>_<viewpoint>`: HDF5 files, and NaviLLM's LMDB object stores."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from wayfare.errors import InputError
from wayfare.plugins import require_extra
from wayfare.sim.angles import wrap_angle
from wayfare.sim.graph.objects import MAX_OBJECTS, ViewpointObjects
from wayfare.sim.graph.views import NUM_VIEWS, VIEW_CAMERA
from wayfare.utils.files import compute_digest

if TYPE_CHECKING:
    import h5py

type _Fields = Mapping[str, Any]

_CACHE_SIZE = 2048
"""The number of viewpoints cached in memory, about 300 MB of NaviLLM's features."""
_SAMPLE_COUNT = 64
_SAMPLE_BYTES = 1 << 16


@functools.lru_cache(8)
def _hash_samples(path: Path, size: int, _mtime_ns: int) -> str:
    with path.open("rb") as stream:
        samples = [
            os.pread(stream.fileno(), _SAMPLE_BYTES, size * index // _SAMPLE_COUNT) for index in range(_SAMPLE_COUNT)
        ]
    return compute_digest(str(size).encode(), *samples)


def compute_sampled_digest(path: Path) -> str:
    """Hash a file's size and evenly spaced samples of its content, since it can be many gigabytes."""
    return _hash_samples(path, path.stat().st_size, path.stat().st_mtime_ns)


def _open_hdf5(path: Path) -> "h5py.File":
    with require_extra("graphs"):
        import h5py
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        raise InputError(f"{path} cannot be read as HDF5 ({error}). Check the path, or download it again.") from None


def _read_validated_array(
    stored: "h5py.Dataset | np.ndarray", source: str, leading_shape: tuple[int, ...], width: int | None
) -> np.ndarray:
    """Return `stored` as read-only float32 of shape (*leading_shape, width). If `width` is None, any is accepted."""
    shape = getattr(stored, "shape", None) or ()
    if not shape or shape != (*leading_shape, width or shape[-1]) or stored.dtype.kind not in "fiu":
        expected = ", ".join(map(str, (*leading_shape, width or "D")))
        raise InputError(f"{source} has shape {list(shape)}, and must be [{expected}] numbers. Check the file.")
    try:
        values = np.array(stored[...], np.float32)
    except OSError as error:
        raise InputError(f"{source} is damaged ({error}). Download the file again.") from None
    if not np.isfinite(values).all():
        raise InputError(f"{source} has values that are not finite. Extract it again.")
    values.flags.writeable = False
    return values


class FeatureFile:
    """An HDF5 file of arrays with shape (*leading, D). By default, one [36, D] array per viewpoint."""

    def __init__(self, path: Path, leading: tuple[int, ...] = (NUM_VIEWS,)) -> None:
        self.path = path
        self._file = _open_hdf5(path)
        self._leading_shape = leading
        self.keys = frozenset(self._file)
        self.read = functools.lru_cache(_CACHE_SIZE)(self._read_uncached)
        """Returns a key's array, as read-only float32."""
        self.width: int | None = None
        """The feature dimension D, or None until the first read."""

    def close(self) -> None:
        self._file.close()

    def _read_uncached(self, key: str) -> np.ndarray:
        if key not in self.keys:
            raise InputError(f"{self.path} has no key `{key}`. Extract its features, or check the file.")
        values = _read_validated_array(self._file[key], f"{self.path}, key `{key}`,", self._leading_shape, self.width)
        self.width = values.shape[-1]
        return values


class ObjectFeatures:
    """The [K, D] features, ids, directions and box sizes of the objects at each viewpoint."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._store = _LmdbObjectStore(path) if path.is_dir() else _Hdf5ObjectStore(path)
        self.digest = compute_sampled_digest(path / "data.mdb" if path.is_dir() else path)
        self.objects = functools.lru_cache(_CACHE_SIZE)(self._read_objects)
        """Returns the objects visible from a key's viewpoint."""
        self.width: int | None = None
        self.keys = self._store.keys()
        for key in self.keys:
            if self.objects(key).ids:
                return
        raise InputError(f"{path} holds no objects. Check that it is the right file.")

    def close(self) -> None:
        self._store.handle.close()

    def _read_objects(self, key: str) -> ViewpointObjects:
        source = f"{self.path}, key `{key}`,"
        if key not in self.keys:
            return ViewpointObjects()
        try:
            features, fields = self._store.read(key)
            if not len(features):
                return ViewpointObjects()
            ids = tuple(
                object_id.decode() if isinstance(object_id, bytes) else str(object_id)
                for object_id in fields["obj_ids"]
            )
            direction_key = next((name for name in ("centers", "2d_centers") if name in fields), "directions")
            heading, elevation = np.array(fields[direction_key], float).T
            geometry = np.column_stack([wrap_angle(-heading), wrap_angle(elevation), self._store.get_box_sizes(fields)])
            if not len(ids) == len(geometry) == len(features) or not np.isfinite(geometry).all():
                raise ValueError("its ids, directions, boxes and features differ in number, or are not finite")
        except (LookupError, ValueError, TypeError, msgspec.MsgspecError) as error:
            raise InputError(
                f"{source} is not in DUET's or NaviLLM's object format: {error!r}. Check the file."
            ) from None
        features = _read_validated_array(features, source, (len(ids),), self.width)
        self.width = features.shape[1]
        return ViewpointObjects(ids[:MAX_OBJECTS], geometry[:MAX_OBJECTS], features[:MAX_OBJECTS])


def _corners_to_relative_sizes(corners: ArrayLike, image_size: int) -> np.ndarray:
    corners = np.array(corners, float)
    return (corners[:, 2:] - corners[:, :2]) / image_size


def _to_relative_sizes(sizes: ArrayLike) -> np.ndarray:
    return np.array(sizes, float)[:, -2:] / (VIEW_CAMERA.width, VIEW_CAMERA.height)


class _Hdf5ObjectStore:
    """DUET's format: metadata is in dataset attributes. SOON boxes are corners in 600 x 600 views."""

    def __init__(self, path: Path) -> None:
        self.handle = _open_hdf5(path)

    def keys(self) -> dict[str, None]:
        return dict.fromkeys(self.handle)

    def read(self, key: str) -> tuple["h5py.Dataset", _Fields]:
        return self.handle[key], self.handle[key].attrs

    def get_box_sizes(self, fields: _Fields) -> np.ndarray:
        return (
            _to_relative_sizes(fields["sizes"])
            if "sizes" in fields
            else _corners_to_relative_sizes(fields["bboxes"], 600)
        )


class _LmdbObjectStore:
    """NaviLLM's format: one MessagePack map per viewpoint. SOON boxes are corners in 224 x 224 views."""

    def __init__(self, path: Path) -> None:
        with require_extra("graphs"):
            import lmdb
        try:
            self.handle = lmdb.open(str(path), readonly=True, lock=False)
        except lmdb.Error as error:
            raise InputError(f"{path} cannot be read as LMDB ({error}). Pass the directory of data.mdb.") from None

    def keys(self) -> dict[str, None]:
        with self.handle.begin() as transaction:
            return dict.fromkeys(key.decode(errors="replace") for key in transaction.cursor().iternext(values=False))

    def read(self, key: str) -> tuple[np.ndarray, _Fields]:
        with self.handle.begin() as transaction:
            fields = _decode_msgpack_arrays(msgspec.msgpack.decode(transaction.get(key.encode())))
        return np.asarray(fields["fts"]), fields

    def get_box_sizes(self, fields: _Fields) -> np.ndarray:
        return (
            _corners_to_relative_sizes(fields["xyxy_bboxes"], 224)
            if "xyxy_bboxes" in fields
            else _to_relative_sizes(fields["bboxes"])
        )


def _decode_msgpack_arrays(payload: Any) -> Any:
    """Decode msgpack-numpy arrays. That library's decoder is avoided because it unpickles object arrays."""
    if isinstance(payload, dict) and b"nd" in payload:
        values = np.frombuffer(payload[b"data"], np.dtype(payload[b"type"]))
        return values.reshape(payload[b"shape"]) if payload[b"nd"] else values[0]
    if isinstance(payload, dict):
        return {name: _decode_msgpack_arrays(value) for name, value in payload.items()}
    return [_decode_msgpack_arrays(item) for item in payload] if isinstance(payload, list) else payload
