"""Levels, regions and objects, with habitat-sim's ids."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import magnum as mn
import numpy as np

from .geo import OBB, to_box


class SemanticCategory:
    """A category's name and index, and those of its "raw" mapping."""

    def __init__(self, name: str, index: int, raw_name: str, raw_index: int) -> None:
        self._mappings = {"": (name, index), "mpcat40": (name, index), "raw": (raw_name, raw_index)}

    def name(self, mapping: str = "") -> str:
        return self._mappings[mapping][0]

    def index(self, mapping: str = "") -> int:
        return self._mappings[mapping][1]


@dataclass(eq=False, repr=False)
class SemanticLevel:
    id: str
    aabb: Any
    regions: list = field(default_factory=list)
    objects: list = field(default_factory=list)


@dataclass(eq=False, repr=False)
class SemanticRegion:
    id: str
    aabb: Any
    level: SemanticLevel | None
    category: SemanticCategory | None
    objects: list = field(default_factory=list)


@dataclass(eq=False, repr=False)
class SemanticObject:
    id: str
    semantic_id: int
    aabb: Any
    obb: OBB
    region: SemanticRegion | None
    category: SemanticCategory | None


class SemanticScene:
    """A scene's annotations, from the engine's description. Without one, its lists are empty."""

    def __init__(self, description: dict | None = None) -> None:
        self.levels: list[SemanticLevel] = []
        self.regions: list[SemanticRegion] = []
        self.objects: list[SemanticObject] = []
        self._categories: dict[tuple, SemanticCategory] = {}
        corners = [np.zeros((1, 3))]
        if description:
            self.levels = [SemanticLevel(str(index), to_box(*box)) for index, box in enumerate(description["levels"])]
            for fields in description["regions"]:
                self._add_region(fields, description["format"], description["region_ids"])
            for fields in description["objects"]:
                self._add_object(fields, description["format"])
            corners = description["levels"] or [fields["bounds"] for fields in description["regions"]] or corners
        self.aabb = to_box(np.concatenate(corners).min(0), np.concatenate(corners).max(0))
        self.categories = list(self._categories.values())
        """The categories that some object has."""

    def _add_region(self, fields: dict, file_format: str, region_ids: dict[str, int]) -> None:
        level = self.levels[fields["level"]] if fields["level"] >= 0 else None
        category_fields = fields["name"], region_ids.get(fields["name"], -1)
        category = SemanticCategory(*category_fields, *category_fields) if file_format == ".house" else None
        region = SemanticRegion(
            f"{level.id if level else ''}_{fields['index']}", to_box(*fields["bounds"]), level, category
        )
        self.regions.append(region)
        if level:
            level.regions.append(region)

    def _add_object(self, fields: dict, file_format: str) -> None:
        region = self.regions[fields["region"]] if fields["region"] >= 0 else None
        raw_name = fields["raw_category"]
        # Only Matterport3D has two mappings. HM3D numbers its categories in order of appearance.
        name = fields["category"] if file_format == ".house" else raw_name
        key = name, raw_name, *(fields["category_ids"] or ())
        if name and key not in self._categories:
            index, raw_index = fields["category_ids"] or (len(self._categories),) * 2
            self._categories[key] = SemanticCategory(name, index, raw_name, raw_index)
        # The nearest rotation matrix, since a descriptor's axes are rounded.
        left, _, right = np.linalg.svd(fields["axes"].T)
        obb = OBB(fields["center"], 2 * fields["half_extents"], mn.Quaternion.from_matrix(left @ right))
        prefix = raw_name if file_format == ".txt" else region.id if region else ""
        item = SemanticObject(
            f"{prefix}_{fields['index']}", fields["index"], obb.to_aabb(), obb, region, self._categories.get(key)
        )
        self.objects.append(item)
        if region:
            region.objects.append(item)
            if region.level:
                region.level.objects.append(item)
