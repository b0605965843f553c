"""Runs servers in threads."""

import contextlib
import threading


@contextlib.contextmanager
def run_server(server_context):
    """Yield the URL of a server that runs in a background thread."""
    with server_context as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        try:
            yield server.url
        finally:
            server.stop()
            thread.join()
