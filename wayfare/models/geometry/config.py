"""Configuration of geometry features, and its stored form in a checkpoint. Does not import torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wayfare.errors import InputError
from wayfare.utils.versioning import read_versioned

SETTINGS_FILE = "geometry.json"
WEIGHTS_FILE = "geometry.safetensors"
DEFAULT_ENCODER = "facebook/VGGT-1B"
_VERSION = 1

GeometryMode = Literal["explicit", "implicit", "both"]


@dataclass(frozen=True, kw_only=True)
class GeometryConfig:
    """The inputs that a geometry projector is trained with."""

    mode: GeometryMode
    encoder: str = ""
    """A VGGT checkpoint or any transformers vision backbone. Explicit geometry has none."""
    version: int = _VERSION


def read_geometry_config(directory: Path) -> GeometryConfig | None:
    """Return the configuration of the projector in a checkpoint directory, or None if it has none."""
    path = directory / SETTINGS_FILE
    return read_versioned(path, GeometryConfig) if path.is_file() else None


def resolve_geometry_config(
    mode: GeometryMode | Literal["auto", "none"], encoder: str, directory: Path | None
) -> GeometryConfig | None:
    """Resolve the requested geometry against the projector in `directory`, which supplies the defaults."""
    trained_config = read_geometry_config(directory) if directory else None
    if mode == "auto":
        mode = trained_config.mode if trained_config else "none"
    if encoder and mode in ("none", "explicit"):
        raise InputError("`geometry_encoder` serves implicit geometry only. Set `geometry` to implicit or both.")
    if mode == "none":
        return None
    if trained_config and trained_config.mode not in (mode, "both"):
        raise InputError(f"{directory} was trained with {trained_config.mode} geometry, not {mode}. Omit `geometry`.")
    if mode == "explicit":
        return GeometryConfig(mode=mode)
    return GeometryConfig(mode=mode, encoder=encoder or (trained_config.encoder if trained_config else DEFAULT_ENCODER))
