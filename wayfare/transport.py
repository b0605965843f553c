"""Messages between two Python processes, with large arrays in shared memory.

This file runs on Python 3.8 or later, needs only NumPy, and imports nothing from Wayfare. An interpreter without
Wayfare loads it by path: `runpy.run_path(path)["connect_to_parent"]()`.

A message is JSON (with NaN and infinity) that may also contain arrays and bytes. Tuples arrive as lists, NumPy scalars
as Python scalars, and paths as strings. Nothing is pickled. Shared memory is backed by unlinked files, so it cannot
outlive the two processes.
"""

from __future__ import annotations

import contextlib
import faulthandler
import json
import math
import mmap
import os
import select
import signal
import socket
import struct
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

_DESCRIPTORS_VARIABLE = "WAYFARE_CHANNEL_DESCRIPTORS"
_ARRAY_KEY = "__wayfare_array__"
_BYTES_KEY = "__wayfare_bytes__"
_ARRAY_KINDS = "biufcSU"
_ALIGNMENT = 64
_MIN_SHARED_BYTES = 1 << 14
"""Smaller payloads are sent through the socket."""
_MESSAGE_HEADER = struct.Struct("<QQ?")
"""The JSON's size, the payload's size, and whether the payload is in shared memory."""
_LOG_TAIL_BYTES = 4000
_EXIT_TIMEOUT = 2


class ChildError(RuntimeError):
    """A child process exited or timed out. `problem` completes "The process ...", and `log` is its last output."""

    def __init__(self, problem: str, log: str = "", exit_code: int | None = None, timed_out: bool = False) -> None:
        super().__init__(problem, log, exit_code, timed_out)
        self.problem = problem
        self.log = log
        self.exit_code = exit_code
        self.timed_out = timed_out

    def __str__(self) -> str:
        return f"The child process {self.problem}. Its output ends:\n{self.log or '(nothing)'}"


