"""Flattens a house into the arrays that lighting and the file writers use."""

from typing import NamedTuple

import numpy as np

from wayfare.data.houses import shapes
from wayfare.data.houses.house import GeneratedHouse
from wayfare.data.houses.materials import PATTERNS, SurfaceMaterial

STRUCTURAL_CATEGORIES = ("floor", "ceiling", "wall")


class HouseMesh(NamedTuple):
    """A house's merged geometry, with UVs in texture periods, and the attributes of its P parts."""

    shape: shapes.MeshPrimitive
    vertex_parts: np.ndarray
    """[V]: the part index of each vertex."""
    materials: list[SurfaceMaterial]
    objects: np.ndarray
    """[P]: object ids."""
    boxes: np.ndarray
    """[P, 2, 3]: axis-aligned bounding boxes."""
    casts_shadow: np.ndarray
    """[P]."""


def assemble_mesh(house: GeneratedHouse) -> HouseMesh:
    """Transform all objects to the house frame and merge them into one mesh."""
    merged = shapes.merge_shapes(
        [
            shapes.merge_shapes([part.shape for part in obj.parts]).apply_transform(
                obj.position, shapes.build_rotation_matrix(2, obj.yaw)
            )
            for obj in house.objects
        ]
    )
    parts = [part for obj in house.objects for part in obj.parts]
    counts = np.array([len(part.shape.vertices) for part in parts])
    part_of = np.repeat(np.arange(len(parts)), counts)
    starts = np.cumsum(counts) - counts
    finishes = [part.finish for part in parts]
    periods = np.array([PATTERNS[finish.pattern].size if finish.pattern in PATTERNS else 1.0 for finish in finishes])
    return HouseMesh(
        shape=merged._replace(uvs=merged.uvs / periods[part_of, None]),
        vertex_parts=part_of,
        materials=finishes,
        objects=np.repeat(np.arange(len(house.objects)), [len(obj.parts) for obj in house.objects]),
        boxes=np.stack([reduction.reduceat(merged.vertices, starts) for reduction in (np.minimum, np.maximum)], 1),
        casts_shadow=np.array([part.casts_shadow for part in parts]),
    )


def to_world(points: np.ndarray) -> np.ndarray:
    """Convert points [..., 3] from the files' z-up frame to Habitat's y-up frame."""
    return points[..., [0, 2, 1]] * (1, 1, -1)
