"""The `wayfare bake` command on user-provided scans."""

import numpy as np
import pytest
import trimesh
from builders import SMALL_SCENE_PATH

from wayfare.cli import main
from wayfare.sim import Scene


@pytest.mark.parametrize("suffix", ["glb", "ply", "obj"])
def test_y_up_scan_is_baked_and_loads_upright(data, tmp_path, suffix):
    original = Scene.load(data / f"{SMALL_SCENE_PATH}.glb", mesh=False)
    path = tmp_path / f"my scan.{suffix}"
    trimesh.Trimesh(*original.triangles(), process=False).export(path)
    with pytest.raises(SystemExit, match="--up"):
        main(["bake", str(path), "--up", "z"])
    main(["bake", str(path), "--up", "y"])
    scene = Scene.load(path, mesh=False)
    assert scene.navmesh.island_areas.max() == pytest.approx(original.navmesh.island_areas.max(), rel=0.02)
    np.testing.assert_allclose(scene.triangles()[0].max(0), original.triangles()[0].max(0), atol=1e-4)


def test_other_embodiment_gets_separate_file_without_overwrite(data_copy):
    path = data_copy / f"{SMALL_SCENE_PATH}.glb"
    before = path.with_suffix(".navmesh").read_bytes()
    with pytest.raises(SystemExit, match="--overwrite"):
        main(["bake", str(path)])
    main(["bake", str(path), "--agent-radius", "0.3", "--agent-height", "1"])
    assert path.with_suffix(".r30h100.navmesh").is_file() and path.with_suffix(".navmesh").read_bytes() == before
