"""Parses `--agent-options`."""

from collections.abc import Iterable
from pathlib import Path

import orjson

from wayfare.errors import InputError


def parse_agent_options(pairs: Iterable[str]) -> dict[str, object]:
    """Parse `name=value` strings. A value that is valid JSON is decoded, and any other stays a string."""
    options: dict[str, object] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"agent_options entries must have the form name=value, got {pair!r}.")
        try:
            options[name] = orjson.loads(text)
        except orjson.JSONDecodeError:
            options[name] = text
    return options


def expand_home(value: object) -> object:
    """Expand a leading `~/` in strings at any depth. Shells do not expand it after `name=`."""
    if isinstance(value, dict):
        return {key: expand_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return [expand_home(item) for item in value]
    if isinstance(value, str) and value.startswith("~/"):
        return f"{Path.home()}{value[1:]}"
    return value
