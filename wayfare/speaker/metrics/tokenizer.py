"""The tokenization of COCO's caption metrics: lowercase Penn Treebank tokens, without punctuation."""

import re

_BRACKET_TOKENS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
"""COCO lists these in upper case but filters after lowercasing, so they are not dropped and count as words."""
_PUNCTUATION_TABLE = str.maketrans({"’": "'", "‘": "'", "“": '"', "”": '"', "–": " ", "—": " ", "…": " "})
_CONTRACTION_PATTERN = re.compile(r"\b(?:(can)(not)|(gon|wan)(na)|(got)(ta))\b|(?<=[a-z])(?=n't\b)")
_TOKEN_PATTERN = re.compile(
    r"""
    (?:[a-z]\.){2,} | (?:etc|st|mr|mrs|dr|vs|ft)\.      # abbreviations keep their full stop
    | n't\b | '(?:s|m|d|re|ve|ll|til|till|em)\b
    | [dol]'[^\W_]{2,}                                  # o'clock
    | [^\W\d_][^\W_]*(?:[.!?][^\W\d_][^\W_]*)+          # sentences that run together make one word
    | [^\W_]+(?:-[^\W_]+)*\.(?=[,;:])                    # as does any word with a comma after it
    | \b[a-z]\.(?=\s|$) | \#[a-z]+                       # initials and hash tags
    | \d+\.(?:-[^\W_]+)+ | \d*(?:[.:,]\d+)+(?:-[^\W_]+)*
    | [^\W_]+(?:[-_/][^\W_]+)*
    | [!?]{2,}
    | [^\s.?!,:;'"`-]
    """,
    re.VERBOSE,
)


def tokenize_ptb(text: str) -> list[str]:
    """Split English text as Stanford's tokenizer 3.4.1 does, and drop the punctuation that COCO drops."""
    normalized_text = _CONTRACTION_PATTERN.sub(
        lambda match: " ".join(filter(None, match.groups())) or " ", text.translate(_PUNCTUATION_TABLE).lower()
    )
    return [_BRACKET_TOKENS.get(token, token) for token in _TOKEN_PATTERN.findall(normalized_text)]
