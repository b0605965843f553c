"""A real Ray cluster on the loopback interface, which speaks to nothing else."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LOOPBACK_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    # With statistics off, `ray start` still posts that they are off. This is no URL, so nothing is sent.
    "RAY_USAGE_STATS_REPORT_URL": "off",
    # Without this, Ray swaps 127.0.0.1 for the address that routes to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextlib.contextmanager
def start_ray_head(*options):
    """Start a head, and give its address. A process that joins it needs `LOOPBACK_ENVIRONMENT` in its environment."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Short, since it holds Unix sockets.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # The head asks cloud metadata servers where it is, even with statistics off, unless it finds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", f"--port={port}"]
        command += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--no-monitor", f"--temp-dir={home}"]
        command += ["--object-store-memory=80000000", '--resources={"TPU": 0}']
        command += ["--min-worker-port=0", "--max-worker-port=0", *options]
        environment = (
            os.environ
            | LOOPBACK_ENVIRONMENT
            | {"HOME": home, "PYTHONUNBUFFERED": "1", "RAY_enable_worker_prestart": "0"}
        )
        environment.pop("CUDA_VISIBLE_DEVICES", None)
        log = Path(home, "log")
        with log.open("wb") as output:
            head = subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
        try:
            while "Ray runtime started" not in log.read_text():
                assert head.poll() is None, log.read_text()
                time.sleep(0.1)
            yield f"127.0.0.1:{port}"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(head.pid, signal.SIGKILL)
            head.wait()
