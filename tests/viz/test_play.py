"""`wayfare play`, in a browser and over HTTP."""

import http.client
import json
import queue
import signal
import subprocess
import sys
import threading
import urllib.parse
from concurrent.futures import Future

import pytest

from wayfare.actions import ASK, FORWARD, LEFT, RIGHT, STOP
from wayfare.cli import play as play_command
from wayfare.errors import EpisodeError, InputError, WayfareError
from wayfare.npc import Oracle
from wayfare.runs import read_records
from wayfare.viz import write_report, write_videos
from wayfare.viz.play import PlayConfig, play_episodes


@pytest.fixture
def start_process(tmp_path):
    """Start the command, and return its process and its URL."""
    processes = []

    def start_play(*arguments):
        command = [sys.executable, "-m", "wayfare", "play", "--out", tmp_path / "run", *arguments]
        # A shell ignores SIGINT in background jobs, and child processes inherit that.
        options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)}
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options))
        return processes[-1], processes[-1].stdout.readline().removeprefix("Open ").strip()

    yield start_play
    for process in processes:
        process.kill()
        process.communicate()


def send_request(url, body=None, path=None, **headers):
    parts = urllib.parse.urlsplit(url)
    connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=120)
    content = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path or f"{parts.path}state", content, headers)
    response = connection.getresponse()
    return json.load(response) if response.status == 200 else response.status


def test_keys_and_questions_are_stored_as_a_run(start_process, house, page, tmp_path):
    process, url = start_process("--task", "iign", "--data", house, "--limit", "2")
    page.goto(url)
    page.wait_for_selector("#steps >> text=step 0 of 500")
    assert page.evaluate("document.getElementById('view').decode().then(() => byId('view').naturalWidth)") == 640
    for key in ("w", "ArrowLeft", "d", "/"):
        page.keyboard.press(key)
    question = "<b>What</b> color is it? wax"
    page.keyboard.type(f"{question}\n")
    page.wait_for_selector(".talk.Oracle")
    transcript = page.inner_text("#transcript")
    assert page.inner_text("#budget") == "4 questions left"
    page.keyboard.press("Escape")
    page.keyboard.press("x")
    page.wait_for_selector("#next")
    page.keyboard.press("Enter")
    page.wait_for_selector("#steps >> text=step 0 of 500")
    page.click("#controls >> text=Stop")
    page.wait_for_selector("#done")
    assert process.wait(60) == 0

    run = tmp_path / "run"
    first, second = read_records(run)
    assert first.actions.tolist() == [FORWARD, LEFT, RIGHT, ASK, STOP] and second.actions.tolist() == [STOP]
    assert first.dialog[0].question == question and question in transcript and first.dialog[0].answer in transcript
    result = json.loads((run / "result.json").read_text())
    assert result["complete"] and result["privileges"] == []
    assert len(write_videos(run)) == 2 and "Human" in write_report(run).read_text()


def test_server_rejects_foreign_requests_and_resumes_after_interrupt(start_process, data, tmp_path):
    process, url = start_process("--data", data, "--episodes", "scan_small/161", "162")
    assert url.startswith("http://127.0.0.1:")
    state = send_request(url)
    assert not {"distance", "goals", "pose"} & state.keys()
    stop = {"turn": state["turn"], "action": STOP}
    assert send_request(url, stop, Origin="http://elsewhere.example") == send_request(url, stop, Origin="null") == 403
    assert (
        send_request(url, Host="elsewhere.example")
        == send_request(url, path="/state")
        == send_request(url, path="/")
        == 403
    )
    assert send_request(url, path=f"{urllib.parse.urlsplit(url).path}../server.py") == 404
    for action in (99, ASK, "R2R has no oracle", " ", None, 1.5):
        assert send_request(url, stop | {"action": action}) == 400
    assert send_request(url, b"{") == send_request(url, b"", **{"Content-Length": "99999999"}) == 400
    assert send_request(url, stop | {"turn": 0}) == state == send_request(url)

    assert send_request(url, stop)["outcome"]
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    process, url = start_process("--data", data, "--episodes", "scan_small/161", "162")
    assert send_request(url, stop)["more"] is False and process.wait(60) == 0
    assert [record.episode.id for record in read_records(tmp_path / "run")] == ["161", "162"]
    assert "Only a subset was run: 2 episodes." in json.loads((tmp_path / "run/result.json").read_text())["departures"]


def test_invalid_settings_are_refused(data, tmp_path):
    with pytest.raises(InputError, match="no episode 'nope'"):
        play_episodes(PlayConfig(data=data, out=tmp_path, episodes=("nope",)))
    with pytest.raises(InputError, match="Port 70000"):
        play_episodes(PlayConfig(data=data, out=tmp_path, port=70000))


@pytest.fixture
def questions(monkeypatch):
    """A queue of (reply future, real reply) for each question. The test decides when and how the oracle replies."""
    pending = queue.Queue()
    ask = Oracle.ask

    def defer_reply(self, question, situation):
        future = Future()
        pending.put((future, ask(self, question, situation).result()))
        return future

    monkeypatch.setattr(Oracle, "ask", defer_reply)
    return pending


