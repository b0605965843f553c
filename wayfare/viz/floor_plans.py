"""Floor plans: an orthographic top-down view of one floor, with the geometry above head height removed."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from wayfare.sim import Camera, NavMesh, Scene, render
from wayfare.sim.renderer.model import RenderMesh
from wayfare.viz.colors import create_solid_image

PLAN_VERSION = 3
"""Part of the cache key. Increment it when the appearance of plans or the fields of `FloorPlan` change."""
FIXED_POINT_BITS = 4
"""The number of fractional bits in the fixed-point coordinates that OpenCV takes for subpixel drawing."""

_PIXELS_PER_METER = 56
_MAX_SIDE_PIXELS = 1800
_HEIGHT_BIN_SIZE = 0.2
_MIN_FLOOR_SEPARATION = 1.9
_MIN_FLOOR_AREA = 1.0
"""The navigable m² that a height bin needs to count as a floor."""
_HEIGHT_ABOVE_FLOOR = 1.42
_DEPTH_BELOW_FLOOR = 2.3
_MARGIN = 2.4
"""Meters that a plan extends beyond the navmesh."""
_CAMERA_HEIGHT = 600.0
"""From this height in meters, a pinhole camera approximates an orthographic projection."""
_WALL_COLOR = (45, 53, 70)
_OBSTACLE_COLOR = (84, 95, 117)
_FLOOR_COLOR = (250, 248, 243)


@dataclass(frozen=True)
class FloorPlan:
    """One floor, with +X to the right and +Z down."""

    image: np.ndarray
    """uint8 [H, W, 4]: transparent outside the building."""
    walls: np.ndarray
    """uint8 [H, W]: nonzero where the line of sight is blocked."""
    bounds: np.ndarray
    """[2, 2]: world x and z of the top left and bottom right corners."""


class _PlanImages(NamedTuple):
    rgb: np.ndarray
    alpha: np.ndarray
    walls: np.ndarray


def to_fixed_point(pixels: ArrayLike) -> np.ndarray:
    """Convert pixel positions to the coordinates that OpenCV takes with `shift=SHIFT`."""
    return np.rint(np.clip(pixels, -2e4, 2e4) * (1 << FIXED_POINT_BITS)).astype(np.int32)


def find_floor_heights(navmesh: NavMesh) -> np.ndarray:
    """Return the floors' heights in meters, ascending: the peaks of the histogram of navigable area by height."""
    triangles = navmesh.triangles()
    areas = np.abs(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])[:, 1]) / 2
    heights = triangles[..., 1].mean(1)
    bins, bin_indices = np.unique(np.round(heights / _HEIGHT_BIN_SIZE), return_inverse=True)
    bin_areas = np.bincount(bin_indices, areas)
    floors: list[float] = []
    while not floors or bin_areas.max() >= _MIN_FLOOR_AREA:
        floors.append(float(np.median(heights[bin_indices == bin_areas.argmax()])))
        bin_areas[np.abs(bins * _HEIGHT_BIN_SIZE - floors[-1]) < _MIN_FLOOR_SEPARATION] = 0
    return np.sort(floors)


def render_floor_plan(navmesh: NavMesh, scene: Scene | None, floors: np.ndarray, floor_index: int) -> FloorPlan:
    """Render the floor at height `floors[floor_index]`. If `scene` is None, the plan is the navmesh's outline."""
    triangles = navmesh.triangles()
    vertex_floor_indices = np.abs(triangles[..., 1, None] - floors).argmin(-1)
    triangles = triangles[(vertex_floor_indices == floor_index).any(1)][..., ::2]
    origin = triangles.min((0, 1)) - _MARGIN
    extent = triangles.max((0, 1)) + _MARGIN - origin
    scale = min(_PIXELS_PER_METER, _MAX_SIDE_PIXELS / float(extent.max()))
    width, height = np.ceil(extent * scale).astype(int).tolist()
    navigable = np.zeros((height, width), np.uint8)
    for triangle in to_fixed_point((triangles - origin) * scale - 0.5):
        cv2.fillConvexPoly(navigable, triangle, 255, shift=FIXED_POINT_BITS)
    if scene:
        images = _render_mesh(scene, navigable, origin, scale, float(floors[floor_index]))
    else:
        images = _render_outline(navigable, scale, navmesh.settings.agent_radius)
    left, top, width, height = cv2.boundingRect(images.alpha | navigable)
    crop = np.s_[top : top + height, left : left + width]
    bounds = origin + np.array([[left, top], [left + width, top + height]]) / scale
    return FloorPlan(np.dstack([images.rgb, images.alpha])[crop], images.walls[crop], bounds)


def _create_disk_kernel(radius: float) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * max(round(radius), 1) + 1,) * 2)


def _select_navigable_components(mask: np.ndarray, navigable: np.ndarray) -> np.ndarray:
    """Return the connected components of `mask` that overlap `navigable`, with their holes filled."""
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    component_count, labels = cv2.connectedComponents(cv2.drawContours(mask.copy(), contours, -1, 255, -1))
    is_navigable = np.bincount(labels[navigable > 0], minlength=component_count) > 0
    return np.where(is_navigable, np.uint8(255), np.uint8(0))[labels]


