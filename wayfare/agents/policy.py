"""The base of agents that run a recurrent torch policy."""

import random
from abc import abstractmethod
from pathlib import Path
from typing import cast

import numpy as np
import safetensors.torch
import torch

from wayfare.actions import STOP
from wayfare.agents.base import BatchAgent
from wayfare.envs.types import Observations
from wayfare.errors import InputError

WEIGHTS_FILE = "model.safetensors"


def load_weights(policy: torch.nn.Module, checkpoint: Path) -> None:
    """Load `model.safetensors` from a checkpoint directory into `policy`, or raise `InputError`."""
    path = Path(checkpoint) / WEIGHTS_FILE
    try:
        safetensors.torch.load_model(policy, path)
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} does not hold this policy's weights ({error!s:.300}). Specify a complete checkpoint of this agent."
        ) from None


class PolicyAgent[PolicyT: torch.nn.Module](BatchAgent):
    """Stores each slot's recurrent state and previous action, and selects actions from the policy's logits.

    Args:
        policy: A module with a `state_size` attribute. It is moved to the GPU if the frames are rendered there.
        sample: Whether to sample actions with the episode's seed. Otherwise the argmax is taken.
    """

    action_space_types = ("continuous",)
    is_act_atomic = True
    """If `act` raises, no slot's state has changed, so a server can retry each slot alone."""

    def __init__(self, policy: PolicyT, sample: bool = False) -> None:
        self.policy = policy
        self._sample = sample
        self._states = torch.zeros(0, cast(int, policy.state_size))
        self._previous_actions: dict[int, int] = {}
        self._generators: dict[int, random.Random] = {}

    @abstractmethod
    def step(
        self, slots: np.ndarray, observations: Observations, previous_actions: torch.Tensor, states: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Run the policy for one step.

        Args:
            slots: int [N], the active slots.
            observations: Their batched observations.
            previous_actions: int64 [N]. It is STOP at the start of an episode.
            states: [N, state_size]. It is zero at the start of an episode.

        Returns:
            The logits [N, actions] by action id, and the next states [N, state_size].
        """

    @property
    def device(self) -> torch.device:
        """The device of the policy's parameters."""
        return next(self.policy.parameters()).device

    def reset(self, slot: int, seed: int) -> None:
        if slot >= len(self._states):
            self._states = torch.nn.functional.pad(self._states, (0, 0, 0, slot + 1))
        self._states[slot] = 0
        self._previous_actions[slot] = STOP
        self._generators[slot] = random.Random(seed)

    def on_action_overridden(self, slot: int, action: int) -> None:
        self._previous_actions[slot] = action

    @torch.no_grad()
    def act(self, slots: np.ndarray, observations: Observations) -> np.ndarray:
        frames = next((value for value in observations.values() if isinstance(value, torch.Tensor)), None)
        if frames is not None and frames.is_cuda and not next(self.policy.parameters()).is_cuda:
            self.policy.to(frames.device)
        device = self.device
        slot_list = slots.tolist()
        self._states = self._states.to(device)
        rows = torch.as_tensor(slots, device=device)
        previous_actions = torch.tensor([self._previous_actions[slot] for slot in slot_list], device=device)
        logits, states = self.step(slots, observations, previous_actions, self._states[rows])
        probs = logits.float().softmax(1).cpu().numpy()
        if not np.isfinite(probs).all():
            raise InputError("The policy's output is not finite. Use a checkpoint from before its training diverged.")
        self._states[rows] = states.float()
        if self._sample:
            samples = np.array([self._generators[slot].random() for slot in slot_list])
            actions = (probs.cumsum(1)[:, :-1] <= samples[:, None]).sum(1)
        else:
            actions = probs.argmax(1)
        self._previous_actions.update(zip(slot_list, actions.tolist(), strict=True))
        return actions
