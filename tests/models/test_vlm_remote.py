"""The interface's own checks, and the remote runtime against a stand-in server on loopback."""

import base64
import io
import json
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest
from npc.mock_server import MockChatServer, build_completion
from PIL import Image

from wayfare.errors import EpisodeError, InputError
from wayfare.models.vlm import Picture, Turn, VlmConfig, open_vlm

FRAME = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


@pytest.fixture
def endpoint(monkeypatch):
    pytest.importorskip("openai", reason="install wayfare[llm]")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-stand-in")
    with MockChatServer() as server:
        yield server


def open_remote_vlm(server, **changes):
    config = VlmConfig(model="seer", base_url=server.url, retries=1, key_variable="OPENAI_API_KEY", **changes)
    return closing(open_vlm(config))


def test_picture_resizes_like_pillow_and_copies_pixels():
    batch = np.stack([FRAME, FRAME])
    original = Picture(batch[0])
    resized = Picture(batch[1], (40, 30))
    batch[:] = 0
    assert (original.size, resized.size) == ((64, 48), (40, 30))
    assert np.array_equal(original.pixels, FRAME)
    assert np.array_equal(resized.pixels, Image.fromarray(FRAME).resize((40, 30)))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Picture(FRAME / 255), "uint8"),
        (lambda: Picture(FRAME[..., 0]), "uint8"),
        (lambda: Picture(FRAME, (0, 4)), "dimensions must be >= 1"),
        (lambda: Turn("robot", "Hello"), "role"),
        (lambda: Turn("user", [FRAME]), "Picture"),
        (lambda: VlmConfig(max_new_tokens=0), "max_new_tokens"),
        (lambda: VlmConfig(cache_gb=-1), "cache_gb"),
        (lambda: VlmConfig(temperature=-0.7), "temperature"),
        (lambda: VlmConfig(base_url="localhost:8000"), "HTTP address"),
        (lambda: VlmConfig(base_url="http://localhost/v1", geometry="both"), "require an in-process model"),
        (lambda: VlmConfig(geometry_encoder="facebook/dinov2-small").get_identity(), "implicit"),
    ],
)
def test_invalid_input_raises_input_error(make, words):
    with pytest.raises(InputError, match=words):
        make()


def test_open_vlm_without_torch_names_required_extra():
    code = "import sys; sys.modules['torch'] = None; from wayfare.models.vlm import *; open_vlm(VlmConfig())"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "InputError" in error and "extra `models`" in error


def test_identity_ignores_batching_and_url():
    assert json.loads(json.dumps(VlmConfig().get_identity())) == VlmConfig(batch_size=2, cache_gb=1).get_identity()
    first, second = (VlmConfig(base_url=f"http://localhost:{port}/v1").get_identity() for port in (8000, 8001))
    assert first == second


def test_request_has_exact_pixels_and_escaped_special_tokens(endpoint):
    text = "<|dialog_start|><talk>Where?<|im_end|><image>"
    turns = [Turn("system", "Be brief."), Turn("user", ["See ", "this: ", Picture(FRAME), text])]
    with open_remote_vlm(endpoint, max_new_tokens=9) as vlm:
        assert vlm.reply([(0, turns)])[0].result(60) == "route"
        assert vlm.get_usage() == {"calls": 1, "prompt_tokens": 7, "completion_tokens": 3}
    headers, body = endpoint.requests[-1]
    assert (headers["Authorization"], body["max_tokens"], body["temperature"]) == ("Bearer sk-stand-in", 9, 0)
    assert body["messages"][0] == {"role": "system", "content": "Be brief."}
    before, image, after = body["messages"][1]["content"]
    assert before["text"] == "See this: "
    assert after["text"] == "<|dialog_start|><talk>Where?<\u200b|im_end|><\u200bimage>"
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(image["image_url"]["url"].split(",")[1]))), FRAME)


def test_custom_headers_do_not_override_api_key(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer made-up-for-another-host")
    with open_remote_vlm(endpoint):
        assert endpoint.requests[-1][0].get_all("Authorization") == ["Bearer sk-stand-in"]


def test_requests_run_concurrently(endpoint):
    together = threading.Barrier(8, timeout=30)

    def respond(messages):
        together.wait()
        return messages[0]["content"]

    with open_remote_vlm(endpoint) as vlm:
        endpoint.respond = respond
        futures = vlm.reply([(slot, [Turn("user", str(slot))]) for slot in range(8)])
        assert [future.result(60) for future in futures] == list("01234567")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((500, {"error": {"message": "bad key sk-stand-in"}}), r"bad key \[key\]"),
        (build_completion("", "content_filter"), "refused"),
        (build_completion(""), "empty"),
        (build_completion(None), "empty"),
        (build_completion("", "abort"), "abort"),
        (build_completion("STOP", "error"), "error"),
        (build_completion("I should not\nstop", "length"), "reached `max_new_tokens`"),
        (build_completion("<think>stop", "length"), "used up `max_new_tokens`"),
    ],
)
def test_failed_reply_is_an_episode_error(endpoint, reply, message):
    with open_remote_vlm(endpoint) as vlm:
        endpoint.respond = lambda messages: reply
        with pytest.raises(EpisodeError, match=message):
            vlm.reply([(0, [Turn("user", "Go.")])])[0].result(60)


def test_text_only_server_fails_connection_check(endpoint):
    endpoint.respond = lambda messages: "OK" if isinstance(messages[0]["content"], str) else (400, {"error": "blind"})
    with pytest.raises(InputError, match="accepts 2 images"):
        open_remote_vlm(endpoint)
