"""Prevents text that spells a special token from being tokenized as that token."""

import re

from tokenizers import normalizers
from transformers import PreTrainedTokenizerBase

_SEPARATOR = "\ufdd0"
"""A Unicode noncharacter, reserved for internal use by programs."""


class SpecialTokenEscaper:
    """Inserts a separator into each special token in a text, and adds a normalizer that removes the separator.

    A tokenizer matches special tokens before it normalizes, so the model receives the original spelling as plain text.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, image_token: str = "") -> None:
        added_tokens = tokenizer.added_tokens_decoder.values()
        special_tokens = {token.content for token in added_tokens if token.special} | {image_token}
        alternatives = "|".join(re.escape(content) for content in special_tokens if content) or "(?!)"
        self._pattern = re.compile(f"(?={alternatives}).", re.DOTALL)
        # These tokens are matched after normalization, so they need a separator that the normalizer keeps.
        self._normalized_tokens = tuple(
            token.content for token in added_tokens if token.normalized and token.content in special_tokens
        )
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            existing_normalizers = [] if backend.normalizer is None else [backend.normalizer]
            backend.normalizer = normalizers.Sequence([normalizers.Replace(_SEPARATOR, ""), *existing_normalizers])

    def __call__(self, text: str) -> str:
        return self._pattern.sub(self._insert_separator, text.replace(_SEPARATOR, ""))

    def _insert_separator(self, match: re.Match[str]) -> str:
        return match[0] + (
            "\N{ZERO WIDTH SPACE}" if match.string.startswith(self._normalized_tokens, match.start()) else _SEPARATOR
        )
