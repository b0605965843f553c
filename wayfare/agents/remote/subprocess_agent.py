"""The agent of `--agent-python`: a user's class in another interpreter, with frames in shared memory."""

import dataclasses
import os
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from wayfare import actions
from wayfare.agents.base import AgentOutput, BatchAgent
from wayfare.agents.remote.encoding import ACTION_CLASS_NAMES
from wayfare.agents.remote.wire import check_sensors_serializable, decode_output, encode_task, to_host_observations
from wayfare.agents.support import check_task_support
from wayfare.envs.types import Observations
from wayfare.errors import EpisodeError, InputError, WayfareError
from wayfare.tasks import Task
from wayfare.transport import ChildError, ChildProcess
from wayfare.utils.fingerprints import fingerprint_modules

_CLOSE_TIMEOUT = 30


class SubprocessAgent(BatchAgent):
    """Forwards every hook to `worker.py`, which runs in the interpreter `python`.

    Args:
        python: An interpreter, 3.8 or later, that has NumPy.
        reference: The class, as `module:Class` or `file.py:Class`.
        options: The keyword arguments of its constructor.
        seed: Seeds the global random generators while it is constructed.

    Raises:
        WayfareError: The interpreter cannot start, or the agent cannot be constructed.
    """

    _is_idle: bool

    def __init__(self, python: Path, reference: str, options: Mapping[str, object], seed: int) -> None:
        self._python = python
        self._reference = reference
        self._pending_seeds: dict[int, int] = {}
        try:
            self._child = ChildProcess([python, Path(__file__).with_name("worker.py")], capture_output=False)
        except OSError as error:
            raise InputError(f"agent_python {python} cannot be run: {error.strerror}. Name an interpreter.") from None
        try:
            description = self._call("load", reference, options, seed, _describe_actions())
            for name, value in description["attributes"].items():
                setattr(self, name, value)
            check_sensors_serializable(self.sensors)
            self.source_fingerprint = fingerprint_modules(description["modules"], description["search_path"])
        except BaseException:
            self._child.close()
            raise

    def start(self, task: Task) -> None:
        check_task_support(self, task, self._reference)
        self._call("start", encode_task(task) | {"on_graph": task.on_graph, "action_limit": task.action_limit})

    def reset(self, slot: int, seed: int) -> None:
        self._pending_seeds[slot] = seed  # It is sent with the first observation.

    def act(self, slots: np.ndarray, observations: Observations) -> list[AgentOutput]:
        slot_list = slots.tolist()
        seeds = [self._pending_seeds.pop(slot, None) for slot in slot_list]
        outputs: list[AgentOutput] = []
        for reply in self._call("act", slot_list, seeds, to_host_observations(observations)):
            if "episode_error" in reply:
                future: Future[AgentOutput] = Future()
                future.set_exception(EpisodeError(reply["episode_error"]))
                outputs.append(future)
            else:
                outputs.append(decode_output(reply))
        return outputs

    def identity(self) -> dict[str, Any]:
        return self._call("get_report", "identity")

    def usage(self) -> dict[str, int]:
        return self._call("get_report", "usage") if self._is_idle else {}

    def close(self) -> None:
        try:
            if self._is_idle:
                self._child.timeout = _CLOSE_TIMEOUT
                self._call("close")
        finally:
            self._is_idle = False
            self._child.close()

    def _call(self, method: str, *arguments: object) -> Any:
        self._is_idle = False
        try:
            self._child.send([method, arguments])
            reply = self._child.receive()
        except ChildError as error:
            raise WayfareError(
                f"The agent's interpreter, {os.fspath(self._python)}, {error.problem}. Its output is above. "
                "It must be Python 3.8 or later, with NumPy."
            ) from None
        self._is_idle = True
        if "error" in reply:
            raise (InputError if reply["is_input_error"] else WayfareError)(reply["error"])
        return reply["result"]


def _describe_actions() -> dict[str, object]:
    """Return the constants and dataclass fields from which the worker builds its `wayfare.actions`."""
    classes = {
        name: [
            [field.name] if field.default is dataclasses.MISSING else [field.name, field.default]
            for field in dataclasses.fields(getattr(actions, name))
        ]
        for name in (*ACTION_CLASS_NAMES, "Decision")
    }
    return {"classes": classes, "constants": {name: value for name, value in vars(actions).items() if name.isupper()}}
