"""`wayfare serve env`."""

import io

import gymnasium
import numpy as np
import pytest
from PIL import Image
from serving.serving_fixtures import run_server

from wayfare.cli import main
from wayfare.client import EnvClient, ServerError
from wayfare.runs import read_records
from wayfare.serving.environments import ServeEnvConfig, open_env_server


def serve(data, **settings):
    return run_server(open_env_server(ServeEnvConfig(port=0, data=data, limit=2, max_sessions=3, **settings)))


def test_chunks_and_states_match_gymnasium_and_records_make_a_report(data, tmp_path):
    settings = {"scenes": ("scan_small",), "resolution": (32, 32)}
    with gymnasium.make("wayfare/R2R-CE-v0", data=data, limit=1, **settings) as env:
        env.reset(seed=0)
        expected = [env.step(action) for action in (1, 2, 1)]
    with serve(data, out=tmp_path / "run", **settings) as url, EnvClient(url) as first, EnvClient(url) as second:
        first.reset(first.list_episodes()[0]["key"])
        second.restore_state(first.save_state(), image_format="jpeg")
        for action in ([1, 99], {"type": "unknown"}, [[1]], None, [], [1] * 1000):
            with pytest.raises(ServerError) as error:
                second.step(action)
            assert error.value.code == "input"
        replies = [client.step([1, 2, 1], {"words": "go"}) for client in (first, second)]
        np.testing.assert_array_equal(replies[0]["observation"]["rgb"], expected[-1][0]["rgb"])
        assert Image.open(io.BytesIO(replies[1]["observation"]["rgb"])).size == (32, 32)
        assert replies[0]["reward"] == replies[1]["reward"] == pytest.approx(sum(step[1] for step in expected))
        assert all(client.step(0)["info"]["metrics"]["steps"] == 4 for client in (first, second))
        with pytest.raises(ServerError, match="reset"):
            first.step(1)
    records = list(read_records(tmp_path / "run"))
    assert len({record.episode.key for record in records}) == 2 and records[1].extras == {0: {"words": "go"}}
    main(["report", str(tmp_path / "run")])
    assert (tmp_path / "run/report/index.html").is_file()


def test_question_is_answered(generated):
    with serve(generated, task="iign", sensors=()) as url, EnvClient(url) as client:
        client.reset(0)
        assert client.step([2, {"type": "ask", "question": "Which room is it in?"}])["observation"]["answer"]