def _render_outline(navigable: np.ndarray, scale: float, agent_radius: float) -> _PlanImages:
    floor_mask = cv2.dilate(navigable, _create_disk_kernel(agent_radius * scale / 2))
    alpha = _select_navigable_components(cv2.dilate(floor_mask, _create_disk_kernel(0.14 * scale)), navigable)
    rgb = np.where(floor_mask[..., None], _FLOOR_COLOR, _OBSTACLE_COLOR).astype(np.uint8)
    return _PlanImages(cv2.GaussianBlur(rgb, (3, 3), 0), alpha, ~floor_mask)


def _render_mesh(
    scene: Scene, navigable: np.ndarray, origin: np.ndarray, scale: float, floor_height: float
) -> _PlanImages:
    height, width = navigable.shape
    clipped_scene, section = _clip_scene(scene, floor_height - _DEPTH_BELOW_FLOOR, floor_height + _HEIGHT_ABOVE_FLOOR)
    center_x, center_z = origin + np.array([width, height]) / scale / 2
    camera = Camera(width, height, float(np.degrees(2 * np.arctan(width / scale / 2 / _CAMERA_HEIGHT))))
    view = render(clipped_scene, camera, [[center_x, floor_height + _CAMERA_HEIGHT, center_z, 0, -np.pi / 2]])
    has_geometry = view.depth[0] > 0
    height_map = np.where(has_geometry, _CAMERA_HEIGHT - view.depth[0], -9).astype(np.float32)
    walls = _rasterize_walls(to_fixed_point((section - origin) * scale - 0.5), navigable, scale)

    # Beyond the edge of an upper floor, the tops of objects on the floor below are visible, and must be masked.
    alpha = _select_navigable_components(np.where(height_map > -0.25, np.uint8(255), navigable | walls), navigable)
    alpha[(height_map < -_DEPTH_BELOW_FLOOR) & ((navigable | walls) == 0)] = 0
    height_map = np.maximum(height_map, -_DEPTH_BELOW_FLOOR)

    # Floors are lightened for contrast with furniture and paths. Edges and soft shadows outline the furniture.
    floor_weight = np.where(has_geometry, np.interp(height_map, (0.1, 0.3), (0.68, 0.1)), 1).astype(np.float32)
    height_map[walls > 0] = _HEIGHT_ABOVE_FLOOR
    shadows = np.clip(cv2.GaussianBlur(height_map, (0, 0), 0.09 * scale) - height_map, 0, 0.4)
    edges = np.clip(cv2.dilate(height_map, _create_disk_kernel(1)) - height_map, 0, 0.12)
    wall_weight = np.maximum(
        0.45 * shadows + 2.2 * edges, cv2.GaussianBlur(walls, (3, 3), 0.6).astype(np.float32) / 255
    )
    rgb = cv2.blendLinear(view.rgb[0], create_solid_image(walls.shape, _FLOOR_COLOR), 1 - floor_weight, floor_weight)
    rgb = cv2.blendLinear(rgb, create_solid_image(walls.shape, _WALL_COLOR), 1 - wall_weight, wall_weight)
    return _PlanImages(rgb, alpha, walls)


def _rasterize_walls(segments: np.ndarray, navigable: np.ndarray, scale: float) -> np.ndarray:
    """Return the wall mask, from the cross-section's segments [S, 2, 2] in fixed point."""
    walls = np.zeros_like(navigable)
    cv2.polylines(walls, segments, False, 255, 2, shift=FIXED_POINT_BITS)
    # Meshes are hollow: a small enclosed region that is not navigable is the interior of a wall or a cabinet.
    region_count, labels, statistics, _ = cv2.connectedComponentsWithStats(~walls, connectivity=4)
    is_navigable = np.bincount(labels[navigable > 0], minlength=region_count) > 0
    is_solid = ~is_navigable & (statistics[:, cv2.CC_STAT_AREA] < 2.5 * scale**2)
    walls[is_solid[labels]] = 255
    kernel = np.ones((round(0.16 * scale) | 1,) * 2, np.uint8)
    return cv2.morphologyEx(walls, cv2.MORPH_CLOSE, kernel) & ~navigable


def _clip_scene(scene: Scene, bottom: float, top: float) -> tuple[Scene, np.ndarray]:
    """Return the scene's triangles between two heights, and its cross-section at `top` as [S, 2, 2] of x and z."""
    clusters = scene.render_mesh.arrays["clusters"].copy()
    triangles = clusters["corners"].reshape(len(clusters), 3, 3, -1).transpose(0, 3, 1, 2)
    min_heights = clusters["corners"][:, 1::3].min(1)
    max_heights = clusters["corners"][:, 1::3].max(1)
    edge_starts = triangles[(min_heights <= top) & (max_heights > top)]
    edge_ends = np.roll(edge_starts, 1, 1)
    crosses_top = (edge_starts[..., 1] > top) != (edge_ends[..., 1] > top)
    edge_starts = edge_starts[crosses_top]
    edge_vectors = edge_ends[crosses_top] - edge_starts
    intersections = edge_starts + edge_vectors * (top - edge_starts[:, 1:2]) / edge_vectors[:, 1:2]
    # Degenerate triangles are not rendered, and the bounding boxes of the others remain valid.
    triangles[(min_heights > top) | (max_heights < bottom)] = 0
    clipped_scene = Scene(scene.files)
    clipped_scene.render_mesh = RenderMesh(scene.render_mesh.arrays | {"clusters": clusters})
    return clipped_scene, intersections[:, ::2].reshape(-1, 2, 2)
