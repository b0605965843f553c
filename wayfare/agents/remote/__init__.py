"""Agents that run in another process: another Python interpreter, or a server."""
