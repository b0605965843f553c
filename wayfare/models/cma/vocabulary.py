"""A vocabulary of whole words, built from the instructions that an agent trains on."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

PAD, UNKNOWN, FULL_STOP = range(3)
MAX_WORDS = 512
"""Instructions are truncated to this many words."""

_RESERVED_WORDS = ("<pad>", "<unknown>", ".")
_SENTENCE_END = re.compile(r"[.!?।॥][\s.!?।॥]*")
# `\w` would cut Hindi and Telugu words at every vowel sign.
_WORD = re.compile(r"[^\s.,;:\"“”()<>/-]+|[.,]")
_MIRRORED_PAIRS = ("left", "right"), ("leftmost", "rightmost"), ("clockwise", "counterclockwise")
_MIRRORED_WORDS = dict(_MIRRORED_PAIRS) | {right: left for left, right in _MIRRORED_PAIRS}


def _split_words(text: str) -> list[str]:
    return _WORD.findall(_SENTENCE_END.sub(".", text.lower()))


class Vocabulary:
    """Maps each word to its index in `words`."""

    def __init__(self, words: Sequence[str] = _RESERVED_WORDS) -> None:
        self.words = tuple(words)
        self._ids = {word: index for index, word in enumerate(words)}

    def with_words_from(self, texts: Iterable[str], min_count: int) -> "Vocabulary":
        """Return a vocabulary with the words that occur at least `min_count` times added. Existing ids are kept."""
        counts = Counter(word for text in texts for word in _split_words(text))
        new_words = sorted(word for word, count in counts.items() if count >= min_count and word not in self._ids)
        return Vocabulary([*self.words, *new_words])

    def encode(self, text: str, mirrored: bool = False) -> list[int]:
        """Return one id or more. `mirrored` swaps the English words for left and right."""
        words = _split_words(text)[:MAX_WORDS]
        if mirrored:
            words = [_MIRRORED_WORDS.get(word, word) for word in words]
        return [self._ids.get(word, UNKNOWN) for word in words] or [UNKNOWN]
