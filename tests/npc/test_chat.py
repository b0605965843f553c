"""Tests the chat client against a mock server on loopback."""

import contextlib
import itertools
import json
import socket
import sys
import threading
from concurrent.futures import CancelledError

import pytest
from npc.mock_server import build_completion

from wayfare.errors import EpisodeError, InputError
from wayfare.models.chat.client import open_chat
from wayfare.models.chat.config import ChatConfig
from wayfare.models.chat.credentials import resolve_credentials

KEY = "made-up-key-1234"


def open_test_chat(server, **settings):
    return contextlib.closing(open_chat(ChatConfig(model="m", base_url=server.url, **settings)))


def send_message(chat, text="hello"):
    return chat.submit([{"role": "user", "content": text}])


def test_replies_are_counted_and_cached_across_clients(server):
    with open_test_chat(server) as chat:
        assert [future.result() for future in [send_message(chat), send_message(chat)]] == ["route", "route"]
        assert chat.get_usage() == {"calls": 1, "cached": 1, "prompt_tokens": 7, "completion_tokens": 3}
    server.respond = lambda messages: "changed"
    with open_test_chat(server) as chat:
        assert (send_message(chat).result(), chat.get_usage()["calls"]) == ("route", 0)
    for settings in ({"temperature": 0.5}, {"cache": False}):
        with open_test_chat(server, **settings) as chat:
            assert send_message(chat).result() == "changed"


@pytest.mark.parametrize("damage", ['{"te', "[]", '{"text": 3}', '{"text": ""}', '{"text": "rouse", "crc": 1}'])
def test_corrupt_cache_entry_is_requested_again(server, tmp_path, damage):
    with open_test_chat(server) as chat:
        send_message(chat).result()
        [entry] = tmp_path.rglob("*.json")
        entry.write_text(damage)
        assert (send_message(chat).result(), chat.get_usage()["calls"]) == ("route", 2)


def test_requests_run_concurrently(server):
    everyone = threading.Barrier(100, timeout=30)
    with open_test_chat(server, retries=0) as chat:
        server.respond = lambda messages: (everyone.wait(), messages[0]["content"])[1]
        futures = [send_message(chat, str(number)) for number in range(100)]
        assert [future.result() for future in futures] == [str(number) for number in range(100)]


def test_status_429_is_retried(server):
    with open_test_chat(server, retries=2) as chat:
        replies = iter([(429, {}), (429, {}), "at last"])
        server.respond = lambda messages: next(replies)
        assert send_message(chat).result() == "at last"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((429, {"error": {"message": "slow down"}}), "429.*slow down"),
        ((500, {}), "500"),
        (build_completion(""), "empty"),
        (build_completion(None), "empty"),
        (build_completion("<think>hm</think> "), "empty"),
        (build_completion("<think>hm", "length"), "max_tokens"),
        (build_completion("<think>hm"), "empty"),
        (build_completion(None, "length", reasoning_content="hm"), "used up `max_tokens`"),
        (build_completion("301 27", "length"), "reached `max_tokens`"),
        (build_completion("301 27", "MAX_TOKENS"), "reached `max_tokens`"),
        ((200, build_completion("301 27", None)[1] | {"usage": {"completion_tokens": 128}}), "reached `max_tokens`"),
        (build_completion("route", "abort"), "abort"),
        (build_completion("route", "error"), "error"),
        (build_completion("route", "insufficient_system_resource"), "insufficient_system_resource"),
        (build_completion("route", "tool_calls"), "tool_calls"),
        ((200, build_completion("route")[1] | {"error": {"message": "overloaded"}}), "overloaded"),
        (build_completion([{"type": "refusal", "refusal": "No."}]), "refused"),
        (build_completion("x" * 40_000), "40,000 characters"),
        (build_completion(7), "other than a chat completion"),
        (build_completion(None, refusal="No."), "refused"),
        (build_completion("rou", "content_filter"), "refused"),
        (build_completion("I'm sorry, but I can't help with that."), "refused"),
        ((200, {"choices": []}), "other than a chat completion"),
        ((200, "a web page"), "other than a chat completion"),
    ],
)
def test_failure_raises_episode_error_and_is_not_cached(server, reply, message):
    with open_test_chat(server, retries=1) as chat:
        server.respond = lambda messages: reply
        for future in [send_message(chat), send_message(chat)]:
            with pytest.raises(EpisodeError, match=message):
                future.result()
        server.respond = lambda messages: "mended"
        assert send_message(chat).result() == "mended"


def test_timeout_raises_episode_error(server):
    with open_test_chat(server, timeout=1, retries=0) as chat:
        server.respond = lambda messages: (server.closing.wait(), "late")[1]
        with pytest.raises(EpisodeError, match="timed out"):
            send_message(chat).result()


