"""Combines the options of `wayfare eval` from `--config FILE` and from the command line."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import orjson
import tyro

from wayfare.cli import parse_arguments
from wayfare.errors import InputError
from wayfare.runs import EvalConfig
from wayfare.utils.config_files import convert_config, read_config_file
from wayfare.utils.versioning import Payload

_STRING_LIST_KEYS = ("episodes", "scenes", "languages")
_MUTUALLY_EXCLUSIVE_KEYS = (
    {"seed", "seeds"},
    {"checkpoint", "checkpoints"},
    {"limit", "sample"},
    {"corrupt", "corruption"},
)
"""One key of a set on the command line overrides the other keys in the file."""


def read_eval_config[ConfigT: EvalConfig](config_class: type[ConfigT], arguments: Sequence[str]) -> ConfigT:
    """Parse the command line, with the values in the file that `--config` names as defaults."""
    parser = argparse.ArgumentParser("wayfare eval", add_help=False, allow_abbrev=False)
    parser.add_argument("--config", type=Path)
    path = parser.parse_known_args(arguments)[0].config
    if path is None:
        return parse_arguments("eval", config_class, arguments)
    path = path.expanduser()
    payload = read_config_file(path, _STRING_LIST_KEYS)
    option_names = {text[2:].partition("=")[0].replace("-", "_") for text in arguments if text.startswith("--")}
    for keys in _MUTUALLY_EXCLUSIVE_KEYS:
        if keys & option_names:
            payload = {key: value for key, value in payload.items() if key not in keys}
    try:
        defaults = _convert_defaults(payload, config_class)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    config = parse_arguments("eval", config_class, arguments, default=defaults, has_flag_pairs=True)
    options_by_name = {pair.partition("=")[0]: pair for pair in (*defaults.agent_options, *config.agent_options)}
    return dataclasses.replace(config, agent_options=tuple(options_by_name.values()))


def _convert_defaults[ConfigT: EvalConfig](payload: Payload, config_class: type[ConfigT]) -> ConfigT:
    if payload.get("overwrite"):
        raise InputError("`overwrite` would delete the run at every resume. Pass --overwrite on the command line.")
    if "config" in payload:
        raise InputError("`config` is a command-line option. Use `base` to inherit from another file.")
    if isinstance(options := payload.get("agent_options"), dict):
        try:
            pairs = [f"{name}={orjson.dumps(value).decode()}" for name, value in options.items()]
        except orjson.JSONEncodeError as error:
            raise InputError(f"`agent_options` values must be valid JSON: {error}.") from None
        payload = payload | {"agent_options": pairs}
    defaults = convert_config({"out": ""} | payload, config_class)
    if "out" not in payload:
        object.__setattr__(defaults, "out", tyro.MISSING)
    return defaults
