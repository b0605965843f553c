"""The rollout loop: keeps every slot busy, and yields a record when an episode ends."""

import concurrent.futures
import dataclasses
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set, Sized
from concurrent.futures import Future
from typing import Any

import numpy as np

from wayfare.actions import Decision
from wayfare.agents.base import AgentError, BatchAgent
from wayfare.envs import BaseEnvironment
from wayfare.envs.types import ActionBatch
from wayfare.errors import EpisodeError, InputError
from wayfare.runs.extras import copy_extras
from wayfare.tasks import Episode, Record
from wayfare.utils.files import compute_digest
from wayfare.utils.terminal import escape_line, escape_surrogates
from wayfare.utils.versioning import Payload

type _AgentOutput = Any
"""An agent's return value before validation: an action, a `Decision`, a future, or a batch of those."""


def derive_episode_seed(seed: int, episode: Episode) -> int:
    """Return a 31-bit seed that depends only on the run's seed and the episode key."""
    return int(compute_digest(f"{seed} {episode.key}".encode())[:8], 16) >> 1


def _check_batch(outputs: object, slot_count: int) -> None:
    """Refuse a container whose iteration would not give one action for each slot, in order."""
    is_unordered_or_text = isinstance(outputs, Mapping | Set | str | bytes | bytearray)
    is_scalar = getattr(outputs, "ndim", None) == 0
    if not isinstance(outputs, Sized) or is_scalar or is_unordered_or_text or len(outputs) != slot_count:
        raise InputError(
            f"The agent gave {outputs!r:.80} for {slot_count} slots. "
            "Return one action a slot, as a list or an array in the order of `slots`."
        )


class Rollout:
    """Runs an agent in an environment that was made with the agent's `sensors`."""

    def __init__(self, env: BaseEnvironment, agent: BatchAgent) -> None:
        self.env = env
        self.agent = agent
        self.seconds: defaultdict[str, float] = defaultdict(float)
        """Wall-clock time so far, in the `simulator`, the `agent` and the `oracle`."""
        self._pending_outputs: dict[int, Future[_AgentOutput]] = {}
        self._extras: dict[int, dict[int, Payload]] = {}
        self._last_timestamp = time.perf_counter()
        # The agent is not told the dialog budget, so a record with no refused question is valid for other budgets.
        agent.start(dataclasses.replace(env.task, dialog_budget=None))

    def run(self, jobs: Iterable[tuple[Episode, int]]) -> Iterator[Record]:
        """Run (episode, seed) pairs, started in the given order. Yield their records in order of completion."""
        jobs = iter(jobs)
        free_slots = list(range(self.env.slots))
        running = self.env.status["running"]
        self._last_timestamp = time.perf_counter()
        while True:
            if free_slots:
                self._start_episodes(free_slots, list(itertools.islice(jobs, len(free_slots))))
            slots = running.nonzero()[0]
            if not len(slots):
                return
            free_slots = []
            for slot, error in self._step_slots(slots):
                record = self.env.record(slot, error)
                record.extras = self._extras.pop(slot, {})
                free_slots.append(slot)
                yield record

    def _record_time(self, component: str) -> None:
        """Add the time since the previous call to `seconds[component]`."""
        now = time.perf_counter()
        self.seconds[component] += now - self._last_timestamp
        self._last_timestamp = now

    def _start_episodes(self, free_slots: list[int], jobs: list[tuple[Episode, int]]) -> None:
        self.env.reset(free_slots[: len(jobs)], [episode for episode, _ in jobs], [seed for _, seed in jobs])
        self._record_time("simulator")
        for slot, (_, seed) in zip(free_slots, jobs, strict=False):
            self._call_agent([slot], self.agent.reset, slot, seed)

    def _call_agent[T](self, slots: Iterable[int], method: Callable[..., T], *arguments: object) -> T:
        """Call the agent. An exception keeps its own type and traceback, and gains a note of the episodes."""
        try:
            return method(*arguments)
        except AgentError as wrapper:
            slots = wrapper.slots
            error = wrapper.__cause__ or wrapper
        except (Exception, SystemExit) as raised:
            error = raised
        finally:
            self._record_time("agent")
        keys = ", ".join(escape_line(self.env.episodes[slot].key) for slot in slots)
        error.add_note(f"The agent raised this in episode {keys}.")
        raise error

    def _step_slots(self, slots: np.ndarray) -> list[tuple[int, str]]:
        """Step every slot that is not waiting. Return (slot, error message or "") for each episode that ended."""
        pending_replies = self.env.dialog.pending_replies
        ready_outputs: dict[int, _AgentOutput] = {}
        errors: dict[int, str] = {}
        if self._pending_outputs or pending_replies:
            ready_outputs, errors = self._collect_futures(
                is_idle=len(self._pending_outputs) + len(pending_replies) == len(slots)
            )
            busy_slots = {*self._pending_outputs, *pending_replies, *ready_outputs, *errors}
            slots = slots[[slot not in busy_slots for slot in slots.tolist()]]
        outputs: _AgentOutput = []
        if len(slots):
            observations = self.env.observe(slots)
            self._record_time("simulator")
            outputs = self._call_agent(slots, self.agent.act, slots.copy(), observations)
        if type(outputs) not in (list, np.ndarray) or getattr(outputs, "ndim", 1) != 1 or len(outputs) != len(slots):
            _check_batch(outputs, len(slots))
        active_slots: np.ndarray | list[int] = slots
        if ready_outputs or isinstance(outputs, list | tuple):
            active_slots, outputs = self._extract_actions(
                ready_outputs | dict(zip(slots.tolist(), outputs, strict=True))
            )
        previous_reply_count = len(pending_replies)
        ended_slots = self.env.step(active_slots, outputs)
        self._record_time("oracle" if len(pending_replies) > previous_reply_count else "simulator")
        return [*errors.items(), *((slot, "") for slot in ended_slots.tolist())]

    def _collect_futures(self, is_idle: bool) -> tuple[dict[int, _AgentOutput], dict[int, str]]:
        """Return the outputs and errors of completed futures, by slot. With `is_idle`, block until one completes."""
        dialog = self.env.dialog
        ready_outputs = {}
        errors = {}
        if is_idle:
            self._call_agent(list(self._pending_outputs), self.agent.idle)
            concurrent.futures.wait(
                [*self._pending_outputs.values(), *dialog.pending_replies.values()], return_when="FIRST_COMPLETED"
            )
            self._record_time("agent" if self._pending_outputs else "oracle")
        for slot, future in [*self._pending_outputs.items(), *dialog.pending_replies.items()]:
            try:
                if future.done() and slot in self._pending_outputs:
                    result = self._call_agent([slot], self._pending_outputs.pop(slot).result)
                    ready_outputs[slot] = self._call_agent([slot], self.agent.resume, slot, result)
                elif future.done():
                    dialog.receive_reply(slot)
            except EpisodeError as error:
                errors[slot] = escape_surrogates(str(error)) or "failed"
        return ready_outputs, errors

    def _extract_actions(self, outputs: dict[int, _AgentOutput]) -> tuple[list[int], ActionBatch]:
        """Register futures and store extras. Return the slots that have an action, and their actions."""
        actions = {}
        for slot, output in outputs.items():
            if isinstance(output, Future):
                self._pending_outputs[slot] = output
            elif isinstance(output, Decision):
                if output.extras is not None:
                    extras = copy_extras(output.extras, self.env.episodes[slot].key)
                    self._extras.setdefault(slot, {})[int(self.env.status["actions"][slot])] = extras
                actions[slot] = output.action
            else:
                actions[slot] = output
        return list(actions), list(actions.values())
