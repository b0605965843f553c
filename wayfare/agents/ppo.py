"""The `ppo` agent, which runs a policy trained by PPO."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wayfare.envs.types import Observations
from wayfare.errors import InputError
from wayfare.plugins import require_extra
from wayfare.tasks import Task
from wayfare.utils.versioning import Migrations, get_current_version, read_versioned

with require_extra("models"):
    import torch

    from wayfare.agents.policy import PolicyAgent, load_weights
    from wayfare.models.ppo.actor_critic import (
        NUM_CATEGORIES,
        OBJECT_GOAL,
        ActorCritic,
        ActorCriticConfig,
        PolicyInterface,
    )

POLICY_CONFIG_FILE = "policy.json"
# Version 0 had the same keys, except for `version`.
_MIGRATIONS: Migrations = {0: dict}


@dataclass(frozen=True)
class PpoCheckpointConfig:
    """The content of `policy.json`."""

    config: ActorCriticConfig
    interface: PolicyInterface
    version: int = get_current_version(_MIGRATIONS)


class PpoAgent(PolicyAgent[ActorCritic]):
    """Samples actions from an actor-critic policy, as in training and in habitat-baselines.

    Args:
        checkpoint: A checkpoint directory.
        policy: A policy in memory, used if `checkpoint` is None.
        sample: If False, take the argmax action, with which a policy can loop indefinitely.
    """

    def __init__(self, checkpoint: Path | None = None, policy: ActorCritic | None = None, sample: bool = True) -> None:
        if checkpoint:
            checkpoint = Path(checkpoint).expanduser()
            checkpoint_config = read_versioned(checkpoint / POLICY_CONFIG_FILE, PpoCheckpointConfig, _MIGRATIONS)
            policy = ActorCritic(checkpoint_config.config, checkpoint_config.interface)
            load_weights(policy, checkpoint)
        if not isinstance(policy, ActorCritic):
            raise InputError("The ppo agent has no weights of its own. Train it, and give --checkpoint.")
        super().__init__(policy, sample)
        self.sensors = policy.config.sensors

    def start(self, task: Task) -> None:
        trained_interface = self.policy.interface
        task_interface = PolicyInterface.from_task(task, tuple(self.sensors))
        if trained_interface != task_interface:
            raise InputError(
                f"The policy was trained with {trained_interface}, not {task_interface}. Omit --task and --resolution."
            )

    def step(
        self, slots: np.ndarray, observations: Observations, previous_actions: torch.Tensor, states: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        # On CUDA, an index outside the embedding table would disable the device for every slot.
        if self.policy.interface.goal == OBJECT_GOAL:
            categories = observations[OBJECT_GOAL]
            if not 0 <= categories.min() <= categories.max() < NUM_CATEGORIES:
                raise InputError(f"`objectgoal` must be in [0, {NUM_CATEGORIES - 1}], got {categories.tolist()}.")
        inputs = {key: torch.as_tensor(observations[key], device=self.device)[None] for key in self.policy.keys}
        logits, _, states = self.policy(inputs, previous_actions[None], states)
        return logits[0], states
