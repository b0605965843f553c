"""The 36 views of a panorama. Matterport's heading is minus the yaw, and its elevation is the pitch."""

import math

import numpy as np
from numpy.typing import ArrayLike

from wayfare.sim.angles import to_spherical, wrap_angle
from wayfare.sim.camera import Camera

NUM_HEADINGS = 12
NUM_VIEWS = 36
VIEW_STEP = math.tau / NUM_HEADINGS
VIEW_CAMERA = Camera(640, 480, math.degrees(2 * math.atan(math.tan(math.radians(30)) * 640 / 480)))
"""The vertical field of view is 60 degrees. Stored boxes are in this camera's pixel coordinates."""


VIEW_ANGLES = np.array(
    [(wrap_angle(-k * VIEW_STEP), row * VIEW_STEP) for row in (-1, 0, 1) for k in range(NUM_HEADINGS)]
)
"""[36, 2] yaw and pitch of each view. The rows look down, level and up, and each runs clockwise from -Z."""


def find_nearest_view(yaw: ArrayLike, pitch: ArrayLike = 0) -> np.ndarray:
    """Return the view whose center is nearest to each direction."""
    heading_index = np.floor(np.negative(yaw) % math.tau / VIEW_STEP + 0.5).astype(np.int64) % NUM_HEADINGS
    return heading_index + NUM_HEADINGS * (np.rint(np.divide(pitch, VIEW_STEP)).clip(-1, 1).astype(np.int64) + 1)


def compute_pixel_directions(views: ArrayLike, pixels: np.ndarray) -> np.ndarray:
    """Return the [..., 2] yaw and pitch of [..., 2] (x, y) `pixels` of `VIEW_CAMERA`, in `views` [...]."""
    yaw, pitch = np.moveaxis(VIEW_ANGLES[np.asarray(views)], -1, 0)
    right = pixels[..., 0] - VIEW_CAMERA.width / 2
    up = VIEW_CAMERA.height / 2 - pixels[..., 1]
    focal_length = VIEW_CAMERA.focal_length
    ray = right, up * np.cos(pitch) + focal_length * np.sin(pitch), up * np.sin(pitch) - focal_length * np.cos(pitch)
    spherical = to_spherical(np.stack(ray, -1))
    return np.stack([wrap_angle(spherical[..., 0] + yaw), spherical[..., 1]], -1)
