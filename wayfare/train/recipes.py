"""Parses a YAML recipe into its trainer's config."""

import dataclasses
import typing
from pathlib import Path
from typing import Any

from wayfare.errors import InputError
from wayfare.train.config import TrainConfig
from wayfare.train.registry import TRAINERS, get_trainer_class
from wayfare.utils.config_files import convert_config, read_config_file
from wayfare.utils.renamed_keys import check_recipe_keys


def read_recipe(path: str | Path) -> TrainConfig:
    """Read a YAML recipe.

    Args:
        path: The recipe. Its optional key `base` is the relative path of another recipe, whose values it overrides.

    Returns:
        An instance of the named trainer's `Config`.

    Raises:
        InputError: If the file is not valid YAML, the trainer or a key is unknown, or a value is invalid.
    """
    path = Path(path).expanduser()
    payload = {"out": f"runs/{path.stem}"} | read_config_file(path)
    name = payload.get("trainer")
    if not isinstance(name, str):
        raise InputError(f"{path} names no `trainer`. Add one of: {', '.join(TRAINERS)}.")
    try:
        return parse_config(payload, get_trainer_class(name).Config)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_config(payload: Any, config_class: type[TrainConfig]) -> TrainConfig:
    """Validate parsed YAML or JSON and convert it to `config_class`. Omitted keys have their defaults."""
    check_recipe_keys(payload, config_class)
    return convert_config(payload, config_class)


def expand_paths[T](value: T, annotation: object = None) -> T:
    """Return a config in which every field of type Path, at any depth, is a Path with `~` expanded."""
    expanded: Any = value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        annotations = typing.get_type_hints(type(value))
        before = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        after = {name: expand_paths(item, annotations[name]) for name, item in before.items()}
        if any(after[name] is not before[name] for name in before):
            expanded = dataclasses.replace(value, **after)
    elif isinstance(value, tuple | list) and type(value) in (tuple, list):
        items = [expand_paths(item) for item in value]
        if any(item is not original for item, original in zip(items, value, strict=True)):
            expanded = type(value)(items)
    elif isinstance(value, Path) or (isinstance(value, str) and annotation in (Path, Path | None)):
        expanded = Path(value).expanduser()
    return expanded
