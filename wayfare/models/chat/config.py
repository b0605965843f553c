"""Configuration of chat models and their endpoints."""

import math
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import orjson

from wayfare.errors import InputError

TOKEN_LIMIT_FIELDS = frozenset({"max_tokens", "max_completion_tokens"})
_RESERVED_FIELDS = TOKEN_LIMIT_FIELDS | {"model", "messages", "temperature", "stream", "n"}


@dataclass(frozen=True, kw_only=True)
class EndpointConfig:
    """Settings of an OpenAI-compatible endpoint, shared by text and vision-language models. Contains no API key."""

    key_variable: str | None = None
    """The environment variable whose key is sent to the endpoint. By default OPENAI_API_KEY is sent to OpenAI or to
    OPENAI_BASE_URL, and no key to any other server."""
    key_over_http: bool = False
    """Send the key even over plain HTTP to another machine, where anyone on the network can read it."""
    temperature: float | None = 0.0
    """The sampling temperature. 0 is greedy. None uses the endpoint's default, as some reasoning models require."""
    extra_body: str = ""
    """Additional fields for each request to the endpoint, as a JSON object, such as {"reasoning_effort": "low"}."""
    timeout: float = 60.0
    """The deadline of one attempt at the endpoint, in seconds, from connecting to the last byte."""
    retries: int = 4
    """The maximum number of retries after a timeout, HTTP 429 or a server error."""


@dataclass(frozen=True, kw_only=True)
class ChatConfig(EndpointConfig):
    """A text model at an OpenAI-compatible endpoint, or in this process. Contains no API key."""

    model: str = ""
    """The model's name at the endpoint or, with `local`, a Hugging Face name or directory."""
    base_url: str = ""
    """The endpoint, such as http://localhost:8000/v1. By default OPENAI_BASE_URL, or else OpenAI's own."""
    local: bool = False
    """Run the model in this process with transformers, greedily."""
    device: str = "auto"
    """The device of a local model: auto, cpu, cuda, cuda:1 and so on."""
    max_tokens: int = 128
    """The token limit of a reply, reasoning included. A reply that reaches it is an error."""
    concurrency: int = 128
    """The maximum number of in-flight requests."""
    cache: bool = True
    """With `no-cache` (False), every request is sent, and no reply is read from the disk cache or written to it."""

    def __post_init__(self) -> None:
        if not 0 < self.timeout < math.inf:
            raise InputError(f"`timeout` must be a finite number of seconds > 0, got {self.timeout}.")
        for name, minimum in (("retries", 0), ("max_tokens", 1), ("concurrency", 1)):
            if getattr(self, name) < minimum:
                raise InputError(f"`{name}` must be >= {minimum}, got {getattr(self, name)}.")
        if parse_extra_body(self.extra_body) and (self.local or not self.model):
            raise InputError("`extra_body` is sent to an endpoint. Name a `model` that is not `local`, or omit it.")
        if (self.base_url or self.local) and not self.model:
            raise InputError("`base_url` and `local` need a `model`, but `model` is empty.")
        if self.base_url and self.local:
            raise InputError("A `local` model has no `base_url`. Set only one of them.")
        if self.key_variable is not None and not (self.key_variable.isidentifier() and self.key_variable.isupper()):
            raise InputError(
                "`key_variable` is the name of an environment variable, such as OPENAI_API_KEY, not a key."
            )
        if self.base_url:
            check_url(self.base_url, "`base_url`")


def parse_extra_body(text: str) -> dict[str, Any]:
    """Return the request fields in the setting `extra_body`.

    Raises:
        InputError: `text` is not empty or a JSON object, or has a field that Wayfare sets itself.
    """
    expected = '`extra_body` must be the text of a JSON object, such as \'{"reasoning_effort": "low"}\''
    try:
        fields = orjson.loads(text or "{}")
        # The fields are stored with results, and orjson writes fewer levels of nesting than it reads.
        orjson.dumps(fields)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        raise InputError(f"{expected}: {error}.") from None
    if not isinstance(fields, dict):
        raise InputError(f"{expected}, got a {type(fields).__name__}.")
    if reserved := sorted(_RESERVED_FIELDS.intersection(fields)):
        raise InputError(f"`extra_body` must not contain `{reserved[0]}`, which Wayfare sets. Remove it.")
    return fields


def check_url(url: str, source: str) -> None:
    """Raise InputError unless `url` is a plain HTTP(S) URL. It is stored with results, and errors never quote it."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(f"{source} is not an HTTP address. Give one such as http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(f"{source} may hold no password or query. Put the key in an environment variable.")
