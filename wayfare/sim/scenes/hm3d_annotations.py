"""HM3D's `.semantic.txt`: the color, category and region of each instance id."""

import csv
from pathlib import Path
from typing import NamedTuple

from wayfare.errors import InputError
from wayfare.utils.files import read_bytes

MAX_ID = 65_535
"""The highest instance or region id. Habitat stores ids in 16 bits."""

_HEADER = "HM3D Semantic Annotations"


class Annotation(NamedTuple):
    """One instance. `color` is 0xRRGGBB, and `region` is -1 if it has none."""

    color: int
    category: str
    region: int


_UNKNOWN = Annotation(color=0, category="Unknown", region=-1)


def is_hm3d_descriptor(path: Path) -> bool:
    """Return whether a semantic descriptor is in HM3D's format, by its name."""
    return path.suffix == ".txt"


def read_annotations(path: Path) -> list[Annotation]:
    """Read a descriptor.

    Returns:
        Annotations indexed by instance id. Id 0, and any id that the file skips, is black and "Unknown".

    Raises:
        InputError: The file is missing, or a line is invalid.
    """
    lines = read_bytes(path).decode("utf-8-sig", "replace").splitlines()
    if not lines or _HEADER not in lines[0]:
        raise InputError(f"{path} does not start with `{_HEADER}`, so it is not an HM3D semantic descriptor.")
    annotations = {0: _UNKNOWN}
    for line_number, line in enumerate(lines[1:], 2):
        if line.strip():
            try:
                instance_id, annotation = _parse_line(line)
            except (ValueError, csv.Error) as error:
                raise InputError(
                    f'{path}, line {line_number}, is not `id,RRGGBB,"category",region`: {error}. Download it again.'
                ) from None
            annotations[instance_id] = annotation
    return [annotations.get(instance_id, _UNKNOWN) for instance_id in range(max(annotations) + 1)]


def _parse_line(line: str) -> tuple[int, Annotation]:
    instance_id, color, category, region = next(csv.reader([line], skipinitialspace=True))
    annotation = Annotation(color=int(color, 16), category=category, region=int(region))
    if not (0 <= int(instance_id) <= MAX_ID and -1 <= annotation.region <= MAX_ID):
        raise ValueError(f"id {instance_id} or region {region} is outside 0 to {MAX_ID:,}")
    if not 0 <= annotation.color <= 0xFFFFFF:
        raise ValueError(f"color {color} is outside 000000 to FFFFFF")
    return int(instance_id), annotation


def format_annotations(annotations: list[Annotation]) -> str:
    """Return a descriptor's text in the strict form that Habitat parses, with every category quoted and non-empty."""
    lines = [_HEADER]
    for instance_id, (color, category, region) in enumerate(annotations):
        quotable_category = category.replace('"', "'") or _UNKNOWN.category
        if annotations[instance_id] != _UNKNOWN:
            lines.append(f'{instance_id},{color:06X},"{quotable_category}",{region}')
    return "\n".join(lines) + "\n"
