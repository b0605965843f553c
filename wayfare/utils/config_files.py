"""Reads YAML config files, and converts them to config dataclasses."""

import dataclasses
import difflib
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import Any

import msgspec
import yaml

from wayfare.errors import InputError
from wayfare.utils.files import read_bytes
from wayfare.utils.versioning import Payload, iter_unknown_keys

MAX_CONFIG_BYTES = 1 << 18
MAX_BASES = 8


class _StrictLoader(yaml.SafeLoader):
    """Rejects duplicate keys, of which the last would silently apply, and aliases, which can expand exponentially."""

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="use `base`, not an alias", problem_mark=self.peek_event().start_mark)
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is repeated in the block", problem_mark=node.start_mark)
        return mapping


def read_config_file(path: Path, string_list_keys: Collection[str] = (), remaining_bases: int = MAX_BASES) -> Payload:
    """Read a YAML mapping, merged over the file that its optional key `base` names.

    Args:
        path: The file.
        string_list_keys: Top-level keys whose list items are strings as written. YAML 1.1 would otherwise parse the
            id `4332_0` as the integer 43320.
        remaining_bases: The maximum length of the `base` chain.

    Raises:
        InputError: If a file is missing, too large or not a YAML mapping, or the `base` chain is too long.
    """
    content = read_bytes(path)
    if len(content) > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_CONFIG_BYTES >> 10} KiB. Check that it is a config file.")
    try:
        payload = _parse_yaml(content, string_list_keys)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct the syntax.") from None
    if not isinstance(payload, dict):
        raise InputError(f"{path} holds no settings. Write them as `name: value`.")
    if "base" not in payload:
        return payload
    if not remaining_bases:
        raise InputError(f"{path}: the `base` chain is cyclic or longer than {MAX_BASES} files. Shorten it.")
    base = read_config_file(path.parent / str(payload.pop("base")), string_list_keys, remaining_bases - 1)
    # `out` is not inherited, because two files would then share one directory.
    base.pop("out", None)
    return _merge_payloads(base, payload)


def convert_config[ConfigT](payload: object, config_class: type[ConfigT]) -> ConfigT:
    """Validate parsed YAML or JSON and convert it to the dataclass `config_class`. Omitted keys have their defaults.

    Raises:
        InputError: If a key is unknown or a value is invalid.
    """
    payload = _merge_payloads(_get_nested_defaults(config_class), payload)
    try:
        config = msgspec.convert(payload, config_class, strict=False, dec_hook=_decode_path)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}. Correct that field.") from None
    for key in iter_unknown_keys(config, payload):
        similar_names = difflib.get_close_matches(key.name, key.field_names, 1)
        hint = f"Did you mean `{similar_names[0]}`?" if similar_names else f"Choose from: {', '.join(key.field_names)}."
        raise InputError(f"There is no setting `{key.prefix}{key.name}`. {hint}")
    return config


def _parse_yaml(content: bytes, string_list_keys: Collection[str]) -> object:
    loader = _StrictLoader(content)
    root = loader.get_single_node()
    if not isinstance(root, yaml.MappingNode):
        return None
    for key, value in root.value:
        if isinstance(key, yaml.ScalarNode) and key.value in string_list_keys and isinstance(value, yaml.SequenceNode):
            for item in value.value:
                item.tag = loader.DEFAULT_SCALAR_TAG
    return loader.construct_document(root)


def _merge_payloads(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {name: _merge_payloads(base.get(name), value) for name, value in overrides.items()}


def _get_nested_defaults(config_class: type) -> Payload:
    """Return the defaults of nested configs, so that overriding one of their fields preserves the class's others."""
    defaults = {
        field.name: field.default_factory()
        for field in dataclasses.fields(config_class)
        if callable(field.default_factory)
    }
    defaults |= {field.name: field.default for field in dataclasses.fields(config_class) if field.name not in defaults}
    blocks = {name: value for name, value in defaults.items() if dataclasses.is_dataclass(value)}
    return msgspec.to_builtins(blocks, enc_hook=str)


def _decode_path(annotation: type, value: object) -> Path:
    if annotation is not Path or not isinstance(value, str):
        raise TypeError(f"Expected a path, got {value!r:.40}")
    return Path(value).expanduser()
