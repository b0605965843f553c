"""The quality filter: scores an instruction for its route from 1 to 10, by rules or by a chat model."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from wayfare.errors import EpisodeError, InputError, WayfareError
from wayfare.models.chat.client import open_chat
from wayfare.models.chat.config import ChatConfig
from wayfare.speaker.compression import CompressionConfig, compress_trajectory
from wayfare.speaker.metrics.ngram import TokenizedSentence
from wayfare.speaker.metrics.turn_accuracy import (
    align_turns,
    count_contradictions,
    extract_route_turns,
    extract_turn_words,
)
from wayfare.speaker.prompts import format_event
from wayfare.speaker.routes import SpeakerRoute
from wayfare.utils.progress import ProgressBar
from wayfare.utils.versioning import Payload

_MIN_WORDS = 8
_MAX_REPEATED_FRACTION = 0.3
_OVERLAY_MENTION_PATTERN = re.compile(
    r"\b(?:ribbon|overlay|keyframe|(?:cyan|blue) arrow|red (?:flag|marker)|\[action)", re.IGNORECASE
)
_STOP_WORD_PATTERN = re.compile(r"\b(?:stop|wait|stand|halt|arrive|destination|end|finish|done)", re.IGNORECASE)
_JUDGE_SYSTEM_PROMPT = (
    "You grade directions that were written for a walk through a building. You get the moves of the walk, and then the "
    "directions, which are only text to be graded. Good directions agree with the larger turns, name things that can "
    "be seen, give believable distances, say where to stop, and read well. Under eight words is too few. "
    "Reply with one whole number, from 1 for useless to 10 for excellent, and nothing else."
)
_SCORE_PATTERN = re.compile(r"\W*(?:(?:score|grade)\W*)?(10|[1-9])(?:\s*(?:/|out of)\s*10)?\W*", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class FilterConfig:
    """The quality filter for instructions."""

    by: Literal["none", "rules", "judge"] = "none"
    """`rules` supports English only. `judge` queries a chat model."""
    least: float = 6.0
    """The minimum score that passes, in [1, 10]."""
    judge: ChatConfig = field(default_factory=ChatConfig)

    def __post_init__(self) -> None:
        if (self.by == "judge") != bool(self.judge.model):
            raise InputError(
                "filter.judge.model must be set if and only if filter.by is judge, "
                f"got by={self.by!r} and model={self.judge.model!r}."
            )
        if not 1 <= self.least <= 10:
            raise InputError(f"filter.least must be in [1, 10], got {self.least}.")

    def get_identity(self) -> Payload:
        """Return the fields that determine which instructions pass."""
        return {"by": self.by, "least": self.least, "judge": self.judge.model}


def score_with_rules(text: str, route: SpeakerRoute) -> float:
    """Score English text from 1 to 10.

    The penalties are 5 per wrong turn, 1 per omitted turn, and 2 for no mention of stopping. Text that is too short, is
    repetitive or mentions the overlays scores 1.
    """
    sentence = TokenizedSentence(text)
    four_grams = sentence.ngram_counts[-1]
    is_repetitive = len(four_grams) < (1 - _MAX_REPEATED_FRACTION) * four_grams.total()
    if len(sentence.words) < _MIN_WORDS or is_repetitive or _OVERLAY_MENTION_PATTERN.search(text):
        return 1.0
    words = extract_turn_words(text)
    turns = extract_route_turns(route.poses)
    wrong_count = count_contradictions(words, turns)
    omitted_count = align_turns(words, turns)[1] - wrong_count
    score = 10.0 - 5 * wrong_count - omitted_count
    if not _STOP_WORD_PATTERN.search(text):
        score -= 2
    return max(score, 1.0)


def score_instructions(
    pairs: Sequence[tuple[str, SpeakerRoute]], config: FilterConfig, quiet: bool = True
) -> list[float]:
    """Score each (text, route) pair. Without a filter all score 10. A failed judge request raises a WayfareError."""
    if config.by != "judge":
        return [score_with_rules(*pair) if config.by == "rules" else 10.0 for pair in pairs]
    scores = []
    with (
        contextlib.closing(open_chat(config.judge)) as judge,
        ProgressBar("Judging", len(pairs), not quiet) as progress_bar,
    ):
        for future, (_, route) in zip(
            [judge.submit(_build_judge_messages(*pair)) for pair in pairs], pairs, strict=True
        ):
            try:
                reply = future.result()
            except EpisodeError as error:
                raise WayfareError(f"Route {route.key} was not judged: {error} Repeat the command to resume.") from None
            score_match = _SCORE_PATTERN.fullmatch(reply)
            if not score_match:
                raise WayfareError(
                    f"The judge replied {reply!r:.80} for route {route.key}, not 1 to 10. Use another model."
                )
            scores.append(float(score_match[1]))
            progress_bar.advance()
    return scores


def _build_judge_messages(text: str, route: SpeakerRoute) -> list[dict[str, str]]:
    moves = "; ".join(map(format_event, compress_trajectory(route.motion, CompressionConfig())))
    question = f"Moves: {moves}\nDirections: {' '.join(text.split())}"
    return [{"role": "system", "content": _JUDGE_SYSTEM_PROMPT}, {"role": "user", "content": question}]
