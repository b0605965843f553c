"""Launches workers on a Ray cluster. Each actor only relays to a subprocess, so workers match local ones."""

import logging
import math
import os
import socket
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wayfare.errors import InputError
from wayfare.plugins import require_extra
from wayfare.runs.distributed.local import (
    SHUTDOWN_TIMEOUT,
    SubprocessConnection,
    WorkerConnection,
    WorkerLostError,
    get_thread_limits,
)

# Under `uv run`, Ray would upload the working directory, including the data, and run the workers in that copy.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
# With the default 20 retries, a stale `auto` address from a crashed cluster takes ten minutes to fail.
os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "2")
with require_extra("ray"):
    import ray

_CONNECT_TIMEOUT = 10


class _RelayActor(SubprocessConnection):
    """The Ray actor. Its subprocess inherits the GPU that Ray assigned."""

    def __init__(self, environment: dict[str, str], working_directory: str) -> None:
        super().__init__(environment, working_directory if Path(working_directory).is_dir() else None)

    def shut_down(self) -> None:
        self.stop()
        self.close()


class _RayConnection:
    """A worker connection through Ray. Calls block until the cluster has resources for the actor."""

    def __init__(self, actor: "ray.actor.ActorHandle") -> None:
        self._actor = actor
        self._has_started = False
        self._shutdown_refs: list[ray.ObjectRef] = []

    def send(self, message: bytes) -> None:
        try:
            ray.get(self._actor.send.remote(message))
            self._has_started = True
        except ray.exceptions.RayError:
            # After a transient network error, the worker would wait for this message forever.
            ray.kill(self._actor)

    def receive(self) -> list[bytes]:
        try:
            return ray.get(self._actor.receive.remote())
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            raise WorkerLostError(
                cause if isinstance(cause, WorkerLostError) else f"was lost by Ray ({error})"
            ) from None

    def stop(self) -> None:
        if self._has_started:
            self._shutdown_refs = [self._actor.shut_down.remote()]

    def close(self) -> None:
        try:
            ray.wait(self._shutdown_refs, timeout=SHUTDOWN_TIMEOUT + 1)
        finally:
            ray.kill(self._actor)


class ResourceAllocation(NamedTuple):
    """The number of workers on a cluster, and the resources and thread limits of each."""

    workers: int
    cores: float
    gpus: float
    limits: dict[str, str]

    @classmethod
    def from_nodes(
        cls, nodes: Sequence[Mapping[str, float]], workers: int | None, max_workers: int
    ) -> "ResourceAllocation":
        """Divide node resources among workers. Every node must have CPUs. If any has GPUs, only those are used."""
        unit = "GPU" if any(node.get("GPU") for node in nodes) else "CPU"
        used_nodes = [node for node in nodes if node.get(unit)]
        unit_count = sum(node[unit] for node in used_nodes)
        workers = min(workers or math.ceil(unit_count), max_workers)
        # Every node must fit its share of the workers, and threads cannot use another node's cores.
        workers_per_unit = math.ceil(workers / unit_count)
        cores = min(node["CPU"] / (node[unit] * workers_per_unit) for node in used_nodes)
        threads = min(node["CPU"] / math.ceil(workers * node[unit] / unit_count) for node in used_nodes)
        return cls(
            workers,
            _round_resource(cores),
            _round_resource(1 / workers_per_unit) if unit == "GPU" else 0,
            get_thread_limits(threads, 1),
        )


class RayLauncher:
    """Launches workers on a running cluster: by default one per GPU, or else one per core, up to `max_workers`."""

    def __init__(self, address: str, workers: int | None, max_workers: int) -> None:
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            _connect_to_cluster(address)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes:
            self.close()
            raise InputError(f"The Ray cluster at {address} has no CPUs. Start its nodes first.")
        self.workers, cores, gpus, self._thread_limits = ResourceAllocation.from_nodes(nodes, workers, max_workers)
        self._actor_class = ray.remote(
            num_cpus=cores,
            num_gpus=gpus,
            scheduling_strategy="SPREAD",
            max_concurrency=3,  # send, receive and shut_down run concurrently.
        )(_RelayActor)

    def launch_worker(self, worker_index: int) -> WorkerConnection:
        return _RayConnection(self._actor_class.remote(self._thread_limits, str(Path.cwd())))

    def close(self) -> None:
        if self._owns_connection:
            ray.shutdown()


def _round_resource(amount: float) -> float:
    """Clamp to one CPU or GPU, and round down to Ray's resolution of 0.0001."""
    return math.floor(min(amount, 1) * 10000) / 10000


def _connect_to_cluster(address: str) -> None:
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    try:
        if address != "auto":
            # Ray takes minutes to reject a wrong address, and for some addresses it starts a new cluster.
            parts = urllib.parse.urlsplit(f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError("it has no host and port")
            socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT).close()
        ray.init(address, logging_level=logging.WARNING)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        # Ray wraps the reason, such as another version of Python or a machine that is not one of the nodes.
        raise InputError(
            f"The Ray cluster at {address!r} cannot be joined ({error.__cause__ or error}). On one of its nodes, "
            "give the running head's HOST:PORT, or use --workers alone on one machine."
        ) from None
