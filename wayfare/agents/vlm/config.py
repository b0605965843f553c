"""The settings of the `vlm` agent."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal

from wayfare.errors import InputError
from wayfare.models.vlm import VlmConfig


@dataclass(frozen=True, kw_only=True)
class ResolvedPromptConfig:
    """The fields of `PromptConfig` with none unset, and their defaults. A checkpoint's `prompts.json` holds these."""

    mode: Literal["pixel", "discrete"] = "pixel"
    history: int = 8
    frame_size: int = 384
    look_down: float = 30.0
    dialog: bool = True
    max_moves: int = 8

    def __post_init__(self) -> None:
        if self.mode not in ("pixel", "discrete"):
            raise InputError(f"`mode` must be pixel or discrete, got {self.mode!r}.")
        if not 0 <= self.look_down <= 90:
            raise InputError(f"`look_down` must be in [0, 90] degrees, got {self.look_down}.")
        for name, minimum in (("history", 0), ("frame_size", 1), ("max_moves", 1)):
            if getattr(self, name) < minimum:
                raise InputError(f"`{name}` must be >= {minimum}, got {getattr(self, name)}.")


@dataclass(frozen=True, kw_only=True)
class PromptConfig:
    """The model's inputs and output format. A field that is None takes a Wayfare checkpoint's value, or its default."""

    mode: Literal["pixel", "discrete"] | None = None
    """With pixel, the model outputs turns or a pixel goal. With discrete, it outputs each move. By default the
    checkpoint's, or pixel.
    """
    template: Path | None = None
    """A TOML prompt template. By default the checkpoint's, or Wayfare's."""
    history: int | None = None
    """The number of evenly spaced past frames in the prompt, in addition to frames with dialog. By default the
    checkpoint's, or 8.
    """
    frame_size: int | None = None
    """Level frames are resized to at most this many pixels a side. By default the checkpoint's, or 384."""
    look_down: float | None = None
    """Degrees that the camera tilts before the model points. With 0, or no look actions, it points in a level frame.
    By default the checkpoint's, or 30."""
    dialog: bool | None = None
    """Whether the prompt offers the oracle, in a task that has one. By default the checkpoint's, or True."""
    max_moves: int | None = None
    """The maximum number of steps and turns executed per reply. By default the checkpoint's, or 8."""

    def __post_init__(self) -> None:
        self.resolve_prompt()

    def resolve_prompt(self, defaults: ResolvedPromptConfig | None = None) -> ResolvedPromptConfig:
        """Return these settings, with the value of `defaults` or the built-in default in place of each None."""
        values = {field.name: getattr(self, field.name) for field in fields(ResolvedPromptConfig)}
        explicit = {name: value for name, value in values.items() if value is not None}
        return replace(defaults or ResolvedPromptConfig(), **explicit)


@dataclass(frozen=True, kw_only=True)
class VlmAgentConfig(PromptConfig, VlmConfig):
    """The `vlm` agent's model, prompts and low-level follower."""

    follower: Literal["map", "navmesh"] = "map"
    """map plans on a map built from depth. navmesh, which published scores use, requires privileged observations."""
    no_dialog: bool = False
    """Do not offer the oracle in the prompt. The same as `dialog` False."""
    kept_frames: int = 128
    """The number of frames cached in memory per episode. Others are read from a temporary file and encoded again."""

    def __post_init__(self) -> None:
        if self.no_dialog:
            if self.dialog:
                raise InputError("`no_dialog` contradicts `dialog` True. Give only one of them.")
            object.__setattr__(self, "dialog", False)
        PromptConfig.__post_init__(self)
        VlmConfig.__post_init__(self)
        if self.follower not in ("map", "navmesh"):
            raise InputError(f"`follower` must be map or navmesh, got {self.follower!r}.")
        if self.mode == "discrete" and self.follower != "map":
            raise InputError(f"`follower` must be left unset in discrete mode, got {self.follower!r}.")
        if self.kept_frames < 1:
            raise InputError(f"`kept_frames` must be >= 1, got {self.kept_frames}.")
