"""Visual trajectory prompts: a path ribbon, a turn arrow and an endpoint marker, as a mask and as an overlay."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from wayfare.sim import Camera, DepthRange
from wayfare.sim.angles import compute_camera_axes
from wayfare.sim.polylines import compute_arc_lengths, interpolate_points
from wayfare.speaker.compression import Event, get_keyframe_indices, sum_event_motion

# The channels of a mask.
RIBBON = 0
ARROW = 1
ENDPOINT = 2
METRIC_DEPTH_RANGE = DepthRange(0, 1000, normalize=False)
"""The unnormalized depth range of the depth images that `TrajectoryPrompts.build_masks` takes."""

_RIBBON_ELEVATION = 0.02
_PATH_OCCLUSION_TOLERANCE = 0.2
_GOAL_OCCLUSION_TOLERANCE = 0.35
"""Meters by which a point may lie behind the depth image and still count as visible."""
_NEAR_PLANE = 0.05
_POINT_SPACING = 0.05
_SMOOTHING_SIGMA = 3.0
"""The standard deviation of the filter that rounds a ribbon's corners, in units of `_POINT_SPACING` meters."""
_MIN_RIBBON_METERS = 0.01
_MIN_ARROW_DEGREES = 1.0
_ENDPOINT_KEYFRAME_COUNT = 4
"""The endpoint is drawn on this many keyframes before the last."""

# Shapes are in pixels of a 256 x 384 view, x right and y down.
_REFERENCE_AREA = 256 * 384
_MIN_SCALE = 0.2
_MIN_LEGIBLE_SCALE = 0.5
_RIBBON_WIDTH = 24
_STUB_LENGTH = 32
_ARROW_OFFSET = 52
_DISK_RADIUS = 12
_RIGHT_ARROW = np.array([(-42, -3.5), (26, -3.5), (26, -11), (42, 0), (26, 11), (26, 3.5), (-42, 3.5)])
_RIGHT_WEDGE = np.array([(-42, -22), (42, 0), (-42, 22)])
"""Replaces the arrow in images that are too small to resolve an arrowhead."""
_FLAG = np.array([(-1.5, 0), (-1.5, -50), (26, -41), (1.5, -32), (1.5, 0)])
_FIXED_POINT_BITS = 4
"""The number of fractional bits in the coordinates passed to OpenCV."""
_NEAR_COLOR = np.array((30, 110, 255))
_FAR_COLOR = np.array((40, 230, 110))
_CYAN = (0, 255, 255)
_RED = (255, 40, 40)


