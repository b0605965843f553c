"""Scenes, navmeshes, rendering and simulators, all in Habitat's world frame: metres, right-handed, +Y up."""

from wayfare.sim.camera import Camera, DepthRange, Frames, Sensor
from wayfare.sim.navmesh.format import NavMeshSettings
from wayfare.sim.navmesh.mesh import NavMesh
from wayfare.sim.rendering import render
from wayfare.sim.scenes.scene import Scene

__all__ = ["Camera", "DepthRange", "Frames", "NavMesh", "NavMeshSettings", "Scene", "Sensor", "render"]
