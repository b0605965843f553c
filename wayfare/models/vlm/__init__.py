"""Vision-language models behind one interface: in this process, or at an OpenAI-compatible endpoint."""

from wayfare.models.vlm.base import Vlm
from wayfare.models.vlm.config import VlmConfig
from wayfare.models.vlm.factory import open_vlm
from wayfare.models.vlm.messages import Picture, Turn

__all__ = ["Picture", "Turn", "Vlm", "VlmConfig", "open_vlm"]
