"""Compares stored JSON with the objects that today's readers build from it."""

import gzip
import json
import math
from pathlib import Path

import numpy as np
import pytest


def load_json(path):
    content = Path(path).read_bytes()
    return json.loads(gzip.decompress(content) if Path(path).suffix == ".gz" else content)


def load_json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines() if line]


def assert_values_loaded(stored, loaded, tolerance=1e-6, key_path=""):
    """Assert that every stored value is in `loaded`, under the key or attribute of its stored name.

    A renamed field fails here. After adding its migration, rename the key in `stored` in the calling test.
    """
    if isinstance(stored, dict):
        if isinstance(loaded, dict):
            items = {str(key): value for key, value in loaded.items()}
        else:
            items = {key: getattr(loaded, key) for key in stored if hasattr(loaded, key)}
        for key in stored.keys() - {"version"}:
            assert key in items, f"{key_path}{key} was not loaded"
            assert_values_loaded(stored[key], items[key], tolerance, f"{key_path}{key}.")
    elif isinstance(stored, list):
        assert len(loaded) == len(stored), key_path
        for index, (stored_item, loaded_item) in enumerate(zip(stored, loaded, strict=True)):
            assert_values_loaded(stored_item, loaded_item, tolerance, f"{key_path}{index}.")
    elif isinstance(stored, float):
        assert loaded == pytest.approx(stored, rel=tolerance, abs=tolerance), key_path
    elif stored is None and isinstance(loaded, float | np.floating):
        assert math.isinf(loaded), key_path  # JSON stores infinity as null.
    else:
        assert loaded == stored, key_path
