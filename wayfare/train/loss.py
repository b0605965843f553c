"""`Loss`: what a trainer returns for one micro-batch."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import torch

type Scalar = torch.Tensor | float
"""A Python number or a 0-dimensional tensor."""


class Loss(NamedTuple):
    """Sums over one micro-batch.

    The loop divides them by the sum of `count` over all micro-batches and ranks, so the gradient does not depend on how
    the batch is split.
    """

    total: torch.Tensor
    """The summed loss: a 0-dimensional tensor."""
    count: Scalar  # type: ignore[assignment]  # This documented field shadows `tuple.count`.
    """The number of terms in `total`, such as tokens, or the sum of their weights."""
    sums: Mapping[str, Scalar] = MappingProxyType({})
    """Other sums over the same terms, logged as `train/NAME`. Every call must return the same keys."""
