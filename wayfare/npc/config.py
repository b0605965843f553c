"""The oracle's configuration."""

from dataclasses import dataclass

from wayfare.models.chat.config import ChatConfig


@dataclass(frozen=True, kw_only=True)
class OracleConfig(ChatConfig):
    """Selects the oracle's responder: offline rules, or a language model."""

    model: str = ""
    """The model's name at the endpoint or, with `local`, a Hugging Face name or directory. Empty selects rules."""
