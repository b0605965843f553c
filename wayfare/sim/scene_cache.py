"""A bounded cache of open scenes, which also finds or bakes the navmesh for an embodiment."""

import functools
import glob
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from cachetools import LRUCache

from wayfare.sim.navmesh.format import NavMeshSettings
from wayfare.sim.navmesh.mesh import NavMesh
from wayfare.sim.scenes.layout import SceneFiles, find_scene_files
from wayfare.sim.scenes.navmesh_provenance import check_navmesh_provenance
from wayfare.sim.scenes.scene import Scene
from wayfare.sim.simulator import EmbodimentConfig
from wayfare.utils.cache import get_cached_file
from wayfare.utils.files import compute_digest

MAX_IDLE_SCENES = 4
MAX_IDLE_NAVMESHES = 1024
"""The LRU capacities. Scenes and navmeshes that a slot still uses stay open regardless.

A run opens every navmesh before it starts, so the capacity covers the 800 training scenes of HM3D, at 0.3 MB each.
"""


class NavMeshBaker(NamedTuple):
    """A navmesh build implementation. `version` is part of the cache key."""

    name: Literal["wayfare", "habitat"]
    version: str
    bake: Callable[[Scene, NavMeshSettings], bytes]


def get_embedded_baker() -> NavMeshBaker:
    """Return Wayfare's baker."""
    from wayfare.sim.bake import BAKER_VERSION, bake  # Imports SciPy and shapely, which are slow to load.

    return NavMeshBaker(
        "wayfare", str(BAKER_VERSION), lambda scene, settings: bake(*scene.triangles(), settings, scene.files.mesh)
    )


class _SharedLruCache[T]:
    """An LRU cache that also returns evicted values while another owner keeps them alive."""

    def __init__(self, size: int) -> None:
        self._live_values: weakref.WeakValueDictionary[Path, T] = weakref.WeakValueDictionary()
        self._recent_values: LRUCache[Path, T] = LRUCache(size)

    def get(self, key: Path, load: Callable[[Path], T]) -> T:
        value = self._live_values.get(key)
        if value is None:
            value = load(key)
            self._live_values[key] = value
        self._recent_values[key] = value
        return value


class SceneCache:
    """Scenes and navmeshes, keyed by scene path. The `baker` factory is called only when a bake is required."""

    def __init__(self, body: EmbodimentConfig, baker: Callable[[], NavMeshBaker] = get_embedded_baker) -> None:
        self.body = body
        self.navmesh_origins: dict[Path, str] = {}
        """The origin of each opened navmesh: "file", or the name of its baker."""
        self._get_baker = functools.cache(baker)
        self._scene_files: dict[Path, SceneFiles] = {}
        self._scenes: _SharedLruCache[Scene] = _SharedLruCache(MAX_IDLE_SCENES)
        self._navmeshes: _SharedLruCache[NavMesh] = _SharedLruCache(MAX_IDLE_NAVMESHES)

    def get_scene(self, path: Path) -> Scene:
        """Return the scene at `path`. Its mesh is loaded on the first render."""
        return self._scenes.get(path, self._open_scene)

    def get_navmesh(self, path: Path) -> NavMesh:
        """Return `X.navmesh` or an `X.*.navmesh` that matches the embodiment, or else a cached bake."""
        return self._navmeshes.get(path, self._open_navmesh)

    def find_missing_file(self, path: Path, outputs: set[str]) -> Path | None:
        """Return a missing file that the scene needs for navigation or to render `outputs`, or None."""
        files = self.get_scene(path).files
        if "semantic" in outputs and not files.semantic_mesh.is_file():
            return files.semantic_mesh
        if files.mesh.is_file() or (outputs <= {"semantic"} and self._has_matching_navmesh(path)):
            return None
        return files.mesh

    def _open_scene(self, path: Path) -> Scene:
        # The paths outlive an evicted scene, because finding them lists directories and parses configs.
        if path not in self._scene_files:
            self._scene_files[path] = find_scene_files(Path(path), None)
        check_navmesh_provenance(self._scene_files[path])
        return Scene(self._scene_files[path])

    def _has_matching_navmesh(self, path: Path) -> bool:
        navmesh = self._load_matching_navmesh(path)
        if navmesh is None:
            return False
        self.navmesh_origins[path] = "file"
        self._navmeshes.get(path, lambda _: navmesh)
        return True

    def _load_matching_navmesh(self, path: Path) -> NavMesh | None:
        default_path = self.get_scene(path).files.navmesh
        variant_paths = sorted(default_path.parent.glob(f"{glob.escape(default_path.stem)}.*.navmesh"))
        required = self.body.get_navmesh_settings()
        for navmesh in map(NavMesh.load, [default_path, *variant_paths] if default_path.is_file() else variant_paths):
            if all(abs(getattr(navmesh.settings, name) - value) < 1e-4 for name, value in required.items()):
                return navmesh
        return None

    def _open_navmesh(self, path: Path) -> NavMesh:
        navmesh = self._load_matching_navmesh(path)
        self.navmesh_origins[path] = "file" if navmesh else self._get_baker().name
        return navmesh or self._bake_navmesh(self.get_scene(path))

    def _bake_navmesh(self, scene: Scene) -> NavMesh:
        baker = self._get_baker()
        settings = NavMeshSettings(**self.body.get_navmesh_settings())  # type: ignore[arg-type]
        key = compute_digest(repr((scene.digest, baker.name, baker.version, settings)).encode())
        return NavMesh.load(get_cached_file("navmeshes", f"{key}.navmesh", lambda: baker.bake(scene, settings)))
