"""Bakes lighting into vertex colors, because Habitat renders with flat shading.

Each room is lit independently by its ceiling lights, windows and lamps. Rays are traced against part bounding boxes.
"""

import math
from typing import NamedTuple

import numpy as np

from wayfare.data.houses import room_types as types
from wayfare.data.houses.floor_plan import CEILING_HEIGHT, FLOOR_HEIGHT, RoomLayout
from wayfare.data.houses.furnishing import get_light_positions
from wayfare.data.houses.house import GeneratedHouse
from wayfare.data.houses.mesh import STRUCTURAL_CATEGORIES, HouseMesh
from wayfare.data.houses.objects import ProceduralObject
from wayfare.sim.jit import helper, kernel

_AMBIENT_RAY_COUNT = 64
_OCCLUSION_RADIUS = np.float32(0.9)
"""Ambient occlusion radius in meters."""
_NORMAL_OFFSET = 0.015
_AMBIENT_INTENSITY = 0.68
_MIN_AMBIENT_FRACTION = 0.27
"""Fraction of the ambient light that reaches a fully occluded point."""
_FILL_INTENSITY = 0.11
"""Fill light on furniture. It replaces the untraced floor bounce, without which white surfaces look gray."""
_MAX_INTENSITY = 1.05
_MEAN_DIRECT_INTENSITY = 0.38
"""Each room's direct light is normalized to this mean over its floor, ceiling and walls."""
_CEILING_LIGHT_COLOR, _DAYLIGHT_COLOR, _LAMP_COLOR = np.array([(1.0, 0.95, 0.86), (0.9, 0.97, 1.06), (1.0, 0.78, 0.48)])
_DIRECTIONAL_LIGHT = (0.09, 0.03, 0.1)
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


class _LightSource(NamedTuple):
    position: np.ndarray
    power: np.ndarray
    softness: float
    """Added to the squared distance, in square meters, to approximate an area light."""


def bake_light(house: GeneratedHouse, mesh: HouseMesh) -> np.ndarray:
    """Return the lit vertex colors, uint8 [V, 3]."""
    is_structure = np.array([obj.category in STRUCTURAL_CATEGORIES for obj in house.objects])[mesh.objects]
    # Thin objects would cast blotchy shadows on the coarsely tessellated walls and floors.
    is_bulky = np.array([obj.depth > 0.2 and obj.category != "rug" for obj in house.objects])[mesh.objects]
    is_broad = np.sort(mesh.boxes[:, 1] - mesh.boxes[:, 0])[:, 1] > 0.09
    is_occluder = mesh.casts_shadow & is_bulky & is_broad & ~is_structure
    is_ground = np.array([obj.category in (*STRUCTURAL_CATEGORIES, "rug") for obj in house.objects])[mesh.objects]
    part_rooms = _assign_part_rooms(house, mesh)
    light = np.empty_like(mesh.shape.vertices)
    for room_indices in _group_rooms(house.rooms):
        rooms = [house.rooms[index] for index in room_indices]
        in_group = np.isin(part_rooms, room_indices)
        vertex_indices = np.flatnonzero(in_group[mesh.vertex_parts])
        parts = mesh.vertex_parts[vertex_indices]
        normals = mesh.shape.normals[vertex_indices]
        interior = rooms[0].interior
        room_bounds = np.array(
            [(*interior[:2], rooms[0].floor_elevation), (*interior[2:], rooms[-1].floor_elevation + CEILING_HEIGHT)]
        )
        points = (mesh.shape.vertices[vertex_indices] + _NORMAL_OFFSET * normals).clip(
            room_bounds[0] + _NORMAL_OFFSET, room_bounds[1] - _NORMAL_OFFSET
        )
        objects = [
            obj for obj, room_index in zip(house.objects, house.object_rooms, strict=True) if room_index in room_indices
        ]
        positions, powers, softness = map(np.array, zip(*_sample_light_sources(rooms, objects), strict=True))
        arrays = (
            points,
            normals,
            room_bounds,
            mesh.boxes[in_group & is_occluder],
            _build_ambient_rays().T,
            positions.T,
            powers,
            softness,
        )
        ambient, direct = _trace_light(is_ground[parts], *(np.ascontiguousarray(array, np.float32) for array in arrays))
        direct *= _MEAN_DIRECT_INTENSITY / direct[is_structure[parts]].mean()
        # A directional term keeps shapes distinguishable where there is no direct light.
        directional = 1 + normals @ _DIRECTIONAL_LIGHT
        light[vertex_indices] = (
            _AMBIENT_INTENSITY * directional * (_MIN_AMBIENT_FRACTION + (1 - _MIN_AMBIENT_FRACTION) * ambient)
        )[:, None] + direct
    light[~is_ground[mesh.vertex_parts]] += _FILL_INTENSITY
    _blur_light(light, mesh.shape.faces[is_ground[mesh.vertex_parts[mesh.shape.faces[:, 0]]]])
    # Tone mapping: compress highlights instead of clipping them.
    light = _MAX_INTENSITY * light / (1 + light**4) ** 0.25
    is_emissive = np.array([finish.is_emissive for finish in mesh.materials])
    light[is_emissive[mesh.vertex_parts]] = 1.0
    albedo = np.array([finish.rgb for finish in mesh.materials])[mesh.vertex_parts]
    return (albedo * light).clip(0, 255).round().astype(np.uint8)


