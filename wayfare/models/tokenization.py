"""Tokenizer fitting and token log-probabilities for training language models."""

from collections.abc import Iterable, Sequence

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

_PRETOKEN_PATTERN = r" ?\p{L}+|\p{N}|([^\s\p{L}\p{N}])\1*|\s"
"""Pre-tokenization units: a word with its leading space, one digit, a run of one symbol, or one whitespace."""


def fit_tokenizer(
    texts: Iterable[str], size: int, *, pad: str, end: str, special: Sequence[str] = ()
) -> PreTrainedTokenizerFast:
    """Return a lossless byte-level BPE tokenizer of at most `size` tokens, trained on `texts`.

    `pad` has id 0, `end` has id 1, and `special` follow.
    """
    backend = Tokenizer(models.BPE())
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(_PRETOKEN_PATTERN), "isolated"), byte_level]
    )
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[pad, end, *special],
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=pad, eos_token=end)


def compute_token_log_probs(
    hidden_states: torch.Tensor, head: torch.nn.Module, tokens: torch.Tensor, temperature: float = 1.0
) -> torch.Tensor:
    """Return float32 [N]: the log-probability of each of `tokens` [N], given the preceding state [N, hidden_size].

    Pass only the states of target tokens, because the logits are [N, vocabulary size].
    """
    return -torch.nn.functional.cross_entropy(head(hidden_states).float() / temperature, tokens, reduction="none")
