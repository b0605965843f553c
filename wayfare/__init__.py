"""Wayfare: a runtime for vision-and-language navigation.

Importing it registers the Gymnasium environments.
"""

import importlib

import gymnasium

from wayfare.actions import Ask, Chunk, Decision, Teleport, Velocity, VelocityControl, Waypoint

__version__ = "0.3.0"
__all__ = ["GYMNASIUM_IDS", "Ask", "Chunk", "Decision", "Teleport", "Velocity", "VelocityControl", "Waypoint"]

GYMNASIUM_IDS = {
    "wayfare/R2R-CE-v0": "r2r-ce",
    "wayfare/RxR-CE-v0": "rxr-ce",
    "wayfare/R2R-CE-InternNav-v0": "r2r-ce-internnav",
    "wayfare/RxR-CE-InternNav-v0": "rxr-ce-internnav",
    "wayfare/PointNav-v0": "pointnav",
    "wayfare/ObjectNav-v0": "objectnav",
    "wayfare/ObjectNav-HM3Dv2-v0": "objectnav-hm3d-v2",
    "wayfare/OVON-v0": "ovon",
    "wayfare/IGN-v0": "ign",
    "wayfare/IIGN-v0": "iign",
    "wayfare/R2R-v0": "r2r",
    "wayfare/REVERIE-v0": "reverie",
    "wayfare/SOON-v0": "soon",
    "wayfare/CVDN-v0": "cvdn",
}

for _id, _task in GYMNASIUM_IDS.items():
    gymnasium.register(
        _id, "wayfare.envs:NavigationEnv", vector_entry_point="wayfare.envs:NavigationVectorEnv", kwargs={"task": _task}
    )
gymnasium.register("wayfare/HabitatLab-v0", "wayfare.envs.habitat_lab:HabitatLabEnv")


def __getattr__(name: str) -> object:
    """Import `load_agent` on first use, which keeps `import wayfare` fast."""
    if name == "load_agent":
        return importlib.import_module("wayfare.serving.agents").load_agent
    raise AttributeError(f"module 'wayfare' has no attribute {name!r}")
