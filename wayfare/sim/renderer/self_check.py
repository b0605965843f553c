"""Compares a renderer with the CPU's on a small built-in scene, so that a faulty device or compiler scores nothing."""

import functools
import io
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from wayfare.errors import WayfareError
from wayfare.sim.angles import compute_camera_axes
from wayfare.sim.renderer.cpu import render_on_cpu
from wayfare.sim.renderer.model import RenderMesh, build_model
from wayfare.sim.renderer.records import LENS, VIEW
from wayfare.sim.scenes.surfaces import Material, Surface, Texture

type HostRenderer = Callable[[Sequence[RenderMesh], np.ndarray, np.ndarray, Sequence[bool]], Sequence[np.ndarray]]

_BASIS_IMAGE = Path(__file__).with_name("self_check.basis")
_WIDTH = 60
_HEIGHT = 44
_FOCAL = 40
_TRIANGLES_PER_SURFACE = 60
# Rounding may give a pixel on an edge to either triangle.
_MAX_MISMATCH_FRACTION = 0.002
# For RGB in levels of 255, for depth in metres, and for instance ids.
_TOLERANCES = {"RGB": 3, "depth": 1e-3, "semantic": 0}


def check_renderer(render: HostRenderer, description: str) -> None:
    """Render one frame of each kind with `render` and on the CPU.

    Args:
        render: Takes the arguments of `render_on_cpu`, and returns NumPy arrays.
        description: Names the device in the error.

    Raises:
        WayfareError: If the frames differ by more than rounding.
    """
    lens = np.array([(_WIDTH, _HEIGHT, _FOCAL, 0, 0.5, 8, 0.5, 1)], LENS)
    views = np.zeros(1, VIEW)
    views["eye"] = 0.1, -0.2, 0.3
    views["axes"] = compute_camera_axes(0.1, -0.05)
    for model, requested in zip(_build_models(), ((True, True, False), (False, False, True)), strict=True):
        expected = render_on_cpu([model], views.copy(), lens, requested)
        actual = render([model], views.copy(), lens, requested)
        for (name, tolerance), reference, frames in zip(_TOLERANCES.items(), expected, actual, strict=True):
            matches = np.abs(frames.astype(np.float64) - reference) <= tolerance
            if matches.size and 1 - matches.mean() > _MAX_MISMATCH_FRACTION:
                raise WayfareError(
                    f"The renderer on {description} failed its self-check: {1 - matches.mean():.1%} of a test frame's "
                    f"{name} values differ from the CPU renderer's, where {_MAX_MISMATCH_FRACTION:.1%} may. Use the "
                    "device cpu, and report this with the output of `wayfare doctor`."
                )


@functools.cache
def _build_models() -> tuple[RenderMesh, RenderMesh]:
    """Return a color model that has every kind of material, and a semantic model, of overlapping random triangles."""
    rng = np.random.default_rng(0)
    encoded = io.BytesIO()
    Image.fromarray(rng.integers(256, size=(24, 40, 3), dtype=np.uint8)).save(encoded, "PNG")
    materials = (
        Material(texture=Texture(image=encoded.getvalue(), wrap_v="mirror")),
        Material(texture=Texture(image=_BASIS_IMAGE.read_bytes(), wrap_u="clamp")),
        Material(color=(0.9, 0.6, 0.3)),
    )
    faces = np.arange(3 * _TRIANGLES_PER_SURFACE).reshape(-1, 3)
    surfaces = []
    semantic_surfaces = []
    for material in materials:
        centers = rng.uniform((-3, -2, -6), (3, 2, -2), (len(faces), 1, 3))
        vertices = (centers + rng.normal(0, 0.8, (len(faces), 3, 3))).reshape(-1, 3)
        uv = rng.uniform(-0.2, 1.2, (len(vertices), 2))
        colors = rng.uniform(0.7, 1, (len(vertices), 3))
        surfaces.append(Surface(vertices=vertices, faces=faces, material=material, uv=uv, colors=colors))
        semantic_surfaces.append(Surface(vertices=vertices, faces=faces, instances=rng.integers(1, 999, len(faces))))
    return build_model(surfaces, _BASIS_IMAGE), build_model(semantic_surfaces, _BASIS_IMAGE)
