"""Runs episodes on local or Ray workers, and collects their records in the main process."""

import contextlib
import dataclasses
import pickle
import queue
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import cloudpickle

from wayfare.errors import InputError, WayfareError
from wayfare.runs.config import RunConfig
from wayfare.runs.distributed.local import Launcher, LocalLauncher, WorkerConnection, WorkerLostError
from wayfare.runs.distributed.observations import serialize_observations
from wayfare.runs.distributed.scheduler import EpisodeScheduler
from wayfare.runs.distributed.worker import (
    EpisodeFinished,
    EpisodeRequest,
    StartRun,
    WorkerFailed,
    WorkerMessage,
    WorkerReady,
)
from wayfare.runs.runner import RunMetadata, UsageCounts, sum_counts
from wayfare.tasks import Dataset, Episode, Record, Task
from wayfare.utils.progress import get_console

MAX_WORKERS = 1024
_MAX_LOSSES_PER_WORKER = 4
"""The run aborts after this many losses per worker with no episode finished in between."""


class WorkerError(WayfareError):
    """A worker raised an exception, whose traceback is in the message, or workers died repeatedly."""


class _WorkerHandle:
    """A handle on a worker. Sending and receiving have their own threads, so neither blocks the pool."""

    def __init__(
        self,
        worker_index: int,
        connection: WorkerConnection,
        inbox: "queue.SimpleQueue[tuple[_WorkerHandle, WorkerMessage | Exception]]",
    ) -> None:
        self.index = worker_index
        self.connection = connection
        self.name = f"Worker {worker_index}"
        self.pending_run_count = 0
        """The number of runs that the worker was sent and has not opened yet."""
        self.is_idle = False
        self._sender = ThreadPoolExecutor(1)
        self._listener = threading.Thread(target=self._receive_messages, args=[inbox], daemon=True)
        self._listener.start()

    def _receive_messages(self, inbox: "queue.SimpleQueue[tuple[_WorkerHandle, WorkerMessage | Exception]]") -> None:
        try:
            while True:
                for message in self.connection.receive():
                    inbox.put((self, pickle.loads(message)))
        except Exception as error:
            inbox.put((self, error))

    def send(self, message: bytes) -> None:
        self._sender.submit(self.connection.send, message)

    def close(self) -> None:
        self._sender.shutdown(wait=False, cancel_futures=True)
        self.connection.close()
        # Join both threads, since a Ray call after `ray.shutdown` would start a new cluster.
        self._sender.shutdown()
        self._listener.join()


