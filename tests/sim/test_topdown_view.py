"""Top-down views of a navmesh, against habitat-sim recordings."""

import numpy as np
import pytest
from builders import SMALL_SCENE_PATH

from wayfare.errors import InputError
from wayfare.sim import NavMesh


@pytest.fixture(scope="module")
def mesh(data):
    return NavMesh.load(data / f"{SMALL_SCENE_PATH}.navmesh")


@pytest.mark.parametrize("index", range(4))
def test_topdown_view_equals_habitat(data, mesh, index):
    recording = np.load(data / f"{SMALL_SCENE_PATH}.topdown.npz")
    view = mesh.get_topdown_view(recording["meters_per_pixel"][index], recording["height"][index])
    np.testing.assert_array_equal(view, recording[f"view_{index}"], strict=True)


def test_island_view_matches_point_queries(mesh):
    islands = mesh.get_topdown_island_view(0.25, 0.1)
    rows, columns = np.nonzero(islands >= 0)
    points = np.column_stack([columns * 0.25, np.zeros(len(rows)), rows * 0.25]) + mesh.bounds[0]
    points[:, 1] = 0.1
    assert len(points) > 100
    np.testing.assert_array_equal(islands[rows, columns], mesh.island(points))


@pytest.mark.parametrize("meters_per_pixel", [0, -1, 1e-6, np.nan, np.inf])
def test_topdown_view_rejects_invalid_spacing(mesh, meters_per_pixel):
    with pytest.raises(InputError, match="meters_per_pixel must be finite and at least"):
        mesh.get_topdown_view(meters_per_pixel, 0)