class TrajectoryPrompts:
    """The trajectory prompts of one route. `poses` [T + 1, 5] are base poses, and `events` cover its T actions."""

    def __init__(self, poses: np.ndarray, events: Sequence[Event]) -> None:
        self._path_points = poses[:, :3].astype(float) + np.array([0, _RIBBON_ELEVATION, 0])
        self._events = events
        self._keyframes = get_keyframe_indices(events)

    def _compute_remaining_turn(self, index: int) -> float:
        """Return the leftward degrees that remain in the event in progress at pose `index`."""
        event_index = self._find_event(index)
        if event_index == len(self._events):
            return 0.0
        remaining_fractions = (
            (segment, (segment.stop - index) / (segment.stop - segment.start)) for segment in self._events[event_index]
        )
        return sum(segment.degrees * min(max(fraction, 0), 1) for segment, fraction in remaining_fractions)

    def _find_event(self, index: int) -> int:
        return int(np.searchsorted(self._keyframes, index, "right")) - 1

    def build_masks(
        self, indices: Sequence[int], camera: Camera, camera_poses: np.ndarray, depths: np.ndarray | None = None
    ) -> np.ndarray:
        """Return masks, bool [N, 3, H, W], for the views at N poses.

        Args:
            indices: The pose indices.
            camera: The intrinsics of the views.
            camera_poses: [N, 5].
            depths: [N, H, W] in meters. With None, occlusion is ignored.
        """
        masks = np.zeros((len(indices), 3, camera.height, camera.width), np.uint8)
        for view_index, index in enumerate(indices):
            self._draw_mask(
                masks[view_index],
                index,
                camera,
                camera_poses[view_index],
                None if depths is None else depths[view_index],
            )
        return masks.view(bool)

    def _draw_mask(
        self, mask: np.ndarray, index: int, camera: Camera, camera_pose: np.ndarray, depth: np.ndarray | None
    ) -> None:
        event_index = self._find_event(index)
        event_count = len(self._events)
        if event_index == event_count:
            return
        scale = _compute_shape_scale(camera.width, camera.height)
        bottom_center = np.array([camera.width / 2, camera.height])
        lines = []
        has_translation = sum_event_motion(self._events[event_index])[0] > _MIN_RIBBON_METERS
        if has_translation:
            path = _smooth_path(self._path_points[index : self._keyframes[min(event_index + 2, event_count)] + 1])
            lines = _find_visible_lines(*_project_points(path, camera, camera_pose), depth, bottom_center)
        turn = self._compute_remaining_turn(index)
        if not lines and abs(turn) > _MIN_ARROW_DEGREES:
            shape = _RIGHT_ARROW if scale >= _MIN_LEGIBLE_SCALE else _RIGHT_WEDGE
            arrow = bottom_center + (shape * (-np.sign(turn), 1) - (0, _ARROW_OFFSET)) * scale
            cv2.fillPoly(mask[ARROW], [_to_fixed_point(arrow)], 1, shift=_FIXED_POINT_BITS)
        elif has_translation:
            lines = lines or [np.array([bottom_center, bottom_center - (0, _STUB_LENGTH * scale)])]
            width = round(_RIBBON_WIDTH * scale)
            cv2.polylines(
                mask[RIBBON], [_to_fixed_point(line) for line in lines], False, 1, width, shift=_FIXED_POINT_BITS
            )
        if event_index >= event_count - _ENDPOINT_KEYFRAME_COUNT:
            _draw_endpoint(
                mask[ENDPOINT], *_project_points(self._path_points[self._keyframes[-1:]], camera, camera_pose), depth
            )

    def draw_overlays(self, images: np.ndarray, masks: np.ndarray, indices: Sequence[int], camera: Camera) -> None:
        """Blend masks [N, 3, H, W] over uint8 images [N, H, W, 3] in place. `indices` are their pose indices.

        `camera` is that of the center view. It sets the font size of the angle that is printed above an arrow.
        """
        _, height, width, _ = images.shape
        near_weights = np.linspace(-1, 1, height).clip(min=0)[:, None]
        ribbon_colors = _FAR_COLOR + near_weights * (_NEAR_COLOR - _FAR_COLOR)
        for channel, colors, opacity in ((RIBBON, ribbon_colors, 0.55), (ARROW, _CYAN, 0.8), (ENDPOINT, _RED, 0.55)):
            pixel_indices = np.unravel_index(np.flatnonzero(masks[:, channel]), images.shape[:3])
            color = np.broadcast_to(colors, (height, 3))[pixel_indices[1]]
            images[pixel_indices] = images[pixel_indices] * (1 - opacity) + color * opacity
        scale = _compute_shape_scale(camera.width, camera.height)
        if scale < _MIN_LEGIBLE_SCALE:
            return
        for image, mask, index in zip(images, masks, indices, strict=True):
            rows = np.flatnonzero(mask[ARROW].any(1))
            if len(rows):
                text = f"{abs(self._compute_remaining_turn(index)):.0f} deg"
                font = (cv2.FONT_HERSHEY_SIMPLEX, 0.55 * scale)
                text_origin = (width - cv2.getTextSize(text, *font, 1)[0][0]) // 2, round(rows[0] - 6 * scale)
                cv2.putText(image, text, text_origin, *font, _CYAN, round(1.5 * scale), cv2.LINE_AA)


