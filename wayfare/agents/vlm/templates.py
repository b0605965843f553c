"""Reads prompt templates, which hold the prompts' text separately from their structure."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from wayfare.errors import InputError
from wayfare.utils.files import convert_json, read_bytes

DEFAULT_TEMPLATE_PATH = Path(__file__).with_name("wording.toml")


class PromptTemplate(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The fields documented in `wording.toml`. Their names and order are hashed into a run's identity."""

    version: Literal[1]
    rules: str
    before_history: str
    after_history: str
    leads: Annotated[list[str], msgspec.Meta(min_length=1)]
    refusal: str
    retry: str = ""


def read_prompt_template(path: Path) -> PromptTemplate:
    """Read a TOML prompt template, or raise `InputError` if it is invalid."""
    try:
        payload = tomllib.loads(read_bytes(path).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Start from a copy of {DEFAULT_TEMPLATE_PATH}.") from None
    except RecursionError:
        raise InputError(
            f"{path} nests arrays or tables too deeply. A template has only strings and one array of strings: "
            f"start from a copy of {DEFAULT_TEMPLATE_PATH}."
        ) from None
    return convert_json(payload, PromptTemplate, path)