class WorkerPool:
    """Workers that each hold an agent. After a run is opened, the pool is the source of its records."""

    def __init__(self, config: RunConfig, dataset: Dataset) -> None:
        self._launcher = _create_launcher(config, len(dataset.episodes))
        self._pickled_dataset = cloudpickle.dumps(dataset)
        self._is_quiet = config.quiet
        self._inbox: queue.SimpleQueue[tuple[_WorkerHandle, WorkerMessage | Exception]] = queue.SimpleQueue()
        self._workers: dict[int, _WorkerHandle] = {}
        self._consecutive_losses = 0

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.closing(self._launcher), contextlib.ExitStack() as exit_stack:
            for worker in self._workers.values():
                exit_stack.callback(worker.close)
                worker.connection.stop()

    def open_run(self, config: RunConfig, task: Task) -> "WorkerPool":
        """Start a run on every worker. The first call launches the workers, and later calls reuse their agents."""
        try:
            message = StartRun(dataclasses.replace(config, quiet=True), task, serialize_observations())
            self._start_message = cloudpickle.dumps(message)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(f"The agent or task cannot be sent to workers: {error}. Name it as module:Name.") from None
        self._metadata: RunMetadata | None = None
        self._counts: dict[_WorkerHandle, UsageCounts] = {}
        self._scheduler = EpisodeScheduler([], self._launcher.workers)
        if not self._workers:
            self._print_status(f"Starting workers: {self._launcher.workers}.")
        for worker_index in range(self._launcher.workers):
            self._start_run(worker_index)
        return self

    def describe_run(self) -> RunMetadata:
        """Return the run metadata of the first worker that is ready. The other workers must match it."""
        while self._metadata is None:
            self._handle_message(*self._inbox.get())
        return self._metadata

    def run(self, episodes: Iterable[Episode]) -> Iterator[Record]:
        """Yield each episode's record exactly once, even if workers are lost."""
        self._scheduler = EpisodeScheduler(episodes, self._launcher.workers)
        while self._scheduler.unfinished:
            for worker in self._workers.values():
                assigned = self._scheduler.assign_episodes(worker) if worker.is_idle else []
                if assigned:
                    self._send_episodes(worker, assigned)
            yield from self._handle_message(*self._inbox.get())

    def get_usage_counts(self) -> UsageCounts:
        """Return the usage summed over all workers, including lost ones."""
        return sum_counts(self._counts.values())

    def close(self) -> None:
        """Do nothing: a worker closes one run when it opens the next."""

    def _start_run(self, worker_index: int) -> None:
        if worker_index not in self._workers:
            self._workers[worker_index] = _WorkerHandle(
                worker_index, self._launcher.launch_worker(worker_index), self._inbox
            )
            self._workers[worker_index].send(self._pickled_dataset)
        worker = self._workers[worker_index]
        worker.pending_run_count += 1
        worker.is_idle = False
        worker.send(self._start_message)

    def _send_episodes(self, worker: _WorkerHandle, episodes: list[Episode]) -> None:
        worker.is_idle = False
        worker.send(pickle.dumps([episode.key for episode in episodes]))

    def _handle_message(self, worker: _WorkerHandle, message: WorkerMessage | Exception) -> list[Record]:
        match message:
            case WorkerReady(metadata, host):
                worker.name = f"Worker {worker.index} on {host}"
                worker.pending_run_count -= 1
                if not worker.pending_run_count:
                    self._accept_worker(worker, metadata)
            case EpisodeRequest() if worker.pending_run_count:
                pass
            case EpisodeRequest(is_idle=True):
                worker.is_idle = True
            case EpisodeRequest():
                self._send_episodes(worker, self._scheduler.assign_episodes(worker))
            case EpisodeFinished(line, metrics, counts):
                record = dataclasses.replace(Record.from_json(line, worker.name), metrics=metrics)
                self._scheduler.mark_finished(worker, record.episode.key)
                self._counts[worker] = counts
                self._consecutive_losses = 0
                return [record]
            case WorkerFailed(error_class, text, host):
                name = f"Worker {worker.index} on {host}"
                raise error_class(f"{name}: {text}") if error_class else WorkerError(f"{name} failed.\n{text}")
            case WorkerLostError():
                return self._replace_worker(worker, f"{worker.name} {message}")
            case _:
                raise message
        return []

    def _accept_worker(self, worker: _WorkerHandle, metadata: RunMetadata) -> None:
        self._metadata = self._metadata or metadata
        expected = self._metadata.identity | self._metadata.fingerprint
        actual = metadata.identity | metadata.fingerprint
        mismatched_keys = [key for key in expected | actual if expected.get(key) != actual.get(key)]
        if mismatched_keys:
            raise InputError(
                f"{worker.name} differs from the first worker in: {', '.join(mismatched_keys)}. "
                "Give every machine the same scenes, models and version of Wayfare."
            )
        worker.is_idle = True

    def _replace_worker(self, worker: _WorkerHandle, cause: str) -> list[Record]:
        """Replace a lost worker. Return an errored record for an episode that repeatedly kills workers."""
        self._workers.pop(worker.index).close()
        self._consecutive_losses += 1
        if self._consecutive_losses >= _MAX_LOSSES_PER_WORKER * self._launcher.workers:
            raise WorkerError(
                f"{self._consecutive_losses} workers in a row were lost with no episode finished. {cause}. "
                "If memory ran out, lower --workers or --slots. Repeat the command to resume."
            )
        self._print_status(f"{cause}. Starting a replacement, and requeuing its unfinished episodes.")
        self._start_run(worker.index)
        error = f"{cause}, the third to be lost in this episode."
        return [
            Record(
                episode=episode, seed=0, status="errored", actions=[], poses=[], distances=[], collided=[], error=error
            )
            for episode in self._scheduler.reclaim_episodes(worker)
        ]

    def _print_status(self, text: str) -> None:
        if not self._is_quiet:
            get_console(stderr=True).print(text)


def _create_launcher(config: RunConfig, episode_count: int) -> Launcher:
    if config.workers is not None and not 1 <= config.workers <= MAX_WORKERS:
        raise InputError(f"workers must be in [1, {MAX_WORKERS}], got {config.workers}.")
    for name in ("device", "perception_device"):
        if str(getattr(config, name)).partition(":")[2] not in ("", "0"):
            raise InputError(
                f"{name} is {getattr(config, name)}, but each worker sees only its own GPU. "
                "Give cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES."
            )
    if config.ray is None:
        return LocalLauncher(min(config.workers or 1, episode_count))
    from wayfare.runs.distributed.ray import RayLauncher

    return RayLauncher(config.ray, config.workers, min(episode_count, MAX_WORKERS))