def test_close_cancels_pending_requests(server):
    arrived = threading.Event()
    with open_test_chat(server) as chat:
        server.respond = lambda messages: (arrived.set(), server.closing.wait(), "late")[2]
        future = send_message(chat)
        assert arrived.wait(30)
        chat.close()
    with pytest.raises(CancelledError):
        future.result(0)


def test_unreachable_endpoint_fails_on_open(server):
    # Bound and never listening, so the port is ours and refuses.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="server is up"):
            open_chat(ChatConfig(model="m", base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1", retries=0))


def test_api_key_is_sent_only_to_server(server, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with open_test_chat(server, retries=0, key_variable="OPENAI_API_KEY") as chat:
        server.respond = lambda messages: f"Your key is {KEY}."
        assert send_message(chat).result() == "Your key is [key]."
        assert server.requests[-1][0]["Authorization"] == f"Bearer {KEY}"
        assert KEY not in str(chat.identity) + "".join(path.read_text() for path in tmp_path.rglob("*.json"))
        for status in (400, 401):
            server.respond = lambda messages, status=status: (status, {"error": {"message": f"bad key {KEY}"}})
            error = send_message(chat, "again").exception()
            assert str(status) in str(error)
            assert KEY not in str(error)


def test_authentication_error_names_key_variable(server):
    server.respond = lambda messages: (401, {})
    with pytest.raises(InputError, match="Set MY_KEY"):
        open_test_chat(server, key_variable="MY_KEY")


@pytest.mark.parametrize(
    ("url", "over_http", "is_sent"),
    [
        ("https://llm.example/v1", False, True),
        ("http://localhost:8000/v1", False, True),
        ("http://[::1]:8000/v1", False, True),
        ("http://llm.example/v1", False, False),
        ("http://localhost.example/v1", False, False),
        ("http://192.0.2.1/v1", False, False),
        ("http://llm.example/v1", True, True),
    ],
)
def test_api_key_is_withheld_from_remote_plain_http(server, monkeypatch, url, over_http, is_sent):
    # This decides from the text alone, and connects to nothing.
    monkeypatch.setenv("MY_KEY", KEY)
    credentials = resolve_credentials(
        ChatConfig(model="m", base_url=url, key_variable="MY_KEY", key_over_http=over_http)
    )
    assert (credentials.url, credentials.key) == (url, KEY if is_sent else "")


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("", True),
        ("https://eu.api.openai.com/v1", True),
        ("https://llm.example/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://notapi.openai.com/v1", False),
        ("http://localhost:8000/v1", False),
    ],
)
def test_openai_credentials_default_to_openai_hosts_only(server, monkeypatch, url, is_sent):
    # This decides from the text alone, and connects to nothing.
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    credentials = resolve_credentials(ChatConfig(model="m", base_url=url))
    assert (credentials.key, credentials.sends_openai_headers) == (KEY if is_sent else "", is_sent)
    assert KEY not in repr(credentials)


@pytest.mark.parametrize(
    ("key_variable", "sets_base_url_variable", "expected_headers"),
    [
        (None, False, set()),
        ("OPENAI_API_KEY", False, {"authorization"}),
        (None, True, {"authorization", "openai-organization", "openai-project", "x-team", "user-agent"}),
    ],
)
def test_openai_variables_reach_another_server_only_on_request(
    server, monkeypatch, key_variable, sets_base_url_variable, expected_headers
):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, f"made-up-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: made-up-team\nUser-Agent: made-up-agent")
    if sets_base_url_variable:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with open_test_chat(server, key_variable=key_variable) as chat:
        send_message(chat).result()
    for headers, _ in server.requests:
        assert {name.lower() for name, value in headers.items() if "made-up" in value} == expected_headers


def test_denial_explains_how_to_send_a_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.respond = lambda messages: (401, {})
    with pytest.raises(InputError, match=r"No key was sent.*`key_variable`"):
        open_test_chat(server)


def test_openai_endpoint_requires_key(server):
    with pytest.raises(InputError, match="Set OPENAI_API_KEY"):
        resolve_credentials(ChatConfig(model="m"))


