"""Formats VL-LN Bench's `action/<scan>/<episode>.txt`, the transcript of an episode's actions and dialog."""

import itertools

from wayfare.actions import ASK, FORWARD, LEFT, LOOK_DOWN, LOOK_UP, RIGHT, STOP, TELEPORT, VELOCITY, WAYPOINT
from wayfare.tasks import Record

SYMBOLS = {
    STOP: "STOP",
    FORWARD: "↑",
    LEFT: "←",
    RIGHT: "→",
    LOOK_UP: "⇡",
    LOOK_DOWN: "↓",
    WAYPOINT: "↗",
    VELOCITY: "↝",
    TELEPORT: "⤳",
}
_MOVES_PER_LINE = 4


def format_transcript(record: Record) -> str:
    """Return lines such as `0 <talk> question answer` and `4 <move> ←←←←`, each led by the steps taken before it."""
    turns = {turn.index: turn for turn in record.dialog}
    lines = []
    step_count = 0
    for action, group in itertools.groupby(enumerate(record.actions.tolist()), lambda pair: pair[1]):
        indices = [index for index, _ in group]
        if action == ASK:
            # Text cannot start a line of its own.
            turn_words = [
                f"{turns[index].question} {turns[index].answer}".split() for index in indices if index in turns
            ]
            lines += [f"{step_count} <talk> {' '.join(words)}" for words in turn_words]
            continue
        for first in range(0, len(indices), _MOVES_PER_LINE):
            count = min(_MOVES_PER_LINE, len(indices) - first)
            lines.append(f"{step_count} <move> {SYMBOLS[action] * count}")
            step_count += 0 if action in (LOOK_UP, LOOK_DOWN) else count
    return "".join(f"{line}\n" for line in lines)
