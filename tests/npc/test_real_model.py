"""Tests the LLM responder with SmolLM2, through `transformers serve` and in process."""

import contextlib
import importlib.util
import socket
import subprocess
import sys
import time

import pytest
from npc import trials

from wayfare.errors import InputError
from wayfare.models.chat.client import open_chat
from wayfare.npc import Oracle, OracleConfig

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FRANCE, ITALY = (
    [{"role": "user", "content": f"What is the capital of {country}?"}] for country in ("France", "the Italian state")
)


def require_packages(*packages):
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        pytest.skip(f"install {' '.join(missing)}, with wayfare[llm,models] and transformers[serving]")


@pytest.fixture(scope="module")
def weights():
    require_packages("torch", "transformers")
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")


@pytest.fixture
def server_url(weights, tmp_path, monkeypatch):
    require_packages("openai", "fastapi", "uvicorn", "accelerate")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", weights, "--device", "cpu"]
    command += ["--dtype", "float32", "--host", "127.0.0.1", "--port", str(port)]
    log = tmp_path / "serve.log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 300
            while "Uvicorn running" not in log.read_text():
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def test_oracle_answers_through_transformers_serve(iign, iign_data, weights, server_url):
    config = OracleConfig(model=weights, base_url=server_url, max_tokens=16)
    with trials.open_iign(iign_data, oracle=config) as env:
        for item in (env, iign):
            item.reset([0], item.dataset.episodes[:1])
        assert trials.ask_oracle(env, "Which way should I go?") == trials.ask_oracle(iign, "Which way should I go?")
        color = trials.ask_oracle(iign, "What color is it?").removeprefix("Its color is ").rstrip(".")
        assert color in trials.ask_oracle(env, "What color is it?")
        usage = env.dialog.oracle.get_usage()
    assert usage["calls"] == 3
    assert usage["prompt_tokens"] > 300 > usage["completion_tokens"] > 0


def test_local_model_batched_reply_matches_single_reply(weights):
    with contextlib.closing(open_chat(OracleConfig(model=weights, local=True, max_tokens=12, cache=False))) as chat:
        cancelled = chat.submit(ITALY)
        pending = chat.submit(FRANCE)
        cancelled.cancel()
        single_reply = pending.result(120)
        _, france, italy = (future.result() for future in [chat.submit(item) for item in (ITALY, FRANCE, ITALY)])
    assert "Paris" in single_reply
    assert france == single_reply
    assert "Rome" in italy


def test_invalid_model_directory_fails_at_construction(tmp_path):
    require_packages("torch", "transformers")
    with pytest.raises(InputError, match="cannot be loaded"):
        Oracle(OracleConfig(model=str(tmp_path), local=True))
