"""The agent of `--agent-url`: each slot is a session of `wayfare serve agent`."""

import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from wayfare.agents.base import AgentOutput, BatchAgent
from wayfare.agents.remote.wire import decode_output, encode_task, to_host_observations
from wayfare.client import AgentClient, ServerError
from wayfare.envs.observations import get_slot_observation
from wayfare.envs.types import Observations
from wayfare.errors import EpisodeError, InputError, WayfareError
from wayfare.tasks import Task

_RECONNECT_INTERVAL = 0.5


class UrlAgent(BatchAgent):
    """Forwards observations to a server. A lost connection or a timeout errors only the episode that it interrupts.

    Args:
        url: The server's address.
        timeout: The limit in seconds on one step, and on reconnecting before an episode.

    Raises:
        InputError: An argument is invalid, or the server is unreachable or refuses the connection.
    """

    def __init__(self, url: str, timeout: float) -> None:
        if not 0 < timeout < math.inf:
            raise InputError(f"agent_timeout must be positive and finite, got {timeout}.")
        self._url = url
        self._timeout = timeout
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("ws", "wss") or parts.username or parts.query:
                raise ValueError("it must be ws://HOST:PORT or wss://HOST:PORT. A token belongs in WAYFARE_TOKEN.")
            self._clients = {0: AgentClient(url, timeout)}
        except (ConnectionError, ServerError, ValueError) as error:
            raise InputError(f"agent_url cannot be used: {error}") from None
        self._metadata = self._clients[0].metadata
        self.sensors = tuple(self._metadata["sensors"])
        self.default_slots = self._metadata["default_slots"]
        self.max_slots = self._metadata["limits"]["sessions"]
        self._pending_seeds: dict[int, int] = {}
        self._closed = threading.Event()
        self._executor = ThreadPoolExecutor(self.max_slots, "agent-url")

    def start(self, task: Task) -> None:
        served = self._metadata["task"]
        differences = [name for name, value in encode_task(task).items() if served.get(name) != value]
        if differences:
            raise InputError(
                f"The task of {self._url}, {served['name']}, differs from this run's in: {', '.join(differences)}. "
                "Give both commands the same --task and task overrides."
            )

    def reset(self, slot: int, seed: int) -> None:
        self._pending_seeds[slot] = seed

    def act(self, slots: np.ndarray, observations: Observations) -> list[AgentOutput]:
        observations = to_host_observations(observations)
        return [
            self._executor.submit(self._request_action, slot, get_slot_observation(observations, index))
            for index, slot in enumerate(slots.tolist())
        ]

    def identity(self) -> dict[str, Any]:
        return self._metadata["identity"]

    def close(self) -> None:
        self._closed.set()
        for client in list(self._clients.values()):
            client.abort()
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _request_action(self, slot: int, observation: Observations) -> AgentOutput:
        try:
            if slot in self._pending_seeds:
                self._start_episode(slot, self._pending_seeds.pop(slot))
            return decode_output(self._clients[slot].act(observation))
        except ConnectionError as error:
            raise EpisodeError(str(error)) from None
        except ServerError as error:
            if error.code == "episode":
                raise EpisodeError(str(error)) from None
            raise WayfareError(f"The agent at {self._url} failed: {error}") from None

    def _start_episode(self, slot: int, seed: int) -> None:
        """Reset the slot's session, reconnecting if necessary, since no episode is in progress."""
        deadline = None
        while True:
            try:
                if slot not in self._clients:
                    self._clients[slot] = AgentClient(self._url, self._timeout)
                client = self._clients[slot]
                if any(client.metadata[key] != self._metadata[key] for key in ("identity", "task")):
                    raise InputError(f"The agent or task at {self._url} has changed during the run. Restore it.")
                return client.reset(seed)
            except (ConnectionError, ServerError) as error:
                if isinstance(error, ServerError) and error.code != "busy":
                    raise
                self._clients.pop(slot, None)
                deadline = deadline or time.monotonic() + self._timeout
                if self._closed.wait(_RECONNECT_INTERVAL) or time.monotonic() > deadline:
                    raise WayfareError(
                        f"No session could be opened within agent_timeout, {self._timeout:g} s. Repeat the command to "
                        f"resume when the server is available. {error}"
                    ) from None
