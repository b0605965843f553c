"""The batched agent interface, a forwarding wrapper, and the adapter for single-episode agents."""

import contextlib
import inspect
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from wayfare.actions import Action, Decision
from wayfare.agents.seeding import SlotGenerators, use_seed
from wayfare.agents.support import ACTION_SPACE_TYPES, GOAL_TYPES, ActionSpaceType, GoalType
from wayfare.envs.config import to_name_tuple
from wayfare.envs.observations import get_slot_observation
from wayfare.envs.types import Observations
from wayfare.errors import EpisodeError, WayfareError
from wayfare.tasks import Task

if TYPE_CHECKING:
    import torch

type ImageArray = np.ndarray | torch.Tensor
"""An image or a batch of images. It is a tensor if it was rendered on a GPU."""
type AgentOutput = Action | Decision | Future[Any]
"""One slot's action, optionally with extras, or a future whose result is passed to `BatchAgent.resume`."""
type AgentOutputs = Sequence[AgentOutput] | np.ndarray
"""One output per slot, or an integer array [N] of action ids."""


class SingleAgent(Protocol):
    """A plain agent, which runs one episode at a time.

    It may also define `sensors`, `start(task)`, `seed(seed)`, `reset()` and `close()`. An `EpisodeError` from `seed`,
    `reset` or `act` fails that episode only.
    """

    def act(self, observation: Observations, /) -> AgentOutput:
        """Return the action for one observation."""


class AgentError(Exception):
    """Attributes an agent's exception, which is the `__cause__`, to the `slots` that were being processed."""

    def __init__(self, slots: Sequence[int]) -> None:
        super().__init__()
        self.slots = slots


@contextlib.contextmanager
def report_system_exit() -> Iterator[None]:
    """Turn `sys.exit` in the user's code into an error, since it would end an unfinished run with any status."""
    try:
        yield
    except SystemExit as system_exit:
        caller = traceback.extract_tb(system_exit.__traceback__)[-1]
        error = WayfareError(
            f"The agent called sys.exit({system_exit.code!r:.200}) at {caller.filename}, line {caller.lineno}, so the "
            "run is unfinished. To end an episode, return the stop action."
        )
        for note in getattr(system_exit, "__notes__", ()):
            error.add_note(note)
        raise error from system_exit


class BatchAgent(ABC):
    """An agent that runs many episodes concurrently and keeps separate state per slot.

    A slot is an index into the environment batch. A run calls `start` once, then `reset` at the beginning of each
    episode and `act` at each step, and finally `close`. Only `act` must be implemented.
    """

    sensors: Sequence[str] = ()
    """The observation keys that the agent requests in addition to the standard keys, including privileged ones."""
    action_space_types: Sequence[ActionSpaceType] = ACTION_SPACE_TYPES
    goal_types: Sequence[GoalType] = GOAL_TYPES
    """The tasks that the agent supports. Any other task is rejected before the agent is constructed."""
    default_slots = 32
    """The number of concurrent episodes if the run does not specify `slots`."""
    max_slots: int | None = None
    """The maximum number of concurrent episodes, or None for no limit."""
    source_fingerprint: Mapping[str, str] = MappingProxyType({})
    """Hashes of the agent's source at import time, set by `make_agent`. A file may be edited while a model loads."""

    def start(self, task: Task) -> None:  # noqa: B027
        """Initialize the agent before the first episode.

        Args:
            task: The task of every episode in the run.

        Raises:
            InputError: If the agent cannot run `task`.
        """

    def reset(self, slot: int, seed: int) -> None:  # noqa: B027
        """Begin an episode.

        Args:
            slot: The slot that runs it.
            seed: The episode's seed. Derive all randomness from it, so that results do not depend on batching.
        """

    @abstractmethod
    def act(self, slots: np.ndarray, observations: Observations) -> AgentOutputs:
        """Choose the next action of each active slot.

        Args:
            slots: int [N], the slots that need an action. They may be any subset of the batch.
            observations: Batched values by key. Row `i` belongs to `slots[i]`.

        Returns:
            N outputs in the order of `slots`: actions, `Decision`s or `concurrent.futures.Future`s. A slot with a
            future waits for it while the other slots continue.

        Raises:
            Exception: Any exception stops the run, which can be resumed. To fail one episode only, return a future
                that raises `EpisodeError`.
        """

    def on_action_overridden(self, slot: int, action: int) -> None:  # noqa: B027
        """Handle a wrapper's replacement of the action that `act` just returned, as in DAgger.

        Args:
            slot: The slot whose action was replaced.
            action: The action that is executed.
        """

    def resume(self, slot: int, result: Any) -> AgentOutput:
        """Convert the result of a completed future to an output. It is called on the same thread as `act`.

        Args:
            slot: The slot that was waiting.
            result: The result of the future that `act` or `resume` returned.

        Returns:
            The slot's output, which may be another future. By default `result`.

        Raises:
            EpisodeError: To record this episode as errored and continue the run.
        """
        return result

    def idle(self) -> None:  # noqa: B027
        """Run work that was deferred for batching. It is called when every slot is waiting for a future."""

    def identity(self) -> dict[str, Any]:
        """Describe the settings that determine the agent's results. It is called after `start`.

        Returns:
            A JSON-serializable mapping, which must be equal for a run to resume. Content hashes go under the key
            `fingerprint`, by label; `--allow-changes` permits those to differ.
        """
        return {}

    def usage(self) -> dict[str, int]:
        """Return cumulative counters by name, such as the number of model calls, for `result.json`."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Release models and files after the last episode."""


