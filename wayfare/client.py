"""The client of `wayfare serve`, protocol version 1. The protocol is specified in docs/serving.md.

Copy this file to any machine with Python 3.8 or later, and `pip install numpy msgpack websockets`. It imports nothing
from Wayfare. A client is one session, which runs one episode at a time, and is not thread-safe.
"""

from __future__ import annotations

import contextlib
import logging
import math
import os
import re
import socket
import struct
from collections.abc import Mapping
from typing import Any, TypeVar

import msgpack
import numpy as np
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect
from websockets.uri import parse_uri

PROTOCOL_VERSION = 1
TOKEN_VARIABLE = "WAYFARE_TOKEN"

_DTYPE_PATTERN = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")
_MAX_CONTAINER_LENGTH = 1 << 16
_MAX_REPLY_BYTES = 1 << 30
_RECEIVE_BUFFER_BYTES = 1 << 20
# At the DEBUG level, websockets logs request headers, which include the token.
_LOGGER = logging.Logger("wayfare.client", logging.CRITICAL)
_ClientT = TypeVar("_ClientT", bound="Client")


class ServerError(RuntimeError):
    """The server refused a connection or a request. `code` is input, episode, internal, denied or busy."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def pack_message(message: Mapping[str, Any]) -> memoryview:
    """Encode a message as MessagePack, with arrays in openpi's format."""
    packer = msgpack.Packer(default=_pack_array, autoreset=False)
    packer.pack(message)
    return packer.getbuffer()


def _pack_array(value: object) -> object:
    if not isinstance(value, (np.ndarray, np.generic)) or not _DTYPE_PATTERN.fullmatch(value.dtype.str):
        raise TypeError(f"A message cannot contain a value of type {getattr(value, 'dtype', type(value))}.")
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    return {b"__ndarray__": True, b"data": data, b"dtype": value.dtype.str, b"shape": value.shape}


def unpack_message(data: bytes, max_values: float = math.inf) -> dict[str, Any]:
    """Decode a message. Its arrays are read-only. Raises ValueError if it is malformed or exceeds `max_values`."""
    value_count = 0

    def count_values(container: Any) -> Any:
        nonlocal value_count
        value_count += len(container) + 1
        if value_count > max_values:
            raise ValueError(f"it has more than {max_values:,} values outside arrays")
        return container

    def reject_extension(code: int, _: bytes) -> None:
        raise ValueError(f"it has the MessagePack extension type {code}")

    max_length = -1 if max_values == math.inf else _MAX_CONTAINER_LENGTH
    try:
        message = msgpack.unpackb(
            data,
            object_hook=lambda fields: _unpack_array(count_values(fields)),
            list_hook=count_values,
            ext_hook=reject_extension,
            max_array_len=max_length,
            max_map_len=max_length,
            max_ext_len=0,
        )
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise ValueError(f"The message is malformed: {str(error)[:200] or type(error).__name__}.") from None
    if not isinstance(message, dict):
        raise ValueError(f"A message must be a map, got {type(message).__name__}.")
    return message


def _unpack_array(fields: dict[Any, Any]) -> object:
    if b"__ndarray__" not in fields and b"__npgeneric__" not in fields:
        return fields
    dtype = fields[b"dtype"]
    data = fields[b"data"]
    if not _DTYPE_PATTERN.fullmatch(dtype):
        raise ValueError(f"dtype must be a boolean, integer or float type, got {dtype[:20]!r}")
    if b"__ndarray__" in fields:
        return np.frombuffer(data, dtype).reshape(tuple(fields[b"shape"]))
    if not isinstance(data, (int, float)):
        raise ValueError(f"a scalar must be a number, got {type(data).__name__}")
    with np.errstate(over="ignore"):
        return np.dtype(dtype).type(data)


