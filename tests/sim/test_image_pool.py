"""The memory of frames is reused, but never while a caller can still read it."""

import numpy as np
import pytest

from wayfare.sim.renderer.image_pool import MAX_FREE_BUFFERS, MIN_POOLED_BYTES, allocate_images

SHAPE = (4, MIN_POOLED_BYTES // 4 + 64)


@pytest.mark.parametrize(
    "create_view", [lambda images: images[1:, ::2], lambda images: images.view(np.int8), memoryview, np.from_dlpack]
)
def test_memory_is_not_reused_while_a_view_exists(create_view):
    images = allocate_images(SHAPE, np.uint8)
    images[:] = 1
    view = create_view(images)
    del images
    others = [allocate_images(SHAPE, np.uint8) for _ in range(MAX_FREE_BUFFERS + 1)]
    for other in others:
        other[:] = 2
    assert (np.asarray(view) == 1).all()


def test_memory_is_reused_after_the_last_view_is_dropped():
    shape = (3, MIN_POOLED_BYTES // 4)
    allocate_images(shape, np.float32)[:] = 7
    assert (allocate_images(shape, np.float32) == 7).all()
