"""Scores instructions against references and against their routes, with 95% intervals over routes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from wayfare.errors import WayfareError
from wayfare.runs.statistics import compute_confidence_interval
from wayfare.speaker.metrics.meteor_spice import Meteor, compute_spice
from wayfare.speaker.metrics.ngram import Cider, TokenizedSentence, compute_bleu, compute_rouge_l, count_bleu_matches
from wayfare.speaker.metrics.turn_accuracy import align_turns, extract_route_turns, extract_turn_words

_BOOTSTRAP_SAMPLES = 1000


@dataclass
class InstructionScores:
    """Metrics as fractions. A metric that could not be computed appears only in `unavailable`, with the reason."""

    metrics: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float] | None] = field(default_factory=dict)
    unavailable: dict[str, str] = field(default_factory=dict)

    def add_mean_metric(
        self, name: str, values: Sequence[float], route_indices: Sequence[int], is_rate: bool = True
    ) -> None:
        """Add the mean of `values`. Its confidence interval is clustered by `route_indices`."""
        self.metrics[name] = float(np.mean(values))
        self.intervals[name] = compute_confidence_interval(values, route_indices, is_rate)

    def add_caption_metrics(
        self, predictions: Sequence[str], references: Sequence[Sequence[str]], java: bool = True
    ) -> None:
        """Add COCO's caption metrics for one prediction per route. Without `java`, METEOR and SPICE are skipped."""
        candidates = [TokenizedSentence(text) for text in predictions]
        reference_sentences = [[TokenizedSentence(text) for text in texts] for texts in references]
        pairs = list(zip(candidates, reference_sentences, strict=True))
        route_indices = range(len(candidates))
        self._add_bleu(np.array([count_bleu_matches(*pair) for pair in pairs]))
        self.add_mean_metric("rouge_l", [compute_rouge_l(*pair) for pair in pairs], route_indices)
        if len(candidates) > 1:
            cider = Cider(reference_sentences)
            self.add_mean_metric(
                "cider",
                [cider([candidate], route_references)[0] for candidate, route_references in pairs],
                route_indices,
                is_rate=False,
            )
        else:
            self.unavailable["cider"] = "CIDEr needs at least 2 routes to compute document frequencies."
        for name in ("meteor", "spice"):
            try:
                if not java:
                    raise WayfareError("Java metrics are disabled.")
                if name == "meteor":
                    self.metrics[name] = Meteor()(candidates, reference_sentences)[0]
                    self.intervals[name] = None
                else:
                    self.add_mean_metric(name, compute_spice(candidates, reference_sentences), route_indices)
            except WayfareError as error:
                self.unavailable[name] = str(error)

    def _add_bleu(self, counts: np.ndarray) -> None:
        """Add BLEU-1 and BLEU-4. BLEU is not a mean, so its interval comes from a bootstrap over routes."""
        rng = np.random.default_rng(0)
        route_count = len(counts)
        resampled = compute_bleu(
            np.array([counts[rng.integers(route_count, size=route_count)].sum(0) for _ in range(_BOOTSTRAP_SAMPLES)])
        )
        for order in (1, 4):
            low, high = np.percentile(resampled[:, order - 1], (2.5, 97.5)).tolist()
            self.metrics[f"bleu_{order}"] = float(compute_bleu(counts.sum(0))[order - 1])
            self.intervals[f"bleu_{order}"] = (low, high) if route_count > 1 else None

    def add_turn_accuracy(
        self, name: str, texts: Sequence[Sequence[str]], poses_by_route: Sequence[np.ndarray]
    ) -> None:
        """Add turn-word accuracy, correct / (correct + errors), from each route's texts and poses."""
        outcomes = []
        route_indices = []
        for route_index, (route_texts, poses) in enumerate(zip(texts, poses_by_route, strict=True)):
            turns = extract_route_turns(poses)
            for correct_count, error_count in (align_turns(extract_turn_words(text), turns) for text in route_texts):
                outcomes += [1.0] * correct_count + [0.0] * error_count
                route_indices += [route_index] * (correct_count + error_count)
        if outcomes:
            self.add_mean_metric(name, outcomes, route_indices)
        else:
            self.unavailable[name] = "No route has a turn, and no instruction mentions one."
