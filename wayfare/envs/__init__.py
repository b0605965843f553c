"""Batched environments on navmeshes and on viewpoint graphs, and their Gymnasium adapters."""

from wayfare.envs.base import BaseEnvironment
from wayfare.envs.category_image import CATEGORY_NAMES
from wayfare.envs.config import EnvConfig
from wayfare.envs.continuous.env import Environment
from wayfare.envs.factory import open_environment
from wayfare.envs.graph import GraphEnvironment
from wayfare.envs.gym import NavigationEnv, NavigationVectorEnv
from wayfare.envs.noise_config import NoiseConfig
from wayfare.envs.observations import register_observation
from wayfare.envs.rewards import Reward
from wayfare.envs.slot_state import SlotState

__all__ = [
    "CATEGORY_NAMES",
    "BaseEnvironment",
    "EnvConfig",
    "Environment",
    "GraphEnvironment",
    "NavigationEnv",
    "NavigationVectorEnv",
    "NoiseConfig",
    "Reward",
    "SlotState",
    "open_environment",
    "register_observation",
]
