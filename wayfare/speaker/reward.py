"""VT-GRPO's reward: a weighted sum of text metrics against all of a route's references."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from wayfare.errors import InputError
from wayfare.speaker.metrics.meteor_spice import Meteor
from wayfare.speaker.metrics.ngram import (
    Cider,
    TokenizedSentence,
    compute_bleu,
    compute_exact_match_score,
    compute_rouge_l,
    count_bleu_matches,
)


@dataclass(frozen=True, kw_only=True)
class TextRewardConfig:
    """The weight of each metric. The defaults are the paper's."""

    bleu_1: float = 0.25
    bleu_4: float = 0.25
    meteor: float = 0.25
    """A nonzero weight requires Java and the `speaker` extra."""
    exact_match: float = 0.0
    """METEOR's formula with exact word matches only, which VTInstructor uses when Java is unavailable."""
    rouge_l: float = 0.2
    cider: float = 0.05

    def __post_init__(self) -> None:
        for name, weight in vars(self).items():
            if not 0 <= weight < math.inf:
                raise InputError(f"reward.{name} must be finite and >= 0, got {weight}.")
        if not any(vars(self).values()):
            raise InputError("At least one weight in `reward` must be > 0, got all 0.")


class TextReward:
    """The weighted text reward. `corpus` holds every training route's references, for CIDEr's document frequencies."""

    def __init__(self, config: TextRewardConfig, corpus: Iterable[Sequence[str]]) -> None:
        self._weights = config
        self._meteor = Meteor() if config.meteor else None
        self._cider = Cider([TokenizedSentence(text) for text in references] for references in corpus)

    def __call__(self, texts: Sequence[str], references: Sequence[str]) -> np.ndarray:
        """Return the reward of each candidate text for one route."""
        candidates = [TokenizedSentence(text) for text in texts]
        reference_sentences = [TokenizedSentence(text) for text in references]
        weights = self._weights
        rewards = compute_bleu(
            np.array([count_bleu_matches(candidate, reference_sentences) for candidate in candidates])
        ) @ (
            weights.bleu_1,
            0,
            0,
            weights.bleu_4,
        )
        rewards += weights.cider * np.array(self._cider(candidates, reference_sentences))
        for weight, metric in ((weights.rouge_l, compute_rouge_l), (weights.exact_match, compute_exact_match_score)):
            if weight:
                rewards += [weight * metric(candidate, reference_sentences) for candidate in candidates]
        if self._meteor:
            rewards += weights.meteor * np.array(self._meteor(candidates, [reference_sentences] * len(candidates))[1])
        return rewards
