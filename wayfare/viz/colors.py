"""The RGB colors of video frames. The map annotations have the same colors in `pages/style.css`."""

import cv2
import numpy as np

Color = tuple[int, int, int]

BACKGROUND = (14, 17, 22)
PANEL = (25, 29, 37)
BADGE = (42, 48, 60)
TEXT = (233, 236, 241)
MUTED_TEXT = (146, 156, 173)
WHITE = (255, 255, 255)
AGENT_NAME = (190, 152, 255)
ORACLE_NAME = (84, 214, 156)

MAP_BACKGROUND = (235, 238, 243)
MAP_TEXT = (84, 94, 112)
FOG = (122, 134, 160)
FIELD_OF_VIEW = (255, 226, 84)
PATH = (37, 112, 245)
GOAL = (8, 160, 96)
REFERENCE = (0, 122, 72)
OBSERVED_POSE = (214, 40, 140)
DISTRACTOR = (240, 140, 20)
QUESTION = (160, 98, 245)
FAILURE = (229, 62, 72)
FRONTIER = (0, 200, 224)
PLAN = (236, 72, 170)
DETECTION = (255, 214, 10)


def create_solid_image(shape: tuple[int, ...], color: Color) -> np.ndarray:
    """Return a uint8 [H, W, 3] image of one color. `shape` starts with H and W."""
    height, width = shape[:2]
    return cv2.rectangle(np.empty((height, width, 3), np.uint8), (0, 0), (width, height), color, -1)
