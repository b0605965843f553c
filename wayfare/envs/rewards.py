"""Rewards for reinforcement learning."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from wayfare.errors import InputError
from wayfare.plugins import import_object
from wayfare.sim.jit import kernel

RewardFunction = Callable[[Mapping[str, np.ndarray]], np.ndarray]
"""Maps an environment's `status` to one reward per slot."""


@dataclass(frozen=True, kw_only=True)
class Reward:
    """habitat-baselines' navigation reward.

    Args:
        progress: The weight of the reduction in geodesic distance to the goal, in meters.
        success: The bonus for stopping at the goal.
        step: The reward of every step, usually negative.
        collision: The reward of a step that collides.
    """

    progress: float = 1.0
    success: float = 2.5
    step: float = -0.01
    collision: float = 0.0

    def __call__(self, status: Mapping[str, np.ndarray]) -> np.ndarray:
        rewards = np.empty(len(status["progress"]))
        weights = float(self.progress), float(self.success), float(self.step), float(self.collision)
        _compute_rewards(status["progress"], status["success"], status["collided"], *weights, rewards)
        return rewards


class CustomReward:
    """A user's `RewardFunction`, which gets a copy of `status` and whose result is validated.

    Args:
        reference: The function, as `module:name` or `file.py:name`.

    Raises:
        InputError: It cannot be imported or is not a function. A call raises this for an invalid result.
    """

    def __init__(self, reference: str) -> None:
        self._reference = reference
        self.function: RewardFunction = import_object(reference, "reward_function", ["the weights under `reward`"])
        if not callable(self.function) or isinstance(self.function, type):
            raise InputError(f"reward_function {reference} must be a function of `status`, got {self.function!r:.80}.")

    def __call__(self, status: Mapping[str, np.ndarray]) -> np.ndarray:
        rewards = np.asarray(self.function({name: column.copy() for name, column in status.items()}))
        slot_count = len(status["running"])
        if rewards.shape != (slot_count,) or rewards.dtype.kind not in "biuf" or not np.isfinite(rewards).all():
            raise InputError(
                f"reward_function {self._reference} must return {slot_count} finite numbers, one per slot, "
                f"got {rewards.tolist()!r:.80}."
            )
        return rewards


@kernel
def _compute_rewards(
    distance_gains: np.ndarray,
    succeeded: np.ndarray,
    collided: np.ndarray,
    progress: float,
    success: float,
    step: float,
    collision: float,
    rewards: np.ndarray,
) -> None:
    for slot in range(len(rewards)):
        rewards[slot] = progress * distance_gains[slot] + success * succeeded[slot] + step + collision * collided[slot]
