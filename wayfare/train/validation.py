"""Periodic validation of an agent on held-out episodes."""

import dataclasses
from dataclasses import dataclass

import torch

from wayfare.agents import BatchAgent
from wayfare.envs import EnvConfig
from wayfare.envs.builders import build_dataset, build_task
from wayfare.runs import RolloutConfig, measure
from wayfare.train.config import check_minimum
from wayfare.train.inputs import fingerprint_dataset
from wayfare.utils.fingerprints import Fingerprint
from wayfare.utils.versioning import Payload

_INTERFACE_FIELDS = ("task", "resolution", "hfov", "agent_height", "agent_radius", "panorama", "waypoints")


def get_task_settings(env: EnvConfig) -> Payload:
    """Return the fields that define the model's observations and actions, for `Trainer.settings`.

    Fields that change only the difficulty, such as `max_steps` and `sliding`, are omitted, so evaluation uses the
    benchmark's values.
    """
    values = {name: getattr(env, name) for name in _INTERFACE_FIELDS}
    if not isinstance(env.task, str):
        del values["task"]
    return {name: value for name, value in values.items() if value}


@dataclass(frozen=True, kw_only=True)
class ValidationConfig:
    """Periodic validation."""

    split: str = "val_seen"
    episodes: int = 200
    """The number of episodes, sampled from all scenes of the split. 0 disables validation."""
    max_steps: int | None = None
    """A step limit lower than the task's, to save time."""

    def __post_init__(self) -> None:
        check_minimum(0, self, "episodes", block="validation.")
        check_minimum(1, self, "max_steps", block="validation.")


class Validator:
    """Evaluates on a fixed set of episodes. The constructor loads them, so a missing split fails before training."""

    def __init__(self, config: ValidationConfig, env: EnvConfig, device: torch.device) -> None:
        full_split_config = dataclasses.replace(
            env, scenes=(), limit=None, episode_file=None, ground_truth_file=None, sliding=None, device=str(device)
        )
        self._rollout_config = RolloutConfig.from_env_config(
            full_split_config,
            split=config.split,
            sample=config.episodes or None,
            max_steps=config.max_steps,
            quiet=True,
        )
        self._dataset = (
            build_dataset(self._rollout_config, build_task(self._rollout_config)) if config.episodes else None
        )

    def fingerprint_inputs(self) -> Fingerprint:
        """Hash the episodes and their scenes."""
        return fingerprint_dataset("validation", self._dataset) if self._dataset else {}

    def evaluate_agent(self, agent: BatchAgent) -> dict[str, float]:
        """Return the means of the metrics over all episodes.

        Raises:
            EpisodeError: If any episode errored. The mean of the others is not a score.
        """
        return measure(self._rollout_config, agent, self._dataset) if self._dataset else {}
