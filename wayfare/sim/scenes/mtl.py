"""Reads the diffuse color and texture of the materials in an OBJ's MTL file."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wayfare.sim.scenes.external_files import ExternalFiles, decode_file_name, find_external_file
from wayfare.sim.scenes.polygons import normalize_text, parse_numbers, scale_colors
from wayfare.sim.scenes.surfaces import Material

_TEXTURE_OPTION = re.compile(
    rb"-(?:(?:o|s|t|mm|bm|boost|texres)(?:\s+[-+.\d][-+.\deE]*(?=\s)){1,3}|(?:blendu|blendv|cc|clamp|imfchan|type)\s+\S+)\s+"
)


@dataclass
class MtlMaterial:
    """The arguments of a material's `Kd` and `map_Kd` statements."""

    color: bytes = b"1 1 1"
    texture_reference: str | None = None
    texture_options: tuple[bytes, ...] = ()

    def select_referrer(self, library: Path, mesh: Path) -> Path:
        """Return the file that the texture's name is relative to. Exporters differ where the two are apart."""
        is_beside_library = find_external_file(self.texture_reference or "", library)
        return mesh if not is_beside_library and find_external_file(self.texture_reference or "", mesh) else library

    def read_material(self, library: Path, mesh: Path, external_files: ExternalFiles) -> Material:
        """Convert this definition, from the file `library` of the OBJ `mesh`. A problem becomes the `color_error`."""
        try:
            color = np.broadcast_to(parse_numbers(self.color, "Kd")[:3], 3)
        except ValueError:
            return Material(
                color_error=f"{library} has `Kd` {self.color!r:.60}. Expected red, green and blue in [0, 1]."
            )
        material = Material()
        if self.texture_reference:
            material = external_files.read_textured_material(
                self.texture_reference, self.select_referrer(library, mesh)
            )
        if material.texture and any(option.split() == [b"-clamp", b"on"] for option in self.texture_options):
            material = replace(material, texture=replace(material.texture, wrap_u="clamp", wrap_v="clamp"))
        return replace(material, color=tuple(scale_colors(color).tolist()))


def parse_mtl(content: bytes) -> dict[bytes, MtlMaterial]:
    """Return an MTL file's materials by name."""
    materials: dict[bytes, MtlMaterial] = {}
    material = MtlMaterial()
    for line in normalize_text(content).split(b"\n"):
        words = line.strip().split(None, 1)
        if len(words) < 2:
            continue
        keyword = words[0].lower()
        arguments = words[1]
        if keyword == b"newmtl":
            material = MtlMaterial()
            materials[arguments] = material
        elif keyword == b"kd":
            material.color = arguments.partition(b"#")[0]
        elif keyword == b"map_kd":
            options = []
            offset = 0
            while option := _TEXTURE_OPTION.match(arguments, offset):
                options.append(option[0])
                offset = option.end()
            material.texture_options = tuple(options)
            material.texture_reference = decode_file_name(arguments[offset:].strip(b'"'))
    return materials
