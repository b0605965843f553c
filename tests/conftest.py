"""Fixtures for data. Tests that need files which are not in the repository skip, and say how to supply them."""

import os
import shutil
from pathlib import Path

import pytest

pytest_plugins = ["scene_fixtures"]

DATA = Path(__file__).parent / "data"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAYFARE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    """A data folder with the whole of scan_small, the navmeshes of scan_large, and 200 episodes in them."""
    return DATA


@pytest.fixture
def data_copy(tmp_path):
    """The same, to change."""
    return shutil.copytree(DATA, tmp_path / "my données")


def _folder(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to {what}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def real_data():
    return _folder("WAYFARE_TEST_DATA", "a data folder with the real benchmark files")


@pytest.fixture(scope="session")
def bench_data():
    return _folder("WAYFARE_BENCH_DATA", "a data folder with the whole of scan_large")


@pytest.fixture(scope="session")
def recordings():
    return _folder("WAYFARE_RECORDINGS", "a folder with Habitat's recordings on other people's scenes")


@pytest.fixture(scope="session")
def generated(tmp_path_factory, private_cache):
    """A data folder with one generated house, and val_unseen for every task. Do not change it."""
    from wayfare.data import GenerateConfig, generate

    out = tmp_path_factory.mktemp("generated")
    generate(GenerateConfig(out=out, houses=1, seed=7, episodes=8, splits=("val_unseen",)))
    return out
