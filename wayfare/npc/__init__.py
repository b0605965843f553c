"""The dialog oracle, which answers an agent's questions about its target."""

from wayfare.language.instruction_templates import route_instruction, route_instructions
from wayfare.language.scene_facts import SceneFacts
from wayfare.npc.config import OracleConfig
from wayfare.npc.oracle import Oracle
from wayfare.npc.query import OracleQuery, OracleReply

__all__ = [
    "Oracle",
    "OracleConfig",
    "OracleQuery",
    "OracleReply",
    "SceneFacts",
    "route_instruction",
    "route_instructions",
]
