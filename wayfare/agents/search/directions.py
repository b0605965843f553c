"""Parses natural-language directions into a polyline."""

import math
import re
from typing import NamedTuple

import numpy as np

from wayfare.agents.search.lexicon import normalize_text
from wayfare.geometry.body_frame import yaw_to_direction

_UNITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_TENS = {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "seventy": 70, "eighty": 80, "ninety": 90}
_NUMBERS = {word: number for number, word in enumerate(_UNITS)} | _TENS | {"a couple of": 2, "a few": 3}
_METERS_PER_UNIT = {
    "m": 1.0,
    "meter": 1.0,
    "metre": 1.0,
    "cm": 0.01,
    "feet": 0.3,
    "foot": 0.3,
    "ft": 0.3,
    "step": 0.7,
    "pace": 0.7,
}
_DEFAULT_SEGMENT_LENGTH = 1.5
"""The length in meters assumed after a turn without a stated distance."""
_NUMBER = r"\d+(?:\.\d+)?"
_NON_TURN_PHRASE = re.compile(r"\b(?:on|at) (?:your|the) (?:left|right)|\bright (?:away|after|past|next|there|in|by)\b")
_CUE_PATTERN = re.compile(
    rf"(?P<degrees>{_NUMBER})[ -]?(?:degrees?|deg\b|°)|(?P<length>{_NUMBER})[ -]?"
    rf"(?P<unit>{'|'.join(_METERS_PER_UNIT)})s?\b"
    r"|\b(?P<clock>\d+) o'clock|\b(?P<side>left|right|counter-?clockwise|anti-?clockwise|clockwise)"
    r"|\b(?P<about>(?:turn|spin) (?:all the way )?a?round|u-turn|about-face|turn back)"
    r"|\b(?P<manner>slight|veer|bear|sharp|hard)"
    r"|\b(?P<down>down ?(?:the )?(?:stair|steps)|descend|(?:stair\w*|steps|flight)(?: \w+)? down|climb down)"
    r"|\b(?P<up>up ?(?:the )?(?:stair|steps)|ascend|climb|(?:stair\w*|steps|flight)(?: \w+)? up)"
)


class ParsedDirections(NamedTuple):
    """The route that an answer describes."""

    polyline: np.ndarray
    """[N, 2]: vertices in the GPS frame, starting at the agent's position."""
    climb: int
    """1 if the route goes upstairs, -1 if it goes downstairs, and otherwise 0."""


def parse_directions(answer: str, position: np.ndarray, yaw: float) -> ParsedDirections:
    """Integrate the turns and distances in `answer`, starting from `position` [2] and compass `yaw`."""
    corners = [np.asarray(position, float)]
    climb = 0
    turn_sign = 0
    degrees = None

    def append_segment(meters: float) -> None:
        nonlocal yaw, turn_sign, degrees
        if turn_sign == 0 and degrees == 180:
            turn_sign = 1
        yaw += math.radians(turn_sign * (90 if degrees is None else degrees))
        corners.append(corners[-1] + meters * yaw_to_direction(yaw))
        turn_sign = 0
        degrees = None

    for cue in _CUE_PATTERN.finditer(_NON_TURN_PHRASE.sub("", _convert_number_words(normalize_text(answer)))):
        if cue["length"]:
            append_segment(float(cue["length"]) * _METERS_PER_UNIT[cue["unit"]])
        elif cue["side"]:
            if turn_sign:
                append_segment(_DEFAULT_SEGMENT_LENGTH)
            turn_sign = -1 if cue["side"] in ("right", "clockwise") else 1
        elif cue["clock"]:
            turn_sign = -1
            degrees = 30.0 * int(cue["clock"])
        elif cue["degrees"]:
            degrees = float(cue["degrees"])
        elif cue["about"] or cue["manner"]:
            degrees = degrees or (180 if cue["about"] else 135 if cue["manner"] in ("sharp", "hard") else 40)
        else:
            climb = -1 if cue["down"] else 1
    if turn_sign or degrees == 180:
        append_segment(_DEFAULT_SEGMENT_LENGTH)
    return ParsedDirections(np.array(corners), climb)


def _convert_number_words(text: str) -> str:
    text = re.sub(rf"\b({'|'.join(_NUMBERS)})\b", lambda match: str(_NUMBERS[match[1]]), text)
    text = re.sub(r"\b(?:a|1) hundred(?: and)?(?: (\d+))?", lambda match: str(100 + int(match[1] or 0)), text)
    text = re.sub(
        r"\b(?:a )?quarter(?: of)?(?: a)? (?=met)", "0.25 ", re.sub(r"\bhalf(?: of)? a (?=met)", "0.5 ", text)
    )
    text = re.sub(r"\ba (?=met(?:er|re)\b)", "1 ", text)
    return re.sub(r"(\d+)( met\w+)? and a half", r"\1.5\2", text)
