"""An annotated object of a generated house: its geometry, attributes and pose."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wayfare.data.houses import shapes
from wayfare.data.houses.floor_plan import Wall
from wayfare.data.houses.materials import SurfaceMaterial
from wayfare.data.houses.shapes import MeshPrimitive, Point, Span

SIDES = (-1, 1)
WALL_GAP = 0.02
"""Distance in meters between furniture and the wall, which clears the baseboard."""


class ObjectPart(NamedTuple):
    shape: MeshPrimitive
    finish: SurfaceMaterial
    casts_shadow: bool


@dataclass(eq=False)
class ProceduralObject:
    """An object built from parts in its local frame: z is up from its base, and its front faces +y.

    `finish` is the default for its parts, and provides its color, material and texture annotations.
    """

    category: str
    kind: str
    """The fine-grained category."""
    finish: SurfaceMaterial
    shape: str = "rectangular"
    placement: str = "against the wall"
    clearance: float = 0.0
    """Depth in meters of the area in front that must stay free."""
    light_position: Point | None = None
    """The local position of its light source, if it has one."""
    parts: list[ObjectPart] = field(default_factory=list, repr=False)
    bounds: np.ndarray = field(default_factory=lambda: np.array([[np.inf] * 3, [-np.inf] * 3]), repr=False)
    """[2, 3]: the minimum and maximum corners in the local frame."""
    position: Point = (0.0, 0.0, 0.0)
    yaw: float = 0.0

    @property
    def width(self) -> float:
        return float(self.bounds[1, 0] - self.bounds[0, 0])

    @property
    def depth(self) -> float:
        return float(self.bounds[1, 1] - self.bounds[0, 1])

    @property
    def height(self) -> float:
        return float(self.bounds[1, 2])

    def add_part(
        self,
        shape: MeshPrimitive,
        finish: SurfaceMaterial | None = None,
        offset: Point | None = None,
        *,
        casts_shadow: bool = True,
    ) -> None:
        """Add a part, translated by `offset`, and extend `bounds` to contain it."""
        shape = shape.apply_transform(offset) if offset else shape
        self.parts.append(ObjectPart(shape, finish or self.finish, casts_shadow))
        np.minimum(self.bounds[0], shape.vertices.min(0), out=self.bounds[0])
        np.maximum(self.bounds[1], shape.vertices.max(0), out=self.bounds[1])

    def add_box(
        self,
        x: Span | float,
        y: Span | float,
        z: Span | float,
        finish: SurfaceMaterial | None = None,
        radius: float = 0.0,
    ) -> None:
        """Add a box. A scalar is a centered width for `x`, and an extent from 0 for `y` and `z`."""
        x = x if isinstance(x, tuple) else (-x / 2, x / 2)
        y = y if isinstance(y, tuple) else (0, y)
        z = z if isinstance(z, tuple) else (0, z)
        self.add_part(shapes.build_box(x, y, z, radius), finish)

    def add_mirrored_boxes(
        self, x: Span, y: Span | float, z: Span | float, finish: SurfaceMaterial | None = None, radius: float = 0
    ) -> None:
        """Add a box and its mirror image across x = 0."""
        for side in SIDES:
            self.add_box((side * x[0], side * x[1]), y, z, finish, radius)

    def add_rod(self, start: Point, end: Point, radius: float, finish: SurfaceMaterial | None = None) -> None:
        tube = shapes.build_rod(start, end, radius)
        # Keep the end of an angled leg from penetrating the floor.
        tube.vertices[:, 2].clip(min=min(start[2], end[2], 0), out=tube.vertices[:, 2])
        self.add_part(tube, finish, casts_shadow=False)

    def add_legs(
        self, width: float, depth: float, height: float, finish: SurfaceMaterial | None = None, splay: float = 0
    ) -> None:
        """Add four legs under a top whose back is at y = 0: square, or round and angled if `splay` is nonzero."""
        for y, lean in ((0.05, 1), (depth - 0.05, -1)):
            x = width / 2 - 0.05
            if splay:
                for side in SIDES:
                    self.add_rod((side * x, y, 0), (side * (x - splay), y + lean * splay, height), 0.02, finish)
            else:
                self.add_mirrored_boxes((x - 0.025, x + 0.025), (y - 0.025, y + 0.025), height, finish)

    def add_disk(
        self, radius: float, y: Span, center: Span, finish: SurfaceMaterial | None = None, sides: int = 16
    ) -> None:
        """Add a cylinder along y, centered on the (x, z) point `center`."""
        orientation = shapes.build_rotation_matrix(0, -math.pi / 2)
        self.add_part(
            shapes.build_cylinder(radius, y, sides).apply_transform((center[0], 0, center[1]), orientation), finish
        )

    def add_image_panel(self, x: Span, y: float, z: Span, finish: SurfaceMaterial, crop: Span = (0.0, 1.0)) -> None:
        """Add a front-facing quad that displays the horizontal range `crop` of `finish`'s image."""
        panel = shapes.build_grid_plane(1, 1, y, x, z)
        uvs = np.array([(u, v) for u in crop[::-1] for v in (0.995, 0.005)])
        self.add_part(panel._replace(uvs=uvs), finish, casts_shadow=False)

    def apply_transform(self, x: float = 0.0, y: float = 0.0, z: float = 0.0, yaw: float = 0.0) -> "ProceduralObject":
        """Return a copy rotated about the origin by `yaw` radians, and then translated."""
        cos = math.cos(yaw)
        sin = math.sin(yaw)
        px, py, pz = self.position
        position = (x + cos * px - sin * py, y + sin * px + cos * py, z + pz)
        return dataclasses.replace(self, position=position, yaw=self.yaw + yaw)

    def place_on_wall(self, wall: Wall, offset: float = 0.0) -> "ProceduralObject":
        """Return a copy transformed from `wall`'s frame to the house frame, `offset` meters along the wall."""
        return self.apply_transform(offset).apply_transform(wall.x, wall.y, yaw=wall.yaw)

    def place_against_wall(self, x: float = 0.0, z: float = 0.0, placement: str | None = None) -> "ProceduralObject":
        """Return a copy of an unplaced object, with its back to a wall at y = 0 and its center at `x`."""
        return self.place_at(x, WALL_GAP + self.depth / 2, z, placement=placement)

    def place_at(
        self, x: float, y: float, z: float = 0.0, yaw: float = 0.0, placement: str | None = None
    ) -> "ProceduralObject":
        """Return a copy of an unplaced object, with its footprint centered on (`x`, `y`)."""
        center = self.bounds.mean(0)
        obj = self.apply_transform(-center[0], -center[1]).apply_transform(x, y, z, yaw)
        obj.placement = placement or self.placement
        return obj

    def place_on_top(
        self, item: "ProceduralObject", x: float = 0.0, y: float = 0.0, z: float | None = None
    ) -> "ProceduralObject":
        """Return `item` placed on top, offset by (`x`, `y`) from the center. `z` overrides the top's height."""
        center = self.bounds.mean(0)
        item = item.place_at(
            center[0] + x, center[1] + y, self.height if z is None else z, 0, f"on the {self.category}"
        )
        return item.apply_transform(*self.position, self.yaw)

    def to_house(self, points: np.ndarray) -> np.ndarray:
        """Transform points [N, 3] from the local frame to the frame in which the object is placed."""
        return points @ shapes.build_rotation_matrix(2, self.yaw).T + self.position

    def compute_aabb(self, bounds: np.ndarray | None = None) -> np.ndarray:
        """Return the axis-aligned box [2, 3] of the placed object, or of other local `bounds`."""
        low, high = self.bounds if bounds is None else bounds
        center = self.to_house((low + high) / 2)
        half_extents = np.abs(shapes.build_rotation_matrix(2, self.yaw)) @ (high - low) / 2
        return np.array([center - half_extents, center + half_extents])
