"""Loads an agent with no dataset, to serve it or to call it in this process."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import orjson

from wayfare.actions import Action, Chunk, Decision
from wayfare.agents.base import BatchAgent
from wayfare.agents.remote.wire import decode_output
from wayfare.envs.builders import build_task
from wayfare.errors import InputError
from wayfare.runs.builders import create_agent, resolve_checkpoint
from wayfare.runs.config import RolloutConfig
from wayfare.runs.inputs import fingerprint_agent
from wayfare.runs.provenance import build_config_identity, split_identity
from wayfare.serving.agent_service import AgentService
from wayfare.serving.messages import convert_request
from wayfare.serving.server import Server, ServerConfig, open_listener
from wayfare.serving.service import Call, Reply
from wayfare.tasks import Task
from wayfare.utils.versioning import Payload

_BATCHED_SESSIONS = 64
_SEQUENTIAL_SESSIONS = 8


@dataclass(frozen=True, kw_only=True)
class RobotAgentConfig(RolloutConfig):
    """An agent, and the task overrides that a robot needs."""

    step: float | None = None
    """The length of a forward step, in meters."""
    turn: float | None = None
    """The angle of a turn, in degrees."""
    tilt: float | None = None
    """The angle of a look action, in degrees."""


@build_task.register
def _build_robot_task(config: RobotAgentConfig) -> Task:
    body = {name: value for name in ("step", "turn", "tilt") if (value := getattr(config, name)) is not None}
    return build_task.dispatch(RolloutConfig)(config).with_body(**body)


@dataclass(frozen=True, kw_only=True)
class ServeAgentConfig(ServerConfig, RobotAgentConfig):
    """Serve an agent to robots and evaluators."""


@contextlib.contextmanager
def _open_agent(config: RobotAgentConfig) -> Iterator[tuple[BatchAgent, Task]]:
    task = build_task(config)
    with contextlib.closing(create_agent(config)) as agent:
        agent.start(replace(task, dialog_budget=None))
        yield agent, task


@contextlib.contextmanager
def open_agent_server(config: ServeAgentConfig) -> Iterator[Server]:
    """Bind the address and load the agent. Call `serve_forever` on the yielded server.

    Raises:
        InputError: The config is invalid, or the address is unavailable or needs a token.
    """
    with open_listener(config) as listener:
        config = resolve_checkpoint(config)
        with _open_agent(config) as (agent, task):
            default_count = _SEQUENTIAL_SESSIONS if agent.default_slots == 1 else _BATCHED_SESSIONS
            slot_count = config.max_sessions or default_count
            slot_count = min(slot_count, agent.max_slots or slot_count)
            yield Server(AgentService(agent, task, slot_count, _build_identity(config, agent)), listener, config)


def _build_identity(config: RolloutConfig, agent: BatchAgent) -> Payload:
    """Return the part of a run's identity and fingerprint that belongs to the agent."""
    config_identity = build_config_identity(config)
    settings: Payload = {
        key: config_identity[key] for key in ("agent", "agent_options", "checkpoint") if key in config_identity
    }
    settings, model_fingerprint = split_identity(settings | agent.identity())
    identity = settings | {
        "agent_seed": config.seed,
        "fingerprint": fingerprint_agent(config, agent) | model_fingerprint,
    }
    return orjson.loads(orjson.dumps(identity, str, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS))


class LoadedAgent:
    """An agent that runs one episode at a time, in this process. `load_agent` creates it.

    Attributes:
        task: The task that the agent was started with. Its `body` gives the size of each action.
        sensors: The observations that it requests, in addition to the standard keys.
        extras: What the agent attached to its latest action, such as a model's reply.
    """

    def __init__(self, config: RobotAgentConfig, robot: Mapping[str, object]) -> None:
        with contextlib.ExitStack() as exit_stack:
            self._agent, self.task = exit_stack.enter_context(_open_agent(config))
            self.sensors = tuple(self._agent.sensors)
            self.extras: Mapping[str, Any] = {}
            self._service = AgentService(self._agent, self.task, 1, {})
            self._service.log_error = lambda _: None  # Errors are raised to the caller.
            self._call({"type": "configure", **robot})
            self._exit_stack = exit_stack.pop_all()

    def reset(self, seed: int = 0) -> None:
        """Begin an episode. The first episode begins without this, with seed 0."""
        self._call({"type": "reset", "seed": seed})

    def act(self, observation: Mapping[str, Any]) -> Action | Chunk | Sequence[Action]:
        """Return the next action, waiting for the agent's model if necessary. After STOP, it is STOP until `reset`.

        Args:
            observation: One observation by key, without a batch dimension.

        Raises:
            InputError: The observation is incomplete or cannot be converted. The episode can continue.
            EpisodeError: A service that the agent needs has failed. Call `reset`.
        """
        output = decode_output(self._call({"type": "act", "observation": dict(observation)}))
        self.extras = output.extras or {} if isinstance(output, Decision) else {}
        return output.action if isinstance(output, Decision) else output

    def close(self) -> None:
        """Release the agent's models and files."""
        self._exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, message: dict[str, Any]) -> Payload:
        replies: list[Reply] = []
        self._service.process_calls([Call(0, convert_request(message, "agent"), replies.append)])
        while not replies:
            self._service.process_events()
        if isinstance(replies[0], BaseException):
            raise replies[0]
        return replies[0]


def load_agent(
    checkpoint: str | Path | None = None,
    *,
    camera: Mapping[str, object] | None = None,
    depth_camera: Mapping[str, object] | None = None,
    body: Mapping[str, object] | None = None,
    **settings: Any,
) -> LoadedAgent:
    """Load an agent to call in this process, with no dataset or simulator.

    Args:
        checkpoint: A checkpoint or a training directory, or None if `settings` has `agent`.
        camera: The camera whose frames `act` receives, as in docs/serving.md. None means the task's own format.
        depth_camera: The depth camera, if it differs from `camera`.
        body: The robot's dimensions and action magnitudes, which are checked against the task's.
        **settings: The options of `wayfare serve agent`, such as `agent`, `task`, `hfov` or `vlm`.

    Returns:
        The agent, which is also a context manager.

    Raises:
        InputError: The checkpoint or a setting is invalid, or the agent cannot run with that camera or body.
    """
    unknown = settings.keys() - {field.name for field in fields(RobotAgentConfig)}
    if unknown:
        raise InputError(f"load_agent has no setting {', '.join(sorted(unknown))}. See `wayfare serve agent --help`.")
    config = RobotAgentConfig(checkpoint=None if checkpoint is None else Path(checkpoint), **settings)
    return LoadedAgent(resolve_checkpoint(config), {"camera": camera, "depth_camera": depth_camera, "body": body or {}})
