import pytest

from wayfare.data import CollectConfig, collect


@pytest.fixture(scope="session")
def run_collection(generated, tmp_path_factory):
    """Collect in the generated house at low resolution, and return the output directory."""

    def run_collection(**settings):
        defaults = {"data": generated, "split": "val_unseen", "resolution": (96, 72), "quiet": True}
        config = CollectConfig(**defaults | {"out": tmp_path_factory.mktemp("collection")} | settings)
        collect(config)
        return config.out

    return run_collection


@pytest.fixture(scope="session")
def dialog_collection(run_collection):
    return run_collection(task="iign", limit=5)


@pytest.fixture(scope="session")
def route_collection(run_collection):
    return run_collection(task="r2r-ce-internnav", sample=4)
