"""The HTTP server of `play`. It listens on loopback, and accepts requests only from its own page."""

import hmac
import json
import secrets
import socket
import threading
from collections.abc import Callable, Collection, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Annotated, Self

import msgspec

from wayfare.actions import ASK
from wayfare.errors import InputError
from wayfare.viz.templates import PAGES_DIRECTORY

MAX_QUESTION = 1000
"""The maximum length of a question, in characters."""

_HOST = "127.0.0.1"
_MAX_BODY_BYTES = 16 * MAX_QUESTION
_POLL_INTERVAL = 0.2
_FINAL_STATE_TIMEOUT = 2
_STATIC_FILES = {
    "": ("play.html", "text/html"),
    "play.js": ("play.js", "text/javascript"),
    "elements.js": ("elements.js", "text/javascript"),
    "style.css": ("style.css", "text/css"),
}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

type PageState = Mapping[str, object]
"""What `play.js` displays, as JSON."""


class _ActionRequest(msgspec.Struct):
    """An action id or a question. `turn` is the sequence number of the state that it responds to."""

    turn: int
    action: int | Annotated[str, msgspec.Meta(max_length=MAX_QUESTION, pattern=r"\S")]


class PlaySession:
    """A context manager that sends states to the page and receives actions. `announce` is called with the URL."""

    def __init__(self, port: int, announce: Callable[[str], object]) -> None:
        try:
            self._server = ThreadingHTTPServer((_HOST, port), lambda *arguments: _Handler(self, *arguments))
        except (OSError, OverflowError) as error:
            raise InputError(f"Port {port} cannot be used: {error}. Pass another --port, or omit it.") from None
        self._announce = announce
        self.token = secrets.token_urlsafe(16)
        """The first segment of every URL path, which denies access to the machine's other users."""
        self.is_open = False
        self._condition = threading.Condition()
        self._turn = 0
        self._state: PageState = {}
        self._allowed_actions: Collection[int] = ()
        self._action: int | str | None = None
        self._state_delivered = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._condition:
            was_open = self.is_open
            self.is_open = False
            self._condition.notify_all()
        if was_open:
            self._server.shutdown()
        self._server.server_close()

    def request_move(self, state: PageState, allowed_actions: Collection[int] = ()) -> int | str:
        """Publish a state, and block until the page sends one of `allowed_actions`, or anything if that is empty."""
        with self._condition:
            self._publish_state(state, allowed_actions)
            # A signal that is delivered to another thread is handled only when this thread wakes.
            while self._action is None:
                self._condition.wait(_POLL_INTERVAL)
            return self._action

    def show_final_state(self, state: PageState) -> None:
        """Publish the final state, and wait briefly for the page to receive it."""
        with self._condition:
            self._state_delivered = threading.Event()
            self._publish_state(state, ())
        self._state_delivered.wait(_FINAL_STATE_TIMEOUT)

    def handle_request(self, request: _ActionRequest | None, respond: Callable[[HTTPStatus, bytes], None]) -> None:
        """Submit an action, if there is one, and respond with the next state."""
        with self._condition:
            # An action for another turn comes from a second tab. It is ignored, and the tab gets the current state.
            if request and request.turn == self._turn and self._action is None:
                if not self._is_allowed(request.action):
                    respond(HTTPStatus.BAD_REQUEST, b"This task does not allow that action.")
                    return
                self._action = request.action
                self._condition.notify_all()
            self._condition.wait_for(lambda: self._action is None or not self.is_open)
            is_open = self.is_open
            # The standard encoder escapes lone surrogates, which an instruction or an answer may contain.
            content = json.dumps({**self._state, "turn": self._turn}).encode()
            state_delivered = self._state_delivered
        if is_open:
            respond(HTTPStatus.OK, content)
        else:
            respond(HTTPStatus.GONE, b"Wayfare has stopped. Repeat the command to continue.")
        state_delivered.set()

    def _is_allowed(self, action: int | str) -> bool:
        if not self._allowed_actions:
            return True
        if isinstance(action, str):
            return ASK in self._allowed_actions
        return action != ASK and action in self._allowed_actions

    def _publish_state(self, state: PageState, allowed_actions: Collection[int]) -> None:
        self._turn += 1
        self._state = state
        self._allowed_actions = allowed_actions
        self._action = None
        self._condition.notify_all()
        if not self.is_open:
            threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
            self.is_open = True
            self._announce(f"http://{_HOST}:{self._server.server_port}/{self.token}/")


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def __init__(
        self,
        session: PlaySession,
        connection: socket.socket,
        client_address: tuple[str, int],
        server: ThreadingHTTPServer,
    ) -> None:
        self._session = session
        super().__init__(connection, client_address, server)

    def do_GET(self) -> None:
        resource = self._authorize_request()
        if resource == "state":
            self._session.handle_request(None, self._send_content)
        elif resource in _STATIC_FILES:
            file_name, content_type = _STATIC_FILES[resource]
            self._send_content(HTTPStatus.OK, (PAGES_DIRECTORY / file_name).read_bytes(), content_type)
        elif resource is not None:
            self._send_content(HTTPStatus.NOT_FOUND, b"Page not found.")

    def do_POST(self) -> None:
        if self._authorize_request() is None:
            return
        try:
            content_length = int(self.headers.get("Content-Length", ""))
            if not 0 <= content_length <= _MAX_BODY_BYTES:
                raise ValueError(f"a question must have at most {MAX_QUESTION} characters")
            request = msgspec.json.decode(self.rfile.read(content_length), type=_ActionRequest)
        except (ValueError, msgspec.DecodeError) as error:
            self._send_content(HTTPStatus.BAD_REQUEST, f"Invalid action: {error}.".encode())
            return
        self._session.handle_request(request, self._send_content)

    def log_message(self, *_: object) -> None:
        """Log nothing, because URL paths contain the token."""

    def _authorize_request(self) -> str | None:
        """Return the requested resource's name, or send 403 and return None."""
        # Any port is accepted, for SSH tunnels. The host name must be loopback, which prevents DNS rebinding.
        host = self.headers.get("Host", "")
        token, separator, resource = self.path.removeprefix("/").partition("/")
        is_loopback = host.partition(":")[0] in (_HOST, "localhost")
        is_same_origin = self.headers["Origin"] in (None, f"http://{host}")
        has_token = separator and hmac.compare_digest(token.encode(), self._session.token.encode())
        if is_loopback and is_same_origin and has_token:
            return resource
        self._send_content(HTTPStatus.FORBIDDEN, b"Open the URL that `wayfare play` printed.")
        return None

    def _send_content(self, status: HTTPStatus, content: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        for name, value in _SECURITY_HEADERS.items():
            self.send_header(name, value)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)
