import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def habitat_python():
    if not os.environ.get("WAYFARE_HABITAT_PYTHON"):
        pytest.skip("set WAYFARE_HABITAT_PYTHON to a Python that has habitat-sim")
    return Path(os.environ["WAYFARE_HABITAT_PYTHON"])
