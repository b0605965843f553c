"""Creates the agent of `--agent-python` or `--agent-url`."""

import dataclasses
from typing import Any

from wayfare.agents import BatchAgent
from wayfare.agents.remote.subprocess_agent import SubprocessAgent
from wayfare.agents.remote.url_agent import UrlAgent
from wayfare.errors import InputError
from wayfare.models.perception.config import PerceptionConfig
from wayfare.runs.agent_options import expand_home, parse_agent_options


def make_remote_agent(config: Any) -> BatchAgent:
    """Create the agent of a `RolloutConfig` that has `agent_url` or `agent_python`. The caller closes it."""
    unused = [field.name for field in dataclasses.fields(PerceptionConfig)] + ["vlm", "checkpoint"]
    if config.agent_url:
        unused += ["agent", "agent_options", "agent_python"]
    for field in dataclasses.fields(config):
        if field.name in unused:
            default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            if getattr(config, field.name) != default:
                option = "agent_url" if config.agent_url else "agent_python"
                raise InputError(f"{field.name} does not apply to an agent that is run with {option}. Omit it.")
    if config.agent_url:
        return UrlAgent(config.agent_url, config.agent_timeout)
    if not (isinstance(config.agent, str) and ":" in config.agent):
        raise InputError(f"agent_python requires an agent given as module:Class or file.py:Class, got {config.agent}.")
    options = {name: expand_home(value) for name, value in parse_agent_options(config.agent_options).items()}
    return SubprocessAgent(config.agent_python, config.agent, options, config.seed)
