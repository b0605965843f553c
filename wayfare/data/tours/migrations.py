"""Keeps the stage files of earlier releases usable: their cache keys, and their line format."""

from pathlib import Path
from typing import Any

from wayfare.models.chat.client import ChatClient
from wayfare.models.chat.config import ChatConfig
from wayfare.models.chat.credentials import resolve_credentials
from wayfare.models.loading import get_weight_stamps
from wayfare.utils.files import compute_digest


def get_legacy_model_key(name: str, precision: str) -> list[str]:
    """Return a perception model's key: its name, and its weights' sizes and modification times."""
    stamps = sorted((path.stat().st_size, path.stat().st_mtime_ns) for path in Path(name).glob("*.safetensors"))
    return [name, compute_digest(repr(stamps).encode()), precision]


def get_legacy_writer_key(config: ChatConfig, chat: ChatClient) -> dict[str, Any] | None:
    """Return the writer's key, or None for settings that did not exist then."""
    if config.local:
        return chat.identity | {"revision": get_weight_stamps(config.model) or chat.identity["revision"]}
    if config.extra_body:
        return None
    url = resolve_credentials(config).url
    limit_field = "max_completion_tokens" if url.startswith("https://api.openai.com/") else "max_tokens"
    temperature = {} if config.temperature is None else {"temperature": config.temperature}
    return {"model": config.model, "base_url": url, limit_field: config.max_tokens, **temperature}


def migrate_stage_file(path: Path) -> None:
    """Terminate the last line of a stage file that has a newline before each line instead of after it."""
    content = path.read_bytes()
    if content.startswith(b"\n") and not content.endswith(b"\n"):
        with path.open("ab") as file:
            file.write(b"\n")
