"""The `vlm` agent, and the prompts and pixel geometry that it shares with data collection and training."""

from wayfare.agents.vlm.config import PromptConfig, VlmAgentConfig
from wayfare.agents.vlm.prompts import DialogTurn, Prompter
from wayfare.geometry.body_frame import from_body, to_body
from wayfare.geometry.projection import Lens, Pixel

__all__ = ["DialogTurn", "Lens", "Pixel", "PromptConfig", "Prompter", "VlmAgentConfig", "from_body", "to_body"]
