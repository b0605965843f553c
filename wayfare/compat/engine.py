"""The engine behind Wayfare's `habitat_sim`. Run as a module, it serves one client process.

Every request carries its scene, pose and follower state, so a client can replace its engine at any time, as it does
after a fork. The only state is caches.
"""

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache

from wayfare.actions import FORWARD, LEFT
from wayfare.compat.cameras import render_view, select_device
from wayfare.compat.queries import NavMeshQueries
from wayfare.envs.noise_actuation import ActuationNoise
from wayfare.envs.noise_config import NoiseConfig
from wayfare.envs.noise_depth import apply_redwood_noise, load_distortion_table
from wayfare.envs.noise_random import NoiseStream, sample_bits
from wayfare.errors import InputError, WayfareError
from wayfare.sim.navmesh.format import NavMeshSettings
from wayfare.sim.navmesh.mesh import NavMesh
from wayfare.sim.scene_cache import MAX_IDLE_NAVMESHES, get_embedded_baker
from wayfare.sim.scenes.house import REGION_NAMES
from wayfare.sim.scenes.navmesh_provenance import check_navmesh_provenance, list_navmeshes
from wayfare.sim.scenes.scene import Scene
from wayfare.sim.simulator import EmbodimentConfig
from wayfare.transport import connect_to_parent
from wayfare.utils.cache import get_cached_file
from wayfare.utils.files import compute_digest

_MAX_OPEN_SCENES = 64
_SETTINGS_TOLERANCE = 1e-5

type SceneKey = Sequence[Any]
"""A scene's absolute path, and its dataset config's or None."""


class Engine:
    """Each public method handles one request type. `device` is "auto", "cpu" or "cuda"."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._scenes: LRUCache[tuple, Scene] = LRUCache(_MAX_OPEN_SCENES)
        self._navmeshes: LRUCache[str, NavMeshQueries] = LRUCache(MAX_IDLE_NAVMESHES)

    def handle_request(self, method: str, arguments: Sequence[object]) -> dict[str, object]:
        """Return {"result": value}, or {"error": message} for an error that the user can fix."""
        handler: Callable[..., object] = getattr(self, method)
        try:
            return {"result": handler(*arguments)}
        except WayfareError as error:
            return {"error": str(error)}

    def open_scene(self, key: SceneKey, needs_mesh: bool) -> dict[str, object]:
        """Open a scene anew, and return its navmesh's path, or None if it has none."""
        self._scenes.pop(tuple(key), None)
        files = self._get_scene(key).files
        if not files.mesh.is_file() and (needs_mesh or not files.navmesh.is_file()):
            raise InputError(f"The scene {files.mesh} does not exist. scene_id must be the path of a mesh file.")
        check_navmesh_provenance(files)
        return {"navmesh": str(files.navmesh) if files.navmesh.is_file() else None}

    def describe_semantics(self, key: SceneKey) -> dict[str, object] | None:
        """Return the fields of a scene's `HouseAnnotations` and its descriptor's suffix, or None if it has none."""
        scene = self._get_scene(key)
        if not scene.files.house.is_file():
            return None
        letters = sorted(REGION_NAMES)
        region_ids = {REGION_NAMES[letter]: index for index, letter in enumerate(letters)}
        return {**asdict(scene.house), "format": scene.files.house.suffix, "region_ids": region_ids}

    def bake_navmesh(self, key: SceneKey, fields: dict[str, Any]) -> tuple[bytes, str | None]:
        """Return a navmesh's content, and its path if an `X.*.navmesh` has these settings."""
        scene = self._get_scene(key)
        for path in list_navmeshes(scene.files):
            if path != scene.files.navmesh:
                navmesh = NavMesh.load(path)
                if all(abs(getattr(navmesh.settings, name) - fields[name]) < _SETTINGS_TOLERANCE for name in fields):
                    return navmesh.content, str(path)
        settings = NavMeshSettings(**fields)
        baker = get_embedded_baker()
        digest = compute_digest(repr((scene.digest, baker.name, baker.version, settings)).encode())
        return get_cached_file("navmeshes", f"{digest}.navmesh", lambda: baker.bake(scene, settings)).read_bytes(), None

    def load_navmesh(self, content: bytes, source: str) -> dict[str, object]:
        """Parse a navmesh, and return its `digest` and properties."""
        digest = compute_digest(content)
        if digest not in self._navmeshes:
            self._navmeshes[digest] = NavMeshQueries(NavMesh(content, source))
        return self._navmeshes[digest].get_properties()

    def query_navmesh(self, digest: str, method: str, *arguments: object) -> list[object]:
        """Return [the result of a `NavMeshQueries` method], or [] if the client must load the navmesh again."""
        return [getattr(self._navmeshes[digest], method)(*arguments)] if digest in self._navmeshes else []

    def render_views(self, key: SceneKey, gpu_device_id: int, views: list[dict]) -> list[dict[str, np.ndarray]]:
        """Return each view's frames by output name. A view has the keyword arguments of `render_view`."""
        device = select_device(self._device, gpu_device_id)
        return [render_view(self._get_scene(key), device, **view) for view in views]

    def sample_motion(self, noise: dict[str, Any], is_turn: bool, amount: float, seed: int) -> np.ndarray:
        """Return the meters forward, meters right and radians left of a noisy step or left turn of `amount`."""
        body = EmbodimentConfig(turn=amount) if is_turn else EmbodimentConfig(step=amount)
        actions = np.array([LEFT if is_turn else FORWARD])
        return ActuationNoise(NoiseConfig(**noise), body).sample_motions([seed], [0], actions)[0]

    def add_depth_noise(self, depth: np.ndarray, multiplier: float, table_path: str | None, seed: int) -> np.ndarray:
        """Return `depth`, float32 [H, W] in meters, with Redwood noise."""
        keys = sample_bits([seed], [0], NoiseStream.DEPTH, 1)[:, 0]
        table = load_distortion_table(Path(table_path) if table_path else None)
        return apply_redwood_noise(depth[None], keys, multiplier, table)[0]

    def _get_scene(self, key: SceneKey) -> Scene:
        path, dataset_config = key
        if (path, dataset_config) not in self._scenes:
            self._scenes[path, dataset_config] = Scene.load(Path(path), dataset_config=dataset_config, mesh=False)
        return self._scenes[path, dataset_config]


def serve_parent(engine: Engine) -> None:
    """Handle the parent process's requests until it disconnects."""
    channel = connect_to_parent()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            channel.send(engine.handle_request(*channel.receive()))


if __name__ == "__main__":
    serve_parent(Engine(sys.argv[1]))
