"""Resolves an endpoint's URL, and decides which credentials from the environment may be sent to it."""

import ipaddress
import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from wayfare.errors import InputError
from wayfare.models.chat.config import ChatConfig, check_url

OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"
_OPENAI_HOST = "api.openai.com"


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """An endpoint's URL, and what authenticates requests to it."""

    url: str
    key: str = field(repr=False)
    """Empty if no key may be sent."""
    sends_openai_headers: bool
    """Whether OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS may be sent."""
    denial_hint: str
    """The fix to suggest after HTTP 401 or 403."""


def is_loopback(host: str) -> bool:
    """Return whether `host` is this machine, without a DNS lookup."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_openai_url(url: str) -> bool:
    """Return whether `url` is OpenAI's global API host or a regional one, such as eu.api.openai.com."""
    host = urlsplit(url).hostname or ""
    return host == _OPENAI_HOST or host.endswith(f".{_OPENAI_HOST}")


def resolve_credentials(config: ChatConfig) -> Credentials:
    """Return the URL and credentials for `config`, without connecting.

    The OPENAI_* variables go only to OpenAI's hosts, or to the server that OPENAI_BASE_URL pairs them with. Any other
    server receives only the key in an explicit `key_variable`.

    Raises:
        InputError: The URL or the key is malformed, or OpenAI's own API has no key.
    """
    environment_url = os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
    url = config.base_url.rstrip("/") or environment_url or f"https://{_OPENAI_HOST}/v1"
    check_url(url, "OPENAI_BASE_URL")
    parts = urlsplit(url)
    is_transport_allowed = parts.scheme == "https" or is_loopback(parts.hostname or "") or config.key_over_http
    variable = config.key_variable or OPENAI_KEY_VARIABLE
    uses_openai_environment = is_openai_url(url) or (url == environment_url and variable == OPENAI_KEY_VARIABLE)

    key = ""
    if not (uses_openai_environment or config.key_variable):
        hint = (
            f"No key was sent: {OPENAI_KEY_VARIABLE} goes to another server than OpenAI's only on request. "
            "Set `key_variable` to the name of the environment variable that holds this server's key"
        )
    elif not os.environ.get(variable, "").strip():
        hint = f"Set {variable}"
    elif not is_transport_allowed:
        hint = f"{variable} is not sent over plain HTTP to another machine. Use HTTPS, or set `key_over_http`"
    else:
        key = os.environ[variable].strip()
        hint = f"Check the key in {variable}"

    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} contains non-ASCII or control characters. Set it again.")
    if not key and is_openai_url(url):
        raise InputError(
            f"Model {config.model} at {url} needs a key. {hint}, or give the `base_url` of a server of your own."
        )
    return Credentials(
        url=url, key=key, sends_openai_headers=uses_openai_environment and is_transport_allowed, denial_hint=hint
    )