def _blur_light(light: np.ndarray, faces: np.ndarray) -> None:
    """Average the light of `faces`' vertices with their neighbors in place, to hide the tessellation in shadows."""
    corners = faces.ravel()
    counts = np.bincount(corners, minlength=len(light))
    for channel in light.T:
        sums = np.bincount(corners, channel[faces].mean(1).repeat(3), len(light))
        np.divide(sums, counts, out=channel, where=counts > 0)


def _group_rooms(rooms: list[RoomLayout]) -> list[list[int]]:
    """Group room indices for lighting: all floors of the stairwell together, and every other room separately."""
    stairwell = [index for index, room in enumerate(rooms) if room.type is types.STAIRS]
    room_groups = [[index] for index in range(len(rooms)) if index not in stairwell]
    if stairwell:
        room_groups.append(stairwell)
    return room_groups


def _assign_part_rooms(house: GeneratedHouse, mesh: HouseMesh) -> np.ndarray:
    """Return the index [P] of the room that lights each part. Each half of a door frame uses the room it faces."""
    rooms = np.array(house.object_rooms)[mesh.objects]
    in_frames = np.flatnonzero(np.array([obj.category == "door frame" for obj in house.objects])[mesh.objects])
    centers = mesh.boxes[in_frames].mean(1)
    for index, room in enumerate(house.rooms):
        low = (*room.cell[:2], room.floor_elevation)
        high = (*room.cell[2:], room.floor_elevation + FLOOR_HEIGHT)
        rooms[in_frames[((centers > low) & (centers < high)).all(1)]] = index
    return rooms


def _build_ambient_rays() -> np.ndarray:
    """Return unit directions [R, 3] on a Fibonacci sphere."""
    index = np.arange(_AMBIENT_RAY_COUNT) + 0.5
    z = 1 - 2 * index / _AMBIENT_RAY_COUNT
    angle = index * _GOLDEN_ANGLE
    return np.stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z], 1)


