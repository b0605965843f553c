"""The vocabulary shared by all generated R2R-CE files, so that models transfer between data directories."""

import functools
import re
from importlib import resources

from wayfare.utils.versioning import Payload

PAD = 0
UNKNOWN = 1
MAX_TOKENS = 200
"""Instructions are padded or truncated to this length, as in R2R-CE."""


@functools.cache
def _load_word_ids() -> dict[str, int]:
    # A word's id is its line index, so new words must be appended.
    words = resources.files(__package__).joinpath("vocabulary.txt").read_text("utf-8").split()
    return {word: index for index, word in enumerate(words)}


def split_words(text: str) -> list[str]:
    """Split text into lowercase words. Hyphens are kept, commas are dropped, and periods are separate tokens."""
    return re.findall(r"[\w-]+|[^\w\s,?]", text.lower())


def encode_instruction(text: str) -> list[int]:
    """Return an instruction's `instruction_tokens`: `MAX_TOKENS` ids, padded with `PAD`."""
    ids = [_load_word_ids().get(word, UNKNOWN) for word in split_words(text)]
    return (ids + [PAD] * MAX_TOKENS)[:MAX_TOKENS]


def build_instruction_vocab() -> Payload:
    """Return the vocabulary in R2R-CE's format."""
    ids = _load_word_ids()
    tables = {"word_list": list(ids), "word2idx_dict": ids, "stoi": ids, "itos": list(ids)}
    return tables | {"num_vocab": len(ids), "UNK_INDEX": UNKNOWN, "PAD_INDEX": PAD}
