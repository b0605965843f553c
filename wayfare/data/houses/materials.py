"""Surface materials. Each defines both an object's rendered appearance and its attribute annotations."""

from random import Random
from typing import NamedTuple

COLORS = {
    "white": (244, 243, 238),
    "black": (46, 46, 50),
    "gray": (142, 144, 148),
    "beige": (222, 205, 175),
    "light brown": (205, 162, 112),
    "brown": (150, 100, 62),
    "dark brown": (92, 61, 43),
    "red": (172, 54, 48),
    "orange": (222, 128, 56),
    "yellow": (232, 194, 78),
    "green": (84, 134, 92),
    "blue": (68, 108, 164),
    "purple": (122, 88, 152),
    "pink": (230, 158, 170),
    "silver": (196, 200, 205),
    "gold": (206, 166, 78),
}


class TexturePattern(NamedTuple):
    """A tileable grayscale texture. `texture` is its annotation, and `size` its period in meters."""

    texture: str
    size: float


PATTERNS = {
    "plain": TexturePattern("smooth", 1.0),
    "grain": TexturePattern("grained", 0.9),
    "planks": TexturePattern("grained", 2.0),
    "weave": TexturePattern("woven", 0.35),
    "wicker": TexturePattern("woven", 0.2),
    "pile": TexturePattern("soft", 0.8),
    "stripes": TexturePattern("striped", 0.4),
    "checks": TexturePattern("checked", 0.4),
    "dots": TexturePattern("dotted", 0.35),
    "trellis": TexturePattern("patterned", 0.6),
    "veins": TexturePattern("veined", 1.2),
    "tiles": TexturePattern("tiled", 1.6),
    "small tiles": TexturePattern("tiled", 0.8),
    "bricks": TexturePattern("rough", 0.6),
    "brushed": TexturePattern("brushed", 0.8),
}


class SurfaceMaterial(NamedTuple):
    """A surface's material. `pattern` is a key of `PATTERNS`, or names a color image stretched over the surface."""

    material: str
    color: str
    pattern: str
    rgb: tuple[float, ...]
    is_emissive: bool = False
    """Whether the surface is emissive: rendered at full brightness regardless of lighting."""

    @property
    def texture(self) -> str:
        return PATTERNS[self.pattern].texture if self.pattern in PATTERNS else "patterned"

    def scale_brightness(self, factor: float) -> "SurfaceMaterial":
        return self._replace(rgb=tuple(value * factor for value in self.rgb))

    def blend_with_white(self, amount: float) -> "SurfaceMaterial":
        """Return a copy blended with white, with weight `amount` in [0, 1]."""
        return self._replace(rgb=tuple(a + (b - a) * amount for a, b in zip(self.rgb, COLORS["white"], strict=True)))

    def with_image(self, image_name: str, *, glows: bool = False) -> "SurfaceMaterial":
        """Return a copy with the same annotations that displays an untinted image."""
        return self._replace(pattern=image_name, rgb=(255, 255, 255), is_emissive=glows)


class MaterialPalette(NamedTuple):
    """The colors and patterns available for a material. Repeated entries are sampled more often."""

    material: str
    colors: tuple[str, ...]
    patterns: tuple[str, ...] = ("plain",)

    def create_material(self, color: str, pattern: str | None = None) -> SurfaceMaterial:
        return SurfaceMaterial(self.material, color, pattern or self.patterns[0], COLORS[color])


def sample_material(rng: Random, *palettes: MaterialPalette) -> SurfaceMaterial:
    """Sample a palette uniformly, and then a color and a pattern from it."""
    palette = rng.choice(palettes)
    return palette.create_material(rng.choice(palette.colors), rng.choice(palette.patterns))


_BRIGHT_COLORS = ("red", "orange", "yellow", "green", "blue")
WOOD = MaterialPalette("wood", ("light brown", "brown", "dark brown"), ("grain",))
PAINTED_WOOD = MaterialPalette("wood", ("white", "white", "white", "black", "gray", "blue", "green", "beige"))
UPHOLSTERY = MaterialPalette("fabric", ("gray", "gray", "beige", "beige", "blue", "green", *_BRIGHT_COLORS), ("weave",))
FABRIC = MaterialPalette(
    "fabric",
    ("white", "gray", "beige", "blue", "purple", "pink", *_BRIGHT_COLORS),
    ("weave", "weave", "stripes", "checks", "dots", "trellis"),
)
LEATHER = MaterialPalette("leather", ("black", "brown", "brown", "dark brown", "white", "red"))
STEEL = MaterialPalette("metal", ("silver",), ("brushed",))
METAL = MaterialPalette("metal", ("black", "black", "silver", "gold", "white"))
ENAMEL = MaterialPalette("metal", ("white", "white", "white", "black", "gray", "red"))
PLASTIC = MaterialPalette("plastic", ("white", "black", "gray", *_BRIGHT_COLORS))
CERAMIC = MaterialPalette("ceramic", ("white", "white", "black", "beige", *_BRIGHT_COLORS))
PORCELAIN = MaterialPalette("ceramic", ("white",) * 8 + ("beige",))
MARBLE = MaterialPalette("marble", ("white", "white", "gray", "black", "beige"), ("veins",))
WICKER = MaterialPalette("wicker", ("light brown", "brown", "white"), ("wicker",))
PAPER = MaterialPalette("paper", ("white", "black", "beige", "purple", *_BRIGHT_COLORS))
CARDBOARD = MaterialPalette("cardboard", ("light brown", "brown", "white"))
CANVAS = MaterialPalette("canvas", ("purple", "gray", *_BRIGHT_COLORS))
GLASS = MaterialPalette("glass", ("silver",))
BRICK = MaterialPalette("brick", ("red", "white", "gray"), ("bricks",))
PLASTER = MaterialPalette("plaster", ("white", "white", "beige", "beige", "gray", "blue", "green", "yellow"))
WALLPAPER = MaterialPalette(
    "paper", ("beige", "gray", "blue", "green", "pink"), ("stripes", "trellis", "plain", "plain")
)
WALL_TILE = MaterialPalette("ceramic", ("white", "white", "beige", "blue", "green", "gray"), ("small tiles",))
FLOOR_TILE = MaterialPalette("ceramic", ("white", "beige", "gray"), ("tiles",))
FLOORBOARDS = MaterialPalette("wood", ("light brown", "light brown", "brown", "brown", "dark brown"), ("planks",))
CARPET = MaterialPalette("fabric", ("beige", "beige", "gray"), ("pile",))

WHITE = PAINTED_WOOD.create_material("white")
BLACK = PLASTIC.create_material("black")
CHROME = METAL.create_material("silver")
LINEN = FABRIC.create_material("white")