def _sample_light_sources(rooms: list[RoomLayout], objects: list[ProceduralObject]) -> list[_LightSource]:
    """Approximate each light by several point sources, which gives soft shadows."""
    sources = []
    for room in rooms:
        light_positions = get_light_positions(room)
        count = max(4, 12 // len(light_positions))
        for x, y in light_positions:
            for index in range(count):
                radius = 0.55 * math.sqrt((index + 0.5) / count)
                angle = index * _GOLDEN_ANGLE
                position = np.array(
                    [x + radius * math.cos(angle), y + radius * math.sin(angle), room.floor_elevation + 2.15]
                )
                sources.append(_LightSource(position, _CEILING_LIGHT_COLOR / count, 1.6))
    for obj in objects:
        if obj.category == "window":
            low, high = obj.bounds
            fractions = np.array([(u, 1, v) for u in (0.15, 0.38, 0.62, 0.85) for v in (0.3, 0.8)])
            points = obj.to_house(low + fractions * (high - low) + (0, 0.12, 0))
            sources += [_LightSource(point, _DAYLIGHT_COLOR * 0.75 * obj.width / len(points), 1.2) for point in points]
        elif obj.light_position:
            sources.append(_LightSource(obj.to_house(np.array(obj.light_position)), 0.11 * _LAMP_COLOR, 0.14))
    return sources


@helper
def _clip_rays(point: np.ndarray, inverse: np.ndarray, boxes: np.ndarray, index: int, lengths: np.ndarray) -> None:
    """Clip `lengths` of rays from `point` at box `index`. `inverse` [3, R] is their reciprocal directions."""
    x0 = boxes[index, 0, 0] - point[0]
    y0 = boxes[index, 0, 1] - point[1]
    z0 = boxes[index, 0, 2] - point[2]
    x1 = boxes[index, 1, 0] - point[0]
    y1 = boxes[index, 1, 1] - point[1]
    z1 = boxes[index, 1, 2] - point[2]
    for ray in range(len(lengths)):
        x = inverse[0, ray]
        y = inverse[1, ray]
        z = inverse[2, ray]
        t_enter = max(max(min(x0 * x, x1 * x), min(y0 * y, y1 * y)), max(min(z0 * z, z1 * z), np.float32(0)))
        t_exit = min(min(max(x0 * x, x1 * x), max(y0 * y, y1 * y)), max(z0 * z, z1 * z))
        lengths[ray] = min(lengths[ray], t_enter if t_enter < t_exit else np.float32(np.inf))


@kernel
def _trace_light(
    is_ground: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    room_bounds: np.ndarray,
    boxes: np.ndarray,
    ambient_rays: np.ndarray,
    lights: np.ndarray,
    powers: np.ndarray,
    softness: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ambient visibility [V] in [0, 1], and the direct light [V, 3], at each point.

    `room_bounds` is [2, 3], the occluders `boxes` [B, 2, 3], `ambient_rays` [3, R] and `lights` [3, L].
    A box shadows the ground points inside it. Other points inside a box are on its own object, and ignore it.
    """
    ray_count = ambient_rays.shape[1]
    light_count = lights.shape[1]
    ambient = np.zeros(len(points), np.float32)
    direct = np.zeros((len(points), 3), np.float32)
    ambient_inverse = np.empty((3, ray_count), np.float32)
    light_inverse = np.empty((3, light_count), np.float32)
    ambient_lengths = np.empty(ray_count, np.float32)
    light_lengths = np.empty(light_count, np.float32)
    for axis in range(3):
        for ray in range(ray_count):
            ambient_inverse[axis, ray] = 1 / ambient_rays[axis, ray]
    for vertex in range(len(points)):
        point = points[vertex]
        normal = normals[vertex]
        for ray in range(ray_count):
            ambient_lengths[ray] = _OCCLUSION_RADIUS
        for source in range(light_count):
            light_lengths[source] = 1
        for axis in range(3):
            low = room_bounds[0, axis] - point[axis]
            high = room_bounds[1, axis] - point[axis]
            for ray in range(ray_count):
                to_wall = max(low * ambient_inverse[axis, ray], high * ambient_inverse[axis, ray])
                # Walls reflect much of the light, so they occlude half as much.
                ambient_lengths[ray] = min(ambient_lengths[ray], np.float32(0.5) * (to_wall + _OCCLUSION_RADIUS))
            for source in range(light_count):
                light_inverse[axis, source] = 1 / (lights[axis, source] - point[axis])
        for index in range(len(boxes)):
            box_distance = extent_along_normal = np.float32(0)
            for axis in range(3):
                low = boxes[index, 0, axis] - point[axis]
                high = boxes[index, 1, axis] - point[axis]
                box_distance = max(box_distance, max(low, -high))
                extent_along_normal += max(low * normal[axis], high * normal[axis])
            if extent_along_normal > 0 and (box_distance > 0 or is_ground[vertex]):
                _clip_rays(point, light_inverse, boxes, index, light_lengths)
                if box_distance < _OCCLUSION_RADIUS:
                    _clip_rays(point, ambient_inverse, boxes, index, ambient_lengths)
        total = np.float32(0)
        for ray in range(ray_count):
            weight = max(
                ambient_rays[0, ray] * normal[0] + ambient_rays[1, ray] * normal[1] + ambient_rays[2, ray] * normal[2],
                np.float32(0),
            )
            ambient[vertex] += weight * ambient_lengths[ray]
            total += weight
        ambient[vertex] /= total * _OCCLUSION_RADIUS
        for source in range(light_count):
            x = lights[0, source] - point[0]
            y = lights[1, source] - point[1]
            z = lights[2, source] - point[2]
            squared_distance = x * x + y * y + z * z
            cosine = (x * normal[0] + y * normal[1] + z * normal[2]) / math.sqrt(squared_distance)
            if cosine > 0 and light_lengths[source] >= 1:
                for channel in range(3):
                    direct[vertex, channel] += powers[source, channel] * cosine / (squared_distance + softness[source])
    return ambient, direct
