"""`wayfare exec`."""

import errno
import os
import signal
import sys
from collections.abc import Sequence
from typing import NamedTuple

from wayfare.cli import parse_arguments
from wayfare.compat.launcher import ExecConfig, build_environment
from wayfare.errors import InputError
from wayfare.utils.terminal import escape_text

_NOT_EXECUTABLE_STATUS = 126
_NOT_FOUND_STATUS = 127


class Invocation(NamedTuple):
    config: ExecConfig
    command: list[str]


def read(arguments: Sequence[str]) -> Invocation:
    separator = arguments.index("--") if "--" in arguments else len(arguments)
    command = list(arguments[separator + 1 :])
    if not (command and command[0]) and not {"-h", "--help"} & set(arguments[:separator]):
        raise InputError("The command must follow `--`, as in `wayfare exec -- python eval.py`.")
    return Invocation(parse_arguments("exec", ExecConfig, arguments[:separator]), command)


def run(invocation: Invocation) -> None:
    """Replace this process with the command, so that its exit status, signals and terminal need no forwarding."""
    environment = build_environment(invocation.config)
    # Python ignores these signals, and an ignored signal would stay ignored in the command.
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signal_number, signal.SIG_DFL)
    program = invocation.command[0]
    try:
        os.execvpe(program, invocation.command, environment)
    except OSError as error:
        print(escape_text(f"error: Cannot run {program}: {error.strerror}."), file=sys.stderr)
        sys.exit(_NOT_FOUND_STATUS if error.errno == errno.ENOENT else _NOT_EXECUTABLE_STATUS)
