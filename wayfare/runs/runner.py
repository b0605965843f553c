"""Runs an agent's episodes in this process, without storing them. Each worker process does the same."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from wayfare.agents import BatchAgent
from wayfare.agents.base import SingleAgentAdapter, report_system_exit
from wayfare.agents.registry import adapt_instance
from wayfare.envs import BaseEnvironment, open_environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import EpisodeError
from wayfare.runs.builders import create_agent, create_rollout, list_config_deviations, resolve_checkpoint
from wayfare.runs.config import RolloutConfig
from wayfare.runs.episode_filters import get_route_key
from wayfare.runs.inputs import fingerprint_agent_source, fingerprint_features, fingerprint_scene
from wayfare.runs.provenance import (
    build_config_identity,
    build_environment_identity,
    get_library_versions,
    get_qualified_name,
    list_protocol_deviations,
    serialize_task,
    split_identity,
)
from wayfare.runs.rollout import derive_episode_seed
from wayfare.runs.statistics import summarize_metrics
from wayfare.sim.builders import get_habitat_versions
from wayfare.tasks import Dataset, Episode, Record, Task
from wayfare.tasks.legacy_scans import hash_episode_keys
from wayfare.utils.progress import ProgressBar
from wayfare.utils.versioning import Payload

type UsageCounts = dict[str, dict[str, float]]
"""Amounts that are summed over workers and attempts, in the categories `seconds`, `usage` and `oracle`."""


class RunMetadata(NamedTuple):
    """The run metadata that requires a loaded agent and open scenes."""

    identity: Payload
    """The settings that determine the results."""
    protocol_deviations: list[str]
    versions: dict[str, str]
    oracle: str | None
    fingerprint: dict[str, str]
    """Content hashes of the agent's code and models, and of the scenes."""


class RecordSource(Protocol):
    """Produces a run's records: one runner, a worker pool, or a prediction file."""

    def describe_run(self) -> RunMetadata: ...
    def run(self, episodes: Iterable[Episode]) -> Iterator[Record]: ...
    def get_usage_counts(self) -> UsageCounts: ...
    def close(self) -> None: ...


class EpisodeRunner:
    """An agent in its environment. Closing it leaves the agent open."""

    def __init__(self, config: RolloutConfig, task: Task, dataset: Dataset, agent: BatchAgent) -> None:
        self.config = config
        self.dataset = dataset
        self.agent = agent
        slots = min(agent.default_slots if config.slots is None else config.slots, len(dataset.episodes))
        slots = min(slots, agent.max_slots or slots)
        with contextlib.ExitStack() as exit_stack:
            self.env = exit_stack.enter_context(open_environment(task, dataset, slots, agent.sensors, config))
            self.rollout = create_rollout(config, self.env, agent)
            self._exit_stack = exit_stack.pop_all()
        self._initial_usage = dict(agent.usage())

    def describe_run(self) -> RunMetadata:
        """Return the run's metadata."""
        return build_run_metadata(self.config, self.env, self.dataset, self.agent)

    def run(self, episodes: Iterable[Episode]) -> Iterator[Record]:
        """Yield the episodes' records as they end."""
        return self.rollout.run((episode, derive_episode_seed(self.config.seed, episode)) for episode in episodes)

    def get_usage_counts(self) -> UsageCounts:
        """Return the time and usage since this runner was created. One agent may serve several runners in turn."""
        usage = {name: count - self._initial_usage.get(name, 0) for name, count in self.agent.usage().items()}
        oracle = self.env.dialog.oracle
        return {
            "seconds": dict(self.rollout.seconds),
            "usage": {**usage},
            "oracle": {**oracle.get_usage()} if oracle else {},
        }

    def close(self) -> None:
        """Release the environment."""
        self._exit_stack.close()


