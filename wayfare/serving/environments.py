"""Opens an environment server, and stores its rollouts as a run."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from wayfare.envs import BaseEnvironment, EnvConfig, open_environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.rewards import Reward
from wayfare.runs.config import RunConfig
from wayfare.runs.inputs import RunInputs
from wayfare.runs.run_directory import RESULT_FILE, RUN_VERSION, SOURCES_FILE, RunDirectory, RunSources
from wayfare.runs.runner import build_run_metadata
from wayfare.serving.env_service import EnvService
from wayfare.serving.server import Server, ServerConfig, open_listener
from wayfare.tasks import Record

_DEFAULT_SESSIONS = 512
_AGENT_NAME = "clients"
_DEVIATION = "These are rollouts that clients of `wayfare serve env` chose, not an evaluation of the split."


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServeEnvConfig(ServerConfig, EnvConfig):
    """Serve concurrent episodes to a reinforcement learning framework."""

    sensors: tuple[str, ...] | None = None
    """The observations in addition to the standard keys. Defaults to rgb and depth, and on graphs to none."""
    reward: Reward = dataclasses.field(default_factory=Reward)
    out: Path | None = None
    """A run directory, to which the record of each finished episode is appended. By default none is stored."""


@contextlib.contextmanager
def open_env_server(config: ServeEnvConfig) -> Iterator[Server]:
    """Bind the address and open the environment. Call `serve_forever` on the yielded server.

    Raises:
        InputError: The config or the data is invalid, or the address is unavailable or needs a token.
    """
    with open_listener(config) as listener, contextlib.ExitStack() as exit_stack:
        task = build_task(config)
        slot_count = config.max_sessions or _DEFAULT_SESSIONS
        env = exit_stack.enter_context(
            open_environment(task, build_dataset(config, task), slot_count, config.sensors, config)
        )
        store_record = None
        if config.out:
            run_config = RunConfig.from_env_config(config, agent=_AGENT_NAME, out=config.out)
            store_record = exit_stack.enter_context(_open_rollout_store(run_config, env))
        yield Server(EnvService(env, config.reward, store_record), listener, config)


@contextlib.contextmanager
def _open_rollout_store(config: RunConfig, env: BaseEnvironment) -> Iterator[Callable[[Record], None]]:
    """Yield a function that appends a record. Episodes repeat, so each stored id is suffixed with its index."""
    metadata = build_run_metadata(config, env, env.dataset)
    inputs = RunInputs(config, env.task, env.dataset)
    identity = metadata.identity | {"episodes": 0}  # No number of episodes is planned.
    sums: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    record_count = 0

    def count_record(record: Record) -> None:
        nonlocal record_count
        record_count += 1
        sums.update(record.metrics)
        counts.update(record.metrics.keys())

    def store_record(record: Record) -> None:
        record.episode = dataclasses.replace(record.episode, id=f"{record.episode.id}-{record_count}")
        directory.append_record(record)
        count_record(record)

    def write_result(has_metrics: bool) -> None:
        result = {
            "version": RUN_VERSION,
            "task": env.task.name,
            "split": config.split,
            "agent": _AGENT_NAME,
            "complete": True,
            "episodes": record_count,
            "metrics": {name: sums[name] / count for name, count in counts.items() if has_metrics},
            "privileges": identity["privileges"],
            "departures": [_DEVIATION, *metadata.protocol_deviations],
            "provenance": identity | {"versions": metadata.versions},
        }
        directory.write_json(RESULT_FILE, result)

    with RunDirectory(
        config.out, identity, inputs.fingerprint | metadata.fingerprint, inputs=inputs.paths
    ) as directory:
        directory.write_json(SOURCES_FILE, RunSources.from_dataset(config.data, env.dataset))
        for record in directory.resume_records():
            count_record(record)
        write_result(has_metrics=False)  # They would be stale while the server runs.
        try:
            yield store_record
        finally:
            write_result(has_metrics=True)
