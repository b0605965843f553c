"""A video's top-down map: the current floor with fog of war, the agent's path, and its overlays."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from wayfare.actions import TELEPORT
from wayfare.geometry.body_frame import compute_body_axes
from wayfare.tasks import Record
from wayfare.viz import colors
from wayfare.viz.colors import Color, create_solid_image
from wayfare.viz.floor_plans import FIXED_POINT_BITS, to_fixed_point
from wayfare.viz.overlays import OverlayState, ValueMapOverlay
from wayfare.viz.scene_context import MapAnnotations, SceneContext, build_map_annotations
from wayfare.viz.text import draw_label, draw_text

_VISIBILITY_RANGE = 5.0
"""Meters within which the fog of war is removed."""
_VISIBILITY_RAY_COUNT = 96
_FOG_OPACITY = 0.52
_MAX_UNCACHED_POINTS = 256
_BORDER_PIXELS = 14
_MIN_PIXELS_PER_METER = 22.0
"""If the whole scene does not fit at this scale, the map is cropped around the episode."""


class _FloorImages(NamedTuple):
    """One floor at the map's resolution. `current` starts fogged, and visible regions are copied from `revealed`."""

    revealed: np.ndarray
    current: np.ndarray
    walls: np.ndarray


class _Heatmap(NamedTuple):
    """A value map, rasterized at the map's resolution."""

    source: ValueMapOverlay
    image: np.ndarray
    known_mask: np.ndarray


class _PathRenderer:
    """Draws the path on one floor. Older segments are cached as an image, so the cost of a frame is bounded.

    Each of `segments` is one visit to the floor: the indices of the poses at which the agent moved, and their pixel
    positions in fixed point.
    """

    def __init__(self, segments: list[tuple[np.ndarray, np.ndarray]], size: tuple[int, int]) -> None:
        self._segments = segments
        self._cached_pose_index = 0
        self._cached_image = create_solid_image(size[::-1], colors.WHITE)
        self._cached_mask = np.zeros(size[::-1], np.uint8)

    def draw(self, image: np.ndarray, pose_index: int) -> None:
        """Draw the path up to `pose_index`, which must not decrease between calls."""
        polylines = []
        for pose_indices, points in self._segments:
            start, end = pose_indices.searchsorted([self._cached_pose_index, pose_index], "right").tolist()
            polyline = points[max(start - 1, 0) : end]
            if len(polyline) > 1:
                polylines.append(polyline)
        cv2.polylines(image, polylines, False, colors.WHITE, 4, cv2.LINE_AA, FIXED_POINT_BITS)
        cv2.copyTo(self._cached_image, self._cached_mask, image)
        cv2.polylines(image, polylines, False, colors.PATH, 2, cv2.LINE_AA, FIXED_POINT_BITS)
        if sum(map(len, polylines)) > _MAX_UNCACHED_POINTS:
            cv2.polylines(self._cached_image, polylines, False, colors.PATH, 2, cv2.LINE_AA, FIXED_POINT_BITS)
            cv2.polylines(self._cached_mask, polylines, False, 255, 4, shift=FIXED_POINT_BITS)
            self._cached_pose_index = pose_index


