"""The `wayfare` command. Each subcommand is a module here with `run(config)`, and a `Config` dataclass or `read`."""

import argparse
import dataclasses
import errno
import importlib
import signal
import sys
from collections.abc import Sequence
from typing import Any

import wayfare
from wayfare.cli._help import format_help
from wayfare.errors import WayfareError
from wayfare.utils.signals import Terminated, interrupt_on_sigterm
from wayfare.utils.terminal import escape_text

COMMANDS = {
    "demo": "generate houses, evaluate agents in them, and make videos and a report",
    "eval": "evaluate an agent on a benchmark",
    "exec": "run existing Habitat code on Wayfare's engine, unchanged",
    "score": "score a prediction file",
    "speak": "write instructions for routes, records or a video",
    "video": "render videos of a run's episodes",
    "report": "make an HTML report of runs",
    "compare": "compare two runs, episode by episode",
    "table": "tabulate runs by method and split, as Markdown, CSV or LaTeX",
    "play": "drive episodes yourself, in a browser",
    "serve": "serve an agent to robots, or episodes to an RL framework",
    "generate": "make houses and episodes for every task",
    "collect": "collect demonstrations to train on",
    "export": "write demonstrations in VL-LN's traj_data layout",
    "train": "train an agent or a speaker from a YAML recipe",
    "tour": "turn room-tour videos into training data",
    "bake": "make a navmesh from a mesh",
    "bench": "measure the simulator's speed",
    "doctor": "check the installation, the data, and agreement with Habitat",
}
_GROUPED_HELP_COMMANDS = ("eval", "collect")
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
_STORAGE_ERRNOS = (*_DISK_FULL_ERRNOS, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)


def parse_arguments(
    command: str, config_class: type, arguments: Sequence[str], has_flag_pairs: bool = False, **options: Any
) -> Any:
    """Parse a command's arguments into `config_class`. `options` are passed to `tyro.cli`.

    With `has_flag_pairs`, a boolean field has both `--flag` and `--no-flag`, whatever its default.
    """
    if command in _GROUPED_HELP_COMMANDS:
        if "--help-all" in arguments:
            arguments = ["--help"]
        elif "--help" in arguments or "-h" in arguments:
            print(format_help(command, config_class))
            sys.exit(0)

    import tyro

    arguments = _normalize_arguments(config_class, arguments)
    markers = [] if has_flag_pairs else [tyro.conf.FlagCreatePairsOff]
    return tyro.cli(config_class, prog=f"wayfare {command}", args=arguments, config=markers, **options)


def _normalize_arguments(config_class: type, arguments: Sequence[str]) -> list[str]:
    """Accept `--num-envs` for `--slots`, and a bare `--flag` for True where a flag's default is None."""
    types = {f"--{field.name.replace('_', '-')}": field.type for field in dataclasses.fields(config_class)}
    normalized = []
    for argument, next_argument in zip(arguments, [*arguments[1:], "--"], strict=False):
        option, equals, value = argument.partition("=")
        option = option.replace("_", "-")
        if option == "--num-envs" and "--slots" in types and option not in types:
            argument = f"--slots{equals}{value}"
        elif types.get(option) == bool | None and not equals and next_argument not in ("True", "False", "None"):
            argument = f"{option}=True"
        normalized.append(argument)
    return normalized


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Only that command's module is imported, which keeps `--help` quick."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser("wayfare", description="Evaluate and train vision-and-language navigation agents.")
    parser.add_argument("--version", action="version", version=wayfare.__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(arguments[:1] or ["--help"]).command
    from wayfare.utils.cache import get_cache_limit

    try:
        with interrupt_on_sigterm():
            command = importlib.import_module(f"wayfare.cli.{name}")
            get_cache_limit()  # An invalid WAYFARE_CACHE_GB is refused before any output exists.
            command_arguments = arguments[1:]
            command.run(
                command.read(command_arguments)
                if hasattr(command, "read")
                else parse_arguments(name, command.Config, command_arguments)
            )
    except WayfareError as error:
        sys.exit(escape_text("\n".join([f"error: {error}", *getattr(error, "__notes__", ())])))
    except OSError as error:
        if error.errno not in _STORAGE_ERRNOS or hasattr(error, "__notes__"):
            raise  # A bug, or an error in the agent: preserve the traceback.
        fix = ". Free disk space, and repeat the command to resume." if error.errno in _DISK_FULL_ERRNOS else ""
        sys.exit(escape_text(f"error: {error}{fix}"))
    except KeyboardInterrupt as interrupt:
        condition = " without --overwrite" if "--overwrite" in arguments else ""
        print(f"Interrupted. Repeat the command{condition} to resume.", file=sys.stderr)
        sys.exit(128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT))