class _SharedBuffer:
    """One direction's growable shared memory. Its first byte is 1 while it holds a payload that is still unread."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._memory = mmap.mmap(descriptor, 0)

    @property
    def is_in_use(self) -> bool:
        return bool(self._memory[0])

    @is_in_use.setter
    def is_in_use(self, value: bool) -> None:
        self._memory[0] = value

    def get_payload(self, size: int) -> memoryview:
        end = _ALIGNMENT + size
        if end > len(self._memory):
            missing_bytes = end - os.fstat(self._descriptor).st_size
            # Writing allocates the blocks, so a full disk raises OSError here, not SIGBUS later.
            while missing_bytes > 0:
                missing_bytes -= os.pwrite(self._descriptor, bytes(missing_bytes), end - missing_bytes)
            self._memory = mmap.mmap(self._descriptor, 0)
        return memoryview(self._memory)[_ALIGNMENT:end]

    def close(self) -> None:
        os.close(self._descriptor)
        del self._memory


class Channel:
    """One end of an ordered, two-way message stream. It is not thread-safe.

    Attributes:
        connection: The socket, for `multiprocessing.connection.wait`.
        shared_memory: A region of fixed size, initially zero, whose layout the two processes define.
    """

    def __init__(self, connection: int, outgoing: int, incoming: int, fixed: int) -> None:
        """Take ownership of the descriptors of a socket and of three shared memory files."""
        self.connection = Connection(connection)
        self.shared_memory = mmap.mmap(fixed, 0)
        os.close(fixed)
        self._outgoing = _SharedBuffer(outgoing)
        self._incoming = _SharedBuffer(incoming)

    def send(self, message: object) -> None:
        """Send a message.

        Raises:
            TypeError: The message contains an unsupported type. Nothing was sent.
            ConnectionError: The other process has disconnected.
        """
        text, arrays, size = _encode_message(message)
        is_shared = size >= _MIN_SHARED_BYTES and not self._outgoing.is_in_use
        inline_payload = bytearray(0 if is_shared else size)
        payload = self._outgoing.get_payload(size) if is_shared else inline_payload
        for offset, array in arrays:
            np.ndarray(array.shape, array.dtype, payload, offset)[...] = array
        if is_shared:
            self._outgoing.is_in_use = True
        self.connection.send_bytes(_MESSAGE_HEADER.pack(len(text), size, is_shared) + text + inline_payload)

    def receive(self) -> Any:
        """Block until the next message arrives, and return it. Its arrays are writable copies.

        Raises:
            EOFError, ConnectionError: The other process has disconnected.
        """
        content = self.connection.recv_bytes()
        text_size, size, is_shared = _MESSAGE_HEADER.unpack_from(content)
        text_end = _MESSAGE_HEADER.size + text_size
        payload = self._incoming.get_payload(size) if is_shared else memoryview(content)[text_end:]
        message = _decode_message(content[_MESSAGE_HEADER.size : text_end], payload)
        if is_shared:
            self._incoming.is_in_use = False
        return message

    def close(self) -> None:
        """Disconnect, and release the message buffers."""
        if not self.connection.closed:
            self.connection.close()
            self._outgoing.close()
            self._incoming.close()


def _encode_message(message: object) -> tuple[bytes, list[tuple[int, np.ndarray]], int]:
    """Return a message's JSON, its arrays with their payload offsets, and the payload's size."""
    arrays = []
    size = 0

    def encode_value(value: object) -> object:
        nonlocal size
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, bytes):
            return {_BYTES_KEY: np.frombuffer(value, np.uint8)}
        if not isinstance(value, np.ndarray) or value.dtype.kind not in _ARRAY_KINDS:
            raise TypeError(f"A message cannot contain a value of type {getattr(value, 'dtype', type(value))}.")
        offset = size
        arrays.append((offset, value))
        size += math.ceil(value.nbytes / _ALIGNMENT) * _ALIGNMENT
        return {_ARRAY_KEY: (value.shape, value.dtype.str, offset)}

    text = json.dumps(message, default=encode_value).encode()
    return text, arrays, size


def _decode_message(text: bytes, payload: memoryview) -> object:
    def decode_object(fields: dict) -> object:
        if _ARRAY_KEY in fields:
            shape, dtype, offset = fields[_ARRAY_KEY]
            # Unlike the ndarray constructor, frombuffer rejects object arrays.
            return np.frombuffer(payload[offset:], dtype, math.prod(shape)).reshape(shape).copy()
        return fields[_BYTES_KEY].tobytes() if _BYTES_KEY in fields else fields

    return json.loads(text, object_hook=decode_object)


class ChildProcess:
    """A subprocess that calls `connect_to_parent`, and the channel to it. Replies arrive in request order.

    The child has its own process group, so a terminal's SIGINT does not reach it. `close`, garbage collection and
    interpreter exit all kill that group. Daemonic `multiprocessing` workers may create instances.

    Args:
        command: The program and its arguments.
        timeout: The limit in seconds on each `send` and `receive`, or None.
        shared_bytes: The size of `channel.shared_memory`.
        environment: The child's environment variables. Defaults to those of this process.
        capture_output: Keep the child's stdout and stderr for `read_log_tail`, instead of inheriting them.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike],
        timeout: float | None = None,
        shared_bytes: int = _ALIGNMENT,
        environment: Mapping[str, str] | None = None,
        capture_output: bool = True,
    ) -> None:
        self.timeout = timeout
        with contextlib.ExitStack() as exit_stack:
            self._log_file = exit_stack.enter_context(tempfile.TemporaryFile("ab+"))
            parent_socket, child_socket = socket.socketpair()
            parent_socket.setblocking(True)
            child_socket.setblocking(True)
            parent_socket.setsockopt(
                socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", math.ceil(timeout or 0), 0)
            )
            requests, replies, fixed = map(_create_shared_file, (_ALIGNMENT, _ALIGNMENT, shared_bytes))
            self.channel = Channel(parent_socket.detach(), requests, replies, os.dup(fixed))
            exit_stack.callback(self.channel.close)
            descriptors = child_socket.fileno(), replies, requests, fixed
            output = self._log_file if capture_output else None
            with child_socket, os.fdopen(fixed, "rb"):
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=descriptors,
                    env={
                        **(os.environ if environment is None else environment),
                        _DESCRIPTORS_VARIABLE: json.dumps(descriptors),
                    },
                    start_new_session=True,
                )
            exit_stack.callback(_kill_process_group, self.process, os.getpid())
            self.close = weakref.finalize(self, exit_stack.pop_all().close)

    def send(self, message: object) -> None:
        """Send a message. Raises ChildError, after closing, if the child has exited or does not read in time."""
        try:
            self.channel.send(message)
        except BlockingIOError:
            raise self.abort_on_timeout() from None
        except ConnectionError:
            raise self._close_after_exit() from None

    def receive(self) -> Any:
        """Return the next message. Raises ChildError, after closing, if the child exits or does not reply in time."""
        if self.timeout is not None and not self.channel.connection.poll(self.timeout):
            raise self.abort_on_timeout()
        try:
            return self.channel.receive()
        except (EOFError, ConnectionError):
            raise self._close_after_exit() from None

    def read_log_tail(self) -> str:
        """Return the tail of the child's captured stdout and stderr."""
        self._log_file.seek(max(0, self._log_file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log_file.read().decode(errors="replace").strip()

    def abort_on_timeout(self) -> ChildError:
        """Make the child print its stack, stop it, and return the error to raise."""
        self.process.send_signal(signal.SIGUSR1)
        return ChildError(f"timed out after {self.timeout:g} s", self._close_and_read_log()[1], timed_out=True)

    def _close_after_exit(self) -> ChildError:
        exit_code, log = self._close_and_read_log()
        if exit_code is None:
            return ChildError("closed its connection", log)
        problem = f"was killed ({signal.strsignal(-exit_code)})" if exit_code < 0 else f"exited with status {exit_code}"
        return ChildError(problem, log, exit_code)

    def _close_and_read_log(self) -> tuple[int | None, str]:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_TIMEOUT)
        exit_code = self.process.returncode
        log = self.read_log_tail()
        self.close()
        return exit_code, log


def _create_shared_file(size: int) -> int:
    # An unlinked file cannot leak, and is not limited by a container's small /dev/shm.
    with tempfile.TemporaryFile() as backing_file:
        backing_file.write(bytes(size))
        return os.dup(backing_file.fileno())


def _kill_process_group(process: subprocess.Popen, owner_pid: int) -> None:
    # A forked process inherits the finalizer, but does not own the child.
    if os.getpid() == owner_pid:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def connect_to_parent() -> Channel:
    """Return the channel to the `ChildProcess` that started this process.

    Once the parent disconnects, `receive` raises EOFError. If this process is still running two seconds later, its
    process group is killed. A crash or a timeout prints the Python stack.
    """
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, chain=True)
    descriptors = json.loads(os.environ.pop(_DESCRIPTORS_VARIABLE))
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    threading.Thread(target=_exit_after_disconnect, args=descriptors[:1], daemon=True).start()
    return Channel(*descriptors)


def _exit_after_disconnect(descriptor: int) -> None:
    poller = select.poll()
    poller.register(descriptor, select.POLLHUP)
    poller.poll()
    time.sleep(_EXIT_TIMEOUT)
    os.killpg(0, signal.SIGKILL)
