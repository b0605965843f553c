"""BLEU, ROUGE-L and CIDEr-D as pycocoevalcap defines them, fast enough to use as a reward."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from wayfare.speaker.metrics.tokenizer import tokenize_ptb

MAX_NGRAM_ORDER = 4

_BETA_SQUARED = 1.2**2
_LENGTH_PENALTY_SCALE = 2 * 6.0**2

type Ngram = tuple[str, ...]


class TokenizedSentence:
    """A text's words, and its n-grams counted by order."""

    def __init__(self, text: str) -> None:
        words = tokenize_ptb(text)
        self.words = words
        self.ngram_counts: list[Counter[Ngram]] = [
            Counter(zip(*(words[offset:] for offset in range(order)), strict=False))
            for order in range(1, MAX_NGRAM_ORDER + 1)
        ]


def count_bleu_matches(candidate: TokenizedSentence, references: Sequence[TokenizedSentence]) -> list[int]:
    """Return BLEU's additive statistics: length, closest reference length, then matches and n-gram counts by order."""
    length = len(candidate.words)
    closest_length = min(
        (len(reference.words) for reference in references),
        key=lambda reference_length: (abs(reference_length - length), reference_length),
    )
    matches = []
    for order, ngrams in enumerate(candidate.ngram_counts):
        max_reference_counts: dict[Ngram, int] = {}
        for counts in (reference.ngram_counts[order] for reference in references):
            for ngram in ngrams.keys() & counts.keys():
                if counts[ngram] > max_reference_counts.get(ngram, 0):
                    max_reference_counts[ngram] = counts[ngram]
        matches.append(sum(min(count, ngrams[ngram]) for ngram, count in max_reference_counts.items()))
    return [length, closest_length, *matches, *(max(length - order, 0) for order in range(MAX_NGRAM_ORDER))]


def compute_bleu(counts: np.ndarray) -> np.ndarray:
    """Convert statistics [..., 10], of one sentence or summed over a corpus, to BLEU-1 to BLEU-4: [..., 4]."""
    ratio = (counts[..., :1] + 1e-15) / (counts[..., 1:2] + 1e-9)
    precisions = (counts[..., 2 : 2 + MAX_NGRAM_ORDER] + 1e-15) / (counts[..., 2 + MAX_NGRAM_ORDER :] + 1e-9)
    return precisions.cumprod(-1) ** (1 / np.arange(1, MAX_NGRAM_ORDER + 1)) * np.exp(np.minimum(1 - 1 / ratio, 0))


def compute_rouge_l(candidate: TokenizedSentence, references: Sequence[TokenizedSentence]) -> float:
    """Return the F-score of the longest common subsequence, with precision and recall each at its best reference."""
    position_masks: dict[str, int] = {}
    for position, word in enumerate(candidate.words):
        position_masks[word] = position_masks.get(word, 0) | 1 << position
    precision = 0.0
    recall = 0.0
    for reference in references:
        # Bit-parallel LCS: a row of the dynamic-programming table is one integer, with a 0 where the length grows.
        full_mask = (1 << len(candidate.words)) - 1
        row = full_mask
        for word in reference.words:
            matched = row & position_masks.get(word, 0)
            row = ((row + matched) | (row - matched)) & full_mask
        lcs_length = len(candidate.words) - row.bit_count()
        if lcs_length:
            precision = max(precision, lcs_length / len(candidate.words))
            recall = max(recall, lcs_length / len(reference.words))
    return (1 + _BETA_SQUARED) * precision * recall / (recall + _BETA_SQUARED * precision) if precision else 0.0


class Cider:
    """CIDEr-D, with inverse document frequencies from `documents`. A document is all references of one route."""

    def __init__(self, documents: Iterable[Sequence[TokenizedSentence]]) -> None:
        document_frequencies: Counter[Ngram] = Counter()
        document_count = 0
        for document in documents:
            document_frequencies.update(
                set().union(*(ngrams for sentence in document for ngrams in sentence.ngram_counts))
            )
            document_count += 1
        self._max_idf = math.log(max(document_count, 1))
        self._idf = {
            ngram: self._max_idf - math.log(frequency)
            for ngram, frequency in document_frequencies.items()
            if frequency > 1
        }

    def _compute_tfidf_vectors(self, sentence: TokenizedSentence) -> list[tuple[dict[Ngram, float], float]]:
        get_idf = self._idf.get
        max_idf = self._max_idf
        vectors = [
            {ngram: count * get_idf(ngram, max_idf) for ngram, count in ngrams.items()}
            for ngrams in sentence.ngram_counts
        ]
        return [(vector, math.hypot(*vector.values())) for vector in vectors]

    def __call__(self, candidates: Sequence[TokenizedSentence], references: Sequence[TokenizedSentence]) -> list[float]:
        """Score candidates that describe the same route."""
        reference_vectors = [self._compute_tfidf_vectors(reference) for reference in references]
        scores = []
        for candidate in candidates:
            candidate_vectors = self._compute_tfidf_vectors(candidate)
            total = 0.0
            for reference, vectors in zip(references, reference_vectors, strict=True):
                # pycocoevalcap takes a sentence's length from its bigram count.
                length_difference = max(len(candidate.words), 1) - max(len(reference.words), 1)
                cosines = (
                    sum(
                        min(vector[ngram], reference_vector[ngram]) * reference_vector[ngram]
                        for ngram in vector.keys() & reference_vector.keys()
                    )
                    / (norm * reference_norm)
                    for (vector, norm), (reference_vector, reference_norm) in zip(
                        candidate_vectors, vectors, strict=True
                    )
                    if norm and reference_norm
                )
                total += sum(cosines) * math.exp(-(length_difference**2) / _LENGTH_PENALTY_SCALE)
            scores.append(10 * total / MAX_NGRAM_ORDER / len(references))
        return scores


def compute_exact_match_score(candidate: TokenizedSentence, references: Sequence[TokenizedSentence]) -> float:
    """Return METEOR's 2005 formula with exact word matches only. It is never reported as METEOR."""
    best_score = 0.0
    for reference in references:
        unmatched_positions: dict[str, list[int]] = {}
        for index, word in enumerate(reference.words):
            unmatched_positions.setdefault(word, []).append(index)
        match_count = 0
        chunk_count = 0
        next_position = -1
        for word in candidate.words:
            positions = unmatched_positions.get(word)
            if not positions:
                next_position = -1
                continue
            position = next_position if next_position in positions else positions[0]
            positions.remove(position)
            match_count += 1
            if position != next_position:
                chunk_count += 1
            next_position = position + 1
        if match_count:
            f_mean = match_count / (0.1 * len(candidate.words) + 0.9 * len(reference.words))
            best_score = max(best_score, f_mean * (1 - 0.5 * (chunk_count / match_count) ** 3))
    return best_score
