"""Runs one agent for many sessions, in batches."""

import dataclasses
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np

from wayfare.actions import STOP, Decision
from wayfare.agents.base import AgentError, BatchAgent, SingleAgentAdapter, report_system_exit
from wayfare.agents.remote.encoding import encode_output
from wayfare.agents.remote.wire import check_sensors_serializable, encode_task
from wayfare.envs.types import Observations
from wayfare.errors import InputError
from wayfare.serving.messages import Act, CloseSession, Configure, ResetAgent
from wayfare.serving.observations import ObservationConverter, collate_observations
from wayfare.serving.service import Call, Service
from wayfare.tasks import Task
from wayfare.utils.versioning import Payload


@dataclasses.dataclass
class _Session:
    converter: ObservationConverter | None
    """None on a viewpoint graph, where observations are passed to the agent unchanged."""
    is_started: bool = False
    has_acted: bool = False
    has_stopped: bool = False
    has_failed: bool = False


class AgentService(Service):
    """Serves an agent that has been started with `task`. The caller closes the agent.

    Args:
        agent: The agent.
        task: Its task.
        slot_count: The maximum number of sessions.
        identity: The settings and content hashes that determine the agent's results, for evaluators.

    Raises:
        InputError: The agent requests an observation that the task lacks, or that no client can send.
    """

    name = "agent"
    default_message_mb = 32

    def __init__(self, agent: BatchAgent, task: Task, slot_count: int, identity: Payload) -> None:
        check_sensors_serializable(agent.sensors)
        metadata = {
            "task": encode_task(task),
            "sensors": list(agent.sensors),
            "default_slots": agent.default_slots,
            "identity": identity,
        }
        super().__init__(slot_count, metadata)
        self._agent = agent
        self._task = task
        self._sessions: dict[int, _Session] = {}
        self._pending_count = 0
        # Where batching gains nothing or inputs are not validated, separate calls confine an exception to one session.
        self._is_batched = not (task.on_graph or isinstance(agent, SingleAgentAdapter) or agent.default_slots == 1)
        self._create_session(Configure())

    def process_calls(self, calls: list[Call]) -> None:
        batch = []
        for call in calls:
            try:
                observation = self._prepare_call(call)
            except InputError as error:
                call.respond(error)
            except Exception as error:
                self._fail_episode(call, error)
            else:
                if observation is not None:
                    batch.append((call, observation))
        for group in [batch] if self._is_batched and batch else [[item] for item in batch]:
            self.flush_replies()
            self._act(group)

    def run_deferred_work(self) -> None:
        if self._pending_count:
            self._agent.idle()

    def _create_session(self, robot: Configure) -> _Session:
        if not self._task.on_graph:
            return _Session(ObservationConverter(self._task, self._agent.sensors, robot))
        if robot != Configure():
            raise InputError(f"{self._task.name} is on viewpoint graphs, where no camera or body can be stated.")
        return _Session(None)

    def _prepare_call(self, call: Call) -> Observations | None:
        """Return the observation to act on, or else respond and return None."""
        slot, request, respond = call
        if slot not in self._sessions:
            self._sessions[slot] = self._create_session(Configure())
        session = self._sessions[slot]
        match request:
            case Act(observation=observation):
                return self._prepare_observation(call, session, observation)
            case Configure():
                if session.has_acted:
                    raise InputError("configure must precede an episode's first observation. Call reset first.")
                session.converter = self._create_session(request).converter
            case ResetAgent(seed=seed):
                self._start_episode(slot, seed)
            case CloseSession():
                del self._sessions[slot]
        respond({})
        return None

    def _start_episode(self, slot: int, seed: int) -> None:
        converter = self._sessions[slot].converter
        self._sessions[slot] = _Session(converter, has_failed=True)
        if converter:
            converter.reset()
        with report_system_exit():
            self._agent.reset(slot, seed)
        self._sessions[slot] = _Session(converter, is_started=True)

    def _prepare_observation(self, call: Call, session: _Session, values: Mapping[str, Any]) -> Observations | None:
        if session.has_failed:
            raise InputError("The episode has failed. Call reset to begin another.")
        if session.has_stopped:
            # Beginning another episode unasked would drive a robot away from its goal.
            call.respond({"action": STOP})
            return None
        if not session.is_started:
            self._start_episode(call.slot, 0)
            session = self._sessions[call.slot]
        observation = session.converter.convert(values) if session.converter else dict(values)
        session.has_acted = True
        return observation

    def _act(self, batch: list[tuple[Call, Observations]]) -> None:
        calls = [call for call, _ in batch]
        try:
            observations = collate_observations([observation for _, observation in batch])
            with report_system_exit():
                outputs = self._agent.act(np.array([call.slot for call in calls]), observations)
            if len(outputs) != len(calls):
                raise InputError(f"The agent returned {len(outputs)} actions for {len(calls)} slots.")
        except Exception as error:
            for item in batch:
                if len(batch) > 1 and getattr(self._agent, "is_act_atomic", False):
                    self._act([item])
                else:
                    self._fail_episode(item[0], error)
            return
        for call, output in zip(calls, outputs, strict=True):
            self._handle_output(call, output)

    def _handle_output(self, call: Call, output: object) -> None:
        if isinstance(output, Future):
            self._pending_count += 1
            output.add_done_callback(lambda future: self.events.put(lambda: self._resume(call, future)))
            return
        session = self._sessions[call.slot]
        try:
            reply = encode_output(output)
            if session.converter:
                session.converter.apply_action(output.action if isinstance(output, Decision) else output)
        except Exception as error:
            self._fail_episode(call, error)
            return
        session.has_stopped = reply["action"] in (STOP, "stop", "STOP")
        call.respond(reply)

    def _resume(self, call: Call, future: Future[object]) -> None:
        self._pending_count -= 1
        try:
            with report_system_exit():
                output = self._agent.resume(call.slot, future.result())
        except Exception as error:
            self._fail_episode(call, error)
        else:
            self._handle_output(call, output)

    def _fail_episode(self, call: Call, error: Exception) -> None:
        cause = error.__cause__ if isinstance(error, AgentError) and error.__cause__ else error
        self._sessions[call.slot].has_failed = True
        self.log_error(cause)
        call.respond(cause)
