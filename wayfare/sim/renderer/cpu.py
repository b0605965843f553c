"""Spreads a batch of images over the CPU's cores."""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from wayfare.sim.jit import kernel
from wayfare.sim.renderer.image_pool import allocate_images
from wayfare.sim.renderer.model import RASTER_ARRAYS, RenderMesh, select_arrays
from wayfare.sim.renderer.raster import rasterize_tile
from wayfare.sim.renderer.records import get_model
from wayfare.sim.renderer.resolve import resolve_tile
from wayfare.sim.renderer.simd import BLOCK_SIDE
from wayfare.sim.renderer.tile_buffer import CACHE_LINE, COLORS, DEPTH_ONLY, LABELS, TILE, TILE_BLOCKS, TILE_BUFFER

_CHUNKS_PER_THREAD = 16


class _ThreadBuffer(threading.local):
    def __init__(self) -> None:
        self._memory = np.zeros(TILE_BUFFER.itemsize + CACHE_LINE, np.uint8)
        self.address = self._memory.ctypes.data + -self._memory.ctypes.data % CACHE_LINE


_thread_buffer = _ThreadBuffer()


def get_thread_count() -> int:
    """Return how many threads render: the cores that this process may use, or `NUMBA_NUM_THREADS`."""
    return numba.config.NUMBA_NUM_THREADS


@functools.cache
def _get_pool(process: int) -> ThreadPoolExecutor:
    # Plain threads, one pool a process. Numba's own do not survive both fork and calls from several threads.
    return ThreadPoolExecutor(get_thread_count(), "wayfare-render")


def run_in_parallel(run_jobs: Callable[[int, int], None], job_count: int) -> None:
    """Call `run_jobs(first, last)` on the render threads and this one, for disjoint ranges that cover `job_count`."""
    chunk_size = max(1, job_count // (get_thread_count() * _CHUNKS_PER_THREAD))
    starts = itertools.count(0, chunk_size)

    def run_chunks() -> None:
        while (first := next(starts)) < job_count:
            run_jobs(first, min(first + chunk_size, job_count))

    futures = [_get_pool(os.getpid()).submit(run_chunks) for _ in range(min(get_thread_count(), job_count) - 1)]
    run_chunks()
    for future in futures:
        if not future.cancel():
            future.result()


@functools.lru_cache(64)
def _split_into_tiles(width: int, height: int) -> np.ndarray:
    def split_axis(pixels: int) -> list[tuple[int, int]]:
        blocks = pixels // BLOCK_SIDE
        cuts = np.linspace(0, blocks, -(-blocks // TILE_BLOCKS) + 1).astype(int)
        return list(zip(cuts[:-1] * BLOCK_SIDE, np.diff(cuts), strict=True))

    return np.array([(x, y, columns, rows) for y, rows in split_axis(height) for x, columns in split_axis(width)], TILE)


def render_on_cpu(
    models: Sequence[RenderMesh], views: np.ndarray, lens: np.ndarray, requested: Sequence[bool]
) -> list[np.ndarray]:
    """Return rgb, depth and labels for a batch of VIEW records. What is not `requested` has no images."""
    width = lens["width"].item()
    height = lens["height"].item()
    padded = height + -height % BLOCK_SIDE, width + -width % BLOCK_SIDE
    counts = [len(views) if needed else 0 for needed in requested]
    outputs = (
        allocate_images((counts[0], *padded, 3), np.uint8),
        allocate_images((counts[1], *padded), np.float32),
        allocate_images((counts[2], *padded), np.int32),
    )
    names = select_arrays(RASTER_ARRAYS, requested)
    addresses = {model: model.get_address(names) for model in dict.fromkeys(models)}
    views["model"] = [addresses[model] for model in models]
    tiles = _split_into_tiles(padded[1], padded[0])

    def render_jobs(first: int, last: int) -> None:
        # Holding the models keeps their addresses valid even if Ctrl-C takes the caller away.
        if models:
            _render_jobs(_thread_buffer.address, lens, tiles, views, first, last, outputs)

    run_in_parallel(render_jobs, len(views) * len(tiles))
    return [np.ascontiguousarray(output[:, :height, :width]) for output in outputs]


@kernel
def _render_jobs(
    address: int,
    lenses: np.ndarray,
    tiles: np.ndarray,
    views: np.ndarray,
    first: int,
    last: int,
    outputs: tuple[np.ndarray, ...],
) -> None:
    """Render jobs `first` to `last`, where job k is tile k % len(tiles) of view k // len(tiles)."""
    labels = outputs[2]
    for job in range(first, last):
        view = views[job // len(tiles)]
        tile = tiles[job % len(tiles)]
        # A model's materials are loaded for colors, and for instance ids that are in textures.
        mode = COLORS if get_model(view.model, 0).materials else LABELS if len(labels) else DEPTH_ONLY
        rasterize_tile(address, lenses[0], tile, view, mode)
        resolve_tile(address, lenses[0], tile, view, mode, outputs)
