"""Runs a user's agent for `SubprocessAgent`, in an interpreter that needs only Python 3.8 and NumPy.

The agent can import the actions, the errors and `BatchAgent` from a minimal `wayfare` package that is built here.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import inspect
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_PACKAGE = Path(__file__).resolve().parents[2]
_ATTRIBUTES = ("action_space_types", "goal_types", "default_slots", "max_slots")
_HABITAT_KEYS = {"text": "instruction", "tokens": "instruction_tokens", "trajectory_id": "trajectory_id"}


def _load_file(name: str, path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


errors = _load_file("wayfare.errors", _PACKAGE / "errors.py")
seeding = _load_file("wayfare.agents.seeding", _PACKAGE / "agents/seeding.py")
encoding = _load_file("wayfare.agents.remote.encoding", _PACKAGE / "agents/remote/encoding.py")


class BatchAgent:
    """The base class of a batched agent. Its hooks are optional."""

    def start(self, task: object) -> None: ...
    def reset(self, slot: int, seed: int) -> None: ...
    def idle(self) -> None: ...
    def close(self) -> None: ...

    def resume(self, slot: int, result: object) -> object:
        return result


class _Instruction(str):
    """An instruction string that also supports habitat-lab's keys."""

    fields: dict[str, object]

    def __getitem__(self, key: Any) -> Any:
        return self.fields[key] if isinstance(key, str) else super().__getitem__(key)

    def get(self, key: str, default: object = None) -> object:
        return self.fields.get(key, default)

    def keys(self) -> object:
        return self.fields.keys()


def _install_package(description: dict[str, Any]) -> None:
    classes = {
        name: dataclasses.make_dataclass(name, [(field[0], object, *field[1:]) for field in fields], frozen=True)  # type: ignore[misc]
        for name, fields in description["classes"].items()
    }
    contents = {
        "wayfare": {**classes, "errors": errors, "EpisodeError": errors.EpisodeError},
        "wayfare.actions": {**classes, **description["constants"]},
        "wayfare.agents": {"BatchAgent": BatchAgent},
        "wayfare.agents.base": {"BatchAgent": BatchAgent},
    }
    for name, members in contents.items():
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(members, __path__=[])
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, sys.modules[name])


def _import_class(reference: str) -> Any:
    location, _, class_name = reference.rpartition(":")
    sys.path.insert(0, str(Path.cwd()))
    if "/" in location or location.endswith(".py"):
        path = Path(location).expanduser().absolute().with_suffix(".py")
        if not path.is_file():
            raise errors.InputError(f"There is no module at {location}. Check the path before the colon.")
        root = path.parent
        while (root / "__init__.py").is_file() and root != root.parent:
            root = root.parent
        sys.path.insert(0, str(root))
        location = ".".join(path.relative_to(root).with_suffix("").parts)
    module = importlib.import_module(location)
    agent_class = getattr(module, class_name, None)
    if not (inspect.isclass(agent_class) and callable(getattr(agent_class, "act", None))):
        raise errors.InputError(f"{module.__file__} has no class {class_name!r} with an `act` method.")
    return agent_class


def _to_namespace(value: object) -> object:
    if isinstance(value, dict):
        return SimpleNamespace(**{key: _to_namespace(item) for key, item in value.items()})
    return tuple(map(_to_namespace, value)) if isinstance(value, list) else value


def _call_hook(agent: object, name: str, *arguments: object) -> Any:
    """Call an optional method. An attribute of that name that cannot take `arguments` is not a hook."""
    hook: Any = getattr(agent, name, None)
    try:
        inspect.signature(hook).bind(*arguments)
    except (TypeError, ValueError):
        return None
    return hook(*arguments)