class AgentWrapper(BatchAgent):
    """Forwards every hook to another agent. A subclass overrides the hooks that it changes.

    Args:
        agent: The wrapped agent. Its declarations, such as `sensors`, are copied.
    """

    def __init__(self, agent: BatchAgent) -> None:
        self.agent = agent
        self.sensors = agent.sensors
        self.action_space_types = agent.action_space_types
        self.goal_types = agent.goal_types
        self.default_slots = agent.default_slots
        self.max_slots = agent.max_slots
        self.source_fingerprint = agent.source_fingerprint

    def start(self, task: Task) -> None:
        self.agent.start(task)

    def reset(self, slot: int, seed: int) -> None:
        self.agent.reset(slot, seed)

    def act(self, slots: np.ndarray, observations: Observations) -> AgentOutputs:
        return self.agent.act(slots, observations)

    def on_action_overridden(self, slot: int, action: int) -> None:
        self.agent.on_action_overridden(slot, action)

    def resume(self, slot: int, result: object) -> AgentOutput:
        return self.agent.resume(slot, result)

    def idle(self) -> None:
        self.agent.idle()

    def identity(self) -> dict[str, Any]:
        return self.agent.identity()

    def usage(self) -> dict[str, int]:
        return self.agent.usage()

    def close(self) -> None:
        self.agent.close()


class SingleAgentAdapter(BatchAgent):
    """Adapts a `SingleAgent` to the batched interface, with one instance per slot.

    Each episode has its own streams of `random`, `numpy.random` and torch, seeded with the episode's seed. The agent's
    `seed(seed)` and then `reset()` are called at the start of each episode, if it defines them. Each instance also
    gets `start(task)` before its first episode, and `close()` when the adapter is closed.

    Args:
        create_agent: Returns a new instance.
        seed: Seeds the global generators for each call of `create_agent`, so that all instances start equal.
    """

    # Each slot needs its own instance, which may hold a copy of a large model.
    default_slots = 1
    owns_agents = True
    """Whether `close` closes the instances. A caller's own instance stays open."""

    def __init__(self, create_agent: Callable[[], SingleAgent], seed: int = 0) -> None:
        self._create_agent = use_seed(seed)(create_agent)
        self._agents = {0: self._create_agent()}
        self._generators = SlotGenerators()
        self._seed = seed
        self._task: Task | None = None
        self._reset_errors: dict[int, EpisodeError] = {}
        self.agent_class = type(self._agents[0])
        self.sensors = to_name_tuple(getattr(self._agents[0], "sensors", ("rgb", "depth")))

    def start(self, task: Task) -> None:
        self._task = task
        for agent in self._agents.values():
            self._start_agent(agent)

    def reset(self, slot: int, seed: int) -> None:
        if slot not in self._agents:
            self._agents[slot] = self._create_agent()
            self._start_agent(self._agents[slot])
        agent = self._agents[slot]
        self._generators.start_episode(slot, seed)
        self._reset_errors.pop(slot, None)
        seed_agent = getattr(agent, "seed", None)
        try:
            if callable(seed_agent):
                seed_agent(seed)
            if hasattr(agent, "reset"):
                agent.reset()
        except EpisodeError as error:
            self._reset_errors[slot] = error

    def act(self, slots: np.ndarray, observations: Observations) -> list[AgentOutput]:
        actions: list[AgentOutput] = []
        for index, slot in enumerate(slots.tolist()):
            self._generators.activate(slot)
            try:
                if slot in self._reset_errors:
                    raise self._reset_errors.pop(slot)
                actions.append(self._agents[slot].act(get_slot_observation(observations, index)))
            except EpisodeError as error:
                failure: Future[Action] = Future()
                failure.set_exception(error)
                actions.append(failure)
            except (Exception, SystemExit) as error:
                raise AgentError([slot]) from error
        return actions

    def close(self) -> None:
        self._generators.activate(None)
        if self.owns_agents:
            self.owns_agents = False
            with contextlib.ExitStack() as exit_stack:
                for agent in self._agents.values():
                    exit_stack.callback(_call_hook, agent, "close")

    def _start_agent(self, agent: SingleAgent) -> None:
        if self._task is not None and hasattr(agent, "start"):
            with use_seed(self._seed):
                _call_hook(agent, "start", self._task)


def _call_hook(agent: SingleAgent, name: str, *arguments: object) -> None:
    """Call an optional method. An attribute of that name that cannot take `arguments` is not a hook."""
    method = getattr(agent, name, None)
    if not callable(method):
        return
    try:
        inspect.signature(method).bind(*arguments)
    except (TypeError, ValueError):
        return
    method(*arguments)
