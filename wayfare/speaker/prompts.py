"""Builds the speaker's chat: the rules, the first keyframe, and then each event followed by its keyframe."""

import numpy as np

from wayfare.models.vlm.messages import Picture, Turn
from wayfare.speaker.compression import Event, sum_event_motion
from wayfare.speaker.config import InstructionStyle, SpeakerConfig
from wayfare.speaker.keyframes import KeyframeSequence

_TASK_TEXT = (
    "These pictures follow one walk through a building, in order. Each shows what is to the left, ahead and to the "
    "right, and the moves made between two pictures are listed between them. Write the directions that would let a "
    "stranger repeat the walk from the same start. "
)
_OVERLAY_TEXT = (
    "A band on the floor marks where the walk goes next, an arrow marks a turn on the spot, and a red flag marks its "
    "end. The stranger cannot see these marks, so use them but never mention them. "
)
_STYLE_TEXTS = {
    "r2r": "Use 25 to 40 words. Name two or three things that are passed, say whether any stairs go up or down, and "
    "end with what to stop beside.",
    "rxr": "Use 35 to 60 words. Say where the walk starts, take each turn in order, tell on which side things are "
    "passed, and describe what surrounds the place to stop.",
}


class Keyframe(Picture):
    """An image with its trajectory-prompt mask, bool [3, H, W]."""

    __slots__ = ("mask",)

    def __init__(self, pixels: np.ndarray, mask: np.ndarray) -> None:
        super().__init__(pixels)
        self.mask = mask


def get_prompt_rules(config: SpeakerConfig, style: InstructionStyle) -> str:
    """Return the text that opens the prompt."""
    if config.prompt_style == "brief":
        return style
    overlay_text = _OVERLAY_TEXT if config.overlay else ""
    return f"{_TASK_TEXT}{overlay_text}{_STYLE_TEXTS[style]}\n"


def format_event(event: Event) -> str:
    """Describe each segment of an event, in meters and degrees."""
    moves = []
    for segment in event:
        if round(segment.degrees):
            moves.append(f"turn {_format_direction(segment.degrees)} {abs(segment.degrees):.0f} degrees")
        meters = round(segment.meters, 2)
        if meters:
            moves.append(f"forward {meters:g} m")
    return ", ".join(moves) or "stay in place"


def format_events(events: list[Event], config: SpeakerConfig) -> list[str]:
    """Return the text between each pair of consecutive keyframes."""
    if config.prompt_style == "brief":
        return [_format_brief_event(*sum_event_motion(event)) for event in events]
    return [f"[Action {number}: {format_event(event)}]" for number, event in enumerate(events, 1)]


def _format_brief_event(meters: float, degrees: float) -> str:
    """Emit one symbol per 15 degrees of net turn and per 0.25 m. A fitted tokenizer merges repeats into one token."""
    turn_count = round(degrees / 15)
    return "<" * turn_count + ">" * -turn_count + "^" * round(meters / 0.25)


def _format_direction(degrees: float) -> str:
    return "left" if degrees > 0 else "right"


def build_chat(keyframe_sequence: KeyframeSequence, config: SpeakerConfig, rules: str) -> list[Turn]:
    """Return the single user turn that requests a route's instruction."""
    texts = [rules, *format_events(keyframe_sequence.events, config)]
    keyframes = map(Keyframe, keyframe_sequence.images, keyframe_sequence.masks)
    return [Turn("user", [part for pair in zip(texts, keyframes, strict=True) for part in pair])]
