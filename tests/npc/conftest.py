"""Fixtures: two generated houses with IIGN episodes, and a mock chat server."""

import pytest
from npc import trials
from npc.mock_server import MockChatServer

from wayfare.data import GenerateConfig, generate


@pytest.fixture(scope="session")
def iign_data(tmp_path_factory):
    out = tmp_path_factory.mktemp("iign") / "data"
    generate(GenerateConfig(out=out, houses=2, seed=5, episodes=12, tasks=("iign",), splits=("val_unseen",), workers=1))
    return out


@pytest.fixture(scope="session")
def iign(iign_data):
    with trials.open_iign(iign_data) as env:
        yield env


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A mock server, isolated from the user's API key and endpoint and from other tests' response caches."""
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("WAYFARE_CACHE", str(tmp_path / "cache"))
    pytest.importorskip("openai", reason="install wayfare[llm]")
    with MockChatServer() as server:
        yield server
