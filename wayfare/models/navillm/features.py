"""Frozen view features with a disk cache."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch

from wayfare.errors import InputError
from wayfare.models.geometry.encoders import FrameFeatureEncoder, open_encoder
from wayfare.models.model_files import fingerprint_model
from wayfare.models.resizing import Pixels
from wayfare.utils.cache import get_cache_directory
from wayfare.utils.files import compute_digest, write_atomically
from wayfare.utils.fingerprints import hash_fingerprint

_VERSION = 1
_BATCH_PIXELS = 1 << 20
"""The number of encoder input pixels in one batch."""
_DEFAULT_IMAGE_SIZE = 224


class ViewSource(Protocol):
    """The views from one position, rendered or read on demand."""

    @property
    def key(self) -> str:
        """A cache key. Equal keys imply equal pixels."""

    def rgb(self, views: Sequence[int]) -> np.ndarray | torch.Tensor:
        """Return uint8 [views, H, W, 3], an array or a tensor."""


class ViewReference(NamedTuple):
    """One view of a source."""

    source: ViewSource
    view: int

    @property
    def key(self) -> str:
        return f"{self.source.key} {self.view}"


class CachedEncoder:
    """An encoder with a disk cache. It computes in bfloat16, and returns and stores float16."""

    def __init__(self, name: str, size: int | None, device: torch.device, role: str, width: int = 0) -> None:
        """If `width` is nonzero, as from a checkpoint, the encoder is loaded lazily."""
        self._name = name
        self._size = size
        self._device = device
        self._role = role
        self._batch_size = max(_BATCH_PIXELS // (size or _DEFAULT_IMAGE_SIZE) ** 2, 1)
        self.width = width
        self.width = width or self._encoder.width

    @functools.cached_property
    def _encoder(self) -> FrameFeatureEncoder:
        with torch.random.fork_rng(devices=[]), _disable_autocast():
            encoder = open_encoder(self._name, self._device, self._size, torch.bfloat16, self._role)
        if self.width not in (0, encoder.width):
            raise InputError(
                f"{self._name} gives {encoder.width} features, but the checkpoint was trained on {self.width}. "
                "Restore the encoder that it was trained with."
            )
        return encoder

    @functools.cached_property
    def is_multi_view(self) -> bool:
        return self._encoder.is_multi_view

    def __call__(self, frames: Sequence[Pixels]) -> torch.Tensor:
        with _disable_autocast():
            return self._encoder(frames).half().cpu()

    @functools.cached_property
    def _cache_directory(self) -> Path:
        weights_hash = hash_fingerprint(fingerprint_model("encoder", self._name))
        name = compute_digest(f"{_VERSION} {weights_hash} {self._size}".encode())
        return get_cache_directory(f"features/{name}")

    def encode_single_views(self, sources: Sequence[ViewSource], views: Sequence[int]) -> list[np.ndarray]:
        """Return [views, width] for each source, from a single-image encoder."""
        keys = [f"{source.key} {list(views)}" for source in sources]
        cached = {key: self._read_cache(key, len(views)) for key in dict.fromkeys(keys)}
        features_by_key = {key: features for key, features in cached.items() if features is not None}
        uncached = list({key: source for key, source in zip(keys, sources, strict=True) if cached[key] is None}.items())
        stride = max(self._batch_size // len(views), 1)
        for start in range(0, len(uncached), stride):
            batch = dict(uncached[start : start + stride])
            features = self([frame for source in batch.values() for frame in source.rgb(views)]).numpy()
            for key, rows in zip(batch, np.split(features, len(batch)), strict=True):
                features_by_key[key] = self._write_cache(key, rows)
        return [features_by_key[key] for key in keys]

    def encode_multi_view(self, frames: Sequence[ViewReference]) -> np.ndarray:
        """Return [frames, width] from a multi-view encoder. The last frame is the current one.

        Each frame affects the others' features, so the whole group is one cache entry.
        """
        # A canonical order, because the caller's order may leak the target or differ between visits.
        frames_by_name = {compute_digest(frame.key.encode()): frame for frame in frames}
        requested_names = [compute_digest(frame.key.encode()) for frame in frames]
        names = [*sorted(frames_by_name.keys() - requested_names[-1:]), requested_names[-1]]
        key = " ".join(names)
        features = self._read_cache(key, len(names))
        if features is None:
            pixels = [frames_by_name[name].source.rgb([frames_by_name[name].view])[0] for name in names]
            features = self._write_cache(key, self(pixels).numpy())
        return features[[names.index(name) for name in requested_names]]

    def _get_cache_path(self, key: str) -> Path:
        name = compute_digest(key.encode())
        return self._cache_directory.joinpath(name[:2], name)

    def _read_cache(self, key: str, count: int) -> np.ndarray | None:
        try:
            return np.frombuffer(self._get_cache_path(key).read_bytes(), np.float16).reshape(count, self.width)
        except (FileNotFoundError, ValueError):
            return None

    def _write_cache(self, key: str, features: np.ndarray) -> np.ndarray:
        path = self._get_cache_path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, features.tobytes())
        return features


@contextlib.contextmanager
def _disable_autocast() -> Iterator[None]:
    """Disable autocast, so that cached features do not depend on a trainer's precision."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield
