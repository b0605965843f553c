"""Run a real model through an episode of R2R-CE and of IIGN, in process and behind `transformers serve`.

python benchmarks/vlm_agent_real.py --data DATA --out runs/real
"""

import contextlib
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import tyro
from huggingface_hub import snapshot_download

from wayfare.agents.vlm import VlmAgentConfig
from wayfare.runs import EvalConfig, evaluate
from wayfare.runs.run_directory import read_records


@contextlib.contextmanager
def serve_model(weights: str, log: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", weights, "--device", "cpu"]
    command += ["--dtype", "float32", "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while "Uvicorn running" not in log.read_text():
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def link_untiled_checkpoint(weights: Path, directory: Path) -> str:
    """Link to a checkpoint, with image splitting off: the server would encode each of SmolVLM's frames 17 times."""
    directory.mkdir()
    for file in weights.iterdir():
        if file.name == "preprocessor_config.json":
            (directory / file.name).write_text(json.dumps(json.loads(file.read_text()) | {"do_image_splitting": False}))
        else:
            (directory / file.name).symlink_to(file)
    return str(directory)


def run_evaluations(data: Path, out: Path, max_steps: int, weights: str, url: str = "") -> None:
    for task, mode in (("r2r-ce", "discrete"), ("iign", "pixel")):
        vlm = VlmAgentConfig(
            model=weights, base_url=url, mode=mode, max_new_tokens=10, on_truncation="continue", timeout=900
        )
        config = EvalConfig(task=task, data=data, agent="vlm", vlm=vlm, out=out / task, limit=1, max_steps=max_steps)
        result = evaluate(config)
        print(out.name, task, mode, {name: result[name] for name in ("complete", "errors", "usage")})
        for record in read_records(config.out):
            print(" ", record.status, record.actions.tolist(), record.extras, flush=True)


def main(data: Path, out: Path, model: str = "HuggingFaceTB/SmolVLM-256M-Instruct", max_steps: int = 2) -> None:
    weights = snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.jinja", "*.safetensors"])
    run_evaluations(data, out / "in_process", max_steps, weights)
    weights = link_untiled_checkpoint(Path(weights), out / "model")
    with serve_model(weights, out / "serve.log") as url:
        run_evaluations(data, out / "served", max_steps, weights, url)


if __name__ == "__main__":
    tyro.cli(main)
