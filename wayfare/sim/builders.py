"""Builds the scene cache and the simulator that a `SimulatorConfig` describes."""

from collections.abc import Sequence

from wayfare.errors import InputError
from wayfare.sim.camera import Sensor
from wayfare.sim.config import SimulatorConfig
from wayfare.sim.embedded import EmbeddedSimulator
from wayfare.sim.habitat.baking import create_habitat_baker
from wayfare.sim.habitat.process import HabitatInterpreter
from wayfare.sim.habitat.simulator import HabitatSimulator
from wayfare.sim.scene_cache import SceneCache
from wayfare.sim.simulator import EmbodimentConfig, Simulator


def create_scene_cache(config: SimulatorConfig, body: EmbodimentConfig) -> SceneCache:
    """Return a scene cache whose navmeshes match the embodiment `body`."""
    if config.bake == "habitat":
        return SceneCache(body, lambda: create_habitat_baker(get_habitat_interpreter(config)))
    if config.bake != "wayfare":
        raise InputError(f"bake must be wayfare or habitat, got {config.bake!r}.")
    return SceneCache(body)


def create_simulator(
    config: SimulatorConfig, slots: int, scene_cache: SceneCache, sensors: Sequence[Sensor]
) -> Simulator:
    """Create a simulator with `slots` agents, whose embodiment is that of `scene_cache`."""
    if config.backend == "habitat":
        return HabitatSimulator(
            slots, scene_cache, sensors, str(config.device), get_habitat_interpreter(config), config.habitat_workers
        )
    if config.backend != "embedded":
        raise InputError(f"backend must be embedded or habitat, got {config.backend!r}.")
    return EmbeddedSimulator(slots, scene_cache, sensors, str(config.device))


def get_habitat_interpreter(config: SimulatorConfig) -> HabitatInterpreter:
    """Return the interpreter and timeout for Habitat workers."""
    return HabitatInterpreter(config.habitat_python, config.habitat_timeout)


def get_habitat_versions(config: SimulatorConfig) -> dict[str, str]:
    """Return the versions of habitat-sim and its Python, or an empty dict if the config does not use Habitat."""
    return get_habitat_interpreter(config).get_versions() if "habitat" in (config.backend, config.bake) else {}
