"""The WebSocket server. Connections are handled in a background thread, and the service runs in the caller's."""

import asyncio
import contextlib
import heapq
import hmac
import ipaddress
import logging
import math
import queue
import secrets
import socket
import threading
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from http import HTTPStatus

from websockets import http11
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.typing import DataLike

from wayfare.client import PROTOCOL_VERSION, TOKEN_VARIABLE, pack_message, read_token
from wayfare.errors import EpisodeError, InputError
from wayfare.serving.messages import CloseSession, Request, parse_request
from wayfare.serving.service import Call, Reply, Service
from wayfare.utils.terminal import escape_surrogates

# At the DEBUG level, websockets logs request headers, which include the token.
_WEBSOCKETS_LOGGER = logging.Logger("wayfare.serving.websockets", logging.CRITICAL)
_PING_INTERVAL = 20
_PING_TIMEOUT = 60
_CLOSE_TIMEOUT = 2
_LISTEN_BACKLOG = 1024


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """The address and limits of a server."""

    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback requires a token in $WAYFARE_TOKEN."""
    port: int = 8765
    """The TCP port. With 0, a free port is chosen."""
    max_sessions: int | None = None
    """The limit on concurrent connections. Defaults to 512 for an environment, 64 for a batched agent, and 8 for a
    single-episode class, which is instantiated for each."""
    max_message_mb: float | None = None
    """The limit on a request's size, in MiB. Defaults to 32 for an agent, and 1 for an environment."""
    idle_timeout: float = 600.0
    """A session is closed if it sends no request, or does not read its reply, for this many seconds."""


def open_listener(config: ServerConfig) -> socket.socket:
    """Validate `config` and bind its address. Call this before loading a model, so that errors appear at once."""
    for name in ("max_sessions", "max_message_mb", "idle_timeout"):
        value = getattr(config, name)
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be positive and finite, got {value}.")
    if not 0 <= config.port <= 65535:
        raise InputError(f"port must be in [0, 65535], got {config.port}.")
    try:
        token = read_token()
    except ValueError as error:
        raise InputError(str(error)) from None
    try:
        family, _, _, _, address = socket.getaddrinfo(config.host, config.port, type=socket.SOCK_STREAM)[0]
        if not (token or ipaddress.ip_address(address[0]).is_loopback):
            raise InputError(
                f"host {config.host} is not a loopback address, so clients must authenticate. Set {TOKEN_VARIABLE} "
                "to the same secret here and on each client, such as the output of `openssl rand -hex 16`."
            )
        return socket.create_server(address, family=family, backlog=_LISTEN_BACKLOG)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on host {config.host!r}, port {config.port}: {error}. Choose another host or port."
        ) from None


class _Connection(ServerConnection):
    async def ping(self, data: DataLike | None = None) -> Awaitable[float]:
        """The default payload is drawn from the global `random` generator, whose stream belongs to an episode."""
        return await super().ping(secrets.token_bytes(4) if data is None else data)


