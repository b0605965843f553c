"""Bakes navmeshes with habitat-sim, for use by either backend."""

from dataclasses import asdict

from wayfare.errors import InputError
from wayfare.sim.habitat.process import HabitatInterpreter, HabitatWorker
from wayfare.sim.habitat.stage_config import write_stage_config
from wayfare.sim.navmesh.format import NavMeshSettings
from wayfare.sim.scene_cache import NavMeshBaker
from wayfare.sim.scenes.scene import Scene


def create_habitat_baker(interpreter: HabitatInterpreter) -> NavMeshBaker:
    """Return a baker that runs Recast in a Habitat worker. It needs no graphics driver."""

    def bake(scene: Scene, settings: NavMeshSettings) -> bytes:
        mesh = scene.files.mesh
        with HabitatWorker(interpreter, describe_slot=lambda _: f" while baking {mesh}") as worker:
            content = worker.call("bake", write_stage_config(scene.files, worker.scratch_directory), asdict(settings))
        if content is None:
            raise InputError(f"Habitat found no floor in {mesh}. Run `wayfare bake` on it to learn the likely cause.")
        return content

    return NavMeshBaker("habitat", interpreter.get_versions()["habitat-sim"], bake)