def build_run_metadata(
    config: RolloutConfig, env: BaseEnvironment, dataset: Dataset, agent: BatchAgent | None = None
) -> RunMetadata:
    """Describe a run. This opens every scene, so an invalid scene is reported before the first step.

    `agent` is None when the records come from a prediction file.
    """
    oracle = env.dialog.oracle
    scenes = {}
    fingerprint = fingerprint_agent_source(agent) if agent is not None and not inspect.isclass(config.agent) else {}
    with ProgressBar("Opening scenes", len(dataset.scene_paths), not config.quiet) as progress:
        for scene in dataset.scene_paths:
            scenes[scene] = env.get_scene_identity(scene)
            fingerprint |= fingerprint_scene(env, scene, config.stores_meshes)
            progress.advance()
    fingerprint |= fingerprint_features(dataset, next(iter(scenes.values())))
    identity = build_config_identity(config) | {
        "privileges": env.sensor_suite.privileges,
        "task": serialize_task(env.task),
        "habitat": get_habitat_versions(config).get("habitat-sim"),
        "oracle": oracle.get_identity() if oracle else None,
        "episodes": len(dataset.episodes),
        "episode_ids_hash": hash_episode_keys(dataset.episodes),
        "dataset_hash": dataset.digest,
        "navmeshes": scenes,
    }
    identity |= build_environment_identity(env)
    if agent is not None:
        agent_class = agent.agent_class if isinstance(agent, SingleAgentAdapter) else type(agent)
        identity["agent"] = identity["agent"] or get_qualified_name(agent_class)
        identity |= agent.identity()
    identity, model_fingerprint = split_identity(identity)
    return RunMetadata(
        identity,
        list_protocol_deviations(config, env, dataset, scenes) + list_config_deviations(config, dataset),
        get_library_versions() | get_habitat_versions(config),
        oracle.name if oracle else None,
        fingerprint | model_fingerprint,
    )


def sum_counts(parts: Iterable[UsageCounts]) -> UsageCounts:
    """Sum usage counts by category and name."""
    totals: UsageCounts = {}
    for counts in parts:
        for category, amounts in counts.items():
            sums = totals.setdefault(category, {})
            sums |= {name: sums.get(name, 0) + amount for name, amount in amounts.items()}
    return totals


def sort_by_scene(episodes: Iterable[Episode]) -> list[Episode]:
    """Order episodes so that few scenes are open at once."""
    return sorted(episodes, key=lambda episode: episode.scene)


def separate_instance[ConfigT: RolloutConfig](config: ConfigT, agent: object) -> tuple[ConfigT, object]:
    """Return the config and the caller's agent instance, which may have been given as `config.agent`."""
    if agent is None and not isinstance(config.agent, str | type | None):
        return dataclasses.replace(config, agent=None), config.agent
    return config, agent


def open_agent(config: RolloutConfig, instance: object) -> contextlib.AbstractContextManager[BatchAgent]:
    """Make the config's agent and close it afterwards, or else adapt the caller's `instance` and leave it open."""
    return contextlib.closing(create_agent(config)) if instance is None else adapt_instance(instance)


def roll_out(config: RolloutConfig, agent: object = None, dataset: Dataset | None = None) -> Iterator[Record]:
    """Run an agent without storing anything.

    Args:
        config: The agent, the task and the episodes.
        agent: An instance, plain or batched, to use in place of `config.agent`. It is started and left open.
        dataset: Episodes to use in place of the config's.

    Yields:
        Each episode's record, in order of completion.

    Raises:
        InputError: The config or the data is invalid.
        EpisodeError: An episode errored.
    """
    config, instance = separate_instance(config, agent)
    config = resolve_checkpoint(config)
    task = build_task(config)
    dataset = dataset or build_dataset(config, task)
    with report_system_exit(), contextlib.ExitStack() as exit_stack:
        batch_agent = exit_stack.enter_context(open_agent(config, instance))
        runner = exit_stack.enter_context(contextlib.closing(EpisodeRunner(config, task, dataset, batch_agent)))
        progress = exit_stack.enter_context(ProgressBar("Episodes", len(dataset.episodes), not config.quiet))
        for record in runner.run(sort_by_scene(dataset.episodes)):
            if record.status == "errored":
                raise EpisodeError(f"Episode {record.episode.key} errored: {record.error}")
            progress.advance(record.metrics)
            yield record


def measure(config: RolloutConfig, agent: object = None, dataset: Dataset | None = None) -> dict[str, float]:
    """Run an agent without storing anything, and average its metrics.

    Args:
        config: The agent, the task and the episodes.
        agent: An instance, plain or batched, to use in place of `config.agent`. It is started and left open.
        dataset: Episodes to use in place of the config's.

    Returns:
        The mean of each metric, by name.

    Raises:
        InputError: The config or the data is invalid.
        EpisodeError: An episode errored.
    """
    return summarize_metrics(
        [(get_route_key(record.episode), record.metrics) for record in roll_out(config, agent, dataset)]
    )[0]