@pytest.fixture
def start_session(house, tmp_path, page, monkeypatch):
    """Run the command on a thread and open its page. Return a future of the command's end."""

    def start(episode_count):
        urls = queue.Queue()
        exit_future = Future()
        monkeypatch.setattr(play_command, "play_episodes", lambda config, _: play_episodes(config, urls.put))
        config = PlayConfig(task="iign", data=house, out=tmp_path / "run", limit=episode_count, resolution=(160, 120))

        def run_command():
            try:
                exit_future.set_result(play_command.run(config))
            except Exception as error:
                exit_future.set_exception(error)

        threading.Thread(target=run_command, daemon=True).start()
        page.goto(urls.get(timeout=120))
        page.wait_for_selector("#steps >> text=step 0 of 500")
        return exit_future

    return start


def test_typing_never_moves_or_stops_the_agent(start_session, page, tmp_path):
    exit_future = start_session(1)
    texts = ["Is it next to a door?", "wax and red felt?", "What next?", "is it a box?", "x marks what?"]
    page.keyboard.type(f"/{texts[0]}\n{texts[1]}\n")
    # Without the focus: text that starts with a shifted control key, and text that starts with another key.
    page.keyboard.press("Escape")
    page.keyboard.press("Shift+KeyW")
    page.keyboard.type(f"{texts[2][1:]}\n")
    page.click("#instruction")
    page.keyboard.type(texts[3])
    page.click("#form button")
    page.keyboard.press("Tab")
    page.keyboard.type(f"{texts[4]}\n")
    page.wait_for_selector("#budget >> text='0 questions left'")
    page.click("#controls >> text=Stop")
    exit_future.result(60)
    (record,) = read_records(tmp_path / "run")
    assert record.actions.tolist() == [ASK] * 5 + [STOP]
    assert [turn.question for turn in record.dialog] == texts


def test_controls_follow_key_position(start_session, page, tmp_path):
    exit_future = start_session(1)
    devtools = page.context.new_cdp_session(page)
    # AZERTY's Z and Q, Russian's ve, and Dvorak's Q.
    for key, code in (("z", "KeyW"), ("q", "KeyA"), ("в", "KeyD"), ("q", "KeyX")):
        devtools.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "code": code, "text": key})
    exit_future.result(60)
    assert next(read_records(tmp_path / "run")).actions.tolist() == [FORWARD, LEFT, RIGHT, STOP]


def test_pending_and_undelivered_questions_are_shown(start_session, questions, page):
    exit_future = start_session(1)
    page.route("**/state", lambda route: route.abort(), times=1)
    page.keyboard.type("/Where is it?\n")
    page.wait_for_selector("#problem >> text=not answered")
    assert page.input_value("#question") == "Where is it?" and not page.inner_text("#transcript")

    page.keyboard.press("Enter")
    page.wait_for_selector("#waiting >> text=Waiting for the oracle")
    assert "Where is it?" in page.inner_text("#transcript")
    future, reply = questions.get(timeout=60)
    future.set_result(reply)
    page.wait_for_selector(".talk.Oracle")
    assert page.inner_text("#waiting") == page.inner_text("#problem") == page.input_value("#question") == ""

    # A second tab takes a step, so this tab's question responds to an outdated state.
    turn = send_request(page.url)["turn"]
    send_request(page.url, {"turn": turn, "action": LEFT})
    page.keyboard.type("And now?\n")
    page.wait_for_selector("#problem >> text=not answered")
    assert page.input_value("#question") == "And now?"
    page.click("#controls >> text=Stop")
    exit_future.result(60)


def test_oracle_failure_shows_cause_and_fails_the_command(start_session, questions, page, tmp_path, capsys):
    exit_future = start_session(2)
    page.keyboard.type("/Where is it?\n")
    questions.get(timeout=60)[0].set_exception(EpisodeError("HTTP 500 <b>\x1b[2J\ud800"))
    page.wait_for_selector("#error")
    assert page.inner_text("#error") == r"HTTP 500 <b>\x1b[2J\ud800"
    # The user is still typing when the episode ends.
    page.keyboard.type(" Is it next to a door?\n")
    assert page.input_value("#question") == "Where is it? Is it next to a door?" and page.is_visible("#error")
    page.click("#next")
    page.wait_for_selector("#steps >> text=step 0 of 500")
    page.click("#controls >> text=Stop")
    with pytest.raises(WayfareError, match=r"1 episodes errored.*HTTP 500"):
        exit_future.result(60)
    assert len(list(read_records(tmp_path / "run"))) == 1
    assert "SPL" not in capsys.readouterr().out


def test_fatal_oracle_error_is_shown_on_the_page(start_session, questions, page):
    exit_future = start_session(2)
    page.keyboard.type("/Where is it?\n")
    questions.get(timeout=60)[0].set_exception(InputError("The key was rejected."))
    page.wait_for_selector("#error >> text=The key was rejected.")
    with pytest.raises(InputError, match="key was rejected"):
        exit_future.result(60)
