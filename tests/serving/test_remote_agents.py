"""`--agent-python` and `--agent-url`. Set WAYFARE_TEST_AGENT_PYTHON to test with another interpreter, such as 3.8."""

import os
import sys

import pytest
from serving.serving_fixtures import run_server

from wayfare.errors import InputError, WayfareError
from wayfare.runs import EvalConfig, evaluate
from wayfare.serving.agents import ServeAgentConfig, open_agent_server

PYTHON = os.environ.get("WAYFARE_TEST_AGENT_PYTHON", sys.executable)
SETTINGS = {"resolution": (96, 64), "max_steps": 8, "waypoints": True}
AGENT = """
import random
import numpy as np
from wayfare import Decision, Waypoint

class Agent:
    def act(self, observation):
        import remote_agent_helper
        extras = {"depth": observation["depth"][9, 9, 0], "rgb": observation["rgb"][5, :2], 1: observation["gps"]}
        extras["text"] = observation["instruction"]["text"]
        choices = [1, np.int64(2), "turn_right", [1, 2], Waypoint(np.float32(0.3), np.random.normal())]
        return Decision(random.choice(choices), extras)

class Broken:
    def act(self, observation):
        raise KeyError("bug")
"""


@pytest.fixture
def run_eval(data, tmp_path, monkeypatch):
    (tmp_path / "remote_agent.py").write_text(AGENT)
    (tmp_path / "remote_agent_helper.py").write_text("")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run_eval(name, **settings):
        evaluate(EvalConfig(data=data, scenes=("scan_small",), limit=4, out=tmp_path / name, **SETTINGS | settings))
        return sorted((tmp_path / name / "records.jsonl").read_text().splitlines())

    yield run_eval
    sys.modules.pop("remote_agent", None)


def test_records_are_identical(run_eval):
    expected = run_eval("local", agent="remote_agent:Agent")
    assert len(expected) == 4
    assert run_eval("python", agent="remote_agent.py:Agent", agent_python=PYTHON, slots=3) == expected
    with run_server(open_agent_server(ServeAgentConfig(port=0, agent="remote_agent:Agent", **SETTINGS))) as url:
        assert run_eval("url", agent_url=url, slots=3) == expected
        with pytest.raises(InputError, match="differs from this run's in: max_steps"):
            run_eval("other", agent_url=url, max_steps=9)


def test_agent_python_fingerprints_imported_modules(run_eval, tmp_path):
    run_eval("run", agent="remote_agent:Agent", agent_python=PYTHON)
    (tmp_path / "remote_agent_helper.py").write_text("changed = True")
    with pytest.raises(InputError, match="remote_agent_helper"):
        run_eval("run", agent="remote_agent:Agent", agent_python=PYTHON)


def test_agent_python_reports_the_traceback(run_eval):
    with pytest.raises(WayfareError, match=r"(?s)remote_agent\.py.*KeyError"):
        run_eval("run", agent="remote_agent:Broken", agent_python=PYTHON)