class Server:
    """Serves a `Service` on a socket from `open_listener`. Each connection is a session, and occupies one slot.

    Attributes:
        url: The address that clients connect to.
    """

    def __init__(self, service: Service, listener: socket.socket, config: ServerConfig) -> None:
        host, port = listener.getsockname()[:2]
        self.url = f"ws://[{host}]:{port}" if ":" in host else f"ws://{host}:{port}"
        self._service = service
        self._listener = listener
        self._idle_timeout = config.idle_timeout
        self._max_message_bytes = int((config.max_message_mb or service.default_message_mb) * (1 << 20))
        self._token = read_token()
        self._free_slots = list(range(service.slot_count))
        limits = {
            "sessions": service.slot_count,
            "message_bytes": self._max_message_bytes,
            "idle_seconds": config.idle_timeout,
        }
        header = {"protocol": PROTOCOL_VERSION, "service": service.name, "limits": limits}
        self._metadata = bytes(pack_message(header | service.metadata))
        self._loop = asyncio.new_event_loop()
        self._stop_event = asyncio.Event()
        self._is_stopping = False
        self._replies: list[tuple[asyncio.Future[Reply], Reply]] = []

    def serve_forever(self) -> None:
        """Process requests in this thread until `stop` is called or it is interrupted."""
        with self._run_network_thread():
            while not self._is_stopping:
                self._service.process_events()
                self._flush_replies()

    def stop(self) -> None:
        """Make `serve_forever` return. It may be called from any thread."""
        self._is_stopping = True
        self._service.events.put(lambda: None)

    @contextlib.contextmanager
    def _run_network_thread(self) -> Iterator[None]:
        def run_loop() -> None:
            try:
                with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                    runner.run(self._accept_connections())
            finally:
                self.stop()

        self._service.flush_replies = self._flush_replies
        thread = threading.Thread(target=run_loop, name="wayfare-server", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._stop_event.set)
            thread.join()
            with contextlib.suppress(queue.Empty):
                while True:
                    self._service.events.get_nowait()

    def _flush_replies(self) -> None:
        """Pass the finished replies to the network thread, with one wakeup for all of them."""
        if self._replies:
            self._loop.call_soon_threadsafe(_resolve_futures, self._replies)
            self._replies = []

    async def _accept_connections(self) -> None:
        server = await serve(
            self._handle_connection,
            sock=self._listener,
            backlog=_LISTEN_BACKLOG,
            process_request=self._check_handshake,
            create_connection=_Connection,
            compression=None,
            server_header=None,
            ping_interval=_PING_INTERVAL,
            ping_timeout=_PING_TIMEOUT,
            close_timeout=_CLOSE_TIMEOUT,
            max_size=self._max_message_bytes,
            max_queue=1,
            logger=_WEBSOCKETS_LOGGER,
        )
        await self._stop_event.wait()
        server.server.close()
        for connection in server.all_connections:
            connection.transport.abort()

    def _check_handshake(self, connection: ServerConnection, request: http11.Request) -> http11.Response | None:
        # Browsers add Origin to every WebSocket request, and Sec-Fetch-Site to the others. A page cannot remove them.
        if "Origin" in request.headers or "Sec-Fetch-Site" in request.headers:
            return connection.respond(HTTPStatus.FORBIDDEN, "Requests from web pages are refused.\n")
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        if self._token:
            credentials = ",".join(request.headers.get_all("Authorization")).partition(" ")[2]
            if not hmac.compare_digest(credentials.encode(errors="replace"), self._token.encode()):
                return connection.respond(HTTPStatus.UNAUTHORIZED, f"Set {TOKEN_VARIABLE} to the server's token.\n")
        return None

    async def _handle_connection(self, connection: ServerConnection) -> None:
        with contextlib.suppress(ConnectionClosed):
            if not self._free_slots:
                await connection.send(
                    f"busy: All {self._service.slot_count} sessions are in use. Retry, or raise --max-sessions."
                )
                return
            # The lowest index is reused first, because a single-episode agent is instantiated for each slot.
            slot = heapq.heappop(self._free_slots)
            try:
                await self._run_session(connection, slot)
            finally:
                if not self._stop_event.is_set():
                    await self._call_service(slot, CloseSession())
                heapq.heappush(self._free_slots, slot)

    async def _run_session(self, connection: ServerConnection, slot: int) -> None:
        reply: bytes | memoryview | str = self._metadata
        while True:
            try:
                async with asyncio.timeout(self._idle_timeout):
                    await connection.send(reply)
                    del reply  # An idle session holds no frames.
                    data = await connection.recv()
            except TimeoutError:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_CLOSE_TIMEOUT):
                        reason = f"idle for {self._idle_timeout:g} s (--idle-timeout)"
                        await connection.close(CloseCode.POLICY_VIOLATION, reason)
                connection.transport.abort()
                return
            try:
                request = parse_request(data, self._service.name)
                del data
                reply = _encode_reply(await self._call_service(slot, request))
                del request
            except InputError as error:
                reply = _encode_reply(error)

    def _call_service(self, slot: int, request: Request) -> asyncio.Future[Reply]:
        future: asyncio.Future[Reply] = self._loop.create_future()
        self._service.events.put(Call(slot, request, lambda reply: self._replies.append((future, reply))))
        return future


def _resolve_futures(replies: list[tuple[asyncio.Future[Reply], Reply]]) -> None:
    for future, reply in replies:
        if not future.done():
            future.set_result(reply)


def _encode_reply(reply: Reply) -> memoryview | str:
    """Return a result as MessagePack, or an error as text, which is openpi's convention."""
    if isinstance(reply, dict):
        try:
            return pack_message(reply)
        except (TypeError, ValueError, OverflowError) as error:
            return _encode_reply(RuntimeError(f"The reply cannot be encoded: {error}"))
    if isinstance(reply, InputError | EpisodeError):
        text = f"{'input' if isinstance(reply, InputError) else 'episode'}: {reply}"
    else:
        text = f"internal: {type(reply).__name__}: {reply}"
    return escape_surrogates(text[:2000])
