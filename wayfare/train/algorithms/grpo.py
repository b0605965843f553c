"""GRPO: advantages are relative to a group of samples for the same prompt, so no critic is needed."""

from dataclasses import dataclass

import torch

from wayfare.errors import InputError
from wayfare.train.algorithms.clipping import compute_clipped_surrogate
from wayfare.train.config import check_minimum
from wayfare.utils.renamed_keys import RejectsRenamedKeys

_MAX_LOG_RATIO = 10.0
"""The KL estimator is exponential in the log ratio. Without this bound, one improbable token dominates an update."""


@dataclass(frozen=True, kw_only=True)
class GrpoConfig(RejectsRenamedKeys):
    """The group size and the loss of GRPO."""

    group_size: int = 8
    """Samples per episode or route."""
    normalize_advantages: bool = False
    """Divide a group's advantages by the standard deviation of its rewards."""
    least_deviation: float = 1e-3
    """A group whose reward standard deviation is at most this has zero advantages."""
    most_advantage: float = 3.0
    """Advantages are clamped to this magnitude."""
    clip: float = 0.2
    """The clip range of the probability ratio between the current and the sampling policy."""
    kl_coef: float = 0.04
    """The weight of the KL divergence from the initial model."""

    def __post_init__(self) -> None:
        check_minimum(2, self, "group_size", block="grpo.")
        if not 0 < self.clip < 1:
            raise InputError(f"grpo.clip must be in (0, 1), got {self.clip}.")
        if not self.most_advantage > 0:
            raise InputError(f"grpo.most_advantage must be > 0, got {self.most_advantage}.")
        check_minimum(0, self, "kl_coef", "least_deviation", block="grpo.")


def compute_group_advantages(rewards: torch.Tensor, config: GrpoConfig) -> torch.Tensor:
    """Return each sample's reward minus its group's mean. `rewards` and the result are [groups, samples]."""
    centered_rewards = rewards - rewards.mean(-1, keepdim=True)
    reward_stds = rewards.std(-1, keepdim=True)
    if config.normalize_advantages:
        centered_rewards = centered_rewards / reward_stds
    return centered_rewards.clamp(-config.most_advantage, config.most_advantage).where(
        reward_stds > config.least_deviation, 0
    )


def compute_token_losses(
    log_probs: torch.Tensor,
    advantages: torch.Tensor,
    config: GrpoConfig,
    sampled: torch.Tensor | None = None,
    reference: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each token's loss and its estimate of the KL divergence from the reference model: [samples, tokens] each.

    Args:
        log_probs: [samples, tokens], under the current policy.
        advantages: [samples].
        config: The clip range and the KL coefficient.
        sampled: Log-probabilities under the sampling policy. None if that is the current policy.
        reference: Log-probabilities under the reference model. With None, the KL term is zero.
    """
    ratios = (log_probs - (log_probs if sampled is None else sampled).detach()).exp()
    surrogates = compute_clipped_surrogate(ratios, advantages[:, None], config.clip)
    if reference is None:
        return -surrogates, torch.zeros_like(surrogates)
    log_ratios = (reference.detach() - log_probs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    kl_estimates = log_ratios.expm1() - log_ratios
    return config.kl_coef * kl_estimates - surrogates, kl_estimates.detach()


def compute_masked_means(values: torch.Tensor, token_mask: torch.Tensor) -> torch.Tensor:
    """Return the mean of `values` [samples, tokens] over the tokens where `token_mask` is true: [samples]."""
    return values.where(token_mask, 0).sum(-1) / token_mask.sum(-1).clamp(min=1)
