"""Stores an episode's level frames in bounded memory."""

import tempfile

import numpy as np
from cachetools import LRUCache

from wayfare.agents.base import ImageArray
from wayfare.envs.observations import to_numpy
from wayfare.models.vlm import Picture

PlanarPose = tuple[float, float, float]
"""Meters forward and left of the start, and the yaw in radians."""


class FrameHistory:
    """Writes every frame losslessly to a temporary file, since the sampled history can include almost any of them.

    Args:
        size: The width and height to which frames are resized.
        cache_size: The capacity of an LRU cache of image objects, which hold the model's encodings.
    """

    def __init__(self, size: tuple[int, int], cache_size: int) -> None:
        self._size = size
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._poses: list[PlanarPose] = []
        self._cache: LRUCache[int, Picture] = LRUCache(cache_size)
        self._latest: Picture | None = None

    def __len__(self) -> int:
        return len(self._poses)

    def append_frame(self, rgb: ImageArray, pose: PlanarPose) -> None:
        """Resize and store the next frame, uint8 [H, W, 3]."""
        self._latest = Picture(rgb, self._size, pose)
        self._seek(len(self))
        self._file.write(to_numpy(self._latest.pixels).tobytes())
        self._poses.append(pose)

    def get_frame(self, index: int) -> Picture:
        """Return the frame at `index`. While it is cached, every call returns the same object."""
        image = self._cache.get(index, self._latest if index == len(self) - 1 else None)
        if image is None:
            pixels = np.empty((*self._size[::-1], 3), np.uint8)
            self._seek(index)
            self._file.readinto(pixels.data)
            image = Picture(pixels, pose=self._poses[index])
        self._cache[index] = image
        return image

    def close(self) -> None:
        """Delete the temporary file."""
        self._file.close()

    def _seek(self, index: int) -> None:
        self._file.seek(index * self._size[0] * self._size[1] * 3)
