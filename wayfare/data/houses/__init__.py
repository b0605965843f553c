"""Procedural generation of furnished, annotated houses."""

from wayfare.data.houses.writer import GENERATOR_VERSION, SCENE_DATASET_CONFIG, write_house

__all__ = ["GENERATOR_VERSION", "SCENE_DATASET_CONFIG", "write_house"]
