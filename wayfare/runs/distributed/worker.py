"""A worker process: creates the agent, requests episodes and sends back their records. It writes no run files.

It receives the dataset, then a run to start, and then one list of episode keys per request. Another run may start
whenever it has no unfinished episode.
"""

import contextlib
import os
import pickle
import queue
import signal
import socket
import threading
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from wayfare.agents.base import report_system_exit
from wayfare.agents.seeding import seed_global_generators
from wayfare.envs.config import to_name_tuple
from wayfare.errors import InputError, WayfareError
from wayfare.runs.builders import create_agent
from wayfare.runs.config import RunConfig
from wayfare.runs.distributed.local import SHUTDOWN_TIMEOUT
from wayfare.runs.distributed.observations import restore_observations
from wayfare.runs.runner import EpisodeRunner, RunMetadata, UsageCounts
from wayfare.tasks import Episode, Task
from wayfare.utils.gc import pause_gc
from wayfare.utils.signals import Terminated


class StartRun(NamedTuple):
    """Tells the worker to open a run. It also answers a request that is pending from the previous run."""

    config: RunConfig
    task: Task
    observations: dict[str, bytes | None]
    """The result of `serialize_observations`."""


class WorkerReady(NamedTuple):
    """The worker has opened a run, and is idle."""

    description: RunMetadata
    host: str


class EpisodeRequest(NamedTuple):
    """The worker requests episodes. Unless it is idle, its other slots are blocked until the reply arrives."""

    is_idle: bool


class EpisodeFinished(NamedTuple):
    """An episode has ended."""

    record: bytes
    """As JSON, since extras may hold tensors."""
    metrics: dict[str, float]
    """Sent separately, because decoding the record converts integer metrics to floats."""
    counts: UsageCounts


class WorkerFailed(NamedTuple):
    """The worker raised an exception, and exits. `error_class` is None if `text` is a traceback."""

    error_class: type[WayfareError] | None
    text: str
    host: str


type WorkerMessage = WorkerReady | EpisodeRequest | EpisodeFinished | WorkerFailed


class _Worker:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._queue_messages, daemon=True).start()

    def _queue_messages(self) -> None:
        """Queue incoming messages. If the main process disconnects, exit even if the agent is blocked."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._inbox.put(self._connection.recv_bytes())
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        time.sleep(SHUTDOWN_TIMEOUT)
        os.killpg(0, signal.SIGKILL)

    def _receive_message(self) -> Any:
        message = self._inbox.get()
        with pause_gc():
            return pickle.loads(message)

    def send(self, message: WorkerMessage) -> None:
        with contextlib.suppress(ConnectionError):  # The listener thread handles the disconnection.
            self._connection.send_bytes(pickle.dumps(message))

    def serve_runs(self) -> None:
        dataset = self._receive_message()
        self._episodes = {episode.key: episode for episode in dataset.episodes}
        self._last_message = self._receive_message()
        seed_global_generators(self._last_message.config.seed)
        with report_system_exit(), contextlib.closing(create_agent(self._last_message.config)) as agent:
            while True:
                requested = (*to_name_tuple(agent.sensors), *self._last_message.task.observations)
                restore_observations(self._last_message.observations, requested)
                with contextlib.closing(
                    EpisodeRunner(self._last_message.config, self._last_message.task, dataset, agent)
                ) as runner:
                    self.send(WorkerReady(runner.describe_run(), socket.gethostname()))
                    self._run_episodes(runner)

    def _run_episodes(self, runner: EpisodeRunner) -> None:
        """Run episodes until the next run starts."""
        self._last_message = self._receive_message()
        while not isinstance(self._last_message, StartRun):
            for record in runner.run(self._iter_assigned_episodes()):
                self.send(EpisodeFinished(record.to_json(), record.metrics, runner.get_usage_counts()))
            if not isinstance(self._last_message, StartRun):
                self.send(EpisodeRequest(is_idle=True))
                self._last_message = self._receive_message()

    def _iter_assigned_episodes(self) -> Iterator[Episode]:
        while self._last_message and not isinstance(self._last_message, StartRun):
            yield from map(self._episodes.__getitem__, self._last_message)
            self.send(EpisodeRequest(is_idle=False))
            self._last_message = self._receive_message()


def _handle_sigterm(signal_number: int, _: object) -> None:
    signal.signal(signal_number, lambda *_: None)  # A second signal would interrupt the cleanup.
    raise Terminated


def serve(descriptor: int) -> None:
    """Serve the main process over the socket `descriptor`, until SIGTERM."""
    signal.signal(signal.SIGTERM, _handle_sigterm)
    os.set_inheritable(descriptor, False)
    worker = _Worker(Connection(descriptor))
    try:
        worker.serve_runs()
    except Terminated:
        raise SystemExit(128 + signal.SIGTERM) from None
    except WayfareError as error:
        text = "\n".join([str(error), *getattr(error, "__notes__", ())])
        worker.send(
            WorkerFailed(InputError if isinstance(error, InputError) else WayfareError, text, socket.gethostname())
        )
    except Exception:
        worker.send(WorkerFailed(None, traceback.format_exc().rstrip(), socket.gethostname()))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The main process sends SIGTERM after a failure.
