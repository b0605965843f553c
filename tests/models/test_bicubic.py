"""The compiled bicubic resize gives Pillow's pixels."""

import numpy as np
from PIL import Image

from wayfare.models.resizing import resize_image


def test_bicubic_resize_equals_pillow():
    rng = np.random.default_rng(0)
    cases = [(640, 480, 384, 384), (224, 224, 384, 384), (40, 30, 40, 7), (40, 30, 9, 30), (1, 1, 3, 2), (3, 900, 1, 1)]
    for width, height, *size in cases + rng.integers(1, 150, (100, 4)).tolist():
        # A reversed view is not contiguous, and noise overshoots the range of uint8.
        pixels = rng.integers(0, 256, (height, width, 3), np.uint8)[:, ::-1]
        expected = np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
        np.testing.assert_array_equal(resize_image(pixels, tuple(size)), expected)
