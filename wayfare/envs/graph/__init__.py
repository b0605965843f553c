"""The environment on viewpoint graphs."""

from wayfare.envs.graph.env import GraphEnvironment
from wayfare.envs.graph.panoramas import Panorama

__all__ = ["GraphEnvironment", "Panorama"]
