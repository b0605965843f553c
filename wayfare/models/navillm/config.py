"""Configuration of the NaviLLM model. Does not import torch."""

from dataclasses import dataclass, field
from typing import Literal

from wayfare.errors import InputError
from wayfare.models.geometry.config import DEFAULT_ENCODER, GeometryConfig, GeometryMode
from wayfare.models.lora import LoraConfig
from wayfare.utils.renamed_keys import RejectsRenamedKeys

MAX_CHOICES = 100
"""The maximum number of choices in one prompt, including stop. Also the size of the step embedding table."""
HEAD_WIDTH = 32
"""The attention head size of randomly initialized transformers."""


@dataclass(frozen=True, kw_only=True)
class NavillmModelConfig(RejectsRenamedKeys):
    """The model's architecture and inputs."""

    llm: str = ""
    """A causal language model: a Hugging Face name or a directory. If empty, a small one is randomly initialized."""
    lora: LoraConfig = field(default_factory=LoraConfig)
    llm_width: int = 128
    """Without `llm`: the language model's hidden size."""
    llm_layers: int = 4
    """Without `llm`: its number of layers."""
    vocabulary: int = 1024
    """Without `llm`: the maximum vocabulary size of the tokenizer, which is fitted to the training texts."""
    views: Literal[12, 36] = 36
    """The number of panorama views: all 36, or the 12 at zero elevation."""
    scene_encoder: str = ""
    """A transformers vision backbone for the views. Empty reads precomputed features."""
    scene_size: int | None = None
    """The side in pixels that views are resized to for that encoder. By default its native size."""
    scene_width: int = 1024
    """The width of the transformer that mixes a panorama's views."""
    scene_layers: int = 2
    feature_dropout: float = 0.4
    """The dropout probability of the frozen view features."""
    dropout: float = 0.1
    """The dropout probability in the panorama transformer."""
    geometry: GeometryMode = "both"
    """The source of candidates' spatial features: positions (explicit), a geometry encoder (implicit), or both."""
    geometry_encoder: str = DEFAULT_ENCODER
    """VGGT, or a transformers vision backbone, which sees one frame at a time and so carries no relative pose."""
    geometry_size: int | None = None
    """The side in pixels that frames are resized to for that encoder. By default its native size."""
    geometry_history: int = 4
    """The number of previous steps' frames that a multi-view encoder receives with the candidates."""
    head: Literal["slots", "pointer"] = "slots"
    """slots is NaviLLM's classifier over indices. pointer scores each candidate's token, and converges faster."""
    compact_prompt: bool = False
    """Omit the task description from prompts. A randomly initialized model cannot use it."""
    candidates: int = MAX_CHOICES - 1
    """The maximum number of candidates. Neighbors are always included, then other viewpoints, nearest first."""
    text_tokens: int = 384
    """Instructions and summaries are truncated to this many tokens, so that visual tokens never are."""

    def __post_init__(self) -> None:
        minimums = {"scene_layers": 0, "geometry_history": 0, "vocabulary": 300}
        minimums |= dict.fromkeys(("llm_layers", "scene_size", "geometry_size", "candidates", "text_tokens"), 1)
        for name, minimum in minimums.items():
            value = getattr(self, name)
            if value is not None and value < minimum:
                raise InputError(f"model.{name} must be >= {minimum}, got {value}.")
        for name in ("llm_width", "scene_width"):
            value = getattr(self, name)
            if value < HEAD_WIDTH or value % HEAD_WIDTH:
                raise InputError(f"model.{name} must be a positive multiple of {HEAD_WIDTH}, got {value}.")
        if self.candidates >= MAX_CHOICES:
            raise InputError(f"model.candidates must be in [1, {MAX_CHOICES - 1}], got {self.candidates}.")
        for name in ("dropout", "feature_dropout"):
            if not 0 <= getattr(self, name) < 1:
                raise InputError(f"model.{name} must be in [0, 1), got {getattr(self, name)}.")
        if self.lora.rank and not self.llm:
            raise InputError(f"model.lora.rank must be 0 without a pretrained model.llm, got {self.lora.rank}.")

    def get_geometry_config(self) -> GeometryConfig:
        """Return the settings of the geometry module."""
        return GeometryConfig(mode=self.geometry, encoder="" if self.geometry == "explicit" else self.geometry_encoder)
