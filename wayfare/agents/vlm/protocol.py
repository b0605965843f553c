"""Parses and formats the model's replies, using InternVLA-N1's literals."""

import math
import re

from wayfare.actions import FORWARD, LEFT, LOOK_DOWN, RIGHT, STOP, Ask
from wayfare.geometry.projection import Pixel

TALK_TAG = "<talk>"
MOVE_TAG = "<move>"
ACTION_ARROWS = {STOP: "STOP", FORWARD: "↑", LEFT: "←", RIGHT: "→", LOOK_DOWN: "↓"}
ACTION_WORDS = {STOP: "stop", FORWARD: "forward", LEFT: "left", RIGHT: "right"}

_ACTIONS_BY_TOKEN = {name.lower(): action for names in (ACTION_ARROWS, ACTION_WORDS) for action, name in names.items()}
_FILLER_WORDS = {"turn", "move", "go", "then"}
_NUMBER_PATTERN = r"-?[0-9]{1,12}(?:\.[0-9]+)?"
_TOKEN_PATTERN = re.compile(rf"{_NUMBER_PATTERN}|[^\W_]+|[↑←→↓?]")


ModelCommand = Ask | Pixel | list[int]
"""A question, a pixel goal, or a list of actions. `[LOOK_DOWN]` occurs alone and denotes the full look-down tilt."""


def parse_reply(reply: str) -> ModelCommand | None:
    """Return the command in a reply, or None if it is unparsable.

    Reasoning may precede the command, so only the last line is parsed, after any label such as "Action:". That line
    must contain only the command and punctuation: "I should not stop yet" is not STOP.
    """
    if TALK_TAG in reply:
        question = reply.partition(TALK_TAG)[2].partition(MOVE_TAG)[0].partition("</talk>")[0].strip()
        return Ask(question) if question else None
    lines = reply.replace("</move>", "").rpartition(MOVE_TAG)[2].lower().splitlines()
    last_line = next((line for line in reversed(lines) if _TOKEN_PATTERN.search(line)), "")
    tokens = [token for token in _TOKEN_PATTERN.findall(last_line.rpartition(":")[2]) if token not in _FILLER_WORDS]
    if len(tokens) == 2 and all(re.fullmatch(_NUMBER_PATTERN, token) for token in tokens):
        u, v = map(float, tokens)
        # Reject normalized coordinates, which would all be floored to pixel (0, 0).
        return None if 0 < max(u, v) < 1 else Pixel(math.floor(u), math.floor(v))
    if not tokens or not all(token in _ACTIONS_BY_TOKEN for token in tokens):
        return None
    return [_ACTIONS_BY_TOKEN[token] for token in tokens if _ACTIONS_BY_TOKEN[token] != LOOK_DOWN] or [LOOK_DOWN]


def parse_truncated(reply: str) -> ModelCommand | None:
    """Return the moves of a reply that reached the token limit, if it consists of steps and turns alone.

    A prefix of those is still what the model chose. A prefix of a pixel, a question or a sentence is not.
    """
    tokens = _TOKEN_PATTERN.findall(reply.removeprefix(MOVE_TAG).lower())
    if not tokens or any(_ACTIONS_BY_TOKEN.get(token) not in (FORWARD, LEFT, RIGHT) for token in tokens):
        return None
    return [_ACTIONS_BY_TOKEN[token] for token in tokens]


def format_reply(command: ModelCommand, tagged: bool, in_words: bool = False) -> str:
    """Format a command as the inverse of `parse_reply`. `tagged` adds the move tag that tasks with dialog use."""
    if isinstance(command, Ask):
        return TALK_TAG + command.question
    if isinstance(command, Pixel):
        text = f"{command.u} {command.v}"
    else:
        text = (
            " ".join(ACTION_WORDS[action] for action in command)
            if in_words
            else "".join(ACTION_ARROWS[action] for action in command)
        )
    return MOVE_TAG + text if tagged else text