def read_token() -> str | None:
    """Return $WAYFARE_TOKEN, or None if it is unset. Raises ValueError, without the value, if it is invalid."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if token and not re.fullmatch(r"[!-~]{16,1024}", token):
        raise ValueError(f"{TOKEN_VARIABLE} must be 16 to 1024 printable ASCII characters, with no spaces.")
    return token or None


class Client:
    """A connection to a server. The token, if the server needs one, is read from $WAYFARE_TOKEN.

    Args:
        url: The server's address, such as ws://127.0.0.1:8765.
        timeout: The limit in seconds on connecting, on sending a request, and on waiting for its reply.

    Attributes:
        metadata: What the server sent first: its task, sensors and limits.

    Raises:
        ServerError: The server refused the connection, or has another protocol version or service.
        ConnectionError: The server is unreachable or has timed out. Any method may raise this, and closes the client.
    """

    service = ""

    def __init__(self, url: str, timeout: float = 300.0) -> None:
        token = read_token()
        self._url = url
        self._timeout = timeout
        self._exit_stack = contextlib.ExitStack()
        self._socket: socket.socket | None = None
        try:
            address = parse_uri(url)
            # With an open socket, websockets follows no redirect and uses no proxy, which would receive the token.
            self._socket = self._exit_stack.enter_context(
                socket.create_connection((address.host, address.port), timeout)
            )
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            send_timeout = struct.pack("ll", math.ceil(timeout), 0)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, send_timeout)
            self._socket.settimeout(None)
            connection = connect(
                url,
                sock=self._socket,
                additional_headers={"Authorization": f"Api-Key {token}"} if token else None,
                compression=None,
                open_timeout=timeout,
                max_size=_MAX_REPLY_BYTES,
                logger=_LOGGER,
            )
            self._websocket = self._exit_stack.enter_context(connection)
        except InvalidStatus as error:
            self.abort()
            reason = bytes(error.response.body or b"").decode(errors="replace").strip()[:500]
            code = "busy" if error.response.status_code == 503 else "denied"
            raise ServerError(code, f"{url} refused the connection: {reason or error}") from None
        except (OSError, EOFError, WebSocketException) as error:
            self.abort()
            raise ConnectionError(f"Cannot connect to {url}: {error}") from None
        self._websocket.recv_bufsize = _RECEIVE_BUFFER_BYTES
        self.metadata = self.request(None)
        for key, expected in (("protocol", PROTOCOL_VERSION), ("service", self.service)):
            if expected and self.metadata.get(key) != expected:
                self.close()
                raise ServerError("denied", f"{url} has {key} {self.metadata.get(key)!r}, expected {expected!r}.")

    def request(self, message: Mapping[str, Any] | None) -> dict[str, Any]:
        """Send `message`, unless it is None, and return the server's next message."""
        data = None if message is None else pack_message(message)
        try:
            if data is not None:
                self._websocket.send(data)
            reply = self._websocket.recv(self._timeout)
        except BaseException as error:
            self.abort()  # A late reply would be taken for that of the next request.
            if isinstance(error, TimeoutError) or isinstance(error.__cause__, BlockingIOError):
                raise ConnectionError(f"{self._url} timed out after {self._timeout:g} s.") from None
            if isinstance(error, (OSError, WebSocketException)):
                raise ConnectionError(f"The connection to {self._url} was closed: {error}") from None
            raise
        if isinstance(reply, str):
            code, _, text = reply.partition(": ")
            raise ServerError(code, text)
        return unpack_message(reply)

    def close(self) -> None:
        """End the session."""
        self._exit_stack.close()

    def abort(self) -> None:
        """End the session without waiting for the server. Another thread may call this to interrupt a request."""
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        self.close()

    def __enter__(self: _ClientT) -> _ClientT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AgentClient(Client):
    """A session of `wayfare serve agent`."""

    service = "agent"

    def configure(self, **robot: Mapping[str, Any]) -> None:
        """Describe the robot once, as `camera`, `depth_camera` and `body`. The server then converts its frames."""
        self.request({"type": "configure", **robot})

    def reset(self, seed: int = 0) -> None:
        """Begin an episode."""
        self.request({"type": "reset", "seed": seed})

    def act(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """Return the reply to one observation: its `action`, and the agent's `extras` if there are any."""
        return self.request({"type": "act", "observation": observation})


class EnvClient(Client):
    """A session of `wayfare serve env`."""

    service = "env"

    def list_episodes(self, offset: int = 0, count: int = 1000) -> list[dict[str, Any]]:
        """Return the `key`, `scene` and `instruction` of up to `count` episodes, from the index `offset`."""
        return self.request({"type": "list_episodes", "offset": offset, "count": count})["episodes"]

    def reset(self, episode: str | int, seed: int = 0, image_format: str = "raw") -> dict[str, Any]:
        """Begin an episode, given by key or index. Return its `observation` and `info`. RGB frames are raw or jpeg."""
        return self.request({"type": "reset", "episode": episode, "seed": seed, "image_format": image_format})

    def step(self, action: object, extras: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Execute an action or a list of them. Return `observation`, `reward`, `terminated`, `truncated` and `info`."""
        return self.request({"type": "step", "action": action, "extras": extras})

    def save_state(self) -> str:
        """Save the episode's state. Any session can restore the returned id, until this one ends."""
        return self.request({"type": "save_state"})["state"]

    def restore_state(self, state: str, seed: int | None = None, image_format: str = "raw") -> dict[str, Any]:
        """Continue from a saved state, optionally with another seed. Return its `observation` and `info`."""
        return self.request({"type": "restore_state", "state": state, "seed": seed, "image_format": image_format})

    def delete_state(self, state: str) -> None:
        """Delete a state that this session saved."""
        self.request({"type": "delete_state", "state": state})
