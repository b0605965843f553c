"""The connection to Wayfare's engine: in this process under Wayfare's own Python, and otherwise in a child."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import runpy
import sys
import threading
from pathlib import Path
from typing import Any

if "WAYFARE_EXEC" not in os.environ:
    raise ImportError("This is Wayfare's habitat_sim. Run the program with `wayfare exec -- COMMAND`.")

SETTINGS = json.loads(os.environ["WAYFARE_EXEC"])
_DEFAULT_VERSION = "0.3.3"
_transport = runpy.run_path(str(Path(__file__).parents[3] / "transport.py"))


class EngineError(RuntimeError):
    """The engine rejected a request, or its process exited."""


def _detect_version() -> tuple[int, ...]:
    """Return the habitat-sim release to follow. habitat-lab is not imported, since it may be importing this module."""
    version = SETTINGS["habitat_version"]
    spec = None if version else importlib.util.find_spec("habitat")
    version_file = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    if version_file and version_file.is_file():
        version = version_file.read_text(encoding="utf-8")
    # PyPI's releases append a date to the patch number.
    pattern = r"\b(0)\.(\d)\.(\d)"
    return tuple(map(int, [*re.findall(pattern, version or ""), *re.findall(pattern, _DEFAULT_VERSION)][0]))


VERSION = _detect_version()


def print_notice(text: str) -> None:
    """Write one line to stderr."""
    sys.stderr.write(f"wayfare: {text}\n")
    sys.stderr.flush()


def announce_engine() -> None:
    """Print the start line, unless a parent process has."""
    if not SETTINGS.get("is_announced"):
        print_notice(
            f"habitat_sim is Wayfare's engine, following habitat-sim {'.'.join(map(str, VERSION))}, "
            "with the no-sliding step of 0.1.7 to 0.3.3."
        )
        os.environ["WAYFARE_EXEC"] = json.dumps({**SETTINGS, "is_announced": True})


class _EngineClient:
    """One engine for all the simulators and threads of a process. It starts at the first request."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._engine: Any = None
        self._child: Any = None
        os.register_at_fork(after_in_child=self._reset_after_fork)

    def call(self, method: str, *arguments: object) -> Any:
        """Return the result of a method of `wayfare.compat.engine.Engine`."""
        is_in_process = sys.prefix == SETTINGS["prefix"] and not SETTINGS["subprocess"]
        with self._lock:
            reply = (self._call_in_process if is_in_process else self._call_child)(method, arguments)
        if "error" in reply:
            raise EngineError(reply["error"])
        return reply["result"]

    def _call_in_process(self, method: str, arguments: tuple) -> dict:
        if self._engine is None:
            self._engine = importlib.import_module("wayfare.compat.engine").Engine(SETTINGS["device"])
        return self._engine.handle_request(method, arguments)

    def _call_child(self, method: str, arguments: tuple) -> dict:
        if self._child is None:
            variables = {**os.environ, **SETTINGS["variables"]}
            self._child = _transport["ChildProcess"](
                [SETTINGS["python"], "-P", "-m", "wayfare.compat.engine", SETTINGS["device"]],
                environment={name: value for name, value in variables.items() if value is not None},
                capture_output=False,
            )
        try:
            self._child.send((method, arguments))
            return self._child.receive()
        except BaseException as error:
            # After an interrupt, the reply to this request would be taken for that of the next.
            self._close_child()
            if isinstance(error, _transport["ChildError"]):
                raise EngineError(f"Wayfare's engine process {error.problem} during {method}.") from None
            raise

    def _close_child(self) -> None:
        child = self._child
        self._child = None
        if child is not None:
            child.close()

    def _reset_after_fork(self) -> None:
        self._lock = threading.RLock()
        self._close_child()


call_engine = _EngineClient().call
