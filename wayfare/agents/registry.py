"""Constructs agents by name or class."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import cast

from wayfare.agents.base import BatchAgent, SingleAgent
from wayfare.agents.habitat import HabitatAgentAdapter
from wayfare.agents.support import check_task_support
from wayfare.errors import InputError
from wayfare.plugins import import_object
from wayfare.tasks import Task
from wayfare.utils.fingerprints import fingerprint_source

AGENT_ENTRY_POINTS = {
    "random": "wayfare.agents.baselines:RandomAgent",
    "forward": "wayfare.agents.baselines:ForwardAgent",
    "expert": "wayfare.agents.baselines:ExpertAgent",
    "replay": "wayfare.agents.baselines:ReplayAgent",
    "frontier": "wayfare.agents.search.agents:FrontierAgent",
    "vlfm": "wayfare.agents.search.agents:VlfmAgent",
    "ppo": "wayfare.agents.ppo:PpoAgent",
    "navillm": "wayfare.agents.navillm.agent:NavillmAgent",
    "vlm": "wayfare.agents.vlm.agent:VlmAgent",
    "cma": "wayfare.agents.cma:CmaAgent",
}


def check_agent_supports_task(agent: str | type, task: Task) -> None:
    """Raise `InputError` unless the agent, given by name or class, declares support for `task`."""
    check_task_support(_load_agent_class(agent), task, agent if isinstance(agent, str) else None)


def _load_agent_class(agent: str | type) -> type:
    agent_class = (
        import_object(AGENT_ENTRY_POINTS.get(agent, agent), "agent", AGENT_ENTRY_POINTS)
        if isinstance(agent, str)
        else agent
    )
    if not (inspect.isclass(agent_class) and callable(getattr(agent_class, "act", None))):
        raise InputError(f"Agent {agent!r} is not a class with an `act` method. Name one.")
    return agent_class


@contextlib.contextmanager
def adapt_instance(agent: object) -> Iterator[BatchAgent]:
    """Yield a caller's agent in the batched form, and leave it open. A plain agent runs one episode at a time."""
    if isinstance(agent, BatchAgent):
        yield agent
        return
    if inspect.isclass(agent) or not callable(getattr(agent, "act", None)):
        raise InputError(
            f"agent is {agent!r:.80}. Give an instance with an `act` method, or put a name or class in the config."
        )
    with contextlib.closing(HabitatAgentAdapter(lambda: cast(SingleAgent, agent))) as adapter:
        adapter.max_slots = 1
        adapter.owns_agents = False
        yield adapter


def make_agent(
    agent: str | type, options: Mapping[str, object] | None = None, *, seed: int = 0, **settings: object
) -> BatchAgent:
    """Construct an agent in the batched form.

    Args:
        agent: A built-in agent's name, a `module:Class` reference, or a class.
        options: Keyword arguments of the constructor.
        seed: Seeds the global random generators while a plain agent is constructed.
        **settings: Config dataclasses, such as `perception` or `vlm`. Each one that differs from its default is passed
            to the constructor under its keyword.

    Returns:
        The agent. The caller closes it.

    Raises:
        InputError: If `agent` is not a class with an `act` method, or its constructor does not accept the arguments.
    """
    agent_class = _load_agent_class(agent)
    for name, config in settings.items():
        if config != type(config)():
            if name not in inspect.signature(agent_class).parameters:
                raise InputError(f"Agent {agent!r} takes no {name} settings. Leave them out, or choose another agent.")
            options = {**(options or {}), name: config}
    try:
        inspect.signature(agent_class).bind(**(options or {}))
    except TypeError as error:
        raise InputError(f"Agent {agent!r} cannot be made: {error}. Give its options as name=value.") from None
    create_agent = functools.partial(agent_class, **(options or {}))
    source_fingerprint = fingerprint_source(agent_class)
    batch_agent = create_agent() if issubclass(agent_class, BatchAgent) else HabitatAgentAdapter(create_agent, seed)
    batch_agent.source_fingerprint = source_fingerprint
    return batch_agent
