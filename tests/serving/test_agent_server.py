"""`wayfare serve agent` and `load_agent`."""

import logging
import random

import numpy as np
import pytest
from serving.serving_fixtures import run_server
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import wayfare
from wayfare.client import AgentClient, ServerError
from wayfare.errors import InputError
from wayfare.serving.agents import ServeAgentConfig, open_agent_server

CAMERA = {"width": 64, "height": 48, "hfov": 110, "depth_unit": "mm"}
ODOMETRY = {"gps": [0, 0], "compass": 0.0, "instruction": "Go."}
TOKEN = "test-token-0123456789"


class EchoAgent:
    sensors = ("rgb",)

    def act(self, observation):
        if observation["instruction"] == "raise":
            raise KeyError("bug")
        return wayfare.Decision(1, observation)


class DepthAgent(EchoAgent):
    sensors = ("depth",)


def serve(**settings):
    return run_server(open_agent_server(ServeAgentConfig(port=0, agent="random", **settings)))


def test_depth_is_converted_or_refused():
    millimeters = ODOMETRY | {"depth": np.full((48, 64), 2500, np.uint16)}
    with wayfare.load_agent(agent=DepthAgent, camera=CAMERA) as agent:
        with pytest.raises(InputError, match="dead_reckoning"):
            agent.act({"depth": millimeters["depth"], "instruction": "Go."})
        assert agent.act(millimeters) == 1
        np.testing.assert_array_equal(agent.extras["depth"], np.full((256, 256, 1), 0.25, np.float32), strict=True)
    with (
        wayfare.load_agent(agent=DepthAgent, resolution=(64, 48)) as agent,
        pytest.raises(InputError, match="depth_unit"),
    ):
        agent.act(millimeters)
    with (
        wayfare.load_agent(agent=DepthAgent, camera=CAMERA | {"depth_unit": "m"}) as agent,
        pytest.raises(InputError, match="state mm"),
    ):
        agent.act(millimeters)


def test_color_agent_needs_no_odometry_and_sees_the_task_field_of_view():
    frame = np.zeros((400, 800, 3), np.uint8)
    frame[:, 400:] = 255  # The edge is 100 pixels right of the principal point, at a focal length of 200.
    camera = {"width": 800, "height": 400, "intrinsics": [200, 200, 299.5, 199.5]}
    with wayfare.load_agent(agent=EchoAgent, camera=camera) as agent:
        agent.act({"rgb": frame, "instruction": "Go."})
        agent.act({"rgb": frame})
        assert agent.extras["gps"].tolist() == [0.25, 0]
        assert (agent.extras["rgb"][0, :, 0] > 127).argmax() == 112 + 56


@pytest.mark.parametrize(
    ("robot", "expected"),
    [
        ({"camera": CAMERA | {"hfov": 60}}, "--hfov 46"),
        ({"body": {"turn": 30}}, "--turn 30"),
        ({"camera": CAMERA | {"mount_height": 0.3}}, "--camera-height"),
    ],
)
def test_incompatible_robot_is_refused(robot, expected):
    with pytest.raises(InputError, match=expected):
        wayfare.load_agent(agent=EchoAgent, **robot)


def test_bad_client_does_not_affect_another():
    config = ServeAgentConfig(port=0, agent=EchoAgent, resolution=(8, 8), max_sessions=2, max_message_mb=0.01)
    observation = {"rgb": np.zeros((8, 8, 3), np.uint8), "instruction": "Go."}
    with run_server(open_agent_server(config)) as url, AgentClient(url) as good, AgentClient(url) as bad:
        good.act(observation)
        with pytest.raises(ServerError, match="2 sessions"):
            AgentClient(url)
        with pytest.raises(ServerError, match="KeyError"):
            bad.act(observation | {"instruction": "raise"})
        with pytest.raises(ConnectionError, match="too big"):
            bad.act({"rgb": bytes(20_000)})
        assert good.act(observation)["extras"]["gps"].tolist() == [0.25, 0]


def test_idle_session_is_closed():
    with serve(idle_timeout=0.05) as url, AgentClient(url, 30) as client, pytest.raises(ConnectionError, match="idle"):
        client.request(None)


def test_keepalive_pings_do_not_draw_from_the_global_generator(monkeypatch):
    monkeypatch.setattr("wayfare.serving.server._PING_INTERVAL", 0.001)
    with serve(idle_timeout=0.1) as url:
        state = random.getstate()
        with AgentClient(url, 30) as client, pytest.raises(ConnectionError, match="idle"):
            client.request(None)
        assert random.getstate() == state


def test_web_page_is_refused():
    with serve() as url, pytest.raises(InvalidStatus, match="403"), connect(url, origin="http://localhost", proxy=None):
        pass


def test_token_is_required_and_not_logged(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.delenv("WAYFARE_TOKEN", raising=False)
    with pytest.raises(InputError, match="WAYFARE_TOKEN"), serve(host="192.0.2.1"):  # It is refused before binding.
        pass
    monkeypatch.setenv("WAYFARE_TOKEN", TOKEN)
    with serve() as url:
        AgentClient(url).close()
        monkeypatch.setenv("WAYFARE_TOKEN", TOKEN.upper())
        with pytest.raises(ServerError, match="token"):
            AgentClient(url)
    assert TOKEN not in caplog.text.lower()
