"""Builds a Habitat `.navmesh` from a triangle mesh, with a pipeline modeled on Recast's."""

from wayfare.sim.bake.baker import BAKER_VERSION, bake

__all__ = ["BAKER_VERSION", "bake"]