def test_timeout_is_a_deadline_for_each_attempt(server):
    def stream_blank_lines():
        while not server.closing.wait(0.05):
            yield b"\n"

    with open_test_chat(server, timeout=1, retries=1) as chat:
        server.requests.clear()
        server.respond = lambda messages: (200, stream_blank_lines())
        with pytest.raises(EpisodeError, match="timed out after 1 s"):
            send_message(chat).result(30)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("status", "chunks", "message"),
    [
        (200, itertools.repeat(b" " * 65536), "exceeds the limit"),
        (500, itertools.repeat(b"x" * 65536), "exceeds the limit"),
        (200, [b"[" * 500_000], "other than a chat completion"),
        (400, [b"[" * 500_000], "failed"),
        (200, [b"\xff\xfe\xfd"], "other than a chat completion"),
        (400, [b'{"error": "\\u001b[2J \\ud800"}'], "400"),
        (400, [b"\x1b[2J" * 100_000], "failed"),
    ],
    ids=["endless", "endless-error", "nested", "nested-error", "binary", "escapes", "raw-escapes"],
)
def test_malformed_body_gives_a_short_printable_error(server, status, chunks, message):
    with open_test_chat(server, retries=0) as chat:
        server.respond = lambda messages: (status, iter(chunks))
        with pytest.raises(EpisodeError, match=message) as caught:
            send_message(chat).result(30)
    assert str(caught.value).isprintable() and len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("red\x1b[2J\ud800\r\nchair", "red\\x1b[2J\\ud800\nchair"),
        ([{"type": "thinking"}, {"type": "text", "text": "301 "}, {"type": "text", "text": "274"}], "301 274"),
        ("<think>hm</think>\nroute", "route"),
    ],
)
def test_reply_is_normalized_before_it_is_cached(server, content, expected):
    with open_test_chat(server) as chat:
        server.respond = lambda messages: (200, build_completion(content)[1] | {"usage": {"prompt_tokens": 10**30}})
        assert [send_message(chat).result(), send_message(chat).result()] == [expected, expected]
        assert chat.get_usage() == {"calls": 1, "cached": 1, "prompt_tokens": 0, "completion_tokens": 0}


def test_cache_is_keyed_by_the_served_model(server):
    for served_model, text, expected in (("a", "color", "color"), ("b", "route", "route"), ("a", "other", "color")):
        server.served_model = served_model
        server.respond = lambda messages, text=text: text
        with open_test_chat(server) as chat:
            assert (send_message(chat).result(), chat.fingerprint) == (expected, {"served model": served_model})


def test_reply_of_a_model_swapped_in_later_is_an_error_and_is_not_cached(server):
    server.served_model = "a"
    with open_test_chat(server) as chat:
        server.served_model = "b"
        with pytest.raises(EpisodeError, match="now serves model 'b', but served 'a'"):
            send_message(chat).result()
        server.served_model = "a"
        server.respond = lambda messages: "from a"
        assert send_message(chat).result() == "from a"


def test_check_switches_to_max_completion_tokens_if_max_tokens_is_rejected(server):
    with open_test_chat(server) as chat:
        expected_identity = chat.identity
    rejection = (400, {"error": {"message": "Unsupported parameter: 'max_tokens'."}})
    server.respond = lambda messages: rejection if "max_tokens" in server.requests[-1][1] else "route"
    with open_test_chat(server) as chat:
        assert (send_message(chat).result(), chat.identity) == ("route", expected_identity)
    assert server.requests[-1][1]["max_completion_tokens"] == 128


def test_check_fails_if_reasoning_uses_all_tokens_and_extra_body_fixes_it(server):
    def respond(messages):
        return server.requests[-1][1].get("reasoning_effort") or build_completion(None, "length")

    server.respond = respond
    with pytest.raises(InputError, match=r"used up `max_tokens`.*`extra_body`"):
        open_test_chat(server)
    for effort in ("none", "low"):
        with open_test_chat(server, extra_body=json.dumps({"reasoning_effort": effort})) as chat:
            assert (send_message(chat).result(), chat.identity["extra_body"]) == (effort, {"reasoning_effort": effort})


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": "localhost:8000"},
        {"base_url": "http://localhost:port"},
        {"base_url": f"http://me:{KEY}@localhost/v1"},
        {"base_url": f"http://localhost/v1?key={KEY}"},
        {"key_variable": KEY},
        {"base_url": "http://localhost/v1", "local": True},
        {"base_url": "http://localhost/v1", "model": ""},
        {"timeout": 0},
        {"extra_body": KEY},
        {"extra_body": "[]"},
        {"extra_body": '{"stream": true}'},
        {"extra_body": '{"seed": 1}', "local": True},
    ],
)
def test_bad_settings_are_refused_without_echoing_secrets(settings):
    with pytest.raises(InputError) as caught:
        ChatConfig(**{"model": "m"} | settings)
    assert KEY not in str(caught.value)


def test_missing_extra_error_names_install_command(server, monkeypatch):
    monkeypatch.delitem(sys.modules, "wayfare.models.chat.endpoint", raising=False)
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(InputError, match=r"pip install .*-e '.*\[llm\]'"):
        open_test_chat(server)