class TopDownMap:
    """Draws one episode's map, for poses in increasing order.

    Args:
        stage: The episode's scene.
        record: The episode.
        size: The map's width and height in pixels.
        hfov: The agent's horizontal field of view in degrees.
        success_radius: The radius in meters of the ring around a point goal, or None for no ring.
        marks: The map annotations. By default `build_map_annotations(record, stage)`.
    """

    def __init__(
        self,
        stage: SceneContext,
        record: Record,
        size: tuple[int, int],
        hfov: float,
        success_radius: float | None,
        marks: MapAnnotations | None = None,
    ) -> None:
        self._stage = stage
        self._record = record
        self._size = size
        self._success_radius = success_radius
        self.annotations = marks or build_map_annotations(record, stage)
        self._floor_indices = stage.find_nearest_floor(record.poses[:, 1])
        self._floor_plans = {
            floor_index: stage.get_floor_plan(floor_index) for floor_index in set(self._floor_indices.tolist())
        }
        self._scale, self._origin = self._compute_viewport()
        self._pose_pixels = self._to_pixels(record.poses[:, :3:2])
        self._paths = {floor_index: self._create_path_renderer(floor_index) for floor_index in self._floor_plans}
        self._floor_images: dict[int, _FloorImages] = {}
        self._ray_angles = np.radians(np.linspace(-hfov / 2, hfov / 2, _VISIBILITY_RAY_COUNT))
        self._heatmap: _Heatmap | None = None

    def reveal_visible_area(self, pose_index: int) -> np.ndarray:
        """Remove the fog from the region that is visible at a pose, and return its polygon in fixed point."""
        images = self._get_floor_images(int(self._floor_indices[pose_index]))
        center = self._pose_pixels[pose_index]
        angles = self._record.poses[pose_index, 3] + self._ray_angles
        ray_steps = np.arange(2, max(_VISIBILITY_RANGE * self._scale, 3))
        directions = -np.column_stack([np.sin(angles), np.cos(angles)])
        sample_x = np.float32(center[0] + directions[:, 0, None] * ray_steps)
        sample_y = np.float32(center[1] + directions[:, 1, None] * ray_steps)
        is_blocked = cv2.remap(images.walls, sample_x, sample_y, cv2.INTER_NEAREST, borderValue=255) > 0
        is_blocked[:, -1] = True
        ray_lengths = ray_steps[is_blocked.argmax(1), None] + 1
        polygon = to_fixed_point(np.vstack([center, center + directions * ray_lengths]))
        visible_mask = np.zeros_like(images.walls)
        cv2.fillPoly(visible_mask, [polygon], 255, shift=FIXED_POINT_BITS)
        cv2.polylines(visible_mask, [polygon], True, 255, 3, shift=FIXED_POINT_BITS)
        cv2.copyTo(images.revealed, visible_mask, images.current)
        return polygon

    def render(self, pose_index: int, layers: OverlayState) -> np.ndarray:
        """Return the map at a pose, as uint8 [H, W, 3]."""
        floor_index = int(self._floor_indices[pose_index])
        visible_polygon = self.reveal_visible_area(pose_index)
        image = self._floor_images[floor_index].current.copy()
        if layers.value_map:
            heatmap = self._get_heatmap(layers.value_map)
            cv2.copyTo(cv2.addWeighted(image, 0.5, heatmap.image, 0.5, 0), heatmap.known_mask, image)
        tinted = cv2.fillPoly(image.copy(), [visible_polygon], colors.FIELD_OF_VIEW, cv2.LINE_AA, FIXED_POINT_BITS)
        cv2.addWeighted(image, 0.72, tinted, 0.28, 0, image)
        self._paths[floor_index].draw(image, pose_index)
        if len(layers.plan) > 1:
            planned_path = to_fixed_point(self._to_pixels(layers.plan))
            cv2.polylines(image, [planned_path], False, colors.PLAN, 2, cv2.LINE_AA, FIXED_POINT_BITS)
        _draw_dots(image, self._to_pixels(layers.frontiers), 3.5, colors.FRONTIER)
        if self._floor_indices[0] == floor_index:
            _draw_dots(image, self._pose_pixels[:1], 3, colors.WHITE, colors.PATH)
        question_pixels = [
            self._pose_pixels[turn.index]
            for turn in self._record.dialog
            if 0 <= turn.index <= pose_index and self._floor_indices[turn.index] == floor_index
        ]
        _draw_dots(image, question_pixels, 5, colors.QUESTION)
        self._draw_agent(image, pose_index)
        return image

    def draw_observed_pose(self, image: np.ndarray, pose: np.ndarray) -> None:
        """Mark the position and heading that a noisy GPS and compass reported, as a dot with a short line."""
        center = self._to_pixels(pose[:3:2])
        endpoints = to_fixed_point(center + np.outer([0, 14], compute_body_axes(pose[3])[0, ::2]))
        cv2.polylines(image, [endpoints], False, colors.OBSERVED_POSE, 2, cv2.LINE_AA, FIXED_POINT_BITS)
        _draw_dots(image, [center], 3, colors.OBSERVED_POSE)

    def _compute_viewport(self) -> tuple[float, np.ndarray]:
        """Return the scale in pixels per meter, and the world x and z of the top left corner."""
        available_pixels = np.array(self._size) - 2 * _BORDER_PIXELS
        episode_points = np.vstack([self._record.poses[:, :3], self.annotations.reference, self.annotations.goals])[
            :, ::2
        ]
        scene_points = np.vstack([*(plan.bounds for plan in self._floor_plans.values()), episode_points])
        low = scene_points.min(0)
        high = scene_points.max(0)
        scene_scale = (available_pixels / (high - low)).min()
        episode_scale = (available_pixels / (np.ptp(episode_points, axis=0) + 5)).min()
        scale = max(scene_scale, min(episode_scale, _MIN_PIXELS_PER_METER))
        max_offset = np.maximum(high - low - available_pixels / scale, 0) / 2
        scene_center = (low + high) / 2
        episode_center = (episode_points.min(0) + episode_points.max(0)) / 2
        center = np.clip(episode_center, scene_center - max_offset, scene_center + max_offset)
        return float(scale), center - np.array(self._size) / scale / 2

    def _to_pixels(self, points: ArrayLike) -> np.ndarray:
        return (np.asarray(points) - self._origin) * self._scale - 0.5

    def _create_path_renderer(self, floor_index: int) -> _PathRenderer:
        has_moved = np.diff(self._pose_pixels, axis=0).any(1) | (np.diff(self._floor_indices) != 0)
        moved_indices = np.flatnonzero(np.r_[True, has_moved])
        is_teleport = np.isin(moved_indices[1:] - 1, np.flatnonzero(self._record.actions == TELEPORT))
        starts_visit = is_teleport | (np.diff(self._floor_indices[moved_indices]) != 0)
        visits = np.split(moved_indices, np.flatnonzero(starts_visit) + 1)
        floor_visits = [visit for visit in visits if self._floor_indices[visit[0]] == floor_index]
        return _PathRenderer([(visit, to_fixed_point(self._pose_pixels[visit])) for visit in floor_visits], self._size)

    def _get_floor_images(self, floor_index: int) -> _FloorImages:
        if floor_index not in self._floor_images:
            plan = self._floor_plans[floor_index]
            zoom = self._scale * np.ptp(plan.bounds[:, 0]) / plan.walls.shape[1]
            transform = np.column_stack([np.eye(2) * zoom, self._to_pixels(plan.bounds[0]) + zoom / 2])
            antialiased = cv2.GaussianBlur(plan.image, (0, 0), 0.35 / zoom) if zoom < 1 else plan.image
            rgba = cv2.warpAffine(antialiased, transform, self._size)
            alpha = rgba[..., 3] * np.float32(1 / 255)
            background = create_solid_image(self._size[::-1], colors.MAP_BACKGROUND)
            revealed = cv2.blendLinear(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), background, alpha, 1 - alpha)
            walls = cv2.warpAffine(plan.walls, transform, self._size)
            # Walls are not fogged, so that the layout of the scene stays legible.
            fog_alpha = alpha * ~walls * np.float32(_FOG_OPACITY / 255)
            fogged = cv2.blendLinear(revealed, create_solid_image(revealed.shape, colors.FOG), 1 - fog_alpha, fog_alpha)
            for image in (revealed, fogged):
                self._draw_reference_path(image, floor_index)
                self._draw_objects(image, floor_index)
                self._draw_goals(image, floor_index)
                self._draw_scale_bar(image)
            self._floor_images[floor_index] = _FloorImages(revealed, fogged, walls)
        return self._floor_images[floor_index]

    def _draw_reference_path(self, image: np.ndarray, floor_index: int) -> None:
        reference = self.annotations.reference
        if len(reference) > 1:
            arc_lengths = np.r_[0, np.linalg.norm(np.diff(reference, axis=0), axis=1).cumsum()]
            samples = np.arange(0, arc_lengths[-1], 7 / self._scale)
            points = np.column_stack([np.interp(samples, arc_lengths, coordinate) for coordinate in reference.T])
            pixels = self._to_pixels(points[self._stage.find_nearest_floor(points[:, 1]) == floor_index, ::2])
            _draw_dots(image, pixels, 1.7, colors.REFERENCE, None)

    def _draw_objects(self, image: np.ndarray, floor_index: int) -> None:
        marks = self.annotations
        distractors = marks.distractors[self._stage.find_floor_below(marks.distractors) == floor_index]
        targets = marks.targets[self._stage.find_floor_below(marks.targets) == floor_index]
        for boxes, color in ((distractors, colors.DISTRACTOR), (targets, colors.GOAL)):
            for box in boxes:
                corners = to_fixed_point(self._to_pixels(box[:, ::2]) + np.array([[-2], [2]])).tolist()
                tinted = cv2.rectangle(image.copy(), *corners, color, -1, cv2.LINE_AA, FIXED_POINT_BITS)
                cv2.addWeighted(image, 0.6, tinted, 0.4, 0, image)
                cv2.rectangle(image, *corners, color, 2, cv2.LINE_AA, FIXED_POINT_BITS)
        # A ring makes a small target distinguishable from its distractors.
        for box in targets:
            radius = np.linalg.norm(np.ptp(box[:, ::2], axis=0)) / 2 * self._scale + 8
            for color, thickness in ((colors.WHITE, 4), (colors.GOAL, 2)):
                _draw_circle(image, self._to_pixels(box[:, ::2].mean(0)), radius, color, thickness)
        if len(targets) or len(distractors):
            draw_label(image, "Boxes: ground truth", self._size[0], 8, 11, colors.MAP_TEXT, colors.MAP_BACKGROUND)

    def _draw_goals(self, image: np.ndarray, floor_index: int) -> None:
        goal_floor_indices = self._stage.find_nearest_floor(self.annotations.goals[:, 1])
        goal_pixels = self._to_pixels(self.annotations.goals[goal_floor_indices == floor_index, ::2])
        if not len(self.annotations.targets):
            if self._success_radius is not None:
                for center in goal_pixels:
                    _draw_circle(image, center, self._success_radius * self._scale, colors.GOAL, 1)
            _draw_dots(image, goal_pixels, 6, colors.GOAL)
        if len(self._stage.floors) > 1:
            title = f"Floor {floor_index + 1}"
            if len(goal_floor_indices) and not len(goal_pixels):
                title += f" · goal on floor {goal_floor_indices[0] + 1}"
            draw_label(image, title, 8, 8, 13, colors.TEXT, colors.BADGE)

    def _draw_scale_bar(self, image: np.ndarray) -> None:
        meters = next((length for length in (1, 2, 5, 10, 20) if length * self._scale >= 36), 50)
        right = self._size[0] - 12
        left = right - round(meters * self._scale)
        y = self._size[1] - 7
        cv2.line(image, (left, y), (right, y), colors.MAP_TEXT, 1)
        draw_text(image, f"{meters} m", left - 30, y - 9, 11, colors.MAP_TEXT)

    def _get_heatmap(self, value_map: ValueMapOverlay) -> _Heatmap:
        if not self._heatmap or self._heatmap.source is not value_map:
            to_world = value_map.to_world
            values = value_map.values
            transform = np.column_stack([to_world[:, :2] * self._scale, self._to_pixels(to_world[:, 2])])
            # Similarity scores have a narrow range, so the color map is normalized to the values that are present.
            is_known = values >= 0
            low = values[is_known].min() if is_known.any() else 0
            value_range = max(values.max() - low, 10)
            intensity = np.where(is_known, 40 + (values - low) * 215 / value_range, 0).astype(np.uint8)
            intensity = cv2.warpAffine(intensity, transform, self._size, flags=cv2.INTER_NEAREST)
            image = cv2.cvtColor(cv2.applyColorMap(intensity, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
            self._heatmap = _Heatmap(value_map, image, intensity)
        return self._heatmap

    def _draw_agent(self, image: np.ndarray, pose_index: int) -> None:
        axes = compute_body_axes(self._record.poses[pose_index, 3])[:2, ::2]
        outline = np.array([(10, 0), (-6, 6.5), (-2.5, 0), (-6, -6.5)])
        arrow = to_fixed_point(self._pose_pixels[pose_index] + outline @ axes)
        cv2.polylines(image, [arrow], True, colors.WHITE, 3, cv2.LINE_AA, FIXED_POINT_BITS)
        has_collided = pose_index > 0 and self._record.collided[pose_index - 1]
        cv2.fillPoly(image, [arrow], colors.FAILURE if has_collided else colors.PATH, cv2.LINE_AA, FIXED_POINT_BITS)


def _draw_circle(image: np.ndarray, center: ArrayLike, radius: float, color: Color, thickness: int = -1) -> None:
    cv2.circle(
        image,
        to_fixed_point(center).tolist(),
        int(to_fixed_point(radius)),
        color,
        thickness,
        cv2.LINE_AA,
        FIXED_POINT_BITS,
    )


def _draw_dots(
    image: np.ndarray,
    centers: Iterable[np.ndarray],
    radius: float,
    color: Color,
    outline_color: Color | None = colors.WHITE,
) -> None:
    for center in centers:
        if outline_color:
            _draw_circle(image, center, radius + 1.5, outline_color)
        _draw_circle(image, center, radius, color)
