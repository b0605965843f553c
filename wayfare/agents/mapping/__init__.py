"""Mapping from depth, GPS and compass, and path planning on the map. No navmesh or model weights are needed.

Points are in the GPS frame: meters forward, right and up from the start of the episode.
"""

from wayfare.agents.mapping.navigator import Navigator
from wayfare.agents.mapping.objects import ObjectInstance, ObjectMap
from wayfare.agents.mapping.value_map import ValueMap

__all__ = ["Navigator", "ObjectInstance", "ObjectMap", "ValueMap"]
