"""Means with 95% confidence intervals, clustered by route because a route's episodes are correlated."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wayfare.tasks.metrics import RATE_METRICS

_Z_95 = 1.959964


def compute_confidence_interval(
    values: Sequence[float], clusters: Sequence[int], is_rate: bool
) -> tuple[float, float] | None:
    """Return a cluster-robust 95% confidence interval for the mean, or None if one cluster leaves the variance unknown.

    Binary outcomes use the Wilson interval at their effective sample size, which stays wide when all are equal.
    """
    from scipy.special import stdtrit  # Slow to import, and needed only when a run ends.

    mean = float(np.mean(values))
    cluster_indices = np.unique(clusters, return_inverse=True)[1]
    cluster_count = int(cluster_indices.max()) + 1
    variance = float(np.square(np.bincount(cluster_indices, np.subtract(values, mean))).sum()) / len(values) ** 2
    if is_rate and set(values) <= {0, 1}:
        effective_size = min(mean * (1 - mean) / variance, len(values)) if variance > 1e-15 else cluster_count
        shrinkage = _Z_95**2 / effective_size
        center = mean + shrinkage / 2
        half_width = math.sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4)
        low = (center - half_width) / (1 + shrinkage)
        high = (center + half_width) / (1 + shrinkage)
        return max(min(low, mean), 0.0), min(max(high, mean), 1.0)
    if cluster_count < 2:
        return None
    half_width = float(stdtrit(cluster_count - 1, 0.975)) * math.sqrt(variance * cluster_count / (cluster_count - 1))
    low = max(mean - half_width, 0.0) if min(values) >= 0 else mean - half_width
    return low, min(mean + half_width, 1.0) if is_rate else mean + half_width


def summarize_metrics(
    rows: Sequence[tuple[Hashable, Mapping[str, float]]],
) -> tuple[dict[str, float], dict[str, tuple[float, float] | None]]:
    """Return means and intervals, from each episode's cluster and metrics. A metric is averaged where it is defined."""
    cluster_indices: dict[Hashable, int] = {}
    values = defaultdict(list)
    clusters = defaultdict(list)
    for cluster, metrics in rows:
        for name, value in metrics.items():
            values[name].append(value)
            clusters[name].append(cluster_indices.setdefault(cluster, len(cluster_indices)))
    means = {name: math.fsum(samples) / len(samples) for name, samples in values.items()}
    return means, {
        name: compute_confidence_interval(samples, clusters[name], name in RATE_METRICS)
        for name, samples in values.items()
    }


class PairedDifference(NamedTuple):
    """One metric in runs A and B, over the episodes for which both have it. `change` is B minus A."""

    a: float
    b: float
    change: float
    interval: tuple[float, float] | None

    @property
    def is_significant(self) -> bool:
        """Whether the 95% confidence interval excludes zero."""
        return self.interval is not None and (self.interval[0] > 0 or self.interval[1] < 0)


def compute_paired_differences(
    rows: Sequence[tuple[Hashable, Mapping[str, float], Mapping[str, float]]],
) -> dict[str, PairedDifference]:
    """Return each metric's paired difference, from each episode's cluster and its metrics in runs A and B."""
    cluster_indices: dict[Hashable, int] = {}
    pairs = defaultdict(list)
    for cluster, a, b in rows:
        cluster_index = cluster_indices.setdefault(cluster, len(cluster_indices))
        for name, value in a.items():
            if name in b:
                pairs[name].append((value, b[name], cluster_index))
    return {name: _compute_difference(name, *np.transpose(samples)) for name, samples in pairs.items()}


def _compute_difference(name: str, a: np.ndarray, b: np.ndarray, clusters: np.ndarray) -> PairedDifference:
    changes = b - a
    mean = statistics.fmean(b - a)
    is_binary = name in ("sr", "os", "os_success_radius", "rgs")
    if is_binary:
        # One pseudo-observation in each direction keeps the interval wide when few outcomes differ.
        changes = np.r_[changes, 1, -1]
        clusters = np.r_[clusters, -1, -2]
    # Center the changes, because the interval of non-negative values is clipped at 0.
    center = float(changes.mean())
    bounds = compute_confidence_interval((changes - center).tolist(), clusters.tolist(), is_rate=False)
    if bounds:
        limit = 1 if name in RATE_METRICS else np.inf
        bounds = max(min(bounds[0] + center, mean), -limit), min(max(bounds[1] + center, mean), limit)
    return PairedDifference(statistics.fmean(a), statistics.fmean(b), mean, bounds)
