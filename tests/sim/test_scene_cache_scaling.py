"""A run reads each navmesh once, however many scenes it has."""

import shutil
from pathlib import Path

from wayfare.sim import NavMesh
from wayfare.sim.scene_cache import SceneCache
from wayfare.tasks import PRESETS

NAVMESH = Path(__file__).parents[1] / "data/scene_datasets/mp3d/scan_small/scan_small.navmesh"


def test_checking_and_then_using_many_scenes_loads_each_navmesh_once(tmp_path, monkeypatch):
    paths = [tmp_path / f"scan{index}.glb" for index in range(130)]
    for path in paths:
        shutil.copy(NAVMESH, path.with_suffix(".navmesh"))
    loaded_paths = []
    load = NavMesh.load
    monkeypatch.setattr(NavMesh, "load", lambda path: loaded_paths.append(path) or load(path))
    cache = SceneCache(PRESETS["r2r-ce"].body)
    assert not any(cache.find_missing_file(path, set()) for path in paths)
    for path in paths * 2:
        cache.get_navmesh(path)
    assert loaded_paths == [path.with_suffix(".navmesh") for path in paths]
    assert set(cache.navmesh_origins.values()) == {"file"}
