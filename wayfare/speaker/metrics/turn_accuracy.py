"""Turn-word accuracy: whether the turns in an instruction match the route's turns, in order."""

import re
from collections.abc import Sequence

import numpy as np
import shapely

from wayfare.language.landmarks import compute_bearing_degrees

_SIMPLIFICATION_TOLERANCE = 0.3
"""In meters. The route's turns are the corners of its Douglas-Peucker simplification."""
_MIN_TURN_DEGREES = 15.0
"""Smaller turns are ignored."""
_REQUIRED_TURN_DEGREES = 55.0
"""An instruction must mention turns of at least this angle."""
_TURN_AROUND_DEGREES = 120.0
""""Turn around" matches turns of at least this angle."""
_MIN_STAIR_SLOPE = 0.2

_TURN_PATTERN = re.compile(
    r"""\b(?:
        (?:turn(?:ing)?|veer|bear|go|head|walk|move|keep|u-turn|take\ an?|make\ an?|hang\ a|take\ the|take\ another)
        (?:\ (?:(?:slight|sharp|immediate|quick)(?:ly)?|hard|first|second|next|to|the|your|a\ bit)){0,3}
        \ (left|right)\b
      | turn(?:ing)?\ (?:all\ the\ way\ |completely\ )?(around)\b
    )""",
    re.VERBOSE,
)


def extract_turn_words(text: str) -> list[str]:
    """Return "left", "right" or "around" for each turn in English text. "On your left" is not a turn."""
    return [side or around for side, around in _TURN_PATTERN.findall(" ".join(text.lower().split()))]


def extract_route_turns(poses: np.ndarray) -> list[tuple[float, bool]]:
    """Return each turn in poses [T + 1, 5] as leftward degrees, and whether an instruction must mention it.

    Slight turns are optional, as are turns on stairs, where there is only one direction to take.
    """
    # Shapely simplifies in the first two coordinates, and keeps the third.
    line = shapely.simplify(
        shapely.linestrings(np.vstack([poses[:1], poses])[:, [0, 2, 1]]),
        _SIMPLIFICATION_TOLERANCE,
        preserve_topology=False,
    )
    segments = np.diff(shapely.get_coordinates(line, include_z=True)[:, [0, 2, 1]], axis=0)
    lengths = np.hypot(segments[:, 0], segments[:, 2])
    segments = segments[lengths > 0]
    lengths = lengths[lengths > 0]
    if len(segments):
        degrees = compute_bearing_degrees(
            segments, np.r_[poses[0, 3], np.radians(compute_bearing_degrees(segments[:-1], 0))]
        )
    else:
        degrees = np.degrees(np.unwrap(poses[:, 3])[-1:] - poses[0, 3])
    is_steep = np.abs(segments[:, 1]) > _MIN_STAIR_SLOPE * lengths
    is_off_stairs = np.r_[True, ~is_steep[:-1] & ~is_steep[1:]]
    pairs = zip(degrees.tolist(), is_off_stairs.tolist(), strict=True)
    return [
        (turn, is_level and abs(turn) >= _REQUIRED_TURN_DEGREES)
        for turn, is_level in pairs
        if abs(turn) >= _MIN_TURN_DEGREES
    ]


def _matches_turn(word: str, degrees: float) -> bool:
    return abs(degrees) >= _TURN_AROUND_DEGREES if word == "around" else (word == "left") == (degrees > 0)


def align_turns(words: Sequence[str], turns: Sequence[tuple[float, bool]]) -> tuple[int, int]:
    """Align turn words with a route's turns, and return the number of matches and the number of errors.

    An error is a word for the wrong direction, a word without a turn, or a required turn without a word.
    """
    # Edit distance. A cell is (errors, -matches), so that the lexicographic minimum is the best alignment.
    row = [(word_count, 0) for word_count in range(len(words) + 1)]
    for degrees, is_required in turns:
        omission_cost = 1 if is_required else 0
        previous_row = row
        row = [(previous_row[0][0] + omission_cost, 0)]
        for index, word in enumerate(words):
            errors, negative_matches = previous_row[index]
            paired = (errors, negative_matches - 1) if _matches_turn(word, degrees) else (errors + 1, negative_matches)
            omitted_turn = (previous_row[index + 1][0] + omission_cost, previous_row[index + 1][1])
            extra_word = (row[-1][0] + 1, row[-1][1])
            row.append(min(paired, omitted_turn, extra_word))
    errors, negative_matches = row[-1]
    return -negative_matches, errors


def count_contradictions(words: Sequence[str], turns: Sequence[tuple[float, bool]]) -> int:
    """Count the words that match no turn. Omitted turns are not counted, because human instructions omit many."""
    return align_turns(words, [(degrees, False) for degrees, _ in turns])[1]
