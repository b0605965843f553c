"""The CUDA kernel's own code for a pixel, compiled for the CPU, which needs no GPU."""

import numba
import numpy as np

from wayfare.sim.renderer.model import RAY_ARRAYS, select_arrays
from wayfare.sim.renderer.rays import render_pixel
from wayfare.sim.renderer.records import MAX_DEPTH


@numba.njit(error_model="numpy")
def _render_views(lenses, views, outputs):
    stack = np.zeros(MAX_DEPTH + 1, np.int32)
    totals = np.zeros(2, np.int64)
    for view in views:
        for row in range(lenses[0].height):
            for column in range(lenses[0].width):
                node_count, triangle_count = render_pixel(lenses[0], view, column, row, stack, outputs)
                totals[0] += node_count
                totals[1] += triangle_count
    return totals


def cast_rays_on_cpu(models, views, lens, requested, totals=None):
    """Take the place of `draw_on_cpu`. The numbers of nodes and triangles tested are added to the array `totals`."""
    size = lens["height"].item(), lens["width"].item()
    formats = ((3,), np.uint8), ((), np.float32), ((), np.int32)
    outputs = [
        np.zeros((len(views) if needed else 0, *size, *channels), dtype)
        for needed, (channels, dtype) in zip(requested, formats, strict=True)
    ]
    views["model"] = [model.get_address(select_arrays(RAY_ARRAYS, requested)) for model in models]
    counts = _render_views(lens, views, tuple(output.ctypes.data if len(output) else 0 for output in outputs))
    if totals is not None:
        totals += counts
    return outputs
