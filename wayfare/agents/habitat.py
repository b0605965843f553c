"""Adapts agents written for habitat-lab, where the `instruction` observation is a dict and not a string."""

from collections.abc import Callable

import numpy as np

from wayfare.agents.base import AgentOutput, SingleAgent, SingleAgentAdapter
from wayfare.envs.habitat_lab import HabitatInstruction
from wayfare.envs.types import Observations


class HabitatAgentAdapter(SingleAgentAdapter):
    """Converts `instruction` to the type that a single-episode agent expects.

    A subclass of `habitat.Agent` receives a dict, and any other class with `sensors` receives a string. The remaining
    classes are ambiguous, so they receive an `HabitatInstruction`, which supports both interfaces.
    """

    def __init__(self, create_agent: Callable[[], SingleAgent], seed: int = 0) -> None:
        super().__init__(create_agent, seed)
        agent = self._agents[0]
        # Compare names, to avoid the cost of importing habitat-lab.
        is_subclass = any(
            base.__name__ == "Agent" and base.__module__.partition(".")[0] == "habitat" for base in type(agent).__mro__
        )
        self._convert_instruction = (
            dict if is_subclass else None if hasattr(agent, "sensors") else HabitatInstruction.from_dict
        )
        if self._convert_instruction:
            self.sensors = (*self.sensors, "heading", "instruction_tokens", "trajectory_id")

    def act(self, slots: np.ndarray, observations: Observations) -> list[AgentOutput]:
        if self._convert_instruction:
            observations = dict(observations)
            rows = zip(*map(observations.pop, ("instruction", "instruction_tokens", "trajectory_id")), strict=True)
            observations["instruction"] = [
                self._convert_instruction({"text": text, "tokens": tokens, "trajectory_id": trajectory_id})
                for text, tokens, trajectory_id in rows
            ]
        return super().act(slots, observations)
