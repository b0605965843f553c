"""Launches worker subprocesses and exchanges messages with them. Each Ray actor also holds one."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Protocol

import joblib

SHUTDOWN_TIMEOUT = 10
"""Seconds that a worker has to close its agent before it is killed."""

_MAX_MESSAGES_PER_RECEIVE = 256
_THREAD_LIMIT_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Not multiprocessing's spawn, which would run the user's script again and cannot set a worker's environment.
_WORKER_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; from wayfare.runs.distributed.worker import serve; serve(int(sys.argv[1]))"
)


class WorkerLostError(Exception):
    """A worker exited without reporting an error. The message gives the cause."""


class WorkerConnection(Protocol):
    """A connection to one worker. One thread may send while another receives."""

    def send(self, message: bytes) -> None:
        """Deliver a message, or drop it if the worker is lost."""

    def receive(self) -> list[bytes]:
        """Block until at least one message arrives. Raises if the worker is lost."""

    def stop(self) -> None:
        """Ask the worker to shut down, without waiting."""

    def close(self) -> None:
        """Wait for a stopped worker until the shutdown timeout, and then kill its process group."""


class Launcher(Protocol):
    """Launches workers, locally or on a cluster."""

    workers: int

    def launch_worker(self, worker_index: int) -> WorkerConnection:
        """Launch the worker with this index in [0, `workers`), which determines its cores and GPU."""

    def close(self) -> None:
        """Release the launcher, after its workers have been closed."""


class SubprocessConnection:
    """A connection to a new subprocess. `environment` overrides its environment variables."""

    def __init__(self, environment: Mapping[str, str], working_directory: str | None = None) -> None:
        parent_socket, child_socket = socket.socketpair()
        with child_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _WORKER_PROGRAM, str(child_socket.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[child_socket.fileno()],
                env={**os.environ, **environment},
                cwd=working_directory,
                start_new_session=True,  # The main process handles Ctrl-C, and can kill the agent's children too.
            )
        self._connection = Connection(parent_socket.detach())

    def send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):
            self._connection.send_bytes(message)

    def receive(self) -> list[bytes]:
        messages: list[bytes] = []
        with contextlib.suppress(EOFError, OSError):
            # A child that the agent forked can keep the socket open after the worker's death.
            while not self._connection.poll(1) and self._process.poll() is None:
                pass
            while self._connection.poll() and len(messages) < _MAX_MESSAGES_PER_RECEIVE:
                messages.append(self._connection.recv_bytes())
        if messages:
            return messages
        exit_code = self._process.wait()
        raise WorkerLostError(
            f"was killed ({signal.strsignal(-exit_code)})" if exit_code < 0 else f"exited with status {exit_code}"
        )

    def stop(self) -> None:
        self._process.terminate()

    def close(self) -> None:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(SHUTDOWN_TIMEOUT)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def get_thread_limits(cores: float, workers: int) -> dict[str, str]:
    """Return the environment variables that limit a worker's thread pools to its share of the cores."""
    return dict.fromkeys(_THREAD_LIMIT_VARIABLES, str(max(int(cores // workers), 1)))


def _list_visible_gpus() -> list[str]:
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is not None:
        return [name for name in visible_devices.split(",") if name]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return [] if listing.returncode else listing.stdout.split()


class LocalLauncher:
    """Launches workers on this machine. GPUs are assigned round-robin, and the user's thread limits are preserved."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._gpus = _list_visible_gpus()
        limits = get_thread_limits(joblib.cpu_count(), workers)
        self._thread_limits = {name: limit for name, limit in limits.items() if name not in os.environ}

    def launch_worker(self, worker_index: int) -> WorkerConnection:
        gpu = {"CUDA_VISIBLE_DEVICES": self._gpus[worker_index % len(self._gpus)]} if self._gpus else {}
        return SubprocessConnection(self._thread_limits | gpu)

    def close(self) -> None:
        pass
