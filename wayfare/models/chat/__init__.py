"""Chat models behind one interface: at an OpenAI-compatible endpoint, or in this process."""

from wayfare.models.chat.client import ChatClient, open_chat
from wayfare.models.chat.config import ChatConfig

__all__ = ["ChatClient", "ChatConfig", "open_chat"]
