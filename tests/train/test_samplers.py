"""The trainers' samplers and frame cache."""

from collections import Counter

import numpy as np
import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

from wayfare.train.frame_cache import FrameCache
from wayfare.train.samplers import LengthBucketedSampler, MixtureSampler, get_batch_indices


@pytest.mark.parametrize("epoch", [0, 2])
def test_bucketed_epoch_contains_every_sample_in_batches_of_similar_length(epoch):
    lengths = np.random.default_rng(0).integers(10, 200, 1003)
    sampler = LengthBucketedSampler(lengths, 8, seed=(1,))
    batches = np.array([get_batch_indices(sampler, 126 * epoch + index, 8, range(8)) for index in range(126)])
    assert set(batches.ravel()) == set(range(1003))
    assert lengths[batches].max(1).mean() < 1.1 * lengths.mean()
    assert get_batch_indices(sampler, 126 * (epoch + 1), 8, range(8)) != batches[0].tolist()


def test_mixture_follows_weights_and_reshuffles_each_source_per_epoch():
    sampler = MixtureSampler([20, 5, 1], [200, 25, 3], seed=1)
    samples = [sampler[position] for position in range(260)]
    assert Counter(source for source, _ in samples) == {0: 200, 1: 50, 2: 10}
    assert sorted(index for source, index in samples if source == 0) == list(range(200))
    indices = [index for source, index in samples if source == 1]
    assert sorted(indices[:25]) == sorted(indices[25:]) and indices[:25] != indices[25:]


def test_frame_cache_rejects_values_over_budget_without_evicting():
    cache = FrameCache(capacity_gb=1)
    cache.put("a", 1, 600_000_000)
    assert not cache.is_full
    cache.put("a", 2, 400_000_000)
    cache.put("b", 3, 1)
    assert (cache.get("a"), cache.get("b"), cache.is_full) == (2, None, True)
    assert FrameCache(capacity_gb=0).is_full
