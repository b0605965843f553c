"""Agents: the batched interface, and the built-in ones."""

from wayfare.agents.base import BatchAgent
from wayfare.agents.registry import make_agent

__all__ = ["BatchAgent", "make_agent"]
