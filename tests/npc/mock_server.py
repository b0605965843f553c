"""A mock OpenAI-compatible server on loopback, with configurable replies."""

import contextlib
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def build_completion(text, finish_reason="stop", **message):
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", "content": text, **message}}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}


class MockChatServer(ThreadingHTTPServer):
    """`respond(messages)` returns text, or a status and a JSON body. `requests` holds each one's headers and body.

    The body may also be an iterator of bytes, which is streamed. `served_model` is reported as the reply's `model`.
    """

    request_queue_size = 256
    block_on_close = False

    def __init__(self, respond=lambda messages: "route"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.requests = []
        self.served_model = None
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.headers, body))
        reply = self.server.respond(body["messages"])
        status, payload = build_completion(reply) if isinstance(reply, str) else reply
        if isinstance(payload, dict) and self.server.served_model:
            payload = {"model": self.server.served_model} | payload
        # The client may have timed out and disconnected.
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            if isinstance(payload, Iterator):
                self.send_header("Connection", "close")
                chunks = payload
            else:
                chunks = [json.dumps(payload).encode()]
                self.send_header("Content-Length", str(len(chunks[0])))
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass
