"""`wayfare serve agent` and `wayfare serve env`."""

import argparse
import contextlib
import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from wayfare.cli import parse_arguments

_SERVICES = {
    "agent": "serve an agent to robots and evaluators",
    "env": "serve concurrent episodes to a reinforcement learning framework",
}
_AGENT_OPTIONS = """
    agent checkpoint agent_options agent_python seed vlm task resolution hfov agent_height agent_radius sliding
    max_steps panorama waypoints velocity teleport languages camera_height camera_pitch step turn tilt
"""


def read(arguments: Sequence[str]) -> Any:
    """Read the service's name, which decides what the other arguments may be."""
    parser = argparse.ArgumentParser("wayfare serve", description="Serve an agent or an environment over WebSocket.")
    services = parser.add_subparsers(dest="service", metavar="SERVICE", required=True)
    for name, summary in _SERVICES.items():
        services.add_parser(name, help=summary)
    service = parser.parse_args(arguments[:1]).service

    if service == "env":
        from wayfare.serving.environments import ServeEnvConfig

        return parse_arguments("serve env", ServeEnvConfig, arguments[1:])

    from wayfare.models.perception.config import PerceptionConfig
    from wayfare.serving.agents import ServeAgentConfig
    from wayfare.serving.server import ServerConfig

    inherited = [field.name for base in (ServerConfig, PerceptionConfig) for field in dataclasses.fields(base)]
    config_class = _restrict_options(ServeAgentConfig, [*_AGENT_OPTIONS.split(), *inherited])
    return parse_arguments(f"serve {service}", config_class, arguments[1:])


def _restrict_options(config_class: type, names: Collection[str]) -> type:
    """Return a subclass whose other fields keep their defaults, and are not command-line options."""
    import tyro

    hidden_fields = [
        (
            field.name,
            tyro.conf.Suppress[field.type],  # type: ignore[misc, name-defined]
            dataclasses.field(default=field.default, default_factory=field.default_factory),
        )
        for field in dataclasses.fields(config_class)
        if field.name not in names
    ]
    namespace = {"__doc__": config_class.__doc__}
    return dataclasses.make_dataclass(
        config_class.__name__, hidden_fields, bases=(config_class,), namespace=namespace, frozen=True, kw_only=True
    )


def run(config: Any) -> None:
    from wayfare.agents.seeding import seed_global_generators
    from wayfare.serving.agents import open_agent_server
    from wayfare.serving.environments import ServeEnvConfig, open_env_server

    if isinstance(config, ServeEnvConfig):
        server_context = open_env_server(config)
    else:
        seed_global_generators(config.seed)
        server_context = open_agent_server(config)
    with server_context as server, contextlib.suppress(KeyboardInterrupt):
        print(f"Listening on {server.url}\nPress Ctrl-C to exit.", flush=True)
        server.serve_forever()