class Worker:
    """Runs a batched agent, or one instance of a single-episode agent per slot. The parent calls its methods."""

    def load(self, reference: str, options: dict[str, Any], seed: int, actions: dict[str, Any]) -> dict[str, Any]:
        _install_package(actions)
        seeding.seed_global_generators(seed)
        agent_class = _import_class(reference)
        self._is_batched = issubclass(agent_class, BatchAgent)
        create_agent = functools.partial(agent_class, **options)
        self._create_agent = create_agent if self._is_batched else seeding.use_seed(seed)(create_agent)
        self._agents = {0: self._create_agent()}
        self._seed = seed
        self._generators = seeding.SlotGenerators()
        agent = self._agents[0]
        sensors = getattr(agent, "sensors", () if self._is_batched else ("rgb", "depth"))
        sensors = [sensors] if isinstance(sensors, str) else list(sensors or ())
        self._is_habitat_agent = any(
            base.__name__ == "Agent" and base.__module__.partition(".")[0] == "habitat" for base in agent_class.__mro__
        )
        self._has_instruction_keys = self._is_habitat_agent or not (self._is_batched or hasattr(agent, "sensors"))
        if self._has_instruction_keys:
            sensors += ["heading", "instruction_tokens", "trajectory_id"]
        attributes = {name: getattr(agent, name) for name in _ATTRIBUTES if hasattr(agent, name)}
        if not self._is_batched:
            attributes["default_slots"] = 1
        stdlib = sysconfig.get_path("stdlib")
        return {
            "attributes": {**attributes, "sensors": sensors},
            "modules": [base.__module__ for base in agent_class.__mro__],
            "search_path": [entry for entry in sys.path if "site-packages" in entry or not entry.startswith(stdlib)],
        }

    def start(self, task: dict[str, Any]) -> None:
        self._task = _to_namespace(task)
        for agent in self._agents.values():
            self._start_agent(agent)

    def act(self, slots: list[int], seeds: list[int | None], observations: dict[str, Any]) -> list[dict[str, Any]]:
        observations = {key: tuple(value) if isinstance(value, list) else value for key, value in observations.items()}
        if self._is_batched:
            for slot, seed in zip(slots, seeds):
                if seed is not None:
                    self._agents[0].reset(slot, seed)
            outputs = self._agents[0].act(np.array(slots), observations)
            if len(outputs) != len(slots):
                raise errors.InputError(f"The agent returned {len(outputs)} actions for {len(slots)} slots.")
        replies = []
        for index, slot in enumerate(slots):
            try:
                if self._is_batched:
                    output = outputs[index]
                else:
                    output = self._act_in_slot(slot, seeds[index], {k: v[index] for k, v in observations.items()})
                replies.append(encoding.encode_output(self._wait_for_output(slot, output)))
            except errors.EpisodeError as error:
                replies.append({"episode_error": str(error)})
        return replies

    def get_report(self, name: str) -> dict[str, Any]:
        return (_call_hook(self._agents[0], name) if self._is_batched else None) or {}

    def close(self) -> None:
        for agent in self._agents.values():
            _call_hook(agent, "close")

    def _start_agent(self, agent: object) -> None:
        with contextlib.nullcontext() if self._is_batched else seeding.use_seed(self._seed):
            _call_hook(agent, "start", self._task)

    def _act_in_slot(self, slot: int, seed: int | None, observation: dict[str, Any]) -> object:
        if slot not in self._agents:
            self._agents[slot] = self._create_agent()
            self._start_agent(self._agents[slot])
        agent = self._agents[slot]
        if seed is not None:
            self._generators.start_episode(slot, seed)
            if callable(getattr(agent, "seed", None)):
                agent.seed(seed)
            if hasattr(agent, "reset"):
                agent.reset()
        self._generators.activate(slot)
        if self._has_instruction_keys:
            fields = {field: observation.pop(key) for field, key in _HABITAT_KEYS.items()}
            instruction = _Instruction(fields["text"])
            instruction.fields = fields
            observation["instruction"] = fields if self._is_habitat_agent else instruction
        return agent.act(observation)

    def _wait_for_output(self, slot: int, output: object) -> object:
        while isinstance(output, concurrent.futures.Future):
            if self._is_batched and not output.done():
                self._agents[0].idle()
            output = self._agents[0].resume(slot, output.result()) if self._is_batched else output.result()
        return output


def main() -> None:
    """Answer the parent's calls until it disconnects."""
    with contextlib.suppress(ValueError):  # This directory's modules must not shadow the user's.
        sys.path.remove(str(Path(__file__).resolve().parent))
    channel = _load_file("wayfare.transport", _PACKAGE / "transport.py").connect_to_parent()
    worker = Worker()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments = channel.receive()
            try:
                result = getattr(worker, method)(*arguments)
                if method != "act":
                    sys.stdout.flush()
                channel.send({"result": result})
            except errors.InputError as error:
                channel.send({"error": str(error), "is_input_error": True})
            except (Exception, SystemExit):
                message = f"The agent failed in {sys.executable}:\n{traceback.format_exc().rstrip()}"
                channel.send({"error": message, "is_input_error": False})


if __name__ == "__main__":
    main()
