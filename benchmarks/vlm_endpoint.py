"""CPU time and bytes per decision of the `vlm` agent, against a mock endpoint that answers at once with four moves.

python benchmarks/vlm_endpoint.py --data DATA --scene scan_small

The mock runs in another process, so its time is not counted. Rendering is counted.
"""

import json
import multiprocessing
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import tyro

from wayfare.agents.vlm import VlmAgentConfig
from wayfare.runs import RolloutConfig, measure

REPLY = json.dumps({"choices": [{"message": {"content": "↑↑←↑"}, "finish_reason": "stop"}]}).encode()


def main(data: Path, scene: str, episodes: int = 2, max_steps: int = 120) -> None:
    context = multiprocessing.get_context("fork")
    request_count = context.Value("q")
    byte_count = context.Value("q")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            byte_count.value += len(self.rfile.read(int(self.headers["Content-Length"])))
            request_count.value += 1
            self.send_response(200)
            self.send_header("Content-Length", str(len(REPLY)))
            self.end_headers()
            self.wfile.write(REPLY)

        def log_message(self, *_: object) -> None:
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    context.Process(target=server.serve_forever, daemon=True).start()
    vlm = VlmAgentConfig(model="mock", base_url=f"http://127.0.0.1:{server.server_port}/v1")
    # The first run compiles kernels and imports the client.
    for limit in (1, episodes):
        request_count.value = 0
        byte_count.value = 0
        config = RolloutConfig(
            agent="vlm",
            resolution=(640, 480),
            vlm=vlm,
            data=data,
            scenes=(scene,),
            limit=limit,
            max_steps=max_steps,
            quiet=True,
        )
        start_time = time.process_time()
        measure(config)
        seconds = time.process_time() - start_time
    decision_count = request_count.value - 1
    print(f"{1000 * seconds / decision_count:.1f} ms and {byte_count.value / decision_count / 1e6:.2f} MB a decision")


if __name__ == "__main__":
    tyro.cli(main)
