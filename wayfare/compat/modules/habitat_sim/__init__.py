"""Wayfare's `habitat_sim`: the navigation interface of habitat-sim 0.1.7 to 0.3.4, served by Wayfare's engine.

It runs on Python 3.8 or later, and needs only NumPy and numpy-quaternion.
"""

import logging as _logging

from _wayfare_support import define_unsupported_class, register_module

from . import _engine, errors, geo, nav, physics, scene, sensor, sim, simulator, utils
from ._agent import ActionSpec, Agent, AgentConfiguration, AgentState, SixDOFPose
from ._controls import ActuationSpec, ObjectControls, SceneNodeControl
from ._noise import PyRobotNoisyActuationSpec, SensorNoiseModel
from .nav import GreedyGeodesicFollower, HitRecord, MultiGoalShortestPath, NavMeshSettings, PathFinder, ShortestPath
from .physics import RigidState, VelocityControl
from .registry import registry
from .scene import SceneGraph, SceneNode, SceneNodeType
from .sensor import (
    AudioSensor,
    AudioSensorSpec,
    CameraSensorSpec,
    EquirectangularSensor,
    EquirectangularSensorSpec,
    FisheyeSensorDoubleSphereSpec,
    FisheyeSensorModelType,
    FisheyeSensorSpec,
    Sensor,
    SensorFactory,
    SensorSpec,
    SensorSubType,
    SensorType,
    VisualSensorSpec,
)
from .sim import SimulatorConfiguration
from .simulator import Configuration, Simulator

__version__ = ".".join(map(str, _engine.VERSION))
__all__ = [
    "ActionSpec", "ActuationSpec", "Agent", "AgentConfiguration", "AgentState", "AudioSensor", "AudioSensorSpec",
    "CameraSensorSpec", "Configuration", "EquirectangularSensor", "EquirectangularSensorSpec",
    "FisheyeSensorDoubleSphereSpec", "FisheyeSensorModelType", "FisheyeSensorSpec", "GreedyGeodesicFollower",
    "HitRecord", "MultiGoalShortestPath", "NavMeshSettings", "ObjectControls", "PathFinder",
    "PyRobotNoisyActuationSpec", "ReplayRenderer", "ReplayRendererConfiguration", "RigidState", "SceneGraph",
    "SceneNode", "SceneNodeControl", "SceneNodeType", "Sensor", "SensorFactory", "SensorSpec", "SensorSubType",
    "SensorType", "ShortestPath", "Simulator", "SimulatorConfiguration", "SixDOFPose", "VelocityControl",
    "VisualSensorSpec", "audio_enabled", "built_with_bullet", "cuda_enabled", "errors", "geo", "nav", "physics",
    "registry", "scene", "sensor", "sim", "simulator", "stage_id", "utils",
]  # fmt: skip

audio_enabled = False
built_with_bullet = False
cuda_enabled = False
stage_id = 0
ReplayRenderer = define_unsupported_class("habitat_sim.ReplayRenderer", "Habitat's batch renderer")
ReplayRendererConfiguration = define_unsupported_class(
    "habitat_sim.ReplayRendererConfiguration", "Habitat's batch renderer"
)


def _register_submodules() -> None:
    """Provide the other module paths from which programs import these names."""

    def select(*names: str) -> dict:
        return {name: globals()[name] for name in names}

    def define_unsupported(module: str, feature: str, *names: str) -> dict:
        return {name: define_unsupported_class(f"habitat_sim.{module}.{name}", feature) for name in names}

    controls = select("ActuationSpec", "ObjectControls", "PyRobotNoisyActuationSpec", "SceneNodeControl")
    agents = {**controls, **select("ActionSpec", "Agent", "AgentConfiguration", "AgentState", "SixDOFPose")}
    bindings = {**select(*__all__), **define_unsupported("bindings", "asset metadata", "Configuration")}
    modules = {
        "agent": agents,
        "agent.agent": agents,
        "agent.controls": controls,
        "agent.controls.controls": controls,
        "agent.controls.object_controls": controls,
        "bindings": bindings,
        "_ext": {},
        "_ext.habitat_sim_bindings": bindings,
        "sensors": {},
        "sensors.noise_models": {"SensorNoiseModel": SensorNoiseModel},
        "sensors.noise_models.sensor_noise_model": {"SensorNoiseModel": SensorNoiseModel},
        "logging": {"logger": _logging.getLogger(__name__)},
        "gfx": {
            "NO_LIGHT_KEY": SimulatorConfiguration.scene_light_setup,
            "DEFAULT_LIGHTING_KEY": "",
            **define_unsupported("gfx", "lighting", "LightInfo", "LightPositionModel"),
            **define_unsupported("gfx", "debug drawing", "Camera", "DebugLineRender"),
        },
        "metadata": define_unsupported("metadata", "asset metadata", "MetadataMediator"),
        "attributes": define_unsupported("attributes", "asset metadata", "ObjectAttributes", "StageAttributes"),
    }
    for name, members in modules.items():
        register_module(f"{__name__}.{name}", **members)


_register_submodules()
_engine.announce_engine()
