"""The clipped surrogate objective of PPO and GRPO."""

import torch


def compute_clipped_surrogate(ratios: torch.Tensor, advantages: torch.Tensor, clip: float) -> torch.Tensor:
    """Return min(ratio * advantage, clamp(ratio, 1 - clip, 1 + clip) * advantage), elementwise."""
    return torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)