def _compute_shape_scale(width: int, height: int) -> float:
    """Return the scale of shapes relative to the reference view. The lower bound keeps them visible in tiny images."""
    return max(math.sqrt(width * height / _REFERENCE_AREA), _MIN_SCALE)


def _to_fixed_point(points: np.ndarray) -> np.ndarray:
    """Convert to OpenCV's fixed-point coordinates, in which pixel centers are at integers."""
    return np.rint((points - 0.5) * (1 << _FIXED_POINT_BITS)).astype(np.int32)


def _smooth_path(corners: np.ndarray) -> np.ndarray:
    """Return evenly spaced points [K, 3] along a path, with its corners rounded."""
    length = compute_arc_lengths(corners)[-1]
    points = interpolate_points(corners, np.linspace(0, length, int(length / _POINT_SPACING) + 2))
    return cv2.GaussianBlur(points, (1, 0), sigmaX=0, sigmaY=_SMOOTHING_SIGMA, borderType=cv2.BORDER_REPLICATE)


def _project_points(points: np.ndarray, camera: Camera, camera_pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return pixels [K, 2] and depths along the optical axis [K] in meters. The depth is NaN outside the image."""
    camera_points = (points - camera_pose[:3]) @ np.transpose(compute_camera_axes(*camera_pose[3:]))
    point_depths = camera_points[:, 2]
    pixels = camera_points[:, :2] / camera_points[:, 2:].clip(min=_NEAR_PLANE) * camera.focal_length + (
        camera.width / 2,
        camera.height / 2,
    )
    is_inside = (point_depths > _NEAR_PLANE) & (pixels >= 0).all(1) & (pixels < (camera.width, camera.height)).all(1)
    return np.where(is_inside[:, None], pixels, 0), np.where(is_inside, point_depths, np.nan)


def _find_visible_lines(
    pixels: np.ndarray, point_depths: np.ndarray, depth: np.ndarray | None, bottom_center: np.ndarray
) -> list[np.ndarray]:
    """Return a path's visible polylines. The first starts at `bottom_center`, unless an occluded part precedes it."""
    is_inside = ~np.isnan(point_depths)
    is_visible = is_inside
    if depth is not None:
        surface_depths = depth[pixels[:, 1].astype(int), pixels[:, 0].astype(int)]
        is_visible = is_inside & ((surface_depths == 0) | (point_depths <= surface_depths + _PATH_OCCLUSION_TOLERANCE))
    edges = np.flatnonzero(np.diff(is_visible, prepend=False, append=False)).reshape(-1, 2)
    lines = [pixels[first:last] for first, last in edges]
    if lines and not is_inside[: edges[0, 0]].any():
        lines[0] = np.vstack([bottom_center, lines[0]])
    return [line for line in lines if len(line) > 1]


def _draw_endpoint(mask: np.ndarray, pixels: np.ndarray, point_depths: np.ndarray, depth: np.ndarray | None) -> None:
    if np.isnan(point_depths[0]):
        return
    column, row = pixels[0].astype(int)
    scale = _compute_shape_scale(*mask.shape)
    if depth is not None:
        radius = round(2 * scale)
        neighborhood = depth[max(row - radius, 0) : row + radius + 1, max(column - radius, 0) : column + radius + 1]
        if 0 < neighborhood.max() < point_depths[0] - _GOAL_OCCLUSION_TOLERANCE:
            return
    cv2.circle(
        mask,
        _to_fixed_point(pixels[0]).tolist(),
        round(_DISK_RADIUS * scale * (1 << _FIXED_POINT_BITS)),
        1,
        -1,
        shift=_FIXED_POINT_BITS,
    )
    cv2.fillPoly(mask, [_to_fixed_point(pixels[0] + _FLAG * scale)], 1, shift=_FIXED_POINT_BITS)
