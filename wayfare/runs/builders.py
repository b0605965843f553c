"""Builds the parts of a run from its config.

The functions dispatch on the config's class, so `collect`, `play` and `score` register their own agent, rollout or
summary. A worker gets those registrations when it imports the class.
"""

import dataclasses
import typing
from functools import singledispatch
from typing import Any

import msgspec

from wayfare.agents import BatchAgent, make_agent
from wayfare.agents.registry import check_agent_supports_task
from wayfare.checkpoints import Checkpoint
from wayfare.envs import BaseEnvironment, EnvConfig
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.corruption import Corruption
from wayfare.errors import InputError
from wayfare.models.perception.config import PerceptionConfig
from wayfare.runs.agent_options import expand_home, parse_agent_options
from wayfare.runs.config import RolloutConfig, RunConfig
from wayfare.runs.episode_filters import restrict_dataset, sample_episodes, select_episodes, shuffle_instructions
from wayfare.runs.rollout import Rollout
from wayfare.tasks import Dataset, Task
from wayfare.utils.versioning import Payload


def resolve_checkpoint[ConfigT: RolloutConfig](config: ConfigT) -> ConfigT:
    """Return a copy with unset fields filled from the checkpoint, and `checkpoint` pinned to one directory."""
    defaults: dict[str, object] = {"task": EnvConfig.task, "panorama": False, "waypoints": False}
    changes: dict[str, Any] = {}
    if config.checkpoint is not None:
        checkpoint = Checkpoint.find(config.checkpoint)
        changes["checkpoint"] = checkpoint.folder
        defaults["agent"] = checkpoint.agent
        defaults |= _read_checkpoint_defaults(checkpoint, config)
    changes |= {name: value for name, value in defaults.items() if getattr(config, name) is None}
    return dataclasses.replace(config, **changes)


def _read_checkpoint_defaults(checkpoint: Checkpoint, config: EnvConfig) -> dict[str, object]:
    """Return the checkpoint's values for the fields of `config` that are None, converted to the fields' types."""
    field_types = typing.get_type_hints(EnvConfig)
    defaults = {}
    for name, value in checkpoint.settings.items():
        if name not in field_types:
            raise InputError(f"{checkpoint.folder} was trained with the unknown setting `{name}`. Upgrade Wayfare.")
        if getattr(config, name) is None:
            try:
                defaults[name] = msgspec.convert(value, field_types[name], dec_hook=lambda cls, item: cls(item))
            except msgspec.ValidationError as error:
                raise InputError(
                    f"{checkpoint.folder}, setting `{name}`: {error}. Correct it, or pass that option explicitly."
                ) from None
    return defaults


@build_task.register
def _build_rollout_task(config: RolloutConfig) -> Task:
    """Return the task with the config's overrides applied."""
    return build_task.dispatch(EnvConfig)(resolve_checkpoint(config) if config.task is None else config)


@build_dataset.register
def _build_rollout_dataset(config: RolloutConfig, task: Task) -> Dataset:
    """Load the selected episodes, with sampling and instruction shuffling applied."""
    if config.sample is None and not (config.episodes or config.shuffle_instructions):
        return build_dataset.dispatch(EnvConfig)(config, task)
    if config.limit is not None and config.sample is not None:
        raise InputError(f"limit and sample are mutually exclusive, got {config.limit} and {config.sample}.")
    if config.limit is not None and config.limit < 1:
        raise InputError(f"limit must be >= 1, got {config.limit}.")
    dataset = build_dataset.dispatch(EnvConfig)(dataclasses.replace(config, limit=None), task)
    episodes = select_episodes(dataset.episodes, config.episodes) if config.episodes else dataset.episodes
    if config.sample is None:
        episodes = episodes[: config.limit]
    else:
        episodes = sample_episodes(episodes, config.sample, config.sample_seed or 0)
    if config.shuffle_instructions:
        episodes = shuffle_instructions(episodes, dataset.episodes, config.seed)
    return restrict_dataset(dataset, episodes)


@singledispatch
def create_agent(config: RolloutConfig) -> BatchAgent:
    """Create the agent. The caller closes it."""
    if config.agent_url or config.agent_python:
        from wayfare.runs.remote_agents import make_remote_agent

        return make_remote_agent(config)
    if config.agent is None:
        raise InputError("No agent was specified. Pass --agent or --checkpoint.")
    check_agent_supports_task(config.agent, build_task(config))
    options = {name: expand_home(value) for name, value in parse_agent_options(config.agent_options).items()}
    if config.checkpoint:
        options["checkpoint"] = config.checkpoint
    return make_agent(
        config.agent, options, seed=config.seed, perception=PerceptionConfig.extract_from(config), vlm=config.vlm
    )


@singledispatch
def create_rollout(config: RolloutConfig, env: BaseEnvironment, agent: BatchAgent) -> Rollout:
    """Create the rollout loop whose records are stored."""
    return Rollout(env, agent)


@singledispatch
def list_config_deviations(config: RolloutConfig, dataset: Dataset) -> list[str]:
    """Describe each way in which the config deviates from the published protocol."""
    deviations = []
    is_filtered = bool(config.limit or config.sample or config.episodes)
    if config.scenes or (is_filtered and len(dataset.episodes) < dataset.available):
        deviations.append(f"Only a subset was run: {len(dataset.episodes)} episodes.")
    if config.shuffle_instructions:
        deviations.append("Each episode had another route's instruction. This is a control, not the agent's score.")
    if config.corruption:
        deviations.append(f"Colour frames were corrupted by {Corruption.from_name(config.corruption)}.")
    return deviations


@singledispatch
def build_summary(config: RunConfig, result: Payload) -> Payload:
    """Return extra keys for `result.json`. The main process calls this at the end of each attempt.

    Args:
        config: The run's settings.
        result: The result so far, plus `successes`, the number of successful episodes.
    """
    return {}
