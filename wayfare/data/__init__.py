"""Data generation: procedural houses with episodes, and demonstrations."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wayfare.data.demonstrations import CollectConfig, collect
    from wayfare.data.demonstrations.lerobot.writer import ExportConfig, export_demonstrations
    from wayfare.data.generation.config import GenerateConfig
    from wayfare.data.generation.pipeline import GenerationReport, generate

__all__ = [
    "CollectConfig",
    "ExportConfig",
    "GenerateConfig",
    "GenerationReport",
    "collect",
    "export_demonstrations",
    "generate",
]

_HOMES = {
    "generation.config": ("GenerateConfig",),
    "generation.pipeline": ("GenerationReport", "generate"),
    "demonstrations": ("CollectConfig", "collect"),
    "demonstrations.lerobot.writer": ("ExportConfig", "export_demonstrations"),
}


def __getattr__(name: str) -> object:
    # Imported lazily, because each module has dependencies that the others do not need.
    for module_name, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module_name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
