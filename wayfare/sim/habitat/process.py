"""Spawns a Habitat worker process, exchanges messages with it, and reports crashes and timeouts as errors."""

import contextlib
import os
import re
import shutil
import struct
import sys
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayfare.errors import InputError, WayfareError
from wayfare.transport import ChildError, ChildProcess

INSTALL_COMMAND = "conda install habitat-sim=0.3.3 headless -c conda-forge -c aihabitat"
HEADER_BYTES = 64
"""The size of the shared memory's header, in which the worker stores its current slot."""
NEW_NO_SLIDING = (0, 3, 4)
"""The first habitat-sim version whose `try_step_no_sliding` differs from the one behind published results."""

_WORKER_SCRIPT = Path(__file__).with_name("worker.py")
_NOT_INSTALLED_EXIT_CODE = 77
_MIN_HABITAT_VERSION = (0, 2, 4)
_MAX_TIMEOUT = 1e6


class HabitatError(WayfareError):
    """habitat-sim is unavailable, or a worker crashed or timed out."""


class NoHabitatError(HabitatError):
    """habitat-sim is not installed in the selected interpreter."""


class WorkerCrashError(HabitatError):
    """A worker exited unexpectedly."""


@dataclass(frozen=True)
class HabitatInterpreter:
    """The Python interpreter for workers (None for the default), and the request timeout in seconds."""

    python: Path | None
    timeout: float

    def __post_init__(self) -> None:
        if not 0 < self.timeout <= _MAX_TIMEOUT:
            raise InputError(f"habitat_timeout must be in (0, {_MAX_TIMEOUT:,.0f}] seconds, got {self.timeout}.")

    def get_requested_python(self) -> Path | str | None:
        """Return the interpreter set by `python` or $WAYFARE_HABITAT_PYTHON, if any."""
        return self.python or os.environ.get("WAYFARE_HABITAT_PYTHON")

    def resolve_executable(self) -> str:
        """Return the interpreter's executable. An environment directory resolves to its `bin/python`."""
        requested = Path(self.get_requested_python() or sys.executable).expanduser()
        executable = shutil.which(requested / "bin/python" if requested.is_dir() else requested)
        if not executable:
            raise InputError(
                f"habitat_python {requested} is not executable. Pass the `bin/python` that has habitat-sim."
            )
        return executable

    def get_versions(self) -> dict[str, str]:
        """Return the versions of habitat-sim and its Python, starting a worker only if they are not cached."""
        if self.resolve_executable() not in _versions_by_python:
            with HabitatWorker(self) as worker:
                worker.wait_until_ready()
        return _versions_by_python[self.resolve_executable()]


_versions_by_python: dict[str, dict[str, str]] = {}


class HabitatWorker:
    """A worker process with a scratch directory and shared memory. Replies arrive in request order.

    `describe_slot` returns the location text of an error message, given the worker's current slot or -1 if it is idle.
    """

    def __init__(
        self,
        interpreter: HabitatInterpreter,
        shared_bytes: int = HEADER_BYTES,
        describe_slot: Callable[[int], str] = lambda _: "",
    ) -> None:
        self.python = interpreter.resolve_executable()
        self.timeout = interpreter.timeout
        self._describe_slot = describe_slot
        with contextlib.ExitStack() as exit_stack:
            self.scratch_directory = Path(
                exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="wayfare-"))
            ).resolve()
            self._child = ChildProcess(
                [self.python, _WORKER_SCRIPT, self.scratch_directory],
                self.timeout,
                shared_bytes,
                {"HABITAT_SIM_LOG": "quiet", **os.environ},
            )
            exit_stack.callback(self._child.close)
            self.connection = self._child.channel.connection
            self.shared_memory = self._child.channel.shared_memory
            struct.pack_into("q", self.shared_memory, 0, -1)
            self.close = weakref.finalize(self, _release_resources, os.getpid(), exit_stack.pop_all())

    def __enter__(self) -> "HabitatWorker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait_until_ready(self) -> None:
        """Wait until habitat-sim is imported, and check its version."""
        versions = self.call("get_versions")
        if parse_version(versions["habitat-sim"]) < _MIN_HABITAT_VERSION:
            raise HabitatError(
                f"{self.python} has habitat-sim {versions['habitat-sim']}, and 0.2.4 or later is needed. "
                f"Run `{INSTALL_COMMAND}`."
            )
        _versions_by_python[self.python] = versions

    def call(self, method: str, *arguments: object) -> Any:
        """Send a request and return its reply."""
        self.send(method, *arguments)
        return self.receive()

    def send(self, method: str, *arguments: object) -> None:
        """Send a request without waiting for the reply. `wayfare.transport` lists the supported argument types."""
        try:
            self._child.send((method, arguments))
        except ChildError as error:
            raise self._close_and_convert_error(error) from None

    def receive(self) -> Any:
        """Wait for the next reply."""
        try:
            return self._child.receive()
        except ChildError as error:
            raise self._close_and_convert_error(error) from None

    def read_log_tail(self) -> str:
        """Return the tail of the worker's stdout and stderr."""
        return self._child.read_log_tail()

    def abort_on_timeout(self) -> HabitatError:
        """Stop a worker that timed out, and return the error to raise."""
        return self._close_and_convert_error(self._child.abort_on_timeout())

    def _close_and_convert_error(self, error: ChildError) -> HabitatError:
        self.close()
        if error.exit_code == _NOT_INSTALLED_EXIT_CODE:
            return NoHabitatError(
                f"{self.python} has no habitat-sim. In a Python 3.9 conda environment, run\n  {INSTALL_COMMAND}\n"
                "and pass that environment's `bin/python` as --habitat-python."
            )
        (slot,) = struct.unpack_from("q", self.shared_memory)
        hint = " If it was only slow, raise --habitat-timeout." if error.timed_out else ""
        return (HabitatError if error.timed_out else WorkerCrashError)(
            f"A Habitat worker ({self.python}) {error.problem}{self._describe_slot(slot)}.{hint} "
            f"Its stderr ends:\n{error.log or '(nothing)'}"
        )


def parse_version(version: str) -> tuple[int, ...]:
    """Parse a version string as (major, minor, patch)."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _release_resources(owner_pid: int, exit_stack: contextlib.ExitStack) -> None:
    # A forked child inherits the finalizer, but does not own the worker.
    if os.getpid() == owner_pid:
        exit_stack.close()
