"""Procedural textures. Each is a deterministic function of its name."""

import functools
import zlib
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from wayfare.data.houses.materials import COLORS

_TEXTURE_SIZE = 256
_JPEG_QUALITY = 82
_V, _U = (np.mgrid[:_TEXTURE_SIZE, :_TEXTURE_SIZE].astype(np.float32) + 0.5) / _TEXTURE_SIZE


@functools.lru_cache(maxsize=512)
def generate_texture(name: str) -> bytes:
    """Return a JPEG-encoded texture. `name` is a key of `PATTERNS`, or `<subject>/<color>/<variant>` for an image."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if name in _PATTERN_RENDERERS:
        pixels = np.dstack([255 * _PATTERN_RENDERERS[name](rng)] * 3)
    else:
        subject, color, _ = name.split("/")
        pixels = _IMAGE_RENDERERS[subject](rng, np.array(COLORS[color], np.float32))
    bgr = np.ascontiguousarray(np.clip(pixels, 0, 255).astype(np.uint8)[..., ::-1])
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


def _sample_noise(
    rng: Generator, rows: int, columns: int, size: tuple[int, int] = (_TEXTURE_SIZE, _TEXTURE_SIZE)
) -> np.ndarray:
    """Return tileable value noise with about unit variance, from a `rows` x `columns` lattice."""
    v, u = np.mgrid[: size[0], : size[1]].astype(np.float32)
    knots = rng.standard_normal((rows, columns), np.float32)
    return cv2.remap(knots, u * (columns / size[1]), v * (rows / size[0]), cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)


def _mask_lines(position: np.ndarray, width: float) -> np.ndarray:
    """Return a mask that is 1 near integer values of `position`, and falls to 0 at a distance of `width`."""
    return np.clip(2 - 2 * np.abs(position - np.round(position)) / width, 0, 1)


def _tile_blocks(rng: Generator, rows: int, columns: int, shift: float, joint: float) -> tuple[np.ndarray, np.ndarray]:
    """Tile blocks in rows, each offset by `shift` blocks. Return per-pixel block brightness and a joint mask."""
    row = (_V * rows).astype(int)
    block_x = _U * columns + row * shift
    tones = rng.uniform(-1, 1, (rows, columns))[row, block_x.astype(int) % columns]
    return tones, np.maximum(_mask_lines(_V * rows, joint * rows), _mask_lines(block_x, joint * columns))


def _render_grain(rng: Generator) -> np.ndarray:
    return 0.9 + 0.035 * _sample_noise(rng, 24, 2) + 0.03 * _sample_noise(rng, 110, 5)


def _render_planks(rng: Generator) -> np.ndarray:
    tones, joints = _tile_blocks(rng, 14, 2, 0.37, 0.003)
    return 0.88 + 0.075 * tones + 0.03 * _sample_noise(rng, 150, 8) - 0.22 * joints


def _render_weave(rng: Generator) -> np.ndarray:
    return 0.94 + 0.022 * (_sample_noise(rng, 100, 20) + _sample_noise(rng, 20, 100))


def _create_block_renderer(
    rows: int, columns: int, shift: float, joint: float, contrast: float
) -> Callable[[Generator], np.ndarray]:
    def render_blocks(rng: Generator) -> np.ndarray:
        tones, joints = _tile_blocks(rng, rows, columns, shift, joint)
        return 1 - contrast * (1.3 - tones - 0.4 * _sample_noise(rng, 24, 24)) - 0.24 * joints

    return render_blocks


def _render_veins(rng: Generator) -> np.ndarray:
    flow = 2 * _U + _V + 0.3 * _sample_noise(rng, 4, 4) + 0.07 * _sample_noise(rng, 16, 16)
    return 0.96 + 0.02 * _sample_noise(rng, 9, 9) - 0.12 * _mask_lines(flow, 0.04) - 0.06 * _mask_lines(flow, 0.2)


_PATTERN_RENDERERS: dict[str, Callable[[Generator], np.ndarray]] = {
    "grain": _render_grain,
    "planks": _render_planks,
    "weave": _render_weave,
    "wicker": _create_block_renderer(8, 4, 0.5, 0.02, 0.06),
    "pile": lambda rng: 0.92 + 0.03 * _sample_noise(rng, 110, 110) + 0.012 * _sample_noise(rng, 12, 12),
    "stripes": lambda rng: 1.04 * _render_weave(rng) - 0.22 * _mask_lines(4 * _U, 0.24),
    "checks": lambda rng: 1.05 * _render_weave(rng) - 0.15 * (_mask_lines(3 * _U, 0.26) + _mask_lines(3 * _V, 0.26)),
    "dots": lambda rng: 1.02 * _render_weave(rng) - 0.3 * (np.hypot(4 * _U % 1 - 0.5, 4 * _V % 1 - 0.5) < 0.2),
    "trellis": lambda rng: 0.83 + 0.17 * np.maximum(_mask_lines(3 * (_U + _V), 0.1), _mask_lines(3 * (_U - _V), 0.1)),
    "veins": _render_veins,
    "tiles": _create_block_renderer(4, 4, 0.0, 0.005, 0.022),
    "small tiles": _create_block_renderer(6, 3, 0.5, 0.006, 0.012),
    "bricks": _create_block_renderer(8, 3, 0.5, 0.014, 0.09),
    "brushed": lambda rng: 0.9 + 0.015 * _sample_noise(rng, 2, 120) + 0.05 * _sample_noise(rng, 1, 3),
}


def _blend_colors(
    first: np.ndarray | tuple[int, ...], second: np.ndarray | tuple[int, ...], alpha: np.ndarray
) -> np.ndarray:
    """Interpolate linearly between two colors or images, with weight `alpha` [H, W] for the second."""
    weight = np.clip(alpha, 0, 1).astype(np.float32)[..., None]
    return np.asarray(first, np.float32) * (1 - weight) + np.asarray(second, np.float32) * weight


def _render_landscape(rng: Generator, color: np.ndarray) -> np.ndarray:
    image = _blend_colors(0.55 * color + 110, (250, 238, 214), 1.8 * _V)
    sun = np.hypot(_U - rng.uniform(0.2, 0.8), _V - 0.24)
    image = _blend_colors(image, (255, 250, 230), (0.08 - sun) * _TEXTURE_SIZE)
    for ridge in range(4):
        crest = 0.4 + 0.14 * ridge + 0.06 * _sample_noise(rng, 1, 4) + 0.012 * _sample_noise(rng, 1, 22)
        image = _blend_colors(image, color * (0.7 + 0.03 * ridge) + 95 - 35 * ridge, (_V - crest) * _TEXTURE_SIZE)
    return image + 3 * _sample_noise(rng, 40, 14)[..., None]


def _render_abstract(rng: Generator, color: np.ndarray) -> np.ndarray:
    image = _blend_colors(color, 0.7 * color + 60, _V + 0.3 * _sample_noise(rng, 3, 3))
    for fill_color in (0.5 * color, (244, 236, 220), 0.5 * color + 125, (40, 40, 48), color, (244, 236, 220)):
        u = _U - rng.uniform(0.15, 0.85)
        v = _V - rng.uniform(0.15, 0.85)
        distance = np.hypot(u, v) if rng.random() < 0.6 else np.maximum(np.abs(u) * 1.8, np.abs(v) * 0.7)
        image = _blend_colors(image, fill_color, (rng.uniform(0.09, 0.2) - distance) * _TEXTURE_SIZE)
    return image


def _render_rug(rng: Generator, color: np.ndarray) -> np.ndarray:
    u = np.abs(_U - 0.5)
    v = np.abs(_V - 0.5)
    edge = 0.5 - np.maximum(u, v)
    cream = 0.25 * color + (172, 162, 142)
    repeats = rng.integers(9, 16)
    motif = np.abs(u * repeats % 1 - 0.5) + np.abs(v * repeats % 1 - 0.5)
    image = _blend_colors(color, cream, 0.55 * _mask_lines(2 * motif + 0.4, 0.2))
    image = _blend_colors(
        image, _blend_colors(0.6 * color, cream, _mask_lines((u + v) * 14, 0.25)), (0.22 - u - v) * _TEXTURE_SIZE
    )
    image = _blend_colors(image, _blend_colors(0.6 * color, cream, 0.8 * (motif < 0.25)), (0.11 - edge) * _TEXTURE_SIZE)
    image = _blend_colors(image, cream, (np.abs(edge - 0.11) < 0.007) | (np.abs(edge - 0.025) < 0.007))
    return image * _render_weave(rng)[..., None]


def _render_spines(rng: Generator, color: np.ndarray) -> np.ndarray:
    """Render a row of book spines of random heights on a dark background."""
    image = np.full((_TEXTURE_SIZE // 2, _TEXTURE_SIZE, 3), 30, np.float32)
    fill_colors = [
        color,
        *(np.array(COLORS[name]) for name in ("red", "blue", "green", "beige", "white", "brown", "black")),
    ]
    left = 0
    while left < _TEXTURE_SIZE:
        right = left + int(rng.integers(7, 16))
        top = rng.integers(0, 30)
        fill_color = fill_colors[rng.integers(len(fill_colors))] * rng.uniform(0.7, 1.05)
        image[top:, left + 1 : right] = fill_color
        image[top + 14 : top + rng.integers(18, 50), left + 3 : right - 2] = 0.5 * fill_color + (112, 100, 70)
        image[-16:-13, left + 1 : right] = 0.6 * fill_color
        left = right
    return image


def _render_reflection(rng: Generator, color: np.ndarray) -> np.ndarray:
    """Render a glass surface: a gradient with diagonal highlights."""
    highlight = _mask_lines(0.9 * _U + 0.5 * _V + rng.uniform(0.3, 0.5), 0.12) + _mask_lines(
        0.9 * _U + 0.5 * _V + 0.15, 0.03
    )
    return _blend_colors(color * (0.98, 1.07, 1.12), color * (0.76, 0.84, 0.88), _V) + 16 * highlight[..., None]


def _render_fire(rng: Generator, color: np.ndarray) -> np.ndarray:
    heat = 1.7 * _V - 0.35 - 7 * (_U - 0.5) ** 2 + 0.2 * _sample_noise(rng, 3, 14)
    flames = _blend_colors(_blend_colors((24, 19, 17), color * 1.1, 2.5 * heat), (255, 232, 140), 2 * heat - 1.1)
    return _blend_colors(flames, (48, 32, 24), (_V - 0.86 - 0.02 * _sample_noise(rng, 1, 7)) * _TEXTURE_SIZE)


def _render_garden(rng: Generator, color: np.ndarray) -> np.ndarray:
    """Render the outdoor view of a window, with a 4:1 aspect ratio. It tiles horizontally."""
    size = (_TEXTURE_SIZE, 4 * _TEXTURE_SIZE)
    v = np.tile(_V, (1, 4))
    image = _blend_colors((132, 182, 240), (232, 242, 250), 1.6 * v)
    image = _blend_colors(
        image, (255, 255, 255), 0.7 * _sample_noise(rng, 7, 12, size) + 0.25 * _sample_noise(rng, 22, 50, size) - 0.2
    )
    image = _blend_colors(image, (160, 188, 196), (v - 0.52 - 0.03 * _sample_noise(rng, 1, 9, size)) * _TEXTURE_SIZE)
    leaves = 0.6 * _sample_noise(rng, 30, 120, size) + 0.5 * _sample_noise(rng, 80, 320, size)
    for crest, frequency, haze in ((0.58, 30, 45), (0.62, 13, 0)):
        foliage = _blend_colors(0.75 * color + haze, color * (1.6, 1.35, 1.0) + haze, 0.5 + 0.3 * leaves)
        image = _blend_colors(
            image,
            foliage,
            (v - crest - 2 / frequency**1.15 * _sample_noise(rng, 2, frequency, size) + 0.02 * leaves) * 99,
        )
    lawn = _blend_colors((176, 204, 122), (132, 176, 92), 4 * v - 3.2 + 0.2 * _sample_noise(rng, 50, 20, size))
    return _blend_colors(image, lawn, (v - 0.8 + 0.005 * leaves) * _TEXTURE_SIZE)


_IMAGE_RENDERERS: dict[str, Callable[[Generator, np.ndarray], np.ndarray]] = {
    "landscape": _render_landscape,
    "abstract": _render_abstract,
    "rug": _render_rug,
    "spines": _render_spines,
    "reflection": _render_reflection,
    "fire": _render_fire,
    "garden": _render_garden,
}
