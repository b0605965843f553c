"""GRPO's advantages and loss, against values worked out by hand."""

import math

import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

import torch

from wayfare.train.algorithms.grpo import (
    GrpoConfig,
    compute_group_advantages,
    compute_masked_means,
    compute_token_losses,
)


def test_advantages_are_centered_clamped_and_zero_for_ties():
    rewards = torch.tensor([[1.0, 2, 3], [5, 5, 5], [0, 0, 30], [1, 1, 1.001]])
    assert compute_group_advantages(rewards, GrpoConfig()).tolist() == [[-1, 0, 1], [0, 0, 0], [-3, -3, 3], [0, 0, 0]]
    assert compute_group_advantages(rewards[:2] * 7, GrpoConfig(normalize_advantages=True)).tolist() == [
        [-1, 0, 1],
        [0, 0, 0],
    ]


def test_token_gradient_vanishes_beyond_clip_range():
    ratios = torch.tensor([[1.0, 1.5, 0.5]] * 2)
    log_probs = (0.1 * ratios).log().requires_grad_()
    losses, _ = compute_token_losses(
        log_probs, torch.tensor([2.0, -2.0]), GrpoConfig(), torch.full((2, 3), math.log(0.1))
    )
    torch.testing.assert_close(losses, torch.tensor([[-2, -2.4, -1], [2, 3, 1.6]]))
    losses.sum().backward()
    torch.testing.assert_close(log_probs.grad, torch.tensor([[-2.0, 0, -1], [2, 3, 0]]))


def test_kl_estimator_is_unbiased_and_padding_is_masked():
    policy_probs = torch.tensor([[0.7, 0.2, 0.1]])
    reference_probs = torch.tensor([[0.3, 0.3, 0.4]])
    losses, kl_estimates = compute_token_losses(
        policy_probs.log(), torch.zeros(1), GrpoConfig(kl_coef=0.5), reference=reference_probs.log()
    )
    torch.testing.assert_close(
        (policy_probs * kl_estimates).sum(), (policy_probs * (policy_probs / reference_probs).log()).sum()
    )
    torch.testing.assert_close(losses, kl_estimates / 2)
    token_mask = torch.tensor([[True, True, False], [False] * 3])
    assert compute_masked_means(torch.tensor([[1, 3, math.nan]] * 2), token_mask).tolist() == [2, 0]
